//! The command line. Each submodule has one subcommand's flags, and prints its outcome.

mod audit;
mod card;
mod contract;
mod demo;
mod doctor;
mod host;
mod join;
mod keygen;
mod report;
mod run;

use crate::display::Console;
use crate::error::{CommandError, CommandResult};
use crate::passwords::{execute_without_passwords, redact_parse_error};
use clap::{Arg, ArgAction, CommandFactory, FromArgMatches, Parser, Subcommand};
use std::io::Write;
use std::process::ExitCode;

/// The subcommands that take `--json`.
const JSON_COMMANDS: [&str; 8] =
    ["run", "join", "contract check", "contract sign", "report", "audit", "card info", "doctor"];

/// A data clean room in an emulated secure coprocessor
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a whole job on generated data, explained as it goes
    Demo(demo::DemoArgs),
    /// Rehearse a contract on this machine: throwaway keys, a fresh card or none, the real protocol
    Run(run::RunArgs),
    /// Make a key pair, as NAME.key and NAME.pub
    Keygen(keygen::KeygenArgs),
    /// Draft, check, sign or revoke a contract
    #[command(subcommand)]
    Contract(contract::ContractCommand),
    /// Take part in a run as one party, through a host
    Join(join::JoinArgs),
    /// Make one HTML page of a party's results
    Report(report::ReportArgs),
    /// Verify a card's log and a party's results, offline
    Audit(audit::AuditArgs),
    /// Make, update, inspect, serve or destroy a card
    #[command(subcommand)]
    Card(card::CardCommand),
    /// Be the untrusted host between parties and a card, or among parties with none
    #[command(subcommand)]
    Host(host::HostCommand),
    /// Check that this machine can run a card, and say how to fix what cannot
    Doctor(doctor::DoctorArgs),
    /// Print the script with which a shell completes commands and options
    Completions { shell: clap_complete::Shell },
}

impl Command {
    fn execute(self, console: &mut Console) -> CommandResult {
        match self {
            Command::Demo(args) => args.execute(console),
            Command::Run(args) => args.execute(console),
            Command::Keygen(args) => args.execute(console),
            Command::Contract(command) => command.execute(console),
            Command::Join(args) => args.execute(console),
            Command::Report(args) => args.execute(console),
            Command::Audit(args) => args.execute(console),
            Command::Card(command) => command.execute(console),
            Command::Host(command) => command.execute(),
            Command::Doctor(args) => args.execute(console),
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut build_parser(), "strongroom", &mut script);
                console.print_line(String::from_utf8_lossy(&script).trim_end());
                Ok(())
            }
        }
    }
}

fn build_parser() -> clap::Command {
    JSON_COMMANDS.into_iter().fold(Cli::command(), add_json_flag)
}

/// Adds `--json` to the subcommand at `path`, whose names are separated by spaces.
fn add_json_flag(command: clap::Command, path: &str) -> clap::Command {
    if path.is_empty() {
        let help = "Print one JSON object in place of text, even on failure";
        return command.arg(Arg::new("json").long("json").action(ArgAction::SetTrue).help(help));
    }
    let (name, remaining_path) = path.split_once(' ').unwrap_or((path, ""));
    command.mut_subcommand(name, |subcommand| add_json_flag(subcommand, remaining_path))
}

/// Parses this process's arguments, runs the subcommand, and returns its exit code.
pub fn run_command_line() -> ExitCode {
    // Detected without the parser, so that parse errors are printed as JSON too.
    let is_json = std::env::args_os()
        .take_while(|argument| argument != "--")
        .any(|argument| argument == "--json");
    let mut console = Console::new(is_json);
    let parsed = build_parser()
        .try_get_matches()
        .and_then(|matches| Ok((Cli::from_arg_matches(&matches)?, matches)));
    let result = match parsed {
        Ok((cli, matches)) => {
            execute_without_passwords(&matches, || cli.command.execute(&mut console)).inspect_err(
                |error| {
                    writeln!(std::io::stderr(), "strongroom: {}", error.message).ok();
                },
            )
        }
        Err(help) if !help.use_stderr() => help.exit(),
        Err(error) => {
            let error = redact_parse_error(error);
            error.print().ok();
            Err(CommandError::from_usage(
                error.to_string().trim_start_matches("error: ").trim_end(),
            ))
        }
    };
    console.finish(result.as_ref().err());
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => error.category.to_exit_code().into(),
    }
}
