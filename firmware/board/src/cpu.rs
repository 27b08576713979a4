//! CPU detection, exception vectors, sleep and the time base.

use core::arch::{asm, global_asm};

/// The machine state register (MSR) with machine checks on and translation off, so all memory is
/// accessible. Exception handlers start in this state.
pub const MSR_FLAT: u32 = 0x1000;
/// Enables instruction and data translation, through the map that `mmu` builds.
pub const MSR_PROTECTED: u32 = MSR_FLAT | 0x30;
/// Enables the wait state and external interrupts.
const MSR_ASLEEP: u32 = 0x4_8000;

/// The UARTs' two inputs of the interrupt controller.
const UART_INTERRUPTS: u32 = 0xC000_0000;

// The 440-only code has a separate section, so a test can check that all other code runs on a 405.
global_asm!(include_str!("ppc440.s"));

unsafe extern "C" {
    fn ppc440_set_vectors(base: usize);
    pub fn ppc440_write_tlb(index: u32, word0: u32, word1: u32, word2: u32);
    pub fn ppc440_set_process(id: u32);
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Core {
    /// On `ref405ep`.
    Ppc405,
    /// On `bamboo`.
    Ppc440,
}

pub fn detect_core() -> Core {
    let version: u32;
    // SAFETY: reading the processor's version has no effect.
    unsafe { asm!("mfpvr {}", out(reg) version, options(nomem, nostack, pure)) };
    if version >> 16 == 0x4222 { Core::Ppc440 } else { Core::Ppc405 }
}

/// Installs the vector table of the image at `base`, and enables the UART interrupts that end a
/// sleep.
pub fn install_exception_vectors(base: usize) {
    // SAFETY: `base` is this image's, where `start.s` has a handler for every vector. Interrupts
    // stay off outside `sleep`.
    unsafe {
        match detect_core() {
            Core::Ppc405 => asm!("mtspr 982, {}", in(reg) base, options(nostack)),
            Core::Ppc440 => ppc440_set_vectors(base),
        }
        // Active high, then enabled. Out of reset they are level-triggered and not critical.
        asm!("mtdcr 0xC4, {0}", "mtdcr 0xC2, {0}", in(reg) UART_INTERRUPTS, options(nostack));
    }
}

/// # Safety
///
/// The running code and its data must stay reachable in the new state.
pub unsafe fn set_msr(msr: u32) {
    // SAFETY: guaranteed by the caller.
    unsafe { asm!("mtmsr {}", "isync", in(reg) msr, options(nostack)) };
}

/// Stops the processor until a UART interrupts.
pub fn sleep() {
    // SAFETY: the handler returns here having changed only r0, and the previous MSR is restored.
    unsafe {
        asm!(
            "mtdcr 0xC0, {acknowledge}",
            "mfmsr {awake}",
            "or {asleep}, {asleep}, {awake}",
            "mtmsr {asleep}",
            "mtmsr {awake}",
            acknowledge = in(reg_nonzero) UART_INTERRUPTS,
            awake = out(reg_nonzero) _,
            asleep = inout(reg_nonzero) MSR_ASLEEP => _,
            out("r0") _,
            options(nostack),
        );
    }
}

/// Reads the 64-bit time base, retrying if the high word changes during the read.
pub fn read_time_base() -> u64 {
    loop {
        let (high, low, high_again): (u32, u32, u32);
        // SAFETY: reading the time base has no effect.
        unsafe {
            asm!(
                // LLVM would encode these as `mfspr`, which on a 405 cannot read the time base.
                ".long 0x7C6D42E6 # mftbu r3",
                ".long 0x7C8C42E6 # mftb r4",
                ".long 0x7CAD42E6 # mftbu r5",
                out("r3") high,
                out("r4") low,
                out("r5") high_again,
                options(nostack),
            );
        }
        if high == high_again {
            return u64::from(high) << 32 | u64::from(low);
        }
    }
}

struct SingleCore;

critical_section::set_impl!(SingleCore);

// SAFETY: there is one core, and no interrupt runs Rust code that returns.
unsafe impl critical_section::Impl for SingleCore {
    unsafe fn acquire() {}
    unsafe fn release((): ()) {}
}
