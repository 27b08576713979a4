//! The server side of the handshake: the card, or a party in a job without a card.

use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;

use rustls::client::danger::HandshakeSignatureValid;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ServerConnectionData, UnbufferedServerConnection};
use rustls::unbuffered::UnbufferedStatus;
use rustls::{
    CommonState, DigitallySignedStruct, DistinguishedName, PeerIncompatible, ProtocolVersion,
    ServerConfig, SignatureScheme,
};

use strongroom_protocol::attestation::Attestation;

use super::provider::{self, signing};
use super::{RecordTransport, TlsError, TlsSession, TlsSessionError, handshake, random};
use crate::identity::Identity;
use crate::keys::PartyKey;
use crate::private_key::PrivateKey;
use crate::{chain, x509};

type Accepted = (TlsSession, Option<Vec<u8>>);

/// Accepts TLS sessions. It allocates on the heap, so the card creates one for each job.
pub struct TlsServer(Arc<ServerConfig>);

impl TlsServer {
    /// `entropy` must be secret, and newly read from the card's random source.
    pub fn new(identity: &Identity, entropy: &[u8; 32]) -> Self {
        Self::with_credentials(
            PrivateKey::Ed25519(identity.signing_key()),
            &identity.chain(),
            entropy,
        )
    }

    /// As [`TlsServer::new`], with a party's key as the server's identity.
    pub fn for_party(key: &PartyKey, entropy: &[u8; 32]) -> Self {
        Self::with_credentials(key.0.clone(), &[&x509::issue_party_certificate(&key.0)], entropy)
    }

    fn with_credentials(key: PrivateKey, chain: &[&[u8]], entropy: &[u8; 32]) -> Self {
        random::POOL.mix_entropy(entropy);
        let mut config = provider::configure(ServerConfig::builder_with_details)
            .with_client_cert_verifier(Arc::new(AcceptAnyClientKey))
            .with_cert_resolver(signing::make_credentials(key, chain));
        // Most clients list AES first, which is far slower on the card.
        config.ignore_client_order = true;
        config.send_tls13_tickets = 0;
        config.enable_secret_extraction = true;
        Self(Arc::new(config))
    }

    /// Runs a handshake, and returns the session with the client's authenticated public key. The
    /// caller must check that the key is authorized.
    ///
    /// The key is `None` if the client sent no certificate, which lets anyone fetch the card's
    /// chain.
    pub fn accept<W: RecordTransport>(
        &self,
        transport: &mut W,
    ) -> Result<Accepted, TlsSessionError<W::Error>> {
        self.accept_with(transport, |chain| {
            let party = chain.first().map(|der| signing::get_certificate_key(der).map(Vec::from));
            party.transpose().map_err(TlsError::from_rustls)
        })
    }

    /// Runs a handshake, and fails unless the client has the `expected` public key.
    pub fn accept_party<W: RecordTransport>(
        &self,
        transport: &mut W,
        expected: &[u8],
    ) -> Result<TlsSession, TlsSessionError<W::Error>> {
        let accepted =
            self.accept_with(transport, |chain| signing::require_key(chain.first(), expected));
        accepted.map(|(session, ())| session)
    }

    /// Runs a handshake with a card that has the factory and firmware of `local`, and returns the
    /// session with that card's device key.
    pub fn accept_worker<W: RecordTransport>(
        &self,
        transport: &mut W,
        local: &Attestation,
    ) -> Result<(TlsSession, [u8; 32]), TlsSessionError<W::Error>> {
        self.accept_with(transport, |chain| {
            let [leaf, device] = chain else { return Err(TlsError::NotAttested) };
            let (device_key, firmware) =
                chain::verify_chain_for_any_device([leaf, device], &local.factory_key)?;
            firmware.require_measurement(local.firmware).map(|()| device_key)
        })
    }

    /// Calls `verify_peer` with the client's chain, after the client has proved possession of the
    /// key in its first certificate.
    fn accept_with<W: RecordTransport, T>(
        &self,
        transport: &mut W,
        verify_peer: impl FnOnce(&[CertificateDer]) -> Result<T, TlsError>,
    ) -> Result<(TlsSession, T), TlsSessionError<W::Error>> {
        let mut connection =
            UnbufferedServerConnection::new(self.0.clone()).map_err(TlsError::from_rustls)?;
        handshake::run_handshake(&mut connection, transport)?;
        let peer = verify_peer(connection.peer_certificates().unwrap_or_default())?;
        let (secrets, _) =
            connection.dangerous_into_kernel_connection().map_err(TlsError::from_rustls)?;
        Ok((TlsSession::new(secrets), peer))
    }
}

impl handshake::HandshakeRole for UnbufferedServerConnection {
    type Data = ServerConnectionData;

    const PEER_HELLO_VERSION: ProtocolVersion = ProtocolVersion::TLSv1_0;

    fn process<'c, 'i>(&'c mut self, tls: &'i mut [u8]) -> UnbufferedStatus<'c, 'i, Self::Data> {
        self.process_tls_records(tls)
    }

    fn state(&self) -> &CommonState {
        self
    }
}

/// Contracts identify parties by key, so the issuer of a client certificate is irrelevant.
#[derive(Debug)]
struct AcceptAnyClientKey;

impl ClientCertVerifier for AcceptAnyClientKey {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        certificate: &CertificateDer,
        _: &[CertificateDer],
        _: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        signing::get_certificate_key(certificate).map(|_| ClientCertVerified::assertion())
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
        vec![SignatureScheme::ED25519, SignatureScheme::RSA_PSS_SHA256]
    }
}
