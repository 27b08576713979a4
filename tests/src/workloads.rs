//! Example and generated jobs, with their data, for tests and benchmarks.

use crate::{TestJob, TextTable, get_repository_root};
use std::collections::{BTreeMap, HashMap};
use std::fmt::Write;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

/// Returns a job with the contract of `examples/{name}`, and no data.
pub fn load_example(name: &str) -> TestJob {
    TestJob::new(
        std::fs::read_to_string(
            get_repository_root().join("examples").join(name).join("contract.toml"),
        )
        .unwrap(),
    )
}

/// The loan-risk example on the PKDD'99 files in `directory`.
pub fn build_loan_risk_job(directory: &Path) -> TestJob {
    let job = TestJob::new(include_str!("../../examples/loan-risk/contract.toml"))
        .with_sources(include_str!("../../examples/loan-risk/sources.toml"))
        .with_file("trans", &directory.join("trans_preloan.asc"));
    let add_table =
        |job: TestJob, table| job.with_file(table, &directory.join(format!("{table}.asc")));
    ["loan", "account", "disp", "client", "card"].into_iter().fold(job, add_table)
}

/// The example's tables and views, without its models and outputs.
pub fn build_loan_features_job(directory: &Path) -> TestJob {
    let mut job = build_loan_risk_job(directory);
    job.contract.truncate(job.contract.find("[models.").unwrap());
    job
}

/// The learners that are compared on the loans: a name, settings, and the columns to learn from.
pub const LOAN_LEARNERS: [(&str, &str, &str); 4] = [
    ("costing", "kind = 'costing'\ncost = 'stake'\nignore = ['loan_id', 'granted']", "*"),
    ("bagging", "kind = 'bagging'\nignore = ['loan_id', 'granted', 'stake']", "*"),
    (
        "alone",
        "kind = 'costing'\ncost = 'stake'\nignore = ['loan_id']",
        "loan_id, defaulted, stake, amount, duration, payments",
    ),
    ("boosting", "kind = 'boosting'\ncost = 'stake'\nignore = ['loan_id', 'granted']", "*"),
];

/// How the loans are divided between training and testing.
#[derive(Clone, Copy, Debug)]
pub enum LoanSplit {
    TenFold,
    /// Trains on seven of ten random folds, and tests on the other three.
    Random,
    /// Trains on loans granted before 1997, and tests on the rest.
    ByTime,
}

/// Builds a job with one output per entry of [`LOAN_LEARNERS`]. Its columns, in millions, are
/// `profit` (with the model) and `everybody` (approving every loan).
pub fn build_loan_profits_job(directory: &Path, split: LoanSplit) -> TestJob {
    let mut job = build_loan_features_job(directory);
    let (train_filter, test_filter) = match split {
        LoanSplit::TenFold => ("true", "true"),
        LoanSplit::Random => (
            "loan_id NOT IN (SELECT loan_id FROM held_out)",
            "loan_id IN (SELECT loan_id FROM held_out)",
        ),
        LoanSplit::ByTime => ("granted < '1997-01-01'", "granted >= '1997-01-01'"),
    };
    job.contract += &format!(
        "held_out = 'SELECT loan_id FROM cross_validate(dealer, 10) WHERE fold <= 3'\n\
         tested = \"SELECT * FROM features WHERE {test_filter}\"\n\
         [models.dealer]\nkind = 'tree'\nlabel = 'one'\ntrain = 'SELECT loan_id, true AS one FROM loan'\n"
    );
    for (name, settings, columns) in LOAN_LEARNERS {
        job.contract += &format!(
            "[models.{name}]\n{settings}\nlabel = 'defaulted'\nrounds = 200\n\
             train = \"SELECT {columns} FROM features WHERE {train_filter}\"\n"
        );
        let scored = match split {
            LoanSplit::TenFold => format!("cross_validate({name}, 10)"),
            _ => format!("predict({name}, tested)"),
        };
        let sql = format!(
            "SELECT COALESCE(SUM(gain) FILTER (WHERE NOT prediction), 0) / 1e6 AS profit, SUM(gain) / 1e6 AS everybody
             FROM (SELECT prediction, CASE WHEN defaulted THEN -stake ELSE stake END AS gain FROM {scored}) AS scored"
        );
        job = job.with_output(name, "loans", &sql);
    }
    job
}

/// The join example's query, for another engine.
pub const JOIN_SQL: &str = "SELECT segment, COUNT(*) AS payments, SUM(amount) AS total \
    FROM customers JOIN payments ON customer_id = id GROUP BY segment ORDER BY segment";

/// Which side of a join has one key in half of its rows.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum JoinSkew {
    None,
    Customers,
    Payments,
}

/// The join example: customers in 50 segments, and payments of which two thirds match a customer.
pub fn build_join_job(customer_count: usize, payment_count: usize, seed: u64) -> TestJob {
    build_skewed_join_job(customer_count, payment_count, JoinSkew::None, seed)
}

/// Like [`build_join_job`], with the `max_rows_per_key` limits that hash partitioning across cards
/// needs. `customer_count` must be close to `payment_count`.
pub fn build_partitionable_join_job(
    customer_count: usize,
    payment_count: usize,
    seed: u64,
) -> TestJob {
    let mut job = build_join_job(customer_count, payment_count, seed);
    for (table, limit) in [("customers", "id = 1"), ("payments", "customer_id = 100")] {
        let header = format!("[tables.{table}]\n");
        job.contract =
            job.contract.replace(&header, &format!("{header}max_rows_per_key = {{ {limit} }}\n"));
    }
    job
}

pub fn build_skewed_join_job(
    customer_count: usize,
    payment_count: usize,
    skew: JoinSkew,
    seed: u64,
) -> TestJob {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut ids: Vec<usize> = (0..customer_count * 3 / 2).collect();
    rng.shuffle(&mut ids);
    let mut left = String::from("id,segment\n");
    let mut right = String::from("customer_id,amount\n");
    let is_heavy_row = |side, row: usize| {
        skew == side && row.is_multiple_of(2) || skew != JoinSkew::None && row == 0
    };
    for row in 0..customer_count {
        let id = ids[if is_heavy_row(JoinSkew::Customers, row) { 0 } else { row }];
        writeln!(left, "{id},{}", rng.u8(..50)).unwrap();
    }
    for row in 0..payment_count {
        let id =
            if is_heavy_row(JoinSkew::Payments, row) { ids[0] } else { rng.usize(..ids.len()) };
        writeln!(right, "{id},{}", rng.u32(1..100_000)).unwrap();
    }
    TestJob::new(include_str!("../../examples/join/contract.toml"))
        .with_csv("customers", left)
        .with_csv("payments", right)
}

/// Parses each row of a generated CSV file as `N` integers.
fn read_numeric_rows<const N: usize>(path: &Path) -> impl Iterator<Item = [u64; N]> {
    BufReader::new(File::open(path).unwrap()).lines().skip(1).map(|line| {
        let line = line.unwrap();
        let mut cells = line.split(',');
        [(); N].map(|()| cells.next().unwrap().parse().unwrap())
    })
}

/// Sums `[segment, count, total]` triples by segment.
fn aggregate_by_segment(partial_sums: impl Iterator<Item = [u64; 3]>) -> TextTable {
    let mut segments = BTreeMap::<u64, [u64; 2]>::new();
    for [segment, count, total] in partial_sums {
        let sums = segments.entry(segment).or_default();
        *sums = [sums[0] + count, sums[1] + total];
    }
    let format_line =
        |(segment, [count, total]): (_, [_; 2])| format!("{segment},{count},{total}\n");
    let lines: String = segments.into_iter().map(format_line).collect();
    TextTable::from_csv(&format!("segment,payments,total\n{lines}"))
}

/// Computes the expected result of a generated join `job` from its input files.
pub fn compute_join_result(job: &TestJob) -> TextTable {
    let mut sums_by_customer = HashMap::<u64, [u64; 2]>::new();
    for [id, amount] in read_numeric_rows(job.get_path("payments")) {
        let sums = sums_by_customer.entry(id).or_default();
        *sums = [sums[0] + 1, sums[1] + amount];
    }
    aggregate_by_segment(read_numeric_rows(job.get_path("customers")).filter_map(
        |[id, segment]| sums_by_customer.get(&id).map(|&[count, total]| [segment, count, total]),
    ))
}

/// Returns a job that counts and sums one table by segment on the card, and its expected result.
pub fn build_scan_job(row_count: usize, seed: u64) -> (TestJob, TextTable) {
    let mut rng = fastrand::Rng::with_seed(seed);
    let lines = (0..row_count).map(|_| format!("{},{}\n", rng.u8(..50), rng.u32(1..100_000)));
    let contract = "name = 'scan'\nparties = ['shop', 'bank']\n[tables.payments]\nfrom = ['bank']\n\
                    columns = { segment = 'int not null', amount = 'int not null' }\n";
    let sql =
        "SELECT segment, COUNT(*) AS payments, SUM(amount) AS total FROM payments GROUP BY segment";
    let job = TestJob::new(contract).with_output("segments", "shop", sql);
    let job = job.with_csv("payments", format!("segment,amount\n{}", lines.collect::<String>()));
    let partial_sums =
        read_numeric_rows(job.get_path("payments")).map(|[segment, amount]| [segment, 1, amount]);
    let expected = aggregate_by_segment(partial_sums);
    (job, expected)
}

/// Returns a job that intersects two sets of `row_count` 63-bit ids, half of them shared, and the
/// sorted intersection.
pub fn build_intersection_job(row_count: usize, seed: u64) -> (TestJob, Vec<u64>) {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut ids = Vec::from_iter((0..2 * row_count - row_count / 2).map(|_| rng.u64(..1 << 63)));
    let mut common = ids[row_count - row_count / 2..row_count].to_vec();
    common.sort_unstable();
    let mut to_shuffled_csv = |ids: &mut [u64]| {
        rng.shuffle(ids);
        ids.iter().fold(String::from("id\n"), |text, id| text + &id.to_string() + "\n")
    };
    let left_csv = to_shuffled_csv(&mut ids[..row_count].to_vec());
    let right_csv = to_shuffled_csv(&mut ids[row_count - row_count / 2..]);
    let contract = "name = 'intersection'\nparties = ['a', 'b']\n\
                    tables.ours = { from = ['a'], columns = { id = 'bigint not null' } }\n\
                    tables.theirs = { from = ['b'], columns = { id = 'bigint not null' } }\n";
    let sql = "SELECT id FROM ours WHERE id IN (SELECT id FROM theirs)";
    (
        TestJob::new(contract)
            .with_output("common", "a", sql)
            .with_csv("ours", left_csv)
            .with_csv("theirs", right_csv),
        common,
    )
}

pub const SHOPPERS_CONTRACT: &str = r#"
name = "shoppers"
parties = ["a", "b"]
views.usual = "SELECT * FROM t WHERE id >= 0"
models.odd = { kind = "outliers", train = "SELECT spent, visits, joined, card FROM usual" }
models.kinds = { kind = "kmeans", k = 3, scale = true, train = "SELECT spent, visits, card FROM usual" }

[tables.t]
from = ["a", "b"]
columns = { id = "int", kind = "int", spent = "double", visits = "int", joined = "date", card = "varchar(5)" }
"#;

/// Three clusters of shoppers in the ratio 3:2:1, pooled from two parties, plus four outliers.
pub fn build_shoppers_job(row_count: usize, seed: u64) -> TestJob {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut generate_row = |id: usize| {
        let kind = [0, 0, 0, 1, 1, 2][id % 6];
        let mut sample_noise = |scale: f64| (0..4).map(|_| rng.f64() - 0.5).sum::<f64>() * scale;
        let spent = [100.0, 200.0, 100.0][kind] + sample_noise(15.0);
        let sessions = [20.0, 20.0, 60.0][kind] + sample_noise(5.0);
        let year = 2010.0 + sample_noise(5.0);
        let card = ["blue", "gold", "blue"][kind];
        format!("{id},{kind},{spent:.2},{sessions:.0},{year:.0}-06-01,{card}\n")
    };
    let header = "id,kind,spent,visits,joined,card\n";
    let mut generate_lines =
        |ids: std::ops::Range<usize>| ids.map(&mut generate_row).collect::<String>();
    let outliers = "-1,0,100,,2010-06-01,blue\n-2,0,100,20,2010-06-01,black\n\
                   -3,0,100,20,1950-06-01,blue\n-4,0,900,500,2010-06-01,blue\n";
    let mut job = TestJob::new(SHOPPERS_CONTRACT)
        .with_csv("t@a", format!("{header}{}", generate_lines(0..row_count / 3)))
        .with_csv("t@b", format!("{header}{}{outliers}", generate_lines(row_count / 3..row_count)))
        .with_output(
            "strange",
            "a",
            "SELECT id, prediction, reasons FROM predict(odd, t) WHERE id < 0 ORDER BY id",
        )
        .with_output(
            "scores",
            "a",
            "SELECT SUM(score) AS total, AVG(prediction::int) AS flagged FROM predict(odd, usual)",
        )
        .with_output(
            "kinds",
            "a",
            "SELECT prediction, MIN(kind) AS least, MAX(kind) AS most, SUM(score), MAX(reasons)
             FROM predict(kinds, usual) GROUP BY prediction",
        );
    job.seed = Some(seed);
    job
}
