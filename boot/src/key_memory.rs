//! Boot's region of key memory: secure storage that the host can neither read nor roll back.

use strongroom_crypto::identity::{Certificate, MAX_CERTIFICATE_BYTES};
use strongroom_protocol::wire::enclosure::KEY_MEMORY_BYTES;
use zeroize::Zeroizing;

use crate::fixed_layout::{read_field, write_fields};
use crate::image::FirmwareVersion;
use crate::slots::FlashSlot;

const MAGIC: [u8; 16] = *b"Strongroom keys\0";
const FORMAT_VERSION: u32 = 1;

#[derive(Clone)]
pub struct KeyMemory {
    pub secret: DeviceSecret,
    /// The public key that must have signed the firmware.
    pub owner_key: [u8; 32],
    /// The factory's public key.
    pub factory_key: [u8; 32],
    /// The public device key, which derives from `secret`.
    pub device_key: [u8; 32],
    /// The factory's certificate for `device_key`.
    pub certificate: Certificate,
    /// The newest firmware that has booted. Invariant: its version never decreases.
    pub installed: FirmwareVersion,
    /// The flash slot of `installed`. An update is written to the other slot.
    pub slot: FlashSlot,
}

#[derive(Clone)]
pub enum DeviceSecret {
    /// The card has never been powered on.
    Blank,
    Provisioned(Zeroizing<[u8; 32]>),
    Erased,
}

impl KeyMemory {
    /// Returns the state of a card that has never been powered on.
    pub fn blank(owner_key: [u8; 32], factory_key: [u8; 32]) -> Self {
        Self {
            secret: DeviceSecret::Blank,
            owner_key,
            factory_key,
            device_key: [0; _],
            certificate: Certificate::new(),
            installed: FirmwareVersion::default(),
            slot: FlashSlot::B,
        }
    }

    pub fn to_bytes(&self) -> Zeroizing<[u8; KEY_MEMORY_BYTES]> {
        let (state, secret) = match &self.secret {
            DeviceSecret::Blank => (0, &[0; 32]),
            DeviceSecret::Provisioned(secret) => (1, &**secret),
            DeviceSecret::Erased => (2, &[0; 32]),
        };
        let mut bytes = Zeroizing::new([0; _]);
        write_fields(
            &mut *bytes,
            &[
                &MAGIC,
                &FORMAT_VERSION.to_be_bytes(),
                &[state, self.slot as u8],
                secret,
                &self.owner_key,
                &self.factory_key,
                &self.device_key,
                &self.installed.version.to_be_bytes(),
                &self.installed.measurement,
                &(self.certificate.len() as u16).to_be_bytes(),
                &self.certificate,
            ],
        );
        bytes
    }

    /// The inverse of [`Self::to_bytes`]. Returns `None` for any other format.
    pub fn from_bytes(bytes: &[u8; KEY_MEMORY_BYTES]) -> Option<Self> {
        let rest = &mut &bytes[..];
        if read_field(rest)? != MAGIC || read_field(rest)? != FORMAT_VERSION.to_be_bytes() {
            return None;
        }
        let [state, slot] = read_field(rest)?;
        let secret = match (state, Zeroizing::new(read_field(rest)?)) {
            (0, _) => DeviceSecret::Blank,
            (1, secret) => DeviceSecret::Provisioned(secret),
            (2, _) => DeviceSecret::Erased,
            _ => return None,
        };
        let owner_key = read_field(rest)?;
        let factory_key = read_field(rest)?;
        let device_key = read_field(rest)?;
        let installed = FirmwareVersion {
            version: u64::from_be_bytes(read_field(rest)?),
            measurement: read_field(rest)?,
        };
        let length = u16::from_be_bytes(read_field(rest)?).into();
        let der = read_field::<MAX_CERTIFICATE_BYTES>(rest)?;
        let certificate = Certificate::from_slice(der.get(..length)?).ok()?;
        let slot = *FlashSlot::BOTH.get(usize::from(slot))?;
        Some(Self { secret, owner_key, factory_key, device_key, certificate, installed, slot })
    }
}
