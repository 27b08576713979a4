//! Differentially private outputs.
//!
//! For each noisy aggregate, `partitions` brings every subject's rows together, `operators`
//! evaluates the query on a few subjects at a time, and `contributions` applies the limits.
//! `groups` adds up what is left in the accumulators of `measures`, which also add the noise.
//!
//! Two invariants hold for everything that reads protected rows:
//!
//! - What a subject contributes depends only on its own rows, on unprotected rows, and on
//!   independent random choices. An error never does more than change a value of that subject.
//! - Every memory reservation and every spill is sized for the worst case that the declared input
//!   sizes and the unprotected rows allow, so page traffic does not depend on protected rows.

mod bounds;
mod contributions;
mod groups;
mod measures;
mod operators;
mod partitions;
mod quantiles;

use crate::context::{ExecutionContext, Result};
use crate::physical_planner::PhysicalPlanner;
use crate::pipeline::{OutputRate, Pipeline, emit_batch};
use crate::sort::SortedRows;
use alloc::rc::Rc;
use alloc::vec::Vec;
use contributions::ContributionLimiter;
use groups::GroupAggregator;
use operators::SubjectQuery;
use strongroom_noise::{NoiseSampler, SecureRng};
use strongroom_protocol::digest::{Hash, digest};
use strongroom_protocol::expr::ColumnId;
use strongroom_protocol::logical_plan::SortKey;
use strongroom_protocol::plan::Output;
use strongroom_protocol::privacy::{GroupSelection, Mechanism, NoisyAggregate, NoisyRelease};

/// The released columns of a noisy `output`, and then any `recipient` column. `seed` is secret and
/// never used again.
pub(crate) fn compute_output(
    context: &mut ExecutionContext,
    planner: PhysicalPlanner,
    output: &Output,
    recipient: Option<ColumnId>,
    seed: &Hash,
) -> Result<Pipeline> {
    let release = output.release.as_noisy().expect("the output is noisy");
    let mut results = Vec::new();
    for (index, aggregate) in release.aggregates.iter().enumerate() {
        let planner = PhysicalPlanner { noisy_results: &results, ..planner };
        let seed = digest("noisy aggregate", &(seed, index));
        let result = compute_aggregate(context, planner, release, aggregate, &seed)?;
        results.push(result);
    }
    let planner = PhysicalPlanner { noisy_results: &results, ..planner };
    planner.plan_rows(
        context,
        &output.query.root,
        &output.get_released_attributes(),
        recipient.as_slice(),
    )
}

/// Returns the released groups in key order. Invariant: every run of the pipeline has the same
/// noise, so a replay releases no second sample.
fn compute_aggregate(
    context: &mut ExecutionContext,
    planner: PhysicalPlanner,
    release: &NoisyRelease,
    aggregate: &NoisyAggregate,
    seed: &Hash,
) -> Result<Pipeline> {
    let public_keys = match &aggregate.groups {
        GroupSelection::Public(keys) => {
            Some(planner.plan_rows(context, &keys.root, &keys.get_attributes(), &[])?)
        }
        _ => None,
    };
    let query = SubjectQuery::compile(context, planner, &aggregate.rows, release.limits)?;
    // Errors so far arose in unprotected rows. Any later one may depend on a subject.
    let reportable_error = context.data_error;
    let rows = Rc::new(query.partition(context, &mut create_rng(seed, "shuffle"))?);
    let rng = &mut create_rng(seed, "bounds");
    let ranges =
        bounds::resolve_bounds(context, &rows, &aggregate.measures, release.mechanism, rng)?;

    let limiter = ContributionLimiter::new(context, aggregate, release.limits);
    let bound = limiter.bound_contributions(rows.bound);
    let limiter_seed = *seed;
    let contributions = Pipeline::new(
        limiter.attrs.clone(),
        bound.row_count,
        OutputRate::Unbounded,
        move |context, sink| {
            // A spill replays the pipeline, and must get the same rows.
            let rng = &mut create_rng(&limiter_seed, "limits");
            rows.scan(context, &mut |context, subjects, batch| {
                emit_batch(context, sink, limiter.apply(subjects, &batch, rng))
            })
        },
    );
    let aggregator = GroupAggregator::new(aggregate, release.mechanism, &ranges, *seed);
    let groups = aggregator.aggregate(context, contributions, bound.group_count, public_keys)?;
    let keys = groups.attrs[..aggregate.key_count.into()].iter().map(|attr| attr.id);
    let order = SortKey::make_total_order(&[], keys);
    let result = SortedRows::new(context, groups, &order)?.into_pipeline(0..u64::MAX);
    context.data_error = reportable_error;
    Ok(result)
}

fn create_rng(seed: &Hash, purpose: &str) -> SecureRng {
    SecureRng::from_seed(&digest("privacy rng", &(seed, purpose)))
}

/// A sampler for a statistic to which one row adds at most `unit`, which is from 1 to 2^32.
fn create_sampler(mechanism: Mechanism, multiplier: u64, unit: u64) -> NoiseSampler {
    const _: () = assert!(
        strongroom_noise::SCALE_FRACTION_BITS
            == strongroom_protocol::privacy::MULTIPLIER_FRACTION_BITS
    );
    let scale = u128::from(multiplier) * u128::from(unit);
    match mechanism {
        Mechanism::Laplace => NoiseSampler::laplace(scale),
        Mechanism::Gaussian { .. } => NoiseSampler::gaussian(scale),
    }
}
