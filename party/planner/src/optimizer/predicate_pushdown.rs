//! Predicate pushdown, and flattening of nested inner joins into one multi-way join.

use super::range_predicate_rewrite::rewrite_range_predicate;
use super::simplify::{self, derive_implied_condition, rejects_nulls};
use crate::sql::{expr_builder, plan_builder};
use strongroom_protocol::expr::{ColumnId, ColumnSet, Comparison, Expr, Op};
use strongroom_protocol::logical_plan::{JoinType, LogicalPlan, Operator, collect_ids};
use strongroom_protocol::validate::MAX_JOIN_INPUTS;

/// The maximum node count of a condition after a projection is inlined into it.
const MAX_INLINED_EXPR_SIZE: usize = 2000;

fn get_column_ids(rel: &LogicalPlan) -> ColumnSet {
    collect_ids(&rel.get_attributes())
}

/// Removes from `conditions`, and returns, those that reference only `columns`.
fn extract_covered_conditions(conditions: &mut Vec<Expr>, columns: &ColumnSet) -> Vec<Expr> {
    conditions.extract_if(.., |condition| condition.collect_columns().is_subset(columns)).collect()
}

fn split_conjuncts(conditions: Vec<Expr>) -> Vec<Expr> {
    conditions.into_iter().flat_map(simplify::simplify_to_conjuncts).collect()
}

/// Returns `rel` filtered by `conditions`, with every condition pushed as far down as is valid.
pub(crate) fn push_filters(rel: LogicalPlan, conditions: Vec<Expr>) -> LogicalPlan {
    let LogicalPlan { operator: node, mut inputs } = rel;
    let mut above = split_conjuncts(conditions);
    let below: Vec<Vec<Expr>> = match &node {
        // The inner filter's conditions come first, since they may guard the outer ones against
        // errors.
        Operator::Filter(local_conditions) => {
            return push_filters(inputs.remove(0), [local_conditions.clone(), above].concat());
        }
        Operator::Join(local_conditions) => {
            return push_into_inner_join(
                inputs,
                [split_conjuncts(local_conditions.clone()), above].concat(),
            );
        }
        Operator::BinaryJoin(join_type, on) => {
            return push_into_binary_join(*join_type, split_conjuncts(on.clone()), inputs, above);
        }
        Operator::Project(defined) => vec![push_through_projection(&mut above, defined)],
        Operator::Union(sources) => {
            let conditions_above = std::mem::take(&mut above);
            let rewrite_for_input = |(index, input): (usize, &LogicalPlan)| {
                conditions_above
                    .iter()
                    .map(|condition| {
                        plan_builder::rewrite_for_union_input(condition, sources, index, input)
                    })
                    .collect()
            };
            inputs.iter().enumerate().map(rewrite_for_input).collect()
        }
        Operator::Aggregate { keys, .. } if !keys.is_empty() => {
            vec![extract_covered_conditions(&mut above, &keys.iter().copied().collect())]
        }
        Operator::Window(window) => {
            vec![extract_covered_conditions(
                &mut above,
                &window.partition.iter().copied().collect(),
            )]
        }
        Operator::Predict { .. } => {
            vec![extract_covered_conditions(&mut above, &get_column_ids(&inputs[0]))]
        }
        Operator::Aggregate { .. }
        | Operator::SortLimit { .. }
        | Operator::Scan { .. }
        | Operator::PartitionBySubject(_) => vec![Vec::new()],
    };
    let inputs: Vec<LogicalPlan> =
        inputs.into_iter().zip(below).map(|(input, below)| push_filters(input, below)).collect();
    plan_builder::filter(node.with_inputs(inputs), above)
}

/// Removes from `above` the conditions that can move below the projection `defined`, and returns
/// them in terms of its input columns.
fn push_through_projection(above: &mut Vec<Expr>, defined: &[(ColumnId, Expr)]) -> Vec<Expr> {
    let definition =
        |id| defined.iter().find(|(defined_id, _)| *defined_id == id).map(|(_, expr)| expr);
    let mut below = Vec::new();
    above.retain(|condition| {
        let mut size = 0;
        condition.walk(&mut |subexpr| {
            size += subexpr.as_column().and_then(definition).map_or(1, expr_builder::count_nodes)
        });
        if size > MAX_INLINED_EXPR_SIZE {
            return true;
        }
        let conjuncts =
            simplify::simplify_to_conjuncts(plan_builder::inline_columns(condition, defined));
        // An owner is not trusted to apply its filter. If it skipped a condition on `_party` (a
        // constant here), its rows would count as another party's, so the card also evaluates it.
        let is_constant = |id| definition(id).is_some_and(|expr| expr.as_literal().is_some());
        let stays_above =
            !conjuncts.is_empty() && condition.collect_columns().into_iter().any(is_constant);
        below.extend(conjuncts);
        stays_above
    });
    below
}

/// Appends the inputs and conditions of the inner joins and filters at the root of `rel`.
fn flatten_inner_joins(
    rel: LogicalPlan,
    inputs: &mut Vec<LogicalPlan>,
    conditions: &mut Vec<Expr>,
) {
    match rel.operator {
        Operator::Join(local_conditions) | Operator::Filter(local_conditions)
            if inputs.len() + rel.inputs.len() < MAX_JOIN_INPUTS =>
        {
            rel.inputs.into_iter().for_each(|input| flatten_inner_joins(input, inputs, conditions));
            conditions.extend(split_conjuncts(local_conditions));
        }
        _ => inputs.push(rel),
    }
}

fn push_into_inner_join(nested: Vec<LogicalPlan>, outer: Vec<Expr>) -> LogicalPlan {
    let mut inputs = Vec::new();
    let mut conditions = Vec::new();
    nested.into_iter().for_each(|input| flatten_inner_joins(input, &mut inputs, &mut conditions));
    conditions.extend(outer);
    let input_columns: Vec<ColumnSet> = inputs.iter().map(get_column_ids).collect();
    // A constant condition is pushed to every input, before the conditions that it may guard.
    let constant = extract_covered_conditions(&mut conditions, &ColumnSet::new());
    let local_conditions: Vec<Vec<Expr>> = input_columns
        .iter()
        .map(|columns| extract_covered_conditions(&mut conditions, columns))
        .collect();
    let pushed = inputs.into_iter().zip(local_conditions).zip(&input_columns).map(
        |((input, mut local_conditions), columns)| {
            local_conditions.extend(
                conditions
                    .iter()
                    .filter_map(|condition| derive_implied_condition(condition, columns)),
            );
            push_filters(input, [constant.clone(), local_conditions].concat())
        },
    );
    let pushed: Vec<LogicalPlan> = pushed.collect();
    Operator::Join(conditions.into_iter().flat_map(rewrite_range_predicate).collect())
        .with_inputs(pushed)
}

fn push_into_binary_join(
    mut join_type: JoinType,
    mut on: Vec<Expr>,
    mut inputs: Vec<LogicalPlan>,
    mut above: Vec<Expr>,
) -> LogicalPlan {
    // Outer join simplification: a null-rejecting condition turns FULL into LEFT, and LEFT into
    // INNER.
    let is_null_rejected = |side: &LogicalPlan| {
        above.iter().any(|condition| rejects_nulls(condition, &get_column_ids(side)))
    };
    if join_type == JoinType::Full && (is_null_rejected(&inputs[0]) || is_null_rejected(&inputs[1]))
    {
        if !is_null_rejected(&inputs[0]) {
            inputs.reverse();
        }
        join_type = JoinType::Left;
    }
    if join_type == JoinType::Left && is_null_rejected(&inputs[1]) {
        return push_into_inner_join(inputs, [on, above].concat());
    }
    let mut left = Vec::new();
    let mut right = Vec::new();
    if join_type != JoinType::Full {
        left = extract_covered_conditions(&mut above, &get_column_ids(&inputs[0]));
        right = extract_covered_conditions(&mut on, &get_column_ids(&inputs[1]));
    }
    let right = push_filters(inputs.remove(1), right);
    let left = push_filters(inputs.remove(0), left);
    plan_builder::filter(
        push_semi_join(
            join_type,
            on.into_iter().flat_map(rewrite_range_predicate).collect(),
            left,
            right,
        ),
        above,
    )
}

/// Builds a binary join. A semi equijoin whose keys come from one input of an inner join is pushed
/// down to that input.
fn push_semi_join(
    join_type: JoinType,
    on: Vec<Expr>,
    mut left: LogicalPlan,
    right: LogicalPlan,
) -> LogicalPlan {
    let is_equijoin =
        !on.is_empty() && on.iter().all(|condition| *condition.op() == Op::Compare(Comparison::Eq));
    if join_type == JoinType::Semi && is_equijoin && matches!(left.operator, Operator::Join(_)) {
        let referenced = &on.iter().flat_map(Expr::collect_columns).collect::<ColumnSet>()
            - &get_column_ids(&right);
        if let Some(input) =
            left.inputs.iter_mut().find(|input| referenced.is_subset(&get_column_ids(input)))
        {
            *input = Operator::BinaryJoin(join_type, on)
                .with_inputs([std::mem::replace(input, plan_builder::unit()), right]);
            return left;
        }
    }
    Operator::BinaryJoin(join_type, on).with_inputs([left, right])
}
