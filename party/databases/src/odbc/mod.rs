//! Any database with an ODBC driver. The driver manager is built in, and loads a driver on demand.
//!
//! PostgreSQL, MySQL and MariaDB are described from their catalogs, and format their values
//! themselves, so that a value does not depend on the driver and equals that of the native route.

mod blocks;
mod ffi;
mod source;
mod tls_policy;

pub use source::OdbcDataSource;

use crate::filter::{ColumnPredicate, Literal};
use crate::rows::{RowWriter, ScanError};
use crate::server::get_env_var;
use crate::session::{ColumnKind, DatabaseSession, ScanQuery, SourceColumn, format_empty_query};
use crate::table::quote_identifier;
use crate::{mysql, postgres};
use blocks::ColumnFormat;
use odbc_api::parameter::InputParameter;
use odbc_api::{
    Connection, Cursor, DataType, Error, IntoParameter, ParameterCollectionRef, ResultSetMetadata,
    sys,
};
use strongroom_protocol::calendar::CivilDate;
use strongroom_protocol::types::{Type, pow10};

/// Name prefixes of the other products that enforce column types. No filter is pushed down to an
/// unlisted one, such as a spreadsheet driver.
const STRICTLY_TYPED_PRODUCTS: [&str; 3] = ["DB2", "Microsoft SQL Server", "Oracle"];

/// The SQLSTATE codes for a missing table in ODBC, PostgreSQL and Db2.
const NO_SUCH_TABLE: [&str; 3] = ["42S02", "42P01", "42704"];

/// Makes psqlODBC stream the result, set no savepoints, and leave line breaks unchanged.
const POSTGRES_ATTRIBUTES: &str = "UseDeclareFetch=1;Fetch=4096;Protocol=7.4-0;LFConversion=0;";

/// Makes the MySQL and MariaDB drivers stream the result.
const MYSQL_ATTRIBUTES: &str = "NO_CACHE=1;";

/// The maximum precision of a Db2 DECIMAL.
const MAX_DIGITS: u8 = 31;

#[derive(Clone, Copy, PartialEq)]
enum Product {
    Postgres,
    Mysql,
    Other { is_strictly_typed: bool, is_oracle: bool },
}

impl Product {
    fn from_name(name: &str) -> Product {
        match name {
            "PostgreSQL" => Product::Postgres,
            "MySQL" | "MariaDB" => Product::Mysql,
            _ => Product::Other {
                is_strictly_typed: STRICTLY_TYPED_PRODUCTS
                    .iter()
                    .any(|prefix| name.starts_with(prefix)),
                is_oracle: name.starts_with("Oracle"),
            },
        }
    }
}

pub struct Odbc {
    connection: Connection<'static>,
    product: Product,
    quote: char,
}

/// Redacts the password, since a driver's `message` may include the connection string.
fn redact_message(message: &str) -> String {
    let message = message.trim_end_matches(['\0', '\n']);
    get_env_var("ODBC_PASSWORD")
        .map_or(message.into(), |password| message.replace(&password, "***"))
}

fn format_error(error: Error) -> String {
    redact_message(&match error {
        Error::Diagnostics { record, .. } => record.to_string(),
        error => error.to_string(),
    })
}

fn is_missing_table(error: &Error) -> bool {
    let Error::Diagnostics { record, .. } = error else { return false };
    NO_SUCH_TABLE.contains(&record.state.as_str())
}

impl Odbc {
    pub fn connect(source: &OdbcDataSource) -> Result<Odbc, String> {
        let open = || -> Result<Odbc, String> {
            let mut connection = source.connect("")?;
            let name = connection.database_management_system_name().map_err(format_error)?;
            let product = Product::from_name(&name);
            match product {
                Product::Postgres => connection = source.connect(POSTGRES_ATTRIBUTES)?,
                Product::Mysql => connection = source.connect(MYSQL_ATTRIBUTES)?,
                Product::Other { .. } => {}
            }
            let quote = connection.identifier_quote_char().map_err(format_error)?.unwrap_or('"');
            let session = Odbc { connection, product, quote };
            if product == Product::Mysql {
                session.execute_all(&[mysql::catalog::SESSION_SETTINGS]).map_err(format_error)?;
            }
            Ok(session)
        };
        open().map_err(|message| format!("cannot connect: {message}"))
    }

    fn execute_all(&self, statements: &[&str]) -> Result<(), Error> {
        statements.iter().try_for_each(|sql| self.connection.execute(sql, (), None).map(drop))
    }

    /// Runs `sql`, and returns as text the result columns at the ascending `indices`.
    fn query_text<const N: usize>(
        &self,
        sql: &str,
        parameters: impl ParameterCollectionRef,
        indices: [usize; N],
    ) -> Result<Vec<[String; N]>, Error> {
        let mut rows = Vec::new();
        let mut units = Vec::new();
        if let Some(mut cursor) = self.connection.execute(sql, parameters, None)? {
            while let Some(mut row) = cursor.next_row()? {
                let mut fields = [const { String::new() }; N];
                for (field, index) in fields.iter_mut().zip(indices) {
                    row.get_wide_text(index as u16 + 1, &mut units)?;
                    *field = String::from_utf16_lossy(&units);
                }
                rows.push(fields);
            }
        }
        Ok(rows)
    }

    /// Describes the columns in `select_list` as the driver reports them.
    fn describe_select_list(
        &self,
        select_list: &str,
        table: &str,
    ) -> Result<Vec<SourceColumn>, Error> {
        let mut columns = Vec::new();
        let sql = format_empty_query(select_list, table);
        if let Some(mut cursor) = self.connection.execute(&sql, (), None)? {
            for number in 1..=cursor.num_result_cols()? as u16 {
                let name = cursor.col_name(number)?;
                let sql = quote_identifier(&name, self.quote);
                let kind = self.classify_type(cursor.col_data_type(number)?);
                columns.push(SourceColumn::new(name, sql, kind));
            }
        }
        Ok(columns)
    }

    /// Describes all columns of `table`, or only `required_names` if column-level grants deny that.
    fn describe_with_driver(
        &self,
        table: &str,
        required_names: &[&str],
    ) -> Result<Vec<SourceColumn>, Error> {
        self.describe_select_list("*", table).or_else(|error| {
            if is_missing_table(&error) || required_names.is_empty() {
                return Err(error);
            }
            // A qualified name is never taken for a string, as a lone quoted one can be.
            let format_name =
                |name: &&str| format!("{table}.{}", quote_identifier(name, self.quote));
            let mut names: Vec<_> = required_names.iter().map(format_name).collect();
            names.sort();
            names.dedup();
            self.describe_select_list(&names.join(", "), table).map_err(|_| error)
        })
    }

    fn classify_type(&self, ty: DataType) -> ColumnKind {
        match ty {
            _ if !matches!(self.product, Product::Other { is_strictly_typed: true, .. }) => {
                ColumnKind::Other
            }
            DataType::TinyInt | DataType::SmallInt | DataType::Integer | DataType::BigInt => {
                ColumnKind::Integer
            }
            DataType::Decimal { .. } | DataType::Numeric { .. } => ColumnKind::Decimal,
            DataType::Date => ColumnKind::Date,
            _ => ColumnKind::Other,
        }
    }

    /// Starts a transaction that is never committed, where the driver has transactions.
    fn begin_transaction(&self, first_table: &str, has_other_tables: bool) -> Result<(), Error> {
        match self.product {
            Product::Postgres => {
                self.connection.set_autocommit(false)?;
                let lock_wait_query = postgres::catalog::format_lock_wait_query(first_table);
                self.execute_all(&["SET TRANSACTION READ ONLY", &lock_wait_query])?;
                self.connection.rollback()?;
                self.execute_all(&postgres::catalog::TRANSACTION_SETTINGS)
            }
            Product::Mysql => {
                self.connection.set_autocommit(false)?;
                self.execute_all(&mysql::catalog::BEGIN_SNAPSHOT)
            }
            Product::Other { .. } => {
                drop(self.connection.set_autocommit(false));
                // This level may lock out writers, so a single table keeps the default one.
                let serializable = ["SET TRANSACTION ISOLATION LEVEL SERIALIZABLE"];
                if has_other_tables && self.execute_all(&serializable).is_err() {
                    drop(self.connection.rollback());
                }
                Ok(())
            }
        }
    }
}

impl Drop for Odbc {
    fn drop(&mut self) {
        drop(self.connection.rollback());
    }
}

fn to_parameter(literal: &Literal) -> Box<dyn InputParameter> {
    if literal.ty != Type::Date {
        return Box::new(literal.to_text().into_parameter());
    }
    let CivilDate { year, month, day } = CivilDate::from_days(literal.get_unscaled_value() as i32);
    Box::new(sys::Date { year: year as i16, month: month as u16, day: day as u16 })
}

impl DatabaseSession for Odbc {
    fn get_quote_char(&self) -> char {
        self.quote
    }

    fn describe_table(
        &mut self,
        table: &str,
        required_names: &[&str],
    ) -> Result<Option<Vec<SourceColumn>>, String> {
        let columns = match self.product {
            Product::Postgres => {
                let sql = postgres::catalog::format_describe_query("?");
                self.query_text(&sql, &table.into_parameter(), [0, 1, 2])
                    .map(|rows| postgres::catalog::parse_columns(rows, ColumnKind::Text))
            }
            Product::Mysql => {
                let sql = mysql::catalog::format_describe_query(table);
                self.query_text(&sql, (), mysql::catalog::DESCRIBE_FIELDS)
                    .map(|rows| Some(mysql::catalog::parse_columns(rows)))
            }
            Product::Other { .. } => self.describe_with_driver(table, required_names).map(Some),
        };
        match columns {
            Err(error) if is_missing_table(&error) => Ok(None),
            columns => columns.map_err(format_error),
        }
    }

    fn describe_column_scope(&self) -> &'static str {
        if self.product == Product::Mysql { mysql::catalog::COLUMN_SCOPE } else { "it" }
    }

    fn begin_snapshot(&mut self, first_table: &str, has_other_tables: bool) -> Result<(), String> {
        self.begin_transaction(first_table, has_other_tables).map_err(format_error)
    }

    /// The server widens a 4-byte float, which is exact, and formats every other type. The drivers
    /// would return `infinity` as the year 9999, `0000-00-00` as NULL, and a `FLOAT` with 6 digits.
    fn format_select_item(&self, column: &SourceColumn, ty: Type) -> String {
        use ColumnKind::*;
        let sql = &column.sql;
        match (self.product, column.kind) {
            (Product::Postgres, Single | Double) => format!("CAST({sql} AS float8)"),
            (Product::Postgres, Timestamp) => format!("CAST(CAST({sql} AS timestamp) AS text)"),
            (Product::Postgres, _) => format!("CAST({sql} AS text)"),
            (Product::Mysql, Single | Double) => format!("{sql} * 1e0"),
            (Product::Mysql, Text) => format!("CAST(CONVERT({sql} USING utf8mb4) AS BINARY)"),
            (Product::Mysql, Other) => format!("CAST({sql} AS BINARY)"),
            (Product::Mysql, _) => {
                format!("CAST({} AS CHAR)", mysql::catalog::format_value(column, ty))
            }
            (Product::Other { .. }, _) => sql.clone(),
        }
    }

    fn format_placeholder(
        &self,
        column: &SourceColumn,
        literal: &Literal,
        _: usize,
    ) -> Option<String> {
        match column.kind {
            ColumnKind::Date => {
                return (literal.ty == Type::Date).then(|| "CAST(? AS DATE)".into());
            }
            ColumnKind::Integer | ColumnKind::Decimal => {}
            _ => return None,
        }
        let scale = literal.ty.scale();
        (scale <= mysql::MAX_SCALE && literal.get_unscaled_value().abs() < pow10(MAX_DIGITS))
            .then(|| format!("CAST(? AS DECIMAL({MAX_DIGITS}, {scale}))"))
    }

    fn format_condition(&self, predicate: &ColumnPredicate) -> Option<String> {
        Some(predicate.to_sql(&predicate.column.sql))
    }

    fn read_rows(&mut self, query: &ScanQuery, rows: &mut RowWriter) -> Result<(), ScanError> {
        let values: Vec<_> = query.parameters.iter().map(to_parameter).collect();
        let cursor =
            self.connection.execute(&query.sql, &values[..], None).map_err(format_error)?;
        let mut cursor = cursor.ok_or(String::from("the driver gave no result"))?;
        let mut formats = Vec::new();
        for (&kind, number) in query.kinds.iter().zip(1..) {
            formats.push(match self.product {
                Product::Postgres => ColumnFormat::from_kind(kind, ColumnFormat::WideText),
                Product::Mysql => ColumnFormat::from_kind(kind, ColumnFormat::Bytes),
                Product::Other { is_oracle, .. } => {
                    let data_type = cursor.col_data_type(number).map_err(format_error)?;
                    ColumnFormat::from_data_type(data_type, is_oracle)
                }
            });
        }
        blocks::read_rows(cursor, &formats, rows)?;
        if self.product == Product::Postgres {
            let replaced_tables =
                self.query_text(postgres::catalog::REPLACED_TABLES_QUERY, (), [0]);
            postgres::catalog::check_no_replaced_table(&replaced_tables.map_err(format_error)?)?;
        }
        Ok(())
    }
}
