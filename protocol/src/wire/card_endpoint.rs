//! The card's side of the link protocol, independent of the transport.

use super::FrameHeader;
use crate::cluster::StreamName;
use crate::digest::Hash;
use crate::link::{BODY_BYTES, Channel, ClusterEvent, HostInterface, JobError, LinkError, SpillId};
use crate::model_persistence::ModelId;

/// Transfers complete frames in order, and blocks while the peer's buffer is full.
///
/// [`LinkError::Stopped`] from either method means that the link is permanently closed.
pub trait FrameTransport {
    /// Sends a frame. `body` has the header's length, and the transport pads it.
    fn send(&mut self, header: FrameHeader, body: &[u8]) -> Result<(), LinkError>;

    /// Receives a frame, and copies as much of its unpadded body as fits into `body`.
    fn receive(&mut self, body: &mut [u8]) -> Result<FrameHeader, LinkError>;
}

/// Implements [`HostInterface`] over a [`FrameTransport`]. After an error, every call returns that
/// error until `finish`.
///
/// A call that violates a precondition of `HostInterface` panics, since it would otherwise
/// deadlock.
pub struct CardEndpoint<T> {
    transport: T,
    outstanding_count: u64,
    failure: Option<LinkError>,
}

impl<T: FrameTransport> CardEndpoint<T> {
    pub fn new(transport: T) -> Self {
        Self { transport, outstanding_count: 0, failure: None }
    }

    fn send_request(&mut self, header: FrameHeader, body: &[u8]) -> Result<(), LinkError> {
        assert!(body.len() <= BODY_BYTES, "the body exceeds BODY_BYTES");
        self.check_failure()?;
        self.transport.send(header, body).map_err(|error| self.record_failure(error))
    }

    fn receive_reply(&mut self, body: &mut [u8]) -> Result<FrameHeader, LinkError> {
        match self.transport.receive(body) {
            Ok(FrameHeader::Stopped) => Err(self.record_failure(LinkError::Stopped)),
            Ok(header) => Ok(header),
            Err(error) => Err(self.record_failure(error)),
        }
    }

    /// Makes a request, and waits for its reply.
    fn call(&mut self, header: FrameHeader, body: &mut [u8]) -> Result<FrameHeader, LinkError> {
        self.check_failure()?;
        assert!(self.outstanding_count == 0, "responses are outstanding");
        self.send_request(header, &[])?;
        self.receive_reply(body)
    }

    fn check_failure(&self) -> Result<(), LinkError> {
        self.failure.map_or(Ok(()), Err)
    }

    fn record_failure(&mut self, error: LinkError) -> LinkError {
        *self.failure.insert(error)
    }
}

impl<T: FrameTransport> HostInterface for CardEndpoint<T> {
    fn accept(&mut self) -> Result<Channel, LinkError> {
        match self.call(FrameHeader::Accept, &mut [])? {
            FrameHeader::Accepted { channel } => Ok(channel),
            _ => Err(self.record_failure(LinkError::Malformed)),
        }
    }

    fn send(&mut self, channel: Channel, tls: &[u8]) -> Result<(), LinkError> {
        self.send_request(FrameHeader::Send { channel, length: tls.len() }, tls)
    }

    fn request_records(&mut self, channel: Channel, count: u32) -> Result<(), LinkError> {
        self.outstanding_count += u64::from(count);
        self.send_request(FrameHeader::RequestRecords { channel, count }, &[])
    }

    fn store_page(&mut self, spill: SpillId, page: u32, sealed: &[u8]) -> Result<(), LinkError> {
        self.send_request(FrameHeader::Store { spill, page, length: sealed.len() }, sealed)
    }

    fn request_pages(&mut self, spill: SpillId, first: u32, count: u32) -> Result<(), LinkError> {
        self.outstanding_count += u64::from(count);
        self.send_request(FrameHeader::RequestPages { spill, first, count }, &[])
    }

    fn discard_spill(&mut self, spill: SpillId) -> Result<(), LinkError> {
        self.send_request(FrameHeader::Discard { spill }, &[])
    }

    fn announce_contract(&mut self, contract: &Hash) -> Result<(), LinkError> {
        self.send_request(FrameHeader::Announce { length: contract.len() }, contract)
    }

    fn retain_spill(&mut self, spill: SpillId) -> Result<(), LinkError> {
        self.send_request(FrameHeader::RetainSpill { spill }, &[])
    }

    fn bind_model(
        &mut self,
        spill: SpillId,
        model: &ModelId,
        is_new: bool,
    ) -> Result<(), LinkError> {
        self.send_request(FrameHeader::BindModel { spill, is_new, length: model.len() }, model)
    }

    fn append_log(&mut self, entry: &[u8]) -> Result<(), LinkError> {
        self.send_request(FrameHeader::Log { length: entry.len() }, entry)
    }

    fn sync(&mut self) -> Result<(), LinkError> {
        match self.call(FrameHeader::Sync, &mut [])? {
            FrameHeader::Synced => Ok(()),
            _ => Err(self.record_failure(LinkError::Malformed)),
        }
    }

    fn load_receipt(&mut self, run: u32) -> Result<(), LinkError> {
        self.outstanding_count += 1;
        self.send_request(FrameHeader::LoadReceipt { run }, &[])
    }

    fn bind_stream(
        &mut self,
        spill: SpillId,
        stream: &StreamName,
        is_new: bool,
    ) -> Result<(), LinkError> {
        self.send_request(FrameHeader::BindStream { spill, is_new, length: stream.len() }, stream)
    }

    fn store_party_records(
        &mut self,
        channel: Channel,
        spill: SpillId,
        count: u32,
    ) -> Result<(), LinkError> {
        self.send_request(FrameHeader::StorePartyRecords { channel, spill, count }, &[])
    }

    fn dispatch_stage(&mut self, stage: u32, partition_count: u16) -> Result<(), LinkError> {
        self.send_request(FrameHeader::DispatchStage { stage, partition_count }, &[])
    }

    fn send_report(&mut self, sealed: &[u8]) -> Result<(), LinkError> {
        self.send_request(FrameHeader::Report { length: sealed.len() }, sealed)
    }

    fn wait_for_event(&mut self, body: &mut [u8]) -> Result<ClusterEvent, LinkError> {
        match self.call(FrameHeader::WaitForEvent, &mut body[..BODY_BYTES])? {
            FrameHeader::Accepted { channel: Channel::CARD } => Ok(ClusterEvent::WorkerConnected),
            FrameHeader::Assigned(task) => Ok(ClusterEvent::Task(task)),
            FrameHeader::Response { length } => Ok(ClusterEvent::Report(length)),
            FrameHeader::Shutdown => Ok(ClusterEvent::Shutdown),
            _ => Err(self.record_failure(LinkError::Malformed)),
        }
    }

    fn read_response(&mut self, body: &mut [u8]) -> Result<usize, LinkError> {
        self.check_failure()?;
        assert!(self.outstanding_count > 0, "no response is outstanding");
        self.outstanding_count -= 1;
        match self.receive_reply(&mut body[..BODY_BYTES])? {
            FrameHeader::Response { length } => Ok(length),
            _ => Err(self.record_failure(LinkError::Malformed)),
        }
    }

    fn finish(&mut self, outcome: Result<(), JobError>) {
        self.outstanding_count = 0;
        self.failure = None;
        if self.transport.send(FrameHeader::Finish { outcome }, &[]).is_ok() {
            while !matches!(
                self.transport.receive(&mut []),
                Ok(FrameHeader::Closed) | Err(LinkError::Stopped)
            ) {}
        }
    }
}
