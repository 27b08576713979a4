//! `host serve --broker` and `host work`, with a real nats-server on loopback.

mod manual;

use crate::{STRONGROOM, create_command, list_files};
use std::fs;
use std::io::{Read, Write};
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;
use strongroom_tests::sqlite::SqliteOracle;
use strongroom_tests::workspace::{BackgroundProcess, TestWorkspace};
use strongroom_tests::{TextTable, skip_test};

const NATS_SERVER_PATH: &str = "/usr/sbin/nats-server";
const PASSWORD: &str = "open-sesame";

/// The user `hoarder` cannot delete streams, so its jobs stay in the store.
const AUTHENTICATED_CONFIG: &str = r#"
jetstream { store_dir: store }
authorization { users: [
    { user: host, password: "open-sesame" }
    { user: hoarder, password: "open-sesame", permissions: { publish: { deny: "$JS.API.STREAM.DELETE.>" } } }
] }
"#;

const PARTIES: [(&str, &str); 2] = [("shop", "customers"), ("bank", "payments")];

/// The rows are repartitioned after the join, so one worker reads another's output.
const CONTRACT: &str = r#"
name = "spending"
parties = ["shop", "bank"]
expires = 2999-01-01
max_runs = 2
keys = { shop = "shop.pub", bank = "bank.pub" }

[tables.customers]
from = ["shop"]
columns = { id = "int not null", segment = "varchar(12) not null" }
max_rows_per_key = { id = 1 }

[tables.payments]
from = ["bank"]
columns = { customer_id = "int not null", amount = "bigint not null" }
max_rows_per_key = { customer_id = 50 }

[outputs.segments]
to = ["shop"]
release = "rows"
sql = """
SELECT segment, COUNT(*) AS amounts, SUM(times) AS payments, MAX(amount) AS most
FROM (SELECT segment, amount, COUNT(*) AS times FROM customers JOIN payments ON customer_id = id
      GROUP BY segment, amount) AS alike
GROUP BY segment ORDER BY segment"""
"#;

/// A prefix of every segment's name.
const CANARY_TEXT: &str = "PLANTED";

/// The amount of every tenth payment.
const CANARY_AMOUNT: i64 = 0x0123_4567_89ab_cdef;

/// Writes the parties' CSV files, and returns SQLite's result for them.
fn write_data(directory: &Path, customer_count: u32) -> TextTable {
    let mut rng = fastrand::Rng::with_seed(7);
    let mut left = String::from("id,segment\n");
    left.extend((0..customer_count).map(|id| format!("{id},{CANARY_TEXT}{}\n", rng.u8(..7))));
    let mut right = String::from("customer_id,amount\n");
    right.extend((0..2 * customer_count).map(|row| {
        let amount = if row % 10 == 0 { CANARY_AMOUNT } else { rng.i64(0..1 << 40) };
        format!("{},{amount}\n", rng.u32(..customer_count * 3 / 2))
    }));
    let sqlite = SqliteOracle::default();
    sqlite.load_table("customers", "id integer primary key, segment", left.as_bytes(), b',');
    sqlite.load_table("payments", "customer_id int, amount int", right.as_bytes(), b',');
    fs::write(directory.join("customers.csv"), left).unwrap();
    fs::write(directory.join("payments.csv"), right).unwrap();
    sqlite.query(CONTRACT.split(r#"""""#).nth(1).unwrap())
}

/// The arguments of `join`, for each party.
fn format_join_commands(host: &str, output_directory: &str) -> [String; 2] {
    PARTIES.map(|(party, table)| {
        format!(
            "join job.toml --key {party}.key --host {host} --data {table}={table}.csv --out {output_directory}"
        )
    })
}

fn is_nats_installed() -> bool {
    let is_installed = Path::new(NATS_SERVER_PATH).exists();
    if !is_installed {
        skip_test("nats-server is not installed; `scripts/setup --tests` installs it");
    }
    is_installed
}

pub struct NatsServer {
    pub address: String,
    server: Option<BackgroundProcess>,
}

impl NatsServer {
    /// No other test listens on this address, so the port stays free while the server is down.
    pub fn start_on_free_port(workspace: &TestWorkspace, config: &str) -> Option<NatsServer> {
        is_nats_installed().then(|| NatsServer::start_at("127.0.0.42:-1", workspace, config))
    }

    fn start_at(address: &str, workspace: &TestWorkspace, config: &str) -> NatsServer {
        let (host, port) = address.split_once(':').unwrap();
        workspace.write("nats.conf", format!("host: {host:?}\nport: {port}\n{config}\n"));
        let mut command = Command::new(NATS_SERVER_PATH);
        command.args(["--config", "nats.conf"]).current_dir(workspace.get_path(""));
        let server = BackgroundProcess::new(command, workspace.get_path("nats.log"));
        server.wait_for_line("Server is ready");
        NatsServer { address: server.wait_for_line("client connections on "), server: Some(server) }
    }
}

fn spawn_host(workspace: &TestWorkspace, arguments: &str, login: [&str; 2]) -> BackgroundProcess {
    let mut command = create_command();
    command.arg("host").args(arguments.split_whitespace());
    spawn_with_login(workspace, command, login)
}

/// An empty `user` or `password` leaves its environment variable unset.
fn spawn_with_login(
    workspace: &TestWorkspace,
    mut command: Command,
    [user, password]: [&str; 2],
) -> BackgroundProcess {
    command.current_dir(workspace.get_path(""));
    let login = [("STRONGROOM_BROKER_USER", user), ("STRONGROOM_BROKER_PASSWORD", password)];
    command.envs(login.into_iter().filter(|(_, value)| !value.is_empty()));
    BackgroundProcess::new(
        command,
        tempfile::NamedTempFile::new_in(workspace.get_path("")).unwrap().keep().unwrap().1,
    )
}

/// A signed contract for the cards `card`, `one` and `two`, and a broker.
struct BrokerFixture {
    nats: NatsServer,
    user: &'static str,
    expected: TextTable,
    workspace: TestWorkspace,
}

impl BrokerFixture {
    fn new(user: &'static str, customer_count: u32) -> Option<BrokerFixture> {
        let workspace = TestWorkspace::new(STRONGROOM);
        let nats = NatsServer::start_on_free_port(&workspace, AUTHENTICATED_CONFIG)?;
        let fixture = BrokerFixture {
            nats,
            user,
            expected: write_data(&workspace.get_path(""), customer_count),
            workspace,
        };
        let workspace = &fixture.workspace;
        workspace.run("card flash card --owner-key owner.key").unwrap();
        let card = workspace.run("card info card --contract").unwrap();
        let workers = ["one", "two"].map(|name| fixture.create_card(name, "factory"));
        workspace.write("job.toml", format!("{CONTRACT}{card}workers = {workers:?}\n"));
        PARTIES
            .iter()
            .for_each(|(party, _)| _ = workspace.run(&format!("keygen {party}")).unwrap());
        for (party, _) in PARTIES {
            workspace.run(&format!("contract sign job.toml --key {party}.key")).unwrap();
        }
        Some(fixture)
    }

    /// Creates and flashes the card `name`. Returns its device key.
    fn create_card(&self, name: &str, factory: &str) -> String {
        let run = |arguments: &str| self.workspace.run(&arguments.replace("CARD", name)).unwrap();
        run(&format!("card init CARD --factory-key {factory}.key --owner owner.pub"));
        run("card flash CARD --owner-key owner.key");
        run("card info CARD --contract").split_once("device_key = \"").unwrap().1[..64].into()
    }

    fn start_card(&self, card: &str) -> BackgroundProcess {
        let card = self.workspace.spawn(&format!("card serve {card}"));
        card.wait_for_line("listening on");
        card
    }

    fn spawn_host_command(
        &self,
        command: &str,
        card: &str,
        extra_arguments: &str,
    ) -> BackgroundProcess {
        let card_options = format!("--card {card}.sock --state {card}.state");
        let login = [self.user, PASSWORD];
        spawn_host(
            &self.workspace,
            &format!("{command} {card_options} --broker {} {extra_arguments}", self.nats.address),
            login,
        )
    }

    fn start_coordinator(&self, card: &str, extra_arguments: &str) -> BackgroundProcess {
        self.spawn_host_command("serve --contracts . --listen 127.0.0.1:0", card, extra_arguments)
    }

    fn start_worker(&self, card: &str) -> BackgroundProcess {
        let worker = self.spawn_host_command("work", card, "");
        worker.wait_for_line("is waiting for jobs");
        worker
    }

    fn spawn_parties(
        &self,
        host: &BackgroundProcess,
        output_directory: &str,
    ) -> [BackgroundProcess; 2] {
        format_join_commands(&host.wait_for_line("listening on "), output_directory)
            .map(|join| self.workspace.spawn(&join))
    }

    #[track_caller]
    fn assert_run_succeeds(&self, host: &BackgroundProcess, run: u32) {
        for party in self.spawn_parties(host, &format!("run{run}")) {
            assert!(party.expect_success().contains(&format!("Run {run} of")));
        }
        assert_eq!(
            TextTable::read(self.workspace.get_path(&format!("run{run}/shop/segments.csv"))),
            self.expected
        );
    }

    /// Reads the broker's message store files.
    fn read_stored_blocks(&self) -> Vec<Vec<u8>> {
        let blocks = list_files(&self.workspace.get_path("store"))
            .into_iter()
            .filter(|file| file.ends_with(".blk"));
        blocks.map(|file| self.workspace.read(&format!("store/{file}"))).collect()
    }
}

#[test]
fn three_cards_execute_job_and_share_run_limit() {
    let Some(fixture) = BrokerFixture::new("host", 30_000) else { return };
    let _cards = ["card", "one", "two"].map(|card| fixture.start_card(card));
    let host = fixture.start_coordinator("card", "");
    let [one, two] = ["one", "two"].map(|card| fixture.start_worker(card));
    fixture.assert_run_succeeds(&host, 1);
    host.wait_for_line("deleted from the broker");
    assert_eq!(fixture.read_stored_blocks().len(), 0);
    for (worker, card) in [(&one, "one"), (&two, "two")] {
        worker.wait_for_line(": joined");
        worker.wait_for_line(": ended");
        assert_eq!(list_files(&fixture.workspace.get_path(&format!("{card}.state"))), [""; 0]);
    }
    host.wait_for_line(" did stage 2, part ");
    fixture.assert_run_succeeds(&host, 2);
    assert!([&host, &one, &two].iter().all(|host| !host.read_log().contains(PASSWORD)));

    // `max_runs` is reached. A worker's card has its own run counter, but cannot coordinate.
    fixture
        .spawn_parties(&host, "third")
        .into_iter()
        .next()
        .unwrap()
        .expect_failure("has had its `max_runs`");
    drop(one);
    let worker_as_coordinator = fixture.start_coordinator("one", "");
    fixture
        .spawn_parties(&worker_as_coordinator, "third")
        .into_iter()
        .next()
        .unwrap()
        .expect_failure("wrong card");
    assert_eq!(list_files(&fixture.workspace.get_path("third")), [""; 0]);
}

#[test]
fn missing_broker_consumes_no_run_and_workers_are_optional() {
    let Some(mut fixture) = BrokerFixture::new("host", 2_000) else { return };
    fixture.create_card("stranger", "factory");
    fixture.create_card("foreigner", "owner");
    let _cards = ["card", "stranger", "foreigner"].map(|card| fixture.start_card(card));
    let assert_rejected =
        |fixture: &BrokerFixture, host: BackgroundProcess, expected_message: &str| {
            fixture
                .spawn_parties(&host, "refused")
                .into_iter()
                .for_each(|party| party.expect_failure("further cards"));
            assert!(host.wait_for_line(expected_message).ends_with("no run is spent"));
        };
    let serve = "host serve --card card.sock --state card.state --contracts . --listen 127.0.0.1:0";
    assert_rejected(&fixture, fixture.workspace.spawn(serve), "needs --broker");

    let address = fixture.nats.address.clone();
    drop(fixture.nats.server.take());
    let host = fixture.start_coordinator("card", "--stall-limit 2");
    let unlisted_worker = fixture.start_worker("stranger");
    for host in [&host, &unlisted_worker] {
        assert!(
            host.wait_for_line(&format!("waiting for the broker at {address}")).contains("refused")
        );
    }
    assert_rejected(&fixture, host, "it cannot be reached");

    fixture.nats = NatsServer::start_at(&address, &fixture.workspace, AUTHENTICATED_CONFIG);
    unlisted_worker.wait_for_line("connected to the broker");
    let host = fixture.start_coordinator("card", "--stall-limit 18");
    let other_factory_worker = fixture.start_worker("foreigner");
    fixture.assert_run_succeeds(&host, 1);
    host.wait_for_line("0 of the contract's 2 workers have joined");
    unlisted_worker.wait_for_line("the contract does not name this card");
    other_factory_worker.wait_for_line("both cards need the same factory");
    assert!(
        !(unlisted_worker.read_log() + &other_factory_worker.read_log()).contains("took")
            && !host.read_log().contains("redelivered")
    );
}

#[test]
fn tasks_are_redelivered_after_worker_disk_failure() {
    let Some(fixture) = BrokerFixture::new("host", 2_000) else { return };
    let _cards = ["card", "one"].map(|card| fixture.start_card(card));
    let host = fixture.start_coordinator("card", "--stall-limit 24");
    // The 16 KB file size limit admits the worker's log but no stream.
    let work = format!("work --card one.sock --broker {}", fixture.nats.address);
    let script = format!("trap '' XFSZ; ulimit -f 32; exec \"$0\" host {work}");
    let mut shell = Command::new("sh");
    shell.args(["-c", &script, STRONGROOM]);
    let worker = spawn_with_login(&fixture.workspace, shell, [fixture.user, PASSWORD]);
    worker.wait_for_line("is waiting for jobs");
    fixture.assert_run_succeeds(&host, 1);
    assert!(host.wait_for_line(" failed at stage 1").contains("File too large"));
    assert!(host.read_log().contains("redelivered") && !host.read_log().contains(" did "));
    assert!(worker.read_log().matches("took").count() <= 3, "{}", worker.read_log());
}

#[test]
fn broker_store_contains_no_plaintext() {
    let Some(fixture) = BrokerFixture::new("hoarder", 30_000) else { return };
    let _cards = ["card", "one", "two"].map(|card| fixture.start_card(card));
    let host = fixture.start_coordinator("card", "");
    let _workers = ["one", "two"].map(|card| fixture.start_worker(card));
    fixture.assert_run_succeeds(&host, 1);
    host.wait_for_line(" did stage ");
    let stored = fixture.read_stored_blocks().concat();
    let expected = fixture.expected.to_lines().concat();
    let contains = |bytes: &[u8]| stored.windows(bytes.len()).any(|window| window == bytes);
    // Positive control: the store is large enough to hold every row, and plaintext is found.
    assert!(stored.len() > 30_000 * (12 + 2 * 12) && contains(b"strongroom1."));
    let digits = CANARY_AMOUNT.to_string();
    assert!(expected.contains(CANARY_TEXT) && expected.contains(&digits));
    let big = CANARY_AMOUNT.to_be_bytes();
    let little = CANARY_AMOUNT.to_le_bytes();
    for secret in
        [CANARY_TEXT.as_bytes(), digits.as_bytes(), &big, &little, b"spending", b"segment"]
    {
        assert!(!contains(secret), "{secret:?}");
    }
}

#[test]
fn invalid_broker_address_login_or_config_is_reported() {
    let workspace = TestWorkspace::new(STRONGROOM);
    let spawn_worker = |address: &str, login| {
        spawn_host(&workspace, &format!("work --card card.sock --broker {address}"), login)
    };
    let assert_fails = |address: &str, login, expected_message: &str| {
        let worker = spawn_worker(address, login);
        worker.wait_for_line(expected_message);
        assert!(!worker.read_log().contains("sesame"), "{}", worker.read_log());
        worker.expect_failure(expected_message);
    };
    let Some(nats) = NatsServer::start_on_free_port(&workspace, AUTHENTICATED_CONFIG) else {
        return;
    };
    let address = &nats.address;
    let no_login = ["", ""];
    let valid_login = ["host", PASSWORD];
    for invalid_address in
        ["http://ADDRESS", "ws://ADDRESS", "nats://", "ADDRESS:sesame", "ADDRESS/?sesame"]
    {
        assert_fails(
            &invalid_address.replace("ADDRESS", address),
            no_login,
            "must be nats://HOST[:PORT]",
        );
    }
    assert_fails(&format!("nats://host:{PASSWORD}@{address}"), no_login, "must hold no login");
    assert_fails(address, ["", PASSWORD], "set both");
    assert_fails(address, ["host", "shut-sesame"], "refused the login");
    assert_fails(address, no_login, "refused the login");
    assert_fails(&format!("tls://{address}"), valid_login, "TLS");
    let first = spawn_worker(address, valid_login);
    first.wait_for_line("is waiting for jobs");
    assert_fails(address, valid_login, "another host uses it");
    drop((first, nats));

    let small = "jetstream { store_dir: store }\nmax_payload: 64KB";
    for (config, expected_message) in
        [("", "has no JetStream"), (small, "max_payload is too small")]
    {
        assert_fails(
            &NatsServer::start_on_free_port(&workspace, config).unwrap().address,
            no_login,
            expected_message,
        );
    }
}

#[test]
fn host_disconnects_on_oversized_broker_message() {
    let workspace = TestWorkspace::new(STRONGROOM);
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let worker =
        spawn_host(&workspace, &format!("work --card card.sock --broker {address}"), ["", ""]);
    let mut stream = listener.accept().unwrap().0;
    stream.write_all(b"INFO {\"jetstream\":true,\"max_payload\":1048576}\r\nPONG\r\n").unwrap();
    worker.wait_for_line("is waiting for jobs");
    stream.write_all(b"MSG call 1 1000000000\r\n").unwrap();
    stream.write_all(&vec![0; 5 << 20]).ok();
    worker.wait_for_line("the broker sent a message of over");
    stream.read_to_end(&mut Vec::new()).ok();
}
