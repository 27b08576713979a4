//! Counts the distinct subjects that support each pattern, for `min_group`.
//!
//! A subject supports a pattern if its own rows in one sequence contain it. The mask has two bits
//! per pattern: whether the pattern is released, and whether its support is. Subtracting the
//! support from that of a subpattern with one item fewer counts the exceptions, so those must be
//! none, or belong to at least `min_subject_count` subjects.

use super::prefix_span::{PatternConsumer, PrefixSpan};
use super::reader::{RunSplitter, SequenceReader, SequenceWord};
use super::trie::{PatternStep, PatternTrie, ROOT};
use super::{FrequentPatterns, PatternModel};
use crate::SupportedRuleMask;
use alloc::vec;
use alloc::vec::Vec;
use strongroom_protocol::column::{Batch, Column};
use strongroom_protocol::model::TrainingError;

const STATISTICS_PER_PATTERN: usize = 2;

pub fn is_pattern_released(rule_mask: Option<&SupportedRuleMask>, node: u32) -> bool {
    rule_mask.is_none_or(|rule_mask| rule_mask.is_supported(STATISTICS_PER_PATTERN * node as usize))
}

pub fn is_support_released(rule_mask: Option<&SupportedRuleMask>, node: u32) -> bool {
    rule_mask
        .is_none_or(|rule_mask| rule_mask.is_supported(STATISTICS_PER_PATTERN * node as usize + 1))
}

#[derive(Clone, Copy, Default)]
struct PatternSubjectCount {
    subject_count: u32,
    /// The ordinal of the last subject counted.
    last_subject: u32,
    sequence_count: u32,
    /// The sequence count of the last subject. `max_subject_sequences` is the maximum of any.
    last_subject_sequences: u32,
    max_subject_sequences: u32,
}

struct SubjectCountConsumer<'a> {
    trie: &'a PatternTrie,
    counts: Vec<PatternSubjectCount>,
    /// The current subject's 1-based ordinal.
    subject_number: u32,
}

impl SubjectCountConsumer<'_> {
    fn add_sequence(&mut self, node: u32) {
        let count = &mut self.counts[node as usize];
        if count.last_subject != self.subject_number {
            count.subject_count += 1;
            count.last_subject = self.subject_number;
            count.last_subject_sequences = 0;
        }
        count.sequence_count = count.sequence_count.saturating_add(1);
        count.last_subject_sequences += 1;
        count.max_subject_sequences = count.max_subject_sequences.max(count.last_subject_sequences);
    }

    /// Whether the sequences that contain `subpattern` but not `pattern` are none, or belong to at
    /// least `min_subject_count` subjects by a lower bound.
    fn are_exceptions_protected(
        &self,
        subpattern: u32,
        pattern: u32,
        min_subject_count: u32,
    ) -> bool {
        let [subpattern_count, pattern_count] =
            [subpattern, pattern].map(|node| self.counts[node as usize]);
        let exceptions =
            subpattern_count.sequence_count.saturating_sub(pattern_count.sequence_count);
        let subjects = subpattern_count.subject_count.saturating_sub(pattern_count.subject_count);
        let subjects =
            subjects.max(exceptions.div_ceil(subpattern_count.max_subject_sequences.max(1)));
        let unmatched = self.trie.get_support(subpattern) - self.trie.get_support(pattern);
        unmatched == 0 || subjects.min(unmatched) >= min_subject_count
    }
}

impl PatternConsumer for SubjectCountConsumer<'_> {
    fn get_min_support(&self) -> u32 {
        1
    }

    fn visit_pattern(
        &mut self,
        parent: u32,
        path: &[PatternStep],
        _: u32,
    ) -> Result<Option<u32>, TrainingError> {
        Ok(self
            .trie
            .find_child(parent, path[path.len() - 1])
            .inspect(|&node| self.add_sequence(node)))
    }
}

/// One pass over the training rows, sorted by subject and then by their columns.
pub struct PatternSubjectCounter<'a> {
    reader: SequenceReader<'a>,
    prefix_span: PrefixSpan,
    counts: SubjectCountConsumer<'a>,
    subjects: RunSplitter,
    sequences: RunSplitter,
}

/// Counts one subject's part of a sequence. An error can only lower the counts, which suppresses
/// more patterns, so it is safe to ignore.
fn count_sequence(
    prefix_span: &mut PrefixSpan,
    counts: &mut SubjectCountConsumer,
    words: &[SequenceWord],
) {
    _ = prefix_span.search_sequences(words, counts);
}

impl<'a> PatternSubjectCounter<'a> {
    pub fn new(patterns: &'a PatternModel) -> Option<PatternSubjectCounter<'a>> {
        let FrequentPatterns { items, trie } = patterns.frequent.as_ref().ok()?;
        let budget = &patterns.budget;
        let stack_words = 2 * budget.sequence_words.min(budget.max_rows);
        Some(PatternSubjectCounter {
            reader: SequenceReader::new(items, budget),
            prefix_span: PrefixSpan::new(items.values.len(), stack_words, budget),
            counts: SubjectCountConsumer {
                trie,
                counts: vec![PatternSubjectCount::default(); trie.nodes.len()],
                subject_number: 0,
            },
            subjects: RunSplitter::default(),
            sequences: RunSplitter::default(),
        })
    }

    pub fn add_batch(&mut self, batch: &Batch, subjects: &Column) {
        let PatternSubjectCounter { reader, prefix_span, counts, sequences, .. } = self;
        self.subjects.split_runs(subjects, 0..batch.rows, &mut |rows, is_new| {
            if is_new {
                reader.end_sequence(&mut |words| count_sequence(prefix_span, counts, words));
                counts.subject_number = counts.subject_number.saturating_add(1);
                *sequences = RunSplitter::default();
            }
            reader.read_rows(batch, rows.clone(), &mut |words| {
                count_sequence(prefix_span, counts, words)
            });
            // The reader skips the sequences that have no frequent item.
            sequences.split_runs(&batch.columns[0], rows, &mut |rows, is_new| {
                if is_new && !batch.columns[0].is_null(rows.start) {
                    counts.add_sequence(ROOT);
                }
            });
        });
    }

    pub fn finish(self, min_subject_count: u32) -> SupportedRuleMask {
        let PatternSubjectCounter { mut reader, mut prefix_span, mut counts, .. } = self;
        reader.end_sequence(&mut |words| count_sequence(&mut prefix_span, &mut counts, words));
        let trie = counts.trie;
        let mut path = Vec::new();
        let supported = (0..trie.nodes.len() as u32).flat_map(|node| {
            trie.read_path(node, &mut path);
            let is_protected = |omitted_index| {
                trie.find_subpattern(&path, omitted_index).is_ok_and(|subpattern| {
                    counts.are_exceptions_protected(subpattern, node, min_subject_count)
                })
            };
            let is_released =
                counts.counts[node as usize].subject_count.min(trie.get_support(node))
                    >= min_subject_count;
            [is_released, is_released && (0..path.len()).all(is_protected)]
        });
        SupportedRuleMask::new(min_subject_count, supported)
    }
}
