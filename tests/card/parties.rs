//! A party's workflow, with non-ASCII party names: check data, sign, join and audit.

use crate::cli_fixture::{
    CONTRACT, CliFixture, HEADER, PARTIES, expect_json_failure, expect_json_success,
};
use crate::list_files;
use serde_json::{Value, json};
use std::net::TcpListener;
use std::thread;

const EXPECTED_ROWS: [&str; 3] = [
    "1,Česká spořitelna,北京银行\n2,Česká spořitelna,elsewhere\n5,O'Neil & Söhne,Česká spořitelna\n",
    "1,Česká spořitelna,北京银行\n4,北京银行,O'Neil & Söhne\n",
    "4,北京银行,O'Neil & Söhne\n5,O'Neil & Söhne,Česká spořitelna\n",
];

fn assert_results_and_reports(fixture: &CliFixture) {
    let read = |name: String| String::from_utf8(fixture.0.read(&name)).unwrap();
    assert_eq!(fixture.expect_success("report out")["pages"].as_array().unwrap().len(), 3);
    for (party, rows) in PARTIES.iter().zip(EXPECTED_ROWS) {
        assert_eq!(read(format!("out/{party}/own.csv")), format!("id,_party,payee\n{rows}"));
        let byline = format!("for <b>{}</b>", party.replace('&', "&amp;"));
        assert!(read(format!("out/{party}/report.html")).contains(&byline), "{byline}");
    }
}

#[test]
fn local_run_supports_unicode_party_names() {
    let fixture = CliFixture::new();
    fixture.0.write("sources.toml", "[tables.\"sent@O'Neil & Söhne\"]\npath = '2.csv'");
    let run = "run job.toml --data sent@{0}=0.csv sent@{1}=1.csv --sources sources.toml --out out";
    let run_output = expect_json_success(fixture.build_command(run));
    assert_eq!(run_output["files"][1], json!({ "path": "out/北京银行/own.csv", "rows": 2 }));
    assert!(run_output["stats"]["link_bytes_in"].as_u64().unwrap() > 0);
    assert_results_and_reports(&fixture);
}

#[test]
fn unicode_named_parties_sign_join_and_audit_without_qemu() {
    let fixture = &CliFixture::new();
    let workspace = &fixture.0;
    for (index, party) in PARTIES.iter().enumerate() {
        assert_eq!(
            fixture.expect_success("contract check job.toml")["unsigned"],
            json!(PARTIES[index..])
        );
        let signed = fixture.expect_success(&format!("contract sign job.toml --key {index}.key"));
        assert_eq!(signed["signature"], format!("job.{party}.sig"));
        assert_eq!(signed["exposure"]["owner"], *party);
    }
    let serve = "host serve --card card.sock --contracts . --state state --listen 127.0.0.1:0";
    let host = strongroom_tests::workspace::BackgroundProcess::new(
        fixture.build_command_without_qemu(serve),
        workspace.get_path("log"),
    );
    let address = &host.wait_for_line("listening on ");
    let join = |index: usize, output_directory: &str| {
        format!(
            "join job.toml --key {index}.key --host {address} --data sent@{{{index}}}={index}.csv --out {output_directory}"
        )
    };
    let join_all = |output_directory: &str, run_party: &(dyn Fn(&str) -> Value + Sync)| {
        thread::scope(|scope| {
            let parties = [0, 1, 2]
                .map(|index| scope.spawn(move || run_party(&join(index, output_directory))));
            parties.map(|party| party.join().unwrap())
        })
    };
    fixture.expect_failure(
        &(join(0, "out") + " --wait 1"),
        "connection",
        "`北京银行`, `O'Neil & Söhne`",
    );
    let failed = join_all("out", &|arguments| {
        fixture.expect_failure(arguments, "card", "the card is not running")
    });
    assert_eq!(failed[0]["run_status"], "not_spent");
    let card = workspace.spawn("card serve card");
    card.wait_for_line("listening on");

    fixture.expect_success(&(join(0, "out") + " --check"));
    let joined = join_all("out", &|arguments| fixture.expect_success(arguments));
    for (joined, party) in joined.iter().zip(PARTIES) {
        assert_eq!((&joined["run"], &joined["party"]), (&json!(1), &json!(party)));
        assert_eq!(joined["receipt"], format!("out/{party}/receipt.bin"));
    }
    assert_results_and_reports(fixture);
    fixture.expect_failure(&join(0, "out"), "output", "an earlier run");
    fixture.expect_failure(&(join(0, "out") + " --check"), "output", "an earlier run");

    let audit = "audit job.toml --log state/receipts.log --results out/{1} --data sent=1.csv";
    let audited = fixture.expect_success(audit);
    assert_eq!(audited["log"]["runs"][0]["not_delivered"], json!([]));
    assert_eq!(audited["results"][0]["party"], PARTIES[1]);

    workspace.write("1.csv", format!("{HEADER}4,x,0,\n"));
    fixture.expect_failure(audit, "verification", "this data is not what party `北京银行` gave");
    let failed = join_all("second", &|arguments| {
        fixture.expect_failure(arguments, "job", "division by zero")
    });
    assert_eq!((&failed[2]["run"], &failed[2]["run_status"]), (&json!(2), &json!("spent")));
    let refused =
        join_all("third", &|arguments| fixture.expect_failure(arguments, "refused", "`max_runs`"));
    assert_eq!(
        (&refused[1]["run"], &refused[1]["run_status"]),
        (&Value::Null, &json!("not_spent"))
    );

    workspace.write("out/北京银行/own.csv", "id\n");
    fixture.expect_failure(audit, "verification", "differs from what the card released");
    fixture.expect_failure("report out", "verification", "differs from what the card released");
    drop(host);
    fixture.expect_failure(&join(0, "fourth"), "connection", "cannot reach the host");
    fixture.expect_failure(&join(0, "fourth"), "connection", "No run was spent");

    let text = String::from_utf8(workspace.read("job.toml")).unwrap();
    workspace.write("job.toml", text.replace("max_runs = 2", "max_runs = 3"));
    let signed = fixture.expect_success("contract sign job.toml --key 0.key");
    assert_eq!(signed["kept"].as_array().unwrap().len(), 1 + PARTIES.len());
    let audited =
        fixture.expect_success("audit job.toml --log state/receipts.log --results out/{0}");
    let earlier = &audited["log"]["earlier_versions"][0];
    assert_eq!((&audited["log"]["runs"], &earlier["runs"][1]["run"]), (&json!([]), &json!(2)));
    assert!(earlier["version"]["path"].as_str().unwrap().starts_with("signed-versions/job/"));
    assert_eq!(audited["results"][0]["earlier_version"], earlier["version"]);
}

#[test]
fn join_check_validates_data_unsigned_and_offline() {
    let fixture = CliFixture::new();
    let workspace = &fixture.0;
    let host = TcpListener::bind("127.0.0.1:0").unwrap();
    host.set_nonblocking(true).unwrap();
    workspace.write("draft.toml", CONTRACT.replace("columns =", "unique = 'id'\ncolumns ="));
    let before = list_files(&workspace.get_path(""));

    let check = "join job.toml --check --key 0.key --data sent=0.csv";
    let checked =
        fixture.expect_success(&format!("{check} --out out --host {}", host.local_addr().unwrap()));
    let read = json!([{
        "table": "sent", "columns": ["id", "payee", "amount"],
        "rows": 2, "grouped": false, "padded_bytes": 65536,
    }]);
    assert_eq!((&checked["inputs"], &checked["signed_plan"]), (&read, &json!(false)));
    assert!(host.accept().is_err() && !workspace.get_path("out").exists());
    assert_eq!(list_files(&workspace.get_path("")), before);
    let output_text = workspace.run(check).unwrap();
    assert!(
        output_text.contains("read `id`, `payee`, `amount`; would send 2 rows after"),
        "{output_text}"
    );

    let draft_report =
        fixture.expect_success("join draft.toml --check --party {1} --data sent=1.csv");
    assert_eq!(draft_report["untried_checks"], json!(["sent (id) is unique"]));
    fixture.expect_failure("join draft.toml --check --key 1.key", "contract", "give --party NAME");
    fixture.expect_failure("join draft.toml --check --party bank", "usage", "`北京银行`");
    fixture.expect_failure("join draft.toml --party {1} --out out", "usage", "--check");
    fixture.expect_failure("join job.toml --key 0.key", "usage", "--out");
    fixture.expect_failure("join job.toml --check", "usage", "--key");
    fixture.expect_failure(
        "join job.toml --check --key owner.key",
        "contract",
        "no party with this key",
    );

    fixture.expect_success("contract sign job.toml --key 0.key");
    assert_eq!(fixture.expect_success(check)["signed_plan"], true);
    for (rows, kind, expected_message) in [
        ("1,x,10,\n2,x,ten,\n", "data", "0.csv, line 3: column `amount`"),
        ("1,x,0,\n", "job", "table `sent`: a division by zero"),
    ] {
        workspace.write("0.csv", [HEADER, rows].concat());
        fixture.expect_failure(check, kind, expected_message);
    }
    let text = String::from_utf8(workspace.read("job.toml")).unwrap();
    workspace.write("job.toml", text.replace("2999", "1999"));
    fixture.expect_failure(check, "contract", "expired at 1999");
}

#[test]
fn local_run_exit_status_matches_error_kind() {
    let fixture = CliFixture::new();
    let workspace = &fixture.0;
    workspace.write("typo.toml", CONTRACT.replace("SELECT id", "SELECT ib"));
    workspace.write("bad.csv", [HEADER, "x,,,\n"].concat());
    workspace.write("zero.csv", [HEADER, "1,,0,\n"].concat());
    workspace.write("sources.toml", "seperator = ';'");
    let run = |arguments: &str| format!("run {arguments} --data sent@{{1}}=1.csv sent@{{2}}=2.csv");
    for (arguments, kind, expected_message) in [
        ("job.toml --data sent@{0}=0.csv", "usage", "--out"),
        ("job.toml --out out", "usage", "sent@Česká spořitelna="),
        ("absent.toml --out out", "contract", "absent.toml"),
        ("typo.toml --out out", "contract", "`ib`"),
        ("job.toml --out out --sources sources.toml", "data", "seperator"),
        ("job.toml --out out --data sent@{0}=absent.csv", "data", "absent.csv"),
        ("job.toml --out out --data sent@{0}=bad.csv", "data", "line 2"),
        ("job.toml --out out --data sent@{0}=zero.csv", "job", "division by zero"),
        ("job.toml --out 0.csv/out --data sent@{0}=0.csv", "output", "cannot write"),
    ] {
        let failed =
            expect_json_failure(fixture.build_command(&run(arguments)), kind, expected_message);
        let text_output = fixture.build_command(&run(arguments)).output().unwrap();
        assert_eq!(failed["error"]["status"], text_output.status.code().unwrap());
        assert!(text_output.stdout.is_empty() && !text_output.stderr.is_empty(), "{text_output:?}");
    }
    for arguments in [&run("job.toml --out out --data sent@{0}=0.csv"), "card info card"] {
        fixture.expect_failure(arguments, "card", "`strongroom doctor`");
    }
}

#[test]
fn contract_and_card_info_are_available_as_json() {
    let fixture = CliFixture::new();
    let contract = fixture.expect_success("contract check job.toml");
    let id = json!({ "name": "id", "type": "int", "nullable": false });
    assert_eq!(contract["tables"][0]["columns"][0], id);
    let output = &contract["outputs"][0];
    assert_eq!(output["to"], json!(PARTIES));
    assert_eq!(output["release"], json!({ "rule": "rows" }));
    assert_eq!(output["columns"][0]["expected_error"], json!({ "kind": "exact" }));
    assert!(output["sql"].as_str().unwrap().starts_with("SELECT id, _party"));
    let memo = json!({ "name": "memo", "is_read": false, "disclosures": [] });
    assert_eq!(contract["exposure"][1]["tables"][0]["columns"][3], memo);
    for (flag, has_plan) in [("", false), (" --plan", true)] {
        let text = fixture.0.run(&format!("contract check job.toml{flag}")).unwrap();
        assert_eq!(text.contains("input 1: sent ("), has_plan, "{text}");
    }
    let text = fixture.0.run("contract sign job.toml --key 1.key").unwrap();
    assert_eq!(
        PARTIES.map(|party| text.contains(&format!("Exposure of {party}"))),
        [false, true, false]
    );

    let card = expect_json_success(fixture.build_command("card info card"));
    let section = fixture.0.run("card info card --contract").unwrap();
    for name in ["factory_key", "device_key", "firmware", "firmware_version"] {
        assert!(section.contains(&format!("{name} = {}\n", card[name])), "{name} in {card}");
    }
}
