//! `strongroom doctor`: checks that this machine can run a card, and suggests fixes.

use crate::CARD_IMAGES;
use crate::display::{Console, path_to_json, to_megabytes};
use crate::error::{CommandError, CommandResult};
use serde_json::{Value, json};
use std::io::{self, Write};
use std::path::Path;
use std::process::Command;
use strongroom_qemu::{Board, EnclosureError, Qemu};
use strongroom_sdk::ErrorCategory;
use strongroom_sdk::card::run_self_test;

/// Enough for the demo and the examples.
const MIN_FREE_BYTES: u64 = 64 << 20;

const QEMU_NOTE: &str = "\
A party that only runs `join` needs no QEMU, and nor do `keygen`, `contract`, `report`, `audit`
and `host serve`. It is for `demo`, `run` and `card`.";

#[derive(clap::Args)]
pub struct DoctorArgs {
    /// The board to try: bamboo, with a PCI link, or ref405ep, a real 405 with a serial link
    #[arg(long, default_value_t)]
    board: Board,
}

struct CheckFailure {
    message: String,
    fix: String,
}

impl CheckFailure {
    fn from_qemu_error(message: impl ToString) -> CheckFailure {
        let fix = "reinstall QEMU, or set STRONGROOM_QEMU to another qemu-system-ppc; it needs \
                   /proc, and memory that it can both write and execute";
        CheckFailure { message: message.to_string(), fix: fix.into() }
    }
}

/// On success, a description of what the check found.
type CheckResult = Result<String, CheckFailure>;

#[derive(Default)]
struct CheckLog {
    checks_json: Vec<Value>,
    failed_names: Vec<&'static str>,
}

impl CheckLog {
    /// Prints and records `result`, and returns whether the check passed.
    fn record(&mut self, name: &'static str, result: CheckResult, console: &Console) -> bool {
        match &result {
            Ok(details) => {
                console.print_line(format!("ok       {name:7} {details}"));
                self.checks_json.push(json!({ "name": name, "ok": true, "found": details }));
            }
            Err(CheckFailure { message, fix }) => {
                console.print_line(format!("PROBLEM  {name:7} {message}\n{:17}Fix: {fix}", ""));
                let check = json!({ "name": name, "ok": false, "found": message, "fix": fix });
                self.checks_json.push(check);
                self.failed_names.push(name);
            }
        }
        result.is_ok()
    }
}

impl DoctorArgs {
    pub fn execute(&self, console: &mut Console) -> CommandResult {
        let mut log = CheckLog::default();
        let has_temp_space = log.record("temp", check_temp_directory(console), console);
        let qemu = &Qemu::default();
        if log.record("qemu", check_qemu_version(qemu, console), console)
            && log.record("boards", check_boards(qemu, self.board, console), console)
            && has_temp_space
        {
            log.record("card", check_card(self.board, console), console);
        }
        console.print_line(format!("\n{QEMU_NOTE}"));
        console.set_field("checks", log.checks_json);
        if log.failed_names.is_empty() {
            return Ok(());
        }
        // So the exit code of `Card` implies that `join`, which needs no QEMU, can run.
        let category = if has_temp_space { ErrorCategory::Card } else { ErrorCategory::Output };
        let message = format!("these checks found a problem: {}", log.failed_names.join(", "));
        Err(CommandError::new(category, message))
    }
}

fn check_temp_directory(console: &mut Console) -> CheckResult {
    let directory = &strongroom_disk::get_temp_directory();
    let create_failure = |message: String| CheckFailure {
        message: format!("{}: {message}", directory.display()),
        fix: "set TMPDIR to a directory that you can write, with room for a copy of your data"
            .into(),
    };
    let free_bytes = measure_free_bytes(directory)
        .map_err(|error| create_failure(format!("cannot write there: {error}")))?;
    console.set_field("temp", json!({ "path": path_to_json(directory), "free_bytes": free_bytes }));
    let free_space = format!("{:.0} MB free", to_megabytes(free_bytes));
    if free_bytes < MIN_FREE_BYTES {
        return Err(create_failure(format!("only {free_space}")));
    }
    Ok(format!("{}: {free_space}, for prepared rows and spills", directory.display()))
}

/// Fails if `directory` is not writable.
fn measure_free_bytes(directory: &Path) -> io::Result<u64> {
    let mut file = tempfile::tempfile_in(directory)?;
    file.write_all(b"strongroom")?;
    let file_system = rustix::fs::fstatvfs(&file)?;
    Ok(file_system.f_bavail.saturating_mul(file_system.f_frsize))
}

fn check_qemu_version(qemu: &Qemu, console: &mut Console) -> CheckResult {
    let program = qemu.program.display();
    let output =
        Command::new(&qemu.program).arg("--version").output().map_err(|error| CheckFailure {
            message: format!("cannot run {program}: {error}"),
            fix: EnclosureError::INSTALL_QEMU.into(),
        })?;
    let stdout = String::from_utf8_lossy(&output.stdout);
    let version = stdout.lines().find_map(|line| line.strip_prefix("QEMU emulator version "));
    let Some(version) = version.filter(|_| output.status.success()) else {
        let stderr = String::from_utf8_lossy(&output.stderr);
        let message =
            format!("{program} gave no version of QEMU ({}) {}", output.status, stderr.trim());
        return Err(CheckFailure::from_qemu_error(message.trim_end()));
    };
    console
        .set_field("qemu", json!({ "program": path_to_json(&qemu.program), "version": version }));
    Ok(format!("{program}, version {version}"))
}

fn check_boards(qemu: &Qemu, required_board: Board, console: &mut Console) -> CheckResult {
    let mut available = Vec::new();
    let mut missing_notes = String::new();
    for board in Board::ALL {
        if qemu.has_board(board).map_err(CheckFailure::from_qemu_error)? {
            available.push(board.name());
        } else {
            missing_notes += &format!("; no {board}, which only `--board {board}` needs");
        }
    }
    console.set_field("boards", &available[..]);
    if available.contains(&required_board.name()) {
        return Ok(available.join(", ") + &missing_notes);
    }
    Err(CheckFailure {
        message: EnclosureError::BoardMissing(required_board).to_string(),
        fix: "set STRONGROOM_QEMU to a qemu-system-ppc that has it".into(),
    })
}

fn check_card(board: Board, console: &mut Console) -> CheckResult {
    let measurement = run_self_test(CARD_IMAGES, board).map_err(CheckFailure::from_qemu_error)?;
    let firmware = hex::encode(measurement);
    console.set_field("firmware", firmware.as_str());
    Ok(format!("booted on {board} and ran a job, with firmware {firmware}"))
}
