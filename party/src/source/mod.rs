//! Data sources: their settings, the [`Source`] trait, and the file readers.

mod batch_builder;
mod cell;
mod cell_reader;
mod csv;
mod currency;
mod dates;
mod file;
mod floats;
mod inferred_format;
mod json_lines;
mod legacy_keys;
mod names;
mod newline_normalizer;
mod numbers;
mod parquet;
mod passwords;
mod settings;
mod supply;
mod text_file;
mod value_shape;

pub use batch_builder::{BatchCallback, SourceBatchBuilder};
pub use cell::Cell;
pub(crate) use cell_reader::CellReader;
pub(crate) use currency::find_currency_symbol;
pub(crate) use floats::DOUBLE_INTEGER_LIMIT;
pub use inferred_format::InferredFormat;
pub use legacy_keys::LegacyKeyError;
pub use names::find_columns;
pub(crate) use names::{NameIndex, canonicalise_name, format_position};
pub(crate) use parquet::ParquetFile;
pub use passwords::{check_no_password, redact_snippets};
pub use settings::{Settings, Sources, resolve_table_key};
pub use supply::Supply;
pub(crate) use value_shape::{is_data_value, is_null_placeholder, is_year};

use std::path::PathBuf;
use strongroom_planner::sql::SqlError;
use strongroom_protocol::expr::Expr;
use strongroom_protocol::message::DataError;
use strongroom_protocol::types::Field;

#[derive(Debug, thiserror::Error)]
pub enum SourceError {
    #[error("cannot read {}: {source}", path.display())]
    Read { path: PathBuf, source: std::io::Error },
    #[error("{}: {problem}", path.display())]
    File { path: PathBuf, problem: String },
    #[error("{}, line {line}: {problem}", path.display())]
    Line { path: PathBuf, line: u64, problem: String },
    /// `place` identifies the database and table, and must not contain a password.
    #[error("{place}: {problem}")]
    Database { place: String, problem: String },
    #[error("{place}, row {row}: {problem}")]
    Row { place: String, row: u64, problem: String },
    #[error("table `{table}`: {problem}")]
    Settings { table: String, problem: String },
    #[error(transparent)]
    Filter(#[from] SqlError),
    #[error(
        "table `{table}` has more {what} than the {limit} that the contract declares in `max_{what}`"
    )]
    BeyondDeclared { table: String, what: &'static str, limit: u64 },
    #[error("the filter on table `{table}`: {fault}")]
    Computing { table: String, fault: DataError },
    #[error("each of the contract's parameters needs a value within its bounds")]
    Parameters,
    #[error("table `{table}` is larger than the limit of 1 TB")]
    TooLarge { table: String },
    #[error("cannot keep the prepared rows in a temporary file: {0}")]
    Spool(std::io::Error),
}

/// A file or database table that holds a party's rows.
pub trait Source: Send + Sync {
    /// Returns the column names as the source spells them.
    fn names(&self) -> Result<Vec<String>, SourceError>;

    /// Returns the columns from which to draft a contract, in the order of [`Source::names`].
    fn describe_columns(&self) -> Result<Vec<ColumnDescription>, SourceError> {
        Ok(self.names()?.into_iter().map(ColumnDescription::new).collect())
    }

    /// Streams each row to `sink` exactly once.
    fn scan(&self, scan: &Scan, sink: &mut dyn Sink) -> Result<(), SourceError>;

    /// Passes the same rows as [`Source::scan`] to `on_batch`, in order, in clones of `empty`.
    /// Override it to fill several batches in parallel.
    fn gather(
        &self,
        scan: &Scan,
        empty: SourceBatchBuilder,
        on_batch: &mut BatchCallback,
    ) -> Result<(), SourceError> {
        empty.scan_in_batches(on_batch, |sink| self.scan(scan, sink))
    }
}

/// What a [`Source`] knows about a column before a scan.
#[non_exhaustive]
pub struct ColumnDescription {
    pub name: String,
    /// Whether `name` is generated, because the source matches columns in the contract's order.
    pub is_positional: bool,
    /// Why no scan can read the column, worded to follow its name: "is a list, map or struct".
    pub unreadable_reason: Option<String>,
}

impl ColumnDescription {
    pub fn new(name: String) -> ColumnDescription {
        ColumnDescription { name, is_positional: false, unreadable_reason: None }
    }
}

/// A scan request for a [`Source`].
pub struct Scan<'a> {
    /// All the table's columns. The source must have each of them.
    pub columns: Vec<Sought<'a>>,
    /// Conjuncts for optional predicate pushdown. The source may omit a row for which any of them
    /// is not true; the caller filters again. A column id is an index into `columns`.
    pub filter: Vec<Expr>,
}

/// A column in a [`Scan`].
pub struct Sought<'a> {
    /// The column's name in the source, ignoring case and word separators.
    pub name: &'a str,
    /// The column's declaration in the contract.
    pub field: &'a Field,
    /// Whether the column is projected. The source passes only projected columns to the sink.
    pub wanted: bool,
    /// Whether the values are used without reinterpretation. If not, a predicate on this column
    /// must not be pushed down.
    pub verbatim: bool,
}

impl<'a> Scan<'a> {
    /// Returns an unfiltered scan that projects all `columns`, each paired with its name in the
    /// source.
    pub fn all(columns: impl IntoIterator<Item = (&'a String, &'a Field)>) -> Scan<'a> {
        let request =
            |(name, field): (&'a String, _)| Sought { name, field, wanted: true, verbatim: true };
        Scan { columns: columns.into_iter().map(request).collect(), filter: Vec::new() }
    }

    pub fn names(&self) -> Vec<&str> {
        self.columns.iter().map(|column| column.name).collect()
    }

    /// Returns the indices of the projected columns.
    pub fn wanted(&self) -> Vec<usize> {
        (0..self.columns.len()).filter(|&index| self.columns[index].wanted).collect()
    }
}

/// Receives rows from a [`Source`].
pub trait Sink {
    /// Receives the current row's value of the projected `column`. An error message names the
    /// column; the source adds the row's location.
    fn cell(&mut self, column: usize, cell: Cell) -> Result<(), String>;

    fn end_row(&mut self) -> Result<(), SourceError>;

    /// Receives, before the first row, the format that an untyped file appears to use for a column.
    fn expect(&mut self, _column: usize, _inferred_format: InferredFormat) {}
}
