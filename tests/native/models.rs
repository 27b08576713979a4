//! Models, from contracts.

use crate::assert_fails;
use strongroom_tests::job::memory_for_budget_kb;
use strongroom_tests::workloads::{LOAN_LEARNERS, LoanSplit, build_loan_profits_job};
use strongroom_tests::{TestJob, find_shared_dataset, get_sample_size};

#[test]
fn loan_profit_ranks_costing_above_bagging_above_no_model() {
    let Some(directory) = find_shared_dataset("berka") else { return };
    let mut job = build_loan_profits_job(&directory, LoanSplit::TenFold);
    let mut means = [0.0; 4];
    let mut no_model_profit = 0.0;
    let seed_count = get_sample_size(20);
    for seed in (1..).take(seed_count) {
        job.seed = Some(seed);
        let outcome = job.run_native().unwrap();
        means.iter_mut().zip(LOAN_LEARNERS).for_each(|(mean, (name, ..))| {
            *mean += outcome.get_table(name).get_number("profit") / seed_count as f64
        });
        no_model_profit = outcome.get_table("costing").get_number("everybody");
    }
    let [costing, bagging, single_party, _] = means;
    assert!(
        costing >= 4.2 && costing > bagging && bagging > no_model_profit && single_party < 0.5,
        "{means:?} {no_model_profit}"
    );
}

/// Rows with few distinct values, so that most are exact copies of others.
fn generate_rows(count: usize) -> Vec<String> {
    let mut rng = fastrand::Rng::with_seed(3);
    let row = |_| {
        let x = rng.u8(..20);
        let kind = ["a", "b"][rng.usize(..2)];
        let bad = (x > 12 && kind != "b") != (rng.u8(..10) == 0);
        let kind = if rng.u8(..30) == 0 { "" } else { kind };
        format!("{x},{kind},{bad},{}", if bad { 5 } else { 1 })
    };
    (0..count).map(row).collect()
}

fn create_job(rows: &[String]) -> TestJob {
    let contract = r#"
        name = "m"
        parties = ["a", "b"]
        tables.t = { from = ["a", "b"], columns = { x = "int", kind = "varchar(1)", bad = "boolean", cost = "int" } }
        models.m = { kind = "costing", train = "SELECT x, kind, bad, cost FROM t", label = "bad", cost = "cost", rounds = 25 }
    "#;
    let (first, second) = rows.split_at(rows.len() / 3);
    let csv = |rows: &[String]| format!("x,kind,bad,cost\n{}\n", rows.join("\n"));
    let job = TestJob::new(contract).with_csv("t@a", csv(first)).with_csv("t@b", csv(second));
    let job = job.with_output("rules", "a", "SELECT * FROM rules(m)");
    let mut job = job.with_output("right", "a", "SELECT AVG((prediction = bad)::int) AS share, COUNT(*) AS n, SUM(fold * x) FROM cross_validate(m, 3)");
    job.seed = Some(1);
    job
}

#[test]
fn a_seeded_model_does_not_depend_on_the_order_of_the_rows() {
    // The second table is far larger than its memory.
    for (count, memory) in
        [(2000, memory_for_budget_kb(50_000)), (150_000, memory_for_budget_kb(1000))]
    {
        let mut rows = generate_rows(count);
        let first = create_job(&rows).run_native_with_memory(memory).unwrap();
        let accuracy = first.get_table("right");
        assert!(
            accuracy.get_number("share") > 0.85 && accuracy.get_number("n") == count as f64,
            "{accuracy:?}"
        );
        fastrand::Rng::with_seed(4).shuffle(&mut rows);
        let mut shuffled = create_job(&rows);
        assert_eq!(shuffled.run_native_with_memory(memory).unwrap().outputs, first.outputs);
        shuffled.seed = Some(2);
        assert_ne!(shuffled.run_native_with_memory(memory).unwrap().outputs, first.outputs);
    }
}

#[test]
fn training_error_is_reported_at_end_and_releases_nothing() {
    let mut rows = generate_rows(100);
    rows[50] = "1,a,true,-1".into();
    assert_fails(create_job(&rows).run_native(), "model `m`: a training row has a negative cost");
}
