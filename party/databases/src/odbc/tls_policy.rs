//! Decides, before connecting, whether an ODBC connection is local or has verified TLS.
//!
//! The driver makes the connection, so only its attributes show either. What they do not show to
//! be safe is refused.

use super::ffi::read_profile_value;
use crate::server::{get_env_var, is_loopback_host};
use std::path::Path;

/// The attributes in which drivers take a host. `server` includes its alias `servername`.
const HOST_ATTRIBUTES: [&str; 10] = [
    "server",
    "host",
    "hostname",
    "hostaddr",
    "address",
    "addr",
    "network address",
    "failover_partner",
    "servernode",
    "system",
];

/// A driver whose TLS attributes are known.
#[derive(Clone, Copy, PartialEq)]
enum Driver {
    Postgres,
    Mariadb,
    Mysql,
    SqlServer,
}

/// Each driver's library name, and the attribute with which it verifies the server's certificate.
const DRIVERS: [(Driver, &str, &str); 4] = [
    (Driver::Postgres, "psqlodbc", "SSLmode=verify-full"),
    (Driver::Mariadb, "libmaodbc", "SSLVERIFY=1"),
    (Driver::Mysql, "libmyodbc", "SSLMODE=VERIFY_IDENTITY"),
    (Driver::SqlServer, "libmsodbcsql", "Encrypt=yes"),
];

/// The attributes of a connection string, and those of its data source as defaults.
struct ResolvedAttributes<'a> {
    /// Each name is in lowercase.
    explicit: &'a [(String, String)],
    data_source: Option<&'a str>,
}

impl ResolvedAttributes<'_> {
    /// Returns all values of `name`, since drivers differ in which of several they use.
    fn list_values(&self, name: &str) -> Vec<String> {
        let aliases = if name == "server" { &["server", "servername"][..] } else { &[name][..] };
        let explicit = self.explicit.iter().filter(|(key, _)| aliases.contains(&key.as_str()));
        let mut values: Vec<String> = explicit.map(|(_, value)| value.clone()).collect();
        if let Some(section) = self.data_source.filter(|_| values.is_empty()) {
            let read_value = |alias: &&str| read_profile_value(c"odbc.ini", section, alias);
            values.extend(aliases.iter().filter_map(read_value));
        }
        values.retain(|value| !value.is_empty());
        values
    }

    /// Whether `name` is set, and only to `expected` values.
    fn is_set_to(&self, name: &str, expected: &[&str]) -> bool {
        let values = self.list_values(name);
        !values.is_empty() && values.iter().all(|value| expected.contains(&&*value.to_lowercase()))
    }

    /// Whether `name` is set to anything but false.
    fn is_enabled(&self, name: &str) -> bool {
        !self.list_values(name).is_empty() && !self.is_set_to(name, &["0", "no", "false"])
    }

    fn is_local(&self, driver: Option<Driver>) -> bool {
        let mut hosts: Vec<String> =
            HOST_ATTRIBUTES.iter().flat_map(|name| self.list_values(name)).collect();
        let has_server = !self.list_values("server").is_empty();
        let has_local_default = match driver {
            Some(Driver::Postgres) => {
                // libpq's options, service file and environment can name a host too.
                let options = self.list_values("pqopt").concat();
                if options.contains("host")
                    || options.contains("service")
                    || get_env_var("PGSERVICE").is_some()
                {
                    return false;
                }
                hosts.extend(get_env_var("PGHOSTADDR"));
                hosts.extend(get_env_var("PGHOST").filter(|_| !has_server));
                true
            }
            Some(Driver::Mariadb | Driver::Mysql) => !self.is_enabled("use_mycnf"),
            _ => {
                let paths = [self.list_values("database"), self.list_values("dbq")].concat();
                paths
                    .iter()
                    .map(Path::new)
                    .any(|path| path.is_file() || (path.is_absolute() && path.is_dir()))
            }
        };
        (has_local_default || !hosts.is_empty()) && hosts.iter().all(|host| is_local_address(host))
    }

    fn has_verified_tls(&self, driver: Driver) -> bool {
        match driver {
            Driver::Postgres => self.is_set_to("sslmode", &["verify-full", "verify-ca"]),
            Driver::Mariadb => self.is_set_to("sslverify", &["1"]),
            Driver::Mysql => self.is_set_to("sslmode", &["verify_identity", "verify_ca"]),
            Driver::SqlServer => {
                self.is_set_to("encrypt", &["yes", "true", "mandatory", "strict"])
                    && !self.is_enabled("trustservercertificate")
            }
        }
    }
}

/// Whether each host in `address` is a loopback host or a Unix socket. A host may be followed by a
/// port after `,` or `:`, or by an instance after `\`.
fn is_local_address(address: &str) -> bool {
    let address = address.strip_prefix("tcp:").unwrap_or(address);
    let is_port = |text: &str| text.trim().parse::<u16>().is_ok();
    let hosts = address.rsplit_once(',').filter(|(_, port)| is_port(port));
    hosts.map_or(address, |(hosts, _)| hosts).split([',', ';']).map(str::trim).all(|host| {
        let is_socket = host.starts_with('/') && !host.starts_with("//");
        let without_port = host.rsplit_once(':').filter(|(_, port)| is_port(port));
        let name = without_port.map_or(host, |(name, _)| name).split('\\').next().unwrap_or(host);
        is_socket || is_loopback_host(host) || is_loopback_host(name.trim_matches(['[', ']']))
    })
}

/// Fails unless the connection string with the `explicit` attributes is local, has verified TLS, or
/// itself disables TLS. Each attribute's name is in lowercase.
pub fn check_connection_is_protected(explicit: &[(String, String)]) -> Result<(), String> {
    let is_selector = |name: &str| ["dsn", "driver", "filedsn"].contains(&name);
    let selectors: Vec<_> = explicit.iter().filter(|(name, _)| is_selector(name)).collect();
    let data_source = match selectors[..] {
        [] => Some("DEFAULT"),
        [(name, value)] if name == "dsn" => Some(value.as_str()),
        [(name, _)] if name == "driver" => None,
        _ => {
            return Err(
                "TLS can be checked only with one `DSN` or one `Driver`, and no `FILEDSN`; \
                        add `check_tls=false` to connect without that check"
                    .into(),
            );
        }
    };
    let attributes = ResolvedAttributes { explicit, data_source };
    let driver_name = attributes.list_values("driver").pop();
    let driver_name = driver_name.ok_or("Data source name not found in odbc.ini")?;
    let library = read_profile_value(c"odbcinst.ini", &driver_name, "Driver");
    let library = library.unwrap_or(driver_name);
    let library = library.rsplit('/').next().unwrap_or_default();
    let known_driver = DRIVERS.iter().find(|(_, prefix, _)| library.starts_with(prefix));
    let driver = known_driver.map(|&(driver, ..)| driver);
    // In odbc.ini, `SSLmode=disable` is often a template's default, and not the user's choice.
    let is_tls_disabled = ResolvedAttributes { explicit, data_source: None }
        .is_set_to("sslmode", &["disable", "disabled"]);
    if is_tls_disabled
        || attributes.is_local(driver)
        || driver.is_some_and(|driver| attributes.has_verified_tls(driver))
    {
        return Ok(());
    }
    let help = match known_driver {
        Some((.., attribute)) => format!("Add `{attribute}` to have the driver verify TLS, or"),
        None => "Configure verified TLS in the driver, and add".into(),
    };
    Err(format!(
        "the ODBC server may be on another machine, and no attribute shows that the connection has \
         verified TLS. {help} `check_tls=false` to connect without this check"
    ))
}
