//! A clock that excludes the time in which the CPU sleeps.

use core::cell::Cell;

use critical_section::Mutex;

use crate::cpu::{self, Core};

static TICKS_ASLEEP: Mutex<Cell<u64>> = Mutex::new(Cell::new(0));

/// Returns the nanoseconds since reset, excluding sleep. When QEMU counts instructions, each takes
/// one nanosecond.
pub fn get_active_nanoseconds() -> u64 {
    let ticks =
        cpu::read_time_base() - critical_section::with(|token| TICKS_ASLEEP.borrow(token).get());
    match cpu::detect_core() {
        Core::Ppc405 => ticks * 3,
        Core::Ppc440 => ticks * 5 / 2,
    }
}

/// Sleeps until a UART interrupts, with the clock stopped.
pub(crate) fn sleep() {
    let before = cpu::read_time_base();
    cpu::sleep();
    let sleep_ticks = cpu::read_time_base() - before;
    critical_section::with(|token| TICKS_ASLEEP.borrow(token).update(|ticks| ticks + sleep_ticks));
}
