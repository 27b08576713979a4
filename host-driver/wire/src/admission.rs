//! Authentication and status messages between a party and the host. They share a connection with
//! the party's TLS session to the card.
//!
//! A party sends an [`AdmissionRequest`], and answers the host's challenge with its signature of
//! [`compute_challenge_digest`]. After that it sends only TLS records, and the host sends a
//! [`Notice`] every second between the card's records. None of the card's guarantees depends on
//! these messages.
//!
//! For a run on a card, the request's record may also have a
//! [`StorageEstimate`](crate::storage::StorageEstimate). A host that predates estimates closes the
//! connection on such a record.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use strongroom_protocol::digest::{Hash, digest};
use strongroom_protocol::link::JobError;
use strongroom_protocol::message;

/// A content type (1 byte), a version (2 bytes) and a body length (2 bytes), as in TLS.
pub const RECORD_HEADER_BYTES: usize = 5;

/// A content type that TLS does not use, followed by this protocol's version.
const RECORD_PREFIX: [u8; 3] = [b'S', 0, 1];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AdmissionRequest {
    pub contract: Hash,
    pub party: u16,
    /// Whether the party's command (collect or revoke) runs without the other parties.
    pub is_single_party: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Notice {
    Challenge([u8; 32]),
    /// The indices of the parties that have not connected yet.
    Waiting(Vec<u16>),
    /// The number of jobs ahead in the queue.
    Queued(u32),
    /// The job is running. The list has the indices of the parties that have disconnected.
    Working(JobProgress, Vec<u16>),
    Stopped(AbortReason),
}

/// The job's traffic so far, as measured by the host.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobProgress {
    /// Bytes that the card has requested from the parties.
    pub requested_bytes: u64,
    /// The portion of `requested_bytes` that the card has received.
    pub read_bytes: u64,
    /// Bytes written to or read from the host's storage.
    pub stored_bytes: u64,
    /// Bytes that the card has sent to the parties.
    pub sent_bytes: u64,
}

/// Why the host rejected a connection or aborted its job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum AbortReason {
    UnknownContract,
    WrongKey,
    /// The same party has connected again.
    Replaced,
    PartyDisconnected(u16),
    PartyStalled(u16),
    PartyProtocolViolation(u16),
    CardUnavailable,
    CardStopped,
    CardStalled,
    Storage,
    JobTimeout,
    /// A worker card, or the transport to it, failed.
    Workers,
    Rejected(JobError),
}

/// Returns the digest that a party signs to authenticate to the host.
pub fn compute_challenge_digest(request: &AdmissionRequest, challenge: &[u8; 32]) -> Hash {
    digest("door", &(request, challenge))
}

pub fn encode_record(message: &impl Serialize) -> Vec<u8> {
    let body = message::encode(message);
    [&RECORD_PREFIX[..], &(body.len() as u16).to_be_bytes(), &body].concat()
}

/// Distinguishes an admission record from a TLS record by its content type.
pub fn is_admission_record(first_byte: u8) -> bool {
    first_byte == RECORD_PREFIX[0]
}

pub fn decode_record<T: DeserializeOwned>(record: &[u8]) -> Option<T> {
    message::decode(record.strip_prefix(&RECORD_PREFIX)?.get(2..)?)
}

/// Reads one admission or TLS record into the start of `buffer`, and returns its length. If that
/// exceeds `buffer.len()`, only the header has been read.
pub fn read_record<E>(
    buffer: &mut [u8],
    mut read_exact: impl FnMut(&mut [u8]) -> Result<(), E>,
) -> Result<usize, E> {
    read_exact(&mut buffer[..RECORD_HEADER_BYTES])?;
    let length = RECORD_HEADER_BYTES + usize::from(u16::from_be_bytes([buffer[3], buffer[4]]));
    buffer.get_mut(RECORD_HEADER_BYTES..length).map_or(Ok(()), read_exact).map(|()| length)
}
