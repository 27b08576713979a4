//! Stored decision trees: prediction, rules and explanations.

mod condition;
mod explanation;
mod memory_budget;
mod row;
mod rules;
mod support_counters;
mod tree;

pub use condition::{FeatureCondition, quote_identifier, write_quoted};
pub use explanation::{ForestExplainer, write_reasons};
pub use memory_budget::{RemainingBudget, TreeBudget, TreeSize};
pub use row::ForestRow;
pub use tree::DecisionTree;

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::ops::Range;
use serde::{Deserialize, Serialize};
use strongroom_protocol::model::MAX_CLASSES;

/// The text of each category that a tree tests, by key. `None` until a pass has found it.
pub type CategoryNames = BTreeMap<i64, Option<Box<str>>>;

#[derive(Serialize, Deserialize)]
pub struct Forest {
    pub trees: Vec<DecisionTree>,
    pub names: CategoryNames,
}

impl Forest {
    pub(crate) fn new(tree_count: usize) -> Forest {
        Forest { trees: Vec::with_capacity(tree_count), names: CategoryNames::new() }
    }

    /// Appends the trees of `other`, whose rounds must follow this forest's.
    pub(crate) fn append(&mut self, mut other: Forest) {
        self.trees.reserve_exact(other.trees.len());
        self.trees.append(&mut other.trees);
        self.names.extend(other.names);
    }

    /// Adds the votes of `rounds` to the per-class `scores`, or probabilities if `is_single_tree`.
    pub(crate) fn accumulate_scores(
        &self,
        row: &ForestRow,
        rounds: Range<u16>,
        is_single_tree: bool,
        scores: &mut [u32],
    ) {
        let probabilities = &mut [0; MAX_CLASSES][..scores.len()];
        let find_tree_index = |round| self.trees.partition_point(|tree| tree.round < round);
        for tree in &self.trees[find_tree_index(rounds.start)..find_tree_index(rounds.end)] {
            if is_single_tree {
                tree.add_probabilities(row, scores);
            } else {
                scores[tree.predict_class(row, probabilities)] += 1;
            }
        }
    }
}

/// Returns the index of the first maximum of `counts`.
pub fn argmax<T: Copy + Ord>(counts: &[T]) -> usize {
    (0..counts.len()).rev().max_by_key(|&index| counts[index]).unwrap_or(0)
}
