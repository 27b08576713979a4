//! The interface through which C4.5 reads its training rows.

use super::histogram::RankHistogram;
use super::{RankSplit, Weight};
use crate::table::RankedFeature;

pub trait WeightedCounts {
    /// The set of rows at one node.
    type Rows: Clone;
    /// An iterator over a node's branches. It must be exhausted with `next_branch`.
    type Partitioner;

    fn get_all_rows(&self) -> Self::Rows;

    /// The number of distinct rows. `get_total_row_count` includes duplicates.
    fn get_distinct_row_count(&self) -> usize;
    fn get_total_row_count(&self) -> u32;

    /// The classes present, ascending. Within a tree, a class is an index into this list.
    fn get_classes(&self) -> &[u8];

    /// Returns the total weight of `rows`, and the weight outside the majority class.
    fn count_classes(&mut self, rows: Self::Rows) -> (Weight, Weight);

    /// The weight of each class, from the last call of `count_classes`.
    fn get_class_weights(&self) -> &[Weight];

    /// Selects the node of `rows` in `histogram`. Call it before `fill_histogram` for each feature.
    fn select_node(&self, rows: &Self::Rows, histogram: &mut RankHistogram);
    fn fill_histogram(
        &mut self,
        rows: &Self::Rows,
        feature: (u16, &RankedFeature),
        histogram: &mut RankHistogram,
    );

    fn partition_rows(&mut self, split: RankSplit, rows: Self::Rows) -> Self::Partitioner;

    /// Returns the next branch that has non-NULL rows. The NULL rows are added to every branch.
    fn next_branch(&mut self, partitioner: &mut Self::Partitioner) -> Option<(u16, Self::Rows)>;

    /// The branches that `next_branch` has not yet returned.
    fn get_remaining_branches(&self, partitioner: &Self::Partitioner) -> impl Iterator<Item = u16>;

    /// The nearest occupied ranks on each side of a cut. Call it before the first `next_branch`.
    fn find_adjacent_ranks(&self, partitioner: &Self::Partitioner) -> Option<(u16, u16)>;
}

#[inline]
pub fn sum_weight_and_errors(class_weights: &[Weight]) -> (Weight, Weight) {
    let weight = class_weights.iter().sum();
    (weight, weight - class_weights.iter().max().unwrap_or(&0))
}

/// Returns `branch_weight / non_null_weight` in units of 2^-31.
#[inline]
pub fn compute_fraction(branch_weight: Weight, non_null_weight: Weight) -> u32 {
    ((u64::from(branch_weight) << 31) / u64::from(non_null_weight.max(1))) as u32
}

/// Returns `weight * fraction`, rounded: a NULL row's weight in a branch. `fraction` is from
/// [`compute_fraction`].
#[inline]
pub fn scale_weight(weight: Weight, fraction: u32) -> Weight {
    ((u64::from(weight) * u64::from(fraction) + (1 << 30)) >> 31) as Weight
}
