//! Finds the steps that extend a pattern in each suffix of its projection.

use super::reader::SequenceWord;
use super::trie::PatternStep;
use alloc::vec;
use alloc::vec::Vec;

pub struct SuffixScanner {
    pub is_sequential: bool,
    /// For each step, the stamp of the last suffix that contained it.
    stamps: Vec<u32>,
    stamp: u32,
}

impl SuffixScanner {
    pub fn new(item_count: usize, is_sequential: bool) -> SuffixScanner {
        SuffixScanner {
            is_sequential,
            stamps: vec![0; if is_sequential { 2 * item_count } else { 0 }],
            stamp: 0,
        }
    }

    /// Calls `visit` with each step's first match in the suffix at each of `positions`, and with
    /// the next position unless the sequence ends there. Returns the number of words read.
    #[inline]
    pub fn scan_suffixes(
        &mut self,
        path: &[PatternStep],
        words: &[SequenceWord],
        positions: &[u32],
        mut visit: impl FnMut(PatternStep, Option<u32>),
    ) -> usize {
        if !self.is_sequential {
            // Only an itemset's first item starts an element.
            let element_bit = u32::from(path.is_empty());
            let visit = &mut |word: SequenceWord, next| {
                visit(PatternStep(word.to_step().0 & !1 | element_bit), next)
            };
            return positions
                .iter()
                .map(|&position| for_each_word(words, position, &mut *visit))
                .sum();
        }
        if self.stamp.checked_add(positions.len() as u32).is_none() {
            self.stamps.fill(0);
            self.stamp = 0;
        }
        let element = &path[path.iter().rposition(|step| step.is_element_start()).unwrap_or(0)..];
        let stamps = &mut self.stamps[..];
        let mut word_count = 0;
        for (&position, stamp) in positions.iter().zip(self.stamp + 1..=u32::MAX) {
            let mut visit = |step: PatternStep, next| {
                if core::mem::replace(&mut stamps[step.0 as usize], stamp) != stamp {
                    visit(step, next);
                }
            };
            // The suffix starts within the matched element. A later element can match from its
            // start.
            let mut is_later = false;
            let mut matched = element.len();
            word_count += for_each_word(words, position, |word, next| {
                let code = word.to_step().get_code();
                if word.to_step().is_element_start() {
                    is_later = true;
                    matched = 0;
                }
                if is_later {
                    visit(PatternStep::sequence_extension(code), next);
                }
                match element.get(matched) {
                    Some(expected) => matched += usize::from(expected.get_code() == code),
                    None if matched > 0 => visit(PatternStep::itemset_extension(code), next),
                    None => {}
                }
            });
        }
        self.stamp += positions.len() as u32;
        word_count
    }
}

/// Visits the words from `position` to the end of its sequence, and returns their count.
#[inline(always)]
pub fn for_each_word(
    words: &[SequenceWord],
    position: u32,
    mut visit: impl FnMut(SequenceWord, Option<u32>),
) -> usize {
    let mut next = position;
    for &word in &words[position as usize..] {
        next += 1;
        visit(word, (!word.is_last()).then_some(next));
        if word.is_last() {
            break;
        }
    }
    (next - position) as usize
}
