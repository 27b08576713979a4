//! SQLite's sqllogictest scripts `select1` to `select3`.

use crate::batch::{self, JobRunner};
use crate::{TestJob, TextTable, find_shared_dataset};
use md5::{Digest, Md5};

/// One table, and queries over it with their expected results.
pub struct SqlLogicScript {
    tables: TestJob,
    pub queries: Vec<SqlLogicQuery>,
}

pub struct SqlLogicQuery {
    sql: String,
    /// Whether the rows are sorted as text before they are compared.
    is_row_sorted: bool,
    /// One value a line, or their count and digest.
    expected: Vec<String>,
}

/// Loads the three scripts, or returns `None` if the public data is missing.
pub fn load_scripts() -> Option<[SqlLogicScript; 3]> {
    let directory = find_shared_dataset("sqllogictest")?;
    Some([1, 2, 3].map(|number| {
        SqlLogicScript::parse(&crate::read_gzip(&directory.join(format!("select{number}.test.gz"))))
    }))
}

/// The items of each bracketed list in a statement.
fn parse_lists(statement: &str) -> Vec<Vec<&str>> {
    let lists = statement.split(['(', ')']).skip(1).step_by(2);
    lists.map(|list| list.split(',').map(str::trim).collect()).collect()
}

impl SqlLogicScript {
    fn parse(text: &str) -> SqlLogicScript {
        let mut columns = Vec::new();
        let mut csv = String::new();
        let mut queries = Vec::new();
        for record in text.split("\n\n").filter(|record| !record.trim().is_empty()) {
            let (head, body) = record.split_once('\n').unwrap_or((record, ""));
            match head.split(' ').collect::<Vec<_>>()[..] {
                ["hash-threshold", _] => {}
                ["statement", "ok"] if body.starts_with("CREATE TABLE t1(") => {
                    let parse_column_name =
                        |column: &&str| column.strip_suffix(" INTEGER").unwrap().to_string();
                    columns = parse_lists(body)[0].iter().map(parse_column_name).collect();
                    csv = columns.join(",") + "\n";
                }
                ["statement", "ok"] if body.starts_with("INSERT INTO t1(") => {
                    let lists = parse_lists(body);
                    let format_cell = |column: &String| {
                        let index = lists[0].iter().position(|name| name == column).unwrap();
                        lists[1][index].replace("NULL", "")
                    };
                    csv += &(columns.iter().map(format_cell).collect::<Vec<_>>().join(",") + "\n");
                }
                ["query", _, order @ ("nosort" | "rowsort"), ..] => {
                    let (sql, expected) = body.split_once("\n----").unwrap_or((body, ""));
                    let expected = expected.trim().lines().map(String::from).collect();
                    queries.push(SqlLogicQuery {
                        sql: sql.into(),
                        is_row_sorted: order == "rowsort",
                        expected,
                    });
                }
                _ => panic!("unknown record: {record}"),
            }
        }
        let columns: Vec<_> = columns.iter().map(|name| format!("{name} = 'int'")).collect();
        let contract = format!(
            "name = 'logic'\nparties = ['a', 'b']\n[tables.t1]\nfrom = ['b']\ncolumns = {{ {} }}\n",
            columns.join(", ")
        );
        SqlLogicScript { tables: TestJob::new(contract).with_csv("t1", csv), queries }
    }

    /// Keeps `count` of the queries, chosen by `seed`.
    pub fn sample(mut self, count: usize, seed: u64) -> SqlLogicScript {
        fastrand::Rng::with_seed(seed).shuffle(&mut self.queries);
        self.queries.truncate(count);
        self
    }

    /// Runs the queries, and returns a report for each wrong result.
    pub fn collect_failures(&self, run: JobRunner) -> Vec<String> {
        let sql: Vec<&str> = self.queries.iter().map(|query| &query.sql[..]).collect();
        let answers = self.queries.iter().zip(batch::run_queries(&self.tables, &sql, run));
        let describe_failure = |(query, result): (&SqlLogicQuery, Result<TextTable, String>)| {
            let message = result.and_then(|table| query.verify_result(table)).err()?;
            Some(format!("{}\n{message}", query.sql))
        };
        answers.filter_map(describe_failure).collect()
    }
}

impl SqlLogicQuery {
    fn verify_result(&self, table: TextTable) -> Result<(), String> {
        let format_cell = |cell: Option<String>| cell.unwrap_or_else(|| "NULL".into());
        let mut rows: Vec<Vec<String>> =
            table.rows.into_iter().map(|row| row.into_iter().map(format_cell).collect()).collect();
        if self.is_row_sorted {
            rows.sort();
        }
        let values = rows.concat();
        let digest = Md5::digest(values.iter().map(|v| format!("{v}\n")).collect::<String>());
        let digest: String = digest.iter().map(|byte| format!("{byte:02x}")).collect();
        let hashed = [format!("{} values hashing to {digest}", values.len())];
        if self.expected == values || self.expected == hashed {
            return Ok(());
        }
        Err(format!("got {values:?}, expected {:?}", self.expected))
    }
}
