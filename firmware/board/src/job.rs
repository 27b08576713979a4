//! Reports each job's resource usage to the enclosure, and wipes its memory.

use strongroom_protocol::wire::enclosure::{EnclosureMessage, JobCounters};

use crate::{clock, enclosure, heap, layout};

unsafe extern "C" {
    /// See `start.s`. It preserves all callee-saved registers and live stack frames.
    safe fn wipe_dead_stack();
}

/// Runs `job`, which must free all that it allocates. Then wipes the stack and heap that it used.
pub fn run_and_wipe(job: impl FnOnce()) {
    let started = clock::get_active_nanoseconds();
    call_in_new_frame(job);
    let active_nanoseconds = clock::get_active_nanoseconds() - started;
    let peak_bytes = (layout::heap() + heap::get_peak_bytes()) as u32;
    enclosure::send_message(EnclosureMessage::Job(JobCounters { peak_bytes, active_nanoseconds }));
    heap::reset();
    wipe_dead_stack();
}

/// Keeps the job's variables below the caller's stack frame, where `wipe_dead_stack` zeroes them.
#[inline(never)]
fn call_in_new_frame(job: impl FnOnce()) {
    job();
}
