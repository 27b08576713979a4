//! Additive secret shares of integers, modulo 2^512.

use crate::ring::Ring;
use crate::{Error, generate_random_bytes};
use crypto_bigint::U512;
use std::iter::Sum;
use std::ops::{Add, AddAssign, Mul, Neg, Sub, SubAssign};

/// The maximum width of a shared integer. The other 32 bits leave headroom for the sum of all the
/// parties' bounds.
pub const MAX_SHARE_BITS: u32 = 480;

/// One party's additive share of an integer. `+`, `-` and `* i128` apply to the shared value. To
/// share a local value, its owner uses `from` and every other party uses `default`.
#[derive(Clone, Copy, Default)]
pub struct Share {
    value: U512,
    /// Invariant: the sum of all the parties' bounds is at least the shared value's magnitude.
    bound: f64,
}

impl Share {
    /// A share of an integer whose magnitude is at most 2^`bits`.
    pub(crate) fn new(value: U512, bits: u32) -> Share {
        Share { value, bound: 2f64.powi(bits as i32) }
    }

    /// The raw share. The low bits of the total are correct even after overflow.
    pub(crate) fn get_wrapping_value(&self) -> U512 {
        self.value
    }

    /// The raw share, or a random value if the total may have overflowed. `narrow_to_i128` then
    /// fails, and does not return a wrapped result.
    pub(crate) fn get_checked_value(&self) -> U512 {
        if self.bound <= 2f64.powi(MAX_SHARE_BITS as i32) {
            self.value
        } else {
            U512::from_le_slice(&generate_random_bytes::<{ U512::BYTES }>())
        }
    }
}

/// Converts the sum of all the shares to `i128`, or returns [`Error::Overflow`].
pub fn narrow_to_i128(total: U512) -> Result<i128, Error> {
    let number = u128::read_le(&total.to_le_bytes()[..16]) as i128;
    if U512::from_signed(number) == total { Ok(number) } else { Err(Error::Overflow) }
}

impl From<i128> for Share {
    fn from(number: i128) -> Share {
        Share::new(U512::from_signed(number), 127)
    }
}

impl Add for Share {
    type Output = Share;

    fn add(self, other: Share) -> Share {
        Share { value: self.value.ring_add(other.value), bound: self.bound + other.bound }
    }
}

impl Neg for Share {
    type Output = Share;

    fn neg(self) -> Share {
        Share { value: self.value.negate(), ..self }
    }
}

impl Sub for Share {
    type Output = Share;

    fn sub(self, other: Share) -> Share {
        self + -other
    }
}

impl Mul<i128> for Share {
    type Output = Share;

    fn mul(self, factor: i128) -> Share {
        let value = self.value.wrapping_mul(&U512::from_signed(factor));
        Share { value, bound: self.bound * factor.unsigned_abs() as f64 }
    }
}

impl AddAssign for Share {
    fn add_assign(&mut self, other: Share) {
        *self = *self + other;
    }
}

impl SubAssign for Share {
    fn sub_assign(&mut self, other: Share) {
        *self = *self - other;
    }
}

impl Sum for Share {
    fn sum<I: Iterator<Item = Share>>(shares: I) -> Share {
        shares.fold(Share::default(), Share::add)
    }
}
