//! The 22 TPC-H queries, one job each, timed against SQLite and validated against DuckDB.

use super::BenchmarkCase;
use super::join::{build_sqlite_baseline, build_sqlite_import};
use crate::Measurement;
use crate::baseline::SQLITE;
use crate::measurement::{MeasurementUnit, PerformanceTarget};
use crate::runner::{BenchmarkJob, CaseRunner};
use std::cell::{OnceCell, RefCell};
use std::rc::Rc;
use strongroom_tests::tpch::{TpchDataset, get_query_sql, list_referenced_tables};
use tempfile::TempDir;

const QUERY_COUNT: usize = 22;

/// `tpchgen` generates invalid tables below this scale factor.
const MIN_SCALE: f64 = 0.01;

/// The index that each of these queries needs to avoid a nested-loop table scan in SQLite.
const INDEXES: [(usize, &str); 8] = [
    (2, "partsupp (ps_partkey)"),
    (4, "lineitem (l_orderkey)"),
    (8, "lineitem (l_partkey)"),
    (13, "orders (o_custkey)"),
    (17, "lineitem (l_partkey)"),
    (20, "lineitem (l_partkey, l_suppkey)"),
    (21, "lineitem (l_orderkey)"),
    (22, "orders (o_custkey)"),
];

/// Replacements for syntax that SQLite cannot parse or would evaluate in floating point.
const SQLITE_REWRITES: [(&str, &str); 7] = [
    ("extract(year from l_shipdate)", "cast(substr(l_shipdate, 1, 4) as int)"),
    ("extract(year from o_orderdate)", "cast(substr(o_orderdate, 1, 4) as int)"),
    ("substring(c_phone from 1 for 2)", "substr(c_phone, 1, 2)"),
    ("0.06 - 0.01", "0.05"),
    ("0.06 + 0.01", "0.07"),
    ("count(o_orderkey)", "count(o_orderkey) as c_count"),
    (" (c_custkey, c_count)", ""),
];

fn translate_to_sqlite(sql: &str) -> String {
    let sql = SQLITE_REWRITES.iter().fold(sql.to_string(), |sql, (from, to)| sql.replace(from, to));
    let mut rest = &Vec::from_iter(sql.split_whitespace())[..];
    let mut words = Vec::new();
    loop {
        let (word, after) = match rest {
            ["date", day, sign @ ("+" | "-"), "interval", count, unit, after @ ..] => {
                (format!("date({day}, '{sign}{} {unit}')", count.trim_matches('\'')), after)
            }
            ["date", word, after @ ..] | [word, after @ ..] => (word.to_string(), after),
            [] => return words.join(" "),
        };
        words.push(word);
        rest = after;
    }
}

/// Loads the tables that query `number` references, with any single-column primary keys, and runs
/// it.
fn build_sqlite_statements(tpch: &TpchDataset, number: usize) -> Vec<String> {
    let sql = get_query_sql(number);
    let build_import = |(table, columns): (&str, String)| {
        let keys = if ["partsupp", "lineitem"].contains(&table) { 0 } else { 1 };
        let columns = columns.replacen(" int,", " integer primary key,", keys);
        build_sqlite_import(table, &columns, &tpch.get_path(table))
    };
    let indexes = INDEXES.iter().filter(|index| index.0 == number);
    let indexes = indexes.map(|(_, columns)| format!("CREATE INDEX needed ON {columns}"));
    let last =
        ["ANALYZE".into(), "PRAGMA case_sensitive_like = ON".into(), translate_to_sqlite(&sql)];
    list_referenced_tables(&sql).flat_map(build_import).chain(indexes).chain(last).collect()
}

/// State shared by the TPC-H cases of one invocation.
#[derive(Default)]
struct TpchSeries {
    tables: OnceCell<(TpchDataset, TempDir)>,
    /// Strongroom's and SQLite's median seconds for each completed query.
    seconds: RefCell<Vec<(f64, Option<f64>)>>,
}

impl TpchSeries {
    fn run_query(&self, bench: &CaseRunner, number: usize) {
        let Some(duckdb) = bench.find_duckdb() else { return };
        let scale = bench.settings.scale.max(MIN_SCALE);
        let (tpch, _) = self.tables.get_or_init(|| {
            let temporary = TempDir::new().unwrap();
            let parent_directory =
                bench.settings.export_directory.as_deref().unwrap_or(temporary.path());
            (
                TpchDataset::generate(
                    &parent_directory.join(format!("tpch/tables-{scale}")),
                    scale,
                ),
                temporary,
            )
        });
        let expected = tpch.compute_expected_results(&duckdb, number..=number).remove(0);
        let benchmark_job = BenchmarkJob::with_expected_result(
            tpch.build_job([number]),
            &format!("retailer/q{number}"),
            expected,
        );
        let baseline_run = build_sqlite_baseline(
            build_sqlite_statements(tpch, number),
            PerformanceTarget::Within(3.0),
        );
        let medians = bench.compare_with_baselines(
            &format!("query {number}, scale {scale}"),
            &benchmark_job,
            &[baseline_run],
        );

        let mut seconds = self.seconds.borrow_mut();
        seconds.push((medians.strongroom, medians.baselines[0]));
        if seconds.len() == QUERY_COUNT {
            let (strongroom_seconds, sqlite_seconds): (Vec<_>, Vec<_>) =
                seconds.iter().copied().unzip();
            let geometric_mean = |values: Vec<f64>| {
                (values.iter().map(|value| value.ln()).sum::<f64>() / QUERY_COUNT as f64).exp()
            };
            let description = format!("geometric mean of all {QUERY_COUNT} queries");
            let measurement = Measurement::new(
                description,
                geometric_mean(strongroom_seconds),
                MeasurementUnit::Seconds,
            )
            .with_target(PerformanceTarget::Faster(2.0));
            bench.record(match sqlite_seconds.into_iter().collect() {
                Some(sqlite_seconds) => {
                    measurement.with_reference("SQLite", geometric_mean(sqlite_seconds))
                }
                None => measurement.with_missing_dependency(&SQLITE.format_install_hint()),
            });
        }
    }
}

pub fn list_cases() -> impl Iterator<Item = BenchmarkCase> {
    let series = Rc::new(TpchSeries::default());
    (1..=QUERY_COUNT).map(move |number| {
        let series = series.clone();
        BenchmarkCase::new(format!("tpch/{number}"), move |bench| series.run_query(bench, number))
    })
}
