//! A TLS session with each of the other parties, under the keys that the contract names.

use crate::multiplexer::{DisconnectReason, PeerTransport};
use crate::{Error, generate_secret};
use std::cmp::Ordering;
use std::io;
use strongroom_crypto::tls::{self, TlsServer, TlsSession};
use strongroom_paillier::Lines;
use strongroom_party::Signer;
use strongroom_party::dial::DialError;
use strongroom_protocol::link::PAGE_BYTES;

pub const MAX_MESSAGE_BYTES: usize = 1 << 30;

/// A message starts on a page boundary with a big-endian length of this size. Its last page is
/// padded with zeros.
const LENGTH_BYTES: usize = 4;

struct PeerSession {
    name: String,
    transport: PeerTransport,
    session: TlsSession,
}

pub struct Mesh {
    party: u16,
    /// Indexed by party. `None` at this party's index.
    peers: Vec<Option<PeerSession>>,
    /// The first typed error, since [`Lines`] can return only an `io::Error`.
    pub failure: Option<Error>,
}

impl Mesh {
    /// In each pair, the party with the lower index is the TLS client. Every party handshakes with
    /// its peers in index order, which rules out deadlock.
    pub fn open(signer: &Signer, transports: Vec<PeerTransport>) -> Result<Mesh, Error> {
        let Signer { key, agreement, party, .. } = signer;
        let server = TlsServer::for_party(key, &generate_secret()?);
        let peer_identities = agreement.terms.party_keys.iter().zip(&agreement.plan.parties);
        let open_session = |((mut transport, peer_index), (public_key, name)): (
            (PeerTransport, u16),
            (&Vec<u8>, &String),
        )| {
            let session = match party.cmp(&peer_index) {
                Ordering::Equal => return Ok(None),
                Ordering::Less => {
                    tls::connect_to_party(&mut transport, key, public_key, &generate_secret()?)
                }
                Ordering::Greater => server.accept_party(&mut transport, public_key),
            };
            Ok(Some(PeerSession {
                session: session.map_err(map_tls_error(name))?,
                name: name.clone(),
                transport,
            }))
        };
        let peers = transports.into_iter().zip(0..).zip(peer_identities).map(open_session);
        Ok(Mesh { party: *party, peers: peers.collect::<Result<_, Error>>()?, failure: None })
    }

    /// Sends `local_message` to every peer, and returns every party's message in index order. All
    /// sends precede all receives, so the message must fit in the flow-control window.
    pub fn all_gather(&mut self, local_message: Vec<u8>) -> Result<Vec<Vec<u8>>, Error> {
        self.peers.iter_mut().flatten().try_for_each(|peer| peer.send(&local_message))?;
        let receive_message = |peer: &mut Option<PeerSession>| {
            peer.as_mut().map_or(Ok(local_message.clone()), PeerSession::receive)
        };
        self.peers.iter_mut().map(receive_message).collect()
    }

    /// Closes every session. Succeeds only if every peer also closes, with no unread data.
    pub fn close(&mut self) -> Result<(), Error> {
        for PeerSession { name, transport, session } in self.peers.iter_mut().flatten() {
            session.close(transport).map_err(map_tls_error(name))?;
        }
        for PeerSession { name, transport, session } in self.peers.iter_mut().flatten() {
            session.expect_close(transport).map_err(map_tls_error(name))?;
        }
        Ok(())
    }

    fn with_peer<T>(
        &mut self,
        peer_index: u16,
        operation: impl FnOnce(&mut PeerSession) -> Result<T, Error>,
    ) -> io::Result<T> {
        let peer = self.peers.get_mut(usize::from(peer_index)).and_then(Option::as_mut);
        let peer =
            peer.ok_or_else(|| io::Error::other(format!("no session with party {peer_index}")))?;
        operation(peer)
            .map_err(|error| io::Error::other(self.failure.get_or_insert(error).to_string()))
    }
}

impl Lines for Mesh {
    fn party(&self) -> u16 {
        self.party
    }

    fn parties(&self) -> u16 {
        self.peers.len() as u16
    }

    fn send(&mut self, to: u16, message: &[u8]) -> io::Result<()> {
        self.with_peer(to, |peer| peer.send(message))
    }

    fn receive(&mut self, from: u16) -> io::Result<Vec<u8>> {
        self.with_peer(from, PeerSession::receive)
    }
}

impl PeerSession {
    fn send(&mut self, message: &[u8]) -> Result<(), Error> {
        if message.len() > MAX_MESSAGE_BYTES {
            return Err(Error::TooLong(message.len()));
        }
        let (head, tail) = message.split_at(message.len().min(PAGE_BYTES - LENGTH_BYTES));
        let first_page = [&(message.len() as u32).to_be_bytes(), head].concat();
        for chunk in [&first_page[..]].into_iter().chain(tail.chunks(PAGE_BYTES)) {
            let mut page = [0; PAGE_BYTES];
            page[..chunk.len()].copy_from_slice(chunk);
            self.session
                .write_page(&mut self.transport, &page)
                .map_err(map_tls_error(&self.name))?;
        }
        Ok(())
    }

    fn receive(&mut self) -> Result<Vec<u8>, Error> {
        let PeerSession { name, transport, session } = self;
        let first_page = session.read_page(transport).map_err(map_tls_error(name))?;
        let (length, head) = first_page
            .split_first_chunk::<LENGTH_BYTES>()
            .expect("PAGE_BYTES exceeds LENGTH_BYTES");
        let length = u32::from_be_bytes(*length) as usize;
        let mut message = head.to_vec();
        if length > MAX_MESSAGE_BYTES {
            return Err(Error::Protocol(name.clone()));
        }
        while message.len() < length {
            message.extend_from_slice(session.read_page(transport).map_err(map_tls_error(name))?);
        }
        message.truncate(length);
        Ok(message)
    }
}

fn map_tls_error(party: &str) -> impl FnOnce(tls::TlsSessionError<DisconnectReason>) -> Error {
    move |error| match error {
        tls::TlsSessionError::Transport(DisconnectReason::Relay) => DialError::HostLeft.into(),
        tls::TlsSessionError::Transport(DisconnectReason::PartyDone) => Error::Left(party.into()),
        tls::TlsSessionError::Tls(error) => Error::Tls { party: party.into(), error },
    }
}
