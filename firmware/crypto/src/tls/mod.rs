//! TLS 1.3 between a party and the card, with no I/O of its own.
//!
//! A party calls [`connect`] and the card calls [`TlsServer::accept`]. rustls runs the handshake
//! and exports the traffic keys, and after that a [`TlsSession`] carries one page in each record.
//! Without a card, two parties call [`connect_to_party`] and [`TlsServer::accept_party`].

mod client;
mod error;
mod handshake;
mod provider;
mod random;
mod record;
mod self_test;
mod server;
mod session;

pub use client::{connect, connect_as_worker, connect_to_party};
pub use error::{TlsError, TlsSessionError};
pub use provider::signing::get_certificate_key;
pub use self_test::self_test;
pub use server::TlsServer;
pub use session::{PAGE_RECORD_BYTES, TlsSession};

/// An untrusted transport for TLS records.
pub trait RecordTransport {
    type Error;

    /// Sends one whole record, of at most [`BODY_BYTES`](strongroom_protocol::link::BODY_BYTES).
    fn send(&mut self, tls: &[u8]) -> Result<(), Self::Error>;

    /// Puts exactly one whole record at the start of `record`, which holds at least
    /// [`BODY_BYTES`](strongroom_protocol::link::BODY_BYTES), and returns its length.
    fn receive(&mut self, record: &mut [u8]) -> Result<usize, Self::Error>;
}
