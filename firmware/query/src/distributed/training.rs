//! Model training. Several cards share the training query and a forest's rounds. If the table
//! exceeds the resident sample, they also share the passes over it.

use super::distribution::{DistributedPlan, Distribution};
use super::stage::StageOutput;
use super::stream::{fetch_value, get_max_encoded_bytes, publish_value};
use super::training_task::{TrainingSpec, TrainingStep, TrainingTask};
use super::{Coordinator, DistributedPlanner, TaskReport};
use crate::context::{ExecutionContext, Result};
use crate::models::ModelRegistry;
use crate::row;
use alloc::vec::Vec;
use serde::Serialize;
use strongroom_mining::ClassifierModel;
use strongroom_mining::distributed::{
    self, LabelStatistics, SAMPLE_COLUMN_COUNT, ThresholdPassResult,
};
use strongroom_protocol::digest::Hash;
use strongroom_protocol::expr::ColumnSet;
use strongroom_protocol::logical_plan::{Attribute, LogicalPlan, find_attribute};
use strongroom_protocol::plan::Query;
use strongroom_protocol::size_class::{round_row_count, round_row_count_down};
use strongroom_protocol::types::Type;

/// The maximum size of a training task's result, excluding trees and text values.
const FIXED_BYTES: usize = 64 << 10;

#[allow(clippy::large_enum_variant, reason = "returned once for each model, and never stored")]
enum PartitionedTraining {
    Trained(ClassifierModel),
    /// The table is small enough to replicate. This plan yields its rows.
    Skipped(DistributedPlan),
}

impl Coordinator<'_> {
    /// Trains model `model_index` for all its uses in the plan.
    pub fn train_model(
        &mut self,
        context: &mut ExecutionContext,
        models: &mut ModelRegistry,
        model_index: u16,
        seed: u64,
    ) -> Result {
        let model = &self.plan.models[usize::from(model_index)];
        if self.partitioner.partition_count > 1 {
            for (folds, forest) in (DistributedPlanner { coordinator: self, context, models })
                .train_forests(model_index, seed)?
            {
                models.add_classifier(context, model_index, folds, forest);
            }
            if models.list_untrained_uses(model_index).is_empty()
                && model.min_group_constraints.is_empty()
            {
                return Ok(());
            }
        }
        let _workspace = ModelRegistry::reserve_workspace(context);
        let rows = self.create_physical_planner(models).sort_training_rows(
            context,
            model_index,
            &Vec::from_iter(model.get_min_group_columns()),
        )?;
        models.train(context, self.plan, model_index, rows, seed)
    }
}

/// Whether a table of `rows` rows exceeds the resident sample. The host observes the result, so it
/// depends only on the size class of `rows`.
fn exceeds_resident_sample(spec: &TrainingSpec, query: &Query, rows: u64) -> bool {
    let width = row::get_row_bytes(&query.get_attributes());
    let min_rows = round_row_count_down(round_row_count(rows, width) - 1, width);
    distributed::get_max_resident_rows(&spec.to_distributed_training())
        .is_some_and(|sample_rows| min_rows > sample_rows)
}

impl DistributedPlanner<'_, '_, '_> {
    /// Runs the distributed stages of the training query, and trains any forests. Returns each
    /// forest with its fold count.
    fn train_forests(
        &mut self,
        model_index: u16,
        seed: u64,
    ) -> Result<Vec<(Option<u16>, ClassifierModel)>> {
        let model = &self.coordinator.plan.models[usize::from(model_index)];
        let uses = self.models.list_untrained_uses(model_index);
        let query = &model.training;
        let memory = ModelRegistry::get_training_bytes(self.context);
        let models = self.models;
        let needed = query.columns.iter().copied().chain(model.get_min_group_columns()).collect();
        let mut distributed = self.distribute(&query.root, &needed)?;
        let Some(learner) = model.spec.as_classifier().filter(|learner| learner.has_rules()) else {
            let rel = self.gather_on_one_card(distributed, &needed)?.rel;
            self.coordinator.training_plans.insert(model_index, rel);
            return Ok(Vec::new());
        };
        let seed = learner.seed.unwrap_or(seed).to_be_bytes();
        let spec = |folds| {
            let learner = learner.clone();
            let fields = query.fields.clone();
            TrainingSpec {
                learner,
                fields,
                seed,
                memory,
                model_memory: models.get_max_model_bytes(model, folds),
            }
        };
        if uses == [None]
            && model.min_group_constraints.is_empty()
            && !distributed.is_unpartitioned()
        {
            match self.train_if_large(&spec(None), query, distributed, &needed)? {
                PartitionedTraining::Trained(forest) => return Ok(alloc::vec![(None, forest)]),
                PartitionedTraining::Skipped(small_table) => distributed = small_table,
            }
        }
        let rel = self.replicate(distributed, &needed)?.rel;
        self.coordinator.training_plans.insert(model_index, rel.clone());
        let forest = |folds: Option<u16>| {
            let step = TrainingStep::TrainRounds(folds.unwrap_or(1));
            Ok((folds, self.build_trees(&spec(folds), &rel, &query.get_attributes(), step)?))
        };
        uses.into_iter().filter(|_| learner.get_sample_count() > 1).map(forest).collect()
    }

    /// Trains the forest on partitioned rows, unless they are few enough to replicate.
    fn train_if_large(
        &mut self,
        spec: &TrainingSpec,
        query: &Query,
        distributed: DistributedPlan,
        needed: &ColumnSet,
    ) -> Result<PartitionedTraining> {
        if distributed.distribution == Distribution::AtSource
            && !exceeds_resident_sample(spec, query, distributed.max_rows)
        {
            return Ok(PartitionedTraining::Skipped(distributed));
        }
        let count = self.allocate_column_id();
        let (rel, max_duplicates) =
            match self.request_pre_aggregation(&distributed, &query.columns, count)? {
                Some(pre_aggregated) => pre_aggregated,
                None => {
                    let rows = self.partition_at_source(distributed.clone(), None)?;
                    let statistics = self.run_sizing_pass(&rows, needed)?;
                    if !exceeds_resident_sample(spec, query, statistics.total_rows) {
                        return self
                            .gather_rows(&rows, statistics)
                            .map(PartitionedTraining::Skipped);
                    }
                    let deduplicated = Self::count_duplicates(rows, &query.columns, count);
                    let seed = self.allocate_seed();
                    let attrs = deduplicated.rel.get_attributes();
                    let shuffled = self.shuffle(
                        &deduplicated,
                        &attrs,
                        statistics.max_rows_per_card,
                        (&query.columns, seed),
                        1,
                    )?;
                    (shuffled.rel, self.card_count())
                }
            };
        let columns =
            [query.get_attributes(), Vec::from_iter(find_attribute(&rel.get_attributes(), count))]
                .concat();
        let result_bytes = FIXED_BYTES + spec.model_memory / 16;
        let reports =
            self.run_training_stage(spec, &rel, &columns, TrainingStep::CountLabels, result_bytes)?;
        let card_statistics = reports
            .iter()
            .map(|report| fetch_value(self.context, &report.stream_key))
            .collect::<Result<Vec<_>>>()?;
        let label_statistics =
            LabelStatistics::merge(&spec.to_distributed_training(), &card_statistics);
        if !exceeds_resident_sample(spec, query, label_statistics.row_count) {
            return Ok(PartitionedTraining::Skipped(distributed));
        }
        let label_statistics = self.publish_to_workers(&label_statistics, result_bytes)?;
        self.train_large_forest(spec, &rel, &columns, label_statistics, max_duplicates)
            .map(PartitionedTraining::Trained)
    }

    /// At most `max_duplicates` of the rows are equal to each other.
    fn train_large_forest(
        &mut self,
        spec: &TrainingSpec,
        rel: &LogicalPlan,
        columns: &[Attribute],
        label_statistics: Hash,
        max_duplicates: u64,
    ) -> Result<ClassifierModel> {
        let copies = [(); SAMPLE_COLUMN_COUNT].map(|()| Attribute {
            id: self.allocate_column_id(),
            ty: Type::Int,
            nullable: false,
        });
        let sampled_attrs = [&columns[..spec.fields.len()], &copies].concat();
        let max_sampled_rows = distributed::get_max_resident_rows(&spec.to_distributed_training())
            .unwrap_or_default()
            * SAMPLE_COLUMN_COUNT as u64;
        let exchange = self.plan_exchange(
            &sampled_attrs,
            self.coordinator
                .partitioner
                .compute_partition_capacity(max_sampled_rows, max_duplicates),
            &[],
            0,
        );
        let reports = self.run_training_stage(
            spec,
            rel,
            columns,
            TrainingStep::SampleRows(label_statistics, sampled_attrs.clone(), exchange.clone()),
            0,
        )?;
        let sampled = self.scan_exchange(&sampled_attrs, &exchange, &reports, u64::MAX)?;

        let mut forest = self.build_trees(
            spec,
            &sampled,
            &sampled_attrs,
            TrainingStep::BuildTrees(label_statistics),
        )?;
        let step = TrainingStep::RefineThresholds(
            self.publish_to_workers(&forest, get_max_encoded_bytes(spec.model_memory))?,
        );
        // A split threshold takes 32 bytes of the model, and at most 16 bits of a pass result.
        let result_bytes = if has_text_values(spec) {
            get_max_encoded_bytes(spec.model_memory)
        } else {
            spec.model_memory / 16
        };
        let reports =
            self.run_training_stage(spec, rel, columns, step, FIXED_BYTES + result_bytes)?;
        let pass_results =
            reports.iter().map(|report| fetch_value(self.context, &report.stream_key));
        ThresholdPassResult::finalize_model(
            &spec.to_distributed_training(),
            &mut forest,
            pass_results,
        )
        .map(|()| forest)
    }

    /// Has each card build its share of the trees, and concatenates them.
    fn build_trees(
        &mut self,
        spec: &TrainingSpec,
        rel: &LogicalPlan,
        columns: &[Attribute],
        step: TrainingStep,
    ) -> Result<ClassifierModel> {
        let bytes = spec.model_memory;
        let rounds = usize::from(spec.learner.get_sample_count());
        let text_bytes = if has_text_values(spec) { bytes / 4 } else { 0 };
        let bytes_per_card =
            bytes / rounds * rounds.div_ceil(self.coordinator.partitioner.partition_count.into());
        let reports = self.run_training_stage(
            spec,
            rel,
            columns,
            step,
            FIXED_BYTES + get_max_encoded_bytes(bytes_per_card + text_bytes),
        )?;
        let mut forest: ClassifierModel = fetch_value(self.context, &reports[0].stream_key)?;
        for report in &reports[1..] {
            forest.append(fetch_value(self.context, &report.stream_key)?);
        }
        Ok(forest)
    }

    fn run_training_stage(
        &mut self,
        spec: &TrainingSpec,
        rel: &LogicalPlan,
        columns: &[Attribute],
        step: TrainingStep,
        result_bytes: usize,
    ) -> Result<Vec<TaskReport>> {
        self.run_stage(
            rel.clone(),
            columns,
            StageOutput::Training(TrainingTask { spec: spec.clone(), step, result_bytes }),
            false,
        )
    }

    pub(super) fn publish_to_workers(
        &mut self,
        value: &impl Serialize,
        result_bytes: usize,
    ) -> Result<Hash> {
        let key = self.coordinator.key_generator.generate_key();
        publish_value(self.context, &key, value, result_bytes).map(|()| key)
    }
}

/// Whether the model contains text values from the training data.
fn has_text_values(spec: &TrainingSpec) -> bool {
    let label = &spec.fields[usize::from(spec.learner.label)];
    spec.learner.iter_feature_fields(&spec.fields).chain([label]).any(|field| field.ty.is_text())
}
