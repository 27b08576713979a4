//! Counts the distinct subjects that support each statistic of a model, for `min_group`.
//!
//! A model numbers its statistics and reports which of them each training row supports. Rows arrive
//! grouped by subject, so a statistic needs only a count and its last subject, independent of the
//! number of subjects.

use crate::TrainedModel;
use crate::patterns::PatternSubjectCounter;
use alloc::vec;
use alloc::vec::Vec;
use core::iter::zip;
use strongroom_protocol::column::{Batch, Column};

/// One bit per statistic: set if at least `min_subject_count` distinct subjects support it.
pub struct SupportedRuleMask {
    pub(crate) min_subject_count: u32,
    bits: Vec<u8>,
}

impl SupportedRuleMask {
    /// This many masks together use no more memory than the model that they describe.
    pub const MASKS_PER_MODEL_BUDGET: usize = 32;

    /// `supported` yields one flag per statistic, in index order.
    pub(crate) fn new(
        min_subject_count: u32,
        supported: impl Iterator<Item = bool>,
    ) -> SupportedRuleMask {
        let mut bits = Vec::with_capacity(supported.size_hint().0.div_ceil(8));
        for (statistic_index, is_supported) in supported.enumerate() {
            bits.resize(statistic_index / 8 + 1, 0);
            bits[statistic_index / 8] |= u8::from(is_supported) << (statistic_index % 8);
        }
        SupportedRuleMask { min_subject_count, bits }
    }

    pub(crate) fn is_supported(&self, statistic_index: usize) -> bool {
        self.bits[statistic_index / 8] >> (statistic_index % 8) & 1 == 1
    }

    /// Clears every bit that is not set in `other`.
    pub fn intersect(&mut self, other: &SupportedRuleMask) {
        zip(&mut self.bits, &other.bits).for_each(|(byte, other)| *byte &= other);
    }
}

#[derive(Clone, Copy, Default)]
struct SubjectCount {
    subject_count: u32,
    last_subject: u32,
}

/// Counts subjects in one pass over the training rows. Uses at most twice the model's memory limit.
pub struct SubjectCounter<'a> {
    model: &'a TrainedModel,
    counts: Vec<SubjectCount>,
    /// The current subject's 1-based ordinal. `last_subject_value` is its value.
    subject_number: u32,
    last_subject_value: Option<Column>,
    /// A pattern is supported by a set of rows, not by one row, so it needs a separate counter.
    pattern_counter: Option<PatternSubjectCounter<'a>>,
}

impl SubjectCounter<'_> {
    pub fn new(model: &TrainedModel) -> SubjectCounter<'_> {
        let pattern_counter = if let TrainedModel::Patterns(patterns) = model {
            PatternSubjectCounter::new(patterns)
        } else {
            None
        };
        let counts = vec![SubjectCount::default(); model.count_statistics()];
        SubjectCounter {
            model,
            counts,
            subject_number: 0,
            last_subject_value: None,
            pattern_counter,
        }
    }

    /// Counts `batch`, where `subjects` holds each row's subject. The rows of one subject must be
    /// adjacent, and for patterns also sorted. No subject may be NULL. Otherwise a subject could be
    /// counted twice, and a rule released with too few subjects.
    pub fn add_batch(&mut self, batch: &Batch, subjects: &Column) {
        if let Some(patterns) = &mut self.pattern_counter {
            return patterns.add_batch(batch, subjects);
        }
        let mut subject_numbers = Vec::with_capacity(batch.rows);
        for row in 0..batch.rows {
            if self
                .last_subject_value
                .as_ref()
                .is_none_or(|last_subject| last_subject.compare(0, subjects, row).is_ne())
            {
                self.last_subject_value = Some(subjects.slice(row..row + 1));
                self.subject_number = self.subject_number.saturating_add(1);
            }
            subject_numbers.push(self.subject_number);
        }
        self.model.visit_row_statistics(batch, &mut |row, statistic_index| {
            let count = &mut self.counts[statistic_index];
            count.subject_count += u32::from(count.last_subject != subject_numbers[row]);
            count.last_subject = subject_numbers[row];
        });
    }

    pub fn finish(self, min_subject_count: u32) -> SupportedRuleMask {
        match self.pattern_counter {
            Some(patterns) => patterns.finish(min_subject_count),
            None => SupportedRuleMask::new(
                min_subject_count,
                self.counts.iter().map(|count| count.subject_count >= min_subject_count),
            ),
        }
    }
}
