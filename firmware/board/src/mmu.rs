//! A fixed identity mapping that exists for memory protection: the memory below the stack is
//! unmapped, code is read-only, and neither the stack nor the heap is executable.

use core::arch::asm;
use core::ops::Range;

use crate::cpu::{self, Core};
use crate::layout::{self, PAGE_BYTES};

/// The TLB entries available for the map. The 440 cannot turn translation off: its first two
/// entries are the flat map in which it starts and takes exceptions, so this map uses its other
/// address space.
const ENTRIES: Range<u32> = 2..64;

/// The page sizes that both cores support, in descending order.
const PAGE_SIZES: [usize; 6] = [16 << 20, 1 << 20, 256 << 10, 64 << 10, 16 << 10, PAGE_BYTES];

#[derive(Clone, Copy)]
enum Access {
    Code,
    Data,
    Device,
}

/// Builds the map and turns it on. Translation must be off.
pub fn protect() {
    let regions = [
        (layout::statics()..layout::ram_end(), Access::Data),
        (layout::stack_bottom()..layout::handoff_end(), Access::Data),
        // In boot, this range includes the firmware's load region.
        (layout::handoff_end()..layout::statics(), Access::Code),
        (layout::WINDOW, Access::Device),
        (layout::UARTS..layout::UARTS + PAGE_BYTES, Access::Device),
        (layout::PCI_BRIDGE..layout::PCI_BRIDGE + PAGE_BYTES, Access::Device),
    ];
    clear();
    let mut entries = ENTRIES;
    for (Range { mut start, end }, access) in regions {
        let fits = |start: usize, size: usize| start.is_multiple_of(size) && size <= end - start;
        while let Some(size) = PAGE_SIZES.into_iter().find(|&size| fits(start, size)) {
            map(entries.next().expect("the map fits the TLB"), start, size, access);
            start += size;
        }
    }
    flush();
    // SAFETY: the image, the stack, the heap and the devices are all identity-mapped.
    unsafe { cpu::set_msr(cpu::MSR_PROTECTED) };
}

/// Flushes cached translations by switching the process id and switching it back.
pub fn flush() {
    for process in [1, 0] {
        // SAFETY: every entry is valid in all processes, so the map stays the same.
        unsafe {
            match cpu::detect_core() {
                // QEMU's 405 acts on the change at `rfi` but not at `isync`, so return to the
                // next instruction in the same state.
                Core::Ppc405 => asm!(
                    "mtspr 945, {scratch}",
                    "mfmsr {scratch}",
                    "mtsrr1 {scratch}",
                    "lis {scratch}, 2f@ha",
                    "addi {scratch}, {scratch}, 2f@l",
                    "mtsrr0 {scratch}",
                    "rfi",
                    "2:",
                    scratch = inout(reg_nonzero) process => _,
                    options(nostack),
                ),
                Core::Ppc440 => cpu::ppc440_set_process(process),
            }
        }
    }
}

fn clear() {
    // SAFETY: translation is off, so none of these entries is in use.
    unsafe {
        match cpu::detect_core() {
            Core::Ppc405 => asm!("tlbia", options(nostack)),
            Core::Ppc440 => ENTRIES.for_each(|entry| cpu::ppc440_write_tlb(entry, 0, 0, 0)),
        }
    }
}

fn map(entry: u32, address: usize, size: usize, access: Access) {
    let address = address as u32;
    let size_code = (size.ilog2() - 10) / 2;
    match cpu::detect_core() {
        Core::Ppc405 => {
            const VALID: u32 = 0x40;
            let execute = 0x200;
            let write = 0x100;
            let uncached = 0x5;
            let permissions = match access {
                Access::Code => execute,
                Access::Data => write,
                Access::Device => write | uncached,
            };
            // SAFETY: translation is off, so the entry is not in use.
            unsafe {
                asm!(
                    "tlbwelo {low}, {entry}",
                    "tlbwehi {high}, {entry}",
                    entry = in(reg) entry,
                    low = in(reg) address | permissions,
                    high = in(reg) address | size_code << 7 | VALID,
                    options(nostack),
                );
            }
        }
        Core::Ppc440 => {
            const VALID_IN_SECOND_SPACE: u32 = 0x300;
            let execute = 0x4;
            let write = 0x2;
            let read = 0x1;
            let uncached = 0x500;
            let permissions = match access {
                Access::Code => read | execute,
                Access::Data => read | write,
                Access::Device => read | write | uncached,
            };
            let page = address | size_code << 4 | VALID_IN_SECOND_SPACE;
            // SAFETY: the processor is in its first address space, so the entry is not in use.
            unsafe { cpu::ppc440_write_tlb(entry, page, address, permissions) };
        }
    }
}
