//! Writes an HTML report into each party's result directory.

use crate::{Error, atomic_file};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
pub use strongroom_report::DEFAULT_MAX_ROWS;
use strongroom_report::{REPORT_FILE, ReportPage, find_party_directories};

#[must_use = "the results may not have verified; call `require_verified`"]
#[derive(Clone, Debug)]
pub struct ReportOutcome {
    pub reports: Vec<ReportFile>,
}

#[derive(Clone, Debug)]
pub struct ReportFile {
    pub path: PathBuf,
    /// The party's result directory, which contains `path`.
    pub directory: PathBuf,
    /// Why the results do not match their receipt. The report shows these too.
    pub warnings: Vec<String>,
    /// If false, the run had no card, and so there is no receipt to verify.
    pub has_card: bool,
}

/// Writes a report with the first `max_rows` rows of each output. `directory` is one party's result
/// directory, or the output directory that contains them.
pub fn write_reports(directory: &Path, max_rows: NonZeroUsize) -> Result<ReportOutcome, Error> {
    let party_directories =
        find_party_directories(directory).map_err(Error::map_read(directory))?;
    if party_directories.is_empty() {
        return Err(Error::NoResults(directory.into()));
    }
    let mut reports = Vec::new();
    for directory in party_directories {
        let page = ReportPage::from_directory(&directory, max_rows)
            .map_err(Error::map_read(&directory))?;
        let path = directory.join(REPORT_FILE);
        atomic_file::replace(&path, page.html.as_bytes(), atomic_file::PRIVATE_MODE)?;
        let has_card = !page.has_no_card;
        reports.push(ReportFile { path, directory, warnings: page.warnings, has_card });
    }
    Ok(ReportOutcome { reports })
}

impl ReportOutcome {
    /// Fails if any report has a warning.
    pub fn require_verified(&self) -> Result<(), Error> {
        let mut details = String::new();
        for report in &self.reports {
            for warning in &report.warnings {
                details += &format!("\n  {}: {warning}", report.directory.display());
            }
        }
        if details.is_empty() {
            return Ok(());
        }
        Err(Error::VerificationFailed(format!("these results are not verified:{details}")))
    }
}
