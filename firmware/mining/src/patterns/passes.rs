//! The passes of pattern mining.
//!
//! | pass | action |
//! |---|---|
//! | 1 | Counts the sequences, and finds the candidate items. |
//! | 2 | Loads the sequences. If they fit, their patterns are the result. Otherwise it mines a random sample at a lowered support, which yields the initial candidates. |
//! | 3 | Counts the candidates chunk by chunk, and adds the patterns of their negative border that are frequent in some chunk. |
//! | 4 | Counts the border. Usually none of it is frequent, and the result is complete. |
//! | 5 | Adds every pattern that is frequent in some chunk and has no infrequent subpattern. |
//! | 6 | Counts the patterns that pass 5 added. |
//!
//! A frequent pattern is frequent in some chunk, so passes 5 and 6 alone would be exact (Savasere,
//! Omiecinski and Navathe). But a chunk of sorted data can have exponentially many locally frequent
//! patterns. The sample and its border (Toivonen) prune those first, and do not affect the result.
//!
//! This module may stop early. `PatternModel::mine` runs the remaining passes as dummy scans.

use super::FrequentPatterns;
use super::budget::PatternBudget;
use super::items::{FrequentItemSketch, ItemDictionary};
use super::prefix_span::PrefixSpan;
use super::reader::{RunSplitter, SequenceReader, SequenceSink, SequenceWord, iter_valid_rows};
use super::search::{CandidatePolicy, CountingRound, FrequentPatternCollector};
use super::trie::PatternTrie;
use crate::random::{RngStream, SeededRng};
use alloc::vec::Vec;
use strongroom_protocol::column::Batch;
use strongroom_protocol::model::TrainingError;
use strongroom_protocol::patterns::PatternMiningConfig;

/// [`crate::TrainingRowSource::scan`], with any error stored by the caller.
type Scan<'a> = dyn FnMut(&mut dyn FnMut(&Batch)) + 'a;

/// The expected support, in the probed sequences, of a pattern at exactly `min_support`.
const PROBE_SUPPORT: u32 = 256;

/// Returns the sample support that an infrequent pattern reaches with probability below 10^-8. If
/// too many patterns reach it, the full result is too large as well.
fn compute_support_upper_bound(expected: u32) -> u32 {
    expected + 6 * expected.isqrt() + 16
}

pub fn mine_patterns(
    config: &PatternMiningConfig,
    budget: &PatternBudget,
    scan: &mut Scan,
) -> Result<FrequentPatterns, TrainingError> {
    let (sketch, sequence_count) = count_items(budget, scan)?;
    let min_support = config.min_support.multiply_ceil(sequence_count).max(1);
    let items = sketch.finish(min_support, budget)?;
    let mut job = MiningJob { budget, scan, items: &items, sequence_count, min_support };
    let mut trie = job.search_patterns()?;
    trie.prune_infrequent(min_support);
    if trie.nodes.len() > budget.max_patterns {
        return Err(TrainingError::TooManyPatterns);
    }
    Ok(FrequentPatterns { items, trie })
}

fn count_items(
    budget: &PatternBudget,
    scan: &mut Scan,
) -> Result<(FrequentItemSketch, u32), TrainingError> {
    let mut sketch = FrequentItemSketch::new(budget);
    let mut runs = RunSplitter::default();
    let mut sequence_count = 0u64;
    let mut row_count = 0u64;
    scan(&mut |batch| {
        let items = &*batch.columns[1 + usize::from(budget.is_sequential)];
        row_count += batch.rows as u64;
        runs.split_runs(&batch.columns[0], 0..batch.rows, &mut |rows, is_new| {
            if !batch.columns[0].is_null(rows.start) {
                sequence_count += u64::from(is_new);
                for row in iter_valid_rows(batch, budget.is_sequential, rows) {
                    sketch.add_row(items, row, sequence_count as u32);
                }
            }
        });
    });
    // Rows beyond `max_rows` could need more passes than the budget allows.
    if row_count > budget.max_rows as u64 {
        return Err(TrainingError::TooLarge);
    }
    let sequence_count = u32::try_from(sequence_count).map_err(|_| TrainingError::TooLarge)?;
    Ok((sketch, sequence_count))
}

struct MiningJob<'a, 'b> {
    budget: &'a PatternBudget,
    scan: &'a mut Scan<'b>,
    items: &'a ItemDictionary,
    sequence_count: u32,
    min_support: u32,
}

/// A sample of the sequences, each included with probability 2^-`halvings`.
struct SequenceSample {
    words: Vec<SequenceWord>,
    halvings: u32,
    total_words: u64,
}

impl MiningJob<'_, '_> {
    /// Returns every frequent pattern with its support, and possibly some below `min_support`.
    fn search_patterns(&mut self) -> Result<PatternTrie, TrainingError> {
        let SequenceSample { words, halvings, total_words } = self.sample_sequences()?;
        let stack_words = (4 * total_words).min(self.budget.stack_words as u64) as usize;
        let prefix_span = &mut PrefixSpan::new(self.items.values.len(), stack_words, self.budget);
        // The expected support in the sample of a pattern at exactly `min_support`.
        let expected = self.min_support >> halvings.min(31);
        self.probe_pattern_count(prefix_span, &words, expected)?;
        if halvings == 0 {
            return self.collect_patterns(prefix_span, &words, self.min_support);
        }
        let deviation = expected.isqrt();
        let lowered_support = expected.saturating_sub(3 * deviation).max(expected / 2).max(2);
        let mut trie = self
            .collect_patterns(prefix_span, &words, lowered_support)
            .or_else(|_| self.collect_patterns(prefix_span, &words, expected + deviation + 4))
            .or_else(|_| {
                self.collect_patterns(prefix_span, &words, compute_support_upper_bound(expected))
            })?;
        trie.nodes[1..].iter_mut().for_each(|node| node.support = 0);

        let mut chunk = words;
        let mut counted_end = 1;
        let min_support = self.min_support;
        let mut round = |trie: &mut PatternTrie, policy| {
            let max_patterns = self.budget.max_candidates;
            let existing_end = trie.nodes.len() as u32;
            let round = CountingRound {
                trie,
                max_patterns,
                policy,
                min_support,
                chunk_min_support: 0,
                counted_end,
                existing_end,
            };
            let is_needed = policy != CandidatePolicy::None || counted_end < existing_end;
            counted_end = existing_end;
            if is_needed {
                self.run_round(round, prefix_span, &mut chunk, total_words)
            } else {
                Ok(())
            }
        };
        let sample_pattern_count = trie.nodes.len();
        round(&mut trie, CandidatePolicy::Border)?;
        round(&mut trie, CandidatePolicy::None)?;
        if trie.nodes[sample_pattern_count..].iter().any(|node| node.support >= min_support) {
            round(&mut trie, CandidatePolicy::All)?;
            round(&mut trie, CandidatePolicy::None)?;
        }
        Ok(trie)
    }

    fn read_sequences(&mut self, sink: &mut SequenceSink) -> Result<(), TrainingError> {
        let mut reader = SequenceReader::new(self.items, self.budget);
        (self.scan)(&mut |batch| reader.read_rows(batch, 0..batch.rows, sink));
        reader.finish(sink)
    }

    fn sample_sequences(&mut self) -> Result<SequenceSample, TrainingError> {
        let capacity = self.budget.chunk_words.min(self.budget.max_rows);
        let mut words = Vec::<SequenceWord>::with_capacity(capacity);
        let mut halvings = 0;
        let mut total_words = 0;
        // The result is independent of the sample, so the seed can be constant.
        let mut rng = SeededRng::new(0, RngStream::ResidentSample(0));
        self.read_sequences(&mut |sequence| {
            total_words += sequence.len() as u64;
            let mut is_sampled = (0..halvings).all(|_| rng.next_below(2) == 0);
            while is_sampled && words.len() + sequence.len() > capacity {
                let mut current_decision = None;
                words.retain(|word| {
                    let is_retained = current_decision.unwrap_or_else(|| rng.next_below(2) == 0);
                    current_decision = (!word.is_last()).then_some(is_retained);
                    is_retained
                });
                halvings += 1;
                is_sampled = rng.next_below(2) == 0;
            }
            if is_sampled {
                words.extend_from_slice(sequence);
            }
        })?;
        Ok(SequenceSample { words, halvings, total_words })
    }

    fn collect_patterns(
        &self,
        prefix_span: &mut PrefixSpan,
        words: &[SequenceWord],
        min_support: u32,
    ) -> Result<PatternTrie, TrainingError> {
        let mut trie = PatternTrie::new(self.sequence_count, self.budget.max_candidates);
        prefix_span.search_sequences(
            words,
            &mut FrequentPatternCollector {
                trie: &mut trie,
                max_patterns: self.budget.max_patterns,
                min_support,
            },
        )?;
        Ok(trie)
    }

    /// Fails early if a small subsample of `words` already has too many patterns.
    fn probe_pattern_count(
        &self,
        prefix_span: &mut PrefixSpan,
        words: &[SequenceWord],
        expected: u32,
    ) -> Result<(), TrainingError> {
        if expected < 4 * PROBE_SUPPORT {
            return Ok(());
        }
        let mut rng = SeededRng::new(0, RngStream::ResidentSample(1));
        let max_patterns = self.budget.max_patterns;
        let min_support = compute_support_upper_bound(PROBE_SUPPORT);
        let collector = &mut FrequentPatternCollector {
            trie: &mut PatternTrie::new(self.sequence_count, max_patterns),
            max_patterns,
            min_support,
        };
        prefix_span.search_selected_sequences(
            words,
            &mut || rng.next_below(expected) < PROBE_SUPPORT,
            collector,
        )
    }

    fn run_round(
        &mut self,
        mut round: CountingRound,
        prefix_span: &mut PrefixSpan,
        chunk: &mut Vec<SequenceWord>,
        total_words: u64,
    ) -> Result<(), TrainingError> {
        // Chunks have equal sizes, because every pattern of a small chunk would be locally
        // frequent.
        let chunk_count =
            total_words.div_ceil((self.budget.chunk_words - self.budget.sequence_words) as u64);
        let scale = |total: u64, numerator: u64, denominator: u64| {
            (u128::from(total) * u128::from(numerator) / u128::from(denominator)) as u64
        };
        // The chunks' thresholds sum to the maximum support of an infrequent pattern, so a frequent
        // pattern exceeds the threshold of at least one chunk.
        let max_infrequent_support = u64::from(self.min_support - 1);
        let mut completed_chunks = 0;
        let mut processed_words = 0;
        let mut result = Ok(());
        let mut end = scale(total_words, 1, chunk_count);
        chunk.clear();
        self.read_sequences(&mut |sequence| {
            chunk.extend_from_slice(sequence);
            let read_words = processed_words + chunk.len() as u64;
            if read_words >= end {
                let chunk_support = scale(max_infrequent_support, read_words, total_words)
                    - scale(max_infrequent_support, processed_words, total_words);
                round.chunk_min_support = chunk_support as u32 + 1;
                result = result.and_then(|()| prefix_span.search_sequences(chunk, &mut round));
                chunk.clear();
                completed_chunks += 1;
                processed_words = read_words;
                end = scale(total_words, completed_chunks + 1, chunk_count);
            }
        })?;
        result
    }
}
