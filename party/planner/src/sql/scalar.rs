//! Binds scalar function calls.

use super::expr_builder::{self, BuildResult};
use super::math::{bind_math, bind_round};
use super::{interval, limits, time_format};
use crate::legacy;
use strongroom_protocol::expr::{
    ArithmeticOp, Comparison, Expr, MathFunction, Op, Rounding, TextFunction, TimeFunction,
};
use strongroom_protocol::types::{MAX_CHARS, Type, Value};
use strongroom_protocol::typing::make_decimal_type;

pub(super) const FUNCTION_NAMES: &str = "abs age btrim ceil ceiling char_length character_length coalesce \
    concat concat_ws date date_part date_trunc div exp floor greatest \
    initcap least left length ln log log10 lower lpad ltrim make_date \
    md5 mod nullif pi pow power repeat replace reverse right round rpad \
    rtrim sha1 sha256 sign split_part sqrt starts_with strpos substr to_char \
    to_date translate trunc upper \
    tdes_cbc_decrypt tdes_ecb_decrypt x9_9_verify x9_19_verify";

pub(super) fn get_text_literal(expr: &Expr) -> std::result::Result<&str, String> {
    match expr.as_literal() {
        Some(Value::Text(text)) => Ok(text),
        _ => Err("this argument must be quoted text".into()),
    }
}

/// Returns the value of `expr`, which must be an integer constant in `range`.
pub(super) fn get_integer_constant(
    expr: &Expr,
    range: std::ops::RangeInclusive<i64>,
) -> std::result::Result<i64, String> {
    match expr_builder::coerce(expr.clone(), Type::BigInt)?.as_literal() {
        Some(&Value::Int(value)) if range.contains(&(value as i64)) => Ok(value as i64),
        _ => Err(format!(
            "this argument must be a constant from {} to {}",
            range.start(),
            range.end()
        )),
    }
}

pub(super) fn bind_scalar(name: &str, args: Vec<Expr>) -> BuildResult {
    let coerce_args = |ty: Type| {
        args.iter()
            .map(|arg| expr_builder::coerce(arg.clone(), ty))
            .collect::<std::result::Result<Vec<_>, _>>()
    };
    let math = |function| bind_math(function, &args);
    let result = match (name, &args[..]) {
        ("coalesce", _) => expr_builder::coalesce(args),
        ("nullif", _) => expr_builder::call(Op::NullIf, expr_builder::unify_types(args)?),
        ("greatest", _) => expr_builder::call(Op::Greatest, expr_builder::unify_types(args)?),
        ("least", _) => expr_builder::call(Op::Least, expr_builder::unify_types(args)?),
        ("abs", [x]) => expr_builder::call(Op::Abs, [expr_builder::coerce_to_number(x.clone())?]),
        ("sign", [x]) => {
            let sign = |comparison, sign| {
                Ok::<_, String>((
                    expr_builder::compare(comparison, x.clone(), expr_builder::int(0))?,
                    expr_builder::int(sign),
                ))
            };
            let signs =
                [sign(Comparison::Gt, 1)?, sign(Comparison::Lt, -1)?, sign(Comparison::Eq, 0)?];
            let ty = if expr_builder::coerce_to_number(x.clone())?.ty() == Type::Double {
                Type::Double
            } else {
                make_decimal_type(1, 0)
            };
            expr_builder::cast(expr_builder::case(signs, expr_builder::null())?, ty)
        }
        ("mod", [a, b]) => expr_builder::arithmetic(ArithmeticOp::Remainder, a.clone(), b.clone()),
        ("div", [a, b]) => {
            let dividend = expr_builder::arithmetic(
                ArithmeticOp::Subtract,
                a.clone(),
                bind_scalar("mod", args.clone())?,
            )?;
            bind_scalar(
                "round",
                vec![expr_builder::arithmetic(ArithmeticOp::Divide, dividend, b.clone())?],
            )
        }
        ("round", [x, digits @ ..]) => bind_round(Rounding::Nearest, x, digits),
        ("trunc", [x, digits @ ..]) => bind_round(Rounding::TowardZero, x, digits),
        ("floor", [x]) => bind_round(Rounding::Down, x, &[]),
        ("ceil" | "ceiling", [x]) => bind_round(Rounding::Up, x, &[]),
        ("sqrt", _) => math(MathFunction::Sqrt),
        ("exp", _) => math(MathFunction::Exp),
        ("ln", _) => math(MathFunction::Ln),
        ("log", [_, _]) => math(MathFunction::Log),
        ("log" | "log10", _) => math(MathFunction::Log10),
        ("pow" | "power", _) => math(MathFunction::Power),
        ("pi", []) => expr_builder::cast(
            expr_builder::number(&std::f64::consts::PI.to_string())?,
            Type::Double,
        ),
        ("date", [x]) => expr_builder::cast(x.clone(), Type::Date),
        ("make_date", _) => {
            expr_builder::call(Op::Time(TimeFunction::MakeDate), coerce_args(Type::Int)?)
        }
        ("date_trunc", [field, timestamp]) => expr_builder::call(
            Op::Time(TimeFunction::Truncate(interval::parse_time_part(get_text_literal(field)?)?)),
            [timestamp.clone()],
        ),
        ("to_char", [timestamp, format]) => {
            time_format::to_char(timestamp, get_text_literal(format)?)
        }
        ("to_date", [text, format]) => time_format::to_date(text, get_text_literal(format)?),
        _ if legacy::call::is_keyed_function(name) => legacy::call::bind_call(name, &args),
        _ => bind_text_function(name, args),
    };
    result.map_err(|message| format!("{name}: {message}"))
}

/// Returns the text that PostgreSQL displays for `value`. It differs from the cast to text, which
/// `||` uses, only for a boolean: `t` or `f`.
fn cast_to_output_text(value: Expr) -> BuildResult {
    match value.ty() {
        Type::Boolean => expr_builder::cast(value, Type::Text { chars: 1 }),
        _ => expr_builder::cast_to_text(value),
    }
}

fn bind_text_function(name: &str, mut args: Vec<Expr>) -> BuildResult {
    use TextFunction as F;
    let concat = |args: Vec<Expr>| expr_builder::call(Op::Text(F::Concat), args);
    let or_empty = |text: BuildResult| expr_builder::coalesce([text?, expr_builder::string("")?]);
    let (function, first_integer_index) = match (name, &args[..]) {
        ("concat", _) => {
            return concat(
                args.into_iter()
                    .map(|arg| or_empty(cast_to_output_text(arg)))
                    .collect::<std::result::Result<_, _>>()?,
            );
        }
        ("concat_ws", [separator, values @ ..]) => {
            limits::check_copies(separator, values.len())?;
            let value = |value: &Expr| {
                or_empty(concat(vec![separator.clone(), cast_to_output_text(value.clone())?]))
            };
            let joined = concat(values.iter().map(value).collect::<std::result::Result<_, _>>()?)?;
            let start = expr_builder::arithmetic(
                ArithmeticOp::Add,
                bind_scalar("length", vec![separator.clone()])?,
                expr_builder::int(1),
            )?;
            return bind_scalar("substr", vec![joined, start]);
        }
        ("starts_with", [_, _]) => {
            return expr_builder::compare(
                Comparison::Eq,
                bind_scalar("strpos", args)?,
                expr_builder::int(1),
            );
        }
        ("length" | "char_length" | "character_length", _) => (F::Length, 1),
        ("upper", _) => (F::Upper, 1),
        ("lower", _) => (F::Lower, 1),
        ("initcap", _) => (F::Initcap, 1),
        ("md5", _) => (F::Md5, 1),
        ("sha1", _) => (F::Sha1, 1),
        ("sha256", _) => (F::Sha256, 1),
        ("repeat", _) => (F::Repeat, 1),
        ("translate", _) => (F::Translate, 3),
        ("reverse", _) => (F::Reverse, 1),
        ("substr", _) => (F::Substring, 1),
        ("left", _) => (F::Left, 1),
        ("right", _) => (F::Right, 1),
        ("strpos", _) => (F::Position, 2),
        ("replace", _) => (F::Replace, 3),
        ("split_part", _) => (F::SplitPart, 2),
        ("btrim" | "ltrim" | "rtrim", _) => {
            (F::Trim { start: name != "rtrim", end: name != "ltrim" }, 2)
        }
        ("lpad" | "rpad", [_, _, ..]) => {
            let chars = get_integer_constant(&args.remove(1), 0..=MAX_CHARS.into())? as u16;
            (F::Pad { start: name == "lpad", chars }, 2)
        }
        _ => return Err(format!("it does not take {} arguments", args.len())),
    };
    if matches!(function, F::Trim { .. } | F::Pad { .. }) && args.len() == 1 {
        args.push(expr_builder::string(" ")?);
    }
    for arg in args.iter_mut().skip(first_integer_index) {
        *arg = expr_builder::coerce(arg.clone(), Type::Int)?;
    }
    expr_builder::call(Op::Text(function), args)
}
