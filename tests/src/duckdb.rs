//! DuckDB's command-line client, as a test oracle.

use crate::{TextTable, get_repository_root, skip_test};
use std::path::{Path, PathBuf};
use std::process::Command;

/// Without a NULL marker, a row with a single NULL column would be a blank line.
const NULL_MARKER: &str = "<null>";

/// Quotes `path` as a SQL string literal.
pub fn quote_path(path: &Path) -> String {
    format!("'{}'", path.display().to_string().replace('\'', "''"))
}

/// Returns whether `sql` contains the identifier `name`.
pub fn contains_identifier(sql: &str, name: &str) -> bool {
    sql.split(|c: char| !c.is_alphanumeric() && c != '_').any(|word| word == name)
}

pub struct DuckDb(pub PathBuf);

impl DuckDb {
    /// Searches `target/tools/bin` and then `PATH`. Skips the test if DuckDB is in neither.
    pub fn find() -> Option<DuckDb> {
        let candidates = [get_repository_root().join("target/tools/bin/duckdb"), "duckdb".into()];
        let program = candidates.into_iter().find(|program| {
            Command::new(program)
                .arg("-version")
                .output()
                .is_ok_and(|output| output.status.success())
        });
        if program.is_none() {
            skip_test("DuckDB is not installed; `scripts/setup --tests` installs it");
        }
        program.map(DuckDb)
    }

    /// Runs `setup_sql` and then each of `queries` in one in-memory database.
    pub fn run_queries(&self, setup_sql: &str, queries: &[String]) -> Vec<TextTable> {
        let directory = tempfile::tempdir().unwrap();
        let copy = |(index, sql): (usize, &String)| {
            format!("COPY ({sql}) TO '{index}.csv' (HEADER, NULLSTR '{NULL_MARKER}');")
        };
        let script: String =
            [setup_sql.into()].into_iter().chain(queries.iter().enumerate().map(copy)).collect();
        let output =
            Command::new(&self.0).args(["-c", &script]).current_dir(&directory).output().unwrap();
        assert!(output.status.success(), "DuckDB: {}", String::from_utf8_lossy(&output.stderr));
        let read = |index| {
            let mut table = TextTable::read(directory.path().join(format!("{index}.csv")));
            table
                .rows
                .iter_mut()
                .flatten()
                .for_each(|cell| drop(cell.take_if(|cell| cell == NULL_MARKER)));
            table
        };
        (0..queries.len()).map(read).collect()
    }
}
