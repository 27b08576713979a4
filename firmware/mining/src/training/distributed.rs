//! Trains a forest on a large table that is partitioned among several cards, with the same result
//! as on one card. Every card runs every step, and the coordinator merges the results.
//!
//! | step | input on each card | output |
//! |---|---|---|
//! | [`LabelStatistics`] | its local rows | their class counts and costs |
//! | [`RowSampler`] | its local rows, in order | the rows of the resident samples |
//! | [`train_partition`] | every card's sampled rows, in order | its partition of the trees |
//! | [`ThresholdPassResult`] | its local rows | category names, and the candidate thresholds that are data values |
//!
//! The last column of a card's local rows is each row's multiplicity. Equal rows must be on the same
//! card. After a training error every step still scans its rows, so the host cannot observe it.

use super::budget::{MAX_RESIDENT_SAMPLES, TrainingBudget};
use super::costs::CostStatistics;
use super::job::{TrainingJob, validate_labels};
use super::row_sampling::RowHasher;
use super::source::FixedPassSource;
use super::threshold_pass::ThresholdPass;
use super::{ClassifierTask, RoundPartition, TrainingRowSource, train_with_scan};
use crate::classifier::FittedClassifier;
use crate::forest::CategoryNames;
use crate::labels::{ClassLabels, LabelCounter};
use crate::model::{ClassifierModel, FittedClassifiers};
use crate::random::FixedProbability;
use alloc::rc::Rc;
use alloc::vec::Vec;
use serde::{Deserialize, Serialize};
use strongroom_protocol::column::{Batch, ColumnData};
use strongroom_protocol::model::TrainingError;

/// The number of columns that [`RowSampler::sample_batch`] appends.
pub const SAMPLE_COLUMN_COUNT: usize = MAX_RESIDENT_SAMPLES as usize;

/// The maximum number of rows in a resident sample, or `None` if training cannot fit in memory.
pub fn get_max_resident_rows(task: &ClassifierTask) -> Option<u64> {
    TrainingBudget::new(task, 1).ok().map(|budget| budget.max_resident_rows as u64)
}

fn get_multiplicity(batch: &Batch, row: usize) -> u32 {
    batch.columns.last().map_or(0, |counts| counts.int(row).clamp(0, u32::MAX.into()) as u32)
}

/// The class counts and cost statistics of one card's rows, or after `merge` of all rows.
#[derive(Serialize, Deserialize)]
pub struct LabelStatistics {
    pub row_count: u64,
    labels: Result<ClassLabels, TrainingError>,
    costs: CostStatistics,
    has_negative_cost: bool,
}

fn create_label_counter(task: &ClassifierTask) -> LabelCounter {
    LabelCounter::new(
        task.get_label_field().ty,
        TrainingBudget::new(task, 1).map_or(0, |budget| budget.class_bytes),
    )
}

impl LabelStatistics {
    pub fn collect<R: TrainingRowSource>(
        task: &ClassifierTask,
        rows: &mut R,
    ) -> Result<LabelStatistics, R::Error> {
        let mut label_counter = create_label_counter(task);
        let mut costs = CostStatistics::default();
        let mut has_negative_cost = false;
        let mut row_count = 0;
        rows.scan(&mut |batch| {
            let labels = task.get_label_column(batch);
            for row in 0..batch.rows {
                let multiplicity = get_multiplicity(batch, row);
                label_counter.add_rows(labels, row, multiplicity);
                row_count += u64::from(multiplicity);
                if !labels.is_null(row) {
                    let cost = task.get_cost(batch, row);
                    let total =
                        if multiplicity == 1 { cost } else { cost * f64::from(multiplicity) };
                    has_negative_cost |= cost < 0.0;
                    costs = costs.merge(CostStatistics { max: cost, total });
                }
            }
        })?;
        Ok(LabelStatistics { row_count, labels: label_counter.finish(), costs, has_negative_cost })
    }

    pub fn merge(task: &ClassifierTask, partitions: &[LabelStatistics]) -> LabelStatistics {
        let mut label_counter = create_label_counter(task);
        let merged = partitions.iter().try_for_each(|statistics| {
            statistics.labels.as_ref().map(|labels| label_counter.merge(labels))
        });
        LabelStatistics {
            row_count: partitions.iter().map(|statistics| statistics.row_count).sum(),
            labels: merged.map_err(|error| *error).and_then(|()| label_counter.finish()),
            costs: partitions
                .iter()
                .fold(CostStatistics::default(), |costs, statistics| costs.merge(statistics.costs)),
            has_negative_cost: partitions.iter().any(|statistics| statistics.has_negative_cost),
        }
    }

    fn create_job<'a>(
        &self,
        task: &'a ClassifierTask,
        budget: &'a TrainingBudget,
    ) -> Result<TrainingJob<'a>, TrainingError> {
        let labels = validate_labels(self.labels.clone()?, task, budget)?;
        if self.has_negative_cost {
            Err(TrainingError::NegativeCost)
        } else if self.costs.total > 0.0 {
            Ok(TrainingJob { is_presampled: true, ..TrainingJob::new(task, budget, labels) })
        } else {
            Err(TrainingError::NoCosts)
        }
    }
}

/// Selects the local rows that belong to the resident samples.
pub struct RowSampler<'a> {
    task: &'a ClassifierTask<'a>,
    hasher: RowHasher,
    cost_floor: f64,
    resident_sample_count: u16,
}

impl<'a> RowSampler<'a> {
    /// `statistics` must cover all rows, which must number more than [`get_max_resident_rows`].
    pub fn new(task: &'a ClassifierTask<'a>, statistics: &LabelStatistics) -> RowSampler<'a> {
        let plan = |budget| {
            statistics.create_job(task, &budget).map(|job| {
                (
                    job.compute_sampling_rates(statistics.costs).cost_floor,
                    job.get_resident_sample_count(),
                )
            })
        };
        let (cost_floor, resident_sample_count) =
            TrainingBudget::new(task, 1).and_then(plan).unwrap_or_default();
        RowSampler { task, hasher: RowHasher::new(task.seed), cost_floor, resident_sample_count }
    }

    /// Returns the rows of `batch` that are in any resident sample. The multiplicity column is
    /// replaced by one copy count per sample.
    pub fn sample_batch(&mut self, batch: &Batch) -> Batch {
        let column_count = self.task.fields.len();
        let labels = self.task.get_label_column(batch);
        let mut sampled_rows = Vec::new();
        let mut copies = [const { Vec::new() }; SAMPLE_COLUMN_COUNT];
        for (row, hash) in self.hasher.hash_rows(batch, column_count).enumerate() {
            if labels.is_null(row) || self.resident_sample_count == 0 {
                continue;
            }
            let probability =
                FixedProbability::new(self.task.get_cost(batch, row), self.cost_floor);
            let mut copy_counts = [0; SAMPLE_COLUMN_COUNT];
            for _ in 0..get_multiplicity(batch, row) {
                let row_seed = self.hasher.next_seed(hash);
                (0..self.resident_sample_count).zip(&mut copy_counts).for_each(
                    |(sample_index, count)| {
                        *count += i32::from(row_seed.to_uniform(sample_index).is_below(probability))
                    },
                );
            }
            if copy_counts != [0; SAMPLE_COLUMN_COUNT] {
                sampled_rows.push(row as u32);
                copies.iter_mut().zip(copy_counts).for_each(|(column, count)| column.push(count));
            }
        }
        let mut batch = batch.select(&Vec::from_iter(0..column_count)).gather(&sampled_rows);
        batch.columns.extend(copies.map(|copies| Rc::new(ColumnData::I32(copies).into())));
        batch
    }
}

/// Trains the trees of `partition`, without category names or thresholds.
pub fn train_partition<R: TrainingRowSource>(
    task: &ClassifierTask,
    statistics: &LabelStatistics,
    partition: RoundPartition,
    sampled_rows: &mut R,
) -> Result<ClassifierModel, R::Error> {
    train_with_scan(task, 1, sampled_rows, |budget, scan| {
        let mut source =
            FixedPassSource::Scanned { scan, remaining_passes: budget.resident_sample_count };
        let fitted = statistics.create_job(task, budget).and_then(|job| {
            let classifiers = job.train_forests(
                &mut source,
                &[job.compute_sampling_rates(statistics.costs)],
                partition,
            )?;
            Ok(FittedClassifiers { labels: job.labels, classifiers })
        });
        source.finish();
        fitted
    })
}

/// The category names and data values that the threshold pass found in one card's rows.
#[derive(Serialize, Deserialize)]
pub struct ThresholdPassResult {
    data_value_bits: Vec<u8>,
    names: CategoryNames,
}

impl ThresholdPassResult {
    /// Runs the threshold pass over one card's `rows`. `model` must contain every partition's
    /// trees.
    pub fn collect<R: TrainingRowSource>(
        task: &ClassifierTask,
        mut model: ClassifierModel,
        rows: &mut R,
    ) -> Result<ThresholdPassResult, R::Error> {
        let classifiers = model.get_classifiers_mut();
        let mut pass = ThresholdPass::new(task, classifiers, false);
        rows.scan(&mut |batch| pass.scan_batch(task, batch, classifiers))?;
        let mut names = get_category_names(classifiers).map(core::mem::take).unwrap_or_default();
        names.retain(|_, name| name.is_some());
        Ok(ThresholdPassResult { data_value_bits: pass.get_data_value_bits(), names })
    }

    /// Sets the category names and thresholds of `model` from the `results` of all cards.
    pub fn finalize_model<E>(
        task: &ClassifierTask,
        model: &mut ClassifierModel,
        results: impl Iterator<Item = Result<ThresholdPassResult, E>>,
    ) -> Result<(), E> {
        let classifiers = model.get_classifiers_mut();
        let mut pass = ThresholdPass::new(task, classifiers, false);
        for result in results {
            let ThresholdPassResult { data_value_bits, names: card_names } = result?;
            pass.merge_data_value_bits(&data_value_bits);
            if let Some(names) = get_category_names(classifiers) {
                names.extend(card_names);
            }
        }
        pass.finish(classifiers);
        Ok(())
    }
}

fn get_category_names(classifiers: &mut [FittedClassifier]) -> Option<&mut CategoryNames> {
    if let [FittedClassifier::Forest(forest)] = classifiers {
        Some(&mut forest.names)
    } else {
        None
    }
}
