//! One card's task in the distributed training of a forest.

use super::exchange::Exchange;
use super::stream::{fetch_value, publish_value};
use crate::context::{ExecutionContext, Result};
use crate::models::{ModelRegistry, TrainingRows};
use crate::pipeline::{Pipeline, emit_batch};
use crate::sort::SortedRows;
use alloc::vec::Vec;
use serde::{Deserialize, Serialize};
use strongroom_mining::distributed::{self, LabelStatistics, RowSampler, ThresholdPassResult};
use strongroom_mining::{ClassifierTask, RoundPartition, train_round_partition};
use strongroom_protocol::cluster::HashPartitioner;
use strongroom_protocol::digest::Hash;
use strongroom_protocol::logical_plan::{Attribute, SortKey};
use strongroom_protocol::model::ClassifierConfig;
use strongroom_protocol::types::Field;

/// The configuration of the model to train.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct TrainingSpec {
    pub learner: ClassifierConfig,
    pub fields: Vec<Field>,
    pub seed: [u8; 8],
    pub memory: usize,
    pub model_memory: usize,
}

impl TrainingSpec {
    pub fn to_training(&self, max_rows: u64) -> ClassifierTask<'_> {
        let TrainingSpec { ref learner, ref fields, seed, memory, model_memory } = *self;
        ClassifierTask {
            learner,
            fields,
            seed: u64::from_be_bytes(seed),
            max_rows,
            memory,
            model_memory,
        }
    }

    /// For a table of which each card has only a partition.
    pub fn to_distributed_training(&self) -> ClassifierTask<'_> {
        self.to_training(u32::MAX.into())
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct TrainingTask {
    pub spec: TrainingSpec,
    pub step: TrainingStep,
    /// The size that the task's result is padded to.
    pub result_bytes: usize,
}

/// Each `Hash` is the stream key of an earlier step's result.
#[derive(Serialize, Deserialize)]
pub(super) enum TrainingStep {
    /// Trains this card's rounds on all rows, with this fold count.
    TrainRounds(u16),
    CountLabels,
    /// Writes sampled rows with these columns.
    SampleRows(Hash, Vec<Attribute>, Exchange),
    BuildTrees(Hash),
    RefineThresholds(Hash),
}

impl TrainingTask {
    pub fn execute(
        &self,
        context: &mut ExecutionContext,
        build_pipeline: impl Fn(&mut ExecutionContext) -> Result<Pipeline>,
        (partition, partitioner): (u16, &HashPartitioner),
        key: &Hash,
    ) -> Result {
        let TrainingTask { spec, step, result_bytes } = self;
        let _workspace = ModelRegistry::reserve_workspace(context);
        let round_partition =
            RoundPartition { index: partition, count: partitioner.partition_count };
        let training = &spec.to_distributed_training();
        let pipeline = build_pipeline(context)?;
        let order = SortKey::make_total_order(
            &[],
            pipeline.attrs[..spec.fields.len()].iter().map(|attr| attr.id),
        );
        let sort_rows =
            |context: &mut ExecutionContext, pipeline| SortedRows::new(context, pipeline, &order);
        match step {
            TrainingStep::TrainRounds(folds) => {
                let rows = sort_rows(context, pipeline)?;
                let training = &spec.to_training(rows.row_count_bound());
                let pipeline = rows.into_pipeline(0..u64::MAX);
                let trees = train_round_partition(
                    training,
                    *folds,
                    round_partition,
                    &mut TrainingRows { context, pipeline },
                )?;
                publish_value(context, key, &trees, *result_bytes)
            }
            TrainingStep::CountLabels => {
                let label_statistics =
                    LabelStatistics::collect(training, &mut TrainingRows { context, pipeline })?;
                publish_value(context, key, &label_statistics, *result_bytes)
            }
            TrainingStep::SampleRows(label_statistics, columns, exchange) => {
                let label_statistics = fetch_value(context, label_statistics)?;
                let spec = spec.clone();
                let rows = sort_rows(context, pipeline)?.into_pipeline(0..u64::MAX);
                let sampled = Pipeline::new(
                    columns.clone(),
                    rows.max_rows,
                    rows.output_rate,
                    move |context, sink| {
                        let training = spec.to_distributed_training();
                        let mut sampler = RowSampler::new(&training, &label_statistics);
                        rows.run(context, &mut |context, batch| {
                            emit_batch(context, sink, sampler.sample_batch(&batch))
                        })
                    },
                );
                exchange.write(context, sampled, partitioner, key).map(drop)
            }
            TrainingStep::BuildTrees(label_statistics) => {
                let label_statistics = fetch_value(context, label_statistics)?;
                let pipeline = sort_rows(context, pipeline)?.into_pipeline(0..u64::MAX);
                let trees = distributed::train_partition(
                    training,
                    &label_statistics,
                    round_partition,
                    &mut TrainingRows { context, pipeline },
                )?;
                publish_value(context, key, &trees, *result_bytes)
            }
            TrainingStep::RefineThresholds(model) => {
                let model = fetch_value(context, model)?;
                let pass_result = ThresholdPassResult::collect(
                    training,
                    model,
                    &mut TrainingRows { context, pipeline },
                )?;
                publish_value(context, key, &pass_result, *result_bytes)
            }
        }
    }
}
