//! Memory accounting for stored trees.
//!
//! Sizes are constants that are upper bounds on every target, so a model is identical on all
//! targets.

use super::CategoryNames;
use super::tree::{DecisionNode, DecisionTree};
use crate::keys;
use crate::table::RankedTable;
use crate::threshold::ValueGap;
use strongroom_protocol::types::Type;

/// A forest, including the root node of its `CategoryNames`.
const FOREST_BYTES: usize = 1024;
const TREE_BYTES: usize = 112;
const NODE_BYTES: usize = 12;
const COUNT_BYTES: usize = 4;
const KEY_BYTES: usize = 16;
const GAP_BYTES: usize = 32;
/// One entry in a half-full B-tree.
const NAME_BYTES: usize = 80;

const _: () = assert!(size_of::<DecisionTree>() <= TREE_BYTES);
const _: () =
    assert!(size_of::<DecisionNode>() <= NODE_BYTES && size_of::<ValueGap>() <= GAP_BYTES);

/// The element counts of one tree.
#[derive(Clone, Copy)]
pub struct TreeSize {
    pub class_count: usize,
    pub node_count: usize,
    pub cut_count: usize,
    pub category_count: usize,
}

/// The memory budget of each tree that is built from one table. It is independent of the other
/// trees' sizes, so any card can build any tree.
#[derive(Clone, Copy)]
pub struct TreeBudget {
    bytes: usize,
    /// Whether memory is already reserved for the names of all the table's categories.
    are_names_reserved: bool,
    retains_gaps: bool,
}

impl TreeBudget {
    /// `bytes` is the budget of a forest of `total_tree_count` trees, of which `table_tree_count`
    /// are built from `table`. `retains_gaps` is true if thresholds are chosen only after all trees
    /// are built. Returns `None` if `bytes` does not cover the fixed overhead.
    pub fn new(
        bytes: usize,
        [table_tree_count, total_tree_count]: [usize; 2],
        table: &RankedTable,
        retains_gaps: bool,
    ) -> Option<TreeBudget> {
        let bytes = bytes.checked_sub(FOREST_BYTES + total_tree_count * TREE_BYTES)?
            / total_tree_count
            * table_tree_count;
        let texts = table.features.iter().filter(|feature| feature.ty.is_text());
        let keys =
            texts.flat_map(|feature| (0..feature.null_rank).map(|rank| feature.get_key(rank)));
        let name_bytes = keys.fold(0, |sum, key| get_name_bytes(key as i64).saturating_add(sum));
        let are_names_reserved = name_bytes <= bytes / 8;
        let bytes = if are_names_reserved { bytes - name_bytes } else { bytes };
        Some(TreeBudget { bytes: bytes / table_tree_count, are_names_reserved, retains_gaps })
    }

    pub fn to_remaining_budget(self) -> RemainingBudget {
        RemainingBudget { remaining: self, names: CategoryNames::new() }
    }
}

fn get_name_bytes(key: i64) -> usize {
    NAME_BYTES + keys::get_text_len(key)
}

/// The unused part of one tree's budget. The `try_reserve_` methods change nothing on failure.
pub struct RemainingBudget {
    remaining: TreeBudget,
    /// The categories that the tree tests.
    pub names: CategoryNames,
}

impl RemainingBudget {
    pub(crate) fn try_reserve_root(&mut self, class_count: usize) -> Option<TreeSize> {
        let mut size = TreeSize { class_count, node_count: 0, cut_count: 0, category_count: 0 };
        self.try_reserve(&mut size, 1, class_count).then_some(size)
    }

    /// Reserves a threshold and its two child nodes.
    pub(crate) fn try_reserve_cut(&mut self, size: &mut TreeSize) -> bool {
        let is_reserved = self.try_reserve(
            size,
            2,
            KEY_BYTES + if self.remaining.retains_gaps { GAP_BYTES } else { 0 },
        );
        size.cut_count += usize::from(is_reserved);
        is_reserved
    }

    /// Reserves a category's branch, and its name unless that is already reserved.
    pub(crate) fn try_reserve_category(
        &mut self,
        size: &mut TreeSize,
        ty: Type,
        key: i128,
    ) -> bool {
        let new_name = Some(key as i64).filter(|key| ty.is_text() && !self.names.contains_key(key));
        let name_bytes =
            new_name.filter(|_| !self.remaining.are_names_reserved).map_or(0, get_name_bytes);
        let is_reserved = self.try_reserve(size, 1, KEY_BYTES + name_bytes);
        size.category_count += usize::from(is_reserved);
        self.names.extend(new_name.filter(|_| is_reserved).map(|key| (key, None)));
        is_reserved
    }

    fn try_reserve(&mut self, size: &mut TreeSize, node_count: usize, other_bytes: usize) -> bool {
        let bytes = node_count * (NODE_BYTES + size.class_count * COUNT_BYTES) + other_bytes;
        let fits =
            bytes <= self.remaining.bytes && size.node_count + node_count <= usize::from(u16::MAX);
        if fits {
            self.remaining.bytes -= bytes;
            size.node_count += node_count;
        }
        fits
    }
}
