//! Flags that several commands share, and their conversion to the SDK's options.

use crate::error::{CommandError, CommandResult};
use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::time::Duration;
use strongroom_host_driver::STALL_LIMIT;
use strongroom_party::source::check_no_password;
use strongroom_sdk::{Error, HostOptions, InputOptions, PartyClient, TableLocation};

const DEFAULT_PORT: u16 = 7405;

/// Appends `DEFAULT_PORT` to an address that has no port.
pub fn add_default_port(address: &str) -> Result<String, Infallible> {
    let has_port = address.contains(':') && !address.ends_with(']');
    Ok(if has_port { address.into() } else { format!("{address}:{DEFAULT_PORT}") })
}

#[derive(clap::Args)]
pub struct TimeoutArgs {
    /// Time out a connection that is idle for this long
    #[arg(long, value_name = "SECONDS", default_value_t = STALL_LIMIT.as_secs() as u32)]
    #[arg(value_parser = clap::value_parser!(u32).range(2..))]
    stall_limit: u32,
}

impl TimeoutArgs {
    pub fn get_idle_timeout(&self) -> Duration {
        Duration::from_secs(self.stall_limit.into())
    }
}

#[derive(clap::Args)]
pub struct PartyArgs {
    /// The contract, with the files from `contract sign` beside it
    pub contract: PathBuf,
    /// This party's private key
    #[arg(long, value_name = "FILE", required = true)]
    key: Option<PathBuf>,
    /// Where `host serve` listens; the port is 7405 unless given
    #[arg(long, value_name = "HOST[:PORT]", default_value = "127.0.0.1", value_parser = add_default_port)]
    host: String,
    #[command(flatten)]
    timeout: TimeoutArgs,
}

impl PartyArgs {
    /// Only `join --check --party` can omit `--key`.
    pub fn get_key_path(&self) -> CommandResult<&Path> {
        self.key.as_deref().ok_or_else(|| CommandError::from_usage("add --key FILE"))
    }

    pub fn load_client(&self) -> CommandResult<PartyClient> {
        let host = HostOptions {
            address: self.host.clone(),
            idle_timeout: self.timeout.get_idle_timeout(),
        };
        Ok(PartyClient::load(&self.contract, self.get_key_path()?, host)?)
    }
}

#[derive(clap::Args)]
pub struct DataArgs {
    /// A party's file or database URL for a table; name the party if several here supply the table
    #[arg(long, value_name = "TABLE[@PARTY]=FILE|URL", num_args = 1..)]
    data: Vec<String>,
    /// Settings for the data files and legacy keys; may be given once for each party
    #[arg(long, value_name = "FILE")]
    sources: Vec<PathBuf>,
}

impl DataArgs {
    pub fn is_empty(&self) -> bool {
        self.data.is_empty() && self.sources.is_empty()
    }

    pub fn to_input_options(&self, parameters: &[String]) -> Result<InputOptions, Error> {
        let mut tables = Vec::new();
        for argument in &self.data {
            let Some(table) = parse_table_location(argument) else {
                // Checked first, because the error below quotes the argument.
                check_no_password(argument).map_err(Error::PasswordInLocation)?;
                let message = "write it as TABLE=FILE".into();
                return Err(Error::InvalidTableLocation { location: argument.clone(), message });
            };
            tables.push(table);
        }
        Ok(InputOptions {
            tables,
            sources_files: self.sources.clone(),
            parameters: parameters.into(),
        })
    }
}

/// Parses `TABLE[@PARTY]=LOCATION`. Returns `None` if there is no `=`.
pub fn parse_table_location(argument: &str) -> Option<TableLocation> {
    let (key, location) = argument.split_once('=')?;
    Some(match key.split_once('@') {
        Some((table, party)) => {
            TableLocation { party: Some(party.into()), ..TableLocation::new(table, location) }
        }
        None => TableLocation::new(key, location),
    })
}
