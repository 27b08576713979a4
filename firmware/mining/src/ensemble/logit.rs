//! Log odds and probabilities, in fixed point.

use crate::c45::log2;
use crate::fixed::{Divisor, multiply_high};
use core::f64::consts::{LN_2, LOG2_E};
use core::iter::zip;

/// Natural log odds, with [`LOGIT_FRACTION_BITS`] fractional bits.
pub type Logit = i32;

pub const LOGIT_FRACTION_BITS: u32 = 16;

const LN_2_FRACTION: u32 = (LN_2 * (1u64 << 32) as f64) as u32;

/// Returns the natural logarithm of `number`, which must be positive.
pub fn ln(number: u32) -> Logit {
    (multiply_high(log2(number), LN_2_FRACTION) >> 11) as Logit
}

/// Returns e^-`x` in units of 2^-32. `x` has [`LOGIT_FRACTION_BITS`] fractional bits.
#[inline]
pub fn exp_negative(x: u32) -> u32 {
    const FACTORIALS: [u32; 8] = [5040, 720, 120, 24, 6, 2, 1, 1];
    let halvings = (u64::from(x) * (LOG2_E * (1 << 30) as f64) as u64) >> (LOGIT_FRACTION_BITS - 2);
    let rest = multiply_high(halvings as u32, LN_2_FRACTION);
    let series =
        FACTORIALS.iter().fold(0, |sum, factorial| u32::MAX / factorial - multiply_high(rest, sum));
    series.checked_shr((halvings >> 32) as u32).unwrap_or(0)
}

/// Turns the logits of a row's classes into probabilities.
#[derive(Clone, Copy)]
pub struct Softmax {
    max_logit: Logit,
    total: Divisor,
}

impl Softmax {
    #[inline]
    pub fn new(logits: &[Logit]) -> Softmax {
        let max_logit = logits.iter().copied().max().unwrap_or(0);
        let total = logits.iter().map(|&logit| compute_relative_odds(logit, max_logit)).sum();
        Softmax { max_logit, total: Divisor::new(total) }
    }

    /// In units of 2^-32.
    #[inline]
    pub fn get_probability(self, logit: Logit) -> u32 {
        self.total.compute_fraction(compute_relative_odds(logit, self.max_logit))
    }
}

/// The probability of the second of two classes, in units of 2^-32.
#[inline]
pub fn logistic(logit: Logit) -> u32 {
    let against = compute_relative_odds(0, logit.abs());
    let min_probability = Divisor::new(UNIT_ODDS + against).compute_fraction(against);
    if logit > 0 { !min_probability } else { min_probability }
}

/// Odds of 1 in fixed point, small enough that the sum over all classes fits in 32 bits.
const UNIT_ODDS: u32 = 1 << 25;

#[inline]
fn compute_relative_odds(logit: Logit, max_logit: Logit) -> u32 {
    exp_negative(max_logit.abs_diff(logit)) >> (32 - UNIT_ODDS.ilog2())
}

/// Sets `odds` to values proportional to the softmax probabilities of `logits`.
pub fn convert_to_odds(logits: &[Logit], odds: &mut [u32]) {
    let max_logit = logits.iter().copied().max().unwrap_or(0);
    zip(odds, logits).for_each(|(odds, &logit)| *odds = compute_relative_odds(logit, max_logit));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fixed_point_agrees_with_floating_point() {
        let is_close =
            |fixed: u32, exact: f64| (f64::from(fixed) / 4_294_967_296.0 - exact).abs() < 2e-6;
        for x in (0..40 << LOGIT_FRACTION_BITS).step_by(997).chain([i32::MAX]) {
            let small = libm::exp(f64::from(-x) / 65536.0);
            assert!(is_close(exp_negative(x as u32), small), "{x}");
            assert!(is_close(logistic(x), 1.0 / (1.0 + small)), "{x}");
            assert!(
                is_close(Softmax::new(&[0, -x, 0]).get_probability(-x), small / (2.0 + small)),
                "{x}"
            );
            assert!(
                (f64::from(ln(x as u32 + 1)) - libm::log(f64::from(x) + 1.0) * 65536.0).abs() < 2.0
            );
        }
    }
}
