//! Estimates of the samplers' probabilities, with an absolute error below 2^(-72 `level`) for any
//! `level` >= 1.
//!
//! exp(-x) is computed as (1 - y + y^2 / 2)^n, where y = x / n <= 1 and n = 2^s with
//! s >= 40 `level`. There are two sources of error:
//!
//! - The base exceeds exp(-y) by at most y^3 / 6 and is at most exp(-y / 2). So the power exceeds
//!   exp(-x) by at most x^3 exp((1 - x) / 2) / (6 n^2) < 3 / n^2 <= 3 * 2^(-80 `level`).
//! - At a width of w bits the base is rounded by less than w - 1 ulps, and a squaring at most
//!   doubles the error and adds 1 ulp. The total is below n w ulps, which is at most
//!   2^(-80 `level`) because w - s >= 88 `level`.
//!
//! Deriving 2 q / (1 + q) from q = exp(-x) at most doubles the sum of the two, and adds less than
//! 2^(-88 `level`). The result is within 2^(4 - 80 `level`).

use alloc::vec::Vec;

use crate::SCALE_FRACTION_BITS;
use crate::fraction::Fraction;

/// Bytes of an estimate that are accurate to 1 unit, per level.
pub const BYTES_PER_LEVEL: usize = 9;
const SQUARINGS_PER_LEVEL: u32 = 40;
const LIMBS_PER_LEVEL: u32 = 4;

/// The reciprocal of a fixed-point scale: 1 / scale = `mantissa` / 2^(`scale_bits` - 2).
pub struct Reciprocal {
    mantissa: Fraction,
    scale_bits: u32,
}

impl Reciprocal {
    fn new(scale: u128, limb_count: u32) -> Self {
        let scale_bits = scale.ilog2() + 1;
        let divisor = Fraction::from_dyadic(scale, scale_bits, limb_count);
        Self { mantissa: Fraction::from_dyadic(1, 2, limb_count).divide(divisor), scale_bits }
    }

    /// `numerator` / (scale * 2^`shift`), which is at most 1/2. `None` implies that it exceeds 1/4.
    fn multiply(&self, numerator: u128, shift: u32) -> Option<Fraction> {
        let exponent = self.scale_bits + shift - 2;
        if numerator.unbounded_shr(exponent) != 0 {
            return None;
        }
        let factor = Fraction::from_dyadic(numerator, exponent, self.mantissa.get_limb_count());
        Some(factor.multiply(&self.mantissa))
    }
}

/// exp(-`step` * 2^(40 `level`)).
fn estimate_exponential(step: Fraction, level: u32) -> Fraction {
    let base = step.multiply(&step).halve(0).add(&step.complement());
    base.square_repeatedly(SQUARINGS_PER_LEVEL * level)
}

/// The probabilities of a Laplace sample's Bernoulli trials. With q(i) = exp(-2^i / `scale`), and
/// k <= 62 the least natural number such that 2^k >= 64 `scale`, they are:
///
/// | index | probability | event |
/// |---|---|---|
/// | 0 | 2 q(0) / (1 + q(0)) | the sample is nonzero |
/// | 1 + i, for i < k | q(i) / (1 + q(i)) | bit i of the geometric variable is set |
/// | 1 + k | q(k) < 2^-92 | the geometric variable is at least 2^k |
pub fn estimate_laplace_probabilities(scale: u128, level: u32) -> Vec<Fraction> {
    let bit_count = scale.next_power_of_two().ilog2().saturating_sub(SCALE_FRACTION_BITS - 6);
    // The 2 additional limbs absorb the error of `bit_count` additional squarings.
    let step = Reciprocal::new(scale, LIMBS_PER_LEVEL * level + 2)
        .multiply(1 << SCALE_FRACTION_BITS, SQUARINGS_PER_LEVEL * level)
        .expect("step is at most 2^-24");
    let estimate_nonzero_probability = |ratio: &Fraction| {
        let dividend = ratio.truncate(3 * level);
        dividend.clone().divide(dividend.halve(1))
    };
    let mut ratio = estimate_exponential(step, level);
    let mut probabilities = Vec::with_capacity(bit_count as usize + 2);
    probabilities.push(estimate_nonzero_probability(&ratio));
    for _ in 0..bit_count {
        probabilities.push(estimate_nonzero_probability(&ratio).halve(0));
        ratio = ratio.multiply(&ratio);
    }
    probabilities.push(ratio);
    probabilities
}

/// The Gaussian sampler's acceptance probability, as a function of the proposal's magnitude.
pub struct Acceptance {
    sigma: u128,
    level: u32,
    reciprocal: Reciprocal,
}

impl Acceptance {
    pub fn new(sigma: u128, level: u32) -> Self {
        Self { sigma, level, reciprocal: Reciprocal::new(sigma, LIMBS_PER_LEVEL * level) }
    }

    /// exp(-z^2 / 2), where z = |`magnitude` / sigma - 1|. Constant-time for z <= 2^18.
    pub fn estimate_probability(&self, magnitude: u128) -> Fraction {
        let difference = (magnitude << SCALE_FRACTION_BITS) as i128 - self.sigma as i128;
        let distance = crate::negate_if(difference, (difference >> 127) as u32 & 1) as u128;
        match self.reciprocal.multiply(distance, SQUARINGS_PER_LEVEL / 2 * self.level) {
            Some(root) => estimate_exponential(root.multiply(&root).halve(0), self.level),
            // z > 2^(20 `level` - 2), so 0 is within the error bound.
            None => Fraction::from_dyadic(0, 0, LIMBS_PER_LEVEL * self.level),
        }
    }
}
