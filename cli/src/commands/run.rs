//! `strongroom run`.

use crate::CARD_IMAGES;
use crate::arguments::DataArgs;
use crate::display::Console;
use crate::display::progress::run_with_progress;
use crate::display::results::{print_files, print_notes};
use crate::error::{CommandError, CommandResult};
use std::path::PathBuf;
use strongroom_protocol::cluster::MAX_CARDS;
use strongroom_sdk::card::Board;
use strongroom_sdk::{
    CardFeature, Error, Format, LocalCardOptions, LocalRunOptions, OutputOptions, run_locally,
};

#[derive(clap::Args)]
pub struct RunArgs {
    /// The contract, a TOML file
    contract: PathBuf,
    #[command(flatten)]
    data: DataArgs,
    /// Where results go, as DIR/PARTY/OUTPUT.FORMAT
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// The results' format: csv, parquet or jsonl
    #[arg(long, default_value_t)]
    format: Format,
    /// A value for one of the contract's parameters
    #[arg(long, value_name = "NAME=VALUE")]
    param: Vec<String>,
    /// Seed every model with N, in place of the contract's seeds and the card's random source
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Where kept models go, with the secret of a card and keys that later rehearsals then share
    #[arg(long, value_name = "DIR")]
    keep: Option<PathBuf>,
    /// Use no card, whatever the contract says: the parties compute among themselves
    #[arg(long)]
    no_card: bool,
    /// bamboo (the default), with a PCI link, or ref405ep, a real 405 with a serial link
    #[arg(long)]
    board: Option<Board>,
    /// Distribute the job over N cards, from 1 to 64
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=MAX_CARDS as i64))]
    cards: Option<u16>,
    /// Write the card's peak memory and the link's bytes, as JSON
    #[arg(long, value_name = "FILE")]
    stats: Option<PathBuf>,
    /// Add the card's instructions to --stats; this slows the card
    #[arg(long)]
    count_instructions: bool,
    /// Write a line for each message and spill access that the host sees
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
}

impl RunArgs {
    pub fn execute(self, console: &mut Console) -> CommandResult {
        let options = LocalRunOptions {
            contract_path: self.contract,
            inputs: self.data.to_input_options(&self.param)?,
            outputs: OutputOptions { directory: self.out, format: self.format },
            model_seed: self.seed,
            disable_card: self.no_card,
            card: LocalCardOptions {
                launcher: Some(&CARD_IMAGES),
                board: self.board,
                card_count: self.cards,
                count_instructions: self.count_instructions,
                state_directory: self.keep,
                trace_path: self.trace,
            },
            statistics_path: self.stats,
        };
        let outcome = run_with_progress(|on_progress| run_locally(&options, on_progress))
            .map_err(|error| convert_error(error, options.disable_card))?;
        print_files(&outcome.results.files, console);
        print_notes(&outcome.results, None, console);
        console.set_field("firmware", outcome.firmware.map(hex::encode));
        console.set_field("stats", outcome.statistics.to_json());
        Ok(outcome.require_success()?)
    }
}

fn convert_error(error: Error, has_no_card_flag: bool) -> CommandError {
    let flag = match error {
        Error::CardRequired(CardFeature::CardCount) => "--cards",
        Error::CardRequired(CardFeature::Board) => "--board",
        Error::CardRequired(CardFeature::InstructionCounting) => "--count-instructions",
        Error::CardRequired(CardFeature::StateDirectory) => "--keep",
        Error::CardRequired(CardFeature::Trace) => "--trace",
        error => return error.into(),
    };
    let cause = if has_no_card_flag { "--no-card" } else { "the contract's card = \"none\"" };
    CommandError::from_usage(format!(
        "{flag} needs a card, and with {cause} there is none; leave it out"
    ))
}
