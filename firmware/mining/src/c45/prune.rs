//! Error-based pruning: replaces a subtree by a leaf or by its largest branch (subtree raising),
//! unless that increases the estimated errors.

use super::pessimistic_error::estimate_errors;
use super::{C45Node, C45TreeBuilder, ROW_WEIGHT, Weight, WeightedCounts};

/// The smaller tree is preferred even if its estimated errors are higher by this weight.
const PRUNING_TOLERANCE: Weight = ROW_WEIGHT / 10;

impl<C: WeightedCounts> C45TreeBuilder<'_, C> {
    /// Prunes the subtree at `node`, and returns the estimated errors of the result.
    pub fn prune_subtree(&mut self, node: usize, rows: C::Rows) -> Weight {
        let (weight, errors) = self.sample.count_classes(rows.clone());
        self.nodes[node].weight = weight;
        let leaf_errors = estimate_errors(weight, errors);
        while let Some(split) = self.nodes[node].split {
            let mut partitioner = self.sample.partition_rows(split, rows.clone());
            if split.cut.is_none() {
                self.add_new_categories(node, &partitioner);
            }
            let mut subtree_errors = 0;
            while let Some((branch, rows)) = self.sample.next_branch(&mut partitioner) {
                subtree_errors += match self.find_child(node, branch) {
                    Some(child) => self.prune_subtree(child, rows),
                    None => self.estimate_subtree_errors(None, rows),
                };
            }
            let children = self.nodes[node].get_child_range();
            let largest = children.max_by_key(|&child| self.nodes[child].weight).unwrap_or(node);
            let raised_errors = match self.nodes[largest].split {
                Some(_) => self.estimate_subtree_errors(Some(largest), rows.clone()),
                None => leaf_errors,
            };
            if leaf_errors <= subtree_errors.min(raised_errors) + PRUNING_TOLERANCE {
                self.nodes[node].make_leaf();
            } else if raised_errors <= subtree_errors + PRUNING_TOLERANCE {
                let branch = self.nodes[node].branch;
                self.nodes[node] = C45Node { branch, weight, ..self.nodes[largest] };
            } else {
                return subtree_errors;
            }
        }
        leaf_errors
    }

    /// The estimated errors of the subtree at `node` on `rows`. `None` means a new leaf.
    fn estimate_subtree_errors(&mut self, node: Option<usize>, rows: C::Rows) -> Weight {
        let Some((node, split)) = node.and_then(|node| Some((node, self.nodes[node].split?)))
        else {
            let (weight, errors) = self.sample.count_classes(rows);
            return estimate_errors(weight, errors);
        };
        let mut partitioner = self.sample.partition_rows(split, rows);
        let mut errors = 0;
        while let Some((branch, rows)) = self.sample.next_branch(&mut partitioner) {
            errors += self.estimate_subtree_errors(self.find_child(node, branch), rows);
        }
        errors
    }

    /// Adds a leaf for each category that has no branch. A raised subtree can receive such rows.
    fn add_new_categories(&mut self, node: usize, partitioner: &C::Partitioner) {
        let count = self.sample.get_remaining_branches(partitioner).count();
        if count == usize::from(self.nodes[node].child_count) {
            return;
        }
        let Some(first) = self.add_nodes(count) else { return };
        for (child, branch) in (first..).zip(self.sample.get_remaining_branches(partitioner)) {
            let leaf = C45Node { branch, ..C45Node::default() };
            self.nodes[child] = self.find_child(node, branch).map_or(leaf, |old| self.nodes[old]);
        }
        self.nodes[node].set_children(first..first + count);
    }
}
