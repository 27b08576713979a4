//! Exact discrete Laplace and discrete Gaussian samplers whose instruction count is independent
//! of the sampled value.
//!
//! # Distributions
//!
//! A Laplace sample is 0, or ±(1 + g) where g is geometric with ratio exp(-1 / scale). The binary
//! digits of g are independent, so a sample is a sign and a list of Bernoulli trials, at most 64,
//! whose probabilities depend on the scale only. A Gaussian sample is a Laplace proposal x with
//! scale sigma, accepted with probability exp(-(|x| / sigma - 1)^2 / 2). The product of the two is
//! proportional to exp(-x^2 / (2 sigma^2)), and more than 55% of the proposals are accepted.
//!
//! # Exactness
//!
//! A trial with probability p tests u < p for a uniform real u in [0, 1). The fast path compares
//! the first 72 bits of u with those of an estimate that is within 2^-72 of p. If the two are too
//! close to determine the result, the slow path extends both until they do. So the estimate's error
//! never affects a result. The only limit is the integer width: magnitudes must stay below 2^111,
//! and reaching that takes 2^49 consecutive slow-path trials that each succeed with p < 2^-92.
//!
//! # Timing
//!
//! On the fast path every proposal consumes the same number of random bytes and executes the same
//! instructions: secrets are never divided, used as an index or branched on, except to accept a
//! proposal. Proposals are independent and identically distributed, so their count is independent
//! of the accepted value. A trial enters the slow path for at most 4 of the 2^72 prefixes of u, so
//! a sample does with probability at most 4 * 65 / 0.55 * 2^-72 < 2^-63.
//!
//! The scale is public. The compiler does not guarantee branch-free code, so `tests/portable.rs`
//! checks the instruction counts on the card. They also depend on the state of the heap and of the
//! generator's buffer, but neither depends on a sampled value. Operand-dependent instruction
//! latency is out of scope.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod fraction;
mod probability;
#[cfg(test)]
mod tests;

use alloc::vec::Vec;
use core::hint::black_box;

use chacha20::rand_core::SeedableRng;
use chacha20::rand_core::block::{BlockRng, Generator};
use chacha20::{ChaChaCore, R20, variants::Legacy};

use crate::fraction::Fraction;
use crate::probability::{Acceptance, BYTES_PER_LEVEL, estimate_laplace_probabilities};

/// The number of fraction bits in a fixed-point `scale` or `sigma`.
pub const SCALE_FRACTION_BITS: u32 = 16;
/// The largest fixed-point `scale` or `sigma`, which represents 2^56.
pub const MAX_SCALE: u128 = 1 << 72;
/// The number of Bernoulli trials in a Laplace sample at `MAX_SCALE`.
const MAX_TRIAL_COUNT: usize = 64;

/// The core of `chacha20::ChaCha20Rng`, kept out of line. Inlined, it makes every `next_u32` save
/// and restore the registers of the block function.
struct Keystream(ChaChaCore<R20, Legacy>);

impl Generator for Keystream {
    type Output = [u32; 64];

    #[inline(never)]
    fn generate(&mut self, output: &mut Self::Output) {
        self.0.generate(output);
    }

    fn drop(&mut self, output: &mut Self::Output) {
        Generator::drop(&mut self.0, output);
    }
}

/// A ChaCha20 random number generator. Its state is zeroized on drop.
pub struct SecureRng(BlockRng<Keystream>);

impl SecureRng {
    pub fn from_seed(seed: &[u8; 32]) -> Self {
        Self(BlockRng::new(Keystream(ChaChaCore::from_seed(*seed))))
    }

    #[inline]
    pub fn next_u32(&mut self) -> u32 {
        self.0.next_word()
    }

    /// An exactly uniform integer in `0..bound`, in time independent of the result. Panics if
    /// `bound` is 0.
    #[inline]
    pub fn sample_below(&mut self, bound: u32) -> u32 {
        // Rejecting 2^32 mod `bound` low words leaves floor(2^32 / `bound`) inputs per result.
        // Computing the remainder lazily would add a branch that is correlated with the result.
        let rejected_count = bound.wrapping_neg() % bound;
        loop {
            let product = u64::from(self.next_u32()) * u64::from(bound);
            if product as u32 >= rejected_count {
                return (product >> 32) as u32;
            }
        }
    }
}

/// A sampler for one distribution over the integers.
pub struct NoiseSampler(GenericSampler<BYTES_PER_LEVEL>);

impl NoiseSampler {
    /// P(x) is proportional to exp(-|x| / `scale`). Panics unless `scale` is in `1..=MAX_SCALE`.
    pub fn laplace(scale: u128) -> Self {
        Self(GenericSampler::laplace(scale))
    }

    /// P(x) is proportional to exp(-x^2 / (2 `sigma`^2)). Panics unless `sigma` is in
    /// `1..=MAX_SCALE`.
    pub fn gaussian(sigma: u128) -> Self {
        Self(GenericSampler::gaussian(sigma))
    }

    pub fn sample(&self, rng: &mut SecureRng) -> i128 {
        self.0.sample(&mut |bytes| rng.0.fill_bytes(bytes))
    }
}

/// Fills its argument with uniform random bytes.
type ByteSource<'a> = dyn FnMut(&mut [u8]) + 'a;

/// The fast path compares `PREFIX_BYTES` <= `BYTES_PER_LEVEL` bytes. Tests lower the parameter to
/// make the slow path frequent.
struct GenericSampler<const PREFIX_BYTES: usize> {
    scale: u128,
    /// The prefixes of `estimate_laplace_probabilities(scale, 1)`.
    thresholds: Vec<i128>,
    /// `None` for the Laplace distribution.
    acceptance: Option<Acceptance>,
}

impl<const PREFIX_BYTES: usize> GenericSampler<PREFIX_BYTES> {
    fn laplace(scale: u128) -> Self {
        assert!((1..=MAX_SCALE).contains(&scale), "scale or sigma is outside 1..=MAX_SCALE");
        let probabilities = estimate_laplace_probabilities(scale, 1);
        let thresholds = probabilities.iter().map(Self::compute_threshold).collect();
        Self { scale, thresholds, acceptance: None }
    }

    fn gaussian(sigma: u128) -> Self {
        let proposal_sampler = Self::laplace(sigma);
        Self { acceptance: Some(Acceptance::new(sigma, 1)), ..proposal_sampler }
    }

    fn sample(&self, fill_random: &mut ByteSource) -> i128 {
        let magnitude = loop {
            let magnitude = self.sample_laplace_magnitude(fill_random);
            let Some(acceptance) = &self.acceptance else { break magnitude };
            let threshold = Self::compute_threshold(&acceptance.estimate_probability(magnitude));
            let estimate =
                |level| Acceptance::new(self.scale, level).estimate_probability(magnitude);
            let mut prefix = [0; PREFIX_BYTES];
            fill_random(&mut prefix);
            if Self::run_trial(&prefix, threshold, &estimate, fill_random) == 1 {
                break magnitude;
            }
        };
        let mut sign = [0];
        fill_random(&mut sign);
        negate_if(magnitude as i128, u32::from(sign[0] & 1))
    }

    fn sample_laplace_magnitude(&self, fill_random: &mut ByteSource) -> u128 {
        let estimate =
            |index, level| estimate_laplace_probabilities(self.scale, level).swap_remove(index);
        let mut prefixes = [[0; PREFIX_BYTES]; MAX_TRIAL_COUNT];
        let prefixes = &mut prefixes[..self.thresholds.len()];
        fill_random(prefixes.as_flattened_mut());
        // Bit `index` of `outcomes` is the result of trial `index`.
        let mut outcomes = 0;
        for (index, (prefix, &threshold)) in prefixes.iter().zip(&self.thresholds).enumerate().rev()
        {
            let outcome =
                Self::run_trial(prefix, threshold, &|level| estimate(index, level), fill_random);
            outcomes = outcomes << 1 | u64::from(outcome);
        }
        let mut geometric = u128::from(outcomes >> 1);
        // The last trial succeeds on the slow path only. The geometric distribution is memoryless,
        // so that trial is repeated until it fails, and each success adds its weight again.
        let tail_index = self.thresholds.len() - 1;
        if black_box((outcomes >> tail_index) as u32) == 1 {
            while run_exact_trial(&[], &|level| estimate(tail_index, level), fill_random) {
                geometric += 1 << (tail_index - 1);
            }
        }
        (geometric + 1) & expand_to_mask(outcomes as u32 & 1) as u128
    }

    /// floor(`probability` * 256^`PREFIX_BYTES`).
    fn compute_threshold(probability: &Fraction) -> i128 {
        Self::decode_prefix(&core::array::from_fn(|index| probability.get_byte(index)))
    }

    fn decode_prefix(prefix: &[u8; PREFIX_BYTES]) -> i128 {
        let mut bytes = [0; 16];
        bytes[16 - PREFIX_BYTES..].copy_from_slice(prefix);
        i128::from_be_bytes(bytes)
    }

    /// 1 if u < p and 0 otherwise, where u starts with `prefix`, `estimate(level)` estimates p, and
    /// `threshold` is the prefix of `estimate(1)`.
    #[inline]
    fn run_trial(
        prefix: &[u8; PREFIX_BYTES],
        threshold: i128,
        estimate: &dyn Fn(u32) -> Fraction,
        fill_random: &mut ByteSource,
    ) -> u32 {
        // In units of the prefix's last bit, p is in (`threshold` - 1, `threshold` + 2) and u is in
        // [`prefix`, `prefix` + 1). So |`difference`| >= 2 determines the result.
        let difference = Self::decode_prefix(prefix) - threshold;
        // Tests for -2..=1 with a single branch: a multiword comparison could exit early.
        let excess = (difference + 2) & !3;
        if black_box((excess | excess >> 32 | excess >> 64) as u32) == 0 {
            return run_exact_trial(prefix, estimate, fill_random).into();
        }
        (difference >> 127) as u32 & 1
    }
}

/// The slow path: whether u < p, where u starts with `prefix` and `estimate(level)` estimates p.
#[cold]
fn run_exact_trial(
    prefix: &[u8],
    estimate: &dyn Fn(u32) -> Fraction,
    fill_random: &mut ByteSource,
) -> bool {
    let mut uniform = prefix.to_vec();
    let mut level = 1;
    loop {
        level += 1;
        let previous_length = uniform.len();
        uniform.resize(BYTES_PER_LEVEL * level as usize, 0);
        fill_random(&mut uniform[previous_length..]);
        let probability = estimate(level);
        // The criterion of `run_trial`, applied to each prefix of `uniform`.
        let mut difference = 0;
        for (index, &byte) in uniform.iter().enumerate() {
            difference =
                256 * difference + i32::from(byte) - i32::from(probability.get_byte(index));
            if difference.abs() >= 2 {
                return difference < 0;
            }
        }
    }
}

/// 0 if `bit` is 0, and -1 if it is 1. `black_box` keeps the compiler from turning a masking
/// operation into a branch.
fn expand_to_mask(bit: u32) -> i128 {
    black_box(-(bit as i32)).into()
}

/// `value` if `bit` is 0, and -`value` if it is 1, without a branch.
fn negate_if(value: i128, bit: u32) -> i128 {
    let mask = expand_to_mask(bit);
    (value ^ mask) - mask
}
