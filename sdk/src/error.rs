//! The error type of every operation.

use crate::local_job::LocalJobError;
use std::path::{Path, PathBuf};
use std::{fmt, io};
use strongroom_party::audit::{AuditError, format_utc};
use strongroom_party::dial::DialError;
use strongroom_party::session::RunStatus;
use strongroom_party::source::{LegacyKeyError, SourceError};
use strongroom_party::{DocumentError, SigningError, SqlError};
use strongroom_protocol::link::JobError;
use strongroom_protocol::message::DataError;

/// Why an operation failed. [`Error::get_category`] groups the variants.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("{0}")]
    InvalidOption(String),
    /// `location` is in the form `TABLE[@PARTY]=LOCATION`.
    #[error("{location}: {message}")]
    InvalidTableLocation { location: String, message: String },
    /// The message omits the location.
    #[error("{0}")]
    PasswordInLocation(String),
    #[error("party `{party}` has no file for table `{table}`")]
    MissingTable { party: String, table: String, is_pooled: bool },
    #[error("there is no party `{name}`: the contract's parties are `{}`", parties.join("`, `"))]
    UnknownParty { name: String, parties: Vec<String> },
    #[error("{0} needs a card, and this job has none")]
    CardRequired(CardFeature),
    #[error("this job needs a card; set `card.launcher`, or `disable_card`")]
    MissingCardLauncher,
    #[error("inputs can be audited against exactly one result directory")]
    AmbiguousInputAudit,
    #[error("{}: it has no results", .0.display())]
    NoResults(PathBuf),

    #[error(transparent)]
    Document(#[from] DocumentError),
    /// The contract lacks keys or other terms, so a key does not identify a party.
    #[error("{}: {message}", path.display())]
    IncompleteTerms { path: PathBuf, message: String },
    #[error(transparent)]
    Sql(#[from] SqlError),
    #[error(transparent)]
    Signing(#[from] SigningError),
    /// The field is the expiry time, in Unix seconds.
    #[error("the contract expired at {}; sign a new one", format_utc(*.0))]
    Expired(i64),

    #[error(transparent)]
    SourcesFile(DocumentError),
    #[error(transparent)]
    Source(#[from] SourceError),
    #[error(transparent)]
    Key(#[from] LegacyKeyError),

    #[error(transparent)]
    Card(#[from] strongroom_qemu::EnclosureError),
    #[error(transparent)]
    Upgrade(#[from] crate::card::UpgradeError),
    #[error(transparent)]
    LocalJob(#[from] LocalJobError),
    #[error(transparent)]
    Host(#[from] strongroom_host_driver::Error),
    #[error(transparent)]
    Connection(#[from] DialError),
    #[error(transparent)]
    Mpc(#[from] strongroom_lines::Error),
    #[error("cannot listen on {address}: {source}")]
    Listen { address: String, source: io::Error },
    #[error("{reason}\nThis party counts its runs in {}.", counter_path.display())]
    RunLimitReached { counter_path: PathBuf, reason: JobError },

    /// A local run completed with these data errors or failed checks.
    #[error("{}", .0.join("\n"))]
    LocalRunFailed(Vec<String>),
    /// A run completed with these data errors or failed checks.
    #[error(
        "{}\nRun {run} is spent, and released {} this party.",
        errors.join("\n"),
        if *has_outputs { "the other outputs of" } else { "nothing to" }
    )]
    RunFailed { run: u32, errors: Vec<String>, has_outputs: bool },
    /// A run stopped after it was counted against `max_runs`. With a card, `is_collectable` is
    /// true: [`crate::PartyClient::collect`] succeeds if the card had sealed the outputs.
    #[error(
        "{source}\nRun {run} is spent{}",
        if *is_collectable {
            ". If the card had sealed its outputs, they can be collected."
        } else {
            ", and this party has no results from it."
        }
    )]
    RunInterrupted { run: u32, source: Box<Error>, is_collectable: bool },
    /// A run stopped after this party requested it, and before the card or the other parties
    /// answered.
    #[error(
        "{source}\nA run may be spent: this party had requested it, and {}.",
        if *has_card { "got no answer from the card" } else { "another party may have counted it" }
    )]
    RunUnconfirmed { source: Box<Error>, has_card: bool },
    /// A data check found a data error that a run would report.
    #[error("a run would fail on this data, in a query on table `{table}`: {data_error}")]
    DataCheckFailed { table: String, data_error: DataError },

    #[error(transparent)]
    Audit(#[from] AuditError),
    #[error("{0}")]
    VerificationFailed(String),

    #[error("{} has the results of an earlier run", .0.display())]
    ResultsExist(PathBuf),
    #[error("{} exists already, and is never overwritten; choose another name", .0.display())]
    AlreadyExists(PathBuf),
    #[error("cannot read {}: {source}", path.display())]
    Read { path: PathBuf, source: io::Error },
    #[error("cannot write {}: {source}", path.display())]
    Write { path: PathBuf, source: io::Error },
}

/// An option or operation that a job with no card does not support.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CardFeature {
    CardCount,
    Board,
    InstructionCounting,
    StateDirectory,
    Trace,
    Collect,
    Revoke,
}

impl fmt::Display for CardFeature {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            CardFeature::CardCount => "`card_count`",
            CardFeature::Board => "`board`",
            CardFeature::InstructionCounting => "`count_instructions`",
            CardFeature::StateDirectory => "`state_directory`",
            CardFeature::Trace => "`trace_path`",
            CardFeature::Collect => "collecting a run",
            CardFeature::Revoke => "revoking a contract",
        })
    }
}

impl Error {
    /// The number of the run that was counted against `max_runs` before this error, if any.
    pub fn get_run_number(&self) -> Option<u32> {
        match self {
            Error::RunFailed { run, .. } | Error::RunInterrupted { run, .. } => Some(*run),
            _ => None,
        }
    }

    /// Whether the operation that failed has spent a run. No report from the host affects this.
    pub fn get_run_status(&self) -> RunStatus {
        match self {
            Error::RunUnconfirmed { .. } => RunStatus::PossiblySpent,
            _ => self.get_run_number().map_or(RunStatus::NotSpent, RunStatus::Spent),
        }
    }

    /// For `map_err`: converts an I/O error to [`Error::Read`].
    pub fn map_read(path: impl Into<PathBuf>) -> impl FnOnce(io::Error) -> Error {
        |source| Error::Read { path: path.into(), source }
    }

    /// For `map_err`: converts an I/O error to [`Error::Write`].
    pub fn map_write(path: impl Into<PathBuf>) -> impl FnOnce(io::Error) -> Error {
        |source| Error::Write { path: path.into(), source }
    }

    /// For `map_err`: converts a message about the file at `path` to [`Error::Document`].
    pub fn map_invalid(path: impl Into<PathBuf>) -> impl FnOnce(String) -> Error {
        |message| DocumentError::Invalid { path: path.into(), message }.into()
    }

    pub(crate) fn from_failed_verification(path: &Path, message: &str) -> Error {
        Error::VerificationFailed(format!("{}: {message}", path.display()))
    }
}
