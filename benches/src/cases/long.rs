//! Costing on far more rows than the card can hold.

use crate::runner::{BenchmarkJob, CaseRunner, format_count};
use strongroom_tests::TextTable;
use strongroom_tests::learning::{COSTING, QualityMetric, TrainTestSplit};

/// With fewer rows, a correct model could fail validation by chance.
const MIN_ROW_COUNT: usize = 5000;

/// Returns the job and its description.
pub fn build_long_training_job(bench: &CaseRunner) -> (BenchmarkJob, String) {
    let rows = bench.scale_count(5_000_000).max(MIN_ROW_COUNT);
    let seed = bench.settings.seed;
    let split = TrainTestSplit::generate_rule_data(rows, 10_000, seed);
    let test = TextTable::from_csv(&split.test);
    let benchmark_job =
        BenchmarkJob::new(split.build_job(&COSTING, seed), "b/scored", move |actual, _| {
            let accuracy = QualityMetric::Accuracy.evaluate(actual, &test);
            let note = format!("test accuracy {accuracy:.4}");
            assert!(accuracy > 0.99, "{note}, expected above 0.99");
            note
        });
    (benchmark_job, format!("costing on {} rows", format_count(rows)))
}

pub fn run_long_training(bench: &CaseRunner) {
    let (benchmark_job, description) = build_long_training_job(bench);
    bench.record(bench.measure_wall_time(&description, &benchmark_job));
}
