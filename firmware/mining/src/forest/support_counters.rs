//! The statistics that a forest's rules disclose, and the training rows that support each one.

use super::{DecisionTree, Forest, ForestRow};

/// A set of rows at a node, whose distinct subjects are counted for `min_group`.
#[derive(Clone, Copy)]
pub(super) enum RuleStatistic {
    /// The rows that satisfy every condition on the path to the node.
    Reached,
    /// The rows at a leaf that have the leaf's class.
    Correct,
    /// The rows at a leaf that have another class.
    Misclassified,
}

const STATISTICS_PER_NODE: usize = 3;

impl RuleStatistic {
    /// Returns the index in a `SupportedRuleMask`. `node` is numbered across all trees.
    pub(super) fn to_index(self, node: usize) -> usize {
        node * STATISTICS_PER_NODE + self as usize
    }
}

impl Forest {
    pub(crate) fn count_statistics(&self) -> usize {
        self.trees.iter().map(DecisionTree::get_node_count).sum::<usize>() * STATISTICS_PER_NODE
    }

    /// Yields each tree with the number of nodes in the preceding trees.
    pub(super) fn iter_trees_with_offsets(&self) -> impl Iterator<Item = (usize, &DecisionTree)> {
        self.trees.iter().scan(0, |next_offset, tree| {
            Some((core::mem::replace(next_offset, *next_offset + tree.get_node_count()), tree))
        })
    }

    /// Calls `visit` with the index of each statistic that `row`, labelled `class`, supports. As in
    /// SQL, NULL satisfies no condition.
    pub(crate) fn visit_row_statistics(
        &self,
        row: &ForestRow,
        class: u8,
        mut visit: impl FnMut(usize),
    ) {
        for (node_offset, tree) in self.iter_trees_with_offsets() {
            let mut node = 0;
            while let Some(child) = tree.find_child(node, row) {
                visit(RuleStatistic::Reached.to_index(node_offset + child));
                node = child;
            }
            if tree.get_child_range(node).is_empty() {
                let statistic = if tree.get_class(node) == class {
                    RuleStatistic::Correct
                } else {
                    RuleStatistic::Misclassified
                };
                visit(statistic.to_index(node_offset + node));
            }
        }
    }
}
