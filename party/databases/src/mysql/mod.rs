//! MySQL and MariaDB, read through the binary protocol.

pub mod catalog;

use crate::filter::{ColumnPredicate, Literal};
use crate::rows::{RowWriter, ScanError};
use crate::server::passwords::find_my_cnf_option;
use crate::server::{DatabaseServer, ServerDialect, format_error_chain, get_env_var};
use crate::session::{ColumnKind, DatabaseSession, ScanQuery, SourceColumn};
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Error, OptsBuilder, Row, SslOpts, Value};
use std::path::PathBuf;
use strongroom_party::source::Cell;
use strongroom_protocol::calendar::{CivilDate, DAY_MICROS};
use strongroom_protocol::expr::Comparison;
use strongroom_protocol::types::Type;
use tokio::runtime::Runtime;

pub const DIALECT: ServerDialect = ServerDialect {
    default_port: 3306,
    socket_option: "socket",
    tls_mode_option: "ssl-mode",
    ca_file_option: "ssl-ca",
    get_default_tls_mode: || find_my_cnf_option("ssl-mode"),
    get_default_ca_file: || Ok(find_my_cnf_option("ssl-ca")?.map(PathBuf::from)),
};

const NO_SUCH_TABLE: u16 = 1146;
const ACCESS_DENIED: u16 = 1045;

/// The maximum scale of a DECIMAL.
pub const MAX_SCALE: u8 = 30;

pub struct Mysql {
    /// `None` once the connection is closed.
    connection: Option<Conn>,
    runtime: Runtime,
}

fn format_error(error: Error) -> String {
    match error {
        Error::Server(error) if error.code == ACCESS_DENIED => {
            format!("{}; the password is taken from MYSQL_PWD or ~/.my.cnf", error.message)
        }
        Error::Server(error) => error.message,
        Error::Io(error) => format_error_chain(&error),
        error => format_error_chain(&error),
    }
}

impl Mysql {
    pub fn connect(server: &DatabaseServer) -> Result<Mysql, String> {
        let or_from_file = |provided: Option<String>, name| {
            provided.map_or_else(|| find_my_cnf_option(name), |value| Ok(Some(value)))
        };
        let mut options = OptsBuilder::default()
            .ip_or_hostname(&server.host)
            .tcp_port(server.port)
            .socket(server.socket.as_ref().map(|path| path.to_string_lossy()))
            .prefer_socket(false)
            .db_name(server.database.as_ref())
            .user(or_from_file(server.user.clone(), "user")?.or_else(|| get_env_var("USER")))
            .pass(or_from_file(get_env_var("MYSQL_PWD"), "password")?)
            .init(vec!["SET NAMES utf8mb4", catalog::SESSION_SETTINGS]);
        if let Some(tls) = &server.tls {
            let roots = tls.load_roots()?.into_iter().map(|root| root.to_vec().into()).collect();
            let ssl_options = SslOpts::default().with_disable_built_in_roots(true);
            options = options.ssl_opts(ssl_options.with_root_certs(roots));
        }
        let (runtime, connection) = server.connect(async {
            let connected = match Conn::new(options.clone()).await {
                // `mysql_common` strips a trailing zero byte from the server's random challenge, so
                // 1 in 256 ed25519 or PARSEC logins fails with the right password.
                Err(Error::Server(error)) if error.code == ACCESS_DENIED => {
                    Conn::new(options).await
                }
                connected => connected,
            };
            connected.map_err(format_error)
        })?;
        Ok(Mysql { connection: Some(connection), runtime })
    }

    /// Runs `operation`. If it fails, drops the connection without draining pending rows.
    fn with_connection<T, E: From<String>>(
        &mut self,
        operation: impl AsyncFnOnce(&mut Conn) -> Result<T, E>,
    ) -> Result<T, E> {
        let mut connection =
            self.connection.take().ok_or(String::from("the connection is closed"))?;
        let result = self.runtime.block_on(operation(&mut connection))?;
        self.connection = Some(connection);
        Ok(result)
    }
}

/// Disconnects cleanly, since the server counts aborted connections.
impl Drop for Mysql {
    fn drop(&mut self) {
        if let Some(connection) = self.connection.take() {
            drop(self.runtime.block_on(connection.disconnect()));
        }
    }
}

/// Returns the fields of `row` that [`catalog::parse_columns`] takes.
fn extract_describe_fields(row: &Row) -> [String; 4] {
    catalog::DESCRIBE_FIELDS.map(|index| match row.as_ref(index) {
        Some(Value::Bytes(bytes)) => String::from_utf8_lossy(bytes).into_owned(),
        _ => String::new(),
    })
}

fn to_parameter(literal: &Literal) -> Value {
    let number = literal.as_integer().map(Value::Int).or(literal.as_double().map(Value::Double));
    number.unwrap_or_else(|| literal.to_text().into())
}

#[inline]
fn write_cell(
    value: &Value,
    kind: ColumnKind,
    index: usize,
    rows: &mut RowWriter,
) -> Result<(), ScanError> {
    let cell = match *value {
        Value::NULL => Cell::Null,
        Value::Bytes(ref bytes) if matches!(kind, ColumnKind::Integer | ColumnKind::Decimal) => {
            Cell::Standard(bytes)
        }
        Value::Bytes(ref bytes) => rows.parse_text_cell(index, bytes),
        Value::Int(integer) => Cell::Exact { digits: integer.into(), scale: 0 },
        Value::UInt(integer) => Cell::Exact { digits: integer.into(), scale: 0 },
        Value::Float(single) => Cell::Single(single),
        Value::Double(double) => Cell::Double(double),
        Value::Date(year, month, day, hour, minute, second, micros) => {
            let date = CivilDate { year: year.into(), month: month.into(), day: day.into() };
            let seconds = (i64::from(hour) * 60 + i64::from(minute)) * 60 + i64::from(second);
            match date.to_days() {
                None => {
                    return rows
                        .write_invalid_date(index, &format!("{year:04}-{month:02}-{day:02}"));
                }
                Some(days) if kind == ColumnKind::Date => Cell::Date(days),
                Some(days) => {
                    let second_start_micros = i64::from(days) * DAY_MICROS + seconds * 1_000_000;
                    Cell::Timestamp(i128::from(second_start_micros + i64::from(micros)) * 1000)
                }
            }
        }
        Value::Time(..) => {
            return Err(rows.create_row_error(index, "its type changed while it was read"));
        }
    };
    rows.write_cell(index, cell)
}

impl DatabaseSession for Mysql {
    fn get_quote_char(&self) -> char {
        '`'
    }

    fn describe_table(
        &mut self,
        table: &str,
        _: &[&str],
    ) -> Result<Option<Vec<SourceColumn>>, String> {
        self.with_connection(async |connection| {
            match connection.query::<Row, _>(catalog::format_describe_query(table)).await {
                Ok(rows) => {
                    let fields = rows.iter().map(extract_describe_fields).collect();
                    Ok(Some(catalog::parse_columns(fields)))
                }
                Err(Error::Server(error)) if error.code == NO_SUCH_TABLE => Ok(None),
                Err(error) => Err(format_error(error)),
            }
        })
    }

    fn describe_column_scope(&self) -> &'static str {
        catalog::COLUMN_SCOPE
    }

    fn begin_snapshot(&mut self, _: &str, _: bool) -> Result<(), String> {
        self.with_connection(async |connection| {
            for sql in catalog::BEGIN_SNAPSHOT {
                connection.query_drop(sql).await.map_err(format_error)?;
            }
            Ok(())
        })
    }

    fn format_select_item(&self, column: &SourceColumn, ty: Type) -> String {
        catalog::format_value(column, ty)
    }

    /// A decimal parameter needs a cast, or MySQL compares it as a double.
    fn format_placeholder(
        &self,
        column: &SourceColumn,
        literal: &Literal,
        _: usize,
    ) -> Option<String> {
        let scale = literal.ty.scale();
        match column.kind {
            ColumnKind::Integer | ColumnKind::Decimal if literal.as_integer().is_none() => {
                (scale <= MAX_SCALE).then(|| format!("CAST(? AS DECIMAL(65, {scale}))"))
            }
            ColumnKind::Date | ColumnKind::Timestamp => Some("CAST(? AS DATETIME(6))".into()),
            _ => Some("?".into()),
        }
    }

    /// Collations may ignore case, accents and trailing spaces, so text is compared as bytes.
    /// Equality with ASCII literals uses the collation: it selects a superset, can use an index,
    /// and is valid in every character set.
    fn format_condition(&self, predicate: &ColumnPredicate) -> Option<String> {
        let column = &predicate.column.sql;
        let uses_collation = predicate.comparison == Comparison::Eq
            && predicate.literals.iter().all(|literal| literal.to_text().is_ascii());
        Some(match predicate.column.kind {
            ColumnKind::Text if !uses_collation => {
                predicate.to_sql(&format!("CAST(CONVERT({column} USING utf8mb4) AS BINARY)"))
            }
            _ => predicate.to_sql(column),
        })
    }

    fn read_rows(&mut self, query: &ScanQuery, rows: &mut RowWriter) -> Result<(), ScanError> {
        self.with_connection(async |connection| {
            let values: Vec<Value> = query.parameters.iter().map(to_parameter).collect();
            let mut results =
                connection.exec_iter(query.sql.as_str(), values).await.map_err(format_error)?;
            while let Some(row) = results.next().await.map_err(format_error)? {
                for (index, &kind) in query.kinds.iter().enumerate() {
                    write_cell(&row[index], kind, index, rows)?;
                }
                rows.end_row()?;
            }
            Ok(())
        })
    }
}
