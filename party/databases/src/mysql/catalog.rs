//! The SQL for MySQL and MariaDB that the native and ODBC routes share, so that both read the same
//! values.

use crate::session::{ColumnKind, SourceColumn};
use crate::table::quote_identifier;
use strongroom_protocol::types::Type;

/// Overrides the server settings that could change values or limit the row count.
pub const SESSION_SETTINGS: &str = "SET time_zone = '+00:00', sql_mode = '', sql_auto_is_null = 0, \
    sql_select_limit = 18446744073709551615";

/// `WITH CONSISTENT SNAPSHOT` has no effect at any other isolation level.
pub const BEGIN_SNAPSHOT: [&str; 2] = [
    "SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ",
    "START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY",
];

/// The indices of `Field`, `Type`, `Extra` and `Privileges` in the describe query's result.
pub const DESCRIBE_FIELDS: [usize; 4] = [0, 1, 6, 7];

/// What the describe query covers, for error messages.
pub const COLUMN_SCOPE: &str = "within the user's privileges, it";

/// Formats a query for the columns of `table` on which the user has any privilege.
pub fn format_describe_query(table: &str) -> String {
    format!("SHOW FULL COLUMNS FROM {table}")
}

/// Converts the [`DESCRIBE_FIELDS`] of the describe query's `rows`. Like `SELECT *`, it omits
/// invisible columns.
pub fn parse_columns(mut rows: Vec<[String; 4]>) -> Vec<SourceColumn> {
    rows.retain(|[_, _, extra, _]| !extra.contains("INVISIBLE"));
    rows.into_iter().map(parse_column).collect()
}

fn parse_column([name, declared_type, _, privileges]: [String; 4]) -> SourceColumn {
    let column = quote_identifier(&name, '`');
    let (sql, kind) = match declared_type.split(['(', ' ']).next().unwrap_or_default() {
        "tinyint" | "smallint" | "mediumint" | "int" | "bigint" => (column, ColumnKind::Integer),
        "bit" | "year" => (format!("CAST({column} AS UNSIGNED)"), ColumnKind::Integer),
        "decimal" => (column, ColumnKind::Decimal),
        "float" => (column, ColumnKind::Single),
        "double" => (column, ColumnKind::Double),
        "date" => (column, ColumnKind::Date),
        "datetime" | "timestamp" => (column, ColumnKind::Timestamp),
        "time" => (format!("CAST({column} AS CHAR)"), ColumnKind::Other),
        "char" | "varchar" | "tinytext" | "text" | "mediumtext" | "longtext" | "enum" | "set"
        | "uuid" | "inet4" | "inet6" => (column, ColumnKind::Text),
        _ => (column, ColumnKind::Other),
    };
    SourceColumn {
        is_readable: privileges.contains("select"),
        is_zero_filled: matches!(kind, ColumnKind::Integer | ColumnKind::Decimal)
            && declared_type.contains("zerofill"),
        ..SourceColumn::new(name, sql, kind)
    }
}

/// Formats the value of `column` for the contract type `ty`. A ZEROFILL column keeps its leading
/// zeros, as a postcode needs, unless it is read as a number or a boolean.
pub fn format_value(column: &SourceColumn, ty: Type) -> String {
    let sql = &column.sql;
    if !column.is_zero_filled {
        sql.clone()
    } else if ty.is_number() || ty == Type::Boolean {
        format!("({sql} + 0)")
    } else {
        format!("CAST({sql} AS CHAR)")
    }
}
