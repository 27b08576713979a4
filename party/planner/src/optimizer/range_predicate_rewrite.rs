//! Rewrites a bound on a difference, such as `b.day - a.day <= 7`, as `b.day <= a.day + 7`, which
//! the card can execute as a band join.

use crate::sql::expr_builder::{self, BuildResult};
use strongroom_protocol::expr::{ArithmeticOp, Comparison, Expr, Op, TimeFunction};
use strongroom_protocol::types::{Type, Value};

/// Returns conditions whose conjunction is equivalent to `condition`.
pub(super) fn rewrite_range_predicate(condition: Expr) -> Vec<Expr> {
    let (Op::Compare(comparison), [a, b]) = (condition.op(), condition.args()) else {
        return vec![condition];
    };
    let orientations = [(*comparison, a, b), (comparison.swap_operands(), b, a)];
    let rewritten = orientations.into_iter().find_map(|(comparison, difference, limit)| {
        let is_inequality = !matches!(comparison, Comparison::Eq | Comparison::Ne);
        if !is_inequality
            || !limit.collect_columns().is_empty()
            || !has_overflow_headroom(limit.ty())
        {
            return None;
        }
        rewrite_as_bounds(comparison, difference, limit)
    });
    rewritten.unwrap_or_else(|| vec![condition])
}

/// Whether the sum of two values of type `ty` is exact and cannot overflow.
fn has_overflow_headroom(ty: Type) -> bool {
    ty.get_precision_and_scale()
        .is_some_and(|(precision, scale)| precision - scale <= 20 && scale <= 16)
}

fn rewrite_as_bounds(comparison: Comparison, difference: &Expr, limit: &Expr) -> Option<Vec<Expr>> {
    let is_widening = |from: &Expr, to: Type| {
        from.ty().is_integer()
            && has_overflow_headroom(to)
            && to.range().1 >= from.ty().range().1
            && to.scale() == 0
    };
    let (x, y, is_two_sided) = match (difference.op(), difference.args()) {
        (Op::Cast(to), [inner]) if is_widening(inner, *to) => {
            return rewrite_as_bounds(comparison, inner, limit);
        }
        (Op::Abs, [inner]) if matches!(comparison, Comparison::Lt | Comparison::Le) => {
            let (x, y) = split_difference(inner)?;
            (x, y, true)
        }
        _ => split_difference(difference).map(|(x, y)| (x, y, false))?,
    };
    let shift_by_limit = |op| expr_builder::arithmetic(op, y.clone(), limit.clone());
    let upper = shift_by_limit(ArithmeticOp::Add);
    let lower =
        is_two_sided.then(|| (comparison.swap_operands(), shift_by_limit(ArithmeticOp::Subtract)));
    [(comparison, upper)]
        .into_iter()
        .chain(lower)
        .map(|(comparison, bound)| expr_builder::compare(comparison, x.clone(), bound.ok()?).ok())
        .collect()
}

/// Returns the operands of `difference`, widened so that adding a limit cannot overflow, if they
/// reference disjoint, non-empty sets of columns.
fn split_difference(difference: &Expr) -> Option<(Expr, Expr)> {
    let (Op::Time(TimeFunction::Difference) | Op::Arithmetic(ArithmeticOp::Subtract), [x, y]) =
        (difference.op(), difference.args())
    else {
        return None;
    };
    let left = x.collect_columns();
    let right = y.collect_columns();
    let are_disjoint = !left.is_empty() && !right.is_empty() && left.is_disjoint(&right);
    let has_headroom =
        x.ty().is_time() || (has_overflow_headroom(x.ty()) && has_overflow_headroom(y.ty()));
    if !are_disjoint || !has_headroom {
        return None;
    }
    widen_operand(x).ok().zip(widen_operand(y).ok())
}

fn widen_operand(operand: &Expr) -> BuildResult {
    match operand.ty() {
        ty if ty.is_time() => {
            let epoch = expr_builder::literal(Value::Int(0), ty);
            widen_operand(&expr_builder::call(
                Op::Time(TimeFunction::Difference),
                [operand.clone(), epoch],
            )?)
        }
        _ => expr_builder::cast_to_decimal(operand.clone()),
    }
}
