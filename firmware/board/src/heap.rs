//! The global allocator: TLSF over all memory above the image, with usage counters.

use core::alloc::{GlobalAlloc, Layout};
use core::cell::{Cell, UnsafeCell};
use core::ptr;

use embedded_alloc::TlsfHeap;
use strongroom_protocol::wire::enclosure::HaltReason;

use crate::{emulator, fault, layout};

#[global_allocator]
static HEAP: Heap = Heap {
    blocks: UnsafeCell::new(TlsfHeap::empty()),
    allocated_bytes: Cell::new(0),
    peak: Cell::new(0),
    high_water: Cell::new(0),
};

struct Heap {
    blocks: UnsafeCell<TlsfHeap>,
    allocated_bytes: Cell<usize>,
    peak: Cell<usize>,
    /// No allocation has reached past this address.
    high_water: Cell<usize>,
}

// SAFETY: there is one core, and no interrupt runs Rust code that returns.
unsafe impl Sync for Heap {}

// SAFETY: this delegates to TLSF, and only adds counters. `reset` replaces `blocks` only between
// these calls.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: guaranteed by the caller.
        let block = unsafe { (*self.blocks.get()).alloc(layout) };
        if !block.is_null() {
            self.allocated_bytes
                .update(|allocated_bytes| allocated_bytes + get_block_bytes(layout));
            self.peak.update(|peak| peak.max(self.allocated_bytes.get()));
            if block.addr() + layout.size() > self.high_water.get() {
                self.high_water.set(block.addr() + layout.size());
                emulator::tune_tlb_for_heap(get_high_water() - layout::heap());
            }
        }
        block
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        self.allocated_bytes.update(|allocated_bytes| allocated_bytes - get_block_bytes(layout));
        // SAFETY: guaranteed by the caller.
        unsafe { (*self.blocks.get()).dealloc(block, layout) }
    }
}

/// TLSF puts 8 bytes before each block, and rounds to 16.
fn get_block_bytes(layout: Layout) -> usize {
    (layout.size() + 8).next_multiple_of(16)
}

/// The heap's size in bytes.
pub fn get_size() -> usize {
    layout::ram_end() - layout::heap()
}

/// Returns the peak number of allocated bytes in this job.
pub fn get_peak_bytes() -> usize {
    HEAP.peak.get()
}

/// Returns the end address of the range that has been allocated since the last reset.
pub(crate) fn get_high_water() -> usize {
    HEAP.high_water.get().max(layout::heap())
}

/// Zeroes the heap up to the high-water mark, and reinitializes the allocator. Halts if anything is
/// still allocated, so no data of one job survives into the next.
pub(crate) fn reset() {
    if HEAP.allocated_bytes.get() != 0 {
        fault::halt(HaltReason::Leak);
    }
    let start = layout::heap();
    // SAFETY: nothing is allocated, and the linker script gives the heap all of this range.
    unsafe {
        ptr::with_exposed_provenance_mut::<u8>(start).write_bytes(0, get_high_water() - start);
        HEAP.blocks.get().write(TlsfHeap::empty());
        (*HEAP.blocks.get()).init(start, get_size());
    }
    HEAP.peak.set(0);
    HEAP.high_water.set(0);
}
