//! Fixtures for end-to-end tests and benchmarks: jobs, workloads, a native card, and test oracles.

pub mod altered;
pub mod aml;
pub mod batch;
pub mod card;
pub mod contract_fixture;
pub mod databases;
pub mod datasets;
pub mod duckdb;
pub mod engine;
pub mod fault_injection;
pub mod job;
pub mod learning;
pub mod legacy;
pub mod native_host;
pub mod no_card;
pub mod party_session;
pub mod random;
mod run_output;
pub mod simulator;
pub mod sqlite;
pub mod sqllogictest;
pub mod table;
pub mod tpch;
pub mod trace_fixtures;
pub mod transactions;
pub mod workloads;
pub mod workspace;

pub use datasets::read_gzip;
pub use job::{JobOutcome, TestJob};
pub use run_output::CommandRun;
pub use table::TextTable;

use std::path::{Path, PathBuf};

const SAMPLING_INTERVAL: usize = 5;

pub fn get_repository_root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("this crate is in the repository")
}

/// Returns `../shared/data/{name}`, or skips the test if it is missing.
pub fn find_shared_dataset(name: &str) -> Option<PathBuf> {
    let directory = get_repository_root().join("../shared/data").join(name);
    if !directory.is_dir() {
        skip_test(&format!("../shared/data/{name} is absent"));
    }
    directory.is_dir().then_some(directory)
}

/// Whether this is a run of `scripts/test --full`, in which the long suites run all of their cases.
pub fn is_full_run() -> bool {
    std::env::var_os("STRONGROOM_FULL_TESTS").is_some()
}

/// Returns how many of a long suite's `full_count` seeds or cases to run: all of them in a full
/// run, and otherwise a fifth, rounded up.
pub fn get_sample_size(full_count: usize) -> usize {
    if is_full_run() { full_count } else { full_count.div_ceil(SAMPLING_INTERVAL) }
}

/// Whether the case at `case_index` of a long suite runs: always in a full run, and otherwise one
/// in five. Calls with consecutive values of `round` select different cases.
pub fn is_sampled(case_index: usize, round: usize) -> bool {
    is_full_run() || (case_index + round).is_multiple_of(SAMPLING_INTERVAL)
}

/// Reports that a test is skipped for `reason`. In CI, fails the test instead.
pub fn skip_test(reason: &str) {
    assert!(std::env::var("CI").as_deref() != Ok("true"), "{reason}");
    // Unlike `eprintln!`, this is not captured.
    std::io::Write::write_all(&mut std::io::stderr(), format!("skipped: {reason}\n").as_bytes())
        .unwrap();
}
