//! Drives rustls through a handshake over a [`RecordTransport`], for either side.

use alloc::vec;
use alloc::vec::Vec;

use rustls::unbuffered::{ConnectionState, EncodeTlsData, UnbufferedStatus};
use rustls::{CommonState, ContentType, ProtocolVersion};
use strongroom_protocol::link::BODY_BYTES;

use super::record::HEADER_BYTES;
use super::{RecordTransport, TlsError, TlsSessionError};

/// The maximum number of records in a peer's handshake. This crate sends 3, and OpenSSL 5 or 6.
const MAX_RECORDS: usize = 8;

/// Abstracts over rustls's client and server connections.
pub trait HandshakeRole {
    type Data;

    /// The version in the header of the peer's first record.
    const PEER_HELLO_VERSION: ProtocolVersion;

    fn process<'c, 'i>(&'c mut self, tls: &'i mut [u8]) -> UnbufferedStatus<'c, 'i, Self::Data>;

    fn state(&self) -> &CommonState;
}

/// Completes the handshake, with one record in each call to the transport.
pub fn run_handshake<S: HandshakeRole, W: RecordTransport>(
    role: &mut S,
    transport: &mut W,
) -> Result<(), TlsSessionError<W::Error>> {
    let mut scratch = vec![0; BODY_BYTES];
    let mut incoming = Vec::new();
    let mut received_count = 0;
    loop {
        let UnbufferedStatus { discard, state } = role.process(&mut incoming);
        match state {
            Ok(ConnectionState::EncodeTlsData(record)) => {
                send_record(transport, record, &mut scratch)?
            }
            Ok(ConnectionState::TransmitTlsData(sent)) => sent.done(),
            Ok(ConnectionState::BlockedHandshake) if received_count < MAX_RECORDS => {
                let length = transport.receive(&mut scratch).map_err(TlsSessionError::Transport)?;
                let record = scratch
                    .get(..length)
                    .filter(|record| has_expected_header::<S>(record, received_count));
                incoming.extend_from_slice(record.ok_or(TlsError::Altered)?);
                received_count += 1;
            }
            Ok(ConnectionState::BlockedHandshake) => {
                return Err(
                    TlsError::ProtocolViolation("its handshake took too many records").into()
                );
            }
            Ok(ConnectionState::WriteTraffic(_)) => return Ok(()),
            Ok(ConnectionState::PeerClosed) => return Err(TlsError::ClosedEarly.into()),
            Ok(_) => {
                return Err(TlsError::ProtocolViolation("it sent data during the handshake").into());
            }
            Err(error) => {
                send_alert(role, transport, &mut scratch);
                return Err(TlsError::from_rustls(error).into());
            }
        }
        incoming.drain(..discard);
    }
}

/// Whether `record` is complete, and has the header expected of the peer's record number `index`.
///
/// TLS authenticates neither these headers nor ChangeCipherSpec, so rustls would let a host alter a
/// header, or drop or repeat ChangeCipherSpec. That is harmless, but should be detected.
fn has_expected_header<S: HandshakeRole>(record: &[u8], index: usize) -> bool {
    let Some((&[kind, major, minor, high, low], payload)) =
        record.split_first_chunk::<HEADER_BYTES>()
    else {
        return false;
    };
    let version = ProtocolVersion::from(u16::from_be_bytes([major, minor]));
    let is_legacy_version = version == ProtocolVersion::TLSv1_2;
    let is_expected = match (index, kind.into()) {
        (_, ContentType::Alert) => payload.len() == 2,
        (0, ContentType::Handshake) => version == S::PEER_HELLO_VERSION && is_one_message(payload),
        (1, ContentType::ChangeCipherSpec) => is_legacy_version,
        // A client whose first key share is not X25519 gets a HelloRetryRequest, and sends a second
        // hello.
        (2, ContentType::Handshake) => is_legacy_version && is_one_message(payload),
        (2.., ContentType::ApplicationData) => is_legacy_version,
        _ => false,
    };
    is_expected && payload.len() == usize::from(u16::from_be_bytes([high, low]))
}

/// A hello must fill its record exactly. A larger declared length would deadlock both sides.
fn is_one_message(payload: &[u8]) -> bool {
    payload.split_first_chunk().is_some_and(|(&[_kind, high, middle, low], body)| {
        u32::try_from(body.len()) == Ok(u32::from_be_bytes([0, high, middle, low]))
    })
}

fn send_record<Data, W: RecordTransport>(
    transport: &mut W,
    mut record: EncodeTlsData<Data>,
    scratch: &mut [u8],
) -> Result<(), TlsSessionError<W::Error>> {
    let length =
        record.encode(scratch).map_err(|_| TlsError::ProtocolViolation("its hello is too long"))?;
    transport.send(&scratch[..length]).map_err(TlsSessionError::Transport)
}

/// Sends the pending alert, if the transport still works.
fn send_alert<S: HandshakeRole, W: RecordTransport>(
    role: &mut S,
    transport: &mut W,
    scratch: &mut [u8],
) {
    while role.state().wants_write()
        && let Ok(ConnectionState::EncodeTlsData(record)) = role.process(&mut []).state
        && send_record(transport, record, scratch).is_ok()
    {}
}
