//! Each party's CLI output and exit status when only some outputs fail.

use crate::cli_fixture::{CliFixture, HEADER, PARTIES, expect_json_failure};
use crate::{create_command, list_files};
use serde_json::json;
use std::thread;
use strongroom_tests::workspace::BackgroundProcess;

/// The first party has one output that can fail, and shares one that cannot with the second.
const OUTPUTS: &str = r#"
[outputs.risky]
to = ["Česká spořitelna"]
release = "rows"
sql = "SELECT 100 / amount AS ratio FROM sent"

[outputs.safe]
to = ["Česká spořitelna", "北京银行"]
release = "rows"
sql = "SELECT COUNT(*) AS n FROM sent"

"#;

const EXPECTED_FILES: [&str; 4] = [
    "Česká spořitelna/receipt.bin",
    "Česká spořitelna/safe.csv",
    "北京银行/receipt.bin",
    "北京银行/safe.csv",
];

/// The second party's data makes `risky` fail.
fn build_fixture() -> CliFixture {
    let fixture = CliFixture::new();
    let text = String::from_utf8(fixture.0.read("job.toml")).unwrap();
    let output_range = text.find("[outputs.own]").unwrap()..text.find("[keys]").unwrap();
    fixture.0.write("job.toml", text.replace(&text[output_range], OUTPUTS));
    fixture.0.write("1.csv", format!("{HEADER}4,x,0,\n"));
    fixture
}

#[test]
fn local_run_writes_successful_outputs_and_exits_with_error() {
    let fixture = build_fixture();
    let run = "run job.toml --data sent@{0}=0.csv sent@{1}=1.csv sent@{2}=2.csv --out out";
    let failed = expect_json_failure(
        fixture.build_command(run),
        "job",
        "output `risky`: a division by zero",
    );
    assert_eq!(failed["files"].as_array().unwrap().len(), 2);
    assert_eq!(list_files(&fixture.0.get_path("out")), EXPECTED_FILES);
}

#[test]
fn only_the_recipient_of_a_failed_output_exits_with_an_error() {
    let fixture = &build_fixture();
    for party in 0..PARTIES.len() {
        fixture.expect_success(&format!("contract sign job.toml --key {party}.key"));
    }
    let card = fixture.0.spawn("card serve card");
    card.wait_for_line("listening on");
    let serve = "host serve --card card.sock --contracts . --state state --listen 127.0.0.1:0";
    let host = BackgroundProcess::new(
        fixture.build_command_without_qemu(serve),
        fixture.0.get_path("log"),
    );
    let address = host.wait_for_line("listening on ");
    let format_join = |party: usize, rest: &str| {
        format!("join job.toml --key {party}.key --host {address} {rest}")
    };
    thread::scope(|scope| {
        let format_run =
            move |party| format_join(party, &format!("--data sent={party}.csv --out out"));
        for party in [1, 2] {
            scope.spawn(move || fixture.expect_success(&format_run(party)));
        }
        let failed = fixture.expect_failure(&format_run(0), "job", "released the other outputs");
        assert_eq!(
            failed["files"],
            json!([{ "path": "out/Česká spořitelna/safe.csv", "rows": 1 }])
        );
    });
    assert_eq!(list_files(&fixture.0.get_path("out"))[1..], EXPECTED_FILES);
    fixture.expect_failure(&format_join(0, "--collect --out again"), "job", "a division by zero");
    assert_eq!(list_files(&fixture.0.get_path("again")), EXPECTED_FILES[..2]);

    let audit = "audit job.toml --log state/receipts.log --results out/{0} --data sent=0.csv";
    let audited = fixture.expect_success(audit);
    let results = &audited["results"][0];
    assert_eq!(
        (&results["outputs"], &results["failed_outputs"]),
        (&json!(["safe"]), &json!(["risky"]))
    );
    assert_eq!(results["checksums_checked"], true);
    assert_eq!(audited["log"]["runs"][0]["not_delivered"], json!([]));
}

#[test]
fn join_requires_randomized_response_secret_from_keygen() {
    let directory = tempfile::tempdir().unwrap();
    let contract = "name = 'n'\nparties = ['a']\n\
        outputs.o = { to = ['a'], release = 'rows', sql = 'SELECT smokes FROM t' }\n\
        [tables.t]\nfrom = ['a']\ncolumns = { id = 'int not null', smokes = 'boolean not null' }\n\
        disguise = { smokes = { subject = 'id', truth = 0.75 } }\n";
    std::fs::write(directory.path().join("c.toml"), contract).unwrap();
    std::fs::write(directory.path().join("t.csv"), "id,smokes\n1,true\n").unwrap();
    let state = directory.path().join("state");
    let build_command = |arguments: &str| {
        let mut command = create_command();
        command.args(arguments.split(' ')).current_dir(&directory).env("XDG_STATE_HOME", &state);
        command
    };
    let get_status = |arguments| build_command(arguments).output().unwrap().status.code();
    let join = "join c.toml --check --party a --data t=t.csv";
    expect_json_failure(build_command(join), "data", "strongroom keygen --disguise-secret");
    assert!(!state.exists());
    assert_eq!(get_status("keygen --disguise-secret"), Some(0));
    assert_eq!(list_files(&state), ["strongroom/disguise-secret.toml"]);
    assert_eq!(get_status(join), Some(0));
    assert_eq!(get_status("keygen --disguise-secret"), Some(4));
}
