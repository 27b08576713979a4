//! An SVM with the Gaussian (RBF) kernel, by the Nyström approximation.
//!
//! Landmarks are sampled with probability equal to their squared residual, so that a small, distant
//! cluster also gets one: a randomly pivoted Cholesky factorization. A linear SVM is fitted to the
//! rows' coordinates in that factor, and back substitution converts its weights to landmark
//! weights.

use super::descent::run_coordinate_descent;
use super::margin_to_logit;
use crate::ensemble::EncodedRow;
use crate::ensemble::attribution::{FeatureAttributions, TopTwoClasses};
use crate::ensemble::feature_space::{
    CATEGORY_DISTANCE, FeaturePoint, FeatureSpace, PointMatrix, squared_difference,
};
use crate::ensemble::logit::{Logit, exp_negative};
use crate::ensemble::sample::EncodedSample;
use alloc::boxed::Box;
use alloc::vec;
use alloc::vec::Vec;
use core::iter::{empty, zip};
use serde::{Deserialize, Serialize};

pub const MAX_LANDMARKS: usize = 256;

/// The fractional bits of a factor coordinate. A kernel value has twice as many.
const FACTOR_FRACTION_BITS: u32 = 15;
const ONE: i32 = 1 << (2 * FACTOR_FRACTION_BITS);

/// During training, coordinates are rounded to bytes: more landmarks improve accuracy more than
/// higher precision does.
const BYTE_FRACTION_BITS: u32 = 7;

/// A landmark with a smaller residual would add only rounding error.
const MIN_RESIDUAL: i32 = ONE >> 9;

/// Landmark weights are shifted right by this many bits, since they can far exceed coordinate
/// weights.
const WEIGHT_SHIFT: u32 = 6;

/// The number of row pairs that estimate the mean squared distance.
const DISTANCE_SAMPLE_PAIRS: usize = 2048;

/// The kernel's γ, with 16 fractional bits.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Gamma(u32);

impl Gamma {
    /// The inverse of the points' total variance, which is half of the mean squared distance.
    fn new(sample: &EncodedSample) -> Gamma {
        let point = |index: usize| {
            sample.dataset.points.get(sample.rows[index % sample.rows.len()].row.into())
        };
        let pairs = sample.rows.len().min(DISTANCE_SAMPLE_PAIRS);
        let sum: u64 = (0..pairs)
            .map(|index| u64::from(point(index).squared_distance(point(index + 1), u32::MAX)))
            .sum();
        Gamma((((2 * pairs as u64) << 32) / sum.max(1)).min(u32::MAX.into()) as u32)
    }

    #[inline]
    fn evaluate_kernel(self, distance: u32) -> i32 {
        let exponent = (u64::from(distance) * u64::from(self.0)) >> 16;
        (exp_negative(exponent.min(u32::MAX.into()) as u32) >> 2) as i32
    }
}

/// The partial Cholesky factor of the kernel matrix, used during training.
struct CholeskyFactor<'a> {
    gamma: Gamma,
    points: &'a PointMatrix,
    landmarks: Vec<u16>,
    /// The lower triangle, row by row: each landmark's own coordinates.
    triangle: Vec<i16>,
}

impl<'a> CholeskyFactor<'a> {
    fn new(sample: &mut EncodedSample<'a>, max_landmarks: usize) -> CholeskyFactor<'a> {
        let landmarks = Vec::with_capacity(max_landmarks);
        let triangle = Vec::with_capacity(max_landmarks * (max_landmarks + 1) / 2);
        let mut factor = CholeskyFactor {
            gamma: Gamma::new(sample),
            points: &sample.dataset.points,
            landmarks,
            triangle,
        };
        let mut coordinates = vec![0; max_landmarks];
        for (sampled, remaining_rows) in zip(&sample.rows, (1..=sample.rows.len()).rev()) {
            let landmark_count = factor.landmarks.len();
            if landmark_count == max_landmarks {
                break;
            }
            let projection = &mut coordinates[..landmark_count];
            factor.project_row(sampled.row, projection);
            let residual = projection
                .iter()
                .fold(ONE - 1, |remaining, &x| remaining.saturating_sub(i32::from(x).pow(2)));
            let mut sample_acceptance = || (sample.rng.next_below(ONE as u32) as i32) < residual;
            let is_selected = remaining_rows <= max_landmarks - landmark_count
                || (0..2).all(|_| sample_acceptance());
            if is_selected && residual >= MIN_RESIDUAL {
                factor.landmarks.push(sampled.row);
                factor.triangle.extend_from_slice(projection);
                factor.triangle.push(residual.isqrt() as i16);
            }
        }
        factor
    }

    fn get_row(&self, landmark: usize) -> &[i16] {
        &self.triangle[landmark * (landmark + 1) / 2..][..=landmark]
    }

    /// Computes the `coordinates` of `row` by forward substitution.
    fn project_row(&self, row: u16, coordinates: &mut [i16]) {
        let point = self.points.get(row.into());
        for (index, &landmark) in self.landmarks.iter().enumerate() {
            let kernel = self.gamma.evaluate_kernel(
                point.squared_distance(self.points.get(landmark.into()), u32::MAX),
            );
            let factor_row = self.get_row(index);
            let residual =
                kernel.saturating_sub(inner_product(&factor_row[..index], &coordinates[..index]));
            coordinates[index] = (residual / i32::from(factor_row[index]))
                .clamp(-i32::from(i16::MAX), i16::MAX.into())
                as i16;
        }
    }

    /// Converts coordinate `weights` to landmark weights, in place.
    fn back_substitute(&self, weights: &mut [i32]) {
        let mut residuals: Vec<i64> = weights
            .iter()
            .map(|&w| i64::from(w) << (FACTOR_FRACTION_BITS - WEIGHT_SHIFT))
            .collect();
        for index in (0..self.landmarks.len()).rev() {
            let factor_row = self.get_row(index);
            let weight = (residuals[index] / i64::from(factor_row[index]))
                .clamp(-i64::from(ONE), ONE.into());
            zip(&mut residuals, factor_row)
                .for_each(|(residual, &x)| *residual -= weight * i64::from(x));
            weights[index] = weight as i32;
        }
    }
}

/// The inner product of two vectors of norm at most 1. This is the hot loop of training.
#[inline]
fn inner_product(a: &[i16], b: &[i16]) -> i32 {
    let add = |sum: i32, (&a, &b): (&i16, &i16)| sum.wrapping_add(i32::from(a) * i32::from(b));
    let (a, a_rest) = a.as_chunks::<8>();
    let (b, b_rest) = b.as_chunks::<8>();
    zip(a, b).fold(zip(a_rest, b_rest).fold(0, add), |sum, (a, b)| zip(a, b).fold(sum, add))
}

#[derive(Serialize, Deserialize)]
pub struct KernelSvm {
    gamma: Gamma,
    landmark_count: usize,
    landmarks: PointMatrix,
    /// For each output: one weight per landmark, then the bias.
    weights: Box<[i32]>,
}

impl KernelSvm {
    /// Uses as many landmarks as fit in `remaining_bytes`, and in `scratch_bytes` during training.
    pub fn fit(
        sample: &mut EncodedSample,
        scratch_bytes: usize,
        remaining_bytes: &mut usize,
    ) -> Option<KernelSvm> {
        let row_count = sample.rows.len();
        let output_count = sample.get_output_count();
        let bytes = |landmark_count| {
            landmark_count * sample.dataset.points.get_point_bytes()
                + 4 * (landmark_count + 1) * output_count
        };
        let fits = |&landmark_count: &usize| {
            bytes(landmark_count) <= *remaining_bytes
                && landmark_count * (row_count + landmark_count + 32) <= scratch_bytes
        };
        let max_landmarks = (2..=row_count.min(MAX_LANDMARKS)).rev().find(fits)?;
        let factor = CholeskyFactor::new(sample, max_landmarks);
        let landmark_count = factor.landmarks.len();
        *remaining_bytes -= landmark_count * factor.points.get_point_bytes()
            + 4 * (landmark_count + 1) * output_count;
        let mut coordinates = Vec::with_capacity(row_count * landmark_count);
        let mut exact = vec![0; landmark_count];
        for sampled in &sample.rows {
            factor.project_row(sampled.row, &mut exact);
            coordinates.extend(exact.iter().map(|&x| {
                (x.saturating_add(1 << (FACTOR_FRACTION_BITS - BYTE_FRACTION_BITS - 1))
                    >> (FACTOR_FRACTION_BITS - BYTE_FRACTION_BITS)) as i8
            }));
        }
        let mut all_weights = Vec::with_capacity((landmark_count + 1) * output_count);
        for class in (0..output_count as u8).map(|output| output + u8::from(output_count == 1)) {
            let get_example = |index: usize| {
                (
                    sample.rows[index].class == class,
                    &coordinates[index * landmark_count..][..landmark_count],
                    empty(),
                )
            };
            let mut weights = run_coordinate_descent::<BYTE_FRACTION_BITS, _, _>(
                row_count,
                landmark_count + 1,
                &mut sample.rng,
                get_example,
            );
            factor.back_substitute(&mut weights[..landmark_count]);
            all_weights.extend(weights);
        }
        let landmarks = factor.points.gather(factor.landmarks.iter().copied());
        Some(KernelSvm {
            gamma: factor.gamma,
            landmark_count,
            landmarks,
            weights: all_weights.into(),
        })
    }

    fn compute_distances(&self, point: FeaturePoint) -> Vec<u32> {
        self.landmarks
            .iter_range(0..self.landmark_count)
            .map(|other| point.squared_distance(other, u32::MAX))
            .collect()
    }

    /// One landmark's contribution to the margin.
    #[inline]
    fn compute_margin_term(weight: i32, kernel: i32) -> i64 {
        (i64::from(weight) * i64::from(kernel)) >> (2 * FACTOR_FRACTION_BITS - WEIGHT_SHIFT)
    }

    pub fn predict_logits(&self, point: FeaturePoint, outputs: &mut [Logit]) {
        let kernels: Vec<i32> = self
            .compute_distances(point)
            .into_iter()
            .map(|d| self.gamma.evaluate_kernel(d))
            .collect();
        for (output, weights) in zip(outputs, self.weights.chunks_exact(self.landmark_count + 1)) {
            let terms = zip(weights, &kernels)
                .map(|(&weight, &kernel)| KernelSvm::compute_margin_term(weight, kernel));
            *output = margin_to_logit(terms.sum::<i64>() + i64::from(weights[self.landmark_count]));
        }
    }

    /// A feature's attribution is the margin lost by replacing it with a typical value: the mean
    /// for a numeric dimension, and for a categorical one, each landmark's mean distance to the
    /// landmarks.
    pub fn explain(
        &self,
        space: &FeatureSpace,
        row: &EncodedRow,
        top_two: TopTwoClasses,
        attributions: &mut FeatureAttributions,
    ) {
        let point = row.get_point();
        let width = self.landmark_count + 1;
        let weight = |index: usize| {
            let signed_outputs = top_two.iter_signed_outputs(self.weights.len() / width);
            signed_outputs.fold(0i32, |sum, (output, sign)| {
                sum.saturating_add(sign * self.weights[output * width + index])
            })
        };
        let distances = self.compute_distances(point);
        let weights = Vec::from_iter((0..self.landmark_count).map(weight));
        let landmarks = || self.landmarks.iter_range(0..self.landmark_count);
        // `substitute` returns the feature's actual term in a landmark's distance, and its
        // replacement.
        let margin = |substitute: &dyn Fn(FeaturePoint) -> (u32, u32)| -> i64 {
            let term = |((&distance, &weight), landmark): ((&u32, &i32), FeaturePoint)| {
                let (actual, replacement) = substitute(landmark);
                KernelSvm::compute_margin_term(
                    weight,
                    self.gamma.evaluate_kernel((distance - actual).saturating_add(replacement)),
                )
            };
            zip(&distances, &weights).zip(landmarks()).map(term).sum()
        };
        let full_margin = margin(&|_| (0, 0));
        for (index, (dimension, &x)) in zip(&space.numeric, point.coordinates).enumerate() {
            let reduced_margin = margin(&|other| {
                (
                    squared_difference(x, other.coordinates[index]),
                    squared_difference(0, other.coordinates[index]),
                )
            });
            attributions.add(
                dimension.feature,
                margin_to_logit(full_margin - reduced_margin),
                dimension.get_tail_codes(x, &row.codes),
            );
        }
        for (index, (dimension, &value)) in zip(&space.categorical, point.categories).enumerate() {
            if dimension.is_explainable(value) {
                let mut category_counts = [0u16; 256];
                let landmark_count = self.landmark_count as u32;
                landmarks()
                    .for_each(|other| category_counts[usize::from(other.categories[index])] += 1);
                let reduced_margin = margin(&|other| {
                    let mismatch_count = landmark_count
                        - u32::from(category_counts[usize::from(other.categories[index])]);
                    (
                        CATEGORY_DISTANCE * u32::from(other.categories[index] != value),
                        CATEGORY_DISTANCE * mismatch_count / landmark_count,
                    )
                });
                attributions.add(
                    dimension.feature,
                    margin_to_logit(full_margin - reduced_margin),
                    [value; 2],
                );
            }
        }
    }
}
