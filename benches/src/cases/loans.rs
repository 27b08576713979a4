//! The loan-risk example on the PKDD'99 data: its time, and what each learner earns.

use crate::Measurement;
use crate::measurement::MeasurementUnit;
use crate::runner::{BenchmarkJob, CaseRunner};
use strongroom_tests::TextTable;
use strongroom_tests::workloads::{
    LOAN_LEARNERS, LoanSplit, build_loan_profits_job, build_loan_risk_job,
};

const SEED_COUNT: usize = 20;

/// Returns the mean and the sample standard deviation of `column` over `profits`.
fn compute_mean_and_deviation(profits: &[TextTable], column: &str) -> (f64, f64) {
    let values = Vec::from_iter(profits.iter().map(|table| table.get_number(column)));
    let mean = values.iter().sum::<f64>() / values.len() as f64;
    let squares = values.iter().map(|value| (value - mean).powi(2)).sum::<f64>();
    (mean, (squares / (values.len() - 1) as f64).sqrt())
}

/// Validates that `model_column` exceeds `baseline_column` in `output`.
fn build_profit_job(
    job: strongroom_tests::TestJob,
    output: &str,
    [model_column, baseline_column]: [&'static str; 2],
) -> BenchmarkJob {
    BenchmarkJob::new(job, output, move |actual, _| {
        assert!(
            actual.get_number(model_column) > actual.get_number(baseline_column),
            "the model earns less than approving every loan"
        );
        String::new()
    })
}

pub fn run_loans(bench: &CaseRunner) {
    let Some(directory) = bench.find_dataset("berka") else { return };
    let example = build_profit_job(
        build_loan_risk_job(&directory),
        "loans/profit",
        ["with_model", "lending_to_everybody"],
    );
    bench.record(bench.measure_wall_time("the example", &example));
    bench.record(Measurement::new(
        "the example",
        bench.count_instructions(&example).get_instruction_count(),
        MeasurementUnit::Instructions,
    ));

    let seed_count = bench.scale_count(SEED_COUNT).max(2);
    for (split, label) in [
        (LoanSplit::TenFold, "10-fold"),
        (LoanSplit::Random, "70-30"),
        (LoanSplit::ByTime, "by-time"),
    ] {
        // A single split can favour approving every loan, so only the mean is validated.
        let benchmark_job = BenchmarkJob::new(
            build_loan_profits_job(&directory, split),
            "loans/costing",
            |_, _| String::new(),
        );
        let benchmark_job = benchmark_job.with_label(label);
        let runs = Vec::from_iter(
            (1..=seed_count)
                .map(|seed| bench.run_once(&benchmark_job, &[&format!("--seed={seed}")])),
        );
        for (name, ..) in LOAN_LEARNERS {
            let profits = Vec::from_iter(
                runs.iter().map(|run_output| run_output.read_table(&format!("loans/{name}.csv"))),
            );
            let [(mean, deviation), (baseline_profit, _)] =
                ["profit", "everybody"].map(|column| compute_mean_and_deviation(&profits, column));
            assert!(
                name != "costing" || mean > baseline_profit,
                "the model earns less than approving every loan"
            );
            let measurement = Measurement::new(
                format!("profit, {label}: {name}"),
                mean,
                MeasurementUnit::MillionCzk,
            );
            let note = format!("± {deviation:.2} over seeds 1 to {seed_count}");
            bench.record(
                measurement.with_reference("approving every loan", baseline_profit).with_note(note),
            );
        }
    }
}
