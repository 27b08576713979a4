//! The link between the card and its untrusted host.
//!
//! The card initiates every exchange, and the host responds in request order. So the order of
//! frames is determined by the card, and not by the scheduling of the host's threads.

use crate::cluster::{StageTask, StreamName};
use crate::digest::Hash;
use crate::model_persistence::ModelId;

/// Plaintext bytes in every TLS record after the handshake, and in every spill page.
pub const PAGE_BYTES: usize = 8192;

/// The size of every frame's body: a page plus the overhead of TLS or page encryption.
pub const BODY_BYTES: usize = PAGE_BYTES + 32;

/// The host's identifier for one party's connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Channel(pub u16);

impl Channel {
    /// The channel to another card. A card for which `accept` returns this acts as a worker.
    pub const CARD: Channel = Channel(u16::MAX);
}

/// An event that the host delivers to a coordinator or a worker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClusterEvent {
    /// A worker is on [`Channel::CARD`].
    WorkerConnected,
    Task(StageTask),
    /// A worker's report, with its length in bytes.
    Report(usize),
    /// There are no more tasks.
    Shutdown,
}

/// A set of pages that the host stores for the card.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SpillId(pub u32);

/// Why a request to the host failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LinkError {
    /// The host aborted the job, for example after a storage error.
    #[error("the host stopped the job")]
    Stopped,
    /// The host sent a frame that violates the link protocol.
    #[error("the host sent a malformed frame")]
    Malformed,
}

impl From<LinkError> for JobError {
    fn from(_: LinkError) -> JobError {
        JobError::Link
    }
}

/// The requests that the card can make to its host. Every response is untrusted, and the host
/// observes every call and its arguments.
pub trait HostInterface {
    /// Waits for the next party to connect. No response may be outstanding.
    fn accept(&mut self) -> Result<Channel, LinkError>;

    /// Passes up to [`BODY_BYTES`] of TLS to a party.
    fn send(&mut self, channel: Channel, tls: &[u8]) -> Result<(), LinkError>;

    /// Requests a party's next `count` TLS records, one in each response. The responses are empty
    /// once the party has disconnected or timed out.
    fn request_records(&mut self, channel: Channel, count: u32) -> Result<(), LinkError>;

    /// Stores a sealed page of up to [`BODY_BYTES`]. Pages may be stored in any order.
    fn store_page(&mut self, spill: SpillId, page: u32, sealed: &[u8]) -> Result<(), LinkError>;

    /// Requests `count` stored pages, starting at index `first`.
    fn request_pages(&mut self, spill: SpillId, first: u32, count: u32) -> Result<(), LinkError>;

    /// Lets the host delete a spill.
    fn discard_spill(&mut self, spill: SpillId) -> Result<(), LinkError>;

    /// Sends the job's contract id, so that the host can abort a contract that it does not serve.
    fn announce_contract(&mut self, contract: &Hash) -> Result<(), LinkError>;

    /// Marks a new spill to be stored with the run's receipt after the job ends.
    fn retain_spill(&mut self, spill: SpillId) -> Result<(), LinkError>;

    /// Maps `spill` to the persistent storage of `model`, which is created if `is_new`.
    fn bind_model(
        &mut self,
        spill: SpillId,
        model: &ModelId,
        is_new: bool,
    ) -> Result<(), LinkError>;

    /// Adds an entry of up to [`BODY_BYTES`] to the host's copy of the log.
    fn append_log(&mut self, entry: &[u8]) -> Result<(), LinkError>;

    /// Waits until the log and the retained spills are durable. No response may be outstanding.
    fn sync(&mut self) -> Result<(), LinkError>;

    /// Reopens the retained spills of `run`, and requests its receipt. The response is empty if the
    /// host no longer has it.
    fn load_receipt(&mut self, run: u32) -> Result<(), LinkError>;

    /// Maps `spill` to `stream`, which all the job's cards can read. Unless `is_new`, the stream
    /// must have been written before the last `dispatch_stage` or `send_report`.
    fn bind_stream(
        &mut self,
        spill: SpillId,
        stream: &StreamName,
        is_new: bool,
    ) -> Result<(), LinkError>;

    /// Stores a party's next `count` records as the pages of `spill`, without passing them through
    /// this card.
    fn store_party_records(
        &mut self,
        channel: Channel,
        spill: SpillId,
        count: u32,
    ) -> Result<(), LinkError>;

    /// Dispatches one task for each partition of `stage`. The host redispatches a task until its
    /// report arrives.
    fn dispatch_stage(&mut self, stage: u32, partition_count: u16) -> Result<(), LinkError>;

    /// Sends the coordinator a report on the last task, of up to [`BODY_BYTES`].
    fn send_report(&mut self, sealed: &[u8]) -> Result<(), LinkError>;

    /// Waits for the next event, and copies a report into `body`. No response may be outstanding.
    fn wait_for_event(&mut self, body: &mut [u8]) -> Result<ClusterEvent, LinkError>;

    /// Copies the oldest outstanding record or page to the start of `body`, which holds at least
    /// [`BODY_BYTES`], and returns its length.
    fn read_response(&mut self, body: &mut [u8]) -> Result<usize, LinkError>;

    /// Ends the job and discards outstanding responses. The host closes every channel.
    fn finish(&mut self, outcome: Result<(), JobError>);
}

/// Why the card aborted a job.
///
/// Invariant: the host sees this error, so it never depends on an honest party's rows. Errors that
/// do are [`DataError`](crate::message::DataError)s, which are sent only inside TLS.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize, thiserror::Error,
)]
pub enum JobError {
    #[error("the link to the host failed")]
    Link,
    #[error("a party's TLS traffic was altered, or its handshake failed")]
    Tls,
    #[error("a page came back from the host's storage altered or out of place")]
    Spill,
    #[error("a party sent a message that breaks the protocol")]
    Protocol,
    #[error("the contract is not signed by every party for this card and firmware")]
    Contract,
    #[error("the plan is not valid")]
    Plan,
    #[error("the job is beyond the card's stated limits")]
    Limit,
    #[error("the parties' parameters differ, or are out of the contract's bounds")]
    Parameters,
    #[error("a party left or stalled")]
    PartyDisconnected,
    #[error("the contract has expired; sign one with a later `expires`")]
    Expired,
    #[error("the contract has had its `max_runs`; sign a new one")]
    RunLimitReached,
    #[error("the contract has had its `max_runs` for today; the next day starts at midnight UTC")]
    DailyRunLimitReached,
    #[error("a party has revoked the contract")]
    Revoked,
    #[error("no such run was sealed, or the host no longer has its outputs")]
    OutputNotRetained,
    #[error("the card's ledger has reached its limit of contracts; wait for one to expire")]
    LedgerFull,
    #[error("the card's run counters are damaged, or in a format that this firmware does not know")]
    Ledger,
    #[error("the host has no model with that id that was sealed for this card and firmware")]
    ModelNotFound,
    #[error(
        "the model with that id was sealed by another contract or card, under other keys, or in a run that failed"
    )]
    ModelMismatch,
    #[error("`reseal_for` names a card that is not from this card's factory")]
    InvalidSealingTarget,
    #[error("the contract does not name this card among its `workers`")]
    WorkerNotAuthorized,
    #[error("the plan fails the card's privacy check")]
    Privacy,
    #[error("the contract's privacy budget is spent; sign a new contract")]
    BudgetExhausted,
    #[error("the contract's privacy budget for this month is spent; the next month starts by UTC")]
    MonthlyBudgetExhausted,
}
