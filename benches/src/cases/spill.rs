//! Joins of two tables that are both too large for the card.

use super::{join, scaling};
use crate::Measurement;
use crate::measurement::MeasurementUnit;
use crate::runner::{CaseRunner, format_count};
use strongroom_tests::workloads::{self, JoinSkew};

const ROWS: usize = 10_000_000;

/// Approximately the largest build side that fits in the card's memory.
const MAX_RESIDENT_CUSTOMERS: usize = 2_000_000;

pub fn run_spill(bench: &CaseRunner) {
    let rows = bench.scale_count(ROWS);
    let seed = bench.settings.seed;
    let description = format!("join of {0} and {0} rows", format_count(rows));
    for (skew, label, suffix) in [
        (JoinSkew::None, "even", ""),
        (JoinSkew::Customers, "common-customer", ", half of the customers with one key"),
        (JoinSkew::Payments, "common-payer", ", half of the payments with one key"),
    ] {
        let benchmark_job =
            join::build_join_job(workloads::build_skewed_join_job(rows, rows, skew, seed))
                .with_label(label);
        let instructions_per_row =
            bench.count_instructions(&benchmark_job).get_instruction_count() / (2 * rows) as f64;
        bench.record(Measurement::new(
            description.clone() + suffix,
            instructions_per_row,
            MeasurementUnit::InstructionsPerRow,
        ));
        bench.record(bench.measure_wall_time(&(description.clone() + suffix), &benchmark_job));
    }
    // The reference is a block nested-loop join, which rereads the payments for each block.
    let pass = bench.count_instructions(
        &join::build_scaled_join(bench, MAX_RESIDENT_CUSTOMERS, ROWS).0.with_label("pass"),
    );
    assert!(pass.get_megabytes("link_bytes_out") < 1.0, "the customers did not fit");
    let instructions_per_row =
        pass.get_instruction_count() * (ROWS / MAX_RESIDENT_CUSTOMERS) as f64 / (2 * rows) as f64;
    let measurement = Measurement::new(
        format!(
            "{description}, estimated as a hash join in {} passes",
            ROWS / MAX_RESIDENT_CUSTOMERS
        ),
        instructions_per_row,
        MeasurementUnit::InstructionsPerRow,
    );
    bench.record(measurement.with_note("from one measured pass"));
}

pub fn run_scaling(bench: &CaseRunner) {
    scaling::record_instruction_scaling(bench, "rows on each side of a join", 3_000_000, |rows| {
        join::build_join_job(workloads::build_join_job(rows, rows, bench.settings.seed))
    });
}
