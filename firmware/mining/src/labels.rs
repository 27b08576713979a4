//! The distinct values of the label column, and the row count of each.

use alloc::vec::Vec;
use serde::{Deserialize, Serialize};
use strongroom_protocol::column::{Column, ColumnData};
use strongroom_protocol::model::{MAX_CLASSES, TrainingError};
use strongroom_protocol::types::Type;

/// The class of a row whose label is NULL.
pub const UNLABELLED: u8 = MAX_CLASSES as u8;

/// Classes, numbered in the order of their values.
#[derive(Clone, Serialize, Deserialize)]
pub struct ClassLabels {
    pub values: Column,
    /// The row count of each class, including `UNLABELLED`.
    #[serde(with = "serde_big_array::BigArray")]
    pub counts: [u32; MAX_CLASSES + 1],
}

impl ClassLabels {
    pub(crate) fn get_class_count(&self) -> usize {
        self.values.len()
    }

    #[inline]
    pub(crate) fn find_class(&self, labels: &Column, row: usize) -> u8 {
        find_label(&self.values, labels, row).unwrap_or(UNLABELLED)
    }

    pub(crate) fn count_rows(&self) -> u64 {
        self.counts.iter().map(|&row_count| u64::from(row_count)).sum()
    }

    pub(crate) fn count_labelled_rows(&self) -> u64 {
        self.count_rows() - u64::from(self.counts[usize::from(UNLABELLED)])
    }
}

fn find_label(values: &Column, labels: &Column, row: usize) -> Option<u8> {
    (0..values.len())
        .find(|&class| values.compare(class, labels, row).is_eq())
        .map(|class| class as u8)
}

/// Collects [`ClassLabels`] in one pass.
pub struct LabelCounter {
    /// Classes in order of appearance.
    labels: ClassLabels,
    text_bytes: usize,
    error: Option<TrainingError>,
}

impl LabelCounter {
    /// `text_bytes` is the total capacity for the class names.
    pub fn new(ty: Type, text_bytes: usize) -> LabelCounter {
        let mut values = Column::empty(ty);
        values.reserve(MAX_CLASSES, text_bytes, false);
        LabelCounter { labels: ClassLabels { values, counts: [0; _] }, text_bytes, error: None }
    }

    pub fn add_column(&mut self, labels: &Column) {
        (0..labels.len()).for_each(|row| self.add_rows(labels, row, 1));
    }

    /// Counts `row_count` rows whose label is the value of `labels` at `row`.
    #[inline]
    pub(crate) fn add_rows(&mut self, labels: &Column, row: usize, row_count: u32) {
        let class = match find_label(&self.labels.values, labels, row) {
            Some(class) => class,
            None if labels.is_null(row) => UNLABELLED,
            None => self.add_class(labels, row),
        };
        self.add_count(class, row_count);
    }

    /// Adds the counts of `other`, which covers different rows.
    pub(crate) fn merge(&mut self, other: &ClassLabels) {
        (0..other.get_class_count())
            .for_each(|class| self.add_rows(&other.values, class, other.counts[class]));
        self.add_count(UNLABELLED, other.counts[usize::from(UNLABELLED)]);
    }

    fn add_count(&mut self, class: u8, row_count: u32) {
        let count = &mut self.labels.counts[usize::from(class)];
        *count = count.saturating_add(row_count);
    }

    fn add_class(&mut self, labels: &Column, row: usize) -> u8 {
        let bytes = if let ColumnData::Text(texts) = labels.data() {
            texts.get_bytes(row).len()
        } else {
            0
        };
        if self.labels.get_class_count() == MAX_CLASSES {
            self.error.get_or_insert(TrainingError::TooManyClasses);
        } else if bytes > self.text_bytes {
            self.error.get_or_insert(TrainingError::TooLarge);
        } else {
            self.text_bytes -= bytes;
            self.labels.values.push_from(labels, row);
            return (self.labels.get_class_count() - 1) as u8;
        }
        UNLABELLED
    }

    pub fn finish(self) -> Result<ClassLabels, TrainingError> {
        if let Some(error) = self.error {
            return Err(error);
        }
        let ClassLabels { values, counts: unsorted } = self.labels;
        let mut order: Vec<u32> = (0..values.len() as u32).collect();
        order.sort_unstable_by(|&a, &b| values.compare(a as usize, &values, b as usize));
        let mut counts = unsorted;
        order.iter().enumerate().for_each(|(to, &from)| counts[to] = unsorted[from as usize]);
        Ok(ClassLabels { values: values.gather(&order), counts })
    }
}
