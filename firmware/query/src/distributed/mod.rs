//! Distributed execution of one job on several cards.
//!
//! The coordinator plans each query bottom-up, and chooses each operator's distribution
//! (`distribution`, `join`). Where rows must move, every card executes one task of a `stage`, which
//! ends in an `exchange`. The coordinator executes the rest of the query itself. `training`
//! distributes model training in the same way. Invariant: all data between cards is in a `stream`,
//! whose length depends only on declared and rounded sizes.
//!
//! A task reads streams, writes new ones under a unique key, and reports that key. So any card can
//! retry it, and only the one report that the coordinator accepts has any effect.

mod distribution;
mod exchange;
mod inputs;
mod join;
mod stage;
mod stream;
mod training;
mod training_task;

pub use stage::run_worker;
pub use stream::OwnerStream;
pub(crate) use stream::SharedTable;

use crate::QueryJob;
use crate::context::{ExecutionContext, Result};
use crate::models::ModelRegistry;
use crate::physical_planner::PhysicalPlanner;
use crate::pipeline::Pipeline;
use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use serde::{Deserialize, Serialize};
use strongroom_protocol::block::BlockLayout;
use strongroom_protocol::cluster::{
    HashPartitioner, PartitionRequest, PartitionResponse, StageTask,
};
use strongroom_protocol::digest::{Hash, digest};
use strongroom_protocol::expr::ColumnId;
use strongroom_protocol::link::SpillId;
use strongroom_protocol::logical_plan::LogicalPlan;
use strongroom_protocol::message::DataError;
use strongroom_protocol::plan::{Plan, Query};

/// A card's requests to other cards and to the owners of inputs. The host observes each call.
pub trait ClusterClient {
    /// Binds `spill` to the stream with `key`.
    fn bind_stream(&mut self, spill: SpillId, key: &Hash, is_new: bool) -> Result;

    /// Checks every read of `spill` against all other reads of the same input. The owner knows the
    /// stream's key, so with the host's help it could replace any page.
    fn verify_reads(
        &mut self,
        spill: SpillId,
        origin: &OwnerStream,
        partition: u16,
        layout: BlockLayout,
    );

    /// Asks an input's owner to partition it. `store_party_records` must then be called for each
    /// partition, in order.
    fn request_partitioning(&mut self, request: &PartitionRequest) -> Result<PartitionResponse>;

    fn store_party_records(&mut self, input: u16, spill: SpillId, page_count: u32) -> Result;

    fn dispatch_stage(&mut self, stage: u32, partition_count: u16) -> Result;

    fn send_report(&mut self, report: &TaskReport) -> Result;

    /// Blocks until the next message. A report is authenticated under the job key. All other
    /// messages come from the host, and are untrusted.
    fn receive_message(&mut self) -> Result<ClusterMessage>;
}

pub enum ClusterMessage {
    Task(StageTask),
    Report(TaskReport),
    Shutdown,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct TaskReport {
    task: StageTask,
    /// The key of the streams that this attempt at the task wrote.
    stream_key: Hash,
    /// The row count, in a sizing pass.
    row_count: u64,
    data_error: Option<DataError>,
}

/// Derives the key that workers receive from [`QueryJob::secret`](crate::QueryJob::secret).
pub fn derive_job_key(secret: &Hash) -> Hash {
    digest("job key", secret)
}

/// Derives a sequence of unique keys from `secret`.
struct KeyGenerator {
    secret: Hash,
    key_count: u64,
}

impl KeyGenerator {
    fn generate_key(&mut self) -> Hash {
        self.key_count += 1;
        digest("new key", &(self.secret, self.key_count))
    }
}

/// Selects one of a job's independent hash functions. A shuffle uses a new seed: under the seed
/// that partitioned the rows before, a key that equals the old key would send all of a card's rows
/// to one partition.
type PartitionSeed = u32;

fn derive_partitioner(partitioner: &HashPartitioner, seed: PartitionSeed) -> HashPartitioner {
    let key = digest("hashing", &(partitioner.key, seed));
    HashPartitioner { key: core::array::from_fn(|index| key[index]), ..*partitioner }
}

/// The coordinator's state for one job.
pub(crate) struct Coordinator<'a> {
    plan: &'a Plan,
    input_pages: &'a [u32],
    partitioner: HashPartitioner,
    last_seed: PartitionSeed,
    job_key: Hash,
    key_generator: KeyGenerator,
    stage_count: u32,
    /// By table index. Indexes start after those of the plan's inputs.
    shared_tables: BTreeMap<u16, SharedTable>,
    sealed_inputs: Vec<inputs::SealedInput>,
    /// The stream key of each model that has been broadcast.
    model_stream_keys: BTreeMap<u16, Hash>,
    training_plans: BTreeMap<u16, LogicalPlan>,
    /// Counts down from `u32::MAX`, while [`ExecutionContext::allocate_column_id`] counts up.
    last_column: ColumnId,
}

/// Plans one query, and runs its stages.
struct DistributedPlanner<'a, 'job, 'pages> {
    coordinator: &'a mut Coordinator<'job>,
    context: &'a mut ExecutionContext<'pages>,
    models: &'a ModelRegistry,
}

impl<'a> Coordinator<'a> {
    pub fn new(job: &QueryJob<'a>) -> Coordinator<'a> {
        let mut key_generator = KeyGenerator { secret: job.secret, key_count: 0 };
        let key = key_generator.generate_key();
        Coordinator {
            plan: job.plan,
            input_pages: job.input_pages,
            partitioner: HashPartitioner {
                key: core::array::from_fn(|index| key[index]),
                partition_count: job.card_count,
            },
            last_seed: 0,
            job_key: derive_job_key(&job.secret),
            key_generator,
            stage_count: 0,
            shared_tables: BTreeMap::new(),
            sealed_inputs: Vec::new(),
            model_stream_keys: BTreeMap::new(),
            training_plans: BTreeMap::new(),
            last_column: ColumnId(u32::MAX),
        }
    }

    pub fn create_physical_planner<'b>(&'b self, models: &'b ModelRegistry) -> PhysicalPlanner<'b> {
        let Coordinator { plan, input_pages, shared_tables, training_plans, .. } = self;
        PhysicalPlanner {
            plan,
            input_pages,
            models,
            shared_tables,
            partition: 0,
            training_plans,
            noisy_results: &[],
        }
    }

    /// Returns a pipeline with the declared columns of `query`, followed by `extra_columns`.
    pub fn plan_query(
        &mut self,
        context: &mut ExecutionContext,
        models: &ModelRegistry,
        query: &Query,
        extra_columns: &[ColumnId],
    ) -> Result<Pipeline> {
        let mut residual_plan = None;
        if self.partitioner.partition_count > 1 {
            let needed = query.columns.iter().chain(extra_columns).copied().collect();
            let mut planner = DistributedPlanner { coordinator: self, context, models };
            let distributed = planner.distribute(&query.root, &needed)?;
            residual_plan = Some(planner.gather_on_one_card(distributed, &needed)?.rel);
        }
        self.create_physical_planner(models).plan_rows(
            context,
            residual_plan.as_ref().unwrap_or(&query.root),
            &query.get_attributes(),
            extra_columns,
        )
    }
}

impl DistributedPlanner<'_, '_, '_> {
    fn card_count(&self) -> u64 {
        self.coordinator.partitioner.partition_count.into()
    }

    fn create_physical_planner(&self) -> PhysicalPlanner<'_> {
        self.coordinator.create_physical_planner(self.models)
    }

    fn allocate_seed(&mut self) -> PartitionSeed {
        self.coordinator.last_seed += 1;
        self.coordinator.last_seed
    }

    fn allocate_column_id(&mut self) -> ColumnId {
        self.coordinator.last_column.0 -= 1;
        self.coordinator.last_column
    }
}
