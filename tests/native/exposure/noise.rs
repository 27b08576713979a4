//! The description of `epsilon` outputs. Tests of exact figures build the plan here, so that they
//! do not depend on how the planner calibrates noise.

use super::{
    ExplainedContract, JOINED, ROWS, TABLES, assert_contains, assert_omits, check_contract,
    format_output,
};
use serde_json::json;
use strongroom_party::{explain, explain_exposure, explain_plan, summarize_contract};
use strongroom_protocol::expr::{ColumnId, Expr, Op};
use strongroom_protocol::logical_plan::{Operator, ScanSource};
use strongroom_protocol::privacy::{
    BudgetPeriod, ColumnNoise, ContributionLimits, DELTA_UNIT, EPSILON_UNIT, ErrorUnit,
    ExpectedError, GroupSelection, MULTIPLIER_FRACTION_BITS, Measure, Mechanism, NoisyAggregate,
    NoisyRelease, PrivacyLoss, PrivacyPolicy, ReleaseRule, Statistic, TableProtection, ValueBounds,
};
use strongroom_protocol::types::double_to_key;

/// An output to the gym of `club` and a noisy sum of `cost`, at ε = 1 out of a budget of 3.5.
fn check_noisy_sum(bounds: ValueBounds, has_public_groups: bool) -> ExplainedContract {
    let declarations = format!("max_runs = 9{TABLES}privacy_unit = 'patient'");
    let domain_output = format_output("domain", "gym", ROWS, "SELECT club FROM members");
    let sql = format!("SELECT club, cost AS total FROM {JOINED}");
    let ExplainedContract { contract, mut plan, .. } = check_contract(&format!(
        "{declarations}{}{domain_output}",
        format_output("o", "gym", ROWS, &sql)
    ));
    let mut rows = plan.outputs[0].query.clone();
    let columns = rows
        .get_attributes()
        .into_iter()
        .map(|attr| (attr.id, Expr::new(Op::Try, vec![attr.to_expr()]).unwrap()));
    rows.root = Operator::Project(columns.collect()).with_inputs([rows.root.clone()]);
    let noise_multiplier = 2 << MULTIPLIER_FRACTION_BITS;
    let moments = Statistic::Moments { bounds, has_squares: false, counts_nulls: false };
    let aggregate = NoisyAggregate {
        rows,
        key_count: 1,
        groups: if has_public_groups {
            GroupSelection::Public(plan.outputs[1].query.clone())
        } else {
            GroupSelection::Threshold { min_count: 31 }
        },
        measures: vec![
            Measure { statistic: Statistic::SubjectCount, value: None, noise_multiplier },
            Measure { statistic: moments, value: Some(1), noise_multiplier },
        ],
    };
    let fields = aggregate.result_fields();
    let columns: Vec<_> =
        fields.iter().zip(9000..).map(|(field, id)| field.to_attribute(ColumnId(id))).collect();
    let sum_error = ExpectedError::Known {
        standard_deviation: double_to_key(1414.2),
        unit: ErrorUnit::Value,
        bounds_exponent: matches!(bounds, ValueBounds::Estimated { .. }).into(),
    };
    let output = &mut plan.outputs[0];
    output.query.columns = vec![columns[0].id, columns[5].id];
    output.query.root =
        Operator::Scan { source: ScanSource::NoisyAggregate(0), columns }.with_inputs([]);
    output.release = ReleaseRule::Noisy(Box::new(NoisyRelease {
        loss: PrivacyLoss { epsilon: EPSILON_UNIT, delta: DELTA_UNIT / 4_000_000 },
        mechanism: Mechanism::Laplace,
        limits: ContributionLimits {
            max_groups: 2,
            max_rows_per_group: 5,
            max_rows_per_subject: 70,
        },
        aggregates: vec![aggregate],
        columns: [ExpectedError::Exact, sum_error]
            .map(|expected_error| ColumnNoise { expected_error, margin: None })
            .into(),
    }));
    plan.privacy = Some(PrivacyPolicy {
        budget: PrivacyLoss { epsilon: EPSILON_UNIT * 7 / 2, delta: DELTA_UNIT / 1_000_000 },
        period: BudgetPeriod::Total,
        tables: vec![TableProtection::Undeclared, TableProtection::PrivacyUnit(ColumnId(0))],
    });
    ExplainedContract { text: explain(&contract, &plan), contract, plan }
}

const DECLARED: ValueBounds = ValueBounds::Declared { min: 0, max: 50_050 };

#[test]
fn a_noisy_output_states_its_guarantee_budget_limits_and_error() {
    let checked = check_noisy_sum(DECLARED, false);
    assert_eq!(
        checked.get_entry("hospital", "stays.cost"),
        "gym gets statistics with noise (ε = 1) for groups, in output o (total).\n\
         gym chooses the groups, through members.club.\n\
         gym supplies some of the input. The ε guarantee holds whatever it supplies."
    );
    assert_contains(
        &checked.text,
        &[
            "at most e^1 = 2.72, so a 50/50 guess",
            "right at most 73.2% of the time.",
            "The budget is ε = 3.5 and δ = 1e-6 in total. One run spends ε = 1 and δ = 2.5e-7, so the budget allows 3 runs.",
            "at most e^3.5 = 33.12",
            "at most 97.1% of the time",
            "with discrete Laplace noise",
            "at most 2 groups (`max_groups_contributed`), with at most 5 rows in each",
            "at most 70 rows of one person (`max_rows_per_subject`)",
            "by members.club are thresholded: one is released only if its count of people, with noise, is at least 31.",
            "Values from stays.cost are clamped to bounds declared in the contract, or implied by it: 0 to 500.5.",
            "club: no noise\n      total: ±1410\n",
            "For output o, spill sizes depend only on the inputs' rounded sizes and on unprotected rows.",
        ],
    );
    assert_omits(&checked.text, "one person's exact value");
    assert_omits(&checked.text, "does not cover");
    assert_contains(&explain_exposure(&checked.contract, &checked.plan, 1), &["73.2%"]);

    let summary = summarize_contract(&checked.contract, &checked.plan);
    assert_eq!(json!(summary.privacy)["run_count"], 3);
    let release = json!(summary.outputs[0].release);
    assert_eq!(release["rule"], "epsilon");
    let bounds = json!([{ "columns": ["stays.cost"], "range": [0.0, 500.5] }]);
    let expected = json!([{ "keys": ["members.club"], "groups": "threshold", "min_count": 31, "bounds": bounds }]);
    assert_eq!(release["aggregates"], expected);
    let error = json!({ "kind": "known", "standard_deviation": 1414.2, "unit": "value", "bounds_exponent": 0 });
    assert_eq!(json!(summary.outputs[0].expected_errors), json!([{ "kind": "exact" }, error]));
}

#[test]
fn public_groups_and_estimated_bounds_are_named() {
    let checked = check_noisy_sum(ValueBounds::Estimated { noise_multiplier: 1 << 20 }, true);
    assert_contains(
        &checked.text,
        &[
            "by members.club are public",
            "bounds that each run estimates",
            "±1410 times the width of the estimated bounds",
        ],
    );
    assert_omits(&checked.get_entry("hospital", "Whether a person is in stays"), "exact");
}

#[test]
fn the_operator_tree_shows_a_noisy_aggregate_and_names_its_results() {
    let checked = check_noisy_sum(DECLARED, false);
    assert_contains(
        &explain_plan(&checked.contract, &checked.plan),
        &[
            "give club = noisy1.key1, total = noisy1.m2.high",
            "keys: key1, released where m1 is at least 31",
            "measure m2: count and sum over value1, clamped to [0.00, 500.50]; noise of scale 2.000",
            "give key1 = TRY(members.club), value1 = TRY(stays.cost)",
        ],
    );
}

#[test]
fn a_planned_epsilon_output_exposes_no_exact_value_of_the_protected_table() {
    let declarations = format!("{TABLES}privacy_unit = 'patient'\nbounds = {{ cost = [0, 900] }}");
    for (key, groups) in
        [("club", "by members.club are public"), ("ward", "by stays.ward are thresholded")]
    {
        let sql = format!(
            "SELECT {key}, COUNT(*) AS n, AVG(cost) AS mean, SUM(nights) AS total FROM {JOINED} GROUP BY 1"
        );
        let checked = check_contract(
            &(declarations.clone()
                + &format_output("o", "gym", "release = { epsilon = 0.5 }", &sql)),
        );
        for column in ["stays.cost", "stays.nights"] {
            assert_contains(
                &checked.get_entry("hospital", column),
                &["statistics with noise (ε = 0.5) for groups"],
            );
        }
        assert_contains(
            &checked.get_entry("hospital", "stays.patient"),
            &["Only joins and groups rows."],
        );
        let exposure = explain_exposure(&checked.contract, &checked.plan, 1);
        assert_omits(&exposure, "exact");
        assert_contains(
            &exposure,
            &[
                groups,
                "e^0.5 = 1.65",
                "62.3%",
                "allows 1 run.",
                ": 0 to 900.",
                "stays.nights are clamped to bounds that each run estimates",
                "n: ±",
            ],
        );
        assert_contains(
            &explain_plan(&checked.contract, &checked.plan),
            &["partition by subject stays.patient"],
        );
    }
}

#[test]
fn the_bounds_of_a_double_are_in_its_own_unit() {
    let declarations = TABLES.replace("decimal(7,2)", "double precision")
        + "privacy_unit = 'patient'\nbounds = { cost = [-1, 2.5] }";
    for sql in
        ["SELECT AVG(cost) FROM stays", "SELECT ward, SUM(cost) FROM stays GROUP BY ROLLUP (ward)"]
    {
        let output = format_output("o", "gym", "release = { epsilon = 1 }", sql);
        assert_contains(
            &check_contract(&(declarations.clone() + &output)).text,
            &["implied by it: -1 to 2.5."],
        );
    }
}

#[test]
fn a_public_table_is_reported_as_outside_the_epsilon_guarantee() {
    let declarations = TABLES.replace("from = ['gym']", "from = ['gym']\npublic = true")
        + "privacy_unit = 'patient'";
    let sql = format!("SELECT SUM(budget) FROM {JOINED}");
    let checked = check_contract(
        &(declarations + &format_output("o", "ministry", "release = { epsilon = 1 }", &sql)),
    );
    assert_contains(
        &checked.get_entry("gym", "members.budget"),
        &["the ε guarantee does not protect it"],
    );
    assert_omits(&checked.get_entry("hospital", "stays.patient"), "does not protect");
}
