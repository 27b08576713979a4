//! The fraction of the card's instructions that is spent on cryptography.
//!
//! Every page that crosses the link is decrypted or encrypted once. Padding is decrypted and then
//! dropped, so adding padding isolates the cost per byte.

use super::join::{self, CUSTOMER_COUNT};
use crate::Measurement;
use crate::measurement::MeasurementUnit;
use crate::runner::{BenchmarkJob, CaseRunner, format_count};
use strongroom_tests::{CommandRun, workloads};

const ROWS: usize = 10_000_000;

/// The percentages in Bhattacharjee and others (DaMoN 2006).
const PAPER_JOIN_PERCENT: f64 = 21.0;
const PAPER_SCAN_PERCENT: f64 = 70.0;

fn get_link_bytes(run_output: &CommandRun) -> f64 {
    (run_output.get_statistic("link_bytes_in") + run_output.get_statistic("link_bytes_out")) as f64
}

fn build_scan_job(rows: usize, seed: u64) -> BenchmarkJob {
    let (job, result) = workloads::build_scan_job(rows, seed);
    BenchmarkJob::with_expected_result(job, "shop/segments", result)
}

/// Pads a one-row input to two sizes, and divides the difference in instructions by the difference
/// in link bytes.
fn measure_instructions_per_byte(bench: &CaseRunner) -> f64 {
    let [small, large] = [100_000, 1_100_000].map(|rows| {
        let mut benchmark_job =
            build_scan_job(1, bench.settings.seed).with_label(format!("padded-{rows}"));
        let contract = &mut benchmark_job.job.contract;
        let owner = "from = ['bank']";
        *contract = contract.replace(owner, &format!("{owner}\nmax_rows = {rows}"));
        bench.count_instructions(&benchmark_job)
    });
    assert!(
        get_link_bytes(&large) > 2.0 * get_link_bytes(&small),
        "the padding did not reach the card"
    );
    (large.get_instruction_count() - small.get_instruction_count())
        / (get_link_bytes(&large) - get_link_bytes(&small))
}

fn record_crypto_share(
    bench: &CaseRunner,
    (benchmark_job, description): (BenchmarkJob, String),
    paper_percent: f64,
) {
    let instructions_per_byte = measure_instructions_per_byte(bench);
    let run_output = bench.count_instructions(&benchmark_job);
    let measurement = Measurement::new(
        format!("cryptography in a {description}"),
        100.0 * instructions_per_byte * get_link_bytes(&run_output)
            / run_output.get_instruction_count(),
        MeasurementUnit::Percent,
    );
    let note = format!(
        "{instructions_per_byte:.1} instructions a byte, of {:.0} M in all",
        run_output.get_instruction_count() / 1e6
    );
    bench.record(
        measurement
            .with_reference("the paper", paper_percent)
            .with_note(note)
            .with_note(run_output.format_footprint()),
    );
}

pub fn run_join(bench: &CaseRunner) {
    record_crypto_share(
        bench,
        join::build_scaled_join(bench, CUSTOMER_COUNT, ROWS),
        PAPER_JOIN_PERCENT,
    );
}

pub fn run_spill(bench: &CaseRunner) {
    record_crypto_share(bench, join::build_scaled_join(bench, ROWS, ROWS), PAPER_JOIN_PERCENT);
}

pub fn run_scan(bench: &CaseRunner) {
    let rows = bench.scale_count(ROWS);
    let description = format!("scan of {} rows", format_count(rows));
    record_crypto_share(
        bench,
        (build_scan_job(rows, bench.settings.seed), description),
        PAPER_SCAN_PERCENT,
    );
}
