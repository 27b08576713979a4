//! Every learner's results on the card must equal the native build's.

use crate::run_job;
use strongroom_tests::workloads::{build_shoppers_job, load_example};
use strongroom_tests::{TestJob, aml, get_repository_root};

fn assert_matches_native(job: &TestJob, parties: &[&str]) {
    let run_output = run_job(job, &[]);
    let native = job.run_native().unwrap();
    assert!(native.outputs.iter().flatten().any(|(_, table)| !table.rows.is_empty()));
    assert_eq!(native.outputs.len(), parties.len());
    for (party, outputs) in parties.iter().zip(&native.outputs) {
        for (name, table) in outputs {
            // CSV does not distinguish an empty string from NULL.
            let join_columns = |table: &strongroom_tests::TextTable| {
                Vec::from_iter(
                    table.header.iter().map(|column| table.get_column(column).join("\n")),
                )
            };
            assert_eq!(
                join_columns(&run_output.read_table(&format!("{party}/{name}.csv"))),
                join_columns(table),
                "{name}"
            );
        }
    }
}

#[test]
fn all_learners_match_native_build() {
    let mut job = build_shoppers_job(2000, 1);
    for (settings, number) in [
        "kind = 'boosting'",
        "kind = 'naive_bayes'",
        "kind = 'knn'",
        "kind = 'svm'",
        "kind = 'svm', kernel = 'rbf'",
        "kind = 'bagging', base = 'naive_bayes', rounds = 5",
    ]
    .into_iter()
    .zip(0..)
    {
        let train = "SELECT spent, visits, joined, card, (kind + id / 600) % 3 AS class FROM t";
        let model =
            format!("models.m{number} = {{ {settings}, label = 'class', train = '{train}' }}\n");
        job.contract.insert_str(0, &model);
        let sql = format!(
            "SELECT id, prediction, score, reasons FROM predict(m{number}, t) WHERE id < 200"
        );
        job = job.with_output(&format!("o{number}"), "b", &sql);
    }
    assert_matches_native(&job, &["a", "b"]);
}

#[test]
fn baskets_example_matches_native_build() {
    let job = load_example("baskets");
    let directory = get_repository_root().join("examples/baskets");
    let job = job.with_file("groceries", &directory.join("groceries.csv"));
    assert_matches_native(
        &job.with_file("remedies", &directory.join("remedies.csv")),
        &["grocer", "pharmacy"],
    );
}

#[test]
fn aml_example_matches_native_build() {
    let banks = [1, 2, 3].map(|code| (code, aml::BankLedger::load_sample(code)));
    let mut job = aml::build_job(&banks, 1000);
    job.seed = Some(1);
    assert_matches_native(&job, &[1, 2, 3].map(aml::get_party_name).each_ref().map(String::as_str));
}
