//! The loan-risk example on the PKDD'99 data.

use crate::{list_files, list_sampled_boards, run_job};
use std::path::Path;
use strongroom_tests::sqlite::SqliteOracle;
use strongroom_tests::workloads::{build_loan_features_job, build_loan_risk_job};
use strongroom_tests::{TestJob, TextTable, find_shared_dataset};

#[test]
fn loan_risk_matches_native_build() {
    let Some(directory) = find_shared_dataset("berka") else { return };
    let mut job = build_loan_risk_job(&directory);
    job.seed = Some(1);
    let native = job.run_native().unwrap();
    assert_eq!(native.get_table("decisions").rows.len(), 354);
    assert_eq!(native.get_table("profit").get_number("lending_to_everybody"), -6_811_993.2);
    for board in list_sampled_boards() {
        let run_output = run_job(&job, &["--board", board.name()]);
        assert_eq!(
            list_files(&run_output.get_output_directory()),
            [
                "confusion.csv",
                "curve.csv",
                "decisions.csv",
                "profit.csv",
                "receipt.bin",
                "rules.csv",
                "tree.csv"
            ]
            .map(|file| format!("loans/{file}"))
        );
        for (name, table) in &native.outputs[0] {
            assert_eq!(
                &run_output.read_table(&format!("loans/{name}.csv")),
                table,
                "{name} on {board}"
            );
        }
        assert!(run_output.get_statistic("card_peak_bytes") < 64 << 20);
    }
}

/// Computes the features independently, in SQLite, from the raw files.
fn compute_features_in_sqlite(job: &TestJob) -> TextTable {
    let sqlite = SqliteOracle::default();
    for (table, columns) in [
        (
            "loan",
            "loan_id int, account_id int, date, amount int, duration int, payments real, status",
        ),
        ("account", "account_id int primary key, district_id, frequency, date"),
        ("disp", "disp_id int, client_id int, account_id int, type"),
        ("client", "client_id int primary key, birth_number, district_id"),
        ("card", "card_id, disp_id int, type, issued"),
        (
            "trans",
            "trans_id, account_id int, date, type, operation, amount, balance real, k_symbol, bank, account",
        ),
    ] {
        sqlite.load_table(table, columns, &std::fs::read(job.get_path(table)).unwrap(), b';');
    }
    sqlite
        .0
        .execute_batch("CREATE INDEX t ON trans (account_id); CREATE INDEX d ON disp (account_id)")
        .unwrap();
    let to_iso_date = |raw: &str| {
        format!(
            "('19' || substr({raw}, 1, 2) || '-' || printf('%02d', substr({raw}, 3, 2) % 50) || '-' || substr({raw}, 5, 2))"
        )
    };
    let granted = to_iso_date("l.date");
    let opened = to_iso_date("a.date");
    let born = to_iso_date("c.birth_number");
    // The mean is rounded in integer arithmetic, because floating point could misround a half.
    let cents = "CAST(round(balance * 100) AS int)";
    let mean =
        format!("(2 * SUM({cents}) + sign(SUM({cents})) * COUNT(*)) / (2 * COUNT(*)) / 100.0");
    let balances = [1, 3, 6].into_iter().flat_map(|months| {
        let since = format!("date({granted}, '-{months} months', 'floor')");
        let within = format!(
            "t.account_id = l.account_id AND t.date < l.date AND {} > {since}",
            to_iso_date("t.date")
        );
        ["MIN(balance)", &mean, "MAX(balance)"]
            .map(|aggregate| format!("(SELECT {aggregate} FROM trans t WHERE {within})"))
    });
    sqlite.query(&format!(
        "SELECT loan_id, {granted}, status IN ('B', 'D'), iif(status IN ('A', 'C'), amount / 10.0, amount),
                amount, duration, payments,
                (SELECT COUNT(*) > 1 FROM disp WHERE account_id = l.account_id),
                ifnull((SELECT k.type FROM card k JOIN disp USING (disp_id)
                        WHERE account_id = l.account_id AND substr(issued, 1, 6) < l.date), 'none'),
                julianday({granted}) - julianday({opened}),
                CAST((julianday({granted}) - julianday({born})) / 365.25 AS int),
                iif(substr(c.birth_number, 3, 1) >= '5', 'F', 'M'), {}
         FROM loan l, account a, disp d, client c
         WHERE a.account_id = l.account_id AND d.account_id = l.account_id AND d.type = 'OWNER'
           AND c.client_id = d.client_id
         ORDER BY loan_id",
        balances.collect::<Vec<_>>().join(", ")
    ))
}

fn compute_features_on_card(directory: &Path) -> (TestJob, TextTable) {
    let job = build_loan_features_job(directory).with_output(
        "features",
        "loans",
        "SELECT * FROM features",
    );
    let table = run_job(&job, &[]).read_table("loans/features.csv");
    (job, table)
}

#[test]
fn features_match_sqlite_and_published_values() {
    let Some(directory) = find_shared_dataset("berka") else { return };
    let (job, features) = compute_features_on_card(&directory);
    assert_eq!(features.rows.len(), 682);
    assert_eq!(features.find_difference(&compute_features_in_sqlite(&job)), None);
    let get_feature = |loan, name| {
        features.get_column(name)
            [features.get_column("loan_id").iter().position(|&id| id == loan).unwrap()]
    };
    assert_eq!(get_feature("5976", "min_balance_6m"), "7186.40");
    assert_eq!(get_feature("5725", "mean_balance_1m"), "42188.56");
}

#[test]
fn rule_thresholds_never_equal_input_values() {
    let Some(directory) = find_shared_dataset("berka") else { return };
    let job = build_loan_risk_job(&directory)
        .with_output("all_rules", "loans", "SELECT DISTINCT rule FROM rules(all_years)")
        .with_output("features", "loans", "SELECT * FROM features");
    let run_output = run_job(&job, &["--seed", "7"]);
    let rules = run_output.read_table("loans/all_rules.csv");
    let features = run_output.read_table("loans/features.csv");
    let mut threshold_count = 0;
    for condition in rules.get_column("rule").iter().flat_map(|rule| rule.split(" AND ")) {
        if let [name, "<" | ">" | "<=" | ">=", threshold] =
            condition.split(' ').collect::<Vec<_>>()[..]
        {
            let threshold: f64 = threshold.parse().unwrap();
            assert!(
                features.get_column(name).iter().all(|value| value.parse() != Ok(threshold)),
                "{condition}"
            );
            threshold_count += 1;
        }
    }
    assert!(threshold_count > 200, "only {threshold_count} thresholds were found");
}
