//! `ORDER BY` on expressions of released columns, under each release rule.

use strongroom_tests::{TestJob, TextTable};

const TABLES: &str = r#"
name = "order"
parties = ["owner", "analyst"]

[tables.sales]
from = ["owner"]
privacy_unit = "id"
columns = { id = "int not null", state = "varchar(1) not null", county = "int not null", profit = "int not null" }
bounds = { profit = [0, 10] }
"#;

const ROWS: &str = "'rows'";
const MIN_GROUP: &str = "{ min_group = 3, of = 'sales.id' }";
const NOISY: &str = "{ epsilon = 1 }";

/// State `a` has 400 subjects, `b` 800 and `c` 1,200. County 1 has a quarter of each state's
/// subjects, with a profit of 1. County 2 has the rest, with a profit of 2.
fn run_query(release: &str, sql: &str) -> Result<TextTable, String> {
    let rows = (0..2400).map(|id| {
        let state = ["a", "b", "b", "c", "c", "c"][id / 400];
        let county = if id % 4 == 0 { 1 } else { 2 };
        format!("{id},{state},{county},{county}\n")
    });
    let output = format!("[outputs.o]\nto = ['analyst']\nrelease = {release}\nsql = {sql:?}\n");
    let job = TestJob::new(format!("{TABLES}{output}"))
        .with_csv("sales", format!("id,state,county,profit\n{}", rows.collect::<String>()));
    Ok(job.run_native()?.get_table("o").clone())
}

/// The query has the form of TPC-DS queries 70 and 86.
#[test]
fn rollup_is_ordered_by_an_expression_of_aliases() {
    let sql = "SELECT state, county, grouping(state) + grouping(county) AS lochierarchy, \
        rank() OVER (PARTITION BY grouping(state) + grouping(county), \
            CASE WHEN grouping(county) = 0 THEN state END ORDER BY count(*) DESC) AS rank_within_parent \
        FROM sales GROUP BY ROLLUP (state, county) \
        ORDER BY lochierarchy DESC, CASE WHEN lochierarchy = 0 THEN state END, rank_within_parent \
        LIMIT 8";
    let expected =
        ["-,-,2,1", "c,-,1,1", "b,-,1,2", "a,-,1,3", "a,2,0,1", "a,1,0,2", "b,2,0,1", "b,1,0,2"];
    for release in [ROWS, "{ epsilon = 20 }"] {
        assert_eq!(run_query(release, sql).unwrap().to_lines(), expected, "{release}");
    }
}

#[test]
fn each_release_rule_orders_by_an_expression_of_aliases() {
    let sql = "SELECT state AS s, count(*) AS n FROM sales GROUP BY state ORDER BY s <> 'b', -n";
    for release in [ROWS, MIN_GROUP, NOISY] {
        assert_eq!(run_query(release, sql).unwrap().get_column("s"), ["b", "c", "a"], "{release}");
    }
    let sql = "SELECT DISTINCT state, state <> 'a' AND state <> 'c' AS is_b FROM sales \
        ORDER BY NOT (is_b AND state > ''), state";
    assert_eq!(run_query(ROWS, sql).unwrap().get_column("state"), ["b", "a", "c"]);
}

#[test]
fn order_follows_the_noisy_values_and_not_the_exact_ones() {
    // The 12 groups have equal exact counts.
    let sql = "SELECT id % 12 AS k, count(*) AS n FROM sales GROUP BY 1 ORDER BY n + 1";
    let counts = run_query("{ epsilon = 0.2 }", sql).unwrap().get_numbers("n");
    assert!(counts.is_sorted() && counts.first() < counts.last(), "{counts:?}");
}

#[test]
fn order_by_an_unreleased_value_is_rejected_under_each_release_rule() {
    let cases = [
        ("count(*) AS n", "n + sum(profit)", "not released"),
        ("count(*) / 100 AS n", "n, count(*) + 0", "not released"),
        ("count(*) AS n", "CASE WHEN n > 0 THEN state END", "not released"),
        // `profit` is the table's column here, as in PostgreSQL.
        ("sum(profit) AS profit", "-profit", "must be in GROUP BY"),
        ("count(*) AS n", "sum(n)", "no column `n`"),
        ("count(*) AS n, sum(profit) AS n", "-n", "several selected columns"),
    ];
    for release in [ROWS, MIN_GROUP, NOISY] {
        for (items, order, expected) in cases {
            let sql = format!("SELECT {items} FROM sales GROUP BY state ORDER BY {order}");
            let error = run_query(release, &sql).err().unwrap_or("accepted".into());
            assert!(error.contains(expected), "{release}: {sql}\n{error}");
        }
    }
}
