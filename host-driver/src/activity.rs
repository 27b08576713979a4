//! A job's progress counters, as the host observes them.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use parking_lot::Mutex;
use strongroom_protocol::link::PAGE_BYTES;
use strongroom_wire::admission::JobProgress;

/// The relay updates these counters, and the watchdog and the scheduler read them.
#[derive(Default)]
pub struct Activity {
    progress: Mutex<JobProgress>,
    /// The number of threads that are blocked on the cluster transport.
    cluster_wait_count: AtomicU32,
}

impl Activity {
    pub fn get_progress(&self) -> JobProgress {
        *self.progress.lock()
    }

    /// Calls `wait`. Until it returns, the watchdog does not treat an idle card as stalled.
    pub(crate) fn track_cluster_wait<T>(&self, wait: impl FnOnce() -> T) -> T {
        self.cluster_wait_count.fetch_add(1, Relaxed);
        let result = wait();
        self.cluster_wait_count.fetch_sub(1, Relaxed);
        result
    }

    pub(crate) fn is_waiting_for_cluster(&self) -> bool {
        self.cluster_wait_count.load(Relaxed) > 0
    }

    pub(crate) fn add_pages(
        &self,
        page_count: u32,
        select_counter: impl FnOnce(&mut JobProgress) -> &mut u64,
    ) {
        *select_counter(&mut self.progress.lock()) += u64::from(page_count) * PAGE_BYTES as u64;
    }
}
