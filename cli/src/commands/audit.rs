//! `strongroom audit`.

use crate::arguments::DataArgs;
use crate::display::privacy::{budget_to_json, describe_budget};
use crate::display::results::stored_models_to_json;
use crate::display::{Console, parties_to_json, path_to_json};
use crate::error::CommandResult;
use serde_json::{Value, json};
use std::path::PathBuf;
use strongroom_party::audit::{History, format_utc};
use strongroom_party::dial::format_parties;
use strongroom_party::{explain_parameters, explain_stored_models};
use strongroom_sdk::audit::{
    AuditOptions, AuditStep, EarlierVersion, VerifiedInputs, VerifiedLog, VerifiedResults,
    run_audit,
};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("subject").required(true).multiple(true))]
pub struct AuditArgs {
    /// The contract, with every party's signature beside it
    contract: PathBuf,
    /// The card's log, which the host keeps as receipts.log
    #[arg(long, value_name = "FILE", group = "subject")]
    log: Option<PathBuf>,
    /// A party's directory of results, DIR/PARTY; with its data too, its input is checked
    #[arg(long, value_name = "DIR", group = "subject", num_args = 1..)]
    results: Vec<PathBuf>,
    #[command(flatten)]
    data: DataArgs,
}

impl AuditArgs {
    pub fn execute(self, console: &mut Console) -> CommandResult {
        let options = AuditOptions {
            contract_path: self.contract,
            log_path: self.log,
            result_directories: self.results,
            inputs: if self.data.is_empty() {
                None
            } else {
                Some(self.data.to_input_options(&[])?)
            },
        };
        let outcome = run_audit(&options, &mut |step| print_step(step, console))?;
        console.set_field("results", Value::from_iter(outcome.results.iter().map(results_to_json)));
        if outcome.is_local_run {
            console.print_line(
                "The contract names no card, so this was a rehearsal. It proves nothing to others.",
            );
        }
        Ok(())
    }
}

fn print_step(step: AuditStep, console: &mut Console) {
    match step {
        AuditStep::ContractLoaded { name, is_local_run } => {
            console.set_fields(json!({ "contract": name, "rehearsal": is_local_run }));
        }
        AuditStep::SignaturesVerified { contract_name } => console
            .print_line(format!("Every party has signed `{contract_name}`, for an emulated card.")),
        AuditStep::LogVerified(log) => print_log(log, console),
        AuditStep::ResultsVerified(results) => print_results(results, console),
        AuditStep::InputsVerified(VerifiedInputs::Committed) => {
            console.print_line("  This data is what the party committed to.");
        }
        AuditStep::InputsVerified(VerifiedInputs::CommittedAndRead) => {
            console
                .print_line("  This data is what the party committed to, and what the card read.");
        }
    }
}

fn print_log(log: &VerifiedLog, console: &mut Console) {
    let VerifiedLog { path, parties, history, earlier_versions } = log;
    // The log may be from a card that only an earlier version names.
    let chain = log.iter_histories().find(|history| history.entries > 0).unwrap_or(history);
    let entry_count = chain.entries;
    let foreign_count = chain.foreign;
    let head = hex::encode(chain.head);
    console.print_line(format!(
        "{}: {entry_count} entries in one chain, whose head is {head}",
        path.display()
    ));
    if foreign_count > 0 {
        console.print_line(format!(
            "  {foreign_count} more are from other cards, and were not checked."
        ));
    }
    if history.runs.is_empty() {
        let suffix = if earlier_versions.is_empty() { "" } else { " as it now stands" };
        console.print_line(format!("  It has no run of this contract{suffix}."));
    }
    let mut log_json = print_history(history, parties, console);
    let mut versions_json = Vec::new();
    for (version, history) in earlier_versions {
        console.print_line(format!("Under {}:", describe_version(version)));
        let mut version_json = print_history(history, &version.header.parties, console);
        version_json["version"] = version_to_json(version);
        versions_json.push(version_json);
    }
    log_json["entries"] = entry_count.into();
    log_json["head"] = head.into();
    log_json["foreign"] = foreign_count.into();
    log_json["earlier_versions"] = versions_json.into();
    console.set_field("log", log_json);
}

/// Prints one version's runs and revocation, and returns them as a JSON object.
fn print_history(history: &History, parties: &[String], console: &Console) -> Value {
    let mut runs_json = Vec::new();
    for (number, run) in &history.runs {
        let undelivered: Vec<u16> = run.recipients.difference(&run.delivered).copied().collect();
        let status = match run.receipt {
            None => "spent, but never sealed; nothing was released".into(),
            Some(_) if undelivered.is_empty() => "sealed, and delivered to every recipient".into(),
            Some(_) => {
                format!("sealed, but NOT DELIVERED to {}", format_parties(&undelivered, parties))
            }
        };
        console
            .print_line(format!("  Run {number}, started {}: {status}.", format_utc(run.started)));
        if let Some(usage) = run.budget_usage {
            console.print_line(format!("    {}", describe_budget(usage)));
        }
        runs_json.push(json!({
            "privacy_budget": run.budget_usage.map(budget_to_json),
            "run": number,
            "started": run.started,
            "sealed": run.receipt.is_some(),
            "not_delivered": parties_to_json(&undelivered, parties),
        }));
    }
    let mut revoked_json = Value::Null;
    if let Some((party, time)) = history.revoked {
        console.print_line(format!(
            "  Revoked by {}, {}.",
            format_parties(&[party], parties),
            format_utc(time)
        ));
        revoked_json = json!({ "by": parties.get(usize::from(party)), "at": time });
    }
    json!({ "runs": runs_json, "revoked": revoked_json })
}

fn describe_version(EarlierVersion { header, directory }: &EarlierVersion) -> String {
    let location = directory.as_ref().map(|path| format!(", kept in {}", path.display()));
    let id = hex::encode(&header.id()[..8]);
    format!("an earlier version of the contract ({id}){}", location.unwrap_or_default())
}

fn version_to_json(EarlierVersion { header, directory }: &EarlierVersion) -> Value {
    json!({ "id": hex::encode(header.id()), "path": directory.as_deref().map(path_to_json) })
}

fn print_results(results: &VerifiedResults, console: &Console) {
    let VerifiedResults { directory, run, receipt, .. } = results;
    let plan = &receipt.agreement.plan;
    console.print_line(format!(
        "{}: the receipt of run {run} for {}, sealed {}",
        directory.display(),
        format_parties(&[receipt.party], &plan.parties),
        format_utc(receipt.signed.entry.time)
    ));
    if let Some(version) = &results.earlier_version {
        console.print_line(format!("  It ran under {}.", describe_version(version)));
    }
    let parameters = &receipt.openings.summary.value.parameters;
    if !parameters.is_empty() {
        console.print_line(format!("  It ran with {}.", explain_parameters(plan, parameters)));
    }
    for line in explain_stored_models(plan, &receipt.get_summary()) {
        console.print_line(format!("  {line}"));
    }
    if let Some(usage) = receipt.get_budget_usage() {
        console.print_line(format!("  {}", describe_budget(usage)));
    }
    for (output, failure) in receipt.list_outputs() {
        let name = &output.name;
        console.print_line(match failure {
            Some(failure) => format!("  Output `{name}` was not released: {}.", failure.error),
            None => format!("  Output `{name}` is as the card released it."),
        });
    }
}

fn results_to_json(results: &VerifiedResults) -> Value {
    let receipt = &results.receipt;
    let list_output_names = |has_failed: bool| -> Vec<&String> {
        let outputs = receipt.list_outputs().filter(|(_, failure)| failure.is_some() == has_failed);
        outputs.map(|(output, _)| &output.name).collect()
    };
    json!({
        "path": path_to_json(&results.directory),
        "party": receipt.agreement.plan.parties.get(usize::from(receipt.party)),
        "run": results.run,
        "earlier_version": results.earlier_version.as_ref().map(version_to_json),
        "sealed": receipt.signed.entry.time,
        "outputs": list_output_names(false),
        "failed_outputs": list_output_names(true),
        "kept_models": stored_models_to_json(&results.stored_models),
        "privacy_budget": receipt.get_budget_usage().map(budget_to_json),
        "data_checked": results.input_match.is_some(),
        "checksums_checked": results.input_match == Some(VerifiedInputs::CommittedAndRead),
    })
}
