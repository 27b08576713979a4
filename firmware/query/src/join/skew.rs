//! Finds the heavy hitters on a merge join's build side.
//!
//! Each side's keys are counted by a Misra-Gries sketch: when all `k` counters are in use, each is
//! decremented. So a count is too low by at most 1/`k` of the side's rows.

use crate::keys::{get_bucket, mix_bytes};
use alloc::vec;
use alloc::vec::Vec;

/// The target error of a count is `capacity / PRECISION`.
const PRECISION: u64 = 32;

/// A sketch may have this number of counters, whatever the memory budget.
const MIN_COUNTERS: usize = 1 << 13;

/// A key's hash and its count. A count of 0 marks a free slot.
type Counter = ([u32; 2], u32);

/// Keys with equal hashes share a counter, which can cost a pass but never changes a result.
#[inline]
fn hash_key(key: &[u8]) -> [u32; 2] {
    [mix_bytes(0, key), if key.len() > 4 { mix_bytes(0x5bd1_e995, key) } else { 0 }]
}

pub(super) struct MisraGriesSketch {
    /// Open-addressed, and at most half full.
    counters: Vec<Counter>,
    used_count: usize,
}

impl MisraGriesSketch {
    /// Sized for `slot_count` rows and a join that buffers `capacity` rows of one key, within
    /// `memory_bytes`.
    pub fn new(slot_count: u64, capacity: usize, memory_bytes: usize) -> MisraGriesSketch {
        let max_counters = (memory_bytes / 3 / size_of::<Counter>()).max(MIN_COUNTERS) as u64;
        let counter_count =
            (slot_count * PRECISION / capacity as u64).clamp(PRECISION, max_counters);
        MisraGriesSketch { counters: vec![([0; 2], 0); 2 * counter_count as usize], used_count: 0 }
    }

    #[inline]
    fn find_counter(&self, hash: [u32; 2]) -> usize {
        let mut index = get_bucket(hash[0], self.counters.len());
        while self.counters[index].1 != 0
            && (self.counters[index].0[0], self.counters[index].0[1]) != hash.into()
        {
            index = if index + 1 == self.counters.len() { 0 } else { index + 1 };
        }
        index
    }

    #[inline]
    pub fn add_key(&mut self, key: &[u8]) {
        let hash = hash_key(key);
        let max_used = self.counters.len() / 2;
        let index = self.find_counter(hash);
        let count = self.counters[index].1;
        self.counters[index] = (hash, count.saturating_add(1));
        self.used_count += usize::from(count == 0);
        if self.used_count == max_used {
            self.decrement_all();
        }
    }

    #[cold]
    fn decrement_all(&mut self) {
        let retained = self.counters.iter().filter(|counter| counter.1 > 1);
        let retained: Vec<Counter> = retained.map(|&(hash, count)| (hash, count - 1)).collect();
        self.counters.fill(([0; 2], 0));
        self.used_count = retained.len();
        for counter in retained {
            let index = self.find_counter(counter.0);
            self.counters[index] = counter;
        }
    }

    /// Returns the keys with a count of at least `capacity / 2`, and a lower count in `other`.
    pub fn find_heavy_hitters(self, other: &MisraGriesSketch, capacity: usize) -> HeavyHitters {
        let is_heavy_hitter = |&&(hash, count): &&Counter| {
            count as usize >= capacity / 2 && count > other.counters[other.find_counter(hash)].1
        };
        let mut hashes: Vec<_> =
            self.counters.iter().filter(is_heavy_hitter).map(|counter| counter.0).collect();
        hashes.sort_unstable();
        HeavyHitters(hashes)
    }
}

pub(super) struct HeavyHitters(Vec<[u32; 2]>);

impl HeavyHitters {
    #[inline]
    pub fn contains(&self, key: &[u8]) -> bool {
        !self.0.is_empty() && self.0.binary_search(&hash_key(key)).is_ok()
    }
}
