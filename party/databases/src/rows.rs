//! Writes a query's rows to a sink, and tracks the row number for error messages.

use strongroom_party::source::{Cell, Scan, Sink, Sought, SourceError};
use strongroom_protocol::types::Type;

/// An error that aborts a scan.
pub enum ScanError {
    Database(String),
    /// An invalid value in the current row.
    Row(String),
    Sink(SourceError),
}

impl From<String> for ScanError {
    fn from(message: String) -> ScanError {
        ScanError::Database(message)
    }
}

/// Parses a timestamp that ends in a UTC offset, such as `+02:00`.
pub fn parse_zoned_timestamp(text: &[u8]) -> Option<Cell<'static>> {
    if !matches!(text, [.., b'+' | b'-', _, _, b':', _, _]) {
        return None;
    }
    let (time, offset) = str::from_utf8(text).ok()?.split_at(text.len() - 6);
    let time: jiff::Timestamp = format!("{}{offset}", time.trim_end()).parse().ok()?;
    Some(Cell::Timestamp(time.as_nanosecond()))
}

/// Its methods identify a column by its index in the SELECT list.
pub struct RowWriter<'a> {
    columns: Vec<(usize, &'a Sought<'a>)>,
    sink: &'a mut dyn Sink,
    completed_row_count: u64,
}

impl<'a> RowWriter<'a> {
    pub fn new(scan: &'a Scan, sink: &'a mut dyn Sink) -> RowWriter<'a> {
        let columns =
            scan.wanted().into_iter().map(|index| (index, &scan.columns[index])).collect();
        RowWriter { columns, sink, completed_row_count: 0 }
    }

    pub fn column_count(&self) -> usize {
        self.columns.len()
    }

    pub fn get_requested_column(&self, index: usize) -> &'a Sought<'a> {
        self.columns[index].1
    }

    /// Returns the 1-based number of the current row.
    pub fn get_row_number(&self) -> u64 {
        self.completed_row_count + 1
    }

    #[inline]
    pub fn write_cell(&mut self, index: usize, cell: Cell) -> Result<(), ScanError> {
        self.sink.cell(self.columns[index].0, cell).map_err(ScanError::Row)
    }

    /// Converts `text` to a cell, for databases that also return timestamps as text.
    #[inline]
    pub fn parse_text_cell<'b>(&self, index: usize, text: &'b [u8]) -> Cell<'b> {
        let Sought { field, verbatim, .. } = self.get_requested_column(index);
        let time = (field.ty == Type::Timestamp && *verbatim).then(|| parse_zoned_timestamp(text));
        time.flatten().unwrap_or(Cell::Text(text))
    }

    /// Writes an invalid date, such as `infinity` or `0000-00-00`. This fails unless the source's
    /// settings map `text` to NULL.
    #[cold]
    pub fn write_invalid_date(&mut self, index: usize, text: &str) -> Result<(), ScanError> {
        self.write_cell(index, Cell::Standard(text.as_bytes())).map_err(|_| {
            let help = "if it stands for no value, list it under `null` in the sources file, \
                       for a column that may be NULL";
            self.create_row_error(index, &format!("{text:?} is not a date that exists; {help}"))
        })
    }

    #[cold]
    pub fn create_row_error(&self, index: usize, message: &str) -> ScanError {
        ScanError::Row(format!(
            "column `{}`: {message}",
            self.get_requested_column(index).field.name
        ))
    }

    #[inline]
    pub fn end_row(&mut self) -> Result<(), ScanError> {
        self.completed_row_count += 1;
        self.sink.end_row().map_err(ScanError::Sink)
    }
}
