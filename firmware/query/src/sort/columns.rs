//! Sorting a table that is in memory.

use super::radix::{self, SortEntry};
use crate::row;
use alloc::vec::Vec;
use strongroom_protocol::column::{Batch, Column, ColumnData};
use strongroom_protocol::logical_plan::{Attribute, SortKey};

const SIGN: u32 = 1 << 31;

/// One word of a row's key.
struct KeyWord<'a> {
    column: &'a Column,
    /// The index of the value's word, most significant first, or `None` for the NULL flag.
    word_index: Option<usize>,
    is_reversed: bool,
}

/// Returns the row indexes of `batch`, sorted by `keys`.
pub(crate) fn sort_indexes(batch: &Batch, attrs: &[Attribute], keys: &[SortKey]) -> Vec<u32> {
    let mut words = Vec::new();
    for key in keys {
        let column = &*batch.columns[row::find_column_index(attrs, key.column)];
        let word_count = match column.data() {
            ColumnData::I32(_) => 1,
            ColumnData::I64(_) => 2,
            ColumnData::I128(_) => 4,
            ColumnData::Text(texts) => {
                (0..batch.rows).map(|row| texts.get_bytes(row).len().div_ceil(4)).max().unwrap_or(0)
            }
        };
        words.extend(column.nulls().map(|_| KeyWord {
            column,
            word_index: None,
            is_reversed: key.nulls_first,
        }));
        words.extend((0..word_count).map(|index| KeyWord {
            column,
            word_index: Some(index),
            is_reversed: key.descending,
        }));
    }
    let mut entries: Vec<_> =
        (0..batch.rows as u32).map(|row| SortEntry { word: 0, row }).collect();
    radix::sort(&mut entries, words.len(), &|word, entries| words[word].load(entries));
    entries.iter().map(|entry| entry.row).collect()
}

impl KeyWord<'_> {
    fn load(&self, entries: &mut [SortEntry]) {
        fn set_words(entries: &mut [SortEntry], flip: u32, word: impl Fn(usize) -> u32) {
            entries.iter_mut().for_each(|entry| entry.word = word(entry.row as usize) ^ flip);
        }
        let flip = if self.is_reversed { u32::MAX } else { 0 };
        let Some(word_index) = self.word_index else {
            return set_words(entries, flip, |row| self.column.is_null(row).into());
        };
        let signed = if word_index == 0 { flip ^ SIGN } else { flip };
        match self.column.data() {
            ColumnData::I32(values) => set_words(entries, signed, |row| values[row] as u32),
            ColumnData::I64(values) if word_index == 0 => {
                set_words(entries, signed, |r| (values[r] >> 32) as u32)
            }
            ColumnData::I64(values) => set_words(entries, signed, |row| values[row] as u32),
            ColumnData::I128(values) => {
                set_words(entries, signed, |r| (values[r] >> (96 - 32 * word_index)) as u32)
            }
            ColumnData::Text(texts) => set_words(entries, flip, |row| {
                let rest = texts.get_bytes(row).get(4 * word_index..).unwrap_or(&[]);
                let padded = || core::array::from_fn(|index| rest.get(index).copied().unwrap_or(0));
                u32::from_be_bytes(rest.first_chunk().copied().unwrap_or_else(padded))
            }),
        }
    }
}
