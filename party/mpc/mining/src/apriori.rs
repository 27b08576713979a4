//! Apriori (Agrawal and Srikant, 1994), for a caller that has no baskets but can test whether an
//! itemset is frequent.

use crate::create_unbounded_config;
use std::iter::zip;
use strongroom_mining::TrainedModel;
use strongroom_mining::internals::{
    FrequentPatterns, ItemDictionary, PatternBudget, PatternModel, PatternStep, PatternTrie, ROOT,
};
use strongroom_protocol::column::Column;
use strongroom_protocol::patterns::PatternMiningConfig;
use strongroom_protocol::types::Field;

/// The frequent itemsets found so far, level by level. An itemset is its item codes, ascending.
pub struct AprioriLevels {
    config: PatternMiningConfig,
    budget: PatternBudget,
    trie: PatternTrie,
    item_count: u32,
    /// The number of completed levels.
    length: usize,
    /// The frequent itemsets of `length` items, sorted, each with its parent node in `trie`.
    last_level: Vec<(u32, Vec<u32>)>,
}

fn to_steps(itemset: &[u32]) -> Vec<PatternStep> {
    let step = |(index, &code)| {
        if index == 0 {
            PatternStep::sequence_extension(code)
        } else {
            PatternStep::itemset_extension(code)
        }
    };
    itemset.iter().enumerate().map(step).collect()
}

impl AprioriLevels {
    /// Starts a search over the item codes `0..item_count`. `config` must have passed
    /// `PatternMiningConfig::validate` for `fields`.
    pub fn new(config: &PatternMiningConfig, fields: &[Field], item_count: u32) -> AprioriLevels {
        let budget = PatternBudget::new(config, create_unbounded_config(fields));
        let trie = PatternTrie::new(0, 1);
        let last_level = Vec::new();
        AprioriLevels { config: *config, budget, trie, item_count, length: 0, last_level }
    }

    /// Yields, in sorted order, the itemsets of the next length whose subsets are all frequent.
    pub fn generate_candidates(&self) -> impl Iterator<Item = Vec<u32>> {
        let singles = (0..self.item_count).filter(|_| self.length == 0).map(|item| [item].into());
        let last_level =
            if self.length < self.budget.max_length { &self.last_level[..] } else { &[] };
        let pairs = last_level.chunk_by(|a, b| a.0 == b.0).flat_map(|siblings| {
            siblings.iter().enumerate().flat_map(|(index, (_, start))| {
                siblings[index + 1..].iter().map(|(_, end)| [start, &end[end.len() - 1..]].concat())
            })
        });
        singles.chain(pairs.filter(|itemset| {
            let path = to_steps(itemset);
            (0..path.len() - 2)
                .all(|omitted_index| self.trie.find_subpattern(&path, omitted_index).is_ok())
        }))
    }

    /// Completes a level with the candidates that are `frequent`, in the order of generation.
    pub fn add_level(&mut self, frequent: impl IntoIterator<Item = Vec<u32>>) {
        self.last_level.clear();
        for itemset in frequent {
            let path = to_steps(&itemset);
            let parent = self.trie.find_subpattern(&path, self.length).unwrap_or(ROOT);
            self.trie.add_node(parent, path[self.length], 0);
            self.last_level.push((parent, itemset));
        }
        self.length += 1;
    }

    /// `supports` yields the basket count, then each itemset's support in the order of insertion.
    /// `items` holds the value of each item code that occurs in a frequent itemset.
    pub fn finish(self, items: Column, supports: impl IntoIterator<Item = u32>) -> TrainedModel {
        let AprioriLevels { config, budget, mut trie, .. } = self;
        zip(&mut trie.nodes, supports).for_each(|(node, support)| node.support = support);
        let patterns = FrequentPatterns { items: ItemDictionary::new(items), trie };
        TrainedModel::Patterns(PatternModel::new(config, budget, Ok(patterns)))
    }
}
