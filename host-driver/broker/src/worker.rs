//! A worker's host: it connects its card to each announced job, and pulls tasks once the
//! coordinator has authorized the card.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use std::{fs, process, thread};

use async_nats::jetstream::consumer::PullConsumer;
use async_nats::jetstream::{AckKind, Message};
use async_nats::{Client, Subscriber};
use futures_util::StreamExt;
use parking_lot::Mutex;
use strongroom_host_driver::{ClusterTransport, ClusterTransportEvent, Error, Party, WorkerHost};
use strongroom_protocol::cluster::StageTask;
use strongroom_protocol::link::JobError;
use strongroom_protocol::message;
use strongroom_wire::admission::AbortReason;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::connection::{RETRY_INTERVAL, sanitize_for_log};
use crate::job_namespace::{
    self, JobAnnouncement, JobNamespace, WorkQueue, WorkerEvent, WorkerEventKind,
    describe_delivery, describe_task,
};
use crate::streams::JobStreams;
use crate::{Broker, tunnel};

/// After this many failures in one job, a worker ignores that job. So a task that always fails is
/// eventually delivered to the coordinator, where it ends the job.
const MAX_FAILURES: usize = 3;

/// The length of the failure history, over all jobs.
const MAX_RECORDED_FAILURES: usize = 1024;

/// One job's state, for one power cycle of the card.
struct WorkerSession<'a> {
    broker: &'a Broker,
    namespace: JobNamespace,
    name: &'a str,
    streams: JobStreams<'a>,
    is_finished: Arc<AtomicBool>,
    /// Sets `is_finished`.
    _listener: JoinSet<()>,
    state: Mutex<WorkerState>,
    active_task: Mutex<Option<ActiveTask>>,
}

enum WorkerState {
    Starting,
    Accepting(JoinSet<Result<Arc<Party>, async_nats::Error>>),
    /// The tunnel is open. The card waits for another event only if it received the job's key.
    Connected,
    Authorized(Box<PullConsumer>),
}

/// The task that the card is running.
struct ActiveTask {
    task: StageTask,
    message: Message,
    /// Sends progress acknowledgements, which prevent redelivery.
    _heartbeat: JoinSet<()>,
}

impl Broker {
    /// Runs jobs on `card`, one at a time, forever.
    pub fn run_worker(&self, card: &WorkerHost) -> ! {
        let hostname = fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
        let name = &format!("{}/{}", hostname.trim(), process::id());
        self.log_line(format!("worker {name} is waiting for jobs"));
        let mut failures = VecDeque::new();
        loop {
            let is_eligible = |namespace| {
                failures.iter().filter(|&&failed| failed == namespace).count() < MAX_FAILURES
            };
            let Some((namespace, announcements)) =
                self.runtime.block_on(wait_for_job(&self.client, is_eligible))
            else {
                thread::sleep(RETRY_INTERVAL);
                continue;
            };
            let result = WorkerSession::new(self, namespace, announcements, name)
                .map_err(|error| (AbortReason::Storage, error.to_string()))
                .and_then(|session| session.run_job(card));
            let (failure_count, line) = match result {
                Ok(()) => (0, "ended".into()),
                Err((AbortReason::Rejected(JobError::WorkerNotAuthorized), reason)) => {
                    (MAX_FAILURES, reason)
                }
                // No task was pulled, so this does not count as a failure.
                Err((AbortReason::CardUnavailable, reason)) => (0, reason),
                Err((_, reason)) => (1, format!("failed: {reason}")),
            };
            self.log_line(format!("{namespace}: {line}"));
            failures.extend(std::iter::repeat_n(namespace, failure_count));
            failures.drain(..failures.len().saturating_sub(MAX_RECORDED_FAILURES));
            thread::sleep(RETRY_INTERVAL);
        }
    }
}

/// Returns the subscription too, so that the announcement of the job's end cannot be missed.
async fn wait_for_job(
    client: &Client,
    is_eligible: impl Fn(JobNamespace) -> bool,
) -> Option<(JobNamespace, Subscriber)> {
    let mut announcements =
        client.subscribe(job_namespace::get_announcement_wildcard()).await.ok()?;
    loop {
        let announcement = receive_announcement(&mut announcements, &is_eligible).await?;
        if !announcement.is_finished {
            return Some((announcement.namespace, announcements));
        }
    }
}

async fn receive_announcement(
    announcements: &mut Subscriber,
    is_eligible: impl Fn(JobNamespace) -> bool,
) -> Option<JobAnnouncement> {
    loop {
        let announcement: Option<JobAnnouncement> =
            message::decode(&announcements.next().await?.payload);
        if let Some(announcement) =
            announcement.filter(|announcement| is_eligible(announcement.namespace))
        {
            return Some(announcement);
        }
    }
}

impl<'a> WorkerSession<'a> {
    fn new(
        broker: &'a Broker,
        namespace: JobNamespace,
        mut announcements: Subscriber,
        name: &'a str,
    ) -> Result<Self, Error> {
        let is_finished = Arc::new(AtomicBool::new(false));
        let mut listener = JoinSet::new();
        let stall_limit = broker.stall_limit;
        let finished_flag = is_finished.clone();
        // A job is finished once its coordinator announces that, or is silent for `stall_limit`.
        let listen = async move {
            while let Ok(Some(JobAnnouncement { is_finished: false, .. })) = timeout(
                stall_limit,
                receive_announcement(&mut announcements, |announced| announced == namespace),
            )
            .await
            {}
            finished_flag.store(true, Relaxed);
        };
        listener.spawn_on(listen, broker.runtime.handle());
        Ok(WorkerSession {
            broker,
            namespace,
            name,
            streams: JobStreams::new(broker, namespace)?,
            is_finished,
            _listener: listener,
            state: Mutex::new(WorkerState::Starting),
            active_task: Mutex::new(None),
        })
    }

    fn is_finished(&self) -> bool {
        self.is_finished.load(Relaxed)
    }

    fn run_job(self, card: &WorkerHost) -> Result<(), (AbortReason, String)> {
        let Err((abort_reason, reason)) = card.run_job(&self, &|| self.is_finished()) else {
            return Ok(());
        };
        if self.is_finished() {
            return Ok(());
        }
        if let Some(ActiveTask { task, message, .. }) = self.active_task.lock().take() {
            // If these messages are lost, the task is redelivered after `ack_wait`.
            let failure = WorkerEventKind::Failed(task, sanitize_for_log(&reason));
            self.broker.try_request(self.publish_event(failure)).ok();
            self.broker.try_request(message.ack_with(AckKind::Nak(None))).ok();
        }
        Err((abort_reason, reason))
    }

    fn retry_until_timeout<T>(
        &self,
        operation: &str,
        request: impl AsyncFn() -> Result<T, async_nats::Error>,
    ) -> Result<T, Error> {
        self.broker.retry_until_timeout(operation, || self.is_finished(), request)
    }

    async fn publish_event(&self, kind: WorkerEventKind) -> Result<(), async_nats::Error> {
        let worker_event = WorkerEvent { worker: self.name.into(), kind };
        self.namespace
            .publish_to_queue(&self.broker.jetstream, WorkQueue::Events, &worker_event)
            .await
    }

    fn log_line(&self, line: String) {
        self.broker.log_line(format!("{}: {line}", self.namespace));
    }

    fn start_task(&self, message: Message) -> Result<StageTask, Error> {
        let task = job_namespace::decode_message(&message)?;
        self.log_line(describe_delivery(task, &message));
        let mut heartbeat = JoinSet::new();
        let task_message = message.clone();
        let send_heartbeats = async move {
            loop {
                sleep(RETRY_INTERVAL).await;
                task_message.ack_with(AckKind::Progress).await.ok();
            }
        };
        heartbeat.spawn_on(send_heartbeats, self.broker.runtime.handle());
        *self.active_task.lock() = Some(ActiveTask { task, message, _heartbeat: heartbeat });
        Ok(task)
    }
}

impl ClusterTransport for WorkerSession<'_> {
    fn open_stream(&self, name: &str, is_new: bool) -> Result<&Path, Error> {
        self.streams.open_stream(name, is_new, || self.is_finished())
    }

    fn dispatch_stage(&self, _: u32, _: u16) -> Result<(), Error> {
        Err(Error::Malformed)
    }

    fn send_report(&self, sealed: &[u8]) -> Result<(), Error> {
        let mut active_task = self.active_task.lock();
        let ActiveTask { task, message, .. } = active_task.as_ref().ok_or(Error::Malformed)?;
        self.streams.upload_new_streams(|| self.is_finished())?;
        self.log_line(format!("did {}", describe_task(*task)));
        self.retry_until_timeout("store a report", async || {
            self.publish_event(WorkerEventKind::Done(*task, sealed.into())).await
        })?;
        // If this is lost the task runs again, and the coordinator ignores the second report.
        self.broker.try_request(message.ack()).ok();
        *active_task = None;
        Ok(())
    }

    fn wait_for_event(&self, timeout: Duration) -> Result<Option<ClusterTransportEvent>, Error> {
        let WorkerSession { broker, namespace, .. } = self;
        let state = &mut *self.state.lock();
        match state {
            WorkerState::Starting => {
                let mut acceptor = JoinSet::new();
                let client = broker.client.clone();
                let accept = tunnel::accept_from_coordinator(
                    client,
                    *namespace,
                    broker.get_request_timeout(),
                );
                acceptor.spawn_on(accept, broker.runtime.handle());
                *state = WorkerState::Accepting(acceptor);
            }
            WorkerState::Accepting(acceptor) => {
                let accepted = async { tokio::time::timeout(timeout, acceptor.join_next()).await };
                if let Ok(accepted) = broker.runtime.block_on(accepted) {
                    let Some(Ok(Ok(connection))) = accepted else {
                        return Err(Error::Cluster(
                            "cannot open a tunnel to the coordinator's card".into(),
                        ));
                    };
                    *state = WorkerState::Connected;
                    return Ok(Some(ClusterTransportEvent::CardConnected(connection)));
                }
            }
            WorkerState::Connected => {
                let tasks = self.retry_until_timeout("find the job", async || {
                    let tasks = namespace.get_consumer(&broker.jetstream, WorkQueue::Tasks).await?;
                    self.publish_event(WorkerEventKind::Joined).await.map(|()| tasks)
                })?;
                self.log_line("joined".into());
                *state = WorkerState::Authorized(Box::new(tasks));
            }
            WorkerState::Authorized(_) if self.is_finished() => {
                return Ok(Some(ClusterTransportEvent::Shutdown));
            }
            WorkerState::Authorized(tasks) => {
                let pulled = self.retry_until_timeout("deliver a task", async || {
                    job_namespace::pull_message(tasks, timeout).await
                })?;
                return pulled
                    .map(|message| self.start_task(message).map(ClusterTransportEvent::Task))
                    .transpose();
            }
        }
        Ok(None)
    }
}
