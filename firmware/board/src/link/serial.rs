//! Frames over the second UART.

use strongroom_protocol::link::BODY_BYTES;
use strongroom_protocol::wire::{FrameHeader, HEADER_BYTES};

use crate::uart::Uart;

pub struct SerialTransport(Uart);

impl SerialTransport {
    pub fn open() -> Self {
        Uart::HOST.open();
        Self(Uart::HOST)
    }

    pub fn send(&self, header: FrameHeader, body: &[u8]) {
        self.0.write(&header.encode());
        if header.body_length().is_some() {
            self.0.write(body);
            self.0.write(&[0; BODY_BYTES][body.len()..]);
        }
    }

    pub fn receive(&self, body: &mut [u8]) -> Option<FrameHeader> {
        let mut header = [0; HEADER_BYTES];
        self.0.read(&mut header);
        let header = FrameHeader::decode(&header)?;
        if let Some(length) = header.body_length() {
            let copied_bytes = length.min(body.len());
            self.0.read(&mut body[..copied_bytes]);
            for _ in copied_bytes..BODY_BYTES {
                self.0.read_byte();
            }
        }
        Some(header)
    }
}
