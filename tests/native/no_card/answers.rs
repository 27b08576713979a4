//! The results of each SQL construct that is supported with no card.

use super::{assert_matches_card, assert_matches_sqlite, make_tables, make_two_table_job};
use strongroom_protocol::agreement::Alignment;

fn split_queries(queries: &str) -> Vec<&str> {
    queries.split(';').map(str::trim).collect()
}

#[test]
fn vertically_partitioned_queries_match_sqlite() {
    let queries = "
        SELECT count(*) FROM one JOIN two USING (k) WHERE one.f AND two.x < 3;
        SELECT sum(one.x), avg(two.x), count(one.n) FROM one JOIN two USING (k) WHERE two.n > 0;
        SELECT two.s, count(*), sum(one.x * two.x - one.n) FROM one JOIN two USING (k) GROUP BY 1;
        SELECT one.s, two.f, avg(one.x) FROM one JOIN two USING (k) GROUP BY 1, 2 ORDER BY 3 DESC;
        SELECT three.s, sum(one.x * two.n * three.x) FROM one JOIN two USING (k) JOIN three USING (k)
            WHERE one.n > 0 OR two.f OR three.x < 0 GROUP BY 1;
        SELECT count(*), sum(coalesce(one.x, two.x, 1)) FROM one JOIN two ON one.k = two.k AND one.f = two.f;
        SELECT count(*), sum(one.n * two.n) FROM one JOIN two USING (s, k);
        SELECT count(*), sum(one.n * two.n) FROM one CROSS JOIN two;
        SELECT one.f AND two.f, count(*) FROM one JOIN two USING (k) GROUP BY 1;
        SELECT two.s, count(*), count(two.k), sum(one.x) FROM one LEFT JOIN two USING (k) GROUP BY 1;
        SELECT coalesce(one.s, two.s), count(*) FROM one FULL JOIN two ON one.k = two.k GROUP BY 1;
        SELECT count(*), sum(x) FROM one WHERE k IN (SELECT k FROM two WHERE f);
        SELECT s, sum(x) FROM two WHERE NOT EXISTS (SELECT 1 FROM one WHERE one.k = two.k AND f) GROUP BY s;
        SELECT two.f, sum(most) FROM (SELECT k, max(x) AS most FROM one GROUP BY k) m JOIN two USING (k) GROUP BY 1;
        SELECT count(*), sum(CASE WHEN one.n <> 0 THEN 12 / one.n * two.n END) FROM one JOIN two USING (k);
        SELECT DISTINCT one.s FROM one JOIN two USING (k) WHERE two.f;
        SELECT one.s, count(DISTINCT k), count(*) FROM one JOIN two USING (k) GROUP BY 1;
        SELECT count(DISTINCT k) FILTER (WHERE one.f), count(DISTINCT k) FILTER (WHERE two.f), sum(one.x)
            FROM one JOIN two USING (k)";
    assert_matches_sqlite(0, &split_queries(queries));
}

#[test]
fn horizontally_partitioned_queries_match_sqlite() {
    let queries = "
        SELECT count(*), sum(x), avg(n) FROM pool;
        SELECT s, count(*), sum(x) FROM pool WHERE n > 0 GROUP BY s;
        SELECT _party, f, avg(x) FROM pool GROUP BY 1, 2;
        SELECT _party, count(DISTINCT s) FROM pool GROUP BY 1;
        SELECT s, sum(x) FROM (SELECT s, x FROM one UNION ALL SELECT s, x FROM two) u GROUP BY s;
        SELECT s FROM one UNION SELECT s FROM two;
        SELECT pool.s, two.f, sum(pool.x) FROM pool JOIN two USING (k) GROUP BY 1, 2;
        SELECT count(*), sum(p.x) FROM pool p JOIN pool q USING (k) WHERE p._party < q._party";
    assert_matches_sqlite(1, &split_queries(queries));
}

#[test]
fn empty_input_yields_no_group_or_null() {
    let queries = "
        SELECT count(*), sum(one.x), avg(one.x) FROM one JOIN void USING (k);
        SELECT count(*), sum(two.x) FROM one JOIN two USING (k) WHERE two.n > 100;
        SELECT count(*), sum(x) FROM pool WHERE _party = 'nobody';
        SELECT one.s, sum(one.x) FROM one JOIN two USING (k) WHERE two.n > 100 GROUP BY 1;
        SELECT s, count(*) FROM pool WHERE _party = 'nobody' GROUP BY s;
        SELECT one.f, sum(two.x) FROM one JOIN two USING (k) WHERE two.x IS NULL OR one.f GROUP BY 1;
        SELECT f, sum(x - x), sum(nullif(n, n)) FROM pool GROUP BY f";
    let results = assert_matches_sqlite(2, &split_queries(queries));
    assert_eq!(results[0].to_lines(), ["0,-,-"]);
    assert!(results[3].rows.is_empty());
}

#[test]
fn having_matches_sqlite() {
    let queries = "
        SELECT s, count(*) FROM pool GROUP BY s HAVING count(*) >= 4;
        SELECT n, sum(x) FROM pool GROUP BY n HAVING sum(x) > -1.125 AND 3 > count(*);
        SELECT k, sum(two.x) FROM one JOIN two USING (k) GROUP BY k HAVING sum(two.x) <= 0;
        SELECT k FROM one JOIN two USING (k) GROUP BY k HAVING count(*) < 2;
        SELECT sum(x) FROM pool HAVING count(*) > 24;
        SELECT sum(x) FROM pool HAVING count(*) > 23";
    assert_matches_sqlite(3, &split_queries(queries));
}

#[test]
fn recipient_post_processing_matches_card() {
    let queries = "
        SELECT s, round(100.0 * count(*) / sum(count(*)) OVER (), 1) FROM pool GROUP BY s;
        SELECT (SELECT max(x) FROM two), (SELECT count(*) FROM three), (SELECT sum(x) FROM pool);
        SELECT 'two', count(*) FROM two UNION ALL SELECT s, count(*) FROM pool GROUP BY s;
        SELECT one.f, two.s, sum(one.x) FROM one JOIN two USING (k) GROUP BY ROLLUP (one.f, two.s);
        SELECT stddev(x), corr(x, n) FROM pool;
        SELECT count(*), covar_pop(one.x, two.n) FROM one JOIN two USING (k);
        SELECT s, rank() OVER (ORDER BY x), upper(s) FROM two ORDER BY 2 DESC LIMIT 5;
        SELECT f, s, count(*), grouping(f, s) FROM pool GROUP BY CUBE (f, s);
        SELECT k, x + 1 FROM pool WHERE f;
        SELECT 1 + 1";
    assert_matches_card(&make_tables(0).0, &split_queries(queries));
}

#[test]
fn owners_predict_on_local_rows() {
    let mut job = make_tables(0).0;
    job.contract += "[models.m]\nkind = 'naive_bayes'\nlabel = 'f'\n\
        train = 'SELECT s, f FROM one WHERE f IS NOT NULL'\n";
    let queries = "
        SELECT k, prediction, score FROM predict(m, pool);
        SELECT prediction, count(*), sum(x) FROM predict(m, pool) GROUP BY 1";
    assert_matches_card(&job, &split_queries(queries));
}

#[test]
fn extreme_values_sum_exactly() {
    let max = i64::MAX;
    let wide = "9".repeat(37);
    let left = format!("k,n,x\n1,{max},{wide}\n1,{max},-0.1\n2,{},-{wide}\n", i64::MIN);
    let job = make_two_table_job("n = 'bigint', x = 'decimal(38,1)'", &left, "k,n,x\n1,1,\n2,1,\n");
    let sql = "SELECT sum(l.n), sum(l.x), sum(l.n * r.n) FROM l JOIN r USING (k)";
    let sum = i128::from(max) * 2 + i128::from(i64::MIN);
    assert_eq!(assert_matches_card(&job, &[sql])[0].to_lines(), [format!("{sum},-0.1,{sum}")]);
}

#[test]
fn shared_list_requires_equal_key_sets() {
    let job = |right| {
        let sql = "SELECT count(*), sum(l.n) FROM l JOIN r USING (k) WHERE r.n > 0";
        make_two_table_job("n = 'int'", "k,n\n1,10\n2,20\n3,40\n3,80\n", right)
            .with_output("o", "c", sql)
    };
    let outcome = job("k,n\n3,1\n2,0\n1,1\n").run_with_alignment(Alignment::SharedList).unwrap();
    assert_eq!(outcome.get_table("o").to_lines(), ["3,130"]);
    let other = job("k,n\n3,1\n2,0\n4,1\n").run_with_alignment(Alignment::SharedList);
    crate::assert_fails(other, "a and b do not have the same list of keys");
}

#[test]
fn only_recipients_receive_outputs() {
    let mut job = make_two_table_job("s = 'varchar(9)'", "k,s\n1,x\n2,y\n3,z\n", "k,s\n1,p\n2,q\n");
    job.contract += "[params]\nleast = { type = 'int', min = 0, max = 9 }\n\
        [outputs.o]\nto = ['b', 'c']\nrelease = 'rows'\n\
        sql = 'SELECT l.s, r.s, count(*) FROM l JOIN r USING (k) WHERE l.k >= $least GROUP BY 1, 2'\n\
        [outputs.own]\nto = ['a', 'c']\nrelease = 'rows'\nsql = 'SELECT max(s) FROM l'\n";
    job.parameters.push("least=2".into());
    let outcome = job.run_without_card().unwrap();
    assert_eq!(outcome.outputs, job.run_native().unwrap().outputs);
    assert_eq!(outcome.get_table("o").to_lines(), ["y,q,1"]);
}
