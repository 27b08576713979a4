//! The first rows of an output file, and its total row count.

use crate::margins::ColumnMargins;
use crate::result_directory::get_file_name;
use csv::StringRecord;
use std::path::Path;
use strongroom_party::Format;
use strongroom_party::source::{Cell, Scan, Settings, Sink, SourceError, Supply};
use strongroom_protocol::text;
use strongroom_protocol::types::{Field, Type, double_to_key};

pub struct TablePreview {
    pub columns: Vec<PreviewColumn>,
    /// Each has a cell for every column.
    pub rows: Vec<StringRecord>,
    pub total_row_count: u64,
    /// Empty unless the output has noise, and the file matches its receipt.
    pub margins: ColumnMargins,
}

pub struct PreviewColumn {
    pub name: String,
    pub is_number: bool,
}

pub fn parse_number(cell: &str) -> Option<f64> {
    cell.parse().ok().filter(|value: &f64| value.is_finite())
}

/// Counts all rows, and retains the first `max_rows` as text.
#[derive(Default)]
struct PreviewCollector {
    max_rows: usize,
    /// The current row's cells, which can arrive in any order.
    cells: Vec<String>,
    rows: Vec<StringRecord>,
    total_row_count: u64,
}

impl PreviewCollector {
    /// Returns the column names. It reads the CSV verbatim, without format inference or skipped
    /// rows.
    fn read_csv(&mut self, path: &Path) -> csv::Result<Vec<String>> {
        let mut reader = csv::Reader::from_path(path)?;
        let mut row = StringRecord::new();
        let names = reader.headers()?.iter().map(String::from).collect();
        while reader.read_record(&mut row)? {
            self.total_row_count += 1;
            if self.rows.len() < self.max_rows {
                self.rows.push(row.clone());
            }
        }
        Ok(names)
    }

    fn read_typed(&mut self, path: &Path) -> Result<Vec<String>, SourceError> {
        let source = Supply::file(path.into(), Settings::default()).source;
        let names = source.names()?;
        let text_field = Field { name: String::new(), ty: Type::Text { chars: 0 }, nullable: true };
        self.cells.resize(names.len(), String::new());
        source.scan(&Scan::all(names.iter().map(|name| (name, &text_field))), self)?;
        Ok(names)
    }
}

impl Sink for PreviewCollector {
    fn cell(&mut self, column: usize, cell: Cell) -> Result<(), String> {
        match cell {
            _ if self.rows.len() == self.max_rows => {}
            Cell::Double(value) if value.is_finite() => {
                text::format(double_to_key(value).into(), Type::Double, &mut self.cells[column]);
            }
            _ => self.cells[column] = cell.written(),
        }
        Ok(())
    }

    fn end_row(&mut self) -> Result<(), SourceError> {
        self.total_row_count += 1;
        if self.rows.len() < self.max_rows {
            self.rows.push(self.cells.iter_mut().map(std::mem::take).collect());
        }
        Ok(())
    }
}

impl TablePreview {
    /// Reads up to `max_rows` rows. Without the receipt's `fields`, a column is numeric if all its
    /// non-empty cells in those rows are numbers.
    pub fn read(
        path: &Path,
        fields: Option<&[Field]>,
        max_rows: usize,
    ) -> Result<TablePreview, String> {
        let mut collector = PreviewCollector { max_rows, ..PreviewCollector::default() };
        let mut names = match Format::from_path(path) {
            Some(Format::Csv) => collector.read_csv(path).map_err(|error| error.to_string()),
            // The report may be shared, so errors omit the local directory.
            _ => collector.read_typed(path).map_err(|error| {
                error.to_string().replace(&path.display().to_string(), &get_file_name(path))
            }),
        }?;
        // Without rows, JSON Lines has no names.
        if let Some(fields) = fields.filter(|_| names.is_empty()) {
            names.extend(fields.iter().map(|field| field.name.clone()));
        }
        let PreviewCollector { rows, total_row_count, .. } = collector;
        let column = |(index, name): (usize, &String)| {
            let has_only_numbers = || {
                rows.iter().all(|row| row[index].is_empty() || parse_number(&row[index]).is_some())
            };
            let field = fields.and_then(|fields| fields.get(index));
            PreviewColumn {
                name: name.into(),
                is_number: field.map_or_else(has_only_numbers, |field| field.ty.is_number()),
            }
        };
        let columns = names.iter().enumerate().map(column).collect();
        Ok(TablePreview { columns, rows, total_row_count, margins: ColumnMargins::new() })
    }

    pub fn is_truncated(&self) -> bool {
        self.total_row_count > self.rows.len() as u64
    }

    pub fn find_column(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| column.name.eq_ignore_ascii_case(name))
    }

    pub fn find_numeric_column(&self, name: &str) -> Option<usize> {
        self.find_column(name).filter(|&index| self.columns[index].is_number)
    }

    /// Returns the indexes of the columns that are not in `excluded`.
    pub fn list_other_columns(&self, excluded: &[Option<usize>]) -> Vec<usize> {
        (0..self.columns.len()).filter(|&index| !excluded.contains(&Some(index))).collect()
    }

    /// Returns the distinct values of `column`, in order of first occurrence.
    pub fn list_distinct_values(&self, column: usize) -> Vec<&str> {
        let mut seen = std::collections::HashSet::new();
        self.rows.iter().map(|row| &row[column]).filter(|&cell| seen.insert(cell)).collect()
    }
}
