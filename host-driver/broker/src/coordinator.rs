//! The coordinator's transport: it queues tasks, pulls some for its own card, and receives reports.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_nats::jetstream::Message;
use async_nats::jetstream::consumer::PullConsumer;
use parking_lot::Mutex;
use strongroom_host_driver::{
    ClusterProvider, ClusterTransport, ClusterTransportEvent, Error, Party,
};
use strongroom_protocol::cluster::StageTask;
use strongroom_protocol::message;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::connection::{RETRY_INTERVAL, sanitize_for_log};
use crate::job_namespace::{
    self, JobAnnouncement, JobNamespace, WorkQueue, WorkerEvent, WorkerEventKind,
    describe_delivery, describe_task,
};
use crate::streams::JobStreams;
use crate::{Broker, tunnel};

/// Added to `job_limit` to get the streams' `max_age`, so that no data expires during a job.
const EXPIRY_MARGIN: Duration = Duration::from_secs(60);

/// How many times a job's end is announced. A worker that misses every announcement ignores other
/// jobs until its `stall_limit` elapses.
const END_ANNOUNCEMENT_COUNT: usize = 15;

struct CoordinatorTransport<'a> {
    lease: JobLease<'a>,
    streams: JobStreams<'a>,
    tasks: PullConsumer,
    events: PullConsumer,
    /// The number of workers in the contract.
    worker_count: usize,
    state: Mutex<WorkerDiscovery>,
}

#[derive(Default)]
struct WorkerDiscovery {
    /// Announces the job to workers periodically, once the first stage is dispatched.
    announcer: JoinSet<()>,
    /// The coordinator's card pulls no task before this time or before all workers join, since it
    /// cannot authorize a worker while it runs a task.
    join_deadline: Option<Instant>,
    joined_workers: BTreeSet<String>,
}

/// Dropping this announces the job's end to the workers, and deletes its JetStream streams.
struct JobLease<'a> {
    broker: &'a Broker,
    namespace: JobNamespace,
}

impl ClusterProvider for Broker {
    fn open_cluster(
        &self,
        worker_count: usize,
        job_limit: Duration,
    ) -> Result<Box<dyn ClusterTransport + '_>, Error> {
        let lifetime = job_limit.saturating_add(EXPIRY_MARGIN);
        let jetstream = &self.jetstream;
        self.check_server_capabilities().map_err(|error| Error::Cluster(error.to_string()))?;
        let namespace = JobNamespace::new(lifetime)?;
        let lease = JobLease { broker: self, namespace };
        let streams = JobStreams::new(self, namespace)?;
        let (tasks, events) =
            lease.retry_until_timeout("create the job's JetStream streams", async || {
                namespace.create_streams(jetstream, lifetime, self.get_request_timeout()).await?;
                let tasks = namespace.get_consumer(jetstream, WorkQueue::Tasks).await?;
                Ok((tasks, namespace.get_consumer(jetstream, WorkQueue::Events).await?))
            })?;
        self.runtime.spawn(job_namespace::delete_expired_streams(jetstream.clone()));
        Ok(Box::new(CoordinatorTransport {
            lease,
            streams,
            tasks,
            events,
            worker_count,
            state: Mutex::default(),
        }))
    }
}

impl JobLease<'_> {
    fn retry_until_timeout<T>(
        &self,
        operation: &str,
        request: impl AsyncFn() -> Result<T, async_nats::Error>,
    ) -> Result<T, Error> {
        self.broker.retry_until_timeout(operation, || false, request)
    }

    fn log_line(&self, line: String) {
        self.broker.log_line(format!("{}: {line}", self.namespace));
    }
}

async fn announce_job(client: &async_nats::Client, namespace: JobNamespace, is_finished: bool) {
    let announcement = message::encode(&JobAnnouncement { namespace, is_finished });
    client.publish(namespace.get_subject("call"), announcement.into()).await.ok();
}

impl Drop for JobLease<'_> {
    fn drop(&mut self) {
        let namespace = self.namespace;
        let client = self.broker.client.clone();
        let jetstream = self.broker.jetstream.clone();
        let log = self.broker.log.clone();
        // Parties do not wait for this, since the broker may be down.
        self.broker.runtime.spawn(async move {
            announce_job(&client, namespace, true).await;
            if namespace.delete_streams(jetstream).await {
                log.write_line(format!("{namespace}: deleted from the broker"));
            }
            for _ in 0..END_ANNOUNCEMENT_COUNT {
                announce_job(&client, namespace, true).await;
                sleep(RETRY_INTERVAL).await;
            }
        });
    }
}

impl Drop for CoordinatorTransport<'_> {
    /// Stops the announcer before `lease` is dropped, so that the last announcement is the job's
    /// end.
    fn drop(&mut self) {
        self.lease.broker.runtime.block_on(self.state.get_mut().announcer.shutdown());
    }
}

impl CoordinatorTransport<'_> {
    /// Acknowledges immediately: if this host crashes the job fails, so no redelivery is needed.
    fn pull_and_acknowledge(
        &self,
        queue: &PullConsumer,
        timeout: Duration,
    ) -> Result<Option<Message>, Error> {
        let pulled = self.lease.retry_until_timeout("deliver a task or a report", async || {
            job_namespace::pull_message(queue, timeout).await
        })?;
        if let Some(message) = &pulled {
            // A lost acknowledgement causes a redelivery, which the card tolerates.
            self.lease.broker.try_request(message.ack()).ok();
        }
        Ok(pulled)
    }

    fn connect_to_idle_worker(&self) -> Option<Arc<Party>> {
        let JobLease { broker, namespace } = self.lease;
        let timeout = broker.get_request_timeout();
        broker.try_request(tunnel::connect_to_worker(&broker.client, namespace, timeout)).ok()
    }

    fn is_waiting_for_workers(&self, state: &mut WorkerDiscovery) -> bool {
        let joined_count = state.joined_workers.len();
        let worker_count = self.worker_count;
        let expired = state
            .join_deadline
            .take_if(|deadline| joined_count == worker_count || *deadline < Instant::now());
        if expired.is_some() && joined_count < worker_count {
            self.lease.log_line(format!(
                "{joined_count} of the contract's {worker_count} workers have joined; the job continues, and is \
                 slower until `host work` runs for the others"
            ));
        }
        state.join_deadline.is_some()
    }

    fn handle_worker_event(
        &self,
        WorkerEvent { worker, kind }: WorkerEvent,
        state: &mut WorkerDiscovery,
    ) -> Option<ClusterTransportEvent> {
        let worker = sanitize_for_log(worker);
        match kind {
            WorkerEventKind::Joined => {
                self.lease.log_line(format!("worker {worker} has joined"));
                if state.joined_workers.len() < self.worker_count {
                    state.joined_workers.insert(worker);
                }
            }
            WorkerEventKind::Failed(task, reason) => self.lease.log_line(format!(
                "worker {worker} failed at {}: {}",
                describe_task(task),
                sanitize_for_log(reason)
            )),
            WorkerEventKind::Done(task, report) => {
                self.lease.log_line(format!("worker {worker} did {}", describe_task(task)));
                return Some(ClusterTransportEvent::Report(report));
            }
        }
        None
    }
}

impl ClusterTransport for CoordinatorTransport<'_> {
    fn open_stream(&self, name: &str, is_new: bool) -> Result<&Path, Error> {
        self.streams.open_stream(name, is_new, || false)
    }

    fn dispatch_stage(&self, stage: u32, partition_count: u16) -> Result<(), Error> {
        let JobLease { broker, namespace } = &self.lease;
        let mut state = self.state.lock();
        self.streams.upload_new_streams(|| false)?;
        for partition in 0..partition_count {
            let task = StageTask { stage, partition };
            self.lease.retry_until_timeout("queue a task", async || {
                namespace.publish_to_queue(&broker.jetstream, WorkQueue::Tasks, &task).await
            })?;
        }
        if state.announcer.is_empty() {
            let client = broker.client.clone();
            let namespace = *namespace;
            let announcer = async move {
                loop {
                    announce_job(&client, namespace, false).await;
                    sleep(RETRY_INTERVAL).await;
                }
            };
            state.announcer.spawn_on(announcer, broker.runtime.handle());
            state.join_deadline = Some(Instant::now() + broker.get_request_timeout());
        }
        Ok(())
    }

    fn send_report(&self, _: &[u8]) -> Result<(), Error> {
        Err(Error::Malformed)
    }

    fn wait_for_event(&self, timeout: Duration) -> Result<Option<ClusterTransportEvent>, Error> {
        let JobLease { broker, namespace } = &self.lease;
        let state = &mut *self.state.lock();
        if let Some(connection) = self.connect_to_idle_worker() {
            return Ok(Some(ClusterTransportEvent::CardConnected(connection)));
        }
        if !self.is_waiting_for_workers(state)
            && let Some(message) = self.pull_and_acknowledge(&self.tasks, Duration::ZERO)?
        {
            let task = job_namespace::decode_message(&message)?;
            self.lease.log_line(describe_delivery(task, &message));
            return Ok(Some(ClusterTransportEvent::Task(task)));
        }
        if let Some(message) = self.pull_and_acknowledge(&self.events, timeout)? {
            return Ok(self.handle_worker_event(job_namespace::decode_message(&message)?, state));
        }
        // A worker queues its report before it acknowledges the task, so both queues are empty only
        // if the broker has lost a message.
        let is_idle = async || namespace.is_idle(&broker.jetstream).await;
        if self.lease.retry_until_timeout("find the job", is_idle)? {
            return Err(Error::Cluster("the broker has lost a task or its report".into()));
        }
        Ok(None)
    }
}
