//! Aborts a job whose card has stalled, or that exceeds `job_limit`.

use std::io::ErrorKind;
use std::net::Shutdown;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError};
use strongroom_wire::admission::AbortReason;

use super::JobFailure;
use crate::card_socket::CardConnection;
use crate::{Activity, Link, Party};

const POLL_INTERVAL: Duration = Duration::from_millis(250);

pub struct Watchdog<'a> {
    pub link: &'a dyn Link,
    pub parties: &'a [Arc<Party>],
    pub activity: &'a Activity,
    pub stall_limit: Duration,
    pub job_limit: Duration,
    /// Whether the job has ended on another host.
    pub is_finished: &'a (dyn Fn() -> bool + Sync),
}

impl Watchdog<'_> {
    /// Runs `relay`. On a stall or a timeout, closes the link and the parties' read sides to
    /// unblock it.
    pub fn supervise<T>(
        &self,
        card_connection: &mut CardConnection,
        relay: impl FnOnce() -> T,
    ) -> Result<T, JobFailure> {
        let (running, ended) = crossbeam_channel::bounded(0);
        thread::scope(|scope| {
            let watchdog_thread = scope.spawn(move || {
                self.poll_liveness(card_connection, &ended).inspect_err(|_| {
                    self.link.close();
                    self.parties.iter().for_each(|party| party.shutdown(Shutdown::Read));
                })
            });
            let result = relay();
            drop(running);
            watchdog_thread.join().expect("the watchdog does not panic").map(|()| result)
        })
    }

    /// A card is alive while it executes instructions, transfers pages, or waits for a party or a
    /// card.
    fn poll_liveness(
        &self,
        card_connection: &mut CardConnection,
        ended: &Receiver<()>,
    ) -> Result<(), JobFailure> {
        let stall_failure = || {
            (AbortReason::CardStalled, format!("the card did nothing for {:?}", self.stall_limit))
        };
        let start_time = Instant::now();
        let mut last_observation = None;
        let mut last_alive_time = start_time;
        while ended.recv_timeout(POLL_INTERVAL) == Err(RecvTimeoutError::Timeout) {
            let heartbeat =
                card_connection.get_heartbeat().map_err(|error| match error.kind() {
                    ErrorKind::WouldBlock => stall_failure(),
                    _ => (AbortReason::CardStopped, error.to_string()),
                })?;
            let observation = (heartbeat, self.activity.get_progress());
            if last_observation.replace(observation) != Some(observation)
                || self.activity.is_waiting_for_cluster()
                || self.parties.iter().any(|party| party.has_waiters())
            {
                last_alive_time = Instant::now();
            }
            if last_alive_time.elapsed() > self.stall_limit {
                return Err(stall_failure());
            }
            if (self.is_finished)() {
                return Err((AbortReason::Workers, "the job has ended".into()));
            }
            if start_time.elapsed() > self.job_limit {
                return Err((
                    AbortReason::JobTimeout,
                    format!("it took longer than {:?}", self.job_limit),
                ));
            }
        }
        Ok(())
    }
}
