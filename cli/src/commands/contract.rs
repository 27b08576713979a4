//! `strongroom contract`.

use crate::arguments::{PartyArgs, parse_table_location};
use crate::display::progress::run_with_progress;
use crate::display::{Console, parties_to_json, path_to_json};
use crate::error::{CommandError, CommandResult};
use serde_json::{Value, json};
use std::path::{Path, PathBuf};
use strongroom_party::{
    Contract, explain_exposure, explain_plan, explain_terms, summarize_contract,
};
use strongroom_protocol::plan::Plan;
use strongroom_protocol::types::Field;
use strongroom_sdk::contract::{
    CheckedContract, DraftOptions, SignOutcome, SignatureSummary, SigningStatus, check_contract,
    draft_contract, sign_contract,
};

#[derive(clap::Subcommand)]
pub enum ContractCommand {
    /// Draft a contract from files or database tables, with a type for each column
    New(NewArgs),
    /// Compile a contract, and print what each party exposes, the SQL, and what the host can learn
    Check {
        contract: PathBuf,
        /// Also print each party's inputs and the operator tree of each query
        #[arg(long)]
        plan: bool,
    },
    /// Print one party's exposure, and sign the contract as that party
    Sign {
        contract: PathBuf,
        /// This party's private key
        #[arg(long, value_name = "FILE")]
        key: PathBuf,
    },
    /// Have the card refuse a signed contract from now on, for every party
    Revoke(PartyArgs),
}

#[derive(clap::Args)]
pub struct NewArgs {
    /// A name for each table, and the file or database that holds it
    #[arg(required = true, value_name = "TABLE[@PARTY]=FILE_OR_URL")]
    tables: Vec<String>,
    /// Who supplies the tables that name no party
    #[arg(long, value_name = "NAME", default_value = "me")]
    party: String,
    /// Settings for the data; if there is no such file, it is made, with any renamed columns
    #[arg(long, value_name = "FILE")]
    sources: Option<PathBuf>,
}

impl ContractCommand {
    pub fn execute(self, console: &mut Console) -> CommandResult {
        match self {
            Self::New(args) => execute_new(args, console),
            Self::Check { contract, plan } => execute_check(&contract, plan, console),
            Self::Sign { contract, key } => execute_sign(&contract, &key, console),
            Self::Revoke(args) => execute_revoke(&args, console),
        }
    }
}

/// Only the contract goes to standard output. Notes are for its author, and go to standard error.
fn execute_new(args: NewArgs, console: &Console) -> CommandResult {
    let mut tables = Vec::new();
    for argument in &args.tables {
        // A `/` or `:` before the first `=` means a path or URL with no table name. The message
        // omits the argument, which may contain a password.
        let has_name = argument.split_once('=').is_some_and(|(key, _)| !key.contains(['/', ':']));
        let usage = "give each table a name, as in customers=customers.csv";
        let table = parse_table_location(argument).filter(|_| has_name);
        tables.push(table.ok_or_else(|| CommandError::from_usage(usage))?);
    }
    let options = DraftOptions { tables, default_party: args.party, sources_file: args.sources };
    let draft = draft_contract(&options)?;
    for note in &draft.notes {
        eprintln!("{note}");
    }
    match &options.sources_file {
        Some(path) if draft.is_sources_file_new => eprintln!(
            "{} is a new sources file; give it to `run` and `join` as --sources",
            path.display()
        ),
        _ if draft.column_mappings.is_empty() => {}
        _ => eprint!(
            "Some columns are renamed for SQL. Add this to the sources file:\n{}",
            draft.column_mappings
        ),
    }
    console.print_line(draft.contract.trim_end());
    Ok(())
}

fn execute_check(path: &Path, shows_plan: bool, console: &mut Console) -> CommandResult {
    let checked = check_contract(path)?;
    let CheckedContract { contract, plan, .. } = &checked;
    let mut explanation = checked.explanation.clone();
    if shows_plan {
        explanation += &format!("\n\n{}", explain_plan(contract, plan));
    }
    console.print_line(&explanation);
    console.set_fields(contract_to_json(contract, plan));
    console.set_fields(json!({ "explanation": explanation, "id": null }));
    match checked.get_signing_status()? {
        SigningStatus::Signable { terms, signatures } => {
            console.print_line(format!("\n{}\n", explain_terms(&terms, &contract.parties)));
            print_signatures(&signatures, console);
        }
        SigningStatus::NotSignable { reason } => {
            console.print_line(format!("\nIt can be rehearsed with `run`, but {reason}."));
        }
    }
    Ok(())
}

fn execute_sign(path: &Path, key_path: &Path, console: &mut Console) -> CommandResult {
    let SignOutcome { contract, signer, plan_path, signature_path, signatures, kept_paths } =
        sign_contract(path, key_path)?;
    let plan = &signer.agreement.plan;
    console.print_line(format!("{}\n", explain_exposure(&contract, plan, signer.party)));
    console.print_line(format!("{}\n", explain_terms(&signer.agreement.terms, &contract.parties)));
    console.print_line(format!(
        "{}: the plan that was signed; keep it beside the contract",
        plan_path.display()
    ));
    console.print_line(format!(
        "{}: the signature of `{}`; send it to the other parties and the host's operator",
        signature_path.display(),
        signer.name()
    ));
    for path in &kept_paths {
        console.print_line(format!("{}: kept, to audit an earlier version's runs", path.display()));
    }
    let summary = summarize_contract(&contract, plan);
    console.set_fields(json!({
        "contract": contract.name,
        "party": signer.name(),
        "exposure": summary.exposure[usize::from(signer.party)],
        "privacy": summary.privacy,
        "plan": path_to_json(&plan_path),
        "signature": path_to_json(&signature_path),
        "kept": Value::from_iter(kept_paths.iter().map(|path| path_to_json(path))),
    }));
    print_signatures(&signatures, console);
    Ok(())
}

fn execute_revoke(args: &PartyArgs, console: &Console) -> CommandResult {
    let client = args.load_client()?;
    run_with_progress(|on_progress| client.revoke(on_progress))?;
    let name = &client.get_agreement().terms.name;
    console.print_line(format!(
        "The card has revoked `{name}`: no party can run it or collect from it."
    ));
    Ok(())
}

fn print_signatures(signatures: &SignatureSummary, console: &mut Console) {
    for error in &signatures.ignored_files {
        console.print_line(format!("Ignored {error}"));
    }
    let id = hex::encode(signatures.contract_id);
    console.print_line(format!("The contract's id is {id}."));
    console.set_fields(json!({ "id": id, "unsigned": signatures.unsigned_parties }));
    if signatures.unsigned_parties.is_empty() {
        return console.print_line("Every party has signed it.");
    }
    let names = signatures.unsigned_parties.join("`, `");
    console.print_line(format!("There is no signature of it here from `{names}`."));
    if signatures.has_other_versions {
        console.print_line(
            "Some here are of another text, key or plan under the same name. Every party needs the\n\
             same files, and the same version of Strongroom.",
        );
    }
}

/// The fields of `contract check --json` that describe the contract.
fn contract_to_json(contract: &Contract, plan: &Plan) -> Value {
    let summary = summarize_contract(contract, plan);
    let tables = plan.tables.iter().map(|table| {
        json!({
            "name": table.name,
            "from": parties_to_json(&table.owners, &plan.parties),
            "columns": Value::from_iter(table.fields.iter().map(column_to_json)),
        })
    });
    let outputs = plan.outputs.iter().zip(&summary.outputs).map(|(output, details)| {
        let mut columns = Vec::new();
        for (field, expected_error) in output.query.fields.iter().zip(&details.expected_errors) {
            let mut column = column_to_json(field);
            column["expected_error"] = json!(expected_error);
            columns.push(column);
        }
        json!({
            "name": output.name,
            "to": parties_to_json(&output.to, &plan.parties),
            "min_group": output.release.min_group(),
            "release": details.release,
            "sql": details.sql,
            "columns": columns,
        })
    });
    let parameters = plan
        .parameters
        .iter()
        .map(|parameter| json!({ "name": parameter.name, "type": parameter.ty.to_string() }));
    json!({
        "contract": contract.name,
        "parties": plan.parties,
        "no_card": contract.get_mpc_alignment().is_some(),
        "tables": Value::from_iter(tables),
        "outputs": Value::from_iter(outputs),
        "parameters": Value::from_iter(parameters),
        "exposure": summary.exposure,
        "privacy": summary.privacy,
    })
}

fn column_to_json(field: &Field) -> Value {
    json!({ "name": field.name, "type": field.ty.to_string(), "nullable": field.nullable })
}
