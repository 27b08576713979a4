//! Chooses a node's split: the best gain ratio among the splits of at least average gain.

use super::entropy::{
    FRACTION_BITS, GainUpperBound, Information, compute_binary_split_information,
    compute_information, log2, n_log_n,
};
use super::histogram::{CumulativeWeight, RankHistogram};
use super::{ROW_WEIGHT, RankSplit, Weight, WeightedCounts};
use crate::fixed::Divisor;
use crate::table::{RankedFeature, RankedTable};
use alloc::vec;
use alloc::vec::Vec;
use core::iter::zip;
use core::ops::Range;

/// Gains and ratios closer than 10^-6 are equal.
const TIE_TOLERANCE: u32 = (1 << FRACTION_BITS) / 1_000_000;

/// A gain within 10^-3 of the average counts as average.
const AVERAGE_GAIN_TOLERANCE: u32 = (1 << FRACTION_BITS) / 1000;

/// The weight that fractional rows may have lost to rounding.
const ROUNDING_TOLERANCE: Weight = ROW_WEIGHT / 1024;

/// The best split on one feature.
struct SplitCandidate {
    /// For an ordered feature, the ranks on either side of the cut.
    adjacent_ranks: Option<[u16; 2]>,
    branch_count: usize,
    gain: Information,
    /// The entropy of the branch weights, with NULL as one more branch.
    split_information: Information,
}

pub struct GainRatioSearch<'a> {
    table: &'a RankedTable,
    min_leaf: Weight,
    /// With at most this many errors at a node, no leaf below it can change the majority class.
    max_irreducible_errors: Weight,
    /// Marks the features with enough categories that their gain would distort the average.
    is_high_cardinality: Vec<bool>,
    histogram: RankHistogram,
    splits: Vec<(u16, SplitCandidate)>,
    /// For each cut: n log n, summed over each class on each side.
    sums: Vec<Information>,
}

impl<'a> GainRatioSearch<'a> {
    pub fn new(table: &'a RankedTable, min_leaf: u32) -> GainRatioSearch<'a> {
        let min_leaf = min_leaf.min(u16::MAX.into()) * ROW_WEIGHT;
        // Only a split on text can have a branch of fewer than `min_leaf` rows.
        let has_text = table.features.iter().any(|feature| feature.ty.is_text());
        GainRatioSearch {
            table,
            min_leaf,
            max_irreducible_errors: if has_text { 0 } else { min_leaf / 2 },
            is_high_cardinality: vec![false; table.features.len()],
            histogram: RankHistogram::new(table),
            splits: Vec::with_capacity(table.features.len()),
            sums: Vec::with_capacity(table.classes.len()),
        }
    }

    /// Whether `weight` suffices for a split, and `errors` for one that would not be collapsed.
    pub fn is_splittable(&self, weight: Weight, errors: Weight) -> bool {
        weight + ROUNDING_TOLERANCE >= 2 * self.min_leaf && errors > self.max_irreducible_errors
    }

    /// Finds the high-cardinality features of a new `sample`.
    pub fn prepare_sample(&mut self, sample: &mut impl WeightedCounts) {
        let row_count = sample.get_total_row_count();
        let all_rows = sample.get_all_rows();
        let is_high_cardinality = |categories: usize| 10 * categories as u32 >= 3 * row_count;
        for (flag, (feature_index, feature)) in
            zip(&mut self.is_high_cardinality, zip(0.., &self.table.features))
        {
            *flag = feature.is_category() && is_high_cardinality(feature.null_rank.into()) && {
                sample.select_node(&all_rows, &mut self.histogram);
                sample.fill_histogram(&all_rows, (feature_index, feature), &mut self.histogram);
                is_high_cardinality(self.histogram.get_cumulative_weights().len())
            };
        }
        if self.is_high_cardinality.iter().all(|&flag| flag) {
            self.is_high_cardinality.fill(false);
        }
    }

    /// Returns the best split and its branch count. `rows` weigh `total` and have several classes.
    pub fn find_best_split<C: WeightedCounts>(
        &mut self,
        sample: &mut C,
        rows: C::Rows,
        total: Weight,
    ) -> Option<(RankSplit, usize)> {
        sample.select_node(&rows, &mut self.histogram);
        self.splits.clear();
        for (feature_index, feature) in zip(0.., &self.table.features) {
            sample.fill_histogram(&rows, (feature_index, feature), &mut self.histogram);
            if self.histogram.get_cumulative_weights().len() < 2 {
                continue;
            }
            let split = match feature.is_category() {
                true => self.evaluate_categorical(feature, total),
                false => self.evaluate_ordered(feature, total, sample.get_classes().len() as u32),
            };
            if let Some(split) = split {
                self.splits.push((feature_index, split));
            }
        }
        let &(feature, ref split) = self.select_by_gain_ratio(total)?;
        let find_midpoint =
            |ranks| find_midpoint_rank(&self.table.features[usize::from(feature)], ranks);
        Some((
            RankSplit { feature, cut: split.adjacent_ranks.map(find_midpoint) },
            split.branch_count,
        ))
    }

    fn select_by_gain_ratio(&self, total: Weight) -> Option<&(u16, SplitCandidate)> {
        let divisor = Divisor::new(total);
        let per_row = |information: Information| divisor.divide(information.max(0) as u64);
        let averaged =
            self.splits.iter().filter(|split| !self.is_high_cardinality[usize::from(split.0)]);
        let gains = averaged.map(|(_, split)| u64::from(per_row(split.gain)));
        let (sum, count) = gains.fold((0, 0), |(sum, count), gain| (sum + gain, count + 1));
        let min_gain = (sum.checked_div(count)? as u32)
            .saturating_sub(AVERAGE_GAIN_TOLERANCE)
            .max(TIE_TOLERANCE);
        let mut best = None;
        let mut best_ratio = 0;
        for split in self.splits.iter().filter(|(_, split)| per_row(split.gain) >= min_gain) {
            let gain = per_row(split.1.gain);
            let split_information = per_row(split.1.split_information);
            let ratio = Divisor::new(split_information)
                .compute_fraction(gain.min(split_information))
                >> (32 - FRACTION_BITS);
            if ratio > best_ratio + TIE_TOLERANCE {
                best = Some(split);
                best_ratio = ratio;
            }
        }
        best
    }

    fn evaluate_categorical(
        &mut self,
        feature: &RankedFeature,
        total: Weight,
    ) -> Option<SplitCandidate> {
        let mut non_null_weight = 0;
        let mut large_branch_count = 0;
        let mut branch_terms = 0;
        for entry in self.histogram.get_cumulative_weights() {
            let weight = entry.total - core::mem::replace(&mut non_null_weight, entry.total);
            branch_terms += n_log_n(weight);
            large_branch_count += u32::from(weight + ROUNDING_TOLERANCE >= self.min_leaf);
        }
        if large_branch_count < 2 {
            return None;
        }
        // Mutual information is symmetric, so compute it from the branch entropy within each class.
        let mut gain = n_log_n(non_null_weight) - branch_terms;
        for class in 0..self.histogram.get_class_count() {
            let weights = self.histogram.get_class_weights(feature, class).iter().copied();
            gain -= compute_information(weights.filter(|&weight| weight > 0));
        }
        let split_information = n_log_n(total) - branch_terms - n_log_n(total - non_null_weight);
        Some(SplitCandidate {
            adjacent_ranks: None,
            branch_count: self.histogram.get_cumulative_weights().len(),
            gain,
            split_information,
        })
    }

    fn evaluate_ordered(
        &mut self,
        feature: &RankedFeature,
        total: Weight,
        class_count: u32,
    ) -> Option<SplitCandidate> {
        let cumulative = self.histogram.get_cumulative_weights();
        let node_total = cumulative[cumulative.len() - 1];
        // As in C4.5: a tenth of the mean class weight, capped at 25 rows, or else `min_leaf`.
        let tenth = node_total.total / (10 * class_count);
        let min_side_weight =
            if tenth <= self.min_leaf { self.min_leaf } else { tenth.min(25 * ROW_WEIGHT) };
        let min_side_weight = min_side_weight - ROUNDING_TOLERANCE;
        let first_cut = cumulative.iter().position(|entry| entry.total >= min_side_weight)?;
        let last_cut = cumulative
            .iter()
            .rposition(|entry| node_total.total - entry.total >= min_side_weight)?;
        let cuts = first_cut..last_cut + 1;
        if cuts.is_empty() {
            return None;
        }
        // Minimum description length correction: subtract the bits that identify the cut.
        let mdl_penalty =
            Information::from(log2(cuts.len() as u32)) * Information::from(ROW_WEIGHT);
        let tie_tolerance = Information::from(TIE_TOLERANCE) * Information::from(total);
        let mut best = BestCut { cut: None, gain: mdl_penalty, tie_tolerance };
        if self.histogram.get_class_count() == 2 {
            best.scan_binary_cuts(&cumulative[cuts.clone()], node_total);
        } else {
            self.scan_multiclass_cuts(feature, cuts.clone(), &mut best);
        }
        let sides = &self.histogram.get_cumulative_weights()[cuts.start + best.cut?..];
        Some(SplitCandidate {
            adjacent_ranks: Some([sides[0].rank as u16, sides[1].rank as u16]),
            branch_count: 2,
            gain: best.gain - mdl_penalty,
            split_information: compute_information([
                sides[0].total,
                node_total.total - sides[0].total,
                total - node_total.total,
            ]),
        })
    }

    fn scan_multiclass_cuts(
        &mut self,
        feature: &RankedFeature,
        cuts: Range<usize>,
        best: &mut BestCut,
    ) {
        self.sums.clear();
        self.sums.resize(cuts.end, 0);
        let mut class_terms = 0;
        for class in 0..self.histogram.get_class_count() {
            let weights = self.histogram.get_class_weights(feature, class);
            let mut left = 0;
            let mut right = weights.iter().sum();
            let mut terms = n_log_n(right);
            class_terms += terms;
            for (sum, &weight) in zip(&mut self.sums, weights) {
                if weight > 0 {
                    left += weight;
                    right -= weight;
                    terms = n_log_n(left) + n_log_n(right);
                }
                *sum += terms;
            }
        }
        let cumulative = self.histogram.get_cumulative_weights();
        let non_null_weight = cumulative[cumulative.len() - 1].total;
        for (cut, (entry, sum)) in zip(cumulative, &self.sums).skip(cuts.start).enumerate() {
            best.update_if_better(
                cut,
                compute_information([entry.total, non_null_weight - entry.total])
                    + (sum - class_terms),
            );
        }
    }
}

/// The first cut with the maximum gain so far.
struct BestCut {
    cut: Option<usize>,
    gain: Information,
    tie_tolerance: Information,
}

impl BestCut {
    #[inline]
    fn update_if_better(&mut self, cut: usize, gain: Information) -> bool {
        let is_better = gain > self.gain + self.tie_tolerance;
        if is_better {
            self.cut = Some(cut);
            self.gain = gain;
        }
        is_better
    }

    #[inline(never)]
    fn scan_binary_cuts(&mut self, cuts: &[CumulativeWeight], node_total: CumulativeWeight) {
        let classes =
            |entry: CumulativeWeight| [entry.first_class, entry.total - entry.first_class];
        let bound = GainUpperBound::new(node_total.total, node_total.first_class);
        let mut cutoff = bound.compute_cutoff(self.gain);
        let mut parent_information = None;
        let mut start = 0;
        while let Some(skipped) = bound.find_candidate_cut(&cuts[start..], cutoff) {
            let index = start + skipped;
            start = index + 1;
            // Within a run of one class, a cut never beats both ends (Fayyad and Irani, 1992).
            if let Some([before, _, after]) = cuts.get(index.wrapping_sub(1)..index + 2)
                && (after.first_class == before.first_class
                    || after.total - before.total == after.first_class - before.first_class)
            {
                continue;
            }
            let left = classes(cuts[index]);
            let node_total = classes(node_total);
            let parent_information = *parent_information
                .get_or_insert_with(|| compute_binary_split_information(node_total, [0, 0]));
            let right = [node_total[0] - left[0], node_total[1] - left[1]];
            let gain = parent_information - compute_binary_split_information(left, right);
            if self.update_if_better(index, gain) {
                cutoff = bound.compute_cutoff(self.gain);
            }
        }
    }
}

/// Returns the first rank above the midpoint of the keys at `ranks`. Pruning may send other rows
/// through this split, and their branch must depend on their values only, not on which ranks
/// held-out rows occupy.
fn find_midpoint_rank(feature: &RankedFeature, ranks: [u16; 2]) -> u16 {
    let [low, high] = ranks.map(|rank| feature.get_key(rank));
    feature.count_keys_up_to(low + (high.abs_diff(low) / 2) as i128)
}
