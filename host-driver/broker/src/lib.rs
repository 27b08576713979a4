//! Carries one job between cards on several machines, over NATS JetStream.
//!
//! The broker is untrusted, like the hosts. It stores sealed streams (`streams`), queues tasks and
//! reports (`job_namespace`), and relays the TLS session in which a worker receives the job's key
//! (`tunnel`). JetStream assigns tasks to cards, and redelivers them.
//!
//! A [`Broker`] is the coordinator's [`ClusterProvider`](strongroom_host_driver::ClusterProvider),
//! and [`Broker::run_worker`] runs a worker's host. Both block, so callers need no async runtime.

#![forbid(unsafe_code)]

mod connection;
mod coordinator;
mod job_namespace;
mod settings;
mod streams;
mod tunnel;
mod worker;

pub use connection::Broker;
pub use settings::{BrokerConnectError, BrokerSettings};
