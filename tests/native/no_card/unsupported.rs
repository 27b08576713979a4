//! Constructs that need a card are rejected, with a reason, before any data is read.

use super::make_tables;
use strongroom_protocol::agreement::Alignment;
use strongroom_tests::TestJob;
use strongroom_tests::batch::assert_no_failures;

/// Returns a failure message unless `job` is rejected at `location` with `reason`.
fn check_rejection(job: &TestJob, location: &str, reason: &str) -> Option<String> {
    let error = job.compile_mpc_plan(Alignment::Intersection).err().unwrap_or_default();
    let start = format!("{location} cannot be computed without a card: ");
    (!error.starts_with(&start) || !error.contains(reason)).then(|| format!("{reason}: {error}"))
}

#[test]
fn unsupported_queries_are_rejected() {
    let cases = "
        SELECT one.x, two.x FROM one JOIN two USING (k) => only counts, sums and averages
        SELECT k FROM one WHERE k IN (SELECT k FROM two) => only counts, sums and averages
        SELECT one.x + two.x FROM one, two => only counts, sums and averages
        SELECT x FROM pool ORDER BY x LIMIT 1 => only counts, sums and averages
        SELECT rank() OVER (ORDER BY x) FROM pool => only counts, sums and averages
        SELECT x - (SELECT sum(x) FROM pool) FROM two => only counts, sums and averages
        SELECT max(x) FROM pool => MIN and MAX
        SELECT sum(x::double precision) FROM pool => cast them to a decimal
        SELECT count(*) FROM one JOIN two USING (k) WHERE one.x > two.x => compares the values
        SELECT sum(one.x / two.x) FROM one JOIN two USING (k) => other than by +, -, *
        SELECT sum(round(one.x * two.x)) FROM one JOIN two USING (k) => other than by +, -, *
        SELECT one.n + two.n, count(*) FROM one JOIN two USING (k) GROUP BY 1 => groups by a value
        SELECT count(*) FROM one JOIN two USING (k) JOIN three ON three.s = two.s => not all on the same key
        SELECT count(*) FROM (SELECT sum(n) AS k FROM one) t JOIN two USING (k) => one row of a table
        SELECT count(*) FROM one WHERE k NOT IN (SELECT k FROM two) => write NOT EXISTS
        SELECT count(*) FROM one WHERE k IN (SELECT k FROM pool) => searches the rows
        SELECT count(*) FROM (SELECT * FROM pool ORDER BY x LIMIT 3) t => ranks or limits
        SELECT count(DISTINCT s) FROM pool => may share
        SELECT count(DISTINCT one.s) FROM one JOIN two USING (k) => may share
        SELECT count(DISTINCT k) FROM one JOIN two USING (k) WHERE one.f OR two.f => distinct values among
        SELECT sum(n * n) FROM (SELECT count(*) AS n FROM pool GROUP BY s) t => aggregates or joins the groups
        SELECT s, sum(x) FROM pool GROUP BY s ORDER BY 2 LIMIT 1 => groups that are dropped
        SELECT s FROM pool GROUP BY s HAVING avg(x) > 1 => HAVING can only compare
        SELECT s FROM pool GROUP BY s HAVING count(*) = 1 => HAVING can only compare
        SELECT count(*) FROM pool p, pool q, pool r, pool s, pool t, pool u => more than 256 joins";
    let conditions = (0..9).map(|n| format!("(one.n = {n} OR two.n = {n})"));
    let conditions = Vec::from_iter(conditions).join(" AND ");
    let wide =
        format!("SELECT count(*) FROM one JOIN two USING (k) WHERE {conditions} => 256 products");
    let job = make_tables(0).0;
    let failure = |case: &str| {
        let (sql, reason) = case.split_once(" => ").unwrap();
        let report =
            check_rejection(&job.clone().with_output("o", "a", sql), "output `o`", reason)?;
        Some(format!("{sql}\n{report}"))
    };
    assert_no_failures(cases.trim().lines().chain([&wide[..]]).filter_map(failure).collect());
}

#[test]
fn unsupported_contract_features_are_rejected() {
    let output =
        |terms: &str, sql: &str| format!("[outputs.o]\nto = ['d']\n{terms}\nsql = \"{sql}\"\n");
    let rows = |sql: &str| output("release = 'rows'", sql);
    let model = |terms: &str, train: &str, sql: &str| {
        format!("[models.m]\n{terms}\ntrain = 'SELECT {train} FROM pool'\n{}", rows(sql))
    };
    let scoring = |terms: &str| model(terms, "x, f", "SELECT score FROM predict(m, one)");
    let cases = [
        (
            output("release = { min_group = 5, of = 'pool.k' }", "SELECT count(*) FROM pool"),
            "output `o`",
            "`min_group` needs a card",
        ),
        (
            output("release = 'rows'\nonly_rows_of = ['s']", "SELECT s FROM one"),
            "output `o`",
            "`only_rows_of` needs a card",
        ),
        (scoring("kind = 'knn'\nlabel = 'f'"), "model `m`", "`knn` needs"),
        (scoring("kind = 'svm'\nlabel = 'f'"), "model `m`", "`svm` needs"),
        (
            model("kind = 'kmeans'\nk = 2", "x, n", "SELECT prediction FROM predict(m, one)"),
            "model `m`",
            "`kmeans`",
        ),
        (
            model(
                "kind = 'sequences'\nmin_support = 0.1",
                "k AS sequence, n AS time, s AS item",
                "SELECT * FROM patterns(m)",
            ),
            "model `m`",
            "`sequences` needs",
        ),
        (
            "[views]\nv = 'SELECT one.x FROM one JOIN two USING (k)'\n".to_string()
                + &model("kind = 'tree'\nlabel = 'f'", "x, f", "SELECT score FROM predict(m, v)"),
            "output `o`",
            "rows that span several parties",
        ),
        (
            "[legacy_keys]\npans = { from = 'a', kind = 'tdes' }\n".to_string()
                + &rows("SELECT tdes_ecb_decrypt('pans', s) FROM one"),
            "legacy key `pans`",
            "only a card may hold",
        ),
        (
            "[checks]\nc = 'SELECT min(x) > 0 FROM pool'\n".to_string() + &rows("SELECT 1"),
            "check `c`",
            "MIN and MAX",
        ),
    ];
    let failure = |(contract_suffix, location, reason): &(String, &str, &str)| {
        let mut job = make_tables(0).0;
        job.contract += contract_suffix;
        check_rejection(&job, location, reason)
    };
    assert_no_failures(cases.iter().filter_map(failure).collect());
}
