//! The identity of a card and its firmware.

use serde::{Deserialize, Serialize};

/// The identity that a card reports, or that a contract requires.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attestation {
    /// The key that certified the device key.
    pub factory_key: [u8; 32],
    pub device_key: [u8; 32],
    /// The firmware's measurement.
    pub firmware: [u8; 32],
    /// The version in the signed firmware image. It is in no certificate: the attested firmware
    /// compares it with the value in the handoff from boot.
    pub firmware_version: u64,
}
