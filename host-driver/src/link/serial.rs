//! Frames over a UART. Flow control is by backpressure: a full receiver blocks the sender.

use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;

use parking_lot::Mutex;
use strongroom_protocol::wire::{FRAME_BYTES, HEADER_BYTES};

use super::{Link, create_closed_error, get_frame_size};

pub struct SerialLink {
    uart: UnixStream,
    reader: Mutex<BufReader<UnixStream>>,
}

impl SerialLink {
    pub fn new(uart: UnixStream) -> io::Result<Self> {
        Ok(Self { reader: Mutex::new(BufReader::new(uart.try_clone()?)), uart })
    }

    fn read(&self, bytes: &mut [u8]) -> io::Result<()> {
        let read = self.reader.lock().read_exact(bytes);
        read.map_err(|error| {
            if error.kind() == ErrorKind::UnexpectedEof { create_closed_error() } else { error }
        })
    }
}

impl Link for SerialLink {
    fn send(&self, frame: &[u8]) -> io::Result<()> {
        (&self.uart).write_all(frame)
    }

    fn receive(&self, frame: &mut [u8; FRAME_BYTES]) -> io::Result<usize> {
        self.read(&mut frame[..HEADER_BYTES])?;
        let frame_size = get_frame_size(frame);
        self.read(&mut frame[HEADER_BYTES..frame_size])?;
        Ok(frame_size)
    }

    fn close(&self) {
        self.uart.shutdown(Shutdown::Both).ok();
    }
}
