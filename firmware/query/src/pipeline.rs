//! Replayable push pipelines of row batches.
//!
//! A pipeline is one source and its streaming stages. Blocking operators execute when the pipeline
//! is constructed. Invariant: every run of a pipeline reads the same sequence of pages, writes
//! none, and emits the same rows, provided that the owners send the same data again.

use crate::context::{ExecutionContext, Result};
use crate::eval::ExprProgram;
use crate::row;
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::cell::Cell;
use strongroom_protocol::block::BlockLayout;
use strongroom_protocol::column::Batch;
use strongroom_protocol::expr::{ColumnId, ColumnSet, Expr};
use strongroom_protocol::link::JobError;
use strongroom_protocol::logical_plan::Attribute;
use strongroom_protocol::message::DataError;

pub(crate) type Sink<'a> = dyn FnMut(&mut ExecutionContext, Batch) -> Result + 'a;
type RunFunction = dyn Fn(&mut ExecutionContext, &mut Sink) -> Result;

/// How the number of rows that a pipeline emits is bounded by the pages that it has read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum OutputRate {
    /// The source has this number of slots, and each yields at most one row. It reports its
    /// progress with [`ExecutionContext::advance_slots`], at points that do not depend on row
    /// values.
    Bounded(u64),
    /// Any page may yield any number of rows.
    Unbounded,
    /// Like `Unbounded`, but a spill is sized for `max_rows` instead of the rounded row count.
    Padded,
}

/// The rows emitted and the pages read by one complete run of a pipeline.
#[derive(Clone, Copy)]
pub(crate) struct PipelineStatistics {
    pub row_count: u64,
    pub page_count: u64,
}

#[derive(Clone)]
pub(crate) struct Pipeline {
    pub attrs: Vec<Attribute>,
    /// An upper bound on the row count. Invariant: it depends only on the plan and on declared or
    /// rounded sizes.
    pub max_rows: u64,
    /// Whether `max_rows` is the rounded or padded row count, so that memory is reserved for all of
    /// it.
    pub is_bound_tight: bool,
    pub output_rate: OutputRate,
    statistics: Rc<Cell<Option<PipelineStatistics>>>,
    run: Rc<RunFunction>,
}

impl Pipeline {
    pub fn new(
        attrs: Vec<Attribute>,
        max_rows: u64,
        output_rate: OutputRate,
        run: impl Fn(&mut ExecutionContext, &mut Sink) -> Result + 'static,
    ) -> Pipeline {
        Pipeline {
            attrs,
            max_rows,
            is_bound_tight: false,
            output_rate,
            statistics: Rc::default(),
            run: Rc::new(run),
        }
    }

    /// Decodes the `page_count` pages of blocks that `request_pages` requests.
    pub fn from_blocks(
        attrs: &[Attribute],
        layout: BlockLayout,
        page_count: u32,
        request_pages: impl Fn(&mut ExecutionContext) -> Result + 'static,
    ) -> Pipeline {
        let slot_count = layout.get_max_rows(page_count);
        let page_count = page_count as usize;
        let pipeline = Pipeline::new(
            attrs.to_vec(),
            slot_count,
            OutputRate::Bounded(slot_count),
            move |context, sink| {
                let mut buffer = Vec::new();
                request_pages(context)?;
                for _ in 0..page_count / layout.pages_per_block {
                    let batch =
                        context.read_pages(layout.pages_per_block, &mut buffer, |block| {
                            layout.decode(block)
                        })?;
                    emit_batch(context, sink, batch.map_err(|_| JobError::Protocol)?)?;
                    context.advance_slots(layout.rows_per_block as u64)?;
                }
                (0..page_count % layout.pages_per_block)
                    .try_for_each(|_| context.read_pages(1, &mut buffer, |_| ()))
            },
        );
        Pipeline { is_bound_tight: true, ..pipeline }
    }

    /// A pipeline that emits `row`, a batch of one row.
    pub fn from_row(attrs: Vec<Attribute>, row: Batch) -> Pipeline {
        Pipeline::new(attrs, 1, OutputRate::Bounded(1), move |context, sink| {
            emit_batch(context, sink, row.clone())?;
            context.advance_slots(1)
        })
    }

    /// Concatenates `inputs`, whose column types must match `attrs` by position.
    pub fn concat(attrs: Vec<Attribute>, inputs: Vec<Pipeline>) -> Pipeline {
        let max_rows = inputs.iter().fold(0u64, |sum, input| sum.saturating_add(input.max_rows));
        let slots = inputs.iter().map(|input| match input.output_rate {
            OutputRate::Bounded(slots) => Some(slots),
            OutputRate::Unbounded | OutputRate::Padded => None,
        });
        let output_rate =
            slots.sum::<Option<u64>>().map_or(OutputRate::Unbounded, OutputRate::Bounded);
        let is_bound_tight = inputs.iter().all(|input| input.is_bound_tight);
        let pipeline = Pipeline::new(attrs, max_rows, output_rate, move |context, sink| {
            inputs.iter().try_for_each(|input| input.run(context, sink))
        });
        Pipeline { is_bound_tight, ..pipeline }
    }

    pub fn run(&self, context: &mut ExecutionContext, sink: &mut Sink) -> Result {
        (self.run)(context, sink)
    }

    /// Runs the pipeline, and caches its statistics unless its output was discarded.
    pub fn run_with_statistics(
        &self,
        context: &mut ExecutionContext,
        sink: &mut Sink,
    ) -> Result<PipelineStatistics> {
        let mut row_count = 0;
        let pages_before = context.pages_read;
        self.run(context, &mut |context, batch| {
            row_count += batch.rows as u64;
            sink(context, batch)
        })?;
        let statistics =
            PipelineStatistics { row_count, page_count: context.pages_read - pages_before };
        self.statistics.set(Some(statistics).filter(|_| !context.discard_output));
        context.discard_output = false;
        Ok(statistics)
    }

    pub fn get_statistics(&self, context: &mut ExecutionContext) -> Result<PipelineStatistics> {
        self.statistics
            .get()
            .map_or_else(|| self.run_with_statistics(context, &mut |_, _| Ok(())), Ok)
    }

    /// Adds a `stage` that returns one row for each input row. Its batches have at most
    /// `max_batch_rows` rows.
    pub fn map(
        self,
        attrs: Vec<Attribute>,
        max_batch_rows: usize,
        stage: impl Fn(&mut ExecutionContext, Batch) -> Batch + 'static,
    ) -> Pipeline {
        let input = self.run;
        let run = move |context: &mut ExecutionContext, sink: &mut Sink| {
            input(context, &mut |context, batch| {
                batch.chunks(max_batch_rows).try_for_each(|batch| {
                    let batch = stage(context, batch);
                    emit_batch(context, sink, batch)
                })
            })
        };
        Pipeline { attrs, run: Rc::new(run), ..self }
    }

    pub fn filter(self, conditions: &[Expr]) -> Pipeline {
        if conditions.is_empty() {
            return self;
        }
        let program = ExprProgram::new(conditions, &self.attrs);
        self.map_to_subset(program.max_batch_rows, move |context, batch| {
            program.filter(batch, &mut context.data_error)
        })
    }

    /// Adds a `stage` that returns a subset of its input rows. Its batches have at most
    /// `max_batch_rows` rows.
    pub fn map_to_subset(
        self,
        max_batch_rows: usize,
        stage: impl Fn(&mut ExecutionContext, Batch) -> Batch + 'static,
    ) -> Pipeline {
        let attrs = self.attrs.clone();
        Pipeline {
            is_bound_tight: false,
            statistics: Rc::default(),
            ..self.map(attrs, max_batch_rows, stage)
        }
    }

    /// Makes all later sizes depend on `max_rows` instead of the row count. Excess rows are
    /// dropped, with a data error.
    pub fn pad_to(self, max_rows: u64) -> Pipeline {
        let pipeline = Pipeline::new(
            self.attrs.clone(),
            max_rows,
            OutputRate::Padded,
            move |context, sink| {
                let mut remaining_rows = max_rows;
                self.run(context, &mut |context, batch| {
                    let row_count = remaining_rows.min(batch.rows as u64);
                    if row_count < batch.rows as u64 {
                        context.data_error.get_or_insert(DataError::TooManyRows);
                    }
                    remaining_rows -= row_count;
                    emit_batch(context, sink, batch.slice(0..row_count as usize))
                })
            },
        );
        Pipeline { is_bound_tight: true, ..pipeline }
    }

    pub fn project(self, columns: &[(ColumnId, Expr)]) -> Pipeline {
        let attrs = columns.iter().map(|(id, expr)| Attribute::from_expr(*id, expr, &self.attrs));
        let attrs = attrs.collect();
        let program = ExprProgram::new(columns.iter().map(|(_, expr)| expr), &self.attrs);
        self.map(attrs, program.max_batch_rows, move |context, batch| {
            program.project(&batch, &mut context.data_error)
        })
    }

    /// Appends the computed `columns` to the existing ones.
    pub fn append_columns(self, columns: &[(ColumnId, Expr)]) -> Pipeline {
        if columns.is_empty() {
            return self;
        }
        let retained = self.attrs.iter().map(|attr| (attr.id, attr.to_expr()));
        let all: Vec<_> = retained.chain(columns.iter().cloned()).collect();
        self.project(&all)
    }

    /// Selects `columns`, in that order.
    pub fn select(self, columns: impl IntoIterator<Item = ColumnId>) -> Pipeline {
        let indexes = row::find_column_indexes(&self.attrs, columns);
        if indexes.iter().copied().eq(0..self.attrs.len()) {
            return self;
        }
        let attrs = indexes.iter().map(|&index| self.attrs[index]).collect();
        self.map(attrs, usize::MAX, move |_, batch| batch.select(&indexes))
    }

    /// Drops the columns that are not among `needed`.
    pub fn retain_columns(self, needed: &ColumnSet) -> Pipeline {
        let retained: Vec<_> =
            self.attrs.iter().map(|a| a.id).filter(|id| needed.contains(id)).collect();
        self.select(retained)
    }
}

/// Passes `batch` to `sink`, unless it is empty or `context.discard_output` is set.
pub(crate) fn emit_batch(context: &mut ExecutionContext, sink: &mut Sink, batch: Batch) -> Result {
    if batch.rows == 0 || context.discard_output {
        return Ok(());
    }
    context.depth += 1;
    let result = match count_chunks(&batch, context.depth) {
        ..=1 => sink(context, batch),
        chunk_count => batch.chunks(batch.rows.div_ceil(chunk_count)).try_for_each(|chunk| {
            if context.discard_output { Ok(()) } else { sink(context, chunk) }
        }),
    };
    context.depth -= 1;
    result
}

/// The number of chunks to split `batch` into. Every stage retains its batch while later stages
/// run, so the byte limit falls with 1 / `depth`^2, down to `MIN_CHUNK_BYTES`, to bound a deep
/// pipeline's memory.
fn count_chunks(batch: &Batch, depth: usize) -> usize {
    const MAX_UNSPLIT_DEPTH: usize = 8;
    const BASE_CHUNK_BYTES: usize = 512 << 10;
    const MIN_CHUNK_BYTES: usize = 32 << 10;
    if depth <= MAX_UNSPLIT_DEPTH {
        return 1;
    }
    let text_bytes: usize =
        batch.columns.iter().map(|column| column.text_bytes(0..batch.rows)).sum();
    let max_bytes = (BASE_CHUNK_BYTES * MAX_UNSPLIT_DEPTH * MAX_UNSPLIT_DEPTH / (depth * depth))
        .max(MIN_CHUNK_BYTES);
    (text_bytes + 4 * batch.rows * batch.columns.len()).div_ceil(max_bytes)
}
