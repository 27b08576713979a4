//! Inspects memory and registers through QEMU's monitor after boot, after a job and after a halt.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};

use strongroom_crypto::identity::{Identity, measure};
use strongroom_crypto::keys;
use strongroom_host_driver::{Link, Options};
use strongroom_probe::{BoardCommand, Termination, TestCommand, record};
use strongroom_protocol::wire::enclosure::RAM_BYTES;
use strongroom_qemu::{Board, Enclosure, EnclosureConfig, EnclosureError, HaltReason};
use tempfile::TempDir;

use crate::fixtures::{
    BOARDS, DEVICE_SECRET, PROBE, make_config, run_job, run_job_with, send_and_receive, start_card,
};

const SECRET: [u8; 32] = *b"@#$%@#$%@#$%@#$%@#$%@#$%@#$%@#$%";

struct Monitor {
    stream: BufReader<UnixStream>,
    directory: TempDir,
}

fn start_with_monitor(board: Board) -> (Enclosure, Box<dyn Link>, Monitor) {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("monitor");
    let listener = UnixListener::bind(&path).unwrap();
    let address = format!("unix:{}", path.display()).replace(',', ",,");
    let (card, link) = start_card(&EnclosureConfig {
        qemu_arguments: vec!["-qmp".into(), address.into()],
        ..make_config(board)
    });
    let mut monitor = Monitor { stream: BufReader::new(listener.accept().unwrap().0), directory };
    monitor.execute("qmp_capabilities", "");
    (card, link, monitor)
}

impl Monitor {
    fn execute(&mut self, command: &str, arguments: &str) -> String {
        let request = format!(r#"{{"execute": "{command}", "arguments": {{{arguments}}}}}"#);
        self.stream.get_ref().write_all(request.as_bytes()).unwrap();
        let mut lines = (&mut self.stream).lines().map(Result::unwrap);
        let reply = lines.find(|line| line.contains(r#""return""#) || line.contains(r#""error""#));
        reply.filter(|reply| reply.contains(r#""return""#)).expect("the command succeeds")
    }

    fn dump_memory(&mut self) -> Vec<u8> {
        let path = self.directory.path().join("memory");
        self.execute(
            "pmemsave",
            &format!(r#""val": 0, "size": {RAM_BYTES}, "filename": {path:?}"#),
        );
        fs::read(path).unwrap()
    }

    fn memory_contains(&mut self, bytes: &[u8]) -> bool {
        memchr::memmem::find(&self.dump_memory(), bytes).is_some()
    }

    /// Whether memory or a register holds any word of the secret.
    fn contains_secret(&mut self) -> bool {
        let registers =
            self.execute("human-monitor-command", r#""command-line": "info registers""#);
        assert!(registers.contains("GPR28"));
        registers.contains("40232425") || self.memory_contains(&SECRET[..4])
    }
}

fn encode_canary_command(termination: Termination) -> Vec<u8> {
    TestCommand::Board(BoardCommand::WriteCanary { secret: SECRET, termination }).to_record()
}

/// Writes the canary, checks that no key or canary remains after the halt, and returns the halt
/// reason.
fn run_until_halt(termination: Termination, board: Board) -> HaltReason<String> {
    let (card, link, mut monitor) = start_with_monitor(board);
    let (outcome, _) = run_job(&*link, &encode_canary_command(termination));
    // A leak is found only once its job is over.
    assert!(outcome.is_err() || matches!(termination, Termination::Leak));
    let failure = (0..3).find_map(|_| card.next_event().err());
    assert!(!monitor.contains_secret(), "on {board}");
    assert!(!monitor.memory_contains(&derive_firmware_key()), "on {board}");
    match failure {
        Some(EnclosureError::Halted(halt_reason)) => halt_reason,
        other => panic!("{other:?} on {board}"),
    }
}

fn derive_firmware_key() -> Vec<u8> {
    Identity::derive(&DEVICE_SECRET, &measure(&PROBE)).to_bytes()[1..33].into()
}

#[test]
fn boot_leaves_the_firmwares_key_and_not_the_device_secret() {
    for &board in &*BOARDS {
        let (_card, link, mut monitor) = start_with_monitor(board);
        link.receive(&mut [0; _]).unwrap();
        assert!(monitor.memory_contains(&derive_firmware_key()));
        assert!(!monitor.memory_contains(&DEVICE_SECRET[..8]));
        assert!(
            !monitor.memory_contains(&keys::derive(&DEVICE_SECRET, "strongroom device key")[..8])
        );
    }
}

#[test]
fn job_data_is_wiped_before_next_job() {
    for &board in &*BOARDS {
        let (_card, link, mut monitor) = start_with_monitor(board);
        let (outcome, was_present) = run_job_with(&*link, Options::default(), |mut stream| {
            stream.write_all(&encode_canary_command(Termination::Finish)).unwrap();
            stream.read_exact(&mut [0]).unwrap();
            let was_present = monitor.contains_secret();
            send_and_receive(stream, &record(&[]));
            was_present
        });
        outcome.unwrap();
        assert!(was_present);
        link.receive(&mut [0; _]).unwrap();
        assert!(!monitor.contains_secret());
    }
}

#[test]
fn panic_wipes_card_and_reports_only_its_location() {
    for &board in &*BOARDS {
        let halt_reason = run_until_halt(Termination::Panic, board);
        let HaltReason::Panic { file, line } = halt_reason else { panic!("{halt_reason:?}") };
        assert_eq!(file, "firmware/board/probe/src/main.rs");
        let source = include_str!("../../../firmware/board/probe/src/main.rs");
        assert!(source.lines().nth(line as usize - 1).unwrap().contains("Termination::Panic =>"));
    }
}

#[test]
fn a_cpu_exception_wipes_the_card_and_reports_its_address() {
    for &board in &*BOARDS {
        let halt_reason = run_until_halt(Termination::Trap, board);
        let HaltReason::Exception { vector: 0x700, address } = halt_reason else {
            panic!("{halt_reason:?}")
        };
        let offset = address as usize - strongroom_protocol::wire::enclosure::FIRMWARE_ADDRESS;
        assert_eq!(PROBE[offset..][..4], [0x7F, 0xE0, 0x00, 0x08], "the instruction is `trap`");
    }
}

#[test]
fn a_stack_overflow_wipes_the_card() {
    for &board in &*BOARDS {
        let halt_reason = run_until_halt(Termination::OverflowStack, board);
        assert!(matches!(halt_reason, HaltReason::StackOverflow { .. }), "{halt_reason:?}");
    }
}

#[test]
fn an_exhausted_heap_or_a_leak_wipes_the_card() {
    for &board in &*BOARDS {
        assert_eq!(run_until_halt(Termination::ExhaustHeap, board), HaltReason::OutOfMemory);
        assert_eq!(run_until_halt(Termination::Leak, board), HaltReason::Leak);
    }
}
