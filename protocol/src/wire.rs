//! The card's wire formats: frames for the host, and messages for the enclosure.
//!
//! A frame is a [`FrameHeader`], alone or followed by a body padded with zeros to [`BODY_BYTES`].

mod card_endpoint;
pub mod enclosure;
pub mod pci_ring;

pub use card_endpoint::{CardEndpoint, FrameTransport};

use crate::cluster::StageTask;
use crate::link::{BODY_BYTES, Channel, JobError, SpillId};

/// Size of a header: four big-endian words, the first of which is its kind.
pub const HEADER_BYTES: usize = 16;

/// Size of a frame that has a body.
pub const FRAME_BYTES: usize = HEADER_BYTES + BODY_BYTES;

/// The start of every frame. A `length` counts the body's bytes before padding.
///
/// A job consists of the card's requests up to `Finish` and the host's responses up to `Closed`.
/// These two markers resynchronize both sides after any error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrameHeader {
    // From the card: one for each method of `HostInterface` except `read_response`.
    Accept,
    Send { channel: Channel, length: usize },
    RequestRecords { channel: Channel, count: u32 },
    Store { spill: SpillId, page: u32, length: usize },
    RequestPages { spill: SpillId, first: u32, count: u32 },
    Discard { spill: SpillId },
    Announce { length: usize },
    RetainSpill { spill: SpillId },
    BindModel { spill: SpillId, is_new: bool, length: usize },
    Log { length: usize },
    Sync,
    LoadReceipt { run: u32 },
    BindStream { spill: SpillId, is_new: bool, length: usize },
    StorePartyRecords { channel: Channel, spill: SpillId, count: u32 },
    DispatchStage { stage: u32, partition_count: u16 },
    Report { length: usize },
    WaitForEvent,
    Finish { outcome: Result<(), JobError> },

    // From the host.
    Accepted { channel: Channel },
    Response { length: usize },
    Synced,
    Assigned(StageTask),
    Shutdown,
    Stopped,
    Closed,
}

impl FrameHeader {
    /// The unpadded length of the body that follows, if one does.
    pub fn body_length(&self) -> Option<usize> {
        match *self {
            Self::Send { length, .. }
            | Self::Store { length, .. }
            | Self::Announce { length }
            | Self::BindModel { length, .. }
            | Self::Log { length }
            | Self::BindStream { length, .. }
            | Self::Report { length }
            | Self::Response { length } => Some(length),
            _ => None,
        }
    }

    /// The size of the whole frame.
    pub fn frame_bytes(&self) -> usize {
        if self.body_length().is_some() { FRAME_BYTES } else { HEADER_BYTES }
    }

    pub fn encode(&self) -> [u8; HEADER_BYTES] {
        let words: [u32; 4] = match *self {
            Self::Accept => [1, 0, 0, 0],
            Self::Send { channel, length } => [2, channel.0.into(), 0, length as u32],
            Self::RequestRecords { channel, count } => [3, channel.0.into(), 0, count],
            Self::Store { spill, page, length } => [4, spill.0, page, length as u32],
            Self::RequestPages { spill, first, count } => [5, spill.0, first, count],
            Self::Discard { spill } => [6, spill.0, 0, 0],
            Self::Finish { outcome: Ok(()) } => [7, 0, 0, 0],
            Self::Finish { outcome: Err(error) } => [8, encode_job_error(error), 0, 0],
            Self::Accepted { channel } => [9, channel.0.into(), 0, 0],
            Self::Response { length } => [10, 0, 0, length as u32],
            Self::Stopped => [11, 0, 0, 0],
            Self::Closed => [12, 0, 0, 0],
            Self::Announce { length } => [13, 0, 0, length as u32],
            Self::RetainSpill { spill } => [14, spill.0, 0, 0],
            Self::Log { length } => [15, 0, 0, length as u32],
            Self::Sync => [16, 0, 0, 0],
            Self::Synced => [17, 0, 0, 0],
            Self::BindModel { spill, is_new, length } => {
                [19, spill.0, is_new.into(), length as u32]
            }
            Self::LoadReceipt { run } => [18, run, 0, 0],
            Self::BindStream { spill, is_new, length } => {
                [20, spill.0, is_new.into(), length as u32]
            }
            Self::StorePartyRecords { channel, spill, count } => {
                [21, channel.0.into(), spill.0, count]
            }
            Self::DispatchStage { stage, partition_count } => {
                [22, stage, partition_count.into(), 0]
            }
            Self::Report { length } => [23, 0, 0, length as u32],
            Self::WaitForEvent => [24, 0, 0, 0],
            Self::Assigned(StageTask { stage, partition }) => [25, stage, partition.into(), 0],
            Self::Shutdown => [26, 0, 0, 0],
        };
        let mut bytes = [0; HEADER_BYTES];
        for (field, word) in bytes.as_chunks_mut().0.iter_mut().zip(words) {
            *field = word.to_be_bytes();
        }
        bytes
    }

    /// Decodes the header at the start of `frame`. Every decoded `length` is at most
    /// [`BODY_BYTES`].
    pub fn decode(frame: &[u8]) -> Option<Self> {
        let words: [[u8; 4]; 4] = *frame.as_chunks().0.first_chunk()?;
        let channel = |word: u32| u16::try_from(word).ok().map(Channel);
        let length = |word: u32| (word <= BODY_BYTES as u32).then_some(word as usize);
        Some(match words.map(u32::from_be_bytes) {
            [1, 0, 0, 0] => Self::Accept,
            [2, to, 0, bytes] => Self::Send { channel: channel(to)?, length: length(bytes)? },
            [3, from, 0, count] => Self::RequestRecords { channel: channel(from)?, count },
            [4, id, page, bytes] => {
                Self::Store { spill: SpillId(id), page, length: length(bytes)? }
            }
            [5, id, first, count] => Self::RequestPages { spill: SpillId(id), first, count },
            [6, id, 0, 0] => Self::Discard { spill: SpillId(id) },
            [7, 0, 0, 0] => Self::Finish { outcome: Ok(()) },
            [8, code, 0, 0] => Self::Finish { outcome: Err(decode_job_error(code)?) },
            [9, number, 0, 0] => Self::Accepted { channel: channel(number)? },
            [10, 0, 0, bytes] => Self::Response { length: length(bytes)? },
            [11, 0, 0, 0] => Self::Stopped,
            [12, 0, 0, 0] => Self::Closed,
            [13, 0, 0, bytes] => Self::Announce { length: length(bytes)? },
            [14, id, 0, 0] => Self::RetainSpill { spill: SpillId(id) },
            [15, 0, 0, bytes] => Self::Log { length: length(bytes)? },
            [16, 0, 0, 0] => Self::Sync,
            [17, 0, 0, 0] => Self::Synced,
            [18, run, 0, 0] => Self::LoadReceipt { run },
            [19, id, is_new @ (0 | 1), bytes] => {
                Self::BindModel { spill: SpillId(id), is_new: is_new == 1, length: length(bytes)? }
            }
            [20, id, is_new @ (0 | 1), bytes] => {
                Self::BindStream { spill: SpillId(id), is_new: is_new == 1, length: length(bytes)? }
            }
            [21, from, id, count] => {
                Self::StorePartyRecords { channel: channel(from)?, spill: SpillId(id), count }
            }
            [22, stage, partition_count, 0] => {
                Self::DispatchStage { stage, partition_count: partition_count.try_into().ok()? }
            }
            [23, 0, 0, bytes] => Self::Report { length: length(bytes)? },
            [24, 0, 0, 0] => Self::WaitForEvent,
            [25, stage, partition, 0] => {
                Self::Assigned(StageTask { stage, partition: partition.try_into().ok()? })
            }
            [26, 0, 0, 0] => Self::Shutdown,
            _ => return None,
        })
    }
}

/// Generates both conversions between [`JobError`] and its wire code. The `match` is exhaustive, so
/// a missing variant is a compile error.
macro_rules! job_error_codes {
    ($($name:ident = $code:literal),*) => {
        fn encode_job_error(error: JobError) -> u32 {
            match error {
                $(JobError::$name => $code,)*
            }
        }

        fn decode_job_error(code: u32) -> Option<JobError> {
            match code {
                $($code => Some(JobError::$name),)*
                _ => None,
            }
        }
    };
}

job_error_codes!(
    Link = 1,
    Tls = 2,
    Spill = 3,
    Protocol = 4,
    Contract = 5,
    Plan = 6,
    Limit = 7,
    Parameters = 8,
    PartyDisconnected = 9,
    Expired = 10,
    RunLimitReached = 11,
    DailyRunLimitReached = 12,
    Revoked = 13,
    OutputNotRetained = 14,
    LedgerFull = 15,
    Ledger = 16,
    ModelNotFound = 17,
    ModelMismatch = 18,
    InvalidSealingTarget = 19,
    WorkerNotAuthorized = 20,
    Privacy = 21,
    BudgetExhausted = 22,
    MonthlyBudgetExhausted = 23
);
