//! One self-contained HTML page from a party's results.
//!
//! `result_directory` finds the outputs and verifies them against the receipt, `preview` reads
//! their first rows, `margins` reads the intervals of noisy values, `views` renders each output
//! according to its column names, and `page` assembles the document.

#![forbid(unsafe_code)]

mod margins;
mod page;
mod preview;
mod result_directory;
mod tree;
mod views;

pub use result_directory::find_party_directories;

use std::io;
use std::num::NonZeroUsize;
use std::path::Path;

/// The report's file name in a party's result directory.
pub const REPORT_FILE: &str = "report.html";

pub const DEFAULT_MAX_ROWS: NonZeroUsize = NonZeroUsize::new(500).unwrap();

pub struct ReportPage {
    pub html: String,
    /// The verification failures, which the page lists first.
    pub warnings: Vec<String>,
    /// Whether the run had no card, so that there is no receipt to verify.
    pub has_no_card: bool,
}

impl ReportPage {
    /// Renders one party's `directory`, with the first `max_rows` rows of each output.
    pub fn from_directory(directory: &Path, max_rows: NonZeroUsize) -> io::Result<ReportPage> {
        let results = result_directory::ResultDirectory::read(directory, max_rows.get())?;
        Ok(ReportPage {
            html: page::render_page(&results).into_string(),
            warnings: results.list_warnings(),
            has_no_card: results.has_no_card,
        })
    }
}
