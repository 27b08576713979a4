//! End-to-end jobs for each classifier, compared with Weka and scikit-learn.

use crate::assert_fails;
use crate::unsupervised::{run_with_seed, split_by_columns};
use strongroom_tests::datasets::{self, TestDataset};
use strongroom_tests::job::{CARD_MEMORY, memory_for_budget_kb};
use strongroom_tests::workloads::{LoanSplit, build_loan_profits_job};
use strongroom_tests::{TestJob, find_shared_dataset, get_sample_size, is_sampled};

/// Settings, and the baseline's accuracy in percent on Adult's test file, with its defaults. For
/// k-NN and SVMs, numbers are standardised and categories are one-hot encoded.
const BASELINES: [(&str, f64); 6] = [
    // Weka 3.6.14: J48, and NaiveBayes with -D. Without that it gets 83.13.
    ("kind = 'tree'", 85.85),
    ("kind = 'naive_bayes'", 84.28),
    // scikit-learn 1.9.1: HistGradientBoostingClassifier, KNeighborsClassifier, LinearSVC and SVC.
    ("kind = 'boosting'", 87.20),
    ("kind = 'knn'", 83.32),
    ("kind = 'svm'", 85.39),
    ("kind = 'svm'\nkernel = 'rbf'", 85.97),
];

/// Trains on the training file and tests on the test file. `distribute` creates a job whose view
/// `rows` combines the parties' data. Only the learners for which `is_selected` holds, by index, run.
fn assert_baseline_accuracy_on_adult(
    is_selected: impl Fn(usize) -> bool,
    distribute: impl Fn(&[(&str, &str)], &[Vec<&str>]) -> TestJob,
) {
    let Some(directory) = find_shared_dataset("adult") else { return };
    let [training, test] = datasets::load_adult(&directory);
    let add_test_flag = |dataset: TestDataset, tested: bool| {
        dataset.derive_column(("tested", "boolean"), "age", |_| tested.to_string())
    };
    let mut dataset = add_test_flag(training, false);
    dataset.rows.extend(add_test_flag(test, true).rows);
    let base_job = distribute(&dataset.get_header(), &dataset.get_cells());
    let mut all_within_tolerance = true;
    for (settings, baseline) in
        (0..BASELINES.len()).filter(|&index| is_selected(index)).map(|index| BASELINES[index])
    {
        let mut job = base_job.clone();
        job.contract += &format!(
            "[models.m]\ntrain = 'SELECT * FROM rows WHERE NOT tested'\nlabel = 'income'\n\
             ignore = ['id', 'tested']\n{settings}"
        );
        let sql = "SELECT AVG((prediction = income)::int) * 100 AS accuracy, COUNT(*) AS n
                   FROM predict(m, (SELECT * FROM rows WHERE tested))";
        let outcome = run_with_seed(&job.with_output("o", "a", sql), 1);
        let [accuracy, count] =
            ["accuracy", "n"].map(|column| outcome.get_table("o").get_number(column));
        println!("{settings:?}: {accuracy:.2} beside {baseline}");
        all_within_tolerance &= accuracy >= baseline - 0.5 && count == 16_281.0;
    }
    assert!(all_within_tolerance);
}

#[test]
fn classifiers_match_baselines_on_adult_with_columns_split() {
    assert_baseline_accuracy_on_adult(|_| true, split_by_columns);
}

#[test]
fn classifiers_match_baselines_on_adult_with_rows_pooled() {
    assert_baseline_accuracy_on_adult(
        |index| is_sampled(index, 0),
        |header, rows| {
            let columns =
                Vec::from_iter(header.iter().map(|(name, ty)| format!("{name} = '{ty}'")))
                    .join(", ");
            let names = Vec::from_iter(header.iter().map(|column| column.0)).join(",");
            let contract = format!(
                "name = 'm'\nparties = ['a', 'b']\nviews.rows = 'SELECT 0 AS id, {names} FROM people'\n\
             tables.people = {{ from = ['a', 'b'], columns = {{ {columns} }} }}\n"
            );
            let csv = |first| {
                let lines = rows.iter().skip(first).step_by(2).map(|row| row.join(",") + "\n");
                format!("{names}\n") + &lines.collect::<String>()
            };
            TestJob::new(contract).with_csv("people@a", csv(0)).with_csv("people@b", csv(1))
        },
    );
}

/// The mean of an output's `profit` over seeds 1 to `seed_count`.
fn compute_mean_profit(job: &TestJob, output: &str, seed_count: usize) -> f64 {
    let profits = Vec::from_iter(
        (1..)
            .take(seed_count)
            .map(|seed| run_with_seed(job, seed).get_table(output).get_number("profit")),
    );
    println!("{output}: {profits:.2?}");
    profits.iter().sum::<f64>() / seed_count as f64
}

#[test]
fn boosting_profit_on_later_loans_reaches_2_3_million() {
    let Some(directory) = find_shared_dataset("berka") else { return };
    let mean =
        compute_mean_profit(&build_loan_profits_job(&directory, LoanSplit::ByTime), "boosting", 10);
    assert!(mean >= 2.3, "{mean}");
}

#[test]
fn costing_profit_on_kdd98_reaches_15000_dollars() {
    let Some(directory) = find_shared_dataset("kdd98") else { return };
    let donors = datasets::load_donors(&directory);
    let mut job = split_by_columns(&donors.get_header(), &donors.get_cells());
    // A letter costs $0.68, and each sampled non-donor represents 90569 / 14529 non-donors.
    job.contract += "[models.m]\nkind = 'costing'\nrounds = 200\nlabel = 'gave'\ncost = 'stake'\nignore = ['id', 'gift']
        train = 'SELECT *, gift IS NOT NULL AS gave, COALESCE(gift - 0.68, 0.68 * 90569 / 14529) AS stake FROM rows'";
    let sql = "SELECT SUM(CASE WHEN gave THEN stake ELSE -stake END) AS profit FROM cross_validate(m, 5) WHERE prediction";
    let mean = compute_mean_profit(&job.with_output("o", "a", sql), "o", get_sample_size(10));
    assert!(mean >= 15_000.0, "{mean}");
}

/// A model `m` with these `settings`, on rows of `x`, `kind`, `bad` and `stake`.
fn create_job(settings: &str, rows: impl Iterator<Item = String>) -> TestJob {
    let contract = format!(
        "name = 'm'\nparties = ['a']\n\
         tables.t = {{ from = ['a'], columns = {{ x = 'int', kind = 'varchar(3)', bad = 'int', stake = 'int' }} }}\n\
         [models.m]\ntrain = 'SELECT * FROM t'\nlabel = 'bad'\n{settings}"
    );
    let csv = "x,kind,bad,stake\n".to_string() + &rows.map(|row| row + "\n").collect::<String>();
    TestJob::new(contract).with_csv("t", csv)
}

#[test]
fn host_trace_does_not_depend_on_data() {
    let others = [
        "kind = 'bagging'\nrounds = 3",
        "kind = 'costing'\ncost = 'stake'\nrounds = 3",
        "kind = 'costing'\ncost = 'stake'\nrounds = 3\nbase = 'naive_bayes'",
        "kind = 'boosting'\ncost = 'stake'\nrounds = 3",
    ];
    let tables: [fn(usize) -> String; 3] = [
        |index| format!("{index},{},{},{}", index % 500, usize::from(index % 7 < 2), 1 + index % 9),
        |_| "1,a,1,1".into(),
        |index| {
            format!(
                ",,{},{}",
                if index < 20 { (index % 3).to_string() } else { "".into() },
                1 + index
            )
        },
    ];
    let sql = "SELECT MAX(reasons), SUM(score) FROM cross_validate(m, 2) UNION ALL
               SELECT MAX(reasons), SUM(score) FROM predict(m, t)";
    for settings in BASELINES.map(|baseline| baseline.0).into_iter().chain(others) {
        for (rows, memory) in [(300, CARD_MEMORY), (6000, memory_for_budget_kb(1000))] {
            let traces = tables.map(|row| {
                let job = create_job(settings, (0..rows).map(row)).with_output("o", "a", sql);
                job.run_native_with_memory(memory).expect(settings).trace
            });
            assert!(traces[0] == traces[1] && traces[0] == traces[2], "{settings} in {memory}");
        }
    }
}

#[test]
fn inapplicable_setting_is_rejected() {
    for (settings, message) in [
        ("kind = 'knn'\nk = 0", "`k` is 0"),
        ("kind = 'knn'\nrounds = 5", "knn has no `rounds`"),
        ("kind = 'svm'\nmin_leaf = 5", "svm has no `min_leaf`"),
        ("kind = 'svm'\nkernel = 'poly'", "expected `linear` or `rbf`"),
        ("kind = 'svm'\ncost = 'stake'", "make this kind the `base` of costing"),
        ("kind = 'tree'\nbase = 'svm'", "a single tree has no `base`"),
        ("kind = 'bagging'\nk = 3", "bagging whose `base` is tree has no `k`"),
        ("kind = 'bagging'\nbase = 'costing'", "`base` cannot be bagging or costing"),
        ("kind = 'bagging'\nbase = 'bayes'", "`base` is `bayes`; it must be tree,"),
        ("kind = 'boosting'", "`rules`"),
        ("kind = 'bagging'\nbase = 'knn'", "`rules`"),
    ] {
        let job = create_job(settings, ["1,a,1,1".into()].into_iter());
        assert_fails(job.with_output("o", "a", "SELECT * FROM rules(m)").run_native(), message);
    }
}
