//! Seeded random numbers, from 32-bit arithmetic.

use crate::fixed::multiply_high;
use rand_xoshiro::Xoshiro128PlusPlus;
use rand_xoshiro::rand_core::{Rng, SeedableRng};

/// Identifies an independent random stream, so that consuming one never shifts another.
pub enum RngStream {
    Folds,
    ResidentSample(u16),
    Tree { fold: u8, round: u16 },
    Order { fold: u8, round: u16 },
}

pub struct SeededRng(Xoshiro128PlusPlus);

impl SeededRng {
    pub fn new(seed: u64, stream: RngStream) -> SeededRng {
        let stream_id = match stream {
            RngStream::Folds => 0,
            RngStream::ResidentSample(sample_index) => 1 << 32 | u64::from(sample_index),
            RngStream::Tree { fold, round } => 2 << 32 | u64::from(fold) << 16 | u64::from(round),
            RngStream::Order { fold, round } => 9 << 32 | u64::from(fold) << 16 | u64::from(round),
        };
        let scrambled = Xoshiro128PlusPlus::seed_from_u64(seed).next_u64();
        SeededRng(Xoshiro128PlusPlus::seed_from_u64(scrambled ^ stream_id))
    }

    /// Returns a uniform number in `0..bound`.
    #[inline]
    pub fn next_below(&mut self, bound: u32) -> u32 {
        multiply_high(self.0.next_u32(), bound)
    }

    #[inline]
    pub fn next_uniform(&mut self) -> UniformSample {
        UniformSample(self.0.next_u32() >> 1)
    }
}

/// A uniform number in [0, 1), in units of 2^-31.
#[derive(Clone, Copy)]
pub struct UniformSample(u32);

impl UniformSample {
    /// Below every non-zero probability.
    pub const ZERO: UniformSample = UniformSample(0);

    pub fn from_hash(hash: u64) -> UniformSample {
        UniformSample((hash >> 33) as u32)
    }

    #[inline]
    pub fn is_below(self, probability: FixedProbability) -> bool {
        self.0 < probability.0
    }
}

/// A probability, in units of 2^-31.
#[derive(Clone, Copy)]
pub struct FixedProbability(u32);

impl FixedProbability {
    /// In units of 2^-31.
    pub fn to_raw(self) -> u32 {
        self.0
    }

    /// `numerator / denominator`. A value of 1 or more is certain.
    pub fn new(numerator: f64, denominator: f64) -> FixedProbability {
        FixedProbability((numerator / denominator * f64::from(1u32 << 31)) as u32)
    }
}
