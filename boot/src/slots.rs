//! Selects which of the two flash slots to boot.
//!
//! An update writes only to the spare slot, and takes effect only once boot has verified it and
//! recorded it in key memory. Until then the current slot is unmodified and still bootable, so a
//! torn or reordered write is safe.

use strongroom_protocol::wire::enclosure::{HaltReason, SLOT_BYTES};

use crate::image::{self, ImageError, ImageHeader, VerifiedImage};
use crate::key_memory::KeyMemory;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FlashSlot {
    A = 0,
    B = 1,
}

impl FlashSlot {
    pub const BOTH: [Self; 2] = [Self::A, Self::B];

    pub fn other(self) -> Self {
        Self::BOTH[1 - self as usize]
    }

    /// Returns the slot's byte offset in the flash.
    pub fn offset(self) -> usize {
        self as usize * SLOT_BYTES
    }
}

/// Returns the newest bootable image. The other slot is hashed only if the one with the higher
/// header version fails verification.
pub fn select_image<'a>(
    slots: [&'a [u8]; 2],
    keys: &KeyMemory,
) -> Result<(FlashSlot, VerifiedImage<'a>), HaltReason<&'static str>> {
    let get_claimed_version = |slot: FlashSlot| {
        ImageHeader::parse(slots[slot as usize]).map(|header| header.firmware_version.version)
    };
    let current = keys.slot;
    let spare = keys.slot.other();
    let order = if get_claimed_version(spare) > get_claimed_version(current) {
        [spare, current]
    } else {
        [current, spare]
    };

    let mut halt_reason = HaltReason::NoFirmware;
    for slot in order {
        match image::verify(slots[slot as usize], &keys.owner_key, &keys.installed) {
            Ok(image) => return Ok((slot, image)),
            Err(ImageError::Rollback { installed }) => {
                halt_reason = HaltReason::Rollback { installed }
            }
            Err(_) => {}
        }
    }
    Err(halt_reason)
}
