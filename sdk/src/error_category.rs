//! Classifies errors into the categories that scripts and programs branch on.

use crate::Error;
use crate::local_job::LocalJobError;
use std::io::ErrorKind;
use strongroom_host_driver as host;
use strongroom_lines as mpc;
use strongroom_party::audit::AuditError;
use strongroom_party::dial::DialError;
use strongroom_party::session::SessionError;
use strongroom_party::source::SourceError;
use strongroom_protocol::link::JobError;
use strongroom_wire::admission::AbortReason;

/// The discriminants are the command's exit codes, and the lower-case variant names are the
/// `error.kind` values of `--json`. Neither may change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorCategory {
    /// The operating system failed, for example to start a thread.
    System = 1,
    /// An option is invalid, or names a file that cannot be read.
    Usage = 2,
    /// The contract is invalid, unsigned or expired.
    Contract = 3,
    /// A party's data, sources file or legacy key is invalid.
    Data = 4,
    /// The card or its emulator failed.
    Card = 5,
    /// The host or a party is unreachable or disconnected. A retry may succeed.
    Connection = 6,
    /// The card, the host or another party rejected the job.
    Refused = 7,
    /// The job had a data error or a failed check.
    Job = 8,
    /// A signature, certificate, receipt or log did not verify.
    Verification = 9,
    /// A file could not be written, or would be overwritten.
    Output = 10,
}

impl ErrorCategory {
    pub fn to_exit_code(self) -> u8 {
        self as u8
    }

    pub fn to_name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

impl Error {
    pub fn get_category(&self) -> ErrorCategory {
        use Error::*;
        match self {
            InvalidOption(_)
            | InvalidTableLocation { .. }
            | PasswordInLocation(_)
            | MissingTable { .. }
            | UnknownParty { .. }
            | CardRequired(_)
            | MissingCardLauncher
            | AmbiguousInputAudit
            | NoResults(_)
            | Read { .. }
            | Source(SourceError::Parameters) => ErrorCategory::Usage,
            Document(_) | IncompleteTerms { .. } | Sql(_) | Signing(_) | Expired(_) => {
                ErrorCategory::Contract
            }
            AlreadyExists(_) | ResultsExist(_) | Write { .. } | Source(SourceError::Spool(_)) => {
                ErrorCategory::Output
            }
            Source(_) | SourcesFile(_) | Key(_) => ErrorCategory::Data,
            Card(strongroom_qemu::EnclosureError::Firmware(_)) | RunLimitReached { .. } => {
                ErrorCategory::Refused
            }
            Upgrade(_) => ErrorCategory::Refused,
            Card(_) => ErrorCategory::Card,
            Listen { .. } => ErrorCategory::Connection,
            DataCheckFailed { .. } | LocalRunFailed(_) | RunFailed { .. } => ErrorCategory::Job,
            Audit(AuditError::Read { source, .. }) if source.kind() == ErrorKind::StorageFull => {
                ErrorCategory::Output
            }
            Audit(_) | VerificationFailed(_) => ErrorCategory::Verification,
            LocalJob(error) => classify_local_job_error(error),
            Host(error) => classify_host_error(error),
            Connection(error) => classify_connection_error(error),
            Mpc(error) => classify_mpc_error(error),
            RunInterrupted { source, .. } | RunUnconfirmed { source, .. } => source.get_category(),
        }
    }
}

fn classify_local_job_error(error: &LocalJobError) -> ErrorCategory {
    match error {
        LocalJobError::Host(error) => classify_host_error(error),
        LocalJobError::Party { error, .. } | LocalJobError::Failed(error) => {
            classify_session_error(error)
        }
        LocalJobError::Mpc(error) => classify_mpc_error(error),
        LocalJobError::Signing(_) => ErrorCategory::Contract,
        LocalJobError::System(_) => ErrorCategory::System,
    }
}

fn classify_mpc_error(error: &mpc::Error) -> ErrorCategory {
    use mpc::Error::*;
    match error {
        NeedsCard(_) | Expired(_) | Unfit => ErrorCategory::Contract,
        Relay(error) => classify_connection_error(error),
        Left(_) => ErrorCategory::Connection,
        Tls { .. } | Protocol(_) | OtherRun(_) => ErrorCategory::Verification,
        OtherContract(_) | Parameters(_) | TooLong(_) => ErrorCategory::Refused,
        Job(strongroom_joint::JointError::Local(_)) => ErrorCategory::Output,
        Job(_) => ErrorCategory::Job,
        System(_) => ErrorCategory::System,
    }
}

fn classify_host_error(error: &host::Error) -> ErrorCategory {
    use host::Error::*;
    match error {
        Rejected(error) => classify_job_error(*error),
        ContractMismatch => ErrorCategory::Refused,
        Party { .. } | NoMoreParties => ErrorCategory::Connection,
        Storage { .. } | Trace(_) => ErrorCategory::Output,
        NoModelDirectory => ErrorCategory::Usage,
        MissingPage { .. } | UnknownChannel { .. } | Link(_) | Malformed | Cluster(_) => {
            ErrorCategory::Card
        }
    }
}

fn classify_connection_error(error: &DialError) -> ErrorCategory {
    use DialError::*;
    match error {
        Unreachable { .. } | HostStalled(_) | HostLeft | NotAHost | Missing { .. } => {
            ErrorCategory::Connection
        }
        Stopped { cause, .. } => classify_abort_reason(*cause),
        Session(error) => classify_session_error(error),
    }
}

fn classify_abort_reason(reason: AbortReason) -> ErrorCategory {
    use AbortReason::*;
    match reason {
        Rejected(error) => classify_job_error(error),
        UnknownContract | WrongKey | JobTimeout => ErrorCategory::Refused,
        CardUnavailable | CardStopped | CardStalled | Workers => ErrorCategory::Card,
        Replaced | PartyDisconnected(_) | PartyStalled(_) | PartyProtocolViolation(_) | Storage => {
            ErrorCategory::Connection
        }
    }
}

fn classify_session_error(error: &SessionError) -> ErrorCategory {
    match error {
        SessionError::Connection(_) => ErrorCategory::Connection,
        SessionError::Tls(_) | SessionError::Protocol => ErrorCategory::Verification,
        SessionError::Refused(error) => classify_job_error(*error),
        SessionError::Failed { .. } => ErrorCategory::Job,
        SessionError::Local(_) => ErrorCategory::Output,
    }
}

/// The card also rejects a job when a party or the host disconnects, which a retry may fix.
fn classify_job_error(error: JobError) -> ErrorCategory {
    match error {
        JobError::Link | JobError::PartyDisconnected => ErrorCategory::Connection,
        _ => ErrorCategory::Refused,
    }
}
