//! Upgrades from the files that version 1 wrote, by the steps of docs/guides/upgrading.md.

mod fixtures;

use crate::list_files;
use fixtures::{assert_models_are_original, unpack_local_fixture, unpack_served_fixture};
use std::fs;
use std::os::unix::fs::{MetadataExt, chown};
use strongroom_party::receipt::ReceiptBundle;
use strongroom_protocol::ledger::Ledger;
use strongroom_protocol::link::JobError;
use strongroom_protocol::wire::enclosure::KEY_MEMORY_BYTES;
use strongroom_tests::workspace::{BackgroundProcess, TestWorkspace};

const MODEL_ID: &str = "3c43c3f0ec17b7048a18940b9a02a687";
const UNCOLLECTED_OUTPUTS: &str =
    "the uncollected outputs of run 2 of contract 42d2ffa24514a3e0, for party number 1";

fn read_text(workspace: &TestWorkspace, name: &str) -> String {
    String::from_utf8(workspace.read(name)).unwrap()
}

/// `card serve` and `host serve`, which are killed on drop.
struct Servers<'a> {
    workspace: &'a TestWorkspace,
    address: String,
    _processes: [BackgroundProcess; 2],
}

impl Servers<'_> {
    fn start(workspace: &TestWorkspace) -> Servers<'_> {
        let card = workspace.spawn("card serve card");
        card.wait_for_line("listening on");
        let host = workspace
            .spawn("host serve --card card.sock --contracts . --state state --listen 127.0.0.1:0");
        let address = host.wait_for_line("listening on ");
        Servers { workspace, address, _processes: [host, card] }
    }

    fn spawn_party(&self, party: &str, arguments: &str) -> BackgroundProcess {
        self.workspace.spawn(&format!("join {arguments} --key {party}.key --host {}", self.address))
    }

    /// Runs a job for both parties, and returns the lender's standard output.
    fn run_job(&self, arguments: &str, bank_data: &str) -> String {
        let bank = self.spawn_party("bank", &format!("{arguments} {bank_data}"));
        let output_text = self.spawn_party("lender", arguments).expect_success();
        bank.expect_success();
        output_text
    }
}

fn sign_contract(workspace: &TestWorkspace, name: &str, text: String) {
    workspace.write(name, text);
    for party in ["lender", "bank"] {
        workspace.run(&format!("contract sign {name} --key {party}.key")).unwrap();
    }
}

/// Asserts that `card flash` fails and leaves the card unchanged. Returns its error message.
#[track_caller]
fn expect_refused_flash(workspace: &TestWorkspace, arguments: &str) -> String {
    let read_card = || ["card/flash", "card/key-memory"].map(|name| workspace.read(name));
    let original_card = read_card();
    let error = workspace.run(&format!("card flash card {arguments}")).unwrap_err();
    assert!(read_card() == original_card, "{error}");
    error
}

#[test]
fn every_kind_of_model_that_version_1_kept_locally_gives_the_same_scores() {
    let workspace = &unpack_local_fixture();
    let applicants = "--data applicants=applicants.csv";
    for (name, data) in [("trees", applicants), ("vectors", applicants), ("patterns", "")] {
        let models = read_text(workspace, &format!("score-{name}.arguments"));
        workspace
            .run(&format!("run score-{name}.toml --keep kept --out out {data} {models}"))
            .unwrap();
    }
    let expected_files = list_files(&workspace.get_path("scores"));
    assert_eq!(expected_files.len(), 10);
    for file in expected_files {
        let [actual, expected] =
            ["out", "scores"].map(|directory| read_text(workspace, &format!("{directory}/{file}")));
        assert_eq!(actual, expected, "{file}");
    }
    assert_models_are_original(workspace);
}

#[test]
fn upgrade_of_a_version_1_card_preserves_outputs_model_counters_and_log() {
    let workspace = &unpack_served_fixture();
    let expected_scores = read_text(workspace, "results/lender/scores.csv");
    let original_log = read_text(workspace, "state/receipts.log");
    let audit = "audit score.toml --log state/receipts.log --results results/lender";
    assert!(workspace.run(audit).unwrap().contains("7 entries"));
    workspace.run("card sign --owner-key owner.key --version 2 --out new.image").unwrap();
    let error = expect_refused_flash(workspace, "--image new.image");
    for expected in [UNCOLLECTED_OUTPUTS, MODEL_ID, "join --collect", "reseal_for"] {
        assert!(error.contains(expected), "no {expected:?} in {error}");
    }
    assert!(!error.contains("run 1 "), "{error}");

    // The old firmware delivers the outputs, and reseals the model.
    workspace.run("card info card --image new.image --chain next.pem").unwrap();
    let score = read_text(workspace, "score.toml");
    let (terms, _) = score.split_once("[tables").unwrap();
    let (score_without_card, old_card) = score.split_at(score.find("[card]").unwrap());
    let model = "models.risk = { kept_by = 'train.toml', reseal_for = 'next.pem' }";
    sign_contract(workspace, "reseal.toml", format!("{terms}{model}\n{old_card}"));
    let servers = Servers::start(workspace);
    servers.spawn_party("lender", "score.toml --collect 2 --out collected").expect_success();
    assert_eq!(read_text(workspace, "collected/lender/scores.csv"), expected_scores);
    let output_text =
        servers.run_job(&format!("reseal.toml --param risk={MODEL_ID} --out resealed"), "");
    let new_id = &output_text.split_once("--param risk=").unwrap().1[..32];
    drop(servers);

    // Only an authentic receipt for this image, whose new model exists, permits the update.
    let receipt = "--reseal-receipt resealed/bank/receipt.bin";
    let error = expect_refused_flash(workspace, "--image new.image");
    assert!(error.contains(MODEL_ID) && !error.contains("uncollected"), "{error}");
    workspace.write("other.elf", [strongroom::FIRMWARE, b"other"].concat());
    workspace
        .run("card sign --owner-key owner.key --version 2 --firmware other.elf --out other.image")
        .unwrap();
    let mut altered_receipt = workspace.read("resealed/bank/receipt.bin");
    let id_offset = altered_receipt.windows(32).position(|bytes| bytes == MODEL_ID.as_bytes());
    altered_receipt[id_offset.unwrap()] = b'0';
    workspace.write("altered.bin", altered_receipt);
    for (arguments, expected) in [
        (&format!("other.image {receipt}")[..], "resealed a model for firmware"),
        ("new.image --reseal-receipt results/bank/receipt.bin", "resealed a model for firmware"),
        ("new.image --reseal-receipt altered.bin", "did not sign it"),
        ("new.image --reseal-receipt next.pem", "not a receipt"),
    ] {
        let arguments = format!("--discard-sealed-data --image {arguments}");
        let error = expect_refused_flash(workspace, &arguments);
        assert!(error.contains(expected), "{arguments}: {error}");
    }
    let arguments = format!("--image new.image --state state {receipt}");
    let new_path = workspace.get_path(&format!("state/models/{new_id}"));
    fs::rename(&new_path, workspace.get_path("moved")).unwrap();
    assert!(expect_refused_flash(workspace, &arguments).contains(MODEL_ID));
    fs::rename(workspace.get_path("moved"), new_path).unwrap();

    let output_text = workspace.run(&format!("card flash card {arguments}")).unwrap();
    assert!(output_text.contains(&format!("{MODEL_ID} is now {new_id}")), "{output_text}");
    // An operator that cannot tell whether the command completed repeats it.
    assert!(workspace.run(&format!("card flash card {arguments}")).unwrap().contains("version 2"));
    assert_models_are_original(workspace);

    let new_card = workspace.run("card info card --contract").unwrap();
    let score = score_without_card.replace("train.toml", "reseal.toml") + &new_card;
    sign_contract(workspace, "score-2.toml", score);
    Servers::start(workspace).run_job(
        &format!("score-2.toml --param risk={new_id} --out upgraded"),
        "--data applicants=applicants.csv",
    );
    assert_eq!(read_text(workspace, "upgraded/lender/scores.csv"), expected_scores);

    // The log is one chain: 7 entries, 1 for the collection, 2 for resealing and 3 for scoring.
    assert!(read_text(workspace, "state/receipts.log").starts_with(&original_log));
    let output_text = workspace.run(audit).unwrap();
    assert!(output_text.contains("13 entries") && !output_text.contains("NOT"), "{output_text}");
    workspace.run("audit score-2.toml --log state/receipts.log --results upgraded/lender").unwrap();

    // The new firmware has rewritten the ledger, with the 2 of 3 runs that `score.toml` consumed.
    let bundle = ReceiptBundle::read(&mut &workspace.read("results/bank/receipt.bin")[..]).unwrap();
    let entry = bundle.signed.entry;
    let terms = bundle.agreement.terms;
    let mut ledger =
        Ledger::decode(&workspace.read("card/key-memory")[KEY_MEMORY_BYTES..]).unwrap();
    assert_eq!(ledger.log_head.as_ref().unwrap().entry.number, 13);
    let counters =
        ledger.get_or_insert_counters(&entry.contract, terms.expires, entry.time).unwrap();
    assert_eq!(counters.consume_run(terms.max_runs, entry.time), Ok(3));
    assert_eq!(counters.consume_run(terms.max_runs, entry.time), Err(JobError::RunLimitReached));
}

#[test]
fn flash_needs_the_current_host_state_or_the_discard_flag() {
    let workspace = &unpack_served_fixture();
    fs::rename(workspace.get_path("state"), workspace.get_path("host")).unwrap();
    let error = expect_refused_flash(workspace, "--owner-key owner.key");
    assert!(error.contains("state cannot be read") && error.contains("--state DIR"), "{error}");

    let arguments = "--owner-key owner.key --state host";
    let log = read_text(workspace, "host/receipts.log");
    let truncate_log = |line_count| {
        let lines: String = log.split_inclusive('\n').take(line_count).collect();
        workspace.write("host/receipts.log", lines);
    };
    truncate_log(5);
    let error = expect_refused_flash(workspace, arguments);
    assert!(error.contains("is not its host's current state directory"), "{error}");

    // A power loss has left the receipt of run 2 only in the ledger.
    truncate_log(6);
    let mut receipts = list_files(&workspace.get_path("host"));
    receipts.retain(|file| file.ends_with("-2/receipt"));
    fs::remove_file(workspace.get_path("host").join(&receipts[0])).unwrap();
    assert!(expect_refused_flash(workspace, arguments).contains(UNCOLLECTED_OUTPUTS));

    // As root, this gives key memory to another user, who must still own it afterwards.
    let key_memory_path = workspace.get_path("card/key-memory");
    chown(&key_memory_path, Some(1), None).ok();
    let expected_owner = key_memory_path.metadata().unwrap().uid();
    let output_text =
        workspace.run(&format!("card flash card {arguments} --discard-sealed-data")).unwrap();
    for expected in [
        "booted version 2",
        &format!("Discarded: {UNCOLLECTED_OUTPUTS}"),
        &format!("Discarded: the model host/models/{MODEL_ID}"),
    ] {
        assert!(output_text.contains(expected), "no {expected:?} in {output_text}");
    }
    assert_eq!(key_memory_path.metadata().unwrap().uid(), expected_owner);
}
