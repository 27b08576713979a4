//! A driver for the two 16550 UARTs. The CPU sleeps while it waits for one.

use core::ptr;

use crate::{clock, layout};

const DATA: usize = 0;
const INTERRUPTS: usize = 1;
const FIFO_CONTROL: usize = 2;
const LINE_CONTROL: usize = 3;
const LINE_STATUS: usize = 5;

/// While this bit of the line control is set, the first two registers are the baud divisor.
const DIVISOR: u8 = 0x80;
const EIGHT_BITS: u8 = 0x03;
/// FIFOs on and emptied, interrupting at 14 bytes or after a pause.
const FIFOS: u8 = 0xC7;
const FIFO_BYTES: usize = 16;

/// A UART condition: its bit in the line status register, and its interrupt enable bit.
#[derive(Clone, Copy)]
struct Event {
    status: u8,
    interrupt: u8,
}

const RECEIVED: Event = Event { status: 0x01, interrupt: 0x01 };
const ALL_SENT: Event = Event { status: 0x20, interrupt: 0x02 };

#[derive(Clone, Copy)]
pub struct Uart {
    base: usize,
}

impl Uart {
    pub const ENCLOSURE: Self = Self { base: layout::UARTS + 0x300 };
    pub const HOST: Self = Self { base: layout::UARTS + 0x400 };

    /// Configures the UART for bulk transfers: FIFOs on, at the highest baud rate.
    pub fn open(self) {
        self.write_register(LINE_CONTROL, DIVISOR);
        self.write_register(DATA, 1);
        self.write_register(INTERRUPTS, 0);
        self.write_register(LINE_CONTROL, EIGHT_BITS);
        self.write_register(FIFO_CONTROL, FIFOS);
    }

    /// Configures the UART without FIFOs, so that each byte interrupts immediately.
    pub fn open_as_doorbell(self) {
        self.open();
        self.write_register(FIFO_CONTROL, 0);
    }

    pub fn write(self, bytes: &[u8]) {
        for burst in bytes.chunks(FIFO_BYTES) {
            self.wait_for_event(ALL_SENT);
            burst.iter().for_each(|&byte| self.write_register(DATA, byte));
        }
    }

    pub fn read(self, bytes: &mut [u8]) {
        bytes.fill_with(|| self.read_byte());
    }

    pub fn read_byte(self) -> u8 {
        self.wait_for_event(RECEIVED);
        self.read_register(DATA)
    }

    /// Reads a register only for the side effect of a device access.
    pub fn read_for_fence(self) {
        self.read_register(LINE_CONTROL);
    }

    fn wait_for_event(self, event: Event) {
        while self.read_register(LINE_STATUS) & event.status == 0 {
            // The interrupt is level-triggered, so an event before the sleep still ends it.
            self.write_register(INTERRUPTS, event.interrupt);
            clock::sleep();
            self.write_register(INTERRUPTS, 0);
        }
    }

    fn read_register(self, register: usize) -> u8 {
        // SAFETY: the register is one of this UART's, which both boards have and `mmu` maps.
        unsafe { ptr::with_exposed_provenance::<u8>(self.base + register).read_volatile() }
    }

    fn write_register(self, register: usize, value: u8) {
        // SAFETY: as for `read_register`. A UART cannot write to memory.
        unsafe {
            ptr::with_exposed_provenance_mut::<u8>(self.base + register).write_volatile(value)
        }
    }
}
