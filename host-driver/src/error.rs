use std::io;
use std::path::PathBuf;

use strongroom_protocol::link::{BODY_BYTES, Channel, JobError, SpillId};
use strongroom_wire::admission::AbortReason;

/// Why a job failed. After any but `Link` and `Malformed`, the link can serve the next job.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the card refused the job: {0}")]
    Rejected(JobError),
    /// Channels count from 0, in the order of the relay's parties.
    #[error("the party on channel {} {fault}", .channel.0)]
    Party { channel: Channel, fault: PartyError },
    #[error("the card is waiting for another party, but no more will connect")]
    NoMoreParties,
    #[error("a party sent the card a different contract from the one that it was admitted for")]
    ContractMismatch,
    #[error("cannot keep the card's pages or log in {}: {cause}", .directory.display())]
    Storage { directory: PathBuf, cause: io::Error },
    #[error(
        "the contract keeps or uses a kept model, so it needs a directory for them; give --keep DIR"
    )]
    NoModelDirectory,
    #[error("the card asked for page {page} of spill {}, which it has not stored", .spill.0)]
    MissingPage { spill: SpillId, page: u32 },
    #[error("the card named channel {}, which is not open", .channel.0)]
    UnknownChannel { channel: Channel },
    /// Another of the job's cards failed, or the cluster transport did.
    #[error("{0}")]
    Cluster(String),
    #[error("cannot write the trace: {0}")]
    Trace(io::Error),
    #[error("the link to the card failed: {0}")]
    Link(io::Error),
    #[error("the card sent a malformed frame; restart it")]
    Malformed,
}

/// Why the relay dropped a party's connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PartyError {
    #[error("disconnected before the job ended")]
    Disconnected,
    #[error("stalled")]
    Stalled,
    #[error("sent a TLS record longer than the limit of {BODY_BYTES} bytes")]
    RecordTooLong,
    #[error("sent more than the card asked for")]
    ExtraBytes,
}

impl PartyError {
    /// Returns the reason that is sent to the other parties, for the party with index `party`.
    pub(crate) fn to_abort_reason(self, party: u16) -> AbortReason {
        match self {
            PartyError::Disconnected => AbortReason::PartyDisconnected(party),
            PartyError::Stalled => AbortReason::PartyStalled(party),
            PartyError::RecordTooLong | PartyError::ExtraBytes => {
                AbortReason::PartyProtocolViolation(party)
            }
        }
    }
}

impl Error {
    pub(crate) fn map_storage(directory: impl Into<PathBuf>) -> impl FnOnce(io::Error) -> Error {
        |cause| Error::Storage { directory: directory.into(), cause }
    }
}
