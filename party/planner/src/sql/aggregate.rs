//! Lowers SQL aggregate functions to expressions over the card's primitive aggregates.

use super::expr_builder::{self, BuildResult};
use strongroom_protocol::expr::ArithmeticOp::{Add, Multiply, Subtract};
use strongroom_protocol::expr::{ColumnId, Expr, MathFunction, Op};
use strongroom_protocol::logical_plan::AggregateFunction;
use strongroom_protocol::types::Type;

pub(super) const FUNCTION_NAMES: [&str; 17] = [
    "avg",
    "bool_and",
    "bool_or",
    "corr",
    "count",
    "covar_pop",
    "covar_samp",
    "every",
    "max",
    "min",
    "stddev",
    "stddev_pop",
    "stddev_samp",
    "sum",
    "var_pop",
    "var_samp",
    "variance",
];

/// The largest decimal scale whose squares are not rounded.
const MAX_EXACT_SCALE: u8 = 9;

/// A call of a primitive aggregate, whose result is column `id`.
pub(super) struct AggregateCall {
    pub id: ColumnId,
    pub function: AggregateFunction,
    pub arg: Option<Expr>,
    pub is_distinct: bool,
}

/// Registers a primitive aggregate over a group or window frame, and returns its result column.
pub(super) type AggregateRegistrar<'a> =
    dyn FnMut(AggregateFunction, Option<Expr>) -> BuildResult + 'a;

/// `args` is empty for `count(*)`.
pub(super) fn lower_aggregate(
    name: &str,
    args: &[Expr],
    register: &mut AggregateRegistrar,
) -> BuildResult {
    let is_sample = !name.ends_with("_pop");
    match (name, args) {
        ("count", [] | [_]) => register(AggregateFunction::Count, args.first().cloned()),
        ("min", [x]) => register(AggregateFunction::Min, Some(x.clone())),
        ("max", [x]) => register(AggregateFunction::Max, Some(x.clone())),
        ("bool_and" | "every", [x]) => {
            register(AggregateFunction::Min, Some(expr_builder::coerce(x.clone(), Type::Boolean)?))
        }
        ("bool_or", [x]) => {
            register(AggregateFunction::Max, Some(expr_builder::coerce(x.clone(), Type::Boolean)?))
        }
        ("sum", [x]) => {
            register(AggregateFunction::Sum, Some(expr_builder::coerce_to_number(x.clone())?))
        }
        ("avg", [x]) => {
            let x = Some(expr_builder::coerce_to_number(x.clone())?);
            expr_builder::ratio(
                register(AggregateFunction::Sum, x.clone())?,
                register(AggregateFunction::Count, x)?,
            )
        }
        ("variance" | "var_samp" | "var_pop", [x]) => lower_covariance(x, x, is_sample, register),
        ("stddev" | "stddev_samp" | "stddev_pop", [x]) => {
            build_sqrt(lower_covariance(x, x, is_sample, register)?)
        }
        ("covar_samp" | "covar_pop" | "corr", [x, y]) => {
            // Only rows that have both values count.
            let null_unless_paired = |a: &Expr, b: &Expr| {
                expr_builder::case(
                    [(expr_builder::is_null(b.clone())?, expr_builder::null())],
                    a.clone(),
                )
            };
            let (x, y) = (null_unless_paired(x, y)?, null_unless_paired(y, x)?);
            let covariance = lower_covariance(&x, &y, is_sample, register)?;
            if name != "corr" {
                return Ok(covariance);
            }
            let [x, y] = [&x, &y].map(|operand| {
                build_sqrt(lower_covariance(operand, operand, is_sample, register)?)
            });
            expr_builder::ratio(covariance, expr_builder::arithmetic(Multiply, x?, y?)?)
        }
        _ => Err(format!("`{name}` does not take {} arguments", args.len())),
    }
}

fn build_sqrt(variance: Expr) -> BuildResult {
    expr_builder::call(Op::Math(MathFunction::Sqrt), [variance])
}

/// Exact numbers use exact sums of products, which have no cancellation error. Doubles use the
/// primitive aggregate for the sum of squared deviations.
fn lower_covariance(
    x: &Expr,
    y: &Expr,
    is_sample: bool,
    register: &mut AggregateRegistrar,
) -> BuildResult {
    let x = expr_builder::coerce_to_number(x.clone())?;
    let y = expr_builder::coerce_to_number(y.clone())?;
    let to_double = |expr| expr_builder::cast(expr, Type::Double);
    let is_exact = [&x, &y]
        .iter()
        .all(|expr| expr.ty() != Type::Double && expr.ty().scale() <= MAX_EXACT_SCALE);
    let count = register(AggregateFunction::Count, Some(x.clone()))?;
    let deviation_products = if is_exact {
        let x = expr_builder::cast_to_decimal(x)?;
        let y = expr_builder::cast_to_decimal(y)?;
        let products = register(
            AggregateFunction::Sum,
            Some(expr_builder::arithmetic(Multiply, x.clone(), y.clone())?),
        )?;
        let sums = expr_builder::arithmetic(
            Multiply,
            register(AggregateFunction::Sum, Some(x))?,
            register(AggregateFunction::Sum, Some(y))?,
        )?;
        let scaled = expr_builder::arithmetic(
            Subtract,
            expr_builder::arithmetic(Multiply, count.clone(), products)?,
            sums,
        )?;
        expr_builder::ratio(to_double(scaled)?, count.clone())?
    } else if x == y {
        register(AggregateFunction::Spread, Some(to_double(x)?))?
    } else {
        let x = to_double(x)?;
        let y = to_double(y)?;
        let [sum, difference] = [Add, Subtract].map(|op| {
            register(
                AggregateFunction::Spread,
                Some(expr_builder::arithmetic(op, x.clone(), y.clone())?),
            )
        });
        expr_builder::ratio(
            expr_builder::arithmetic(Subtract, sum?, difference?)?,
            expr_builder::int(4),
        )?
    };
    expr_builder::ratio(
        deviation_products,
        expr_builder::arithmetic(Subtract, count, expr_builder::int(is_sample.into()))?,
    )
}
