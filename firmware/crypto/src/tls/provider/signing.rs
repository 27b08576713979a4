//! Handshake signatures, which prove possession of a certificate's private key.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;

use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::KeyProvider;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, Signer, SigningKey, SingleCertAndKey};
use rustls::{CertificateError, DigitallySignedStruct, Error, SignatureAlgorithm, SignatureScheme};

use crate::keys::PartyPublicKey;
use crate::private_key::PrivateKey;
use crate::tls::TlsError;
use crate::x509::ParsedCertificate;

/// Pairs a certificate `chain` with the private `key` of its first certificate.
pub fn make_credentials(key: PrivateKey, chain: &[&[u8]]) -> Arc<SingleCertAndKey> {
    let chain = chain.iter().map(|der| der.to_vec().into()).collect();
    Arc::new(CertifiedKey::new(chain, Arc::new(key)).into())
}

/// The public key in a peer's certificate.
pub fn get_certificate_key<'a>(certificate: &'a CertificateDer) -> Result<&'a [u8], Error> {
    Ok(ParsedCertificate::parse(certificate).map_err(|_| CertificateError::BadEncoding)?.key)
}

/// Checks that `certificate` is present and contains the `expected` key.
pub fn require_key(certificate: Option<&CertificateDer>, expected: &[u8]) -> Result<(), TlsError> {
    let actual = certificate.and_then(|certificate| get_certificate_key(certificate).ok());
    if actual == Some(expected) { Ok(()) } else { Err(TlsError::WrongParty) }
}

/// Checks that the key in a peer's `certificate` signed the handshake.
pub fn verify(
    message: &[u8],
    certificate: &CertificateDer,
    signed: &DigitallySignedStruct,
) -> Result<HandshakeSignatureValid, Error> {
    let key = PartyPublicKey::parse(get_certificate_key(certificate)?)
        .map_err(|_| CertificateError::BadEncoding)?;
    let scheme = match key {
        PartyPublicKey::Ed25519(_) => SignatureScheme::ED25519,
        PartyPublicKey::Rsa(_) => SignatureScheme::RSA_PSS_SHA256,
    };
    if signed.scheme != scheme || !key.verify_plain(message, signed.signature()) {
        return Err(CertificateError::BadSignature.into());
    }
    Ok(HandshakeSignatureValid::assertion())
}

impl SigningKey for PrivateKey {
    fn choose_scheme(&self, offered: &[SignatureScheme]) -> Option<Box<dyn Signer>> {
        offered.contains(&self.scheme()).then(|| Box::new(self.clone()) as _)
    }

    fn algorithm(&self) -> SignatureAlgorithm {
        match self {
            Self::Ed25519(_) => SignatureAlgorithm::ED25519,
            #[cfg(feature = "rsa-signing")]
            Self::Rsa(_) => SignatureAlgorithm::RSA,
        }
    }
}

impl Signer for PrivateKey {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, Error> {
        Ok(self.sign_plain(message))
    }

    fn scheme(&self) -> SignatureScheme {
        match self {
            Self::Ed25519(_) => SignatureScheme::ED25519,
            #[cfg(feature = "rsa-signing")]
            Self::Rsa(_) => SignatureScheme::RSA_PSS_SHA256,
        }
    }
}

/// A provider must have a key loader, though keys come only from [`make_credentials`].
#[derive(Debug)]
pub struct NoKeyFiles;

impl KeyProvider for NoKeyFiles {
    fn load_private_key(&self, _: PrivateKeyDer<'static>) -> Result<Arc<dyn SigningKey>, Error> {
        Err(Error::General("keys are not loaded from DER".into()))
    }
}
