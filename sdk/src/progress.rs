//! Progress reports. A job's status contains only what the host can see.

use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;
use strongroom_host_driver::Activity;
use strongroom_wire::admission::Notice;

const STATUS_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum ProgressEvent<'a> {
    /// A secret for randomized response in local runs was created at this path.
    DisguiseSecretCreated(&'a Path),
    /// Inputs are prepared, and the job is about to connect. Precedes every `Status`, whose party
    /// indexes refer to `parties`.
    JobStarted { parties: &'a [String], has_card: bool },
    /// The host's report: waiting for parties, queued or working.
    Status(&'a Notice),
}

/// Called from any of an operation's threads. The job may wait for it, so it should not block.
pub type ProgressCallback<'a> = &'a (dyn Fn(ProgressEvent) + Sync);

/// Runs `job`, and reports the counters of an in-process relay every `STATUS_INTERVAL` meanwhile.
pub(crate) fn run_with_status_reports<T>(
    counters: &Activity,
    on_progress: ProgressCallback,
    job: impl FnOnce() -> T,
) -> T {
    let (stop_sender, stop_receiver) = mpsc::channel::<()>();
    thread::scope(|scope| {
        scope.spawn(move || {
            while stop_receiver.recv_timeout(STATUS_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                let status = Notice::Working(counters.get_progress(), Vec::new());
                on_progress(ProgressEvent::Status(&status));
            }
        });
        // Dropped when `job` returns or panics, which ends the loop above.
        let _stop_sender = stop_sender;
        job()
    })
}
