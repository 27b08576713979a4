//! Starting and stopping a card, and the enclosure's services and events.

use std::os::unix::fs::symlink;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{fs, thread};

use rustix::process::{Pid, Signal};
use strongroom_crypto::identity::{derive_device_public_key, measure};
use strongroom_host_driver::{Options, relay};
use strongroom_probe::{BoardCommand, TestCommand};
use strongroom_qemu::{Board, Enclosure, EnclosureConfig, EnclosureError, Qemu};

use crate::fixtures::{
    BOARDS, DEVICE_SECRET, PROBE, build_image, make_config, run_job, start_card,
};

/// The fields of `/proc/PID/stat` from the process's state on, while it exists.
fn read_process_status(process: u32) -> Option<Vec<String>> {
    let stat = fs::read_to_string(format!("/proc/{process}/stat")).ok()?;
    Some(stat.rsplit_once(") ")?.1.split(' ').map(String::from).collect())
}

fn get_start_error(config: &EnclosureConfig) -> EnclosureError {
    Enclosure::start(config).err().expect("the card does not start")
}

#[test]
fn the_firmware_gets_its_identity_fresh_entropy_and_most_of_the_memory() {
    for &board in &*BOARDS {
        let (_card, link) = start_card(&make_config(board));
        let [first, second] = [(); 2].map(|()| {
            run_job(&*link, &TestCommand::Board(BoardCommand::GetIdentity).to_record()).1
        });
        assert_eq!(first[..32], derive_device_public_key(&DEVICE_SECRET));
        assert_eq!(first[32..64], measure(&PROBE));
        assert_ne!(first[64..96], second[64..96]);
        assert!(u32::from_be_bytes(first[96..].try_into().unwrap()) > 60 << 20);
    }
}

#[test]
fn each_job_reports_its_own_peak_and_its_instructions_without_the_sleep() {
    for &board in &*BOARDS {
        let (card, link) =
            start_card(&EnclosureConfig { count_instructions: true, ..make_config(board) });
        let cost = |bytes, probes| {
            run_job(&*link, &TestCommand::Board(BoardCommand::Probe { bytes, probes }).to_record())
                .0
                .unwrap();
            let stats = card.wait_for_job_stats().unwrap();
            (stats.peak_bytes, stats.instructions.unwrap())
        };
        let (large, _) = cost(40 << 20, 0);
        thread::sleep(Duration::from_millis(300));
        let (small, idle) = cost(1 << 10, 0);
        let (_, busy) = cost(1 << 10, 10_000_000);
        assert!(small < 2 << 20 && (large - small).abs_diff(40 << 20) < 4096, "{small} {large}");
        assert!(idle < 3_000_000, "{idle} on {board}");
        assert!((5..15).contains(&((busy - idle) / 10_000_000)), "{busy} on {board}");
    }
}

#[test]
fn idle_card_uses_negligible_cpu_time() {
    for &board in &*BOARDS {
        for count_instructions in [false, true] {
            let (card, link) =
                start_card(&EnclosureConfig { count_instructions, ..make_config(board) });
            link.receive(&mut [0; _]).unwrap();
            let hundredths_used = || -> u64 {
                let times = &read_process_status(card.process_id()).unwrap()[11..13];
                times.iter().map(|time| time.parse::<u64>().unwrap()).sum()
            };
            let before = hundredths_used();
            thread::sleep(Duration::from_secs(1));
            assert!(hundredths_used() - before <= 3, "on {board}");
        }
    }
}

#[test]
fn qemu_exit_closes_link_and_sets_failure() {
    for &board in &*BOARDS {
        let (card, link) = start_card(&make_config(board));
        let qemu = Pid::from_raw(card.process_id() as i32).unwrap();
        rustix::process::kill_process(qemu, Signal::KILL).unwrap();
        let outcome = relay(&*link, &[], Options::default());
        assert!(matches!(outcome, Err(strongroom_host_driver::Error::Link(_))), "{outcome:?}");
        assert!(matches!(card.failure(), Some(EnclosureError::QemuStopped { .. })));
    }
}

#[test]
fn a_card_outlives_the_thread_that_started_it_but_not_its_enclosure() {
    let (card, link) = thread::spawn(|| start_card(&make_config(Board::Bamboo))).join().unwrap();
    run_job(&*link, &TestCommand::Drain { records: 0 }.to_record()).0.unwrap();
    let process = card.process_id();
    drop(card);
    assert_eq!(read_process_status(process), None);
}

#[test]
fn qemu_does_not_outlive_a_parent_that_is_killed() {
    // The wrapper writes its process id to a file, and then execs QEMU.
    let directory = tempfile::Builder::new().prefix("a, b").tempdir().unwrap();
    let wrapper = directory.path().join("qemu");
    symlink(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/card/qemu-with-pid"), &wrapper).unwrap();
    let mut runner = Command::new(env!("CARGO_BIN_EXE_card-runner"))
        .args([build_image("boot"), build_image("probe")])
        .env("STRONGROOM_BOARD", "bamboo")
        .env("STRONGROOM_QEMU", &wrapper)
        .env("REAL_QEMU", Qemu::default().program)
        .env("TMPDIR", directory.path())
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    let qemu =
        wait_until(|| fs::read_to_string(directory.path().join("pid")).ok()?.trim().parse().ok());
    wait_until(|| read_process_status(qemu).filter(|status| status[17] != "1"));
    runner.kill().and_then(|()| runner.wait()).unwrap();
    wait_until(|| read_process_status(qemu).is_none_or(|status| status[0] == "Z").then_some(()));
}

fn wait_until<T>(mut poll: impl FnMut() -> Option<T>) -> T {
    let result = (0..3000).find_map(|_| {
        thread::sleep(Duration::from_millis(10));
        poll()
    });
    result.expect("it happens within half a minute")
}

#[test]
fn a_missing_qemu_and_a_qemu_that_will_not_start_are_explained() {
    let directory = tempfile::tempdir().unwrap();
    let qemu = Qemu { program: directory.path().join("absent") };
    assert!(matches!(qemu.has_board(Board::Bamboo), Err(EnclosureError::QemuMissing { .. })));
    let error = get_start_error(&EnclosureConfig { qemu, ..make_config(Board::Bamboo) });
    assert!(error.to_string().contains("apt-get install qemu-system-ppc"), "{error}");

    let qemu_arguments = vec!["-no-such-option".into()];
    let error = get_start_error(&EnclosureConfig { qemu_arguments, ..make_config(Board::Bamboo) });
    assert!(error.to_string().contains("-no-such-option"), "{error}");
}

#[test]
fn a_board_that_qemu_lacks_is_explained() {
    let program = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/card/qemu-without-405").into();
    let qemu = Qemu { program };
    assert!(qemu.has_board(Board::Bamboo).unwrap() && !qemu.has_board(Board::Ref405ep).unwrap());
    let error = get_start_error(&EnclosureConfig { qemu, ..make_config(Board::Ref405ep) });
    assert!(matches!(error, EnclosureError::BoardMissing(Board::Ref405ep)), "{error}");
}
