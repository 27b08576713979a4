//! The technical view of a plan: each party's inputs, and each query's operator tree.

use super::expr::format_value;
use super::noise::describe_mechanism;
use super::operators;
use super::sql::describe_model;
use super::text::{join_with_commas, nest_lines, render_sections};
use crate::Contract;
use strongroom_protocol::plan::{Output, Plan};
use strongroom_protocol::privacy::accounting::multiplier_to_f64;
use strongroom_protocol::privacy::{
    FRACTION_UNIT, GroupSelection, Measure, Mechanism, NoisyAggregate, Statistic, ValueBounds,
};
use strongroom_protocol::types::Value;

/// The text that `contract check --plan` adds.
pub fn explain_plan(contract: &Contract, plan: &Plan) -> String {
    render_sections([
        ("The inputs that each party computes from its rows".into(), describe_inputs(plan)),
        (
            "The operators, from the innermost step outwards".into(),
            describe_queries(contract, plan),
        ),
    ])
}

fn describe_inputs(plan: &Plan) -> Vec<String> {
    let describe_input = |index: usize| {
        format!("input {}: {}", index + 1, operators::format_input(plan, &plan.inputs[index]))
    };
    let describe_party = |(name, party): (&String, u16)| {
        let inputs: Vec<String> = plan.inputs_of(party).map(describe_input).collect();
        if inputs.is_empty() {
            vec![format!("{name}: nothing")]
        } else {
            nest_lines(format!("{name}:"), inputs)
        }
    };
    plan.parties.iter().zip(0..).flat_map(describe_party).collect()
}

fn describe_queries(contract: &Contract, plan: &Plan) -> Vec<String> {
    let mut lines = Vec::new();
    for model in plan.models.iter().filter(|model| model.persistence.stored_model.is_none()) {
        lines.extend(nest_lines(
            describe_model(contract, model),
            operators::format_query(plan, &model.training, &[]),
        ));
    }
    for check in &plan.checks {
        lines.extend(nest_lines(
            format!("check {}:", check.name),
            operators::format_query(plan, &check.query, &[]),
        ));
    }
    for output in &plan.outputs {
        lines.extend(nest_lines(format!("output {}:", output.name), describe_output(plan, output)));
    }
    lines
}

fn describe_output(plan: &Plan, output: &Output) -> Vec<String> {
    let Some(release) = output.release.as_noisy() else {
        return operators::format_query(plan, &output.query, &[]);
    };
    let noisy_columns: Vec<Vec<String>> = release
        .aggregates
        .iter()
        .zip(1..)
        .map(|(aggregate, number)| name_results(aggregate, number))
        .collect();
    let mut lines = operators::format_query(plan, &output.query, &noisy_columns);
    for (aggregate, number) in release.aggregates.iter().zip(1..) {
        let title = format!(
            "noisy aggregate {number}, with {} noise:",
            describe_mechanism(release.mechanism)
        );
        lines.extend(nest_lines(
            title,
            describe_aggregate(plan, aggregate, release.mechanism, &noisy_columns),
        ));
    }
    lines
}

/// The name of the column at `position` in the rows of a noisy aggregate.
fn name_input_column(aggregate: &NoisyAggregate, position: usize) -> String {
    match position.checked_sub(aggregate.key_count.into()) {
        None => format!("key{}", position + 1),
        Some(offset) => format!("value{}", offset + 1),
    }
}

/// Names the columns of [`NoisyAggregate::result_fields`], for the aggregate with this `number`.
fn name_results(aggregate: &NoisyAggregate, number: usize) -> Vec<String> {
    let mut names: Vec<String> = (0..aggregate.key_count.into())
        .map(|position| name_input_column(aggregate, position))
        .collect();
    for (measure, measure_number) in aggregate.measures.iter().zip(1..) {
        let results: Vec<String> = match &measure.statistic {
            Statistic::SubjectCount => vec!["subjects".into()],
            Statistic::RowCount => vec!["rows".into()],
            Statistic::Moments { has_squares, counts_nulls, .. } => {
                let sums: &[&str] =
                    if *has_squares { &["low", "middle", "high"] } else { &["low", "high"] };
                let nulls = counts_nulls.then_some(&"nulls");
                ["min", "width"]
                    .iter()
                    .chain(sums)
                    .chain(nulls)
                    .map(|name| name.to_string())
                    .collect()
            }
            Statistic::Quantiles { fractions, .. } => fractions
                .iter()
                .flat_map(|&fraction| {
                    ["_below", "", "_above"]
                        .map(|suffix| format!("q{}{suffix}", convert_fraction(fraction)))
                })
                .collect(),
        };
        names.extend(results.iter().map(|name| format!("m{measure_number}.{name}")));
    }
    names.iter().map(|name| format!("noisy{number}.{name}")).collect()
}

fn convert_fraction(fraction: u32) -> f64 {
    f64::from(fraction) / f64::from(FRACTION_UNIT)
}

fn describe_aggregate(
    plan: &Plan,
    aggregate: &NoisyAggregate,
    mechanism: Mechanism,
    noisy_columns: &[Vec<String>],
) -> Vec<String> {
    let describe_query = |query: &strongroom_protocol::plan::Query| {
        let mut renamed = query.clone();
        for (position, field) in renamed.fields.iter_mut().enumerate() {
            field.name = name_input_column(aggregate, position);
        }
        operators::format_query(plan, &renamed, noisy_columns)
    };
    let keys =
        (0..aggregate.key_count.into()).map(|position| name_input_column(aggregate, position));
    let keys = join_with_commas(keys);
    let mut lines = match &aggregate.groups {
        GroupSelection::Single => vec!["keys: none".into()],
        GroupSelection::Public(domain) => {
            nest_lines(format!("keys: {keys}, public, from:"), describe_query(domain))
        }
        GroupSelection::Threshold { min_count } => {
            vec![format!("keys: {keys}, released where m1 is at least {min_count}")]
        }
    };
    for (measure, number) in aggregate.measures.iter().zip(1..) {
        lines.push(format!(
            "measure m{number}: {}",
            describe_measure(aggregate, measure, mechanism)
        ));
    }
    lines.extend(nest_lines("rows:".into(), describe_query(&aggregate.rows)));
    lines
}

fn describe_measure(aggregate: &NoisyAggregate, measure: &Measure, mechanism: Mechanism) -> String {
    let parameter = match mechanism {
        Mechanism::Laplace => "scale",
        Mechanism::Gaussian { .. } => "standard deviation",
    };
    let describe_noise =
        |multiplier| format!("noise of {parameter} {:.3}", multiplier_to_f64(multiplier));
    let mut line = match &measure.statistic {
        Statistic::SubjectCount => "count of subjects".into(),
        Statistic::RowCount => "count of rows".into(),
        Statistic::Moments { has_squares: false, .. } => "count and sum".into(),
        Statistic::Moments { has_squares: true, .. } => "count, sum and sum of squares".into(),
        Statistic::Quantiles { fractions, .. } => {
            let fractions =
                fractions.iter().map(|&fraction| convert_fraction(fraction).to_string());
            format!("quantiles ({})", join_with_commas(fractions))
        }
    };
    if let Some(position) = measure.value.map(usize::from) {
        line += &format!(" over {}", name_input_column(aggregate, position));
        let format_bound = |bound: i64| {
            format_value(&Value::Int(bound.into()), aggregate.rows.fields[position].ty)
        };
        line += &match measure.statistic.bounds() {
            None => String::new(),
            Some(ValueBounds::Declared { min, max }) => {
                format!(", clamped to [{}, {}]", format_bound(min), format_bound(max))
            }
            Some(ValueBounds::Estimated { noise_multiplier }) => {
                format!(", clamped to bounds estimated with {}", describe_noise(noise_multiplier))
            }
        };
    }
    format!(
        "{line}; {} times one row's largest contribution",
        describe_noise(measure.noise_multiplier)
    )
}
