//! Parses a database server's URL into an address and TLS settings.

pub mod passwords;
mod tls;
mod verifier;

pub use tls::TlsSettings;

use crate::location::{UrlOptions, percent_decode};
use std::error::Error;
use std::fmt;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;
use tokio::runtime::Runtime;

/// A placeholder for an omitted host in a URL.
const NO_HOST: &str = "-";

/// The option names and defaults of a server's native client.
pub struct ServerDialect {
    pub default_port: u16,
    /// The names of the URL options for the Unix socket, the TLS mode and the CA file.
    pub socket_option: &'static str,
    pub tls_mode_option: &'static str,
    pub ca_file_option: &'static str,
    /// Return the native client's TLS mode and CA file, for a URL that omits them.
    pub get_default_tls_mode: fn() -> Result<Option<String>, String>,
    pub get_default_ca_file: fn() -> Result<Option<PathBuf>, String>,
}

#[derive(Clone)]
pub struct DatabaseServer {
    scheme: String,
    pub host: String,
    pub port: u16,
    pub socket: Option<PathBuf>,
    pub user: Option<String>,
    pub database: Option<String>,
    pub tls: Option<TlsSettings>,
    connect_timeout: Duration,
}

/// The value of an environment variable that is set and not empty.
pub fn get_env_var(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// Returns the path of `name` in the user's home directory, if it exists.
pub fn find_home_file(name: &str) -> Option<PathBuf> {
    Some(std::env::home_dir()?.join(name)).filter(|path| path.exists())
}

pub fn is_loopback_host(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost")
        || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

/// Formats `error` with its source chain, where the drivers put the details.
pub fn format_error_chain(error: &(dyn Error + 'static)) -> String {
    let mut message = error.to_string();
    for cause in std::iter::successors(error.source(), |&error| error.source()) {
        if !message.contains(&cause.to_string()) {
            message += &format!(": {cause}");
        }
    }
    message
}

impl DatabaseServer {
    pub fn parse(
        text: &str,
        dialect: &ServerDialect,
        directory: &Path,
    ) -> Result<(DatabaseServer, UrlOptions), String> {
        let usage =
            "write the URL as SCHEME://USER@HOST:PORT/DATABASE?OPTION=VALUE, and a `#` as %23";
        // The `url` crate rejects a user with no host, which is the syntax for a Unix socket.
        let url = url::Url::parse(&text.replacen("@/", &format!("@{NO_HOST}/"), 1)).ok();
        let url = url.filter(|url| url.has_authority() && url.fragment().is_none()).ok_or(usage)?;
        let component = |text: &str| {
            percent_decode(text)
                .map(|component| Some(component).filter(|decoded| !decoded.is_empty()))
        };
        let mut options = UrlOptions::parse(url.query().unwrap_or(""))?;
        let host = component(url.host_str().unwrap_or("").trim_matches(['[', ']']))?;
        let mut host = host.unwrap_or_default();
        let socket =
            options.take(dialect.socket_option).or(host.starts_with('/').then(|| host.clone()));
        if let Some(socket) = &socket {
            if !socket.starts_with('/') {
                return Err(format!(
                    "`{}` must be a Unix socket's full path",
                    dialect.socket_option
                ));
            }
            host = "localhost".into();
        } else if host.is_empty() || host == NO_HOST {
            return Err(format!(
                "the URL names no host; add one, or a Unix socket as `{}`",
                dialect.socket_option
            ));
        }
        let is_tls_optional = socket.is_some()
            || (is_loopback_host(&host) && !TlsSettings::is_required_by_default(dialect)?);
        let tls = TlsSettings::from_options(dialect, &mut options, is_tls_optional, directory)?;
        if socket.is_some() && tls.is_some() {
            return Err("a Unix socket has no TLS; leave out the options for that".into());
        }
        let server = DatabaseServer {
            scheme: url.scheme().into(),
            host,
            port: url.port().unwrap_or(dialect.default_port),
            socket: socket.map(PathBuf::from),
            user: component(url.username())?.or(options.take("user")),
            database: component(url.path().trim_start_matches('/'))?,
            tls,
            connect_timeout: options.take_connect_timeout()?,
        };
        Ok((server, options))
    }

    /// Whether the two differ at most in the scheme's spelling and `connect_timeout`.
    pub fn is_same_as(&self, other: &DatabaseServer) -> bool {
        self.host.eq_ignore_ascii_case(&other.host)
            && self.port == other.port
            && self.socket == other.socket
            && self.user == other.user
            && self.database == other.database
            && self.tls == other.tls
    }

    /// Runs `connecting` within `connect_timeout`, and returns the runtime that drives the
    /// connection.
    pub fn connect<T>(
        &self,
        connecting: impl Future<Output = Result<T, String>>,
    ) -> Result<(Runtime, T), String> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(|error| error.to_string())?;
        let outcome = runtime
            .block_on(async { tokio::time::timeout(self.connect_timeout, connecting).await });
        let message = match outcome {
            Ok(Ok(connection)) => return Ok((runtime, connection)),
            Ok(Err(message)) => match &self.tls {
                Some(tls) => tls.add_help(message),
                None => message,
            },
            Err(_) => {
                format!("no answer in {:?}; `connect_timeout` allows more", self.connect_timeout)
            }
        };
        // A DNS lookup may still be blocking a runtime thread.
        runtime.shutdown_background();
        Err(format!("cannot connect: {message}"))
    }
}

impl fmt::Display for DatabaseServer {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let DatabaseServer { scheme, host, port, .. } = self;
        let database = self.database.as_deref().unwrap_or("");
        match &self.socket {
            Some(socket) => write!(f, "{scheme}:///{database} at {}", socket.display()),
            None if host.contains(':') => write!(f, "{scheme}://[{host}]:{port}/{database}"),
            None => write!(f, "{scheme}://{host}:{port}/{database}"),
        }
    }
}
