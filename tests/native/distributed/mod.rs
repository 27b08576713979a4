//! Distributed execution of one job on several cards.

mod forests;
mod results;
mod traffic;
mod trust;

use strongroom_tests::TestJob;

/// Declares `limits` as the `max_rows_per_key` of `table`.
fn with_key_limits(mut job: TestJob, table: &str, limits: &str) -> TestJob {
    let start = format!("tables.{table} = {{ ");
    assert!(job.contract.contains(&start));
    job.contract =
        job.contract.replace(&start, &format!("{start}max_rows_per_key = {{ {limits} }}, "));
    job
}

/// Returns the bytes that each card received, starting with the coordinator.
fn count_input_bytes(trace: &str) -> Vec<u64> {
    let mut bytes = vec![0; 64];
    for line in trace.lines() {
        let (card, line) = line
            .split_once(':')
            .map_or((0, line), |(card, line)| (card[4..].parse().unwrap(), line));
        if let [_, "in", length, ..] = line.split(' ').collect::<Vec<_>>()[..] {
            bytes[card] += length.parse::<u64>().unwrap();
        }
    }
    bytes.retain(|&bytes| bytes > 0);
    bytes
}

fn count_stages(trace: &str) -> usize {
    trace.lines().filter(|line| line.contains(" post ")).count()
}
