//! Verifies a card's certificate chain: the factory certifies the device key, and the device key
//! certifies the firmware's key and measurement.

use crate::domain;
use crate::tls::TlsError;
use crate::x509::{self, ParsedCertificate};

/// Verifies a `signature` from [`Identity::sign`](crate::identity::Identity::sign), and that
/// `chain` matches `factory_key` and `device_key`. Returns the signing firmware's measurement.
pub fn verify_firmware_signature(
    chain: [&[u8]; 2],
    factory_key: &[u8; 32],
    device_key: &[u8; 32],
    message: &[u8],
    signature: &[u8],
) -> Option<[u8; 32]> {
    let firmware = verify_chain(chain, factory_key, device_key).ok()?;
    domain::FIRMWARE.verify(&firmware.key, message, signature).then_some(firmware.measurement)
}

/// A firmware's measurement, and the public key whose private key only that firmware has.
pub struct AttestedFirmware {
    pub key: [u8; 32],
    pub measurement: [u8; 32],
}

/// Verifies `chain`, which is the firmware certificate followed by the device certificate.
pub fn verify_chain(
    chain: [&[u8]; 2],
    factory_key: &[u8; 32],
    device_key: &[u8; 32],
) -> Result<AttestedFirmware, TlsError> {
    let parse = |der| {
        let certificate = ParsedCertificate::parse(der).ok()?;
        Some((x509::parse_ed25519_key(certificate.key)?, certificate))
    };
    let (actual, device) = parse(chain[1]).ok_or(TlsError::NotAttested)?;
    if actual != *device_key {
        return Err(TlsError::WrongCard { expected: *device_key, actual });
    }
    if !device.is_signed_by(factory_key) {
        return Err(TlsError::WrongFactory { expected: *factory_key });
    }
    parse(chain[0])
        .filter(|(_, leaf)| leaf.is_signed_by(device_key))
        .and_then(|(key, leaf)| {
            Some(AttestedFirmware { key, measurement: leaf.get_firmware_measurement()? })
        })
        .ok_or(TlsError::NotAttested)
}

/// As [`verify_chain`], but accepts any device key that `factory_key` certified, and returns it.
pub fn verify_chain_for_any_device(
    chain: [&[u8]; 2],
    factory_key: &[u8; 32],
) -> Result<([u8; 32], AttestedFirmware), TlsError> {
    let device_key = ParsedCertificate::parse(chain[1])
        .ok()
        .and_then(|device| x509::parse_ed25519_key(device.key));
    let device_key = device_key.ok_or(TlsError::NotAttested)?;
    Ok((device_key, verify_chain(chain, factory_key, &device_key)?))
}

impl AttestedFirmware {
    pub fn require_measurement(&self, expected: [u8; 32]) -> Result<(), TlsError> {
        match self.measurement {
            actual if actual == expected => Ok(()),
            actual => Err(TlsError::WrongFirmware { expected, actual }),
        }
    }
}
