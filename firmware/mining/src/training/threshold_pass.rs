//! The last pass. It finds the text of each category that a tree tests. If the trees were built
//! from samples, it also finds which candidate thresholds are values of the data, so that none of
//! those is released.

use super::ClassifierTask;
use super::job::TrainingJob;
use super::source::FixedPassSource;
use crate::classifier::FittedClassifier;
use crate::fixed::multiply_high;
use crate::forest::Forest;
use crate::keys;
use crate::threshold::MAX_CANDIDATES;
use alloc::vec;
use alloc::vec::Vec;
use core::iter::zip;
use strongroom_protocol::column::{Batch, Column, StringArray};
use strongroom_protocol::types::Type;

impl TrainingJob<'_> {
    pub fn run_threshold_pass(
        &self,
        source: &mut FixedPassSource,
        classifiers: &mut [FittedClassifier],
    ) {
        let mut pass = ThresholdPass::new(self.task, classifiers, self.fits_in_memory());
        source.run_pass(&mut |batch| pass.scan_batch(self.task, batch, classifiers));
        pass.finish(classifiers);
    }
}

pub struct ThresholdPass {
    types: Vec<Type>,
    /// `None` if the thresholds are already chosen.
    candidates: Option<CandidateSet>,
}

impl ThresholdPass {
    pub fn new(
        task: &ClassifierTask,
        classifiers: &[FittedClassifier],
        fits_in_memory: bool,
    ) -> ThresholdPass {
        let types = task.get_feature_types();
        let candidates = (!fits_in_memory).then(|| {
            let mut count = 0;
            classifiers.iter().for_each(|classifier| classifier.for_each_gap(&mut |_| count += 1));
            let mut candidates = CandidateSet::new(count * MAX_CANDIDATES);
            for classifier in classifiers {
                classifier.for_each_gap(&mut |(feature, gap)| {
                    for value in gap.iter_candidates(types[feature]) {
                        candidates.insert(feature, keys::encode_value(types[feature], value));
                    }
                });
            }
            candidates
        });
        ThresholdPass { types, candidates }
    }

    pub fn scan_batch(
        &mut self,
        task: &ClassifierTask,
        batch: &Batch,
        classifiers: &mut [FittedClassifier],
    ) {
        for (feature, column) in zip(0.., task.iter_feature_columns(batch)) {
            match (self.types[feature], &mut self.candidates) {
                (Type::Text { .. }, _) => {
                    resolve_category_names(column.data().as_strings(), classifiers)
                }
                (Type::Boolean, _) | (_, None) => {}
                (ty, Some(candidates)) => candidates.mark_data_values(feature, ty, column),
            }
        }
    }

    /// Returns one bit per candidate slot, set if a scanned row has that value.
    pub fn get_data_value_bits(&self) -> Vec<u8> {
        let slots = self.candidates.iter().flat_map(|candidates| candidates.0.chunks(8));
        slots
            .map(|slots| {
                slots.iter().rfold(0, |bits, slot| bits << 1 | (slot & DATA_VALUE_BIT) as u8)
            })
            .collect()
    }

    /// Merges `data_value_bits` from another card's pass over the same classifiers.
    pub fn merge_data_value_bits(&mut self, data_value_bits: &[u8]) {
        let slots = self.candidates.iter_mut().flat_map(|candidates| candidates.0.chunks_mut(8));
        for (slots, &bits) in zip(slots, data_value_bits).filter(|(_, bits)| **bits != 0) {
            zip(slots, 0..)
                .for_each(|(slot, bit)| *slot |= u64::from(bits >> bit) & DATA_VALUE_BIT);
        }
    }

    pub fn finish(self, classifiers: &mut [FittedClassifier]) {
        let ThresholdPass { types, candidates: Some(candidates) } = self else { return };
        for classifier in classifiers {
            classifier.choose_thresholds(&types, |feature, value| {
                candidates.is_data_value(feature, keys::encode_value(types[feature], value))
            });
        }
    }
}

fn resolve_category_names(texts: &StringArray, classifiers: &mut [FittedClassifier]) {
    // Most names occur early, so check once per chunk whether any is still unresolved.
    const CHUNK_ROWS: usize = 1024;
    for start in (0..texts.len()).step_by(CHUNK_ROWS) {
        for classifier in &mut *classifiers {
            let FittedClassifier::Forest(Forest { names, .. }) = classifier else { continue };
            if names.values().all(Option::is_some) {
                continue;
            }
            for text in (start..texts.len()).take(CHUNK_ROWS).map(|row| texts.get(row)) {
                if let Some(name @ None) = names.get_mut(&keys::encode_text(text.as_bytes())) {
                    *name = Some(text.into());
                }
            }
        }
    }
}

/// A hash set of (feature, key) fingerprints. A collision can only reject a usable threshold; it
/// never accepts a data value.
struct CandidateSet(Vec<u64>);

/// The low bits of a slot.
const DATA_VALUE_BIT: u64 = 1;
const OCCUPIED_BIT: u64 = 2;

impl CandidateSet {
    fn new(count: usize) -> CandidateSet {
        CandidateSet(vec![0; count + count / 3 + 1])
    }

    /// Returns the slot that holds `key` or is free for it, and the key's fingerprint.
    #[inline]
    fn find_slot(&self, feature: usize, key: i128) -> (usize, u64) {
        let upper = keys::mix_hash((key >> 64) as u64 ^ feature as u64);
        let fingerprint = keys::mix_hash(upper ^ key as u64) & !DATA_VALUE_BIT | OCCUPIED_BIT;
        let mut slot_index =
            multiply_high((fingerprint >> 32) as u32, self.0.len() as u32) as usize;
        while self.0[slot_index] != 0 && self.0[slot_index] & !DATA_VALUE_BIT != fingerprint {
            slot_index = if slot_index + 1 == self.0.len() { 0 } else { slot_index + 1 };
        }
        (slot_index, fingerprint)
    }

    fn insert(&mut self, feature: usize, key: i128) {
        let (slot_index, fingerprint) = self.find_slot(feature, key);
        self.0[slot_index] = fingerprint;
    }

    fn mark_data_values(&mut self, feature: usize, ty: Type, column: &Column) {
        for row in (0..column.len()).filter(|&row| !column.is_null(row)) {
            let (slot_index, _) = self.find_slot(feature, keys::encode_row(ty, column, row));
            if self.0[slot_index] != 0 {
                self.0[slot_index] |= DATA_VALUE_BIT;
            }
        }
    }

    fn is_data_value(&self, feature: usize, key: i128) -> bool {
        self.0[self.find_slot(feature, key).0] & DATA_VALUE_BIT != 0
    }
}
