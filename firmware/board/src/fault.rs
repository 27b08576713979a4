//! Fatal errors: wipe all secrets, report the reason to the enclosure, and halt.

use core::alloc::Layout;
use core::cell::Cell;
use core::panic::PanicInfo;
use core::ptr;

use critical_section::Mutex;
use strongroom_protocol::wire::enclosure::{
    EnclosureMessage, HaltReason, MAX_MESSAGE_BYTES, MAX_TEXT_BYTES,
};

use crate::uart::Uart;
use crate::{cpu, layout};

unsafe extern "C" {
    /// See `start.s`.
    pub(crate) fn wipe_and_jump(statics_end: usize, stack_end: usize, target: usize) -> !;
}

const UNMAPPED_DATA: u32 = 0x1100;

type PanicHook = fn(&PanicInfo);

static PANIC_HOOK: Mutex<Cell<Option<PanicHook>>> = Mutex::new(Cell::new(None));

/// Sets a hook that receives the next panic before the wipe. For test images only: a panic message
/// may contain data, so the firmware never formats one.
pub fn set_panic_hook(hook: PanicHook) {
    critical_section::with(|token| PANIC_HOOK.borrow(token).set(Some(hook)));
}

/// Zeroes the statics, the entire heap, the stack and the registers, and then reports `reason`.
///
/// It reads no static, since the fault may have corrupted any of them.
pub fn halt(reason: HaltReason<&str>) -> ! {
    // SAFETY: with translation off, all memory is accessible, including the halt record below the
    // stack, which nothing else uses. No wiped memory is used again, since `report_halt` does not
    // return.
    unsafe {
        cpu::set_msr(cpu::MSR_FLAT);
        let record = &mut *get_halt_record();
        record.fill(0);
        EnclosureMessage::Halted(reason).encode(record);
        wipe_and_jump(layout::ram_end(), layout::handoff_end(), report_halt as *const () as usize)
    }
}

extern "C" fn report_halt() -> ! {
    // SAFETY: `halt` has written the page, and translation is still off.
    let record = unsafe { &*get_halt_record() };
    Uart::ENCLOSURE.write(record.split_inclusive(|&byte| byte == 0).next().unwrap_or(&[0]));
    loop {
        cpu::sleep();
    }
}

fn get_halt_record() -> *mut [u8; MAX_MESSAGE_BYTES] {
    ptr::with_exposed_provenance_mut(layout::halt_record())
}

pub(crate) extern "C" fn exception(vector: u32, address: u32, stack: usize) -> ! {
    // A large frame is probed a page at a time, so on overflow the stack pointer is near the
    // bottom.
    if vector == UNMAPPED_DATA && stack < layout::stack_bottom() + 2 * layout::PAGE_BYTES {
        halt(HaltReason::StackOverflow { address })
    }
    halt(HaltReason::Exception { vector, address })
}

#[panic_handler]
fn panic(info: &PanicInfo) -> ! {
    if let Some(hook) = critical_section::with(|token| PANIC_HOOK.borrow(token).take()) {
        hook(info);
    }
    let (file, line) =
        info.location().map_or(("", 0), |location| (location.file(), location.line()));
    let file = file.get(file.len().saturating_sub(MAX_TEXT_BYTES)..).unwrap_or("");
    halt(HaltReason::Panic { file, line })
}

#[alloc_error_handler]
fn out_of_memory(_: Layout) -> ! {
    halt(HaltReason::OutOfMemory)
}
