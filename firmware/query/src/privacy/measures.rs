//! Accumulates one measure of a group, and adds its noise.
//!
//! A group's state is a vector of non-negative integers, and each one gets independent noise. One
//! row adds at most `unit` to the vector's L1 norm (for quantiles, on each level of the tree), and
//! the noise's scale is `unit` times the measure's multiplier. That is what `accounting` assumes.

use super::bounds::{ValueRange, for_each_value};
use super::{create_sampler, quantiles};
use alloc::vec;
use alloc::vec::Vec;
use strongroom_noise::{NoiseSampler, SecureRng};
use strongroom_protocol::column::{Column, ColumnInteger};
use strongroom_protocol::privacy::{Measure, Mechanism, Statistic};

/// The level of a row that has no value.
pub(super) const NO_VALUE: u32 = u32::MAX;

/// Bits to which a value's offset from the minimum is rounded, so that `unit` is at most 2^32.
const SUM_BITS: u32 = 30;
const SQUARE_BITS: u32 = 16;

pub(super) struct MeasureAccumulator {
    statistic: Statistic,
    /// `None` if it could not be estimated. Then every value has level 0, so counts stay valid.
    range: Option<ValueRange>,
    /// A clamped value's level is its offset from the minimum, divided by 2^`shift`.
    shift: u32,
    max_level: u32,
    unit: u64,
    sampler: NoiseSampler,
}

impl MeasureAccumulator {
    pub fn new(
        measure: &Measure,
        mechanism: Mechanism,
        range: Option<ValueRange>,
    ) -> MeasureAccumulator {
        let width = range.map_or(0, |range| range.max.abs_diff(range.min)).max(1);
        let bits = match measure.statistic {
            Statistic::Moments { has_squares: true, .. } => SQUARE_BITS,
            Statistic::Quantiles { .. } => quantiles::LEAF_BITS,
            _ => SUM_BITS,
        };
        let shift = (width.ilog2() + 1).saturating_sub(bits);
        let max_level = (width.div_ceil(1 << shift) as u32).min((1 << bits) - 1);
        let unit = match measure.statistic {
            Statistic::Moments { has_squares, .. } => {
                u64::from(max_level).pow(1 + u32::from(has_squares))
            }
            _ => 1,
        };
        let sampler = create_sampler(mechanism, measure.noise_multiplier, unit);
        MeasureAccumulator {
            statistic: measure.statistic.clone(),
            range,
            shift,
            max_level,
            unit,
            sampler,
        }
    }

    pub fn state_length(&self) -> usize {
        match self.statistic {
            Statistic::Quantiles { .. } => self.max_level as usize + 1,
            _ => self.max_state_length(),
        }
    }

    /// The state's length for any range.
    pub fn max_state_length(&self) -> usize {
        match self.statistic {
            Statistic::SubjectCount | Statistic::RowCount => 1,
            Statistic::Moments { .. } => self.statistic.result_count() - 2,
            Statistic::Quantiles { .. } => 1 << quantiles::LEAF_BITS,
        }
    }

    /// Clamps each value of this measure's column of contributions, and maps it to its level.
    /// Moments round at random, so that their sums have no bias.
    pub fn compute_levels(&self, column: &Column, rng: &mut SecureRng) -> Vec<u32> {
        if self.statistic.bounds().is_none() {
            return i32::as_slice(column.data()).iter().map(|&flag| flag as u32).collect();
        }
        let ValueRange { min, max } = self.range.unwrap_or(ValueRange { min: 0, max: 0 });
        let mut levels = vec![0; column.len()];
        let is_dithered = self.shift > 0 && matches!(self.statistic, Statistic::Moments { .. });
        for_each_value(column, |row, value| {
            let offset = value.max(min).min(max).wrapping_sub(min) as u64;
            let level = if is_dithered {
                let fraction = (offset << (64 - self.shift) >> 32) as u32;
                (offset >> self.shift) as u32 + u32::from(rng.next_u32() < fraction)
            } else {
                round_to_level(offset, self.shift)
            };
            levels[row] = level.min(self.max_level);
        });
        for (level, &is_null) in levels.iter_mut().zip(column.nulls().unwrap_or(&[])) {
            if is_null {
                *level = NO_VALUE;
            }
        }
        levels
    }

    /// Adds rows of one group to its `state`. Saturation never increases a difference between
    /// states.
    pub fn accumulate(&self, state: &mut [u64], levels: &[u32]) {
        let values =
            levels.iter().filter(|&&level| level != NO_VALUE).map(|&level| u64::from(level));
        let mut add =
            |index: usize, amount: u64| state[index] = state[index].saturating_add(amount);
        let Statistic::Moments { has_squares, counts_nulls, .. } = self.statistic else {
            return match self.statistic {
                Statistic::Quantiles { .. } => values.for_each(|level| add(level as usize, 1)),
                _ => add(0, values.sum()),
            };
        };
        let (count, sum) =
            values.clone().fold((0, 0), |(count, sum), level| (count + 1, sum + level));
        if has_squares {
            let squares: u64 = values.map(|level| level * level).sum();
            let cross_terms = 2 * (u64::from(self.max_level) * sum - squares);
            add(0, count * self.unit - cross_terms - squares);
            add(1, cross_terms);
            add(2, squares);
        } else {
            add(0, count * self.unit - sum);
            add(1, sum);
        }
        if counts_nulls {
            add(2 + usize::from(has_squares), (levels.len() as u64 - count) * self.unit);
        }
    }

    /// Appends the results that [`Statistic`] describes.
    pub fn release(&self, state: &[u64], rng: &mut SecureRng, results: &mut Vec<Option<f64>>) {
        let min = self.range.map(|range| range.min as f64);
        let level_width = (1u64 << self.shift) as f64;
        match &self.statistic {
            Statistic::Quantiles { fractions, rank_margin, .. } => {
                let mut tree = quantiles::NoisyTree::new(state, &self.sampler, rng);
                for &fraction in fractions {
                    for sign in [-1.0, 0.0, 1.0] {
                        let level = tree.find_quantile(fraction, sign * *rank_margin as f64);
                        // The outer two also cover the rounding of a value to its level.
                        let offset = level as f64 * level_width + sign * (level_width - 1.0);
                        let clamp = |range: ValueRange| {
                            (range.min as f64 + offset.max(0.0)).min(range.max as f64)
                        };
                        results.push(self.range.map(clamp));
                    }
                }
                return;
            }
            Statistic::Moments { .. } => {
                results.extend([min, Some(f64::from(self.max_level) * level_width)])
            }
            Statistic::SubjectCount | Statistic::RowCount => {}
        }
        let add_noise =
            |&sum: &u64| (i128::from(sum) + self.sampler.sample(rng)) as f64 / self.unit as f64;
        results.extend(state.iter().map(add_noise).map(Some));
    }
}

/// `offset` / 2^`shift`, rounded to the nearest integer.
#[inline]
fn round_to_level(offset: u64, shift: u32) -> u32 {
    if shift == 0 { offset as u32 } else { ((offset >> (shift - 1)) as u32).div_ceil(2) }
}
