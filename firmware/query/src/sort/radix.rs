//! Sorting in memory by keys that are read a word at a time.

use alloc::vec;
use alloc::vec::Vec;

/// Bytes of memory that sorting takes for each row.
pub(crate) const BYTES_PER_ROW: usize = 2 * size_of::<SortEntry>();

/// The counters for a digit of this width fill half of the card's data cache.
const DIGIT_BITS: u32 = 11;

/// Below this row count, a comparison sort is faster.
const MIN_RADIX_ROWS: usize = 200;

#[derive(Clone, Copy, Default)]
pub(crate) struct SortEntry {
    pub word: u32,
    pub row: u32,
}

/// Sorts by a key of `word_count` words. `load(index, entries)` sets each entry's `word` to word
/// `index` of its row's key. A later word is loaded only for rows that tie on all earlier words.
pub(crate) fn sort(
    entries: &mut [SortEntry],
    word_count: usize,
    load: &dyn Fn(usize, &mut [SortEntry]),
) {
    if word_count == 0 {
        return;
    }
    let mut scratch =
        vec![SortEntry::default(); if entries.len() < MIN_RADIX_ROWS { 0 } else { entries.len() }];
    load(0, entries);
    sort_by_word(entries, &mut scratch);
    // A stack with one range for each word: entries that are sorted by that word, and not yet
    // searched for ties.
    let mut pending: Vec<(usize, usize)> = vec![(0, entries.len())];
    while let Some((start, end)) = pending.pop() {
        let word = pending.len() + 1;
        if word == word_count {
            continue;
        }
        let rest = &mut entries[start..end];
        let Some(first) = rest.windows(2).position(|pair| pair[0].word == pair[1].word) else {
            continue;
        };
        let count = rest[first..].iter().take_while(|entry| entry.word == rest[first].word).count();
        let ties = &mut rest[first..first + count];
        load(word, ties);
        sort_by_word(ties, &mut scratch);
        pending.push((start + first + count, end));
        if word + 1 < word_count {
            pending.push((start + first, start + first + count));
        }
    }
}

#[inline]
fn sort_by_word(entries: &mut [SortEntry], scratch: &mut [SortEntry]) {
    match entries {
        [a, b] if a.word > b.word => core::mem::swap(a, b),
        [_, _] => {}
        _ if entries.len() < MIN_RADIX_ROWS => entries.sort_unstable_by_key(|entry| entry.word),
        _ => radix_sort(entries, &mut scratch[..entries.len()]),
    }
}

fn radix_sort(entries: &mut [SortEntry], scratch: &mut [SortEntry]) {
    let varying_bits = entries.iter().fold(0, |bits, entry| bits | (entry.word ^ entries[0].word));
    if varying_bits == 0 {
        return;
    }
    let low = varying_bits.trailing_zeros();
    let high = varying_bits.ilog2() + 1;
    let passes = (high - low).div_ceil(DIGIT_BITS.min(entries.len().ilog2()));
    let bits = (high - low).div_ceil(passes);
    let mut counts = vec![0u32; 1 << bits];
    let mut from = entries;
    let mut to = scratch;
    for pass in 0..passes {
        let shift = (low + pass * bits).min(31);
        let mask = counts.len() - 1;
        let counts = &mut counts[..=mask];
        counts.fill(0);
        from.iter().for_each(|entry| counts[(entry.word >> shift) as usize & mask] += 1);
        counts.iter_mut().fold(0, |before, count| before + core::mem::replace(count, before));
        for entry in from.iter() {
            let next = &mut counts[(entry.word >> shift) as usize & mask];
            to[*next as usize] = *entry;
            *next += 1;
        }
        (from, to) = (to, from);
    }
    if passes % 2 == 1 {
        to.copy_from_slice(from);
    }
}
