//! A link to card logic that runs natively, on another thread.

use std::io;

use crossbeam_channel::{Receiver, Sender, select_biased};
use parking_lot::Mutex;
use strongroom_protocol::link::LinkError;
use strongroom_protocol::wire::pci_ring::SLOT_COUNT;
use strongroom_protocol::wire::{
    CardEndpoint, FRAME_BYTES, FrameHeader, FrameTransport, HEADER_BYTES,
};

use super::{Link, create_closed_error};

/// The card's end of an in-process link. It implements `Host`, and dropping it closes the link.
pub type InProcessHost = CardEndpoint<FrameQueues>;

/// Creates a link that buffers `SLOT_COUNT` frames in each direction, like the PCI rings.
pub fn create_in_process_link() -> (InProcessLink, InProcessHost) {
    let (to_card, from_host) = crossbeam_channel::bounded(SLOT_COUNT as usize);
    let (to_host, from_card) = crossbeam_channel::bounded(SLOT_COUNT as usize);
    let (open, closed) = crossbeam_channel::bounded(0);
    let host = FrameQueues { outgoing: to_card, incoming: from_card, closed: closed.clone() };
    let card = FrameQueues { outgoing: to_host, incoming: from_host, closed };
    (InProcessLink { queues: host, close_sender: Mutex::new(Some(open)) }, CardEndpoint::new(card))
}

pub struct InProcessLink {
    queues: FrameQueues,
    /// Dropping this makes both ends' `closed` ready.
    close_sender: Mutex<Option<Sender<()>>>,
}

pub struct FrameQueues {
    outgoing: Sender<Vec<u8>>,
    incoming: Receiver<Vec<u8>>,
    closed: Receiver<()>,
}

impl FrameQueues {
    fn push(&self, frame: Vec<u8>) -> Option<()> {
        select_biased! {
            recv(self.closed) -> _ => None,
            send(self.outgoing, frame) -> sent => sent.ok(),
        }
    }

    fn pop(&self) -> Option<Vec<u8>> {
        select_biased! {
            recv(self.incoming) -> frame => frame.ok(),
            recv(self.closed) -> _ => None,
        }
    }
}

impl Link for InProcessLink {
    fn send(&self, frame: &[u8]) -> io::Result<()> {
        self.queues.push(frame.to_vec()).ok_or_else(create_closed_error)
    }

    fn receive(&self, frame: &mut [u8; FRAME_BYTES]) -> io::Result<usize> {
        let received = self.queues.pop().ok_or_else(create_closed_error)?;
        frame[..received.len()].copy_from_slice(&received);
        Ok(received.len())
    }

    fn close(&self) {
        self.close_sender.lock().take();
    }
}

impl FrameTransport for FrameQueues {
    fn send(&mut self, header: FrameHeader, body: &[u8]) -> Result<(), LinkError> {
        let mut frame = vec![0; header.frame_bytes()];
        frame[..HEADER_BYTES].copy_from_slice(&header.encode());
        frame[HEADER_BYTES..][..body.len()].copy_from_slice(body);
        self.push(frame).ok_or(LinkError::Stopped)
    }

    fn receive(&mut self, body: &mut [u8]) -> Result<FrameHeader, LinkError> {
        let frame = self.pop().ok_or(LinkError::Stopped)?;
        let header = FrameHeader::decode(&frame)
            .filter(|header| header.frame_bytes() == frame.len())
            .ok_or(LinkError::Malformed)?;
        let length = header.body_length().unwrap_or(0).min(body.len());
        body[..length].copy_from_slice(&frame[HEADER_BYTES..][..length]);
        Ok(header)
    }
}
