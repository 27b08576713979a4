//! The host's end of the link to a card.

mod in_process;
mod pci;
mod serial;
#[expect(unsafe_code, reason = "memory shared with another process")]
mod shared_memory;

use std::fs::File;
use std::io;
use std::os::unix::net::UnixStream;

pub use in_process::{InProcessHost, InProcessLink, create_in_process_link};
pub use pci::PciLink;
pub use serial::SerialLink;
use strongroom_protocol::wire::{FRAME_BYTES, FrameHeader, HEADER_BYTES};

/// Transfers complete frames. One thread may send while another receives.
///
/// A frame is a header, optionally followed by a padded body. Wrap a link to observe or modify
/// frames.
pub trait Link: Send + Sync {
    /// Sends one frame to the card, and blocks while the link's buffer is full.
    fn send(&self, frame: &[u8]) -> io::Result<()>;

    /// Waits for the card's next frame, and returns its size.
    fn receive(&self, frame: &mut [u8; FRAME_BYTES]) -> io::Result<usize>;

    /// Closes the link permanently. Blocked calls fail.
    fn close(&self);
}

/// Opens the link to a card: PCI if it has a `window`, with `uart` as the doorbell, or else serial.
pub fn open(uart: UnixStream, window: Option<File>) -> io::Result<Box<dyn Link>> {
    Ok(match window {
        Some(window) => Box::new(PciLink::new(&window, uart)?),
        None => Box::new(SerialLink::new(uart)?),
    })
}

/// Returns the size in bytes of the frame that starts with `header`. An invalid header has no body.
fn get_frame_size(header: &[u8]) -> usize {
    FrameHeader::decode(header).map_or(HEADER_BYTES, |header| header.frame_bytes())
}

fn create_closed_error() -> io::Error {
    io::Error::new(io::ErrorKind::BrokenPipe, "it was closed")
}
