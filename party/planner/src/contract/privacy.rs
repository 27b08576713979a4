//! The `[privacy]` section: the budget, and its division among runs and outputs.

use super::{ContractError, OutputSpec, ReleaseSpec};
use serde::Deserialize;
use std::collections::BTreeMap;
use strongroom_protocol::agreement::MaxRuns;
use strongroom_protocol::expr::ColumnId;
use strongroom_protocol::privacy::{
    BudgetPeriod, DELTA_UNIT, EPSILON_UNIT, PrivacyLoss, PrivacyPolicy, TableProtection,
};

const DEFAULT_DELTA: f64 = 1e-6;
const MIN_DELTA: f64 = 1e-12;
const MAX_DELTA: f64 = 0.1;
const MIN_EPSILON: f64 = 1e-6;
const MAX_EPSILON: f64 = 1e12;

/// What a contract declares about the privacy of one table.
#[derive(Clone, Debug, Default)]
pub(crate) struct TablePrivacy {
    pub protection: TableProtection,
    /// The minimum and maximum that a column's values are clamped to.
    pub bounds: BTreeMap<ColumnId, [f64; 2]>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct RawPrivacy {
    epsilon: RawBudget,
    delta: Option<f64>,
}

#[derive(Deserialize)]
#[serde(untagged, deny_unknown_fields)]
#[serde(expecting = "write a number, or `{ per_month = N }`")]
enum RawBudget {
    Total(f64),
    Monthly { per_month: f64 },
}

/// Returns `epsilon` in the unit of [`PrivacyLoss`].
pub(super) fn parse_epsilon(epsilon: f64) -> Result<u64, String> {
    if !(MIN_EPSILON..=MAX_EPSILON).contains(&epsilon) {
        return Err(format!("`epsilon` must be from {MIN_EPSILON} to {MAX_EPSILON:e}; 1 is usual"));
    }
    Ok((epsilon * EPSILON_UNIT as f64).round() as u64)
}

fn parse_delta(delta: f64) -> Result<u64, String> {
    if delta != 0.0 && !(MIN_DELTA..=MAX_DELTA).contains(&delta) {
        return Err(format!("`delta` must be 0, or from {MIN_DELTA:e} to {MAX_DELTA}"));
    }
    Ok((delta * DELTA_UNIT as f64).round() as u64)
}

/// Returns the policy, unless no output has an `epsilon`. Sets each such output's share of δ, so
/// that δ lasts for as many runs as ε and `max_runs` allow.
pub(super) fn build_policy(
    section: Option<RawPrivacy>,
    max_runs: MaxRuns,
    tables: &[TablePrivacy],
    outputs: &mut [OutputSpec],
) -> Result<Option<PrivacyPolicy>, ContractError> {
    let losses = outputs.iter().filter_map(|output| output.release.as_noise());
    let run_epsilon = losses.fold(0, |sum: u64, noise| sum.saturating_add(noise.loss.epsilon));
    let run_epsilon_f64 = run_epsilon as f64 / EPSILON_UNIT as f64;
    let locate = |key| move |message| ContractError::at_keys(&["privacy", key], message);
    let delta = section.as_ref().and_then(|section| section.delta).unwrap_or(DEFAULT_DELTA);
    let delta = parse_delta(delta).map_err(locate("delta"))?;
    let (epsilon, period) = match section.map(|section| section.epsilon) {
        Some(RawBudget::Total(epsilon)) => (parse_epsilon(epsilon), BudgetPeriod::Total),
        Some(RawBudget::Monthly { per_month }) => (parse_epsilon(per_month), BudgetPeriod::Month),
        None if run_epsilon > 0 && max_runs != MaxRuns::Total(1) => {
            let message = format!(
                "each run adds epsilon = {run_epsilon_f64} to the privacy loss, and `max_runs` allows \
                 several; add a [privacy] section with the total, as `epsilon = N` or \
                 `epsilon = {{ per_month = N }}`"
            );
            return Err(ContractError::at_keys(&["max_runs"], message));
        }
        None => (Ok(run_epsilon), BudgetPeriod::Total),
    };
    let epsilon = epsilon.map_err(locate("epsilon"))?;
    if run_epsilon == 0 {
        return Ok(None);
    }
    if run_epsilon > epsilon {
        return Err(locate("epsilon")(format!(
            "the outputs of one run need epsilon = {run_epsilon_f64}, which is more than the budget"
        )));
    }
    let run_count = match max_runs {
        MaxRuns::Total(limit) => (epsilon / run_epsilon).min(limit.into()),
        MaxRuns::PerDay(_) => epsilon / run_epsilon,
    };
    for output in outputs {
        if let ReleaseSpec::Epsilon(noise) = &mut output.release {
            let share = u128::from(delta / run_count) * u128::from(noise.loss.epsilon);
            noise.loss.delta = (share / u128::from(run_epsilon)) as u64;
        }
    }
    let tables = tables.iter().map(|table| table.protection).collect();
    Ok(Some(PrivacyPolicy { budget: PrivacyLoss { epsilon, delta }, period, tables }))
}
