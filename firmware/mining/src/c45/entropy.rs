//! Entropy and information gain, in fixed point.

use super::histogram::CumulativeWeight;
use super::{ROW_WEIGHT, Weight};
use crate::fixed::{Divisor, multiply_high};

/// Bits times weight, with [`FRACTION_BITS`] fractional bits.
pub type Information = i64;

pub const FRACTION_BITS: u32 = 27;

const SEGMENT_BITS: u32 = 10;

/// log2 at equal intervals from 1 to 2. Linear interpolation is accurate to 2 × 10^-7.
static LOG2: [u32; (1 << SEGMENT_BITS) + 1] = {
    let mut table = [1 << FRACTION_BITS; _];
    let mut index = 0;
    while index < 1 << SEGMENT_BITS {
        // Squaring a number in [1, 2) doubles its logarithm, which yields one bit per iteration.
        let mut number = (1 << 62) + ((index as u128) << (62 - SEGMENT_BITS));
        let mut log = 0;
        let mut bits = 0;
        while bits < FRACTION_BITS {
            number = (number * number) >> 62;
            let bit = (number >> 63) as u32;
            number >>= bit;
            log = log << 1 | bit;
            bits += 1;
        }
        table[index] = log;
        index += 1;
    }
    table
};

/// Returns log2 of `number`, which must be positive, with [`FRACTION_BITS`] fractional bits.
#[inline]
pub const fn log2(number: u32) -> u32 {
    let exponent = (number | 1).ilog2();
    let mantissa = number << (31 - exponent) << 1;
    let segment = (mantissa >> (32 - SEGMENT_BITS)) as usize;
    let interpolation = mantissa << SEGMENT_BITS >> 19;
    (exponent << FRACTION_BITS)
        + LOG2[segment]
        + (((LOG2[segment + 1] - LOG2[segment]) * interpolation) >> 13)
}

#[inline]
pub const fn n_log_n(weight: Weight) -> Information {
    (weight as u64 * log2(weight) as u64) as Information
}

/// Returns the entropy of the distribution `weights`, times their sum.
#[inline]
pub fn compute_information(weights: impl IntoIterator<Item = Weight>) -> Information {
    let add = |(total, sum), weight| (total + weight, sum + n_log_n(weight));
    let (total, sum) = weights.into_iter().fold((0, 0), add);
    n_log_n(total) - sum
}

/// [`n_log_n`] for weights of 0 to 1023 unsplit rows.
static N_LOG_N_TABLE: [Information; 1024] = {
    let mut table = [0; _];
    let mut rows = 0;
    while rows < table.len() {
        table[rows] = n_log_n(rows as Weight * ROW_WEIGHT);
        rows += 1;
    }
    table
};

/// The sum of [`compute_information`] over the two sides of a cut, each with two class weights.
#[inline(always)]
pub fn compute_binary_split_information([a, b]: [Weight; 2], [c, d]: [Weight; 2]) -> Information {
    const IN_TABLE: Weight = (N_LOG_N_TABLE.len() as Weight - 1) * ROW_WEIGHT;
    if (a | c | (a + b) | (c + d)) & !IN_TABLE == 0 {
        let term = |weight: Weight| N_LOG_N_TABLE[((weight & IN_TABLE) / ROW_WEIGHT) as usize];
        term(a + b) + term(c + d) - term(a) - term(b) - term(c) - term(d)
    } else {
        compute_information([a, b]) + compute_information([c, d])
    }
}

/// Rejects a two-class cut without computing its six logarithms. In nats, the information gain is
/// at most Pearson's χ².
#[derive(Clone, Copy)]
pub struct GainUpperBound {
    total: Weight,
    divisor: Divisor,
    /// The first class's fraction of `total`, in units of 2^-32.
    first_class_fraction: u32,
}

impl GainUpperBound {
    /// `first_class_weight` is the part of the weight `total` that is in the first class.
    pub fn new(total: Weight, first_class_weight: Weight) -> GainUpperBound {
        let divisor = Divisor::new(total);
        GainUpperBound {
            total,
            divisor,
            first_class_fraction: divisor.compute_fraction(first_class_weight),
        }
    }

    /// Converts the best `gain` so far to a `cutoff` for [`GainUpperBound::find_candidate_cut`].
    #[inline]
    pub fn compute_cutoff(&self, gain: Information) -> u32 {
        /// ln 2, less 1% for rounding.
        const NATS: u32 = (0.686 * (1u64 << 32) as f64) as u32;
        let per_row =
            self.divisor.compute_fraction(((gain >> FRACTION_BITS) as Weight).min(self.total));
        multiply_high(
            multiply_high(per_row, NATS),
            multiply_high(self.first_class_fraction, !self.first_class_fraction),
        )
    }

    /// Returns the index of the first of `cuts` whose upper bound reaches `cutoff`.
    #[inline]
    pub fn find_candidate_cut(&self, cuts: &[CumulativeWeight], cutoff: u32) -> Option<usize> {
        let shift = self.divisor.shift;
        let total = self.total << shift;
        cuts.iter().position(|cut| {
            let left = cut.total << shift;
            // The first class's excess over its expected weight is at most `total / 4`.
            let excess = i64::from(
                (cut.first_class << shift)
                    .wrapping_sub(multiply_high(left, self.first_class_fraction))
                    as i32,
            );
            ((excess * excess) >> 32) as u32
                >= multiply_high(multiply_high(left, total - left), cutoff)
        })
    }
}
