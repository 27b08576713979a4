//! Writes the privacy budget and each output's noise as sentences for a privacy officer.

use super::{
    AggregateSummary, BoundsSummary, BudgetSummary, ErrorSummary, GroupsSummary, NoiseSummary,
};
use crate::explain::text::{format_count, join_with_and, nest_lines};
use strongroom_protocol::plan::{Output, Plan};
use strongroom_protocol::privacy::{ErrorUnit, Mechanism, TableProtection};

pub fn describe_budget(plan: &Plan, budget: &BudgetSummary) -> Vec<String> {
    let period = if budget.is_monthly { "each calendar month (UTC)" } else { "in total" };
    let mut allowance = format!(
        "The budget is {} {period}. One run spends {}, so the budget allows {}{}.",
        format_loss(budget.epsilon, budget.delta),
        format_loss(budget.run_epsilon, budget.run_delta),
        format_count(budget.budget_run_count, "run"),
        if budget.is_monthly { " a month" } else { "" },
    );
    if budget.run_count < budget.budget_run_count {
        allowance += &format!(" `max_runs` allows only {}.", budget.run_count);
    }
    let mut lines =
        vec![describe_epsilon("One run", budget.run_epsilon, budget.run_delta), allowance];
    if budget.run_count > 1 {
        let scope = if budget.is_monthly { "One month's budget" } else { "The whole budget" };
        lines.push(describe_epsilon(scope, budget.epsilon, budget.delta));
    }
    if budget.is_monthly {
        lines.push(
            "The loss adds up from month to month, for a person who stays in the data.".into(),
        );
    }
    if budget.run_delta > 0.0 {
        lines.push("δ is the allowance for rare results that exceed that factor.".into());
    }
    let protections = plan.privacy.iter().flat_map(|policy| &policy.tables);
    let units = plan.tables.iter().zip(protections).filter_map(|(table, protection)| {
        let TableProtection::PrivacyUnit(id) = protection else { return None };
        Some(format!("{}.{}", table.name, table.fields[id.0 as usize].name))
    });
    lines.push(format!(
        "A person is one value of {}. Somebody who has several such values is protected less.",
        join_with_and(&units.collect::<Vec<_>>())
    ));
    lines.push("The guarantee covers only this contract's outputs with noise. Other contracts on the same data add to the loss.".into());
    lines
}

/// Both figures are rounded up, since rounding down would overstate the protection.
fn describe_epsilon(scope: &str, epsilon: f64, delta: f64) -> String {
    let factor = epsilon.exp();
    let factor = match factor {
        ..1e6 => format!("e^{epsilon} = {}", (factor * 100.0).ceil() / 100.0),
        _ => format!("e^{epsilon} (over a million)"),
    };
    // The best test between two equally likely hypotheses is right with (e^ε + δ) / (e^ε + 1).
    let accuracy = 1.0 - (1.0 - delta) / (epsilon.exp() + 1.0);
    let percentage = (accuracy * 1000.0).ceil() / 10.0;
    let caveat = if percentage >= 99.0 { ", so this figure promises almost nothing" } else { "" };
    format!(
        "{scope} has ε = {epsilon}: adding or removing one person changes the probability of any result by a \
         factor of at most {factor}, so a 50/50 guess about whether that person is in the data becomes right \
         at most {percentage}% of the time{caveat}."
    )
}

fn format_loss(epsilon: f64, delta: f64) -> String {
    if delta == 0.0 {
        return format!("ε = {epsilon} and δ = 0");
    }
    format!("ε = {epsilon} and δ = {:e}", round_significant(delta))
}

/// Rounds to three significant digits.
fn round_significant(value: f64) -> f64 {
    format!("{value:.2e}").parse().unwrap_or(value)
}

pub fn describe_mechanism(mechanism: Mechanism) -> &'static str {
    match mechanism {
        Mechanism::Laplace => "discrete Laplace",
        Mechanism::Gaussian { .. } => "discrete Gaussian",
    }
}

pub fn describe_noisy_release(
    output: &Output,
    noise: &NoiseSummary,
    errors: &[ErrorSummary],
) -> Vec<String> {
    let mechanism = output.release.as_noisy().map(|release| describe_mechanism(release.mechanism));
    let mut lines = vec![
        format!(
            "It spends {} in each run, with {} noise.",
            format_loss(noise.epsilon, noise.delta),
            mechanism.unwrap_or_default()
        ),
        format!(
            "One person counts in at most {} (`max_groups_contributed`), with at most {} in each (`max_rows_contributed`).",
            format_count(noise.max_groups_contributed.into(), "group"),
            format_count(noise.max_rows_contributed.into(), "row"),
        ),
        format!(
            "Any table or join passes on at most {} of one person (`max_rows_per_subject`). Rows beyond a limit are dropped.",
            format_count(noise.max_rows_per_subject.into(), "row"),
        ),
    ];
    for aggregate in &noise.aggregates {
        for line in [describe_groups(aggregate)]
            .into_iter()
            .chain(aggregate.bounds.iter().map(describe_bounds))
        {
            if !lines.contains(&line) {
                lines.push(line);
            }
        }
    }
    let columns = output.query.fields.iter().zip(errors);
    let columns =
        columns.map(|(field, error)| format!("{}: {}", field.name, describe_error(*error)));
    let title = "Expected error from noise (one standard deviation; dropped rows and clamped values add to it):";
    lines.extend(nest_lines(title.into(), columns.collect()));
    lines
}

fn describe_groups(aggregate: &AggregateSummary) -> String {
    let groups = match &aggregate.keys[..] {
        [] => "The groups".into(),
        keys => format!("The groups by {}", join_with_and(keys)),
    };
    match aggregate.groups {
        GroupsSummary::Single => "The result for all rows together is always released.".into(),
        GroupsSummary::Public => format!(
            "{groups} are public: they do not depend on protected rows, and each is released even if it is empty."
        ),
        GroupsSummary::Threshold { min_count } => format!(
            "{groups} are thresholded: one is released only if its count of people, with noise, is at least {min_count}."
        ),
    }
}

fn describe_bounds(bounds: &BoundsSummary) -> String {
    let values = match &bounds.columns[..] {
        [] => "Values".into(),
        columns => format!("Values from {}", join_with_and(columns)),
    };
    match bounds.range {
        Some([min, max]) => format!(
            "{values} are clamped to bounds declared in the contract, or implied by it: {min} to {max}."
        ),
        None => {
            format!("{values} are clamped to bounds that each run estimates, with a share of ε.")
        }
    }
}

fn describe_error(error: ErrorSummary) -> String {
    match error {
        ErrorSummary::Exact => "no noise".into(),
        ErrorSummary::Derived => "computed from noisy values; the error depends on them".into(),
        ErrorSummary::Known { standard_deviation, unit, bounds_exponent } => {
            let multiplier = match bounds_exponent {
                0 => String::new(),
                1 => " times the width of the estimated bounds".into(),
                power => format!(" times the width of the estimated bounds to the power {power}"),
            };
            let unit = match unit {
                ErrorUnit::Value => "",
                ErrorUnit::ValuePerRowCount => ", divided by the group's row count",
                ErrorUnit::Rank => " positions among the group's sorted values",
            };
            format!("±{}{multiplier}{unit}", round_significant(standard_deviation))
        }
    }
}
