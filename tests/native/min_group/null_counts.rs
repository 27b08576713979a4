//! The difference of two counts must not be a small cell of NULLs.

use super::{compile_job, create_pay_job, query_pay};
use crate::assert_fails;
use strongroom_tests::TestJob;
use strongroom_tests::sqlite::SqliteOracle;

fn create_job(sql: &str, csv: &str) -> TestJob {
    let contract = format!(
        "name = 'nulls'\nparties = ['bank', 'regulator']\n\
         tables.t = {{ from = ['bank'], columns = {{ id = 'int not null', branch = 'int not null', x = 'int', y = 'int' }} }}\n\
         [outputs.o]\nto = ['regulator']\nrelease = {{ min_group = 3, of = 't.id' }}\nsql = '{sql}'"
    );
    TestJob::new(contract).with_csv("t", csv)
}

/// Selects `items` from 12 subjects with two rows each. `x` is NULL for the first `x_null_count`
/// subjects, and `y` for the first `y_null_count`.
fn query_with_nulls(items: &str, x_null_count: usize, y_null_count: usize) -> String {
    let mut csv = String::from("id,branch,x,y\n");
    for id in 0..12 {
        let [x, y] = [x_null_count, y_null_count].map(|count| if id < count { "" } else { "5" });
        csv += &format!("{id},{},{x},{y}\n", id % 2).repeat(2);
    }
    let outcome = create_job(&format!("SELECT {items} FROM t"), &csv).run_native().unwrap();
    outcome.get_table("o").to_lines().concat()
}

#[test]
fn a_count_is_null_if_another_count_would_reveal_few_nulls() {
    let by_branch =
        "COUNT(*) FILTER (WHERE branch = 0), COUNT(*) FILTER (WHERE branch = 1), COUNT(x)";
    for (items, x_null_count, y_null_count, expected) in [
        ("COUNT(*), COUNT(x)", 0, 0, "24,24"),
        ("COUNT(*), COUNT(x)", 1, 0, "24,-"),
        ("COUNT(*), COUNT(x)", 2, 0, "24,-"),
        ("COUNT(*), COUNT(x)", 3, 0, "24,18"),
        ("COUNT(x)", 1, 0, "22"),
        ("COUNT(id), COUNT(x)", 1, 0, "24,-"),
        ("COUNT(DISTINCT id), COUNT(x)", 1, 0, "12,-"),
        ("SUM(1), COUNT(x)", 1, 0, "24,-"),
        ("COUNT(*), COUNT(*) FILTER (WHERE x IS NOT NULL)", 1, 0, "24,-"),
        ("COUNT(*), SUM((x IS NOT NULL)::int)", 1, 0, "24,-"),
        ("COUNT(*) - COUNT(x)", 1, 0, "-"),
        // The sum divided by the average is the count.
        ("COUNT(*), SUM(x), ROUND(AVG(x))", 1, 0, "24,110,-"),
        ("SUM(x), ROUND(AVG(x))", 1, 0, "110,5"),
        ("COUNT(y), COUNT(x)", 1, 0, "-,-"),
        ("COUNT(y), COUNT(x)", 4, 3, "-,-"),
        ("COUNT(y), COUNT(x)", 6, 3, "18,12"),
        ("COUNT(*) FILTER (WHERE branch = 0), COUNT(x) FILTER (WHERE branch = 0)", 3, 0, "12,-"),
        (by_branch, 1, 0, "12,12,-"),
        (by_branch, 6, 0, "12,12,12"),
    ] {
        let actual = query_with_nulls(items, x_null_count, y_null_count);
        assert_eq!(actual, expected, "{items} with {x_null_count} and {y_null_count} NULLs");
    }
}

#[test]
fn the_unmatched_rows_of_an_outer_join_must_reach_the_threshold() {
    let sql = "SELECT COUNT(pay.id), COUNT(*) FROM list LEFT JOIN pay USING (id)";
    assert_eq!(query_pay(sql), ["-,6"]);
    let list = "id,segment,weight\n1,1,1\n2,1,1\n3,1,1\n97,1,1\n98,1,1\n99,1,1\n";
    let outcome = create_pay_job("'c'", sql).with_csv("list", list).run_native().unwrap();
    assert_eq!(outcome.get_table("o").to_lines(), ["3,6"]);
}

#[test]
fn eight_nullable_values_can_be_counted_and_nine_are_rejected() {
    let format_items =
        |count| Vec::from_iter((1..=count).map(|n| format!("COUNT(x + {n})"))).join(",");
    assert_eq!(query_with_nulls(&format_items(8), 3, 0), ["18"; 8].join(","));
    let job = create_job(&format!("SELECT {} FROM t", format_items(9)), "");
    assert_fails(compile_job(&job), "more than 8 nullable values");
}

#[test]
fn random_null_count_suppression_matches_sqlite() {
    let mut rng = fastrand::Rng::with_seed(3);
    let mut csv = String::from("id,branch,x,y\n");
    for _ in 0..2000 {
        csv += &format!(
            "{},{},{},\n",
            rng.u8(..12),
            rng.u8(..200),
            ["", "1", "2", "3"][rng.usize(..4)]
        );
    }
    let sqlite = SqliteOracle::default();
    sqlite.load_table("t", "id int, branch int, x int, y int", csv.as_bytes(), b',');
    let expected = sqlite.query(
        "SELECT branch, COUNT(*), iif(COUNT(DISTINCT id) FILTER (WHERE x IS NOT NULL) >= 3
           AND COUNT(DISTINCT id) FILTER (WHERE x IS NULL) NOT IN (1, 2), COUNT(x), NULL)
         FROM t GROUP BY branch HAVING COUNT(DISTINCT id) >= 3 ORDER BY branch",
    );
    let suppressed_count = expected.rows.iter().filter(|row| row[2].is_none()).count();
    assert!((50..150).contains(&suppressed_count), "{suppressed_count}");
    let job = create_job("SELECT branch, COUNT(*), COUNT(x) FROM t GROUP BY branch", &csv);
    assert_eq!(job.run_native().unwrap().get_table("o").find_difference(&expected), None);
}
