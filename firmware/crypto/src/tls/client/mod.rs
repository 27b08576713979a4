//! The client side of the handshake, for a party or a worker, and its verification of the server.

use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{ClientConnectionData, Resumption, UnbufferedClientConnection};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::unbuffered::UnbufferedStatus;
use rustls::{
    CertificateError, ClientConfig, CommonState, DigitallySignedStruct, PeerIncompatible,
    ProtocolVersion, SignatureScheme,
};
use spin::mutex::SpinMutex;
use strongroom_protocol::attestation::Attestation;

use super::provider::{self, signing};
use super::{RecordTransport, TlsError, TlsSession, TlsSessionError, handshake, random};
use crate::identity::Identity;
use crate::keys::PartyKey;
use crate::private_key::PrivateKey;
use crate::{chain, x509};

/// Opens a session with the `expected` card. The party's certificate is sent only after the card is
/// verified. The attested firmware checks `firmware_version` itself.
///
/// `entropy` must be secret, and newly read from the system's random source.
pub fn connect<W: RecordTransport>(
    transport: &mut W,
    key: &PartyKey,
    expected: &Attestation,
    entropy: &[u8; 32],
) -> Result<TlsSession, TlsSessionError<W::Error>> {
    let certificate = x509::issue_party_certificate(&key.0);
    let verifier = PeerVerifier::new(ExpectedPeer::Card(*expected));
    open_session(transport, &key.0, &[&certificate], verifier, entropy)
}

/// As [`connect`], where the server is the party with the `expected` public key.
pub fn connect_to_party<W: RecordTransport>(
    transport: &mut W,
    key: &PartyKey,
    expected: &[u8],
    entropy: &[u8; 32],
) -> Result<TlsSession, TlsSessionError<W::Error>> {
    let certificate = x509::issue_party_certificate(&key.0);
    let verifier = PeerVerifier::new(ExpectedPeer::Party(expected.into()));
    open_session(transport, &key.0, &[&certificate], verifier, entropy)
}

/// Opens a session with any card from the same factory that runs the same firmware as this one.
pub fn connect_as_worker<W: RecordTransport>(
    transport: &mut W,
    identity: &Identity,
    entropy: &[u8; 32],
) -> Result<TlsSession, TlsSessionError<W::Error>> {
    let key = PrivateKey::Ed25519(identity.signing_key());
    let verifier = PeerVerifier::new(ExpectedPeer::AnyMatchingCard(identity.attestation()));
    open_session(transport, &key, &identity.chain(), verifier, entropy)
}

/// The first certificate of `chain` must be for `key`.
fn open_session<W: RecordTransport>(
    transport: &mut W,
    key: &PrivateKey,
    chain: &[&[u8]],
    verifier: Arc<PeerVerifier>,
    entropy: &[u8; 32],
) -> Result<TlsSession, TlsSessionError<W::Error>> {
    random::POOL.mix_entropy(entropy);
    let mut connection =
        start_connection(key, chain, verifier.clone()).map_err(TlsError::from_rustls)?;
    handshake::run_handshake(&mut connection, transport)
        .map_err(|error| verifier.error.lock().take().map_or(error, TlsSessionError::Tls))?;
    let (secrets, _) =
        connection.dangerous_into_kernel_connection().map_err(TlsError::from_rustls)?;
    Ok(TlsSession::new(secrets))
}

fn start_connection(
    key: &PrivateKey,
    chain: &[&[u8]],
    verifier: Arc<PeerVerifier>,
) -> Result<UnbufferedClientConnection, rustls::Error> {
    let credentials = signing::make_credentials(key.clone(), chain);
    let mut config = provider::configure(ClientConfig::builder_with_details)
        .dangerous()
        .with_custom_certificate_verifier(verifier)
        .with_client_cert_resolver(credentials);
    config.resumption = Resumption::disabled();
    config.enable_sni = false;
    config.enable_secret_extraction = true;
    // rustls requires a server name, but neither sends nor checks this one: a card is identified by
    // its key.
    let name = ServerName::try_from("card").expect("a valid DNS name");
    UnbufferedClientConnection::new(Arc::new(config), name)
}

impl handshake::HandshakeRole for UnbufferedClientConnection {
    type Data = ClientConnectionData;

    const PEER_HELLO_VERSION: ProtocolVersion = ProtocolVersion::TLSv1_2;

    fn process<'c, 'i>(&'c mut self, tls: &'i mut [u8]) -> UnbufferedStatus<'c, 'i, Self::Data> {
        self.process_tls_records(tls)
    }

    fn state(&self) -> &CommonState {
        self
    }
}

#[derive(Debug)]
enum ExpectedPeer {
    Card(Attestation),
    /// Any device from the same factory, with the same firmware.
    AnyMatchingCard(Attestation),
    Party(Vec<u8>),
}

#[derive(Debug)]
struct PeerVerifier {
    expected: ExpectedPeer,
    /// The verification error. Without `std`, a rustls error cannot wrap a custom error.
    error: SpinMutex<Option<TlsError>>,
}

impl PeerVerifier {
    fn new(expected: ExpectedPeer) -> Arc<PeerVerifier> {
        Arc::new(PeerVerifier { expected, error: SpinMutex::new(None) })
    }

    fn verify_peer(
        &self,
        leaf: &CertificateDer,
        issuers: &[CertificateDer],
    ) -> Result<(), TlsError> {
        let get_chain =
            || Ok::<_, TlsError>([&leaf[..], &issuers.first().ok_or(TlsError::NotAttested)?[..]]);
        match &self.expected {
            ExpectedPeer::Card(card) => {
                chain::verify_chain(get_chain()?, &card.factory_key, &card.device_key)?
                    .require_measurement(card.firmware)
            }
            ExpectedPeer::AnyMatchingCard(card) => {
                let (_, firmware) =
                    chain::verify_chain_for_any_device(get_chain()?, &card.factory_key)?;
                firmware.require_measurement(card.firmware)
            }
            ExpectedPeer::Party(key) => signing::require_key(Some(leaf), key),
        }
    }
}

impl ServerCertVerifier for PeerVerifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer,
        issuers: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        self.verify_peer(leaf, issuers).map_err(|error| {
            *self.error.lock() = Some(error);
            CertificateError::ApplicationVerificationFailure
        })?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Err(PeerIncompatible::Tls12NotOffered.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        signing::verify(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        match self.expected {
            ExpectedPeer::Party(_) => {
                vec![SignatureScheme::ED25519, SignatureScheme::RSA_PSS_SHA256]
            }
            _ => vec![SignatureScheme::ED25519],
        }
    }
}

#[cfg(test)]
mod tests;
