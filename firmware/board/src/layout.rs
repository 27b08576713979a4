//! Addresses from `linker.ld`, and those of the devices.

use core::ops::Range;

use strongroom_protocol::wire::pci_ring::WINDOW_BYTES;

macro_rules! symbols {
    ($($name:ident = $symbol:ident),* $(,)?) => {$(
        pub fn $name() -> usize {
            unsafe extern "C" {
                static $symbol: u8;
            }
            (&raw const $symbol).expose_provenance()
        }
    )*};
}

symbols! {
    halt_record = __halt_record,
    stack_bottom = __stack_bottom,
    handoff = __handoff,
    handoff_end = __handoff_end,
    image_base = __image_base,
    statics = __statics,
    heap = __heap,
    ram_end = __ram_end,
}

pub const PAGE_BYTES: usize = 4096;

/// The page that holds both UARTs.
pub const UARTS: usize = 0xEF60_0000;

/// The PCI bridge's configuration registers.
pub const PCI_BRIDGE: usize = 0xEEC0_0000;

/// The address range of the PCI window. In QEMU's TLB it shares entries with the least used end of
/// the heap.
pub const WINDOW: Range<usize> = 0x93C0_0000..0x93C0_0000 + WINDOW_BYTES;
