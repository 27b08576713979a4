//! The jump from boot to the firmware, and the one page of data that boot passes to it.

use core::ptr;

use strongroom_protocol::wire::enclosure::FIRMWARE_ADDRESS;

use crate::layout::{self, PAGE_BYTES};
use crate::{cpu, fault, heap};

/// Copies `firmware` to its load address and `bytes` to the handoff page, wipes all other memory
/// that boot has used, and jumps to `entry`.
///
/// # Safety
///
/// Only boot may call this. `firmware` must be an image for this card, no larger than a slot of
/// flash, and `entry` its entry point.
pub unsafe fn launch_firmware<const N: usize>(firmware: &[u8], entry: usize, bytes: &[u8; N]) -> ! {
    // SAFETY: with translation off, the firmware's region is writable, and it ends below boot and
    // the flash. Nothing else uses the handoff page, and no wiped memory is used again.
    unsafe {
        cpu::set_msr(cpu::MSR_FLAT);
        ptr::with_exposed_provenance_mut::<u8>(FIRMWARE_ADDRESS)
            .copy_from_nonoverlapping(firmware.as_ptr(), firmware.len());
        get_page::<N>().write_volatile(*bytes);
        fault::wipe_and_jump(heap::get_high_water(), layout::handoff(), entry)
    }
}

/// Reads the handoff page, and zeroes it.
pub fn take_data<const N: usize>() -> [u8; N] {
    // SAFETY: nothing else uses the handoff page, and any bytes are valid.
    unsafe {
        let bytes = get_page::<N>().read_volatile();
        get_page::<N>().write_volatile([0; N]);
        bytes
    }
}

fn get_page<const N: usize>() -> *mut [u8; N] {
    const { assert!(N <= PAGE_BYTES) };
    ptr::with_exposed_provenance_mut(layout::handoff())
}
