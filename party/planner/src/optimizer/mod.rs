//! The optimizer: predicate pushdown, column pruning, and pushdown of operators to the table
//! owners, which minimizes the data sent to the card.

mod column_pruning;
mod isolate_legacy_keys;
mod mpc_projection;
mod predicate_pushdown;
mod range_predicate_rewrite;
mod scan_pipeline;
mod simplify;
mod source_pushdown;

pub(crate) use column_pruning::prune_columns;
pub(crate) use predicate_pushdown::push_filters;

use crate::contract::TableLimits;
use crate::sql::plan_builder::{self, ColumnIdAllocator};
use source_pushdown::PushdownLevel;
use strongroom_protocol::logical_plan::collect_ids;
use strongroom_protocol::plan::{Plan, Query};
use strongroom_protocol::privacy::ReleaseRule;

/// The engine that will execute a plan.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ExecutionBackend {
    Card,
    Mpc,
}

pub(crate) fn optimize_plan(
    plan: &mut Plan,
    table_limits: &[TableLimits],
    ids: &mut ColumnIdAllocator,
    backend: ExecutionBackend,
) {
    for query in plan.queries_mut() {
        // The root operator projects exactly the query's result columns.
        let needed = collect_ids(&query.root.get_attributes());
        let mut rel = std::mem::replace(&mut query.root, plan_builder::unit());
        // The privacy pass has already ordered the joins of a partitioned query around its subject
        // partitions, and the card checks that structure.
        if !rel.is_partitioned() {
            rel = push_filters(rel, Vec::new());
            rel = isolate_legacy_keys::isolate_legacy_keys(rel);
        }
        query.root = column_pruning::prune_columns(rel, &needed);
    }
    if backend == ExecutionBackend::Mpc {
        return mpc_projection::prune_input_columns(plan);
    }
    let mut source_pushdown =
        source_pushdown::SourcePushdown::new(std::mem::take(&mut plan.inputs), table_limits, ids);
    let mut push_query = |query: &mut Query, pushdown| {
        query.root = source_pushdown
            .push_to_sources(std::mem::replace(&mut query.root, plan_builder::unit()), pushdown);
    };
    for model in &mut plan.models {
        let pushdown = if model.min_group_constraints.is_empty() {
            PushdownLevel::All
        } else {
            PushdownLevel::Filters
        };
        push_query(&mut model.training, pushdown);
    }
    for check in &mut plan.checks {
        push_query(&mut check.query, PushdownLevel::FiltersAndGrouping);
    }
    for output in &mut plan.outputs {
        let is_guarded = output.release != ReleaseRule::Rows || output.routing.is_some();
        let pushdown = if is_guarded { PushdownLevel::Filters } else { PushdownLevel::All };
        output.queries_mut().for_each(|query| push_query(query, pushdown));
    }
    plan.inputs = source_pushdown.inputs;
}
