//! Recorded PostgreSQL results. If `SQL_RECORD` is set, they are first re-recorded from the server
//! that `psql` connects to, whose database must use UTF-8, the `C` collation and the `C.UTF-8`
//! character classification (`LC_CTYPE`).

use super::tables::TABLES;
use super::{Case, INDENT};
use std::io::{Seek, Write};
use std::process::Command;
use strongroom_tests::get_repository_root;

pub(super) fn load_answers(name: &str) -> String {
    let path = get_repository_root().join(format!("tests/native/sql/answers/{name}.txt"));
    let mut text = std::fs::read_to_string(&path).unwrap();
    if std::env::var_os("SQL_RECORD").is_some() {
        let record = |line| {
            let rows = Case::parse(line).map(|case| query_postgres(case.sql)).unwrap_or_default();
            rows.lines().fold(format!("{line}\n"), |text, row| text + INDENT + row + "\n")
        };
        text = text.lines().filter(|line| !line.starts_with(INDENT)).map(record).collect();
        std::fs::write(path, &text).unwrap();
    }
    text
}

fn query_postgres(sql: &str) -> String {
    let mut script = tempfile::tempfile().unwrap();
    for (name, _, columns, rows) in TABLES {
        let create = format!("CREATE TEMP TABLE {name} ({})", columns.replace("; ", ", "));
        writeln!(script, "{create};\nCOPY {name} FROM STDIN CSV;\n{rows}\\.").unwrap();
    }
    writeln!(script, "{sql};").unwrap();
    script.rewind().unwrap();
    let options = ["-XqAt", "-Pnull=NULL", "-vVERBOSITY=sqlstate"];
    let output = Command::new("psql").args(options).stdin(script).output().unwrap();
    let error = String::from_utf8(output.stderr).unwrap();
    let error_text = match error.split_whitespace().last() {
        None => return String::from_utf8(output.stdout).unwrap(),
        Some("21000") => "several rows",
        Some("22003") => "too large for its type",
        Some("22008") => "a date does not exist",
        Some("22012") => "division by zero",
        Some("22007" | "22P02") => "cannot be cast",
        Some("22011" | "22023" | "22025" | "2201E" | "2201F") => "outside its domain",
        Some(_) => panic!("{sql}\n{error}"),
    };
    format!("! {error_text}")
}
