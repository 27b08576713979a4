//! Chooses the fewest measures that answer a request's calls, since each one costs a share of ε.

use super::lenient::make_expr_lenient;
use super::partition::{Partitioned, SubjectMatch};
use super::value_ranges::{Interval, ValueRanges};
use super::{Result, StatisticCall, StatisticFunction};
use crate::contract::NoiseSpec;
use crate::sql::expr_builder;
use strongroom_protocol::expr::{ArithmeticOp, Expr, Op};
use strongroom_protocol::logical_plan::{Attribute, find_attribute};
use strongroom_protocol::privacy::{MAX_LIST_LENGTH, Measure, Statistic, ValueBounds};
use strongroom_protocol::types::{MAX_PRECISION, Type, Value, double_to_key, pow10};
use strongroom_protocol::typing::make_decimal_type;

/// The maximum fixed-point scale of a value whose bounds are estimated.
const DEFAULT_DIGITS: u8 = 6;

/// With declared bounds, the scale is chosen to leave this many significant digits.
const SIGNIFICANT_DIGITS: f64 = 12.0;

/// The largest bound that the card can represent.
const MAX_BOUND: f64 = 9e18;

/// Where a call's result comes from.
#[derive(Clone, Copy)]
pub(super) struct CallSource {
    pub function: StatisticFunction,
    pub result_type: Type,
    pub measure_index: usize,
    /// Whether a count includes the rows in which its measure's value is NULL.
    pub includes_nulls: bool,
}

/// An aggregate's measures, with no noise yet.
pub(super) struct MeasureLayout {
    pub measures: Vec<Measure>,
    /// For each measure, the decimal places in the integers that represent its values.
    pub digits: Vec<u8>,
    /// The columns of the aggregate's rows that follow its key.
    pub values: Vec<Expr>,
    /// For each call of the request, unless its result is never read.
    pub sources: Vec<Option<CallSource>>,
}

struct LayoutBuilder<'a> {
    attrs: Vec<Attribute>,
    ranges: &'a ValueRanges<'a>,
    key_count: usize,
    layout: MeasureLayout,
    /// For each measure, the call argument that it measures.
    arguments: Vec<Option<Expr>>,
}

impl MeasureLayout {
    pub fn new(
        rows: &Partitioned,
        ranges: &ValueRanges,
        calls: &[Option<&StatisticCall>],
        key_count: usize,
        has_threshold: bool,
        noise: NoiseSpec,
    ) -> Result<MeasureLayout> {
        let layout = MeasureLayout {
            measures: Vec::new(),
            digits: Vec::new(),
            values: Vec::new(),
            sources: vec![None; calls.len()],
        };
        let mut builder = LayoutBuilder {
            attrs: rows.rel.get_attributes(),
            ranges,
            key_count,
            layout,
            arguments: Vec::new(),
        };
        if has_threshold {
            builder.add_count(Statistic::SubjectCount, None);
        }
        // Row counts come last, since most of them can share another call's measure.
        let mut calls: Vec<_> =
            calls.iter().enumerate().filter_map(|(index, call)| Some((index, (*call)?))).collect();
        calls.sort_by_key(|(_, call)| call.function == StatisticFunction::Count);
        for (index, call) in calls {
            let argument = call.argument.as_ref().map(make_expr_lenient);
            let mut includes_nulls = false;
            let measure_index = match (call.function, argument) {
                (StatisticFunction::Count, argument) => {
                    let argument = argument.filter(|argument| builder.is_nullable(argument));
                    includes_nulls = argument.is_none();
                    builder.add_row_count(argument, noise.max_rows_per_group == 1)
                }
                (StatisticFunction::CountDistinct, Some(argument)) => match rows
                    .subjects
                    .classify(&argument)
                {
                    Some(SubjectMatch::Exact) => builder.add_count(Statistic::SubjectCount, None),
                    Some(SubjectMatch::Nullable) => {
                        builder.add_count(Statistic::SubjectCount, Some(argument))
                    }
                    None => {
                        return Err("under `epsilon`, COUNT(DISTINCT …) takes only the privacy unit, or a column that \
                            a join equates with it"
                            .into());
                    }
                },
                (function, Some(argument)) => builder.add_value_statistic(function, argument)?,
                (_, None) => unreachable!("only a count has no argument"),
            };
            builder.layout.sources[index] = Some(CallSource {
                function: call.function,
                result_type: call.result_type,
                measure_index,
                includes_nulls,
            });
        }
        if builder.layout.measures.len() > MAX_LIST_LENGTH {
            return Err(format!(
                "`epsilon` allows at most {MAX_LIST_LENGTH} statistics in one SELECT"
            ));
        }
        Ok(builder.layout)
    }
}

impl LayoutBuilder<'_> {
    fn is_nullable(&self, expr: &Expr) -> bool {
        expr.is_nullable(&|id| find_attribute(&self.attrs, id).is_none_or(|attr| attr.nullable))
    }

    fn find_measure(&self, is_match: impl Fn(&Statistic, Option<&Expr>) -> bool) -> Option<usize> {
        let mut measures = self.layout.measures.iter().zip(&self.arguments);
        measures.position(|(measure, argument)| is_match(&measure.statistic, argument.as_ref()))
    }

    fn push(
        &mut self,
        statistic: Statistic,
        argument: Option<Expr>,
        value: Option<Expr>,
        digits: u8,
    ) -> usize {
        let values = &mut self.layout.values;
        let value_index = value.map(|value| {
            values.iter().position(|existing| *existing == value).unwrap_or_else(|| {
                values.push(value);
                values.len() - 1
            })
        });
        let value = value_index.map(|index| (self.key_count + index) as u16);
        self.layout.measures.push(Measure { statistic, value, noise_multiplier: 0 });
        self.layout.digits.push(digits);
        self.arguments.push(argument);
        self.arguments.len() - 1
    }

    fn add_count(&mut self, statistic: Statistic, argument: Option<Expr>) -> usize {
        let existing = self.find_measure(|other, other_argument| {
            *other == statistic && other_argument == argument.as_ref()
        });
        existing.unwrap_or_else(|| self.push(statistic, argument.clone(), argument, 0))
    }

    /// `argument` is `None` for a count of all rows.
    fn add_row_count(&mut self, argument: Option<Expr>, is_one_row_each: bool) -> usize {
        let is_moments = |statistic: &Statistic| matches!(statistic, Statistic::Moments { .. });
        let shared = match &argument {
            Some(argument) => self
                .find_measure(|statistic, other| is_moments(statistic) && other == Some(argument)),
            None => self
                .find_measure(|statistic, other| {
                    is_one_row_each && *statistic == Statistic::SubjectCount && other.is_none()
                })
                .or_else(|| {
                    self.find_measure(|statistic, other| {
                        is_moments(statistic) && other.is_some_and(|x| !self.is_nullable(x))
                    })
                })
                .or_else(|| {
                    let index = self.find_measure(|statistic, _| is_moments(statistic))?;
                    if let Statistic::Moments { counts_nulls, .. } =
                        &mut self.layout.measures[index].statistic
                    {
                        *counts_nulls = true;
                    }
                    Some(index)
                }),
        };
        shared.unwrap_or_else(|| self.add_count(Statistic::RowCount, argument))
    }

    fn add_value_statistic(
        &mut self,
        function: StatisticFunction,
        argument: Expr,
    ) -> Result<usize> {
        let is_quantile = matches!(function, StatisticFunction::Quantile(_));
        let existing = self.find_measure(|statistic, other| {
            other == Some(&argument)
                && statistic.bounds().is_some()
                && matches!(statistic, Statistic::Quantiles { .. }) == is_quantile
        });
        let index = match existing {
            Some(index) => index,
            None => {
                let range = Some(self.ranges.infer(&argument)).filter(|range| range.is_finite());
                let (value, digits) = convert_to_fixed_point(argument.clone(), range)?;
                let bounds = convert_bounds(range, digits)?;
                let statistic = match is_quantile {
                    true => Statistic::Quantiles { bounds, fractions: Vec::new(), rank_margin: 0 },
                    false => Statistic::Moments { bounds, has_squares: false, counts_nulls: false },
                };
                self.push(statistic, Some(argument), Some(value), digits)
            }
        };
        match (&mut self.layout.measures[index].statistic, function) {
            (Statistic::Quantiles { fractions, .. }, StatisticFunction::Quantile(fraction))
                if !fractions.contains(&fraction) =>
            {
                fractions.push(fraction);
            }
            (
                Statistic::Moments { has_squares, .. },
                StatisticFunction::Variance { .. } | StatisticFunction::StandardDeviation { .. },
            ) => *has_squares = true,
            _ => {}
        }
        Ok(index)
    }
}

/// An exact number for `value`, and the decimal places in the integer that represents it.
fn convert_to_fixed_point(value: Expr, range: Option<Interval>) -> Result<(Expr, u8)> {
    let magnitude = range.map(|range| range.min.abs().max(range.max.abs()));
    let digits = magnitude.map_or(DEFAULT_DIGITS, |magnitude| {
        (SIGNIFICANT_DIGITS - libm::log10(magnitude)).clamp(0.0, 18.0) as u8
    });
    let double =
        |value: f64| expr_builder::literal(Value::Int(double_to_key(value).into()), Type::Double);
    let fixed_point = match value.ty() {
        Type::Double => {
            // The limits keep an outlier from overflowing to NULL. They would skip a NULL.
            let scaled = expr_builder::arithmetic(
                ArithmeticOp::Multiply,
                value.clone(),
                double(pow10(digits) as f64),
            )?;
            let above = expr_builder::call(Op::Greatest, [scaled, double(-MAX_BOUND)])?;
            let limited = expr_builder::call(Op::Least, [above, double(MAX_BOUND)])?;
            expr_builder::case(
                [(expr_builder::is_null(value)?, expr_builder::null())],
                expr_builder::cast(limited, Type::BigInt)?,
            )?
        }
        ty if ty.scale() > digits => {
            expr_builder::cast(value, make_decimal_type(MAX_PRECISION - digits, digits))?
        }
        ty => return Ok((value, ty.scale())),
    };
    Ok((make_expr_lenient(&fixed_point), digits))
}

fn convert_bounds(range: Option<Interval>, digits: u8) -> Result<ValueBounds> {
    let Some(Interval { min, max }) = range else {
        return Ok(ValueBounds::Estimated { noise_multiplier: 0 });
    };
    // The offsets absorb the error of a decimal bound, such as 0.07, in binary.
    let scale = pow10(digits) as f64;
    let min = (min * scale + 1e-3).floor();
    let max = (max * scale - 1e-3).ceil().max(min);
    if min < -MAX_BOUND || max > MAX_BOUND {
        return Err(format!(
            "under `epsilon`, the bounds of a value must lie within ±{:e}",
            MAX_BOUND / scale
        ));
    }
    Ok(ValueBounds::Declared { min: min as i64, max: max as i64 })
}
