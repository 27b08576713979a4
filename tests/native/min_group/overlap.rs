//! No row may count in two groups.

use super::{compile_job, create_pay_job, create_shop_job, query_pay};
use crate::assert_fails;
use strongroom_host_driver::Options;
use strongroom_protocol::logical_plan::Operator;
use strongroom_tests::TestJob;
use strongroom_tests::job::{CARD_MEMORY, NO_MEMORY, with_native_card};
use strongroom_tests::sqlite::SqliteOracle;

const OVERLAP_ERROR: &str = "a repeated join key puts one row into two groups";
const PAYER: &str = "payments.customer_id";
const CUSTOMER: &str = "customers.id";
const BY_SEGMENT: &str = "SELECT segment, SUM(amount) FROM paid GROUP BY 1";

#[test]
fn queries_that_duplicate_rows_by_construction_are_rejected() {
    let union = "a UNION that reads table `pay` twice";
    let constants = "a cross join with constants";
    for (sql, cause) in [
        (
            "SELECT stage, SUM(amount) FROM (SELECT 1 AS stage, * FROM pay UNION ALL SELECT 2, * FROM pay WHERE id > 1) t GROUP BY 1",
            union,
        ),
        (
            "SELECT stage, COUNT(*) FROM (SELECT 1 AS stage, id FROM pay UNION SELECT 2, id FROM pay WHERE id > 1) t GROUP BY 1",
            union,
        ),
        (
            "SELECT SUM(amount) FROM (SELECT * FROM pay UNION ALL SELECT * FROM pay WHERE id = 1) t",
            union,
        ),
        ("SELECT n, SUM(amount) FROM pay CROSS JOIN (VALUES (0), (1)) v (n) GROUP BY n", constants),
        (
            "SELECT n, SUM(amount) FROM pay, (VALUES (0), (1)) v (n) WHERE id > n GROUP BY n",
            constants,
        ),
        (
            "SELECT n, SUM(amount) FROM (VALUES (0), (1)) v (n) LEFT JOIN pay ON id > n GROUP BY n",
            constants,
        ),
        (
            "SELECT SUM(amount) FROM pay, (SELECT 0 AS n UNION ALL SELECT 1) v WHERE n = 0 OR id = 1",
            constants,
        ),
        (
            "SELECT n, SUM(s) FROM (SELECT id, n, SUM(amount) AS s FROM pay, (VALUES (0), (1)) v (n) GROUP BY 1, 2) t GROUP BY n",
            constants,
        ),
        (
            "SELECT team, SUM(amount) FROM pay GROUP BY GROUPING SETS ((team), ())",
            "several groupings",
        ),
        (
            "SELECT team, SUM(s) FROM (SELECT id, team, SUM(amount) AS s FROM pay GROUP BY id, ROLLUP (team)) t GROUP BY 1",
            "`min_group` cannot protect",
        ),
        (
            "SELECT q.amount, COUNT(*) FROM pay p, pay q GROUP BY 1",
            "a join that reads table `pay` twice",
        ),
    ] {
        let result = compile_job(&create_pay_job("'c'", sql)).map(|_| sql);
        assert_fails(result.clone(), cause);
        assert_fails(result, "privacy_unit = \"id\"");
    }
}

#[test]
fn queries_that_only_resemble_duplication_are_accepted() {
    for (sql, expected) in [
        (
            "SELECT n, SUM(amount) FROM pay JOIN (VALUES ('big', 1), ('mix', 1)) v (team, n) USING (team) GROUP BY n",
            "1,245",
        ),
        ("SELECT n, SUM(amount) FROM pay, (VALUES (7)) v (n) GROUP BY n", "7,270"),
        (
            "SELECT team, SUM(amount) FROM pay WHERE id IN (SELECT id FROM list UNION ALL SELECT id + 1 FROM list) GROUP BY 1",
            "big,210",
        ),
        (
            "SELECT team, SUM(amount) FROM pay p WHERE id < 10 AND amount = (SELECT MAX(amount) FROM pay q WHERE q.id = p.id) GROUP BY 1",
            "big,210",
        ),
    ] {
        assert_eq!(query_pay(sql), [expected], "{sql}");
    }
}

#[test]
fn two_outputs_to_one_party_about_the_same_subjects_are_rejected() {
    for of in [CUSTOMER, PAYER] {
        let run_with_second_output = |to: &str| {
            let mut job = create_shop_job(of, "SELECT SUM(amount) FROM paid", "");
            job.contract += &format!(
                "[outputs.p]\nto = [{to}]\nrelease = {{ min_group = 3, of = '{PAYER}' }}\n\
                 sql = 'SELECT SUM(amount) FROM payments WHERE amount < 1000'"
            );
            job.run_native()
        };
        let cause = "`regulator` could subtract output `p` from `o`";
        assert_fails(run_with_second_output("'shop', 'regulator'"), cause);
        assert_eq!(run_with_second_output("'shop'").unwrap().get_table("p").to_lines(), ["313"]);
    }
}

#[test]
fn a_repeated_join_key_fails_only_if_it_puts_a_row_into_two_groups() {
    for (sql, expected) in [
        (BY_SEGMENT, "1,313"),
        ("SELECT segment, COUNT(*) FROM paid GROUP BY 1", "1,5"),
        (
            "SELECT segment, SUM(amount) FROM customers LEFT JOIN payments ON customer_id = id GROUP BY 1",
            "1,313",
        ),
        (
            "SELECT segment, SUM(amount) FROM payments LEFT JOIN customers ON customer_id = id GROUP BY 1",
            "1,313",
        ),
        (
            "SELECT segment, SUM(amount) FROM customers FULL JOIN payments ON customer_id = id::bigint GROUP BY 1",
            "1,313",
        ),
        (
            "SELECT tag, SUM(amount) FROM payments, tags t, customers c WHERE customer_id = id AND t.segment = c.segment GROUP BY 1",
            "7,313",
        ),
        (
            "SELECT segment, COUNT(*) FROM customers WHERE id IN (SELECT customer_id FROM payments) GROUP BY 1",
            "1,3",
        ),
        (
            "SELECT segment, SUM((SELECT SUM(amount) FROM payments WHERE customer_id = id)) FROM customers GROUP BY 1",
            "1,313",
        ),
        (
            "SELECT segment, SUM(amount) FROM (SELECT DISTINCT segment, customer_id, amount FROM paid) t GROUP BY 1",
            "1,313",
        ),
        (
            "SELECT segment, SUM(s) FROM (SELECT id, segment, current, SUM(amount) AS s FROM paid GROUP BY 1, 2, 3) t GROUP BY 1",
            "1,313",
        ),
        (
            "SELECT tag, SUM(s) FROM (SELECT id, segment, SUM(amount) AS s FROM paid GROUP BY 1, 2) t JOIN tags USING (segment) GROUP BY 1",
            "7,313",
        ),
    ] {
        for memory in [CARD_MEMORY, NO_MEMORY] {
            let run = |extra_customers| {
                create_shop_job(PAYER, sql, extra_customers).run_native_with_memory(memory)
            };
            // Customer 9 has no payments, and customer 4 is twice in one segment.
            let outcome =
                run("9,1,1\n9,2,1\n4,2,0\n").unwrap_or_else(|error| panic!("{sql}: {error}"));
            assert_eq!(outcome.get_table("o").to_lines(), [expected], "{sql}");
            for second_segment in ["2,2,1\n", "4,1,1\n"] {
                assert_fails(run(second_segment).map(|_| sql), OVERLAP_ERROR);
            }
        }
    }
    // NULL is a group too.
    assert_fails(create_shop_job(PAYER, BY_SEGMENT, "2,,1\n").run_native(), OVERLAP_ERROR);
}

#[test]
fn several_cards_make_the_same_check() {
    let run = |extra_customers| {
        create_shop_job(PAYER, BY_SEGMENT, extra_customers).with_card_count(3).run_native()
    };
    assert_eq!(run("2,1,0\n").unwrap().get_table("o").to_lines(), ["1,323"]);
    assert_fails(run("2,2,1\n"), OVERLAP_ERROR);
}

#[test]
fn a_summed_table_that_is_joined_on_the_subject_is_checked_too() {
    let run = |extra_customers| create_shop_job(CUSTOMER, BY_SEGMENT, extra_customers).run_native();
    assert_eq!(run("2,1,0\n").unwrap().get_table("o").to_lines(), ["1,323"]);
    assert_fails(run("2,2,1\n"), OVERLAP_ERROR);
}

#[test]
fn one_subject_may_have_different_rows_in_different_groups() {
    let payments = "customer_id,amount\n1,1\n2,1\n3,1\n1,2\n2,2\n3,2\n";
    for sql in [
        "SELECT amount + 6, COUNT(*) FROM paid GROUP BY segment, amount",
        "SELECT tag, COUNT(*) FROM payments JOIN tags ON segment = amount GROUP BY 1",
        "SELECT tag, SUM(n) FROM (SELECT customer_id, tag, COUNT(*) AS n FROM payments JOIN tags ON segment = amount GROUP BY 1, 2) t GROUP BY 1",
    ] {
        let outcome = create_shop_job(PAYER, sql, "").with_csv("payments", payments).run_native();
        assert_eq!(outcome.unwrap().get_table("o").to_lines(), ["7,3", "8,3"], "{sql}");
    }
    let job = create_shop_job(CUSTOMER, "SELECT amount, COUNT(*) FROM paid GROUP BY 1", "");
    assert_fails(job.with_csv("payments", payments).run_native(), OVERLAP_ERROR);
}

#[test]
fn a_ranking_that_keeps_one_match_passes_the_check() {
    let sql = "SELECT segment, SUM(s) FROM (SELECT *, row_number() OVER (PARTITION BY customer_id ORDER BY segment) AS n \
        FROM customers JOIN (SELECT customer_id, SUM(amount) AS s FROM payments GROUP BY 1) p ON customer_id = id) t \
        WHERE n = 1 GROUP BY 1";
    let outcome = create_shop_job(PAYER, sql, "2,2,1\n4,1,1\n").run_native().unwrap();
    assert_eq!(outcome.get_table("o").to_lines(), ["1,1313"]);
}

#[test]
fn a_unique_join_key_needs_no_check() {
    let has_check = |job: &TestJob| {
        let mut has_window = false;
        let plan = compile_job(job).unwrap();
        plan.outputs[0]
            .query
            .root
            .walk(&mut |rel| has_window |= matches!(rel.operator, Operator::Window(_)));
        has_window
    };
    for of in [CUSTOMER, PAYER] {
        let create = |unique: &str| {
            let mut job = create_shop_job(of, BY_SEGMENT, "");
            let setting = format!("tables.customers = {{ {unique}");
            job.contract = job.contract.replace("tables.customers = {", &setting);
            job.with_csv("customers", "id,segment,current\n1,1,1\n2,1,1\n3,1,1\n4,2,1\n")
        };
        for (unique, expected) in
            [("", true), ("unique = ['id', 'segment'],", true), ("unique = 'id',", false)]
        {
            assert_eq!(has_check(&create(unique)), expected, "{of} {unique}");
            assert_eq!(create(unique).run_native().unwrap().get_table("o").to_lines(), ["1,313"]);
        }
    }
}

#[test]
fn random_joins_fail_exactly_when_sqlite_finds_a_row_in_two_groups() {
    let mut outcome_counts = [0; 2];
    for seed in 0..30 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut ids: Vec<u8> = (0..24).filter(|_| rng.u8(..4) > 0).collect();
        ids.extend((0..rng.u8(..4)).map(|_| rng.u8(..24)));
        let mut customers = String::from("id,segment,current\n");
        customers.extend(ids.iter().map(|id| format!("{id},{},{}\n", rng.u8(..3), rng.u8(..2))));
        let mut payments = String::from("customer_id,amount\n");
        payments.extend((0..40).map(|_| format!("{},{}\n", rng.u8(4..28), rng.u8(1..5))));
        let sqlite = SqliteOracle::default();
        sqlite.load_table(
            "customers",
            "id int, segment int, current int",
            customers.as_bytes(),
            b',',
        );
        sqlite.load_table("payments", "customer_id int, amount int", payments.as_bytes(), b',');
        for (key, from) in [
            ("segment", "customers JOIN payments ON customer_id = id"),
            ("segment", "customers LEFT JOIN payments ON customer_id = id AND amount > segment"),
            ("segment", "customers FULL JOIN payments ON customer_id = id AND current"),
            ("(segment + amount) / 3", "customers JOIN payments ON customer_id = id"),
        ] {
            let overlaps = sqlite.query(&format!(
                "SELECT 1 FROM {from} WHERE payments.rowid IS NOT NULL \
                 GROUP BY payments.rowid HAVING COUNT(DISTINCT quote({key})) > 1"
            ));
            let sql = format!("SELECT {key} AS k, COUNT(*) AS n FROM {from} GROUP BY 1");
            let job = create_shop_job(PAYER, &sql, "");
            let result =
                job.with_csv("customers", &customers).with_csv("payments", &payments).run_native();
            outcome_counts[usize::from(overlaps.rows.is_empty())] += 1;
            if overlaps.rows.is_empty() {
                let expected = sqlite.query(&format!(
                    "{sql} HAVING COUNT(DISTINCT customer_id) >= 3 ORDER BY 1 NULLS LAST"
                ));
                assert_eq!(
                    result.unwrap().get_table("o").find_difference(&expected),
                    None,
                    "{seed} {sql}"
                );
            } else {
                assert_fails(result, OVERLAP_ERROR);
            }
        }
    }
    assert!(outcome_counts.iter().all(|&count| count >= 20), "{outcome_counts:?}");
}

#[test]
fn a_failed_overlap_check_changes_no_traffic() {
    for memory in [CARD_MEMORY, NO_MEMORY] {
        let attempt = |extra_customers| {
            let job = create_shop_job(PAYER, BY_SEGMENT, extra_customers);
            with_native_card(memory, |card| job.try_run_on(&card, Options::default(), |_| ()))
        };
        let (disjoint, disjoint_result) = attempt("2,1,1\n");
        let (overlapping, overlapping_result) = attempt("2,2,1\n");
        disjoint_result.unwrap();
        assert_fails(overlapping_result, OVERLAP_ERROR);
        assert!(disjoint.trace == overlapping.trace);
        assert!(overlapping.outputs.iter().flatten().all(|(_, table)| table.rows.is_empty()));
    }
}
