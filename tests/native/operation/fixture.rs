//! Two parties with their files in one directory, and a host that can cut their connections.

use std::fs;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::thread;
use std::time::Duration;
use strongroom_host_driver::{Activity, Archive, Options, Party, exchange, relay};
use strongroom_sdk::contract::{SignOutcome, sign_contract};
use strongroom_sdk::keys::{KeyAlgorithm, generate_key_pair};
use strongroom_sdk::local_job::join_thread;
use strongroom_sdk::{
    Error, HostOptions, InputOptions, JoinOptions, JoinOutcome, OutputOptions, PartyClient,
    TableLocation,
};
use strongroom_tests::card::NativeCard;
use strongroom_tests::job::CARD_MEMORY;
use strongroom_wire::admission::{self, AdmissionRequest, Notice};
use strongroom_wire::relay_frame::MAX_RELAY_FRAME_BYTES;
use tempfile::TempDir;

pub const PARTIES: [&str; 2] = ["a", "b"];

pub const COUNT_OUTPUT: &str =
    "outputs.n = { to = ['a', 'b'], release = 'rows', sql = 'SELECT COUNT(*) AS n FROM t' }\n";

pub type JoinResults = [Result<JoinOutcome, Error>; 2];

/// Closes connections in place of forwarding one record of party `party_index`.
#[derive(Clone, Copy, Debug)]
pub struct ConnectionCut {
    pub party_index: usize,
    pub is_to_party: bool,
    pub record_index: usize,
    /// Whether the other party's connection closes too, as when the host is killed.
    pub closes_all: bool,
}

pub struct OperationFixture {
    directory: TempDir,
    pub card: Option<NativeCard>,
}

impl OperationFixture {
    pub fn new(card: Option<NativeCard>) -> OperationFixture {
        let fixture = OperationFixture { directory: TempDir::new().unwrap(), card };
        for party in PARTIES {
            generate_key_pair(&fixture.get_path(party), KeyAlgorithm::Ed25519).unwrap();
        }
        fs::write(fixture.get_path("t.csv"), "id\n1\n2\n3\n").unwrap();
        fixture
    }

    pub fn get_path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// Writes `job.toml` for the fixture's card, with `outputs` and any other top-level keys.
    pub fn write_contract(&self, outputs: &str) {
        let card = self.card.as_ref().map_or("'none'".into(), |card| {
            let card = card.identity.attestation();
            let [factory, device, firmware] =
                [card.factory_key, card.device_key, card.firmware].map(hex::encode);
            format!(
                "{{ factory_key = '{factory}', device_key = '{device}', firmware = '{firmware}', \
                 firmware_version = {} }}",
                card.firmware_version
            )
        });
        let text = format!(
            "name = 'job'\nparties = ['a', 'b']\nexpires = 2999-01-01\ncard = {card}\n\
             keys = {{ a = 'a.pub', b = 'b.pub' }}\n\
             tables.t = {{ from = ['a', 'b'], columns.id = 'int' }}\n{outputs}"
        );
        fs::write(self.get_path("job.toml"), text).unwrap();
    }

    pub fn sign_as(&self, party: &str) -> SignOutcome {
        sign_contract(&self.get_path("job.toml"), &self.get_path(&format!("{party}.key"))).unwrap()
    }

    pub fn write_and_sign(&self, outputs: &str) -> SignOutcome {
        self.write_contract(outputs);
        self.sign_as("a");
        self.sign_as("b")
    }

    /// Joins as both parties, while `run_host` executes.
    pub fn join_all(
        &self,
        address: &str,
        output_directory: &str,
        run_host: impl FnOnce(),
    ) -> JoinResults {
        let options = &JoinOptions {
            inputs: InputOptions {
                tables: vec![TableLocation::new("t", self.get_path("t.csv"))],
                ..InputOptions::default()
            },
            outputs: OutputOptions::new(self.get_path(output_directory)),
            peer_timeout: Duration::from_secs(60),
        };
        let clients = PARTIES.map(|party| {
            let key_path = self.get_path(&format!("{party}.key"));
            let host = HostOptions::new(address);
            PartyClient::load(&self.get_path("job.toml"), &key_path, host).unwrap()
        });
        thread::scope(|scope| {
            let threads = clients.map(|client| scope.spawn(move || client.join(options, &|_| ())));
            run_host();
            threads.map(join_thread)
        })
    }

    /// Serves one job to both parties, with the card's log in `state/receipts.log`.
    pub fn run_job(&mut self, output_directory: &str, cut: Option<ConnectionCut>) -> JoinResults {
        let listener = &TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let archive = &Archive::open(&self.get_path("state")).unwrap();
        let mut card = self.card.take();
        let results = self.join_all(&address, output_directory, || {
            let connections = &admit_parties(listener);
            let socket_pairs = [(); 2].map(|()| UnixStream::pair().unwrap());
            thread::scope(|scope| {
                let mut parties = Vec::new();
                for (party_index, (proxy_end, host_end)) in socket_pairs.into_iter().enumerate() {
                    parties.push(Party::new(host_end));
                    scope.spawn(move || run_proxy(connections, party_index, &proxy_end, cut));
                }
                // The tests assert on the parties' results, so the relay's is ignored.
                let options = Options { archive: Some(archive), ..Options::default() };
                match &mut card {
                    Some(card) => {
                        drop(card.serve(CARD_MEMORY, |card| relay(card.link, &parties, options)));
                    }
                    None => _ = exchange(&parties, &Activity::default(), None),
                }
            });
        });
        self.card = card;
        results
    }
}

fn read_record(mut stream: impl Read) -> Option<Vec<u8>> {
    let mut record = vec![0; MAX_RELAY_FRAME_BYTES];
    let length = admission::read_record(&mut record, |bytes| stream.read_exact(bytes)).ok()?;
    Some(record[..length].into())
}

/// Returns the parties' connections, in order. Like a host that predates storage estimates, it
/// closes a connection whose request has one.
fn admit_parties(listener: &TcpListener) -> Vec<TcpStream> {
    let mut connections = [None, None];
    while connections.iter().any(Option::is_none) {
        let (mut stream, _) = listener.accept().unwrap();
        stream.set_nodelay(true).unwrap();
        let record = read_record(&stream).unwrap();
        if let Some(request) = admission::decode_record::<AdmissionRequest>(&record) {
            stream.write_all(&admission::encode_record(&Notice::Challenge([0; 32]))).unwrap();
            read_record(&stream).unwrap();
            connections[usize::from(request.party)] = Some(stream);
        }
    }
    connections.into_iter().flatten().collect()
}

/// Forwards records between one of `connections` and `host`, until both directions have ended.
fn run_proxy(
    connections: &[TcpStream],
    party_index: usize,
    host: &UnixStream,
    cut: Option<ConnectionCut>,
) {
    let party = &connections[party_index];
    let forward = |from: &mut dyn Read, to: &mut dyn Write, is_to_party: bool| {
        for record_index in 0.. {
            let Some(record) = read_record(&mut *from) else { return };
            if let Some(cut) = cut
                && (cut.party_index, cut.is_to_party) == (party_index, is_to_party)
                && cut.record_index == record_index
            {
                let closed = if cut.closes_all { connections } else { std::slice::from_ref(party) };
                closed.iter().for_each(|connection| _ = connection.shutdown(Shutdown::Both));
                host.shutdown(Shutdown::Both).ok();
                return;
            }
            // A write error is ignored, because the opposite direction may still carry data.
            to.write_all(&record).ok();
        }
    };
    thread::scope(|scope| {
        scope.spawn(|| {
            forward(&mut { host }, &mut { party }, true);
            party.shutdown(Shutdown::Write).ok();
        });
        forward(&mut { party }, &mut { host }, false);
        host.shutdown(Shutdown::Write).ok();
    });
}
