//! The relay and the card's end of the link, over PCI, over serial and in process.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::sync::Mutex;
use std::thread;
use std::time::Duration;

use strongroom_host_driver::{Error, Link, LinkStats, Options, Party, PartyError, link, relay};
use strongroom_probe::{BoardCommand, TestCommand, record};
use strongroom_protocol::link::{BODY_BYTES, Channel, JobError};
use strongroom_protocol::wire::pci_ring::{FrameRing, SLOT_COUNT};
use strongroom_protocol::wire::{FRAME_BYTES, FrameHeader, HEADER_BYTES};
use strongroom_qemu::{Board, Enclosure};

use crate::fixtures::{
    encode_script, make_config, make_records, on_every_link, run_job, run_job_with,
    send_and_receive, start_card,
};

const FIRST: Channel = Channel(0);

fn make_short_timeout_options() -> Options<'static> {
    Options { stall_limit: Duration::from_millis(200), ..Options::default() }
}

/// Returns the error that the relay attributed to the first party.
fn get_party_error(outcome: Result<LinkStats, Error>) -> PartyError {
    match outcome {
        Err(Error::Party { channel: FIRST, fault: error }) => error,
        other => panic!("{other:?}"),
    }
}

fn assert_reverses(link: &dyn Link, count: u32, filler: u32) {
    let mut records = make_records(count);
    let (outcome, received) =
        run_job(link, &encode_script(TestCommand::Reverse { records: count, filler }, &records));
    outcome.unwrap();
    records.reverse();
    assert!(received == records.concat());
}

fn assert_serves_the_next_job(link: &dyn Link) {
    assert_reverses(link, 2, 0);
}

#[test]
fn records_pass_from_a_unix_party_to_a_tcp_party_unchanged() {
    on_every_link(|link, is_slow| {
        let count = if is_slow { 12 } else { 10 * SLOT_COUNT };
        let records = make_records(count);
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mut second = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let (first, first_at_host) = UnixStream::pair().unwrap();
        let parties = [Party::new(first_at_host), Party::new(listener.accept().unwrap().0)];
        thread::scope(|scope| {
            scope.spawn(|| {
                send_and_receive(
                    &first,
                    &encode_script(TestCommand::Forward { records: count }, &records),
                )
            });
            scope.spawn(|| relay(link, &parties, Options::default()).unwrap());
            let mut received = Vec::new();
            second.read_to_end(&mut received).unwrap();
            second.shutdown(Shutdown::Write).unwrap();
            assert!(received == records.concat());
        });
    });
}

#[test]
fn card_stores_pages_while_response_buffers_are_full() {
    on_every_link(|link, is_slow| match is_slow {
        true => assert_reverses(link, 40, 30),
        false => assert_reverses(link, 5000, 4 * SLOT_COUNT),
    });
}

#[test]
fn a_party_that_reads_late_loses_nothing() {
    on_every_link(|link, is_slow| {
        let frames = if is_slow { 40 } else { 4 * SLOT_COUNT };
        let (outcome, received) = run_job_with(link, Options::default(), |mut stream| {
            stream.write_all(&TestCommand::Flood { frames }.to_record()).unwrap();
            thread::sleep(Duration::from_millis(if is_slow { 1500 } else { 200 }));
            send_and_receive(stream, &record(&[]))
        });
        outcome.unwrap();
        assert_eq!(received.len(), frames as usize * BODY_BYTES);
    });
}

/// Records every frame, and applies `transform` to each frame for the card.
struct RecordingLink<'a> {
    link: &'a dyn Link,
    frames: Mutex<Vec<Vec<u8>>>,
    transform: fn(&[u8]) -> Vec<u8>,
}

impl Link for RecordingLink<'_> {
    fn send(&self, frame: &[u8]) -> io::Result<()> {
        self.frames.lock().unwrap().push(frame.into());
        self.link.send(&(self.transform)(frame))
    }

    fn receive(&self, frame: &mut [u8; FRAME_BYTES]) -> io::Result<usize> {
        let bytes = self.link.receive(frame)?;
        self.frames.lock().unwrap().push(frame[..bytes].into());
        Ok(bytes)
    }

    fn close(&self) {
        self.link.close();
    }
}

#[test]
fn the_trace_and_the_totals_match_the_padded_frames() {
    on_every_link(|link, _| {
        let recorder = RecordingLink { link, frames: Mutex::default(), transform: <[u8]>::to_vec };
        let mut trace = Vec::new();
        let options = Options { trace: Some(&mut trace), ..Options::default() };
        let script =
            encode_script(TestCommand::Reverse { records: 2, filler: 0 }, &make_records(2));
        let stats =
            run_job_with(&recorder, options, |stream| send_and_receive(stream, &script)).0.unwrap();
        let expected = [
            "host out 16 accept",
            "host in 16 accepted",
            "party0 out 16 ask 1",
            "party0 in 8240 tls",
            "party0 out 16 ask 2",
            "party0 in 8240 tls",
            "party0 in 8240 tls",
            "spill8 out 16 discard",
            "spill7 out 8240 page 1",
            "spill7 out 8240 page 0",
            "spill7 out 16 ask 2",
            "spill7 in 8240 page 0",
            "spill7 in 8240 page 1",
            "spill7 out 16 discard",
            "party0 out 8240 tls",
            "party0 out 8240 tls",
            "host out 16 finish",
            "host in 16 closed",
        ];
        assert_eq!(str::from_utf8(&trace).unwrap().lines().collect::<Vec<_>>(), expected);
        assert_eq!(stats, LinkStats { bytes_in: 5 * 8240 + 2 * 16, bytes_out: 4 * 8240 + 7 * 16 });

        let frames = recorder.frames.into_inner().unwrap();
        assert_eq!(frames.concat().len() as u64, stats.bytes_in + stats.bytes_out);
        for frame in frames {
            let length = FrameHeader::decode(&frame).unwrap().body_length().unwrap_or(0);
            assert!(frame[HEADER_BYTES + length..].iter().all(|&byte| byte == 0));
        }
    });
}

#[test]
fn card_rejects_oversized_frame() {
    on_every_link(|link, _| {
        let transform = |frame: &[u8]| match FrameHeader::decode(frame) {
            Some(FrameHeader::Response { .. }) => {
                [&FrameHeader::Response { length: BODY_BYTES + 1 }.encode(), &frame[HEADER_BYTES..]]
                    .concat()
            }
            _ => frame.into(),
        };
        let recorder = RecordingLink { link, frames: Mutex::default(), transform };
        let (outcome, _) = run_job(&recorder, &TestCommand::Drain { records: 0 }.to_record());
        assert!(matches!(outcome, Err(Error::Rejected(JobError::Link))), "{outcome:?}");
        assert_serves_the_next_job(link);
    });
}

#[test]
fn protocol_violation_is_attributed_and_next_job_runs() {
    on_every_link(|link, _| {
        let drain = |sent: &[Vec<u8>]| {
            get_party_error(
                run_job(link, &encode_script(TestCommand::Drain { records: 2 }, sent)).0,
            )
        };
        assert_eq!(drain(&make_records(1)), PartyError::Disconnected);
        assert_eq!(drain(&[record(&[0; BODY_BYTES - 4])]), PartyError::RecordTooLong);
        assert_eq!(drain(&[make_records(2).concat(), vec![0]]), PartyError::ExtraBytes);
        assert_serves_the_next_job(link);
    });
}

#[test]
fn stalled_party_is_attributed_and_next_job_runs() {
    on_every_link(|link, _| {
        let commands = [
            TestCommand::Drain { records: 1 },
            TestCommand::Flood { frames: 60 },
            TestCommand::Drain { records: 0 },
        ];
        for command in commands {
            let (mut party, at_host) = UnixStream::pair().unwrap();
            party.write_all(&command.to_record()).unwrap();
            assert_eq!(
                get_party_error(relay(link, &[Party::new(at_host)], make_short_timeout_options())),
                PartyError::Stalled
            );
        }
        assert_serves_the_next_job(link);
    });
}

#[test]
fn a_long_computation_is_no_stall() {
    let (_card, link) = start_card(&make_config(Board::Bamboo));
    let (mut party, at_host) = UnixStream::pair().unwrap();
    let command = BoardCommand::Probe { bytes: 4096, probes: 300_000_000 };
    party.write_all(&TestCommand::Board(command).to_record()).unwrap();
    party.shutdown(Shutdown::Write).unwrap();
    relay(&*link, &[Party::new(at_host)], make_short_timeout_options()).unwrap();
}

#[test]
fn the_wait_for_a_party_ends_when_no_more_can_come() {
    on_every_link(|link, _| {
        let (outcome, _) = run_job(link, &TestCommand::Forward { records: 0 }.to_record());
        assert!(matches!(outcome, Err(Error::NoMoreParties)), "{outcome:?}");
        assert_serves_the_next_job(link);
    });
}

#[test]
fn rejection_drops_outstanding_responses() {
    on_every_link(|link, is_slow| {
        let count = if is_slow { 10 } else { 5000 };
        let (outcome, _) = run_job(
            link,
            &encode_script(TestCommand::Reject { records: count }, &make_records(count)),
        );
        assert!(matches!(outcome, Err(Error::Rejected(JobError::Contract))), "{outcome:?}");
        assert_serves_the_next_job(link);
    });
}

#[test]
fn storage_that_fails_stops_the_job() {
    on_every_link(|link, _| {
        let command = TestCommand::RequestMissingPage.to_record();
        let (outcome, _) = run_job(link, &command);
        assert!(matches!(outcome, Err(Error::MissingPage { page: 0, .. })), "{outcome:?}");

        let directory = tempfile::tempdir().unwrap();
        let options =
            Options { spill_directory: directory.path().join("absent"), ..Options::default() };
        let (outcome, _) = run_job_with(link, options, |stream| send_and_receive(stream, &command));
        assert!(matches!(outcome, Err(Error::Storage { .. })), "{outcome:?}");
        assert_serves_the_next_job(link);
    });
}

#[test]
fn an_impossible_count_in_the_window_halts_the_card() {
    let (card, end) = Enclosure::start(&make_config(Board::Bamboo)).unwrap();
    let window = end.window.unwrap();
    window
        .write_all_at(
            &(SLOT_COUNT + 1).to_be_bytes(),
            FrameRing::TO_CARD.get_produced_offset() as u64,
        )
        .unwrap();
    (&end.uart).write_all(&[1]).unwrap();
    let link = link::open(end.uart, Some(window)).unwrap();
    // A relay would overwrite the invalid counter with its first response.
    link.receive(&mut [0; _]).unwrap();
    link.receive(&mut [0; _]).unwrap_err();
    assert!(matches!(
        card.failure(),
        Some(strongroom_qemu::EnclosureError::Halted(strongroom_qemu::HaltReason::Window))
    ));
}
