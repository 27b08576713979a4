//! Pessimistic estimates of a leaf's errors, at confidence 0.25.

use super::{ROW_WEIGHT, Weight};
use crate::fixed::{Divisor, multiply_high};

/// The 75th percentile of the standard normal distribution.
const DEVIATE: f64 = 0.674_489_750_196_081_7;

/// The deviate in units of 2^-32, and its square as a weight.
const Z: u32 = (DEVIATE * (1u64 << 32) as f64) as u32;
const Z_SQUARED: Weight = (DEVIATE * DEVIATE * ROW_WEIGHT as f64) as Weight;

/// Returns the upper confidence limit on the errors of a leaf that misclassifies `errors` of
/// `weight` in training.
pub fn estimate_errors(weight: Weight, errors: Weight) -> Weight {
    if errors >= ROW_WEIGHT {
        return compute_wilson_limit(weight, errors);
    }
    // The normal approximation fails below one error, so interpolate between 0 and 1 errors.
    let zero_error_limit = compute_zero_error_limit(weight);
    if errors == 0 {
        return zero_error_limit;
    }
    let one_error_limit = compute_wilson_limit(weight, ROW_WEIGHT).max(ROW_WEIGHT);
    let interpolated = u64::from(zero_error_limit) * u64::from(ROW_WEIGHT - errors)
        + u64::from(one_error_limit) * u64::from(errors);
    (interpolated / u64::from(ROW_WEIGHT)) as Weight
}

/// The upper bound of the Wilson score interval, with continuity correction.
fn compute_wilson_limit(weight: Weight, errors: Weight) -> Weight {
    let errors = errors + ROW_WEIGHT / 2;
    if errors >= weight {
        return weight;
    }
    let variance = multiply_high(errors, Divisor::new(weight).compute_fraction(weight - errors))
        + Z_SQUARED / 4;
    let deviation = (u64::from(variance) * u64::from(ROW_WEIGHT)).isqrt() as Weight;
    multiply_high(
        errors + Z_SQUARED / 2 + multiply_high(deviation, Z),
        Divisor::new(weight + Z_SQUARED).compute_fraction(weight),
    )
}

/// n × (1 − 0.25^(1/n)), which is n × (1 − 2^(−2/n)).
fn compute_zero_error_limit(weight: Weight) -> Weight {
    const LN_2: u32 = (core::f64::consts::LN_2 * (1u64 << 32) as f64) as u32;
    let exponent = (u64::from(2 * ROW_WEIGHT) << 32) / u64::from(weight.max(1));
    let fraction = multiply_high(exponent as u32, LN_2);
    let power =
        (1..=9).rev().fold(u32::MAX, |series, term| !(multiply_high(fraction, series) / term));
    weight - multiply_high(weight, power.unbounded_shr((exponent >> 32) as u32))
}
