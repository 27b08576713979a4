//! Grows a tree, collapsing each split that does not reduce the training errors.

use super::{C45TreeBuilder, MAX_DEPTH, ROW_WEIGHT, Weight, WeightedCounts};

/// A split is collapsed unless it reduces the training errors by more than this weight.
const MIN_ERROR_REDUCTION: Weight = ROW_WEIGHT / 1000;

impl<C: WeightedCounts> C45TreeBuilder<'_, C> {
    /// Grows the subtree at `node`, and returns its training errors on `rows`.
    pub(super) fn grow_subtree(&mut self, node: usize, rows: C::Rows, depth: usize) -> Weight {
        let (weight, errors) = self.sample.count_classes(rows.clone());
        if !self.search.is_splittable(weight, errors) || depth == MAX_DEPTH {
            return errors;
        }
        let best = self.search.find_best_split(&mut self.sample, rows.clone(), weight);
        let Some((split, branch_count)) = best else { return errors };
        let Some(first_child) = self.add_nodes(branch_count) else { return errors };

        let mut partitioner = self.sample.partition_rows(split, rows);
        let mut child = first_child;
        let mut subtree_errors = 0;
        while let Some((branch, rows)) = self.sample.next_branch(&mut partitioner) {
            self.nodes[child].branch = branch;
            subtree_errors += self.grow_subtree(child, rows, depth + 1);
            child += 1;
        }
        if subtree_errors + MIN_ERROR_REDUCTION < errors {
            self.nodes[node].split = Some(split);
            self.nodes[node].set_children(first_child..child);
        } else {
            self.nodes.truncate(first_child);
        }
        subtree_errors
    }
}
