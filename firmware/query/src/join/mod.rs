//! Joins: the choice of build side, join order and algorithm.

mod band;
mod band_bucketing;
mod conditions;
mod hash;
mod index;
mod merge;
mod merge_pass;
mod order;
mod output_builder;
pub(crate) mod per_subject;
mod skew;

pub(crate) use order::build_inner_join;

use crate::context::{ExecutionContext, Result};
use crate::pipeline::Pipeline;
use crate::table::MemoryTable;
use alloc::rc::Rc;
use alloc::vec::Vec;
use conditions::JoinConditions;
use hash::HashJoin;
use strongroom_protocol::expr::{ColumnSet, Expr};
use strongroom_protocol::logical_plan::{JoinType, collect_ids};

/// One input of a join, which is planned only when the join needs it.
pub(crate) trait JoinInput {
    /// The estimated size of the `needed` columns, from declared sizes only.
    fn estimate_bytes(&self, needed: &ColumnSet) -> u64;

    fn open(&self, context: &mut ExecutionContext, needed: &ColumnSet) -> Result<Pipeline>;
}

/// Returns `needed` plus the columns that `conditions` read.
fn add_condition_columns(needed: &ColumnSet, conditions: &[Expr]) -> ColumnSet {
    conditions.iter().flat_map(Expr::collect_columns).chain(needed.iter().copied()).collect()
}

/// Appends to `pipeline` the key expressions that `conditions` compute from it, and drops the
/// columns that are then unused.
fn prepare_input(
    context: &mut ExecutionContext,
    pipeline: Pipeline,
    conditions: &mut [Expr],
    needed: &ColumnSet,
) -> Pipeline {
    let lifted =
        conditions::lift_key_expressions(context, conditions, &collect_ids(&pipeline.attrs));
    pipeline.append_columns(&lifted).retain_columns(&add_condition_columns(needed, conditions))
}

/// An outer, semi, anti or mark join.
pub(crate) fn build_binary_join(
    context: &mut ExecutionContext,
    kind: JoinType,
    sides: [&dyn JoinInput; 2],
    conditions: &[Expr],
    needed: &ColumnSet,
) -> Result<Pipeline> {
    let read = add_condition_columns(needed, conditions);
    let mut conditions = conditions.to_vec();
    // Prefers to build on the right, because each left row is then final as soon as it is probed.
    let smaller = usize::from(
        sides[1].estimate_bytes(&read) <= sides[0].estimate_bytes(&read).saturating_mul(2),
    );
    let mut pipelines = Vec::new();
    for side in [smaller, 1 - smaller] {
        let mut pipeline = sides[side].open(context, &read)?;
        pipeline = prepare_input(context, pipeline, &mut conditions, needed);
        let Some(table) =
            MemoryTable::collect(context, &pipeline, hash::bytes_per_row(&conditions))?
        else {
            pipelines.push(pipeline);
            continue;
        };
        drop(pipeline);
        let other = match pipelines.pop() {
            Some(other) => other,
            None => {
                let other = sides[1 - side].open(context, &read)?;
                prepare_input(context, other, &mut conditions, needed)
            }
        };
        let mut attrs = [&other.attrs[..]; 2];
        attrs[side] = &table.attrs;
        let join_conditions = JoinConditions::new(&conditions, attrs);
        let index = hash::build_index(&table, side, &join_conditions);
        let join = HashJoin {
            kind: Some(kind),
            conditions: &join_conditions,
            table: Rc::new(table),
            build_side: side,
            index,
        };
        return Ok(join.probe_with(other, needed));
    }
    pipelines.rotate_left(smaller);
    let pipelines: [Pipeline; 2] =
        pipelines.try_into().ok().expect("neither input fitted in memory");
    let join_conditions =
        JoinConditions::new(&conditions, [&pipelines[0].attrs, &pipelines[1].attrs]);
    merge::build_merge_join(
        context,
        Some(kind),
        pipelines,
        &join_conditions,
        needed,
        merge::BuildSideChoice::Smaller,
    )
}
