//! Images, cards and parties for the tests.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::{fs, thread};

use strongroom_cross::CardImage;
use strongroom_host_driver::{Error, Link, LinkStats, Options, Party, link, relay};
use strongroom_probe::{TestCommand, record};
use strongroom_protocol::link::BODY_BYTES;
use strongroom_qemu::{Board, CardStorage, Enclosure, EnclosureConfig, Qemu};

pub const DEVICE_SECRET: [u8; 32] = *b"the secret in this card's memory";

pub static BOOT: LazyLock<Vec<u8>> = LazyLock::new(|| fs::read(build_image("boot")).unwrap());
pub static PROBE: LazyLock<Vec<u8>> = LazyLock::new(|| fs::read(build_image("probe")).unwrap());
static STORAGE: LazyLock<CardStorage> = LazyLock::new(|| make_storage(&PROBE));
pub static BOARDS: LazyLock<Vec<Board>> =
    LazyLock::new(|| Qemu::default().get_test_boards().unwrap_or_else(|error| panic!("{error}")));

pub fn build_image(name: &str) -> PathBuf {
    let target_dir = Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("card");
    CardImage::build(name, &target_dir).unwrap_or_else(|error| panic!("{error}")).path
}

/// Returns an ephemeral card's flash and key memory.
pub fn make_storage(firmware: &[u8]) -> CardStorage {
    CardStorage::new_ephemeral(firmware, &DEVICE_SECRET).unwrap().0
}

pub fn make_config(board: Board) -> EnclosureConfig<'static> {
    EnclosureConfig { board, ..EnclosureConfig::new(&BOOT, &STORAGE) }
}

pub fn start_card(config: &EnclosureConfig) -> (Enclosure, Box<dyn Link>) {
    let (card, endpoint) = Enclosure::start(config).unwrap_or_else(|error| panic!("{error}"));
    (card, link::open(endpoint.uart, endpoint.window).unwrap())
}

/// Runs `test` over each board's link and the in-process one, telling it if the link is slow.
pub fn on_every_link(test: impl Fn(&dyn Link, bool)) {
    for &board in &*BOARDS {
        println!("on {board}");
        let (card, link) = start_card(&make_config(board));
        test(&*link, board == Board::Ref405ep);
        assert!(card.failure().is_none());
    }
    println!("in process");
    let (link, mut host) = link::create_in_process_link();
    let card = thread::spawn(move || {
        // More jobs than any test runs. Once the link is gone, each fails at once.
        (0..20).for_each(|_| strongroom_probe::serve(&mut host, |_, _, _| unreachable!()));
    });
    test(&link, false);
    drop(link);
    card.join().unwrap();
}

/// Records that all differ, of lengths from the shortest to the longest.
pub fn make_records(count: u32) -> Vec<Vec<u8>> {
    let lengths = [BODY_BYTES - 5, 0, 1, 8209, 4098, 35];
    let payload = |number: usize| -> Vec<u8> {
        (0..lengths[number % 6])
            .map(|index| (index * 7 + index / 251 + number * 13) as u8)
            .collect()
    };
    (0..count as usize).map(|number| record(&payload(number))).collect()
}

/// Returns the bytes that a job's only party sends.
pub fn encode_script(command: TestCommand, records: &[Vec<u8>]) -> Vec<u8> {
    [command.to_record(), records.concat()].concat()
}

/// Sends `bytes`, shuts down the write side, and returns all bytes received.
pub fn send_and_receive(mut stream: &UnixStream, bytes: &[u8]) -> Vec<u8> {
    thread::scope(|scope| {
        // An error here means that the relay disconnected, which the relay's own result reports.
        scope
            .spawn(move || stream.write_all(bytes).and_then(|()| stream.shutdown(Shutdown::Write)));
        let mut received = Vec::new();
        stream.read_to_end(&mut received).ok();
        received
    })
}

/// Serves one job, while `party` acts as its only party.
pub fn run_job_with<T: Send>(
    link: &dyn Link,
    options: Options,
    party: impl FnOnce(&UnixStream) -> T + Send,
) -> (Result<LinkStats, Error>, T) {
    let (party_socket, host_socket) = UnixStream::pair().unwrap();
    thread::scope(|scope| {
        let party = scope.spawn(|| party(&party_socket));
        let outcome = relay(link, &[Party::new(host_socket)], options);
        (outcome, party.join().unwrap())
    })
}

/// Serves one job whose only party sends `bytes`.
pub fn run_job(link: &dyn Link, bytes: &[u8]) -> (Result<LinkStats, Error>, Vec<u8>) {
    run_job_with(link, Options::default(), |stream| send_and_receive(stream, bytes))
}
