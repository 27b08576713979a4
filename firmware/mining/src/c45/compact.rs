//! Converts the pruned tree to a `DecisionTree`, which is independent of the table and fits a
//! memory budget.

use super::{C45TreeBuilder, RankSplit, WeightedCounts};
use crate::forest::{DecisionTree, RemainingBudget, TreeSize};
use crate::threshold::ValueGap;
use alloc::collections::BinaryHeap;
use core::cmp::Reverse;

impl<C: WeightedCounts> C45TreeBuilder<'_, C> {
    /// Returns the pruned tree, reduced to fit `budget`, or `None` if its root does not fit.
    pub fn compact_tree(&mut self, budget: &mut RemainingBudget) -> Option<DecisionTree> {
        let size = self.retain_heaviest_nodes(budget)?;
        let mut tree = DecisionTree::new(self.sample.get_classes(), size);
        self.copy_subtree(0, self.sample.get_all_rows(), &mut tree, 0);
        Some(tree)
    }

    /// Marks the nodes that fit in `budget`, in order of decreasing weight.
    fn retain_heaviest_nodes(&mut self, budget: &mut RemainingBudget) -> Option<TreeSize> {
        let mut size = budget.try_reserve_root(self.sample.get_classes().len())?;
        // An entry is (weight, node, parent's feature if categorical). A category's branch is
        // reserved when it is popped; both branches of a cut were reserved with their parent.
        let mut queue = BinaryHeap::with_capacity(self.nodes.len());
        queue.push((0, Reverse(0), None));
        while let Some((_, Reverse(node_index), categorical_feature)) = queue.pop() {
            let node = &mut self.nodes[node_index as usize];
            if let Some(feature) =
                categorical_feature.map(|f: u16| &self.table.features[usize::from(f)])
                && !budget.try_reserve_category(&mut size, feature.ty, feature.get_key(node.branch))
            {
                continue;
            }
            node.is_retained = true;
            let categorical_feature = match node.split {
                Some(RankSplit { feature, cut: None }) => Some(feature),
                Some(_) if budget.try_reserve_cut(&mut size) => None,
                _ => {
                    node.make_leaf();
                    continue;
                }
            };
            for child in node.get_child_range() {
                queue.push((self.nodes[child].weight, Reverse(child as u32), categorical_feature));
            }
        }
        Some(size)
    }

    /// Copies the retained subtree at `node` to `target_node` of `tree`.
    fn copy_subtree(
        &mut self,
        node: usize,
        rows: C::Rows,
        tree: &mut DecisionTree,
        target_node: usize,
    ) {
        self.sample.count_classes(rows.clone());
        tree.set_counts(target_node, self.sample.get_class_weights());
        let Some(split) = self.nodes[node].split else { return };
        let feature = &self.table.features[usize::from(split.feature)];
        let mut partitioner = self.sample.partition_rows(split, rows);
        let mut next_child = if split.cut.is_some() {
            let ranks = self.sample.find_adjacent_ranks(&partitioner);
            let (low, high) = ranks.expect("both branches of a cut have rows after pruning");
            tree.add_cut(
                target_node,
                split.feature,
                ValueGap::between_keys(feature.ty, feature.get_key(low), feature.get_key(high)),
            )
        } else {
            let retained = self.nodes[self.nodes[node].get_child_range()]
                .iter()
                .filter(|child| child.is_retained);
            tree.add_categories(
                target_node,
                split.feature,
                retained.map(|child| feature.get_key(child.branch)),
            )
        };
        while let Some((branch, rows)) = self.sample.next_branch(&mut partitioner) {
            if let Some(child) =
                self.find_child(node, branch).filter(|&child| self.nodes[child].is_retained)
            {
                self.copy_subtree(child, rows, tree, next_child);
                next_child += 1;
            }
        }
    }
}
