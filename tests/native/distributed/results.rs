//! Query results do not depend on the number of cards.

use super::{count_input_bytes, count_stages, with_key_limits};
use crate::assert_fails;
use strongroom_tests::batch::assert_no_failures;
use strongroom_tests::duckdb::DuckDb;
use strongroom_tests::job::{CARD_MEMORY, memory_for_budget_kb};
use strongroom_tests::random::RandomQueryBatch;
use strongroom_tests::sqlite::SqliteOracle;
use strongroom_tests::tpch::TpchDataset;
use strongroom_tests::{TestJob, get_sample_size, is_sampled, trace_fixtures};

#[test]
fn tpch_equals_duckdb_on_2_3_and_8_cards() {
    let Some(duckdb) = DuckDb::find() else { return };
    let directory = tempfile::tempdir().unwrap();
    let tpch = TpchDataset::generate(directory.path(), 0.01);
    let expected_tables = tpch.compute_expected_results(&duckdb, 1..=22);
    let job = tpch.build_job(1..=22);
    let mut unlimited = job.clone();
    unlimited.contract = job.contract.replace("max_rows_per_key", "# ");
    for (job, card_count, memory) in [
        (&job, 2, CARD_MEMORY),
        (&job, 3, memory_for_budget_kb(1500)),
        (&job, 8, CARD_MEMORY),
        (&unlimited, 3, CARD_MEMORY),
    ] {
        let outcome =
            job.clone().with_card_count(card_count).run_native_with_memory(memory).unwrap();
        assert!(count_stages(&outcome.trace) >= 22);
        for (expected, number) in expected_tables.iter().zip(1..) {
            assert_eq!(
                outcome.get_table(&format!("q{number}")).find_difference(expected),
                None,
                "query {number} on {card_count}"
            );
        }
    }
}

/// Even seeds declare key limits, so that inputs are hash-partitioned. The tables are too small to
/// overflow a partition.
#[test]
fn random_queries_agree_with_sqlite() {
    let rounds = std::env::var("SQL_ROUNDS")
        .map_or(get_sample_size(12) as u64, |rounds| rounds.parse().unwrap());
    for seed in 0..rounds {
        let run = |job: &TestJob| {
            let mut job = job.clone().with_card_count(2 + (seed % 3) as u8);
            if seed % 2 == 0 {
                job.contract = job.contract.replace(
                    "\ncolumns =",
                    "\nmax_rows_per_key = { k = 1, n = 1, s = 1 }\ncolumns =",
                );
            }
            job.run_native()
        };
        assert_no_failures(RandomQueryBatch::new(1000 + seed, 20, 6).collect_failures(&run));
    }
}

const ROWS: usize = 60_000;

fn build_unique_key_job(shape: &str) -> TestJob {
    let job = with_key_limits(trace_fixtures::build_job(shape, ROWS), "l", "k = 1, id = 1");
    with_key_limits(job, "r", "k = 1, id = 1")
}

/// In half of the rows `id` equals `k`, so a shuffle on one that reused the seed of the other would
/// overflow.
#[test]
fn rows_are_shuffled_between_joins_aggregates_and_windows() {
    let job = build_unique_key_job("shuffled");
    let sqlite = SqliteOracle::default();
    for name in ["l", "r"] {
        sqlite.load_table(
            name,
            "k int, id int, v int, note text",
            &std::fs::read(job.get_path(name)).unwrap(),
            b',',
        );
    }
    // Without an index, SQLite's FULL JOIN compares every pair of rows.
    sqlite.0.execute_batch("CREATE INDEX r_k ON r (k)").unwrap();
    let queries = [
        "SELECT COUNT(*), SUM(l.v * m.v), MAX(l.note || m.note) FROM l JOIN r ON l.k = r.k JOIN l AS m ON m.id = r.id",
        "SELECT COUNT(*), SUM(n), MAX(t) FROM (SELECT id / 2, COUNT(*) AS n, SUM(v) AS t FROM l GROUP BY 1) g",
        "SELECT SUM(n), MAX(t) FROM (SELECT id % 30000, note, COUNT(*) AS n, SUM(v) AS t FROM l GROUP BY 1, 2) g",
        "SELECT SUM(n) FROM (SELECT SUM(l.v) OVER (PARTITION BY r.id) AS n FROM l JOIN r USING (k)) w",
        "SELECT COUNT(*), SUM(a.v * b.v) FROM (SELECT r.id, l.v FROM l JOIN r USING (k)) a LEFT JOIN (SELECT l.id, r.v FROM l JOIN r USING (k)) b USING (id)",
        "SELECT COUNT(l.id), COUNT(r.id), COUNT(*) FROM l FULL JOIN r USING (k)",
        "SELECT l.id, r.id, l.note FROM l JOIN r USING (k)",
    ];
    for (index, sql) in queries.into_iter().enumerate() {
        let spilling_memory = is_sampled(index, 0).then_some(memory_for_budget_kb(400));
        for memory in [CARD_MEMORY].into_iter().chain(spilling_memory) {
            let outcome = job
                .clone()
                .with_output("o", "l", sql)
                .with_card_count(8)
                .run_native_with_memory(memory)
                .unwrap();
            assert_eq!(
                outcome
                    .get_table("o")
                    .clone()
                    .into_sorted()
                    .find_difference(&sqlite.query(sql).into_sorted()),
                None,
                "{sql}"
            );
            // Only a shuffle makes a stage read the output of an earlier stage.
            let needs_shuffle = !sql.contains("FULL") && !sql.starts_with("SELECT l.id");
            assert!(
                !needs_shuffle || memory < CARD_MEMORY || count_stages(&outcome.trace) > 1,
                "{sql}"
            );
        }
    }
}

#[test]
fn each_card_reads_only_its_partition_of_a_join_on_a_bounded_key() {
    let job =
        |job: TestJob| job.with_output("o", "l", "SELECT SUM(l.v * r.v) FROM l JOIN r USING (k)");
    let rows = 400_000;
    let single_card = job(trace_fixtures::build_job("shuffled", rows)).run_native().unwrap();
    let limits = with_key_limits(
        with_key_limits(trace_fixtures::build_job("shuffled", rows), "l", "k = 1"),
        "r",
        "k = 1",
    );
    let distributed = job(limits).with_card_count(4).run_native().unwrap();
    assert_eq!(distributed.get_table("o"), single_card.get_table("o"));
    let total_bytes = count_input_bytes(&single_card.trace)[0];
    let bytes_per_card = count_input_bytes(&distributed.trace);
    assert!(
        bytes_per_card.len() == 4 && bytes_per_card.iter().all(|&bytes| bytes < total_bytes / 3),
        "{bytes_per_card:?} of {total_bytes}"
    );
}

#[test]
fn key_exceeding_max_rows_per_key_fails_the_job() {
    let job = build_unique_key_job("left skew").with_output(
        "o",
        "l",
        "SELECT COUNT(*) FROM l JOIN r USING (k)",
    );
    assert_fails(
        job.with_card_count(4).run_native(),
        "more rows than its table's `max_rows_per_key`",
    );
}
