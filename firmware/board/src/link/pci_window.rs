//! Frames through the PCI window, with a byte on the second UART as the doorbell.
//!
//! The host can write to the window at any time. To prevent time-of-check to time-of-use races, no
//! reference to it is ever created: its bytes are copied into the card's memory, and only the copy
//! is parsed.

use core::arch::asm;
use core::ptr;

use strongroom_protocol::link::BODY_BYTES;
use strongroom_protocol::wire::enclosure::HaltReason;
use strongroom_protocol::wire::pci_ring::{
    FrameRing, InvalidCountError, RingAccess, RingConsumer, RingProducer, WINDOW_BYTES,
};
use strongroom_protocol::wire::{FrameHeader, HEADER_BYTES};

use crate::uart::Uart;
use crate::{fault, layout, pci};

pub struct PciTransport {
    to_host: RingProducer,
    to_card: RingConsumer,
}

impl PciTransport {
    pub fn open() -> Self {
        pci::map_window().unwrap_or_else(|| fault::halt(HaltReason::Window));
        Uart::HOST.open_as_doorbell();
        Self {
            to_host: RingProducer::new(FrameRing::TO_HOST),
            to_card: RingConsumer::new(FrameRing::TO_CARD),
        }
    }

    pub fn send(&mut self, header: FrameHeader, body: &[u8]) {
        let slot = self.to_host.reserve(&WindowAccess).unwrap_or_else(halt_on_invalid_count);
        write(slot, &header.encode());
        if header.body_length().is_some() {
            write(slot + HEADER_BYTES, body);
            let padding = BODY_BYTES - body.len();
            // SAFETY: `get_pointer` checks that the range is in the window.
            unsafe {
                get_pointer(slot + HEADER_BYTES + body.len(), padding).write_bytes(0, padding)
            };
        }
        // A store has no response, so the host need not wake for it immediately.
        let is_urgent = !matches!(header, FrameHeader::Store { .. });
        self.to_host.publish(&WindowAccess, is_urgent).unwrap_or_else(halt_on_invalid_count);
    }

    pub fn receive(&mut self, body: &mut [u8]) -> Option<FrameHeader> {
        let slot = self.to_card.peek(&WindowAccess).unwrap_or_else(halt_on_invalid_count);
        let mut header = [0; HEADER_BYTES];
        read(slot, &mut header);
        let header = FrameHeader::decode(&header);
        if let Some(length) = header.and_then(|header| header.body_length()) {
            let copied_bytes = length.min(body.len());
            read(slot + HEADER_BYTES, &mut body[..copied_bytes]);
        }
        self.to_card.release(&WindowAccess);
        header
    }
}

/// The two sides cannot resynchronize after an invalid counter.
fn halt_on_invalid_count<T>(_: InvalidCountError) -> T {
    fault::halt(HaltReason::Window)
}

fn get_pointer(offset: usize, length: usize) -> *mut u8 {
    assert!(offset <= WINDOW_BYTES && length <= WINDOW_BYTES - offset);
    ptr::with_exposed_provenance_mut(layout::WINDOW.start + offset)
}

fn read(offset: usize, bytes: &mut [u8]) {
    // SAFETY: `get_pointer` checks that the range is in the window, and any bytes are valid. The
    // compiler must assume that the empty `asm` modifies the copy, so it cannot substitute a second
    // read of the window.
    unsafe {
        get_pointer(offset, bytes.len()).copy_to_nonoverlapping(bytes.as_mut_ptr(), bytes.len());
        asm!("# {}", in(reg) bytes.as_mut_ptr(), options(nostack, preserves_flags));
    }
}

fn write(offset: usize, bytes: &[u8]) {
    // SAFETY: `get_pointer` checks that the range is in the window.
    unsafe {
        get_pointer(offset, bytes.len()).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len())
    }
}

/// Completes every access to the window before the next begins.
fn barrier() {
    // SAFETY: `sync` only orders accesses.
    unsafe { asm!("sync", options(nostack, preserves_flags)) };
}

struct WindowAccess;

impl RingAccess for WindowAccess {
    type Error = InvalidCountError;

    fn load(&self, offset: usize) -> u32 {
        // SAFETY: `get_pointer` checks that the word is in the window, and the rings' words are aligned.
        let value = unsafe { get_pointer(offset, 4).cast::<u32>().read_volatile() };
        barrier();
        value
    }

    fn store(&self, offset: usize, value: u32) {
        barrier();
        // SAFETY: as for `load`.
        unsafe { get_pointer(offset, 4).cast::<u32>().write_volatile(value) };
        barrier();
        // Some versions of QEMU drop `sync` when there is one core, so a later load could be
        // reordered before this store and lose a wakeup. QEMU takes a lock to read a device
        // register, which acts as a fence.
        Uart::HOST.read_for_fence();
    }

    fn ring_doorbell(&self) {
        Uart::HOST.write(&[1]);
    }

    fn sleep(&self) -> Result<(), InvalidCountError> {
        Uart::HOST.read_byte();
        Ok(())
    }
}
