//! A lower bound on the host's disk space for a run, so that the host can reject a run that cannot
//! fit before the card counts it.
//!
//! The host has no plan, and a party has only its own inputs' sizes. So each party sends its terms
//! of the bound, and the host adds them. They derive from the plan's shape and from rounded sizes,
//! which the host also observes during the run.

use serde::{Deserialize, Serialize};

/// The maximum length of [`StorageEstimate::sorts`], with which an estimate fits in an admission
/// record.
pub const MAX_SORTS: usize = 24;

/// An upper bound on the query engine's memory budget in the card.
pub const ENGINE_BUDGET_BYTES: u64 = 56 << 20;

/// One party's terms of the bound.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct StorageEstimate {
    /// The sealed outputs and models. Every party computes the same value.
    pub retained_bytes: u64,
    /// The operators that use the external sort if none of their inputs fits in the card's memory,
    /// in the same order for every party. Each has this party's share of its one or two inputs.
    pub sorts: Vec<Vec<SortInputSize>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SortInputSize {
    /// A lower bound on the rows' size in the card's memory.
    pub memory_bytes: u64,
    /// A lower bound on the rows' size in a spill.
    pub spill_bytes: u64,
}

/// Returns a lower bound on the peak size of a run's files, on a card whose engine has
/// `engine_budget_bytes` of memory. It remains one if `estimates` omits some parties.
pub fn compute_min_storage_bytes(estimates: &[&StorageEstimate], engine_budget_bytes: u64) -> u64 {
    // The engine's pool is 3/4 of its budget, and one table may take 7/8 of the pool.
    let max_table_bytes = engine_budget_bytes / 32 * 21;
    let mut sorts: [[Option<SortInputSize>; 2]; MAX_SORTS] = Default::default();
    for estimate in estimates {
        for (totals, shares) in sorts.iter_mut().zip(&estimate.sorts) {
            for (total, share) in totals.iter_mut().zip(shares) {
                let total = total.get_or_insert_default();
                total.memory_bytes = total.memory_bytes.saturating_add(share.memory_bytes);
                total.spill_bytes = total.spill_bytes.saturating_add(share.spill_bytes);
            }
        }
    }
    let mut min_bytes = estimates.iter().map(|estimate| estimate.retained_bytes).max().unwrap_or(0);
    for inputs in &sorts {
        let inputs = inputs.iter().flatten();
        if inputs.clone().all(|input| input.memory_bytes > max_table_bytes) {
            let spill_bytes = inputs.map(|input| input.spill_bytes).fold(0, u64::saturating_add);
            // The sort writes its sorted buckets while the unsorted ones still exist.
            min_bytes = min_bytes.max(spill_bytes.saturating_mul(2));
        }
    }
    min_bytes
}
