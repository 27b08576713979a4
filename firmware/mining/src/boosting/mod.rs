//! Gradient-boosted trees for the logistic loss, with Newton steps on histograms of codes.

mod grow;
mod split;
mod tree;

pub use grow::CODE_BYTES;

use crate::ensemble::attribution::{FeatureAttributions, TopTwoClasses};
use crate::ensemble::logit::{Logit, Softmax, exp_negative, ln, logistic};
use crate::ensemble::sample::EncodedSample;
use crate::fixed::multiply_high;
use alloc::boxed::Box;
use alloc::vec;
use alloc::vec::Vec;
use core::iter::zip;
use core::ops::Range;
use grow::BoostedTreeBuilder;
use serde::{Deserialize, Serialize};
use tree::{BoostedTree, LEAF_BYTES};

/// A sample's weights are scaled to this sum, so that no gradient sum overflows.
const TOTAL_WEIGHT: u64 = 1 << 30;

#[derive(Serialize, Deserialize)]
pub struct BoostedTrees {
    /// Each output's logit before the first round.
    initial_logits: Box<[Logit]>,
    /// Indexed by `round * output_count + output`.
    trees: Vec<BoostedTree>,
}

pub struct BoostingParameters<'a> {
    pub rounds: u16,
    pub min_leaf: u32,
    /// The weight of each table row, or `None` for uniform weights.
    pub weights: Option<&'a [u32]>,
    /// Bytes for the rows' logits.
    pub scratch_bytes: usize,
}

impl BoostedTrees {
    /// Subtracts the model's size from `remaining_bytes`. Returns `None` if even single-leaf trees
    /// do not fit.
    pub fn fit(
        sample: &mut EncodedSample,
        parameters: &BoostingParameters,
        remaining_bytes: &mut usize,
    ) -> Option<BoostedTrees> {
        let output_count = sample.get_output_count();
        let tree_count = usize::from(parameters.rounds) * output_count;
        *remaining_bytes =
            remaining_bytes.checked_sub(4 * output_count + tree_count * LEAF_BYTES)?;
        let max_rows = parameters.scratch_bytes / (4 * output_count);
        if max_rows == 0 {
            return None;
        }
        sample.rows.truncate(max_rows);
        let weights = normalize_weights(sample, parameters.weights);
        let mut totals = vec![1; sample.classes.len()];
        zip(&sample.rows, &weights)
            .for_each(|(sampled, weight)| totals[usize::from(sampled.class)] += weight);
        let initial_logits: Box<[Logit]> = match totals[..] {
            [first, second] => [ln(second) - ln(first)].into(),
            _ => totals.into_iter().map(ln).collect(),
        };
        let mut logits = initial_logits.repeat(sample.rows.len());
        let mut builder = BoostedTreeBuilder::new(
            sample,
            parameters.min_leaf,
            compute_effective_row_weight(&weights),
        );
        let mut trees = Vec::with_capacity(tree_count);
        let mut softmaxes = Vec::with_capacity(if output_count > 1 { weights.len() } else { 0 });
        for _ in 0..parameters.rounds {
            softmaxes.clear();
            if output_count > 1 {
                softmaxes.extend(logits.chunks_exact(output_count).map(Softmax::new));
            }
            for output in 0..output_count {
                let class = output as u8 + u8::from(output_count == 1);
                let gradients =
                    zip(&sample.rows, &weights).enumerate().map(|(index, (sampled, &weight))| {
                        let logit = logits[index * output_count + output];
                        let probability = softmaxes.get(index).map_or_else(
                            || logistic(logit),
                            |softmax| softmax.get_probability(logit),
                        );
                        let expected = multiply_high(weight, probability);
                        let observed = if sampled.class == class { weight } else { 0 };
                        (observed as i32 - expected as i32, multiply_high(expected, !probability))
                    });
                builder.set_gradients(gradients);
                let tree_bytes = *remaining_bytes / (tree_count - trees.len());
                let (tree, unused_bytes) = builder.build_tree(tree_bytes, &mut |index, value| {
                    logits[index * output_count + output] += value
                });
                *remaining_bytes -= tree_bytes - unused_bytes;
                trees.push(tree);
            }
        }
        Some(BoostedTrees { initial_logits, trees })
    }

    /// Adds the trees of `rounds` to `outputs`, which holds the logits of the preceding rounds.
    pub fn predict_logits(&self, codes: &[u8], rounds: Range<u16>, outputs: &mut [Logit]) {
        if rounds.start == 0 {
            outputs.copy_from_slice(&self.initial_logits);
        }
        let trees_by_round = self.trees.chunks_exact(outputs.len());
        for trees in trees_by_round.take(rounds.end.into()).skip(rounds.start.into()) {
            zip(&mut *outputs, trees)
                .for_each(|(output, tree)| *output += tree.predict_value(codes));
        }
    }

    pub fn explain(
        &self,
        codes: &[u8],
        top_two: TopTwoClasses,
        attributions: &mut FeatureAttributions,
    ) {
        for (output, sign) in top_two.iter_signed_outputs(self.initial_logits.len()) {
            let trees = self.trees.iter().skip(output).step_by(self.initial_logits.len());
            trees.for_each(|tree| tree.explain(codes, sign, attributions));
        }
    }
}

/// The weights of a sample's rows, scaled to [`TOTAL_WEIGHT`].
fn normalize_weights(sample: &EncodedSample, by_row: Option<&[u32]>) -> Vec<u32> {
    let raw_weights = || {
        sample
            .rows
            .iter()
            .map(|sampled| by_row.map_or(1, |weights| u64::from(weights[usize::from(sampled.row)])))
    };
    let total = raw_weights().sum::<u64>().max(1);
    raw_weights().map(|weight| (weight * TOTAL_WEIGHT / total) as u32).collect()
}

/// Returns `TOTAL_WEIGHT` divided by the effective sample size: the number of uniform weights that
/// have the same entropy as `weights`.
fn compute_effective_row_weight(weights: &[u32]) -> u32 {
    let logs: u64 =
        weights.iter().map(|&weight| u64::from(weight) * ln(weight.max(1)) as u64).sum();
    let entropy = (ln(TOTAL_WEIGHT as u32) as u32).saturating_sub((logs / TOTAL_WEIGHT) as u32);
    multiply_high(TOTAL_WEIGHT as u32, exp_negative(entropy)).max(1)
}
