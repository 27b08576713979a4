//! Pattern consumers that decide which patterns are retained, counted and extended.

use super::prefix_span::PatternConsumer;
use super::trie::{PatternStep, PatternTrie};
use strongroom_protocol::model::TrainingError;
use strongroom_protocol::patterns::MAX_LENGTH;

/// Adds a pattern, or fails if that proves there are more than `max_patterns`.
fn add_pattern(
    trie: &mut PatternTrie,
    max_patterns: usize,
    parent: u32,
    path: &[PatternStep],
    support: u32,
) -> Result<u32, TrainingError> {
    if trie.nodes.len() >= max_patterns
        || (path.len() > max_patterns.ilog2() as usize && count_subsequences(path) > max_patterns)
    {
        return Err(TrainingError::TooManyPatterns);
    }
    Ok(trie.add_node(parent, path[path.len() - 1], support))
}

/// Counts the distinct subsequences of the items of `path`. The pattern has at least that many
/// subpatterns, each at least as frequent as itself.
fn count_subsequences(path: &[PatternStep]) -> usize {
    let mut prefix_counts = [1usize; MAX_LENGTH as usize + 2];
    for (index, step) in path.iter().enumerate() {
        let earlier = path[..index].iter().rposition(|other| other.get_code() == step.get_code());
        let repeated = earlier.map_or(0, |earlier| prefix_counts[earlier]);
        prefix_counts[index + 1] =
            prefix_counts[index].saturating_add(prefix_counts[index] - repeated);
    }
    prefix_counts[path.len()]
}

/// Retains every pattern that reaches `min_support` in one search.
pub struct FrequentPatternCollector<'a> {
    pub trie: &'a mut PatternTrie,
    pub max_patterns: usize,
    pub min_support: u32,
}

impl PatternConsumer for FrequentPatternCollector<'_> {
    fn get_min_support(&self) -> u32 {
        self.min_support
    }

    fn visit_pattern(
        &mut self,
        parent: u32,
        path: &[PatternStep],
        count: u32,
    ) -> Result<Option<u32>, TrainingError> {
        add_pattern(self.trie, self.max_patterns, parent, path, count).map(Some)
    }
}

/// Which patterns a round adds, of those that are frequent in some chunk.
#[derive(Clone, Copy, PartialEq)]
pub enum CandidatePolicy {
    None,
    /// Those whose subpatterns all existed before the round: the negative border.
    Border,
    /// All that have no subpattern that is known to be infrequent.
    All,
}

/// One pass over all the chunks. It counts the patterns that the previous round added.
pub struct CountingRound<'a> {
    pub trie: &'a mut PatternTrie,
    pub max_patterns: usize,
    pub policy: CandidatePolicy,
    /// The support threshold over all chunks. `chunk_min_support` is that of the current chunk.
    pub min_support: u32,
    pub chunk_min_support: u32,
    /// Nodes below `counted_end` have their final support, and nodes from `existing_end` are new.
    /// This round counts the nodes between them.
    pub counted_end: u32,
    pub existing_end: u32,
}

impl CountingRound<'_> {
    fn is_infrequent(&self, node: u32) -> bool {
        node < self.counted_end && self.trie.get_support(node) < self.min_support
    }

    fn is_candidate(&self, path: &[PatternStep]) -> bool {
        let mut subpatterns =
            (0..path.len() - 1).map(|omitted_index| self.trie.find_subpattern(path, omitted_index));
        match self.policy {
            CandidatePolicy::None => false,
            CandidatePolicy::Border => {
                subpatterns.all(|subpattern| subpattern.is_ok_and(|node| node < self.existing_end))
            }
            CandidatePolicy::All => {
                subpatterns.all(|(Ok(node) | Err(node))| !self.is_infrequent(node))
            }
        }
    }
}

impl PatternConsumer for CountingRound<'_> {
    fn get_min_support(&self) -> u32 {
        if self.counted_end < self.existing_end { 1 } else { self.chunk_min_support }
    }

    fn visit_pattern(
        &mut self,
        parent: u32,
        path: &[PatternStep],
        count: u32,
    ) -> Result<Option<u32>, TrainingError> {
        let is_frequent_in_chunk = count >= self.chunk_min_support;
        let node = match self.trie.find_child(parent, path[path.len() - 1]) {
            Some(node) => node,
            None if is_frequent_in_chunk && self.is_candidate(path) => {
                add_pattern(self.trie, self.max_patterns, parent, path, 0)?
            }
            None => return Ok(None),
        };
        if (self.counted_end..self.existing_end).contains(&node) {
            self.trie.nodes[node as usize].support += count;
        }
        let is_extended = node < self.existing_end
            || (self.policy == CandidatePolicy::All && is_frequent_in_chunk);
        Ok((is_extended && !self.is_infrequent(node)).then_some(node))
    }
}
