//! An index from items to this party's baskets in one ownership partition.

use std::borrow::Cow;
use std::iter::{successors, zip};
use std::sync::OnceLock;

const WORD_BITS: usize = u64::BITS as usize;

/// A conjunction of (item id, whether the item must be present) on one party's items in a basket.
pub type ItemPredicate = Vec<(u32, bool)>;

pub struct InvertedIndex {
    basket_count: usize,
    /// The basket indices for each item id.
    posting_lists: Vec<Vec<u32>>,
    /// `posting_lists` as bitmaps. To save memory, they are cached only for multi-item predicates.
    bitmaps: Vec<OnceLock<Vec<u64>>>,
}

impl InvertedIndex {
    pub fn new(basket_count: usize, item_count: usize) -> InvertedIndex {
        InvertedIndex {
            basket_count,
            posting_lists: vec![Vec::new(); item_count],
            bitmaps: vec![OnceLock::new(); item_count],
        }
    }

    pub fn add(&mut self, item: usize, basket_index: u32) {
        self.posting_lists[item].push(basket_index);
    }

    /// Returns the indices of the baskets that satisfy `predicate`.
    pub fn find_matches(&self, predicate: &ItemPredicate) -> Vec<u32> {
        let mut basket_indices = Vec::new();
        for (word, first) in zip(self.evaluate_bitmap(predicate), (0..).step_by(WORD_BITS)) {
            let remainders =
                successors(Some(word), |remainder| Some(remainder & remainder.wrapping_sub(1)));
            basket_indices.extend(
                remainders
                    .take_while(|&remainder| remainder != 0)
                    .map(|remainder| first + remainder.trailing_zeros()),
            );
        }
        basket_indices
    }

    fn evaluate_bitmap(&self, predicate: &ItemPredicate) -> Vec<u64> {
        let mut words = vec![u64::MAX; self.basket_count / WORD_BITS];
        words.push((1 << (self.basket_count % WORD_BITS)) - 1);
        for &(item, is_present) in predicate {
            let item = item as usize;
            let invert_mask = if is_present { 0 } else { u64::MAX };
            let bits = match predicate.len() {
                1 => Cow::Owned(self.build_bitmap(item)),
                _ => Cow::Borrowed(self.bitmaps[item].get_or_init(|| self.build_bitmap(item))),
            };
            zip(&mut words, bits.iter()).for_each(|(word, bits)| *word &= bits ^ invert_mask);
        }
        words
    }

    fn build_bitmap(&self, item: usize) -> Vec<u64> {
        let mut bits = vec![0; self.basket_count / WORD_BITS + 1];
        for basket_index in
            self.posting_lists[item].iter().map(|&basket_index| basket_index as usize)
        {
            bits[basket_index / WORD_BITS] |= 1 << (basket_index % WORD_BITS);
        }
        bits
    }
}
