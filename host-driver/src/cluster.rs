//! The transport for streams, tasks and reports between the cards of one job.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use strongroom_protocol::cluster::StageTask;

use crate::{Error, Party};

/// One card's connection to the others. It is untrusted, like the rest of the host: a task may run
/// twice, and a report may be duplicated or delayed.
pub trait ClusterTransport: Sync {
    /// Returns the directory that contains stream `name`, or in which to create it if `is_new`. A
    /// new stream is complete by the next `dispatch_stage` or `send_report`.
    fn open_stream(&self, name: &str, is_new: bool) -> Result<&Path, Error>;

    /// Queues one task for each partition of `stage`, for this card or for others.
    fn dispatch_stage(&self, stage: u32, partition_count: u16) -> Result<(), Error>;

    /// Completes this card's current task with its `sealed` report.
    fn send_report(&self, sealed: &[u8]) -> Result<(), Error>;

    /// Returns `None` if `timeout` elapses without an event for this card.
    fn wait_for_event(&self, timeout: Duration) -> Result<Option<ClusterTransportEvent>, Error>;
}

pub enum ClusterTransportEvent {
    /// One end of a connection between a worker and the coordinator. It is a worker's first event.
    CardConnected(Arc<Party>),
    Task(StageTask),
    Report(Vec<u8>),
    /// There are no more tasks.
    Shutdown,
}
