//! The intersection of two parties' ids, compared with a private set intersection library.

use crate::baseline::SPU;
use crate::measurement::PerformanceTarget;
use crate::runner::{BaselineRun, BenchmarkJob, CaseRunner, format_count};
use strongroom_tests::{TextTable, workloads};

pub fn run_intersection(bench: &CaseRunner) {
    let rows = bench.scale_count(1_000_000);
    let (job, expected_ids) = workloads::build_intersection_job(rows, bench.settings.seed);
    let arguments =
        ["ours", "theirs"].map(|table| job.get_path(table).display().to_string()).into();
    let is_correct = move |result: &TextTable| {
        let mut ids =
            Vec::from_iter(result.get_column("id").iter().map(|id| id.parse::<u64>().unwrap()));
        ids.sort_unstable();
        ids == expected_ids
    };
    let benchmark_job = BenchmarkJob::new(job, "a/common", move |actual, baseline_result| {
        assert!(is_correct(actual), "Strongroom's result is wrong");
        assert!(baseline_result.is_none_or(&is_correct), "the baseline's result is wrong");
        format!("{} in common", format_count(actual.rows.len()))
    });
    let description = format!("private intersection of {0} and {0} ids", format_count(rows));
    bench.compare_with_baselines(
        &description,
        &benchmark_job,
        &[BaselineRun { baseline: &SPU, arguments, target: PerformanceTarget::Faster(4.0) }],
    );
}
