//! The traffic that the host observes depends only on rounded sizes.

use crate::assert_fails;
use strongroom_host_driver::Options;
use strongroom_tests::fault_injection::{
    FaultInjectingLink, FrameCorruption, FrameDirection, InjectedFault,
};
use strongroom_tests::job::{CARD_MEMORY, memory_for_budget_kb, with_native_card};
use strongroom_tests::sqlite::SqliteOracle;
use strongroom_tests::trace_fixtures::{self, KEY_DISTRIBUTIONS};
use strongroom_tests::{TestJob, is_sampled, job::CardTarget};

const ROWS: usize = 40_000;
const SMALL_MEMORY: usize = memory_for_budget_kb(400);

/// Each query's results and intermediate results have the same rounded sizes for every data
/// distribution.
const QUERIES: [&str; 9] = [
    "SELECT COUNT(*), SUM(l.v * r.v) FROM l JOIN r USING (k)",
    "SELECT l.id, r.id, l.note FROM l JOIN r USING (k)",
    "SELECT l.id, r.id, COUNT(*) FROM l JOIN r USING (k) GROUP BY 1, 2",
    "SELECT COUNT(*), COUNT(r.id) FROM l LEFT JOIN r USING (k)",
    "SELECT COUNT(*) FROM l WHERE EXISTS (SELECT * FROM r WHERE r.k = l.k)",
    "SELECT COUNT(*), MAX(n) FROM (SELECT k, MAX(note) AS n FROM l GROUP BY k) g",
    "SELECT k, id, note FROM r",
    "SELECT id, SUM(v) OVER (PARTITION BY k), rank() OVER (PARTITION BY k ORDER BY v) FROM l",
    "SELECT COUNT(*) FROM l JOIN r ON l.k = r.k JOIN l AS m ON m.id = r.id",
];

fn load_into_sqlite(job: &TestJob) -> SqliteOracle {
    let sqlite = SqliteOracle::default();
    for name in ["l", "r"] {
        sqlite.load_table(
            name,
            "k int, id int, v int, note text",
            &std::fs::read(job.get_path(name)).unwrap(),
            b',',
        );
        sqlite.0.execute_batch(&format!("CREATE INDEX by_{name} ON {name} (k)")).unwrap();
    }
    sqlite
}

/// Counts the engine's spills, excluding the reserved ids of the delivery manifests.
fn count_spills(trace: &str) -> usize {
    let mut spill_ids: Vec<u32> = trace
        .lines()
        .filter_map(|line| line.strip_prefix("spill")?.split(' ').next()?.parse().ok())
        .filter(|&spill| spill < u32::MAX - u32::from(u16::MAX))
        .collect();
    spill_ids.sort_unstable();
    spill_ids.dedup();
    spill_ids.len()
}

#[test]
fn traffic_is_independent_of_keys_order_overlap_and_skew() {
    let jobs = KEY_DISTRIBUTIONS.map(|shape| trace_fixtures::build_job(shape, ROWS));
    let references = jobs.each_ref().map(load_into_sqlite);
    let cases = QUERIES.into_iter().flat_map(|sql| [(sql, CARD_MEMORY), (sql, SMALL_MEMORY)]);
    for (round, (sql, memory)) in cases.enumerate() {
        let mut expected_trace = None;
        let distributions = KEY_DISTRIBUTIONS.iter().zip(&jobs).zip(&references).enumerate();
        // The first distribution gives the expected trace.
        for (_, ((shape, job), sqlite)) in
            distributions.filter(|&(index, _)| index == 0 || is_sampled(index, round))
        {
            let outcome =
                job.clone().with_output("o", "l", sql).run_native_with_memory(memory).unwrap();
            let difference = outcome
                .get_table("o")
                .clone()
                .into_sorted()
                .find_difference(&sqlite.query(sql).into_sorted());
            assert_eq!(difference, None, "{sql} on {shape} in {memory}");
            // The output always takes one spill.
            assert_eq!(count_spills(&outcome.trace) > 1, memory == SMALL_MEMORY, "{sql}");
            assert!(
                *expected_trace.get_or_insert(outcome.trace.clone()) == outcome.trace,
                "{sql} on {shape} in {memory}"
            );
        }
    }
}

#[test]
fn a_different_size_does_change_the_traffic() {
    let [small, large] = [ROWS, 2 * ROWS].map(|rows| {
        trace_fixtures::build_job("sorted", rows)
            .with_output("o", "l", QUERIES[0])
            .run_native()
            .unwrap()
    });
    assert!(small.trace != large.trace);
}

#[test]
fn an_error_in_the_data_changes_no_traffic_and_releases_no_row() {
    // The first fails in the card, and the second where an owner filters its own rows.
    for sql in [
        "SELECT l.id, 1 / (l.id + r.id - X) FROM l JOIN r USING (k)",
        "SELECT id FROM l WHERE 1 / (id - X) < 5",
    ] {
        for memory in [CARD_MEMORY, SMALL_MEMORY] {
            let [(succeeded, expected_success), (failed, expected_failure)] =
                ["(0 - 1)", "(0 + 10)"].map(|x| {
                    let job = trace_fixtures::build_job("sorted", ROWS).with_output(
                        "o",
                        "l",
                        &sql.replace('X', x),
                    );
                    with_native_card(memory, |card| {
                        job.try_run_on(&card, Options::default(), |_| ())
                    })
                });
            expected_success.unwrap();
            assert_fails(expected_failure, "a division by zero");
            assert!(succeeded.trace == failed.trace && failed.get_table("o").rows.is_empty());
        }
    }
}

#[test]
fn altered_or_reordered_spill_page_is_rejected() {
    let job = trace_fixtures::build_job("shuffled", ROWS).with_output("o", "l", QUERIES[0]);
    let trace = job.run_native_with_memory(SMALL_MEMORY).unwrap().trace;
    let bodies = trace.lines().filter(|line| line.contains(" in 8240 "));
    let spilled: Vec<usize> = bodies
        .enumerate()
        .filter(|(_, line)| line.starts_with("spill"))
        .map(|(frame, _)| frame)
        .collect();
    let mut rng = fastrand::Rng::with_seed(5);
    for corruption in FrameCorruption::ALL.into_iter().cycle().take(12) {
        let injected_fault = InjectedFault {
            direction: FrameDirection::ToCard,
            frame_index: spilled[rng.usize(..spilled.len())],
            corruption,
            byte_index: rng.usize(..),
        };
        let result = with_native_card(SMALL_MEMORY, |card| {
            job.run_on(&CardTarget {
                link: &FaultInjectingLink::new(card.link, Some(injected_fault)),
                ..card
            })
        });
        assert_fails(result.map(drop), "came back from the host's storage altered or out of place");
    }
}

#[test]
fn window_frame_overflow_is_a_data_error_with_unchanged_traffic() {
    let sql = |span| {
        format!(
            "SELECT MAX(n) AS n FROM (SELECT COUNT(*) OVER (ORDER BY id RANGE {span} PRECEDING) AS n FROM l) w"
        )
    };
    let [(succeeded, expected_success), (failed, expected_failure)] =
        [10_000, 30_000].map(|span| {
            let job = trace_fixtures::build_job("sorted", ROWS).with_output("o", "l", &sql(span));
            with_native_card(SMALL_MEMORY, |card| job.try_run_on(&card, Options::default(), |_| ()))
        });
    expected_success.unwrap();
    assert_eq!(succeeded.get_table("o").get_number("n"), 10_001.0);
    assert_fails(expected_failure, "spans more values than the card can hold");
    assert!(succeeded.trace == failed.trace);
}

#[test]
fn band_join_traffic_is_independent_of_key_skew() {
    for query in [
        "SELECT COUNT(*), SUM(r.v) FROM l JOIN r ON l.k = r.k AND r.id BETWEEN l.id - 1 AND l.id + 2",
        "SELECT COUNT(*), SUM(r.v) FROM l LEFT JOIN r ON l.k = r.k AND l.id > r.id AND l.id < r.id + 9",
        "SELECT COUNT(*), SUM(v) FROM l WHERE NOT EXISTS (SELECT * FROM r WHERE l.k = r.k AND r.id - l.id BETWEEN 5 AND 7)",
        "SELECT COUNT(*), SUM(r.v) FROM l JOIN r ON l.k = r.k AND abs(l.id - r.id) < 3",
    ] {
        let traces = [1, 1000].map(|keys| {
            let csv: String = (0..ROWS)
                .map(|id| format!("{},{},{},\n", id % keys, id * 7919 % ROWS, id % 100))
                .collect();
            let csv = format!("k,id,v,note\n{csv}");
            let job = trace_fixtures::build_job("sorted", 200)
                .with_csv("l", &csv)
                .with_csv("r", &csv)
                .with_output("o", "l", query);
            let sqlite = load_into_sqlite(&job);
            sqlite
                .0
                .execute_batch("DROP INDEX by_l; DROP INDEX by_r; CREATE INDEX by_id ON r (k, id)")
                .unwrap();
            let bounded_query =
                query.replace("l.k = r.k", "l.k = r.k AND r.id BETWEEN l.id - 20 AND l.id + 20");
            let outcomes = [CARD_MEMORY, SMALL_MEMORY]
                .map(|memory| job.run_native_with_memory(memory).unwrap());
            outcomes.iter().for_each(|outcome| {
                assert_eq!(
                    outcome.get_table("o").find_difference(&sqlite.query(&bounded_query)),
                    None,
                    "{query}"
                )
            });
            outcomes.map(|outcome| outcome.trace)
        });
        assert!(traces[0] == traces[1] && count_spills(&traces[0][1]) > 1, "{query}");
    }
}

#[test]
fn time_band_join_is_correct_at_calendar_limits() {
    let table = |name| {
        format!("tables.{name} = {{ from = ['a'], columns = {{ d = 'date', t = 'timestamp' }} }}\n")
    };
    let csv = "d,t\n0001-01-01,0001-01-01 00:00\n2024-02-28,2024-02-28 23:30\n2024-03-01,2024-02-29 00:30\n9999-12-31,9999-12-31 23:59\n,\n";
    let job = TestJob::new(format!("name = 'n'\nparties = ['a']\n{}{}", table("x"), table("y")))
        .with_csv("x", csv)
        .with_csv("y", csv);
    for (on, pairs) in [
        ("y.d - x.d BETWEEN 0 AND 2", 5.0),
        ("y.d - x.d > 0 AND 2 > y.d - x.d", 0.0),
        ("abs(x.d - y.d) <= 2", 6.0),
        ("y.t - x.t BETWEEN INTERVAL '1 second' AND INTERVAL '1 hour'", 1.0),
        ("y.t - x.t < INTERVAL '1 hour' AND y.t >= x.t", 4.0),
    ] {
        let job = job.clone().with_output(
            "o",
            "a",
            &format!("SELECT COUNT(*) AS n FROM x JOIN y ON {on}"),
        );
        for memory in [CARD_MEMORY, strongroom_tests::job::NO_MEMORY] {
            assert_eq!(
                job.run_native_with_memory(memory).unwrap().get_table("o").get_number("n"),
                pairs,
                "{on}"
            );
        }
    }
}
