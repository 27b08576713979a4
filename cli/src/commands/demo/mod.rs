//! `strongroom demo`: the loan-risk example on synthetic data.

mod synthetic_data;

use crate::CARD_IMAGES;
use crate::display::progress::run_with_progress;
use crate::display::{Console, to_megabytes};
use crate::error::{CommandError, CommandResult};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Instant;
use strongroom_qemu::{Board, Qemu};
use strongroom_sdk::report::{DEFAULT_MAX_ROWS, write_reports};
use strongroom_sdk::{
    Error, ErrorCategory, InputOptions, LocalCardOptions, LocalRunOptions, OutputOptions,
    ResultFile, run_locally,
};

const CONTRACT: &str = include_str!("../../../../examples/loan-risk/contract.toml");
const SOURCES: &str = include_str!("../../../../examples/loan-risk/sources.toml");

const PREVIEW_ROW_COUNT: usize = 5;

#[derive(clap::Args)]
pub struct DemoArgs {
    /// Keep the contract, the data, the results and their report in this new directory
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// bamboo, with a PCI link, or ref405ep, a real 405 with a serial link
    #[arg(long, default_value_t)]
    board: Board,
}

impl DemoArgs {
    pub fn execute(&self, console: &Console) -> CommandResult {
        let parent = strongroom_disk::get_temp_directory();
        let temporary = tempfile::tempdir_in(&parent).map_err(Error::map_write(&parent))?;
        let directory = self.out.as_deref().unwrap_or(temporary.path());
        if fs::read_dir(directory).is_ok_and(|mut entries| entries.next().is_some()) {
            let message = format!("{} has files in it; name a new directory", directory.display());
            return Err(CommandError::new(ErrorCategory::Output, message));
        }
        console.print_line(
            "A loan department wants to know which loans will go bad. A bank's records would tell it,\n\
             but neither may show the other its data.\n\n\
             1. Each party has its own tables (invented for this demo):",
        );
        let options = write_job_files(directory, self.board, console)?;

        console.print_line(
            "\n2. Both sign a contract. It says how to join the tables and what to learn from them, and that",
        );
        console.print_line(
            "   only the loan department gets results: decisions, rules and how well they do.\n",
        );
        console.print_line(format!(
            "3. The card boots under QEMU, on the {} board. Each party checks its firmware, then",
            self.board
        ));
        console.print_line(
            "   streams its tables over TLS that ends inside it. The card joins them and trains 2,200 trees.",
        );
        let start_time = Instant::now();
        let outcome = run_with_progress(|on_progress| run_locally(&options, on_progress))?;
        outcome.require_success()?;
        let statistics = &outcome.statistics;
        console.print_line(format!(
            "   Done in {:.1} s by firmware {}…, using {:.1} of its 64 MB.",
            start_time.elapsed().as_secs_f64(),
            hex::encode(&outcome.firmware.unwrap_or_default()[..8]),
            to_megabytes(statistics.cards[0].peak_bytes),
        ));
        console.print_line(format!(
            "   The host relayed {:.1} MB of padded ciphertext, and holds no key.\n",
            to_megabytes(statistics.link.bytes_in + statistics.link.bytes_out)
        ));

        console.print_line("4. The bank gets nothing. The loan department gets:");
        for ResultFile { path, row_count } in &outcome.results.files {
            let relative_path = path.strip_prefix(directory).unwrap_or(path);
            console.print_line(format!("\n   {} ({row_count} in all)", relative_path.display()));
            print_preview(path, console).map_err(|error| {
                CommandError::from_usage(format!("cannot show {}: {error}", path.display()))
            })?;
        }
        if self.out.is_some() {
            console.print_line("\n5. The same as one page, to open in a browser:");
            let outcome = write_reports(&options.outputs.directory, DEFAULT_MAX_ROWS)?;
            for report in &outcome.reports {
                console.print_line(format!("   {}", report.path.display()));
            }
            outcome.require_verified()?;
        }
        console
            .print_line("\nThe card is emulated, so root on this machine could read its memory.");
        if !Qemu::default().has_board(Board::Ref405ep).map_err(Error::from)? {
            console.print_line(
                "Skipped: this QEMU has no ref405ep board, so the firmware cannot be run on a real 405 here.",
            );
        }
        console.print_line(if self.out.is_some() {
            "The contract, the data and the results are in the directory that you named."
        } else {
            "To keep the contract, the data, the results and a report: strongroom demo --out DIR"
        });
        Ok(())
    }
}

/// Writes the contract, the tables and a sources file, and returns the options that run them.
fn write_job_files(
    directory: &Path,
    board: Board,
    console: &Console,
) -> Result<LocalRunOptions<'static>, Error> {
    fs::create_dir_all(directory).map_err(Error::map_write(directory))?;
    let write_file = |name: &str, text: &str| {
        let path = directory.join(name);
        fs::write(&path, text).map_err(Error::map_write(&path)).map(|()| path)
    };
    let mut sources = SOURCES.to_string();
    for (table, csv) in synthetic_data::generate_tables(1) {
        write_file(&format!("{table}.csv"), &csv)?;
        sources += &format!("\n[tables.{table}]\npath = \"{table}.csv\"\n");
        let owner = if table == "loan" { "loan department" } else { "bank" };
        let row_count = csv.lines().count() - 1;
        console.print_line(format!("     {owner:<16} {table:<8} {row_count:>6} rows"));
    }
    Ok(LocalRunOptions {
        contract_path: write_file("contract.toml", CONTRACT)?,
        inputs: InputOptions {
            sources_files: vec![write_file("sources.toml", &sources)?],
            ..InputOptions::default()
        },
        outputs: OutputOptions::new(directory.join("results")),
        model_seed: Some(1),
        card: LocalCardOptions {
            launcher: Some(&CARD_IMAGES),
            board: Some(board),
            ..LocalCardOptions::default()
        },
        ..LocalRunOptions::default()
    })
}

/// Prints the header and the first `PREVIEW_ROW_COUNT` rows of a CSV file, in aligned columns.
fn print_preview(path: &Path, console: &Console) -> csv::Result<()> {
    let records = csv::ReaderBuilder::new().has_headers(false).from_path(path)?.into_records();
    let rows = records.take(1 + PREVIEW_ROW_COUNT).collect::<csv::Result<Vec<_>>>()?;
    for row in &rows {
        let mut line = String::new();
        for (column, cell) in row.iter().enumerate() {
            let width = rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
            line += &format!("{cell:<width$}  ");
        }
        console.print_line(format!("     {}", line.trim_end()));
    }
    Ok(())
}
