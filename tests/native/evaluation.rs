//! `evaluate`, `confusion` and `curve`, compared with metrics computed from the scored rows.

use crate::assert_fails;
use std::collections::BTreeMap;
use strongroom_tests::job::NO_MEMORY;
use strongroom_tests::workloads::build_loan_risk_job;
use strongroom_tests::{TestJob, TextTable, find_shared_dataset};

const TABLES: &str = r#"
    name = "e"
    parties = ["a", "b"]
    tables.t = { from = ["a"], columns = { id = "int", x = "int", y = "int", bad = "boolean", stake = "decimal(18,2)" } }
    views.later = "SELECT * FROM t WHERE id % 3 = 0"
"#;

/// Few distinct features, so that many scores tie. Some labels and stakes are NULL, and the stakes
/// have more digits than a double.
fn generate_csv(count: usize, seed: u64) -> String {
    let mut rng = fastrand::Rng::with_seed(seed);
    let row = |id| {
        let x = rng.u8(..8);
        let y = rng.u8(..4);
        let cells = [(rng.u8(..12) < x + y).to_string(), format_cents(rng.i128(1..10i128.pow(18)))];
        let [bad, stake] = cells.map(|cell| if rng.u8(..12) == 0 { String::new() } else { cell });
        format!("{id},{x},{y},{bad},{stake}\n")
    };
    format!("id,x,y,bad,stake\n{}", (0..count).map(row).collect::<String>())
}

fn format_cents(cents: i128) -> String {
    format!("{}{}.{:02}", if cents < 0 { "-" } else { "" }, cents.abs() / 100, cents.abs() % 100)
}

fn format_ratio(numerator: usize, denominator: usize) -> String {
    let millionths = (2_000_000 * numerator + denominator) / (2 * denominator);
    format!("{}.{:06}", millionths / 1_000_000, millionths % 1_000_000)
}

fn create_job(model: &str, rows: &str) -> TestJob {
    let mut job = TestJob::new(format!("{TABLES}\n[models.m]\n{model}\n")).with_csv("t", rows);
    job.seed = Some(1);
    job
}

fn format_costing_model(rounds: u16) -> String {
    format!(
        "kind = 'costing'\ntrain = 'SELECT x, y, bad, stake FROM t WHERE id % 3 > 0'\n\
         label = 'bad'\ncost = 'stake'\nrounds = {rounds}"
    )
}

struct ScoredRow<'a> {
    actual: &'a str,
    prediction: &'a str,
    score: f64,
    cents: i128,
}

/// The rows that have a label.
fn parse_scored_rows(table: &TextTable) -> Vec<ScoredRow<'_>> {
    let [actual, prediction, score, stake] = ["bad", "prediction", "score", "stake"]
        .map(|name| table.header.iter().position(|column| column == name).unwrap());
    let rows = table.rows.iter().filter_map(|row| {
        Some(ScoredRow {
            actual: row[actual].as_deref()?,
            prediction: row[prediction].as_deref().unwrap(),
            score: row[score].as_ref().unwrap().parse().unwrap(),
            cents: row[stake].as_ref().map_or(0, |stake| stake.replace('.', "").parse().unwrap()),
        })
    });
    rows.collect()
}

fn compute_accuracy(rows: &[ScoredRow]) -> String {
    format_ratio(rows.iter().filter(|row| row.actual == row.prediction).count(), rows.len())
}

fn compute_profit(rows: &[ScoredRow], act: &str) -> String {
    let acted = rows.iter().filter(|row| row.prediction == act);
    format_cents(acted.map(|row| if row.actual == act { row.cents } else { -row.cents }).sum())
}

fn compute_cost(rows: &[ScoredRow]) -> String {
    format_cents(rows.iter().filter(|row| row.actual != row.prediction).map(|row| row.cents).sum())
}

/// Computes the AUC by comparing every positive row with every negative row.
fn compute_auc(rows: &[ScoredRow]) -> String {
    let (trues, falses): (Vec<_>, Vec<_>) = rows.iter().partition(|row| row.actual == "true");
    let pairs = trues.iter().flat_map(|t| falses.iter().map(|f| t.score.total_cmp(&f.score)));
    format_ratio(
        pairs.map(|order| (order as i8 + 1) as usize).sum(),
        2 * trues.len() * falses.len(),
    )
}

fn compute_confusion(rows: &[ScoredRow]) -> Vec<String> {
    let mut cells = BTreeMap::<_, (usize, i128)>::new();
    for row in rows {
        let cell = cells.entry((row.actual, row.prediction)).or_default();
        *cell = (cell.0 + 1, cell.1 + row.cents);
    }
    cells
        .iter()
        .map(|((a, p), (rows, cents))| format!("{a},{p},{rows},{}", format_cents(*cents)))
        .collect()
}

const SPLITS: [(&str, &str); 2] = [("4", "cross_validate"), ("later", "predict")];

#[test]
fn metrics_match_scored_rows() {
    for seed in 0..8 {
        let (split, function) = SPLITS[seed % 2];
        let act = ["true", "false"][seed / 2 % 2];
        let job =
            create_job(&format_costing_model(7), &generate_csv(100 + 150 * seed, seed as u64))
                .with_output("rows", "b", &format!("SELECT * FROM {function}(m, {split})"))
                .with_output(
                    "figures",
                    "b",
                    &format!("SELECT * FROM evaluate(m, {split}, act => {act})"),
                )
                .with_output("confusion", "b", &format!("SELECT * FROM confusion(m, {split})"));
        let outcome =
            if seed < 6 { job.run_native() } else { job.run_native_with_memory(NO_MEMORY) }
                .unwrap();
        let rows = parse_scored_rows(outcome.get_table("rows"));
        let metrics = outcome.get_table("figures");
        assert!(rows.len() < outcome.get_table("rows").rows.len());
        assert_eq!(metrics.header, ["rows", "accuracy", "auc", "cost", "profit"]);
        let expected = [
            rows.len().to_string(),
            compute_accuracy(&rows),
            compute_auc(&rows),
            compute_cost(&rows),
            compute_profit(&rows, act),
        ];
        assert_eq!(metrics.to_lines(), [expected.join(",")]);
        assert_eq!(outcome.get_table("confusion").to_lines(), compute_confusion(&rows));
    }
}

#[test]
fn curve_points_match_models_with_same_round_count() {
    let data = generate_csv(500, 1);
    for (split, function) in SPLITS {
        let run = |rounds, sql: String| {
            create_job(&format_costing_model(rounds), &data)
                .with_output("o", "b", &sql)
                .run_native()
                .unwrap()
        };
        let point = |rounds| {
            let outcome = run(rounds, format!("SELECT * FROM {function}(m, {split})"));
            let rows = parse_scored_rows(outcome.get_table("o"));
            format!("{rounds},{},{}", compute_accuracy(&rows), compute_profit(&rows, "false"))
        };
        let curve = run(12, format!("SELECT * FROM curve(m, {split}, act => false)"));
        assert_eq!(curve.get_table("o").to_lines(), [1, 2, 5, 10, 12].map(point));
    }
}

#[test]
fn auc_matches_scikit_learn() {
    // The tree has a leaf for each `x`, so it scores a row 1/20, 8/20, 12/20 or 19/20.
    let mut data = String::from("id,x,y,bad,stake\n");
    for (x, trues) in [1, 12, 8, 19].into_iter().enumerate() {
        data.extend((0..200).map(|row| format!("1,{x},0,{},1\n", row % 20 < trues)));
    }
    data.extend(
        (0..97)
            .map(|row| format!("0,{},0,{},1\n", row * row % 7 % 4, row % 3 == 0 || row % 7 == 2)),
    );
    let tree = "kind = 'tree'\nlabel = 'bad'\ntrain = 'SELECT x::varchar(1) AS k, bad FROM t WHERE id = 1'";
    let sql = "SELECT auc FROM evaluate(m, (SELECT x::varchar(1) AS k, bad FROM later))";
    // `roc_auc_score` of scikit-learn 1.9.1, on those scores.
    assert_eq!(
        create_job(tree, &data)
            .with_output("o", "b", sql)
            .run_native()
            .unwrap()
            .get_table("o")
            .to_lines(),
        ["0.379870"]
    );
}

#[test]
fn a_label_of_many_classes_has_no_auc_and_any_column_can_be_the_stake() {
    let model = "kind = 'bagging'\nrounds = 5\nlabel = 'bad'\nignore = ['stake']\n\
        train = \"SELECT x, y, stake, CASE WHEN bad THEN 'c' || y WHEN NOT bad THEN 'fine' END AS bad FROM t\"";
    let job = create_job(model, &generate_csv(400, 2))
        .with_output("rows", "b", "SELECT * FROM cross_validate(m, 3)")
        .with_output("plain", "b", "SELECT * FROM evaluate(m, 3)")
        .with_output(
            "staked",
            "b",
            "SELECT cost, profit FROM evaluate(m, 3, stake => stake, act => 'fine')",
        )
        .with_output("confusion", "b", "SELECT * FROM confusion(m, 3, stake => stake)")
        .with_output("curve", "b", "SELECT * FROM curve(m, 3) WHERE rounds = 5");
    let outcome = job.run_native().unwrap();
    let rows = parse_scored_rows(outcome.get_table("rows"));
    assert_eq!(
        outcome.get_table("plain").to_lines(),
        [format!("{},{}", rows.len(), compute_accuracy(&rows))]
    );
    assert_eq!(
        outcome.get_table("staked").to_lines(),
        [format!("{},{}", compute_cost(&rows), compute_profit(&rows, "fine"))]
    );
    assert_eq!(outcome.get_table("confusion").to_lines(), compute_confusion(&rows));
    assert_eq!(outcome.get_table("curve").to_lines(), [format!("5,{}", compute_accuracy(&rows))]);
}

#[test]
fn undefined_metric_is_null() {
    let format_query = |function, condition| {
        format!("SELECT * FROM {function}(m, (SELECT * FROM t WHERE {condition}), act => true)")
    };
    let job = create_job(&format_costing_model(2), &generate_csv(100, 3))
        .with_output("none", "b", &format_query("evaluate", "id < 0"))
        .with_output("one_class", "b", &format_query("evaluate", "bad"))
        .with_output("curve", "b", &format_query("curve", "bad IS NULL"));
    let outcome = job.run_native().unwrap();
    assert_eq!(outcome.get_table("none").to_lines(), ["0,-,-,0.00,0.00"]);
    assert_eq!(outcome.get_table("one_class").to_lines()[0].split(',').nth(2), Some("-"));
    assert_eq!(outcome.get_table("curve").to_lines(), ["1,-,0.00", "2,-,0.00"]);
}

#[test]
fn host_trace_does_not_depend_on_scores() {
    let trace = |seed| {
        let output =
            |job: TestJob, name| job.with_output(name, "b", &format!("SELECT * FROM {name}(m, 3)"));
        let job = ["evaluate", "confusion", "curve"]
            .into_iter()
            .fold(create_job(&format_costing_model(9), &generate_csv(3000, seed)), output);
        job.run_native_with_memory(NO_MEMORY).unwrap().trace
    };
    assert!(trace(1) == trace(2));
}

#[test]
fn invalid_call_is_rejected_with_cause() {
    let tree = "kind = 'tree'\nlabel = 'bad'\ntrain = 'SELECT x, y, bad FROM t'";
    let outliers = "kind = 'outliers'\ntrain = 'SELECT x, y FROM t'";
    let costing = &format_costing_model(2)[..];
    let data = generate_csv(20, 1);
    for (model, call, cause) in [
        (costing, "evaluate(m)", "write evaluate(model, folds) or"),
        (costing, "evaluate(m, 3, false)", "by name"),
        (costing, "confusion(m, 3, act => true)", "takes label and stake"),
        (costing, "curve(m, 1)", "from 2 to 20 folds"),
        (costing, "curve(m, 1 + 2)", "a number of folds, a view or a subquery"),
        (costing, "curve(m, 3, act => true, act => true)", "`act` is given twice"),
        (costing, "evaluate(m, 3, act => 1)", "`act` must be the class"),
        (costing, "evaluate(m, 3, act => NULL)", "`act` must be the class"),
        (costing, "evaluate(m, 3, stake => bad)", "the stake is boolean"),
        (costing, "evaluate(m, 3, stake => 2 * x)", "`stake` must name a column"),
        (costing, "evaluate(m, later, label => x)", "the label is int here"),
        (costing, "evaluate(m, (SELECT x, y FROM t))", "no column `bad` for the label"),
        (costing, "evaluate(m, (SELECT x, y, bad FROM t))", "no column `stake` for the stake"),
        (tree, "evaluate(m, 3, act => true)", "profit needs `stake => column`"),
        (outliers, "evaluate(m, later)", "give `label => column`"),
        (outliers, "curve(m, later, label => bad)", "only a model that learns a label"),
    ] {
        assert_fails(
            create_job(model, &data)
                .with_output("o", "b", &format!("SELECT * FROM {call}"))
                .run_native(),
            cause,
        );
    }
    for select in [
        "* FROM confusion(m, later)",
        "SUM(profit) FROM curve(m, later, act => true)",
        "MAX(auc) FROM evaluate(m, 3)",
    ] {
        let mut job = create_job(costing, &data).with_output("o", "b", &format!("SELECT {select}"));
        job.contract = job.contract.replace("\"rows\"", "{ min_group = 5, of = 't.id' }");
        assert_fails(job.run_native(), "`min_group` cannot protect");
    }
}

#[test]
fn loan_profit_matches_plain_sql() {
    let Some(directory) = find_shared_dataset("berka") else { return };
    let sql = "SELECT * FROM evaluate(all_years, 10, act => false)";
    let mut job = build_loan_risk_job(&directory).with_output("evaluation", "loans", sql);
    job.seed = Some(1);
    let outcome = job.run_native().unwrap();
    let curve = outcome.get_table("curve");
    let profit = outcome.get_table("profit");
    assert_eq!(curve.get_column("profit").last(), profit.get_column("with_model").first());
    assert_eq!(
        outcome.get_table("evaluation").get_column("profit"),
        profit.get_column("with_model")
    );
}
