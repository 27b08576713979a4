//! A stored boosted tree.

use crate::ensemble::attribution::FeatureAttributions;
use crate::ensemble::bins::{CodeRange, FIRST_CODE, NULL_CODE};
use crate::ensemble::logit::Logit;
use alloc::boxed::Box;
use serde::{Deserialize, Serialize};

const NODE_BYTES: usize = 12;

/// The bytes of a single-leaf tree. A split adds `SPLIT_BYTES`, and if categorical `SET_BYTES`.
pub const LEAF_BYTES: usize = 32 + NODE_BYTES;
pub const SPLIT_BYTES: usize = 2 * NODE_BYTES;
pub const SET_BYTES: usize = size_of::<CodeSet>();

const _: () = assert!(size_of::<BoostedNode>() <= NODE_BYTES && size_of::<BoostedTree>() <= 32);

/// A bit for each code.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct CodeSet([u8; 32]);

impl CodeSet {
    pub fn insert(&mut self, code: u8) {
        self.0[usize::from(code / 8)] |= 1 << (code % 8);
    }

    #[inline]
    fn contains(&self, code: u8) -> bool {
        self.0[usize::from(code / 8)] >> (code % 8) & 1 == 1
    }
}

/// Which codes go left.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum BoostedCondition {
    Leaf,
    /// The codes up to `last`, and NULL if `nulls_go_left`.
    Cut {
        last: u8,
        nulls_go_left: bool,
    },
    /// The codes in `BoostedTree::sets` at this index.
    InSet(u8),
}

impl BoostedCondition {
    #[inline(always)]
    pub fn goes_left(self, code: u8, sets: &[CodeSet]) -> bool {
        match self {
            BoostedCondition::Cut { last, nulls_go_left } => {
                code <= last && (nulls_go_left || code != NULL_CODE)
            }
            BoostedCondition::InSet(set_index) => sets[usize::from(set_index)].contains(code),
            BoostedCondition::Leaf => false,
        }
    }
}

/// Nodes are in preorder, so the left child is the next node.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct BoostedNode {
    /// The logit that the tree adds for a row that ends at this node.
    pub value: Logit,
    pub feature: u16,
    pub condition: BoostedCondition,
    pub right: u8,
}

#[derive(Serialize, Deserialize)]
pub struct BoostedTree {
    pub nodes: Box<[BoostedNode]>,
    pub sets: Box<[CodeSet]>,
}

impl BoostedTree {
    /// Returns the leaf for `codes`. Calls `visit(parent, child, is_left)` for each edge of the
    /// path.
    #[inline(always)]
    fn find_leaf(
        &self,
        codes: &[u8],
        mut visit: impl FnMut(&BoostedNode, &BoostedNode, bool),
    ) -> &BoostedNode {
        let mut index = 0;
        let mut node = &self.nodes[0];
        while !matches!(node.condition, BoostedCondition::Leaf) {
            let is_left = node.condition.goes_left(codes[usize::from(node.feature)], &self.sets);
            index = if is_left { index + 1 } else { node.right.into() };
            visit(node, &self.nodes[index], is_left);
            node = &self.nodes[index];
        }
        node
    }

    #[inline]
    pub fn predict_value(&self, codes: &[u8]) -> Logit {
        self.find_leaf(codes, |_, _, _| {}).value
    }

    /// Attributes each edge's change in value, times `sign`, to the feature that was tested.
    pub fn explain(&self, codes: &[u8], sign: i32, attributions: &mut FeatureAttributions) {
        self.find_leaf(codes, |node, child, is_left| {
            let code_range: CodeRange = match node.condition {
                BoostedCondition::Cut { last, .. } if !is_left => [last.saturating_add(1), u8::MAX],
                BoostedCondition::Cut { last, .. } => [FIRST_CODE, last],
                _ => [FIRST_CODE, u8::MAX],
            };
            attributions.add(node.feature, sign * (child.value - node.value), code_range);
        });
    }
}
