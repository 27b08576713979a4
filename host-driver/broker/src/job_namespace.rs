//! One job's resources in the broker: its subjects, a JetStream stream for the cards' sealed
//! streams, and two work queues. The subject strings are a wire format.

use std::fmt;
use std::time::{Duration, SystemTime};

use async_nats::jetstream::consumer::{PullConsumer, pull};
use async_nats::jetstream::context::DeleteStreamErrorKind;
use async_nats::jetstream::stream::{self, RetentionPolicy};
use async_nats::jetstream::{Context, ErrorCode, Message};
use futures_util::StreamExt;
use serde::{Deserialize, Serialize};
use strongroom_host_driver::Error;
use strongroom_protocol::cluster::StageTask;
use strongroom_protocol::message;
use tokio::time::sleep;

use crate::connection::RETRY_INTERVAL;

/// The prefix of every subject and stream name. Its digit is the format version.
const PREFIX: &str = "strongroom1";

/// How long a job's empty JetStream streams are retained after its expiry, to allow for clock skew.
const CLOCK_SKEW_ALLOWANCE: Duration = Duration::from_secs(3600);

/// The maximum number of stream names that `delete_expired_streams` examines.
const MAX_STREAMS_PER_SWEEP: usize = 4096;

/// Identifies a job. The fields are integers, so a value from the untrusted broker cannot inject
/// text into a subject or a log.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobNamespace {
    /// The job's expiry, as Unix time.
    expiry_seconds: u64,
    job_id: u32,
}

/// Published periodically while a coordinator accepts workers, and briefly after the job ends.
#[derive(Serialize, Deserialize)]
pub struct JobAnnouncement {
    pub namespace: JobNamespace,
    pub is_finished: bool,
}

#[derive(Clone, Copy)]
pub enum WorkQueue {
    Tasks,
    Events,
}

/// A message from a worker's host to the coordinator's. Only a sealed report reaches the card.
#[derive(Serialize, Deserialize)]
pub struct WorkerEvent {
    pub worker: String,
    pub kind: WorkerEventKind,
}

#[derive(Serialize, Deserialize)]
pub enum WorkerEventKind {
    Joined,
    Done(StageTask, Vec<u8>),
    Failed(StageTask, String),
}

impl fmt::Display for JobNamespace {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "job {:08x}", self.job_id)
    }
}

impl WorkQueue {
    fn get_name(self) -> &'static str {
        match self {
            WorkQueue::Tasks => "tasks",
            WorkQueue::Events => "news",
        }
    }
}

fn get_unix_time() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

pub fn generate_random_id() -> Result<u32, Error> {
    getrandom::u32().map_err(|error| Error::Cluster(format!("cannot get a random number: {error}")))
}

/// The subject of every job's [`JobAnnouncement`].
pub fn get_announcement_wildcard() -> String {
    format!("{PREFIX}.*.call")
}

impl JobNamespace {
    pub fn new(lifetime: Duration) -> Result<JobNamespace, Error> {
        Ok(JobNamespace {
            expiry_seconds: get_unix_time().saturating_add(lifetime).as_secs(),
            job_id: generate_random_id()?,
        })
    }

    pub fn get_subject(self, suffix: &str) -> String {
        format!("{PREFIX}.{}-{:08x}.{suffix}", self.expiry_seconds, self.job_id)
    }

    /// Returns the name of the JetStream stream that stores the subjects under `kind`.
    pub fn get_stream_name(self, kind: &str) -> String {
        self.get_subject(kind).replace('.', "_")
    }

    /// Creates the job's streams and consumers. A task is redelivered if `ack_wait` elapses without
    /// an acknowledgement or a progress message.
    pub async fn create_streams(
        self,
        jetstream: &Context,
        lifetime: Duration,
        ack_wait: Duration,
    ) -> Result<(), async_nats::Error> {
        let config = |kind| stream::Config {
            name: self.get_stream_name(kind),
            subjects: vec![self.get_subject(&format!("{kind}.>"))],
            max_age: lifetime,
            ..Default::default()
        };
        jetstream.create_stream(stream::Config { allow_direct: true, ..config("streams") }).await?;
        let queues = stream::Config { retention: RetentionPolicy::WorkQueue, ..config("queues") };
        let queues = jetstream.create_stream(queues).await?;
        for queue in [WorkQueue::Tasks, WorkQueue::Events] {
            let config = pull::Config {
                durable_name: Some(queue.get_name().into()),
                filter_subject: self.get_queue_subject(queue),
                ack_wait,
                ..Default::default()
            };
            queues.get_or_create_consumer(queue.get_name(), config).await?;
        }
        Ok(())
    }

    fn get_queue_subject(self, queue: WorkQueue) -> String {
        self.get_subject(&format!("queues.{}", queue.get_name()))
    }

    pub async fn get_consumer(
        self,
        jetstream: &Context,
        queue: WorkQueue,
    ) -> Result<PullConsumer, async_nats::Error> {
        Ok(jetstream
            .get_consumer_from_stream(queue.get_name(), self.get_stream_name("queues"))
            .await?)
    }

    /// Returns once the broker has stored `value`.
    pub async fn publish_to_queue(
        self,
        jetstream: &Context,
        queue: WorkQueue,
        value: &impl Serialize,
    ) -> Result<(), async_nats::Error> {
        jetstream
            .publish(self.get_queue_subject(queue), message::encode(value).into())
            .await?
            .await?;
        Ok(())
    }

    /// Whether every task and event has been acknowledged.
    pub async fn is_idle(self, jetstream: &Context) -> Result<bool, async_nats::Error> {
        let queues = jetstream.get_stream(self.get_stream_name("queues")).await?;
        Ok(queues.cached_info().state.messages == 0)
    }

    /// Deletes the job's streams. Retries until `expiry_seconds`, and returns whether it succeeded.
    pub async fn delete_streams(self, jetstream: Context) -> bool {
        for stream_name in ["streams", "queues"].map(|kind| self.get_stream_name(kind)) {
            while let Err(error) = jetstream.delete_stream(&stream_name).await {
                let is_not_found = matches!(error.kind(), DeleteStreamErrorKind::JetStream(error)
                    if error.error_code() == ErrorCode::STREAM_NOT_FOUND);
                if is_not_found {
                    break;
                } else if get_unix_time().as_secs() > self.expiry_seconds {
                    return false;
                }
                sleep(5 * RETRY_INTERVAL).await;
            }
        }
        true
    }
}

/// Deletes the streams that crashed coordinators left behind. `max_age` only empties them.
pub async fn delete_expired_streams(jetstream: Context) {
    let mut names = jetstream.stream_names().take(MAX_STREAMS_PER_SWEEP);
    while let Some(Ok(name)) = names.next().await {
        if has_expired(&name, get_unix_time()) {
            jetstream.delete_stream(name).await.ok();
        }
    }
}

fn has_expired(stream_name: &str, now: Duration) -> bool {
    let expires =
        || stream_name.strip_prefix(PREFIX)?.strip_prefix('_')?.split_once('-')?.0.parse().ok();
    expires().is_some_and(|expires| {
        Duration::from_secs(expires) < now.saturating_sub(CLOCK_SKEW_ALLOWANCE)
    })
}

/// Returns the next message of `queue`, or `None` if `timeout` elapses first.
pub async fn pull_message(
    queue: &PullConsumer,
    timeout: Duration,
) -> Result<Option<Message>, async_nats::Error> {
    let mut batch = match timeout {
        Duration::ZERO => queue.fetch().max_messages(1).messages().await?,
        _ => queue.batch().max_messages(1).expires(timeout).messages().await?,
    };
    batch.next().await.transpose()
}

pub fn decode_message<T: serde::de::DeserializeOwned>(message: &Message) -> Result<T, Error> {
    message::decode(&message.payload)
        .ok_or_else(|| Error::Cluster("the broker sent a malformed message".into()))
}

pub fn describe_task(task: StageTask) -> String {
    format!("stage {}, part {}", task.stage, task.partition)
}

/// Formats the log line for a task that is assigned to this host's card.
pub fn describe_delivery(task: StageTask, message: &Message) -> String {
    match message.info().map_or(1, |info| info.delivered) {
        1 => format!("took {}", describe_task(task)),
        delivery => format!("took {}, redelivered (delivery {delivery})", describe_task(task)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_strongroom_streams_expire_and_only_after_the_clock_skew_allowance() {
        let stream_name =
            JobNamespace { expiry_seconds: 1000, job_id: 7 }.get_stream_name("streams");
        let within_allowance = Duration::from_secs(1000) + CLOCK_SKEW_ALLOWANCE;
        let past_allowance = Duration::from_secs(1001) + CLOCK_SKEW_ALLOWANCE;
        assert!(has_expired(&stream_name, past_allowance));
        assert!(!has_expired(&stream_name, within_allowance));
        for other in ["orders_1000-7", "strongroom10_1000-7_streams", "strongroom1_x-7", ""] {
            assert!(!has_expired(other, past_allowance), "{other}");
        }
    }
}
