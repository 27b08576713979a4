//! Domain separation for signatures.

use ed25519_dalek::{Signer, SigningKey};

use crate::keys;

/// A prefix of the signed bytes. It cannot collide with the key's other uses: signed TLS
/// transcripts start with a space, and certificates with `0x30`.
pub struct SignatureDomain([u8; 32]);

pub const OWNER: SignatureDomain = SignatureDomain(*b"Strongroom owner signature, v1.\0");
pub const FIRMWARE: SignatureDomain = SignatureDomain(*b"Strongroom card signature, v1.\0\0");
#[cfg(feature = "sessions")]
pub const PARTY: SignatureDomain = SignatureDomain(*b"Strongroom party signature, v1.\0");

impl SignatureDomain {
    /// Returns the bytes to sign: the domain's prefix, followed by the SHA-256 of `message`.
    pub fn prefix_digest(&self, message: &[u8]) -> [u8; 64] {
        let mut wrapped = [0; 64];
        wrapped.copy_from_slice([self.0, keys::sha256(&[message])].as_flattened());
        wrapped
    }

    pub fn sign(&self, key: &SigningKey, message: &[u8]) -> [u8; 64] {
        key.sign(&self.prefix_digest(message)).to_bytes()
    }

    #[must_use]
    pub fn verify(&self, public: &[u8; 32], message: &[u8], signature: &[u8]) -> bool {
        keys::verify_ed25519(public, &self.prefix_digest(message), signature)
    }
}
