//! Regression test for the card's instruction counts. The benchmarks measure the wall time of the
//! same jobs and validate their results.

use crate::STRONGROOM;
use strongroom_tests::learning::{COSTING, TrainTestSplit};
use strongroom_tests::transactions::TransactionDataset;
use strongroom_tests::{CommandRun, TestJob, workloads};

const SEED: u64 = 1;

/// A job's name, its expected instruction count in millions, and its builder. An improvement also
/// fails the test, so that the table stays current.
type InstructionBaseline = (&'static str, f64, fn() -> TestJob);

const INSTRUCTION_BASELINES: [InstructionBaseline; 5] = [
    ("join", 475.3, || workloads::build_join_job(100_000, 1_000_000, SEED)),
    ("scan", 215.6, || workloads::build_scan_job(500_000, SEED).0),
    ("intersection", 169.4, || workloads::build_intersection_job(100_000, SEED).0),
    ("costing", 155.1, || {
        TrainTestSplit::generate_rule_data(1000, 1000, SEED).build_job(&COSTING, SEED)
    }),
    ("apriori", 170.9, || TransactionDataset::generate(10_000, false, SEED).build_job()),
];

#[test]
fn instruction_counts_are_within_one_percent_of_baseline() {
    let mut mismatches = Vec::new();
    for (name, expected, job) in INSTRUCTION_BASELINES {
        let run_output =
            CommandRun::execute(STRONGROOM, &job(), &["--count-instructions"]).expect_success();
        let actual = run_output.get_instruction_count() / 1e6;
        println!("{name}: {actual:.1} M");
        if (actual / expected - 1.0).abs() > 0.01 {
            mismatches.push(format!("{name} takes {actual:.1} M, expected {expected}"));
        }
    }
    assert!(mismatches.is_empty(), "{mismatches:#?}");
}
