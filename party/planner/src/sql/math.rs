//! Binds roots, powers, logarithms and rounding.

use super::expr_builder::{self, BuildResult};
use super::scalar::get_integer_constant;
use strongroom_protocol::expr::{Expr, MathFunction, Op, Rounding};
use strongroom_protocol::types::{MAX_PRECISION, Type};

/// Whether PostgreSQL evaluates `function` of `args` on decimals, and not on doubles.
fn is_decimal_call(function: MathFunction, args: &[Expr]) -> bool {
    let has_decimal = args.iter().any(|arg| matches!(arg.ty(), Type::Decimal { .. }));
    args.iter().all(|arg| arg.ty() != Type::Double)
        && (has_decimal || function == MathFunction::Log)
}

/// Exact arguments keep their types, so that the card can find an exact result. A call on decimals
/// is left for the caller to fold, since [`bind_round`] must recognize it.
pub(super) fn bind_math(function: MathFunction, args: &[Expr]) -> BuildResult {
    let numbers = args.iter().map(|arg| expr_builder::coerce_to_number(arg.clone()));
    let numbers = numbers.collect::<Result<Vec<_>, _>>()?;
    if is_decimal_call(function, &numbers) {
        return Expr::new(Op::Math(function), numbers)
            .ok_or_else(|| format!("it does not take {} arguments", args.len()));
    }
    if matches!(function, MathFunction::Power | MathFunction::Log) {
        return expr_builder::call(Op::Math(function), numbers);
    }
    let doubles = numbers.into_iter().map(|number| expr_builder::cast(number, Type::Double));
    expr_builder::call(Op::Math(function), doubles.collect::<Result<Vec<_>, _>>()?)
}

pub(super) fn bind_round(mut rounding: Rounding, x: &Expr, digits: &[Expr]) -> BuildResult {
    // PostgreSQL rounds a tie to even only for a double, which takes no digit count there.
    let is_decimal_in_postgres = !digits.is_empty()
        || matches!(x.op(), Op::Math(function) if is_decimal_call(*function, x.args()));
    let max_digits = i64::from(MAX_PRECISION);
    let digits = match digits {
        [] => 0,
        [digits] => get_integer_constant(digits, -max_digits..=max_digits)? as i8,
        _ => return Err("it takes one or two arguments".into()),
    };
    let x = expr_builder::coerce_to_number(expr_builder::fold_constant(x.clone()))?;
    if x.ty() != Type::Double {
        return expr_builder::call(
            Op::Round(rounding, digits),
            [expr_builder::cast_to_decimal(x)?],
        );
    }
    if is_decimal_in_postgres && (rounding, digits) == (Rounding::Nearest, 0) {
        rounding = Rounding::HalfAwayFromZero;
    }
    expr_builder::call(Op::Round(rounding, digits), [x])
}
