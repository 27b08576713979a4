//! The best split of a node, from its histograms.

use super::tree::{BoostedCondition, CodeSet};
use crate::ensemble::bins::{FIRST_CODE, NULL_CODE};
use crate::fixed::{Divisor, multiply_high};
use alloc::vec::Vec;
use core::ops::{Add, Sub};

/// The rows that a category needs at a node to be ordered by its own gradient. Its Hessian is also
/// smoothed by this many rows of zero gradient.
const MIN_CATEGORY_ROWS: u32 = 10;

/// Sums over a set of rows of the first and second derivatives of the log likelihood.
#[derive(Clone, Copy, Default)]
pub struct GradientStatistics {
    pub gradient: i32,
    pub hessian: u32,
    pub row_count: u32,
}

impl Add for GradientStatistics {
    type Output = GradientStatistics;

    #[inline(always)]
    fn add(self, other: GradientStatistics) -> GradientStatistics {
        GradientStatistics {
            gradient: self.gradient + other.gradient,
            hessian: self.hessian + other.hessian,
            row_count: self.row_count + other.row_count,
        }
    }
}

impl Sub for GradientStatistics {
    type Output = GradientStatistics;

    #[inline(always)]
    fn sub(self, other: GradientStatistics) -> GradientStatistics {
        GradientStatistics {
            gradient: self.gradient - other.gradient,
            hessian: self.hessian - other.hessian,
            row_count: self.row_count - other.row_count,
        }
    }
}

/// A gain of e² / s(1 - s), as an unreduced fraction. See [`BoostedSplitSearch`].
#[derive(Clone, Copy)]
struct SplitGain {
    numerator: u64,
    denominator: u32,
}

pub struct BoostedSplit {
    pub feature: u16,
    pub left: GradientStatistics,
    /// If this is [`BoostedCondition::InSet`], its index is not yet assigned and `set` holds the
    /// codes.
    pub condition: BoostedCondition,
    pub set: CodeSet,
}

/// With `ridge` added to each side's Hessian, a split's gain is proportional to e² / s(1 - s),
/// where s is the left side's fraction of the Hessian and e = left gradient - s × total gradient.
/// Gains are therefore compared by cross-multiplication, without division.
pub struct BoostedSplitSearch {
    total: GradientStatistics,
    ridge: u32,
    min_leaf: u32,
    hessian_divisor: Divisor,
    best_gain: SplitGain,
    best: Option<BoostedSplit>,
}

impl BoostedSplitSearch {
    pub fn new(total: GradientStatistics, ridge: u32, min_leaf: u32) -> BoostedSplitSearch {
        let hessian_divisor = Divisor::new(total.hessian + 2 * ridge);
        BoostedSplitSearch {
            total,
            ridge,
            min_leaf,
            hessian_divisor,
            best_gain: SplitGain { numerator: 0, denominator: 1 },
            best: None,
        }
    }

    /// Records the gain and returns true if the split with `left` is valid and the best so far.
    #[inline(always)]
    fn update_best_gain(&mut self, left: GradientStatistics) -> bool {
        if left.row_count < self.min_leaf || self.total.row_count - left.row_count < self.min_leaf {
            return false;
        }
        if left.hessian < self.ridge || self.total.hessian - left.hessian < self.ridge {
            return false;
        }
        let left_fraction = self.hessian_divisor.compute_fraction(left.hessian + self.ridge);
        let expected_gradient = ((i64::from(self.total.gradient)
            * i64::from((left_fraction >> 1) as i32))
            >> 31) as i32;
        let excess = u64::from(left.gradient.abs_diff(expected_gradient));
        let gain = SplitGain {
            numerator: excess * excess,
            denominator: multiply_high(left_fraction, !left_fraction),
        };
        let cross_multiply =
            |a: SplitGain, b: SplitGain| u128::from(a.numerator) * u128::from(b.denominator);
        let is_better = cross_multiply(gain, self.best_gain) > cross_multiply(self.best_gain, gain);
        if is_better {
            self.best_gain = gain;
        }
        is_better
    }

    fn is_majority(&self, left: GradientStatistics) -> bool {
        2 * left.row_count > self.total.row_count
    }

    /// Evaluates each cut with NULL on either side. If the node has no NULL, NULL follows the
    /// majority of the rows.
    pub fn evaluate_cuts(&mut self, feature: u16, bins: &[GradientStatistics]) {
        let nulls = bins[usize::from(NULL_CODE)];
        let values = &bins[usize::from(FIRST_CODE)..];
        for nulls_go_left in [false, true].into_iter().take(1 + usize::from(nulls.row_count > 0)) {
            let mut left = if nulls_go_left { nulls } else { GradientStatistics::default() };
            let mut best = None;
            for (index, &bin) in values.iter().enumerate().filter(|(_, bin)| bin.row_count > 0) {
                left = left + bin;
                if self.update_best_gain(left) {
                    best = Some((index, left));
                }
            }
            let Some((index, left)) = best else { continue };
            // Put the cut in the middle of the empty bins that follow.
            let empty_bins = values[index + 1..].iter().position(|bin| bin.row_count > 0);
            let last = empty_bins
                .map_or(u8::MAX, |empty_bins| FIRST_CODE + (index + empty_bins / 2) as u8);
            let nulls_go_left =
                if nulls.row_count > 0 { nulls_go_left } else { self.is_majority(left) };
            self.best = Some(BoostedSplit {
                feature,
                left,
                condition: BoostedCondition::Cut { last, nulls_go_left },
                set: CodeSet::default(),
            });
        }
    }

    /// Sorts the categories by Newton step, and evaluates each prefix and suffix against the rest.
    /// Categories that are absent from the node follow the majority of the rows.
    pub fn evaluate_category_sets(&mut self, feature: u16, bins: &[GradientStatistics]) {
        let min_rows = self.min_leaf.min(MIN_CATEGORY_ROWS);
        let smoothing = i64::from(MIN_CATEGORY_ROWS) * i64::from(self.ridge) / 4;
        let sort_key = |bin: &GradientStatistics| {
            (i64::from(bin.gradient) << 20) / (i64::from(bin.hessian) + smoothing)
        };
        let mut order = Vec::with_capacity(bins.len());
        let common = bins.iter().zip(0..=u8::MAX).filter(|(bin, _)| bin.row_count >= min_rows);
        order.extend(common.map(|(bin, code)| (sort_key(bin), code)));
        order.sort_unstable();
        for _ in 0..2 {
            let mut left = GradientStatistics::default();
            let mut best = None;
            for (index, &(_, code)) in order.iter().enumerate() {
                left = left + bins[usize::from(code)];
                if self.update_best_gain(left) {
                    best = Some((index, left));
                }
            }
            if let Some((index, left)) = best {
                let mut set = CodeSet::default();
                order[..=index].iter().for_each(|&(_, code)| set.insert(code));
                let empty_bins = bins.iter().zip(0..=u8::MAX).filter(|(bin, _)| bin.row_count == 0);
                empty_bins
                    .filter(|_| self.is_majority(left))
                    .for_each(|(_, code)| set.insert(code));
                self.best = Some(BoostedSplit {
                    feature,
                    left,
                    condition: BoostedCondition::InSet(0),
                    set,
                });
            }
            order.reverse();
        }
    }

    /// Returns the best split, if its gain exceeds the expected gain of an uninformative split.
    pub fn finish(self) -> Option<BoostedSplit> {
        let score = |sums: GradientStatistics| {
            i64::from(sums.gradient).pow(2) / i64::from(sums.hessian + self.ridge)
        };
        self.best.filter(|split| {
            score(split.left) + score(self.total - split.left)
                > score(self.total) + i64::from(self.ridge)
        })
    }
}
