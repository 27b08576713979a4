//! Multiplexes a party's TLS sessions with its peers over its one connection to the relay.
//!
//! A frame has the header of a TLS record, with a party index in place of the version: the
//! destination in frames to the relay, and the source in frames from it. Only the enclosed TLS
//! record is authenticated, so tampering with the rest can at most abort the job.

use crate::admission::RECORD_HEADER_BYTES;
use strongroom_protocol::link::BODY_BYTES;

/// The maximum length of an encoded frame.
pub const MAX_RELAY_FRAME_BYTES: usize = RECORD_HEADER_BYTES + BODY_BYTES;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RelayFrame<'a> {
    /// One TLS record.
    Record(u16, &'a [u8]),
    /// Flow control: the sender has consumed records, and can buffer more.
    WindowUpdate(u16),
    /// End of this party's stream. The relay forwards it to all other parties.
    Done(u16),
    /// A keepalive for the relay, which does not forward it.
    Heartbeat,
}

impl RelayFrame<'_> {
    pub fn encode(self) -> Vec<u8> {
        let (kind, party, body) = match self {
            Self::Record(party, body) => (b'R', party, body),
            Self::WindowUpdate(party) => (b'M', party, &[][..]),
            Self::Done(party) => (b'D', party, &[][..]),
            Self::Heartbeat => (b'A', 0, &[][..]),
        };
        [&[kind][..], &party.to_be_bytes(), &(body.len() as u16).to_be_bytes(), body].concat()
    }

    /// `bytes` must be exactly one frame, as [`read_record`](crate::admission::read_record)
    /// returns.
    pub fn parse(bytes: &[u8]) -> Option<RelayFrame<'_>> {
        let (&[kind, high, low, _, _], body) = bytes.split_first_chunk()?;
        match (kind, u16::from_be_bytes([high, low]), body.len()) {
            (b'R', party, ..=BODY_BYTES) => Some(RelayFrame::Record(party, body)),
            (b'M', party, 0) => Some(RelayFrame::WindowUpdate(party)),
            (b'D', party, 0) => Some(RelayFrame::Done(party)),
            (b'A', 0, 0) => Some(RelayFrame::Heartbeat),
            _ => None,
        }
    }
}
