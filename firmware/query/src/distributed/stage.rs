//! A stage: the same plan on every card, each over its own partition.

use super::exchange::Exchange;
use super::stream::{SharedTable, fetch_value, get_max_encoded_bytes, publish_value};
use super::training_task::TrainingTask;
use super::{ClusterMessage, DistributedPlanner, KeyGenerator, TaskReport};
use crate::PageStore;
use crate::context::{ExecutionContext, Result};
use crate::models::ModelRegistry;
use crate::physical_planner::PhysicalPlanner;
use alloc::collections::BTreeMap;
use alloc::rc::Rc;
use alloc::vec;
use alloc::vec::Vec;
use serde::{Deserialize, Serialize};
use strongroom_protocol::cluster::{HashPartitioner, Partitioning, StageTask};
use strongroom_protocol::digest::{Hash, digest};
use strongroom_protocol::link::JobError;
use strongroom_protocol::logical_plan::{Attribute, LogicalPlan, Operator, ScanSource};
use strongroom_protocol::plan::Plan;

#[derive(Serialize, Deserialize)]
struct Stage {
    rel: LogicalPlan,
    columns: Vec<Attribute>,
    output: StageOutput,
    partitioner: HashPartitioner,
    shared_tables: BTreeMap<u16, SharedTable>,
    /// The stream key of each model that the plan predicts with.
    model_stream_keys: BTreeMap<u16, Hash>,
    model_budget_bytes: usize,
}

/// The consumer of a stage's rows.
#[derive(Serialize, Deserialize)]
pub(super) enum StageOutput {
    Exchange(Exchange),
    Training(TrainingTask),
}

fn derive_stage_key(job_key: &Hash, stage: u32) -> Hash {
    digest("stage", &(job_key, stage))
}

impl Stage {
    fn execute_task(
        &self,
        context: &mut ExecutionContext,
        planner: PhysicalPlanner,
        task: StageTask,
        key: Hash,
    ) -> Result<TaskReport> {
        let earlier_error = context.data_error.take();
        let planner = PhysicalPlanner { partition: task.partition, ..planner };
        let build_pipeline = |context: &mut ExecutionContext| {
            planner.plan_rows(context, &self.rel, &self.columns, &[])
        };
        let rows = match &self.output {
            StageOutput::Exchange(exchange) => {
                let pipeline = build_pipeline(context)?;
                exchange.write(context, pipeline, &self.partitioner, &key)?
            }
            StageOutput::Training(training_task) => training_task
                .execute(context, build_pipeline, (task.partition, &self.partitioner), &key)
                .map(|()| 0)?,
        };
        Ok(TaskReport {
            task,
            stream_key: key,
            row_count: rows,
            data_error: core::mem::replace(&mut context.data_error, earlier_error),
        })
    }
}

impl DistributedPlanner<'_, '_, '_> {
    /// Runs a stage on every card, or only on this one if `is_coordinator_only`. Returns a report
    /// for each partition.
    pub(super) fn run_stage(
        &mut self,
        rel: LogicalPlan,
        columns: &[Attribute],
        output: StageOutput,
        is_coordinator_only: bool,
    ) -> Result<Vec<TaskReport>> {
        let partitioner = self.coordinator.partitioner;
        let model_budget_bytes = self.models.budget_bytes;

        let mut stage = Stage {
            rel: Operator::Scan { source: ScanSource::Unit, columns: Vec::new() }.with_inputs([]),
            columns: columns.into(),
            output,
            partitioner,
            shared_tables: BTreeMap::new(),
            model_stream_keys: BTreeMap::new(),
            model_budget_bytes,
        };
        stage.rel = if is_coordinator_only { rel } else { self.publish_inputs(rel, &mut stage)? };
        let reports = if is_coordinator_only {
            vec![self.execute_locally(&stage, 0)?]
        } else {
            self.dispatch_stage(&stage)?
        };
        self.context.data_error =
            self.context.data_error.or(reports.iter().find_map(|report| report.data_error));
        Ok(reports)
    }

    /// Makes the inputs and models that the plan reads available to every card, and adds them to
    /// `stage`.
    fn publish_inputs(
        &mut self,
        LogicalPlan { mut operator, inputs }: LogicalPlan,
        stage: &mut Stage,
    ) -> Result<LogicalPlan> {
        match &mut operator {
            Operator::Scan { source: ScanSource::Input(index), .. } => {
                if !self.coordinator.shared_tables.contains_key(index) {
                    *index = self.request_partitioning(*index, Partitioning::Broadcast, 0)?;
                }
                stage.shared_tables.insert(*index, self.coordinator.shared_tables[index].clone());
            }
            Operator::Predict { model, .. } => {
                stage.model_stream_keys.insert(*model, self.broadcast_model(*model)?);
            }
            _ => {}
        }
        Ok(operator.with_inputs(
            inputs
                .into_iter()
                .map(|input| self.publish_inputs(input, stage))
                .collect::<Result<Vec<_>>>()?,
        ))
    }

    fn broadcast_model(&mut self, index: u16) -> Result<Hash> {
        if !self.coordinator.model_stream_keys.contains_key(&index) {
            let models = self.models;
            let model = &self.coordinator.plan.models[usize::from(index)];
            let key = self.publish_to_workers(
                models.get_model(index),
                get_max_encoded_bytes(models.get_max_model_bytes(model, None)),
            )?;
            self.coordinator.model_stream_keys.insert(index, key);
        }
        Ok(self.coordinator.model_stream_keys[&index])
    }

    fn execute_locally(&mut self, stage: &Stage, partition: u16) -> Result<TaskReport> {
        let task = StageTask { stage: self.coordinator.stage_count, partition };
        let key = self.coordinator.key_generator.generate_key();
        stage.execute_task(
            self.context,
            self.coordinator.create_physical_planner(self.models),
            task,
            key,
        )
    }

    /// Accepts the first report for each partition, and executes the tasks that the host assigns to
    /// this card.
    fn dispatch_stage(&mut self, stage: &Stage) -> Result<Vec<TaskReport>> {
        self.coordinator.stage_count += 1;
        let stage_number = self.coordinator.stage_count;
        let partition_count = stage.partitioner.partition_count;
        publish_value(
            self.context,
            &derive_stage_key(&self.coordinator.job_key, stage_number),
            stage,
            0,
        )?;
        self.context.pages.get_cluster()?.dispatch_stage(stage_number, partition_count)?;
        let mut reports = vec![None; partition_count.into()];
        while reports.iter().any(Option::is_none) {
            let is_pending = |task: StageTask| {
                task.stage == stage_number
                    && matches!(reports.get(usize::from(task.partition)), Some(None))
            };
            let report = match self.context.pages.get_cluster()?.receive_message()? {
                ClusterMessage::Task(task) if is_pending(task) => {
                    self.execute_locally(stage, task.partition)?
                }
                ClusterMessage::Report(report) if is_pending(report.task) => report,
                ClusterMessage::Task(_) | ClusterMessage::Report(_) => continue,
                ClusterMessage::Shutdown => return Err(JobError::Link),
            };
            reports[usize::from(report.task.partition)] = Some(report);
        }
        Ok(reports.into_iter().flatten().collect())
    }
}

/// Executes a coordinator's tasks until shutdown. `secret` must be random, and known only to this
/// card.
pub fn run_worker(
    pages: &mut dyn PageStore,
    memory_bytes: usize,
    job_key: &Hash,
    secret: Hash,
) -> Result {
    let context = &mut ExecutionContext::new(pages, memory_bytes);
    let mut key_generator = KeyGenerator { secret, key_count: 0 };
    let plan = &Plan::default();
    let training_plans = &BTreeMap::new();
    while let ClusterMessage::Task(task) = context.pages.get_cluster()?.receive_message()? {
        let stage: Stage = fetch_value(context, &derive_stage_key(job_key, task.stage))?;
        if task.partition >= stage.partitioner.partition_count {
            return Err(JobError::Link);
        }
        let models = stage
            .model_stream_keys
            .iter()
            .map(|(&index, key)| Ok((index, Rc::new(fetch_value(context, key)?))));
        let models = models.collect::<Result<_>>()?;
        let models = &ModelRegistry::from_coordinator(context, models, stage.model_budget_bytes);
        let planner = PhysicalPlanner {
            plan,
            input_pages: &[],
            models,
            shared_tables: &stage.shared_tables,
            partition: 0,
            training_plans,
            noisy_results: &[],
        };
        let report = stage.execute_task(context, planner, task, key_generator.generate_key())?;
        context.pages.get_cluster()?.send_report(&report)?;
    }
    Ok(())
}
