//! The rows that are resident in memory, and each tree's sample of them.
//!
//! If the table fits, all of it is resident. Otherwise a row is included with probability
//! `min(1, cost / cost_floor)`. Costing then accepts a resident row with probability
//! `max(cost, cost_floor) / normalizer`, which is `cost / normalizer` overall. Each fold has its
//! own rates, and uses only the resident rows that its own `cost_floor` would have included.

use super::costs::CostStatistics;
use super::job::TrainingJob;
use super::row_sampling::RowHasher;
use super::source::FixedPassSource;
use crate::labels::UNLABELLED;
use crate::random::{FixedProbability, SeededRng, UniformSample};
use crate::table::{self, FeatureBuilder, RankedTable};
use alloc::vec;
use alloc::vec::Vec;
use core::iter::zip;

/// Rows are selected in chunks of this size, and then copied column by column.
const COPY_CHUNK_ROWS: usize = 64;

/// The sampling rates of one fold's model.
#[derive(Clone, Copy)]
pub struct SamplingRates {
    /// 0 if the complete table is resident.
    pub cost_floor: f64,
    normalizer: f64,
}

struct ResidentRow {
    fold: u8,
    uniform: UniformSample,
    cost: f64,
}

pub struct ResidentSample {
    pub table: RankedTable,
    rows: Vec<ResidentRow>,
}

/// A resident row that one fold's model may be trained on.
pub struct EligibleRow {
    pub row: u16,
    /// The probability that each round of costing samples it.
    pub probability: FixedProbability,
}

impl TrainingJob<'_> {
    pub fn compute_sampling_rates(&self, costs: CostStatistics) -> SamplingRates {
        if self.fits_in_memory() {
            return SamplingRates { cost_floor: 0.0, normalizer: costs.max };
        }
        // Target five standard deviations below capacity. With cross-validation, halve that: the
        // training rows of any two folds cover the table.
        let capacity = self.budget.max_resident_rows;
        let target_rows =
            (capacity - 5 * capacity.isqrt()) / if self.budget.fold_count > 1 { 2 } else { 1 };
        let cost_floor = costs.total / target_rows as f64;
        // A round samples at most half of the resident rows, so that the trees differ.
        SamplingRates { cost_floor, normalizer: costs.max.max(2.0 * cost_floor) }
    }

    /// Loads resident sample `sample_index`, in one pass.
    pub fn load_resident_sample(
        &self,
        source: &mut FixedPassSource,
        rates: &[SamplingRates],
        sample_index: u16,
    ) -> ResidentSample {
        let capacity = self.labels.count_rows().min(self.budget.max_resident_rows as u64) as usize;
        let mut features: Vec<_> =
            self.types.iter().map(|&ty| FeatureBuilder::new(ty, capacity)).collect();
        let mut classes = Vec::with_capacity(capacity);
        let mut rows = Vec::with_capacity(capacity);
        let min_floor_excluding = |fold| {
            let others = rates.iter().enumerate().filter(|&(other, _)| other != fold);
            others.fold(f64::MAX, |min, (_, rates)| min.min(rates.cost_floor))
        };
        let cost_floors: Vec<f64> = (0..=rates.len()).map(min_floor_excluding).collect();
        let mut hasher = RowHasher::new(self.task.seed);
        let column_count = self.task.fields.len();
        let mut fold_assigner = self.create_fold_assigner();
        let fits_in_memory = self.fits_in_memory();
        let mut pending_rows = Vec::with_capacity(COPY_CHUNK_ROWS);
        source.run_pass(&mut |batch| {
            let mut hashes = (!fits_in_memory && !self.is_presampled)
                .then(|| hasher.hash_rows(batch, column_count));
            for row in 0..batch.rows {
                let (class, fold) = self.assign_class_and_fold(&mut fold_assigner, batch, row);
                let cost = self.task.get_cost(batch, row);
                let cost_floor = cost_floors[usize::from(fold).min(rates.len())];
                let hash = hashes.as_mut().and_then(Iterator::next);
                let uniform = hash.map_or(UniformSample::ZERO, |hash| {
                    hasher.next_seed(hash).to_uniform(sample_index)
                });
                let copies = match self.is_presampled {
                    true => {
                        batch.columns[column_count + usize::from(sample_index)].int(row) as usize
                    }
                    false => (fits_in_memory
                        || class != UNLABELLED
                            && uniform.is_below(FixedProbability::new(cost, cost_floor)))
                    .into(),
                };
                for _ in 0..copies.min(capacity - rows.len()) {
                    classes.push(class);
                    rows.push(ResidentRow { fold, uniform, cost });
                    pending_rows.push(row);
                    if pending_rows.len() == COPY_CHUNK_ROWS {
                        table::extend_features(
                            &mut features,
                            self.task.iter_feature_columns(batch),
                            &pending_rows,
                        );
                        pending_rows.clear();
                    }
                }
            }
            table::extend_features(
                &mut features,
                self.task.iter_feature_columns(batch),
                &pending_rows,
            );
            pending_rows.clear();
        });
        ResidentSample { table: RankedTable::new(features, classes), rows }
    }
}

impl ResidentSample {
    pub fn get_eligible_rows(
        &self,
        fold: u8,
        SamplingRates { cost_floor, normalizer }: SamplingRates,
    ) -> Vec<EligibleRow> {
        let mut eligible_rows = Vec::with_capacity(self.rows.len());
        let has_all_rows = cost_floor == 0.0;
        for (row, (resident, &class)) in zip(&self.rows, &self.table.classes).enumerate() {
            let is_sampled = || {
                has_all_rows
                    || resident.uniform.is_below(FixedProbability::new(resident.cost, cost_floor))
            };
            if class != UNLABELLED && resident.fold != fold && is_sampled() {
                let probability = FixedProbability::new(resident.cost.max(cost_floor), normalizer);
                eligible_rows.push(EligibleRow { row: row as u16, probability });
            }
        }
        eligible_rows
    }

    /// Each resident row's boosting weight. As in costing, sampling has already applied part of the
    /// cost.
    pub fn get_row_weights(&self, eligible_rows: &[EligibleRow]) -> Vec<u32> {
        let mut weights = vec![0; self.rows.len()];
        eligible_rows.iter().for_each(|eligible| {
            weights[usize::from(eligible.row)] = eligible.probability.to_raw()
        });
        weights
    }
}

/// Costing's rejection sampling: accepts each of `eligible_rows` with its probability.
#[inline(never)]
pub fn sample_by_rejection<'a>(
    eligible_rows: &[EligibleRow],
    mut rng: SeededRng,
    row_buffer: &'a mut [u16],
) -> &'a [u16] {
    let mut next_uniform = move || rng.next_uniform();
    let mut count = 0;
    for eligible in eligible_rows {
        if next_uniform().is_below(eligible.probability) {
            row_buffer[count] = eligible.row;
            count += 1;
        }
    }
    &row_buffer[..count]
}
