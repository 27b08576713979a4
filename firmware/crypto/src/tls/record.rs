//! In-place encryption of one TLS 1.3 record, for both the handshake and pages.

use alloc::boxed::Box;

use rustls::crypto::cipher::{Iv, Nonce, make_tls13_aad};

use crate::cipher::{ChaCha, Gcm};

pub const HEADER_BYTES: usize = 5;

#[derive(Clone, Copy)]
pub enum RecordAlgorithm {
    ChaCha20Poly1305,
    Aes128Gcm,
}

impl RecordAlgorithm {
    /// How many records one key may protect. RFC 8446, section 5.5, allows AES-GCM 2^24.5.
    pub const fn max_records(self) -> u64 {
        match self {
            RecordAlgorithm::ChaCha20Poly1305 => u64::MAX,
            RecordAlgorithm::Aes128Gcm => 1 << 24,
        }
    }
}

enum Key {
    ChaCha(ChaCha),
    Aes(Box<Gcm>),
}

/// The key for one direction of traffic.
pub struct RecordKey {
    key: Key,
    iv: Iv,
    pub max_records: u64,
}

impl RecordKey {
    pub fn new(algorithm: RecordAlgorithm, key: &[u8], iv: Iv) -> Self {
        let key = match algorithm {
            RecordAlgorithm::ChaCha20Poly1305 => {
                <&[u8; 32]>::try_from(key).map(|key| Key::ChaCha(ChaCha::new(key)))
            }
            RecordAlgorithm::Aes128Gcm => {
                <&[u8; 16]>::try_from(key).map(|key| Key::Aes(Box::new(Gcm::new(key))))
            }
        };
        let key = key.expect("rustls makes keys of the suite's length");
        Self { key, iv, max_records: algorithm.max_records() }
    }

    /// Encrypts `payload`, which consists of the contents, the content type, and space for the tag.
    pub fn seal(&self, sequence: u64, payload: &mut [u8]) {
        let nonce = Nonce::new(&self.iv, sequence).0;
        let header = make_tls13_aad(payload.len());
        match &self.key {
            Key::ChaCha(key) => key.seal(&nonce, &header, payload),
            Key::Aes(key) => key.seal(&nonce, &header, payload),
        }
    }

    /// Decrypts `payload`, and returns its contents and content type, or `None` if authentication
    /// fails for `sequence`.
    pub fn open<'a>(&self, sequence: u64, payload: &'a mut [u8]) -> Option<&'a [u8]> {
        let nonce = Nonce::new(&self.iv, sequence).0;
        let header = make_tls13_aad(payload.len());
        match &self.key {
            Key::ChaCha(key) => key.open(&nonce, &header, payload),
            Key::Aes(key) => key.open(&nonce, &header, payload),
        }
    }
}
