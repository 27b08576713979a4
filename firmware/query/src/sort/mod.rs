//! Sorts a pipeline: in memory if it fits, and otherwise with the oblivious external sort.

pub(crate) mod columns;
mod distributor;
pub(crate) mod external;
pub(crate) mod layout;
pub(crate) mod radix;
pub(crate) mod slot;
pub(crate) mod sorted;
#[cfg(test)]
mod tests;

use crate::context::{ExecutionContext, Result};
use crate::memory::MemoryReservation;
use crate::oblivious_spill::SortInput;
use crate::pipeline::{OutputRate, Pipeline, emit_batch};
use crate::row;
use crate::table::{MemoryTable, TableBuilder};
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::ops::Range;
use external::ObliviousSorter;
use layout::SortLayout;
use slot::RowFormat;
use sorted::{SlotCursor, SortedSlots};
use strongroom_protocol::column::Batch;
use strongroom_protocol::logical_plan::SortKey;

/// Returns a sorter for `slots` slots, ordered by their bytes up to and including `tag_offset`, and
/// its memory reservation.
pub(crate) fn create_sorter(
    context: &mut ExecutionContext,
    width: usize,
    tag_offset: usize,
    slots: u64,
) -> Result<(ObliviousSorter, MemoryReservation)> {
    let (memory, reservation) = context.memory.reserve_for_sort();
    Ok((
        ObliviousSorter::new(context, SortLayout::new(width, tag_offset + 1, memory), slots)?,
        reservation,
    ))
}

/// Sorted rows in the host's storage, followed by blank slots.
#[derive(Clone)]
pub(crate) struct SpilledRows {
    pub format: Rc<RowFormat>,
    pub sorted: Rc<SortedSlots>,
    pub row_count: u64,
    pub max_rows: u64,
}

impl SpilledRows {
    pub fn sort(
        context: &mut ExecutionContext,
        pipeline: Pipeline,
        keys: &[SortKey],
    ) -> Result<SpilledRows> {
        let format = RowFormat::new(&pipeline.attrs, keys);
        let max_rows = pipeline.max_rows;
        let sort_input = SortInput::new(context, pipeline, format.slot_bytes)?;
        let (sorter, reservation) =
            create_sorter(context, format.slot_bytes, format.tag_offset, sort_input.slot_count)?;
        let (sorter, rows) =
            sort_input.write_to_sorter(context, sorter, &mut |batch, rows, slots| {
                format.encode(batch, rows, slots, format.slot_bytes);
            })?;
        let sorted = sorter.finish(context, None)?;
        drop(reservation);
        Ok(SpilledRows {
            format: Rc::new(format),
            sorted: Rc::new(sorted.spill_to_host(context)?),
            row_count: rows,
            max_rows,
        })
    }

    /// Reads every slot, whatever `row_range` is. For each chunk of slots, `visit` receives its
    /// rows within `row_range` and its slot count. The slot counts do not depend on the data.
    pub fn read(
        &self,
        context: &mut ExecutionContext,
        row_range: Range<u64>,
        visit: &mut dyn FnMut(&mut ExecutionContext, Batch, u64) -> Result,
    ) -> Result {
        let mut cursor = SlotCursor::new(self.sorted.clone());
        let batch_rows = row::get_batch_rows(&self.format.attrs);
        let mut slots_read = 0;
        while let Some(slots) = cursor.read_slots(context, batch_rows)? {
            let count = slots.order.len() as u64;
            let to_batch_index =
                |row: u64| row.min(self.row_count).saturating_sub(slots_read).min(count) as usize;
            let rows = &slots.order[to_batch_index(row_range.start)..to_batch_index(row_range.end)];
            let starts: Vec<u32> = rows.iter().map(|entry| entry.row).collect();
            visit(context, self.format.decode(slots.bytes, &starts), count)?;
            slots_read += count;
        }
        Ok(())
    }

    fn into_pipeline(self, row_range: Range<u64>) -> Pipeline {
        let attrs = self.format.attrs.clone();
        let output_rate = OutputRate::Bounded(self.sorted.slot_count);
        Pipeline::new(
            attrs,
            self.max_rows.min(row_range.end - row_range.start),
            output_rate,
            move |context, sink| {
                self.read(context, row_range.clone(), &mut |context, batch, slots| {
                    emit_batch(context, sink, batch)?;
                    context.advance_slots(slots)
                })
            },
        )
    }
}

pub(crate) enum SortedRows {
    Memory(MemoryTable, Vec<u32>),
    Spilled(SpilledRows),
}

impl SortedRows {
    pub fn new(
        context: &mut ExecutionContext,
        pipeline: Pipeline,
        keys: &[SortKey],
    ) -> Result<SortedRows> {
        match MemoryTable::collect(context, &pipeline, radix::BYTES_PER_ROW)? {
            Some(table) => Ok(SortedRows::from_table(table, keys)),
            None => SpilledRows::sort(context, pipeline, keys).map(SortedRows::Spilled),
        }
    }

    fn from_table(table: MemoryTable, keys: &[SortKey]) -> SortedRows {
        let order = columns::sort_indexes(&table.batch, &table.attrs, keys);
        SortedRows::Memory(table, order)
    }

    /// An upper bound on the row count. For spilled rows it is the slot count, which the host knows
    /// already.
    pub fn row_count_bound(&self) -> u64 {
        match self {
            SortedRows::Memory(_, order) => order.len() as u64,
            SortedRows::Spilled(spilled) => spilled.sorted.slot_count,
        }
    }

    /// Bytes for each row that are still reserved, but that only the sort used.
    pub fn freed_bytes(&self) -> usize {
        match self {
            SortedRows::Memory(..) => radix::BYTES_PER_ROW - size_of::<u32>(),
            SortedRows::Spilled(_) => 0,
        }
    }

    /// Returns the rows whose sorted positions are in `row_range`.
    pub fn into_pipeline(self, row_range: Range<u64>) -> Pipeline {
        match self {
            SortedRows::Memory(mut table, mut order) => {
                order.truncate(row_range.end.min(order.len() as u64) as usize);
                order.drain(..row_range.start.min(order.len() as u64) as usize);
                table.max_rows = table.max_rows.min(row_range.end - row_range.start);
                table.into_ordered_pipeline(Some(order))
            }
            SortedRows::Spilled(spilled) => spilled.into_pipeline(row_range),
        }
    }
}

/// Rows buffered between two prunings, beyond `2 * row_range.end`.
const TOP_SLACK: u64 = 4096;

/// Returns the rows whose positions in the order of `keys` are in `row_range`. If the pruning
/// buffer fits in memory, nothing is spilled.
pub(crate) fn build_top_n(
    context: &mut ExecutionContext,
    pipeline: Pipeline,
    keys: &[SortKey],
    row_range: Range<u64>,
) -> Result<Pipeline> {
    let prune_threshold = row_range.end.saturating_mul(2).saturating_add(TOP_SLACK);
    // Pruning copies the retained rows, at most half, while the buffer is still allocated.
    let extra_row_bytes = radix::BYTES_PER_ROW + row::get_row_bytes(&pipeline.attrs) / 2;
    let builder = TableBuilder::new(
        context,
        &pipeline.attrs,
        prune_threshold.saturating_add(TOP_SLACK),
        extra_row_bytes,
    );
    if prune_threshold.saturating_add(TOP_SLACK) > builder.row_limit() as u64 {
        return Ok(SortedRows::new(context, pipeline, keys)?.into_pipeline(row_range));
    }
    let mut builder = Some(builder);
    pipeline.run_with_statistics(context, &mut |_, batch| {
        builder.take_if(|builder| {
            let pruned = (builder.row_count as u64) < prune_threshold || {
                let buffered = builder.take_batch();
                let top_rows = buffered.gather(
                    &columns::sort_indexes(&buffered, &pipeline.attrs, keys)
                        [..row_range.end as usize],
                );
                drop(buffered);
                builder.push(&top_rows)
            };
            !(pruned && builder.push(&batch))
        });
        Ok(())
    })?;
    let sorted_rows = match builder {
        Some(builder) => SortedRows::from_table(builder.finish(context), keys),
        None => SortedRows::Spilled(SpilledRows::sort(context, pipeline, keys)?),
    };
    Ok(sorted_rows.into_pipeline(row_range))
}
