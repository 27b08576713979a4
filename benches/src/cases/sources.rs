//! Reads one table from each file format and database, at two sizes.
//!
//! The aggregation is pushed down to the owner, so the time measures the source reader.

use super::join::build_sqlite_import;
use super::queries::{
    GeneratedColumn, build_export_sql, build_generate_sql, build_random_macro,
    build_table_declaration,
};
use super::{BenchmarkCase, scaling};
use crate::baseline::SQLITE;
use crate::runner::{BenchmarkJob, CaseRunner};
use std::path::{Path, PathBuf};
use strongroom_tests::TestJob;
use strongroom_tests::databases::{DatabaseProduct, TestDatabase};

const COLUMNS: [GeneratedColumn; 5] = [
    ("id", "bigint", "i"),
    ("amount", "decimal(9,2)", "pick(10000000, 1) / 100"),
    ("day", "date", "DATE '2020-01-01' + pick(2000, 2)::int"),
    ("payee", "varchar(20)", "'payee ' || pick(50000, 3)"),
    ("score", "double precision", "pick(64000, 4) / 64"),
];

const AGGREGATE_SQL: &str = "SELECT COUNT(*) AS n, SUM(id) AS ids, SUM(amount) AS amounts, \
    SUM(day - DATE '1970-01-01') AS days, SUM(length(payee)) AS letters, \
    SUM((score * 64)::bigint) AS scores FROM";

/// Exports the table to a file with `extension`. `load_source` takes the table's name, its column
/// definitions and that file, and returns the location that the job reads.
fn run_source(
    bench: &CaseRunner,
    extension: &str,
    load_source: impl Fn(&str, &str, &Path) -> PathBuf,
) {
    let Some(duckdb) = bench.find_duckdb() else { return };
    let directory = tempfile::tempdir().unwrap();
    let seed = bench.settings.seed;
    let columns = COLUMNS.map(|(name, ty, _)| format!("{name} {ty}")).join(", ");
    scaling::record_time_scaling(bench, "rows of five columns read", 200_000, |rows| {
        let table = &format!("t{rows}");
        let file = directory.path().join(format!("{table}.{extension}"));
        let sql = format!("{AGGREGATE_SQL} {table}");
        let setup_sql = build_random_macro(seed)
            + &build_generate_sql(table, &COLUMNS, rows, seed)
            + &build_export_sql(table, &file);
        let expected = duckdb.run_queries(&setup_sql, std::slice::from_ref(&sql)).remove(0);
        let job = TestJob::new(format!(
            "name = 'source'\nparties = ['a']\n{}",
            build_table_declaration(table, "a", &COLUMNS)
        ));
        let job = job
            .with_file(table, &load_source(table, &columns, &file))
            .with_output("sums", "a", &sql);
        BenchmarkJob::with_expected_result(job, "a/sums", expected)
    });
}

fn run_sqlite(bench: &CaseRunner) {
    let Some(sqlite) = bench.require_dependency(SQLITE.find(), &SQLITE.format_install_hint())
    else {
        return;
    };
    run_source(bench, "csv", |table, columns, file| {
        let database = file.with_extension("db");
        let [create, import] = build_sqlite_import(table, columns, file);
        sqlite.run(&[database.display().to_string(), create, import]);
        database
    });
}

fn format_install_hint(dependency: &str) -> String {
    format!("{dependency} is not installed: run `scripts/setup --bench`")
}

fn run_database_server(
    bench: &CaseRunner,
    product: DatabaseProduct,
    address: fn(&TestDatabase) -> String,
) {
    let started =
        product.find_program_directory().and_then(|_| TestDatabase::start(product, false));
    let Some(server) =
        bench.require_dependency(started, &format_install_hint(&format!("{product:?}")))
    else {
        return;
    };
    run_source(bench, "csv", |table, columns, file| {
        server.load_table(table, columns, file, ',');
        address(&server).into()
    });
}

fn run_odbc(bench: &CaseRunner) {
    let mut directories = std::fs::read_dir("/usr/lib").into_iter().flatten().flatten();
    let driver = directories.find(|directory| directory.path().join("odbc/psqlodbcw.so").exists());
    if bench.require_dependency(driver, &format_install_hint("PostgreSQL's ODBC driver")).is_some()
    {
        run_database_server(bench, DatabaseProduct::Postgres, TestDatabase::get_odbc_url);
    }
}

pub fn list_cases() -> impl Iterator<Item = BenchmarkCase> {
    let format_case_name = |kind| format!("wide/sources/{kind}");
    let files = ["csv", "csv.gz", "parquet", "jsonl"].map(|extension| {
        BenchmarkCase::new(format_case_name(extension), move |bench| {
            run_source(bench, extension, |_, _, file| file.into())
        })
    });
    files.into_iter().chain([
        BenchmarkCase::new(format_case_name("sqlite"), run_sqlite),
        BenchmarkCase::new(format_case_name("postgresql"), |bench| {
            run_database_server(bench, DatabaseProduct::Postgres, TestDatabase::get_url)
        }),
        BenchmarkCase::new(format_case_name("mariadb"), |bench| {
            run_database_server(bench, DatabaseProduct::Mariadb, TestDatabase::get_url)
        }),
        BenchmarkCase::new(format_case_name("odbc"), run_odbc),
    ])
}
