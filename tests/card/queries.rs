//! SQL on the card: results against other engines, and the host's trace.

use crate::run_job;
use strongroom::CARD_IMAGES;
use strongroom_qemu::Board;
use strongroom_sdk::card::EmulatedCard;
use strongroom_tests::batch::{JobRunner, assert_no_failures};
use strongroom_tests::duckdb::DuckDb;
use strongroom_tests::is_full_run;
use strongroom_tests::job::CardTarget;
use strongroom_tests::random::RandomQueryBatch;
use strongroom_tests::sqllogictest;
use strongroom_tests::tpch::TpchDataset;
use strongroom_tests::trace_fixtures::{self, KEY_DISTRIBUTIONS};
use strongroom_tests::workloads::{self, JOIN_SQL, JoinSkew};

#[test]
fn tpch_results_match_duckdb() {
    let Some(duckdb) = DuckDb::find() else { return };
    let directory = tempfile::tempdir().unwrap();
    let tpch = TpchDataset::generate(directory.path(), 0.01);
    let run_output = run_job(&tpch.build_job(1..=22), &[]);
    for (expected, number) in tpch.compute_expected_results(&duckdb, 1..=22).iter().zip(1..) {
        assert_eq!(
            run_output.read_table(&format!("retailer/q{number}.csv")).find_difference(expected),
            None,
            "query {number}"
        );
    }
}

#[test]
fn in_memory_join_trace_is_independent_of_keys() {
    let traces = KEY_DISTRIBUTIONS.map(|distribution| {
        let job = trace_fixtures::build_job(distribution, 20_000).with_output(
            "o",
            "l",
            "SELECT l.id, r.note FROM l JOIN r USING (k)",
        );
        let run_output = run_job(&job, &["--trace=trace"]);
        assert_eq!(run_output.read_table("l/o.csv").rows.len(), 10_000);
        run_output.read_trace()
    });
    assert!(traces[0].lines().count() > 100 && traces.iter().all(|trace| *trace == traces[0]));
}

#[test]
fn spilling_join_is_correct_and_trace_is_independent_of_skew() {
    const ROWS: usize = 3_000_000;
    let Some(duckdb) = DuckDb::find() else { return };
    let mut skews = vec![JoinSkew::None, JoinSkew::Customers];
    if is_full_run() {
        skews.push(JoinSkew::Payments);
    }
    let traces = skews.into_iter().map(|skew| {
        let job = workloads::build_skewed_join_job(ROWS, ROWS, skew, 1);
        let run_output = run_job(&job, &["--trace=trace", "--count-instructions"]);
        let create_view = |table| {
            format!("CREATE VIEW {table} AS FROM read_csv('{}');", job.get_path(table).display())
        };
        let expected = duckdb.run_queries(
            &(create_view("customers") + &create_view("payments")),
            &[JOIN_SQL.into()],
        );
        assert_eq!(run_output.read_table("shop/segments.csv"), expected[0], "{skew:?}");
        assert!(
            run_output.get_statistic("link_bytes_out") > 16 * ROWS as u64
                && run_output.get_statistic("card_peak_bytes") < 64 << 20
        );
        assert!(
            run_output.get_statistic("card_instructions") <= 4000 * 2 * ROWS as u64,
            "{skew:?}"
        );
        run_output.read_trace()
    });
    let traces = Vec::from_iter(traces);
    assert!(traces.iter().all(|trace| *trace == traces[0]));
}

/// Passes `test` a runner that reuses one emulated card, whose heap is reset for each job.
fn with_card(test: impl FnOnce(JobRunner)) {
    let card = EmulatedCard::start(CARD_IMAGES, Board::Bamboo).unwrap();
    test(&|job| {
        job.run_on(&CardTarget { link: &*card.link, attestation: &card.attestation, workers: &[] })
    });
}

#[test]
fn a_sample_of_sqllogictest_passes() {
    let Some(scripts) = sqllogictest::load_scripts() else { return };
    with_card(|run| {
        scripts
            .into_iter()
            .for_each(|script| assert_no_failures(script.sample(100, 1).collect_failures(run)))
    });
}

#[test]
fn random_queries_agree_with_sqlite() {
    with_card(|run| {
        (0..5).for_each(|seed| {
            assert_no_failures(RandomQueryBatch::new(seed, 20, 5).collect_failures(run))
        })
    });
}

#[test]
fn deepest_plans_and_expressions_fit_the_stack() {
    let sum = format!("id{}", " + 0 * id".repeat(190));
    let joins: String = (0..60)
        .map(|index| format!(" JOIN (SELECT -{index} AS k) u{index} ON id > u{index}.k"))
        .collect();
    let steps = [
        (format!("SELECT id FROM @{joins} UNION ALL SELECT id FROM t WHERE id = 0"), 2),
        ("SELECT row_number() OVER (ORDER BY id) AS id FROM @".into(), 72),
        ("SELECT a.id FROM @ a FULL JOIN t ON a.id + 1 = t.id + 1".into(), 72),
    ];
    with_card(|run| {
        for (step, depth) in steps {
            let mut contract = format!(
                "name = 'deep'\nparties = ['a']\ntables.t = {{ from = ['a'], columns.id = 'int' }}\n\
                 [views]\nv0 = 'SELECT {sum} AS id FROM t'\n"
            );
            for index in 0..depth {
                contract +=
                    &format!("v{} = '{}'\n", index + 1, step.replace('@', &format!("v{index}")));
            }
            let sql = format!("SELECT {sum} AS id FROM v{depth}");
            let job = strongroom_tests::TestJob::new(contract).with_csv("t", "id\n1\n2\n3\n");
            let outcome = run(&job.with_output("o", "a", &sql)).unwrap();
            assert_eq!(outcome.get_table("o").to_lines(), ["1", "2", "3"]);
        }
    });
}
