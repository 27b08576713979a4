//! `doctor` and `completions`.

use crate::cli_fixture::{expect_json_failure, expect_json_success};
use crate::create_command;
use std::process::Command;
use strongroom_crypto::identity::measure;
use strongroom_tests::get_repository_root;

fn build_doctor_command(variable: &str, value: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = create_command();
    command.arg("doctor").env(variable, value);
    command
}

#[test]
fn doctor_boots_card() {
    let directory = tempfile::tempdir().unwrap();
    let report = expect_json_success(build_doctor_command("TMPDIR", directory.path()));
    assert_eq!(report["firmware"], hex::encode(measure(strongroom::FIRMWARE)));
    let boards: Vec<_> = crate::list_boards().into_iter().map(|board| board.name()).collect();
    assert_eq!(report["boards"], serde_json::json!(boards));
    assert!(report["qemu"]["version"].as_str().unwrap().starts_with(char::is_numeric));
    assert_eq!(report["temp"]["path"], directory.path().to_str().unwrap());
}

#[test]
fn doctor_suggests_fix_for_each_failed_check() {
    let directory = tempfile::tempdir().unwrap();
    let absent = directory.path().join("absent");
    let fake = get_repository_root().join("tests/card/qemu-that-dies");
    let mut real_405 = build_doctor_command("STRONGROOM_QEMU", &fake);
    real_405.args(["--board", "ref405ep"]);
    for (command, kind, check, finding, fix) in [
        (
            build_doctor_command("STRONGROOM_QEMU", &absent),
            "card",
            "qemu",
            "cannot run",
            "apt-get install",
        ),
        (
            build_doctor_command("STRONGROOM_QEMU", "true"),
            "card",
            "qemu",
            "no version",
            "reinstall",
        ),
        (real_405, "card", "boards", "no ref405ep board", "STRONGROOM_QEMU"),
        (
            build_doctor_command("STRONGROOM_QEMU", &fake),
            "card",
            "card",
            "no memory for code",
            "reinstall",
        ),
        (build_doctor_command("TMPDIR", &absent), "output", "temp", "cannot write", "TMPDIR"),
    ] {
        let failed = expect_json_failure(command, kind, check);
        let failed_check =
            failed["checks"].as_array().unwrap().iter().find(|one| one["ok"] == false);
        let field_contains =
            |field: &str, text| failed_check.unwrap()[field].as_str().unwrap().contains(text);
        assert!(
            field_contains("name", check)
                && field_contains("found", finding)
                && field_contains("fix", fix),
            "{failed}"
        );
    }
    let stdout = build_doctor_command("STRONGROOM_QEMU", &absent).output().unwrap().stdout;
    assert!(String::from_utf8(stdout).unwrap().contains("only runs `join` needs no QEMU"));
}

#[test]
fn bash_completes_commands_and_options() {
    let script =
        String::from_utf8(create_command().args(["completions", "bash"]).output().unwrap().stdout);
    for (arguments, completed) in
        [("doc", "doctor"), ("join --ch", "--check"), ("card info --j", "--json")]
    {
        let completion_script = format!(
            "COMP_WORDS=(strongroom {arguments}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
             _strongroom strongroom \"${{COMP_WORDS[-1]}}\" \"${{COMP_WORDS[-2]}}\"
             echo \"${{COMPREPLY[@]}}\""
        );
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, [script.as_deref().unwrap(), &completion_script].concat()).unwrap();
        let output = Command::new("bash").arg(file.path()).output().unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stdout).trim(), completed, "{output:?}");
    }
}
