//! A link wrapper that captures traffic and can corrupt one frame.

use std::io;
use std::ops::Deref;
use std::sync::{Arc, Mutex};
use strongroom_host_driver::Link;
use strongroom_protocol::wire::{FRAME_BYTES, FrameHeader, HEADER_BYTES};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FrameDirection {
    ToCard,
    FromCard,
}

#[derive(Clone, Copy, Debug)]
pub enum FrameCorruption {
    FlipBit,
    DropByte,
    RepeatByte,
    /// Replaces the body with the previous one in the same direction.
    ReplayFrame,
}

impl FrameCorruption {
    pub const ALL: [FrameCorruption; 4] = [
        FrameCorruption::FlipBit,
        FrameCorruption::DropByte,
        FrameCorruption::RepeatByte,
        FrameCorruption::ReplayFrame,
    ];
}

#[derive(Clone, Copy, Debug)]
pub struct InjectedFault {
    pub direction: FrameDirection,
    /// The index among the frames in `direction` that have a body.
    pub frame_index: usize,
    pub corruption: FrameCorruption,
    /// The byte index in the ciphertext, modulo its length.
    pub byte_index: usize,
}

/// The captured frame bodies, without padding.
#[derive(Default)]
pub struct LinkCapture {
    pub to_card: Vec<Vec<u8>>,
    pub from_card: Vec<Vec<u8>>,
    /// Every byte, headers and padding included.
    pub raw: Vec<u8>,
}

impl LinkCapture {
    pub fn get_bodies(&self, direction: FrameDirection) -> &[Vec<u8>] {
        if direction == FrameDirection::ToCard { &self.to_card } else { &self.from_card }
    }

    pub fn contains(&self, bytes: &[u8]) -> bool {
        self.raw.windows(bytes.len()).any(|window| window == bytes)
    }
}

pub struct FaultInjectingLink<L> {
    pub link: L,
    pub fault: Option<InjectedFault>,
    pub capture: Arc<Mutex<LinkCapture>>,
}

/// A TLS record's header is not ciphertext.
const TLS_HEADER_BYTES: usize = 5;

impl<L> FaultInjectingLink<L> {
    pub fn new(link: L, fault: Option<InjectedFault>) -> FaultInjectingLink<L> {
        FaultInjectingLink { link, fault, capture: Arc::default() }
    }

    fn intercept(&self, direction: FrameDirection, frame: &mut [u8]) {
        let capture = &mut *self.capture.lock().unwrap();
        capture.raw.extend_from_slice(frame);
        let mut header = FrameHeader::decode(frame).unwrap();
        let (FrameHeader::Response { length }
        | FrameHeader::Send { length, .. }
        | FrameHeader::Store { length, .. }) = &mut header
        else {
            return;
        };
        let mut body = frame[HEADER_BYTES..][..*length].to_vec();
        let bodies = if direction == FrameDirection::ToCard {
            &mut capture.to_card
        } else {
            &mut capture.from_card
        };
        bodies.push(body.clone());
        let Some(fault) =
            self.fault.filter(|m| m.direction == direction && m.frame_index + 1 == bodies.len())
        else {
            return;
        };
        let index = TLS_HEADER_BYTES + fault.byte_index % (body.len() - TLS_HEADER_BYTES);
        match fault.corruption {
            FrameCorruption::FlipBit => body[index] ^= 1 << (fault.byte_index % 8),
            FrameCorruption::DropByte => drop(body.remove(index)),
            FrameCorruption::RepeatByte => body.insert(index, body[index]),
            FrameCorruption::ReplayFrame => {
                body = bodies[fault.frame_index.saturating_sub(1)].clone()
            }
        }
        *length = body.len();
        frame[..HEADER_BYTES].copy_from_slice(&header.encode());
        frame[HEADER_BYTES..][..body.len()].copy_from_slice(&body);
    }
}

impl<'a, L: Deref<Target = dyn Link + 'a> + Send + Sync> Link for FaultInjectingLink<L> {
    fn send(&self, frame: &[u8]) -> io::Result<()> {
        let mut frame = frame.to_vec();
        self.intercept(FrameDirection::ToCard, &mut frame);
        self.link.send(&frame)
    }

    fn receive(&self, frame: &mut [u8; FRAME_BYTES]) -> io::Result<usize> {
        let size = self.link.receive(frame)?;
        self.intercept(FrameDirection::FromCard, &mut frame[..size]);
        Ok(size)
    }

    fn close(&self) {
        self.link.close();
    }
}
