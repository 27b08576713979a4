//! The traffic of a distributed job depends only on rounded sizes.

use super::with_key_limits;
use strongroom_host_driver::Options;
use strongroom_tests::card::NativeCard;
use strongroom_tests::job::{CARD_MEMORY, memory_for_budget_kb, with_native_cards};
use strongroom_tests::trace_fixtures::{self, KEY_DISTRIBUTIONS};
use strongroom_tests::{TestJob, is_sampled};

const ROWS: usize = 40_000;

/// Each query's results have the same rounded sizes for every data distribution.
const QUERIES: [&str; 4] = [
    "SELECT COUNT(*), SUM(l.v * r.v) FROM l JOIN r USING (k)",
    "SELECT l.id, r.id, l.note FROM l JOIN r USING (k)",
    "SELECT COUNT(*) FROM l WHERE EXISTS (SELECT * FROM r WHERE r.k = l.k)",
    "SELECT COUNT(*), MAX(n) FROM (SELECT id + v * 100000, MAX(note) AS n FROM l GROUP BY 1) g",
];

/// The trace, and whether the job succeeded.
fn record_trace(job: &TestJob, memory: usize) -> (String, bool) {
    let workers = &mut [1, 2].map(NativeCard::new_worker);
    let (outcome, result) = with_native_cards(memory, workers, &mut |card| {
        job.try_run_on(&card, Options::default(), |_| ())
    });
    (outcome.trace, result.is_ok())
}

#[test]
fn traces_are_independent_of_keys_order_and_skew() {
    let jobs = KEY_DISTRIBUTIONS.map(|shape| trace_fixtures::build_job(shape, ROWS));
    let cases =
        QUERIES.into_iter().flat_map(|sql| [(sql, CARD_MEMORY), (sql, memory_for_budget_kb(400))]);
    for (round, (sql, memory)) in cases.enumerate() {
        let record =
            |index: usize| record_trace(&jobs[index].clone().with_output("o", "l", sql), memory);
        let expected = record(0);
        assert!(expected.1 && expected.0.contains("card2:"));
        for index in (1..jobs.len()).filter(|&index| is_sampled(index, round)) {
            assert!(record(index) == expected, "{sql} on {} in {memory}", KEY_DISTRIBUTIONS[index]);
        }
    }
}

#[test]
fn partition_sizes_are_independent_of_key_limit_violations() {
    for memory in [CARD_MEMORY, memory_for_budget_kb(400)] {
        let traces = KEY_DISTRIBUTIONS.map(|shape| {
            let job = with_key_limits(
                with_key_limits(trace_fixtures::build_job(shape, ROWS), "l", "k = 10"),
                "r",
                "k = 10",
            );
            record_trace(&job.with_output("o", "l", QUERIES[0]), memory)
        });
        for (shape, (trace, succeeded)) in KEY_DISTRIBUTIONS.iter().zip(&traces) {
            assert_eq!(*succeeded, !shape.contains("skew"), "{shape}");
            assert!(*trace == traces[0].0, "{shape} in {memory}");
        }
    }
}

#[test]
fn trace_is_independent_of_training_errors() {
    let job = |min_cost: i32| {
        let rows: String =
            (0..60_000).map(|row| format!("{row},{},{}\n", row % 7 == 0, min_cost + row)).collect();
        let contract = "name = 'n'\nparties = ['a']\n\
            tables.t = { from = ['a'], columns = { x = 'int', bad = 'boolean', cost = 'int' } }\n\
            models.m = { kind = 'costing', train = 'SELECT * FROM t', label = 'bad', cost = 'cost', rounds = 6 }";
        TestJob::new(contract).with_csv("t", format!("x,bad,cost\n{rows}")).with_output(
            "o",
            "a",
            "SELECT SUM(score) FROM predict(m, t)",
        )
    };
    let [succeeded, failed] =
        [1, -1].map(|min_cost| record_trace(&job(min_cost), memory_for_budget_kb(2000)));
    assert!(succeeded.1 && !failed.1 && succeeded.0 == failed.0);
}
