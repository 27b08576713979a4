//! Parses a database URL or file name.

use crate::server::DatabaseServer;
use crate::session::DatabaseSession;
use crate::{mysql, odbc, postgres, sqlite};
use std::ffi::OsStr;
use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use strongroom_party::source::check_no_password;

const DEFAULT_CONNECT_TIMEOUT_SECONDS: u16 = 15;

const UNKNOWN_SCHEME_MESSAGE: &str =
    "a database's URL starts with postgres://, mysql://, mariadb://, sqlite: or odbc:";

#[derive(Clone)]
pub enum DatabaseLocation {
    Sqlite(PathBuf),
    Postgres(DatabaseServer),
    Mysql(DatabaseServer),
    Odbc(odbc::OdbcDataSource),
}

/// A URL's `NAME=VALUE` options. `finish` rejects any that `take` has not consumed.
#[derive(Default)]
pub struct UrlOptions {
    pairs: Vec<(String, String)>,
    recognized_names: Vec<&'static str>,
}

pub fn percent_decode(text: &str) -> Result<String, String> {
    let text = percent_encoding::percent_decode_str(text).decode_utf8();
    text.map(String::from).map_err(|_| "the URL is not UTF-8; write a percent sign as %25".into())
}

impl UrlOptions {
    pub fn parse(query: &str) -> Result<UrlOptions, String> {
        let mut options = UrlOptions::default();
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let (name, value) = pair.split_once('=').ok_or("write each option as NAME=VALUE")?;
            options.add(&percent_decode(name)?, percent_decode(value)?)?;
        }
        Ok(options)
    }

    pub fn add(&mut self, name: &str, value: String) -> Result<(), String> {
        check_no_password(&format!("{name}="))?;
        if self.pairs.iter().any(|(existing, _)| existing == name) {
            return Err(format!("the URL gives `{name}` twice"));
        }
        self.pairs.push((name.into(), value));
        Ok(())
    }

    pub fn take(&mut self, name: &'static str) -> Option<String> {
        self.recognized_names.push(name);
        let index = self.pairs.iter().position(|(key, _)| key == name)?;
        Some(self.pairs.remove(index).1)
    }

    pub fn take_connect_timeout(&mut self) -> Result<Duration, String> {
        let seconds = self
            .take("connect_timeout")
            .map_or(Ok(DEFAULT_CONNECT_TIMEOUT_SECONDS), |text| text.parse());
        let seconds = seconds.ok().filter(|&seconds| seconds > 0);
        let seconds = seconds.ok_or("`connect_timeout` must be from 1 to 65535 seconds")?;
        Ok(Duration::from_secs(seconds.into()))
    }

    pub fn finish(self) -> Result<(), String> {
        self.pairs.first().map_or(Ok(()), |(name, _)| {
            Err(format!(
                "the URL has no option `{name}`; choose from `{}`",
                self.recognized_names.join("`, `")
            ))
        })
    }
}

impl DatabaseLocation {
    pub fn parse(
        location: &OsStr,
        directory: &Path,
    ) -> Result<Option<(DatabaseLocation, UrlOptions)>, String> {
        let path = directory.join(location);
        let text = location.to_string_lossy();
        let (scheme, rest) = text.split_once(':').filter(|_| !path.exists()).unwrap_or_default();
        if !path.exists() {
            check_no_password(&text)?;
        }
        let parse_server = |dialect| DatabaseServer::parse(&text, dialect, directory);
        Ok(Some(match &scheme.to_ascii_lowercase()[..] {
            "postgres" | "postgresql" => {
                let (server, options) = parse_server(&postgres::DIALECT)?;
                (DatabaseLocation::Postgres(server), options)
            }
            "mysql" | "mariadb" => {
                let (server, options) = parse_server(&mysql::DIALECT)?;
                (DatabaseLocation::Mysql(server), options)
            }
            "odbc" => {
                let (source, options) = odbc::OdbcDataSource::parse(rest)?;
                (DatabaseLocation::Odbc(source), options)
            }
            "sqlite" => {
                let (path, query) = rest.split_once('?').unwrap_or((rest, ""));
                let path = directory.join(path.strip_prefix("//").unwrap_or(path));
                (DatabaseLocation::Sqlite(path), UrlOptions::parse(query)?)
            }
            _ if !scheme.is_empty() && text.contains("://") => {
                return Err(UNKNOWN_SCHEME_MESSAGE.into());
            }
            _ if is_sqlite(&path) => (DatabaseLocation::Sqlite(path), UrlOptions::default()),
            _ => return Ok(None),
        }))
    }

    /// Whether a connection to `self` can serve for `other`.
    pub fn is_same_as(&self, other: &DatabaseLocation) -> bool {
        use DatabaseLocation::*;
        match (self, other) {
            (Sqlite(path), Sqlite(other_path)) => {
                path.canonicalize().is_ok_and(|path| other_path.canonicalize().ok() == Some(path))
            }
            (Postgres(server), Postgres(other)) | (Mysql(server), Mysql(other)) => {
                server.is_same_as(other)
            }
            (Odbc(source), Odbc(other)) => source.is_same_as(other),
            _ => false,
        }
    }

    pub fn connect(&self) -> Result<Box<dyn DatabaseSession>, String> {
        Ok(match self {
            DatabaseLocation::Sqlite(path) => Box::new(sqlite::Sqlite::open(path)?),
            DatabaseLocation::Postgres(server) => Box::new(postgres::Postgres::connect(server)?),
            DatabaseLocation::Mysql(server) => Box::new(mysql::Mysql::connect(server)?),
            DatabaseLocation::Odbc(source) => Box::new(odbc::Odbc::connect(source)?),
        })
    }
}

fn is_sqlite(path: &Path) -> bool {
    let is_sqlite_extension = |extension: &OsStr| {
        ["sqlite", "sqlite3", "db"]
            .iter()
            .any(|candidate| extension.eq_ignore_ascii_case(candidate))
    };
    path.extension().is_some_and(is_sqlite_extension)
}

impl fmt::Display for DatabaseLocation {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            DatabaseLocation::Sqlite(path) => path.display().fmt(f),
            DatabaseLocation::Postgres(server) | DatabaseLocation::Mysql(server) => server.fmt(f),
            DatabaseLocation::Odbc(source) => source.fmt(f),
        }
    }
}
