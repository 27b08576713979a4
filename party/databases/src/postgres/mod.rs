//! PostgreSQL, read in its binary result format.
//!
//! Only unnamed statements and transaction-local settings are used, since a pooler in transaction
//! mode gives each transaction any server connection.

pub mod catalog;

use crate::filter::{ColumnPredicate, Literal};
use crate::rows::{RowWriter, ScanError};
use crate::server::{
    DatabaseServer, ServerDialect, find_home_file, format_error_chain, get_env_var, passwords,
};
use crate::session::{ColumnKind, DatabaseSession, ScanQuery, SourceColumn};
use futures_util::TryStreamExt;
use std::error::Error;
use std::path::PathBuf;
use strongroom_party::source::Cell;
use strongroom_protocol::calendar::DAY_MICROS;
use strongroom_protocol::expr::Comparison;
use strongroom_protocol::types::Type as ContractType;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::runtime::Runtime;
use tokio_postgres::config::SslMode;
use tokio_postgres::types::{FromSql, Type};
use tokio_postgres::{Client, Column, Config, Connection, NoTls, Socket};
use tokio_postgres_rustls::MakeRustlsConnect;

pub const DIALECT: ServerDialect = ServerDialect {
    default_port: 5432,
    socket_option: "host",
    tls_mode_option: "sslmode",
    ca_file_option: "sslrootcert",
    get_default_tls_mode: || Ok(get_env_var("PGSSLMODE")),
    get_default_ca_file: || {
        let configured = get_env_var("PGSSLROOTCERT").map(PathBuf::from);
        Ok(configured.or_else(|| find_home_file(".postgresql/root.crt")))
    },
};

/// Days from the Unix epoch to PostgreSQL's epoch, 2000-01-01.
const EPOCH_DAYS: i32 = 10_957;

pub struct Postgres {
    client: Client,
    runtime: Runtime,
    /// Text predicates are pushed down only in UTF-8. Other encodings sort differently, and cannot
    /// represent every literal.
    is_utf8: bool,
    /// Whether a transaction is open and has no rows pending.
    is_idle_in_transaction: bool,
}

fn format_error(error: tokio_postgres::Error) -> String {
    error.as_db_error().map_or_else(|| format_error_chain(&error), |error| error.message().into())
}

impl Postgres {
    pub fn connect(server: &DatabaseServer) -> Result<Postgres, String> {
        let user =
            server.user.clone().or_else(|| get_env_var("PGUSER")).or_else(|| get_env_var("USER"));
        let user = user.ok_or("name a user, as in postgres://USER@HOST/DATABASE")?;
        let database = server.database.clone().or_else(|| get_env_var("PGDATABASE"));
        let database = database.unwrap_or(user.clone());
        let password = match get_env_var("PGPASSWORD") {
            None => passwords::find_pgpass_password([
                &server.host,
                &server.port.to_string(),
                &database,
                &user,
            ])?,
            password => password,
        };
        let mut config = Config::new();
        config.user(user).dbname(database).port(server.port).application_name("strongroom");
        config.ssl_mode(if server.tls.is_some() { SslMode::Require } else { SslMode::Disable });
        match &server.socket {
            Some(directory) => config.host_path(directory),
            None => config.host(&server.host),
        };
        if let Some(password) = password {
            config.password(password);
        }
        let tls = server.tls.as_ref().map(|tls| tls.build_client_config()).transpose()?;
        let (runtime, (client, is_utf8)) = server.connect(async {
            let connected = match tls {
                Some(tls) => {
                    config.connect(MakeRustlsConnect::new(tls)).await.map(spawn_connection)
                }
                None => config.connect(NoTls).await.map(spawn_connection),
            };
            connected.map_err(|error| {
                format_error(error).replace(
                    "invalid configuration: password missing",
                    "the server asks for a password; put it in PGPASSWORD or ~/.pgpass",
                )
            })
        })?;
        Ok(Postgres { client, runtime, is_utf8, is_idle_in_transaction: false })
    }

    /// Runs `sql`, whose `parameters` and `N` result columns are text.
    fn query_text<const N: usize>(
        &self,
        sql: &str,
        parameters: &[&str],
    ) -> Result<Vec<[String; N]>, String> {
        let rows = self.runtime.block_on(async {
            let values = parameters.iter().map(|&value| (value, Type::TEXT));
            self.client.query_typed_raw(sql, values).await?.try_collect::<Vec<_>>().await
        });
        let rows = rows.map_err(format_error)?;
        Ok(rows.iter().map(|row| std::array::from_fn(|index| row.get(index))).collect())
    }
}

/// Drives `connection` on the runtime. Returns `client`, and whether the database is in UTF-8.
fn spawn_connection<T: AsyncRead + AsyncWrite + Unpin + Send + 'static>(
    (client, connection): (Client, Connection<Socket, T>),
) -> (Client, bool) {
    let is_utf8 = connection.parameter("server_encoding") == Some("UTF8");
    tokio::spawn(connection);
    (client, is_utf8)
}

/// A pooler discards a server connection whose client disconnects within a transaction.
impl Drop for Postgres {
    fn drop(&mut self) {
        if self.is_idle_in_transaction {
            drop(self.runtime.block_on(self.client.batch_execute("ROLLBACK")));
        }
    }
}

/// A value's undecoded bytes.
struct RawValue<'a>(&'a [u8]);

impl<'a> FromSql<'a> for RawValue<'a> {
    fn from_sql(_: &Type, raw: &'a [u8]) -> Result<Self, Box<dyn Error + Sync + Send>> {
        Ok(RawValue(raw))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

/// The binary encoding of a result column.
#[derive(Clone, Copy)]
enum WireFormat {
    Integer,
    Numeric,
    Single,
    Double,
    Boolean,
    Date,
    Timestamp,
    Text,
}

impl WireFormat {
    fn from_column(column: &Column) -> Result<WireFormat, String> {
        Ok(match *column.type_() {
            Type::INT2 | Type::INT4 | Type::INT8 => WireFormat::Integer,
            // See `format_select_item`.
            Type::VARCHAR => WireFormat::Numeric,
            Type::FLOAT4 => WireFormat::Single,
            Type::FLOAT8 => WireFormat::Double,
            Type::BOOL => WireFormat::Boolean,
            Type::DATE => WireFormat::Date,
            Type::TIMESTAMP | Type::TIMESTAMPTZ => WireFormat::Timestamp,
            Type::TEXT => WireFormat::Text,
            _ => return Err("its columns changed while it was read".into()),
        })
    }

    #[inline]
    fn write_cell(self, bytes: &[u8], index: usize, rows: &mut RowWriter) -> Result<(), ScanError> {
        let number = || {
            let sign = bytes.first().map_or(0, |&first| i64::from(first as i8) >> 7);
            bytes.iter().fold(sign, |number, &byte| number << 8 | i64::from(byte))
        };
        let cell = match self {
            WireFormat::Integer => Cell::Exact { digits: number().into(), scale: 0 },
            WireFormat::Numeric => Cell::Standard(bytes),
            WireFormat::Single => Cell::Single(f32::from_bits(number() as u32)),
            WireFormat::Double => Cell::Double(f64::from_bits(number() as u64)),
            WireFormat::Boolean => Cell::Boolean(number() != 0),
            WireFormat::Date => match number() as i32 {
                i32::MAX => return rows.write_invalid_date(index, "infinity"),
                i32::MIN => return rows.write_invalid_date(index, "-infinity"),
                days => Cell::Date(days.saturating_add(EPOCH_DAYS)),
            },
            WireFormat::Timestamp => match number() {
                i64::MAX => return rows.write_invalid_date(index, "infinity"),
                i64::MIN => return rows.write_invalid_date(index, "-infinity"),
                micros => {
                    let epoch = i64::from(EPOCH_DAYS) * DAY_MICROS;
                    Cell::Timestamp((i128::from(micros) + i128::from(epoch)) * 1000)
                }
            },
            WireFormat::Text => rows.parse_text_cell(index, bytes),
        };
        rows.write_cell(index, cell)
    }
}

impl DatabaseSession for Postgres {
    fn describe_table(
        &mut self,
        table: &str,
        _: &[&str],
    ) -> Result<Option<Vec<SourceColumn>>, String> {
        let rows = self.query_text(&catalog::format_describe_query("$1"), &[table])?;
        let text_kind = if self.is_utf8 { ColumnKind::Text } else { ColumnKind::Other };
        Ok(catalog::parse_columns(rows, text_kind))
    }

    fn begin_snapshot(&mut self, first_table: &str, _: bool) -> Result<(), String> {
        let sql = format!(
            "BEGIN READ ONLY; {}; ROLLBACK; BEGIN; {}",
            catalog::format_lock_wait_query(first_table),
            catalog::TRANSACTION_SETTINGS.join("; ")
        );
        self.runtime.block_on(self.client.batch_execute(&sql)).map_err(format_error)
    }

    /// A numeric can have thousands of digits, so it is fetched as varchar. No other result column
    /// has that type.
    fn format_select_item(&self, column: &SourceColumn, _: ContractType) -> String {
        column.sql.clone() + if column.kind == ColumnKind::Decimal { "::varchar" } else { "" }
    }

    fn format_placeholder(
        &self,
        column: &SourceColumn,
        literal: &Literal,
        number: usize,
    ) -> Option<String> {
        let ty = match column.kind {
            ColumnKind::Integer if literal.as_integer().is_some() => "numeric::bigint",
            ColumnKind::Integer | ColumnKind::Decimal => "numeric",
            ColumnKind::Double => "float8",
            ColumnKind::Boolean => "boolean",
            ColumnKind::Date | ColumnKind::Timestamp => "timestamp",
            _ => "text",
        };
        Some(format!("${number}::text::{ty}"))
    }

    /// Equality keeps the column's collation, so that it can use an index: equal bytes are equal
    /// under any collation.
    fn format_condition(&self, predicate: &ColumnPredicate) -> Option<String> {
        let compares_bytes =
            predicate.column.kind == ColumnKind::Text && predicate.comparison != Comparison::Eq;
        Some(predicate.to_sql(
            &(predicate.column.sql.clone() + if compares_bytes { " COLLATE \"C\"" } else { "" }),
        ))
    }

    fn read_rows(&mut self, query: &ScanQuery, rows: &mut RowWriter) -> Result<(), ScanError> {
        self.is_idle_in_transaction = false;
        self.runtime.block_on(async {
            let values = query.parameters.iter().map(|literal| (literal.to_text(), Type::TEXT));
            let results = self.client.query_typed_raw(&query.sql, values).await;
            let mut results = std::pin::pin!(results.map_err(format_error)?);
            let mut formats = Vec::new();
            while let Some(row) = results.try_next().await.map_err(format_error)? {
                if formats.len() < rows.column_count() {
                    let columns = row.columns().iter();
                    formats = columns.map(WireFormat::from_column).collect::<Result<_, _>>()?;
                }
                for (index, format) in formats.iter().enumerate() {
                    match row.try_get(index).map_err(format_error)? {
                        Some(RawValue(bytes)) => format.write_cell(bytes, index, rows)?,
                        None => rows.write_cell(index, Cell::Null)?,
                    }
                }
                rows.end_row()?;
            }
            Ok::<(), ScanError>(())
        })?;
        self.is_idle_in_transaction = true;
        let replaced_tables = self.query_text(catalog::REPLACED_TABLES_QUERY, &[])?;
        Ok(catalog::check_no_replaced_table(&replaced_tables)?)
    }
}
