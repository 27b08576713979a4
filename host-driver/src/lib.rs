//! The untrusted relay between parties and a card. It holds no keys and sees only ciphertext.
//!
//! [`relay`] serves one job over a [`Link`], for parties that are all connected. A [`Service`]
//! accepts parties' connections from the network, and relays one job at a time. For a job with no
//! card, [`exchange`] forwards the parties' records to one another.
//!
//! Nothing here needs QEMU, or builds the card's images.
//!
//! # A long-running host
//!
//! This is the core of `strongroom host serve`, and reaches the card through the socket of
//! `strongroom card serve`. `covers` looks up the agreement header (`Cover`) of each served
//! contract, for example in your own database. `strongroom_party::Signatures` reads them from
//! signature files.
//!
//! ```no_run
//! use std::collections::BTreeMap;
//! use std::error::Error;
//! use std::net::TcpListener;
//! use std::path::Path;
//! use std::time::Duration;
//! use strongroom_host_driver::{Archive, STALL_LIMIT, Service};
//! use strongroom_protocol::agreement::Cover;
//!
//! fn host(served: Vec<Cover>) -> Result<(), Box<dyn Error>> {
//!     let served: BTreeMap<_, _> = served.into_iter().map(|cover| (cover.id(), cover)).collect();
//!     let service = Service {
//!         card: Some(("card.sock".into(), Archive::open(Path::new("state"))?)),
//!         covers: &|id| served.get(id).cloned(),
//!         stall_limit: STALL_LIMIT,
//!         job_limit: Duration::from_secs(3600),
//!         agency: None,
//!         say: &|line| println!("{line}"),
//!     };
//!     service.serve(&TcpListener::bind("127.0.0.1:7405")?)
//! }
//! ```
//!
//! # One job
//!
//! For a card that you have powered yourself, and parties that speak TLS from their first byte, as
//! `strongroom_party::session::Talk` does on a plain stream. `strongroom_qemu::Enclosure::start`
//! returns the card's `uart` and `window`.
//!
//! ```no_run
//! use std::error::Error;
//! use std::fs::File;
//! use std::net::TcpStream;
//! use std::os::unix::net::UnixStream;
//! use std::path::Path;
//! use strongroom_host_driver::{Archive, Options, Party, link, relay};
//!
//! fn one_job(
//!     (uart, window): (UnixStream, Option<File>),
//!     streams: Vec<TcpStream>,
//! ) -> Result<(), Box<dyn Error>> {
//!     let link = link::open(uart, window)?;
//!     let parties: Vec<_> = streams.into_iter().map(Party::new).collect();
//!     let archive = Archive::open(Path::new("state"))?;
//!     let stats = relay(&*link, &parties, Options { archive: Some(&archive), ..Options::default() })?;
//!     println!("{} bytes went in, and {} came out", stats.bytes_in, stats.bytes_out);
//!     Ok(())
//! }
//! ```

#![deny(unsafe_code, clippy::undocumented_unsafe_blocks)]

mod activity;
mod archive;
pub mod card_socket;
mod cluster;
mod error;
mod job;
pub mod link;
mod local_cluster;
mod mpc_relay;
mod party;
mod relay;
mod responder;
mod service;
mod spill;
mod storage;
mod trace;

pub use activity::Activity;
pub use archive::Archive;
pub use cluster::{ClusterTransport, ClusterTransportEvent};
pub use error::{Error, PartyError};
pub use link::Link;
pub use local_cluster::relay_local_cluster;
pub use mpc_relay::exchange;
pub use party::Party;
pub use relay::{Options, STALL_LIMIT, relay};
pub use service::{ClusterProvider, JobFailure, Service, WorkerHost};
pub use trace::LinkStats;
