//! SQL with no card, compared with the card's firmware and with SQLite.

mod answers;
mod disclosure;
mod estimates;
mod failures;
mod random;
mod unsupported;

use strongroom_tests::batch::{assert_no_failures, run_queries};
use strongroom_tests::sqlite::SqliteOracle;
use strongroom_tests::{TestJob, TextTable};

const PARTIES: [&str; 4] = ["a", "b", "c", "d"];

/// Each table's name, its owners' indices, the types of `k`, `n` and `x`, and the row count per
/// owner. `k` is unique in `two` and `three`.
const TABLES: [(&str, &[usize], [&str; 3], usize); 5] = [
    ("one", &[0], ["int", "int", "decimal(6,2)"], 30),
    ("two", &[1], ["bigint", "smallint not null", "decimal(20,3)"], 12),
    ("three", &[2], ["smallint", "bigint", "decimal(4,2) not null"], 14),
    ("pool", &[0, 1, 2], ["int", "int", "decimal(9,2)"], 8),
    ("void", &[1], ["int", "int", "decimal(6,2)"], 0),
];

/// Tables with NULLs and negative numbers. Outputs go to `a`, and the seed decides which tables it
/// owns, if any. Fractions are quarters, so that SQLite's floating point is exact.
fn make_tables(seed: u64) -> (TestJob, SqliteOracle) {
    let mut rng = fastrand::Rng::with_seed(seed);
    let sqlite = SqliteOracle::default();
    let mut job = TestJob::new(format!("name = 'joint'\nparties = {PARTIES:?}\n"));
    for (name, owners, [k, n, x], rows) in TABLES {
        let owners =
            Vec::from_iter(owners.iter().map(|index| PARTIES[(index + seed as usize) % 4]));
        job.contract += &format!(
            "[tables.{name}]\nfrom = {owners:?}\n\
            columns = {{ k = '{k}', n = '{n}', x = '{x}', s = 'varchar(40)', f = 'boolean' }}\n"
        );
        for owner in owners {
            let row = |index| {
                let words = ["é", "b", "a value that takes several numbers", owner];
                let cells = [
                    (
                        k,
                        if ["two", "three"].contains(&name) { index } else { rng.usize(..16) }
                            .to_string(),
                    ),
                    (n, rng.i32(-3..8).to_string()),
                    (x, (f64::from(rng.i32(-30..30)) / 4.0).to_string()),
                    ("", rng.choice(words).unwrap().into()),
                    ("", rng.u8(..2).to_string()),
                ];
                let is_null = |ty: &str, random: u8| random == 0 && !ty.ends_with("not null");
                cells
                    .map(|(ty, cell)| if is_null(ty, rng.u8(..7)) { "".into() } else { cell })
                    .join(",")
            };
            let rows = Vec::from_iter((0..rows).map(row));
            let csv = |header: &str, end: &str| {
                rows.iter().fold(format!("k,n,x,s,f{header}\n"), |csv, row| csv + row + end + "\n")
            };
            job = job.with_csv(&format!("{name}@{owner}"), csv("", ""));
            let columns = "k INTEGER, n INTEGER, x REAL, s TEXT, f INTEGER, _party TEXT";
            sqlite.load_table(name, columns, csv(",_party", &format!(",{owner}")).as_bytes(), b',');
        }
    }
    (job, sqlite)
}

/// Asserts that each query returns exactly the card's rows, in the same order, and returns them.
#[track_caller]
fn assert_matches_card(job: &TestJob, queries: &[&str]) -> Vec<TextTable> {
    let actual = run_queries(job, queries, &TestJob::run_without_card);
    let expected = run_queries(job, queries, &TestJob::run_native);
    let describe_mismatch = |((sql, actual), card)| {
        let is_same = Result::is_ok(actual) && actual == card;
        (!is_same).then(|| format!("{sql}\n{actual:?}\nand with a card\n{card:?}"))
    };
    assert_no_failures(
        queries.iter().zip(&actual).zip(&expected).filter_map(describe_mismatch).collect(),
    );
    actual.into_iter().flatten().collect()
}

/// Like [`assert_matches_card`] on [`make_tables`], and also compares with SQLite.
#[track_caller]
fn assert_matches_sqlite(seed: u64, queries: &[&str]) -> Vec<TextTable> {
    let (job, sqlite) = make_tables(seed);
    let actual = assert_matches_card(&job, queries);
    let describe_mismatch = |(sql, actual): (&&str, &TextTable)| {
        let difference =
            actual.clone().into_sorted().find_difference(&sqlite.query(sql).into_sorted())?;
        Some(format!("seed {seed}: {sql}\n{difference}"))
    };
    assert_no_failures(queries.iter().zip(&actual).filter_map(describe_mismatch).collect());
    actual
}

/// Party `a` owns table `l` and `b` owns `r`, each with a key `k` and `columns`. `c` owns no table.
fn make_two_table_job(columns: &str, left: &str, right: &str) -> TestJob {
    let table = |name, owner| {
        format!("[tables.{name}]\nfrom = ['{owner}']\ncolumns = {{ k = 'int', {columns} }}\n")
    };
    let head = "name = 'pair'\nparties = ['a', 'b', 'c']\n";
    TestJob::new([head.into(), table("l", "a"), table("r", "b")].concat())
        .with_csv("l", left)
        .with_csv("r", right)
}
