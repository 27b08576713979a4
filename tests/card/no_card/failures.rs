//! Jobs in which a party or the relay is killed, stalls, or is merely slow.

use super::fixture::{
    CONTRACT, EXPECTED_TOWNS, IDLE_TIMEOUT_SECONDS, PARTIES, RelayFixture, format_join_command,
};
use super::recording_proxy::{self, RecordingProxy};
use super::trust::build_participant;
use std::io;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;
use strongroom_lines::Error;
use strongroom_party::Receiver;
use strongroom_party::dial::Dial;
use strongroom_protocol::column::Batch;
use strongroom_protocol::plan::Output;
use strongroom_tests::workspace::{BackgroundProcess, send_signal, wait_until};

/// Starts a run that blocks at the first job record sent to the bank.
fn start_paused_run(fixture: &RelayFixture, address: &str) -> [BackgroundProcess; 3] {
    let (pause_sender, pause_receiver) = mpsc::channel();
    let proxy = RecordingProxy::new(address, move |from, captured| {
        (captured[from].len() > recording_proxy::FIRST_JOB_RECORD_INDEX)
            .then(|| pause_sender.send(()).map(|()| Vec::new()).unwrap_or_default())
    });
    let read_run_counter =
        |party| std::fs::read(fixture.get_path(&format!("job.{party}.runs"))).ok();
    let before = PARTIES.map(read_run_counter);
    let get_address = |party| if party == "bank" { &proxy.address } else { address };
    let parties =
        PARTIES.map(|party| fixture.spawn_party(party, get_address(party), "--out broken"));
    pause_receiver.recv_timeout(Duration::from_secs(180)).unwrap();
    let have_all_counted =
        || PARTIES.map(read_run_counter).iter().zip(&before).all(|(now, then)| now != then);
    wait_until(|| have_all_counted().then_some(())).expect("every party counts the run");
    parties
}

#[test]
fn killed_or_stalled_party_is_reported_and_run_stays_consumed() {
    let fixture = RelayFixture::new(3);
    let (_host, address) = fixture.start_relay();
    let [shop, bank, regulator] = start_paused_run(&fixture, &address);
    drop(bank);
    shop.expect_failure("party `bank` disconnected");
    regulator.expect_failure("Run 1 is spent");

    let [shop, bank, regulator] = start_paused_run(&fixture, &address);
    assert!(send_signal("STOP", bank.id()));
    [shop, regulator].into_iter().for_each(|party| party.expect_failure("party `bank` stalled"));
    drop(bank);
    assert_eq!(fixture.list_files("broken"), [""; 0]);
    fixture.assert_run_succeeds(&address, "out");
    fixture.spawn_party("bank", &address, "--out more").expect_failure("has had its `max_runs`");
}

#[test]
fn killed_or_stalled_relay_is_reported() {
    let fixture = RelayFixture::new(2);
    for (name, message) in [("KILL", "the host has gone"), ("STOP", "the host has stalled")] {
        let (host, address) = fixture.start_relay();
        let parties = start_paused_run(&fixture, &address);
        assert!(send_signal(name, host.id()));
        parties.into_iter().for_each(|party| party.expect_failure(message));
    }
    assert_eq!(fixture.list_files("broken"), [""; 0]);
}

#[test]
fn data_error_fails_every_party_and_writes_no_file() {
    let fixture = RelayFixture::new(1);
    // One of the shop's amounts is 0, and none of the bank's.
    let job = CONTRACT.replace("amount >= $least", "100 / amount >= $least");
    fixture.sign_contract("job", &format!("expires = 2999-01-01\n{job}"));
    let (_host, address) = fixture.start_relay();
    let others = ["shop", "bank"].map(|party| fixture.spawn_party(party, &address, "--out out"));
    let failed = fixture.expect_failure(
        &format_join_command("regulator", &address, "--out out"),
        "job",
        "division by zero",
    );
    assert_eq!(failed["run"], 1);
    others.into_iter().for_each(|party| party.expect_failure("division by zero"));
    fixture.expect_failure(
        &format!("{} --out out", super::LOCAL_RUN_COMMAND),
        "job",
        "division by zero",
    );
    assert_eq!(fixture.list_files("out"), [""; 0]);
}

#[test]
fn relay_without_card_rejects_contract_that_requires_one() {
    let fixture = RelayFixture::new(1);
    let key = "ab".repeat(32);
    let card = format!(
        "{{ factory_key = '{key}', device_key = '{key}', firmware = '{key}', firmware_version = 1 }}"
    );
    fixture.sign_contract(
        "job",
        &format!("expires = 2999-01-01\n{}", CONTRACT.replace("\"none\"", &card)),
    );
    let (host, address) = fixture.start_relay();
    let _others = ["shop", "bank"].map(|party| fixture.spawn_party(party, &address, "--out out"));
    fixture.expect_failure(
        &format_join_command("regulator", &address, "--out out"),
        "card",
        "the card is not running",
    );
    host.wait_for_line("`host serve` needs --card");
}

/// A receiver that blocks the party's thread, to simulate a long computation.
struct BlockingReceiver<F>(F);

impl<F: FnMut()> Receiver for BlockingReceiver<F> {
    fn begin(&mut self, _: &Output) -> io::Result<()> {
        (self.0)();
        Ok(())
    }

    fn rows(&mut self, _: &Batch) -> io::Result<()> {
        Ok(())
    }
}

fn run_regulator(
    fixture: &RelayFixture,
    address: &str,
    compute: impl FnMut() + Send + 'static,
) -> Result<(), Error> {
    let signer = &fixture.load_signer("regulator");
    let stall_limit = Duration::from_secs(IDLE_TIMEOUT_SECONDS);
    let dial = Dial { address, signer, alone: false, stall_limit, wait: Duration::from_secs(180) };
    let participant =
        build_participant(fixture, fixture.load_signer("regulator"), BlockingReceiver(compute));
    participant
        .perform(dial.connect()?, dial.make_status_reader(), &mut |_| (), || Ok(()))
        .map(drop)
}

#[test]
fn busy_party_does_not_time_out_and_detects_peer_disconnect() {
    let fixture = RelayFixture::new(2);
    let (host, address) = fixture.start_relay();
    let spawn_others = |output_directory| {
        ["shop", "bank"].map(|party| fixture.spawn_party(party, &address, output_directory))
    };
    let waiting_parties = spawn_others("--out out");
    let sleep_past_timeout = || thread::sleep(Duration::from_secs(IDLE_TIMEOUT_SECONDS + 2));
    run_regulator(&fixture, &address, sleep_past_timeout).unwrap();
    waiting_parties.into_iter().for_each(|party| drop(party.expect_success()));
    assert_eq!(fixture.read("out/bank/towns.csv"), EXPECTED_TOWNS);
    host.wait_for_line("done in");

    // This computation blocks until the test ends.
    let [_shop, bank] = spawn_others("--out broken");
    let (_sender, receiver) = mpsc::channel::<()>();
    let bank_process_id = bank.id();
    let kill_bank_and_block = move || {
        assert!(send_signal("KILL", bank_process_id));
        receiver.recv().ok();
    };
    let error = run_regulator(&fixture, &address, kill_bank_and_block).unwrap_err();
    assert!(error.to_string().contains("party `bank` disconnected"), "{error}");
}
