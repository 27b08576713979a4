//! The transport between parties, and message framing over it.

use crate::ring::{self, Ring};
use crate::{Circle, Error};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::io;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};

/// A longer payload is split into messages of this size.
const MAX_MESSAGE_BYTES: usize = 1 << 20;

/// One party's channels to each other party. They must be confidential, authenticated and ordered.
pub trait Lines {
    fn party(&self) -> u16;

    fn parties(&self) -> u16;

    /// May block until `to` receives, so two parties must never send to each other at the same
    /// time.
    fn send(&mut self, to: u16, message: &[u8]) -> io::Result<()>;

    fn receive(&mut self, from: u16) -> io::Result<Vec<u8>>;
}

/// Returns one transport for each party, for tests and benchmarks. The channels are unbuffered, so
/// a protocol that could deadlock on full buffers always deadlocks here.
pub fn in_process(parties: u16) -> Vec<Box<dyn Lines + Send>> {
    let mut endpoints: Vec<_> = (0..parties)
        .map(|party| InProcessTransport { party, senders: vec![], receivers: vec![] })
        .collect();
    for from in 0..endpoints.len() {
        for to in 0..endpoints.len() {
            let (sender, receiver) = sync_channel(0);
            endpoints[from].senders.push(sender);
            endpoints[to].receivers.push(receiver);
        }
    }
    endpoints.into_iter().map(|endpoint| Box::new(endpoint) as _).collect()
}

struct InProcessTransport {
    party: u16,
    senders: Vec<SyncSender<Vec<u8>>>,
    receivers: Vec<Receiver<Vec<u8>>>,
}

impl Lines for InProcessTransport {
    fn party(&self) -> u16 {
        self.party
    }

    fn parties(&self) -> u16 {
        self.senders.len() as u16
    }

    fn send(&mut self, to: u16, message: &[u8]) -> io::Result<()> {
        self.senders[usize::from(to)]
            .send(message.into())
            .map_err(|_| io::ErrorKind::BrokenPipe.into())
    }

    fn receive(&mut self, from: u16) -> io::Result<Vec<u8>> {
        self.receivers[usize::from(from)].recv().map_err(|_| io::ErrorKind::UnexpectedEof.into())
    }
}

impl Circle<'_> {
    /// Sends `value`, unmasked, from party `from` to the parties `to`. Returns it at `from` and at
    /// `to`, and `None` elsewhere. Only `from` passes `Some`.
    pub fn send_value<T: Serialize + DeserializeOwned>(
        &mut self,
        from: u16,
        to: &[u16],
        value: Option<T>,
    ) -> Result<Option<T>, Error> {
        self.normalize_parties(&[from])?;
        let to = self.normalize_parties(to)?;
        if self.party() == from {
            let value = value.ok_or(Error::Call("the sending party passed no value"))?;
            let bytes = postcard::to_allocvec(&value)
                .map_err(|_| Error::Call("the value cannot be serialised"))?;
            for party in to.into_iter().filter(|&party| party != from) {
                self.send_words(party, &[bytes.len() as u64])?;
                self.send(party, &bytes)?;
            }
            return Ok(Some(value));
        }
        if !to.contains(&self.party()) {
            return Ok(None);
        }
        let length = self.receive_words::<u64>(from, 1)?[0];
        let length = length.try_into().map_err(|_| Error::Protocol(from))?;
        match postcard::take_from_bytes(&self.receive(from, length)?) {
            Ok((value, [])) => Ok(Some(value)),
            _ => Err(Error::Protocol(from)),
        }
    }

    /// As `send_value`, but only `from` evaluates `value`. This party must be `from` or in `to`.
    pub(crate) fn broadcast_with<T: Serialize + DeserializeOwned>(
        &mut self,
        from: u16,
        to: &[u16],
        value: impl FnOnce() -> T,
    ) -> Result<T, Error> {
        let value = (self.party() == from).then(value);
        Ok(self.send_value(from, to, value)?.expect("`to` includes this party"))
    }

    pub(crate) fn send(&mut self, to: u16, bytes: &[u8]) -> Result<(), Error> {
        Ok(bytes.chunks(MAX_MESSAGE_BYTES).try_for_each(|chunk| self.transport.send(to, chunk))?)
    }

    /// Receives exactly `length` bytes. Allocates as data arrives, because `length` may come from a
    /// peer.
    pub(crate) fn receive(&mut self, from: u16, length: usize) -> Result<Vec<u8>, Error> {
        let mut bytes = vec![];
        while bytes.len() < length {
            let chunk = self.transport.receive(from)?;
            if chunk.len() != MAX_MESSAGE_BYTES.min(length - bytes.len()) {
                return Err(Error::Protocol(from));
            }
            bytes.extend(chunk);
        }
        Ok(bytes)
    }

    pub(crate) fn send_words<W: Ring>(&mut self, to: u16, words: &[W]) -> Result<(), Error> {
        self.send(to, &ring::to_bytes(words))
    }

    pub(crate) fn receive_words<W: Ring>(
        &mut self,
        from: u16,
        count: usize,
    ) -> Result<Vec<W>, Error> {
        let length = count.checked_mul(W::BYTES).ok_or(Error::Protocol(from))?;
        Ok(ring::from_bytes(&self.receive(from, length)?))
    }
}
