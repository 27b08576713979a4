//! An oblivious external sort. Invariant: its page accesses depend only on the slot count, the
//! [`SortLayout`] and whether it retags slots, never on the slots' contents.
//!
//! An ordinary merge reads from the run with the smallest key, which reveals how the keys
//! interleave. This is Rajasekaran's (l, m)-merge instead, which is related to columnsort:
//!
//! 1. Sort each of `l` runs, and distribute its slots round-robin among `m` buckets.
//! 2. Sort each bucket.
//! 3. Read the buckets in lockstep.
//!
//! For any key, the buckets' counts of smaller slots differ by at most `l`. So in step 3 no slot is
//! more than `l * m` positions from its sorted position, and a sliding window in memory corrects
//! that. The algorithm is deterministic and cannot fail. A run or bucket that exceeds memory is
//! sorted recursively.

use super::distributor::BucketWriter;
use super::layout::SortLayout;
use super::radix::SortEntry;
use super::slot::BLANK;
use super::sorted::{SlotCursor, SortedSlots, StorageLocation};
use crate::context::{ExecutionContext, Result, Spill};
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::ops::Range;

/// Changes slots' tags after step 1. It may only reorder whole tags within one key.
pub(crate) type Retag<'a> = Option<&'a dyn Fn(&mut [u8])>;

/// Sorts a number of slots that is fixed at construction.
pub(crate) struct ObliviousSorter {
    layout: SortLayout,
    pub filled_slots: u64,
    total_slots: u64,
    run: Vec<u8>,
    run_bytes: usize,
    entries: Vec<SortEntry>,
    external: Option<ExternalState>,
}

struct ExternalState {
    bucket_count: u64,
    bucket_blocks: u64,
    run_blocks: u64,
    /// Set if a run exceeds memory. `bucket_writer` then only stores the slots, and `finish`
    /// performs step 1.
    is_deferred: bool,
    bucket_writer: BucketWriter,
}

impl ObliviousSorter {
    pub fn new(
        context: &mut ExecutionContext,
        layout: SortLayout,
        slot_count: u64,
    ) -> Result<ObliviousSorter> {
        let block_slots = layout.block_slots as u64;
        let memory_blocks = layout.memory_blocks as u64;
        let block_count = slot_count.div_ceil(block_slots).max(1);
        let mut external = None;
        let mut total_blocks = block_count;
        let mut buffered_blocks = block_count;
        if block_count > memory_blocks {
            let (bucket_count, blocks_per_bucket) = layout.choose_buckets(block_count);
            let bucket_blocks = block_count.div_ceil(bucket_count);
            let run_blocks = bucket_count * blocks_per_bucket;
            let is_deferred = run_blocks > memory_blocks;
            let bucket_writer = BucketWriter::new(
                context,
                layout,
                if is_deferred { 1 } else { bucket_count },
                (bucket_blocks, 1),
            )?;
            total_blocks = bucket_count * bucket_blocks;
            buffered_blocks = if is_deferred { 1 } else { run_blocks };
            external = Some(ExternalState {
                bucket_count,
                bucket_blocks,
                run_blocks,
                is_deferred,
                bucket_writer,
            });
        }
        let run_bytes = (buffered_blocks * block_slots) as usize * layout.slot_bytes;
        let run = Vec::with_capacity(run_bytes);
        let total_slots = total_blocks * block_slots;
        Ok(ObliviousSorter {
            layout,
            filled_slots: 0,
            total_slots,
            run,
            run_bytes,
            entries: Vec::new(),
            external,
        })
    }

    /// Adds `count` slots. `write` is called with subranges of `0..count`, and the zeroed bytes of
    /// those slots.
    pub fn push(
        &mut self,
        context: &mut ExecutionContext,
        count: usize,
        write: &mut dyn FnMut(Range<usize>, &mut [u8]),
    ) -> Result {
        assert!(
            self.filled_slots + count as u64 <= self.total_slots,
            "`count` exceeds the sorter's remaining slots"
        );
        let mut pushed_count = 0;
        while pushed_count < count {
            let start = self.run.len();
            let range = pushed_count
                ..count.min(pushed_count + (self.run_bytes - start) / self.layout.slot_bytes);
            self.run.resize(start + range.len() * self.layout.slot_bytes, 0);
            write(range.clone(), &mut self.run[start..]);
            self.filled_slots += range.len() as u64;
            pushed_count = range.end;
            if let Some(external) = &mut self.external
                && (self.run.len() == self.run_bytes || self.filled_slots == self.total_slots)
            {
                self.layout.sort_slots(&self.run, &mut self.entries);
                external.bucket_writer.distribute_slots(context, &self.run, &self.entries)?;
                self.run.clear();
            }
        }
        Ok(())
    }

    /// Adds blank slots until `filled_slots` is at least `slots`.
    pub fn pad_to(&mut self, context: &mut ExecutionContext, slots: u64) -> Result {
        while self.filled_slots < slots {
            let count = (slots - self.filled_slots).min(1 << 20) as usize;
            self.push(context, count, &mut |_, slots| slots.fill(BLANK))?;
        }
        Ok(())
    }

    pub fn finish(mut self, context: &mut ExecutionContext, retag: Retag) -> Result<SortedSlots> {
        self.pad_to(context, self.total_slots)?;
        let ObliviousSorter { layout, mut run, mut entries, external, total_slots, .. } = self;
        let Some(ExternalState {
            bucket_count,
            bucket_blocks,
            run_blocks,
            is_deferred,
            bucket_writer,
        }) = external
        else {
            retag.iter().for_each(|retag| run.chunks_exact_mut(layout.slot_bytes).for_each(retag));
            layout.sort_slots(&run, &mut entries);
            return Ok(SortedSlots::new(
                layout,
                total_slots,
                StorageLocation::Memory(run, entries),
            ));
        };
        let BucketWriter { mut spill, blocks: block_buffer, .. } = bucket_writer;
        drop((run, entries, block_buffer));
        let block_count = bucket_count * bucket_blocks;
        if is_deferred {
            let mut bucket_writer =
                BucketWriter::new(context, layout, bucket_count, (bucket_blocks, 1))?;
            for start in (0..block_count.div_ceil(run_blocks)).map(|run| run * run_blocks) {
                let run = (&spill, start..block_count.min(start + run_blocks));
                sort_stored_blocks(layout, context, run, None, &mut bucket_writer)?;
            }
            spill = bucket_writer.spill;
        }
        // The sorted buckets' blocks are interleaved, so that a sequential read visits them in
        // lockstep.
        let mut sorted = BucketWriter::new(context, layout, 1, (0, bucket_count))?;
        for bucket in 0..bucket_count {
            sorted.block_index = bucket;
            let bucket = (&spill, bucket * bucket_blocks..(bucket + 1) * bucket_blocks);
            sort_stored_blocks(layout, context, bucket, retag, &mut sorted)?;
        }
        // Retagging can displace one more slot for each run, which doubles the window.
        let window =
            (1 + u64::from(retag.is_some())) * block_count.div_ceil(run_blocks) * bucket_count;
        let round_slots = bucket_count * layout.block_slots as u64;
        let read_slots =
            (4 * window).min(layout.memory_blocks as u64 * layout.block_slots as u64 / 2);
        let blocks_per_read = bucket_count * (read_slots / round_slots).max(1);
        let location = StorageLocation::Spill {
            spill: sorted.spill,
            blocks_per_read,
            window: window as usize,
        };
        Ok(SortedSlots::new(layout, total_slots, location))
    }
}

/// Sorts a range of a spill's blocks, and writes the result to `to`.
fn sort_stored_blocks(
    layout: SortLayout,
    context: &mut ExecutionContext,
    (spill, blocks): (&Spill, Range<u64>),
    retag: Retag,
    to: &mut BucketWriter,
) -> Result {
    let mut remaining_slots = (blocks.end - blocks.start) * layout.block_slots as u64;
    let mut sorter = ObliviousSorter::new(context, layout, remaining_slots)?;
    let mut slots = Vec::new();
    let mut buffer = Vec::new();
    layout.request_blocks(context, spill, blocks.clone())?;
    for _ in blocks {
        slots.clear();
        layout.read_block(context, &mut buffer, &mut slots)?;
        retag.iter().for_each(|retag| slots.chunks_exact_mut(layout.slot_bytes).for_each(retag));
        sorter.push(context, layout.block_slots, &mut |range, to| {
            to.copy_from_slice(
                &slots[range.start * layout.slot_bytes..range.end * layout.slot_bytes],
            );
        })?;
    }
    let mut cursor = SlotCursor::new(Rc::new(sorter.finish(context, None)?));
    while let Some(slots) = cursor.read_slots(context, usize::MAX)? {
        // The inner sort may have added blank slots of its own, which come last.
        let count = remaining_slots.min(slots.order.len() as u64);
        to.distribute_slots(context, slots.bytes, &slots.order[..count as usize])?;
        remaining_slots -= count;
    }
    Ok(())
}
