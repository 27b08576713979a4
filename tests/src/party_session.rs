//! One party's session with a card, and everything that the party observed in it.

use crate::contract_fixture::{OutputLines, to_sorted_lines};
use crate::table::OutputCollector;
use std::io::{self, Read, Write};
use std::sync::{Arc, OnceLock};
use strongroom_party::receipt::ReceiptBundle;
use strongroom_party::session::{SessionError, Talk};
use strongroom_party::{Inputs, Receiver, Signer};
use strongroom_protocol::column::Batch;
use strongroom_protocol::link::JobError;
use strongroom_protocol::plan::Output;
use strongroom_protocol::types::Value;

pub enum SessionAction {
    Run(Vec<Value>, Inputs),
    Collect(Option<u32>),
    Revoke,
}

pub struct PartySession {
    pub signer: Signer,
    pub action: SessionAction,
    /// Whether the party loses its connection as its outputs start to arrive.
    pub disconnects_early: bool,
    /// Set before the party is given any row.
    pub receipt: Arc<OnceLock<ReceiptBundle>>,
}

#[derive(Debug)]
pub struct SessionObservation {
    pub party: u16,
    pub receipt: Option<ReceiptBundle>,
    /// Every row that arrived, even if the session then failed.
    pub outputs: OutputLines,
    pub result: Result<(), SessionError>,
}

impl SessionObservation {
    /// Returns whether the party received a complete result, which may report a failed check.
    pub fn is_served(&self) -> bool {
        matches!(self.result, Ok(()) | Err(SessionError::Failed { .. }))
    }

    pub fn get_job_error(&self) -> Option<JobError> {
        if let Err(SessionError::Refused(error)) = self.result { Some(error) } else { None }
    }

    pub fn get_run_number(&self) -> Option<u32> {
        Some(self.receipt.as_ref()?.verify()?.run)
    }
}

struct RecordingSink<'a> {
    collector: OutputCollector,
    receipt: &'a OnceLock<ReceiptBundle>,
    disconnects_early: bool,
}

impl Receiver for RecordingSink<'_> {
    fn receipt(&mut self, receipt: &ReceiptBundle) -> io::Result<()> {
        self.receipt.set(receipt.clone()).expect("a session has one receipt");
        if self.disconnects_early { Err(io::ErrorKind::ConnectionAborted.into()) } else { Ok(()) }
    }

    fn begin(&mut self, output: &Output) -> io::Result<()> {
        self.collector.begin(output)
    }

    fn rows(&mut self, batch: &Batch) -> io::Result<()> {
        self.collector.rows(batch)
    }
}

impl PartySession {
    pub fn new(signer: Signer, action: SessionAction) -> PartySession {
        PartySession { signer, action, disconnects_early: false, receipt: Arc::default() }
    }

    pub fn execute(self, stream: (impl Read, impl Write)) -> SessionObservation {
        let PartySession { signer, action, disconnects_early, receipt } = self;
        let mut sink = RecordingSink {
            collector: OutputCollector::default(),
            receipt: &receipt,
            disconnects_early,
        };
        let result = Talk::open(stream, &signer).and_then(|mut session| {
            let released = match action {
                SessionAction::Run(values, mut inputs) => {
                    Some(session.run(&values, &mut inputs, &mut sink)?)
                }
                SessionAction::Collect(run) => Some(session.collect(run, &mut sink)?),
                SessionAction::Revoke => session.revoke().map(|()| None)?,
            };
            // A delivered result must be correct even if `close_notify` is lost.
            session.close().ok();
            released.map_or(Ok(()), |released| released.verdict(&signer.agreement.plan))
        });
        let outputs = sink.collector.outputs.iter().map(to_sorted_lines).collect();
        SessionObservation { party: signer.party, receipt: receipt.get().cloned(), outputs, result }
    }
}
