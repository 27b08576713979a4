//! Formats the privacy budget and the confidence intervals of noisy outputs.

use serde_json::{Value, json};
use strongroom_party::{ColumnIntervals, OutputIntervals};
use strongroom_protocol::privacy::{BudgetPeriod, BudgetUsage, PrivacyLoss};

fn compute_remaining(usage: BudgetUsage) -> PrivacyLoss {
    PrivacyLoss {
        epsilon: usage.budget.epsilon.saturating_sub(usage.spent.epsilon),
        delta: usage.budget.delta.saturating_sub(usage.spent.delta),
    }
}

pub fn describe_budget(usage: BudgetUsage) -> String {
    let format_delta = |loss: PrivacyLoss| match loss.delta {
        0 => "0".into(),
        _ => format!("{:.2e}", loss.delta_f64()).replace(".00e", "e"),
    };
    let remaining = compute_remaining(usage);
    format!(
        "Privacy budget: the run spent epsilon {} and delta {}, which left epsilon {} of {} and \
         delta {} of {}{}.",
        usage.run.epsilon_f64(),
        format_delta(usage.run),
        remaining.epsilon_f64(),
        usage.budget.epsilon_f64(),
        format_delta(remaining),
        format_delta(usage.budget),
        if usage.period == BudgetPeriod::Month { " for the month" } else { "" },
    )
}

pub fn budget_to_json(usage: BudgetUsage) -> Value {
    let remaining = compute_remaining(usage);
    json!({
        "epsilon_spent": usage.run.epsilon_f64(),
        "delta_spent": usage.run.delta_f64(),
        "epsilon_total_spent": usage.spent.epsilon_f64(),
        "delta_total_spent": usage.spent.delta_f64(),
        "epsilon_remaining": remaining.epsilon_f64(),
        "delta_remaining": remaining.delta_f64(),
        "epsilon_budget": usage.budget.epsilon_f64(),
        "delta_budget": usage.budget.delta_f64(),
        "period": if usage.period == BudgetPeriod::Month { "month" } else { "total" },
    })
}

pub fn describe_noise(intervals: &OutputIntervals) -> String {
    let describe_column = |column: &ColumnIntervals| {
        let half_width = column.max_half_width?;
        let decimals = (2.0 - half_width.log10().floor()).clamp(0.0, 9.0) as usize;
        Some(format!("`{}` ±{half_width:.decimals$}", column.name))
    };
    let columns: Vec<String> = intervals.columns.iter().filter_map(describe_column).collect();
    let prefix = format!("`{}` has noise for epsilon {}", intervals.output, intervals.epsilon);
    if columns.is_empty() {
        return format!("{prefix}.");
    }
    format!("{prefix}. Its widest 95% intervals: {}.", columns.join(", "))
}

pub fn intervals_to_json(party: &str, intervals: &OutputIntervals) -> Value {
    let column_to_json = |column: &ColumnIntervals| {
        json!({
            "name": column.name,
            "max_half_width": column.max_half_width,
            "intervals": column.list_intervals(),
        })
    };
    json!({
        "party": party,
        "output": intervals.output,
        "epsilon": intervals.epsilon,
        "confidence": 0.95,
        "columns": intervals.columns.iter().map(column_to_json).collect::<Vec<_>>(),
    })
}
