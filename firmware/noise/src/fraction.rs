//! Binary fractions in [0, 1) of any precision.
//!
//! An ulp is 2^-w, where w is the width in bits. Except in `divide`, control flow and memory
//! addresses depend on widths and shift counts only, never on the operands' values. `inline(never)`
//! limits the size of the machine code.

use alloc::vec;
use alloc::vec::Vec;

/// 32-bit limbs, least significant first. The operands of an operation have equal widths.
#[derive(Clone)]
pub struct Fraction(Vec<u32>);

impl Fraction {
    /// `numerator` / 2^`exponent`, rounded down. Requires `numerator` < 2^`exponent`.
    #[inline(never)]
    pub fn from_dyadic(numerator: u128, exponent: u32, limb_count: u32) -> Self {
        let extract_limb = |index: u32| {
            let weight_exponent = 32 * (limb_count - index);
            let shifted = match exponent.checked_sub(weight_exponent) {
                Some(shift) => numerator.unbounded_shr(shift),
                None => numerator.unbounded_shl(weight_exponent - exponent),
            };
            shifted as u32
        };
        Self((0..limb_count).map(extract_limb).collect())
    }

    pub fn get_limb_count(&self) -> u32 {
        self.0.len() as u32
    }

    /// The base-256 digit with weight 256^-(`index` + 1).
    pub fn get_byte(&self, index: usize) -> u8 {
        (self.0[self.0.len() - 1 - index / 4] >> (24 - 8 * (index % 4))) as u8
    }

    /// `self` rounded down to `limb_count` limbs.
    #[inline(never)]
    pub fn truncate(&self, limb_count: u32) -> Self {
        Self(self.0[self.0.len() - limb_count as usize..].to_vec())
    }

    /// 1 - `self` - 1 ulp.
    pub fn complement(mut self) -> Self {
        self.0.iter_mut().for_each(|limb| *limb = !*limb);
        self
    }

    /// (`integer_bit` + `self`) / 2, rounded down. `integer_bit` is 0 or 1.
    #[inline(never)]
    pub fn halve(mut self, integer_bit: u32) -> Self {
        let mut upper_limb = integer_bit;
        for limb in self.0.iter_mut().rev() {
            let shifted = upper_limb << 31 | *limb >> 1;
            upper_limb = core::mem::replace(limb, shifted);
        }
        self
    }

    /// `self` + `addend`, which must be below 1.
    #[inline(never)]
    pub fn add(mut self, addend: &Self) -> Self {
        let mut sum = 0;
        for (limb, &addend_limb) in self.0.iter_mut().zip(&addend.0) {
            sum = u64::from(*limb) + u64::from(addend_limb) + (sum >> 32);
            *limb = sum as u32;
        }
        self
    }

    /// `self` * `factor`, rounded down.
    pub fn multiply(&self, factor: &Self) -> Self {
        let mut product = vec![0; self.0.len()];
        multiply_limbs(&mut product, &self.0, &factor.0);
        Self(product)
    }

    /// `self` squared `count` times, rounded down each time.
    pub fn square_repeatedly(mut self, count: u32) -> Self {
        // The Gaussian sampler's fast path has 4 limbs. A constant width unrolls `multiply_limbs`.
        if let Ok(limbs) = <&mut [u32; 4]>::try_from(self.0.as_mut_slice()) {
            for _ in 0..count {
                let factor = core::mem::take(limbs);
                multiply_limbs(limbs, &factor, &factor);
            }
            return self;
        }
        (0..count).fold(self, |power, _| power.multiply(&power))
    }

    /// `self` / `divisor`, too low by less than w ulps for w >= 96. Requires `self` <= `divisor`
    /// and `divisor` >= 1/2. The running time depends on `divisor`, which must be public.
    pub fn divide(mut self, divisor: Self) -> Self {
        // Goldschmidt division: 1 / (1 - r) = (1 + r)(1 + r^2)(1 + r^4)... With r < 1/2 there are
        // at most log2(w) + 1 iterations, and each loses less than 8 ulps.
        let mut residual = divisor.complement();
        while residual.0.iter().any(|&limb| limb != 0) {
            self = self.multiply(&residual).add(&self);
            residual = residual.multiply(&residual);
        }
        self
    }
}

/// Writes the upper half of `left` * `right` to `product`, which must be 0 on entry.
#[inline(always)]
fn multiply_limbs(product: &mut [u32], left: &[u32], right: &[u32]) {
    #[cfg(test)]
    crate::tests::record_limb_products(left.len() * right.len());
    // Each pass sets `product` to floor((`product` + `left` * `right_limb`) / 2^32).
    for &right_limb in right {
        let multiply_add = |limb: u32, addend: u32, carry: u64| {
            u64::from(limb) * u64::from(right_limb) + u64::from(addend) + carry
        };
        let mut sum = multiply_add(left[0], product[0], 0);
        for index in 1..left.len() {
            sum = multiply_add(left[index], product[index], sum >> 32);
            product[index - 1] = sum as u32;
        }
        product[left.len() - 1] = (sum >> 32) as u32;
    }
}
