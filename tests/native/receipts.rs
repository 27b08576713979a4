//! Release, later collection, and what the log and a party's receipt prove.

use crate::assert_fails;
use std::collections::BTreeSet;
use std::fs;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use strongroom_card::ledger::{Ledger, MAX_CONTRACTS};
use strongroom_crypto::identity::MAX_CERTIFICATE_BYTES;
use strongroom_crypto::keys::PartyKey;
use strongroom_crypto::tls::PAGE_RECORD_BYTES;
use strongroom_host_driver::Options;
use strongroom_party::audit::{History, verify_results};
use strongroom_party::{Results, receipt};
use strongroom_protocol::agreement::{Agreement, MaxRuns};
use strongroom_protocol::digest::digest;
use strongroom_protocol::link::{BODY_BYTES, JobError};
use strongroom_protocol::message::{decode, encode};
use strongroom_protocol::receipt::{LogEntry, LogEvent, SignedEntry};
use strongroom_protocol::validate::MAX_PARTIES;
use strongroom_protocol::wire::FrameHeader;
use strongroom_protocol::wire::enclosure::MAX_LEDGER_BYTES;
use strongroom_sdk::local_job::LocalJob;
use strongroom_tests::TestJob;
use strongroom_tests::card::NativeCard;
use strongroom_tests::contract_fixture::{
    ContractFixture, FAILING_PARAMETER, JOIN_FIXTURE, POOLED_FIXTURE, build_parameters,
};
use strongroom_tests::job::CARD_MEMORY;
use strongroom_tests::native_host::NativeHost;
use strongroom_tests::party_session::{SessionAction, SessionObservation};

fn set_up(fixture: &ContractFixture) -> (NativeHost, Agreement) {
    let host = NativeHost::default();
    let mut agreement = fixture.build_agreement(host.card.identity.attestation());
    agreement.terms.max_runs = MaxRuns::Total(9);
    (host, agreement)
}

fn collect(
    host: &mut NativeHost,
    agreement: &Agreement,
    party: u16,
    run: Option<u32>,
) -> SessionObservation {
    host.serve(vec![POOLED_FIXTURE.create_session(agreement, party, SessionAction::Collect(run))])
        .sessions
        .remove(0)
}

fn read_log(host: &NativeHost) -> Vec<String> {
    fs::read_to_string(host.archive.log_path()).unwrap().lines().map(String::from).collect()
}

fn decode_entry(line: &str) -> SignedEntry {
    decode(&hex::decode(line).unwrap()).unwrap()
}

fn audit(lines: &[String], agreement: &Agreement) -> Result<History, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, lines.join("\n")).unwrap();
    History::verify(file.path(), &agreement.to_cover()).map_err(|error| error.to_string())
}

#[test]
fn disconnected_party_blocks_no_other_and_collects_later() {
    let (mut host, agreement) = set_up(&POOLED_FIXTURE);
    let mut sessions = POOLED_FIXTURE.create_run_sessions(&agreement, 1);
    sessions[0].disconnects_early = true;
    let observed = host.serve(sessions).sessions;
    assert!(
        observed[0].outputs.is_empty() && observed[1].result.is_ok() && observed[2].result.is_ok()
    );
    assert_eq!(observed[1].outputs, POOLED_FIXTURE.expected_outputs[&(1, 1)]);
    let undelivered = |host: &NativeHost| {
        let run = &host.verify_history(&agreement).unwrap().runs[&1];
        assert_eq!(run.recipients, [0, 1].into());
        Vec::from_iter(&run.recipients - &run.delivered)
    };
    assert_eq!(undelivered(&host), [0]);

    assert_eq!(
        host.serve(POOLED_FIXTURE.create_run_sessions(&agreement, 2)).get_outcome(),
        Ok(Some(2))
    );
    assert_eq!(undelivered(&host), [0]);
    let observed = collect(&mut host, &agreement, 0, Some(1));
    assert_eq!(
        (observed.get_run_number(), &observed.outputs),
        (Some(1), &POOLED_FIXTURE.expected_outputs[&(0, 1)])
    );
    assert!(undelivered(&host).is_empty());
}

#[test]
fn corrupt_close_notify_does_not_affect_other_parties() {
    let (mut host, agreement) = set_up(&POOLED_FIXTURE);
    let close_count = AtomicUsize::new(0);
    let job =
        host.serve_with_interceptor(POOLED_FIXTURE.create_run_sessions(&agreement, 1), &|header| {
            match header {
                FrameHeader::Response { length: 24 } if close_count.fetch_add(1, Relaxed) == 0 => {
                    Some(FrameHeader::Response { length: 23 })
                }
                _ => Some(header),
            }
        });
    assert_eq!(job.get_outcome(), Ok(Some(1)));
    assert_eq!(host.verify_history(&agreement).unwrap().runs[&1].delivered, [1].into());
}

#[test]
fn each_party_collects_only_its_own_outputs_of_a_run_that_was_sealed() {
    let (mut host, agreement) = set_up(&POOLED_FIXTURE);
    assert_eq!(
        collect(&mut host, &agreement, 0, None).get_job_error(),
        Some(JobError::OutputNotRetained)
    );
    for n in [2, FAILING_PARAMETER, 3] {
        host.serve(POOLED_FIXTURE.create_run_sessions(&agreement, n)).get_outcome().unwrap();
    }
    for party in POOLED_FIXTURE.get_party_ids() {
        for (run, n) in [(Some(1), 2), (Some(2), FAILING_PARAMETER), (None, 3)] {
            let observed = collect(&mut host, &agreement, party, run);
            assert!(observed.is_served() && observed.result.is_ok() == (n != FAILING_PARAMETER));
            assert_eq!(observed.outputs, POOLED_FIXTURE.expected_outputs[&(party, n)]);
        }
    }
    assert_eq!(
        collect(&mut host, &agreement, 0, Some(4)).get_job_error(),
        Some(JobError::OutputNotRetained)
    );

    // A client with another key replays a party's signature, or signs a copy of the contract that
    // has its own key.
    let key = PartyKey::from_seed(&[9; 32]);
    let mut copy = agreement.clone();
    copy.terms.party_keys[0] = key.public();
    let [mut borrowed, mut self_signed] = [(); 2]
        .map(|()| POOLED_FIXTURE.create_session(&agreement, 0, SessionAction::Collect(Some(1))));
    borrowed.signer.key = key.clone();
    self_signed.signer = strongroom_party::Signer::new(key, copy).unwrap();
    assert_eq!(host.serve(vec![borrowed]).get_outcome(), Err(Some(JobError::Contract)));
    assert_eq!(host.serve(vec![self_signed]).get_outcome(), Err(Some(JobError::OutputNotRetained)));
}

#[test]
fn truncated_input_releases_nothing() {
    // Two hellos, two lists of input statuses, and then three inputs of eight pages.
    for pages in 2..28 {
        let ((mut host, agreement), passed) = (set_up(&JOIN_FIXTURE), AtomicUsize::new(0));
        let job = host.serve_with_interceptor(
            JOIN_FIXTURE.create_run_sessions(&agreement, 1),
            &|header| match header {
                FrameHeader::Response { length: PAGE_RECORD_BYTES }
                    if passed.fetch_add(1, Relaxed) >= pages =>
                {
                    Some(FrameHeader::Response { length: 0 })
                }
                _ => Some(header),
            },
        );
        assert_eq!(job.has_read_rows(), pages >= 4);
        assert!(job.sessions.iter().all(|observed| observed.receipt.is_none()));
        assert_eq!(host.verify_history(&agreement).unwrap().runs[&1].receipt, None);
        assert_eq!(
            collect(&mut host, &agreement, 0, Some(1)).get_job_error(),
            Some(JobError::OutputNotRetained)
        );
    }
}

#[test]
fn two_runs_on_the_same_data_share_no_commitment_and_a_party_opens_only_its_own() {
    let (mut host, agreement) = set_up(&POOLED_FIXTURE);
    let mut hashes = Vec::new();
    for _ in 0..2 {
        let bundle = host
            .serve(POOLED_FIXTURE.create_run_sessions(&agreement, 1))
            .sessions
            .remove(0)
            .receipt
            .unwrap();
        let receipt = bundle.verify().unwrap();
        let openings = &bundle.openings;
        assert_eq!(openings.input.value, POOLED_FIXTURE.prepare_inputs(0, 1).digest());
        assert_eq!(
            [0, 1, 2].map(|party| openings.matches_receipt(bundle.report.as_ref(), receipt, party)),
            [true, false, false]
        );
        hashes.extend([receipt.nonce, receipt.summary]);
        hashes.extend(
            receipt
                .parties
                .iter()
                .flat_map(|commitments| [Some(commitments.input), commitments.outputs])
                .flatten(),
        );
    }
    assert_eq!(BTreeSet::from_iter(hashes).len(), 2 * (2 + 3 + 2));
}

#[test]
fn audit_detects_edited_dropped_reordered_or_truncated_entry() {
    let (mut host, agreement) = set_up(&JOIN_FIXTURE);
    let [_, second] = [1, 2].map(|n| {
        host.serve(JOIN_FIXTURE.create_run_sessions(&agreement, n)).sessions.remove(0).receipt
    });
    let lines = read_log(&host);
    let second = second.unwrap();
    assert_eq!(audit(&lines, &agreement).unwrap().entries, 8);
    for index in 0..lines.len() {
        let altered = |alter: &dyn Fn(&mut Vec<String>)| {
            let mut lines = lines.clone();
            alter(&mut lines);
            audit(&lines, &agreement)
        };
        let mut edited = decode_entry(&lines[index]);
        edited.entry.time += 1;
        assert_fails(altered(&|lines| lines[index] = hex::encode(encode(&edited))), "did not sign");
        assert_fails(altered(&|lines| lines[index].truncate(100)), "cut short");
        if index > 0 {
            assert_fails(altered(&|lines| drop(lines.remove(index - 1))), "is due");
            assert_fails(altered(&|lines| lines.swap(index - 1, index)), "is due");
        }
        // The second receipt is the sixth entry.
        assert_eq!(altered(&|lines| lines.truncate(index)).unwrap().holds(&second), index >= 6);
    }
    // An entry whose device key is changed is another card's, and leaves a gap in this one's log.
    for byte in 0..lines[1].len() / 2 {
        let (mut lines, mut bytes) = (lines[..3].to_vec(), hex::decode(&lines[1]).unwrap());
        bytes[byte] ^= 1 << (byte % 8);
        lines[1] = hex::encode(bytes);
        assert!(audit(&lines, &agreement).is_err(), "byte {byte}");
    }
}

#[test]
fn audit_detects_key_memory_rollback() {
    let (mut host, agreement) = set_up(&JOIN_FIXTURE);
    host.serve(JOIN_FIXTURE.create_run_sessions(&agreement, 1)).get_outcome().unwrap();
    let mut clone = NativeHost::new(NativeCard { entropy_counter: 99, ..host.card.clone() });
    let bundle = host
        .serve(JOIN_FIXTURE.create_run_sessions(&agreement, 2))
        .sessions
        .remove(0)
        .receipt
        .unwrap();
    clone.serve(JOIN_FIXTURE.create_run_sessions(&agreement, 3)).get_outcome().unwrap();
    // The clone's log starts with the fourth entry.
    let original_log = read_log(&host);
    let clone_log = read_log(&clone);
    assert_fails(
        audit(&[&original_log[..6], &clone_log[3..]].concat(), &agreement),
        "has been cloned",
    );
    assert_fails(audit(&[&original_log[..], &clone_log[1..]].concat(), &agreement), "is due");
    assert!(
        !audit(&[&original_log[..4], &clone_log[..]].concat(), &agreement).unwrap().holds(&bundle)
    );
}

#[test]
fn audit_detects_any_change_to_results() {
    let ((mut host, agreement), out) = (set_up(&JOIN_FIXTURE), tempfile::tempdir().unwrap());
    let signers = JOIN_FIXTURE.keys.iter().map(|key| (key.clone(), agreement.clone())).collect();
    let local_run = LocalJob { signers, parameters: vec![build_parameters(1); 2] };
    let mut results = ["a", "b"].map(|party| Results::new(out.path(), party));
    let inputs = &mut [0, 1].map(|party| JOIN_FIXTURE.prepare_inputs(party, 1));
    let options = Options::default();
    host.card
        .serve(CARD_MEMORY, |card| local_run.run(card.link, options, inputs, &mut results))
        .unwrap();
    Results::commit(results.into()).unwrap();

    let directory = out.path().join("b");
    let verify =
        || verify_results(&directory).map(|bundle| bundle.party).map_err(|e| e.to_string());
    assert_eq!(verify(), Ok(1));
    for name in ["total.csv", receipt::FILE_NAME] {
        let path = directory.join(name);
        let original = fs::read(directory.join(name)).unwrap();
        let flips = (0..original.len()).map(|index| {
            let mut bytes = original.clone();
            bytes[index] ^= 1 << (index % 8);
            bytes
        });
        let (shorter, longer) =
            (original[..original.len() - 1].into(), [&original[..], b"1\n"].concat());
        for (case, bytes) in [shorter, longer].into_iter().chain(flips).enumerate() {
            fs::write(&path, bytes).unwrap();
            assert!(verify().is_err(), "{name}, case {case} of {}", original.len());
        }
        fs::remove_file(&path).unwrap();
        assert_fails(verify(), name);
        fs::write(&path, original).unwrap();
    }
    fs::copy(out.path().join("a").join(receipt::FILE_NAME), directory.join(receipt::FILE_NAME))
        .unwrap();
    assert_fails(verify(), "paid.csv");
}

#[test]
fn the_largest_entry_fits_a_frame_and_the_largest_ledger_fits_key_memory() {
    let parties = Vec::from_iter((0..MAX_PARTIES).map(|party| format!("p{party}")));
    let job = TestJob::new(format!(
        "name = 'n'\nparties = {parties:?}\n[tables.t]\nfrom = ['p0']\ncolumns = {{ id = 'int' }}\n\
         [outputs.o]\nto = {parties:?}\nrelease = 'rows'\nsql = 'SELECT id FROM t'"
    ));
    let NativeHost { card, archive, .. } = &mut NativeHost::default();
    let (job, options) =
        (job.with_csv("t", "id\n7\n"), Options { archive: Some(archive), ..Options::default() });
    card.serve(CARD_MEMORY, |card| job.try_run_on(&card, options, |_| ())).1.unwrap();

    let log = fs::read_to_string(archive.log_path()).unwrap();
    let mut largest = decode_entry(log.lines().nth(1).unwrap());
    largest.entry = LogEntry { number: u64::MAX, time: i64::MAX, ..largest.entry };
    largest.chain.fill(vec![0; MAX_CERTIFICATE_BYTES]);
    let LogEvent::Sealed(receipt) = &mut largest.entry.event else { panic!("{largest:?}") };
    assert_eq!(
        receipt.parties.iter().filter(|commitments| commitments.outputs.is_some()).count(),
        MAX_PARTIES
    );
    receipt.run = u32::MAX;
    assert!(encode(&largest).len() <= BODY_BYTES);

    let mut ledger = Ledger::decode(&[]).unwrap();
    ledger.log_head = Some(largest);
    for contract in 0..MAX_CONTRACTS {
        let counters =
            ledger.get_or_insert_counters(&digest("contract", &contract), i64::MAX, 0).unwrap();
        counters.consume_run(MaxRuns::Total(1), i64::MAX - 1).unwrap();
        counters.last_sealed_run = u32::MAX;
    }
    // Each contract's two counters can grow by four bytes, and `max_evicted_expiry` by nine.
    assert!(encode(&ledger).len() + MAX_CONTRACTS * 8 + 9 <= MAX_LEDGER_BYTES);
}
