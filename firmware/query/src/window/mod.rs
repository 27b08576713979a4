//! Window functions over partitions of any size.
//!
//! A forward pass over the sorted rows aggregates the part of each row's frame up to that row. If
//! frames extend further, a backward pass adds the rest. Neither pass looks ahead, so each emits
//! one row for each input row, preserves the input's output rate, and buffers at most one frame. If
//! memory allows, an aggregate over whole partitions needs no backward pass.

mod partition_aggregates;
mod sliding;

use crate::context::{ExecutionContext, Result};
use crate::pipeline::{Pipeline, emit_batch};
use crate::sort::SortedRows;
use crate::{keys, row};
use alloc::rc::Rc;
use alloc::vec::Vec;
use partition_aggregates::PartitionAggregates;
use sliding::{Monoid, SlidingFrame};
use strongroom_protocol::column::{Batch, Column, ColumnInteger};
use strongroom_protocol::expr::{ColumnId, ColumnSet};
use strongroom_protocol::logical_plan::{AggregateFunction, Attribute, SortKey};
use strongroom_protocol::message::DataError;
use strongroom_protocol::types::{Type, Value};
use strongroom_protocol::window::{FrameAggregate, WindowFrame, WindowFunction, WindowSpec};

/// The minimum memory budget for frames.
const MIN_FRAME_BYTES: usize = 1 << 20;

/// A frame whose offsets are at most this reserves no memory from the pool.
const MAX_SHORT_FRAME_ROWS: u64 = 100;

pub(crate) fn build_window(
    context: &mut ExecutionContext,
    pipeline: Pipeline,
    window: &WindowSpec,
    needed: &ColumnSet,
) -> Result<Pipeline> {
    let results =
        window.get_attributes(&pipeline.attrs).expect("a validated plan has well-formed windows");
    let mut calls: Vec<WindowCall> =
        window.calls.iter().zip(results).map(|(&(_, f), r)| WindowCall::new(f, r)).collect();
    let all = window.tie_breakers.iter().copied().chain(pipeline.attrs.iter().map(|attr| attr.id));
    let order =
        [SortKey::make_total_order(&[], window.partition.iter().copied()), window.order.clone()]
            .concat();
    // Ties are broken by value, so that no result shows the order in which rows arrived.
    let order = SortKey::make_total_order(&order, all);
    let sorted = SortedRows::new(context, pipeline, &order)?;
    let freed_bytes = sorted.freed_bytes();
    let sorted = sorted.into_pipeline(0..u64::MAX);
    let partition_aggregates =
        PartitionAggregates::extract(context, &mut calls, &sorted, &window.partition, freed_bytes)?;

    let window = &WindowSpec { tie_breakers: Vec::new(), ..window.clone() };
    let mut create_attr =
        |ty, nullable| Attribute { id: context.allocate_column_id(), ty, nullable };
    let row_number = create_attr(Type::BigInt, false);
    for call in calls.iter_mut().filter(|call| call.looks_ahead()) {
        call.partial_attrs =
            Some([create_attr(call.result.ty, true), create_attr(Type::Boolean, false)]);
    }
    let forward = WindowPass {
        window: window.clone(),
        calls: calls.clone(),
        row_number_attr: Some(row_number),
    };
    let pipeline = forward.build_pipeline(context, sorted, partition_aggregates);
    calls.retain(|call| call.partial_attrs.is_some());
    if calls.is_empty() {
        return Ok(pipeline);
    }
    let partial_columns =
        calls.iter().flat_map(|call| call.partial_attrs).flatten().map(|attr| attr.id);
    let read = window
        .get_referenced_columns()
        .chain(partial_columns)
        .chain([row_number.id])
        .chain(needed.iter().copied());
    let backwards = SortKey { descending: true, ..SortKey::ascending(row_number.id) };
    let reversed =
        SortedRows::new(context, pipeline.retain_columns(&read.collect()), &[backwards])?;
    let backward = WindowPass { window: window.clone(), calls, row_number_attr: None };
    Ok(backward.build_pipeline(
        context,
        reversed.into_pipeline(0..u64::MAX),
        PartitionAggregates::default(),
    ))
}

#[derive(Clone)]
struct WindowCall {
    function: WindowFunction,
    result: Attribute,
    /// The columns that the forward pass writes for the backward pass: a partial aggregate, and
    /// whether it covers any rows.
    partial_attrs: Option<[Attribute; 2]>,
}

impl WindowCall {
    fn new(function: WindowFunction, result: Attribute) -> WindowCall {
        WindowCall { function, result, partial_attrs: None }
    }

    fn may_be_long(&self) -> bool {
        match self.function {
            WindowFunction::Framed(_, _, WindowFrame::Rows(edges) | WindowFrame::Groups(edges)) => {
                edges.iter().flatten().any(|edge| edge.unsigned_abs() > MAX_SHORT_FRAME_ROWS)
            }
            function => matches!(function, WindowFunction::Framed(..)),
        }
    }

    fn looks_ahead(&self) -> bool {
        let ends_at_current_row = |frame| {
            matches!(
                frame,
                WindowFrame::Rows([_, Some(..=0)]) | WindowFrame::Groups([_, Some(..0)])
            )
        };
        matches!(self.function, WindowFunction::Framed(_, _, frame) if !ends_at_current_row(frame))
    }
}

/// A row's position in its partition, counted from 1 in the direction of the pass.
#[derive(Clone, Copy, Default)]
struct RowPosition {
    row: i64,
    group: i64,
    rank: i64,
}

struct WindowPass {
    window: WindowSpec,
    calls: Vec<WindowCall>,
    /// The column in which the forward pass numbers the rows. `None` in the backward pass.
    row_number_attr: Option<Attribute>,
}

impl WindowPass {
    fn build_pipeline(
        self,
        context: &ExecutionContext,
        input: Pipeline,
        partition_aggregates: PartitionAggregates,
    ) -> Pipeline {
        let get_added_attrs = |call: &WindowCall| match call.partial_attrs {
            Some(partial) if self.row_number_attr.is_some() => partial.to_vec(),
            _ => alloc::vec![call.result],
        };
        let mut added = partition_aggregates.attrs.clone();
        added.extend(self.calls.iter().flat_map(get_added_attrs).chain(self.row_number_attr));
        let attrs = [&input.attrs[..], &added].concat();
        let batch_rows = row::get_batch_rows(&added);
        // Long frames share half of the free memory.
        let has_long_frame = self.calls.iter().any(WindowCall::may_be_long);
        let extra_bytes = if has_long_frame { context.memory.free_bytes() / 2 } else { 0 };
        let reservation = context.memory.reserve(
            extra_bytes,
            if has_long_frame { 6 * context.memory.unit_bytes as u64 } else { 0 },
        );
        let frame_bytes = (context.memory.unit_bytes + extra_bytes).max(MIN_FRAME_BYTES)
            / self.calls.len().max(1);
        let partition =
            row::find_column_indexes(&input.attrs, self.window.partition.iter().copied());
        let peers =
            row::find_column_indexes(&input.attrs, self.window.order.iter().map(|key| key.column));

        let max_rows = input.max_rows;
        let output_rate = input.output_rate;
        let is_bound_tight = input.is_bound_tight;
        let mut pipeline = Pipeline::new(attrs, max_rows, output_rate, move |context, sink| {
            let _reservation = &reservation;
            let mut frames: Vec<_> =
                self.calls.iter().map(|call| self.create_frame(call, frame_bytes)).collect();
            let mut last = None::<Batch>;
            let mut position = RowPosition::default();
            let mut row_number = 0;
            let mut count = 0;
            input.run(context, &mut |context, batch| {
                batch.chunks(batch_rows).try_for_each(|mut batch| {
                    let partitions = find_key_changes(last.as_ref(), &batch, &partition);
                    let mut columns = partition_aggregates.gather_next(&partitions, &mut count);
                    let groups = find_key_changes(last.as_ref(), &batch, &peers);
                    let advance_position = |(partition, group): (bool, bool)| {
                        let before = if partition { RowPosition::default() } else { position };
                        let row = before.row + 1;
                        position = match partition || group {
                            true => RowPosition { row, group: before.group + 1, rank: row },
                            false => RowPosition { row, ..before },
                        };
                        position
                    };
                    let positions: Vec<_> =
                        partitions.into_iter().zip(groups).map(advance_position).collect();
                    last = Some(batch.slice(batch.rows - 1..batch.rows));
                    let rows =
                        WindowBatch { attrs: &input.attrs, batch: &batch, positions: &positions };
                    for (call, frame) in self.calls.iter().zip(&mut frames) {
                        columns.extend(self.compute(
                            call,
                            frame.as_mut(),
                            &rows,
                            &mut context.data_error,
                        ));
                    }
                    columns.extend(
                        self.row_number_attr
                            .map(|_| to_bigint_column(row_number..row_number + batch.rows as i64)),
                    );
                    row_number += batch.rows as i64;
                    batch.columns.extend(columns.into_iter().map(Rc::new));
                    emit_batch(context, sink, batch)
                })
            })
        });
        pipeline.is_bound_tight = is_bound_tight;
        pipeline
    }

    fn create_frame(&self, call: &WindowCall, frame_bytes: usize) -> Option<SlidingFrame> {
        let WindowFunction::Framed(aggregate, ..) = call.function else { return None };
        let aggregate = match aggregate {
            FrameAggregate::First if self.row_number_attr.is_none() => FrameAggregate::Last,
            FrameAggregate::Last if self.row_number_attr.is_none() => FrameAggregate::First,
            aggregate => aggregate,
        };
        Some(SlidingFrame::new(Monoid::new(aggregate, call.result.ty), frame_bytes))
    }

    fn compute(
        &self,
        call: &WindowCall,
        sliding_frame: Option<&mut SlidingFrame>,
        rows: &WindowBatch,
        data_error: &mut Option<DataError>,
    ) -> Vec<Column> {
        let positions = rows.positions.iter();
        let (WindowFunction::Framed(aggregate, arg, frame), Some(sliding_frame)) =
            (call.function, sliding_frame)
        else {
            return alloc::vec![match call.function {
                WindowFunction::Rank => to_bigint_column(positions.map(|position| position.rank)),
                WindowFunction::DenseRank =>
                    to_bigint_column(positions.map(|position| position.group)),
                _ => to_bigint_column(positions.map(|position| position.row)),
            }];
        };
        let is_forward = self.row_number_attr.is_some();
        let is_count = aggregate == FrameAggregate::Fold(AggregateFunction::Count);
        let arg = arg.map(|id| rows.get_column(id));
        let earlier = call
            .partial_attrs
            .filter(|_| !is_forward)
            .map(|partial| partial.map(|attr| rows.get_column(attr.id)));
        let locate_frame = self.create_frame_locator(frame, rows);
        let is_running = matches!(frame, WindowFrame::Rows([None, None | Some(0)]));
        let mut values = Column::empty(call.result.ty);
        let mut has_rows = Column::empty(Type::Boolean);
        for (row, position) in positions.enumerate() {
            if position.row == 1 {
                sliding_frame.clear();
            }
            let value = match arg {
                _ if is_count => Value::Int(arg.is_none_or(|arg| !arg.is_null(row)).into()),
                arg => arg.map_or(Value::Null, |arg| arg.value(row)),
            };
            // The current row is counted by the forward pass only.
            let mut total = if is_running {
                sliding_frame.push_running(value, is_forward, data_error)
            } else {
                let (key, edges) = locate_frame(row);
                let (before, after) =
                    if is_forward { (Some(value), None) } else { (None, Some(value)) };
                before.into_iter().for_each(|value| sliding_frame.push(key, value, data_error));
                let total = sliding_frame.aggregate_range(edges, data_error);
                after.into_iter().for_each(|value| sliding_frame.push(key, value, data_error));
                total
            };
            if let Some([partial, has_earlier_rows]) = earlier {
                total = sliding_frame.monoid.combine(
                    total,
                    (has_earlier_rows.int(row) != 0).then(|| partial.value(row)),
                    data_error,
                );
            }
            has_rows.push_int(total.is_some().into());
            values.push(&total.unwrap_or(if is_count { Value::Int(0) } else { Value::Null }));
        }
        if is_forward && call.partial_attrs.is_some() {
            alloc::vec![values, has_rows]
        } else {
            alloc::vec![values]
        }
    }

    /// Returns a function from a row to its key, which never decreases within a partition, and to
    /// the minimum and maximum key of its frame.
    fn create_frame_locator<'a>(
        &self,
        frame: WindowFrame,
        rows: &'a WindowBatch,
    ) -> impl Fn(usize) -> (i128, [Option<i128>; 2]) + 'a {
        let sign: i128 = if self.row_number_attr.is_some() { 1 } else { -1 };
        let range = if let WindowFrame::Range(edges) = frame {
            let order = self.window.order[0];
            Some((
                order,
                rows.get_column(order.column),
                edges.map(|edge| edge.map(|id| rows.get_column(id))),
            ))
        } else {
            None
        };
        move |row| {
            let RowPosition { row: number, group, .. } = rows.positions[row];
            let offset_edges = |key: i64, edges: [Option<i64>; 2]| {
                (key.widen(), edges.map(|edge| edge.map(|edge| key.widen() + sign * edge.widen())))
            };
            let (key, [start, end]) = match (frame, range) {
                (WindowFrame::Rows(edges), _) => offset_edges(number, edges),
                (WindowFrame::Groups(edges), _) => offset_edges(group, edges),
                (_, range) => {
                    let (order, key, edges) = range.expect("a RANGE frame has bound columns");
                    let scalar = |column: &Column| match column.is_null(row) {
                        true => sign * if order.nulls_first { -i128::MAX } else { i128::MAX },
                        false => column.int(row).saturating_mul(if order.descending {
                            -sign
                        } else {
                            sign
                        }),
                    };
                    (scalar(key), edges.map(|edge| edge.map(scalar)))
                }
            };
            (key, if sign > 0 { [start, end] } else { [end, start] })
        }
    }
}

struct WindowBatch<'a> {
    attrs: &'a [Attribute],
    batch: &'a Batch,
    positions: &'a [RowPosition],
}

impl WindowBatch<'_> {
    fn get_column(&self, id: ColumnId) -> &Column {
        &self.batch.columns[row::find_column_index(self.attrs, id)]
    }
}

fn to_bigint_column(values: impl Iterator<Item = i64>) -> Column {
    i64::into_data(values.collect()).into()
}

/// For each row, whether it differs from its predecessor in the columns at `indexes`. `last` is the
/// predecessor of row 0.
fn find_key_changes(last: Option<&Batch>, batch: &Batch, indexes: &[usize]) -> Vec<bool> {
    let key = batch.select(indexes).columns;
    let first = last
        .is_none_or(|last| keys::compare_rows(&last.select(indexes).columns, 0, &key, 0).is_ne());
    keys::with_comparator!(&key, &key, |compare| {
        (0..batch.rows)
            .map(|row| if row == 0 { first } else { compare(row - 1, row).is_ne() })
            .collect()
    })
}
