//! The broker's connection settings, and their validation.

use std::io;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use async_nats::ServerAddr;

pub struct BrokerSettings {
    /// `nats://HOST[:PORT]`, or `tls://HOST[:PORT]` to require TLS.
    pub address: String,
    /// The user name and password. A broker that is not on this machine requires TLS.
    pub login: Option<(String, String)>,
    /// A PEM file of root certificates that replace the system's. Setting it requires TLS.
    pub root_certificates: Option<PathBuf>,
    /// Stores a job's sealed streams while it runs.
    pub directory: PathBuf,
    /// The idle timeout for the broker, and for a job's coordinator.
    pub stall_limit: Duration,
    /// Receives a log line for each task and each change of the connection state.
    pub log: fn(&str),
}

/// An invalid address may contain a password, so no message includes the address.
#[derive(Debug, thiserror::Error)]
pub enum BrokerConnectError {
    #[error("the broker's address must be nats://HOST[:PORT] or tls://HOST[:PORT]")]
    Address,
    #[error(
        "every user of this machine can see the broker's address, so it must hold no login; set \
         STRONGROOM_BROKER_USER and STRONGROOM_BROKER_PASSWORD"
    )]
    LoginInAddress,
    #[error("the broker's password would cross the network in the clear; use tls://HOST[:PORT]")]
    PlaintextLogin,
    #[error(
        "the broker refused the login; check STRONGROOM_BROKER_USER and STRONGROOM_BROKER_PASSWORD"
    )]
    Login,
    #[error("cannot connect to the broker: {0}")]
    Rejected(String),
    #[error("the broker has no JetStream; start nats-server with --jetstream")]
    NoJetStream,
    #[error("the broker's max_payload is too small; set it to 1MB or more")]
    MaxPayloadTooSmall,
    #[error("cannot keep streams in {}: {cause}", .directory.display())]
    Directory { directory: PathBuf, cause: io::Error },
    #[error("cannot start a thread for the broker: {0}")]
    Thread(io::Error),
}

impl BrokerSettings {
    /// Parses `address`. One that passes contains no credentials, so it is safe to log.
    pub(crate) fn parse_address(&self) -> Result<ServerAddr, BrokerConnectError> {
        if self.address.contains('@') {
            return Err(BrokerConnectError::LoginInAddress);
        }
        let address: ServerAddr = self.address.parse().map_err(|_| BrokerConnectError::Address)?;
        let authority =
            self.address.split_once("://").map_or(&*self.address, |(_, authority)| authority);
        let has_extra_components =
            authority.trim_end_matches('/').contains(['/', '?', '#', ',', ' ']);
        if address.is_websocket() || address.host().is_empty() || has_extra_components {
            return Err(BrokerConnectError::Address);
        }
        let is_local = address.host() == "localhost"
            || address.host().parse().is_ok_and(|host: IpAddr| host.is_loopback());
        let is_private = is_local || address.tls_required() || self.root_certificates.is_some();
        if self.login.is_some() && !is_private {
            return Err(BrokerConnectError::PlaintextLogin);
        }
        Ok(address)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn login_to_a_remote_broker_requires_tls() {
        let check = |address: &str, root_certificates: Option<&str>| {
            let settings = BrokerSettings {
                address: address.into(),
                login: Some(("user".into(), "password".into())),
                root_certificates: root_certificates.map(PathBuf::from),
                directory: PathBuf::new(),
                stall_limit: Duration::ZERO,
                log: |_| {},
            };
            settings.parse_address()
        };
        for address in ["tls://broker.example", "nats://localhost:1", "127.0.0.1", "nats://[::1]/"]
        {
            assert!(check(address, None).is_ok(), "{address}");
        }
        for address in ["nats://broker.example", "192.0.2.1:4222", "localhost.example"] {
            assert!(
                matches!(check(address, None), Err(BrokerConnectError::PlaintextLogin)),
                "{address}"
            );
            assert!(check(address, Some("ca.pem")).is_ok(), "{address}");
        }
    }
}
