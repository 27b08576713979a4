//! The benchmark harness, at a small scale.

use serde_json::Value;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};
use strongroom_bench::measurement::{
    Measurement, MeasurementUnit, PerformanceTarget, TargetStatus,
};
use strongroom_qemu::Qemu;
use strongroom_tests::{TextTable, skip_test};

/// The harness, measuring the debug `strongroom` in the same target directory. Cargo cannot declare
/// a dependency on another package's executable, so these tests need `cargo test --workspace`.
fn create_command() -> Command {
    let harness = Path::new(env!("CARGO_BIN_EXE_strongroom-bench"));
    let program = harness.with_file_name("strongroom");
    assert!(
        program.exists(),
        "{program:?} is missing; build it with `cargo test --workspace --no-run`"
    );
    let mut command = Command::new(harness);
    command.arg("--json").arg("--program").arg(program);
    command
}

/// Returns the exit status and the printed JSON object.
fn run_harness(mut command: Command) -> (i32, Value) {
    let output = command.output().unwrap();
    let report = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    (output.status.code().unwrap(), report)
}

#[track_caller]
fn expect_json_success(command: Command) -> Value {
    let (status, report) = run_harness(command);
    assert!(status == 0 && report["ok"] == true && report["version"] == 1, "{report}");
    report
}

#[track_caller]
fn expect_json_failure(command: Command, kind: &str, expected_message: &str) -> Value {
    let expected_status = match kind {
        "usage" => 2,
        "verification" => 9,
        "output" => 10,
        _ => panic!("unknown error kind {kind:?}"),
    };
    let (status, report) = run_harness(command);
    let error = &report["error"];
    assert_eq!(status, expected_status, "{report}");
    assert!(
        report["ok"] == false && error["kind"] == kind && error["status"] == status,
        "{report}"
    );
    assert!(error["message"].as_str().unwrap().contains(expected_message), "{report}");
    report
}

fn find_in_path(program: &Path) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?)
        .map(|directory| directory.join(program))
        .find(|path| path.exists())
}

/// The only baseline in `PATH` is a `sqlite3` wrapper in `directory`, which pipes its output through
/// the shell command `filter`.
fn build_bench_command(directory: &Path, filter: &str) -> Option<Command> {
    let Some(sqlite) = find_in_path("sqlite3".as_ref()) else {
        skip_test("sqlite3 is not installed; `scripts/setup --tests` installs it");
        return None;
    };
    let script = directory.join("sqlite3");
    let text = format!("#!/bin/sh\nPATH=/usr/bin:/bin\n{sqlite:?} \"$@\" | {filter}\n");
    fs::write(&script, text).unwrap();
    fs::set_permissions(script, fs::Permissions::from_mode(0o755)).unwrap();
    std::os::unix::fs::symlink(
        find_in_path("taskset".as_ref()).unwrap(),
        directory.join("taskset"),
    )
    .unwrap();
    let mut command = create_command();
    command
        .env("PATH", directory)
        .env("STRONGROOM_QEMU", find_in_path(&Qemu::default().program).unwrap());
    command.args(["--scale=0.002", "--runs=1", "--seed=1"]).current_dir(directory);
    Some(command)
}

fn get_statuses(report: &Value) -> Vec<(&str, &str)> {
    let rows = report["rows"].as_array().unwrap().iter();
    rows.map(|row| (row["case"].as_str().unwrap(), row["verdict"].as_str().unwrap_or("-")))
        .collect()
}

#[test]
fn measurements_report_baseline_or_install_hint_and_job_is_exported() {
    let directory = tempfile::tempdir().unwrap();
    let Some(mut command) = build_bench_command(directory.path(), "cat") else { return };
    command.args(["costing", "crypto/scan", "join/1m", "--keep", "it's kept", "--shared=."]);
    let report = expect_json_success(command);
    let [instructions, (_, timed), derby, share, costing] = get_statuses(&report)[..] else {
        panic!("{report}")
    };
    // At this scale, the handshakes alone exceed the target of 480 instructions per row.
    assert_eq!([instructions, derby], [("join/1m", "missed"), ("join/1m", "absent")]);
    assert_eq!([share, costing], [("crypto/scan", "-"), ("costing", "absent")]);

    let sqlite = &report["rows"][1];
    let number = |value: &Value| value.as_f64().unwrap();
    assert!(sqlite["beside"]["name"].as_str().unwrap().starts_with("SQLite 3."));
    let is_met = number(&sqlite["value"]) * 2.0 <= number(&sqlite["beside"]["value"]);
    assert_eq!(timed, if is_met { "met" } else { "missed" });
    assert!(report["rows"][2]["notes"][0].as_str().unwrap().contains("libderby-java"));
    assert!((1.0..100.0).contains(&number(&report["rows"][3]["value"])), "{report}");
    assert!(report["rows"][4]["notes"][0].as_str().unwrap().contains("--shared"));

    let export_directory = directory.path().join("it's kept/join/1m");
    assert!(Command::new(export_directory.join("run.sh")).output().unwrap().status.success());
    assert_eq!(TextTable::read(export_directory.join("payments.csv")).rows.len(), 2000);
    assert_eq!(
        TextTable::read(export_directory.join("out/shop/segments.csv")).header[0],
        "segment"
    );
}

#[test]
fn wrong_result_fails_command_and_later_cases_still_run() {
    let directory = tempfile::tempdir().unwrap();
    let Some(mut command) = build_bench_command(directory.path(), "sed '2s/$/1/'") else { return };
    command.args(["join/1m", "crypto/join"]);
    let report = expect_json_failure(command, "verification", "join/1m");
    assert_eq!(get_statuses(&report)[1..], [("join/1m", "failed"), ("crypto/join", "-")]);
    assert!(
        report["rows"][1]["notes"][0].as_str().unwrap().contains("the baseline's result is wrong")
    );
}

#[test]
fn invalid_options_are_rejected_before_any_case_runs() {
    for (option, kind, expected_message) in [
        ("joi", "usage", "no benchmark `joi`"),
        ("--scale=0", "usage", "above 0"),
        ("--scale=nan", "usage", "above 0"),
        ("--runs=0", "usage", "--runs"),
        ("--shared=absent", "usage", "cannot read absent"),
        ("--keep=Cargo.toml/kept", "output", "cannot write Cargo.toml/kept"),
    ] {
        let mut command = create_command();
        command.args(["empty", option]);
        assert!(expect_json_failure(command, kind, expected_message)["rows"].is_null());
    }
}

#[test]
fn target_is_met_at_limit_and_missed_above_it() {
    for (target, limit) in [
        (PerformanceTarget::AtMost(0.25), 0.25),
        (PerformanceTarget::Faster(4.0), 0.5),
        (PerformanceTarget::Within(4.0), 8.0),
        (PerformanceTarget::WithinPlus(5.0, 0.5), 10.5),
    ] {
        let build_measurement = |actual| {
            Measurement::new("", actual, MeasurementUnit::Seconds)
                .with_reference("baseline", 2.0)
                .with_target(target)
        };
        assert_eq!(build_measurement(limit).get_status(), Some(TargetStatus::Met));
        assert_eq!(build_measurement(limit + 0.01).get_status(), Some(TargetStatus::Missed));
    }
}
