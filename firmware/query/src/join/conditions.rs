//! Classifies a join's conditions into equi-join keys, inequalities and residual predicates.

use crate::context::ExecutionContext;
use alloc::vec::Vec;
use strongroom_protocol::expr::{
    ArithmeticOp, ColumnId, ColumnSet, Comparison, Expr, Op, TimeFunction,
};
use strongroom_protocol::logical_plan::{Attribute, find_attribute};

/// Columns that must be equal. Here and below, index 0 is the left side and 1 the right.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct JoinKey {
    pub columns: [ColumnId; 2],
    pub nulls_match: bool,
}

/// An inequality, with the left column first.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Inequality {
    pub columns: [ColumnId; 2],
    pub comparison: Comparison,
}

#[derive(Clone, Default, PartialEq, Eq)]
pub(super) struct JoinConditions {
    pub keys: Vec<JoinKey>,
    /// Used only to narrow the search. Each is also in `residual`.
    pub inequalities: Vec<Inequality>,
    pub residual: Vec<Expr>,
}

/// Returns the comparison that `condition` makes between two operands, if an index can serve it.
fn get_indexable_comparison(condition: &Expr) -> Option<Comparison> {
    match condition.op() {
        Op::Compare(Comparison::Ne) => None,
        Op::Compare(comparison) => Some(*comparison),
        Op::NotDistinct => Some(Comparison::Eq),
        _ => None,
    }
}

impl JoinConditions {
    pub fn new<'a>(
        conditions: impl IntoIterator<Item = &'a Expr>,
        sides: [&[Attribute]; 2],
    ) -> JoinConditions {
        let mut classified = JoinConditions::default();
        let spans_both_sides = |[a, b]: [ColumnId; 2]| {
            find_attribute(sides[0], a).and(find_attribute(sides[1], b)).is_some()
        };
        for condition in conditions {
            let term = get_indexable_comparison(condition).and_then(|comparison| {
                let [a, b] = [0, 1].map(|index| condition.args()[index].as_column());
                [([a?, b?], comparison), ([b?, a?], comparison.swap_operands())]
                    .into_iter()
                    .find(|t| spans_both_sides(t.0))
            });
            if let Some((columns, Comparison::Eq)) = term {
                classified
                    .keys
                    .push(JoinKey { columns, nulls_match: *condition.op() == Op::NotDistinct });
                continue;
            }
            classified
                .inequalities
                .extend(term.map(|(columns, comparison)| Inequality { columns, comparison }));
            classified.residual.push(condition.clone());
        }
        classified
    }

    /// The columns that any of the conditions reads.
    pub fn columns(&self) -> ColumnSet {
        let keys = self.keys.iter().flat_map(|key| key.columns);
        keys.chain(self.residual.iter().flat_map(Expr::collect_columns)).collect()
    }
}

/// Whether an expression can fail on ordinary values, as a division can.
fn is_fallible(expr: &Expr) -> bool {
    let args = expr.args();
    let is_operator_fallible = match expr.op() {
        Op::Arithmetic(ArithmeticOp::Divide | ArithmeticOp::Remainder) => {
            args[1].as_literal().is_none()
        }
        Op::Cast(_) => args[0].ty().is_text(),
        Op::Math(_) | Op::Single | Op::Once | Op::Text(_) | Op::Time(TimeFunction::MakeDate) => {
            true
        }
        _ => false,
    };
    is_operator_fallible || args.iter().any(is_fallible)
}

/// Where a condition compares an expression over `side` with one over other columns, replaces the
/// first with a new column, which an index can use. Returns the new columns.
pub(super) fn lift_key_expressions(
    context: &mut ExecutionContext,
    conditions: &mut [Expr],
    side: &ColumnSet,
) -> Vec<(ColumnId, Expr)> {
    let mut lifted: Vec<(ColumnId, Expr)> = Vec::new();
    for condition in
        conditions.iter_mut().filter(|condition| get_indexable_comparison(condition).is_some())
    {
        for (operand, other) in [(0, 1), (1, 0)] {
            let operand = condition.args()[operand].clone();
            let other = condition.args()[other].collect_columns();
            let columns = operand.collect_columns();
            let is_separable =
                !other.is_empty() && other.is_disjoint(side) && columns.is_subset(side);
            // A key is evaluated for every row anyway. An inequality is evaluated only for rows
            // that pass the other conditions, so lifting a fallible one could add errors.
            let is_safe = get_indexable_comparison(condition) == Some(Comparison::Eq)
                || !is_fallible(&operand);
            if is_separable && is_safe && !columns.is_empty() && operand.as_column().is_none() {
                let existing = lifted.iter().find(|(_, expr)| *expr == operand).map(|(id, _)| *id);
                let id = existing.unwrap_or_else(|| context.allocate_column_id());
                *condition =
                    condition.replace(&mut |e| (*e == operand).then(|| Expr::column(id, e.ty())));
                lifted.extend(existing.is_none().then_some((id, operand)));
            }
        }
    }
    lifted
}
