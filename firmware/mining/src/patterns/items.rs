//! Finds the candidate frequent items in bounded memory, and assigns them codes.

use super::budget::PatternBudget;
use super::index::{self, EntryHashIndex, hash_pair, hash_word};
use super::prefix_span;
use crate::keys;
use alloc::vec::Vec;
use serde::{Deserialize, Serialize};
use strongroom_protocol::column::{Column, ColumnData, ColumnInteger};
use strongroom_protocol::match_data;
use strongroom_protocol::model::TrainingError;

/// Bytes per item, excluding its text.
const ITEM_BYTES: usize = size_of::<i64>() + index::ENTRY_BYTES;

/// An item's code is its index in `values`.
#[derive(Serialize, Deserialize)]
pub struct ItemDictionary {
    pub values: Column,
    index: EntryHashIndex,
}

#[inline]
fn hash_item(column: &Column, row: usize) -> u32 {
    let hash_i64 = |value: i64| hash_pair((value >> 32) as u32, value as u32);
    match column.data() {
        ColumnData::I32(values) => hash_word(values[row] as u32),
        ColumnData::Text(texts) => hash_i64(keys::encode_text(texts.get_bytes(row))),
        _ => hash_i64(column.int(row) as i64),
    }
}

impl ItemDictionary {
    pub fn new(values: Column) -> ItemDictionary {
        let mut index = EntryHashIndex::new();
        index.rebuild(values.len(), values.len(), &|code| hash_item(&values, code));
        ItemDictionary { values, index }
    }

    /// Returns the code of `column` at `row`, which must not be NULL.
    #[inline]
    pub(crate) fn find_code(&self, column: &Column, row: usize) -> Option<u32> {
        let dictionary = self.values.data();
        let hash = hash_item(column, row);
        match_data!(column.data(),
            values => self.index.find(hash, |code| {
                values[row].eq(&ColumnInteger::as_slice(dictionary)[code])
            }),
            texts => self.index.find(hash, |code| {
                dictionary.as_strings().get_bytes(code) == texts.get_bytes(row)
            }),
        )
    }

    /// Retains the items with `codes`, and renumbers them in that order.
    fn retain_codes(&mut self, codes: &[u32]) {
        let mut retained = self.values.slice(0..0);
        retained.reserve(codes.len(), self.count_text_bytes(codes), false);
        codes.iter().for_each(|&code| retained.push_from(&self.values, code as usize));
        self.values = retained;
        self.index.rebuild(codes.len(), codes.len(), &|code| hash_item(&self.values, code));
    }

    fn count_text_bytes(&self, codes: &[u32]) -> usize {
        codes.iter().map(|&code| self.values.text_bytes(code as usize..code as usize + 1)).sum()
    }
}

#[derive(Clone, Copy)]
struct ItemCount {
    /// An upper bound on the number of sequences that contain the item.
    max_support: u32,
    /// The 1-based number of the last sequence that contained it.
    last_sequence: u32,
}

/// A Misra-Gries sketch: when it is full, the rarest items are evicted.
pub struct FrequentItemSketch {
    items: ItemDictionary,
    counts: Vec<ItemCount>,
    max_items: usize,
    max_text_bytes: usize,
    /// An upper bound on the support of any item that is not in `counts`.
    max_untracked_support: u32,
}

impl FrequentItemSketch {
    pub fn new(budget: &PatternBudget) -> FrequentItemSketch {
        // Eviction allocates a copy of the values, and a list of the retained codes.
        let bytes_per_item =
            ITEM_BYTES + size_of::<ItemCount>() + size_of::<i64>() + size_of::<u32>();
        let max_item_bytes =
            if budget.item_type.is_text() { 4 * usize::from(budget.item_type.chars()) } else { 0 };
        let max_items =
            budget.sketch_bytes / (bytes_per_item + (2 * max_item_bytes).min(bytes_per_item));
        let max_items = max_items.min(budget.max_rows).max(1);
        let max_text_bytes = ((budget.sketch_bytes - max_items * bytes_per_item) / 2)
            .min(max_items * max_item_bytes);
        let items = ItemDictionary::new(Column::empty(budget.item_type));
        let counts = Vec::with_capacity(max_items);
        let mut sketch = FrequentItemSketch {
            items,
            counts,
            max_items,
            max_text_bytes,
            max_untracked_support: 0,
        };
        sketch.items.values.reserve(max_items, max_text_bytes, false);
        sketch
    }

    /// Counts the item of `column` at `row`, which must not be NULL.
    #[inline]
    pub fn add_row(&mut self, column: &Column, row: usize, sequence: u32) {
        match self.items.find_code(column, row) {
            Some(code) => {
                let count = &mut self.counts[code as usize];
                let max_support =
                    count.max_support.saturating_add((count.last_sequence != sequence).into());
                *count = ItemCount { max_support, last_sequence: sequence };
            }
            None => self.add_new_item(column, row, sequence),
        }
    }

    fn add_new_item(&mut self, column: &Column, row: usize, sequence: u32) {
        let values = &mut self.items.values;
        let len = self.counts.len();
        let text = values.text_bytes(0..len) + column.text_bytes(row..row + 1);
        if len == self.max_items || text > self.max_text_bytes {
            return self.evict_rare_items();
        }
        values.push_from(column, row);
        self.items.index.push(len + 1, self.max_items, &|code| hash_item(values, code));
        self.counts.push(ItemCount {
            max_support: self.max_untracked_support.saturating_add(1),
            last_sequence: sequence,
        });
    }

    /// Increments `max_untracked_support`, which then accounts for the row that did not fit.
    fn evict_rare_items(&mut self) {
        self.max_untracked_support = self.max_untracked_support.saturating_add(1);
        let retained = self.find_codes_above(self.max_untracked_support);
        if retained.len() < self.counts.len() {
            self.counts.retain(|count| count.max_support > self.max_untracked_support);
            self.items.retain_codes(&retained);
            self.items.values.reserve(self.max_items, self.max_text_bytes, false);
        }
    }

    fn find_codes_above(&self, min_exclusive: u32) -> Vec<u32> {
        let mut codes = Vec::with_capacity(self.counts.len());
        let counts = self.counts.iter().zip(0..);
        codes.extend(
            counts.filter(|(count, _)| count.max_support > min_exclusive).map(|(_, code)| code),
        );
        codes
    }

    /// Returns the items whose support may reach `min_support`, rarest first, so that the most
    /// frequent items have the fewest extensions.
    pub fn finish(
        mut self,
        min_support: u32,
        budget: &PatternBudget,
    ) -> Result<ItemDictionary, TrainingError> {
        let mut codes = self.find_codes_above(min_support - 1);
        let bytes = codes.len() * (ITEM_BYTES + prefix_span::ITEM_BYTES)
            + self.items.count_text_bytes(&codes);
        if self.max_untracked_support >= min_support || bytes > budget.item_bytes {
            return Err(TrainingError::TooManyItems);
        }
        codes.sort_unstable_by_key(|&code| (self.counts[code as usize].max_support, code));
        self.items.retain_codes(&codes);
        Ok(self.items)
    }
}
