//! A contract's parameters, checks and release rules.

use crate::assert_fails;
use strongroom_host_driver::Options;
use strongroom_party::{Contract, compile, explain, explain_plan};
use strongroom_protocol::types::Value;
use strongroom_tests::TestJob;
use strongroom_tests::job::{CARD_MEMORY, memory_for_budget_kb, with_native_card};
use strongroom_tests::sqlite::SqliteOracle;

const BANKS: [&str; 3] = ["north", "south", "east"];

const CONTRACT: &str = r#"
name = "alerts"
parties = ["north", "south", "east"]
[tables.transfers]
from = ["north"]
columns = { id = "int", payer = "varchar(5)", payee = "varchar(6)", amount = "int", day = "date" }
"#;

/// Transfers on ten days. `bank` picks each end's bank from the transfer's number.
fn make_transfers(count: usize, mut bank: impl FnMut(usize) -> &'static str) -> String {
    let row = |id| {
        format!(
            "{id},{},{},{},2024-03-{:02}\n",
            bank(id),
            bank(id),
            id * 7919 % 100_003,
            1 + id % 10
        )
    };
    format!("id,payer,payee,amount,day\n{}", (0..count).map(row).collect::<String>())
}

fn make_random_transfers(count: usize) -> String {
    let mut rng = fastrand::Rng::with_seed(1);
    make_transfers(count, |_| ["north", "north", "south", "east", "west", ""][rng.usize(..6)])
}

fn make_routed_job(sql: &str) -> TestJob {
    let terms =
        "to = ['north', 'south', 'east']\nrelease = 'rows'\nonly_rows_of = ['payer', 'payee']";
    TestJob::new(format!("{CONTRACT}[outputs.o]\n{terms}\nsql = \"{sql}\"\n"))
}

#[test]
fn each_bank_gets_its_own_rows_ranked_among_themselves() {
    // SQLite runs each query for each bank, with that bank's condition in place of OWN.
    for (sql, count, memory) in [
        "SELECT * FROM transfers WHERE OWN ORDER BY id",
        "SELECT payer, payee, amount FROM transfers WHERE OWN ORDER BY amount DESC LIMIT 5 OFFSET 1",
        "SELECT payer, payee, id, rank() OVER (PARTITION BY day ORDER BY amount) FROM transfers WHERE OWN ORDER BY id",
        "SELECT * FROM (SELECT *, row_number() OVER (ORDER BY amount) AS n FROM transfers WHERE OWN) t WHERE n < 4 ORDER BY id",
        "SELECT payer, payee, SUM(amount) AS s FROM transfers WHERE OWN GROUP BY 1, 2 ORDER BY s DESC LIMIT 2",
        "SELECT payer, payee, id, cume_dist() OVER (ORDER BY amount) FROM transfers WHERE OWN ORDER BY id",
        // What is computed before the ranking still sees every bank's rows.
        "SELECT * FROM (SELECT *, SUM(amount) OVER (PARTITION BY day) FROM transfers) t WHERE OWN ORDER BY amount LIMIT 9",
        "SELECT * FROM (SELECT * FROM transfers WHERE OWN ORDER BY amount LIMIT 2) t UNION ALL SELECT * FROM transfers WHERE id < 9 AND OWN ORDER BY id",
        "SELECT payer, payee, id, s, rank() OVER (PARTITION BY day ORDER BY id) FROM (SELECT *, SUM(amount) OVER (PARTITION BY day ORDER BY id) AS s FROM transfers) t WHERE OWN ORDER BY id",
        "SELECT * FROM (SELECT r.* FROM (SELECT DISTINCT day FROM transfers) d LEFT JOIN (SELECT *, rank() OVER (ORDER BY amount) FROM transfers WHERE OWN) r USING (day)) t WHERE OWN ORDER BY id",
        "SELECT * FROM (SELECT r.* FROM (SELECT * FROM transfers WHERE OWN ORDER BY amount LIMIT 4) r FULL JOIN (SELECT id FROM transfers) u USING (id)) t WHERE OWN ORDER BY id",
        "WITH best AS (SELECT * FROM transfers WHERE OWN ORDER BY amount LIMIT 7) SELECT DISTINCT payer, payee FROM best ORDER BY 1 NULLS LAST, 2 NULLS LAST",
        "SELECT payer, payee, id FROM transfers t WHERE amount > (SELECT AVG(amount) FROM transfers WHERE day = t.day) AND id < 400 AND OWN ORDER BY id LIMIT 6",
        "SELECT payer, payee, id, ntile(3) OVER w, percent_rank() OVER w FROM transfers WHERE OWN WINDOW w AS (ORDER BY id) ORDER BY id",
        "SELECT * FROM (SELECT payer, payee, id, lag(amount, 1, 0) OVER (ORDER BY id) FROM transfers) t WHERE OWN ORDER BY id",
    ]
    .into_iter()
    .flat_map(|sql| [(sql, 300, CARD_MEMORY), (sql, 6000, memory_for_budget_kb(200))])
    {
        let csv = make_random_transfers(count);
        let sqlite = SqliteOracle::default();
        sqlite.load_table("transfers", "id int, payer text, payee text, amount int, day text", csv.as_bytes(), b',');
        let outcome = make_routed_job(&sql.replace("OWN", "true")).with_csv("transfers", &csv).run_native_with_memory(memory).unwrap();
        for (bank, outputs) in BANKS.iter().zip(&outcome.outputs) {
            let expected = sqlite.query(&sql.replace("OWN", &format!("'{bank}' IN (payer, payee)")));
            assert!(!expected.rows.is_empty());
            assert_eq!(outputs[0].1.find_difference(&expected), None, "{sql} for {bank} in {memory}");
        }
    }
}

#[test]
fn random_queries_give_no_bank_a_row_that_does_not_name_it() {
    // Each step keeps the same four columns. OWN marks a ranking.
    const STEPS: [&str; 9] = [
        "SELECT * FROM (IN) t WHERE id % 3 > 0",
        "SELECT DISTINCT payer, payee, id / 2 AS id, amount % 7 AS amount FROM (IN) t",
        "SELECT payer, payee, id / 9 AS id, SUM(amount) AS amount FROM (IN) t GROUP BY 1, 2, 3",
        "SELECT * FROM (IN) t UNION ALL SELECT payee, payer, id + 999, amount FROM transfers WHERE id < 20",
        "SELECT t.* FROM (IN) t JOIN transfers u ON u.id = t.id % 50 AND u.amount > 9000",
        "SELECT t.* FROM transfers u LEFT JOIN (IN) t ON u.id = t.id % 50",
        "SELECT * FROM (IN) t WHERE id NOT IN (SELECT id * 5 FROM transfers)",
        "SELECT * FROM (IN) t WHERE OWN ORDER BY amount, id, payer NULLS LAST, payee NULLS LAST LIMIT 30",
        "SELECT payer, payee, id, rank() OVER (ORDER BY amount) AS amount FROM (IN) t WHERE OWN",
    ];
    let csv = make_random_transfers(200);
    let sqlite = SqliteOracle::default();
    let mut rows = 0;
    let columns = "id int, payer text, payee text, amount int, day text";
    sqlite.load_table("transfers", columns, csv.as_bytes(), b',');
    for seed in 0..100 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut sql = String::from("SELECT payer, payee, id, amount FROM transfers");
        for _ in 0..rng.usize(1..5) {
            sql = STEPS[rng.usize(..STEPS.len())].replace("(IN)", &format!("({sql})"));
        }
        let job = make_routed_job(&sql.replace("OWN", "true")).with_csv("transfers", &csv);
        let outcome = job.run_native().unwrap_or_else(|error| panic!("{error}"));
        for (bank, outputs) in BANKS.iter().zip(&outcome.outputs) {
            let recipient_filter = format!("'{bank}' IN (payer, payee)");
            let expected = sqlite.query(
                &format!("SELECT * FROM ({sql}) WHERE OWN").replace("OWN", &recipient_filter),
            );
            rows += expected.rows.len();
            assert_eq!(
                outputs[0].1.clone().into_sorted().find_difference(&expected.into_sorted()),
                None,
                "{sql}"
            );
        }
    }
    assert!(rows > 5000, "{rows}");
}

#[test]
fn a_total_sees_every_row_even_in_the_window_of_a_ranking() {
    let total = "SUM(amount) OVER (PARTITION BY day ORDER BY id)";
    let column = |suffix: &str| {
        let job = make_routed_job(&format!(
            "SELECT id, payer, payee, {total} AS s{suffix} FROM transfers"
        ));
        job.with_csv("transfers", make_random_transfers(100))
            .run_native()
            .unwrap()
            .get_table("o")
            .get_column("s")
            .join(" ")
    };
    assert_eq!(column(", rank() OVER (PARTITION BY day ORDER BY id)"), column(""));
}

#[test]
fn trace_is_independent_of_recipient_row_counts() {
    for memory in [CARD_MEMORY, memory_for_budget_kb(200)] {
        let traces = BANKS.map(|busy| {
            let csv = make_transfers(9000, |id| if id < 8000 { busy } else { BANKS[id % 3] });
            make_routed_job("SELECT * FROM transfers")
                .with_csv("transfers", csv)
                .run_native_with_memory(memory)
                .unwrap()
                .trace
        });
        assert!(traces.iter().all(|trace| *trace == traces[0]));
        let sent = |party: &str| {
            traces[0]
                .lines()
                .filter(|line| line.starts_with(party) && line.ends_with("out 8240 tls"))
                .count()
        };
        assert!(sent("party1") > 40 && sent("party1") == sent("party2"));
    }
}

#[test]
fn the_card_itself_withholds_other_banks_rows() {
    // A plan that copies every row for every recipient, under a rule that says otherwise.
    let job = make_routed_job(
        "SELECT 'north' AS payer, 'south' AS payee, payer AS a, payee AS b FROM transfers",
    );
    let job = job.with_csv("transfers", make_random_transfers(200));
    let (outcome, result) = with_native_card(CARD_MEMORY, |card| {
        job.try_run_on(&card, Options::default(), |local_run| {
            for output in
                local_run.signers.iter_mut().map(|(_, signed)| &mut signed.plan.outputs[0])
            {
                output.routing.as_mut().unwrap().columns = output.query.columns[2..].into();
            }
        })
    });
    result.unwrap();
    let rows = &outcome.outputs[1][0].1.rows;
    assert!(
        (1..200).contains(&rows.len())
            && rows.iter().all(|row| row[2..].contains(&Some("south".into())))
    );
}

#[test]
fn invalid_routing_rule_is_rejected() {
    for (sql, cause) in [
        ("SELECT payer FROM transfers", "names `payee`, which the output lacks"),
        ("SELECT payer, id AS payee FROM transfers", "is int, and cannot hold a party's name"),
        (
            "SELECT *, SUM(id) OVER () FROM (SELECT * FROM transfers LIMIT 9) t",
            "compute that one first",
        ),
    ] {
        assert_fails(
            make_routed_job(sql).with_csv("transfers", make_random_transfers(1)).run_native(),
            cause,
        );
    }
}

const PARAMETERS: &str = r#"
[params]
day = { type = "date", min = 2024-03-01, max = "2024-12-31" }
bank = { type = "varchar(5)", among = ["north", "so'th"] }
"#;

fn make_parameterized_job(suffix: &str, values: &[&str]) -> TestJob {
    let sql = "SELECT COUNT(*) AS n, $bank AS bank FROM transfers WHERE day >= $day - 1 AND day <= $day AND payer <> $bank";
    let mut job =
        TestJob::new(format!("{CONTRACT}{suffix}\n{PARAMETERS}")).with_output("o", "south", sql);
    job.parameters = values.iter().map(|&value| value.into()).collect();
    job.with_csv("transfers", make_transfers(100, |id| BANKS[id % 2]))
}

#[test]
fn parameters_change_the_result_within_their_bounds() {
    let count = |values: &[&str]| {
        Ok(make_parameterized_job("", values).run_native()?.get_table("o").to_lines())
    };
    assert_eq!(count(&["day=2024-03-01", "bank=so'th"]), Ok(vec!["10,so'th".into()]));
    assert_eq!(count(&["bank=so'th", "day=2024-03-05"]), Ok(vec!["20,so'th".into()]));
    assert_eq!(count(&["bank=north", "day=2024-03-05"]), Ok(vec!["10,north".into()]));
    assert_fails(
        count(&["bank=north"]),
        "add --param day=VALUE, from '2024-03-01' to '2024-12-31'",
    );
    assert_fails(count(&["day=2025-01-01"]), "the contract says that it is from");
    assert_fails(count(&["bank=east"]), "one of 'north', 'so''th'");
    assert_fails(count(&["day=soon"]), "is not a value of type date");
    assert_fails(count(&["dya=1"]), "did you mean `day`?");
    assert_fails(
        make_parameterized_job("", &[]).with_output("p", "east", "SELECT $dya").run_native(),
        "did you mean `day`?",
    );
}

#[test]
fn card_requires_equal_in_bounds_parameters() {
    let job = make_parameterized_job("", &["day=2024-03-05", "bank=north"]);
    // 19,787 is 2024-03-05.
    for (days, agreed) in
        [([19_787; 3], true), ([19_787, 19_788, 19_787], false), ([19_700; 3], false)]
    {
        let (_, result) = with_native_card(CARD_MEMORY, |card| {
            job.try_run_on(&card, Options::default(), |local_run| {
                local_run
                    .parameters
                    .iter_mut()
                    .zip(days)
                    .for_each(|(values, day)| values[0] = Value::Int(day));
            })
        });
        if agreed {
            result.unwrap()
        } else {
            assert_fails(result, "parameters differ, or are out of the contract's bounds")
        }
    }
}

#[test]
fn a_failed_check_releases_nothing_and_changes_no_traffic() {
    let terms = "unique = 'id'\n[checks]\nfresh = 'SELECT MAX(day) >= $day FROM transfers'";
    let attempt = |day: &str, change: fn(String) -> String| {
        let job = make_parameterized_job(terms, &[day, "bank=north"])
            .with_csv("transfers", change(make_transfers(100, |_| "east")));
        with_native_card(CARD_MEMORY, |card| job.try_run_on(&card, Options::default(), |_| ()))
    };
    let (baseline, result) =
        attempt("day=2024-03-10", |csv| csv + ",,,,2024-03-01\n,,,,2024-03-02\n");
    result.unwrap();
    for ((outcome, result), cause) in [
        (attempt("day=2024-03-11", |csv| csv), "check `fresh`: it does not hold"),
        (
            attempt("day=2024-03-10", |csv| csv.lines().next().unwrap().into()),
            "check `fresh`: it does not hold",
        ),
        (
            attempt("day=2024-03-10", |csv| csv.replace("\n17,", "\n18,")),
            "check `transfers (id) is unique`: it does not hold",
        ),
    ] {
        assert_fails(result, cause);
        assert!(outcome.trace == baseline.trace && outcome.get_table("o").rows.is_empty());
    }
    assert_fails(
        make_parameterized_job("[checks]\nc = 'SELECT id FROM transfers'", &[]).run_native(),
        "one boolean column",
    );
}

#[test]
fn explanation_lists_parameters_checks_and_routing() {
    let contract = make_routed_job("SELECT * FROM transfers WHERE day = $day").contract.clone()
        + PARAMETERS
        + "[checks]\nsome = 'SELECT COUNT(*) > 0 FROM transfers'";
    let contract = Contract::parse(&contract).unwrap();
    let plan = compile(&contract).unwrap();
    let explanation = explain(&contract, &plan) + &explain_plan(&contract, &plan);
    for line in [
        "$day, a date: from '2024-03-01' to '2024-12-31'",
        "where day = $day",
        "check some:",
        "the rows of output o in which payer or payee is its own name:",
        "which check failed",
    ] {
        assert!(explanation.contains(line), "{line}\n{explanation}");
    }
}
