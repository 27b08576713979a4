//! Three parties with non-ASCII names, who use `--json` and have no QEMU.

use crate::{STRONGROOM, create_command};
use serde_json::Value;
use std::process::Command;
use strongroom_tests::workspace::TestWorkspace;

pub const PARTIES: [&str; 3] = ["Česká spořitelna", "北京银行", "O'Neil & Söhne"];

/// Each party's key and data files are named by its index in [`PARTIES`].
pub const CONTRACT: &str = r#"
name = "převody"
parties = ["Česká spořitelna", "北京银行", "O'Neil & Söhne"]

[tables.sent]
from = ["Česká spořitelna", "北京银行", "O'Neil & Söhne"]
columns = { id = "int not null", payee = "varchar(20)", amount = "int", memo = "varchar(4)" }

[outputs.own]
to = ["Česká spořitelna", "北京银行", "O'Neil & Söhne"]
release = "rows"
only_rows_of = ["_party", "payee"]
sql = "SELECT id, _party, payee FROM sent WHERE 100 / amount < 50 ORDER BY id"
"#;

const ROWS: [&str; 3] = [
    "1,北京银行,10,\n2,elsewhere,10,\n3,北京银行,1,\n",
    "4,O'Neil & Söhne,10,\n",
    "5,Česká spořitelna,10,\n",
];

pub const HEADER: &str = "id,payee,amount,memo\n";

pub struct CliFixture(pub TestWorkspace);

impl CliFixture {
    /// Creates a flashed card and an unsigned `job.toml`.
    pub fn new() -> CliFixture {
        let fixture = CliFixture(TestWorkspace::new(STRONGROOM));
        let workspace = &fixture.0;
        workspace.run("card flash card --owner-key owner.key").unwrap();
        let mut keys = String::from("[keys]\n");
        for (index, party) in PARTIES.iter().enumerate() {
            assert!(
                fixture
                    .build_command_without_qemu(&format!("keygen {index}"))
                    .output()
                    .unwrap()
                    .status
                    .success()
            );
            keys += &format!("\"{party}\" = '{index}.pub'\n");
            workspace.write(&format!("{index}.csv"), [HEADER, ROWS[index]].concat());
        }
        let card = workspace.run("card info card --contract").unwrap();
        workspace.write(
            "job.toml",
            ["expires = 2999-01-01\nmax_runs = 2", CONTRACT, &keys, &card].concat(),
        );
        fixture
    }

    /// In `arguments`, `{0}` expands to the first party's name, and so on.
    pub fn build_command(&self, arguments: &str) -> Command {
        let substitute_names = |word: &str| {
            let parties = PARTIES.iter().enumerate();
            parties.fold(word.to_string(), |word, (index, name)| {
                word.replace(&format!("{{{index}}}"), name)
            })
        };
        let mut command = create_command();
        command
            .args(arguments.split_whitespace().map(substitute_names))
            .current_dir(self.0.get_path(""));
        command
    }

    pub fn build_command_without_qemu(&self, arguments: &str) -> Command {
        let mut command = self.build_command(arguments);
        command.env_clear().env("PATH", self.0.get_path("nothing"));
        command
    }

    #[track_caller]
    pub fn expect_success(&self, arguments: &str) -> Value {
        expect_json_success(self.build_command_without_qemu(arguments))
    }

    #[track_caller]
    pub fn expect_failure(&self, arguments: &str, kind: &str, expected_message: &str) -> Value {
        expect_json_failure(self.build_command_without_qemu(arguments), kind, expected_message)
    }
}

/// Runs `command` with `--json`. Returns the exit status and the printed object.
fn run_with_json(mut command: Command) -> (i32, Value) {
    let output = command.arg("--json").output().unwrap();
    let object = serde_json::from_slice(&output.stdout);
    (output.status.code().unwrap(), object.unwrap_or_else(|_| panic!("{output:?}")))
}

#[track_caller]
pub fn expect_json_success(command: Command) -> Value {
    let (status, object) = run_with_json(command);
    assert!(status == 0 && object["ok"] == true && object["version"] == 1, "{object}");
    object
}

/// Also asserts that the manual documents the exit status for `kind`.
#[track_caller]
pub fn expect_json_failure(command: Command, kind: &str, expected_message: &str) -> Value {
    let (status, object) = run_with_json(command);
    let error = &object["error"];
    assert!(
        object["ok"] == false && error["kind"] == kind && error["status"] == status,
        "{object}"
    );
    assert!(
        error["message"].as_str().unwrap().contains(expected_message),
        "no {expected_message:?} in {object}"
    );
    let row = format!("\n| {status} | `{kind}` |");
    assert!(
        status != 0 && include_str!("../../docs/reference/commands.md").contains(&row),
        "{row}"
    );
    object
}
