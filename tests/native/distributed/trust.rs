//! Worker authorization, and a host that tampers with tasks and reports.

use super::with_key_limits;
use crate::assert_fails;
use std::io;
use std::sync::Mutex;
use strongroom_host_driver::{Link, Options};
use strongroom_protocol::wire::{FRAME_BYTES, FrameHeader, HEADER_BYTES};
use strongroom_sdk::local_job::LocalJob;
use strongroom_tests::card::NativeCard;
use strongroom_tests::job::{CARD_MEMORY, CardTarget, with_native_cards};
use strongroom_tests::{TestJob, trace_fixtures};

fn build_join_job() -> TestJob {
    let job = with_key_limits(
        with_key_limits(trace_fixtures::build_job("shuffled", 20_000), "l", "k = 1"),
        "r",
        "k = 1",
    );
    job.with_output("o", "l", "SELECT COUNT(*) FROM l JOIN r USING (k)")
}

fn run_with_worker(worker: NativeCard, alter: fn(&mut LocalJob)) -> (String, Result<(), String>) {
    let (outcome, result) = with_native_cards(CARD_MEMORY, &mut [worker], &mut |card| {
        build_join_job().try_run_on(&card, Options::default(), alter)
    });
    (outcome.trace, result)
}

#[test]
fn only_an_authorized_attested_worker_receives_the_job_key() {
    assert_eq!(run_with_worker(NativeCard::new_worker(1), |_| ()).1, Ok(()));
    assert_fails(
        run_with_worker(NativeCard::new_worker(1), |local_run| {
            local_run.set_workers(vec![[9; 32]])
        })
        .1,
        "does not name this card",
    );
    for untrusted_card in [
        NativeCard::from_factory(&[3; 32], &[2; 32], 1),
        NativeCard::from_factory(&[1; 32], &[3; 32], 1),
    ] {
        assert_fails(run_with_worker(untrusted_card, |_| ()).1, "its handshake failed");
    }
}

#[test]
fn worker_list_must_be_signed_by_every_party() {
    let clear_workers = |local_run: &mut LocalJob| local_run.signers[1].1.terms.workers.clear();
    assert_fails(
        run_with_worker(NativeCard::new_worker(1), clear_workers).1,
        "not signed by every party",
    );
}

#[test]
fn worker_consumes_no_run_and_cannot_coordinate() {
    let workers = &mut [NativeCard::new_worker(1)];
    with_native_cards(CARD_MEMORY, workers, &mut |card| build_join_job().run_on(&card)).unwrap();
    assert!(workers[0].ledger.is_empty());
    let coordinator_attestation = NativeCard::default().identity.attestation();
    let result = workers[0].serve(CARD_MEMORY, |card| {
        build_join_job().run_on(&CardTarget { attestation: &coordinator_attestation, ..card })
    });
    assert!(result.is_err() && workers[0].ledger.is_empty());
}

/// A link that modifies the frames that the host sends to a card.
struct TamperingLink<'a, F> {
    link: &'a dyn Link,
    /// Receives the last request and its response. It may also push to `replay_frames`, each of
    /// which answers a later wait for an event.
    alter: F,
    replay_frames: Mutex<Vec<Vec<u8>>>,
    /// The card's last request.
    last_request: Mutex<Option<FrameHeader>>,
}

impl<F: Fn(FrameHeader, &mut Vec<u8>, &mut Vec<Vec<u8>>) + Send + Sync> Link
    for TamperingLink<'_, F>
{
    fn send(&self, frame: &[u8]) -> io::Result<()> {
        let mut frame = frame.to_vec();
        if let Some(request) = *self.last_request.lock().unwrap() {
            (self.alter)(request, &mut frame, &mut self.replay_frames.lock().unwrap());
        }
        self.link.send(&frame)
    }

    fn receive(&self, frame: &mut [u8; FRAME_BYTES]) -> io::Result<usize> {
        loop {
            let length = self.link.receive(frame)?;
            let request = FrameHeader::decode(frame);
            match (
                request,
                self.replay_frames
                    .lock()
                    .unwrap()
                    .pop_if(|_| request == Some(FrameHeader::WaitForEvent)),
            ) {
                (_, Some(replayed)) => self.link.send(&replayed)?,
                (
                    Some(
                        FrameHeader::Store { .. }
                        | FrameHeader::BindStream { .. }
                        | FrameHeader::Discard { .. },
                    ),
                    _,
                ) => {
                    return Ok(length);
                }
                _ => break Ok(length).inspect(|_| *self.last_request.lock().unwrap() = request),
            }
        }
    }

    fn close(&self) {
        self.link.close();
    }
}

fn run_with_tampering(
    alter: impl Fn(FrameHeader, &mut Vec<u8>, &mut Vec<Vec<u8>>) + Send + Sync + Copy,
) -> Result<Vec<String>, String> {
    let job = build_join_job().with_output(
        "p",
        "l",
        "SELECT COUNT(*) FROM l JOIN r ON l.k = r.k WHERE l.v + r.v > 0",
    );
    with_native_cards(CARD_MEMORY, &mut [1, 2].map(NativeCard::new_worker), &mut |card| {
        let link = &TamperingLink {
            link: card.link,
            alter,
            replay_frames: Mutex::default(),
            last_request: Mutex::default(),
        };
        let outcome = job.run_on(&CardTarget { link, ..card })?;
        Ok([outcome.get_table("o").to_lines(), outcome.get_table("p").to_lines()].concat())
    })
}

#[test]
fn duplicate_or_late_tasks_and_reports_are_ignored() {
    let repeated = run_with_tampering(|request, frame, replay_frames| {
        if request == FrameHeader::WaitForEvent
            && !matches!(FrameHeader::decode(frame), Some(FrameHeader::Accepted { .. }))
        {
            replay_frames.extend([frame.clone(), frame.clone()]);
        }
    });
    assert_eq!(repeated, Ok(vec!["10000".into(); 2]));
}

#[test]
fn an_altered_report_or_stream_fails_the_job() {
    let flip_bit = |frame: &mut Vec<u8>| {
        frame.get_mut(HEADER_BYTES + 99).map(|byte| *byte ^= 1).unwrap_or_default()
    };
    assert_fails(
        run_with_tampering(|request, frame, _| {
            if request == FrameHeader::WaitForEvent {
                flip_bit(frame)
            }
        }),
        "altered or out of place",
    );
    assert_fails(
        run_with_tampering(|request, frame, _| {
            if matches!(request, FrameHeader::RequestPages { .. }) {
                flip_bit(frame)
            }
        }),
        "altered or out of place",
    );
}
