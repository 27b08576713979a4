//! The attested identity of a card and the firmware that it booted.
//!
//! Only boot has access to the device secret. It passes the firmware an [`Identity`]: a key that is
//! unique to that image on that card, and its certificate chain.

use ed25519_dalek::SigningKey;
use strongroom_protocol::attestation::Attestation;
use zeroize::Zeroizing;

use crate::authority::ManufacturerKey;
#[cfg(feature = "sessions")]
pub use crate::chain::verify_firmware_signature;
pub use crate::self_test::self_test;
pub use crate::x509::{Encoded as Certificate, MAX_BYTES as MAX_CERTIFICATE_BYTES};
use crate::{domain, keys, x509};

/// The measurement of a firmware image: its SHA-256.
pub fn measure(image: &[u8]) -> [u8; 32] {
    keys::sha256(&[image])
}

/// Returns the public device key, by which contracts identify the card with `device_secret`.
pub fn derive_device_public_key(device_secret: &[u8; 32]) -> [u8; 32] {
    derive_device_key(device_secret).verifying_key().to_bytes()
}

fn derive_device_key(device_secret: &[u8; 32]) -> SigningKey {
    SigningKey::from_bytes(&Zeroizing::new(keys::derive(device_secret, "strongroom device key")))
}

/// The firmware's signing key and its certificate chain. The key is erased on drop.
pub struct Identity {
    seed: Zeroizing<[u8; 32]>,
    attestation: Attestation,
    chain: [x509::Encoded; 2],
}

/// The first byte of the handoff. It is versioned because firmware is updated and boot is not.
const HANDOFF_VERSION: u8 = 2;

/// The size of a certificate in the handoff: a big-endian length, then the padded DER.
const SLOT_BYTES: usize = 2 + x509::MAX_BYTES;

/// The seed, and the attestation's three keys and hashes and its version.
const FIELD_BYTES: usize = 4 * 32 + 8;

impl Identity {
    /// Size of the handoff: its version, the fields and two certificates.
    pub const BYTES: usize = 1 + FIELD_BYTES + 2 * SLOT_BYTES;

    /// The identity of the image with this `measurement` and `version` on the card with this
    /// `device_secret`, whose device key `factory_key` certified in `certificate`.
    ///
    /// Uses no heap. Copies of the device key may remain on the stack, which boot must wipe.
    pub fn new(
        device_secret: &[u8; 32],
        factory_key: &[u8; 32],
        certificate: Certificate,
        measurement: &[u8; 32],
        version: u64,
    ) -> Self {
        let device = derive_device_key(device_secret);
        let seed =
            Zeroizing::new(keys::hkdf(measurement, device_secret, b"strongroom firmware key"));
        let firmware = SigningKey::from_bytes(&seed).verifying_key();
        Self {
            seed,
            attestation: Attestation {
                factory_key: *factory_key,
                device_key: device.verifying_key().to_bytes(),
                firmware: *measurement,
                firmware_version: version,
            },
            chain: [
                x509::issue_firmware_certificate(&device, firmware.as_bytes(), measurement),
                certificate,
            ],
        }
    }

    /// Returns the identity of firmware version 1 on an ephemeral card, certified by
    /// [`ManufacturerKey::derive_ephemeral`].
    pub fn derive(device_secret: &[u8; 32], measurement: &[u8; 32]) -> Self {
        let factory = ManufacturerKey::derive_ephemeral(device_secret);
        let certificate = factory.certify_device(&derive_device_public_key(device_secret));
        Self::new(device_secret, &factory.public_key(), certificate, measurement, 1)
    }

    /// The card, and the firmware that it booted.
    pub fn attestation(&self) -> Attestation {
        self.attestation
    }

    /// A secret for one `purpose` and `salt`, which only this firmware on this card can derive.
    pub fn derive_secret(&self, purpose: &str, salt: &[u8; 32]) -> [u8; 32] {
        keys::hkdf(salt, &*self.seed, purpose.as_bytes())
    }

    /// Signs `message` in the firmware's domain, so the signature is invalid in TLS.
    pub fn sign(&self, message: &[u8]) -> [u8; 64] {
        domain::FIRMWARE.sign(&self.signing_key(), message)
    }

    /// The firmware's certificate and then the device's, in DER.
    pub fn chain(&self) -> [&[u8]; 2] {
        self.chain.each_ref().map(|certificate| certificate.as_slice())
    }

    pub(crate) fn signing_key(&self) -> SigningKey {
        SigningKey::from_bytes(&self.seed)
    }

    /// Encodes the handoff from boot to the firmware. It contains the firmware's private key.
    pub fn to_bytes(&self) -> Zeroizing<[u8; Self::BYTES]> {
        let mut bytes = Zeroizing::new([0; Self::BYTES]);
        bytes[0] = HANDOFF_VERSION;
        let (fields, slots) = bytes[1..].split_at_mut(FIELD_BYTES);
        let Attestation { factory_key, device_key, firmware, firmware_version } = &self.attestation;
        let version = firmware_version.to_be_bytes();
        let values: [&[u8]; _] = [&*self.seed, factory_key, device_key, firmware, &version];
        for (field, value) in fields.chunks_mut(32).zip(values) {
            field.copy_from_slice(value);
        }
        for (slot, certificate) in slots.chunks_exact_mut(SLOT_BYTES).zip(&self.chain) {
            slot[..2].copy_from_slice(&(certificate.len() as u16).to_be_bytes());
            slot[2..][..certificate.len()].copy_from_slice(certificate);
        }
        bytes
    }

    /// The inverse of [`Self::to_bytes`]. Returns `None` for any other format.
    pub fn from_bytes(bytes: &[u8; Self::BYTES]) -> Option<Self> {
        let rest = bytes.strip_prefix(&[HANDOFF_VERSION])?;
        let (seed, rest) = rest.split_first_chunk()?;
        let (&factory_key, rest) = rest.split_first_chunk()?;
        let (&device_key, rest) = rest.split_first_chunk()?;
        let (&firmware, rest) = rest.split_first_chunk()?;
        let (&version, rest) = rest.split_first_chunk()?;
        let firmware_version = u64::from_be_bytes(version);
        let (leaf, device) = rest.split_at(SLOT_BYTES);
        Some(Self {
            seed: Zeroizing::new(*seed),
            attestation: Attestation { factory_key, device_key, firmware, firmware_version },
            chain: [read_slot(leaf)?, read_slot(device)?],
        })
    }
}

fn read_slot(slot: &[u8]) -> Option<x509::Encoded> {
    let (length, der) = slot.split_first_chunk()?;
    x509::Encoded::from_slice(der.get(..usize::from(u16::from_be_bytes(*length)))?).ok()
}
