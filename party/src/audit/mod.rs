//! Verifies, offline, a card's log and a party's results.

mod inputs;
mod log;
mod results;
mod values;

pub use inputs::{InputMatch, compare_inputs};
pub use log::{History, LoggedRun};
pub use results::{FileComparison, compare_results, verify_results};

use std::path::PathBuf;

#[derive(Debug, thiserror::Error)]
pub enum AuditError {
    #[error("cannot read {}: {source}", path.display())]
    Read { path: PathBuf, source: std::io::Error },
    #[error("{}: {problem}", path.display())]
    File { path: PathBuf, problem: String },
    #[error("{}, line {line}: {problem}", path.display())]
    Line { path: PathBuf, line: u64, problem: String },
}

pub use strongroom_planner::format_utc;
