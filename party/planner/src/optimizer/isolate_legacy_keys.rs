//! Separates expressions that use a legacy key, which only the card can evaluate, from those that
//! can be pushed to a table owner.

use super::simplify::is_infallible;
use crate::sql::plan_builder;
use strongroom_protocol::expr::Expr;
use strongroom_protocol::logical_plan::{LogicalPlan, Operator};

/// Below each filter or projection that uses a key, inserts the key-independent conditions and an
/// identity projection. Source pushdown can then still filter rows and prune columns.
pub(super) fn isolate_legacy_keys(rel: LogicalPlan) -> LogicalPlan {
    let LogicalPlan { operator: mut node, inputs } = rel;
    let mut inputs: Vec<LogicalPlan> = inputs.into_iter().map(isolate_legacy_keys).collect();
    let pushed_conditions = match &mut node {
        Operator::Filter(conditions) if conditions.iter().any(Expr::uses_key) => {
            // A fallible condition must stay after any key-dependent condition that may guard it.
            let mut is_guarded = false;
            let can_move_below = |condition: &mut Expr| {
                is_guarded |= condition.uses_key();
                !is_guarded || is_infallible(condition)
            };
            conditions.extract_if(.., can_move_below).collect()
        }
        Operator::Project(columns) if columns.iter().any(|(_, expr)| expr.uses_key()) => Vec::new(),
        _ => return node.with_inputs(inputs),
    };
    let input = plan_builder::filter(inputs.remove(0), pushed_conditions);
    node.with_inputs([Operator::Project(plan_builder::identity_projection(
        &input.get_attributes(),
    ))
    .with_inputs([input])])
}
