//! Data errors. Each fails the job identically at every party, and releases no output.

use super::{make_tables, make_two_table_job};
use crate::assert_fails;
use strongroom_tests::TestJob;

#[track_caller]
fn assert_both_fail(job: &TestJob, cause: &str) {
    assert_fails(job.run_native(), cause);
    assert_fails(job.run_without_card(), cause);
}

#[test]
fn sum_overflow_is_an_error() {
    let max = "9".repeat(38);
    let once = "k,x\n1,1\n2,1\n";
    // The sum overflows the type; overflows 128 bits in total; overflows 128 bits within one key.
    for left in ["1,MOST\n2,1", "1,MOST\n2,MOST", "1,-MOST\n1,-MOST"] {
        let job = make_two_table_job(
            "x = 'decimal(38,0)'",
            &format!("k,x\n{}\n", left.replace("MOST", &max)),
            once,
        );
        let job = job.with_output("fine", "c", "SELECT count(*) FROM l");
        let job = job.with_output("o", "c", "SELECT sum(l.x), sum(r.x) FROM l JOIN r USING (k)");
        assert_both_fail(&job, "output `o`: a number is too large");
    }
}

#[test]
fn data_error_at_one_party_fails_all_parties() {
    let job = make_two_table_job("n = 'int'", "k,n\n1,0\n2,2147483647\n", "k,n\n1,1\n2,1\n");
    for (items, cause) in [
        ("sum(1 / l.n)", "division by zero"),
        ("sum(l.n + 1)", "too large"),
        ("count(*) / sum(r.n - 1)", "division by zero"),
    ] {
        let sql = format!("SELECT {items} FROM l JOIN r USING (k)");
        assert_both_fail(&job.clone().with_output("o", "c", &sql), cause);
    }
}

#[test]
fn output_max_rows_is_enforced() {
    let mut job =
        make_tables(0).0.with_output("o", "d", "SELECT _party, count(*) FROM pool GROUP BY 1");
    job.contract += "max_rows = 2\n";
    assert_both_fail(&job, "more rows than its `max_rows`");
}

#[test]
fn check_results_match_card() {
    let job = |sql: &str| {
        let mut job = make_tables(0).0.with_output("o", "d", "SELECT count(*) FROM one");
        job.contract += &format!("[checks]\nc = '{sql}'\n");
        job
    };
    for [passing, failing] in [
        ["SELECT count(*) >= 24 FROM pool", "SELECT count(*) > 24 FROM pool"],
        ["SELECT count(*) = 24 FROM pool", "SELECT count(*) = 8 FROM pool"],
        ["SELECT max(k) < 99 FROM two", "SELECT k < 99 FROM void"],
        [
            "SELECT count(*) < 9 FROM pool GROUP BY _party",
            "SELECT sum(x) < 9 FROM pool WHERE k > 99",
        ],
    ] {
        assert_eq!(job(passing).run_without_card().unwrap().get_table("o").to_lines(), ["30"]);
        assert_both_fail(&job(failing), "check `c`: it does not hold");
    }
}

#[test]
fn pooled_unique_key_is_checked_within_and_across_owners() {
    let job = |last: &str| {
        let contract = "name = 'pool'\nparties = ['a', 'b', 'c']\n[tables.t]\nfrom = ['a', 'b', 'c']\n\
            unique = ['k', 'n']\ncolumns = { k = 'int', n = 'int' }\n";
        let job = TestJob::new(contract)
            .with_csv("t@a", "k,n\n1,1\n1,\n")
            .with_csv("t@b", "k,n\n1,2\n1,\n");
        job.with_csv("t@c", format!("k,n\n2,1\n{last}\n")).with_output(
            "o",
            "a",
            "SELECT count(*) FROM t",
        )
    };
    assert_eq!(job("2,2").run_without_card().unwrap().get_table("o").to_lines(), ["6"]);
    // A uniqueness check is recognised by its query, never by its name.
    let mut other = job("2,2");
    other.contract += "[checks]\n't (k) is unique' = 'SELECT bool_or(third) IS NOT TRUE FROM \
        (SELECT row_number() OVER (PARTITION BY k) > 2 AND k IS NOT NULL AS third FROM t) r'\n";
    assert_fails(other.run_without_card(), "check `t (k) is unique` cannot be computed");
    other.contract = other.contract.replace("t (k) is", "t (k, n) is");
    assert_fails(other.run_native(), "`unique` makes a check called `t (k, n) is unique`");
    for duplicate in ["1,1", "1,2", "2,1"] {
        assert_both_fail(&job(duplicate), "check `t (k, n) is unique`: it does not hold");
    }
}

#[test]
fn group_limit_is_checked_before_products() {
    let csv = (0..65).fold("k,n\n".to_string(), |csv, k| csv + &format!("{k},{k}\n"));
    let sql = "SELECT l.n, r.n, count(*) FROM l JOIN r USING (k) GROUP BY 1, 2";
    let result =
        make_two_table_job("n = 'int'", &csv, &csv).with_output("o", "c", sql).run_without_card();
    assert_fails(result, "could have 16384 groups");
}
