//! The benchmarks' command line: `cargo bench -- [OPTION]... [NAME]...`

use clap::Parser;
use serde_json::{Value, json};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};
use std::{env, fs, panic};
use strongroom_bench::{BenchmarkSettings, Measurement, TargetStatus, cases, frequency};
use strongroom_qemu::{Board, Qemu};
use strongroom_tests::get_repository_root;

/// The public data sets' location, relative to the repository root.
const DEFAULT_DATA_DIRECTORY: &str = "../shared";

/// Above this scale, the keys of the largest join would overflow their `int` columns.
const MAX_SCALE: f64 = 40.0;

/// The name that selects [`frequency`], which prints its own table and is not a case.
const FREQUENCY: &str = "frequency";

/// Time jobs against native baselines, validate their results, and report which targets are met
#[derive(Parser)]
#[command(bin_name = "cargo bench --")]
struct Arguments {
    /// Cases or groups, such as join, tpch/9 or wide [default: those with a baseline or a target]
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// List the selected cases, or all cases, and run none
    #[arg(long)]
    list: bool,
    /// The directory of the public data sets, or its parent [default: ../shared]
    #[arg(long = "shared", value_name = "DIR")]
    data_directory: Option<PathBuf>,
    /// Export each job's contract and files to DIR, with a script that runs it
    #[arg(long = "keep", value_name = "DIR")]
    export_directory: Option<PathBuf>,
    /// Multiply the size of each input by this factor; targets apply at 1
    #[arg(long, default_value_t = 1.0, value_parser = parse_scale)]
    scale: f64,
    /// Generate the data from this seed [default: random]
    #[arg(long, value_name = "N")]
    seed: Option<u32>,
    /// Report the median of up to N runs; a program is not rerun once its runs total 20 s
    #[arg(long = "runs", value_name = "N", default_value_t = 5)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    max_runs: u16,
    /// Measure this `strongroom` executable instead of a release build of the checkout
    #[arg(long, value_name = "FILE")]
    program: Option<PathBuf>,
    /// Print one JSON object instead of text, even on failure
    #[arg(long)]
    json: bool,
    /// Appended by `cargo bench`
    #[arg(long = "bench", hide = true)]
    is_run_by_cargo: bool,
}

fn parse_scale(text: &str) -> Result<f64, String> {
    match text.parse() {
        Ok(scale) if scale > 0.0 && scale <= MAX_SCALE => Ok(scale),
        _ => Err(format!("expected a number above 0 and at most {MAX_SCALE}, such as 0.1")),
    }
}

/// The names and exit statuses are those of the `strongroom` command.
#[derive(Clone, Copy, Debug)]
enum FailureKind {
    System = 1,
    Usage = 2,
    Card = 5,
    Verification = 9,
    Output = 10,
}

struct Failure {
    kind: FailureKind,
    message: String,
}

impl Failure {
    fn new(kind: FailureKind, message: impl Into<String>) -> Failure {
        Failure { kind, message: message.into() }
    }
}

/// Ignores write errors, so that a closed pipe does not fail the run.
fn print_line(text: &str) {
    writeln!(io::stdout(), "{text}").ok();
}

/// Builds `strongroom` as `scripts/package` does, and returns the executable's path. The separate
/// Cargo invocation keeps the features that only tests enable out of the measured program.
fn build_release_program() -> Result<PathBuf, Failure> {
    let cargo = env::var_os("CARGO").unwrap_or_else(|| "cargo".into());
    let output = Command::new(cargo)
        .args(["build", "--release", "--locked", "--package=strongroom", "--bin=strongroom"])
        .arg("--message-format=json-render-diagnostics")
        .current_dir(get_repository_root())
        .stderr(Stdio::inherit())
        .output()
        .map_err(|error| Failure::new(FailureKind::System, format!("cannot run cargo: {error}")))?;
    let executable = String::from_utf8_lossy(&output.stdout)
        .lines()
        .filter_map(|line| serde_json::from_str::<Value>(line).ok())
        .find_map(|message| message["executable"].as_str().map(PathBuf::from));
    match executable {
        Some(path) if output.status.success() => Ok(path),
        _ => Err(Failure::new(FailureKind::System, "the release build of `strongroom` failed")),
    }
}

fn resolve_input_path(path: &Path) -> Result<PathBuf, Failure> {
    path.canonicalize().map_err(|error| {
        Failure::new(FailureKind::Usage, format!("cannot read {}: {error}", path.display()))
    })
}

fn create_output_directory(path: &Path) -> Result<PathBuf, Failure> {
    fs::create_dir_all(path).and_then(|()| path.canonicalize()).map_err(|error| {
        Failure::new(FailureKind::Output, format!("cannot write {}: {error}", path.display()))
    })
}

impl Arguments {
    /// Validates the paths first, so that a usage error does not wait for the release build.
    fn build_settings(&self) -> Result<BenchmarkSettings, Failure> {
        let data_directory = match &self.data_directory {
            Some(directory) => Some(resolve_input_path(directory)?),
            None => fs::canonicalize(DEFAULT_DATA_DIRECTORY).ok(),
        };
        let export_directory =
            self.export_directory.as_deref().map(create_output_directory).transpose()?;
        let program = match &self.program {
            Some(program) => resolve_input_path(program)?,
            None => build_release_program()?,
        };
        Ok(BenchmarkSettings {
            program: program.to_string_lossy().into(),
            data_directory,
            export_directory,
            scale: self.scale,
            seed: self.seed.unwrap_or_else(|| fastrand::u32(..)).into(),
            max_runs: self.max_runs,
        })
    }

    fn print_text(&self, text: &str) {
        if !self.json {
            print_line(text);
        }
    }

    /// Adds fields to the JSON `report` as it goes, so that a failure still reports earlier ones.
    fn execute(&self, report: &mut Value) -> Result<(), Failure> {
        if self.is_run_by_cargo {
            // Cargo starts a benchmark in its package's directory.
            env::set_current_dir(get_repository_root()).expect("the repository root exists");
        }
        let includes_frequency = self.names.iter().any(|name| name == FREQUENCY);
        let names = Vec::from_iter(self.names.iter().filter(|name| *name != FREQUENCY).cloned());
        if includes_frequency && self.json {
            return Err(Failure::new(FailureKind::Usage, "`frequency` does not support --json"));
        }
        let selected = if names.is_empty() && includes_frequency {
            Vec::new()
        } else if names.is_empty() && self.list {
            cases::list_cases()
        } else {
            cases::select_cases(&names).map_err(|name| {
                let message = format!("there is no benchmark `{name}`; `--list` names them");
                Failure::new(FailureKind::Usage, message)
            })?
        };
        report["cases"] = selected.iter().map(|case| &case.name[..]).collect();
        if self.list {
            selected.iter().for_each(|case| self.print_text(&case.name));
            if includes_frequency || self.names.is_empty() {
                self.print_text(FREQUENCY);
            }
            return Ok(());
        }

        let settings = self.build_settings()?;
        // Without QEMU, every case would fail with the same error.
        if let Err(error) = Qemu::default().has_board(Board::default()) {
            return Err(Failure::new(FailureKind::Card, error.to_string()));
        }
        if includes_frequency {
            frequency::run_frequency_benchmark(&settings.program);
        }
        if selected.is_empty() {
            return Ok(());
        }
        self.run_cases(&selected, &settings, report)
    }

    fn run_cases(
        &self,
        selected: &[cases::BenchmarkCase],
        settings: &BenchmarkSettings,
        report: &mut Value,
    ) -> Result<(), Failure> {
        for (key, value) in settings.to_json().as_object().into_iter().flatten() {
            report[key] = value.clone();
        }
        self.print_text(&format!("{settings}\n\n{}", Measurement::HEADER));
        // A case's panic message is reported in its `failed` measurement.
        panic::set_hook(Box::new(|_| ()));
        let mut measurements = Vec::new();
        for case in selected {
            for measurement in case.measure(settings) {
                self.print_text(&measurement.to_string());
                measurements.push(measurement);
            }
        }
        drop(panic::take_hook());

        report["rows"] = measurements.iter().map(Measurement::to_json).collect();
        let filter_by_status = |status| {
            measurements.iter().filter(move |measurement| measurement.get_status() == Some(status))
        };
        let counts = TargetStatus::ALL
            .map(|status| format!("{} {status}", filter_by_status(status).count()));
        self.print_text(&format!("\n{}.", counts.join(", ")));
        let failed_cases = Vec::from_iter(
            filter_by_status(TargetStatus::Failed).map(|measurement| &measurement.case_name[..]),
        );
        if failed_cases.is_empty() {
            return Ok(());
        }
        let message = format!("these cases failed: {}", failed_cases.join(", "));
        Err(Failure::new(FailureKind::Verification, message))
    }
}

fn main() -> ExitCode {
    let mut report = json!({ "version": 1 });
    let result = match Arguments::try_parse() {
        Ok(arguments) => arguments.execute(&mut report),
        Err(help) if !help.use_stderr() => help.exit(),
        Err(error) => {
            let message = error.to_string();
            Err(Failure::new(FailureKind::Usage, message.trim_start_matches("error: ").trim_end()))
        }
    };
    report["ok"] = result.is_ok().into();
    if let Err(Failure { kind, message }) = &result {
        eprintln!("strongroom-bench: {message}");
        let kind_name = format!("{kind:?}").to_lowercase();
        report["error"] = json!({ "kind": kind_name, "status": *kind as u8, "message": message });
    }
    // Detected without the parser, so that parse errors are reported as JSON too.
    if env::args_os().any(|argument| argument == "--json") {
        print_line(&report.to_string());
    }
    result.map_or_else(|failure| ExitCode::from(failure.kind as u8), |()| ExitCode::SUCCESS)
}
