//! A party cannot forge the `_party` column of its rows.

use crate::assert_fails;
use strongroom_party::{Contract, compile};
use strongroom_protocol::types::Value;
use strongroom_tests::TestJob;

/// North has one row. South has two, and labels them `north` in both `_party` and `note`.
fn build_pooled_job(terms: &str, sql: &str) -> TestJob {
    let table =
        "[tables.t]\nfrom = ['north', 'south']\ncolumns = { id = 'int', note = 'varchar(5)' }";
    let job = TestJob::new(format!("name = 'n'\nparties = ['north', 'south']\n{table}\n{terms}\n"));
    let job = job.with_output("o", "north", sql).with_csv("t@north", "id,note\n1,x\n");
    job.with_csv("t@south", "_party,id,note\nnorth,2,north\nnorth,3,north\n")
}

/// Each counts north's rows.
const QUERIES: [&str; 9] = [
    "SELECT COUNT(*) FROM t WHERE _party = 'north'",
    "SELECT COUNT(*) FILTER (WHERE _party = 'north') FROM t",
    "SELECT COUNT(*) FROM t GROUP BY _party HAVING _party = 'north'",
    "SELECT COUNT(*) FROM t GROUP BY _party, note ORDER BY 1 LIMIT 1",
    "SELECT SUM(n) FROM (SELECT _party || note AS k, COUNT(*) AS n FROM t GROUP BY 1) g WHERE k LIKE 'north%'",
    "SELECT COUNT(*) FROM (SELECT MIN(_party) AS p FROM t GROUP BY id) g WHERE p = 'north'",
    "SELECT COUNT(*) FROM (SELECT DISTINCT id, upper(_party) AS p FROM t) g WHERE p = 'NORTH'",
    "SELECT COUNT(*) FROM t JOIN (VALUES ('north')) v (name) ON _party = name",
    "SELECT COUNT(u.id) FROM t LEFT JOIN t u ON u.id = t.id AND (u._party = 'north' OR u._party = 'x' || u.note) WHERE u._party < 'o'",
];

#[test]
fn a_column_called_party_in_a_file_is_not_read() {
    for (terms, sql) in QUERIES.iter().flat_map(|sql| [("", sql), ("max_groups = 9", sql)]) {
        let mut job = build_pooled_job(terms, sql);
        for ignores_filters in [false, true] {
            job.owners_ignore_filters = ignores_filters;
            assert_eq!(job.run_native().unwrap().get_table("o").to_lines(), ["1"], "{terms} {sql}");
        }
    }
    let mut job = build_pooled_job("", QUERIES[0]);
    job.contract = job.contract.replace("note =", "_PARTY =");
    assert_fails(job.run_native(), "no table may declare it");
}

#[test]
fn owners_never_send_the_party_column() {
    let mut grouped_count = 0;
    for (terms, sql) in QUERIES.iter().flat_map(|sql| [("", sql), ("max_groups = 9", sql)]) {
        let plan =
            compile(&Contract::parse(&build_pooled_job(terms, sql).contract).unwrap()).unwrap();
        for input in &plan.inputs {
            grouped_count += usize::from(input.grouping.is_some());
            for column in &input.columns {
                // Every column that an owner sends derives from its table's columns, and contains
                // no party name.
                assert!(!column.collect_columns().is_empty(), "{sql}");
                column.walk(&mut |subexpr| {
                    assert!(!matches!(subexpr.as_literal(), Some(Value::Text(_))), "{sql}")
                });
            }
        }
    }
    assert!(grouped_count > 0);
}
