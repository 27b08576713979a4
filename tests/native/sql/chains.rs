//! Long chains of set operations, joins, CTEs and conditions either run or are rejected, with the
//! output's name and the limit. Tests run on a 2 MB stack.

use strongroom_party::{Contract, compile, explain, explain_plan};
use strongroom_tests::TestJob;

const TABLES: &str = r#"
name = "chains"
parties = ["a", "b"]

[tables.t]
from = ["b"]
columns = { x = "int not null" }
"#;

/// Returns a job whose second output, `long`, is `sql`.
fn create_job(sql: &str) -> TestJob {
    TestJob::new(TABLES)
        .with_csv("t", "x\n1\n2\n2\n")
        .with_output("short", "a", "SELECT x FROM t")
        .with_output("long", "a", sql)
}

fn join_items(count: usize, separator: &str, format_item: impl Fn(usize) -> String) -> String {
    (0..count).map(format_item).collect::<Vec<_>>().join(separator)
}

fn chain_ctes(count: usize, select_list: &str) -> String {
    let ctes = join_items(count, ",", |i| format!("c{} AS(SELECT {select_list} FROM c{i})", i + 1));
    format!("WITH c0 AS (SELECT x FROM t), {ctes} SELECT x FROM c{count}")
}

#[test]
fn unions_of_hundreds_of_branches_run() {
    // The branches give 1, 2, 2, then 2, 3, 3, and so on.
    for (operator, expected) in [(" UNION ALL ", "900,136050"), (" UNION ", "301,45451")] {
        let union = join_items(300, operator, |i| format!("SELECT x + {i} AS y FROM t"));
        let outcome = create_job(&format!("SELECT count(*), sum(y) FROM ({union}) u")).run_native();
        assert_eq!(outcome.unwrap().get_table("long").to_lines(), [expected]);
    }
}

#[test]
fn oversized_chains_are_rejected_with_the_output_and_the_limit() {
    let repeat = |count, separator, item: &str| join_items(count, separator, |_| item.into());
    let joins = |kind| join_items(1500, " ", |i| format!("{kind} JOIN t t{i} ON t.x = t{i}.x"));
    let row = repeat(2000, ",", "x");
    let cases = [
        (repeat(4200, " UNION ", "SELECT 1"), "more than 4000 steps"),
        (repeat(2400, " UNION ALL ", "SELECT x FROM t"), "more than 4000 steps"),
        (repeat(1000, " UNION ALL ", "SELECT avg(x) FROM t"), "more than 4000 steps"),
        (repeat(9000, " UNION ", "SELECT 1"), "limit of 64 KB"),
        (repeat(1500, " INTERSECT ", "SELECT x FROM t"), "more than 150 nested steps"),
        (repeat(1500, " EXCEPT ALL ", "SELECT x FROM t"), "more than 150 nested steps"),
        (format!("SELECT t.x FROM t {}", joins("INNER")), "more than 150 nested steps"),
        (format!("SELECT t.x FROM t {}", joins("LEFT")), "more than 150 nested steps"),
        (chain_ctes(1200, "DISTINCT x"), "more than 150 nested steps"),
        (chain_ctes(550, "x + 1 AS x"), "more than 150 nested steps"),
        (format!("SELECT 1 FROM t GROUP BY {row}"), "more than 1000 columns"),
        (
            format!("SELECT x FROM t WHERE {}", repeat(1500, " AND ", "x IN (SELECT x FROM t)")),
            "more than 150 nested steps",
        ),
        (format!("VALUES {}", repeat(9000, ",", "(1)")), "more than 4000 steps"),
        (format!("SELECT x FROM t WHERE {}", repeat(7000, " OR ", "x=1")), "limit is 20000"),
        (
            format!("SELECT CASE least({row}) {} END FROM t", repeat(3000, " ", "WHEN 1 THEN 1")),
            "limit is 20000",
        ),
        (format!("SELECT ({row}) < ({row}) FROM t"), "more than 200 deep"),
        (format!("SELECT {}1{}", "(".repeat(900), ")".repeat(900)), "limit is 200"),
    ];
    for (sql, expected) in cases {
        let contract = Contract::parse(&create_job(&sql).contract).unwrap();
        let error = compile(&contract).err().map_or("accepted".into(), |error| error.to_string());
        assert!(error.contains("output `long`") && error.contains(expected), "{sql:.80}\n{error}");
    }
}

#[test]
fn deepest_plans_and_expressions_are_explained() {
    let sum = format!("SELECT {} FROM t", join_items(195, " + ", |_| "x".into()));
    for sql in [chain_ctes(145, "DISTINCT x"), sum] {
        let contract = Contract::parse(&create_job(&sql).contract).unwrap();
        let plan = compile(&contract).unwrap();
        assert!(explain(&contract, &plan).contains("long"));
        assert!(explain_plan(&contract, &plan).contains("long"));
    }
}

#[test]
fn long_row_filters_run_or_are_rejected() {
    let run_with_filter = |filter: String| {
        let job = create_job("SELECT count(*) FROM t");
        let outcome = job.with_sources(&format!("tables.t.filter = {filter:?}")).run_native()?;
        Ok::<_, String>(outcome.get_table("long").to_lines())
    };
    let sum = |count| format!("{} > 200", join_items(count, "+", |_| "x".into()));
    assert_eq!(run_with_filter(sum(195)).unwrap(), ["2"]);
    let alternatives = join_items(3000, " OR ", |i| format!("x = {}", i + 2));
    assert_eq!(run_with_filter(alternatives).unwrap(), ["2"]);
    let error = run_with_filter(sum(30_000)).unwrap_err();
    assert!(error.contains("more than 200 deep"), "{error}");
}
