//! Computes the cost statistics of each fold's training rows.

use super::ClassifierTask;
use super::job::TrainingJob;
use super::source::FixedPassSource;
use crate::labels::UNLABELLED;
use alloc::vec;
use alloc::vec::Vec;
use serde::{Deserialize, Serialize};
use strongroom_protocol::column::{Batch, ColumnData};
use strongroom_protocol::model::TrainingError;
use strongroom_protocol::types::{Type, key_to_double};

/// Costs are clamped to this value, so that their sum is finite.
const MAX_COST: f64 = 1e290;

/// The maximum and total cost of a set of labelled rows.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct CostStatistics {
    pub max: f64,
    pub total: f64,
}

impl CostStatistics {
    pub fn merge(self, other: CostStatistics) -> CostStatistics {
        CostStatistics { max: self.max.max(other.max), total: self.total + other.total }
    }
}

impl ClassifierTask<'_> {
    /// A row's cost, in the column's smallest unit: 0 for NULL, and 1 if there is no cost column.
    pub(super) fn get_cost(&self, batch: &Batch, row: usize) -> f64 {
        let Some(column_index) = self.learner.cost.map(usize::from) else { return 1.0 };
        match batch.columns[column_index].data() {
            ColumnData::I64(keys) if self.fields[column_index].ty == Type::Double => {
                key_to_double(keys[row]).min(MAX_COST)
            }
            ColumnData::I32(costs) => costs[row].into(),
            _ => batch.columns[column_index].int(row) as f64,
        }
    }
}

impl TrainingJob<'_> {
    /// For each fold, the cost statistics of the rows that train its model.
    pub fn compute_fold_costs(
        &self,
        source: &mut FixedPassSource,
    ) -> Result<Vec<CostStatistics>, TrainingError> {
        let mut fold_assigner = self.create_fold_assigner();
        let fold_count = self.budget.fold_count;
        if self.task.learner.cost.is_none() {
            let total = |fold| {
                let classes = 0..self.labels.get_class_count();
                classes.map(|class| f64::from(fold_assigner.count_training_rows(class, fold))).sum()
            };
            return Ok((0..fold_count)
                .map(|fold| CostStatistics { max: 1.0, total: total(fold) })
                .collect());
        }
        // One entry per fold, then one for the rows that are never held out.
        let mut fold_costs = vec![CostStatistics::default(); usize::from(fold_count) + 1];
        let mut has_negative_cost = false;
        source.run_pass(&mut |batch| {
            for row in 0..batch.rows {
                let (class, fold) = self.assign_class_and_fold(&mut fold_assigner, batch, row);
                if class != UNLABELLED {
                    let cost = self.task.get_cost(batch, row);
                    let fold_cost = &mut fold_costs[usize::from(fold.min(fold_count))];
                    has_negative_cost |= cost < 0.0;
                    *fold_cost = fold_cost.merge(CostStatistics { max: cost, total: cost });
                }
            }
        });
        if has_negative_cost {
            return Err(TrainingError::NegativeCost);
        }
        let merge_other_folds = |fold| {
            let others = fold_costs.iter().enumerate().filter(|&(other, _)| other != fold);
            let costs = others
                .fold(CostStatistics::default(), |costs, (_, &fold_cost)| costs.merge(fold_cost));
            if costs.total > 0.0 { Ok(costs) } else { Err(TrainingError::NoCosts) }
        };
        (0..usize::from(fold_count)).map(merge_other_folds).collect()
    }
}
