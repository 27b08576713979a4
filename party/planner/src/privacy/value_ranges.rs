//! Infers the range of an expression from the declared `bounds` of the columns that it reads.
//!
//! The card clamps each value to its measure's range, so a wrong range costs accuracy, never privacy.

use super::PrivacyPlanner;
use crate::lineage::{ColumnDefinition, ColumnMap, LineageAnalysis};
use strongroom_protocol::expr::{ArithmeticOp, ColumnId, Expr, MathFunction, Op};
use strongroom_protocol::logical_plan::{AggregateFunction, LogicalPlan, Operator, ScanSource};
use strongroom_protocol::parameter::{Parameter, ParameterBounds};
use strongroom_protocol::types::{Type, Value, key_to_double, pow10};
use strongroom_protocol::window::{FrameAggregate, WindowFunction};

/// The values other than NULL. Either end can be infinite.
#[derive(Clone, Copy)]
pub(super) struct Interval {
    pub min: f64,
    pub max: f64,
}

impl Interval {
    const UNBOUNDED: Interval = Interval { min: f64::NEG_INFINITY, max: f64::INFINITY };
    const EMPTY: Interval = Interval { min: f64::INFINITY, max: f64::NEG_INFINITY };
    const COUNT: Interval = Interval { min: 0.0, max: f64::INFINITY };

    fn of_value(value: &Value, ty: Type) -> Interval {
        let number = match *value {
            Value::Int(key) if ty == Type::Double => key_to_double(key as i64),
            Value::Int(unscaled) => unscaled as f64 / pow10(ty.scale()) as f64,
            Value::Text(_) | Value::Null => return Interval::EMPTY,
        };
        Interval { min: number, max: number }
    }

    fn hull(intervals: impl IntoIterator<Item = Interval>) -> Interval {
        intervals
            .into_iter()
            .fold(Interval::EMPTY, |a, b| Interval { min: a.min.min(b.min), max: a.max.max(b.max) })
    }

    /// For a `function` that is monotonic in each operand.
    fn combine(self, other: Interval, function: impl Fn(f64, f64) -> f64) -> Interval {
        let corners = [self.min, self.max].map(|a| [other.min, other.max].map(|b| function(a, b)));
        Interval::hull(corners.as_flattened().iter().map(|&corner| match corner.is_nan() {
            true => Interval::UNBOUNDED,
            false => Interval { min: corner, max: corner },
        }))
    }

    /// Widens the interval to multiples of 10^−`digits`.
    fn round_outward(self, digits: i32) -> Interval {
        let factor = libm::pow(10.0, digits.into());
        Interval {
            min: (self.min * factor).floor() / factor,
            max: (self.max * factor).ceil() / factor,
        }
    }

    /// Covers the rounding or truncation of a result to `ty`.
    fn round_to_type(self, ty: Type) -> Interval {
        if ty == Type::Double { self } else { self.round_outward(ty.scale().into()) }
    }

    pub fn is_finite(self) -> bool {
        self.min.is_finite() && self.max.is_finite()
    }
}

pub(super) struct ValueRanges<'a> {
    columns: ColumnMap<Interval>,
    parameters: &'a [Parameter],
}

impl ValueRanges<'_> {
    fn get_column(&self, id: ColumnId) -> Interval {
        self.columns.get(&id).copied().unwrap_or(Interval::UNBOUNDED)
    }

    pub fn infer(&self, expr: &Expr) -> Interval {
        let args: Vec<Interval> = expr.args().iter().map(|arg| self.infer(arg)).collect();
        let literals = || {
            expr.args()
                .iter()
                .zip(&args)
                .filter(|(arg, range)| arg.as_literal().is_some() && range.is_finite())
        };
        match (expr.op(), &args[..]) {
            _ if expr.ty() == Type::Boolean => Interval { min: 0.0, max: 1.0 },
            _ if !expr.ty().is_number() => Interval::UNBOUNDED,
            (Op::Column(id, _), _) => self.get_column(*id),
            (Op::Literal(value, ty), _) => Interval::of_value(value, *ty),
            (Op::Parameter(name, ty), _) => {
                match self.parameters.iter().find(|p| p.name == *name).map(|p| &p.bounds) {
                    Some(ParameterBounds::Between(min, max)) => {
                        Interval::hull([min, max].map(|end| Interval::of_value(end, *ty)))
                    }
                    Some(ParameterBounds::Among(values)) => {
                        Interval::hull(values.iter().map(|v| Interval::of_value(v, *ty)))
                    }
                    None => Interval::UNBOUNDED,
                }
            }
            (Op::Cast(to), &[value]) if !expr.args()[0].ty().fits_within(*to) => {
                value.round_to_type(*to)
            }
            (Op::Try | Op::NullIf | Op::Single | Op::Cast(_), [first, ..]) => *first,
            (Op::Round(_, digits), [value]) => value.round_outward((*digits).into()),
            (Op::Arithmetic(ArithmeticOp::Add), &[a, b]) => a.combine(b, |a, b| a + b),
            (Op::Arithmetic(ArithmeticOp::Subtract), &[a, b]) => a.combine(b, |a, b| a - b),
            (Op::Arithmetic(ArithmeticOp::Multiply), &[a, b]) => a.combine(b, |a, b| a * b),
            (Op::Arithmetic(ArithmeticOp::Divide), &[a, b]) if b.min > 0.0 || b.max < 0.0 => {
                a.combine(b, |a, b| a / b).round_to_type(expr.ty())
            }
            (Op::Abs, &[value]) => {
                Interval { min: value.min.max(-value.max).max(0.0), max: value.max.max(-value.min) }
            }
            (Op::Math(MathFunction::Sqrt), &[value]) => {
                Interval { min: value.min.max(0.0).sqrt(), max: value.max.max(0.0).sqrt() }
            }
            (Op::Case, [branches @ .., otherwise]) => {
                Interval::hull(branches.iter().skip(1).step_by(2).chain([otherwise]).copied())
            }
            (Op::Coalesce, _) => Interval::hull(args.clone()),
            // These skip a NULL, so only a literal is sure to limit the result.
            (Op::Least, _) => literals().fold(Interval::hull(args.clone()), |a, (_, b)| Interval {
                max: a.max.min(b.max),
                ..a
            }),
            (Op::Greatest, _) => literals().fold(Interval::hull(args.clone()), |a, (_, b)| {
                Interval { min: a.min.max(b.min), ..a }
            }),
            _ => Interval::UNBOUNDED,
        }
    }

    fn infer_aggregate(
        &self,
        aggregate_function: AggregateFunction,
        argument: Option<ColumnId>,
    ) -> Interval {
        let argument = argument.map_or(Interval::UNBOUNDED, |id| self.get_column(id));
        match aggregate_function {
            AggregateFunction::Min | AggregateFunction::Max => argument,
            AggregateFunction::Sum if argument.min < 0.0 => Interval::UNBOUNDED,
            AggregateFunction::Count | AggregateFunction::Sum | AggregateFunction::Spread => {
                Interval::COUNT
            }
        }
    }
}

impl LineageAnalysis for ValueRanges<'_> {
    type Value = Interval;

    fn get_columns_mut(&mut self) -> &mut ColumnMap<Interval> {
        &mut self.columns
    }

    fn derive_column(
        &self,
        _plan: &LogicalPlan,
        _id: ColumnId,
        definition: ColumnDefinition,
    ) -> Option<Interval> {
        Some(match definition {
            ColumnDefinition::Projection(expr) => self.infer(expr),
            ColumnDefinition::Union(sources) => {
                Interval::hull(sources.iter().map(|&source| self.get_column(source)))
            }
            ColumnDefinition::Aggregate { function, argument, .. } => {
                self.infer_aggregate(function, argument)
            }
            ColumnDefinition::Window { function, .. } => match function {
                WindowFunction::Framed(FrameAggregate::Fold(function), argument, _) => {
                    self.infer_aggregate(function, argument)
                }
                WindowFunction::Framed(_, argument, _) => {
                    self.infer_aggregate(AggregateFunction::Min, argument)
                }
                WindowFunction::RowNumber | WindowFunction::Rank | WindowFunction::DenseRank => {
                    Interval::COUNT
                }
            },
            ColumnDefinition::Scan(_)
            | ColumnDefinition::Prediction { .. }
            | ColumnDefinition::JoinMarker => return None,
        })
    }
}

impl<'a> PrivacyPlanner<'a> {
    /// Each input is traced with its own map, since two inputs can define the same column id.
    pub(super) fn infer_ranges(&self, rel: &LogicalPlan) -> ValueRanges<'a> {
        let mut ranges =
            ValueRanges { columns: ColumnMap::new(), parameters: &self.contract.parameters };
        for input in &rel.inputs {
            ranges.columns.extend(self.infer_ranges(input).columns);
        }
        if let Operator::Scan { source: ScanSource::Input(input), columns } = &rel.operator {
            let table = usize::from(self.plan.inputs[usize::from(*input)].table);
            for (column, &[min, max]) in &self.contract.table_privacy[table].bounds {
                ranges.columns.insert(columns[column.0 as usize].id, Interval { min, max });
            }
        }
        ranges.trace_operator(rel);
        ranges
    }
}
