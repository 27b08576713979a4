//! A linear SVM: one weight per numeric dimension, one per category, and a bias.

use super::descent::{dot_product, run_coordinate_descent};
use super::margin_to_logit;
use crate::ensemble::EncodedRow;
use crate::ensemble::attribution::{FeatureAttributions, TopTwoClasses};
use crate::ensemble::feature_space::{COORDINATE_FRACTION_BITS, FeaturePoint, FeatureSpace};
use crate::ensemble::logit::Logit;
use crate::ensemble::sample::EncodedSample;
use alloc::boxed::Box;
use alloc::vec;
use alloc::vec::Vec;
use core::iter::zip;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct LinearSvm {
    width: usize,
    /// `width` weights for each output.
    weights: Box<[i32]>,
}

/// Yields the weight index of each of the categories of `point`.
#[inline]
fn iter_one_hot_indices<'a>(
    space: &'a FeatureSpace,
    point: FeaturePoint<'a>,
) -> impl Iterator<Item = usize> + Clone {
    zip(&space.categorical, point.categories).scan(
        space.numeric.len(),
        |start, (dimension, &value)| {
            Some(
                core::mem::replace(start, *start + usize::from(dimension.cardinality))
                    + usize::from(value),
            )
        },
    )
}

impl LinearSvm {
    /// Subtracts the model's size from `remaining_bytes`, or returns `None` if it does not fit.
    pub fn fit(sample: &mut EncodedSample, remaining_bytes: &mut usize) -> Option<LinearSvm> {
        let output_count = sample.get_output_count();
        let space = &sample.encoding.space;
        let EncodedSample { dataset, rows, rng, .. } = sample;
        let width = space.numeric.len()
            + space
                .categorical
                .iter()
                .map(|dimension| usize::from(dimension.cardinality))
                .sum::<usize>()
            + 1;
        *remaining_bytes = remaining_bytes.checked_sub(4 * width * output_count)?;
        let point = |index: usize| dataset.points.get(rows[index].row.into());
        let mut all_weights = Vec::with_capacity(width * output_count);
        for class in (0..output_count as u8).map(|output| output + u8::from(output_count == 1)) {
            let get_example = |index: usize| {
                (
                    rows[index].class == class,
                    &point(index).coordinates[..space.numeric.len()],
                    iter_one_hot_indices(space, point(index)),
                )
            };
            let mut weights = run_coordinate_descent::<COORDINATE_FRACTION_BITS, _, _>(
                rows.len(),
                width,
                rng,
                get_example,
            );
            // Move each categorical dimension's mean weight to the bias, so that a weight is its
            // category's attribution.
            let mut sums = vec![0; space.categorical.len()];
            let mut start = space.numeric.len();
            for index in 0..rows.len() {
                zip(&mut sums, iter_one_hot_indices(space, point(index)))
                    .for_each(|(sum, weight_index)| *sum += i64::from(weights[weight_index]));
            }
            for (dimension, sum) in zip(&space.categorical, sums) {
                let mean = (sum / rows.len() as i64) as i32;
                let cardinality = usize::from(dimension.cardinality);
                weights[start..][..cardinality]
                    .iter_mut()
                    .for_each(|weight| *weight = weight.saturating_sub(mean));
                weights[width - 1] = weights[width - 1].saturating_add(mean);
                start += cardinality;
            }
            all_weights.extend(weights);
        }
        Some(LinearSvm { width, weights: all_weights.into() })
    }

    pub fn predict_logits(&self, space: &FeatureSpace, point: FeaturePoint, outputs: &mut [Logit]) {
        for (output, weights) in zip(outputs, self.weights.chunks_exact(self.width)) {
            let categorical_terms = iter_one_hot_indices(space, point)
                .chain([self.width - 1])
                .map(|index| i64::from(weights[index]));
            *output = margin_to_logit(
                dot_product::<COORDINATE_FRACTION_BITS>(
                    &weights[..space.numeric.len()],
                    point.coordinates,
                ) + categorical_terms.sum::<i64>(),
            );
        }
    }

    pub fn explain(
        &self,
        space: &FeatureSpace,
        row: &EncodedRow,
        top_two: TopTwoClasses,
        attributions: &mut FeatureAttributions,
    ) {
        let point = row.get_point();
        let output_count = self.weights.len() / self.width;
        let weight = |index: usize| -> i64 {
            let signed = |(output, sign): (usize, i32)| {
                i64::from(self.weights[output * self.width + index]) * i64::from(sign)
            };
            top_two.iter_signed_outputs(output_count).map(signed).sum()
        };
        for (index, (dimension, &x)) in zip(&space.numeric, point.coordinates).enumerate() {
            attributions.add(
                dimension.feature,
                margin_to_logit((weight(index) * i64::from(x)) >> COORDINATE_FRACTION_BITS),
                dimension.get_tail_codes(x, &row.codes),
            );
        }
        for ((dimension, &value), index) in
            zip(&space.categorical, point.categories).zip(iter_one_hot_indices(space, point))
        {
            if dimension.is_explainable(value) {
                attributions.add(dimension.feature, margin_to_logit(weight(index)), [value; 2]);
            }
        }
    }
}
