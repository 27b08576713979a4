//! A party's tables in SQLite, PostgreSQL, MySQL and MariaDB, or behind ODBC.
//!
//! A [`Database`] is a [`Source`]. Each scan describes the table and reads the rows of one
//! `SELECT`, into which the translatable part of the scan's filter is pushed down. Tables that
//! share [`Snapshots`] are read in one transaction for each database.

#![deny(unsafe_code)]

mod filter;
mod location;
mod mysql;
mod odbc;
mod postgres;
mod rows;
mod server;
mod session;
mod snapshot;
mod sqlite;
mod table;

pub use snapshot::Snapshots;

use location::DatabaseLocation;
use rows::{RowWriter, ScanError};
use session::{ScanQuery, SourceColumn};
use snapshot::{OpenConnection, SharedConnection};
use std::ffi::OsStr;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use strongroom_party::source::{Scan, Sink, Source, SourceError, find_columns};
use table::TableName;

/// A table or view in a database. It holds no password: that is looked up on connecting.
pub struct Database {
    location: DatabaseLocation,
    table: TableName,
    /// The connection for the next scan, which takes it. A shared connection is therefore closed,
    /// and its locks released, when its last table has been read.
    connection: Mutex<SharedConnection>,
}

impl Database {
    /// Parses `location` as a database URL or SQLite file, or returns `None` for any other file. A
    /// `table` option in `location` overrides `table`, and relative paths are resolved against
    /// `directory`. Errors never include `location`, which may contain a password.
    pub fn find(
        location: &OsStr,
        table: &str,
        directory: &Path,
    ) -> Result<Option<Database>, String> {
        let Some((location, mut options)) = DatabaseLocation::parse(location, directory)? else {
            return Ok(None);
        };
        let url_table = options.take("table");
        let schema = options.take("schema");
        options.finish()?;
        let table = TableName::parse(schema.as_deref(), url_table.as_deref().unwrap_or(table))?;
        Ok(Some(Database { location, table, connection: Mutex::default() }))
    }

    /// Makes the next scan read the same snapshot as the other tables of this database that were
    /// given `snapshots`. The snapshot begins with the first of their scans.
    pub fn share_snapshot(&mut self, snapshots: &mut Snapshots) {
        self.connection = Mutex::new(snapshots.get_or_insert_connection(&self.location));
    }

    fn connect(&self) -> Result<OpenConnection, String> {
        Ok(OpenConnection { session: self.location.connect()?, has_snapshot: false })
    }

    /// Returns the table's name in SQL, and its columns.
    fn find_table(
        &self,
        connection: &mut OpenConnection,
        required_names: &[&str],
    ) -> Result<(String, Vec<SourceColumn>), String> {
        for table in self.table.list_case_variants(connection.session.get_quote_char()) {
            if let Some(columns) = connection.session.describe_table(&table, required_names)? {
                return Ok((table, columns));
            }
        }
        let scope = if connection.has_snapshot { " in the snapshot" } else { "" };
        Err(format!(
            "there is no such table or view{scope}; name it with `table` in the URL or the sources \
             file"
        ))
    }

    fn list_readable_columns(&self) -> Result<Vec<String>, String> {
        let (_, mut columns) = self.find_table(&mut self.connect()?, &[])?;
        columns.retain(|column| column.is_readable);
        if columns.is_empty() {
            return Err("the user has no SELECT privilege on any of its columns".into());
        }
        Ok(get_column_names(&columns))
    }

    fn read_rows(&self, scan: &Scan, rows: &mut RowWriter) -> Result<(), ScanError> {
        let shared =
            std::mem::take(&mut *self.connection.lock().unwrap_or_else(PoisonError::into_inner));
        let mut slot = shared.lock().unwrap_or_else(PoisonError::into_inner);
        // The connection is put back only on success, since a failed scan may leave rows pending.
        let mut connection = slot.take().map_or_else(|| self.connect(), Ok)?;
        let (table, columns) = self.find_table(&mut connection, &scan.names())?;
        let container = connection.session.describe_column_scope();
        let indices = find_columns(container, &get_column_names(&columns), &scan.names())?;
        let columns: Vec<&SourceColumn> = indices.iter().map(|&index| &columns[index]).collect();
        let mut selected = scan.wanted().into_iter().map(|index| columns[index]);
        if let Some(SourceColumn { name, .. }) = selected.find(|column| !column.is_readable) {
            return Err(format!("the user has no SELECT privilege on its column `{name}`").into());
        }
        if !connection.has_snapshot {
            connection.session.begin_snapshot(&table, Arc::strong_count(&shared) > 1)?;
            connection.has_snapshot = true;
        }
        let query = ScanQuery::new(&*connection.session, &table, scan, &columns);
        connection.session.read_rows(&query, rows)?;
        *slot = Some(connection);
        Ok(())
    }

    fn describe_location(&self) -> String {
        format!("table `{}` in {}", self.table, self.location)
    }

    fn create_error(&self, message: String) -> SourceError {
        SourceError::Database { place: self.describe_location(), problem: message }
    }
}

fn get_column_names(columns: &[SourceColumn]) -> Vec<String> {
    columns.iter().map(|column| column.name.clone()).collect()
}

impl Source for Database {
    fn names(&self) -> Result<Vec<String>, SourceError> {
        self.list_readable_columns().map_err(|message| self.create_error(message))
    }

    fn scan(&self, scan: &Scan, sink: &mut dyn Sink) -> Result<(), SourceError> {
        let mut rows = RowWriter::new(scan, sink);
        self.read_rows(scan, &mut rows).map_err(|error| match error {
            ScanError::Database(message) => self.create_error(message),
            ScanError::Row(message) => SourceError::Row {
                place: self.describe_location(),
                row: rows.get_row_number(),
                problem: message,
            },
            ScanError::Sink(error) => error,
        })
    }
}
