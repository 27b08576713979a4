//! PrefixSpan: counts patterns depth first, in sequences that are in memory.
//!
//! A pattern's projection lists, for each sequence that continues after the pattern's first match,
//! the position of that suffix. Each recursion level consumes a word of every suffix, so the
//! projections along a path never need more stack than the first one's suffixes have words.

use super::budget::PatternBudget;
use super::masks::{self, BitmaskMiner};
use super::reader::SequenceWord;
use super::scanner::SuffixScanner;
use super::trie::{PatternStep, ROOT};
use alloc::vec;
use alloc::vec::Vec;
use core::ops::Range;
use strongroom_protocol::model::TrainingError;

/// Bytes per item: for each of its two steps, a count, a stamp and a list entry.
pub const ITEM_BYTES: usize = 2 * 3 * size_of::<u32>();

/// Receives each pattern that a search finds, and decides which to extend.
pub trait PatternConsumer {
    /// Patterns with a lower support are not visited. At least 1.
    fn get_min_support(&self) -> u32;

    /// `path` extends `parent` by one step, and occurs in `count` sequences. Returns its node if it
    /// should be extended. After `None`, the search may skip any pattern that contains `path`.
    fn visit_pattern(
        &mut self,
        parent: u32,
        path: &[PatternStep],
        count: u32,
    ) -> Result<Option<u32>, TrainingError>;
}

/// A pattern that is yet to be extended.
#[derive(Clone, Copy)]
pub struct PendingPattern {
    pub step: PatternStep,
    pub node: u32,
    /// An upper bound on its projection's length, and after `build_projections` the exact length.
    size: u32,
}

/// The current pattern of a search, and its consumer.
pub struct SearchPath<'a> {
    pub consumer: &'a mut dyn PatternConsumer,
    pub path: &'a mut Vec<PatternStep>,
    pub max_length: usize,
}

impl SearchPath<'_> {
    /// Visits the current path extended by `step`. Returns its node if it should be extended
    /// further.
    pub fn visit_extension(
        &mut self,
        parent: u32,
        step: PatternStep,
        count: u32,
    ) -> Result<Option<u32>, TrainingError> {
        self.path.push(step);
        let node = self.consumer.visit_pattern(parent, self.path, count)?;
        let node = node.filter(|_| self.path.len() < self.max_length);
        self.path.pop();
        Ok(node)
    }
}

pub struct PrefixSpan {
    buffers: SearchBuffers,
    stack: Vec<u32>,
    path: Vec<PatternStep>,
    max_length: usize,
}

struct SearchBuffers {
    /// A counter or offset for each step. All zero between uses.
    marks: Vec<u32>,
    /// The steps whose marks are not 0.
    marked: Vec<PatternStep>,
    scanner: SuffixScanner,
    branches: Vec<PendingPattern>,
    masks: BitmaskMiner,
}

impl PrefixSpan {
    /// `stack_words` must be at least the word count of any search. A larger stack saves scans.
    pub fn new(item_count: usize, stack_words: usize, budget: &PatternBudget) -> PrefixSpan {
        let buffers = SearchBuffers {
            marks: vec![0; 2 * item_count],
            marked: Vec::with_capacity(2 * item_count),
            scanner: SuffixScanner::new(item_count, budget.is_sequential),
            branches: Vec::with_capacity(budget.max_branches),
            masks: BitmaskMiner::new(budget.max_branches / 8),
        };
        PrefixSpan {
            buffers,
            stack: vec![0; stack_words],
            path: Vec::new(),
            max_length: budget.max_length,
        }
    }

    pub fn search_sequences(
        &mut self,
        words: &[SequenceWord],
        consumer: &mut dyn PatternConsumer,
    ) -> Result<(), TrainingError> {
        self.search_selected_sequences(words, &mut || true, consumer)
    }

    /// Searches only the sequences for which `is_selected`, called once per sequence, returns true.
    pub fn search_selected_sequences(
        &mut self,
        words: &[SequenceWord],
        is_selected: &mut dyn FnMut() -> bool,
        consumer: &mut dyn PatternConsumer,
    ) -> Result<(), TrainingError> {
        let mut sequence_count = 0;
        let mut is_first = true;
        for (word, position) in words.iter().zip(0..) {
            if is_first && is_selected() {
                self.stack[sequence_count] = position;
                sequence_count += 1;
            }
            is_first = word.is_last();
        }
        // An earlier search that failed may have left these non-empty.
        self.path.clear();
        self.buffers.branches.clear();
        let (positions, free) = self.stack.split_at_mut(sequence_count);
        let search_path =
            &mut SearchPath { consumer, path: &mut self.path, max_length: self.max_length };
        self.buffers.extend_pattern(search_path, words, ROOT, positions, free)
    }
}

impl SearchBuffers {
    fn extend_pattern(
        &mut self,
        search_path: &mut SearchPath,
        words: &[SequenceWord],
        node: u32,
        positions: &[u32],
        free: &mut [u32],
    ) -> Result<(), TrainingError> {
        let first = self.branches.len();
        let suffix_words = self.count_extensions(search_path, words, node, positions)?;
        let children = first..self.branches.len();
        let is_itemset = !self.scanner.is_sequential;
        if is_itemset && children.len() < 2 {
            // An itemset grows only by the items of its siblings.
        } else if is_itemset
            && children.len() <= masks::MAX_MASK_ITEMS
            && masks::ENTRY_WORDS * suffix_words <= free.len()
        {
            let branches = &self.branches[children];
            self.masks.extend_branches(
                search_path,
                (words, positions),
                branches,
                &mut self.marks,
                free,
            )?;
        } else {
            // Spare stack space can hold several projections at once, which saves scans.
            let spare_words = free.len().saturating_sub(suffix_words);
            let mut next = children.start;
            while next < children.end {
                let group = self.build_projections(
                    search_path.path,
                    words,
                    positions,
                    next..children.end,
                    spare_words,
                    free,
                );
                next = group.end;
                let used = self.branches[group.clone()].iter().map(|b| b.size as usize).sum();
                let (mut projections, free) = free.split_at_mut(used);
                for index in group {
                    let PendingPattern { step, node, size } = self.branches[index];
                    let positions;
                    (positions, projections) = projections.split_at_mut(size as usize);
                    search_path.path.push(step);
                    self.extend_pattern(search_path, words, node, positions, free)?;
                    search_path.path.pop();
                }
            }
        }
        self.branches.truncate(first);
        Ok(())
    }

    /// Counts each extension of `node`, and pushes a branch for those that the consumer accepts.
    /// Returns the number of words read.
    fn count_extensions(
        &mut self,
        search_path: &mut SearchPath,
        words: &[SequenceWord],
        node: u32,
        positions: &[u32],
    ) -> Result<usize, TrainingError> {
        let SearchBuffers { marks, marked, scanner, branches, .. } = self;
        let marks = &mut marks[..];
        let suffix_words = scanner.scan_suffixes(search_path.path, words, positions, |step, _| {
            let count = &mut marks[step.0 as usize];
            if *count == 0 {
                marked.push(step);
            }
            *count += 1;
        });
        let first = branches.len();
        let min_support = search_path.consumer.get_min_support();
        let mut result = Ok(());
        for step in marked.drain(..) {
            let size = core::mem::take(&mut marks[step.0 as usize]);
            if size >= min_support && result.is_ok() {
                result = search_path.visit_extension(node, step, size).and_then(|accepted| {
                    if accepted.is_some() && branches.len() == branches.capacity() {
                        return Err(TrainingError::TooManyPatterns);
                    }
                    branches.extend(accepted.map(|node| PendingPattern { step, node, size }));
                    Ok(())
                });
            }
        }
        // Sort later items first. Paths of many distinct items are then reached early, which
        // detects `TooManyPatterns` sooner.
        let next = search_path
            .path
            .last()
            .map_or(0, |last| PatternStep::itemset_extension(last.get_code() + 1).0);
        branches[first..].sort_unstable_by_key(|branch| branch.step.0.wrapping_sub(next));
        result.map(|()| suffix_words)
    }

    /// Writes to `free` the projection of the first `pending` branch, and of as many more as fit in
    /// `spare_words`. Returns the range of those branches.
    fn build_projections(
        &mut self,
        path: &[PatternStep],
        words: &[SequenceWord],
        positions: &[u32],
        pending: Range<usize>,
        spare_words: usize,
        free: &mut [u32],
    ) -> Range<usize> {
        // A step's mark is one more than the write offset of its projection.
        let marks = &mut self.marks[..];
        let mut group = pending.start..pending.start;
        let mut end = 0;
        for &PendingPattern { step, size, .. } in &self.branches[pending] {
            if !group.is_empty() && end + size as usize > spare_words {
                break;
            }
            marks[step.0 as usize] = end as u32 + 1;
            group.end += 1;
            end += size as usize;
        }
        self.scanner.scan_suffixes(path, words, positions, |step, next| {
            let mark = &mut marks[step.0 as usize];
            if let Some(next) = next.filter(|_| *mark != 0) {
                free[*mark as usize - 1] = next;
                *mark += 1;
            }
        });
        // Compact the projections: sequences that ended have left unused entries.
        let mut start = 0;
        let mut packed = 0;
        for PendingPattern { step, size, .. } in &mut self.branches[group.clone()] {
            let filled = start..core::mem::take(&mut marks[step.0 as usize]) as usize - 1;
            free.copy_within(filled.clone(), packed);
            start += *size as usize;
            packed += filled.len();
            *size = filled.len() as u32;
        }
        group
    }
}
