//! Why a session failed.

use rustls::AlertDescription;

/// An error from the [`RecordTransport`](super::RecordTransport), or from TLS.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum TlsSessionError<E> {
    #[error("{0}")]
    Transport(E),
    #[error(transparent)]
    Tls(#[from] TlsError),
}

/// An invalid peer, or invalid TLS traffic.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum TlsError {
    #[error(
        "wrong card: the contract names device key {}, but the card that answered has {}",
        hex::encode(expected),
        hex::encode(actual)
    )]
    WrongCard { expected: [u8; 32], actual: [u8; 32] },
    #[error(
        "wrong factory: the contract names factory key {}, which did not sign the card's certificate",
        hex::encode(expected)
    )]
    WrongFactory { expected: [u8; 32] },
    #[error(
        "wrong firmware: the contract names {}, but the card booted {}",
        hex::encode(expected),
        hex::encode(actual)
    )]
    WrongFirmware { expected: [u8; 32], actual: [u8; 32] },
    #[error("the card's certificate is not a firmware attestation signed by its device key")]
    NotAttested,
    #[error("wrong key: the other side does not have the one that the contract names for it")]
    WrongParty,
    #[error("the other side did not prove that it holds the key in its certificate")]
    KeyNotProven,
    #[error("the traffic was altered on its way: a record was changed, dropped or repeated")]
    Altered,
    #[error("the other side closed the session early")]
    ClosedEarly,
    #[error("the other side sent more when it should have closed the session")]
    NotClosed,
    #[error("the other side refused the session (TLS alert {0:?})")]
    Rejected(AlertDescription),
    #[error("the other side violated the session protocol: {0}")]
    ProtocolViolation(&'static str),
    #[error("the session has already closed or failed")]
    Ended,
    #[error("an AES-GCM session carries at most 128 GB each way; offer ChaCha20-Poly1305")]
    KeyExhausted,
    #[error("the TLS handshake failed: {0}")]
    Handshake(rustls::Error),
}

impl TlsError {
    pub(super) fn from_alert(alert: AlertDescription) -> Self {
        match alert {
            AlertDescription::CloseNotify => Self::ClosedEarly,
            AlertDescription::BadRecordMac => Self::Altered,
            other => Self::Rejected(other),
        }
    }

    pub(super) fn from_rustls(error: rustls::Error) -> Self {
        use rustls::Error::*;
        match error {
            DecryptError => Self::Altered,
            AlertReceived(alert) => Self::from_alert(alert),
            InvalidCertificate(_) | NoCertificatesPresented => Self::KeyNotProven,
            other => Self::Handshake(other),
        }
    }
}
