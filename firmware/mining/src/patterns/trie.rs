//! A trie of patterns: each node extends its parent's pattern by one step.

use super::index::{EntryHashIndex, hash_pair};
use alloc::vec::Vec;
use serde::{Deserialize, Serialize};

/// The empty pattern.
pub const ROOT: u32 = 0;

/// An item's code, and a low bit that marks the start of an element. Codes ascend in an element.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PatternStep(pub u32);

impl PatternStep {
    /// Adds an item to the last element.
    #[inline]
    pub fn itemset_extension(code: u32) -> PatternStep {
        PatternStep(code << 1)
    }

    /// Adds an element of one item.
    #[inline]
    pub fn sequence_extension(code: u32) -> PatternStep {
        PatternStep(code << 1 | 1)
    }

    #[inline]
    pub(crate) fn get_code(self) -> u32 {
        self.0 >> 1
    }

    #[inline]
    pub(crate) fn is_element_start(self) -> bool {
        self.0 & 1 == 1
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct PatternNode {
    parent: u32,
    step: PatternStep,
    pub support: u32,
}

/// A pattern is identified by its index in `nodes`, which is greater than its parent's.
#[derive(Serialize, Deserialize)]
pub struct PatternTrie {
    pub nodes: Vec<PatternNode>,
    index: EntryHashIndex,
}

fn hash_node(node: PatternNode) -> u32 {
    hash_pair(node.parent, node.step.0)
}

impl PatternTrie {
    pub fn new(sequence_count: u32, capacity: usize) -> PatternTrie {
        let mut trie = PatternTrie {
            nodes: Vec::with_capacity(capacity.max(1)),
            index: EntryHashIndex::new(),
        };
        trie.add_node(u32::MAX, PatternStep(0), sequence_count);
        trie
    }

    #[inline]
    pub(crate) fn get_support(&self, node: u32) -> u32 {
        self.nodes[node as usize].support
    }

    #[inline]
    pub(crate) fn find_child(&self, parent: u32, step: PatternStep) -> Option<u32> {
        let is_match =
            |index: usize| self.nodes[index].parent == parent && self.nodes[index].step == step;
        self.index.find(hash_pair(parent, step.0), is_match)
    }

    /// Adds a child of `parent` and returns its index. The caller enforces the pattern limit.
    pub fn add_node(&mut self, parent: u32, step: PatternStep, support: u32) -> u32 {
        self.nodes.push(PatternNode { parent, step, support });
        self.index
            .push(self.nodes.len(), self.nodes.capacity(), &|index| hash_node(self.nodes[index]));
        self.nodes.len() as u32 - 1
    }

    pub(crate) fn read_path(&self, mut node: u32, path: &mut Vec<PatternStep>) {
        path.clear();
        while node != ROOT {
            let PatternNode { parent, step, .. } = self.nodes[node as usize];
            path.push(step);
            node = parent;
        }
        path.reverse();
    }

    /// Returns the node of `path` without the item at `omitted_index`. If that is absent, the error
    /// holds the node of its longest prefix in the trie.
    pub fn find_subpattern(&self, path: &[PatternStep], omitted_index: usize) -> Result<u32, u32> {
        let mut node = ROOT;
        for (index, &step) in path.iter().enumerate().filter(|&(index, _)| index != omitted_index) {
            let inherits_element_start =
                index == omitted_index + 1 && path[omitted_index].is_element_start();
            let step = if inherits_element_start {
                PatternStep::sequence_extension(step.get_code())
            } else {
                step
            };
            node = self.find_child(node, step).ok_or(node)?;
        }
        Ok(node)
    }

    /// Retains the patterns that reach `min_support`, and shrinks the allocations to fit.
    pub(crate) fn prune_infrequent(&mut self, min_support: u32) {
        self.index = EntryHashIndex::new();
        // Each node's new index, or `u32::MAX` if it is removed.
        let mut new_indices = Vec::with_capacity(self.nodes.len());
        let mut retained_count = 0;
        self.nodes.retain_mut(|node| {
            node.parent = new_indices.get(node.parent as usize).copied().unwrap_or(u32::MAX);
            let is_retained =
                new_indices.is_empty() || (node.support >= min_support && node.parent != u32::MAX);
            new_indices.push(if is_retained { retained_count } else { u32::MAX });
            retained_count += u32::from(is_retained);
            is_retained
        });
        drop(new_indices);
        self.nodes = self.nodes.to_vec();
        self.index
            .rebuild(self.nodes.len(), self.nodes.len(), &|index| hash_node(self.nodes[index]));
    }
}
