//! Many queries over the same tables, in few jobs.

use crate::{JobOutcome, TestJob, TextTable};
use std::panic::{AssertUnwindSafe, catch_unwind};

/// Runs a job on a card.
pub type JobRunner<'a> = &'a dyn Fn(&TestJob) -> Result<JobOutcome, String>;

/// Small enough to keep a plan within its complexity limits.
const QUERIES_PER_JOB: usize = 50;

/// Runs each query as an output of `tables` for party `a`. A failing job is bisected to isolate the
/// failing queries.
pub fn run_queries(
    tables: &TestJob,
    queries: &[&str],
    run: JobRunner,
) -> Vec<Result<TextTable, String>> {
    if queries.len() > QUERIES_PER_JOB {
        return queries.chunks(QUERIES_PER_JOB).flat_map(|c| run_queries(tables, c, run)).collect();
    }
    let get_output_name = |index: usize| format!("q{index}");
    let add_output = |job: TestJob, (index, sql): (usize, &&str)| {
        job.with_output(&get_output_name(index), "a", sql)
    };
    let job = queries.iter().enumerate().fold(tables.clone(), add_output);
    match catch_unwind(AssertUnwindSafe(|| run(&job))).unwrap_or(Err("a panic".into())) {
        Ok(outcome) => (0..queries.len())
            .map(|index| Ok(outcome.get_table(&get_output_name(index)).clone()))
            .collect(),
        Err(error) if queries.len() < 2 => queries.iter().map(|_| Err(error.clone())).collect(),
        Err(_) => {
            let halves = queries.chunks(queries.len().div_ceil(2));
            halves.flat_map(|half| run_queries(tables, half, run)).collect()
        }
    }
}

/// Panics with the 12 shortest of `failures`, unless it is empty.
#[track_caller]
pub fn assert_no_failures(mut failures: Vec<String>) {
    let count = failures.len();
    failures.sort_by_key(String::len);
    failures.truncate(12);
    assert!(count == 0, "{count} queries failed, among them:\n\n{}", failures.join("\n\n"));
}
