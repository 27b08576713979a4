//! Public-key encryption of pages for one firmware on one card.
//!
//! The sender generates an ephemeral X25519 key, and derives a shared secret with the X25519 form
//! of the key in the recipient firmware's certificate. Only the sender and the recipient know that
//! secret, so the ephemeral public key, which is stored with the pages, also identifies them.

use ed25519_dalek::VerifyingKey;
use x25519_dalek::{PublicKey, SharedSecret, StaticSecret};

use crate::identity::Identity;
use crate::seal::PageKey;
use crate::{chain, keys};

/// A firmware on a specific card. The card need not have booted it yet.
pub struct EnvelopeRecipient {
    pub device_key: [u8; 32],
    pub measurement: [u8; 32],
    key: PublicKey,
}

impl EnvelopeRecipient {
    /// Verifies `chain` (firmware certificate first) against `factory_key`, and returns its
    /// subject.
    pub fn from_chain(chain: [&[u8]; 2], factory_key: &[u8; 32]) -> Option<EnvelopeRecipient> {
        let (device_key, firmware) = chain::verify_chain_for_any_device(chain, factory_key).ok()?;
        let key = VerifyingKey::from_bytes(&firmware.key).ok().filter(|key| !key.is_weak())?;
        let key = key.to_montgomery().to_bytes().into();
        Some(EnvelopeRecipient { device_key, measurement: firmware.measurement, key })
    }

    /// Returns an ephemeral public key and the page key. `entropy` must be secret and never reused.
    pub fn seal(&self, entropy: &[u8; 32]) -> ([u8; 32], PageKey) {
        let secret = StaticSecret::from(*entropy);
        let public = PublicKey::from(&secret).to_bytes();
        (public, derive_page_key(&public, &secret.diffie_hellman(&self.key)))
    }
}

/// Derives the key of pages that were sealed for `identity` with the ephemeral key `public`. Pages
/// for any other recipient fail authentication under it.
pub fn open(identity: &Identity, public: &[u8; 32]) -> PageKey {
    let secret = StaticSecret::from(identity.signing_key().to_scalar_bytes());
    derive_page_key(public, &secret.diffie_hellman(&(*public).into()))
}

fn derive_page_key(public: &[u8; 32], shared: &SharedSecret) -> PageKey {
    PageKey::new(&keys::hkdf(public, shared.as_bytes(), b"strongroom envelope"))
}
