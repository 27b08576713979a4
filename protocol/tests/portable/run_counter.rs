//! The total and daily run limits.

use strongroom_protocol::agreement::{DAY_SECONDS, MaxRuns};
use strongroom_protocol::link::JobError;
use strongroom_protocol::message::{decode, encode};
use strongroom_protocol::run_counter::RunCounter;

#[test]
fn total_limit_never_resets_and_an_error_leaves_the_counter_unchanged() {
    let mut counter = RunCounter::default();
    assert_eq!(counter.consume_run(MaxRuns::Total(2), 0), Ok(1));
    assert_eq!(counter.consume_run(MaxRuns::Total(2), DAY_SECONDS), Ok(2));
    let expected = counter;
    let result = counter.consume_run(MaxRuns::Total(2), 9 * DAY_SECONDS);
    assert_eq!(result, Err(JobError::RunLimitReached));
    assert_eq!(counter, expected);
}

#[test]
fn daily_limit_resets_at_midnight_but_not_on_clock_rollback() {
    let mut counter = RunCounter::default();
    let midnight = 10 * DAY_SECONDS;
    let exhausted = Err(JobError::DailyRunLimitReached);
    for (now, expected) in [
        (midnight - 2, Ok(1)),
        (midnight - 2, Ok(2)),
        (midnight - 1, exhausted),
        (midnight, Ok(3)),
        (midnight - 1, Ok(4)),
        (0, exhausted),
        (midnight, exhausted),
        (midnight + DAY_SECONDS, Ok(5)),
    ] {
        assert_eq!(counter.consume_run(MaxRuns::PerDay(2), now), expected, "now = {now}");
    }
}

#[test]
fn run_number_never_repeats_at_the_integer_limit() {
    let mut counter: RunCounter = decode(&encode(&(u32::MAX - 1, 0_i64, 0_u32))).unwrap();
    assert_eq!(counter.consume_run(MaxRuns::PerDay(9), 0), Ok(u32::MAX));
    assert_eq!(counter.consume_run(MaxRuns::PerDay(9), 0), Err(JobError::RunLimitReached));
}

#[test]
fn encoding_is_run_count_then_day_then_daily_count() {
    let mut counter = RunCounter::default();
    counter.consume_run(MaxRuns::Total(9), 0).unwrap();
    counter.consume_run(MaxRuns::Total(9), 7 * DAY_SECONDS).unwrap();
    assert_eq!(encode(&counter), encode(&(2_u32, 7_i64, 1_u32)));
}
