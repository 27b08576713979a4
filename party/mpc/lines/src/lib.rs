//! Runs one party's side of a job with no card, through an untrusted relay.
//!
//! `multiplexer` carries a stream for each peer over one connection to the relay. `mesh` runs a TLS
//! session over each stream. `handshake` checks that all parties are in the same run of the same
//! agreement. `participant` does these in order and then runs the job, while it monitors the relay.

#![forbid(unsafe_code)]

mod handshake;
mod mesh;
mod multiplexer;
mod participant;
#[cfg(test)]
mod tests;

pub use mesh::MAX_MESSAGE_BYTES;
pub use participant::Part;

use std::io;
use strongroom_crypto::tls::TlsError;
use strongroom_joint::{Joint, NeedsCard};
use strongroom_party::dial::DialError;
use strongroom_protocol::agreement::Agreement;
use strongroom_protocol::types::Value;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    NeedsCard(#[from] NeedsCard),
    #[error("the contract names a card, or a parameter is missing or out of its bounds")]
    Unfit,
    #[error(transparent)]
    Relay(#[from] DialError),
    #[error("party `{0}` left before the job ended")]
    Left(String),
    #[error("in the TLS session with party `{party}`: {error}")]
    Tls { party: String, error: TlsError },
    #[error("party `{0}` sent something that the protocol does not allow")]
    Protocol(String),
    #[error(
        "party `{0}` has not signed the same contract; every party needs the same files, and the same version of Strongroom"
    )]
    OtherContract(String),
    #[error("party `{0}` is in another run of this contract; the relay has mixed two up")]
    OtherRun(String),
    #[error("party `{0}` gave other values for the parameters; all must give the same --param")]
    Parameters(String),
    #[error(
        "the contract has expired, by the clock of party `{0}`; sign one with a later `expires`"
    )]
    Expired(String),
    #[error(
        "a message of {0} bytes is longer than the limit of {limit} GB; run the job on fewer rows, or with a card",
        limit = MAX_MESSAGE_BYTES >> 30
    )]
    TooLong(usize),
    #[error(transparent)]
    Job(#[from] strongroom_joint::JointError),
    #[error("cannot take part: {0}")]
    System(#[from] io::Error),
}

impl Error {
    /// Whether this error only reports a failure at the relay or at another party.
    pub fn is_secondary(&self) -> bool {
        matches!(self, Error::Relay(_) | Error::Left(_))
    }
}

/// Binds `parameters` into the plan of an agreement with no card, and compiles it to MPC protocols.
pub fn compile(agreement: &Agreement, parameters: &[Value]) -> Result<Joint, Error> {
    let plan = agreement.plan.clone().with_values(parameters);
    let (plan, alignment) = plan.zip(agreement.terms.without_card).ok_or(Error::Unfit)?;
    Ok(Joint::compile(&plan, alignment)?)
}

fn generate_secret() -> io::Result<[u8; 32]> {
    let mut secret = [0; 32];
    getrandom::fill(&mut secret)?;
    Ok(secret)
}
