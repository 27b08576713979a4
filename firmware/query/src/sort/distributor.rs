//! Writes sorted slots to the host's storage.

use super::layout::SortLayout;
use super::radix::SortEntry;
use crate::context::{ExecutionContext, Result, Spill};
use alloc::vec;
use alloc::vec::Vec;

/// Distributes slots round-robin into one block for each bucket, and writes all blocks when they
/// are full. The write pattern depends only on the slot count.
pub(super) struct BucketWriter {
    layout: SortLayout,
    pub(super) spill: Spill,
    pub(super) blocks: Vec<u8>,
    /// The byte offset in `blocks` of the next slot's block. `slot_offset` is the offset within
    /// that block.
    bucket_offset: usize,
    slot_offset: usize,
    /// The spill block index of bucket 0's next block. That of bucket `n` is `n * bucket_stride`
    /// later, and each round of writes advances it by `round_stride`.
    pub(super) block_index: u64,
    bucket_stride: u64,
    round_stride: u64,
}

impl BucketWriter {
    pub(super) fn new(
        context: &mut ExecutionContext,
        layout: SortLayout,
        bucket_count: u64,
        strides: (u64, u64),
    ) -> Result<BucketWriter> {
        let spill = context.create_spill()?;
        let blocks = vec![0; bucket_count as usize * layout.block_bytes()];
        let (bucket_stride, round_stride) = strides;
        Ok(BucketWriter {
            layout,
            spill,
            blocks,
            bucket_offset: 0,
            slot_offset: 0,
            block_index: 0,
            bucket_stride,
            round_stride,
        })
    }

    pub(super) fn distribute_slots(
        &mut self,
        context: &mut ExecutionContext,
        bytes: &[u8],
        order: &[SortEntry],
    ) -> Result {
        let width = self.layout.slot_bytes;
        let block_bytes = self.layout.block_bytes();
        let mut bucket_offset = self.bucket_offset;
        let mut slot_offset = self.slot_offset;
        for entry in order {
            copy_slot(
                &mut self.blocks[bucket_offset + slot_offset..][..width],
                &bytes[entry.row as usize..][..width],
            );
            bucket_offset += block_bytes;
            if bucket_offset == self.blocks.len() {
                bucket_offset = 0;
                slot_offset += width;
                if slot_offset + width > block_bytes {
                    slot_offset = 0;
                    self.write_blocks(context)?;
                }
            }
        }
        self.bucket_offset = bucket_offset;
        self.slot_offset = slot_offset;
        Ok(())
    }

    fn write_blocks(&mut self, context: &mut ExecutionContext) -> Result {
        for (block, bucket) in self.blocks.chunks(self.layout.block_bytes()).zip(0..) {
            let block_index = self.block_index + bucket * self.bucket_stride;
            context.write_pages(
                &self.spill,
                block_index * self.layout.block_pages as u64,
                block,
            )?;
        }
        self.block_index += self.round_stride;
        Ok(())
    }
}

/// Copies a slot. For narrow slots, a call to `memcpy` would cost several times the copy itself.
#[inline]
fn copy_slot(to: &mut [u8], from: &[u8]) {
    fn copy_overlapping<const N: usize>(to: &mut [u8], from: &[u8]) {
        let last = from.len() - N;
        to[..N].copy_from_slice(&from[..N]);
        to[last..last + N].copy_from_slice(&from[last..]);
    }
    match from.len() {
        4..8 => copy_overlapping::<4>(to, from),
        8..=16 => copy_overlapping::<8>(to, from),
        17..=32 => copy_overlapping::<16>(to, from),
        _ => to.copy_from_slice(from),
    }
}
