//! Continues an itemset search with bitmasks, once at most 32 items can extend the itemset.
//!
//! Each basket becomes a mask of those items, and equal masks are merged into one weighted mask. On
//! dense data, thousands of baskets reduce to a few masks.

use super::index::hash_word;
use super::prefix_span::{PendingPattern, SearchPath};
use super::reader::SequenceWord;
use super::scanner::for_each_word;
use super::trie::PatternStep;
use crate::fixed::multiply_high;
use alloc::vec;
use alloc::vec::Vec;
use strongroom_protocol::model::TrainingError;

/// The maximum number of items in a mask.
pub const MAX_MASK_ITEMS: usize = u32::BITS as usize;

/// Stack words for a mask and its weight. Each recursion level removes an item from every mask, so
/// a path never needs more entries than the baskets have items.
pub const ENTRY_WORDS: usize = 2;

const MAX_RECENT: usize = 4096;

type WeightedMask = [u32; ENTRY_WORDS];

/// The first item has the highest bit, since the card counts leading zeros in one instruction.
const FIRST_ITEM_BIT: u32 = 1 << (MAX_MASK_ITEMS - 1);

pub struct BitmaskMiner {
    /// By hash, the position at which a mask was last stored. A stale position only misses a merge.
    recent: Vec<u32>,
    codes: [u32; MAX_MASK_ITEMS],
}

/// Yields the indices of the items in `mask`, ascending.
#[inline]
fn iter_mask_items(mut mask: u32) -> impl Iterator<Item = usize> {
    core::iter::from_fn(move || {
        let item = (mask != 0).then(|| mask.leading_zeros())?;
        mask ^= FIRST_ITEM_BIT >> item;
        Some(item as usize)
    })
}

impl BitmaskMiner {
    pub fn new(max_words: usize) -> BitmaskMiner {
        BitmaskMiner { recent: vec![0; max_words.clamp(1, MAX_RECENT)], codes: [0; MAX_MASK_ITEMS] }
    }

    /// Extends `branches`, which must be sorted. `item_bits` is all zero before and after the call.
    pub fn extend_branches(
        &mut self,
        search_path: &mut SearchPath,
        (words, positions): (&[SequenceWord], &[u32]),
        branches: &[PendingPattern],
        item_bits: &mut [u32],
        free: &mut [u32],
    ) -> Result<(), TrainingError> {
        let mut nodes = [0; MAX_MASK_ITEMS];
        let mut all_items = 0;
        for (item, branch) in branches.iter().enumerate() {
            self.codes[item] = branch.step.get_code();
            nodes[item] = branch.node;
            item_bits[branch.step.get_code() as usize] = FIRST_ITEM_BIT >> item;
            all_items |= FIRST_ITEM_BIT >> item;
        }
        let mask = |&position: &u32| {
            let mut mask = 0;
            for_each_word(words, position, |word, _| {
                mask |= item_bits[word.to_step().get_code() as usize]
            });
            [mask, 1]
        };
        let (list, free) = self.merge_masks(positions.iter().map(mask), free.as_chunks_mut().0);
        branches.iter().for_each(|branch| item_bits[branch.step.get_code() as usize] = 0);
        self.extend_items(search_path, list, all_items, &nodes, free)
    }

    /// Stores the non-empty `entries` at the start of `free`. Returns them and the rest of `free`.
    #[inline]
    fn merge_masks<'a>(
        &mut self,
        entries: impl Iterator<Item = WeightedMask>,
        free: &'a mut [WeightedMask],
    ) -> (&'a [WeightedMask], &'a mut [WeightedMask]) {
        let recent = &mut self.recent[..];
        let mut len = 0;
        for [mask, weight] in entries.filter(|&[mask, _]| mask != 0) {
            let slot = multiply_high(hash_word(mask ^ mask >> 16), recent.len() as u32);
            let position = &mut recent[slot as usize];
            match free[..len].get_mut(*position as usize) {
                Some([existing, total]) if *existing == mask => *total += weight,
                _ => {
                    free[len] = [mask, weight];
                    *position = len as u32;
                    len += 1;
                }
            }
        }
        let (list, free) = free.split_at_mut(len);
        (list, free)
    }

    /// For each item in the mask `live`, extends its pattern by the later items.
    fn extend_items(
        &mut self,
        search_path: &mut SearchPath,
        list: &[WeightedMask],
        live: u32,
        nodes: &[u32; MAX_MASK_ITEMS],
        free: &mut [WeightedMask],
    ) -> Result<(), TrainingError> {
        let mut later_items = live;
        let min_support = search_path.consumer.get_min_support();
        for item in iter_mask_items(live) {
            let bit = FIRST_ITEM_BIT >> item;
            later_items ^= bit;
            if later_items == 0 {
                break;
            }
            let with_item = list.iter().filter(|&[mask, _]| mask & bit != 0);
            let (list, free) = self
                .merge_masks(with_item.map(|&[mask, weight]| [mask & later_items, weight]), free);
            let mut counts = [0; MAX_MASK_ITEMS];
            for &[mask, weight] in list {
                iter_mask_items(mask).for_each(|next| counts[next % MAX_MASK_ITEMS] += weight);
            }
            let code = self.codes[item];
            search_path.path.push(if search_path.path.is_empty() {
                PatternStep::sequence_extension(code)
            } else {
                PatternStep::itemset_extension(code)
            });
            let mut children = [0; MAX_MASK_ITEMS];
            let mut extended = 0u32;
            for next in iter_mask_items(later_items).filter(|&next| counts[next] >= min_support) {
                let step = PatternStep::itemset_extension(self.codes[next]);
                if let Some(child) = search_path.visit_extension(nodes[item], step, counts[next])? {
                    children[next] = child;
                    extended |= FIRST_ITEM_BIT >> next;
                }
            }
            if extended & extended.wrapping_sub(1) != 0 {
                self.extend_items(search_path, list, extended, &children, free)?;
            }
            search_path.path.pop();
        }
        Ok(())
    }
}
