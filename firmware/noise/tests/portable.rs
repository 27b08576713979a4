//! Known-answer tests that run natively and on the card, and the card's instruction counts.

#![no_std]

extern crate alloc;

use alloc::vec::Vec;

use strongroom_noise::{MAX_SCALE, NoiseSampler, SCALE_FRACTION_BITS, SecureRng};

const ONE: u128 = 1 << SCALE_FRACTION_BITS;

/// Asserts the first 3 samples and the sum of the first 100, for a seed of zeros. The expected
/// values were computed with OpenSSL's ChaCha20 and Python's `decimal` module at 200 digits.
fn assert_samples(sampler: NoiseSampler, expected_samples: [i128; 3], expected_sum: i128) {
    let mut rng = SecureRng::from_seed(&[0; 32]);
    let samples: Vec<i128> = (0..100).map(|_| sampler.sample(&mut rng)).collect();
    assert_eq!(samples[..3], expected_samples);
    assert_eq!(samples.iter().sum::<i128>(), expected_sum);
}

#[test]
fn laplace_samples_match_the_reference() {
    assert_samples(NoiseSampler::laplace(5 * ONE / 2), [4, 7, -2], 32);
    assert_samples(NoiseSampler::laplace(1000 * ONE), [-780, -2511, -73], 24173);
    assert_samples(
        NoiseSampler::laplace(MAX_SCALE / 3),
        [-16278278144933644, -29021969871493451, 43891294347497471],
        -152629937023669601,
    );
}

#[test]
fn gaussian_samples_match_the_reference() {
    assert_samples(NoiseSampler::gaussian(5 * ONE / 2), [-4, -4, 1], -48);
    assert_samples(NoiseSampler::gaussian(1000 * ONE), [-780, 1959, -214], 3013);
    assert_samples(
        NoiseSampler::gaussian(MAX_SCALE / 3),
        [-16278278144933644, 16354028830787425, 16201915120309554],
        -7540806449177155,
    );
}

#[test]
fn generator_matches_the_rfc_8439_keystream() {
    let mut rng = SecureRng::from_seed(&[0; 32]);
    assert_eq!([rng.next_u32(), rng.next_u32()], [0xade0_b876, 0x903d_f1a0]);
    // The third word is 0xe56a5d40.
    assert_eq!(rng.sample_below(256), 0xe5);
    assert_eq!(rng.sample_below(1), 0);
}

#[test]
#[should_panic(expected = "outside 1..=MAX_SCALE")]
fn zero_scale_panics() {
    NoiseSampler::laplace(0);
}

#[test]
#[should_panic(expected = "outside 1..=MAX_SCALE")]
fn sigma_above_the_maximum_panics() {
    NoiseSampler::gaussian(MAX_SCALE + 1);
}

#[cfg(target_arch = "powerpc")]
mod instruction_counts {
    use core::hint::black_box;

    use super::*;

    const SAMPLE_COUNT: usize = 200;
    const SCALES: [u128; 6] = [1, ONE / 3, ONE, 1000 * ONE, ONE << 32, MAX_SCALE / 3 * 2];
    /// The clock advances once every 3 instructions.
    const CLOCK_RESOLUTION: u64 = 3;

    struct Measurement {
        magnitude: u128,
        instruction_count: u64,
    }

    fn count_instructions<T>(operation: impl FnOnce() -> T) -> (T, u64) {
        let start = test::get_active_nanoseconds();
        let result = black_box(black_box(operation)());
        (result, test::get_active_nanoseconds() - start)
    }

    /// Each sample has a new generator, so that its buffer is refilled at the same offsets.
    fn measure_samples(sampler: &NoiseSampler) -> Vec<Measurement> {
        let measure_sample = |index| {
            let mut rng = SecureRng::from_seed(&[index as u8; 32]);
            let (sample, instruction_count) = count_instructions(|| sampler.sample(&mut rng));
            Measurement { magnitude: sample.unsigned_abs(), instruction_count }
        };
        let mut measurements = Vec::with_capacity(SAMPLE_COUNT);
        // A warm-up sample: raising the heap's high-water mark takes additional instructions.
        measure_sample(0);
        measurements.extend((0..SAMPLE_COUNT).map(measure_sample));
        measurements
    }

    /// Asserts that all `measurements` have the same instruction count, and prints it.
    fn assert_constant_count(measurements: &[Measurement], scale: u128) {
        let counts = || measurements.iter().map(|measurement| measurement.instruction_count);
        let magnitudes = || measurements.iter().map(|measurement| measurement.magnitude);
        let min_count = counts().min().unwrap();
        let max_count = counts().max().unwrap();
        test::print(format_args!(
            "scale {scale}: {min_count}..={max_count} instructions for magnitudes {}..={}\n",
            magnitudes().min().unwrap(),
            magnitudes().max().unwrap(),
        ));
        assert!(max_count - min_count <= CLOCK_RESOLUTION);
    }

    #[test]
    fn laplace_instruction_count_is_constant() {
        for scale in SCALES {
            assert_constant_count(&measure_samples(&NoiseSampler::laplace(scale)), scale);
        }
    }

    #[test]
    fn gaussian_instruction_count_depends_on_the_proposal_count_only() {
        for scale in SCALES {
            let mut measurements = measure_samples(&NoiseSampler::gaussian(scale));
            measurements.sort_by_key(|measurement| measurement.instruction_count);
            // A proposal costs more than 5,000 instructions, so the groups are proposal counts.
            let groups = measurements
                .chunk_by(|lower, upper| upper.instruction_count - lower.instruction_count < 5000);
            for group in groups.take(2) {
                assert!(group.len() > SAMPLE_COUNT / 20);
                assert_constant_count(group, scale);
            }
        }
    }

    #[test]
    fn mean_instruction_counts_are_within_budget() {
        let assert_budget = |name, constructor: fn(u128) -> NoiseSampler, sample_budget| {
            for scale in SCALES {
                let (sampler, constructor_count) = count_instructions(|| constructor(scale));
                let mut rng = SecureRng::from_seed(&[0; 32]);
                let (_, total_count) = count_instructions(|| {
                    (0..SAMPLE_COUNT).map(|_| sampler.sample(&mut rng)).sum::<i128>()
                });
                let mean_count = total_count / SAMPLE_COUNT as u64;
                test::print(format_args!(
                    "{name}({scale}): {constructor_count} instructions, {mean_count} per sample\n"
                ));
                assert!(constructor_count < 330_000);
                assert!(mean_count < sample_budget);
            }
        };
        assert_budget("laplace", NoiseSampler::laplace, 15_000);
        assert_budget("gaussian", NoiseSampler::gaussian, 40_000);

        let mut rng = SecureRng::from_seed(&[0; 32]);
        let (_, total_count) =
            count_instructions(|| (1..=1024).map(|bound| rng.sample_below(bound)).sum::<u32>());
        test::print(format_args!("sample_below: {} instructions\n", total_count / 1024));
    }
}
