//! SQLite, as a test oracle.

use crate::TextTable;
use rusqlite::types::Value;
use rusqlite::{Connection, params_from_iter};

pub struct SqliteOracle(pub Connection);

impl Default for SqliteOracle {
    fn default() -> SqliteOracle {
        let connection = Connection::open_in_memory().unwrap();
        connection.execute_batch("PRAGMA case_sensitive_like = ON").unwrap();
        SqliteOracle(connection)
    }
}

impl SqliteOracle {
    /// Creates a table with these column definitions, and fills it from CSV with a header. An empty
    /// field is NULL.
    pub fn load_table(&self, name: &str, columns: &str, csv: &[u8], separator: u8) {
        self.0
            .execute_batch(&format!("CREATE TABLE IF NOT EXISTS {name} ({columns}); BEGIN"))
            .unwrap();
        let mut reader = csv::ReaderBuilder::new().delimiter(separator).from_reader(csv);
        let placeholders = vec!["?"; reader.headers().unwrap().len()].join(",");
        let mut insert =
            self.0.prepare(&format!("INSERT INTO {name} VALUES ({placeholders})")).unwrap();
        for record in reader.records() {
            let record = record.unwrap();
            insert
                .execute(params_from_iter(
                    record.iter().map(|cell| (!cell.is_empty()).then_some(cell)),
                ))
                .unwrap();
        }
        self.0.execute_batch("COMMIT").unwrap();
    }

    pub fn query(&self, sql: &str) -> TextTable {
        let mut statement =
            self.0.prepare(sql).unwrap_or_else(|error| panic!("SQLite: {error}\n{sql}"));
        let header: Vec<String> = statement.column_names().map(String::from).collect();
        let to_cell = |value| match value {
            Value::Null => None,
            Value::Integer(value) => Some(value.to_string()),
            Value::Real(value) => Some(value.to_string()),
            Value::Text(text) => Some(text),
            Value::Blob(_) => panic!("no query gives a blob"),
        };
        let rows = statement.query_map([], |row| {
            (0..header.len()).map(|index| row.get(index).map(to_cell)).collect()
        });
        let rows = rows.unwrap().collect::<Result<_, _>>().unwrap();
        TextTable { header, rows }
    }
}
