//! Parties' keys. A public key is a SubjectPublicKeyInfo in DER.

use alloc::vec::Vec;

use ed25519_dalek::SigningKey;

use crate::domain;
use crate::private_key::PrivateKey;
use crate::public_key::PartyPublicKey;

/// The private key with which a party signs contracts and authenticates in TLS.
#[derive(Clone, Debug)]
pub struct PartyKey(pub(crate) PrivateKey);

impl PartyKey {
    /// The Ed25519 key whose RFC 8032 private key is `seed`.
    pub fn from_seed(seed: &[u8; 32]) -> Self {
        Self(PrivateKey::Ed25519(SigningKey::from_bytes(seed)))
    }

    /// Rejects a key that the card would reject, or that cannot sign.
    #[cfg(feature = "rsa-signing")]
    pub fn from_rsa(key: rsa::PrivateKey) -> Result<Self, crate::keys::PartyKeyError> {
        let party = Self(PrivateKey::Rsa(key.clone()));
        PartyPublicKey::parse(&party.public())?;
        // A test signature is the only check that the key's factors are prime.
        key.pss_sign::<sha2::Sha256>(&[]).map_err(|_| crate::keys::PartyKeyError::Malformed)?;
        Ok(party)
    }

    /// Returns the SubjectPublicKeyInfo in DER.
    pub fn public(&self) -> Vec<u8> {
        self.0.public()
    }

    /// Signs `message` for [`verify`], in the party domain, so the signature is invalid in TLS or
    /// in a certificate.
    pub fn sign(&self, message: &[u8]) -> Vec<u8> {
        self.0.sign_plain(&domain::PARTY.prefix_digest(message))
    }
}

/// Whether the owner of `public` made `signature` with [`PartyKey::sign`].
#[must_use]
pub fn verify(public: &[u8], message: &[u8], signature: &[u8]) -> bool {
    PartyPublicKey::parse(public)
        .is_ok_and(|key| key.verify_plain(&domain::PARTY.prefix_digest(message), signature))
}
