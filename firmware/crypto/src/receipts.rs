//! Verifies the signature of an entry in a card's log.

use strongroom_protocol::attestation::Attestation;
use strongroom_protocol::receipt::{LOG_VERSION, SignedEntry};

use crate::identity;

/// Verifies that firmware on the device of `card` signed the entry, and returns its measurement.
pub fn verify_entry_signature(signed: &SignedEntry, card: &Attestation) -> Option<[u8; 32]> {
    let SignedEntry { entry, chain: [firmware, device], signature } = signed;
    if entry.version != LOG_VERSION || entry.device_key != card.device_key {
        return None;
    }
    identity::verify_firmware_signature(
        [firmware, device],
        &card.factory_key,
        &card.device_key,
        &entry.compute_hash(),
        signature,
    )
}
