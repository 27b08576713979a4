//! Boolean simplification and static analysis of conditions.

use crate::sql::expr_builder;
use strongroom_protocol::expr::{ColumnSet, Expr, Op, TextFunction};

/// Folds constants, and returns conditions whose conjunction is equivalent to `condition`.
pub(super) fn simplify_to_conjuncts(condition: Expr) -> Vec<Expr> {
    fold_constants(&condition)
        .into_conjuncts()
        .into_iter()
        .flat_map(factor_common_conjuncts)
        .collect()
}

fn fold_constants(expr: &Expr) -> Expr {
    let args = expr.args().iter().map(fold_constants).collect();
    expr_builder::fold_constant(Expr::new(expr.op().clone(), args).unwrap_or_else(|| expr.clone()))
}

fn split_disjuncts(condition: &Expr) -> Option<Vec<Vec<Expr>>> {
    (*condition.op() == Op::Or)
        .then(|| condition.args().iter().cloned().map(Expr::into_conjuncts).collect())
}

/// Whether `expr` can raise no data error, so that it may be evaluated before its guards.
pub(super) fn is_infallible(expr: &Expr) -> bool {
    let is_operator_infallible = match expr.op() {
        Op::Cast(to) => expr.args()[0]
            .ty()
            .get_precision_and_scale()
            .zip(to.get_precision_and_scale())
            .is_some_and(|((from_precision, from_scale), (to_precision, to_scale))| {
                to_precision - to_scale >= from_precision - from_scale && to_scale >= from_scale
            }),
        Op::Text(function) => {
            matches!(function, TextFunction::Like { .. }) && expr.args()[1].as_literal().is_some()
        }
        Op::Arithmetic(_) | Op::Abs | Op::Round(..) | Op::Math(_) | Op::Time(_) => false,
        Op::Single | Op::Once | Op::Keyed(_) => false,
        _ => true,
    };
    is_operator_infallible && expr.args().iter().all(is_infallible)
}

/// Rewrites `(a AND b) OR (a AND c)` as `a` and `b OR c`, which may expose an equijoin key.
fn factor_common_conjuncts(condition: Expr) -> Vec<Expr> {
    let Some(mut branches) = split_disjuncts(&condition) else { return vec![condition] };
    let is_common = |conjunct: &&Expr| {
        is_infallible(conjunct) && branches.iter().all(|branch| branch.contains(conjunct))
    };
    let mut common: Vec<Expr> = branches[0].iter().filter(is_common).cloned().collect();
    branches.iter_mut().for_each(|branch| branch.retain(|conjunct| !common.contains(conjunct)));
    if branches.iter().all(|branch| !branch.is_empty()) {
        common.extend(Expr::new(Op::Or, branches.into_iter().map(Expr::conjunction).collect()));
    }
    common
}

/// Returns a condition on `columns` alone that the disjunction `condition` implies.
pub(super) fn derive_implied_condition(condition: &Expr, columns: &ColumnSet) -> Option<Expr> {
    let restrict_branch = |mut branch: Vec<Expr>| {
        branch.retain(|conjunct| {
            is_infallible(conjunct) && conjunct.collect_columns().is_subset(columns)
        });
        (!branch.is_empty()).then(|| Expr::conjunction(branch))
    };
    Expr::new(
        Op::Or,
        split_disjuncts(condition)?.into_iter().map(restrict_branch).collect::<Option<_>>()?,
    )
}

/// Whether `condition` is false or NULL in every row in which all of `columns` are NULL.
pub(super) fn rejects_nulls(condition: &Expr, columns: &ColumnSet) -> bool {
    let mut args = condition.args().iter();
    match condition.op() {
        Op::And => args.any(|arg| rejects_nulls(arg, columns)),
        Op::Or => args.all(|arg| rejects_nulls(arg, columns)),
        Op::Not if *condition.args()[0].op() == Op::IsNull => {
            propagates_null(&condition.args()[0].args()[0], columns)
        }
        _ => propagates_null(condition, columns),
    }
}

fn propagates_null(expr: &Expr, columns: &ColumnSet) -> bool {
    match expr.op() {
        Op::Column(id, _) => columns.contains(id),
        Op::Cast(_)
        | Op::Not
        | Op::Compare(_)
        | Op::In(_)
        | Op::Arithmetic(_)
        | Op::Text(_)
        | Op::Time(_) => expr.args().iter().any(|arg| propagates_null(arg, columns)),
        _ => false,
    }
}
