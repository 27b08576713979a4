//! Verifies a server's certificate, which may itself be one of the trusted certificates.
//!
//! WebPKI rejects a server certificate that is marked as a CA or has no subject alternative name,
//! and `openssl req -x509` creates both by default. A certificate that the user has listed needs no
//! chain, so only its validity period and name are checked.

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, SignatureScheme};
use std::sync::Arc;
use x509_cert::Certificate;
use x509_cert::der::Decode;
use x509_cert::der::oid::db::{rfc4519::COMMON_NAME, rfc5280::ID_CE_SUBJECT_ALT_NAME};

#[derive(Debug)]
pub struct PinningVerifier {
    pub trusted_certificates: Vec<CertificateDer<'static>>,
    /// Verifies every other certificate, and all handshake signatures.
    pub chain_verifier: Arc<WebPkiServerVerifier>,
}

fn verify_pinned_certificate(
    der: &CertificateDer,
    server_name: &ServerName,
    now: UnixTime,
) -> Result<(), Error> {
    let certificate = Certificate::from_der(der).map_err(|_| CertificateError::BadEncoding)?;
    let fields = certificate.tbs_certificate;
    if now.as_secs() < fields.validity.not_before.to_unix_duration().as_secs() {
        return Err(CertificateError::NotValidYet.into());
    }
    if now.as_secs() > fields.validity.not_after.to_unix_duration().as_secs() {
        return Err(CertificateError::Expired.into());
    }
    // As in libpq, the common name counts only if there is no alternative name.
    let mut extensions = fields.extensions.iter().flatten();
    let has_alternative_name = extensions.any(|entry| entry.extn_id == ID_CE_SUBJECT_ALT_NAME);
    let mut attributes = fields.subject.0.iter().flat_map(|component| component.0.iter());
    let is_common_name = attributes.any(|attribute| {
        attribute.oid == COMMON_NAME
            && attribute.value.value().eq_ignore_ascii_case(server_name.to_str().as_bytes())
    });
    if is_common_name && !has_alternative_name {
        return Ok(());
    }
    verify_server_name(&ParsedCertificate::try_from(der)?, server_name)
}

impl ServerCertVerifier for PinningVerifier {
    fn verify_server_cert(
        &self,
        end_entity: &CertificateDer,
        intermediates: &[CertificateDer],
        server_name: &ServerName,
        ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.trusted_certificates.iter().any(|trusted| trusted[..] == end_entity[..]) {
            verify_pinned_certificate(end_entity, server_name, now)?;
            return Ok(ServerCertVerified::assertion());
        }
        let verifier = &self.chain_verifier;
        verifier.verify_server_cert(end_entity, intermediates, server_name, ocsp_response, now)
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.chain_verifier.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.chain_verifier.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.chain_verifier.supported_verify_schemes()
    }
}
