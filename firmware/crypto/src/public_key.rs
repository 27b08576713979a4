//! Peers' public keys, and signature verification.

use core::fmt;
use core::ops::RangeInclusive;

use der::Decode;
use ed25519_dalek::VerifyingKey;
use rsa::pkcs1::{self, RsaPublicKeyRef};
use rsa::pkcs8::SubjectPublicKeyInfoRef;
use rsa::traits::PublicKeyParts;
use sha2::Sha256;

use crate::{keys, x509};

/// The limits on size and exponent bound the work that an unauthenticated peer can cause the card.
const RSA_BITS: RangeInclusive<usize> = 2048..=4096;
const MAX_EXPONENT_BYTES: usize = 4;

/// Why a key is not accepted as a party's key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PartyKeyError {
    #[error("the key is damaged")]
    Malformed,
    #[error("the key is of another kind than Ed25519 or plain RSA, such as EC")]
    Kind,
    #[error("the key is one for which anybody can sign")]
    Weak,
    #[error("the RSA key has {0} bits, and must have {min} to {max}", min = RSA_BITS.start(), max = RSA_BITS.end())]
    Size(usize),
    #[error("the RSA key's public exponent has more than {} bits", 8 * MAX_EXPONENT_BYTES)]
    Exponent,
}

/// Displays as its kind and size.
#[derive(Clone, Debug)]
pub enum PartyPublicKey {
    Ed25519([u8; 32]),
    Rsa(rsa::PublicKey),
}

impl PartyPublicKey {
    /// Reads a SubjectPublicKeyInfo. Only DER is accepted, so equal keys have equal bytes.
    pub fn parse(der: &[u8]) -> Result<Self, PartyKeyError> {
        if let Some(key) = x509::parse_ed25519_key(der) {
            let is_weak =
                VerifyingKey::from_bytes(&key).map_err(|_| PartyKeyError::Malformed)?.is_weak();
            return if is_weak { Err(PartyKeyError::Weak) } else { Ok(Self::Ed25519(key)) };
        }
        let info = SubjectPublicKeyInfoRef::from_der(der).map_err(|_| PartyKeyError::Malformed)?;
        if info.algorithm != pkcs1::ALGORITHM_ID {
            return Err(PartyKeyError::Kind);
        }
        let key = info.subject_public_key.as_bytes().ok_or(PartyKeyError::Malformed)?;
        let key = RsaPublicKeyRef::from_der(key).map_err(|_| PartyKeyError::Malformed)?;
        let modulus = key.modulus.as_bytes();
        let bits = 8 * modulus.len()
            - modulus.first().map_or(0, |first_byte| first_byte.leading_zeros() as usize);
        if !RSA_BITS.contains(&bits) {
            return Err(PartyKeyError::Size(bits));
        }
        if key.public_exponent.as_bytes().len() > MAX_EXPONENT_BYTES {
            return Err(PartyKeyError::Exponent);
        }
        key.try_into().map(Self::Rsa).map_err(|_| PartyKeyError::Malformed)
    }

    /// Verifies a signature of `message` with no domain prefix: Ed25519, or RSA-PSS with SHA-256
    /// and 32 bytes of salt.
    #[must_use]
    pub fn verify_plain(&self, message: &[u8], signature: &[u8]) -> bool {
        match self {
            Self::Ed25519(key) => keys::verify_ed25519(key, message, signature),
            Self::Rsa(key) => key.pss_verify::<Sha256>(message, signature).is_ok(),
        }
    }
}

impl fmt::Display for PartyPublicKey {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Ed25519(_) => f.write_str("Ed25519"),
            Self::Rsa(key) => write!(f, "RSA-{}", key.n().bit_width()),
        }
    }
}
