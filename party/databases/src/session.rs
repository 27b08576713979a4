//! The interface that each database driver implements, and the query that scans a table.

use crate::filter::{self, ColumnPredicate, Literal};
use crate::rows::{RowWriter, ScanError};
use strongroom_party::source::Scan;
use strongroom_protocol::types::Type;

/// The class of a source column's type, which determines the predicates that can be pushed down.
#[derive(Clone, Copy, PartialEq)]
pub enum ColumnKind {
    Integer,
    Decimal,
    /// A 4-byte float. It is read as its shortest decimal, which the database would not compare.
    Single,
    Double,
    Boolean,
    Date,
    Timestamp,
    Text,
    /// Dynamically typed, as in SQLite.
    Any,
    /// No predicate on the column is pushed down.
    Other,
}

impl ColumnKind {
    /// Whether a value that is read as `ty` is the same value as in the database.
    pub fn preserves_values(self, ty: Type) -> bool {
        match self {
            ColumnKind::Integer => ty.get_precision_and_scale().is_some() || ty == Type::Boolean,
            ColumnKind::Decimal => ty.get_precision_and_scale().is_some(),
            ColumnKind::Double => ty == Type::Double,
            ColumnKind::Boolean => ty == Type::Boolean,
            ColumnKind::Date | ColumnKind::Timestamp => ty.is_time(),
            ColumnKind::Text => ty.is_text(),
            ColumnKind::Any => true,
            ColumnKind::Single | ColumnKind::Other => false,
        }
    }
}

/// A column of the source table.
pub struct SourceColumn {
    pub name: String,
    /// The SQL expression for the column's values.
    pub sql: String,
    pub kind: ColumnKind,
    /// False if the user is known to lack the SELECT privilege on the column.
    pub is_readable: bool,
    /// Whether it has MySQL's ZEROFILL attribute.
    pub is_zero_filled: bool,
}

impl SourceColumn {
    pub fn new(name: String, sql: String, kind: ColumnKind) -> SourceColumn {
        SourceColumn { name, sql, kind, is_readable: true, is_zero_filled: false }
    }
}

/// A read-only connection.
pub trait DatabaseSession: Send {
    /// Returns the identifier quote character.
    fn get_quote_char(&self) -> char {
        '"'
    }

    /// Returns the columns of `table`, or `None` if there is no such table. If they cannot all be
    /// listed, those in `required_names` suffice.
    fn describe_table(
        &mut self,
        table: &str,
        required_names: &[&str],
    ) -> Result<Option<Vec<SourceColumn>>, String>;

    /// Names what `describe_table` covers, in the error for a missing column.
    fn describe_column_scope(&self) -> &'static str {
        "it"
    }

    /// Begins the transaction in which all scans run, starting with that of `first_table`.
    fn begin_snapshot(&mut self, first_table: &str, has_other_tables: bool) -> Result<(), String>;

    /// Formats `column` for the SELECT list, to be read as the contract's type.
    fn format_select_item(&self, column: &SourceColumn, _: Type) -> String {
        column.sql.clone()
    }

    /// Formats the placeholder of 1-based parameter `number`, or returns `None` if the database
    /// cannot compare `literal` exactly.
    fn format_placeholder(
        &self,
        column: &SourceColumn,
        literal: &Literal,
        number: usize,
    ) -> Option<String>;

    /// Formats a condition that holds at least wherever `predicate` does.
    fn format_condition(&self, predicate: &ColumnPredicate) -> Option<String>;

    fn read_rows(&mut self, query: &ScanQuery, rows: &mut RowWriter) -> Result<(), ScanError>;
}

pub struct ScanQuery {
    pub sql: String,
    pub parameters: Vec<Literal>,
    /// The kind of each selected column.
    pub kinds: Vec<ColumnKind>,
}

impl ScanQuery {
    /// `columns` is indexed like `scan.columns`.
    pub fn new(
        session: &dyn DatabaseSession,
        table: &str,
        scan: &Scan,
        columns: &[&SourceColumn],
    ) -> ScanQuery {
        let indices = scan.wanted();
        let format_item = |&index: &usize| {
            session.format_select_item(columns[index], scan.columns[index].field.ty)
        };
        let selected: Vec<_> = indices.iter().map(format_item).collect();
        let kinds = indices.iter().map(|&index| columns[index].kind).collect();
        let selected = if selected.is_empty() { "1".into() } else { selected.join(", ") };
        let (condition, parameters) = filter::translate_filter(session, scan, columns);
        let condition = condition.map(|sql| format!(" WHERE {sql}")).unwrap_or_default();
        ScanQuery { sql: format!("SELECT {selected} FROM {table}{condition}"), parameters, kinds }
    }
}

/// Formats a query that returns the columns in `select_list`, and no rows.
pub fn format_empty_query(select_list: &str, table: &str) -> String {
    format!("SELECT {select_list} FROM {table} WHERE 1 = 0")
}
