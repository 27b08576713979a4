//! Frames through the PCI window, with a byte on the UART as the doorbell.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::thread;

use crossbeam_channel::{Receiver, Sender};
use parking_lot::Mutex;
use rustix::net::SendFlags;
use strongroom_protocol::wire::pci_ring::{
    FrameRing, InvalidCountError, RingAccess, RingConsumer, RingProducer,
};
use strongroom_protocol::wire::{FRAME_BYTES, HEADER_BYTES};

use super::shared_memory::SharedMemory;
use super::{Link, create_closed_error, get_frame_size};

pub struct PciLink {
    window: SharedMemory,
    doorbell: UnixStream,
    to_card: Mutex<RingProducer>,
    to_host: Mutex<RingConsumer>,
    sender_wakeups: Receiver<()>,
    receiver_wakeups: Receiver<()>,
}

impl PciLink {
    /// Creates the link. No frame may have been sent to the card, since both rings start at zero.
    pub fn new(window: &File, doorbell: UnixStream) -> io::Result<Self> {
        let window = SharedMemory::map(window)?;
        let (wake_sender, sender_wakeups) = crossbeam_channel::bounded(1);
        let (wake_receiver, receiver_wakeups) = crossbeam_channel::bounded(1);
        let doorbell_reader = doorbell.try_clone()?;
        thread::Builder::new()
            .name("doorbell".into())
            .spawn(|| forward_doorbell(doorbell_reader, [wake_sender, wake_receiver]))?;
        Ok(Self {
            window,
            doorbell,
            to_card: Mutex::new(RingProducer::new(FrameRing::TO_CARD)),
            to_host: Mutex::new(RingConsumer::new(FrameRing::TO_HOST)),
            sender_wakeups,
            receiver_wakeups,
        })
    }
}

/// Wakes both the sender and the receiver on each doorbell byte, until the UART closes. It needs
/// its own thread, since either of them may be busy while the other is blocked.
fn forward_doorbell(mut doorbell: UnixStream, wakers: [Sender<()>; 2]) {
    loop {
        match doorbell.read(&mut [0; 64]) {
            // A full channel means that a wakeup is already pending.
            Ok(1..) => wakers.iter().for_each(|waker| _ = waker.try_send(())),
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Ok(0) | Err(_) => return,
        }
    }
}

impl Link for PciLink {
    fn send(&self, frame: &[u8]) -> io::Result<()> {
        if frame.len() > FRAME_BYTES {
            return Err(io::Error::new(ErrorKind::InvalidInput, "the frame does not fit a slot"));
        }
        let endpoint = RingEndpoint { link: self, wakeups: &self.sender_wakeups };
        let mut ring = self.to_card.lock();
        self.window.write(ring.reserve(&endpoint)?, frame);
        Ok(ring.publish(&endpoint, true)?)
    }

    fn receive(&self, frame: &mut [u8; FRAME_BYTES]) -> io::Result<usize> {
        let endpoint = RingEndpoint { link: self, wakeups: &self.receiver_wakeups };
        let mut ring = self.to_host.lock();
        let slot = ring.peek(&endpoint)?;
        self.window.read(slot, &mut frame[..HEADER_BYTES]);
        let frame_size = get_frame_size(frame);
        self.window.read(slot + HEADER_BYTES, &mut frame[HEADER_BYTES..frame_size]);
        ring.release(&endpoint);
        Ok(frame_size)
    }

    fn close(&self) {
        self.doorbell.shutdown(Shutdown::Both).ok();
    }
}

impl Drop for PciLink {
    fn drop(&mut self) {
        self.close();
    }
}

struct RingEndpoint<'a> {
    link: &'a PciLink,
    wakeups: &'a Receiver<()>,
}

enum RingError {
    Closed,
    InvalidCount(InvalidCountError),
}

impl From<InvalidCountError> for RingError {
    fn from(error: InvalidCountError) -> Self {
        Self::InvalidCount(error)
    }
}

impl From<RingError> for io::Error {
    fn from(ring_error: RingError) -> Self {
        match ring_error {
            RingError::Closed => create_closed_error(),
            RingError::InvalidCount(error) => Self::new(ErrorKind::InvalidData, error),
        }
    }
}

impl RingAccess for RingEndpoint<'_> {
    type Error = RingError;

    fn load(&self, offset: usize) -> u32 {
        self.link.window.load(offset)
    }

    fn store(&self, offset: usize, value: u32) {
        self.link.window.store(offset, value);
    }

    fn ring_doorbell(&self) {
        // Errors are ignored: a full UART already wakes the card, and `sleep` reports a closed one.
        rustix::net::send(&self.link.doorbell, &[1], SendFlags::DONTWAIT | SendFlags::NOSIGNAL)
            .ok();
    }

    fn sleep(&self) -> Result<(), RingError> {
        self.wakeups.recv().map_err(|_| RingError::Closed)
    }
}
