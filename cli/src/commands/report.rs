//! `strongroom report`.

use crate::display::{Console, path_to_json};
use crate::error::CommandResult;
use serde_json::json;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use strongroom_party::receipt::NO_RECEIPT_MESSAGE;
use strongroom_sdk::report::{DEFAULT_MAX_ROWS, write_reports};

#[derive(clap::Args)]
pub struct ReportArgs {
    /// A party's directory of results, or the --out directory that holds one for each party
    #[arg(value_name = "DIR")]
    directory: PathBuf,
    /// Show the first N rows of each output
    #[arg(long, value_name = "N", default_value_t = DEFAULT_MAX_ROWS)]
    rows: NonZeroUsize,
}

impl ReportArgs {
    pub fn execute(&self, console: &mut Console) -> CommandResult {
        let outcome = write_reports(&self.directory, self.rows)?;
        let mut pages_json = Vec::new();
        for report in &outcome.reports {
            console.print_line(report.path.display());
            if !report.has_card {
                console.print_line(format!("  {NO_RECEIPT_MESSAGE}"));
            }
            pages_json.push(json!({
                "path": path_to_json(&report.path),
                "warnings": report.warnings,
                "no_card": !report.has_card,
            }));
        }
        console.set_field("pages", pages_json);
        Ok(outcome.require_verified()?)
    }
}
