//! TPC-H, with its tables split among three parties. Data and query templates come from `tpchgen`.

use crate::duckdb::{DuckDb, contains_identifier, quote_path};
use crate::{TestJob, TextTable};
use std::fmt::Display;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use tpchgen::csv::*;
use tpchgen::generators::*;

/// Each table's name, owner, column prefix and columns.
const TABLES: [(&str, &str, &str, &str); 8] = [
    ("region", "retailer", "r", "regionkey int; name varchar(25); comment varchar(152)"),
    (
        "nation",
        "retailer",
        "n",
        "nationkey int; name varchar(25); regionkey int; comment varchar(152)",
    ),
    (
        "customer",
        "retailer",
        "c",
        "custkey int; name varchar(25); address varchar(40); nationkey int; phone varchar(15); \
        acctbal decimal(15,2); mktsegment varchar(10); comment varchar(117)",
    ),
    (
        "orders",
        "retailer",
        "o",
        "orderkey int; custkey int; orderstatus varchar(1); totalprice decimal(15,2); orderdate date; \
        orderpriority varchar(15); clerk varchar(15); shippriority int; comment varchar(79)",
    ),
    (
        "part",
        "maker",
        "p",
        "partkey int; name varchar(55); mfgr varchar(25); brand varchar(10); type varchar(25); size int; \
        container varchar(10); retailprice decimal(15,2); comment varchar(23)",
    ),
    (
        "supplier",
        "maker",
        "s",
        "suppkey int; name varchar(25); address varchar(40); nationkey int; phone varchar(15); \
        acctbal decimal(15,2); comment varchar(101)",
    ),
    (
        "partsupp",
        "maker",
        "ps",
        "partkey int; suppkey int; availqty int; supplycost decimal(15,2); comment varchar(199)",
    ),
    (
        "lineitem",
        "shipper",
        "l",
        "orderkey int; partkey int; suppkey int; linenumber int; quantity decimal(15,2); \
        extendedprice decimal(15,2); discount decimal(15,2); tax decimal(15,2); returnflag varchar(1); linestatus varchar(1); \
        shipdate date; commitdate date; receiptdate date; shipinstruct varchar(25); shipmode varchar(10); comment varchar(44)",
    ),
];

/// Each query's parameters for validation, and its row limit, from the specification.
const QUERIES: [(&str, Option<u32>); 22] = [
    ("90", None),
    ("15,BRASS,EUROPE", Some(100)),
    ("BUILDING,1995-03-15", Some(10)),
    ("1993-07-01", None),
    ("ASIA,1994-01-01", None),
    ("1994-01-01,0.06,24", None),
    ("FRANCE,GERMANY", None),
    ("BRAZIL,AMERICA,ECONOMY ANODIZED STEEL", None),
    ("green", None),
    ("1993-10-01", Some(20)),
    ("GERMANY,0.0001", None),
    ("MAIL,SHIP,1994-01-01", None),
    ("special,requests", None),
    ("1995-09-01", None),
    ("1996-01-01", None),
    ("Brand#45,MEDIUM POLISHED,49,14,23,45,19,3,36,9", None),
    ("Brand#23,MED BOX", None),
    ("300", Some(100)),
    ("Brand#12,Brand#23,Brand#34,1,10,20", None),
    ("forest,1994-01-01,CANADA", None),
    ("SAUDI ARABIA", Some(100)),
    ("13,31,23,29,30,18,17", None),
];

/// Each table's `max_rows_per_key`.
const KEY_LIMITS: [(&str, &str); 6] = [
    ("customer", "c_custkey = 1"),
    ("orders", "o_orderkey = 1, o_custkey = 50"),
    ("part", "p_partkey = 1"),
    ("supplier", "s_suppkey = 1"),
    ("partsupp", "ps_partkey = 4"),
    ("lineitem", "l_orderkey = 7, l_partkey = 80"),
];

fn parse_columns(prefix: &str, columns: &str) -> impl Iterator<Item = (String, String)> {
    columns
        .split("; ")
        .map(|column| column.split_once(' ').unwrap())
        .map(move |(name, ty)| (format!("{prefix}_{name}"), ty.into()))
}

/// Returns the SQL of query `number`, in `1..=22`.
pub fn get_query_sql(number: usize) -> String {
    let (parameters, limit) = QUERIES[number - 1];
    let mut sql = tpchgen::q_and_a::queries::query(number as i32)
        .unwrap()
        .replace("day (3)", "day")
        .replace(":s", "");
    for (index, value) in parameters.split(',').enumerate().collect::<Vec<_>>().into_iter().rev() {
        sql = sql.replace(&format!(":{}", index + 1), value);
    }
    let sql = match sql.split(';').collect::<Vec<_>>()[..] {
        [view, query, _, _] => format!(
            "{}) {query}",
            view.replacen("create view", "with", 1).replacen(") as", ") as (", 1)
        ),
        _ => sql.trim_end().trim_end_matches(';').into(),
    };
    sql + &limit.map_or(String::new(), |limit| format!(" limit {limit}"))
}

pub struct TpchDataset {
    directory: PathBuf,
}

impl TpchDataset {
    /// Generates the tables in `directory`, unless an earlier call completed them.
    pub fn generate(directory: &Path, scale: f64) -> TpchDataset {
        fn write_table<T: Display>(path: PathBuf, header: &str, rows: impl Iterator<Item = T>) {
            let mut file = BufWriter::new(File::create(path).unwrap());
            writeln!(file, "{header}").unwrap();
            rows.for_each(|row| writeln!(file, "{row}").unwrap());
            file.flush().unwrap();
        }
        let tpch = TpchDataset { directory: directory.into() };
        macro_rules! tables {
            ($($name:literal $generator:ident $csv:ident),*) => {$(
                write_table(tpch.get_path($name), $csv::header(), $generator::new(scale, 1, 1).iter().map($csv::new));
            )*};
        }
        if !directory.join("complete").exists() {
            std::fs::create_dir_all(directory).unwrap();
            tables!(
                "region" RegionGenerator RegionCsv, "nation" NationGenerator NationCsv,
                "customer" CustomerGenerator CustomerCsv, "orders" OrderGenerator OrderCsv,
                "part" PartGenerator PartCsv, "supplier" SupplierGenerator SupplierCsv,
                "partsupp" PartSuppGenerator PartSuppCsv, "lineitem" LineItemGenerator LineItemCsv
            );
            File::create(directory.join("complete")).unwrap();
        }
        tpch
    }

    pub fn get_path(&self, table: &str) -> PathBuf {
        self.directory.join(format!("{table}.csv"))
    }

    /// Builds a job with the output `qN` for each number N in `queries`.
    pub fn build_job(&self, queries: impl IntoIterator<Item = usize>) -> TestJob {
        let mut job = TestJob::new("name = 'tpch'\nparties = ['retailer', 'maker', 'shipper']\n");
        for (table, owner, prefix, declared) in TABLES {
            job.contract += &format!("[tables.{table}]\nfrom = ['{owner}']\n");
            job.contract.extend(
                parse_columns(prefix, declared)
                    .map(|(name, ty)| format!("columns.{name} = '{ty} not null'\n")),
            );
            let limits = KEY_LIMITS.iter().filter(|(limited, _)| *limited == table);
            job.contract
                .extend(limits.map(|(_, limits)| format!("max_rows_per_key = {{ {limits} }}\n")));
            job = job.with_file(table, &self.get_path(table));
        }
        queries.into_iter().fold(job, |job, number| {
            job.with_output(&format!("q{number}"), "retailer", &get_query_sql(number))
        })
    }

    /// Returns DuckDB's result for each query number in `queries`.
    pub fn compute_expected_results(
        &self,
        duckdb: &DuckDb,
        queries: impl Iterator<Item = usize>,
    ) -> Vec<TextTable> {
        let queries = Vec::from_iter(queries.map(get_query_sql));
        let load = |(table, columns): (&str, String)| {
            let path = quote_path(&self.get_path(table));
            format!("CREATE TABLE {table} ({columns}); COPY {table} FROM {path} (HEADER);")
        };
        duckdb.run_queries(
            &list_referenced_tables(&queries.join(" ")).map(load).collect::<String>(),
            &queries,
        )
    }
}

/// Returns the tables that `sql` references, each with its `CREATE TABLE` column definitions.
pub fn list_referenced_tables(sql: &str) -> impl Iterator<Item = (&'static str, String)> {
    TABLES.into_iter().filter(|table| contains_identifier(sql, table.0)).map(
        |(table, _, prefix, declared)| {
            let declared = parse_columns(prefix, declared).map(|(name, ty)| format!("{name} {ty}"));
            (table, Vec::from_iter(declared).join(", "))
        },
    )
}
