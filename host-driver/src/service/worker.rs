//! The host of a worker card, which runs tasks for other cards' jobs and connects to no party.

use std::path::PathBuf;
use std::time::Duration;

use strongroom_protocol::link::JobError;
use strongroom_wire::admission::AbortReason;

use super::watchdog::Watchdog;
use super::{JobFailure, classify_error, power_on_card};
use crate::{ClusterTransport, Error, Options, relay};

const TLS_FAILED_MESSAGE: &str =
    "TLS with the coordinator's card failed; both cards need the same factory and firmware";
const DISCONNECTED_MESSAGE: &str = "the connection to the coordinator's card was lost";

pub struct WorkerHost {
    /// The socket of `card serve`.
    pub card: PathBuf,
    /// The directory for temporary spill files.
    pub spill_directory: PathBuf,
    /// The idle timeout for the card.
    pub stall_limit: Duration,
}

impl WorkerHost {
    /// Powers the card on for one job. Powers it off once `is_finished` returns true, even during a
    /// task.
    pub fn run_job(
        &self,
        cluster: &dyn ClusterTransport,
        is_finished: &(dyn Fn() -> bool + Sync),
    ) -> Result<(), JobFailure> {
        let stall_limit = self.stall_limit;
        let spill_directory = self.spill_directory.clone();
        let (mut card_connection, link) = power_on_card(&self.card, stall_limit)?;
        let options =
            Options { stall_limit, spill_directory, cluster: Some(cluster), ..Options::default() };
        let activity = &*options.activity.clone();
        let job_limit = Duration::MAX;
        let watchdog =
            Watchdog { link: &*link, parties: &[], activity, stall_limit, job_limit, is_finished };
        let result = watchdog.supervise(&mut card_connection, || relay(&*link, &[], options))?;
        // These two errors refer to a party, which for a worker is the coordinator.
        result.map(drop).map_err(|error| match error {
            Error::Rejected(JobError::Tls) => (AbortReason::Workers, TLS_FAILED_MESSAGE.into()),
            Error::Rejected(JobError::PartyDisconnected) => {
                (AbortReason::Workers, DISCONNECTED_MESSAGE.into())
            }
            error => classify_error(error, &mut card_connection),
        })
    }
}
