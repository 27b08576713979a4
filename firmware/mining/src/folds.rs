//! Assigns rows to cross-validation folds, identically on every pass.

use crate::labels::ClassLabels;
use crate::random::{RngStream, SeededRng};
use alloc::vec::Vec;
use core::iter::zip;

/// The fold of a row that is never held out.
pub const NO_FOLD: u8 = u8::MAX;

/// Each fold has slots for its fraction of each class, and each row takes a remaining slot at
/// random. Every stratified assignment is therefore equally likely, for any row order.
pub struct StratifiedFoldAssigner {
    rng: SeededRng,
    fold_count: usize,
    /// Indexed by `class * fold_count + fold`.
    remaining_slots: Vec<u32>,
}

impl StratifiedFoldAssigner {
    /// If `fold_count` is 1, no row is held out.
    pub fn new(seed: u64, labels: &ClassLabels, fold_count: u8) -> StratifiedFoldAssigner {
        let mut slots = Vec::with_capacity(labels.counts.len() * usize::from(fold_count));
        // Remainder rows are assigned round-robin. Each class starts where the previous one
        // stopped.
        let count = u32::from(fold_count);
        let mut next_fold = 0;
        for row_count in labels.counts {
            let has_remainder_row =
                |fold: u32| (fold + count - next_fold) % count < row_count % count;
            slots.extend(
                (0..count).map(|fold| row_count / count + u32::from(has_remainder_row(fold))),
            );
            next_fold = (next_fold + row_count % count) % count;
        }
        StratifiedFoldAssigner {
            rng: SeededRng::new(seed, RngStream::Folds),
            fold_count: fold_count.into(),
            remaining_slots: slots,
        }
    }

    /// Returns the fold of the next row, whose class is `class`.
    pub fn assign_fold(&mut self, class: u8) -> u8 {
        if self.fold_count == 1 {
            return NO_FOLD;
        }
        let slots =
            &mut self.remaining_slots[usize::from(class) * self.fold_count..][..self.fold_count];
        let mut slot_index = self.rng.next_below(slots.iter().sum());
        for (fold, remaining) in zip(0.., slots) {
            if slot_index < *remaining {
                *remaining -= 1;
                return fold;
            }
            slot_index -= *remaining;
        }
        0
    }

    /// The number of rows of `class` that train the model for `fold`. Valid only before the first
    /// `assign_fold`.
    pub fn count_training_rows(&self, class: usize, fold: u8) -> u32 {
        let slots = &self.remaining_slots[class * self.fold_count..][..self.fold_count];
        let held_out = if self.fold_count == 1 { 0 } else { slots[usize::from(fold)] };
        slots.iter().sum::<u32>() - held_out
    }
}
