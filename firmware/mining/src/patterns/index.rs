//! A hash index over the entries of an external list. It stores only their 0-based indices.

use crate::fixed::multiply_high;
use alloc::vec;
use alloc::vec::Vec;
use serde::{Deserialize, Serialize};

/// The maximum bytes that an index uses per entry of capacity.
pub const ENTRY_BYTES: usize = 2 * size_of::<u32>();

const EMPTY: u32 = u32::MAX;

/// Open addressing, at most half full.
#[derive(Serialize, Deserialize)]
pub struct EntryHashIndex {
    slots: Vec<u32>,
}

/// Multiplicative hashing: diffuses `word` into the high bits, which select the slot.
#[inline]
pub fn hash_word(word: u32) -> u32 {
    word.wrapping_mul(0x9E37_79B1)
}

#[inline]
pub fn hash_pair(first: u32, second: u32) -> u32 {
    hash_word(hash_word(first).rotate_left(15) ^ second)
}

impl EntryHashIndex {
    pub fn new() -> EntryHashIndex {
        EntryHashIndex { slots: vec![EMPTY] }
    }

    #[inline]
    pub fn find(&self, hash: u32, is_match: impl Fn(usize) -> bool) -> Option<u32> {
        let entry = self.slots[self.find_slot(hash, is_match)];
        (entry != EMPTY).then_some(entry)
    }

    #[inline]
    fn find_slot(&self, hash: u32, is_match: impl Fn(usize) -> bool) -> usize {
        let mut slot_index = multiply_high(hash, self.slots.len() as u32) as usize;
        while self.slots[slot_index] != EMPTY && !is_match(self.slots[slot_index] as usize) {
            slot_index = if slot_index + 1 == self.slots.len() { 0 } else { slot_index + 1 };
        }
        slot_index
    }

    /// Inserts entry `len - 1`. The list never exceeds `max_len` entries.
    pub fn push(&mut self, len: usize, max_len: usize, hash: &dyn Fn(usize) -> u32) {
        if 2 * len > self.slots.len() {
            self.rebuild(len, (4 * len).min(max_len), hash);
        } else {
            self.insert(len - 1, hash(len - 1));
        }
    }

    /// Rebuilds the index with `len` entries, and space for `capacity`.
    pub fn rebuild(&mut self, len: usize, capacity: usize, hash: &dyn Fn(usize) -> u32) {
        // Free the old slots first, so that both allocations never coexist.
        self.slots = Vec::new();
        self.slots = vec![EMPTY; 2 * capacity + 1];
        (0..len).for_each(|entry| self.insert(entry, hash(entry)));
    }

    fn insert(&mut self, entry: usize, hash: u32) {
        let slot_index = self.find_slot(hash, |_| false);
        self.slots[slot_index] = entry as u32;
    }
}
