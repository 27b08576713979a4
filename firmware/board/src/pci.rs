//! Finds the shared-memory device on the PCI bus, and assigns its address.

use core::ptr;

use crate::layout;

/// Device and vendor of `ivshmem`.
const WINDOW_ID: u32 = 0x1110_1AF4;

const ID: u32 = 0x00;
const COMMAND: u32 = 0x04;
const BAR_2: u32 = 0x18;
const BAR_3: u32 = 0x1C;
const DECODE_MEMORY: u32 = 0x2;

/// Maps the window at [`layout::WINDOW`], or returns `None` if the device is absent. Bus mastering
/// stays disabled, so the device cannot access the card's memory.
pub fn map_window() -> Option<()> {
    // SAFETY: `select_register` returns the bridge's data register. These writes only move the window to
    // the range that is reserved for it.
    unsafe {
        let slot = (0..32)
            .find(|&slot| u32::from_le(select_register(slot, ID).read_volatile()) == WINDOW_ID)?;
        select_register(slot, BAR_2).write_volatile((layout::WINDOW.start as u32).to_le());
        select_register(slot, BAR_3).write_volatile(0);
        select_register(slot, COMMAND).write_volatile(DECODE_MEMORY.to_le());
    }
    Some(())
}

/// Selects the configuration `register` of the device in `slot`, and returns the bridge's data
/// register.
fn select_register(slot: u32, register: u32) -> *mut u32 {
    let bridge = ptr::with_exposed_provenance_mut::<u32>(layout::PCI_BRIDGE);
    // SAFETY: this is the bridge's address register, which `mmu` maps.
    unsafe { bridge.write_volatile((1 << 31 | slot << 11 | register).to_le()) };
    bridge.wrapping_add(1)
}
