//! Boot's read-only view of the flash.

use core::ptr;

use strongroom_protocol::wire::enclosure::{FLASH_ADDRESS, SLOT_BYTES};

/// Returns the contents of both slots.
///
/// # Safety
///
/// The flash lies in the heap's range, so the calling image must never allocate.
pub unsafe fn get_slots() -> [&'static [u8]; 2] {
    // SAFETY: the range is mapped, and clear of both ends of the heap, which are all that an unused
    // allocator writes to.
    let slots = unsafe { &*ptr::with_exposed_provenance::<[[u8; SLOT_BYTES]; 2]>(FLASH_ADDRESS) };
    [&slots[0], &slots[1]]
}
