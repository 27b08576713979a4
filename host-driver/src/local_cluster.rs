//! A cluster of cards on one machine. Card k runs partition k of every stage, and the coordinator
//! receives the reports in worker order, so each card's traffic is deterministic.

use std::collections::VecDeque;
use std::io::Write;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, unbounded};
use parking_lot::Mutex;
use strongroom_protocol::cluster::StageTask;

use crate::{
    ClusterTransport, ClusterTransportEvent, Error, Link, LinkStats, Options, Party, relay,
};

type TaskResult = Result<Vec<u8>, Error>;

/// Like [`relay`], with additional cards as `workers`. Returns the sum of all links' statistics. In
/// the trace, each worker's lines follow the coordinator's, with the prefix `cardN:`.
pub fn relay_local_cluster(
    link: &dyn Link,
    workers: &[&dyn Link],
    parties: &[Arc<Party>],
    mut options: Options,
) -> Result<LinkStats, Error> {
    if workers.is_empty() {
        return relay(link, parties, options);
    }
    let spill_directory = &options.spill_directory.clone();
    let directory =
        tempfile::tempdir_in(spill_directory).map_err(Error::map_storage(spill_directory))?;
    let directory = directory.path();
    let mut trace = options.trace.take();
    let stall_limit = options.stall_limit;
    let activity = &options.activity.clone();
    let is_traced = trace.is_some();
    let (coordinator_result, worker_results) = thread::scope(|scope| {
        let mut worker_channels = Vec::new();
        let mut threads = Vec::new();
        for &link in workers {
            let (to_worker, events) = unbounded();
            let (reports, from_worker) = unbounded();
            worker_channels.push(WorkerChannel { events: to_worker, reports: from_worker });
            threads.push(scope.spawn(move || {
                let cluster = LocalWorker { directory, events, reports };
                let mut trace = Vec::new();
                let options = Options {
                    stall_limit,
                    spill_directory: spill_directory.clone(),
                    activity: activity.clone(),
                    trace: is_traced.then_some(&mut trace as _),
                    cluster: Some(&cluster),
                    ..Options::default()
                };
                let stats =
                    relay(link, &[], options).map_err(|error| cluster.reports.send(Err(error)));
                (stats.unwrap_or_default(), trace)
            }));
        }
        let cluster = LocalCoordinator { directory, worker_channels, pending: Mutex::default() };
        let coordinator_trace = trace.as_mut().map(|trace| &mut **trace as _);
        let coordinator_result = relay(
            link,
            parties,
            Options { cluster: Some(&cluster), trace: coordinator_trace, ..options },
        );
        drop(cluster);
        if coordinator_result.is_err() {
            workers.iter().for_each(|link| link.close());
        }
        let results =
            threads.into_iter().map(|thread| thread.join().expect("a relay does not panic"));
        (coordinator_result, Vec::from_iter(results))
    });
    let mut total = coordinator_result?;
    for ((stats, worker_trace), card_number) in worker_results.into_iter().zip(1..) {
        total.bytes_in += stats.bytes_in;
        total.bytes_out += stats.bytes_out;
        if let Some(trace) = &mut trace {
            for line in worker_trace.split_inclusive(|&byte| byte == b'\n') {
                write!(trace, "card{card_number}:").map_err(Error::Trace)?;
                trace.write_all(line).map_err(Error::Trace)?;
            }
        }
    }
    Ok(total)
}

struct LocalCoordinator<'a> {
    directory: &'a Path,
    worker_channels: Vec<WorkerChannel>,
    pending: Mutex<VecDeque<PendingEvent>>,
}

/// The coordinator's end of the channels to one worker's relay thread.
struct WorkerChannel {
    events: Sender<ClusterTransportEvent>,
    reports: Receiver<TaskResult>,
}

enum PendingEvent {
    Local(ClusterTransportEvent),
    Report { worker: usize },
}

impl ClusterTransport for LocalCoordinator<'_> {
    fn open_stream(&self, _: &str, _: bool) -> Result<&Path, Error> {
        Ok(self.directory)
    }

    fn dispatch_stage(&self, stage: u32, partition_count: u16) -> Result<(), Error> {
        if usize::from(partition_count) != self.worker_channels.len() + 1 {
            return Err(Error::Cluster(format!(
                "the contract needs {partition_count} cards, and there are {}",
                self.worker_channels.len() + 1
            )));
        }
        let mut pending = self.pending.lock();
        // Send errors are ignored: a worker that has failed sends its error instead of a report.
        for (WorkerChannel { events: to_worker, .. }, partition) in
            self.worker_channels.iter().zip(1..)
        {
            if stage == 1 {
                let (coordinator_end, worker_end) = UnixStream::pair().map_err(Error::Link)?;
                pending.push_back(PendingEvent::Local(ClusterTransportEvent::CardConnected(
                    Party::new(coordinator_end),
                )));
                to_worker.send(ClusterTransportEvent::CardConnected(Party::new(worker_end))).ok();
            }
            to_worker.send(ClusterTransportEvent::Task(StageTask { stage, partition })).ok();
        }
        pending.push_back(PendingEvent::Local(ClusterTransportEvent::Task(StageTask {
            stage,
            partition: 0,
        })));
        pending
            .extend((0..self.worker_channels.len()).map(|worker| PendingEvent::Report { worker }));
        Ok(())
    }

    fn send_report(&self, _: &[u8]) -> Result<(), Error> {
        Err(Error::Malformed)
    }

    fn wait_for_event(&self, timeout: Duration) -> Result<Option<ClusterTransportEvent>, Error> {
        let mut pending = self.pending.lock();
        let worker = match pending.pop_front().ok_or(Error::Malformed)? {
            PendingEvent::Local(event) => return Ok(Some(event)),
            PendingEvent::Report { worker } => worker,
        };
        let to_worker_error = |reason: &dyn std::fmt::Display| {
            Error::Cluster(format!("card {}: {reason}", worker + 1))
        };
        match self.worker_channels[worker].reports.recv_timeout(timeout) {
            Ok(report) => report
                .map(|report| Some(ClusterTransportEvent::Report(report)))
                .map_err(|error| to_worker_error(&error)),
            Err(RecvTimeoutError::Disconnected) => Err(to_worker_error(&"it has stopped")),
            Err(RecvTimeoutError::Timeout) => {
                pending.push_front(PendingEvent::Report { worker });
                Ok(None)
            }
        }
    }
}

struct LocalWorker<'a> {
    directory: &'a Path,
    events: Receiver<ClusterTransportEvent>,
    reports: Sender<TaskResult>,
}

impl ClusterTransport for LocalWorker<'_> {
    fn open_stream(&self, _: &str, _: bool) -> Result<&Path, Error> {
        Ok(self.directory)
    }

    fn dispatch_stage(&self, _: u32, _: u16) -> Result<(), Error> {
        Err(Error::Malformed)
    }

    fn send_report(&self, sealed: &[u8]) -> Result<(), Error> {
        // If the coordinator has stopped, this card's next event is `Shutdown`.
        self.reports.send(Ok(sealed.into())).ok();
        Ok(())
    }

    fn wait_for_event(&self, timeout: Duration) -> Result<Option<ClusterTransportEvent>, Error> {
        Ok(match self.events.recv_timeout(timeout) {
            Err(RecvTimeoutError::Disconnected) => Some(ClusterTransportEvent::Shutdown),
            event => event.ok(),
        })
    }
}
