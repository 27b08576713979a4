//! Intervals, and arithmetic on dates and times.
//!
//! Plans have no interval type. An interval exists only in the binder, as month, day and
//! microsecond components, until it is added to a time, compared or passed to EXTRACT.

use super::expr_builder::{self, BuildResult};
use super::interval_literal::{Qualifier, parse_interval};
use strongroom_protocol::calendar::DAY_MICROS;
use strongroom_protocol::expr::ArithmeticOp::{self, Add, Divide, Multiply, Subtract};
use strongroom_protocol::expr::{Comparison, Expr, Op, TimeFunction, TimePart};
use strongroom_protocol::types::{Type, Value};

const AGE_USAGE: &str = "for whole years, write EXTRACT(YEAR FROM age(later, earlier))";

#[derive(Clone)]
#[expect(clippy::large_enum_variant, reason = "a term is a temporary, and is never collected")]
pub(super) enum BoundTerm {
    Scalar(Expr),
    /// Months, days and microseconds, and then the whole days within those microseconds that come
    /// from differences of timestamps, which PostgreSQL counts as days.
    Interval([Option<Expr>; 4]),
    /// The result of `age`: the number of complete months between two times.
    Age(Expr),
}

type IntervalResult = Result<BoundTerm, String>;

impl From<Expr> for BoundTerm {
    fn from(expr: Expr) -> BoundTerm {
        BoundTerm::Scalar(expr)
    }
}

impl BoundTerm {
    pub fn into_scalar(self) -> BuildResult {
        match self {
            BoundTerm::Scalar(expr) => Ok(expr),
            BoundTerm::Age(_) => Err(AGE_USAGE.into()),
            BoundTerm::Interval(_) => {
                Err("an interval can only be added to a date or time, compared, \
                or turned into seconds by EXTRACT(EPOCH FROM …)"
                    .into())
            }
        }
    }

    pub fn exprs(&self) -> impl Iterator<Item = &Expr> {
        let (scalar, components) = match self {
            BoundTerm::Scalar(expr) | BoundTerm::Age(expr) => (Some(expr), &[][..]),
            BoundTerm::Interval(components) => (None, &components[..]),
        };
        scalar.into_iter().chain(components.iter().flatten())
    }

    pub fn negate(self) -> IntervalResult {
        match self {
            BoundTerm::Scalar(expr) if expr.ty() == Type::SmallInt => Ok(expr_builder::cast(
                expr_builder::arithmetic(Subtract, expr_builder::int(0), expr)?,
                Type::SmallInt,
            )?
            .into()),
            BoundTerm::Scalar(expr) => {
                Ok(expr_builder::arithmetic(Subtract, expr_builder::int(0), expr)?.into())
            }
            interval => arithmetic(Multiply, interval, expr_builder::int(-1).into()),
        }
    }
}

fn bigint_literal(value: i64) -> Expr {
    expr_builder::literal(Value::Int(value.into()), Type::BigInt)
}

/// Parses constant text such as `1 year 2 months` or `01:30:00`.
pub(super) fn parse_literal(value: &Expr, qualifier: Option<Qualifier>) -> IntervalResult {
    let text = expr_builder::cast_to_text(value.clone())?;
    let Some(Value::Text(text)) = text.as_literal() else {
        return Err(
            "an interval must be a constant; for a variable interval, multiply one by a column"
                .into(),
        );
    };
    let [months, days, micros] =
        parse_interval(text, qualifier)?.map(|component| component.map(bigint_literal));
    Ok(BoundTerm::Interval([months, days, micros, None]))
}

fn call_time_function(function: TimeFunction, args: [Expr; 2]) -> BuildResult {
    expr_builder::call(Op::Time(function), args)
}

/// Adds an interval to a date or timestamp. A date stays a date unless there is a microsecond
/// component.
fn add_interval(mut timestamp: Expr, [months, days, micros, _]: [Option<Expr>; 4]) -> BuildResult {
    if micros.is_some() || !timestamp.ty().is_time() {
        timestamp = expr_builder::coerce(timestamp, Type::Timestamp)?;
    }
    if let Some(months) = months {
        timestamp = call_time_function(
            TimeFunction::AddMonths,
            [timestamp, expr_builder::coerce(months, Type::Int)?],
        )?;
    }
    match days {
        None if micros.is_none() => Ok(timestamp),
        Some(days) if timestamp.ty() == Type::Date => call_time_function(
            TimeFunction::Add,
            [timestamp, expr_builder::coerce(days, Type::Int)?],
        ),
        days => call_time_function(
            TimeFunction::Add,
            [timestamp, build_microseconds([None, days, micros, None])?],
        ),
    }
}

/// An interval in microseconds. As in PostgreSQL, a month compares as 30 days.
fn build_microseconds(components: [Option<Expr>; 4]) -> BuildResult {
    let sizes = components.into_iter().zip([30 * DAY_MICROS, DAY_MICROS, 1]);
    let mut micros = sizes.filter_map(|(component, size)| match size {
        1 => component.map(Ok),
        _ => Some(expr_builder::arithmetic(Multiply, component?, bigint_literal(size))),
    });
    let first = micros.next().unwrap_or(Ok(bigint_literal(0)))?;
    micros.try_fold(first, |sum, component| expr_builder::arithmetic(Add, sum, component?))
}

pub(super) fn arithmetic(op: ArithmeticOp, a: BoundTerm, b: BoundTerm) -> IntervalResult {
    use BoundTerm::{Interval, Scalar};
    Ok(match (op, a, b) {
        (Add, Scalar(timestamp), Scalar(text))
            if timestamp.ty() == Type::Timestamp && text.ty().is_text() =>
        {
            return arithmetic(Add, timestamp.into(), parse_literal(&text, None)?);
        }
        (Subtract, a, b @ Interval(_)) => return arithmetic(Add, a, b.negate()?),
        (Add, Scalar(timestamp), Interval(interval))
        | (Add, Interval(interval), Scalar(timestamp)) => add_interval(timestamp, interval)?.into(),
        (Add, Interval(mut sum), Interval(addend)) => {
            for (sum, addend) in sum.iter_mut().zip(addend) {
                *sum = match (sum.take(), addend) {
                    (Some(a), Some(b)) => Some(expr_builder::arithmetic(Add, a, b)?),
                    (a, b) => a.or(b),
                };
            }
            Interval(sum)
        }
        (Multiply, Interval(mut components), Scalar(factor))
        | (Multiply, Scalar(factor), Interval(mut components)) => {
            let factor = expr_builder::coerce(factor, Type::BigInt)?;
            for component in components.iter_mut().flatten() {
                *component = expr_builder::arithmetic(Multiply, component.clone(), factor.clone())?;
            }
            Interval(components)
        }
        (Add, Scalar(days), Scalar(date)) if date.ty() == Type::Date && days.ty().is_number() => {
            add_interval(date, [None, Some(days), None, None])?.into()
        }
        (Add | Subtract, Scalar(date), Scalar(days))
            if date.ty() == Type::Date && days.ty().is_number() =>
        {
            return arithmetic(op, date.into(), Interval([None, Some(days), None, None]));
        }
        (Subtract, Scalar(a), Scalar(b)) if a.ty().is_time() || b.ty().is_time() => {
            let difference = expr_builder::call(
                Op::Time(TimeFunction::Difference),
                expr_builder::unify_types([a, b])?,
            )?;
            if difference.ty() == Type::Int {
                difference.into()
            } else {
                let days = expr_builder::arithmetic(
                    Divide,
                    difference.clone(),
                    bigint_literal(DAY_MICROS),
                )?;
                Interval([None, None, Some(difference), Some(days)])
            }
        }
        (op, a, b) => expr_builder::arithmetic(op, a.into_scalar()?, b.into_scalar()?)?.into(),
    })
}

pub(super) fn compare(comparison: Comparison, a: BoundTerm, b: BoundTerm) -> BuildResult {
    let to_microseconds = |term| match term {
        BoundTerm::Interval(components) => build_microseconds(components),
        BoundTerm::Age(_) => Err(AGE_USAGE.into()),
        BoundTerm::Scalar(other) => {
            Err(format!("an interval cannot be compared with {}", other.ty()))
        }
    };
    let parse_text = |term| match term {
        BoundTerm::Scalar(text) if text.ty().is_text() => parse_literal(&text, None),
        term => Ok(term),
    };
    match (a, b) {
        (BoundTerm::Scalar(a), BoundTerm::Scalar(b)) => expr_builder::compare(comparison, a, b),
        (a, b) => expr_builder::compare(
            comparison,
            to_microseconds(parse_text(a)?)?,
            to_microseconds(parse_text(b)?)?,
        ),
    }
}

pub(super) fn parse_time_part(name: &str) -> Result<TimePart, String> {
    let lower = name.trim_matches('\'').to_lowercase();
    Ok(match lower.strip_suffix('s').unwrap_or(&lower) {
        "year" => TimePart::Year,
        "quarter" => TimePart::Quarter,
        "month" => TimePart::Month,
        "week" => TimePart::Week,
        "day" => TimePart::Day,
        "hour" => TimePart::Hour,
        "minute" => TimePart::Minute,
        "second" => TimePart::Second,
        "dow" => TimePart::DayOfWeek,
        "isodow" => TimePart::IsoDayOfWeek,
        "doy" => TimePart::DayOfYear,
        "epoch" => TimePart::Epoch,
        _ => {
            return Err(format!(
                "`{name}` is not year, quarter, month, week, day, hour, minute, second, dow, isodow, doy or epoch"
            ));
        }
    })
}

/// Builds `age(a, b)`. A month is complete once the later time reaches the earlier one's day of the
/// month and time of day.
pub(super) fn build_age(args: Vec<Expr>) -> IntervalResult {
    let times = args.into_iter().map(|arg| expr_builder::coerce(arg, Type::Timestamp));
    let [a, b] = times.collect::<Result<Vec<_>, _>>()?.try_into().map_err(|_| AGE_USAGE)?;
    let split = |timestamp: &Expr| {
        let years = expr_builder::arithmetic(
            Multiply,
            extract("year", timestamp.clone().into())?,
            expr_builder::int(12),
        )?;
        let months =
            expr_builder::arithmetic(Add, years, extract("month", timestamp.clone().into())?)?;
        let first = expr_builder::call(
            Op::Time(TimeFunction::Truncate(TimePart::Month)),
            [timestamp.clone()],
        )?;
        Ok::<_, String>((
            expr_builder::cast(months, Type::Int)?,
            call_time_function(TimeFunction::Difference, [timestamp.clone(), first])?,
        ))
    };
    let (a_months, a_rest) = split(&a)?;
    let (b_months, b_rest) = split(&b)?;
    let months = expr_builder::arithmetic(Subtract, a_months, b_months)?;
    let incomplete_month = |comparison: Comparison, adjustment| {
        let comparisons = [
            expr_builder::compare(comparison, months.clone(), expr_builder::int(0))?,
            expr_builder::compare(comparison, b_rest.clone(), a_rest.clone())?,
        ];
        Ok::<_, String>((
            expr_builder::combine_conditions(Op::And, comparisons)?,
            expr_builder::int(adjustment),
        ))
    };
    let incomplete_month = expr_builder::case(
        [incomplete_month(Comparison::Gt, 1)?, incomplete_month(Comparison::Lt, -1)?],
        expr_builder::int(0),
    )?;
    Ok(BoundTerm::Age(expr_builder::arithmetic(Subtract, months, incomplete_month)?))
}

pub(super) fn extract(name: &str, from: BoundTerm) -> BuildResult {
    if name.trim_matches('\'').eq_ignore_ascii_case("isoyear") {
        // A week belongs to the year of its Thursday.
        let monday = expr_builder::call(
            Op::Time(TimeFunction::Truncate(TimePart::Week)),
            [from.into_scalar()?],
        )?;
        return extract(
            "year",
            add_interval(monday, [None, Some(bigint_literal(3)), None, None])?.into(),
        );
    }
    match (parse_time_part(name)?, from) {
        (TimePart::Year, BoundTerm::Age(months)) => expr_builder::cast_to_decimal(
            expr_builder::arithmetic(Divide, months, expr_builder::int(12))?,
        ),
        (TimePart::Month, BoundTerm::Age(months)) => expr_builder::cast_to_decimal(
            expr_builder::arithmetic(ArithmeticOp::Remainder, months, expr_builder::int(12))?,
        ),
        (_, BoundTerm::Age(_)) => Err("only YEAR and MONTH can be extracted from an age".into()),
        (time_part, BoundTerm::Scalar(timestamp)) => {
            expr_builder::call(Op::Time(TimeFunction::Extract(time_part)), [timestamp])
        }
        (TimePart::Epoch, BoundTerm::Interval(components @ [None, ..])) => {
            expr_builder::arithmetic(
                Multiply,
                build_microseconds(components)?,
                expr_builder::number("0.000001")?,
            )
        }
        (TimePart::Day, BoundTerm::Interval(components)) => {
            // Months and microseconds add no days, but the result is NULL if they are.
            let mut days = bigint_literal(0);
            for (component, weight) in components.into_iter().zip([0, 1, 0, 1]) {
                let Some(component) = component else { continue };
                let term = expr_builder::arithmetic(Multiply, component, bigint_literal(weight))?;
                days = expr_builder::arithmetic(Add, days, term)?;
            }
            expr_builder::cast_to_decimal(days)
        }
        _ => {
            Err("only EPOCH and DAY can be extracted from an interval, and EPOCH only if it has no months".into())
        }
    }
}
