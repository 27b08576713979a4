//! Converts data errors to NULL. Invariant: whether a noisy output fails depends neither on a
//! subject's values nor on the noise.

use strongroom_protocol::expr::{ArithmeticOp, Expr, Op};
use strongroom_protocol::logical_plan::LogicalPlan;
use strongroom_protocol::types::{MAX_PRECISION, Type};

pub(super) fn make_lenient(mut rel: LogicalPlan) -> LogicalPlan {
    rel.operator.exprs_mut().into_iter().for_each(|expr| *expr = make_expr_lenient(expr));
    rel.inputs = rel.inputs.into_iter().map(make_lenient).collect();
    rel
}

/// Wraps only the outermost operations that can fail, so a join still sees its equalities.
pub(super) fn make_expr_lenient(expr: &Expr) -> Expr {
    expr.replace(&mut |subexpr| match subexpr.op() {
        Op::Try => Some(subexpr.clone()),
        _ if can_fail(subexpr) => Expr::new(Op::Try, vec![subexpr.clone()]),
        _ => None,
    })
}

/// Whether the outermost operation can fail.
fn can_fail(expr: &Expr) -> bool {
    match expr.op() {
        Op::Cast(to) => {
            let from = expr.args()[0].ty();
            !(from.fits_within(*to)
                || from == Type::Boolean
                || (from.is_number() && *to == Type::Double))
        }
        // A decimal result cannot overflow unless its precision was capped at `MAX_PRECISION`.
        Op::Arithmetic(ArithmeticOp::Add | ArithmeticOp::Subtract | ArithmeticOp::Multiply) => {
            !matches!(expr.ty(), Type::Decimal { precision, .. } if precision < MAX_PRECISION)
        }
        Op::Arithmetic(_) | Op::Abs | Op::Round(..) | Op::Math(_) | Op::Text(_) | Op::Time(_) => {
            true
        }
        Op::Single | Op::Keyed(_) => true,
        _ => false,
    }
}
