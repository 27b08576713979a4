//! Prints a job's progress to standard error.

use super::to_megabytes;
use std::io::{IsTerminal, Write, stderr};
use std::sync::Mutex;
use std::time::{Duration, Instant};
use strongroom_party::dial::format_parties;
use strongroom_sdk::{ProgressCallback, ProgressEvent};
use strongroom_wire::admission::{JobProgress, Notice};

/// How often a line is logged while only the counters change, if stderr is not a terminal.
const LOG_INTERVAL: Duration = Duration::from_secs(10);

/// Moves the cursor to the start of the line, and erases the line.
const CLEAR_LINE: &str = "\r\x1b[K";

/// Runs `operation` with a callback that prints its progress, and then clears the status line.
pub fn run_with_progress<T>(operation: impl FnOnce(ProgressCallback) -> T) -> T {
    let reporter = Mutex::new(None::<StatusReporter>);
    operation(&|event| {
        let Ok(mut reporter) = reporter.lock() else { return };
        match (event, &mut *reporter) {
            (ProgressEvent::DisguiseSecretCreated(path), _) => eprintln!(
                "Made a new secret for randomized response in rehearsals: {}",
                path.display()
            ),
            (ProgressEvent::JobStarted { parties, has_card }, reporter) => {
                *reporter = Some(StatusReporter::new(parties, has_card));
            }
            (ProgressEvent::Status(status), Some(reporter)) => reporter.print_status(status),
            _ => {}
        }
    })
}

/// Rewrites one line of a terminal until it is dropped, or appends occasional lines to a log.
struct StatusReporter {
    parties: Vec<String>,
    has_card: bool,
    start_time: Instant,
    last_state: String,
    last_log_time: Instant,
    is_line_visible: bool,
}

impl StatusReporter {
    fn new(parties: &[String], has_card: bool) -> StatusReporter {
        let start_time = Instant::now();
        StatusReporter {
            parties: parties.into(),
            has_card,
            start_time,
            last_state: String::new(),
            last_log_time: start_time,
            is_line_visible: false,
        }
    }

    fn print_status(&mut self, status: &Notice) {
        let format_parties = |indexes| format_parties(indexes, &self.parties);
        let state = match status {
            Notice::Waiting(missing) => format!("waiting for {}", format_parties(missing)),
            Notice::Queued(1) => "queued behind 1 job".into(),
            Notice::Queued(job_count @ 2..) => format!("queued behind {job_count} jobs"),
            Notice::Working(_, disconnected) if disconnected.is_empty() => String::new(),
            Notice::Working(_, disconnected) => {
                format!("{} disconnected; ", format_parties(disconnected))
            }
            _ => return,
        };
        let counters = match status {
            Notice::Working(progress, _) => self.format_counters(progress),
            _ => String::new(),
        };
        let line = format!("[{} s] {state}{counters}", self.start_time.elapsed().as_secs());
        let has_state_changed = !state.is_empty() && state != self.last_state;
        self.last_state = state;
        // Write errors are ignored: a closed stderr must not stop the job.
        if stderr().is_terminal() {
            self.is_line_visible = write!(stderr(), "{CLEAR_LINE}{line}").is_ok();
        } else if has_state_changed || self.last_log_time.elapsed() >= LOG_INTERVAL {
            self.last_log_time = Instant::now();
            writeln!(stderr(), "{line}").ok();
        }
    }

    fn format_counters(&self, progress: &JobProgress) -> String {
        let sent = to_megabytes(progress.sent_bytes);
        if !self.has_card {
            return format!("working: relayed {sent:.1} MB");
        }
        let read = to_megabytes(progress.read_bytes);
        let requested = to_megabytes(progress.requested_bytes);
        let spilled = to_megabytes(progress.stored_bytes);
        format!(
            "working: read {read:.1} of {requested:.1} MB, {spilled:.1} MB of spills, sent {sent:.1} MB"
        )
    }
}

impl Drop for StatusReporter {
    fn drop(&mut self) {
        if self.is_line_visible {
            write!(stderr(), "{CLEAR_LINE}").ok();
        }
    }
}
