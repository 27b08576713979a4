//! Pages over an established session.
//!
//! Records are encrypted and decrypted in place, with the keys that rustls exports for kernel TLS.
//! rustls's own record layer would allocate, copy and misalign every page.
//!
//! Invariant: every data record contains exactly one page, so record lengths reveal nothing.

use alloc::boxed::Box;

use rustls::crypto::cipher::make_tls13_aad;
use rustls::{AlertDescription, ConnectionTrafficSecrets, ContentType, ExtractedSecrets};
use strongroom_protocol::link::{BODY_BYTES, PAGE_BYTES};

use super::record::{HEADER_BYTES, RecordAlgorithm, RecordKey};
use super::{RecordTransport, TlsError, TlsSessionError};
use crate::cipher::TAG_BYTES;

/// Size on the wire of the record that carries a page.
pub const PAGE_RECORD_BYTES: usize = get_record_bytes(PAGE_BYTES);
const _: () = assert!(PAGE_RECORD_BYTES <= BODY_BYTES);

/// The alert's level, a warning, and its description.
const CLOSE_NOTIFY: [u8; 2] = [1, 0];

const fn get_record_bytes(contents: usize) -> usize {
    HEADER_BYTES + contents + 1 + TAG_BYTES
}

/// One side of an established session. After an error or a close in one direction, that direction
/// is permanently closed.
pub struct TlsSession {
    inbound: Option<Direction>,
    outbound: Option<Direction>,
    buffer: Box<Buffer>,
}

struct Direction {
    key: RecordKey,
    sequence: u64,
}

/// A record buffer, offset so that the payload starts on a cache line.
#[repr(C, align(32))]
struct Buffer {
    _gap: [u8; 32 - HEADER_BYTES],
    record: [u8; BODY_BYTES],
}

impl TlsSession {
    pub(super) fn new(secrets: ExtractedSecrets) -> Self {
        let direction = |(sequence, secrets)| {
            let (algorithm, key, iv) = match secrets {
                ConnectionTrafficSecrets::Chacha20Poly1305 { key, iv } => {
                    (RecordAlgorithm::ChaCha20Poly1305, key, iv)
                }
                ConnectionTrafficSecrets::Aes128Gcm { key, iv } => {
                    (RecordAlgorithm::Aes128Gcm, key, iv)
                }
                _ => unreachable!("the provider has no other cipher suite"),
            };
            Direction { key: RecordKey::new(algorithm, key.as_ref(), iv), sequence }
        };
        Self {
            inbound: Some(direction(secrets.rx)),
            outbound: Some(direction(secrets.tx)),
            buffer: Box::new(Buffer { _gap: [0; _], record: [0; _] }),
        }
    }

    /// Sends `page` as one record.
    pub fn write_page<W: RecordTransport>(
        &mut self,
        transport: &mut W,
        page: &[u8; PAGE_BYTES],
    ) -> Result<(), TlsSessionError<W::Error>> {
        self.outbound = Some(self.write(transport, ContentType::ApplicationData, page)?);
        Ok(())
    }

    /// Tells the peer that no more pages follow.
    pub fn close<W: RecordTransport>(
        &mut self,
        transport: &mut W,
    ) -> Result<(), TlsSessionError<W::Error>> {
        self.write(transport, ContentType::Alert, &CLOSE_NOTIFY).map(drop)
    }

    /// Receives one record, which must hold the peer's next page.
    pub fn read_page<W: RecordTransport>(
        &mut self,
        transport: &mut W,
    ) -> Result<&[u8; PAGE_BYTES], TlsSessionError<W::Error>> {
        let mut inbound = self.inbound.take().ok_or(TlsError::Ended)?.check_record_limit()?;
        let length =
            transport.receive(&mut self.buffer.record).map_err(TlsSessionError::Transport)?;
        let page = inbound.open(&mut self.buffer.record, length)?.ok_or(TlsError::ClosedEarly)?;
        self.inbound = Some(inbound);
        Ok(page)
    }

    /// Receives one record, which must be the peer's [`close`](Self::close).
    pub fn expect_close<W: RecordTransport>(
        &mut self,
        transport: &mut W,
    ) -> Result<(), TlsSessionError<W::Error>> {
        let mut inbound = self.inbound.take().ok_or(TlsError::Ended)?.check_record_limit()?;
        let length =
            transport.receive(&mut self.buffer.record).map_err(TlsSessionError::Transport)?;
        match inbound.open(&mut self.buffer.record, length)? {
            Some(_) => Err(TlsError::NotClosed.into()),
            None => Ok(()),
        }
    }

    /// Sends one record. Takes `self.outbound`, so that direction stays closed unless the caller
    /// restores it.
    fn write<W: RecordTransport>(
        &mut self,
        transport: &mut W,
        kind: ContentType,
        contents: &[u8],
    ) -> Result<Direction, TlsSessionError<W::Error>> {
        let mut outbound = self.outbound.take().ok_or(TlsError::Ended)?.check_record_limit()?;
        transport
            .send(outbound.seal(&mut self.buffer.record, kind, contents))
            .map_err(TlsSessionError::Transport)?;
        Ok(outbound)
    }
}

impl Direction {
    /// There are no key updates, so the session ends when a key reaches `max_records`.
    fn check_record_limit(self) -> Result<Self, TlsError> {
        if self.sequence < self.key.max_records { Ok(self) } else { Err(TlsError::KeyExhausted) }
    }

    fn seal<'a>(&mut self, buffer: &'a mut [u8], kind: ContentType, contents: &[u8]) -> &'a [u8] {
        let record = &mut buffer[..get_record_bytes(contents.len())];
        let (header, payload) = record.split_at_mut(HEADER_BYTES);
        header.copy_from_slice(&make_tls13_aad(payload.len()));
        payload[..contents.len()].copy_from_slice(contents);
        payload[contents.len()] = kind.into();
        self.key.seal(self.sequence, payload);
        self.sequence += 1;
        record
    }

    /// Decrypts the record in `buffer[..length]`. Returns its page, or `None` for close_notify.
    fn open<'a>(
        &mut self,
        buffer: &'a mut [u8; BODY_BYTES],
        length: usize,
    ) -> Result<Option<&'a [u8; PAGE_BYTES]>, TlsError> {
        if length != PAGE_RECORD_BYTES && length != get_record_bytes(CLOSE_NOTIFY.len()) {
            return Err(TlsError::Altered);
        }
        let (header, payload) = buffer[..length].split_at_mut(HEADER_BYTES);
        if *header != make_tls13_aad(payload.len()) {
            return Err(TlsError::Altered);
        }
        let text = self.key.open(self.sequence, payload);
        let (&kind, contents) = text.and_then(<[u8]>::split_last).ok_or(TlsError::Altered)?;
        self.sequence += 1;
        match (kind.into(), contents.try_into(), contents) {
            (ContentType::ApplicationData, Ok(page), _) => Ok(Some(page)),
            (ContentType::Alert, _, &[_, alert]) => match alert.into() {
                AlertDescription::CloseNotify => Ok(None),
                other => Err(TlsError::from_alert(other)),
            },
            _ => Err(TlsError::ProtocolViolation("a record held something other than a page")),
        }
    }
}

impl core::fmt::Debug for TlsSession {
    fn fmt(&self, f: &mut core::fmt::Formatter) -> core::fmt::Result {
        f.debug_struct("Session").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chacha(sequence: u64) -> Direction {
        let key = RecordKey::new(RecordAlgorithm::ChaCha20Poly1305, &[1; 32], [2; 12].into());
        Direction { key, sequence }
    }

    fn aes(sequence: u64) -> Direction {
        Direction {
            key: RecordKey::new(RecordAlgorithm::Aes128Gcm, &[1; 16], [2; 12].into()),
            sequence,
        }
    }

    #[test]
    fn corruption_of_any_record_byte_is_detected() {
        for direction in [chacha, aes] {
            let mut sealed = [0; BODY_BYTES];
            direction(3).seal(&mut sealed, ContentType::ApplicationData, &[4; PAGE_BYTES]);
            let open = |mut record| {
                direction(3).open(&mut record, PAGE_RECORD_BYTES).map(|page| page.copied())
            };
            assert_eq!(open(sealed), Ok(Some([4; PAGE_BYTES])));
            for position in 0..PAGE_RECORD_BYTES {
                let mut record = sealed;
                record[position] ^= 1 << (position % 8);
                assert_eq!(open(record), Err(TlsError::Altered), "byte {position}");
            }
        }
    }

    #[test]
    fn only_aes_key_has_record_limit() {
        assert!(
            aes((1 << 24) - 1).check_record_limit().is_ok()
                && chacha(1 << 40).check_record_limit().is_ok()
        );
        assert_eq!(aes(1 << 24).check_record_limit().err(), Some(TlsError::KeyExhausted));
    }
}
