//! SQL operators at two sizes. DuckDB generates the tables and computes the expected results.

use super::{BenchmarkCase, scaling};
use crate::runner::BenchmarkJob;
use std::path::Path;
use strongroom_tests::TestJob;
use strongroom_tests::duckdb::{DuckDb, contains_identifier, quote_path};

/// A column's name, type, and SQL expression for row `i`. `pick(n, salt)` is a pseudorandom integer
/// in `0..n`.
pub type GeneratedColumn = (&'static str, &'static str, &'static str);

/// There are `people()` customers and ten times as many payments. Two thirds of the payments match
/// a customer.
const CUSTOMERS: &[GeneratedColumn] = &[
    ("id", "int", "i"),
    ("email", "varchar(32)", "address(i)"),
    ("branch", "smallint", "i % 100"),
    ("account", "int", "i // 100"),
    ("currency", "varchar(3)", "money(i)"),
    ("joined", "date", "DATE '2020-01-01' + pick(1000, 1)::int"),
    ("balance", "bigint", "pick(people() * 1000, 2)"),
    ("segment", "int", "pick(50, 3)"),
];

const PAYMENTS: &[GeneratedColumn] = &[
    ("number", "int", "i"),
    ("payer", "int", "payer_of(i)"),
    ("payer_email", "varchar(32)", "address(payer_of(i))"),
    ("payer_branch", "smallint", "payer_of(i) % 100"),
    ("payer_account", "int", "payer_of(i) // 100"),
    ("payer_currency", "varchar(3)", "money(payer_of(i))"),
    ("paid", "date", "DATE '2020-01-01' + pick(1000, 5)::int"),
    ("left_over", "bigint", "pick(people() * 1000, 6)"),
    ("amount", "decimal(9,2)", "pick(100000, 7) / 100"),
];

const MACROS: &str = "
    CREATE MACRO payer_of(i) AS draw(i, people() * 3 // 2, 4);
    CREATE MACRO address(i) AS left(md5(i::varchar), 10 + (i % 9)::int) || '@example.org';
    CREATE MACRO money(i) AS ['EUR', 'GBP', 'USD'][1 + i % 3];";

const BY_SEGMENT: &str = "SELECT segment, COUNT(*) AS n, SUM(amount) AS total FROM customers";

/// Each case's name, description and query. `…` expands to [`BY_SEGMENT`].
const QUERIES: [(&str, &str, &str); 12] = [
    ("text-key", "joined by email address", "… JOIN payments ON payer_email = email"),
    (
        "composite-key",
        "joined by three columns",
        "… JOIN payments ON payer_branch = branch AND payer_account = account AND payer_currency = currency",
    ),
    ("outer-join", "in a full join", "… FULL JOIN payments ON payer = id"),
    (
        "keyed-band",
        "joined by a key and a band of dates",
        "… JOIN payments ON payer = id AND paid BETWEEN joined AND joined + 90",
    ),
    (
        "band",
        "joined by a band only",
        "… JOIN payments ON left_over BETWEEN balance - 500 AND balance + 500",
    ),
    (
        "anti-join",
        "in an anti join",
        "SELECT COUNT(*) AS n, SUM(amount) AS total FROM payments
         WHERE NOT EXISTS (SELECT 1 FROM customers WHERE id = payer)",
    ),
    (
        "many-groups",
        "grouped by payer",
        "SELECT n, COUNT(*) AS payers, SUM(total) AS total
         FROM (SELECT COUNT(*) AS n, SUM(amount) AS total FROM payments GROUP BY payer) AS each_payer
         GROUP BY n ORDER BY n",
    ),
    (
        "distinct",
        "with their distinct payers counted",
        "SELECT payer_branch, COUNT(DISTINCT payer) AS n FROM payments GROUP BY 1 ORDER BY 1",
    ),
    (
        "median",
        "with a median for each branch",
        "SELECT payer_branch, median(left_over) AS middle FROM payments GROUP BY 1 ORDER BY 1",
    ),
    (
        "rank-window",
        "ranked per payer",
        "SELECT place, COUNT(*) AS n, SUM(amount) AS total
         FROM (SELECT amount, rank() OVER (PARTITION BY payer ORDER BY paid) AS place FROM payments) AS ranked
         GROUP BY place ORDER BY place",
    ),
    (
        "sliding-window",
        "in a sliding window of 100",
        "SELECT SUM(recent) AS sums, SUM(most) AS maxima
         FROM (SELECT SUM(amount) OVER w AS recent, MAX(amount) OVER w AS most FROM payments
               WINDOW w AS (ORDER BY paid, number ROWS 99 PRECEDING)) AS slid",
    ),
    (
        "sort",
        "sorted and released",
        "SELECT amount, number FROM payments ORDER BY amount DESC, number",
    ),
];

/// Returns the statement that creates `table` with `rows` rows generated from `seed`.
pub fn build_generate_sql(
    table: &str,
    columns: &[GeneratedColumn],
    rows: usize,
    seed: u64,
) -> String {
    let values = columns.iter().map(|(name, ty, value)| format!("({value})::{ty} AS {name}"));
    let values = Vec::from_iter(values).join(", ").replace("pick(", "draw(i, ");
    format!(
        "CREATE TABLE {table} AS SELECT {values} FROM range({rows}) AS numbers(i) ORDER BY hash(i, {seed});"
    )
}

/// Returns the macro that [`build_generate_sql`] depends on. It hashes a concatenated string,
/// because DuckDB's `hash` mixes multiple arguments poorly.
pub fn build_random_macro(seed: u64) -> String {
    format!(
        "CREATE MACRO draw(i, n, salt) AS (hash(concat_ws(' ', i, salt, {seed})) % n::ubigint)::bigint;"
    )
}

/// Returns the contract section that declares `table`.
pub fn build_table_declaration(table: &str, owner: &str, columns: &[GeneratedColumn]) -> String {
    let format_column =
        |(name, ty, _): &GeneratedColumn| format!("columns.{name} = '{ty} not null'\n");
    format!(
        "[tables.{table}]\nfrom = ['{owner}']\n{}",
        columns.iter().map(format_column).collect::<String>()
    )
}

/// Returns the statement that writes `table` to `file`, in the format that its extension implies.
pub fn build_export_sql(table: &str, file: &Path) -> String {
    format!("COPY {table} TO {};", quote_path(file))
}

fn build_query_job(duckdb: &DuckDb, sql: &str, payment_count: usize, seed: u64) -> BenchmarkJob {
    let customer_count = payment_count.div_ceil(10);
    let mut job = TestJob::new("name = 'shape'\nparties = ['shop', 'bank']\n");
    let mut setup_sql = format!(
        "{} CREATE MACRO people() AS {customer_count}::bigint; {MACROS}",
        build_random_macro(seed)
    );
    for (table, owner, columns, rows) in [
        ("customers", "shop", CUSTOMERS, customer_count),
        ("payments", "bank", PAYMENTS, payment_count),
    ] {
        // Only referenced columns are generated, so that parsing does not dominate the time.
        let columns = Vec::from_iter(
            columns.iter().copied().filter(|column| contains_identifier(sql, column.0)),
        );
        if contains_identifier(sql, table) {
            job = job.with_csv(table, "");
            job.contract += &build_table_declaration(table, owner, &columns);
            setup_sql += &build_generate_sql(table, &columns, rows, seed);
            setup_sql += &build_export_sql(table, job.get_path(table));
        }
    }
    let expected = duckdb.run_queries(&setup_sql, &[sql.into()]).remove(0);
    BenchmarkJob::with_expected_result(
        job.with_output("answer", "shop", sql),
        "shop/answer",
        expected,
    )
}

pub fn list_cases() -> impl Iterator<Item = BenchmarkCase> {
    QUERIES.into_iter().map(|(name, description, sql)| {
        BenchmarkCase::new(format!("wide/sql/{name}"), move |bench| {
            let Some(duckdb) = bench.find_duckdb() else { return };
            let expand_query =
                |join| format!("{BY_SEGMENT}{join} GROUP BY segment ORDER BY segment");
            let sql = sql.strip_prefix('…').map_or(sql.into(), expand_query);
            scaling::record_instruction_scaling(
                bench,
                &format!("payments {description}"),
                100_000,
                |rows| build_query_job(&duckdb, &sql, rows, bench.settings.seed),
            );
        })
    })
}
