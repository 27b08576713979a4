//! The messages between a party and the card, inside TLS.
//!
//! The party sends a [`SessionHello`], and after that only responds to the card. A message is a
//! 4-byte length and a postcard encoding, padded to a multiple of [`PAGE_BYTES`].

use crate::block::TextCapacity;
use crate::cluster::PartitionRequest;
use crate::digest::Hash;
use crate::legacy::KeyBytes;
use crate::link::{JobError, PAGE_BYTES};
use crate::model;
use crate::receipt::{Openings, PartyReport, Salted, SignedEntry};
use crate::types::Value;
use alloc::boxed::Box;
use alloc::vec::Vec;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// The maximum encoded length of a run's parameters.
pub const MAX_PARAMETER_BYTES: usize = 32 * 1024;

/// The maximum encoded length of a message: enough for a plan, party keys and parameters.
const MAX_MESSAGE_BYTES: usize = 256 * 1024;

pub type Page = [u8; PAGE_BYTES];

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SessionHello {
    /// The encoded [`Agreement`](crate::agreement::Agreement).
    pub agreement: Vec<u8>,
    /// The party's signature of the contract [`id`](crate::agreement::Cover::id).
    pub signature: Vec<u8>,
    pub command: SessionCommand,
}

/// The operation that a party requests. Only `Run` needs the other parties.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SessionCommand {
    Run(RunInputs),
    /// Resend the party's outputs of the given run, or of the last sealed run if `None`.
    Collect(Option<u32>),
    /// Revoke the contract permanently.
    Revoke,
}

/// A party's parameters, keys and input metadata for a run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunInputs {
    /// A value for each of the plan's parameters. Every party must give the same.
    pub parameters: Vec<Value>,
    /// Each of the plan's legacy keys that the party owns.
    pub legacy_keys: Vec<KeyBytes>,
    /// One for each input that the party supplies.
    pub sizes: Vec<InputSize>,
    /// A digest of those inputs, for the receipt.
    pub input: Salted<Hash>,
    /// The first data error in any of those inputs. Only firmware that never sends
    /// [`CardMessage::SendInputStatuses`] reads it.
    #[serde(with = "fixed_width")]
    pub failure: Option<DataFailure>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct InputSize {
    /// The page count, rounded up to a size class. The host observes it.
    pub pages: u32,
    /// The exact row count. It is secret from the host, so its encoding has a fixed width.
    #[serde(with = "postcard::fixint::be")]
    pub rows: u64,
}

/// The first data error in the operators that were pushed down to an input's owner.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct InputStatus {
    #[serde(with = "fixed_width")]
    pub error: Option<DataError>,
}

/// Encodes a value in exactly 16 bytes. A data error must not change the length of its message, or
/// the host could infer it from the page count.
pub(crate) mod fixed_width {
    use serde::de::DeserializeOwned;
    use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

    type Bytes = [u8; 16];

    pub fn serialize<S: Serializer>(
        value: &impl Serialize,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        let mut bytes = Bytes::default();
        postcard::to_slice(value, &mut bytes).map_err(ser::Error::custom)?;
        bytes.serialize(serializer)
    }

    pub fn deserialize<'de, T: DeserializeOwned, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<T, D::Error> {
        postcard::from_bytes(&Bytes::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}

/// A message from the card. Parties also connect to older firmware, so variants are only appended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CardMessage {
    /// Every party has connected, and the run has been counted against `max_runs`.
    Started {
        run: u32,
    },
    /// Send every page of this input. The card may ask more than once.
    SendInput {
        input: u16,
    },
    /// What firmware without a [`PartyReport`] sends in place of `ReleaseWithReport`.
    Release(Box<(SignedEntry, Openings)>),
    Revoked,
    /// Partition an input for a cluster. The party responds with `None` as a heartbeat, and finally
    /// with a [`PartitionResponse`](crate::cluster::PartitionResponse).
    Partition(PartitionRequest),
    Reject(JobError),
    /// Send a `Vec` with an [`InputStatus`] for each input that the party supplies.
    SendInputStatuses,
    /// The run has finished. The pages of the party's outputs follow, and are zeroed for failed
    /// outputs.
    ReleaseWithReport(Box<(SignedEntry, Openings, Salted<PartyReport>)>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OutputSize {
    pub pages: u32,
    pub text_capacity: TextCapacity,
}

/// A data error and its location in the plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DataFailure {
    pub location: ErrorLocation,
    pub error: DataError,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ErrorLocation {
    Table(u16),
    Model(u16),
    Check(u16),
    Output(u16),
}

/// An error that depends on the data. It never contains a value, and the host never sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum DataError {
    #[error("a number is too large for its type; cast it to a wider one first")]
    Overflow,
    #[error("a division by zero; guard it with NULLIF(divisor, 0) or CASE")]
    DivisionByZero,
    #[error("a text value cannot be cast to the type asked for")]
    InvalidText,
    #[error("a date does not exist, or lies outside the years 1 to 9999")]
    InvalidDate,
    #[error("a function was given a value outside its domain")]
    Domain,
    #[error("a text result is longer than the limit of {} characters", crate::types::MAX_CHARS)]
    TextTooLong,
    #[error("a scalar subquery returned several rows")]
    MultipleRows,
    #[error(
        "a repeated join key puts one row into two groups, which `min_group` does not allow; join each row to one group, or name `of` in the table that the groups partition"
    )]
    RepeatedKey,
    #[error(
        "a window frame with an offset spans more values than the card can hold; partition it, or order it by a coarser column"
    )]
    FrameTooLong,
    #[error("it does not hold, so nothing was released")]
    CheckFailed,
    #[error("it has more rows than its `max_rows`")]
    TooManyRows,
    #[error("a party sent different rows when asked for an input again")]
    InputChanged,
    #[error(transparent)]
    Model(model::TrainingError),
    #[error(
        "a ciphertext, initial vector or MAC is not hex of the right length; they take a multiple of 16 digits, 16, and an even number from 8 to 16"
    )]
    InvalidHex,
    #[error(
        "a value does not decrypt to padded UTF-8 text; check the key, the mode and the padding"
    )]
    Undecryptable,
    #[error("only the card can use a legacy key; move the call into the contract")]
    KeyOutsideCard,
    #[error("a key has more rows than its table's `max_rows_per_key` or `unique` allows")]
    KeyLimitExceeded,
    #[error("a party sealed a row into a partition that does not match its key")]
    WrongPartition,
    #[error(
        "an unprotected table that is joined by another key than the privacy unit does not fit in the card's memory; join it on the privacy unit, or filter it first"
    )]
    SharedTableTooLarge,
}

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_allocvec(value).expect("every message can be encoded")
}

/// Decodes a value. Returns `None` if `bytes` is malformed or has trailing bytes.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    postcard::take_from_bytes(bytes)
        .ok()
        .filter(|(_, rest)| rest.is_empty())
        .map(|(value, _)| value)
}

/// Decodes a value from the start of `bytes`.
pub fn decode_padded<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    postcard::from_bytes(bytes).ok()
}

/// Encodes `message`, and calls `write_page` with each of its pages.
pub fn write<E>(
    message: &impl Serialize,
    write_page: impl FnMut(&Page) -> Result<(), E>,
) -> Result<(), E> {
    let body = encode(message);
    let mut bytes = [&(body.len() as u32).to_be_bytes()[..], &body].concat();
    bytes.resize(bytes.len().next_multiple_of(PAGE_BYTES), 0);
    bytes.as_chunks().0.iter().try_for_each(write_page)
}

/// Reads a message from pages that `read_page` appends one at a time. `None` if it is malformed.
pub fn read<T: DeserializeOwned, E>(
    mut read_page: impl FnMut(&mut Vec<u8>) -> Result<(), E>,
) -> Result<Option<T>, E> {
    let mut bytes = Vec::new();
    read_page(&mut bytes)?;
    let length = bytes.first_chunk().map(|length| u32::from_be_bytes(*length) as usize);
    let Some(length @ ..=MAX_MESSAGE_BYTES) = length else { return Ok(None) };
    while bytes.len() < 4 + length {
        read_page(&mut bytes)?;
    }
    Ok(decode(&bytes[4..][..length]))
}
