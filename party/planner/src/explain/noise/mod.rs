//! The privacy budget and each output's release rule, in the contract's own units.
//!
//! `contract check --json` serializes these structures, so the field names are an interface.

mod wording;

pub(super) use wording::{describe_budget, describe_mechanism, describe_noisy_release};

use super::exposure::name_source_columns;
use super::lineage::{OutputLineage, RelationLineage, Usage};
use crate::Contract;
use crate::lineage::find_defining_exprs;
use serde::Serialize;
use strongroom_protocol::agreement::MaxRuns;
use strongroom_protocol::expr::{ArithmeticOp, ColumnId, Expr, Op};
use strongroom_protocol::logical_plan::LogicalPlan;
use strongroom_protocol::plan::{Output, Plan};
use strongroom_protocol::privacy::{
    BudgetPeriod, ErrorUnit, ExpectedError, GroupSelection, Mechanism, NoisyAggregate, PrivacyLoss,
    ReleaseRule, ValueBounds,
};
use strongroom_protocol::types::{Type, Value, key_to_double, pow10};

#[derive(Clone, Debug, Serialize)]
pub struct BudgetSummary {
    pub epsilon: f64,
    pub delta: f64,
    /// Whether the budget renews each calendar month.
    pub is_monthly: bool,
    pub run_epsilon: f64,
    pub run_delta: f64,
    /// The runs that the budget allows in one period. `max_runs` may allow fewer.
    pub budget_run_count: u64,
    /// The runs that both the budget and a total `max_runs` allow in one period.
    pub run_count: u64,
}

#[derive(Clone, Debug, Serialize)]
#[serde(tag = "rule", rename_all = "snake_case")]
pub enum ReleaseSummary {
    Rows,
    MinGroup { min_group: u32 },
    Epsilon(NoiseSummary),
}

#[derive(Clone, Debug, Serialize)]
pub struct NoiseSummary {
    pub epsilon: f64,
    pub delta: f64,
    /// `laplace` or `gaussian`.
    pub mechanism: &'static str,
    pub max_groups_contributed: u32,
    pub max_rows_contributed: u32,
    pub max_rows_per_subject: u32,
    pub aggregates: Vec<AggregateSummary>,
}

#[derive(Clone, Debug, Serialize)]
pub struct AggregateSummary {
    /// The source columns of the group keys, as `table.column`.
    pub keys: Vec<String>,
    #[serde(flatten)]
    pub groups: GroupsSummary,
    pub bounds: Vec<BoundsSummary>,
}

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(tag = "groups", rename_all = "snake_case")]
pub enum GroupsSummary {
    Single,
    Public,
    Threshold { min_count: i64 },
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct BoundsSummary {
    /// The source columns of the clamped value, as `table.column`.
    pub columns: Vec<String>,
    /// The minimum and maximum, or `None` if each run estimates them.
    pub range: Option<[f64; 2]>,
}

/// The expected error of one output column.
#[derive(Clone, Copy, Debug, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum ErrorSummary {
    Exact,
    Derived,
    Known {
        standard_deviation: f64,
        /// `value`, `value_per_row_count` or `rank`.
        #[serde(serialize_with = "serialize_unit")]
        unit: ErrorUnit,
        /// The power of the estimated bounds' width that multiplies `standard_deviation`.
        bounds_exponent: u8,
    },
}

fn serialize_unit<S: serde::Serializer>(
    unit: &ErrorUnit,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(match unit {
        ErrorUnit::Value => "value",
        ErrorUnit::ValuePerRowCount => "value_per_row_count",
        ErrorUnit::Rank => "rank",
    })
}

/// `None` unless an output has an `epsilon`.
pub(super) fn summarize_budget(contract: &Contract, plan: &Plan) -> Option<BudgetSummary> {
    let policy = plan.privacy.as_ref()?;
    let mut releases = plan.outputs.iter().filter_map(|output| output.release.as_noisy());
    let run_loss =
        releases.try_fold(PrivacyLoss::default(), |sum, release| sum.checked_add(release.loss))?;
    let runs_by_delta = policy.budget.delta.checked_div(run_loss.delta).unwrap_or(u64::MAX);
    let budget_run_count = policy.budget.epsilon.checked_div(run_loss.epsilon)?.min(runs_by_delta);
    Some(BudgetSummary {
        epsilon: policy.budget.epsilon_f64(),
        delta: policy.budget.delta_f64(),
        is_monthly: policy.period == BudgetPeriod::Month,
        run_epsilon: run_loss.epsilon_f64(),
        run_delta: run_loss.delta_f64(),
        budget_run_count,
        run_count: match contract.deployment.max_runs {
            MaxRuns::Total(limit) => budget_run_count.min(limit.into()),
            MaxRuns::PerDay(_) => budget_run_count,
        },
    })
}

pub(super) fn summarize_release(
    plan: &Plan,
    output: &Output,
    lineage: &OutputLineage,
) -> ReleaseSummary {
    let release = match &output.release {
        ReleaseRule::Rows => return ReleaseSummary::Rows,
        ReleaseRule::MinGroup(min_group) => {
            return ReleaseSummary::MinGroup { min_group: *min_group };
        }
        ReleaseRule::Noisy(release) => release,
    };
    let aggregates = release.aggregates.iter().zip(&lineage.noisy_inputs);
    ReleaseSummary::Epsilon(NoiseSummary {
        epsilon: release.loss.epsilon_f64(),
        delta: release.loss.delta_f64(),
        mechanism: match release.mechanism {
            Mechanism::Laplace => "laplace",
            Mechanism::Gaussian { .. } => "gaussian",
        },
        max_groups_contributed: release.limits.max_groups,
        max_rows_contributed: release.limits.max_rows_per_group,
        max_rows_per_subject: release.limits.max_rows_per_subject,
        aggregates: aggregates
            .map(|(aggregate, input)| summarize_aggregate(plan, aggregate, input))
            .collect(),
    })
}

fn summarize_aggregate(
    plan: &Plan,
    aggregate: &NoisyAggregate,
    input: &RelationLineage,
) -> AggregateSummary {
    let name_sources = |ids: &[_]| {
        name_source_columns(plan, &input.read_columns(ids.iter().copied(), Usage::Copy))
    };
    let mut all_bounds = Vec::new();
    for measure in &aggregate.measures {
        let Some((bounds, position)) = measure.statistic.bounds().zip(measure.value) else {
            continue;
        };
        let position = usize::from(position);
        let divisor = find_double_scale(&aggregate.rows.root, aggregate.rows.columns[position])
            .unwrap_or(pow10(aggregate.rows.fields[position].ty.scale()) as f64);
        let summary = BoundsSummary {
            columns: name_sources(&aggregate.rows.columns[position..=position]),
            range: match bounds {
                ValueBounds::Declared { min, max } => {
                    Some([min, max].map(|bound| bound as f64 / divisor))
                }
                ValueBounds::Estimated { .. } => None,
            },
        };
        if !all_bounds.contains(&summary) {
            all_bounds.push(summary);
        }
    }
    AggregateSummary {
        keys: name_sources(&aggregate.rows.columns[..aggregate.key_count.into()]),
        groups: match aggregate.groups {
            GroupSelection::Single => GroupsSummary::Single,
            GroupSelection::Public(_) => GroupsSummary::Public,
            GroupSelection::Threshold { min_count } => GroupsSummary::Threshold { min_count },
        },
        bounds: all_bounds,
    }
}

/// The planner converts a double `x` to an integer through `greatest(x * scale, -limit)`, so that
/// its bounds are in that scale too. Returns `scale` if column `id` of `rel` is such an integer.
fn find_double_scale(rel: &LogicalPlan, id: ColumnId) -> Option<f64> {
    /// No bound in a contract is as large as the planner's limit.
    const MIN_LIMIT: f64 = 1e18;
    let get_double = |expr: &Expr| match expr.op() {
        Op::Literal(Value::Int(key), Type::Double) => Some(key_to_double(*key as i64)),
        _ => None,
    };
    find_defining_exprs(rel, id).into_iter().find_map(|definition| {
        let mut scale = None;
        definition.walk(&mut |expr| {
            if let (Op::Greatest, [product, limit]) = (expr.op(), expr.args())
                && let (Op::Arithmetic(ArithmeticOp::Multiply), [_, factor]) =
                    (product.op(), product.args())
                && get_double(limit).is_some_and(|limit| limit <= -MIN_LIMIT)
            {
                scale = scale.or(get_double(factor));
            }
        });
        scale
    })
}

/// Returns the expected error of each of the output's columns.
pub(super) fn summarize_errors(output: &Output) -> Vec<ErrorSummary> {
    let Some(release) = output.release.as_noisy() else {
        return vec![ErrorSummary::Exact; output.query.fields.len()];
    };
    let errors = release.columns.iter().map(|column| match column.expected_error {
        ExpectedError::Exact => ErrorSummary::Exact,
        ExpectedError::Derived => ErrorSummary::Derived,
        ExpectedError::Known { standard_deviation, unit, bounds_exponent } => ErrorSummary::Known {
            standard_deviation: key_to_double(standard_deviation),
            unit,
            bounds_exponent,
        },
    });
    errors.collect()
}
