//! Trains classifiers in a fixed number of passes over the rows.
//!
//! | pass | when | result |
//! |---|---|---|
//! | labels | always | the classes and their row counts, which determine the folds |
//! | costs | if there is a cost column | each fold's maximum and total cost |
//! | resident sample | once, or up to three times if `max_rows` rows exceed memory | the rows to train on |
//! | threshold | for trees with text features, or if `max_rows` rows exceed memory | category names, and the candidate thresholds that are data values |
//!
//! If a copy of `max_rows` rows also fits in memory, the source is scanned once and the passes read
//! the copy. Every condition above is public, so the number of scans is independent of the data.

mod budget;
mod costs;
pub mod distributed;
mod job;
mod resident_sample;
mod row_sampling;
mod source;
mod threshold_pass;

use crate::model::{ClassifierModel, CrossValidationModels, FittedClassifiers};
use alloc::vec::Vec;
use budget::TrainingBudget;
use core::ops::Range;
use source::{FixedPassSource, ScanCallback};
use strongroom_protocol::column::{Batch, Column};
use strongroom_protocol::model::{ClassifierConfig, TrainingError};
use strongroom_protocol::types::{Field, Type};

/// A source of training rows that can be scanned repeatedly.
pub trait TrainingRowSource {
    type Error;

    /// Calls `visit` with all the rows, in the same order on every call. Equal rows are adjacent.
    fn scan(&mut self, visit: &mut dyn FnMut(&Batch)) -> Result<(), Self::Error>;
}

/// A classifier to train. The number of scans depends only on the fold count and on these fields
/// except `seed`. All of them are public, so the scans disclose nothing about the data.
#[derive(Clone, Copy)]
pub struct ClassifierTask<'a> {
    /// It must have passed `ClassifierConfig::validate` for `fields`.
    pub learner: &'a ClassifierConfig,
    pub fields: &'a [Field],
    pub seed: u64,
    /// A public bound on the number of rows.
    pub max_rows: u64,
    /// The maximum heap bytes during training, including the result.
    pub memory: usize,
    /// The maximum heap bytes of the result. It is also capped at a third of `memory`.
    pub model_memory: usize,
}

impl<'a> ClassifierTask<'a> {
    pub(crate) fn get_label_field(&self) -> &'a Field {
        &self.fields[usize::from(self.learner.label)]
    }

    /// Yields the indices of the label, cost and feature columns. Unless `fits_in_memory`, it
    /// yields all columns, because sampling hashes the complete row.
    fn iter_used_columns(&self, fits_in_memory: bool) -> impl Iterator<Item = usize> {
        let ClassifierConfig { label, cost, features, .. } = self.learner;
        let is_used =
            move |index: &u16| index == label || Some(*index) == *cost || features.contains(index);
        (0..self.fields.len() as u16)
            .filter(move |index| !fits_in_memory || is_used(index))
            .map(usize::from)
    }

    fn get_feature_types(&self) -> Vec<Type> {
        self.learner.iter_feature_fields(self.fields).map(|feature| feature.ty).collect()
    }

    fn iter_feature_columns<'b>(&self, batch: &'b Batch) -> impl Iterator<Item = &'b Column> {
        self.learner.features.iter().map(|&index| &*batch.columns[usize::from(index)])
    }

    fn get_label_column<'b>(&self, batch: &'b Batch) -> &'b Column {
        &batch.columns[usize::from(self.learner.label)]
    }
}

/// Partition `index` of `count` equal partitions of a forest's rounds.
#[derive(Clone, Copy)]
pub struct RoundPartition {
    pub index: u16,
    pub count: u16,
}

impl RoundPartition {
    const ALL: RoundPartition = RoundPartition { index: 0, count: 1 };

    fn get_rounds(self, round_count: u16) -> Range<u16> {
        let start =
            |index: u16| (u32::from(round_count) * u32::from(index) / u32::from(self.count)) as u16;
        start(self.index)..start(self.index + 1)
    }
}

pub fn train_classifier<R: TrainingRowSource>(
    task: &ClassifierTask,
    rows: &mut R,
) -> Result<ClassifierModel, R::Error> {
    train_round_partition(task, 1, RoundPartition::ALL, rows)
}

/// Trains one model per held-out fold. `fold_count` must have passed `check_folds`.
pub fn cross_validate<R: TrainingRowSource>(
    task: &ClassifierTask,
    fold_count: u16,
    rows: &mut R,
) -> Result<CrossValidationModels, R::Error> {
    train_round_partition(task, fold_count, RoundPartition::ALL, rows).map(CrossValidationModels)
}

/// As [`train_classifier`] for one fold and [`cross_validate`] for more, but only for the rounds of
/// `partition`. [`ClassifierModel::append`] combines the partitions.
pub fn train_round_partition<R: TrainingRowSource>(
    task: &ClassifierTask,
    fold_count: u16,
    partition: RoundPartition,
    rows: &mut R,
) -> Result<ClassifierModel, R::Error> {
    train_with_scan(task, fold_count as u8, rows, |budget, scan| {
        let mut source = FixedPassSource::new(task, budget, scan);
        let fitted = job::run_passes(task, budget, partition, &mut source);
        source.finish();
        fitted
    })
}

/// Calls `fit` with an infallible scan callback. The first scan error is stored and returned
/// afterwards.
fn train_with_scan<R: TrainingRowSource>(
    task: &ClassifierTask,
    fold_count: u8,
    rows: &mut R,
    fit: impl FnOnce(&TrainingBudget, &mut ScanCallback) -> Result<FittedClassifiers, TrainingError>,
) -> Result<ClassifierModel, R::Error> {
    let budget = match TrainingBudget::new(task, fold_count) {
        Ok(budget) => budget,
        Err(error) => return Ok(ClassifierModel::new(task, Err(error))),
    };
    let mut scan_error = None;
    let mut scan = |visit: &mut dyn FnMut(&Batch)| {
        if scan_error.is_none() {
            scan_error = rows.scan(visit).err();
        }
    };
    let fitted = fit(&budget, &mut scan);
    match scan_error {
        Some(error) => Err(error),
        None => Ok(ClassifierModel::new(task, fitted)),
    }
}
