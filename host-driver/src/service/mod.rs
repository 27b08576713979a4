//! A long-running host. It admits the parties of the contracts that it serves, groups them into
//! jobs, and power-cycles the card for each job. Jobs with no card run concurrently.

mod admission;
mod scheduler;
mod watchdog;
mod worker;

use std::io::ErrorKind;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use strongroom_protocol::agreement::Cover;
use strongroom_protocol::digest::Hash;
use strongroom_protocol::link::{Channel, JobError};
use strongroom_protocol::size_class::MIN_PAGES;
use strongroom_protocol::wire::FRAME_BYTES;
use strongroom_wire::admission::AbortReason;
use strongroom_wire::storage::{ENGINE_BUDGET_BYTES, compute_min_storage_bytes};

use crate::card_socket::CardConnection;
use crate::{Activity, Archive, ClusterTransport, Error, Link, Options, Party, exchange, relay};
use admission::Authenticator;
use scheduler::{JobQueue, ScheduledJob};
use watchdog::Watchdog;
pub use worker::WorkerHost;

/// How long an anonymous connection may occupy the card, to fetch its certificates.
const ANONYMOUS_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Service<'a> {
    /// The socket of `card serve`, and the archive for that card's log and pages. With `None`, only
    /// jobs with no card run.
    pub card: Option<(PathBuf, Archive)>,
    /// Returns the agreement header for a contract id, or `None` if the contract is not served.
    pub covers: &'a (dyn Fn(&Hash) -> Option<Cover> + Sync),
    /// The idle timeout for a party or the card.
    pub stall_limit: Duration,
    /// The maximum duration of a job.
    pub job_limit: Duration,
    /// Connects to worker cards. With `None`, a contract that names `workers` is rejected.
    pub agency: Option<&'a dyn ClusterProvider>,
    /// Receives a log line for each job.
    pub say: &'a (dyn Fn(&str) + Sync),
}

/// Connects a job to cards on other machines. `strongroom_broker::Broker` implements it.
pub trait ClusterProvider: Sync {
    /// Opens the transport for a job with `worker_count` workers. Dropping it ends the job.
    fn open_cluster(
        &self,
        worker_count: usize,
        job_limit: Duration,
    ) -> Result<Box<dyn ClusterTransport + '_>, Error>;
}

/// The reason that is sent to the parties, and the message for the operator's log.
pub type JobFailure = (AbortReason, String);

impl Service<'_> {
    pub fn serve(&self, listener: &TcpListener) -> ! {
        let queue = &JobQueue::default();
        let authenticator = Authenticator::new(queue, self.covers, self.stall_limit);
        thread::scope(|scope| {
            scope.spawn(|| authenticator.accept_connections(listener, scope));
            scope.spawn(move || {
                loop {
                    let job = queue.wait_for_job(false);
                    scope.spawn(move || self.run_and_report(queue, &job, Self::run_without_card));
                }
            });
            loop {
                self.run_and_report(queue, &queue.wait_for_job(true), Self::run_on_card);
            }
        })
    }

    fn run_and_report(
        &self,
        queue: &JobQueue,
        job: &ScheduledJob,
        run: fn(&Self, &ScheduledJob) -> Result<(), JobFailure>,
    ) {
        let start_time = Instant::now();
        let outcome = run(self, job);
        if let Some(name) = job.describe() {
            let seconds = start_time.elapsed().as_secs_f64();
            (self.say)(&match &outcome {
                Ok(()) => format!("{name}: done in {seconds:.1} s"),
                Err((_, reason)) => format!("{name}: failed after {seconds:.1} s: {reason}"),
            });
        }
        queue.end_job(job, outcome.err().map(|(abort_reason, _)| abort_reason));
    }

    fn run_without_card(&self, job: &ScheduledJob) -> Result<(), JobFailure> {
        let parties: Vec<Arc<Party>> = job.iter_parties().collect();
        exchange(&parties, &job.activity, Some(self.job_limit)).map(drop).map_err(|abort_reason| {
            let (party, description) = match abort_reason {
                AbortReason::PartyDisconnected(party) => {
                    (party, "disconnected before the job ended")
                }
                AbortReason::PartyStalled(party) => (party, "stalled"),
                AbortReason::PartyProtocolViolation(party) => (party, "broke the protocol"),
                _ => return (abort_reason, format!("it took longer than {:?}", self.job_limit)),
            };
            (
                abort_reason,
                format!("party {:?} {description}", job.get_party(Channel(party as _)).1),
            )
        })
    }

    fn run_on_card(&self, job: &ScheduledJob) -> Result<(), JobFailure> {
        let no_card_error = || {
            (AbortReason::CardUnavailable, "it needs a card, so `host serve` needs --card".into())
        };
        let (card, archive) = self.card.as_ref().ok_or_else(no_card_error)?;
        check_storage(archive, job)?;
        let cluster = self.open_cluster(job)?;
        let (mut card_connection, link) = power_on_card(card, self.stall_limit)?;
        let parties: Vec<Arc<Party>> = job.iter_parties().collect();
        let (stall_limit, job_limit) = match job.get_contract_id() {
            Some(_) => (self.stall_limit, self.job_limit),
            None => (ANONYMOUS_TIMEOUT, ANONYMOUS_TIMEOUT),
        };
        let activity: &Activity = &job.activity;
        let is_finished = &|| false;
        let watchdog = Watchdog {
            link: &*link,
            parties: &parties,
            activity,
            stall_limit,
            job_limit,
            is_finished,
        };
        let options = Options {
            stall_limit,
            spill_directory: archive.directory().into(),
            archive: Some(archive),
            model_directory: Some(Archive::get_model_directory(archive.directory())),
            // No contract has an all-zero id, so an anonymous connection cannot start a run.
            contract: Some(job.get_contract_id().unwrap_or_default()),
            activity: job.activity.clone(),
            trace: None,
            cluster: cluster.as_deref(),
        };
        let result =
            watchdog.supervise(&mut card_connection, || relay(&*link, &parties, options))?;
        result.map(drop).map_err(|error| {
            let Error::Party { channel, fault: party_error } = error else {
                return classify_error(error, &mut card_connection);
            };
            let (party, name) = job.get_party(channel);
            (party_error.to_abort_reason(party), format!("party {name:?} {party_error}"))
        })
    }

    /// Called before the card is powered on, so that a failure here consumes no run.
    fn open_cluster(
        &self,
        job: &ScheduledJob,
    ) -> Result<Option<Box<dyn ClusterTransport + '_>>, JobFailure> {
        let opened = match (job.get_worker_count(), self.agency) {
            (0, _) => return Ok(None),
            (worker_count, Some(provider)) => provider.open_cluster(worker_count, self.job_limit),
            (_, None) => Err(Error::Cluster(
                "the contract names `workers`, so `host serve` needs --broker".into(),
            )),
        };
        opened
            .map(Some)
            .map_err(|error| (AbortReason::Workers, format!("{error}; no run is spent")))
    }
}

/// Fails if `job` is a run that cannot fit in `archive`. Called before the card is powered on, so
/// that no party has requested the run yet. Collecting and revoking are never rejected.
fn check_storage(archive: &Archive, job: &ScheduledJob) -> Result<(), JobFailure> {
    let estimates: Vec<_> = job.iter_run_admissions().map(|admission| &admission.storage).collect();
    if estimates.is_empty() {
        return Ok(());
    }
    // For parties that send no estimate: a manifest for each, and one output.
    let default_bytes = (estimates.len() as u64 + u64::from(MIN_PAGES)) * FRAME_BYTES as u64;
    let file_bytes = compute_min_storage_bytes(&estimates, ENGINE_BUDGET_BYTES).max(default_bytes);
    archive
        .prepare_for_run(estimates.len(), file_bytes)
        .map_err(|error| (AbortReason::Storage, format!("{error}; no run is spent")))
}

fn power_on_card(
    card: &Path,
    stall_limit: Duration,
) -> Result<(CardConnection, Box<dyn Link>), JobFailure> {
    CardConnection::connect(card, stall_limit).map_err(|error| match error.kind() {
        ErrorKind::StorageFull => (AbortReason::Storage, error.to_string()),
        _ => (
            AbortReason::CardUnavailable,
            format!("`card serve` does not answer at {}: {error}", card.display()),
        ),
    })
}

/// Classifies an `error` that no party caused.
fn classify_error(error: Error, card_connection: &mut CardConnection) -> JobFailure {
    let abort_reason = match error {
        Error::Link(_) | Error::Malformed | Error::UnknownChannel { .. } => {
            let reason = card_connection
                .get_heartbeat()
                .map_or_else(|reason| reason.to_string(), |_| error.to_string());
            return (AbortReason::CardStopped, reason);
        }
        Error::Cluster(_) | Error::Party { .. } => AbortReason::Workers,
        Error::Rejected(job_error) => AbortReason::Rejected(job_error),
        Error::NoMoreParties | Error::ContractMismatch => AbortReason::Rejected(JobError::Contract),
        Error::Storage { .. }
        | Error::NoModelDirectory
        | Error::MissingPage { .. }
        | Error::Trace(_) => AbortReason::Storage,
    };
    (abort_reason, error.to_string())
}
