//! Explains a forest's prediction by the conditions that contributed most.
//!
//! Each edge of a row's path changes the predicted class's fraction of the training rows. The
//! change is attributed to the feature tested. The features with the largest attribution each
//! contribute the condition of their best edge.

use super::{DecisionTree, Forest, ForestRow};
use alloc::string::String;
use alloc::vec;
use alloc::vec::Vec;
use core::cmp::Reverse;
use strongroom_protocol::model::REASONS_CHARS;
use strongroom_protocol::text;
use strongroom_protocol::types::Field;

const MAX_REASONS: usize = 3;

/// Appends up to `MAX_REASONS` reasons from `write_next`, joined by " and ". Skips a reason that is
/// empty or would exceed `REASONS_CHARS`.
pub fn write_reasons(out: &mut String, mut write_next: impl FnMut(&mut String) -> Option<()>) {
    let start = out.len();
    for _ in 0..MAX_REASONS {
        let before = out.len();
        out.push_str(if before > start { " and " } else { "" });
        let reason_start = out.len();
        if write_next(out).is_none() {
            return out.truncate(before);
        }
        if out.len() == reason_start || !text::fits_varchar(&out[start..], REASONS_CHARS) {
            out.truncate(before);
        }
    }
}

#[derive(Clone, Copy, Default)]
struct Attribution {
    total: i32,
    /// The edge with the largest gain.
    best: PathEdge,
}

/// An edge on a row's path, and its change in the predicted class's fraction.
#[derive(Clone, Copy, Default)]
struct PathEdge {
    gain: i32,
    tree_index: usize,
    node: usize,
    child: usize,
}

/// A reusable buffer with one attribution per feature.
pub struct ForestExplainer(Vec<Attribution>);

impl ForestExplainer {
    pub fn new(feature_count: usize) -> ForestExplainer {
        ForestExplainer(vec![Attribution::default(); feature_count])
    }

    /// Appends the reasons why `forest` predicts `class` for `row`.
    pub fn write_explanation(
        &mut self,
        forest: &Forest,
        features: &[Field],
        row: &ForestRow,
        class: u8,
        out: &mut String,
    ) {
        self.0.fill(Attribution::default());
        for (tree_index, tree) in forest.trees.iter().enumerate() {
            self.attribute_path(tree, tree_index, row, class);
        }
        write_reasons(out, |out| {
            let attributions =
                self.0.iter_mut().zip(features).filter(|(attribution, _)| attribution.total > 0);
            let (attribution, feature) =
                attributions.min_by_key(|(attribution, _)| Reverse(attribution.total))?;
            let PathEdge { tree_index, node, child, .. } = core::mem::take(attribution).best;
            forest.trees[tree_index].get_condition(node, child).write_sql(
                feature,
                &forest.names,
                out,
            );
            Some(())
        });
    }

    /// At a NULL split value, this follows the heaviest branch and attributes nothing.
    fn attribute_path(
        &mut self,
        tree: &DecisionTree,
        tree_index: usize,
        row: &ForestRow,
        class: u8,
    ) {
        let mut node = 0;
        let mut before = compute_class_fraction(tree, 0, class);
        loop {
            let matching_child = tree.find_child(node, row);
            let heaviest_child =
                || tree.get_child_range(node).max_by_key(|&child| tree.get_weight(child));
            let Some(child) = matching_child
                .or_else(|| tree.is_split_value_null(node, row).then(heaviest_child)?)
            else {
                return;
            };
            let after = compute_class_fraction(tree, child, class);
            if matching_child.is_some() {
                let attribution = &mut self.0[tree.get_feature(node)];
                let gain = after - before;
                attribution.total += gain;
                if gain > attribution.best.gain {
                    attribution.best = PathEdge { gain, tree_index, node, child };
                }
            }
            node = child;
            before = after;
        }
    }
}

/// The fraction of the training weight at `node` that is in `class`, in units of 2^-14.
fn compute_class_fraction(tree: &DecisionTree, node: usize, class: u8) -> i32 {
    let node_weight = tree.get_weight(node).max(1);
    let shift = node_weight.leading_zeros();
    ((tree.get_class_weight(node, class) << shift) / (node_weight << shift >> 14)) as i32
}
