//! A stored decision tree and its traversal.

use super::condition::FeatureCondition;
use super::row::{COARSE_NULL, ForestRow, to_coarse_cut};
use super::{TreeSize, argmax};
use crate::c45::Weight;
use crate::fixed::{Divisor, multiply_high};
use crate::threshold::{SplitThreshold, ValueGap};
use alloc::boxed::Box;
use alloc::vec;
use alloc::vec::Vec;
use core::iter::zip;
use core::ops::Range;
use serde::{Deserialize, Serialize};

use strongroom_protocol::types::Type;

/// Probability 1 in fixed point.
const PROBABILITY_ONE: u32 = 1 << 30;

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
enum SplitCondition {
    Cut,
    /// As `Cut`, for a threshold that is written with a half unit.
    HalfCut,
    Categories,
    #[default]
    Leaf,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct DecisionNode {
    split: SplitCondition,
    /// The majority class.
    class: u8,
    feature: u16,
    first_child: u16,
    /// The index in `keys` of the threshold, or of the first category.
    key_index: u16,
    /// The threshold's coarse form, or the number of categories.
    detail: i32,
}

#[derive(Serialize, Deserialize)]
pub struct DecisionTree {
    /// The 0-based round that built the tree. A round with an empty sample builds none.
    pub round: u16,
    /// The root comes first, and siblings are adjacent.
    nodes: Vec<DecisionNode>,
    /// The classes in the tree's sample.
    classes: Box<[u8]>,
    /// Training weight, indexed by `node * classes.len() + class_index`.
    counts: Box<[Weight]>,
    keys: Vec<i128>,
    /// A gap for each cut, in the order of their keys, until thresholds are chosen.
    gaps: Vec<ValueGap>,
}

/// Construction.
impl DecisionTree {
    /// Creates a tree of one leaf, with capacity for `size`.
    pub(crate) fn new(classes: &[u8], size: TreeSize) -> DecisionTree {
        let mut nodes = Vec::with_capacity(size.node_count);
        nodes.push(DecisionNode::default());
        DecisionTree {
            round: 0,
            nodes,
            classes: classes.into(),
            counts: vec![0; size.node_count * classes.len()].into(),
            keys: Vec::with_capacity(size.cut_count + size.category_count),
            gaps: Vec::with_capacity(size.cut_count),
        }
    }

    pub(crate) fn set_counts(&mut self, node: usize, counts: &[Weight]) {
        self.counts[node * counts.len()..][..counts.len()].copy_from_slice(counts);
        self.nodes[node].class = self.classes[argmax(counts)];
    }

    /// Splits the leaf `node` within `gap`, and returns the index of the first of its two children.
    pub(crate) fn add_cut(&mut self, node: usize, feature: u16, gap: ValueGap) -> usize {
        let first = self.add_children(node, SplitCondition::Cut, feature, 2);
        // Until the threshold is chosen, its key is an index into `gaps`.
        self.keys.push(self.gaps.len() as i128);
        self.gaps.push(gap);
        first
    }

    /// Adds a child to the leaf `node` for each of the ascending `keys`. Returns the first's index.
    pub(crate) fn add_categories(
        &mut self,
        node: usize,
        feature: u16,
        keys: impl Iterator<Item = i128> + Clone,
    ) -> usize {
        let count = keys.clone().count();
        let split = if count == 0 { SplitCondition::Leaf } else { SplitCondition::Categories };
        let first = self.add_children(node, split, feature, count);
        self.keys.extend(keys);
        first
    }

    fn add_children(
        &mut self,
        node: usize,
        split: SplitCondition,
        feature: u16,
        count: usize,
    ) -> usize {
        let first = self.nodes.len();
        let key_index = self.keys.len() as u16;
        let class = self.get_class(node);
        let first_child = first as u16;
        let detail = count as i32;
        self.nodes[node] = DecisionNode { split, class, feature, first_child, key_index, detail };
        self.nodes.resize(first + count, DecisionNode::default());
        first
    }

    /// Yields the feature index and gap of each cut that has no threshold yet.
    pub(crate) fn iter_gaps(&self) -> impl Iterator<Item = (usize, ValueGap)> {
        let cuts = self.nodes.iter().filter(|node| node.split == SplitCondition::Cut);
        cuts.map(|node| {
            (node.feature.into(), self.gaps[self.keys[usize::from(node.key_index)] as usize])
        })
    }

    /// Chooses every threshold, avoiding values for which `is_data_value(feature, value)` is true,
    /// so that no threshold discloses a training value. A node whose gap has no such threshold
    /// becomes a leaf.
    pub fn choose_thresholds(
        &mut self,
        types: &[Type],
        is_data_value: impl Fn(usize, i128) -> bool,
    ) {
        let gaps = core::mem::take(&mut self.gaps);
        for node in self.nodes.iter_mut().filter(|node| node.split == SplitCondition::Cut) {
            let feature = usize::from(node.feature);
            let key = &mut self.keys[usize::from(node.key_index)];
            let ty = types[feature];
            match gaps[*key as usize].choose_threshold(ty, |value| is_data_value(feature, value)) {
                Some(SplitThreshold { cut, is_half_unit }) => {
                    node.split =
                        if is_half_unit { SplitCondition::HalfCut } else { SplitCondition::Cut };
                    *key = cut;
                    node.detail = to_coarse_cut(ty, cut);
                }
                None => node.split = SplitCondition::Leaf,
            }
        }
    }
}

/// Traversal.
impl DecisionTree {
    pub(super) fn get_node_count(&self) -> usize {
        self.nodes.len()
    }

    pub(super) fn get_child_range(&self, node: usize) -> Range<usize> {
        let DecisionNode { split, first_child, detail, .. } = self.nodes[node];
        let count = match split {
            SplitCondition::Leaf => 0,
            SplitCondition::Cut | SplitCondition::HalfCut => 2,
            SplitCondition::Categories => detail as usize,
        };
        usize::from(first_child)..usize::from(first_child) + count
    }

    /// The feature that `node` tests.
    pub(super) fn get_feature(&self, node: usize) -> usize {
        self.nodes[node].feature.into()
    }

    /// The condition on the edge from `node` to `child`.
    pub(super) fn get_condition(&self, node: usize, child: usize) -> FeatureCondition {
        let DecisionNode { split, first_child, key_index: key, .. } = self.nodes[node];
        let key = usize::from(key);
        let branch = child - usize::from(first_child);
        let threshold =
            SplitThreshold { cut: self.keys[key], is_half_unit: split == SplitCondition::HalfCut };
        match split {
            SplitCondition::Categories => FeatureCondition::Equals(self.keys[key + branch]),
            _ if branch == 0 => FeatureCondition::Below(threshold),
            _ => FeatureCondition::AtLeast(threshold),
        }
    }

    pub(super) fn get_class(&self, node: usize) -> u8 {
        self.nodes[node].class
    }

    fn get_class_weights(&self, node: usize) -> &[Weight] {
        &self.counts[node * self.classes.len()..][..self.classes.len()]
    }

    pub(super) fn get_weight(&self, node: usize) -> Weight {
        self.get_class_weights(node).iter().sum()
    }

    pub(super) fn get_class_weight(&self, node: usize, class: u8) -> Weight {
        zip(&self.classes, self.get_class_weights(node))
            .find(|(c, _)| **c == class)
            .map_or(0, |(_, &w)| w)
    }

    /// Returns the child that `row` follows, or `None` at a leaf, for NULL or for an unseen
    /// category.
    #[inline(always)]
    pub(super) fn find_child(&self, node: usize, row: &ForestRow) -> Option<usize> {
        let node = &self.nodes[node];
        let feature = usize::from(node.feature);
        let first = usize::from(node.first_child);
        let value = row.get_coarse(feature);
        if matches!(node.split, SplitCondition::Cut | SplitCondition::HalfCut) {
            if value > node.detail {
                return Some(first + 1);
            } else if value < node.detail {
                return (value != COARSE_NULL).then_some(first);
            }
        } else if node.split == SplitCondition::Leaf || value == COARSE_NULL {
            return None;
        }
        self.find_exact_branch(node, row.exact[feature]).map(|branch| first + branch)
    }

    #[cold]
    fn find_exact_branch(&self, node: &DecisionNode, value: i128) -> Option<usize> {
        let keys = &self.keys[usize::from(node.key_index)..];
        match node.split {
            SplitCondition::Categories => keys[..node.detail as usize].binary_search(&value).ok(),
            _ => Some(usize::from(value >= keys[0])),
        }
    }

    /// Whether `node` tests a feature that is NULL in `row`.
    #[inline]
    pub(super) fn is_split_value_null(&self, node: usize, row: &ForestRow) -> bool {
        self.nodes[node].split != SplitCondition::Leaf
            && row.get_coarse(self.get_feature(node)) == COARSE_NULL
    }

    #[inline]
    fn find_terminal_node(&self, mut node: usize, row: &ForestRow) -> usize {
        while let Some(child) = self.find_child(node, row) {
            node = child;
        }
        node
    }

    /// Returns the most probable class. `probabilities` is a per-class buffer that is all zero
    /// before and after the call.
    #[inline]
    pub(super) fn predict_class(&self, row: &ForestRow, probabilities: &mut [u32]) -> usize {
        let node = self.find_terminal_node(0, row);
        if !self.is_split_value_null(node, row) {
            return self.get_class(node).into();
        }
        self.distribute_probability(
            node,
            row,
            [PROBABILITY_ONE, PROBABILITY_ONE / 2],
            probabilities,
        );
        let class = argmax(probabilities);
        self.classes.iter().for_each(|&class| probabilities[usize::from(class)] = 0);
        class
    }

    /// Adds each class's probability to `probabilities`.
    pub(super) fn add_probabilities(&self, row: &ForestRow, probabilities: &mut [u32]) {
        self.distribute_probability(0, row, [PROBABILITY_ONE, u32::MAX], probabilities);
    }

    /// Distributes `probability` over the classes. At a NULL split value, each branch receives its
    /// fraction of the training weight. Stops and returns true once a class exceeds `stop_above`.
    fn distribute_probability(
        &self,
        start_node: usize,
        row: &ForestRow,
        [probability, stop_above]: [u32; 2],
        probabilities: &mut [u32],
    ) -> bool {
        let node = self.find_terminal_node(start_node, row);
        if !self.is_split_value_null(node, row) {
            let divisor = Divisor::new(self.get_weight(node));
            return zip(&self.classes, self.get_class_weights(node)).any(|(&class, &count)| {
                probabilities[usize::from(class)] +=
                    multiply_high(probability, divisor.compute_fraction(count));
                probabilities[usize::from(class)] > stop_above
            });
        }
        let mut visit_child = |child, weight, divisor: Divisor| {
            self.distribute_probability(
                child,
                row,
                [multiply_high(probability, divisor.compute_fraction(weight)), stop_above],
                probabilities,
            )
        };
        let mut children = self.get_child_range(node);
        if children.len() == 2 {
            // Visit the heavier child first: it is more likely to exceed `stop_above`.
            let [first, second] =
                [children.start, children.start + 1].map(|child| (child, self.get_weight(child)));
            let [(heavy, heavy_weight), (light, light_weight)] =
                if first.1 < second.1 { [second, first] } else { [first, second] };
            let divisor = Divisor::new(heavy_weight + light_weight);
            return visit_child(heavy, heavy_weight, divisor)
                || visit_child(light, light_weight, divisor);
        }
        let divisor = Divisor::new(children.clone().map(|child| self.get_weight(child)).sum());
        children.any(|child| visit_child(child, self.get_weight(child), divisor))
    }
}
