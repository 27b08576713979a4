//! Private keys. The card's build supports only Ed25519.

use alloc::vec::Vec;

use ed25519_dalek::{Signer, SigningKey};

use crate::x509;

// The host can time the card, and RSA's private operation has leaked that way (RUSTSEC-2023-0071).
#[cfg(all(feature = "rsa-signing", target_arch = "powerpc"))]
compile_error!("the card must not sign with RSA");

/// Erased on drop.
#[derive(Clone, Debug)]
pub enum PrivateKey {
    Ed25519(SigningKey),
    /// Has passed the checks in [`PartyKey::from_rsa`](crate::keys::PartyKey::from_rsa).
    #[cfg(feature = "rsa-signing")]
    Rsa(rsa::PrivateKey),
}

impl PrivateKey {
    /// The SubjectPublicKeyInfo.
    pub fn public(&self) -> Vec<u8> {
        match self {
            Self::Ed25519(key) => {
                [x509::ED25519_KEY_PREFIX, key.verifying_key().as_bytes()].concat()
            }
            #[cfg(feature = "rsa-signing")]
            Self::Rsa(key) => rsa::pkcs8::EncodePublicKey::to_public_key_der(key.as_public_key())
                .expect("every key has an encoding")
                .into_vec(),
        }
    }

    /// Signs for [`PublicKey::verify_plain`](crate::keys::PublicKey::verify_plain).
    pub fn sign_plain(&self, message: &[u8]) -> Vec<u8> {
        match self {
            Self::Ed25519(key) => key.sign(message).to_bytes().into(),
            // The salt and the blinding factors come from the system's random source.
            #[cfg(feature = "rsa-signing")]
            Self::Rsa(key) => {
                key.pss_sign::<sha2::Sha256>(message).expect("the key has signed before")
            }
        }
    }
}
