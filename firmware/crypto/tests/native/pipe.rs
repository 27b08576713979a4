//! A party and a card on two threads, with a host between them that a test can corrupt.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread;

use strongroom_crypto::identity::Identity;
use strongroom_crypto::keys::PartyKey;
use strongroom_crypto::tls::{self, RecordTransport, TlsServer, TlsSession, TlsSessionError};
use strongroom_protocol::attestation::Attestation;
use strongroom_protocol::link::BODY_BYTES;

pub type RecordBytes = Vec<u8>;

/// Maps a record's index and bytes to the records that the host delivers instead.
pub type RecordInterceptor = Box<dyn FnMut(usize, RecordBytes) -> Vec<RecordBytes> + Send>;

#[derive(Debug, PartialEq)]
pub struct Disconnected;

pub struct PipeEndpoint {
    sender: Sender<RecordBytes>,
    receiver: Receiver<RecordBytes>,
    pub intercept: RecordInterceptor,
    pub sent: Vec<RecordBytes>,
    pub received: usize,
}

pub fn make_pipe() -> (PipeEndpoint, PipeEndpoint) {
    let (a_to, b_from) = channel();
    let (b_to, a_from) = channel();
    let passthrough = || Box::new(|_, record| vec![record]);
    let end = |sender, receiver| PipeEndpoint {
        sender,
        receiver,
        intercept: passthrough(),
        sent: Vec::new(),
        received: 0,
    };
    (end(a_to, a_from), end(b_to, b_from))
}

impl PipeEndpoint {
    pub fn disconnect(&mut self) {
        self.sender = channel().0;
    }
}

impl RecordTransport for PipeEndpoint {
    type Error = Disconnected;

    fn send(&mut self, tls: &[u8]) -> Result<(), Disconnected> {
        assert!(tls.len() <= BODY_BYTES);
        let delivered = (self.intercept)(self.sent.len(), tls.to_vec());
        self.sent.push(tls.to_vec());
        delivered
            .into_iter()
            .try_for_each(|record| self.sender.send(record).map_err(|_| Disconnected))
    }

    fn receive(&mut self, buffer: &mut [u8]) -> Result<usize, Disconnected> {
        assert!(buffer.len() >= BODY_BYTES);
        let record = self.receiver.recv().map_err(|_| Disconnected)?;
        buffer[..record.len()].copy_from_slice(&record);
        self.received += 1;
        Ok(record.len())
    }
}

pub fn make_card() -> Identity {
    Identity::derive(&[1; 32], &[2; 32])
}

pub fn make_party() -> PartyKey {
    PartyKey::from_seed(&[3; 32])
}

pub type PeerKey = Option<Vec<u8>>;

pub struct HandshakeOutcome {
    pub party: Result<TlsSession, TlsSessionError<Disconnected>>,
    pub card: Result<(TlsSession, PeerKey), TlsSessionError<Disconnected>>,
}

/// Runs both sides of a handshake. A side that fails disconnects.
pub fn run_handshake(
    ends: &mut (PipeEndpoint, PipeEndpoint),
    card: &Identity,
    expected: &Attestation,
) -> HandshakeOutcome {
    let (party_end, card_end) = ends;
    thread::scope(|scope| {
        let card = scope.spawn(|| {
            TlsServer::new(card, &[4; 32]).accept(card_end).inspect_err(|_| card_end.disconnect())
        });
        let party = tls::connect(party_end, &make_party(), expected, &[5; 32])
            .inspect_err(|_| party_end.disconnect());
        HandshakeOutcome { party, card: card.join().unwrap() }
    })
}

/// The party's and the card's side of a fresh session.
pub fn establish_sessions() -> [(TlsSession, PipeEndpoint); 2] {
    let mut ends = make_pipe();
    let outcome = run_handshake(&mut ends, &make_card(), &make_card().attestation());
    [(outcome.party.unwrap(), ends.0), (outcome.card.unwrap().0, ends.1)]
}

/// Records over a socket, without the heap.
pub struct SocketTransport(pub UnixStream);

impl RecordTransport for SocketTransport {
    type Error = io::Error;

    fn send(&mut self, tls: &[u8]) -> io::Result<()> {
        self.0.write_all(tls)
    }

    fn receive(&mut self, record: &mut [u8]) -> io::Result<usize> {
        self.0.read_exact(&mut record[..5])?;
        let length = 5 + usize::from(u16::from_be_bytes([record[3], record[4]]));
        self.0.read_exact(&mut record[5..length])?;
        Ok(length)
    }
}
