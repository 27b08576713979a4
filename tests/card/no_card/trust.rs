//! Confidentiality and integrity against the relay, and the parties' checks before a job.

use super::fixture::{CONTRACT, EXPECTED_TOWNS, PARTIES, RelayFixture, format_join_command};
use super::recording_proxy::{
    self, CapturedRecords, HELLO_INDEX, RecordingProxy, read_next_record,
};
use std::io::Write;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;
use strongroom_crypto::keys::PartyKey;
use strongroom_lines::{Error, Part};
use strongroom_party::dial::HostStatusReader;
use strongroom_party::source::{Settings, Supply};
use strongroom_party::{Inputs, Signer, parse_parameter_values};
use strongroom_tests::table::OutputCollector;
use strongroom_wire::relay_frame::RelayFrame;

#[test]
fn relay_sees_no_plaintext_canary() {
    let fixture = RelayFixture::new(1);
    let (_host, address) = fixture.start_relay();
    let proxies = PARTIES.map(|_| RecordingProxy::new(&address, |_, _| None));
    let parties = [0, 1, 2]
        .map(|index| fixture.spawn_party(PARTIES[index], &proxies[index].address, "--out out"));
    parties.into_iter().for_each(|party| drop(party.expect_success()));
    assert_eq!(fixture.read("out/regulator/towns.csv"), EXPECTED_TOWNS);
    let relayed = proxies.map(|proxy| proxy.into_records().concat().concat()).concat();
    let amount = 81985529216486895_u64;
    assert!(relayed.len() > 100_000);
    for canary in [&b"PlantedUponAvon"[..], &amount.to_le_bytes(), &amount.to_be_bytes()] {
        assert!(!relayed.windows(canary.len()).any(|bytes| bytes == canary));
    }
}

#[test]
fn modified_reordered_or_replayed_record_fails_job() {
    let fixture = RelayFixture::new(99);
    let (_host, address) = fixture.start_relay();
    let start = |proxy: &RecordingProxy, output_directory: &str| {
        let get_address = |party| if party == "regulator" { &proxy.address } else { &address };
        PARTIES.map(|party| {
            fixture.spawn_party(party, get_address(party), &format!("--out {output_directory}"))
        })
    };
    let passive_proxy = RecordingProxy::new(&address, |_, _| None);
    start(&passive_proxy, "honest").into_iter().for_each(|party| drop(party.expect_success()));
    let earlier = Arc::new(passive_proxy.into_records());
    let last = earlier[1].len() - 1;
    assert!(last > recording_proxy::FIRST_JOB_RECORD_INDEX);

    // Takes the records of this run and of an earlier run. Returns replacements for the bank's
    // latest record.
    type RecordRewrite = fn(&CapturedRecords, &CapturedRecords) -> Vec<Vec<u8>>;
    let flip: RecordRewrite = |captured, _| {
        let mut record = captured[1].last().unwrap().clone();
        *record.last_mut().unwrap() ^= 1;
        vec![record]
    };
    let repeat: RecordRewrite = |captured, _| vec![captured[1][captured[1].len() - 2].clone()];
    let splice_from_shop: RecordRewrite = |captured, _| vec![captured[0][HELLO_INDEX].clone()];
    let replay_earlier_run: RecordRewrite =
        |captured, earlier| vec![earlier[1][captured[1].len() - 1].clone()];
    let withhold: RecordRewrite = |_, _| Vec::new();
    let swap: RecordRewrite = |captured, _| captured[1].iter().rev().take(2).cloned().collect();
    let faults = [
        vec![(0, replay_earlier_run)],
        vec![(2, flip)],
        vec![(HELLO_INDEX, withhold), (HELLO_INDEX + 1, swap)],
        vec![(recording_proxy::FIRST_JOB_RECORD_INDEX, flip)],
        vec![(recording_proxy::FIRST_JOB_RECORD_INDEX, repeat)],
        vec![(recording_proxy::FIRST_JOB_RECORD_INDEX, splice_from_shop)],
        vec![(last - 1, replay_earlier_run)],
        vec![(last, flip)],
    ];
    for (number, fault) in faults.into_iter().enumerate() {
        let earlier = earlier.clone();
        let is_last = fault[0].0 == last;
        let output_directory = format!("out{number}");
        let proxy = RecordingProxy::new(&address, move |from, captured| {
            let matching_fault =
                fault.iter().find(|(index, _)| from == 1 && index + 1 == captured[1].len());
            matching_fault.map(|(_, fault)| fault(captured, &earlier))
        });
        let [shop, bank, regulator] = start(&proxy, &output_directory);
        // With a replayed handshake, the bank detects the transcript mismatch first.
        regulator.expect_failure(if number == 0 {
            "`bank`"
        } else {
            "in the TLS session with party `bank`"
        });
        // The other parties may have finished before the last record.
        if !is_last {
            [shop, bank].into_iter().for_each(|party| party.expect_failure("party `"));
        }
        assert_eq!(
            fixture.list_files(&format!(
                "{output_directory}/{}",
                if is_last { "regulator" } else { "" }
            )),
            [""; 0]
        );
    }
}

#[test]
fn parameter_mismatch_or_expiry_consumes_no_run() {
    let fixture = RelayFixture::new(1);
    let (_host, address) = fixture.start_relay();
    let others = ["shop", "bank"].map(|party| fixture.spawn_party(party, &address, "--out out"));
    let mismatched_command =
        format_join_command("regulator", &address, "--out out --param least=2");
    assert!(fixture.expect_failure(&mismatched_command, "refused", "party `shop` gave other values")["run"].is_null());
    others
        .into_iter()
        .for_each(|party| party.expect_failure("party `regulator` gave other values"));
    fixture.expect_failure(
        &format_join_command("shop", &address, "--out out --param least=10"),
        "usage",
        "from 0 to 9",
    );
    assert_eq!(fixture.list_files("out"), [""; 0]);
    fixture.assert_run_succeeds(&address, "out");

    fixture.sign_contract("job", &format!("expires = 2020-01-01\n{CONTRACT}"));
    fixture.expect_failure(
        &format_join_command("shop", &address, "--out late"),
        "contract",
        "expired",
    );
    fixture.expect_failure(
        &format!("{} --out late", super::LOCAL_RUN_COMMAND),
        "contract",
        "by the clock of party",
    );
}

pub fn build_participant<R>(fixture: &RelayFixture, signer: Signer, receiver: R) -> Part<R> {
    let plan = &signer.agreement.plan;
    let parameters = parse_parameter_values(plan, &["least=1".into()]).unwrap();
    let sales =
        Supply::file(fixture.get_path(&format!("{}.csv", signer.name())), Settings::default());
    let inputs = Inputs::prepare(plan, &parameters, signer.party, |_| &sales).unwrap();
    let joint = strongroom_lines::compile(&signer.agreement, &parameters).unwrap();
    Part { signer: signer.into(), joint, parameters, inputs, receiver }
}

/// Returns each party's error, behind a mock relay with no authentication. `route` maps a sender's
/// index in `signers` and a destination party to the receiver's index. Asserts that no party
/// reaches the point of consuming a run.
fn collect_handshake_errors(
    fixture: &RelayFixture,
    signers: Vec<Signer>,
    route: fn(usize, usize) -> usize,
) -> Vec<String> {
    let pairs = signers.iter().map(|_| UnixStream::pair().unwrap());
    let (streams, relay_streams): (Vec<_>, Vec<_>) = pairs.unzip();
    let parties = &PARTIES.map(String::from);
    let write_lock = &Mutex::new(());
    let relay_streams = &relay_streams;
    let listener = HostStatusReader {
        parties,
        idle_timeout: Duration::from_secs(60),
        wait_timeout: Duration::ZERO,
    };
    thread::scope(|scope| {
        let start = |(index, (signer, stream)): (usize, (Signer, UnixStream))| {
            let from = signer.party;
            let send = move |to: u16, frame: RelayFrame| {
                let _guard = write_lock.lock().unwrap();
                (&relay_streams[route(index, to.into())]).write_all(&frame.encode()).ok();
            };
            scope.spawn(move || {
                while let Some(RelayFrame::Record(to, record)) =
                    read_next_record(&relay_streams[index]).as_deref().and_then(RelayFrame::parse)
                {
                    send(to, RelayFrame::Record(from, record));
                }
                (0..3).filter(|&to| to != from).for_each(|to| send(to, RelayFrame::Done(from)));
                relay_streams[index].shutdown(Shutdown::Both).ok();
            });
            let participant = build_participant(fixture, signer, OutputCollector::default());
            let consume_run = || Err(Error::Unfit);
            scope.spawn(move || {
                participant.perform(stream, listener, &mut |_| (), consume_run).err().unwrap()
            })
        };
        let threads: Vec<_> = signers.into_iter().zip(streams).enumerate().map(start).collect();
        let errors: Vec<_> = threads.into_iter().map(|thread| thread.join().unwrap()).collect();
        assert!(!errors.iter().any(|error| matches!(error, Error::Unfit)), "{errors:?}");
        errors.iter().map(Error::to_string).collect()
    })
}

#[test]
fn party_rejects_key_not_in_contract() {
    let fixture = RelayFixture::new(1);
    let unknown_key = PartyKey::from_seed(&[7; 32]);
    let impersonate = |party: usize| {
        let mut agreement = fixture.load_signer(PARTIES[party]).agreement;
        agreement.terms.party_keys[party] = unknown_key.public();
        let mut signers = Vec::from(PARTIES.map(|party| fixture.load_signer(party)));
        signers[party] = Signer::new(unknown_key.clone(), agreement).unwrap();
        signers
    };
    // The shop is the bank's client, and the bank the shop's server.
    assert!(
        collect_handshake_errors(&fixture, impersonate(1), |_, to| to)[0]
            .contains("`bank`: wrong key")
    );
    assert!(
        collect_handshake_errors(&fixture, impersonate(0), |_, to| to)[1]
            .contains("`shop`: wrong key")
    );

    let (_host, address) = fixture.start_relay();
    let signer = &Signer { key: unknown_key, ..fixture.load_signer("bank") };
    let stall_limit = Duration::from_secs(60);
    let wait = Duration::ZERO;
    let dial =
        strongroom_party::dial::Dial { address: &address, signer, alone: false, stall_limit, wait };
    let error =
        dial.make_status_reader().read_until_closed(dial.connect().unwrap(), |_| false, |_| ());
    assert_eq!(error.to_string(), "the host did not accept this party's key");
}

#[test]
fn relay_cannot_splice_other_contract_or_run() {
    let fixture = RelayFixture::new(1);
    let load_signers = || Vec::from(PARTIES.map(|party| fixture.load_signer(party)));
    let mut mixed = load_signers();
    let Signer { key, mut agreement, .. } = fixture.load_signer("bank");
    agreement.terms.text_hash[0] ^= 1;
    mixed[1] = Signer::new(key, agreement).unwrap();
    for (error, other) in
        collect_handshake_errors(&fixture, mixed, |_, to| to).iter().zip(["bank", "shop", "bank"])
    {
        assert!(error.contains(&format!("`{other}` has not signed the same")), "{error}");
    }

    // Two concurrent runs, in which each bank is routed to the other run's regulator.
    let route_across_runs =
        |index: usize, to: usize| 3 * ((index / 3 + usize::from(index % 3 + to == 3)) % 2) + to;
    for error in collect_handshake_errors(
        &fixture,
        load_signers().into_iter().chain(load_signers()).collect(),
        route_across_runs,
    ) {
        assert!(error.contains("is in another run"), "{error}");
    }
}
