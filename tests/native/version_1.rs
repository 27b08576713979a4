//! Files that the first release wrote, in `tests/fixtures/v1`, still open in full.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;
use strongroom_card::ledger::Ledger;
use strongroom_party::audit::{History, InputMatch, compare_inputs, verify_results};
use strongroom_party::receipt::{self, ReceiptBundle};
use strongroom_party::source::{Settings, Supply};
use strongroom_party::{Contract, Inputs, Results, Signatures, Signer, keys};
use strongroom_protocol::link::JobError;
use strongroom_protocol::message::encode;
use strongroom_protocol::privacy::{BudgetPeriod, PrivacyLoss, PrivacyPolicy};
use strongroom_protocol::wire::enclosure::KEY_MEMORY_BYTES;
use strongroom_tests::get_repository_root;

const CONTRACT_ID: &str = "b61ce3f1c21f9115b82bd97c5d0b676762ad34f15c8e953610ab61c29778c8bd";

fn get_path(name: &str) -> PathBuf {
    get_repository_root().join("tests/fixtures/v1").join(name)
}

fn load_signer(party: &str) -> Signer {
    let path = get_path("spending.toml");
    let contract = Contract::load(&path).unwrap();
    let key = keys::read_private(&get_path(&format!("{party}.key"))).unwrap();
    Signer::load(&path, &contract.terms().unwrap(), &contract.parties, key).unwrap()
}

fn load_history() -> History {
    History::verify(&get_path("receipts.log"), &load_signer("shop").agreement.to_cover()).unwrap()
}

#[test]
fn a_version_1_plan_and_its_signatures_load_and_encode_unchanged() {
    let contract = get_path("spending.toml");
    for party in ["shop", "bank"] {
        let signer = load_signer(party);
        assert_eq!(hex::encode(signer.agreement.to_cover().id()), CONTRACT_ID);
        for (path, text) in signer.files(&contract) {
            assert_eq!(text, fs::read_to_string(path).unwrap());
        }
    }
    let signatures = Signatures::beside(&contract);
    assert!(signatures.problems.is_empty());
    assert_eq!(
        Vec::from_iter(signatures.contracts.values().map(|s| s.list_missing_signers().len())),
        [0]
    );
}

#[test]
fn a_version_1_log_and_receipts_pass_their_audit() {
    let history = load_history();
    assert_eq!((history.entries, history.runs.len()), (6, 2));
    for run in history.runs.values() {
        assert_eq!((&run.recipients, &run.delivered), (&BTreeSet::from([0]), &BTreeSet::from([0])));
    }
    for (party, file) in [("shop", "customers.csv"), ("bank", "payments.csv")] {
        let bundle = verify_results(&get_path("results").join(party)).unwrap();
        assert!(history.holds(&bundle) && bundle.report.is_none());
        let supply = Supply::file(get_path(file), Settings::default());
        let parameters = &bundle.openings.summary.value.parameters;
        let inputs = Inputs::prepare(&bundle.agreement.plan, parameters, bundle.party, |_| &supply);
        assert_eq!(compare_inputs(&bundle, &mut inputs.unwrap()).unwrap(), InputMatch::Committed);
    }
}

#[test]
fn a_release_without_a_report_is_written_as_version_1() {
    let original = get_path("results/shop");
    let file = &mut fs::File::open(original.join(receipt::FILE_NAME)).unwrap();
    let bundle = ReceiptBundle::read(file).unwrap();
    let directory = tempfile::tempdir().unwrap();
    let mut results = Results::new(directory.path(), "shop");
    bundle.unpack(|page| receipt::read_page(file, page), &mut results).unwrap();
    Results::commit(vec![results]).unwrap();
    for name in [receipt::FILE_NAME, "segments.csv", "days.csv"] {
        let actual = fs::read(directory.path().join("shop").join(name)).unwrap();
        assert!(actual == fs::read(original.join(name)).unwrap(), "{name}");
    }
}

#[test]
fn a_version_1_ledger_keeps_its_counters_and_log_head() {
    let stored = &fs::read(get_path("key-memory")).unwrap()[KEY_MEMORY_BYTES..];
    let migrated = encode(&Ledger::decode(stored).unwrap());
    assert_eq!((stored[0], migrated[0]), (1, 2));
    let mut ledger = Ledger::decode(&migrated).unwrap();
    let head = ledger.log_head.clone().unwrap().entry;
    assert_eq!(head.compute_hash(), load_history().head);

    let terms = load_signer("shop").agreement.terms;
    let counters = ledger.get_or_insert_counters(&head.contract, terms.expires, head.time).unwrap();
    assert_eq!((counters.last_sealed_run, counters.is_revoked), (2, false));
    assert_eq!(counters.consume_run(terms.max_runs, head.time), Ok(3));
    assert_eq!(counters.consume_run(terms.max_runs, head.time), Err(JobError::RunLimitReached));
    let budget = PrivacyLoss { epsilon: 5, delta: 7 };
    let policy = PrivacyPolicy { budget, period: BudgetPeriod::Total, tables: Vec::new() };
    assert_eq!(counters.consume_budget(&policy, budget, head.time).unwrap().spent, budget);
}

#[test]
fn outputs_are_collectable_until_revocation_or_thirty_days_after_expiry() {
    let stored = &fs::read(get_path("key-memory")).unwrap()[KEY_MEMORY_BYTES..];
    let mut ledger = Ledger::decode(stored).unwrap();
    let contract_id = ledger.log_head.as_ref().unwrap().entry.contract;
    let expires = load_signer("shop").agreement.terms.expires;
    let deadline = expires + 30 * 86_400;
    assert!(ledger.is_collectable(&contract_id, deadline - 1));
    assert!(!ledger.is_collectable(&contract_id, deadline));
    assert!(!ledger.is_collectable(&[0; 32], expires));
    ledger.get_or_insert_counters(&contract_id, expires, expires).unwrap().is_revoked = true;
    assert!(!ledger.is_collectable(&contract_id, expires));
}
