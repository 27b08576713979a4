//! In-place authenticated encryption, for TLS records and sealed pages.

use aes_gcm::Aes128Gcm;
use chacha20poly1305::aead::Key;
use chacha20poly1305::consts::{U12, U16};
use chacha20poly1305::{AeadInOut, ChaChaPoly1305, KeyInit};

use crate::keystream::WordwiseChaCha20;

pub const TAG_BYTES: usize = 16;

pub(crate) type ChaCha = AeadCipher<ChaChaPoly1305<WordwiseChaCha20>>;

/// For the records of a TLS peer that lacks ChaCha20-Poly1305.
pub type Gcm = AeadCipher<Aes128Gcm>;

/// An AEAD key, zeroed on drop.
pub struct AeadCipher<A>(A);

impl<A: KeyInit + AeadInOut<NonceSize = U12, TagSize = U16>> AeadCipher<A> {
    pub fn new<'k>(key: impl Into<&'k Key<A>>) -> Self {
        Self(A::new(key.into()))
    }

    /// Encrypts all but the last [`TAG_BYTES`] of `buffer`, and writes the tag there.
    #[inline(never)]
    pub fn seal(&self, nonce: &[u8; 12], associated: &[u8], buffer: &mut [u8]) {
        let (text, tag) = buffer.split_at_mut(buffer.len() - TAG_BYTES);
        let sealed = self.0.encrypt_inout_detached(nonce.into(), associated, text.into());
        tag.copy_from_slice(&sealed.expect("a page is within the cipher's length limit"));
    }

    /// Verifies the tag, and only then decrypts `buffer` in place. Returns the plaintext.
    #[inline(never)]
    pub fn open<'a>(
        &self,
        nonce: &[u8; 12],
        associated: &[u8],
        buffer: &'a mut [u8],
    ) -> Option<&'a [u8]> {
        let (text, tag) = buffer.split_last_chunk_mut::<TAG_BYTES>()?;
        self.0
            .decrypt_inout_detached(nonce.into(), associated, (&mut *text).into(), (&*tag).into())
            .ok()?;
        Some(text)
    }
}
