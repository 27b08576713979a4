//! The tables: the same columns in differing types, with few distinct values and many NULLs.

use super::{QueryGenerator, ValueKind};
use crate::TestJob;
use crate::sqlite::SqliteOracle;

/// The columns of every table, view and subquery in FROM.
pub(super) const COLUMNS: [(&str, ValueKind); 4] = [
    ("k", ValueKind::Integer),
    ("n", ValueKind::Integer),
    ("x", ValueKind::Fraction),
    ("s", ValueKind::Text),
];

pub(super) const WORDS: [&str; 8] = ["a", "ab", "abc", "B", "é", "naïve", "日本語", "a_b%"];

/// Each table's name, owners and column types, and the rows that each owner has.
const TABLES: [(&str, &[&str], [&str; 4], usize); 6] = [
    ("one", &["a"], ["int", "int not null", "decimal(6,2)", "varchar(5)"], 12),
    ("two", &["b"], ["bigint", "smallint", "decimal(20,3)", "varchar(70)"], 14),
    ("pool", &["a", "b"], ["smallint not null", "int", "double", "varchar(8) not null"], 6),
    ("void", &["b"], ["int", "int not null", "decimal(12,2)", "varchar(5)"], 0),
    ("heavy_a", &["a"], ["int", "int", "decimal(6,2)", "varchar(5)"], 90),
    ("heavy_b", &["b"], ["bigint", "int", "decimal(6,2)", "varchar(5)"], 90),
];

/// The number of rows in a `heavy_*` table that share one key.
const HEAVY_HITTER_ROW_COUNT: usize = 70;

impl QueryGenerator {
    pub(super) fn generate_tables(&mut self) -> (TestJob, SqliteOracle) {
        let mut job = TestJob::new("name = 'random'\nparties = ['a', 'b']\n");
        let sqlite = SqliteOracle::default();
        for (name, owners, types, rows) in TABLES {
            let columns =
                COLUMNS.iter().zip(types).map(|((name, _), ty)| format!("{name} = '{ty}'"));
            let columns = columns.collect::<Vec<_>>().join(", ");
            let sizes = self.pick(&["", "", "max_rows = 100\n", "max_groups = 100\n"]);
            job.contract +=
                &format!("[tables.{name}]\nfrom = {owners:?}\n{sizes}columns = {{ {columns} }}\n");
            for owner in owners {
                let generate_row = |index| {
                    self.generate_row(
                        types,
                        rows > HEAVY_HITTER_ROW_COUNT && index < HEAVY_HITTER_ROW_COUNT,
                    )
                };
                let mut rows: Vec<String> = (0..rows).map(generate_row).collect();
                self.rng.shuffle(&mut rows);
                let to_csv = |header: &str, end: &str| {
                    rows.iter().fold(format!("{header}\n"), |csv, row| csv + row + end + "\n")
                };
                job = job.with_csv(&format!("{name}@{owner}"), to_csv("k,n,x,s", ""));
                let pooled = to_csv("k,n,x,s,_party", &format!(",{owner}"));
                let columns = "k INTEGER, n INTEGER, x REAL, s TEXT, _party TEXT";
                sqlite.load_table(name, columns, pooled.as_bytes(), b',');
            }
        }
        (job, sqlite)
    }

    fn generate_row(&mut self, types: [&str; 4], has_heavy_key: bool) -> String {
        let mut cells = [
            self.rng.i32(0..5).to_string(),
            self.rng.i32(-3..8).to_string(),
            (f64::from(self.rng.i32(-2..8)) / self.pick(&[1.0, 4.0])).to_string(),
            self.pick(&WORDS).into(),
        ];
        for (cell, ty) in cells.iter_mut().zip(types) {
            if !ty.ends_with("not null") && self.rng.u8(..7) == 0 {
                cell.clear();
            }
        }
        if has_heavy_key {
            cells[0] = "2".into();
        }
        cells.join(",")
    }
}
