//! Fixed-point arithmetic.

/// The upper 32 bits of `a * b`: one instruction on the card.
#[inline]
pub fn multiply_high(a: u32, b: u32) -> u32 {
    ((u64::from(a) * u64::from(b)) >> 32) as u32
}

/// Divides by multiplying with a reciprocal, because 64-bit division is slow on the card. Quotients
/// are rounded down, by less than 2^-27 of their value plus a few units.
#[derive(Clone, Copy)]
pub struct Divisor {
    /// The left shift that normalizes the divisor, setting its top bit.
    pub shift: u32,
    /// 2^63 divided by the normalized divisor.
    reciprocal: u32,
}

impl Divisor {
    /// A `denominator` of 0 is treated as 1.
    #[inline]
    pub fn new(denominator: u32) -> Divisor {
        let shift = denominator.max(1).leading_zeros();
        let denominator = denominator.max(1) << shift;
        // Half of the bits from a 32-bit division, and the rest from one step of Newton's method.
        let estimate = (u32::MAX / ((denominator >> 16) + 1)) << 15;
        let shortfall = (1 << 63) - u64::from(denominator) * u64::from(estimate);
        Divisor { shift, reciprocal: estimate + multiply_high(estimate, (shortfall >> 31) as u32) }
    }

    /// Returns `numerator / divisor` in units of 2^-32. `numerator` must not exceed the divisor.
    #[inline]
    pub fn compute_fraction(self, numerator: u32) -> u32 {
        multiply_high(numerator << self.shift, self.reciprocal) << 1
    }

    /// Returns `dividend / divisor`, which must be below 2^32.
    #[inline]
    pub fn divide(self, dividend: u64) -> u32 {
        multiply_high(((dividend << self.shift) >> 32) as u32, self.reciprocal) << 1
    }
}

/// Returns `numerator / denominator` in millionths, rounded to nearest.
pub fn to_millionths(numerator: u32, denominator: u32) -> i32 {
    let denominator = u64::from(denominator.max(1));
    ((u64::from(numerator) * 1_000_000 + denominator / 2) / denominator) as i32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fraction_rounds_down_within_error_bound() {
        let edges = (0..32).flat_map(|bit| [1 << bit, (1 << bit) + 1, u32::MAX >> bit]);
        for denominator in edges.chain((1..u32::MAX).step_by(99_991)) {
            for numerator in [0, 1, denominator / 3, denominator - 1, denominator] {
                let exact = (u64::from(numerator) << 32) / u64::from(denominator);
                let shortfall =
                    exact.checked_sub(Divisor::new(denominator).compute_fraction(numerator).into());
                assert!(
                    shortfall.is_some_and(|shortfall| shortfall <= (exact >> 27) + 4),
                    "{numerator} of {denominator}"
                );
            }
        }
    }
}
