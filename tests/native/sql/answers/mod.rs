//! Queries with recorded expected results.
//!
//! In each file a query takes one line, and its rows follow, indented. `~` before a query allows
//! numbers to differ in their last digits. An answer that starts with `!` is part of an error.
//! Rows are in order only if the query ends with ORDER BY.

mod mutants;
mod postgres;
mod tables;

use std::sync::LazyLock;
use strongroom_party::Contract;
use strongroom_tests::batch::{assert_no_failures, run_queries};
use strongroom_tests::{TestJob, TextTable};

const INDENT: &str = "    ";

struct Case<'a> {
    sql: &'a str,
    is_approximate: bool,
    expected_rows: Vec<&'a str>,
}

impl Case<'_> {
    fn parse(line: &str) -> Option<Case<'_>> {
        let is_query = !(line.is_empty() || line.starts_with('#') || line.starts_with(INDENT));
        let sql = line.trim_start_matches("~ ");
        is_query.then(|| Case { sql, is_approximate: sql != line, expected_rows: Vec::new() })
    }

    fn is_ordered(&self) -> bool {
        let after = self.sql.rsplit_once("ORDER BY").map(|(_, after)| after);
        after.is_some_and(|after| after.matches('(').count() == after.matches(')').count())
    }

    fn get_expected_error(&self) -> Option<&str> {
        self.expected_rows.first()?.strip_prefix("! ")
    }

    fn check_result(&self, actual: Result<TextTable, String>) -> Result<(), String> {
        let actual = match (actual, self.get_expected_error()) {
            (Err(error), Some(expected)) if error.contains(expected) => return Ok(()),
            (actual, _) => actual?,
        };
        let row = |line: &&str| {
            line.split('|').map(|cell| (cell != "NULL").then(|| cell.into())).collect()
        };
        let expected = TextTable {
            rows: self.expected_rows.iter().map(row).collect(),
            ..TextTable::default()
        };
        let [actual, expected] = [actual, expected].map(|mut table| {
            table.rows.iter_mut().flatten().flatten().for_each(normalise_cell);
            if self.is_ordered() { table } else { table.into_sorted() }
        });
        if actual.rows == expected.rows
            || (self.is_approximate && actual.find_difference(&expected).is_none())
        {
            return Ok(());
        }
        Err(format!("got      {:?}\nexpected {:?}", actual.to_lines(), expected.to_lines()))
    }
}

/// PostgreSQL abbreviates booleans, and a decimal's scale belongs there to the value.
fn normalise_cell(cell: &mut String) {
    if cell == "true" || cell == "false" {
        cell.truncate(1);
    } else if cell.contains('.') && !cell.contains('e') && cell.parse::<f64>().is_ok() {
        cell.truncate(cell.trim_end_matches('0').trim_end_matches('.').len());
    }
}

fn parse_cases(text: &str) -> Vec<Case<'_>> {
    let mut cases: Vec<Case> = Vec::new();
    for line in text.lines() {
        cases.extend(Case::parse(line));
        if let Some(row) = line.strip_prefix(INDENT) {
            cases.last_mut().unwrap().expected_rows.push(row);
        }
    }
    assert!(!cases.is_empty());
    cases
}

/// Runs the cases in `text` in batches. A query that is expected to fail runs in its own job.
fn check(text: &str) {
    let tables = tables::create_job();
    let cases = parse_cases(text);
    let mut failures = Vec::new();
    for batch in cases.chunk_by(|a, b| a.get_expected_error().or(b.get_expected_error()).is_none())
    {
        let sql: Vec<&str> = batch.iter().map(|case| case.sql).collect();
        for (case, actual) in batch.iter().zip(run_queries(&tables, &sql, &TestJob::run_native)) {
            failures.extend(
                case.check_result(actual).err().map(|reason| format!("{}\n{reason}", case.sql)),
            );
        }
    }
    assert_no_failures(failures);
}

fn compile_query(sql: &str) -> Result<(), String> {
    static TABLES: LazyLock<String> = LazyLock::new(|| tables::create_job().contract.clone());
    let output = format!("[outputs.o]\nto = ['a']\nrelease = 'rows'\nsql = {sql:?}\n");
    let contract = Contract::parse(&(TABLES.clone() + &output))?;
    strongroom_party::compile(&contract).map(drop).map_err(|error| error.to_string())
}

macro_rules! as_in_postgres {
    ($($name:ident),*) => {
        const RECORDED: &[&str] = &[$(include_str!(concat!(stringify!($name), ".txt"))),*];
        $(#[test]
        fn $name() {
            check(&postgres::load_answers(stringify!($name)));
        })*
    };
}
as_in_postgres!(numbers, text, times, logic, aggregates, windows, queries);

#[test]
fn documented_differences_from_postgres() {
    check(include_str!("departures.txt"));
}

#[test]
fn unsupported_sql_is_rejected_with_a_span() {
    let check_case = |case: &Case| {
        let error = compile_query(case.sql).err().unwrap_or("accepted".into());
        let is_expected =
            error.contains(case.get_expected_error().unwrap()) && error.ends_with('^');
        (!is_expected).then(|| format!("{}\n{error}", case.sql))
    };
    assert_no_failures(
        parse_cases(include_str!("refusals.txt")).iter().filter_map(check_case).collect(),
    );
}
