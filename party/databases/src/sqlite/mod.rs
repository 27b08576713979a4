//! SQLite files. A column may hold values of any type, regardless of its declared type.

mod file;

use crate::filter::{ColumnPredicate, Literal};
use crate::rows::{RowWriter, ScanError};
use crate::session::{ColumnKind, DatabaseSession, ScanQuery, SourceColumn, format_empty_query};
use crate::table::quote_identifier;
use file::SqliteFile;
use rusqlite::params_from_iter;
use rusqlite::types::{Value, ValueRef};
use std::path::Path;
use strongroom_party::source::Cell;
use strongroom_protocol::expr::Comparison;
use strongroom_protocol::types::{Type, pow10};

/// The number of significant decimal digits that always round-trip through a double.
const DOUBLE_DIGITS: u8 = 15;

/// Every integer of smaller magnitude is exactly representable as a double.
const EXACT_INTEGER_LIMIT: u64 = 1 << 53;

const DATE_GLOB: &str = "[0-9][0-9][0-9][0-9]-[0-9][0-9]-[0-9][0-9]";
const TIME_GLOB: &str = "[0-9][0-9]:[0-9][0-9]:[0-9][0-9]";

pub struct Sqlite {
    file: SqliteFile,
    /// Text inequalities are pushed down only in UTF-8, since UTF-16 has a different byte order.
    is_utf8: bool,
}

fn format_error(error: rusqlite::Error) -> String {
    error.to_string()
}

impl Sqlite {
    pub fn open(path: &Path) -> Result<Sqlite, String> {
        let file = SqliteFile::open(path)?;
        let encoding = file.connection.query_row("PRAGMA encoding", [], |row| row.get(0));
        let encoding: String = encoding.map_err(format_error)?;
        Ok(Sqlite { file, is_utf8: encoding == "UTF-8" })
    }

    fn stream_rows(&self, query: &ScanQuery, rows: &mut RowWriter) -> Result<(), ScanError> {
        let mut statement = self.file.connection.prepare(&query.sql).map_err(format_error)?;
        let values = params_from_iter(query.parameters.iter().map(to_parameter));
        let mut results = statement.query(values).map_err(format_error)?;
        while let Some(row) = results.next().map_err(format_error)? {
            for index in 0..rows.column_count() {
                let requested = rows.get_requested_column(index);
                let scale = if requested.verbatim { requested.field.ty.scale() } else { 0 };
                let to_decimal = |real| (scale > 0).then(|| to_decimal_cell(real, scale)).flatten();
                let cell = match row.get_ref(index).map_err(format_error)? {
                    ValueRef::Null => Cell::Null,
                    ValueRef::Integer(integer) => to_decimal(integer as f64)
                        .unwrap_or(Cell::Exact { digits: integer.into(), scale: 0 }),
                    ValueRef::Real(real) => to_decimal(real).unwrap_or(Cell::Double(real)),
                    ValueRef::Text(bytes) | ValueRef::Blob(bytes) => {
                        rows.parse_text_cell(index, bytes)
                    }
                };
                rows.write_cell(index, cell)?;
            }
            rows.end_row()?;
        }
        Ok(())
    }
}

/// Converts `literal` to a parameter, if SQLite compares both integers and reals with it as the
/// engine does.
fn to_parameter(literal: &Literal) -> Option<Value> {
    if let Some(integer) = literal.as_integer() {
        (integer.unsigned_abs() < EXACT_INTEGER_LIMIT).then_some(Value::Integer(integer))
    } else if let Some(double) = literal.as_double() {
        (double.abs() < EXACT_INTEGER_LIMIT as f64).then_some(Value::Real(double))
    } else if literal.ty.is_number() {
        let is_exact = literal.get_unscaled_value().abs() < pow10(DOUBLE_DIGITS);
        literal.to_text().parse().ok().filter(|_| is_exact).map(Value::Real)
    } else {
        Some(Value::Text(literal.to_text()))
    }
}

/// SQLite stores decimals as reals. This fast path converts most of them without formatting text.
fn to_decimal_cell(real: f64, scale: u8) -> Option<Cell<'static>> {
    let unit = 10i64.checked_pow(scale.into())? as f64;
    let digits = (real * unit).round();
    (digits.abs() < 10i64.pow(DOUBLE_DIGITS.into()) as f64 && digits / unit == real)
        .then_some(Cell::Exact { digits: (digits as i64).into(), scale })
}

impl DatabaseSession for Sqlite {
    fn describe_table(
        &mut self,
        table: &str,
        _: &[&str],
    ) -> Result<Option<Vec<SourceColumn>>, String> {
        let describe_column = |name: &str| {
            SourceColumn::new(name.into(), quote_identifier(name, '"'), ColumnKind::Any)
        };
        match self.file.connection.prepare(&format_empty_query("*", table)).map_err(format_error) {
            Ok(statement) => Ok(Some(statement.column_names().map(describe_column).collect())),
            Err(message) if message.starts_with("no such table") => Ok(None),
            Err(message) => Err(message),
        }
    }

    fn begin_snapshot(&mut self, _: &str, _: bool) -> Result<(), String> {
        self.file.connection.execute_batch("BEGIN").map_err(format_error)
    }

    fn format_placeholder(&self, _: &SourceColumn, literal: &Literal, _: usize) -> Option<String> {
        to_parameter(literal).map(|_| "?".into())
    }

    /// Also selects every value whose storage class or format is not the canonical one for its
    /// type. Unary `+` removes the column's affinity, which would convert the other operand.
    fn format_condition(&self, predicate: &ColumnPredicate) -> Option<String> {
        let column = &predicate.column.sql;
        let not_text = format!("typeof({column}) NOT IN ('text', 'null')");
        let has_other_storage_class = match predicate.ty {
            Type::Text { .. } => {
                let is_equality = matches!(predicate.comparison, Comparison::Eq | Comparison::Ne);
                (self.is_utf8 || is_equality).then_some(not_text)?
            }
            ty if ty.is_time() && ty != predicate.literals[0].ty => return None,
            Type::Date => format!("{not_text} OR {column} NOT GLOB '{DATE_GLOB}'"),
            Type::Timestamp => format!("{not_text} OR {column} NOT GLOB '{DATE_GLOB} {TIME_GLOB}'"),
            _ => format!("typeof({column}) IN ('text', 'blob')"),
        };
        Some(format!(
            "({} OR {has_other_storage_class})",
            predicate.to_sql(&format!("+{column} COLLATE BINARY"))
        ))
    }

    fn read_rows(&mut self, query: &ScanQuery, rows: &mut RowWriter) -> Result<(), ScanError> {
        let result = self.stream_rows(query, rows);
        // Checked first, since a modification may be the cause of an error in `result`.
        self.file.check_unmodified()?;
        result
    }
}
