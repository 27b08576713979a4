//! The card's TLS sessions and sealed page I/O. Invariant: rows reach the host only inside TLS
//! records or sealed pages.

use alloc::boxed::Box;
use alloc::vec::Vec;
use serde::de::DeserializeOwned;
use strongroom_crypto::seal::{PageKey, SEALED_BYTES};
use strongroom_crypto::tls::{self, RecordTransport, TlsServer, TlsSession};
use strongroom_protocol::link::{
    BODY_BYTES, Channel, HostInterface, JobError, PAGE_BYTES, SpillId,
};
use strongroom_protocol::message::{self, CardMessage, Page, SessionHello};

/// An index into [`SessionManager::sessions`].
#[derive(Clone, Copy, PartialEq)]
pub struct SessionId(usize);

/// A peer that has proved possession of `key` in a TLS handshake, and its first message.
pub struct AuthenticatedPeer {
    pub session_id: SessionId,
    pub key: Vec<u8>,
    pub hello: SessionHello,
}

/// Aligned, because the cipher is fastest on aligned words.
#[repr(align(8))]
struct AlignedBody([u8; BODY_BYTES]);

pub struct SessionManager<'a> {
    pub host: &'a mut dyn HostInterface,
    sessions: Vec<(Channel, TlsSession)>,
    buffer: Box<AlignedBody>,
    /// The session that is receiving output pages. It gets no error message, which it would misread
    /// as a page.
    pub releasing_session: Option<SessionId>,
}

/// The TLS record transport on one channel. Unless `is_prefetched`, each record is requested from
/// the host when it is needed.
pub struct ChannelTransport<'a> {
    host: &'a mut dyn HostInterface,
    channel: Channel,
    is_prefetched: bool,
}

impl RecordTransport for ChannelTransport<'_> {
    type Error = JobError;

    fn send(&mut self, bytes: &[u8]) -> Result<(), JobError> {
        Ok(self.host.send(self.channel, bytes)?)
    }

    fn receive(&mut self, record: &mut [u8]) -> Result<usize, JobError> {
        if !self.is_prefetched {
            self.host.request_records(self.channel, 1)?;
        }
        let length = self.host.read_response(record)?;
        if length == 0 {
            return Err(JobError::PartyDisconnected);
        }
        Ok(length)
    }
}

pub fn to_job_error(error: tls::TlsSessionError<JobError>) -> JobError {
    match error {
        tls::TlsSessionError::Transport(error) => error,
        tls::TlsSessionError::Tls(_) => JobError::Tls,
    }
}

impl AlignedBody {
    fn as_sealed_page(&mut self) -> &mut [u8; SEALED_BYTES] {
        self.0.first_chunk_mut().expect("a body holds a sealed page")
    }
}

impl<'a> SessionManager<'a> {
    pub fn new(host: &'a mut dyn HostInterface) -> SessionManager<'a> {
        SessionManager {
            host,
            sessions: Vec::new(),
            buffer: Box::new(AlignedBody([0; BODY_BYTES])),
            releasing_session: None,
        }
    }

    fn get_session(
        &mut self,
        session_id: SessionId,
        is_prefetched: bool,
    ) -> (&mut TlsSession, ChannelTransport<'_>) {
        let (channel, session) = &mut self.sessions[session_id.0];
        (session, ChannelTransport { host: self.host, channel: *channel, is_prefetched })
    }

    /// Performs the TLS handshake and reads the peer's hello. Returns `None` for an anonymous
    /// client, which receives only the card's certificates.
    pub fn accept_session(
        &mut self,
        channel: Channel,
        server: &TlsServer,
    ) -> Result<Option<AuthenticatedPeer>, JobError> {
        let transport = &mut ChannelTransport { host: self.host, channel, is_prefetched: false };
        let (mut session, key) = server.accept(transport).map_err(to_job_error)?;
        let Some(key) = key else {
            return session.close(transport).map(|()| None).map_err(to_job_error);
        };
        let session_id = SessionId(self.sessions.len());
        self.sessions.push((channel, session));
        Ok(Some(AuthenticatedPeer { session_id, key, hello: self.receive_message(session_id)? }))
    }

    /// Returns the transport to another card.
    pub fn get_card_transport(&mut self) -> ChannelTransport<'_> {
        ChannelTransport { host: self.host, channel: Channel::CARD, is_prefetched: false }
    }

    /// Receives and decodes the session's next message.
    pub fn receive_message<T: DeserializeOwned>(
        &mut self,
        session_id: SessionId,
    ) -> Result<T, JobError> {
        let (session, mut transport) = self.get_session(session_id, false);
        let message =
            message::read(|bytes| session.read_page(&mut transport).map(|page| bytes.extend(page)));
        message.map_err(to_job_error)?.ok_or(JobError::Protocol)
    }

    /// Asks the host to write the session's next `page_count` records to `spill`. This card does
    /// not read them.
    pub fn store_party_records(
        &mut self,
        session_id: SessionId,
        spill: SpillId,
        page_count: u32,
    ) -> Result<(), JobError> {
        Ok(self.host.store_party_records(self.sessions[session_id.0].0, spill, page_count)?)
    }

    pub fn send_page(&mut self, session_id: SessionId, page: &Page) -> Result<(), JobError> {
        let (session, mut transport) = self.get_session(session_id, false);
        session.write_page(&mut transport, page).map_err(to_job_error)
    }

    pub fn send_message(
        &mut self,
        session_id: SessionId,
        request: &CardMessage,
    ) -> Result<(), JobError> {
        message::write(request, |page| self.send_page(session_id, page))
    }

    pub fn request_pages(
        &mut self,
        session_id: SessionId,
        page_count: u32,
    ) -> Result<(), JobError> {
        Ok(self.host.request_records(self.sessions[session_id.0].0, page_count)?)
    }

    /// Returns the next of the pages that [`Self::request_pages`] requested.
    pub fn receive_page(&mut self, session_id: SessionId) -> Result<&Page, JobError> {
        let (session, mut transport) = self.get_session(session_id, true);
        session.read_page(&mut transport).map_err(to_job_error)
    }

    /// Closes a session, and waits for the peer's close notification, which confirms complete
    /// delivery.
    pub fn close_session(&mut self, session_id: SessionId) -> Result<(), JobError> {
        let (session, mut transport) = self.get_session(session_id, false);
        session
            .close(&mut transport)
            .and_then(|()| session.expect_close(&mut transport))
            .map_err(to_job_error)
    }

    pub fn store_page(
        &mut self,
        key: &PageKey,
        spill: SpillId,
        page_index: u32,
        page: &Page,
    ) -> Result<(), JobError> {
        self.store_page_as((key, spill), spill, page_index, page)
    }

    /// Stores `page` in `spill`, but authenticates it as a page of `sealed_as`.
    pub fn store_page_as(
        &mut self,
        (key, sealed_as): (&PageKey, SpillId),
        spill: SpillId,
        page_index: u32,
        page: &Page,
    ) -> Result<(), JobError> {
        let sealed = self.buffer.as_sealed_page();
        sealed[..PAGE_BYTES].copy_from_slice(page);
        key.seal(sealed_as, page_index, sealed);
        Ok(self.host.store_page(spill, page_index, sealed)?)
    }

    /// Returns the next requested page. Fails unless it was sealed under `key` for `spill` and
    /// `page_index`.
    pub fn load_page(
        &mut self,
        key: &PageKey,
        spill: SpillId,
        page_index: u32,
    ) -> Result<&Page, JobError> {
        let is_complete = self.host.read_response(&mut self.buffer.0)? == SEALED_BYTES;
        let is_authentic =
            is_complete && key.open(spill, page_index, self.buffer.as_sealed_page()).is_ok();
        self.buffer.0.first_chunk().filter(|_| is_authentic).ok_or(JobError::Spill)
    }

    /// Returns the host's copy of the receipt of `run`, unverified.
    pub fn load_receipt(&mut self, run: u32) -> Result<&[u8], JobError> {
        self.host.load_receipt(run)?;
        self.read_response()
    }

    /// Returns the host's next response, unverified.
    pub fn read_response(&mut self) -> Result<&[u8], JobError> {
        let length = self.host.read_response(&mut self.buffer.0)?;
        Ok(&self.buffer.0[..length])
    }

    /// Ends the job. An error is sent to every session that is still reachable.
    pub fn finish_job(mut self, outcome: Result<(), JobError>) {
        if let Err(error) = outcome {
            let releasing_session = self.releasing_session;
            for session_id in (0..self.sessions.len())
                .map(SessionId)
                .filter(|&session_id| Some(session_id) != releasing_session)
            {
                // A send error is ignored: the host reports the job's error too.
                let _ = self.send_message(session_id, &CardMessage::Reject(error));
            }
        }
        self.host.finish(outcome);
    }
}
