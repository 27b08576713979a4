//! The thread that responds to the card's requests, in order. It may block on a party or on a full
//! link, while the relay's other thread continues to receive requests.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::{Receiver, select_biased};
use strongroom_protocol::link::{Channel, JobError};
use strongroom_protocol::wire::{FRAME_BYTES, FrameHeader, HEADER_BYTES};
use strongroom_wire::admission::RECORD_HEADER_BYTES;

use crate::job::RelayJob;
use crate::spill::SpillFile;
use crate::{Activity, ClusterTransportEvent, Error, Link};

/// The interval at which a wait for a cluster event checks whether the job has ended.
const CLUSTER_POLL_INTERVAL: Duration = Duration::from_millis(100);

/// A request from the card that the responder must process.
pub enum PendingRequest {
    /// Send this header, without a body.
    Reply(FrameHeader),
    Records(Channel, u32),
    Pages(Arc<SpillFile>, Range<u32>),
    Receipt(Vec<u8>),
    /// This and `DispatchStage` have no response, but must run after earlier `Records` requests.
    StorePartyRecords(Channel, Arc<SpillFile>, u32),
    DispatchStage {
        stage: u32,
        partition_count: u16,
    },
    WaitForEvent,
}

pub struct Responder<'a> {
    pub link: &'a dyn Link,
    pub job: &'a RelayJob<'a>,
    pub activity: &'a Activity,
}

impl Responder<'_> {
    /// Returns when the job has ended. If it failed, sends `Stopped` to the card first.
    pub fn run(&self, requests: Receiver<PendingRequest>) {
        while let Some(request) = self.receive_request(&requests) {
            if let Err(error) = self.handle_request(request) {
                self.job.fail(error);
            }
        }
        if self.job.has_failed() && self.link.send(&FrameHeader::Stopped.encode()).is_err() {
            self.link.close();
        }
    }

    /// `None` if the job ends first.
    fn receive_request(&self, requests: &Receiver<PendingRequest>) -> Option<PendingRequest> {
        select_biased! {
            recv(self.job.get_end_signal()) -> _ => None,
            recv(requests) -> request => request.ok(),
        }
    }

    fn handle_request(&self, request: PendingRequest) -> Result<(), Error> {
        match request {
            PendingRequest::Reply(header) => self.link.send(&header.encode()).map_err(Error::Link),
            PendingRequest::Records(channel, count) => self.send_responses(0..count, |_, frame| {
                let body = &mut frame[HEADER_BYTES..];
                let length = self.job.with_party(channel, |party| party.read_record(body))?;
                self.activity
                    .add_pages(length.is_some().into(), |progress| &mut progress.read_bytes);
                Ok(length.unwrap_or(0))
            }),
            PendingRequest::Pages(spill, pages) => self.send_responses(pages, |page, frame| {
                self.activity.add_pages(1, |progress| &mut progress.stored_bytes);
                spill.load_page(page, frame)
            }),
            PendingRequest::Receipt(receipt) => self.send_response(&receipt),
            PendingRequest::StorePartyRecords(channel, spill, count) => {
                self.store_party_records(channel, &spill, count)
            }
            PendingRequest::DispatchStage { stage, partition_count } => {
                self.activity.track_cluster_wait(|| {
                    self.job.get_cluster()?.dispatch_stage(stage, partition_count)
                })
            }
            PendingRequest::WaitForEvent => self.forward_cluster_event(),
        }
    }

    fn send_response(&self, bytes: &[u8]) -> Result<(), Error> {
        self.send_responses(0..1, |_, frame| {
            let body = frame[HEADER_BYTES..].get_mut(..bytes.len());
            Ok(body.map_or(0, |body| {
                body.copy_from_slice(bytes);
                body.len()
            }))
        })
    }

    /// Stores the bodies of `count` records from `channel` as pages of `spill`, bypassing the card.
    fn store_party_records(
        &self,
        channel: Channel,
        spill: &SpillFile,
        count: u32,
    ) -> Result<(), Error> {
        let mut frame = [0; FRAME_BYTES];
        for page in (0..count).take_while(|_| self.job.is_running()) {
            let record = &mut frame[HEADER_BYTES - RECORD_HEADER_BYTES..];
            let length = self.job.with_party(channel, |party| party.read_record(record))?;
            let length = length.ok_or_else(|| {
                self.job
                    .get_first_party_error()
                    .unwrap_or(Error::Rejected(JobError::PartyDisconnected))
            })?;
            frame[..HEADER_BYTES].copy_from_slice(
                &FrameHeader::Response { length: length - RECORD_HEADER_BYTES }.encode(),
            );
            spill.store_page(page, &frame)?;
            self.activity.add_pages(1, |progress| &mut progress.read_bytes);
        }
        Ok(())
    }

    fn forward_cluster_event(&self) -> Result<(), Error> {
        self.job.set_peer_card(None);
        while self.job.is_running() {
            let reply = match self.activity.track_cluster_wait(|| {
                self.job.get_cluster()?.wait_for_event(CLUSTER_POLL_INTERVAL)
            })? {
                None => continue,
                Some(ClusterTransportEvent::Report(report)) => return self.send_response(&report),
                Some(ClusterTransportEvent::Task(task)) => FrameHeader::Assigned(task),
                Some(ClusterTransportEvent::Shutdown) => FrameHeader::Shutdown,
                Some(ClusterTransportEvent::CardConnected(connection)) => {
                    self.job.set_peer_card(Some(connection));
                    FrameHeader::Accepted { channel: Channel::CARD }
                }
            };
            return self.handle_request(PendingRequest::Reply(reply));
        }
        Ok(())
    }

    /// Sends one response for each of `indexes`. `fill` writes the body and returns its length. The
    /// rest of the frame is zeroed, so every response has `FRAME_BYTES` bytes.
    fn send_responses(
        &self,
        indexes: Range<u32>,
        fill: impl Fn(u32, &mut [u8; FRAME_BYTES]) -> Result<usize, Error>,
    ) -> Result<(), Error> {
        let mut frame = [0; FRAME_BYTES];
        for index in indexes.take_while(|_| self.job.is_running()) {
            let length = fill(index, &mut frame)?;
            frame[..HEADER_BYTES].copy_from_slice(&FrameHeader::Response { length }.encode());
            frame[HEADER_BYTES + length..].fill(0);
            self.link.send(&frame).map_err(Error::Link)?;
        }
        Ok(())
    }
}
