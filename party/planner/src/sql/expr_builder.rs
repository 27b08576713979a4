//! Builds typed expressions, with PostgreSQL's implicit casts and constant folding. Constructors
//! are named after the SQL operator or literal that they build.

use strongroom_protocol::expr::{ArithmeticOp, Comparison, Expr, Op};
use strongroom_protocol::text::{self, ExcessDigitsPolicy};
use strongroom_protocol::types::{MAX_CHARS, MAX_PRECISION, Type, Value};
use strongroom_protocol::typing::{find_common_type, make_decimal_type};
use strongroom_query::eval::evaluate_constant;

/// An expression, or an error message to which the caller attaches a span.
pub(crate) type BuildResult = Result<Expr, String>;

pub(crate) fn literal(value: Value, ty: Type) -> Expr {
    Expr::new(Op::Literal(value, ty), Vec::new()).expect("the value is of the type")
}

pub(crate) fn int(value: i32) -> Expr {
    literal(Value::Int(value.into()), Type::Int)
}

/// An untyped NULL, which is coerced to the type that its context requires.
pub(crate) fn null() -> Expr {
    literal(Value::Null, Type::Text { chars: 0 })
}

pub(crate) fn string(text: &str) -> BuildResult {
    let chars = u16::try_from(text.chars().count()).unwrap_or(u16::MAX);
    Expr::new(Op::Literal(Value::Text(text.into()), Type::Text { chars }), Vec::new())
        .ok_or_else(|| format!("text holds at most {MAX_CHARS} characters, none of them NUL"))
}

/// Parses a numeric literal as the narrowest type that PostgreSQL would choose.
pub(crate) fn number(text: &str) -> BuildResult {
    let is_integer = !text.contains(['.', 'e', 'E']);
    let fraction_digits = text.split(['e', 'E']).next().and_then(|digits| digits.split_once('.'));
    let fraction_digits =
        fraction_digits.map_or(0, |(_, fraction)| fraction.len().min(MAX_PRECISION.into()) as u8);
    let integers = [Type::Int, Type::BigInt].into_iter().filter(|_| is_integer);
    let decimals = (fraction_digits..=MAX_PRECISION)
        .map(|scale| make_decimal_type(MAX_PRECISION - scale, scale));
    let mut types = integers.chain(decimals).chain([Type::Double]);
    let parse_as =
        |ty| Some((text::parse(text.as_bytes(), ty, ExcessDigitsPolicy::Reject).ok()?, ty));
    let (value, ty) =
        types.find_map(parse_as).ok_or_else(|| format!("`{text}` is not a number in range"))?;
    let exact = literal(Value::Int(value), ty);
    if matches!(ty, Type::Decimal { .. }) { cast_to_decimal(exact) } else { Ok(exact) }
}

pub(crate) fn call(op: Op, args: impl Into<Vec<Expr>>) -> BuildResult {
    let args = args.into();
    let types: Vec<Type> = args.iter().map(Expr::ty).collect();
    let expr = Expr::new(op, args).ok_or_else(|| {
        let types: Vec<String> = types.iter().map(Type::to_string).collect();
        format!("this does not work on {}", types.join(" and "))
    })?;
    Ok(fold_constant(expr))
}

/// Evaluates `expr` if all its arguments are literals. On a data error it returns `expr` unchanged,
/// since execution may never reach it.
pub(crate) fn fold_constant(expr: Expr) -> Expr {
    let args = expr.args();
    if !args.is_empty() && args.iter().all(|arg| arg.as_literal().is_some()) {
        return evaluate_constant(&expr).map_or(expr.clone(), |value| literal(value, expr.ty()));
    }
    expr
}

/// Whether an expression takes its type from its use, as a quoted literal and NULL do.
fn is_untyped(expr: &Expr) -> bool {
    expr.ty() == Type::Text { chars: 0 } || (expr.ty().is_text() && expr.as_literal().is_some())
}

pub(crate) fn cast(expr: Expr, to: Type) -> BuildResult {
    let from = expr.ty();
    if from == to {
        return Ok(expr);
    }
    let source_literal = expr.as_literal().cloned();
    let result =
        call(Op::Cast(to), [expr]).map_err(|_| format!("{from} cannot be cast to {to}"))?;
    match source_literal {
        Some(Value::Text(text)) if result.as_literal().is_none() => {
            Err(format!("'{text}' is not a valid {to}"))
        }
        _ => Ok(result),
    }
}

/// Returns the integer digits and the scale of an exact number. For a literal, the integer digits
/// are those of its value.
fn count_digits(expr: &Expr) -> Option<(u8, u8)> {
    let (precision, scale) = expr.ty().get_precision_and_scale()?;
    let precision = match expr.as_literal() {
        Some(Value::Int(value)) => {
            value.unsigned_abs().checked_ilog10().map_or(1, |log| log as u8 + 1)
        }
        Some(_) => 1,
        None => precision,
    };
    Some((precision.saturating_sub(scale), scale))
}

pub(crate) fn cast_to_decimal(expr: Expr) -> BuildResult {
    let (integer_digits, scale) =
        count_digits(&expr).ok_or_else(|| format!("{} is not an exact number", expr.ty()))?;
    cast(expr, make_decimal_type(integer_digits, scale))
}

/// Applies an implicit cast to type `to`, or fails if none is allowed.
pub(crate) fn coerce(expr: Expr, to: Type) -> BuildResult {
    let from = expr.ty();
    let is_integral = from.get_precision_and_scale().is_some_and(|(_, scale)| scale == 0);
    let is_widening =
        (from.is_number() && to == Type::Double) || (from, to) == (Type::Date, Type::Timestamp);
    if from == to || is_untyped(&expr) || is_widening || (is_integral && to.is_integer()) {
        return cast(expr, to);
    }
    Err(format!("this is {from}, where {to} is needed"))
}

/// Coerces an untyped literal to a number, and rejects any other non-numeric expression.
pub(crate) fn coerce_to_number(expr: Expr) -> BuildResult {
    match expr.as_literal() {
        _ if expr.ty().is_number() => Ok(expr),
        Some(Value::Text(text)) => number(text.trim()),
        _ if is_untyped(&expr) => cast(expr, Type::Int),
        _ => Err(format!("this is {}, where a number is needed", expr.ty())),
    }
}

pub(crate) fn cast_to_text(expr: Expr) -> BuildResult {
    let chars = expr.ty().chars();
    cast(expr, Type::Text { chars })
}

/// Casts expressions to one type that holds all their values.
pub(crate) fn unify_types(exprs: impl Into<Vec<Expr>>) -> Result<Vec<Expr>, String> {
    let mut exprs = exprs.into();
    if exprs.iter().any(|expr| expr.ty().is_number()) {
        let coerce_literal = |expr: Expr| {
            if is_untyped(&expr) && expr.ty().chars() > 0 {
                coerce_to_number(expr)
            } else {
                Ok(expr)
            }
        };
        exprs = exprs.into_iter().map(coerce_literal).collect::<Result<_, _>>()?;
    }
    let typed: Vec<&Expr> = exprs.iter().filter(|expr| !is_untyped(expr)).collect();
    let types = || typed.iter().map(|expr| expr.ty());
    let common = if types().all(Type::is_text) {
        return Ok(exprs);
    } else if let Some(common_type) = find_common_type(types()) {
        common_type
    } else if types().all(Type::is_integer) {
        types().max_by_key(|ty| ty.get_precision_and_scale()).unwrap_or(Type::Int)
    } else if let Some(digit_counts) =
        typed.iter().map(|expr| count_digits(expr)).collect::<Option<Vec<_>>>()
    {
        let (integer_digits, scale) = digit_counts.into_iter().fold(
            (0, 0),
            |(max_integer_digits, max_scale), (digits, scale)| {
                (max_integer_digits.max(digits), max_scale.max(scale))
            },
        );
        make_decimal_type(integer_digits, scale)
    } else if types().all(Type::is_number) {
        Type::Double
    } else if types().all(Type::is_time) {
        Type::Timestamp
    } else {
        let mut names: Vec<String> = types().map(|ty| ty.to_string()).collect();
        names.dedup();
        return Err(format!("{} do not go together; cast one to the other", names.join(" and ")));
    };
    exprs.into_iter().map(|expr| cast(expr, common)).collect()
}

pub(crate) fn compare(comparison: Comparison, a: Expr, b: Expr) -> BuildResult {
    call(Op::Compare(comparison), unify_types([a, b])?)
}

pub(crate) fn not_distinct(a: Expr, b: Expr) -> BuildResult {
    call(Op::NotDistinct, unify_types([a, b])?)
}

pub(crate) fn not(expr: Expr) -> BuildResult {
    match expr.op() {
        Op::Not => Ok(expr.args()[0].clone()),
        _ => call(Op::Not, [coerce(expr, Type::Boolean)?]),
    }
}

pub(crate) fn is_null(expr: Expr) -> BuildResult {
    call(Op::IsNull, [expr])
}

/// Builds a flattened AND or OR of `args`.
pub(crate) fn combine_conditions(op: Op, args: impl IntoIterator<Item = Expr>) -> BuildResult {
    let mut flat = Vec::new();
    for arg in args {
        if *arg.op() == op {
            flat.extend_from_slice(arg.args())
        } else {
            flat.push(coerce(arg, Type::Boolean)?)
        }
    }
    if flat.len() == 1 { Ok(flat.remove(0)) } else { call(op, flat) }
}

pub(crate) fn case(branches: impl Into<Vec<(Expr, Expr)>>, otherwise: Expr) -> BuildResult {
    let (conditions, mut results): (Vec<_>, Vec<_>) = branches.into().into_iter().unzip();
    results.push(otherwise);
    let mut args = Vec::new();
    let mut conditions = conditions.into_iter();
    for result in unify_types(results)? {
        args.extend(conditions.next().map(|when| coerce(when, Type::Boolean)).transpose()?);
        args.push(result);
    }
    call(Op::Case, args)
}

pub(crate) fn coalesce(args: impl Into<Vec<Expr>>) -> BuildResult {
    call(Op::Coalesce, unify_types(args)?)
}

pub(crate) fn null_if_zero(expr: Expr) -> BuildResult {
    call(Op::NullIf, unify_types([expr, int(0)])?)
}

pub(crate) fn arithmetic(op: ArithmeticOp, a: Expr, b: Expr) -> BuildResult {
    let args = [coerce_to_number(a)?, coerce_to_number(b)?];
    let types = args.each_ref().map(Expr::ty);
    if types.iter().all(|ty| ty.is_integer()) || types.contains(&Type::Double) {
        return call(Op::Arithmetic(op), unify_types(args)?);
    }
    let needs_common_scale = !matches!(op, ArithmeticOp::Multiply | ArithmeticOp::Divide);
    let [a, b] = args.map(|arg| match count_digits(&arg) {
        Some((integer_digits, _)) if needs_common_scale => {
            cast(arg, make_decimal_type(integer_digits, types[0].scale().max(types[1].scale())))
        }
        _ => cast_to_decimal(arg),
    });
    call(Op::Arithmetic(op), [a?, b?])
}

/// `a / b` without truncation, and NULL where `b` is 0.
pub(crate) fn ratio(a: Expr, b: Expr) -> BuildResult {
    let a = if a.ty().is_integer() { cast_to_decimal(a)? } else { a };
    arithmetic(ArithmeticOp::Divide, a, null_if_zero(b)?)
}

pub(crate) fn in_list(value: Expr, list: Vec<Expr>) -> BuildResult {
    let mut unified = unify_types([vec![value], list].concat())?;
    let value = unified.remove(0);
    let (listed, others): (Vec<_>, Vec<_>) = unified
        .into_iter()
        .partition(|item| item.as_literal().is_some_and(|value| *value != Value::Null));
    // A literal longer than the column's type cannot match, so drop it.
    let listed = listed.iter().filter_map(Expr::as_literal).filter(|item| item.fits(value.ty()));
    let mut listed: Vec<Value> = listed.cloned().collect();
    listed.sort();
    listed.dedup();
    let comparisons = others.into_iter().map(|item| compare(Comparison::Eq, value.clone(), item));
    let membership = call(Op::In(listed), [value.clone()]);
    combine_conditions(
        Op::Or,
        std::iter::once(membership).chain(comparisons).collect::<Result<Vec<_>, _>>()?,
    )
}

/// Returns the node count of `expr`.
pub(crate) fn count_nodes(expr: &Expr) -> usize {
    1 + expr.args().iter().map(count_nodes).sum::<usize>()
}
