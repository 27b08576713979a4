//! A native card with the real relay and archive, whose state persists across jobs.

use crate::card::NativeCard;
use crate::job::CARD_MEMORY;
use crate::party_session::{PartySession, SessionObservation};
use std::io;
use std::os::unix::net::UnixStream;
use strongroom_host_driver::{Archive, Link, Options, Party, relay};
use strongroom_party::audit::{AuditError, History};
use strongroom_protocol::agreement::Agreement;
use strongroom_protocol::link::JobError;
use strongroom_protocol::wire::{FRAME_BYTES, FrameHeader, HEADER_BYTES};
use strongroom_sdk::local_job::join_thread;
use tempfile::TempDir;

pub struct NativeHost {
    pub card: NativeCard,
    pub archive: Archive,
    _directory: TempDir,
}

/// What the parties and the host observed during a job.
#[derive(Debug)]
pub struct JobObservation {
    pub sessions: Vec<SessionObservation>,
    pub trace: String,
}

impl JobObservation {
    /// Returns the run number if every party was served, or else the first unserved party's error.
    pub fn get_outcome(&self) -> Result<Option<u32>, Option<JobError>> {
        let unserved = self.sessions.iter().find(|observation| !observation.is_served());
        unserved.map_or_else(
            || Ok(self.sessions[0].get_run_number()),
            |observation| Err(observation.get_job_error()),
        )
    }

    pub fn has_read_rows(&self) -> bool {
        self.trace.lines().any(|line| line.starts_with("party") && line.ends_with("ask 8"))
    }
}

/// Returns the header to forward instead of its argument, or `None` to cut the card's power.
type HeaderInterceptor<'a> = &'a (dyn Fn(FrameHeader) -> Option<FrameHeader> + Sync);

struct InterceptingLink<'a>(&'a dyn Link, HeaderInterceptor<'a>);

impl InterceptingLink<'_> {
    fn intercept(&self, frame: &mut [u8]) -> io::Result<()> {
        let Some(header) = self.1(FrameHeader::decode(frame).unwrap()) else {
            self.close();
            return Err(io::ErrorKind::BrokenPipe.into());
        };
        frame[..HEADER_BYTES].copy_from_slice(&header.encode());
        Ok(())
    }
}

impl Link for InterceptingLink<'_> {
    fn send(&self, frame: &[u8]) -> io::Result<()> {
        let mut frame = frame.to_vec();
        self.intercept(&mut frame).and_then(|()| self.0.send(&frame))
    }

    fn receive(&self, frame: &mut [u8; FRAME_BYTES]) -> io::Result<usize> {
        let size = self.0.receive(frame)?;
        self.intercept(frame).map(|()| size)
    }

    fn close(&self) {
        self.0.close();
    }
}

impl Default for NativeHost {
    fn default() -> NativeHost {
        NativeHost::new(NativeCard::default())
    }
}

impl NativeHost {
    pub fn new(card: NativeCard) -> NativeHost {
        let directory = TempDir::new().unwrap();
        NativeHost {
            card,
            archive: Archive::open(directory.path()).unwrap(),
            _directory: directory,
        }
    }

    pub fn serve(&mut self, sessions: Vec<PartySession>) -> JobObservation {
        self.serve_with_interceptor(sessions, &Some)
    }

    pub fn serve_with_interceptor(
        &mut self,
        sessions: Vec<PartySession>,
        interceptor: HeaderInterceptor,
    ) -> JobObservation {
        let mut trace = Vec::new();
        let options =
            Options { archive: Some(&self.archive), trace: Some(&mut trace), ..Options::default() };
        let observations = self.card.serve(CARD_MEMORY, |card| {
            std::thread::scope(|scope| {
                let connect = |session: PartySession| {
                    let (party_stream, host_stream) = UnixStream::pair().unwrap();
                    (
                        scope.spawn(move || session.execute((&party_stream, &party_stream))),
                        Party::new(host_stream),
                    )
                };
                let (threads, parties): (Vec<_>, Vec<_>) =
                    sessions.into_iter().map(connect).unzip();
                // Tests assert on the parties' observations, so the relay's result is ignored.
                relay(&InterceptingLink(card.link, interceptor), &parties, options).ok();
                drop(parties);
                threads.into_iter().map(join_thread).collect()
            })
        });
        JobObservation { sessions: observations, trace: String::from_utf8(trace).unwrap() }
    }

    pub fn verify_history(&self, agreement: &Agreement) -> Result<History, AuditError> {
        History::verify(&self.archive.log_path(), &agreement.to_cover())
    }
}
