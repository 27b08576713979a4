//! Reads a sort's result.

use super::distributor::BucketWriter;
use super::layout::SortLayout;
use super::radix::{self, SortEntry};
use crate::context::{ExecutionContext, Result, Spill};
use crate::memory::MemoryReservation;
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::ops::Range;

/// Slots that can be read in order, any number of times.
pub(crate) struct SortedSlots {
    layout: SortLayout,
    pub slot_count: u64,
    location: StorageLocation,
    _reservation: Option<MemoryReservation>,
}

pub(super) enum StorageLocation {
    Memory(Vec<u8>, Vec<SortEntry>),
    /// After each read of `blocks_per_read` blocks, all but the largest `window` buffered slots are
    /// in their final positions.
    Spill {
        spill: Spill,
        blocks_per_read: u64,
        window: usize,
    },
}

impl SortedSlots {
    pub(super) fn new(
        layout: SortLayout,
        slot_count: u64,
        location: StorageLocation,
    ) -> SortedSlots {
        SortedSlots { layout, slot_count, location, _reservation: None }
    }

    /// Moves the slots to the host's storage if they are in memory. Otherwise reserves the memory
    /// that a cursor needs.
    pub fn spill_to_host(mut self, context: &mut ExecutionContext) -> Result<SortedSlots> {
        match &self.location {
            StorageLocation::Memory(bytes, order) => {
                let mut bucket_writer = BucketWriter::new(context, self.layout, 1, (0, 1))?;
                bucket_writer.distribute_slots(context, bytes, order)?;
                self.location = StorageLocation::Spill {
                    spill: bucket_writer.spill,
                    blocks_per_read: 1,
                    window: 0,
                };
            }
            StorageLocation::Spill { blocks_per_read, window, .. } => {
                let slot_count = *blocks_per_read as usize * self.layout.block_slots + 2 * window;
                let bytes = slot_count * (self.layout.slot_bytes + radix::BYTES_PER_ROW);
                self._reservation = Some(
                    context.memory.reserve_fixed(bytes.saturating_sub(context.memory.unit_bytes)),
                );
            }
        }
        Ok(self)
    }
}

/// A sorted sequence of slots. Each entry's `row` is the offset of its slot in `bytes`.
pub(crate) struct SlotBatch<'a> {
    pub bytes: &'a [u8],
    pub order: &'a [SortEntry],
}

pub(crate) struct SlotCursor {
    sorted: Rc<SortedSlots>,
    blocks_read: u64,
    bytes: Vec<u8>,
    order: Vec<SortEntry>,
    /// The range of `order` that is final and has not been returned yet.
    ready: Range<usize>,
}

impl SlotCursor {
    pub fn new(sorted: Rc<SortedSlots>) -> SlotCursor {
        let ready = if let StorageLocation::Memory(_, order) = &sorted.location {
            0..order.len()
        } else {
            0..0
        };
        SlotCursor { sorted, blocks_read: 0, bytes: Vec::new(), order: Vec::new(), ready }
    }

    /// Returns at most `max_count` further slots, or `None` at the end.
    pub fn read_slots(
        &mut self,
        context: &mut ExecutionContext,
        max_count: usize,
    ) -> Result<Option<SlotBatch<'_>>> {
        while self.ready.is_empty() {
            if !self.refill(context)? {
                return Ok(None);
            }
        }
        let range = self.ready.start..self.ready.start + self.ready.len().min(max_count);
        self.ready.start = range.end;
        Ok(Some(match &self.sorted.location {
            StorageLocation::Memory(bytes, order) => SlotBatch { bytes, order: &order[range] },
            StorageLocation::Spill { .. } => {
                SlotBatch { bytes: &self.bytes, order: &self.order[range] }
            }
        }))
    }

    fn refill(&mut self, context: &mut ExecutionContext) -> Result<bool> {
        let SortedSlots { layout, slot_count, location, .. } = &*self.sorted;
        let block_count = slot_count / layout.block_slots as u64;
        let StorageLocation::Spill { spill, blocks_per_read, window } = location else {
            return Ok(false);
        };
        if self.blocks_read == block_count {
            return Ok(false);
        }
        if self.blocks_read == 0 {
            layout.request_blocks(context, spill, 0..block_count)?;
            self.bytes.reserve_exact(
                (*blocks_per_read as usize * layout.block_slots + window) * layout.slot_bytes,
            );
        }
        let mut buffer = Vec::new();
        for entry in &self.order[self.ready.end..] {
            buffer.extend_from_slice(&self.bytes[entry.row as usize..][..layout.slot_bytes]);
        }
        self.bytes.clear();
        self.bytes.append(&mut buffer);
        let end = block_count.min(self.blocks_read + blocks_per_read);
        (self.blocks_read..end)
            .try_for_each(|_| layout.read_block(context, &mut buffer, &mut self.bytes))?;
        self.blocks_read = end;
        layout.sort_slots(&self.bytes, &mut self.order);
        self.ready =
            0..self.order.len().saturating_sub(if end == block_count { 0 } else { *window });
        Ok(true)
    }
}
