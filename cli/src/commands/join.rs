//! `strongroom join`.

use crate::arguments::{DataArgs, PartyArgs};
use crate::display::privacy::{budget_to_json, describe_budget};
use crate::display::progress::run_with_progress;
use crate::display::results::{print_files, print_notes};
use crate::display::{Console, path_to_json};
use crate::error::{CommandError, CommandResult};
use serde_json::{Value, json};
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::time::Duration;
use strongroom_party::explain_parameters;
use strongroom_protocol::agreement::Agreement;
use strongroom_sdk::{
    DataChecker, Format, InputSummary, JoinOptions, JoinOutcome, OutputOptions, PartyIdentity,
    RunStatus,
};

#[derive(clap::Args)]
pub struct JoinArgs {
    #[command(flatten)]
    connection: PartyArgs,
    #[command(flatten)]
    data: DataArgs,
    /// A value for one of the contract's parameters
    #[arg(long, value_name = "NAME=VALUE")]
    param: Vec<String>,
    /// Where results go, as DIR/PARTY/OUTPUT.FORMAT
    #[arg(long, value_name = "DIR", required_unless_present = "check")]
    out: Option<PathBuf>,
    /// The results' format: csv, parquet or jsonl
    #[arg(long, default_value_t)]
    format: Format,
    /// How long to wait for the other parties
    #[arg(long, value_name = "SECONDS", default_value = "900")]
    wait: NonZero<u32>,
    /// Start no run, but fetch this party's outputs of run N, or of the last that was sealed
    #[arg(long, value_name = "N")]
    collect: Option<Option<u32>>,
    /// Only read this party's data and check it against the contract, without connecting
    #[arg(long, conflicts_with = "collect")]
    check: bool,
    /// With --check, the party's name in place of its key, for a contract that has no keys yet
    #[arg(long, value_name = "NAME", requires = "check", conflicts_with_all = ["key", "collect"])]
    party: Option<String>,
}

impl JoinArgs {
    pub fn execute(&self, console: &mut Console) -> CommandResult {
        let Some(directory) = self.out.as_ref().filter(|_| !self.check) else {
            return self.check_data(console);
        };
        let mut run_status = RunStatus::NotSpent;
        let result = self.join_or_collect(directory, &mut run_status, console);
        let status_name = match run_status {
            RunStatus::NotSpent => "not_spent",
            RunStatus::PossiblySpent => "possibly_spent",
            RunStatus::Spent(_) => "spent",
        };
        console.set_field("run_status", status_name);
        // In the other two cases, the SDK's message states the status.
        result.map_err(|error| match run_status {
            RunStatus::NotSpent => {
                let message = format!("{}\nNo run was spent by this command.", error.message);
                CommandError { message, ..error }
            }
            _ => error,
        })
    }

    fn join_or_collect(
        &self,
        directory: &Path,
        run_status: &mut RunStatus,
        console: &mut Console,
    ) -> CommandResult {
        let client = self.connection.load_client()?;
        let agreement = client.get_agreement();
        console.set_field("contract", agreement.terms.name.as_str());
        console.set_field("party", client.get_party_name());

        let outputs = OutputOptions { directory: directory.into(), format: self.format };
        let result = run_with_progress(|on_progress| match self.collect {
            Some(run) => client.collect(run, &outputs, on_progress),
            None => {
                let inputs = self.data.to_input_options(&self.param)?;
                let peer_timeout = Duration::from_secs(self.wait.get().into());
                client.join(&JoinOptions { inputs, outputs, peer_timeout }, on_progress)
            }
        });
        let outcome = result.inspect_err(|error| {
            *run_status = error.get_run_status();
            console.set_field("run", error.get_run_number());
        })?;
        *run_status = RunStatus::Spent(outcome.run);
        print_outcome(agreement, &outcome, console);
        Ok(outcome.require_success()?)
    }

    fn check_data(&self, console: &mut Console) -> CommandResult {
        let identity = match &self.party {
            Some(name) => PartyIdentity::Name(name),
            None => PartyIdentity::KeyFile(self.connection.get_key_path()?),
        };
        let checker = DataChecker::load(&self.connection.contract, identity)?;
        let contract = checker.get_contract_name();
        let party = checker.get_party_name();
        let is_signed = checker.has_signed_plan();
        console
            .set_fields(json!({ "contract": contract, "party": party, "signed_plan": is_signed }));

        let outcome =
            checker.check(&self.data.to_input_options(&self.param)?, self.out.as_deref())?;
        for input in &outcome.inputs {
            console.print_line(describe_input(input));
        }
        console.set_field("inputs", Value::from_iter(outcome.inputs.iter().map(input_to_json)));
        if outcome.inputs.is_empty() {
            console.print_line(format!("Party `{party}` supplies no data to `{contract}`."));
        } else {
            console.print_line(format!("The data of party `{party}` fits `{contract}`."));
        }
        if !outcome.unevaluated_checks.is_empty() {
            let names = outcome.unevaluated_checks.join("`, `");
            console.print_line(format!("Only a run can try the contract's checks: `{names}`."));
        }
        console.set_field("untried_checks", outcome.unevaluated_checks);
        if !is_signed && self.party.is_none() {
            console.print_line("This party has yet to sign the contract as it stands.");
        }
        console.print_line("Nothing was sent, and no run was spent.");
        Ok(())
    }
}

fn print_outcome(agreement: &Agreement, outcome: &JoinOutcome, console: &mut Console) {
    let JoinOutcome { run, results, .. } = outcome;
    console.set_field("run", *run);
    if !outcome.is_committed {
        console.set_field("privacy_budget", results.budget_usage.map(budget_to_json));
        if let Some(usage) = results.budget_usage {
            console.print_line(describe_budget(usage));
        }
        return;
    }

    let parameters = explain_parameters(&agreement.plan, &outcome.parameters);
    let separator = if parameters.is_empty() { "" } else { ", with " };
    let contract = &agreement.terms.name;
    console.print_line(format!("Run {run} of `{contract}` is done{separator}{parameters}."));
    print_files(&results.files, console);
    match &outcome.receipt_path {
        Some(path) => console.print_line(format!("{}: the card's receipt", path.display())),
        None => console.print_line("There was no card, so there is no receipt."),
    }
    console.set_field("receipt", outcome.receipt_path.as_deref().map(path_to_json));
    let delivery_note = (!outcome.is_delivery_confirmed && !results.files.is_empty())
        .then_some("The connection then broke, so the card's log may not show that these arrived.");
    print_notes(results, delivery_note, console);
}

fn describe_input(input: &InputSummary) -> String {
    let InputSummary { table, row_count, .. } = input;
    let columns = if input.columns.is_empty() {
        "no values".into()
    } else {
        format!("`{}`", input.columns.join("`, `"))
    };
    let unit = if input.is_grouped { "group" } else { "row" };
    let plural = if *row_count == 1 { "" } else { "s" };
    let filtering = if input.is_filtered { " after filtering" } else { "" };
    let rows = format!("{row_count} {unit}{plural}{filtering}");
    match input.padded_bytes {
        Some(bytes) => format!(
            "Table `{table}`: read {columns}; would send {rows}, padded to {} KB.",
            bytes >> 10
        ),
        None => format!("Table `{table}`: read {columns}; would compute on {rows}."),
    }
}

fn input_to_json(input: &InputSummary) -> Value {
    json!({
        "table": input.table,
        "columns": input.columns,
        "rows": input.row_count,
        "grouped": input.is_grouped,
        "padded_bytes": input.padded_bytes,
    })
}
