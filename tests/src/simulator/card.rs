//! Connects the simulated host to a card: natively on the same thread, or over a link.

use super::host::SimulatedHost;
use super::party::FrameBody;
use crate::card::NativeCard;
use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::mpsc::channel;
use strongroom_crypto::identity::{Certificate, Identity};
use strongroom_host_driver::Link;
use strongroom_protocol::attestation::Attestation;
use strongroom_protocol::link::LinkError;
use strongroom_protocol::message::decode;
use strongroom_protocol::wire::enclosure::EnclosureServices;
use strongroom_protocol::wire::{
    CardEndpoint, FRAME_BYTES, FrameHeader, FrameTransport, HEADER_BYTES,
};

pub trait SimulatedCard {
    fn get_attestation(&self) -> Attestation;

    /// Serves one job until it ends or loses power. Boots old flash if `host` injects that fault.
    fn serve(&mut self, host: &mut SimulatedHost);
}

pub struct NativeSimulatedCard {
    pub card: NativeCard,
    pub memory: usize,
}

impl SimulatedCard for NativeSimulatedCard {
    fn get_attestation(&self) -> Attestation {
        self.card.identity.attestation()
    }

    fn serve(&mut self, host: &mut SimulatedHost) {
        let mut identity = self.card.identity.clone();
        if host.is_flash_rolled_back() {
            // An earlier version, of the same image or of another.
            let Attestation { factory_key, mut firmware, .. } = self.get_attestation();
            firmware[0] ^= host.rng.u8(..2);
            let certificate = Certificate::from_slice(identity.chain()[1]).unwrap();
            identity = Identity::new(&[1; 32], &factory_key, certificate, &firmware, 0).into();
            assert_eq!(identity.attestation().device_key, self.get_attestation().device_key);
        }
        let host = &RefCell::new(host);
        let mut endpoint =
            CardEndpoint::new(DirectTransport { host, pending_replies: VecDeque::new() });
        let mut enclosure = PowerGatedEnclosure { host, card: &mut self.card };
        strongroom_card::serve_job(&mut endpoint, &mut enclosure, &identity, self.memory);
    }
}

struct DirectTransport<'a, 'b> {
    host: &'a RefCell<&'b mut SimulatedHost>,
    pending_replies: VecDeque<(FrameHeader, FrameBody)>,
}

impl DirectTransport<'_, '_> {
    fn check_power(&self) -> Result<(), LinkError> {
        if self.host.borrow().is_powered_off() { Err(LinkError::Stopped) } else { Ok(()) }
    }
}

impl FrameTransport for DirectTransport<'_, '_> {
    fn send(&mut self, header: FrameHeader, body: &[u8]) -> Result<(), LinkError> {
        self.pending_replies.extend(self.host.borrow_mut().handle_request(header, body));
        self.check_power()
    }

    fn receive(&mut self, buffer: &mut [u8]) -> Result<FrameHeader, LinkError> {
        self.check_power()?;
        let (header, body) =
            self.pending_replies.pop_front().expect("the card read with no reply pending");
        let length = body.len().min(buffer.len());
        buffer[..length].copy_from_slice(&body[..length]);
        Ok(header)
    }
}

struct PowerGatedEnclosure<'a, 'b> {
    host: &'a RefCell<&'b mut SimulatedHost>,
    card: &'a mut NativeCard,
}

impl EnclosureServices for PowerGatedEnclosure<'_, '_> {
    fn get_entropy(&mut self) -> [u8; 32] {
        self.card.get_entropy()
    }

    fn get_time(&mut self) -> i64 {
        self.card.get_time()
    }

    fn read_ledger(&mut self) -> Vec<u8> {
        self.card.read_ledger()
    }

    fn write_ledger(&mut self, ledger: &[u8]) {
        if self.host.borrow_mut().allows_write(ledger) {
            self.card.write_ledger(ledger);
        }
    }
}

/// Serves one job over `link`. Key memory is not observable, so log entries are taken as committed.
/// If `host` cuts the power, the link is closed and the caller must stop the card.
pub fn serve_over_link(link: &dyn Link, host: &mut SimulatedHost) {
    std::thread::scope(|scope| {
        // Replies are sent from another thread, because they can exceed the link's buffer while the
        // card is sending.
        let (reply_sender, frames) = channel::<Vec<u8>>();
        scope.spawn(move || frames.iter().try_for_each(|frame| link.send(&frame)));
        let mut frame = [0; FRAME_BYTES];
        while host.outcome.is_none() && !host.is_powered_off() {
            link.receive(&mut frame).expect("the card neither halts nor disconnects");
            let request = FrameHeader::decode(&frame).unwrap();
            let body = &frame[HEADER_BYTES..][..request.body_length().unwrap_or(0)];
            if let FrameHeader::Log { .. } = request {
                host.record_entry(decode(body).unwrap());
            }
            for (header, body) in host.handle_request(request, body) {
                let mut reply = [&header.encode()[..], &body].concat();
                reply.resize(header.frame_bytes(), 0);
                reply_sender.send(reply).unwrap();
            }
        }
        if host.is_powered_off() {
            link.close();
        }
    });
}
