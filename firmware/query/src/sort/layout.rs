//! The layout of a sort's slots in pages and in memory. It depends only on the slot width and the
//! memory budget.

use super::radix::{self, SortEntry};
use crate::context::{ExecutionContext, Result, Spill};
use alloc::vec::Vec;
use core::ops::Range;
use strongroom_protocol::link::PAGE_BYTES;

/// The minimum `memory_blocks`, whatever the memory budget.
const MIN_BLOCKS: usize = 8;

#[derive(Clone, Copy)]
pub(crate) struct SortLayout {
    pub slot_bytes: usize,
    /// The length of the slot prefix that determines the order.
    key_bytes: usize,
    /// A block is the smallest number of pages in which slots waste at most 1/8 of the bytes.
    pub(super) block_pages: usize,
    pub(super) block_slots: usize,
    pub(super) memory_blocks: usize,
}

impl SortLayout {
    pub fn new(slot_bytes: usize, key_bytes: usize, memory_bytes: usize) -> SortLayout {
        let is_well_filled =
            |pages: &usize| pages * PAGE_BYTES % slot_bytes <= pages * PAGE_BYTES / 8;
        let block_pages = (1..).find(is_well_filled).unwrap_or(1);
        let block_slots = block_pages * PAGE_BYTES / slot_bytes;
        // The bucket writer's buffers add up to 1/4 of the slots' size.
        let bytes_per_block = block_slots * (slot_bytes + slot_bytes / 4 + radix::BYTES_PER_ROW);
        let memory_blocks = (memory_bytes / bytes_per_block).max(MIN_BLOCKS);
        SortLayout { slot_bytes, key_bytes, block_pages, block_slots, memory_blocks }
    }

    pub(super) fn block_bytes(&self) -> usize {
        self.block_pages * PAGE_BYTES
    }

    /// Returns the bucket count for `block_count` blocks, and the blocks that one run adds to each
    /// bucket.
    pub(super) fn choose_buckets(&self, block_count: u64) -> (u64, u64) {
        let memory_blocks = self.memory_blocks as u64;
        let memory_slots = (self.memory_blocks * self.block_slots) as u64;
        // With very wide slots, the window may take up to half of the memory, or there would be too
        // few buckets.
        let window = (memory_slots / 8).max((memory_slots / 2).min(64));
        let max_buckets = (memory_blocks / 4).min(window.isqrt()).max(2);
        let blocks_per_bucket =
            |bucket_count: u64| block_count.div_ceil(bucket_count * bucket_count);
        if let Some(bucket_count) = (2..=max_buckets)
            .find(|&bucket_count| bucket_count * blocks_per_bucket(bucket_count) <= memory_blocks)
        {
            return (bucket_count, blocks_per_bucket(bucket_count));
        }
        // The buckets exceed memory. The runs can still fit, if the bucket count is low enough.
        match max_buckets.min(window / block_count.div_ceil(memory_blocks - max_buckets)) {
            bucket_count @ 2.. => (bucket_count, memory_blocks / bucket_count),
            _ => (max_buckets, blocks_per_bucket(max_buckets)),
        }
    }

    /// Sets `entries` to the byte offsets of the slots in `bytes`, in sorted order.
    pub(super) fn sort_slots(&self, bytes: &[u8], entries: &mut Vec<SortEntry>) {
        entries.clear();
        entries.reserve_exact(bytes.len() / self.slot_bytes);
        let starts = (0..bytes.len() / self.slot_bytes).map(|slot| (slot * self.slot_bytes) as u32);
        entries.extend(starts.map(|row| SortEntry { word: 0, row }));
        radix::sort(entries, self.key_bytes.div_ceil(4), &|word, entries| {
            let bytes = &bytes[4 * word..];
            let length = self.key_bytes - 4 * word;
            for entry in entries {
                let key = &bytes[entry.row as usize..];
                entry.word = match key.first_chunk() {
                    Some(word) if length >= 4 => u32::from_be_bytes(*word),
                    _ => key[..length].iter().fold(0, |word, &byte| word << 8 | u32::from(byte)),
                };
            }
        });
    }

    /// Appends the slots of the next requested block to `to`.
    pub(super) fn read_block(
        &self,
        context: &mut ExecutionContext,
        buffer: &mut Vec<u8>,
        to: &mut Vec<u8>,
    ) -> Result {
        let used_bytes = self.block_slots * self.slot_bytes;
        context.read_pages(self.block_pages, buffer, |block| {
            to.extend_from_slice(&block[..used_bytes])
        })
    }

    pub(super) fn request_blocks(
        &self,
        context: &mut ExecutionContext,
        spill: &Spill,
        blocks: Range<u64>,
    ) -> Result {
        let pages = self.block_pages as u64;
        context.request_spill(spill, blocks.start * pages, (blocks.end - blocks.start) * pages)
    }
}
