//! Aggregates over whole partitions, computed before the forward pass so that no backward pass is
//! needed.

use super::{WindowCall, find_key_changes};
use crate::aggregate::accumulators::Accumulator;
use crate::context::{ExecutionContext, Result};
use crate::memory::MemoryReservation;
use crate::pipeline::{OutputRate, Pipeline};
use crate::row;
use alloc::vec::Vec;
use strongroom_protocol::column::{Batch, Column};
use strongroom_protocol::expr::ColumnId;
use strongroom_protocol::logical_plan::{Aggregate, Attribute};
use strongroom_protocol::window::{FrameAggregate, WindowFrame, WindowFunction};

/// Each column has a row for each partition, in their order.
#[derive(Default)]
pub(super) struct PartitionAggregates {
    pub attrs: Vec<Attribute>,
    columns: Vec<Column>,
    _reservation: Option<MemoryReservation>,
}

fn as_partition_aggregate(call: &WindowCall) -> Option<Aggregate> {
    let WindowFunction::Framed(FrameAggregate::Fold(function), arg, frame) = call.function else {
        return None;
    };
    matches!(frame, WindowFrame::Rows([None, None]) | WindowFrame::Groups([None, None]))
        .then_some(Aggregate { id: call.result.id, function, arg })
}

impl PartitionAggregates {
    /// Removes the whole-partition aggregates from `calls` and computes them, if they would fit
    /// with one partition for each slot. So the page accesses do not depend on the partition count.
    /// `freed_bytes` for each row are reserved already.
    pub fn extract(
        context: &mut ExecutionContext,
        calls: &mut Vec<WindowCall>,
        sorted: &Pipeline,
        partition: &[ColumnId],
        freed_bytes: usize,
    ) -> Result<PartitionAggregates> {
        let accumulator = |aggregate| Accumulator::new(&aggregate, &sorted.attrs, true);
        let mut accumulators: Vec<Accumulator> =
            calls.iter().filter_map(as_partition_aggregate).map(accumulator).collect();
        let bytes = accumulators
            .iter()
            .map(Accumulator::bytes_per_group)
            .sum::<usize>()
            .saturating_sub(freed_bytes);
        let OutputRate::Bounded(rows @ ..=0xffff_ffff) = sorted.output_rate else {
            return Ok(PartitionAggregates::default());
        };
        let actual_bytes = rows * bytes as u64;
        if accumulators.is_empty()
            || actual_bytes > context.memory.free_bytes() as u64 / 2
            || !accumulators.iter_mut().all(|accumulator| accumulator.reserve(rows as usize))
        {
            return Ok(PartitionAggregates::default());
        }
        let reservation = context
            .memory
            .reserve(actual_bytes as usize, sorted.max_rows.saturating_mul(bytes as u64));
        let indexes = row::find_column_indexes(&sorted.attrs, partition.iter().copied());
        let mut last = None::<Batch>;
        let mut count = 0;
        sorted.run(context, &mut |context, batch| {
            let numbers =
                number_partitions(&find_key_changes(last.as_ref(), &batch, &indexes), &mut count);
            last = Some(batch.slice(batch.rows - 1..batch.rows));
            for accumulator in &mut accumulators {
                accumulator.resize(count as usize);
                accumulator.update(&batch, &numbers, &mut context.data_error);
            }
            Ok(())
        })?;
        let finish = |mut accumulator: Accumulator| {
            accumulator.finish(count as usize, &mut context.data_error)
        };
        Ok(PartitionAggregates {
            attrs: calls
                .extract_if(.., |call| as_partition_aggregate(call).is_some())
                .map(|c| c.result)
                .collect(),
            columns: accumulators.into_iter().map(finish).collect(),
            _reservation: Some(reservation),
        })
    }

    /// Returns the aggregates for the next rows. `starts` flags the rows that start a partition,
    /// and `count` is the partition count so far.
    pub fn gather_next(&self, starts: &[bool], count: &mut u32) -> Vec<Column> {
        let numbers =
            if self.columns.is_empty() { Vec::new() } else { number_partitions(starts, count) };
        self.columns.iter().map(|column| column.gather(&numbers)).collect()
    }
}

fn number_partitions(starts: &[bool], count: &mut u32) -> Vec<u32> {
    let number = |&starts: &bool| {
        *count += u32::from(starts);
        *count - 1
    };
    starts.iter().map(number).collect()
}
