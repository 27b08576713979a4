//! Column pruning: removes unreferenced columns, and the operators that only compute them.

use strongroom_protocol::expr::ColumnSet;
use strongroom_protocol::logical_plan::{
    Attribute, JoinType, LogicalPlan, Operator, ScanSource, collect_ids,
};

/// Returns a plan that has at least the `needed` columns of `rel`, with every scan under a
/// projection.
pub(crate) fn prune_columns(rel: LogicalPlan, needed: &ColumnSet) -> LogicalPlan {
    let LogicalPlan { operator: mut node, mut inputs } = rel;
    let reasons_needed = |columns: &[Attribute], from_end: usize| {
        needed.contains(&columns[columns.len() - from_end].id)
    };
    let mut passes_columns = true;
    match &mut node {
        Operator::Project(columns) => {
            columns.retain(|(id, _)| needed.contains(id));
            passes_columns = false;
        }
        Operator::Union(columns) => {
            columns.retain(|(id, _)| needed.contains(id));
            passes_columns = false;
        }
        Operator::Aggregate { aggregates, .. } => {
            aggregates.retain(|aggregate| needed.contains(&aggregate.id));
            passes_columns = false;
        }
        Operator::Window(window) => {
            window.calls.retain(|(id, _)| needed.contains(id));
            if window.calls.is_empty() {
                return prune_columns(inputs.remove(0), needed);
            }
            if !window.calls.iter().any(|(_, function)| function.depends_on_peer_order()) {
                window.tie_breakers.clear();
            }
        }
        Operator::BinaryJoin(JoinType::Mark(id), _) if !needed.contains(id) => {
            return prune_columns(inputs.remove(0), needed);
        }
        Operator::Predict { columns, reasons, staged: false, .. } => {
            *reasons = reasons_needed(columns, 1)
        }
        Operator::Scan {
            source: ScanSource::CrossValidate { reasons, staged: false, .. },
            columns,
        } => *reasons = reasons_needed(columns, 2),
        _ => {}
    }
    let mut referenced = node.get_referenced_columns();
    referenced.extend(needed.iter().filter(|_| passes_columns));
    let is_row_wise = matches!(node, Operator::Project(_) | Operator::Filter(_));
    let input = |input: LogicalPlan| {
        let input_needed = &collect_ids(&input.get_attributes()) & &referenced;
        let pruned = prune_columns(input, &input_needed);
        if is_row_wise { pruned } else { project_columns(pruned, &input_needed) }
    };
    node.with_inputs(inputs.into_iter().map(input).collect::<Vec<_>>())
}

/// Projects `rel` to the `needed` columns, unless it has no others.
fn project_columns(rel: LogicalPlan, needed: &ColumnSet) -> LogicalPlan {
    let mut attrs = rel.get_attributes();
    if attrs.len() == needed.len() {
        return rel;
    }
    attrs.retain(|attr| needed.contains(&attr.id));
    Operator::Project(crate::sql::plan_builder::identity_projection(&attrs)).with_inputs([rel])
}
