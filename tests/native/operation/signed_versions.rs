//! Runs of a contract's earlier versions can be audited after it is signed again.

use super::fixture::{COUNT_OUTPUT, OperationFixture};
use crate::assert_fails;
use std::fs;
use std::sync::Arc;
use strongroom_crypto::identity::Identity;
use strongroom_party::signed_versions::get_version_directory;
use strongroom_party::{Signer, keys};
use strongroom_sdk::audit::{AuditOptions, AuditOutcome, run_audit};
use strongroom_sdk::host::ContractRegistry;
use strongroom_sdk::report::{DEFAULT_MAX_ROWS, write_reports};
use strongroom_tests::card::NativeCard;

fn run_successfully(fixture: &mut OperationFixture, output_directory: &str) {
    for result in fixture.run_job(output_directory, None) {
        result.unwrap().require_success().unwrap();
    }
}

/// Audits the log, and party `a`'s results in each of `output_directories`.
fn audit(fixture: &OperationFixture, output_directories: &[&str]) -> Result<AuditOutcome, String> {
    let get_directory = |name: &&str| fixture.get_path(name).join("a");
    let options = AuditOptions {
        contract_path: fixture.get_path("job.toml"),
        log_path: Some(fixture.get_path("state/receipts.log")),
        result_directories: output_directories.iter().map(get_directory).collect(),
        inputs: None,
    };
    run_audit(&options, &mut |_| ()).map_err(|error| error.to_string())
}

fn list_earlier_flags(outcome: &AuditOutcome) -> Vec<bool> {
    outcome.results.iter().map(|results| results.earlier_version.is_some()).collect()
}

#[test]
fn runs_audit_after_changes_to_the_text_and_the_firmware() {
    let fixture = &mut OperationFixture::new(Some(NativeCard::default()));
    let first_id = fixture.write_and_sign(COUNT_OUTPUT).signatures.contract_id;
    let names = ["job.toml", "job.plan", "job.a.sig", "job.b.sig"];
    let first_files = names.map(|name| fs::read(fixture.get_path(name)).unwrap());
    run_successfully(fixture, "first");
    assert!(fixture.sign_as("a").kept_paths.is_empty());

    fixture.write_contract(&format!("max_runs = 2\n{COUNT_OUTPUT}"));
    assert_fails(audit(fixture, &["first"]).map(drop), "no signature of it here from `a`, `b`");
    assert_eq!(fixture.sign_as("a").kept_paths.len(), 3);
    assert_eq!(list_earlier_flags(&audit(fixture, &["first"]).unwrap()), [true]);
    fixture.sign_as("b");
    run_successfully(fixture, "second");

    // This version never runs, and names the right device with the wrong factory.
    let text = fs::read_to_string(fixture.get_path("job.toml")).unwrap();
    let factory_key = hex::encode(NativeCard::default().identity.attestation().factory_key);
    fs::write(fixture.get_path("job.toml"), text.replace(&factory_key, &"ab".repeat(32))).unwrap();
    fixture.sign_as("a");

    fixture.card.as_mut().unwrap().identity = Arc::new(Identity::derive(&[1; 32], &[3; 32]));
    let last_id = fixture.write_and_sign(COUNT_OUTPUT).signatures.contract_id;
    run_successfully(fixture, "third");

    let outcome = audit(fixture, &["first", "second", "third"]).unwrap();
    assert_eq!(list_earlier_flags(&outcome), [true, true, false]);
    let log = outcome.log.unwrap();
    assert_eq!(Vec::from_iter(log.iter_histories().map(|history| history.runs.len())), [1, 1, 1]);
    let directory = get_version_directory(&fixture.get_path("job.toml"), &first_id);
    assert_eq!(names.map(|name| fs::read(directory.join(name)).unwrap()), first_files);
    write_reports(&fixture.get_path("first"), DEFAULT_MAX_ROWS)
        .unwrap()
        .require_verified()
        .unwrap();

    let mut registry = ContractRegistry::new(&fixture.get_path(""), &|_| ()).unwrap();
    registry.scan_directory();
    assert_eq!([first_id, last_id].map(|id| registry.find_header(&id).is_some()), [false, true]);

    fs::remove_file(fixture.get_path("job.b.sig")).unwrap();
    assert_fails(audit(fixture, &[]).map(drop), "no signature of it here from `b`");
    fixture.sign_as("b");
    fs::write(fixture.get_path("first/a/n.csv"), "n\n7\n").unwrap();
    assert_fails(audit(fixture, &["first"]).map(drop), "n.csv: it differs");
    // Signatures alone, which another party can send, do not make a version an earlier one.
    fs::remove_file(directory.join("job.plan")).unwrap();
    fs::write(fixture.get_path("first/a/n.csv"), "n\n6\n").unwrap();
    assert_fails(audit(fixture, &["first"]).map(drop), "the receipt of another contract");
}

#[test]
fn run_of_another_plan_audits_after_the_other_signature_is_overwritten() {
    let fixture = &mut OperationFixture::new(Some(NativeCard::default()));
    let contract_path = fixture.get_path("job.toml");
    let mut agreement = fixture.write_and_sign(COUNT_OUTPUT).signer.agreement;
    let new_signature = fs::read(fixture.get_path("job.b.sig")).unwrap();
    // What an earlier release wrote: another plan for the same text, and no kept files.
    fs::remove_dir_all(fixture.get_path("signed-versions")).unwrap();
    agreement.plan.outputs[0].max_rows = Some(5);
    for key_name in ["a.key", "b.key"] {
        let key = keys::read_private(&fixture.get_path(key_name)).unwrap();
        for (path, text) in Signer::new(key, agreement.clone()).unwrap().files(&contract_path) {
            fs::write(path, text).unwrap();
        }
    }
    run_successfully(fixture, "first");

    fs::write(fixture.get_path("job.b.sig"), new_signature).unwrap();
    assert_eq!(fixture.sign_as("a").kept_paths.len(), 2);
    run_successfully(fixture, "second");
    assert_eq!(list_earlier_flags(&audit(fixture, &["first", "second"]).unwrap()), [true, false]);
}

#[test]
fn signing_keeps_files_that_it_cannot_decode() {
    let fixture = OperationFixture::new(None);
    fixture.write_contract(COUNT_OUTPUT);
    fs::write(fixture.get_path("job.plan"), "a later plan").unwrap();
    fs::write(fixture.get_path("job.a.sig"), "a later signature").unwrap();
    let kept_paths = fixture.sign_as("a").kept_paths;
    let texts = kept_paths.iter().map(|path| fs::read_to_string(path).unwrap());
    assert_eq!(Vec::from_iter(texts), ["a later plan", "a later signature"]);
}
