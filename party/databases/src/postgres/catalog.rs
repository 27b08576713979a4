//! The SQL for PostgreSQL that the native and ODBC routes share, so that both read the same values.

use crate::session::{ColumnKind, SourceColumn};
use crate::table::quote_identifier;
use tokio_postgres::types::Type;

/// The first statements of the transaction. All are transaction-local, since a pooler may reuse the
/// connection. The last two make the row order of an unchanged table repeatable.
pub const TRANSACTION_SETTINGS: [&str; 8] = [
    "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY",
    "SET LOCAL TimeZone = 'UTC'",
    "SET LOCAL DateStyle = 'ISO'",
    "SET LOCAL IntervalStyle = 'postgres'",
    "SET LOCAL bytea_output = 'hex'",
    "SET LOCAL extra_float_digits = 3",
    "SET LOCAL synchronize_seqscans = off",
    "SET LOCAL max_parallel_workers_per_gather = 0",
];

/// Lists the tables that this transaction has read and that were truncated, rewritten or replaced
/// after its snapshot. Such a table appears empty to the snapshot, with no error. `pg_class` is
/// read as of the snapshot, while the two functions return the current state.
pub const REPLACED_TABLES_QUERY: &str = "SELECT latest.identity \
    FROM pg_catalog.pg_locks AS held \
    CROSS JOIN pg_identify_object('pg_catalog.pg_class'::regclass, held.relation, 0) AS latest \
    LEFT JOIN pg_catalog.pg_class AS earlier ON earlier.oid = held.relation \
    WHERE held.pid = pg_backend_pid() AND held.locktype = 'relation' \
    AND latest.type IN ('table', 'view', 'materialized view') \
    AND (quote_ident(earlier.relname) IS DISTINCT FROM latest.name \
    OR earlier.relfilenode NOT IN (0, pg_relation_filenode(held.relation)))";

/// Fails if [`REPLACED_TABLES_QUERY`] returned any `rows`.
pub fn check_no_replaced_table(rows: &[[String; 1]]) -> Result<(), String> {
    let Some([table]) = rows.first() else { return Ok(()) };
    Err(format!("{table} was truncated, rewritten or replaced after the snapshot began; try again"))
}

/// Formats a query that waits until no other transaction is reloading `table`. It must run before
/// the snapshot begins, or the reloaded table would be in [`REPLACED_TABLES_QUERY`].
pub fn format_lock_wait_query(table: &str) -> String {
    format!("SELECT 1 FROM {table} LIMIT 0")
}

/// Formats a query for the name, base type and privilege of each column of the table that the
/// parameter `placeholder` names. It needs no privilege on the table, and does not abort the
/// transaction if there is none.
pub fn format_describe_query(placeholder: &str) -> String {
    format!(
        "WITH RECURSIVE typed AS (\
         SELECT attrelid, attnum, attname, atttypid FROM pg_catalog.pg_attribute \
         WHERE attrelid = to_regclass(CAST({placeholder} AS text)) \
         AND attnum > 0 AND NOT attisdropped \
         UNION ALL SELECT attrelid, attnum, attname, typbasetype FROM typed \
         JOIN pg_catalog.pg_type ON pg_type.oid = atttypid WHERE typtype = 'd') \
         SELECT attname::text, atttypid::text, \
         has_column_privilege(attrelid, attnum, 'SELECT')::text FROM typed \
         JOIN pg_catalog.pg_type ON pg_type.oid = atttypid WHERE typtype <> 'd' ORDER BY attnum"
    )
}

/// Converts the `rows` of the describe query. Returns `None` if there is no such table.
pub fn parse_columns(rows: Vec<[String; 3]>, text_kind: ColumnKind) -> Option<Vec<SourceColumn>> {
    let parse_column = |[name, type_id, is_readable]: [String; 3]| {
        let column = quote_identifier(&name, '"');
        let (sql, kind) = match type_id.parse().ok().and_then(Type::from_oid) {
            Some(Type::INT2 | Type::INT4 | Type::INT8) => (column, ColumnKind::Integer),
            Some(Type::NUMERIC) => (column, ColumnKind::Decimal),
            Some(Type::MONEY) => (column + "::numeric", ColumnKind::Decimal),
            Some(Type::FLOAT4) => (column, ColumnKind::Single),
            Some(Type::FLOAT8) => (column, ColumnKind::Double),
            Some(Type::BOOL) => (column, ColumnKind::Boolean),
            Some(Type::DATE) => (column, ColumnKind::Date),
            Some(Type::TIMESTAMP | Type::TIMESTAMPTZ) => (column, ColumnKind::Timestamp),
            // The cast also trims the padding of a char(n).
            Some(Type::TEXT | Type::VARCHAR | Type::BPCHAR | Type::UUID) => {
                (column + "::text", text_kind)
            }
            // `format` calls the type's output function. A cast may differ: it appends `/32` to an
            // inet. `IS NULL` would also be true of a composite whose fields are all NULL.
            _ => (
                format!("(CASE WHEN num_nulls({column}) = 0 THEN format('%s', {column}) END)"),
                text_kind,
            ),
        };
        SourceColumn { is_readable: is_readable == "true", ..SourceColumn::new(name, sql, kind) }
    };
    (!rows.is_empty()).then(|| rows.into_iter().map(parse_column).collect())
}
