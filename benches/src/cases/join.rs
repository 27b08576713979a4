//! Joins 100,000 customers with their payments, from CSV to result, compared with native engines.

use super::scaling;
use crate::Measurement;
use crate::baseline::{DERBY, DUCKDB, SQLITE};
use crate::measurement::{MeasurementUnit, PerformanceTarget};
use crate::runner::{BaselineRun, BenchmarkJob, CaseRunner, format_count};
use std::path::Path;
use strongroom_qemu::{Board, Qemu};
use strongroom_tests::TestJob;
use strongroom_tests::duckdb::quote_path;
use strongroom_tests::workloads::{self, JOIN_SQL, compute_join_result};

pub const CUSTOMER_COUNT: usize = 100_000;

/// The baselines' schemas, in which the customer id is a primary key.
const TABLES: [(&str, &str); 2] = [
    ("customers", "id integer primary key, segment int"),
    ("payments", "customer_id int, amount int"),
];

/// Pairs a generated join `job` with its expected result.
pub fn build_join_job(job: TestJob) -> BenchmarkJob {
    let expected = compute_join_result(&job);
    BenchmarkJob::with_expected_result(job, "shop/segments", expected)
}

/// Returns the join, with both row counts multiplied by `--scale`, and its description.
pub fn build_scaled_join(
    bench: &CaseRunner,
    customers: usize,
    payments: usize,
) -> (BenchmarkJob, String) {
    let customers = bench.scale_count(customers);
    let payments = bench.scale_count(payments);
    let description =
        format!("join of {} and {} rows", format_count(customers), format_count(payments));
    (
        build_join_job(workloads::build_join_job(customers, payments, bench.settings.seed)),
        description,
    )
}

/// Returns the `sqlite3` arguments that create `table` and import `file` into it.
pub fn build_sqlite_import(table: &str, columns: &str, file: &Path) -> [String; 2] {
    let file = file.display().to_string().replace('\\', r"\\").replace('"', "\\\"");
    [
        format!("CREATE TABLE {table} ({columns})"),
        format!(".import --csv --skip 1 \"{file}\" {table}"),
    ]
}

/// Runs `statements` in an in-memory SQLite database, and prints the last one's rows as CSV.
pub fn build_sqlite_baseline(
    statements: impl IntoIterator<Item = String>,
    target: PerformanceTarget,
) -> BaselineRun {
    // Without a NULL marker, a row with a single NULL column would be a blank line.
    let options = ["-bail", "-csv", "-header", "-nullvalue", "\"\"", ":memory:"].map(String::from);
    BaselineRun {
        baseline: &SQLITE,
        arguments: options.into_iter().chain(statements).collect(),
        target,
    }
}

pub fn run_empty(bench: &CaseRunner) {
    let measurement = bench.measure_wall_time(
        "join of two empty tables",
        &build_join_job(workloads::build_join_job(0, 0, 0)),
    );
    bench.record(measurement.with_target(PerformanceTarget::AtMost(0.25)));
}

pub fn run_small(bench: &CaseRunner) {
    let (benchmark_job, description) = build_scaled_join(bench, CUSTOMER_COUNT, 1_000_000);
    let rows = bench.scale_count(CUSTOMER_COUNT) + bench.scale_count(1_000_000);
    let instructions_per_row =
        bench.count_instructions(&benchmark_job).get_instruction_count() / rows as f64;
    bench.record(
        Measurement::new(&description, instructions_per_row, MeasurementUnit::InstructionsPerRow)
            .with_target(PerformanceTarget::AtMost(480.0)),
    );

    let get_path = |table| benchmark_job.job.get_path(table);
    let imports =
        TABLES.map(|(table, columns)| build_sqlite_import(table, columns, get_path(table)));
    let sqlite = build_sqlite_baseline(
        imports.concat().into_iter().chain([JOIN_SQL.into()]),
        PerformanceTarget::Faster(2.0),
    );
    let tables = TABLES.map(|(table, columns)| {
        [table.into(), columns.into(), get_path(table).display().to_string()]
    });
    let arguments = [JOIN_SQL.into()].into_iter().chain(tables.concat()).collect();
    bench.compare_with_baselines(
        &description,
        &benchmark_job,
        &[
            sqlite,
            BaselineRun { baseline: &DERBY, arguments, target: PerformanceTarget::Faster(20.0) },
        ],
    );
}

pub fn run_large(bench: &CaseRunner) {
    let (benchmark_job, description) = build_scaled_join(bench, CUSTOMER_COUNT, 10_000_000);
    let views = TABLES.map(|(table, _)| {
        format!(
            "CREATE VIEW {table} AS FROM read_csv({});",
            quote_path(benchmark_job.job.get_path(table))
        )
    });
    let arguments = vec!["-csv".into(), "-c".into(), views.concat() + JOIN_SQL];
    bench.compare_with_baselines(
        &description,
        &benchmark_job,
        &[BaselineRun { baseline: &DUCKDB, arguments, target: PerformanceTarget::Within(4.0) }],
    );
}

pub fn run_serial(bench: &CaseRunner) {
    let supported_board = Qemu::default().has_board(Board::Ref405ep).unwrap().then_some(());
    let install_hint =
        "this QEMU has no ref405ep board: name one before version 10 in STRONGROOM_QEMU";
    let Some(()) = bench.require_dependency(supported_board, install_hint) else { return };
    scaling::record_instruction_scaling(
        bench,
        "payments joined, over the serial link",
        30_000,
        |rows| {
            build_join_job(workloads::build_join_job(rows.div_ceil(10), rows, bench.settings.seed))
                .with_options(&["--board=ref405ep"])
        },
    );
}
