//! The query engine that runs inside the card.
//!
//! [`run_job`] executes a plan on the pages that parties stream, within a fixed memory budget, and
//! writes each output to the host's storage. Parties also use [`eval`] and [`HashAggregator`] on
//! their own rows.
//!
//! `physical_planner` turns operators into `pipeline`s. A result that fits in memory becomes a
//! `table`. Any other goes through the oblivious `sort`, on a schedule that `oblivious_spill`
//! fixes, and `join`, `aggregate` and `window` read the sorted rows. `distributed` divides the work
//! among cards, and `privacy` computes differentially private outputs.
//!
//! # Obliviousness
//!
//! The host observes the sequence of [`PageStore`] calls, but not the contents of pages. That
//! sequence depends only on the plan, the memory budget, the declared input sizes, and the rounded
//! sizes (size classes) of intermediate results and outputs. The argument rests on these
//! invariants:
//!
//! 1. A pipeline always runs to its end, and reads the same pages in every run (`pipeline`).
//! 2. A data error is recorded, and never stops execution (`context`, `eval`).
//! 3. Whether a result fits in memory depends on its size class (`table`).
//! 4. A spill's layout depends on worst-case memory use, never on actual use (`memory`).
//! 5. The sort's accesses depend only on its slot count and layout (`sort::external`).
//! 6. A sort receives a fixed number of slots for each page read (`oblivious_spill`), and an output
//!    a fixed number of pages for each slot read (`output`).
//! 7. Every card writes streams of the same length (`distributed::exchange`).
//!
//! There are two exceptions: a merge join makes additional passes if one key exceeds memory on both
//! sides (`join::merge`), and multibyte text can make a result take more memory or pages than its
//! row count implies. Timing is outside this argument.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod aggregate;
mod context;
mod distributed;
pub mod eval;
mod join;
mod keys;
mod memory;
#[cfg(any(test, feature = "memory-store"))]
mod memory_store;
mod models;
mod oblivious_spill;
mod output;
mod physical_planner;
mod pipeline;
mod privacy;
mod routing;
mod row;
mod sort;
mod table;
mod window;

pub use aggregate::HashAggregator;
pub use context::PageStore;
pub use distributed::{
    ClusterClient, ClusterMessage, OwnerStream, TaskReport, derive_job_key, run_worker,
};
#[cfg(any(test, feature = "memory-store"))]
pub use memory_store::InMemoryPageStore;

use alloc::vec::Vec;
use context::ExecutionContext;
use distributed::Coordinator;
use models::ModelRegistry;
use pipeline::Pipeline;
use strongroom_protocol::digest::{Hash, digest};
use strongroom_protocol::link::{JobError, SpillId};
use strongroom_protocol::message::{DataError, DataFailure, ErrorLocation, OutputSize};
use strongroom_protocol::privacy::PrivacyCheckedPlan;

pub struct QueryJob<'a> {
    pub plan: &'a PrivacyCheckedPlan,
    /// The declared size of each input, in pages.
    pub input_pages: &'a [u32],
    /// Bytes of memory for tables, models and sorts.
    pub memory_bytes: usize,
    /// A secret random number for each model.
    pub model_seeds: &'a [u64],
    /// The number of cards in the job, including this one.
    pub card_count: u16,
    /// Unique to the run, from the card's random source. The noise and all stream keys derive from
    /// it.
    pub secret: Hash,
}

/// An output in the host's storage, not yet released.
pub struct StoredOutput {
    /// The index of the plan's output.
    pub output: u16,
    pub recipients: Vec<u16>,
    pub spill: SpillId,
    pub size: OutputSize,
}

pub struct QueryOutcome {
    /// In the order of the plan's outputs. An output that is routed by recipient has an entry for
    /// each recipient.
    pub outputs: Vec<StoredOutput>,
    /// The encoding of each model that is to be sealed, in the plan's order.
    pub models: Vec<Vec<u8>>,
    /// The first data error of each model, check and output that had one. The caller must not
    /// release anything that derives from those.
    pub failures: Vec<DataFailure>,
}

/// Trains the models of `job.plan`, evaluates its checks, and writes its outputs to `pages`.
pub fn run_job(job: &QueryJob, pages: &mut dyn PageStore) -> Result<QueryOutcome, JobError> {
    let plan = &**job.plan;
    let mut coordinator = Coordinator::new(job);
    let context = &mut ExecutionContext::new(pages, job.memory_bytes);
    let mut failures = Vec::new();
    let mut record_failure = |context: &mut ExecutionContext, location| {
        failures.extend(context.data_error.take().map(|error| DataFailure { location, error }));
    };

    let mut models = ModelRegistry::new(context, plan);
    for (&seed, index) in job.model_seeds.iter().zip(0..) {
        if plan.models[usize::from(index)].persistence.stored_model.is_some() {
            models.load(context, index)?;
        } else if models.is_used(index) {
            coordinator.train_model(context, &mut models, index, seed)?;
            record_failure(context, ErrorLocation::Model(index));
        }
    }
    for (check, index) in plan.checks.iter().zip(0..) {
        let pipeline = coordinator.plan_query(context, &models, &check.query, &[])?;
        if !evaluate_check(context, &pipeline)? {
            context.data_error.get_or_insert(DataError::CheckFailed);
        }
        record_failure(context, ErrorLocation::Check(index));
    }
    // `spills` keeps the outputs alive, so that creating another spill does not discard them.
    let mut outputs = Vec::new();
    let mut spills = Vec::new();
    for (output, index) in plan.outputs.iter().zip(0..) {
        let recipient = output.routing.as_ref().map(|routing| routing.recipient);
        let rows = if output.release.as_noisy().is_some() {
            let seed = digest("noise", &(job.secret, index));
            privacy::compute_output(
                context,
                coordinator.create_physical_planner(&models),
                output,
                recipient,
                &seed,
            )?
        } else {
            coordinator.plan_query(context, &models, &output.query, recipient.as_slice())?
        };
        for recipient_output in routing::split_by_recipient(context, plan, output, rows)? {
            let (spill, size) = output::store_output(
                context,
                recipient_output.rows,
                output,
                recipient_output.max_rows,
            )?;
            outputs.push(StoredOutput {
                output: index,
                recipients: recipient_output.recipients,
                spill: spill.id,
                size,
            });
            spills.push(spill);
        }
        record_failure(context, ErrorLocation::Output(index));
    }
    Ok(QueryOutcome { outputs, models: models.encode_for_sealing(plan), failures })
}

/// Whether `pipeline` has at least one row, and its first column is true in every row.
fn evaluate_check(context: &mut ExecutionContext, pipeline: &Pipeline) -> Result<bool, JobError> {
    let mut has_rows = false;
    let mut all_true = true;
    pipeline.run(context, &mut |_, batch| {
        has_rows = true;
        all_true = all_true && (0..batch.rows).all(|row| batch.columns[0].int(row) != 0);
        Ok(())
    })?;
    Ok(has_rows && all_true)
}
