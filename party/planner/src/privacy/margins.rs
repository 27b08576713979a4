//! Replaces the binder's scans by estimates, and carries their margins through the post-processing.
//!
//! Margins combine linearly, which is conservative whether or not the errors are correlated.

use super::PlannedAggregate;
use super::estimators::{Estimator, compute_root_margin};
use super::lenient::make_expr_lenient;
use super::real::Real;
use crate::sql::expr_builder;
use crate::sql::plan_builder::{self, ColumnIdAllocator};
use std::collections::BTreeMap;
use strongroom_protocol::expr::{ArithmeticOp, ColumnId, ColumnSet, Expr, MathFunction, Op};
use strongroom_protocol::logical_plan::{
    Aggregate, AggregateFunction, Attribute, LogicalPlan, Operator, ScanSource,
};
use strongroom_protocol::privacy::{ColumnNoise, ExpectedError, Mechanism};
use strongroom_protocol::types::{Type, Value};
use strongroom_protocol::window::{FrameAggregate, WindowFunction};

/// The maximum node count of a margin expression. A larger one is omitted.
const MAX_MARGIN_SIZE: usize = 500;

/// An operator's noisy columns.
pub(super) type NoiseMap = BTreeMap<ColumnId, ColumnNoise>;

const EXACT: ColumnNoise = ColumnNoise { expected_error: ExpectedError::Exact, margin: None };
const DERIVED: ColumnNoise = ColumnNoise { expected_error: ExpectedError::Derived, margin: None };

pub(super) struct Expander<'a> {
    pub planned: &'a [PlannedAggregate],
    /// The index of the request that each of `planned` answers.
    pub request_indexes: &'a [u16],
    pub mechanism: Mechanism,
    pub ids: &'a mut ColumnIdAllocator,
}

impl Expander<'_> {
    /// `rel`, with a further column for each margin.
    pub fn expand(&mut self, rel: LogicalPlan) -> (LogicalPlan, NoiseMap) {
        let LogicalPlan { operator: mut node, inputs } = rel;
        let (mut inputs, input_noise): (Vec<LogicalPlan>, Vec<NoiseMap>) =
            inputs.into_iter().map(|input| self.expand(input)).unzip();
        let mut noise: NoiseMap = input_noise.into_iter().flatten().collect();
        match &mut node {
            Operator::Scan { source: ScanSource::NoisyAggregate(request), columns } => {
                return self.expand_scan(*request, columns);
            }
            _ if noise.is_empty() => {}
            Operator::Project(columns) => noise = self.expand_projection(columns, &noise),
            Operator::Union(columns) => noise = self.expand_union(columns, &mut inputs, &noise),
            Operator::Aggregate { keys, aggregates } => {
                let input_noise = std::mem::take(&mut noise);
                noise.extend(
                    keys.iter()
                        .filter(|key| input_noise.contains_key(key))
                        .map(|&key| (key, DERIVED)),
                );
                for Aggregate { id, function, arg } in aggregates.clone() {
                    let margin =
                        find_aggregate_margin(FrameAggregate::Fold(function), arg, &input_noise)
                            .map(|(summary, margin)| {
                                let function = if let FrameAggregate::Fold(function) = summary {
                                    function
                                } else {
                                    AggregateFunction::Max
                                };
                                aggregates
                                    .push_mut(Aggregate {
                                        id: self.ids.allocate(),
                                        function,
                                        arg: Some(margin),
                                    })
                                    .id
                            });
                    noise.insert(id, ColumnNoise { margin, ..DERIVED });
                }
            }
            Operator::Window(window) => {
                for (id, function) in window.calls.clone() {
                    let mut margin = None;
                    if let WindowFunction::Framed(summary, arg, frame) = function
                        && let Some((summary, input)) = find_aggregate_margin(summary, arg, &noise)
                    {
                        let call = (
                            self.ids.allocate(),
                            WindowFunction::Framed(summary, Some(input), frame),
                        );
                        margin = Some(window.calls.push_mut(call).0);
                    }
                    noise.insert(id, ColumnNoise { margin, ..DERIVED });
                }
            }
            Operator::Predict { columns, .. } => {
                noise.extend(columns.iter().map(|attr| (attr.id, DERIVED)))
            }
            _ => {}
        }
        (node.with_inputs(inputs), noise)
    }

    fn expand_scan(&mut self, request: u16, columns: &[Attribute]) -> (LogicalPlan, NoiseMap) {
        let index =
            self.request_indexes.binary_search(&request).expect("every scanned request is planned");
        let PlannedAggregate { aggregate, layout } = &self.planned[index];
        let (keys, results) = columns.split_at(aggregate.key_count.into());
        let raw_fields = aggregate.result_fields().into_iter().skip(keys.len());
        let raw_attrs: Vec<Attribute> =
            raw_fields.map(|field| field.to_attribute(self.ids.allocate())).collect();
        let raw_results: Vec<Real> = raw_attrs.iter().map(|attr| Real(attr.to_expr())).collect();
        let mut defined = plan_builder::identity_projection(keys);
        let mut noise = NoiseMap::new();
        for (attr, source) in results.iter().zip(&layout.sources) {
            let Some(source) = *source else {
                defined.push((attr.id, expr_builder::literal(Value::Null, attr.ty)));
                continue;
            };
            let preceding = &aggregate.measures[..source.measure_index];
            let start: usize =
                preceding.iter().map(|measure| measure.statistic.result_count()).sum();
            let measure = &aggregate.measures[source.measure_index];
            let measure_results = &raw_results[start..][..measure.statistic.result_count()];
            let digits = layout.digits[source.measure_index];
            let estimate =
                Estimator::new(measure, measure_results, digits, self.mechanism).estimate(source);
            let value = expr_builder::cast(estimate.value.0, source.result_type)
                .expect("an aggregate's result is a number");
            let margin = self.ids.allocate();
            defined.extend(
                [(attr.id, value), (margin, estimate.margin.0)]
                    .map(|(id, expr)| (id, make_expr_lenient(&expr))),
            );
            noise.insert(
                attr.id,
                ColumnNoise { expected_error: estimate.expected_error, margin: Some(margin) },
            );
        }
        let scan = Operator::Scan {
            source: ScanSource::NoisyAggregate(index as u16),
            columns: [keys, &raw_attrs].concat(),
        };
        (Operator::Project(defined).with_inputs([scan.with_inputs([])]), noise)
    }

    fn expand_projection(
        &mut self,
        columns: &mut Vec<(ColumnId, Expr)>,
        input_noise: &NoiseMap,
    ) -> NoiseMap {
        let mut noise = NoiseMap::new();
        for (id, expr) in columns.clone() {
            if is_exact(&expr, input_noise) {
                continue;
            }
            let margin = compute_margin(&expr, input_noise)
                .filter(|margin| expr_builder::count_nodes(&margin.0) <= MAX_MARGIN_SIZE);
            let margin = margin.map(|margin| columns.push_mut((self.ids.allocate(), margin.0)).0);
            noise.insert(
                id,
                ColumnNoise { expected_error: find_expected_error(&expr, input_noise), margin },
            );
        }
        noise
    }

    fn expand_union(
        &mut self,
        columns: &mut Vec<(ColumnId, Vec<ColumnId>)>,
        inputs: &mut [LogicalPlan],
        input_noise: &NoiseMap,
    ) -> NoiseMap {
        let mut noise = NoiseMap::new();
        let mut added = vec![Vec::new(); inputs.len()];
        for (id, sources) in columns.clone() {
            let branches: Vec<ColumnNoise> =
                sources.iter().map(|id| *input_noise.get(id).unwrap_or(&EXACT)).collect();
            let errors = branches.iter().map(|branch| branch.expected_error);
            let Some(expected_error) =
                errors.filter(|&error| error != ExpectedError::Exact).reduce(merge_errors)
            else {
                continue;
            };
            let mut margins = Vec::new();
            for (branch, added) in branches.iter().zip(&mut added) {
                margins.push(branch.margin.unwrap_or_else(|| {
                    let value = if *branch == EXACT {
                        Real::from(0.0).0
                    } else {
                        expr_builder::literal(Value::Null, Type::Double)
                    };
                    added.push_mut((self.ids.allocate(), value)).0
                }));
            }
            let margin = Some(columns.push_mut((self.ids.allocate(), margins)).0);
            noise.insert(id, ColumnNoise { expected_error, margin });
        }
        for (input, added) in inputs.iter_mut().zip(added) {
            *input =
                plan_builder::add_columns(std::mem::replace(input, plan_builder::unit()), added);
        }
        noise
    }

    /// Projects an expanded query to its `result_ids`, and a margin for each of `columns` that has one.
    pub fn project_result(
        &mut self,
        rel: LogicalPlan,
        result_ids: &ColumnSet,
        columns: &[ColumnId],
        noise: &NoiseMap,
    ) -> (LogicalPlan, Vec<ColumnNoise>) {
        let mut attrs = rel.get_attributes();
        attrs.retain(|attr| result_ids.contains(&attr.id));
        let mut projected = plan_builder::identity_projection(&attrs);
        let mut column_noise = Vec::new();
        for id in columns {
            let mut column = *noise.get(id).unwrap_or(&EXACT);
            column.margin = column.margin.map(|margin| {
                projected.push_mut((self.ids.allocate(), Expr::column(margin, Type::Double))).0
            });
            column_noise.push(column);
        }
        (Operator::Project(projected).with_inputs([rel]), column_noise)
    }
}

/// The summary of the argument's margins that is the margin of `summary`, and their column.
fn find_aggregate_margin(
    summary: FrameAggregate,
    argument: Option<ColumnId>,
    noise: &NoiseMap,
) -> Option<(FrameAggregate, ColumnId)> {
    let margin = noise.get(&argument?)?.margin?;
    match summary {
        FrameAggregate::Fold(AggregateFunction::Min | AggregateFunction::Max) => {
            Some((FrameAggregate::Fold(AggregateFunction::Max), margin))
        }
        FrameAggregate::Fold(AggregateFunction::Count | AggregateFunction::Spread) => None,
        FrameAggregate::Fold(AggregateFunction::Sum)
        | FrameAggregate::First
        | FrameAggregate::Last => Some((summary, margin)),
    }
}

/// The larger of two errors of one kind.
fn merge_errors(a: ExpectedError, b: ExpectedError) -> ExpectedError {
    use ExpectedError::Known;
    match (a, b) {
        (
            Known { standard_deviation, unit, bounds_exponent },
            Known { standard_deviation: other, unit: other_unit, bounds_exponent: other_exponent },
        ) if unit == other_unit && bounds_exponent == other_exponent => {
            Known { standard_deviation: standard_deviation.max(other), unit, bounds_exponent }
        }
        _ => ExpectedError::Derived,
    }
}

fn is_exact(expr: &Expr, noise: &NoiseMap) -> bool {
    expr.collect_columns().iter().all(|id| !noise.contains_key(id))
}

/// The error of the one noisy value that `expr` only rounds, casts or replaces by a constant.
fn find_expected_error(expr: &Expr, noise: &NoiseMap) -> ExpectedError {
    let mut noisy_args = expr.args().iter().filter(|arg| !is_exact(arg, noise));
    match (expr.op(), noisy_args.next(), noisy_args.next()) {
        (Op::Column(id, _), ..) => noise[id].expected_error,
        (
            Op::Cast(_) | Op::Round(..) | Op::Try | Op::Coalesce | Op::Greatest | Op::Least,
            Some(arg),
            None,
        ) if expr.ty().is_number() => find_expected_error(arg, noise),
        _ => ExpectedError::Derived,
    }
}

fn compute_margin(expr: &Expr, noise: &NoiseMap) -> Option<Real> {
    if is_exact(expr, noise) {
        return Some(0.0.into());
    }
    if !expr.ty().is_number() || expr_builder::count_nodes(expr) > MAX_MARGIN_SIZE {
        return None;
    }
    let margin = |arg| compute_margin(arg, noise);
    let magnitude = |arg| Real::from_number(arg).abs();
    let result = match (expr.op(), expr.args()) {
        (Op::Column(id, _), _) => Real(Expr::column(noise[id].margin?, Type::Double)),
        (
            Op::Cast(_) | Op::Round(..) | Op::Try | Op::Abs | Op::NullIf | Op::Single,
            [first, ..],
        ) => margin(first)?,
        (Op::Coalesce | Op::Greatest | Op::Least, args) => {
            args.iter().map(margin).collect::<Option<Vec<_>>>()?.into_iter().reduce(Real::max)?
        }
        (Op::Arithmetic(ArithmeticOp::Add | ArithmeticOp::Subtract), [a, b]) => {
            margin(a)? + margin(b)?
        }
        (Op::Arithmetic(ArithmeticOp::Multiply), [a, b]) => {
            let terms = [(a, b), (b, a)].into_iter().filter(|(factor, _)| !is_exact(factor, noise));
            let terms = terms.map(|(factor, other)| Some(margin(factor)? * magnitude(other)));
            Real::sum(terms.collect::<Option<Vec<_>>>()?)
        }
        (Op::Arithmetic(ArithmeticOp::Divide), [a, b]) if is_exact(b, noise) => {
            margin(a)? / magnitude(b)
        }
        // The quotient is unbounded, and its margin NULL, if the divisor's interval has 0 in it.
        (Op::Arithmetic(ArithmeticOp::Divide), [a, b]) => {
            let low_divisor = (magnitude(b) - margin(b)?).max(0.0);
            (margin(b)? * magnitude(a) / magnitude(b) + margin(a)?) / low_divisor
        }
        (Op::Math(MathFunction::Sqrt), [value]) => {
            compute_root_margin(Real::from_number(value), margin(value)?)
        }
        (Op::Case, args) => {
            let is_result = |index: usize| index % 2 == 1 || index == args.len() - 1;
            let map_arg = |(index, arg)| {
                if is_result(index) {
                    margin(arg).map(|real| real.0)
                } else {
                    Some(Expr::clone(arg))
                }
            };
            Real(Expr::new(Op::Case, args.iter().enumerate().map(map_arg).collect::<Option<_>>()?)?)
        }
        _ => return None,
    };
    Some(result).filter(|result| expr_builder::count_nodes(&result.0) <= MAX_MARGIN_SIZE)
}
