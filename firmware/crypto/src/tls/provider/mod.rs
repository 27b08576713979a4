//! A rustls `CryptoProvider` built on the RustCrypto and dalek crates.

mod aead;
mod hash;
mod key_exchange;
pub mod signing;

use alloc::sync::Arc;
use alloc::vec;
use core::time::Duration;

use rustls::crypto::tls13::HkdfUsingHmac;
use rustls::crypto::{CipherSuiteCommon, CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::UnixTime;
use rustls::time_provider::TimeProvider;
use rustls::{
    CipherSuite, ConfigBuilder, ConfigSide, Tls13CipherSuite, WantsVerifier, WantsVersions,
};

pub use self::key_exchange::X25519KeyExchange;
use super::random;
use super::record::RecordAlgorithm;

pub static HKDF: HkdfUsingHmac = HkdfUsingHmac(&hash::HmacSha256);

/// In order of preference.
static SUITES: [Tls13CipherSuite; 2] = [
    make_suite(CipherSuite::TLS13_CHACHA20_POLY1305_SHA256, &RecordAlgorithm::ChaCha20Poly1305),
    make_suite(CipherSuite::TLS13_AES_128_GCM_SHA256, &RecordAlgorithm::Aes128Gcm),
];

const fn make_suite(suite: CipherSuite, algorithm: &'static RecordAlgorithm) -> Tls13CipherSuite {
    Tls13CipherSuite {
        common: CipherSuiteCommon {
            suite,
            hash_provider: &hash::Sha256,
            confidentiality_limit: algorithm.max_records(),
        },
        hkdf_provider: &HKDF,
        aead_alg: algorithm,
        quic: None,
    }
}

/// Starts either side's configuration, given its `builder_with_details`.
///
/// The provider is never installed as the process default, which would leak it on the card's heap.
pub fn configure<S: ConfigSide>(
    builder: impl FnOnce(Arc<CryptoProvider>, Arc<dyn TimeProvider>) -> ConfigBuilder<S, WantsVersions>,
) -> ConfigBuilder<S, WantsVerifier> {
    let provider = CryptoProvider {
        cipher_suites: SUITES.iter().map(Into::into).collect(),
        kx_groups: vec![&key_exchange::X25519],
        // Only rustls's built-in certificate verifiers use these, and both sides have custom
        // verifiers.
        signature_verification_algorithms: WebPkiSupportedAlgorithms { all: &[], mapping: &[] },
        secure_random: &random::POOL,
        key_provider: &signing::NoKeyFiles,
    };
    builder(Arc::new(provider), Arc::new(NoClock))
        .with_protocol_versions(&[&rustls::version::TLS13])
        .expect("the suites and the group are for TLS 1.3")
}

/// Certificates never expire and there are no tickets, so nothing depends on the time.
#[derive(Debug)]
struct NoClock;

impl TimeProvider for NoClock {
    fn current_time(&self) -> Option<UnixTime> {
        Some(UnixTime::since_unix_epoch(Duration::ZERO))
    }
}
