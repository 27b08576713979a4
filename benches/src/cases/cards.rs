//! A large join and a long training, on several cards.

use super::{join, long, scaling};
use crate::Measurement;
use crate::measurement::MeasurementUnit;
use crate::runner::{BenchmarkJob, CaseRunner, assert_tables_equal, format_count};
use strongroom_tests::workloads;

fn build_join_job(bench: &CaseRunner, rows: usize) -> BenchmarkJob {
    join::build_join_job(workloads::build_partitionable_join_job(rows, rows, bench.settings.seed))
}

pub fn run_join(bench: &CaseRunner) {
    let rows = bench.scale_count(10_000_000);
    compare_card_counts(
        bench,
        (build_join_job(bench, rows), format!("join of {0} and {0} rows", format_count(rows))),
    );
}

pub fn run_costing(bench: &CaseRunner) {
    compare_card_counts(bench, long::build_long_training_job(bench));
}

/// Runs the job on 1, 2, 4 and 8 cards, and asserts that the results are equal.
fn compare_card_counts(
    bench: &CaseRunner,
    (mut benchmark_job, description): (BenchmarkJob, String),
) {
    let mut single_card = None;
    for card_count in [1, 2, 4, 8] {
        benchmark_job.job.worker_count = card_count - 1;
        benchmark_job.label = card_count.to_string();
        let run_output = bench.count_instructions(&benchmark_job);
        let description = format!("{description}, cards: {card_count}");
        let busiest_instructions = run_output.get_statistic("busiest_card_instructions") as f64;
        let result = benchmark_job.read_result(&run_output.get_output_directory());
        let (single_card_instructions, expected) =
            single_card.get_or_insert_with(|| (busiest_instructions, result.clone()));
        assert_tables_equal("Strongroom's result", &result, expected);
        let measurement = Measurement::new(
            format!("{description}; busiest card"),
            busiest_instructions,
            MeasurementUnit::Instructions,
        );
        let total_note = format!("{:.0} M on all cards", run_output.get_instruction_count() / 1e6);
        bench.record(
            measurement
                .with_reference(
                    "one card's count / cards",
                    *single_card_instructions / f64::from(card_count),
                )
                .with_note(total_note),
        );
        // Wall time is only meaningful with at least one core per card.
        if usize::from(card_count) <= crate::runner::get_core_count() {
            bench.record(bench.measure_wall_time(&description, &benchmark_job));
        }
    }
}

pub fn run_scaling(bench: &CaseRunner) {
    scaling::record_instruction_scaling(
        bench,
        "rows on each side of a join, on two cards",
        200_000,
        |rows| build_join_job(bench, rows).with_options(&["--cards=2"]),
    );
}
