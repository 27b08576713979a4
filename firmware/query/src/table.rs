//! In-memory tables.
//!
//! The host observes whether a result is spilled. Invariant: the row limit is the end of a size
//! class, and a table's reservation is that of its rounded row count. So this and later spill
//! decisions depend only on rounded sizes, unless multibyte text exceeds one byte for each declared
//! character.

use crate::context::{ExecutionContext, Result};
use crate::memory::MemoryReservation;
use crate::pipeline::{OutputRate, Pipeline, emit_batch};
use crate::row;
use alloc::vec;
use alloc::vec::Vec;
use strongroom_protocol::column::{Batch, Column};
use strongroom_protocol::logical_plan::Attribute;
use strongroom_protocol::size_class::{round_row_count, round_row_count_down};

/// The initial capacity of a table of unknown size. It grows by a factor of 8.
const INITIAL_BYTES: usize = 32 << 10;

/// The maximum size of one chunk, by which a table's capacity may exceed its row limit.
const MAX_CHUNK_BYTES: usize = 256 << 10;
const MAX_CHUNK_ROWS: usize = 2048;

pub(crate) struct MemoryTable {
    pub attrs: Vec<Attribute>,
    pub batch: Batch,
    /// See [`Pipeline::max_rows`].
    pub max_rows: u64,
    _reservation: MemoryReservation,
}

impl MemoryTable {
    /// Collects `pipeline` in memory, and reserves `extra_row_bytes` more for each row. Returns
    /// `None` if it does not fit. A pipeline whose tight bound is too large is not run. Any other
    /// runs to its end, so that the host cannot observe where it overflowed.
    pub fn collect(
        context: &mut ExecutionContext,
        pipeline: &Pipeline,
        extra_row_bytes: usize,
    ) -> Result<Option<MemoryTable>> {
        MemoryTable::collect_into(
            context,
            pipeline,
            TableBuilder::new(context, &pipeline.attrs, pipeline.max_rows, extra_row_bytes),
            false,
        )
    }

    /// Like [`Self::collect`], for a pipeline that is abandoned if it does not fit, so that its
    /// rows need not be counted.
    pub fn try_collect(
        context: &mut ExecutionContext,
        pipeline: &Pipeline,
        extra_row_bytes: usize,
    ) -> Result<Option<MemoryTable>> {
        MemoryTable::collect_into(
            context,
            pipeline,
            TableBuilder::new(context, &pipeline.attrs, pipeline.max_rows, extra_row_bytes),
            true,
        )
    }

    /// With `discards_on_overflow`, the pipeline stops emitting rows once `builder` has overflowed.
    pub fn collect_into(
        context: &mut ExecutionContext,
        pipeline: &Pipeline,
        mut builder: TableBuilder,
        discards_on_overflow: bool,
    ) -> Result<Option<MemoryTable>> {
        if pipeline.is_bound_tight && !builder.reserve_max_rows() {
            return Ok(None);
        }
        let mut builder = Some(builder);
        pipeline.run_with_statistics(context, &mut |context, batch| {
            builder.take_if(|builder| !builder.push(&batch));
            context.discard_output = discards_on_overflow && builder.is_none();
            Ok(())
        })?;
        Ok(builder.map(|builder| builder.finish(context)))
    }

    pub fn into_pipeline(self) -> Pipeline {
        self.into_ordered_pipeline(None)
    }

    /// Emits the rows in `order`, or all rows if it is `None`. The slot count is the rounded row
    /// count.
    pub fn into_ordered_pipeline(self, order: Option<Vec<u32>>) -> Pipeline {
        let rows = order.as_ref().map_or(self.batch.rows, Vec::len);
        let slot_count = round_row_count(rows as u64, row::get_row_bytes(&self.attrs));
        let batch_rows = row::get_batch_rows(&self.attrs);
        Pipeline::new(
            self.attrs.clone(),
            self.max_rows,
            OutputRate::Bounded(slot_count),
            move |context, sink| {
                // Captures the whole table, so that its reservation lives as long as the pipeline.
                let table = &self;
                for index in (0..rows).step_by(batch_rows) {
                    let range = index..rows.min(index + batch_rows);
                    let batch = match &order {
                        Some(order) => table.batch.gather(&order[range]),
                        None => table.batch.slice(range),
                    };
                    emit_batch(context, sink, batch)?;
                }
                context.advance_slots(slot_count)
            },
        )
    }
}

/// Columns that grow within a memory budget.
pub(crate) struct TableBuilder {
    attrs: Vec<Attribute>,
    pub columns: Vec<Column>,
    pub row_count: usize,
    max_rows: u64,
    extra_row_bytes: usize,
    budget_bytes: usize,
    /// The allocated capacity in rows. `text_capacities` has each column's capacity in bytes of
    /// text.
    pub row_capacity: usize,
    text_capacities: Vec<usize>,
    /// Whether `max_rows` rows are reserved, so that the reservation does not depend on the row
    /// count.
    is_fully_reserved: bool,
}

impl TableBuilder {
    pub fn new(
        context: &ExecutionContext,
        attrs: &[Attribute],
        max_rows: u64,
        extra_row_bytes: usize,
    ) -> TableBuilder {
        // Leaves 1/8 of the free memory for later operators.
        TableBuilder::with_budget(
            context.memory.free_bytes() / 8 * 7,
            attrs,
            max_rows,
            extra_row_bytes,
        )
    }

    pub fn with_budget(
        budget_bytes: usize,
        attrs: &[Attribute],
        max_rows: u64,
        extra_row_bytes: usize,
    ) -> TableBuilder {
        TableBuilder {
            attrs: attrs.to_vec(),
            columns: attrs.iter().map(|attr| Column::empty(attr.ty)).collect(),
            row_count: 0,
            max_rows,
            extra_row_bytes,
            budget_bytes,
            row_capacity: 0,
            text_capacities: vec![0; attrs.len()],
            is_fully_reserved: false,
        }
    }

    fn row_bytes(&self) -> usize {
        (row::get_row_bytes(&self.attrs) + self.extra_row_bytes).max(1)
    }

    /// The maximum row count within the budget. It is the end of a size class, so that only rounded
    /// sizes decide what spills.
    pub fn row_limit(&self) -> usize {
        round_row_count_down(
            (self.budget_bytes / self.row_bytes()) as u64,
            row::get_row_bytes(&self.attrs),
        ) as usize
    }

    /// The maximum batch size for [`Self::reserve_for_batch`].
    pub fn chunk_rows(&self) -> usize {
        (MAX_CHUNK_BYTES / self.row_bytes()).clamp(1, MAX_CHUNK_ROWS)
    }

    fn reserve_max_rows(&mut self) -> bool {
        self.is_fully_reserved = true;
        self.max_rows <= self.row_limit() as u64 && self.reserve(self.max_rows as usize)
    }

    fn reserve(&mut self, rows: usize) -> bool {
        self.row_capacity = rows;
        for (capacity, attr) in self.text_capacities.iter_mut().zip(&self.attrs) {
            *capacity = (rows * row::get_max_chars(attr.ty)).max(*capacity);
        }
        let mut columns = self.columns.iter_mut().zip(&self.attrs).zip(&self.text_capacities);
        columns.all(|((column, attr), &text_bytes)| column.reserve(rows, text_bytes, attr.nullable))
    }

    fn reserved_bytes(&self) -> usize {
        let chars: usize = self.attrs.iter().map(|attr| row::get_max_chars(attr.ty)).sum();
        self.row_capacity * (self.row_bytes() - chars) + self.text_capacities.iter().sum::<usize>()
    }

    /// Reserves capacity for all of `batch`, even beyond the row limit. Returns false if that
    /// fails.
    pub fn reserve_for_batch(&mut self, batch: &Batch) -> bool {
        let rows = self.row_count + batch.rows;
        if rows > self.row_capacity {
            // Reallocation needs the old and the new buffer at once, so past 1/8 of the limit it
            // grows to the full size.
            let next = (self.row_capacity * 8).max(INITIAL_BYTES / self.row_bytes()).max(rows);
            let next = if next > self.row_limit() / 8 {
                self.row_limit() + self.chunk_rows()
            } else {
                next
            };
            if !self.reserve((self.max_rows.min(next as u64) as usize).max(rows)) {
                return false;
            }
        }
        (0..self.columns.len()).all(|index| {
            let used_bytes = self.columns[index].text_bytes(0..self.row_count);
            let needed = used_bytes + batch.columns[index].text_bytes(0..batch.rows);
            needed <= self.text_capacities[index] || {
                self.text_capacities[index] = needed + needed / 2;
                self.reserved_bytes() + used_bytes <= self.budget_bytes
                    && self.reserve(self.row_capacity)
            }
        })
    }

    pub fn push(&mut self, batch: &Batch) -> bool {
        let fits = self.row_count + batch.rows <= self.row_limit() && self.reserve_for_batch(batch);
        if fits {
            let columns = self.columns.iter_mut().zip(&batch.columns);
            columns.for_each(|(to, from)| to.extend(from, 0..batch.rows));
            self.row_count += batch.rows;
        }
        fits
    }

    /// Returns the buffered rows, and leaves the builder empty.
    pub fn take_batch(&mut self) -> Batch {
        let empty = self.attrs.iter().map(|attr| Column::empty(attr.ty)).collect();
        self.text_capacities.fill(0);
        self.row_capacity = 0;
        Batch::new(
            core::mem::take(&mut self.row_count),
            core::mem::replace(&mut self.columns, empty),
        )
    }

    /// Frees unused capacity, one column at a time.
    fn shrink_to_fit(&mut self) {
        let mut all_moved = true;
        for ((column, attr), capacity) in
            self.columns.iter_mut().zip(&self.attrs).zip(&mut self.text_capacities)
        {
            let mut exact = Column::empty(attr.ty);
            let text_bytes = column.text_bytes(0..self.row_count);
            if exact.reserve(self.row_count, text_bytes, attr.nullable) {
                exact.extend(column, 0..self.row_count);
                *column = exact;
                *capacity = text_bytes;
            } else {
                all_moved = false;
            }
        }
        if all_moved {
            self.row_capacity = self.row_count;
        }
    }

    pub fn finish(mut self, context: &ExecutionContext) -> MemoryTable {
        // The reservation is for the rounded row count, so that `free_bytes` does not reveal the
        // exact count.
        let rounded_rows = round_row_count(self.row_count as u64, row::get_row_bytes(&self.attrs))
            .min(self.max_rows) as usize;
        if !self.is_fully_reserved && self.row_capacity > rounded_rows {
            self.shrink_to_fit();
        }
        let used_bytes = self.reserved_bytes().max(rounded_rows * self.row_bytes());
        // Text takes up to 4 bytes for each character, and its capacity is up to 1.5 times that.
        let chars: usize = self.attrs.iter().map(|attr| row::get_max_chars(attr.ty)).sum();
        let worst_case_bytes = self.max_rows.saturating_mul((self.row_bytes() + 5 * chars) as u64);
        let _reservation = context.memory.reserve(used_bytes, worst_case_bytes);
        let TableBuilder { attrs, mut columns, row_count: rows, max_rows, .. } = self;
        columns.iter_mut().for_each(Column::drop_empty_null_mask);
        MemoryTable { attrs, batch: Batch::new(rows, columns), max_rows, _reservation }
    }

    /// Like [`Self::finish`], with `columns` appended in place of the `extra_row_bytes`.
    pub fn finish_with_columns(
        mut self,
        context: &ExecutionContext,
        attrs: &[Attribute],
        columns: Vec<Column>,
    ) -> MemoryTable {
        self.extra_row_bytes = 0;
        self.attrs.extend(attrs);
        self.text_capacities
            .extend(columns.iter().map(|column| column.text_bytes(0..self.row_count)));
        self.columns.extend(columns);
        self.finish(context)
    }
}
