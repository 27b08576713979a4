//! `examples/daily-scoring`: run locally, deployed, and migrated to new firmware and another card.

use crate::STRONGROOM;
use std::fs;
use strongroom_crypto::identity::measure;
use strongroom_sdk::card::CardImages;
use strongroom_sdk::{
    InputOptions, LocalCardOptions, LocalRunOptions, OutputOptions, TableLocation, run_locally,
};
use strongroom_tests::workspace::{BackgroundProcess, TestWorkspace};
use strongroom_tests::{TextTable, get_repository_root};

const TRAIN_PARAMETER: &str = "--param month=2027-01-01";
const SCORE_PARAMETER: &str = "--param day=2027-01-04";
const RESEAL_CONTRACT: &str = "name = 'move'\nparties = ['lender', 'bank']\n\
                    models.risk = { kept_by = 'train.toml', reseal_for = 'NEXT.pem' }\n";

fn create_example_workspace() -> TestWorkspace {
    let workspace = TestWorkspace::new(STRONGROOM);
    for file in fs::read_dir(get_repository_root().join("examples/daily-scoring"))
        .unwrap()
        .map(Result::unwrap)
    {
        fs::copy(file.path(), workspace.get_path(file.file_name().to_str().unwrap())).ok();
    }
    workspace
}

/// Extracts the option that selects the stored model from a training run's output.
fn parse_model_option(output_text: &str) -> String {
    output_text.split_once("To use it, give ").expect(output_text).1.lines().next().unwrap().into()
}

fn assert_decisions(workspace: &TestWorkspace, output_directory: &str) -> TextTable {
    let table =
        TextTable::read(workspace.get_path(&format!("{output_directory}/lender/decisions.csv")));
    assert_eq!(
        (table.get_column("customer"), table.get_column("decision")),
        (vec!["201", "202"], vec!["lend", "refuse"])
    );
    table
}

#[test]
fn local_run_stores_model_for_later_scoring() {
    let workspace = create_example_workspace();
    let run = |arguments: &str, data| {
        workspace.run(&format!(
            "run {arguments} --keep kept --out out --data {data} accounts=accounts.csv"
        ))
    };
    let model = parse_model_option(
        &run(&format!("train.toml {TRAIN_PARAMETER}"), "loans=loans.csv").unwrap(),
    );
    run(&format!("score.toml {SCORE_PARAMETER} {model}"), "applicants=applicants.csv").unwrap();
    assert_decisions(&workspace, "out");
    let audit = workspace.run("audit score.toml --results out/lender").unwrap();
    assert!(audit.contains(model.split_once('=').unwrap().1), "{audit}");
}

#[test]
fn local_run_scores_with_a_model_that_other_firmware_kept() {
    let workspace = create_example_workspace();
    let firmware = &[strongroom::FIRMWARE, b"older"].concat();
    let images = CardImages { firmware, ..strongroom::CARD_IMAGES };
    let run_on_older_firmware = |contract: &str, table: &str, parameters: &[&str]| {
        let locate = |name| TableLocation::new(name, workspace.get_path(&format!("{name}.csv")));
        let options = LocalRunOptions {
            contract_path: workspace.get_path(contract),
            inputs: InputOptions {
                tables: vec![locate(table), locate("accounts")],
                parameters: parameters.iter().map(|&parameter| parameter.into()).collect(),
                ..InputOptions::default()
            },
            outputs: OutputOptions::new(workspace.get_path("older")),
            card: LocalCardOptions {
                launcher: Some(&images),
                state_directory: Some(workspace.get_path("kept")),
                ..LocalCardOptions::default()
            },
            ..LocalRunOptions::default()
        };
        run_locally(&options, &|_| ()).unwrap().results
    };
    let trained = run_on_older_firmware("train.toml", "loans", &["month=2027-01-01"]);
    let model = &format!("risk={}", hex::encode(trained.stored_models[0].id));
    let score = format!(
        "run score.toml {SCORE_PARAMETER} --param {model} --keep kept --out newer \
         --data applicants=applicants.csv accounts=accounts.csv"
    );

    let record = format!("kept/firmware.v1/{}", hex::encode(measure(firmware)));
    fs::remove_file(workspace.get_path(&record)).unwrap();
    workspace.assert_fails(&score, "create an empty file in kept/firmware.v1");
    run_on_older_firmware("score.toml", "applicants", &["day=2027-01-04", model]);
    workspace.run(&score).unwrap();
    assert_eq!(assert_decisions(&workspace, "newer"), assert_decisions(&workspace, "older"));
}

/// Writes `text` to `{name}.toml` for the card in the directory `card`, and signs it as both
/// parties.
fn sign_contract(workspace: &TestWorkspace, name: &str, text: &str, card: &str) {
    let terms = "expires = 2999-01-01\nkeys = { lender = 'lender.pub', bank = 'bank.pub' }";
    let card = workspace.run(&format!("card info {card} --contract")).unwrap();
    workspace.write(&format!("{name}.toml"), format!("{terms}\n{text}\n{card}"));
    for party in ["lender", "bank"] {
        workspace.run(&format!("contract sign {name}.toml --key {party}.key")).unwrap();
    }
}

/// Serves `card` for one run of the contract `name`, and passes the lender's process to
/// `check_lender`.
fn run_contract(
    workspace: &TestWorkspace,
    card: &str,
    name: &str,
    extra_arguments: &str,
    check_lender: impl FnOnce(BackgroundProcess) -> String,
) -> String {
    let card_server = workspace.spawn(&format!("card serve {card}"));
    card_server.wait_for_line("listening on");
    let host = workspace.spawn(&format!(
        "host serve --card {card}.sock --contracts . --state state --listen 127.0.0.1:0"
    ));
    let join = format!(
        "join {name}.toml --host {} {extra_arguments}",
        host.wait_for_line("listening on ")
    );
    let data = match name {
        "train" => ["--data loans=loans.csv", "--data accounts=accounts.csv"],
        "score" => ["--data applicants=applicants.csv", "--data accounts=accounts.csv"],
        _ => ["", ""],
    };
    let _bank = workspace.spawn(&format!("{join} --key bank.key {}", data[1]));
    check_lender(workspace.spawn(&format!("{join} --key lender.key {}", data[0])))
}

#[test]
fn model_must_be_resealed_for_new_firmware_or_card() {
    let workspace = &create_example_workspace();
    let [train, score] =
        ["train.toml", "score.toml"].map(|name| String::from_utf8(workspace.read(name)).unwrap());
    workspace.write("newer.elf", [strongroom::FIRMWARE, b"newer"].concat());
    for command in [
        "keygen lender",
        "keygen bank",
        "card flash card --owner-key owner.key",
        "card sign --owner-key owner.key --version 3 --firmware newer.elf --out newer.image",
        "card init other --factory-key factory.key --owner owner.pub",
        "card flash other --owner-key owner.key",
    ] {
        workspace.run(command).unwrap();
    }
    sign_contract(workspace, "train", &train, "card");
    let mut id = parse_model_option(&run_contract(
        workspace,
        "card",
        "train",
        &format!("{TRAIN_PARAMETER} --out trained"),
        BackgroundProcess::expect_success,
    ));
    let run_scoring = |card, storing_contract: &str, id: &str, output_directory: &str| {
        sign_contract(workspace, "score", &score.replace("train.toml", storing_contract), card);
        run_contract(
            workspace,
            card,
            "score",
            &format!("{SCORE_PARAMETER} {id} --out {output_directory}"),
            BackgroundProcess::expect_success,
        );
        assert_decisions(workspace, output_directory)
    };
    // A new version of the same firmware opens the model, so the update needs no receipt.
    workspace.run("card flash card --owner-key owner.key").unwrap();
    let mut storing_contract = "train.toml".to_string();
    let decisions = run_scoring("card", &storing_contract, &id, "before");

    for (next, card) in [("card --image newer.image", "card"), ("other", "other")] {
        let name = &format!("to-{card}");
        workspace.run(&format!("card info {next} --chain {card}.pem")).unwrap();
        sign_contract(
            workspace,
            name,
            &RESEAL_CONTRACT.replace("NEXT", card).replace("train.toml", &storing_contract),
            "card",
        );
        assert!(
            workspace
                .run(&format!("contract check {name}.toml"))
                .unwrap()
                .contains("It seals model risk for firmware")
        );
        let resealed_id = parse_model_option(&run_contract(
            workspace,
            "card",
            name,
            &format!("{id} --out {name}"),
            BackgroundProcess::expect_success,
        ));
        if card == "card" {
            let flash = "card flash card --image newer.image";
            workspace.assert_fails(flash, id.split_once('=').unwrap().1);
            workspace.run(&format!("{flash} --reseal-receipt {name}/lender/receipt.bin")).unwrap();
        }
        sign_contract(workspace, "score", &score, card);
        run_contract(
            workspace,
            card,
            "score",
            &format!("{SCORE_PARAMETER} {id} --out refused"),
            |lender| {
                lender.expect_failure(
                    "no model with that id that was sealed for this card and firmware",
                );
                String::new()
            },
        );
        id = resealed_id;
        storing_contract = format!("{name}.toml");
        assert_eq!(run_scoring(card, &storing_contract, &id, &format!("on-{card}")), decisions);
    }
}
