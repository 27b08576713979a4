//! `strongroom host serve` and `host work`: the untrusted relay and its workers.

use crate::arguments::{TimeoutArgs, add_default_port};
use crate::display::write_line;
use crate::error::{CommandError, CommandResult};
use std::env;
use std::fs::File;
use std::net::TcpListener;
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;
use strongroom_broker::{Broker, BrokerSettings};
use strongroom_host_driver::{Archive, Service, WorkerHost};
use strongroom_sdk::Error;
use strongroom_sdk::host::ContractRegistry;

const BROKER_HELP: &str = "The NATS server that joins a coordinator to its workers, as \
    nats://HOST[:PORT] or tls://HOST[:PORT]. A login comes from STRONGROOM_BROKER_USER and \
    STRONGROOM_BROKER_PASSWORD, and STRONGROOM_BROKER_CA may name a PEM file of certificates to trust";

#[derive(clap::Subcommand)]
pub enum HostCommand {
    /// Queue parties' jobs, and relay each to the card, or among its parties if it has none
    Serve(HostServeArgs),
    /// Have the card work for other cards' jobs, which come through a broker
    Work(WorkArgs),
}

#[derive(clap::Args)]
pub struct HostServeArgs {
    /// The socket of `card serve`; without it, only contracts with no card can run
    #[arg(long, value_name = "SOCKET", requires = "state")]
    card: Option<PathBuf>,
    /// Serve each contract that has every party's signature in this directory, or one below it
    #[arg(long, value_name = "DIR")]
    contracts: PathBuf,
    /// Where the card's log, its spills and the sealed outputs are kept
    #[arg(long, value_name = "DIR")]
    state: Option<PathBuf>,
    /// Where parties connect; 0.0.0.0 lets in other machines, and the port is 7405 unless given
    #[arg(long, value_name = "ADDRESS[:PORT]", default_value = "127.0.0.1", value_parser = add_default_port)]
    listen: String,
    /// End a job that takes longer than this
    #[arg(long, value_name = "SECONDS", default_value = "43200")]
    job_limit: NonZero<u32>,
    /// The NATS server through which to reach a contract's `workers`
    #[arg(long, value_name = "URL", long_help = BROKER_HELP, requires = "card")]
    broker: Option<String>,
    #[command(flatten)]
    timeout: TimeoutArgs,
}

#[derive(clap::Args)]
pub struct WorkArgs {
    /// The socket of `card serve`
    #[arg(long, value_name = "SOCKET")]
    card: PathBuf,
    /// The NATS server that coordinators use
    #[arg(long, value_name = "URL", long_help = BROKER_HELP)]
    broker: String,
    /// Where sealed pages are kept while a job runs
    #[arg(long, value_name = "DIR", default_value = "worker-state")]
    state: PathBuf,
    #[command(flatten)]
    timeout: TimeoutArgs,
}

impl HostCommand {
    pub fn execute(self) -> CommandResult {
        match self {
            Self::Serve(args) => args.execute(),
            Self::Work(args) => args.execute(),
        }
    }
}

impl HostServeArgs {
    fn execute(self) -> CommandResult {
        let mut registry = ContractRegistry::new(&self.contracts, &log_line)?;
        let state_directory = self.state.as_deref().filter(|_| self.card.is_some());
        let archive = state_directory.map(Archive::open).transpose().map_err(Error::from)?;
        let broker = match (&self.broker, state_directory) {
            (Some(url), Some(directory)) => Some(connect_broker(url, directory, &self.timeout)?),
            _ => None,
        };
        let to_listen_error = |source| Error::Listen { address: self.listen.clone(), source };
        let listener = TcpListener::bind(&self.listen).map_err(to_listen_error)?;
        write_line(format!("listening on {}", listener.local_addr().map_err(to_listen_error)?));
        match &archive {
            Some(archive) => {
                write_line(format!("the card's log is {}", archive.log_path().display()))
            }
            None => write_line("there is no --card"),
        }

        registry.scan_directory();
        let registry = Mutex::new(registry);
        let service = Service {
            card: self.card.zip(archive),
            covers: &|id| registry.lock().ok()?.find_header(id),
            stall_limit: self.timeout.get_idle_timeout(),
            job_limit: Duration::from_secs(self.job_limit.get().into()),
            agency: broker.as_ref().map(|broker| broker as _),
            say: &log_line,
        };
        service.serve(&listener)
    }
}

impl WorkArgs {
    fn execute(self) -> CommandResult {
        let broker = connect_broker(&self.broker, &self.state, &self.timeout)?;
        broker.run_worker(&WorkerHost {
            card: self.card,
            spill_directory: self.state,
            stall_limit: self.timeout.get_idle_timeout(),
        })
    }
}

/// Reads the login and the trusted certificates from the environment, as `BROKER_HELP` describes.
fn connect_broker(
    url: &str,
    state_directory: &Path,
    timeout: &TimeoutArgs,
) -> CommandResult<Broker> {
    let login = match (env::var("STRONGROOM_BROKER_USER"), env::var("STRONGROOM_BROKER_PASSWORD")) {
        (Ok(user), Ok(password)) => Some((user, password)),
        (Err(_), Err(_)) => None,
        _ => {
            return Err(CommandError::from_usage(
                "set both STRONGROOM_BROKER_USER and STRONGROOM_BROKER_PASSWORD, or neither",
            ));
        }
    };
    let ca_path = env::var_os("STRONGROOM_BROKER_CA").map(PathBuf::from);
    if let Some(path) = &ca_path {
        File::open(path).map_err(Error::map_read(path))?;
    }
    Ok(Broker::connect(BrokerSettings {
        address: url.into(),
        login,
        root_certificates: ca_path,
        directory: state_directory.join("streams"),
        stall_limit: timeout.get_idle_timeout(),
        log: log_line,
    })?)
}

fn log_line(line: &str) {
    write_line(line);
}
