//! `min_group` on aggregates: which groups and values are suppressed.

mod null_counts;
mod overlap;
mod recipients;

use crate::assert_fails;
use strongroom_party::{Contract, compile};
use strongroom_protocol::plan::Plan;
use strongroom_tests::TestJob;
use strongroom_tests::job::{CARD_MEMORY, NO_MEMORY};
use strongroom_tests::sqlite::SqliteOracle;

const PAY_TABLES: &str = r#"
name = "pay"
parties = ["a", "b", "c", "d", "client"]
tables.pay = { from = ["a", "b"], columns = { id = "int", team = "varchar(4)", amount = "int" } }
tables.list = { from = ["client"], columns = { id = "int", segment = "int", weight = "int" } }
"#;

/// Output `o` releases `sql` to the parties `to`, with at least 3 values of `pay.id` in a group.
fn create_pay_job(to: &str, sql: &str) -> TestJob {
    let release = "release = { min_group = 3, of = 'pay.id' }";
    let job = TestJob::new(format!(
        "{PAY_TABLES}[outputs.o]\nto = [{to}]\n{release}\nsql = '''\n{sql}\n'''\n"
    ));
    // Team `one` is one subject with many rows. In `thin`, only two subjects have an amount.
    let a = "id,team,amount\n1,big,10\n2,big,20\n3,big,30\n4,big,40\n9,one,1\n9,one,2\n9,one,3\n,one,4\n20,mix,5\n21,mix,6\n";
    let b = "id,team,amount\n5,big,50\n6,big,60\n10,thin,7\n11,thin,8\n12,thin,\n22,mix,7\n23,mix,8\n24,mix,9\n";
    job.with_csv("pay@a", a)
        .with_csv("pay@b", b)
        .with_csv("list", "id,segment,weight\n1,1,1\n2,1,1\n3,1,9\n4,2,1\n5,2,1\n99,2,1\n")
}

fn query_pay(sql: &str) -> Vec<String> {
    create_pay_job("'c'", sql).run_native().unwrap().get_table("o").to_lines()
}

fn compile_job(job: &TestJob) -> Result<Plan, String> {
    compile(&Contract::parse(&job.contract).unwrap()).map_err(|error| error.to_string())
}

#[test]
fn a_group_of_too_few_subjects_is_dropped_and_an_aggregate_of_too_few_is_null() {
    let sql = "SELECT team, COUNT(*), COUNT(amount), SUM(amount), ROUND(AVG(amount)) FROM pay GROUP BY team";
    assert_eq!(query_pay(sql), ["big,6,6,210,35", "mix,5,5,35,7", "thin,3,-,-,-"]);
    assert_eq!(query_pay("SELECT SUM(amount) FROM pay WHERE id < 3"), [""; 0]);
    assert_eq!(
        query_pay("SELECT DISTINCT COUNT(*) > 0 FROM pay GROUP BY team HAVING SUM(amount) = 15"),
        [""; 0]
    );
    assert_eq!(
        query_pay("SELECT team FROM pay GROUP BY team ORDER BY team DESC LIMIT 2"),
        ["thin", "mix"]
    );
    assert_eq!(
        query_pay("SELECT segment, SUM(amount) FROM pay JOIN list USING (id) GROUP BY segment"),
        ["1,60"]
    );
    let per_subject = "SELECT team, SUM(maximum) FROM (SELECT id, team, MAX(amount) AS maximum FROM pay GROUP BY 1, 2) t GROUP BY team";
    assert_eq!(query_pay(per_subject), ["big,210", "mix,35", "thin,-"]);
}

#[test]
fn a_filter_isolates_no_subject_directly_or_by_subtraction() {
    let query_big_team =
        |items: &str| query_pay(&format!("SELECT {items} FROM pay WHERE team = 'big'"));
    assert_eq!(query_big_team("SUM(amount) FILTER (WHERE id = 1)"), ["-"]);
    assert_eq!(query_big_team("SUM(CASE WHEN id = 1 THEN amount ELSE 0 END)"), ["-"]);
    assert_eq!(query_big_team("SUM(amount) FILTER (WHERE id > 1), COUNT(*)"), ["200,6"]);
    assert_eq!(query_big_team("SUM(amount) FILTER (WHERE id > 1), SUM(amount)"), ["-,210"]);
    assert_eq!(query_big_team("SUM(amount) FILTER (WHERE id > 3), SUM(amount)"), ["150,210"]);
    assert_eq!(
        query_big_team("SUM(amount) FILTER (WHERE id > 2), SUM(amount) FILTER (WHERE id > 3)"),
        ["-,150"]
    );
    assert_eq!(query_big_team("COUNT(*), SUM(CASE WHEN id > 1 THEN 1 ELSE 0 END)"), ["6,-"]);
}

#[test]
fn all_recipients_get_the_same_groups() {
    let job =
        create_pay_job("'c', 'd', 'client'", "SELECT team, SUM(amount) FROM pay GROUP BY team");
    assert_eq!(compile_job(&job).unwrap().outputs[0].routing, None);
    for outputs in &job.run_native().unwrap().outputs[2..] {
        assert_eq!(outputs[0].1.to_lines(), ["big,210", "mix,35", "thin,-"]);
    }
}

#[test]
fn random_group_suppression_matches_sqlite() {
    let mut rng = fastrand::Rng::with_seed(1);
    let sqlite = SqliteOracle::default();
    let mut job =
        create_pay_job("'c'", "SELECT team, COUNT(*), SUM(amount) FROM pay GROUP BY team");
    for party in ["a", "b"] {
        let row = |_| {
            format!("{},t{},{}\n", rng.u8(..6), rng.u16(..400), ["", "", "1", "25"][rng.usize(..4)])
        };
        let csv = format!("id,team,amount\n{}", (0..750).map(row).collect::<String>());
        sqlite.load_table(party, "id int, team text, amount int", csv.as_bytes(), b',');
        job = job.with_csv(&format!("pay@{party}"), csv);
    }
    let expected = sqlite.query(
        "SELECT team, COUNT(*), iif(COUNT(DISTINCT id) FILTER (WHERE amount IS NOT NULL) >= 3, SUM(amount), NULL)
         FROM (SELECT * FROM a UNION ALL SELECT * FROM b)
         GROUP BY team HAVING COUNT(DISTINCT id) >= 3 ORDER BY team",
    );
    let null_count = expected.rows.iter().filter(|row| row[2].is_none()).count();
    assert!(
        (100..350).contains(&expected.rows.len()) && (1..expected.rows.len()).contains(&null_count)
    );
    for memory in [CARD_MEMORY, NO_MEMORY] {
        assert_eq!(
            job.run_native_with_memory(memory).unwrap().get_table("o").find_difference(&expected),
            None
        );
    }
}

#[test]
fn unsupported_queries_are_rejected() {
    for (sql, cause) in [
        ("SELECT * FROM pay", "an output whose own SELECT does not aggregate"),
        (
            "SELECT * FROM (SELECT COUNT(*) FROM pay) t",
            "an output whose own SELECT does not aggregate",
        ),
        (
            "SELECT COUNT(*) FROM pay UNION ALL SELECT COUNT(*) FROM pay",
            "an output whose own SELECT does not aggregate",
        ),
        ("SELECT MAX(amount) FROM pay", "any aggregate but COUNT, SUM and AVG"),
        ("SELECT median(amount) FROM pay", "a percentile"),
        ("SELECT SUM(amount) FROM pay GROUP BY ROLLUP (team)", "several groupings"),
        (
            "SELECT COUNT(*), (SELECT MAX(amount) FROM pay) FROM pay",
            "a subquery beside the aggregates",
        ),
        ("SELECT AVG((SELECT amount FROM pay WHERE id = 1)) FROM pay", "other subjects' rows"),
        (
            "SELECT AVG(m) FROM (SELECT *, MAX(amount) OVER (PARTITION BY team) AS m FROM pay) t",
            "other subjects' rows",
        ),
        (
            "SELECT SUM(s) FROM (SELECT SUM(amount) AS s FROM pay GROUP BY team) t",
            "no longer have the `of` column",
        ),
        ("SELECT COUNT(*) FROM list", "do not come from the table of `pay.id`"),
    ] {
        let result = compile_job(&create_pay_job("'c'", sql));
        assert_fails(result.clone(), cause);
        assert_fails(result, "release = { epsilon = 1 }");
    }
    for (from, to, cause) in [
        ("'pay.id'", "'pay.di'", "did you mean `pay.id`?"),
        ("min_group = 3", "min_group = 1", "at least 2"),
    ] {
        let mut job = create_pay_job("'c'", "SELECT COUNT(*) FROM pay");
        job.contract = job.contract.replace(from, to);
        assert_fails(job.run_native(), cause);
    }
}

#[test]
fn an_implicit_filter_isolates_no_subject() {
    let view = "(SELECT *, CASE WHEN id > 1 THEN amount END AS rest, CASE WHEN id > 1 THEN 0 ELSE amount END AS first FROM pay) t";
    for (items, expected) in [
        ("SUM(CASE WHEN id > 1 THEN 0 ELSE amount END)", "-"),
        ("SUM(CASE WHEN id > 1 THEN 0 WHEN id = 1 THEN amount ELSE 0 END)", "-"),
        ("SUM(amount * (id = 1)::int)", "-"),
        ("SUM(GREATEST(amount - 50, 0))", "-"),
        ("SUM(COALESCE(amount - rest + first, 0))", "-"),
        ("SUM(first)", "-"),
        ("SUM(rest)", "200"),
        ("SUM(rest), SUM(amount)", "-,210"),
        ("COUNT(rest), COUNT(*)", "-,6"),
        ("SUM((id > 1)::int), COUNT(*)", "-,6"),
        ("SUM((id > 3)::int), COUNT(*), AVG((id > 3)::int) = 0.5", "3,6,true"),
        ("SUM(CASE WHEN id > 1 THEN amount ELSE 0.0 END), SUM(amount)", "-,210"),
        ("SUM(CASE WHEN id > 3 THEN amount ELSE amount * 2 END), SUM(amount)", "270,210"),
        ("SUM(CASE WHEN id > 1 THEN amount ELSE amount * 2 END), SUM(amount)", "-,210"),
        ("SUM(amount - 10), SUM(amount * 0)", "150,0"),
    ] {
        assert_eq!(
            query_pay(&format!("SELECT {items} FROM {view} WHERE team = 'big'")),
            [expected],
            "{items}"
        );
    }
    // Of the three subjects that the filter leaves out, only two have an amount.
    let sql = "SELECT SUM(amount) FILTER (WHERE team = 'big'), SUM(amount) FROM pay WHERE team IN ('big', 'thin')";
    assert_eq!(query_pay(sql), ["-,225"]);
    // The one row with a NULL subject is protected too.
    let sql = "SELECT SUM(amount) FILTER (WHERE id IS NOT NULL), SUM(amount) FROM pay";
    assert_eq!(query_pay(sql), ["-,270"]);
}

#[test]
fn the_subject_is_traced_through_subqueries_and_equalities() {
    for (sql, expected) in [
        ("SELECT segment, COUNT(*) FROM list WHERE id IN (SELECT id FROM pay) GROUP BY 1", "1,3"),
        (
            "SELECT segment, SUM(s) FROM (SELECT l.id, segment, SUM(amount) AS s FROM list l JOIN pay p ON p.id = l.id GROUP BY 1, 2) t GROUP BY 1",
            "1,60",
        ),
        (
            "SELECT segment, SUM((SELECT SUM(amount) FROM pay WHERE pay.id = list.id)) FROM list GROUP BY 1",
            "1,60",
        ),
        ("SELECT segment, SUM(amount) FROM list LEFT JOIN pay USING (id) GROUP BY 1", "1,60"),
        ("SELECT SUM(amount) FROM pay WHERE amount > (SELECT AVG(amount) FROM pay) + 5", "180"),
        (
            "SELECT team, SUM(n) FROM (SELECT *, row_number() OVER (PARTITION BY id) AS n FROM pay) t WHERE id < 10 GROUP BY 1",
            "big,6",
        ),
        ("SELECT SUM(s) FROM (SELECT id, SUM(amount) AS s FROM pay GROUP BY id) t", "270"),
        ("SELECT SUM(amount * weight) FROM pay JOIN list USING (id)", "390"),
        ("SELECT SUM(SUM(amount)) OVER () FROM pay GROUP BY team LIMIT 1", "245"),
    ] {
        assert_eq!(query_pay(sql), [expected], "{sql}");
    }
}

#[test]
fn a_large_group_does_not_release_other_subjects_values() {
    for sql in [
        "SELECT t.amount, COUNT(*) FROM pay, (SELECT DISTINCT amount FROM pay) t GROUP BY 1",
        "SELECT t.amount, COUNT(*) FROM pay, (SELECT amount FROM pay UNION ALL SELECT 0) t GROUP BY 1",
        "SELECT AVG(m) FROM (SELECT p.id, MAX(q.amount) AS m FROM pay p JOIN pay q USING (team) GROUP BY 1) t",
        "SELECT AVG(m) FROM (SELECT MAX(q.amount) OVER (PARTITION BY p.id) AS m FROM pay p JOIN pay q USING (team)) t",
    ] {
        assert_fails(create_pay_job("'c'", sql).run_native(), "other subjects' rows");
    }
    let padded =
        "SELECT SUM(amount) FROM (SELECT id, amount FROM pay UNION ALL SELECT id, 0 FROM list) t";
    assert_fails(create_pay_job("'c'", padded).run_native(), "no longer have the `of` column");
}

const SHOP_TABLES: &str = r#"
name = "shop"
parties = ["shop", "bank", "regulator"]
tables.customers = { from = ["shop"], columns = { id = "int", segment = "int", current = "boolean" } }
tables.tags = { from = ["shop"], columns = { segment = "int", tag = "int" } }
tables.payments = { from = ["bank"], columns = { customer_id = "int", amount = "int" } }
views.paid = "SELECT * FROM customers JOIN payments ON customer_id = id"
"#;

/// Output `o` releases `sql` to the regulator, with at least 3 values of `of` in a group.
/// `extra_customers` are appended to the shop's table.
fn create_shop_job(of: &str, sql: &str, extra_customers: &str) -> TestJob {
    let release = format!("release = {{ min_group = 3, of = '{of}' }}");
    let customers = "id,segment,current\n1,1,1\n2,1,1\n3,1,1\n4,2,1\n,1,1\n,1,1\n";
    TestJob::new(format!(
        "{SHOP_TABLES}[outputs.o]\nto = ['regulator']\n{release}\nsql = '''\n{sql}\n'''\n"
    ))
    .with_csv("customers", [customers, extra_customers].concat())
    .with_csv("tags", "segment,tag\n1,7\n2,8\n")
    .with_csv("payments", "customer_id,amount\n1,1\n1,2\n2,10\n3,100\n3,200\n4,1000\n")
}

#[test]
fn several_spellings_of_one_subject_are_not_several_subjects() {
    let run_with_id_type = |ty: &str, id: &str| {
        let sql = format!("SELECT COUNT(*) FROM list WHERE {id} IN (SELECT id FROM pay)");
        let mut job = create_pay_job("'c'", &sql);
        job.contract =
            job.contract.replace("id = \"int\", segment", &format!("id = '{ty}', segment"));
        job.with_csv("list", "id,segment,weight\n1,1,1\n01,1,1\n001,1,1\n").run_native()
    };
    assert_eq!(run_with_id_type("smallint", "id").unwrap().get_table("o").to_lines(), [""; 0]);
    for ty in ["varchar(3)", "decimal(5,2)"] {
        assert_fails(run_with_id_type(ty, "id::int"), "no longer have the `of` column");
    }
}

#[test]
fn parameters_and_only_rows_of_work_with_min_group() {
    let sql = "SELECT CASE WHEN team = 'big' THEN 'c' ELSE 'd' END AS bank, team, SUM(amount) AS total FROM pay WHERE id > $min_id GROUP BY 1, 2 ORDER BY total DESC LIMIT 1";
    let mut job = create_pay_job("'c', 'd', 'client'", sql);
    job.contract += "only_rows_of = 'bank'\n[params]\nmin_id = { type = 'int', min = 0, max = 9 }";
    for (min_id, expected) in [(3, vec!["c,big,150"]), (4, vec![])] {
        job.parameters = vec![format!("min_id={min_id}")];
        let outcome = job.run_native().unwrap();
        let lines = [2, 3, 4].map(|party| outcome.outputs[party][0].1.to_lines());
        assert_eq!(lines, [expected, vec!["d,thin,-"], vec![]]);
    }
}

#[test]
fn queries_of_large_groups_return_the_same_result_as_rows() {
    let customers: String =
        (10..400).map(|id| format!("{id},{},{}\n", 1 + id % 2, id % 3 / 2)).collect();
    let payments: String =
        (0..1500).map(|index| format!("{},{}\n", 5 + index % 411, index % 97 + 1)).collect();
    for sql in [
        "SELECT segment, current, COUNT(DISTINCT id), COUNT(DISTINCT amount), SUM(DISTINCT amount) FROM paid GROUP BY 1, 2",
        "SELECT segment, stddev(amount), var_pop(amount), AVG(amount::double precision) FROM paid GROUP BY 1",
        "SELECT segment, AVG((amount > 50)::int), AVG((amount > 80)::int), COUNT(*) FROM paid GROUP BY 1",
        "SELECT amount / 25 AS band, COUNT(*) FILTER (WHERE current), COUNT(*) FROM paid GROUP BY band",
        "SELECT segment, SUM(amount) * 100 / SUM(SUM(amount)) OVER (), rank() OVER (ORDER BY SUM(amount)) FROM paid GROUP BY 1",
        "SELECT segment, SUM(amount) AS s FROM paid GROUP BY 1 HAVING COUNT(*) > 9 ORDER BY s DESC LIMIT 1",
        "WITH totals AS (SELECT customer_id, SUM(amount) AS s, COUNT(*) AS n FROM payments GROUP BY 1) SELECT segment, AVG(s), AVG(n) FROM customers JOIN totals ON customer_id = id GROUP BY 1",
        "SELECT segment, AVG(COALESCE(s, 0)) FROM customers LEFT JOIN (SELECT customer_id, SUM(amount) AS s FROM payments WHERE amount > 60 GROUP BY 1) t ON customer_id = id GROUP BY 1",
        "SELECT n, COUNT(*) FROM (SELECT id, COUNT(*) AS n FROM paid GROUP BY id) t GROUP BY n",
        "SELECT segment, COUNT(*) FROM customers WHERE NOT EXISTS (SELECT * FROM payments WHERE customer_id = id AND amount > 50) GROUP BY 1",
        "SELECT id IN (SELECT customer_id FROM payments WHERE amount > 90), COUNT(*) FROM customers WHERE id > 0 GROUP BY 1",
        "SELECT tag, SUM(amount) FROM paid JOIN tags USING (segment) GROUP BY tag",
        "SELECT segment, AVG(amount) FROM (SELECT *, row_number() OVER (PARTITION BY id ORDER BY amount DESC) AS n FROM paid) t WHERE n = 1 GROUP BY 1",
        "SELECT AVG(amount) FROM (SELECT DISTINCT ON (id) id, amount FROM paid ORDER BY id, amount) t",
        "SELECT AVG(amount - earlier) FROM (SELECT id, amount, lag(amount) OVER (PARTITION BY id ORDER BY amount) AS earlier FROM paid) t",
        "SELECT SUM(amount) FROM (SELECT * FROM paid ORDER BY amount DESC LIMIT 100) t",
        "SELECT COUNT(*) FROM (SELECT id FROM customers INTERSECT SELECT customer_id FROM payments) t",
        "SELECT COUNT(*) FROM (SELECT id FROM customers EXCEPT SELECT customer_id FROM payments WHERE amount > 30) t",
        "SELECT segment, AVG(n), AVG(m) FROM (SELECT id, segment, COUNT(DISTINCT amount) AS n, COUNT(DISTINCT amount / 50) AS m FROM paid GROUP BY 1, 2) t GROUP BY 1",
        "SELECT DISTINCT segment FROM paid GROUP BY segment, current",
        "SELECT segment, SUM(amount) FROM paid WHERE amount > (SELECT AVG(amount) FROM payments) GROUP BY 1",
    ] {
        // Bands partition payments, and the other groups partition customers.
        let of = if sql.contains("band") { "payments.customer_id" } else { "customers.id" };
        let job = create_shop_job(of, sql, &customers).with_output("p", "regulator", sql);
        let outcome =
            job.with_csv("payments", format!("customer_id,amount\n{payments}")).run_native();
        let outcome = outcome.unwrap_or_else(|error| panic!("{sql}: {error}"));
        assert!(!outcome.get_table("p").rows.is_empty(), "{sql}");
        assert_eq!(outcome.get_table("o"), outcome.get_table("p"), "{sql}");
    }
}

#[test]
fn random_join_suppression_matches_sqlite() {
    let mut rng = fastrand::Rng::with_seed(2);
    let customers: String =
        (10..400).map(|id| format!("{id},{},{}\n", rng.u8(..60), rng.u8(..2))).collect();
    let payment = |_| {
        format!("{},{}\n", rng.u16(..450).min(rng.u16(..450)), ["", "0", "3", "25"][rng.usize(..4)])
    };
    let payments = format!("customer_id,amount\n{}", (0..900).map(payment).collect::<String>());
    let sqlite = SqliteOracle::default();
    let load = |job: &TestJob, table, columns| {
        sqlite.load_table(table, columns, &std::fs::read(job.get_path(table)).unwrap(), b',')
    };
    let job = |sql: &str| {
        create_shop_job("customers.id", sql, &customers).with_csv("payments", &payments)
    };
    load(&job(""), "customers", "id int, segment int, current int");
    load(&job(""), "payments", "customer_id int, amount int");
    // Each aggregate, and the rows that contribute to it.
    for (aggregate, contributes) in [
        ("COUNT(*)", "true"),
        ("AVG(amount)", "amount IS NOT NULL"),
        ("SUM(COALESCE(amount, 0))", "amount <> 0"),
        ("SUM(amount) FILTER (WHERE current)", "current AND amount IS NOT NULL"),
        ("SUM(CASE WHEN amount < 5 THEN 0 ELSE 1 END)", "(amount < 5) IS NOT TRUE"),
    ] {
        for join in ["JOIN", "LEFT JOIN"] {
            let clauses =
                format!("FROM customers {join} payments ON customer_id = id GROUP BY segment");
            let expected = sqlite.query(&format!(
                "SELECT segment, iif(COUNT(DISTINCT id) FILTER (WHERE {contributes}) >= 3, {aggregate}, NULL) \
                 {clauses} HAVING COUNT(DISTINCT id) >= 3 ORDER BY segment"
            ));
            let outcome =
                job(&format!("SELECT segment, {aggregate} {clauses}")).run_native().unwrap();
            assert!((20..60).contains(&expected.rows.len()));
            assert_eq!(
                outcome.get_table("o").find_difference(&expected),
                None,
                "{aggregate} {join}"
            );
        }
    }
}
