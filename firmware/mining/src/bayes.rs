//! Naive Bayes with Laplace smoothing. Ordered features are discretized into intervals by the
//! minimum description length criterion (Fayyad and Irani, 1993). NULL is an ordinary value, and a
//! value that is absent from the sample contributes nothing.

use crate::c45::{Information, compute_information, log2};
use crate::ensemble::attribution::{FeatureAttributions, TopTwoClasses};
use crate::ensemble::bins::{CodeRange, FIRST_CODE, FeatureBins, NULL_CODE};
use crate::ensemble::logit::{Logit, ln};
use crate::ensemble::sample::EncodedSample;
use alloc::boxed::Box;
use alloc::vec;
use alloc::vec::Vec;
use core::iter::zip;
use core::ops::Range;
use serde::{Deserialize, Serialize};
use strongroom_protocol::model::MAX_CLASSES;

/// Log likelihoods are logits shifted right by this many bits, to fit in 16 bits.
const LIKELIHOOD_SHIFT: u32 = 5;

#[derive(Clone, Copy, Serialize, Deserialize)]
struct FeatureInterval {
    feature: u16,
    codes: CodeRange,
}

#[derive(Serialize, Deserialize)]
pub struct NaiveBayes {
    priors: Box<[Logit]>,
    /// Sorted by feature, then by code.
    intervals: Box<[FeatureInterval]>,
    /// Log likelihoods, indexed by `interval * class_count + class`.
    likelihoods: Box<[i16]>,
}

impl NaiveBayes {
    /// Subtracts the model's size from `remaining_bytes`, or returns `None` if it does not fit.
    pub(crate) fn fit(sample: &EncodedSample, remaining_bytes: &mut usize) -> Option<NaiveBayes> {
        let mut totals = vec![0; sample.classes.len()];
        sample.rows.iter().for_each(|sampled| totals[usize::from(sampled.class)] += 1);
        NaiveBayes::from_counts(
            &sample.encoding.bins,
            &totals,
            |index| CodeClassCounts::new(sample, index),
            remaining_bytes,
        )
    }

    /// As `fit`, from the per-class `totals` and each feature's `get_counts`.
    pub fn from_counts(
        bins: &[FeatureBins],
        totals: &[u32],
        get_counts: impl Fn(u16) -> CodeClassCounts,
        remaining_bytes: &mut usize,
    ) -> Option<NaiveBayes> {
        let class_count = totals.len();
        let mut intervals = Vec::with_capacity(bins.iter().map(|bins| bins.get_code_count()).sum());
        for (bins, feature) in zip(bins, 0..) {
            let counts = get_counts(feature);
            let start = intervals.len();
            let single_codes =
                0..if bins.is_category { bins.get_code_count() } else { FIRST_CODE.into() };
            let single_codes =
                single_codes.filter(|&code| counts.has_rows(code)).map(|code| [code as u8; 2]);
            intervals.extend(single_codes.map(|codes| FeatureInterval { feature, codes }));
            if !bins.is_category {
                counts.discretize(|codes| intervals.push(FeatureInterval { feature, codes }));
            }
            if intervals.len() == start + 1 {
                intervals.pop();
            }
        }
        *remaining_bytes = remaining_bytes
            .checked_sub(4 * class_count + intervals.len() * (4 + 2 * class_count))?;
        let mut likelihoods = Vec::with_capacity(intervals.len() * class_count);
        for intervals in intervals.chunk_by(|a, b| a.feature == b.feature) {
            let counts = get_counts(intervals[0].feature);
            for FeatureInterval { codes: [first, last], .. } in intervals {
                let rows = counts.sum_counts(usize::from(*first)..usize::from(*last) + 1);
                let log = |(&rows, &total)| ln(rows + 1) - ln(total + intervals.len() as u32);
                likelihoods
                    .extend(zip(&rows, totals).map(|pair| (log(pair) >> LIKELIHOOD_SHIFT) as i16));
            }
        }
        let priors = totals.iter().map(|rows| ln(rows + 1)).collect();
        Some(NaiveBayes {
            priors,
            intervals: intervals[..].into(),
            likelihoods: likelihoods.into(),
        })
    }

    /// Yields the interval that contains each of `codes`, with its per-class log likelihoods.
    fn find_intervals(&self, codes: &[u8]) -> impl Iterator<Item = (FeatureInterval, &[i16])> {
        let mut start = 0;
        zip(codes, 0..).filter_map(move |(&code, feature)| {
            let is_before = |interval: &FeatureInterval| {
                (interval.feature, interval.codes[1]) < (feature, code)
            };
            start += self.intervals[start..].partition_point(is_before);
            let interval = *self.intervals.get(start)?;
            let class_count = self.priors.len();
            (interval.feature == feature && interval.codes[0] <= code)
                .then(|| (interval, &self.likelihoods[start * class_count..][..class_count]))
        })
    }

    pub(crate) fn predict_logits(&self, codes: &[u8], logits: &mut [Logit]) {
        logits.copy_from_slice(&self.priors);
        for (_, likelihoods) in self.find_intervals(codes) {
            zip(&mut *logits, likelihoods)
                .for_each(|(sum, &log)| *sum += i32::from(log) << LIKELIHOOD_SHIFT);
        }
    }

    pub(crate) fn explain(
        &self,
        codes: &[u8],
        TopTwoClasses { class, runner_up }: TopTwoClasses,
        attributions: &mut FeatureAttributions,
    ) {
        for (interval, likelihoods) in self.find_intervals(codes) {
            let gain = i32::from(likelihoods[class]) - i32::from(likelihoods[runner_up]);
            attributions.add(interval.feature, gain << LIKELIHOOD_SHIFT, interval.codes);
        }
    }
}

/// Row counts for one feature, indexed by `code * class_count + class`.
#[derive(Clone)]
pub struct CodeClassCounts {
    pub counts: Vec<u16>,
    pub class_count: usize,
}

impl CodeClassCounts {
    fn new(sample: &EncodedSample, feature: u16) -> CodeClassCounts {
        let feature = usize::from(feature);
        let class_count = sample.classes.len();
        let mut rows = vec![0; sample.encoding.bins[feature].get_code_count() * class_count];
        for sampled in &sample.rows {
            let code = usize::from(sample.dataset.get_codes(sampled.row)[feature]);
            rows[code * class_count + usize::from(sampled.class)] += 1;
        }
        CodeClassCounts { counts: rows, class_count }
    }

    fn get_counts(&self, code: usize) -> &[u16] {
        &self.counts[code * self.class_count..][..self.class_count]
    }

    fn has_rows(&self, code: usize) -> bool {
        self.get_counts(code).iter().any(|&rows| rows > 0)
    }

    fn add_counts(&self, code: usize, sum: &mut [u32]) {
        zip(sum, self.get_counts(code)).for_each(|(sum, &rows)| *sum += u32::from(rows));
    }

    fn sum_counts(&self, codes: Range<usize>) -> [u32; MAX_CLASSES] {
        let mut sum = [0; MAX_CLASSES];
        codes.for_each(|code| self.add_counts(code, &mut sum));
        sum
    }

    /// Calls `visit` with each interval of an ordered feature, in ascending order.
    fn discretize(&self, mut visit: impl FnMut(CodeRange)) {
        let mut start = usize::from(NULL_CODE) + 1;
        let end = self.counts.len() / self.class_count;
        // A stack of the ends of the partitions that may still be cut, with the lowest on top.
        let mut ends =
            Vec::from_iter((start..end).any(|code| self.has_rows(code)).then_some(end as u16));
        while let Some(end) = ends.last().map(|&end| usize::from(end)) {
            if let Some(cut) = self.find_best_cut(start..end) {
                ends.push(cut as u16);
            } else {
                visit([start as u8, (end - 1) as u8]);
                ends.pop();
                start = end;
            }
        }
    }

    /// Returns the first code above the best cut of `codes`, if its gain exceeds the MDL penalty.
    fn find_best_cut(&self, codes: Range<usize>) -> Option<usize> {
        let totals = self.sum_counts(codes.clone());
        let mut below = [0; MAX_CLASSES];
        let totals = &totals[..self.class_count];
        let below = &mut below[..self.class_count];
        let mut best = None;
        let mut previous = None;
        for code in codes.clone().filter(|&code| self.has_rows(code)) {
            if let Some(previous) = previous.replace(code) {
                let above = zip(totals, &*below).map(|(totals, below)| totals - below);
                let split_information =
                    compute_information(below.iter().copied()) + compute_information(above);
                if best.is_none_or(|(best_information, _)| split_information < best_information) {
                    best = Some((split_information, usize::midpoint(previous + 1, code)));
                }
            }
            self.add_counts(code, below);
        }
        let (split_information, cut) = best?;
        let [parent, lower, upper] = [codes.clone(), codes.start..cut, cut..codes.end]
            .map(|codes| PartitionStatistics::new(&self.sum_counts(codes)[..self.class_count]));
        let code_length = match 3u32.checked_pow(parent.class_count) {
            Some(power) => Information::from(log2(power - 2)),
            None => Information::from(parent.class_count) * Information::from(log2(3)),
        };
        let mdl_penalty = Information::from(log2(parent.row_count - 1)) + code_length
            - parent.get_scaled_entropy()
            + lower.get_scaled_entropy()
            + upper.get_scaled_entropy();
        (parent.information - split_information > mdl_penalty).then_some(cut)
    }
}

/// Statistics of a non-empty set of rows.
struct PartitionStatistics {
    row_count: u32,
    class_count: u32,
    information: Information,
}

impl PartitionStatistics {
    fn new(counts: &[u32]) -> PartitionStatistics {
        let class_count = counts.iter().filter(|&&rows| rows > 0).count() as u32;
        PartitionStatistics {
            row_count: counts.iter().sum(),
            class_count,
            information: compute_information(counts.iter().copied()),
        }
    }

    /// The entropy, times the number of classes.
    fn get_scaled_entropy(&self) -> Information {
        self.information * Information::from(self.class_count) / Information::from(self.row_count)
    }
}
