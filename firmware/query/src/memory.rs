//! The job's memory budget.
//!
//! A quarter is reserved for spilling, so that any operator can always spill. The rest is a pool
//! with two counters:
//!
//! - `actual_bytes` depends on the results' sizes, and decides only whether a result fits in
//!   memory.
//! - `worst_case_bytes` depends only on declared sizes, and decides the layout of a spill.
//!
//! Invariant: the host observes a spill's layout, so it is computed from `unit_bytes` and
//! `spare_bytes`, never from `free_bytes`.

use alloc::rc::Rc;
use core::cell::Cell;

/// The budget is divided into this number of units.
const UNITS: usize = 16;

/// One unit each for a sort, its replay log, the reader of an earlier sort, and the rows of one key
/// or partition.
const SPILL_UNITS: usize = 4;

/// The minimum memory for a sort. With much less, it has so few buckets that its cost is quadratic.
const MIN_SORT_BYTES: usize = 1 << 20;

#[derive(Default)]
struct MemoryAccounting {
    actual_bytes: Cell<u64>,
    worst_case_bytes: Cell<u64>,
}

pub(crate) struct MemoryPool {
    pub unit_bytes: usize,
    accounting: Rc<MemoryAccounting>,
}

/// Bytes reserved from a [`MemoryPool`], which are returned on drop.
pub(crate) struct MemoryReservation {
    actual_bytes: u64,
    worst_case_bytes: u64,
    accounting: Rc<MemoryAccounting>,
}

impl MemoryPool {
    pub fn new(bytes: usize) -> MemoryPool {
        MemoryPool { unit_bytes: bytes / UNITS, accounting: Rc::default() }
    }

    fn pool_bytes(&self) -> u64 {
        (self.unit_bytes * (UNITS - SPILL_UNITS)) as u64
    }

    /// The unreserved bytes of the pool. Depends on the sizes of the results in memory.
    pub fn free_bytes(&self) -> usize {
        self.pool_bytes().saturating_sub(self.accounting.actual_bytes.get()) as usize
    }

    /// The bytes that a spilling operator may reserve beyond its unit. Depends only on declared
    /// sizes.
    pub fn spare_bytes(&self) -> usize {
        let min_free_bytes =
            self.pool_bytes().saturating_sub(self.accounting.worst_case_bytes.get()) as usize;
        (min_free_bytes / 2).min(4 * self.unit_bytes)
    }

    /// Returns the byte count that a sort may use, and its reservation.
    pub fn reserve_for_sort(&self) -> (usize, MemoryReservation) {
        let spare_bytes = self.spare_bytes();
        ((self.unit_bytes + spare_bytes).max(MIN_SORT_BYTES), self.reserve_fixed(spare_bytes))
    }

    /// Reserves `actual_bytes`. `worst_case_bytes` must be an upper bound that depends only on
    /// declared sizes.
    pub fn reserve(&self, actual_bytes: usize, worst_case_bytes: u64) -> MemoryReservation {
        let actual_bytes = actual_bytes as u64;
        let worst_case_bytes = worst_case_bytes.min(self.pool_bytes());
        self.accounting.actual_bytes.update(|total| total + actual_bytes);
        self.accounting.worst_case_bytes.update(|total| total + worst_case_bytes);
        MemoryReservation { actual_bytes, worst_case_bytes, accounting: self.accounting.clone() }
    }

    /// Reserves `bytes`, which must not depend on row values.
    pub fn reserve_fixed(&self, bytes: usize) -> MemoryReservation {
        self.reserve(bytes, bytes as u64)
    }
}

impl Drop for MemoryReservation {
    fn drop(&mut self) {
        self.accounting.actual_bytes.update(|total| total - self.actual_bytes);
        self.accounting.worst_case_bytes.update(|total| total - self.worst_case_bytes);
    }
}
