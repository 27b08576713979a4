//! Models that need a card are rejected before any data is read.

use super::classifiers::{JOIN_SQL, make_model_settings, make_vertical_job};
use super::with_model;
use crate::assert_fails;
use strongroom_protocol::agreement::Alignment;
use strongroom_tests::TestJob;

const RULES: &str = "SELECT * FROM rules(m)";
const PREDICTIONS: &str = "SELECT id, prediction FROM predict(m, fresh)";

fn make_job(rows: &str, model: &str, sql: &str) -> TestJob {
    with_model(make_vertical_job(rows, &[], &[]), "m", model).with_output("o", "d", sql)
}

/// Asserts that `job` compiles for a card, but is rejected with `reason` without one.
#[track_caller]
fn assert_needs_card(job: &TestJob, reason: &str) {
    strongroom_party::compile(&strongroom_party::Contract::parse(&job.contract).unwrap()).unwrap();
    let result = job.compile_mpc_plan(Alignment::Intersection).map(|_| ());
    assert_fails(result.clone(), "cannot be computed without a card");
    assert_fails(result, reason);
}

#[test]
fn unsupported_algorithms_need_a_card() {
    for kind in ["knn", "svm", "boosting", "bagging"] {
        assert_needs_card(
            &make_job(JOIN_SQL, &make_model_settings(kind), PREDICTIONS),
            &format!("`{kind}`"),
        );
    }
    let costing = make_model_settings("costing") + "\ncost = 'owed'";
    assert_needs_card(&make_job(JOIN_SQL, &costing, PREDICTIONS), "`costing` count many samples");
    for kind in ["'kmeans'\nk = 2", "'outliers'"] {
        let model = format!("kind = {kind}\ntrain = 'SELECT age, owed FROM rows'");
        assert_needs_card(&make_job(JOIN_SQL, &model, PREDICTIONS), "need complete rows");
    }
    let model = "kind = 'sequences'\nmin_support = 0.5\n\
        train = 'SELECT id AS sequence, age AS time, town AS item FROM l'";
    assert_needs_card(&make_job(JOIN_SQL, model, "SELECT * FROM patterns(m)"), "`sequences` needs");
}

#[test]
fn some_uses_of_a_tree_need_a_card() {
    let tree = make_model_settings("tree");
    let folds = "SELECT COUNT(*) AS n FROM cross_validate(m, 3) WHERE prediction = grade";
    assert_needs_card(&make_job(JOIN_SQL, &tree, folds), "`cross_validate` counts every fold");
    assert_needs_card(&make_job(JOIN_SQL, &format!("{tree}\nkeep = true"), RULES), "a kept model");
    let joined = "SELECT COUNT(*) AS n FROM predict(m, rows) WHERE prediction = grade";
    assert_needs_card(&make_job(JOIN_SQL, &tree, joined), "rows that span several parties");
    let mut grouped = make_job(JOIN_SQL, &tree, RULES);
    grouped.contract = grouped.contract.replace("\"rows\"\n", "{ min_group = 5, of = 'l.id' }\n");
    assert_needs_card(&grouped, "`min_group`");
}

#[test]
fn unsupported_training_queries_need_a_card() {
    for (rows, reason) in [
        ("SELECT id, age + owed AS x, grade FROM l JOIN r USING (id)", "`x` is computed from"),
        ("SELECT * FROM l JOIN r USING (id) WHERE age > owed", "a condition in `train` reads"),
        ("SELECT * FROM l JOIN r USING (id) ORDER BY id LIMIT 9", "ranks or limits"),
    ] {
        assert_needs_card(&make_job(rows, &make_model_settings("tree"), RULES), reason);
    }
    for (rows, reason) in [
        ("SELECT age AS basket, grade AS item FROM l JOIN r USING (id)", "it joins the tables"),
        (
            "SELECT MAX(age) AS basket, town AS item FROM l GROUP BY town \
            UNION ALL SELECT id, grade FROM r",
            "a basket must come from one row",
        ),
    ] {
        let model = "kind = 'apriori'\nmin_support = 0.5\ntrain = 'SELECT * FROM rows'";
        assert_needs_card(&make_job(rows, model, RULES), reason);
    }
}
