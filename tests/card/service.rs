//! Failure handling with `card serve`, `host serve` and `join` as separate processes.

use crate::pausing_proxy::PausingProxy;
use crate::{STRONGROOM, list_boards, list_files, run_job, try_run_job};
use std::fs;
use std::io::Write;
use std::net::TcpStream;
use std::path::Path;
use strongroom_tests::TestJob;
use strongroom_tests::workspace::{BackgroundProcess, TestWorkspace, send_signal, wait_until};

const PARTIES: [&str; 3] = ["shop", "bank", "regulator"];

const CONTRACT: &str = r#"
parties = ["shop", "bank", "regulator"]
params.least = { type = "int", min = 0, max = 9 }
tables.customers = { from = ["shop"], columns = { id = "int not null" } }
tables.payments = { from = ["bank"], columns = { id = "int not null", amount = "int" } }
outputs.total = { to = ["shop", "regulator"], release = "rows", sql = """
    SELECT SUM(amount) / $least AS total FROM customers JOIN payments USING (id)""" }
"#;

const EXPECTED_TOTAL: &[u8] = b"total\n42\n";

/// A short idle timeout that still tolerates a loaded machine.
const SHORT_TIMEOUT_OPTION: &str = "--stall-limit 8";

/// A card and its host, and three parties that have signed `job.toml`.
struct DeploymentFixture {
    card: BackgroundProcess,
    host: BackgroundProcess,
    address: String,
    options: &'static str,
    workspace: TestWorkspace,
}

impl DeploymentFixture {
    fn new(max_runs: u32, options: &'static str) -> DeploymentFixture {
        let workspace = TestWorkspace::new(STRONGROOM);
        workspace.run("card flash card --owner-key owner.key").unwrap();
        workspace.write("card.toml", workspace.run("card info card --contract").unwrap());
        PARTIES.iter().for_each(|party| drop(workspace.run(&format!("keygen {party}")).unwrap()));
        workspace.write("customers.csv", "id\n1\n2\n");
        workspace.write("payments.csv", "id,amount\n1,40\n2,2\n3,100\n");
        fs::create_dir(workspace.get_path("served")).unwrap();
        let card = start_card(&workspace, options);
        let (host, address) = start_host(&workspace, options);
        let fixture = DeploymentFixture { card, host, address, options, workspace };
        fixture.sign_contract("job", max_runs);
        fixture
    }

    fn write_contract(&self, name: &str, max_runs: u32) {
        let keys = PARTIES.map(|party| format!("keys.{party} = '{party}.pub'\n")).concat();
        let card = String::from_utf8(self.workspace.read("card.toml")).unwrap();
        let terms = format!("name = '{name}'\nexpires = 2999-01-01\nmax_runs = {max_runs}\n");
        self.workspace.write(&format!("{name}.toml"), [&terms, &keys, CONTRACT, &card].concat());
    }

    fn sign_contract(&self, name: &str, max_runs: u32) {
        self.write_contract(name, max_runs);
        PARTIES.iter().for_each(|party| self.sign_as(name, party));
    }

    fn sign_as(&self, name: &str, party: &str) {
        self.workspace.run(&format!("contract sign {name}.toml --key {party}.key")).unwrap();
        let file = format!("{name}.{party}.sig");
        self.workspace.write(&format!("served/{file}"), self.workspace.read(&file));
    }

    fn spawn_party(
        &self,
        name: &str,
        party: &str,
        address: &str,
        extra_arguments: &str,
    ) -> BackgroundProcess {
        let data = match party {
            "shop" => "--data customers=customers.csv",
            "bank" => "--data payments=payments.csv",
            _ => "",
        };
        let parameter = if extra_arguments.contains("--param") { "" } else { "--param least=1" };
        let options = self.options;
        self.workspace.spawn(&format!(
            "join {name}.toml --key {party}.key --host {address} {data} {parameter} {options} {extra_arguments}"
        ))
    }

    fn spawn_all_parties(&self, name: &str, extra_arguments: &str) -> [BackgroundProcess; 3] {
        PARTIES.map(|party| self.spawn_party(name, party, &self.address, extra_arguments))
    }

    /// Starts a run that pauses partway through the bank's input.
    fn start_paused_run(&self, output_directory: &str) -> ([BackgroundProcess; 3], PausingProxy) {
        let proxy = PausingProxy::pause_during_input(&self.address);
        let get_address = |party| if party == "bank" { &proxy.address } else { &self.address };
        let parties = PARTIES.map(|party| {
            self.spawn_party("job", party, get_address(party), &format!("--out {output_directory}"))
        });
        proxy.wait_until_paused();
        (parties, proxy)
    }

    #[track_caller]
    fn assert_run_succeeds(&self, name: &str, output_directory: &str, run: u32) {
        for party in self.spawn_all_parties(name, &format!("--out {output_directory}")) {
            assert!(party.expect_success().contains(&format!("Run {run} of")));
        }
        assert_eq!(
            self.workspace.read(&format!("{output_directory}/regulator/total.csv")),
            EXPECTED_TOTAL
        );
    }

    /// Asserts that the aborted run's QEMU process is gone, that it left no results, and that run
    /// `next_run` succeeds.
    #[track_caller]
    fn assert_recovers(&self, qemu_process_id: u32, next_run: u32) {
        let is_memory_unmapped =
            || fs::read(format!("/proc/{qemu_process_id}/maps")).unwrap_or_default().is_empty();
        wait_until(|| is_memory_unmapped().then_some(())).expect("the card's power is cut");
        assert_eq!(list_files(&self.workspace.get_path("broken")), [""; 0]);
        self.assert_run_succeeds("job", &format!("run{next_run}"), next_run);
    }

    fn get_qemu_process_id(&self) -> u32 {
        let threads = fs::read_dir(format!("/proc/{}/task", self.card.id())).unwrap();
        let children =
            threads.map(|thread| fs::read_to_string(thread.unwrap().path().join("children")));
        children.flatten().collect::<String>().trim().parse().unwrap()
    }

    fn run_audit(&self, extra_arguments: &str) -> Result<String, String> {
        self.workspace.run(&format!("audit job.toml --log state/receipts.log {extra_arguments}"))
    }
}

fn start_card(workspace: &TestWorkspace, options: &str) -> BackgroundProcess {
    let card = workspace.spawn(&format!("card serve card {options}"));
    card.wait_for_line("listening on");
    card
}

fn start_host(workspace: &TestWorkspace, options: &str) -> (BackgroundProcess, String) {
    let host = workspace.spawn(&format!(
        "host serve --card card.sock --contracts served --state state --listen 127.0.0.1:0 {options}"
    ));
    let address = host.wait_for_line("listening on ");
    (host, address)
}

#[test]
fn killed_or_stalled_party_is_reported() {
    let fixture = DeploymentFixture::new(9, SHORT_TIMEOUT_OPTION);
    let ([shop, bank, regulator], proxy) = fixture.start_paused_run("broken");
    let qemu_process_id = fixture.get_qemu_process_id();
    drop((bank, proxy));
    shop.expect_failure("party `bank` disconnected");
    regulator.expect_failure("Run 1 is spent");
    fixture.assert_recovers(qemu_process_id, 2);

    let (parties, _proxy) = fixture.start_paused_run("broken");
    let qemu_process_id = fixture.get_qemu_process_id();
    parties.into_iter().for_each(|party| party.expect_failure("party `bank` stalled"));
    fixture.assert_recovers(qemu_process_id, 4);
    assert_eq!(fixture.run_audit("").unwrap().matches("never sealed").count(), 2);
}

#[test]
fn killed_or_stalled_host_is_reported() {
    let mut fixture = DeploymentFixture::new(9, SHORT_TIMEOUT_OPTION);
    let (parties, proxy) = fixture.start_paused_run("broken");
    let qemu_process_id = fixture.get_qemu_process_id();
    drop(fixture.host);
    proxy.resume();
    parties.into_iter().for_each(|party| party.expect_failure("the host has gone"));
    (fixture.host, fixture.address) = start_host(&fixture.workspace, SHORT_TIMEOUT_OPTION);
    fixture.assert_recovers(qemu_process_id, 2);

    let (parties, _proxy) = fixture.start_paused_run("broken");
    let qemu_process_id = fixture.get_qemu_process_id();
    assert!(send_signal("STOP", fixture.host.id()));
    parties.into_iter().for_each(|party| party.expect_failure("the host has stalled"));
    fixture.card.wait_for_line("the host has stalled");
    assert!(send_signal("CONT", fixture.host.id()));
    fixture.assert_recovers(qemu_process_id, 4);
    fixture.run_audit("--results run2/shop run4/bank").unwrap();
}

#[test]
fn killed_or_stalled_card_is_reported() {
    let mut fixture = DeploymentFixture::new(9, SHORT_TIMEOUT_OPTION);
    for (name, message, next_run) in
        [("KILL", "the card stopped", 2), ("STOP", "the card stalled", 4)]
    {
        let (parties, proxy) = fixture.start_paused_run("broken");
        let qemu_process_id = fixture.get_qemu_process_id();
        assert!(send_signal(name, qemu_process_id));
        proxy.resume();
        parties.into_iter().for_each(|party| party.expect_failure(message));
        fixture.assert_recovers(qemu_process_id, next_run);
    }
    let (parties, _proxy) = fixture.start_paused_run("broken");
    let qemu_process_id = fixture.get_qemu_process_id();
    drop(fixture.card);
    parties.into_iter().for_each(|party| party.expect_failure("the card stopped"));
    let parties = PARTIES.map(|party| {
        let join = format!(
            "join job.toml --key {party}.key --host {} --out broken --collect",
            fixture.address
        );
        fixture.workspace.spawn(&join)
    });
    parties.into_iter().for_each(|party| party.expect_failure("the card is not running"));
    fixture.card = start_card(&fixture.workspace, SHORT_TIMEOUT_OPTION);
    fixture.assert_recovers(qemu_process_id, 6);
}

#[test]
fn disconnected_recipient_is_logged_and_collects_after_restart() {
    let mut fixture = DeploymentFixture::new(1, "");
    let proxy = PausingProxy::pause_during_release(&fixture.address);
    let others = ["shop", "bank"]
        .map(|party| fixture.spawn_party("job", party, &fixture.address, "--out out"));
    let regulator = fixture.spawn_party("job", "regulator", &proxy.address, "--out out");
    proxy.wait_until_paused();
    proxy.disconnect();
    regulator.expect_failure("`join --collect 1` gets them");
    others.into_iter().for_each(|party| drop(party.expect_success()));
    assert_eq!(
        list_files(&fixture.workspace.get_path("out")),
        ["bank/receipt.bin", "shop/receipt.bin", "shop/total.csv"]
    );
    assert!(fixture.run_audit("").unwrap().contains("NOT DELIVERED to party `regulator`"));

    drop((fixture.card, fixture.host));
    fixture.card = start_card(&fixture.workspace, "");
    (fixture.host, fixture.address) = start_host(&fixture.workspace, "");
    fixture
        .spawn_party("job", "regulator", &fixture.address, "--out out --collect 2")
        .expect_failure("no such run");
    fixture
        .spawn_party("job", "regulator", &fixture.address, "--out out --collect 1")
        .expect_success();
    assert_eq!(fixture.workspace.read("out/regulator/total.csv"), EXPECTED_TOTAL);
    fixture
        .spawn_party("job", "regulator", &fixture.address, "--out out --collect")
        .expect_failure("an earlier run");
    let audit = fixture.run_audit("--results out/regulator").unwrap();
    assert!(
        audit.contains("delivered to every recipient") && audit.contains("$least = 1"),
        "{audit}"
    );

    fixture.run_audit("--results out/bank --data payments=payments.csv").unwrap();
    fixture.workspace.write("other.csv", "id,amount\n1,40\n2,3\n3,100\n");
    assert!(
        fixture
            .run_audit("--results out/bank --data payments=other.csv")
            .unwrap_err()
            .contains("is not what")
    );
    fixture.workspace.write("out/shop/total.csv", "total\n43\n");
    assert!(fixture.run_audit("--results out/shop").unwrap_err().contains("total.csv: it differs"));
}

#[test]
fn run_count_survives_restart_flash_rollback_and_update() {
    let mut fixture = DeploymentFixture::new(2, "");
    let flash = fixture.workspace.read("card/flash");
    fixture.assert_run_succeeds("job", "first", 1);
    let [shop, bank, regulator] = fixture.spawn_all_parties("job", "--out failed --param least=0");
    for recipient in [shop, regulator] {
        recipient.expect_failure(
            "a division by zero; guard it with NULLIF(divisor, 0) or CASE\nRun 2 is spent",
        );
    }
    bank.expect_success();
    drop(fixture.card);
    fixture.workspace.write("card/flash", &flash);
    fixture.card = start_card(&fixture.workspace, "");
    fixture
        .spawn_all_parties("job", "--out broken")
        .into_iter()
        .for_each(|party| party.expect_failure("its `max_runs`"));

    drop(fixture.card);
    fixture.workspace.run("card flash card --owner-key owner.key").unwrap();
    fixture
        .workspace
        .write("card.toml", fixture.workspace.run("card info card --contract").unwrap());
    let updated = fixture.workspace.read("card/flash");
    fixture.workspace.write("card/flash", &flash);
    fixture.workspace.assert_fails("card serve card", "rolled back");
    fixture.workspace.write("card/flash", updated);
    fixture.card = start_card(&fixture.workspace, "");
    fixture
        .spawn_all_parties("job", "--out broken")
        .into_iter()
        .for_each(|party| party.expect_failure("for this card and firmware"));
    fixture.sign_contract("next", 1);
    fixture.assert_run_succeeds("next", "second", 1);
    assert_eq!(list_files(&fixture.workspace.get_path("broken")), [""; 0]);
    // The log is one chain across the update: three runs, each of four entries.
    assert!(fixture.run_audit("--results first/shop").unwrap().contains("12 entries in one chain"));
}

#[test]
fn jobs_queue_and_unauthenticated_connections_cannot_join_or_starve_them() {
    let fixture = DeploymentFixture::new(9, "");
    fixture.write_contract("next", 1);
    fixture
        .spawn_party("next", "shop", &fixture.address, "--out broken")
        .expect_failure("has not signed");
    ["shop", "bank"].iter().for_each(|party| fixture.sign_as("next", party));
    fixture
        .spawn_party("next", "shop", &fixture.address, "--out broken")
        .expect_failure("does not serve this contract");
    fixture.sign_as("next", "regulator");
    fixture
        .spawn_party("next", "owner", &fixture.address, "--out broken")
        .expect_failure("names no party with this key");
    fixture
        .spawn_party("next", "shop", &fixture.address, "--out broken --wait 1")
        .expect_failure("parties `bank`, `regulator` did not");

    let connect_unauthenticated = |number: usize| {
        let mut stream = TcpStream::connect(&fixture.address).unwrap();
        let payloads: [&[u8]; 4] =
            [b"", b"GET / HTTP/1.1\r\n\r\n", b"\x16\x03\x01\x01", b"S\x00\x01\x03"];
        stream.write_all(payloads[number % 4]).ok();
        stream
    };
    let _unauthenticated_connections: Vec<_> = (0..500).map(connect_unauthenticated).collect();
    let (first, proxy) = fixture.start_paused_run("first");
    let second = fixture.spawn_all_parties("next", "--out second");
    second[0].wait_for_line("queued behind 1 job");
    proxy.resume();
    first.into_iter().chain(second).for_each(|party| drop(party.expect_success()));
    assert_eq!(
        ["first", "second"].map(|output_directory| fixture
            .workspace
            .read(&format!("{output_directory}/shop/total.csv"))),
        [EXPECTED_TOTAL; 2]
    );
}

#[test]
fn host_rejects_unknown_key_and_card_rejects_mismatched_parameters() {
    use strongroom_party::dial::Dial;
    use strongroom_party::session::Talk;
    use strongroom_party::{Contract, Signer, keys};

    let fixture = DeploymentFixture::new(1, "");
    let path = fixture.workspace.get_path("job.toml");
    let read_key = |name| keys::read_private(&fixture.workspace.get_path(name)).unwrap();
    let contract = Contract::load(&path).unwrap();
    let load_shop_signer = || {
        Signer::load(&path, &contract.terms().unwrap(), &contract.parties, read_key("shop.key"))
            .unwrap()
    };
    let revoke = |admission_signer: &Signer, session_signer: &Signer| {
        let timeout = strongroom_host_driver::STALL_LIMIT;
        let dial = Dial {
            address: &fixture.address,
            signer: admission_signer,
            alone: true,
            stall_limit: timeout,
            wait: timeout,
        };
        dial.call(&mut |_| (), |stream| Talk::open(stream, session_signer)?.revoke())
            .unwrap_err()
            .to_string()
    };
    let impostor = Signer { key: read_key("owner.key"), ..load_shop_signer() };
    assert!(revoke(&impostor, &impostor).contains("did not accept this party's key"));
    let mut unserved = load_shop_signer().agreement;
    unserved.terms.name += "2";
    let unserved = Signer::new(read_key("shop.key"), unserved).unwrap();
    assert!(revoke(&load_shop_signer(), &unserved).contains("not signed by every party"));
    assert_eq!(fixture.workspace.read("state/receipts.log"), b"");

    let format_arguments =
        |party| format!("--out broken --param least={}", if party == "bank" { 2 } else { 1 });
    let parties = PARTIES
        .map(|party| fixture.spawn_party("job", party, &fixture.address, &format_arguments(party)));
    parties.into_iter().for_each(|party| party.expect_failure("parameters differ"));
    fixture.assert_run_succeeds("job", "first", 1);

    fixture
        .workspace
        .write("job.toml", [fixture.workspace.read("job.toml"), b"# and more".into()].concat());
    fixture
        .spawn_party("job", "shop", &fixture.address, "--out broken")
        .expect_failure("has changed since it was signed");
}

#[test]
fn tamper_event_aborts_job_and_erases_secrets() {
    let fixture = DeploymentFixture::new(9, "");
    let secret = fixture.workspace.read("card/key-memory")[22..54].to_vec();
    let (parties, _proxy) = fixture.start_paused_run("broken");
    let qemu_process_id = fixture.get_qemu_process_id();
    fixture.workspace.run("card tamper card").unwrap();
    assert!(!Path::new(&format!("/proc/{qemu_process_id}")).exists());
    assert!(!fixture.workspace.read("card/key-memory").windows(32).any(|bytes| bytes == secret));
    parties.into_iter().for_each(|party| party.expect_failure("the card stopped"));
    fixture.card.expect_failure("erased its secrets");
    fixture.workspace.assert_fails("card serve card", "erased its secrets");
}

#[test]
fn openssl_verifies_the_chain_of_a_served_card_on_every_board() {
    let mut fixture = DeploymentFixture::new(9, "");
    let other = TestWorkspace::new(STRONGROOM);
    for (board, run) in list_boards().into_iter().zip(1..) {
        drop(fixture.card);
        fixture.card = start_card(&fixture.workspace, &format!("--board {board}"));
        let connect = |root: &Path| {
            let address = &fixture.address;
            let root = root.display();
            fixture.workspace.run_openssl(&format!(
                "s_client -connect {address} -CAfile {root} -verify_return_error"
            ))
        };
        let output_text = connect(&fixture.workspace.get_path("card/factory.pem")).unwrap();
        for expected in ["TLSv1.3", "Strongroom firmware (emulated)", "Verification: OK"] {
            assert!(output_text.contains(expected), "{output_text}");
        }
        assert!(connect(&other.get_path("card/factory.pem")).unwrap_err().contains("verify error"));
        fixture.assert_run_succeeds("job", board.name(), run);
    }
}

#[test]
fn card_clock_enforces_expiry_and_local_run_has_receipt() {
    let build_job = |expires: &str| {
        let mut job = TestJob::new(format!("name = 'job'\nexpires = {expires}\n{CONTRACT}"));
        job.parameters = vec!["least=1".into()];
        job.with_csv("customers", "id\n1\n").with_csv("payments", "id,amount\n1,42\n")
    };
    assert!(try_run_job(&build_job("2020-01-01"), &[]).get_stderr().contains("has expired"));
    let run_output = run_job(&build_job("2999-01-01T00:00:00+01:00"), &[]);
    let audit = ["audit", "contract.toml", "--results", "out/shop"];
    let audit =
        crate::create_command().args(audit).current_dir(&run_output.directory).output().unwrap();
    assert!(
        audit.status.success() && String::from_utf8_lossy(&audit.stdout).contains("a rehearsal")
    );
}
