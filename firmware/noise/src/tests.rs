extern crate std;

use core::cell::Cell;
use std::{format, vec};

use super::*;

const ONE: u128 = 1 << SCALE_FRACTION_BITS;
/// The standard normal quantile of 1 - 10^-6: the significance level of each statistical test.
const CRITICAL_Z: f64 = 4.75;

std::thread_local! {
    static LIMB_PRODUCT_COUNT: Cell<usize> = const { Cell::new(0) };
}

pub fn record_limb_products(count: usize) {
    LIMB_PRODUCT_COUNT.set(LIMB_PRODUCT_COUNT.get() + count);
}

#[derive(Clone, Copy, Debug)]
enum Distribution {
    Laplace,
    Gaussian,
}
use Distribution::{Gaussian, Laplace};

impl Distribution {
    fn build_sampler<const PREFIX_BYTES: usize>(self, scale: u128) -> GenericSampler<PREFIX_BYTES> {
        match self {
            Laplace => GenericSampler::laplace(scale),
            Gaussian => GenericSampler::gaussian(scale),
        }
    }

    /// The unnormalized probability of a value that is `ratio` times the scale.
    fn compute_weight(self, ratio: f64) -> f64 {
        match self {
            Laplace => (-ratio.abs()).exp(),
            Gaussian => (-ratio * ratio / 2.0).exp(),
        }
    }
}

fn create_byte_source() -> impl FnMut(&mut [u8]) {
    let mut rng = SecureRng::from_seed(&[0; 32]);
    move |bytes| rng.0.fill_bytes(bytes)
}

fn generate_samples<const PREFIX_BYTES: usize>(
    distribution: Distribution,
    scale: u128,
    sample_count: usize,
) -> Vec<i128> {
    let sampler = distribution.build_sampler::<PREFIX_BYTES>(scale);
    let mut fill_random = create_byte_source();
    (0..sample_count).map(|_| sampler.sample(&mut fill_random)).collect()
}

/// Pearson's chi-squared test. Adjacent bins are merged until each expects 20 observations.
fn assert_chi_squared_fit(counts: &[usize], weights: &[f64], label: &str) {
    let count_per_weight = counts.iter().sum::<usize>() as f64 / weights.iter().sum::<f64>();
    let mut observed = vec![0.0];
    let mut expected = vec![0.0];
    let mut remaining: f64 = weights.iter().sum::<f64>() * count_per_weight;
    for (&count, weight) in counts.iter().zip(weights) {
        if expected[expected.len() - 1] >= 20.0 && remaining >= 20.0 {
            observed.push(0.0);
            expected.push(0.0);
        }
        *observed.last_mut().unwrap() += count as f64;
        *expected.last_mut().unwrap() += weight * count_per_weight;
        remaining -= weight * count_per_weight;
    }
    let statistic: f64 =
        observed.iter().zip(&expected).map(|(count, mean)| (count - mean).powi(2) / mean).sum();
    // The Wilson-Hilferty transformation to a standard normal variable.
    let degrees_of_freedom = (observed.len() - 1) as f64;
    let variance = 2.0 / (9.0 * degrees_of_freedom);
    let z_score = ((statistic / degrees_of_freedom).cbrt() - 1.0 + variance) / variance.sqrt();
    assert!(z_score < CRITICAL_Z, "{label}: chi-squared {statistic}, {degrees_of_freedom} d.f.");
}

/// Checks the histogram and the moments of order 1, 2 and 4 against the probability mass function.
/// Above a scale of 2^10, a bin holds 2^n integers and has the weight of its midpoint, with a
/// relative error below 10^-5.
fn assert_distribution(samples: &[i128], distribution: Distribution, scale: u128) {
    let label = format!("{distribution:?}, scale {scale}");
    let real_scale = scale as f64 / ONE as f64;
    let bin_shift = scale.ilog2().saturating_sub(SCALE_FRACTION_BITS + 10);
    let bin_width = 2_f64.powi(bin_shift as i32);
    let max_bin = (30.0 * real_scale / bin_width).ceil() as i128;
    let ratios: Vec<f64> = (-max_bin..=max_bin)
        .map(|bin| (bin as f64 * bin_width + (bin_width - 1.0) / 2.0) / real_scale)
        .collect();
    let weights: Vec<f64> =
        ratios.iter().map(|&ratio| distribution.compute_weight(ratio)).collect();
    let mut counts = vec![0; weights.len()];
    for sample in samples {
        counts[((sample >> bin_shift) + max_bin) as usize] += 1;
    }
    assert_chi_squared_fit(&counts, &weights, &label);

    let compute_moment = |order| {
        let terms = ratios.iter().zip(&weights).map(|(ratio, weight)| ratio.powi(order) * weight);
        terms.sum::<f64>() / weights.iter().sum::<f64>()
    };
    let sample_count = samples.len() as f64;
    for order in [1, 2, 4] {
        let powers = samples.iter().map(|&sample| (sample as f64 / real_scale).powi(order));
        let actual = powers.sum::<f64>() / sample_count;
        let expected = compute_moment(order);
        let standard_error = ((compute_moment(2 * order) - expected.powi(2)) / sample_count).sqrt();
        assert!(
            (actual - expected).abs() < CRITICAL_Z * standard_error,
            "{label}: moment {order} is {actual}, expected {expected}"
        );
    }
}

#[test]
fn samples_fit_the_distribution_at_small_and_medium_scales() {
    for distribution in [Laplace, Gaussian] {
        for scale in [ONE / 3, ONE, 5 * ONE / 2, 700 * ONE + 1] {
            let samples = generate_samples::<BYTES_PER_LEVEL>(distribution, scale, 50_000);
            assert_distribution(&samples, distribution, scale);
        }
    }
}

#[test]
fn samples_fit_the_distribution_in_every_bit_at_huge_scales() {
    for distribution in [Laplace, Gaussian] {
        for scale in [MAX_SCALE / 3, MAX_SCALE] {
            let samples = generate_samples::<BYTES_PER_LEVEL>(distribution, scale, 30_000);
            assert_distribution(&samples, distribution, scale);
            for shift in (0..48).step_by(8) {
                let mut counts = [0; 256];
                samples.iter().for_each(|sample| counts[usize::from((sample >> shift) as u8)] += 1);
                assert_chi_squared_fit(&counts, &[1.0; 256], &format!("byte at bit {shift}"));
            }
        }
    }
}

#[test]
fn samples_are_zero_at_the_minimum_scale() {
    for distribution in [Laplace, Gaussian] {
        assert_eq!(generate_samples::<BYTES_PER_LEVEL>(distribution, 1, 1000), [0; 1000]);
        assert_eq!(generate_samples::<1>(distribution, 1, 1000), [0; 1000]);
    }
}

#[test]
fn samples_fit_the_distribution_with_a_frequent_slow_path() {
    for distribution in [Laplace, Gaussian] {
        for scale in [ONE / 3, 5 * ONE / 2] {
            let samples = generate_samples::<1>(distribution, scale, 30_000);
            assert_distribution(&samples, distribution, scale);
        }
    }
}

/// The first 144 bits of a probability, computed with Python's `decimal` module at 200 digits.
fn decode_reference(digits: &str) -> Vec<u8> {
    let decode_byte = |index: usize| u8::from_str_radix(&digits[2 * index..][..2], 16).unwrap();
    (0..2 * BYTES_PER_LEVEL).map(decode_byte).collect()
}

fn encode_bytes(fraction: &Fraction, byte_count: usize) -> Vec<u8> {
    (0..byte_count).map(|index| fraction.get_byte(index)).collect()
}

/// Asserts that the first 80 `level` - 8 bits of `estimate` are within 1 unit of `expected`'s, as
/// far as `expected` extends.
fn assert_accuracy(estimate: &Fraction, level: u32, expected: &[u8], label: &str) {
    let mut difference = 0;
    for (index, &byte) in expected.iter().enumerate().take(10 * level as usize - 1) {
        difference = 256 * difference + i32::from(byte) - i32::from(estimate.get_byte(index));
        assert!(difference.abs() < 2, "{label}: level {level} differs at byte {index}");
    }
}

#[test]
fn laplace_probabilities_match_the_reference() {
    for (scale, index, digits) in [
        (1, 0, "000000000000000000000000000000000000"),
        (ONE / 3, 0, "1847eed879ae9063308b00b2eeccfd2e91ef"),
        (ONE, 1, "44d9585152ea1935dae23bc7349ee58b066c"),
        (ONE, 6, "000000000003908c9eec2c804edaf9af3250"),
        (MAX_SCALE / 3, 0, "fffffffffffffe7ffffffffffffffffe8000"),
        (MAX_SCALE / 3, 55, "52215842e6e0a01d5e14e6b07e12da1c8bdf"),
        (MAX_SCALE, 57, "44d9585152ea1935dae23bc7349ee58b066c"),
        (MAX_SCALE, 63, "00000000000000000000000cb4ea3990f265"),
    ] {
        for level in 1..=3 {
            let estimate = &estimate_laplace_probabilities(scale, level)[index];
            assert_accuracy(estimate, level, &decode_reference(digits), digits);
        }
    }
}

#[test]
fn acceptance_probabilities_match_the_reference() {
    for (sigma, magnitude, digits) in [
        (1, 0, "9b4597e37cb04ff3d675a35530cdd767e347"),
        (1, 1, "000000000000000000000000000000000000"),
        (1, 8, "000000000000000000000000000000000000"),
        (ONE, 1 << 110, "000000000000000000000000000000000000"),
        (ONE / 3, 1, "22a4856883303c811e916b95af558256f903"),
        (5 * ONE / 2, 2, "faee4cdd6f62db92bfbdd91fddfaad1428c8"),
        (5 * ONE / 2, 30, "0000000000000000000001a4c9bf9a784122"),
        (MAX_SCALE / 3, 1 << 56, "22a555477f03973fb61df5c2ad0b15587295"),
        (MAX_SCALE, 1 << 56, "ffffffffffffffffffffffffffffffffffff"),
        (MAX_SCALE, (1 << 56) + 1, "ffffffffffffffffffffffffffff80000000"),
        (MAX_SCALE, 1 << 59, "00000000192d07d6f15a43b95445b8849a07"),
    ] {
        for level in 1..=3 {
            let estimate = Acceptance::new(sigma, level).estimate_probability(magnitude);
            assert_accuracy(&estimate, level, &decode_reference(digits), digits);
        }
    }
}

#[test]
fn estimates_agree_across_levels_for_every_scale_width() {
    let mut rng = SecureRng::from_seed(&[0; 32]);
    for exponent in 0..72 {
        let power = 1_u128 << exponent;
        let random_bits =
            u128::from(rng.0.next_u64_from_u32()) << 8 | u128::from(rng.next_u32() as u8);
        for scale in [power + 1, power + random_bits % power, 2 * power - 1, 2 * power] {
            let estimate_all = |level| {
                let acceptance = Acceptance::new(scale, level);
                let mut estimates = estimate_laplace_probabilities(scale, level);
                assert!(estimates.len() <= MAX_TRIAL_COUNT);
                assert_eq!(encode_bytes(estimates.last().unwrap(), 11), [0; 11]);
                let magnitudes = (0..24).map(|halves| halves * scale / (2 * ONE));
                estimates.extend(magnitudes.map(|value| acceptance.estimate_probability(value)));
                estimates
            };
            let references = estimate_all(3);
            for level in 1..=2 {
                for (estimate, reference) in estimate_all(level).iter().zip(&references) {
                    let expected = encode_bytes(reference, 3 * BYTES_PER_LEVEL);
                    assert_accuracy(estimate, level, &expected, &format!("scale {scale}"));
                }
            }
        }
    }
}

/// Yields `script`, and then `padding` indefinitely.
fn create_scripted_source(script: Vec<u8>, padding: u8) -> impl FnMut(&mut [u8]) {
    let mut script = script.into_iter();
    move |bytes| bytes.fill_with(|| script.next().unwrap_or(padding))
}

#[test]
fn trial_resolves_a_uniform_that_shares_a_long_prefix_with_the_probability() {
    type FullSampler = GenericSampler<BYTES_PER_LEVEL>;
    let estimate = |level| estimate_laplace_probabilities(ONE, level).swap_remove(1);
    let threshold = FullSampler::compute_threshold(&estimate(1));
    for shared_length in BYTES_PER_LEVEL..60 {
        let shared_bytes = encode_bytes(&estimate(8), shared_length);
        let (prefix, suffix) = shared_bytes.split_first_chunk().unwrap();
        for (padding, expected) in [(0, 1), (0xff, 0)] {
            let mut fill_random = create_scripted_source(suffix.to_vec(), padding);
            let outcome = FullSampler::run_trial(prefix, threshold, &estimate, &mut fill_random);
            assert_eq!(outcome, expected, "shared_length {shared_length}");
        }
    }
}

#[test]
fn laplace_tail_is_not_truncated() {
    // At scale 1 there are 8 trials, and the last has weight 64. All succeed for u = 0.
    let sampler = Laplace.build_sampler::<BYTES_PER_LEVEL>(ONE);
    for repeat_count in 0..3 {
        // The slow path extends the prefixes of the last trial to 18 bytes. The others are below
        // their thresholds. Each repetition of the last trial consumes 18 bytes.
        let script = vec![0; (8 + 1 + 2 * repeat_count) * BYTES_PER_LEVEL];
        let sample = sampler.sample(&mut create_scripted_source(script, 0xff));
        assert_eq!(sample, -128 - 64 * repeat_count as i128);
    }
}

/// The magnitude of a sample, and its costs: random bytes consumed and limb products computed.
struct Observation {
    magnitude: u128,
    costs: [usize; 2],
}

fn observe_samples(sample: impl Fn(&mut ByteSource) -> i128) -> Vec<Observation> {
    let mut fill_random = create_byte_source();
    let observe_sample = |_| {
        let mut byte_count = 0;
        LIMB_PRODUCT_COUNT.set(0);
        let value = sample(&mut |bytes| {
            byte_count += bytes.len();
            fill_random(bytes);
        });
        Observation {
            magnitude: value.unsigned_abs(),
            costs: [byte_count, LIMB_PRODUCT_COUNT.get()],
        }
    };
    (0..20_000).map(observe_sample).collect()
}

/// Whether a cost's mean differs significantly between magnitudes below `cutoff` and the others.
fn detect_cost_dependence(observations: &[Observation], cutoff: u128) -> bool {
    (0..2).any(|cost_index| {
        let [(low_mean, low_variance), (high_mean, high_variance)] = [true, false].map(|is_low| {
            let costs: Vec<f64> = observations
                .iter()
                .filter(|observation| (observation.magnitude < cutoff) == is_low)
                .map(|observation| observation.costs[cost_index] as f64)
                .collect();
            assert!(costs.len() > 100, "cutoff {cutoff} leaves too few observations");
            let count = costs.len() as f64;
            let mean = costs.iter().sum::<f64>() / count;
            (mean, costs.iter().map(|cost| (cost - mean).powi(2)).sum::<f64>() / (count * count))
        });
        (low_mean - high_mean).abs() > CRITICAL_Z * (low_variance + high_variance).sqrt()
    })
}

#[test]
fn costs_are_independent_of_the_magnitude() {
    for distribution in [Laplace, Gaussian] {
        for scale in [ONE, 20 * ONE, ONE << 30] {
            let sampler = distribution.build_sampler::<BYTES_PER_LEVEL>(scale);
            let observations = observe_samples(|fill_random| sampler.sample(fill_random));
            for cutoff in [scale / ONE, 2 * scale / ONE] {
                let is_dependent = detect_cost_dependence(&observations, cutoff);
                assert!(!is_dependent, "{distribution:?}, scale {scale}, cutoff {cutoff}");
            }
        }
    }
}

#[test]
fn cost_dependence_is_detected_in_a_naive_sampler() {
    // Counts successes until the first failure: a geometric variable with ratio 243 / 256.
    let observations = observe_samples(|fill_random| {
        let run_trial = |_: &u32| {
            let mut byte = [0];
            fill_random(&mut byte);
            byte[0] < 243
        };
        (0..).take_while(run_trial).count() as i128
    });
    assert!(detect_cost_dependence(&observations, 20));
}

#[test]
fn sample_below_is_uniform() {
    let mut rng = SecureRng::from_seed(&[0; 32]);
    // Without rejection, multiples of 3 below 3 * 2^30 would be twice as probable as other values.
    for bound in [3, 3000, 3 << 30] {
        let mut residue_counts = [0; 3];
        let mut range_counts = [0; 3];
        for _ in 0..30_000 {
            let value = rng.sample_below(bound);
            residue_counts[(value % 3) as usize] += 1;
            range_counts[(value / (bound / 3)) as usize] += 1;
        }
        assert_chi_squared_fit(&residue_counts, &[1.0; 3], &format!("residues, bound {bound}"));
        assert_chi_squared_fit(&range_counts, &[1.0; 3], &format!("ranges, bound {bound}"));
    }
}
