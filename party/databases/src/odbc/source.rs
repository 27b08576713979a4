//! An ODBC data source's name, or a connection string.

use super::{format_error, tls_policy};
use crate::location::UrlOptions;
use crate::server::get_env_var;
use odbc_api::{Connection, ConnectionOptions, escape_attribute_value};
use std::fmt;
use std::time::Duration;

/// The attributes that Strongroom consumes, and does not pass to the driver.
const RESERVED_ATTRIBUTES: [&str; 4] = ["table", "schema", "connect_timeout", "check_tls"];

#[derive(Clone)]
pub struct OdbcDataSource {
    /// Each as `NAME=VALUE`.
    attributes: Vec<String>,
    connect_timeout: Duration,
    /// Whether a connection that may be remote and unverified is refused.
    checks_tls: bool,
}

/// Splits at each `;` that is not within a value's braces, where `}}` stands for a brace.
fn split_attributes(text: &str) -> impl Iterator<Item = &str> {
    let mut is_in_braces = false;
    let mut previous = ' ';
    let is_separator = move |char| {
        is_in_braces = match char {
            '{' => is_in_braces || previous == '=',
            '}' => !is_in_braces && previous == '}',
            _ => is_in_braces,
        };
        previous = char;
        char == ';' && !is_in_braces
    };
    text.split(is_separator).map(str::trim).filter(|attribute| !attribute.is_empty())
}

impl OdbcDataSource {
    pub fn parse(text: &str) -> Result<(OdbcDataSource, UrlOptions), String> {
        let mut attributes = Vec::new();
        let mut options = UrlOptions::default();
        for attribute in split_attributes(text) {
            let pair = attribute.split_once('=');
            match pair.map(|(name, value)| (name.trim().to_lowercase(), value.trim())) {
                Some((name, value)) if RESERVED_ATTRIBUTES.contains(&&name[..]) => {
                    options.add(&name, value.into())?
                }
                Some(_) => attributes.push(attribute.into()),
                None if attributes.is_empty() => attributes.push(format!("DSN={attribute}")),
                None => return Err("write each ODBC attribute as NAME=VALUE".into()),
            }
        }
        if attributes.is_empty() {
            return Err("write odbc:DSN, or odbc: and a connection string".into());
        }
        let checks_tls = options.take("check_tls").map_or(Ok(true), |text| text.parse());
        let checks_tls = checks_tls.map_err(|_| "`check_tls` must be `true` or `false`")?;
        let connect_timeout = options.take_connect_timeout()?;
        Ok((OdbcDataSource { attributes, connect_timeout, checks_tls }, options))
    }

    /// Returns each attribute's name in lowercase, and its value without braces.
    fn list_attributes(&self) -> Vec<(String, String)> {
        let pairs = self.attributes.iter().filter_map(|attribute| attribute.split_once('='));
        let normalize = |(name, value): (&str, &str)| {
            let value = value.trim();
            let unbraced = value.strip_prefix('{').and_then(|value| value.strip_suffix('}'));
            let value = unbraced.map_or(value.into(), |value| value.replace("}}", "}"));
            (name.trim().to_lowercase(), value)
        };
        pairs.map(normalize).collect()
    }

    /// Whether the two have the same attributes, in any order.
    pub fn is_same_as(&self, other: &OdbcDataSource) -> bool {
        let [own, others] = [self, other].map(|source| {
            let mut attributes = source.list_attributes();
            attributes.sort_by(|a, b| a.0.cmp(&b.0));
            attributes
        });
        own == others && self.checks_tls == other.checks_tls
    }

    /// Appends `extra_attributes`, each terminated by `;`, to the connection string.
    pub fn connect(&self, extra_attributes: &str) -> Result<Connection<'static>, String> {
        if self.checks_tls {
            tls_policy::check_connection_is_protected(&self.list_attributes())?;
        }
        let mut connection_string = format!("{};{extra_attributes}", self.attributes.join(";"));
        if let Some(password) = get_env_var("ODBC_PASSWORD") {
            connection_string += &format!("PWD={};", escape_attribute_value(&password));
        }
        let login_timeout_sec = Some(self.connect_timeout.as_secs() as u32);
        let options = ConnectionOptions { login_timeout_sec, ..Default::default() };
        let environment = odbc_api::environment().map_err(format_error)?;
        environment
            .connect_with_connection_string(&connection_string, options)
            .map_err(format_error)
    }
}

/// Shows only the attribute that names the source or the driver, as others may hold tokens.
impl fmt::Display for OdbcDataSource {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let is_identifying = |attribute: &&String| {
            ["dsn=", "driver="].iter().any(|name| attribute.to_lowercase().starts_with(name))
        };
        write!(f, "odbc:{}", self.attributes.iter().find(is_identifying).map_or("", String::as_str))
    }
}
