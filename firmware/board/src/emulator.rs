//! Tuning for QEMU. On a real card it is harmless.

use core::mem::MaybeUninit;
use core::ptr;
use core::sync::atomic::{AtomicBool, Ordering};

use crate::layout::{self, PAGE_BYTES};
use crate::mmu;

/// The initial number of entries in QEMU's software TLB.
const INITIAL_TLB_ENTRIES: usize = 256;

static IS_GROWN: AtomicBool = AtomicBool::new(false);

/// Grows QEMU's TLB once, when the heap's size in `bytes` first exceeds its coverage. A large TLB
/// slows the translation of new code, so small jobs leave it small.
pub(crate) fn tune_tlb_for_heap(bytes: usize) {
    if bytes > INITIAL_TLB_ENTRIES * PAGE_BYTES && !IS_GROWN.swap(true, Ordering::Relaxed) {
        grow_tlb();
    }
}

/// Grows QEMU's TLB until it has an entry for every page of memory.
///
/// QEMU resizes its TLB only on a flush, and doubles it if it was over 70% full. So this fills and
/// flushes it at each size. Nothing flushes it afterwards, so it never shrinks.
#[cold]
fn grow_tlb() {
    let mut entries = INITIAL_TLB_ENTRIES;
    while entries < layout::ram_end() / PAGE_BYTES {
        for page in 0..entries * 3 / 4 {
            let address = layout::stack_bottom() + page * PAGE_BYTES;
            // SAFETY: the address is in mapped memory, and what it holds is not used.
            unsafe { ptr::with_exposed_provenance::<MaybeUninit<u8>>(address).read_volatile() };
        }
        mmu::flush();
        entries *= 2;
    }
}
