//! Parties' signing keys, hashing and key derivation.

use ed25519_dalek::{Signature, VerifyingKey};
use hkdf::Hkdf;
use sha2::{Digest, Sha256};

#[cfg(feature = "sessions")]
pub use crate::party::{PartyKey, verify};
#[cfg(feature = "sessions")]
pub use crate::public_key::{PartyKeyError, PartyPublicKey};

/// Verifies an Ed25519 signature with no domain prefix. Rejects weak keys and non-canonical
/// signatures.
pub(crate) fn verify_ed25519(public: &[u8; 32], message: &[u8], signature: &[u8]) -> bool {
    VerifyingKey::from_bytes(public)
        .and_then(|key| key.verify_strict(message, &Signature::from_slice(signature)?))
        .is_ok()
}

/// Returns the SHA-256 of the concatenation of `chunks`, with no separators.
pub fn sha256(chunks: &[&[u8]]) -> [u8; 32] {
    chunks.iter().fold(Sha256::new(), Digest::chain_update).finalize().into()
}

/// Derives a subkey for `purpose`. It reveals neither `secret` nor any other subkey.
pub fn derive(secret: &[u8; 32], purpose: &str) -> [u8; 32] {
    hkdf(&[], secret, purpose.as_bytes())
}

/// The first 32 bytes of HKDF-SHA-256.
pub(crate) fn hkdf(salt: &[u8], secret: &[u8], info: &[u8]) -> [u8; 32] {
    let mut key = [0; 32];
    Hkdf::<Sha256>::new(Some(salt), secret)
        .expand(info, &mut key)
        .expect("HKDF gives up to 255 blocks");
    key
}
