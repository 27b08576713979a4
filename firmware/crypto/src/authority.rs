//! The two roots of trust: the factory's key and the card owner's key. The card has neither private
//! key.

use ed25519_dalek::SigningKey;
use zeroize::Zeroizing;

use crate::identity::Certificate;
use crate::{domain, keys, x509};

/// The factory's key, which certifies device keys that were generated inside a card.
pub struct ManufacturerKey(SigningKey);

impl ManufacturerKey {
    /// The key whose RFC 8032 private key is `seed`.
    pub fn from_seed(seed: &[u8; 32]) -> Self {
        Self(SigningKey::from_bytes(seed))
    }

    /// Derives the factory key of an ephemeral card for a local run.
    pub fn derive_ephemeral(device_secret: &[u8; 32]) -> Self {
        Self::from_seed(&Zeroizing::new(keys::derive(device_secret, "throwaway factory")))
    }

    pub fn public_key(&self) -> [u8; 32] {
        self.0.verifying_key().to_bytes()
    }

    /// Returns the self-signed root certificate. It is deterministic for a given key.
    pub fn issue_root_certificate(&self) -> Certificate {
        x509::issue_factory_certificate(&self.0)
    }

    pub fn certify_device(&self, device_key: &[u8; 32]) -> Certificate {
        x509::issue_device_certificate(&self.0, device_key)
    }
}

/// The card owner's key, which signs the firmware that a card may boot.
pub struct FirmwareSigningKey(SigningKey);

impl FirmwareSigningKey {
    /// The key whose RFC 8032 private key is `seed`.
    pub fn from_seed(seed: &[u8; 32]) -> Self {
        Self(SigningKey::from_bytes(seed))
    }

    /// Derives the owner key of an ephemeral card for a local run.
    pub fn derive_ephemeral(device_secret: &[u8; 32]) -> Self {
        Self::from_seed(&Zeroizing::new(keys::derive(device_secret, "throwaway owner")))
    }

    pub fn public_key(&self) -> [u8; 32] {
        self.0.verifying_key().to_bytes()
    }

    pub fn sign(&self, message: &[u8]) -> [u8; 64] {
        domain::OWNER.sign(&self.0, message)
    }

    /// Whether the holder of `public` made `signature` with [`FirmwareSigningKey::sign`].
    #[must_use]
    pub fn verify(public: &[u8; 32], message: &[u8], signature: &[u8; 64]) -> bool {
        domain::OWNER.verify(public, message, signature)
    }
}
