//! Runs the training passes in order, and the rounds between them.

use super::budget::TrainingBudget;
use super::resident_sample::{EligibleRow, ResidentSample, SamplingRates, sample_by_rejection};
use super::source::FixedPassSource;
use super::{ClassifierTask, RoundPartition};
use crate::c45::C45TreeBuilder;
use crate::classifier::FittedClassifier;
use crate::ensemble::EnsembleTrainer;
use crate::folds::StratifiedFoldAssigner;
use crate::forest::{Forest, TreeBudget};
use crate::labels::{ClassLabels, LabelCounter};
use crate::model::FittedClassifiers;
use crate::random::{RngStream, SeededRng};
use alloc::vec;
use alloc::vec::Vec;
use core::iter::zip;
use core::ops::Range;
use strongroom_protocol::column::Batch;
use strongroom_protocol::model::{ClassifierAlgorithm, TrainingError};
use strongroom_protocol::types::Type;

/// The state that the passes after label counting share.
pub struct TrainingJob<'a> {
    pub task: &'a ClassifierTask<'a>,
    pub budget: &'a TrainingBudget,
    pub types: Vec<Type>,
    pub labels: ClassLabels,
    /// Whether the rows come from a `RowSampler`, with a copy count for each resident sample.
    pub is_presampled: bool,
}

/// May return early on an error: [`FixedPassSource::finish`] then runs the remaining passes, so the
/// host observes the same number of scans.
pub fn run_passes(
    task: &ClassifierTask,
    budget: &TrainingBudget,
    partition: RoundPartition,
    source: &mut FixedPassSource,
) -> Result<FittedClassifiers, TrainingError> {
    let job = TrainingJob::new(task, budget, count_labels(task, budget, source)?);
    let rates: Vec<SamplingRates> = job
        .compute_fold_costs(source)?
        .into_iter()
        .map(|costs| job.compute_sampling_rates(costs))
        .collect();

    let mut classifiers = match task.learner.get_estimator_algorithm() {
        ClassifierAlgorithm::Tree => job.train_forests(source, &rates, partition)?,
        _ => job.train_ensembles(source, &rates)?,
    };
    if budget.has_threshold_pass {
        job.run_threshold_pass(source, &mut classifiers);
    }
    Ok(FittedClassifiers { labels: job.labels, classifiers })
}

fn count_labels(
    task: &ClassifierTask,
    budget: &TrainingBudget,
    source: &mut FixedPassSource,
) -> Result<ClassLabels, TrainingError> {
    let mut label_counter = LabelCounter::new(task.get_label_field().ty, budget.class_bytes);
    source.run_pass(&mut |batch| label_counter.add_column(task.get_label_column(batch)));
    let labels = label_counter.finish()?;
    if source.has_overflowed() {
        Err(TrainingError::TooLarge)
    } else {
        validate_labels(labels, task, budget)
    }
}

pub fn validate_labels(
    labels: ClassLabels,
    task: &ClassifierTask,
    budget: &TrainingBudget,
) -> Result<ClassLabels, TrainingError> {
    if labels.count_rows() > task.max_rows.min((u32::MAX - 1).into()) {
        return Err(TrainingError::TooLarge);
    }
    match labels.count_labelled_rows() {
        0 => Err(TrainingError::NoLabels),
        1 if budget.fold_count > 1 => Err(TrainingError::TooFewLabels),
        _ => Ok(labels),
    }
}

impl<'a> TrainingJob<'a> {
    pub fn new(
        task: &'a ClassifierTask,
        budget: &'a TrainingBudget,
        labels: ClassLabels,
    ) -> TrainingJob<'a> {
        TrainingJob { task, budget, types: task.get_feature_types(), labels, is_presampled: false }
    }

    /// No more than the actual rows need, so that the model is independent of a loose `max_rows`.
    pub fn get_resident_sample_count(&self) -> u16 {
        self.labels
            .count_rows()
            .div_ceil(self.budget.max_resident_rows as u64)
            .min(self.budget.resident_sample_count.into()) as u16
    }

    /// Whether all the actual rows fit in one resident sample. Unlike the budget's flag, this is
    /// secret.
    pub fn fits_in_memory(&self) -> bool {
        self.labels.count_rows() <= self.budget.max_resident_rows as u64
    }

    pub fn create_fold_assigner(&self) -> StratifiedFoldAssigner {
        StratifiedFoldAssigner::new(self.task.seed, &self.labels, self.budget.fold_count)
    }

    /// The class and the fold of the next row of a pass.
    pub fn assign_class_and_fold(
        &self,
        fold_assigner: &mut StratifiedFoldAssigner,
        batch: &Batch,
        row: usize,
    ) -> (u8, u8) {
        let class = self.labels.find_class(self.task.get_label_column(batch), row);
        (class, fold_assigner.assign_fold(class))
    }

    /// Returns each fold's forest, with the trees of the rounds in `partition`.
    pub fn train_forests(
        &self,
        source: &mut FixedPassSource,
        rates: &[SamplingRates],
        partition: RoundPartition,
    ) -> Result<Vec<FittedClassifier>, TrainingError> {
        let round_count = self.task.learner.get_sample_count();
        let resident_sample_count = self.get_resident_sample_count();
        let partition_rounds = partition.get_rounds(round_count);
        let mut forests: Vec<_> =
            rates.iter().map(|_| Forest::new(partition_rounds.len())).collect();
        for sample_index in 0..resident_sample_count {
            let sample_rounds =
                RoundPartition { index: sample_index, count: resident_sample_count }
                    .get_rounds(round_count);
            let rounds = sample_rounds.start.max(partition_rounds.start)
                ..sample_rounds.end.min(partition_rounds.end);
            if !rounds.is_empty() {
                let resident = self.load_resident_sample(source, rates, sample_index);
                let tree_counts = [sample_rounds.len(), round_count.into()];
                let tree_budget = TreeBudget::new(
                    self.budget.fold_bytes,
                    tree_counts,
                    &resident.table,
                    !self.fits_in_memory(),
                );
                self.grow_trees(
                    &resident,
                    rates,
                    rounds,
                    tree_budget.ok_or(TrainingError::TooLarge)?,
                    &mut forests,
                )?;
            }
        }
        Ok(forests.into_iter().map(FittedClassifier::Forest).collect())
    }

    fn train_ensembles(
        &self,
        source: &mut FixedPassSource,
        rates: &[SamplingRates],
    ) -> Result<Vec<FittedClassifier>, TrainingError> {
        let ClassifierTask { learner, seed, .. } = *self.task;
        let TrainingBudget { mut limits, fold_bytes, max_resident_rows, row_bytes, .. } =
            *self.budget;
        let resident = self.load_resident_sample(source, rates, 0);
        let mut ensembles = Vec::with_capacity(rates.len());
        limits.scratch_bytes +=
            max_resident_rows.saturating_sub(self.labels.count_rows() as usize) * row_bytes;
        for (fold, &rates) in zip(0.., rates) {
            let mut eligible_rows = resident.get_eligible_rows(fold, rates);
            eligible_rows.retain(|eligible| eligible.probability.to_raw() > 0);
            let mut row_buffer: Vec<u16> =
                eligible_rows.iter().map(|eligible| eligible.row).collect();
            let trainer = EnsembleTrainer::new(
                learner,
                limits,
                &resident.table,
                &row_buffer,
                self.fits_in_memory(),
                fold_bytes,
            );
            let mut trainer = trainer.ok_or(TrainingError::TooLarge)?;
            let weights = (learner.algorithm == ClassifierAlgorithm::Boosting)
                .then(|| resident.get_row_weights(&eligible_rows));
            for round in 0..learner.get_sample_count() {
                let rows = self.sample_round(&eligible_rows, fold, round, &mut row_buffer);
                if !rows.is_empty() {
                    let rng = SeededRng::new(seed, RngStream::Order { fold, round });
                    trainer
                        .fit_estimator(round, rows, weights.as_deref(), rng)
                        .ok_or(TrainingError::TooLarge)?;
                }
            }
            ensembles.push(FittedClassifier::Ensemble(trainer.finish()));
        }
        Ok(ensembles)
    }

    /// Returns the training rows of `round`. `row_buffer` has one entry per eligible row.
    fn sample_round<'b>(
        &self,
        eligible_rows: &[EligibleRow],
        fold: u8,
        round: u16,
        row_buffer: &'b mut [u16],
    ) -> &'b [u16] {
        let mut rng = SeededRng::new(self.task.seed, RngStream::Tree { fold, round });
        match self.task.learner.algorithm {
            ClassifierAlgorithm::Costing => {
                return sample_by_rejection(eligible_rows, rng, row_buffer);
            }
            ClassifierAlgorithm::Bagging => row_buffer.fill_with(|| {
                eligible_rows[rng.next_below(eligible_rows.len() as u32) as usize].row
            }),
            _ => {
                zip(&mut *row_buffer, eligible_rows).for_each(|(row, eligible)| *row = eligible.row)
            }
        }
        row_buffer
    }

    /// Adds the trees of `rounds` to every fold's forest.
    fn grow_trees(
        &self,
        resident: &ResidentSample,
        rates: &[SamplingRates],
        rounds: Range<u16>,
        tree_budget: TreeBudget,
        forests: &mut [Forest],
    ) -> Result<(), TrainingError> {
        let mut builder = C45TreeBuilder::new(&resident.table, self.task.learner.min_leaf);
        let fits_in_memory = self.fits_in_memory();
        for (fold, (forest, &rates)) in zip(0.., zip(forests, rates)) {
            let eligible_rows = resident.get_eligible_rows(fold, rates);
            let mut row_buffer = vec![0; eligible_rows.len()];
            for round in rounds.clone() {
                let rows = self.sample_round(&eligible_rows, fold, round, &mut row_buffer);
                if builder.set_sample(rows.iter().copied()) == 0 {
                    continue;
                }
                let mut budget = tree_budget.to_remaining_budget();
                let mut tree = builder.build_tree(&mut budget).ok_or(TrainingError::TooLarge)?;
                forest.names.extend(budget.names);
                if fits_in_memory {
                    let features = &resident.table.features;
                    tree.choose_thresholds(&self.types, |index, value| {
                        features[index].contains_value(value)
                    });
                }
                tree.round = round;
                forest.trees.push(tree);
            }
        }
        Ok(())
    }
}
