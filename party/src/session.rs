//! A party's TLS session with the card, from the handshake to the last output page.

use crate::partition::InputPartitioner;
use crate::receipt::{ReceiptBundle, UnpackError};
use crate::{Inputs, Receiver, Signer};
use serde::Serialize;
use std::io::{self, BufReader, BufWriter, Read, Write};
use strongroom_crypto::tls::{self, RecordTransport, TlsError, TlsSession};
use strongroom_protocol::cluster::{PartitionRequest, PartitionResponse};
use strongroom_protocol::link::{JobError, PAGE_BYTES};
use strongroom_protocol::message::{
    self, CardMessage, DataError, DataFailure, ErrorLocation, RunInputs, SessionCommand,
    SessionHello,
};
use strongroom_protocol::plan::Plan;
use strongroom_protocol::privacy::BudgetUsage;
use strongroom_protocol::receipt::{RunSummary, Salted};
use strongroom_protocol::types::Value;
use strongroom_wire::admission;

const BUFFER_BYTES: usize = 128 << 10;

#[derive(Debug, thiserror::Error)]
pub enum SessionError {
    #[error("the connection to the card broke: {0}")]
    Connection(io::Error),
    #[error(transparent)]
    Tls(TlsError),
    #[error("the card refused the job: {0}")]
    Refused(JobError),
    #[error("{location}: {error}")]
    Failed { location: String, error: DataError },
    #[error("the card sent something that the protocol does not allow")]
    Protocol,
    #[error("cannot read the prepared rows or write the results: {0}")]
    Local(io::Error),
}

impl From<tls::TlsSessionError<io::Error>> for SessionError {
    fn from(error: tls::TlsSessionError<io::Error>) -> SessionError {
        match error {
            tls::TlsSessionError::Transport(error) => SessionError::Connection(error),
            tls::TlsSessionError::Tls(error) => SessionError::Tls(error),
        }
    }
}

/// Frames a byte stream as TLS records.
struct RecordStream<R: Read, W: Write> {
    reader: BufReader<R>,
    writer: BufWriter<W>,
}

impl<R: Read, W: Write> RecordTransport for RecordStream<R, W> {
    type Error = io::Error;

    fn send(&mut self, tls: &[u8]) -> io::Result<()> {
        self.writer.write_all(tls)
    }

    fn receive(&mut self, record: &mut [u8]) -> io::Result<usize> {
        self.writer.flush()?;
        let length = admission::read_record(record, |bytes| self.reader.read_exact(bytes))?;
        if length <= record.len() {
            Ok(length)
        } else {
            Err(io::Error::other("a record is too long"))
        }
    }
}

/// A run that the card has sealed, and whose outputs have all arrived.
#[derive(Debug)]
pub struct Released {
    pub run: u32,
    /// The run's summary, excluding the models in `failed_models`.
    pub summary: RunSummary,
    /// `None` unless the run had noisy outputs.
    pub budget_usage: Option<BudgetUsage>,
    /// The name and error of each of this party's outputs that was withheld because of a data
    /// error.
    pub failed_outputs: Vec<(String, DataFailure)>,
    /// The index and error of each persisted model that was trained on this party's data and is
    /// unusable.
    pub failed_models: Vec<(u16, DataFailure)>,
}

impl Released {
    /// Succeeds if the receiver got all of this party's outputs. On failure, it got none if
    /// `summary.failure` is set, and otherwise all except `failed_outputs`.
    pub fn verdict(&self, plan: &Plan) -> Result<(), SessionError> {
        self.list_errors(plan).into_iter().next().map_or(Ok(()), Err)
    }

    /// Returns every run, model and output failure that the card reported to this party.
    pub fn list_errors(&self, plan: &Plan) -> Vec<SessionError> {
        let run = self.summary.failure.map(|failure| make_failure_error(plan, None, failure));
        let models = self.failed_models.iter().map(|&(model, failure)| {
            make_failure_error(plan, describe_location(plan, ErrorLocation::Model(model)), failure)
        });
        let outputs = self.failed_outputs.iter().map(|(name, failure)| {
            make_failure_error(plan, Some(format!("output `{name}`")), *failure)
        });
        run.into_iter().chain(models).chain(outputs).collect()
    }
}

/// Whether an attempt to run a contract has been counted against its `max_runs`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RunStatus {
    NotSpent,
    /// This party has requested the run, and has not received an authenticated answer.
    PossiblySpent,
    /// The field is the run's number.
    Spent(u32),
}

/// A session with the card. It executes one command (run, collect or revoke) and is then closed.
pub struct Talk<'a, R: Read, W: Write> {
    signer: &'a Signer,
    session: TlsSession,
    transport: RecordStream<R, W>,
    /// The run number, set once the card reports that the run counts against the contract's limit.
    pub started: Option<u32>,
    /// Whether this party has begun to request a run, and the card has not rejected it.
    is_run_requested: bool,
}

impl<'a, R: Read, W: Write> Talk<'a, R, W> {
    /// Performs the TLS handshake, which verifies that the card and its firmware are those in the
    /// agreement. No application data is sent before that verification.
    pub fn open((reader, writer): (R, W), signer: &'a Signer) -> Result<Self, SessionError> {
        let mut transport = RecordStream {
            reader: BufReader::with_capacity(BUFFER_BYTES, reader),
            writer: BufWriter::with_capacity(BUFFER_BYTES, writer),
        };
        let card = &signer.agreement.terms.card;
        let session = tls::connect(&mut transport, &signer.key, card, &generate_secret()?)?;
        Ok(Talk { signer, session, transport, started: None, is_run_requested: false })
    }

    /// Sends `parameters` and `inputs` for a new run, and passes this party's outputs to
    /// `receiver`.
    pub fn run(
        &mut self,
        parameters: &[Value],
        inputs: &mut Inputs,
        receiver: &mut dyn Receiver,
    ) -> Result<Released, SessionError> {
        let command = SessionCommand::Run(RunInputs {
            parameters: parameters.into(),
            legacy_keys: inputs.legacy_keys.clone(),
            sizes: inputs.sizes.clone(),
            input: Salted { salt: generate_secret()?, value: inputs.digest() },
            failure: inputs.failure,
        });
        self.is_run_requested = true;
        self.send_hello(command)?;
        loop {
            match self.receive_message()? {
                CardMessage::Started { run } => self.started = Some(run),
                CardMessage::SendInputStatuses => self.send_message(&inputs.get_statuses())?,
                CardMessage::SendInput { input } => self.send_input(inputs, input)?,
                CardMessage::Partition(request) => self.send_partitions(inputs, &request)?,
                other => return self.receive_outputs(other, receiver),
            }
        }
    }

    /// Returns what this session proves about its run, whatever the host does or reports.
    ///
    /// The card counts a run only with every party's request. After counting it, the card sends
    /// each party `Started` before any other message, unless its link fails. TLS preserves that
    /// order, so any other rejection that arrives first proves that the run was not counted.
    pub fn get_run_status(&self) -> RunStatus {
        match self.started {
            Some(run) => RunStatus::Spent(run),
            None if self.is_run_requested => RunStatus::PossiblySpent,
            None => RunStatus::NotSpent,
        }
    }

    /// Fetches this party's outputs of `run`, or of the last sealed run if `run` is `None`.
    pub fn collect(
        &mut self,
        run: Option<u32>,
        receiver: &mut dyn Receiver,
    ) -> Result<Released, SessionError> {
        self.send_hello(SessionCommand::Collect(run))?;
        let message = self.receive_message()?;
        self.receive_outputs(message, receiver)
    }

    /// Revokes the contract for all parties.
    pub fn revoke(&mut self) -> Result<(), SessionError> {
        self.send_hello(SessionCommand::Revoke)?;
        if self.receive_message()? == CardMessage::Revoked {
            Ok(())
        } else {
            Err(SessionError::Protocol)
        }
    }

    /// Acknowledges delivery and closes the session. Call it after a failed run too, so that the
    /// host cannot distinguish failure from success.
    pub fn close(mut self) -> Result<(), SessionError> {
        self.session.expect_close(&mut self.transport)?;
        self.session.close(&mut self.transport)?;
        self.transport.writer.flush().map_err(SessionError::Connection)?;
        match self.transport.reader.read(&mut [0]).map_err(SessionError::Connection)? {
            0 => Ok(()),
            _ => Err(SessionError::Connection(io::Error::other(
                "bytes followed the end of the session",
            ))),
        }
    }

    fn send_hello(&mut self, command: SessionCommand) -> Result<(), SessionError> {
        let Signer { agreement, signature, .. } = self.signer;
        let hello = SessionHello {
            agreement: message::encode(agreement),
            signature: signature.clone(),
            command,
        };
        self.send_message(&hello)
    }

    fn send_message(&mut self, message: &impl Serialize) -> Result<(), SessionError> {
        Ok(message::write(message, |page| self.session.write_page(&mut self.transport, page))?)
    }

    /// Partitions an input for a cluster of cards, and sends each partition's sealed pages.
    fn send_partitions(
        &mut self,
        inputs: &mut Inputs,
        request: &PartitionRequest,
    ) -> Result<(), SessionError> {
        let input = inputs.find_input(request.input).ok_or(SessionError::Protocol)?;
        let mut partitioner =
            InputPartitioner::new(&request.partitioning, request.partitioner, input)
                .map_err(SessionError::Local)?;
        for heartbeat in 0..partitioner.count_heartbeats() {
            partitioner.partition_until_heartbeat(heartbeat).map_err(SessionError::Local)?;
            self.send_message(&None::<PartitionResponse>)?;
            self.transport.writer.flush().map_err(SessionError::Connection)?;
        }
        let response = partitioner.finish().map_err(SessionError::Local)?;
        self.send_message(&Some(response))?;
        partitioner.send(&request.key, response.page_count, SessionError::Local, |record| {
            self.transport.send(record).map_err(SessionError::Connection)
        })
    }

    fn receive_message(&mut self) -> Result<CardMessage, SessionError> {
        let Talk { session, transport, .. } = self;
        match message::read(|bytes| session.read_page(transport).map(|page| bytes.extend(page)))? {
            Some(CardMessage::Reject(error)) => {
                // The link can fail between counting a run and sending `Started`.
                self.is_run_requested &= error == JobError::Link;
                Err(SessionError::Refused(error))
            }
            message => message.ok_or(SessionError::Protocol),
        }
    }

    fn send_input(&mut self, inputs: &mut Inputs, input: u16) -> Result<(), SessionError> {
        let (mut rows, page_count) =
            inputs.open(input).ok_or(SessionError::Protocol)?.map_err(SessionError::Local)?;
        let mut page = [0; PAGE_BYTES];
        for _ in 0..page_count {
            rows.read_exact(&mut page).map_err(SessionError::Local)?;
            self.session.write_page(&mut self.transport, &page)?;
        }
        Ok(())
    }

    fn receive_outputs(
        &mut self,
        message: CardMessage,
        receiver: &mut dyn Receiver,
    ) -> Result<Released, SessionError> {
        let (signed, openings, report) = match message {
            CardMessage::Release(release) => (release.0, release.1, None),
            CardMessage::ReleaseWithReport(release) => (release.0, release.1, Some(release.2)),
            _ => return Err(SessionError::Protocol),
        };
        let Talk { signer, session, transport, .. } = self;
        let agreement = signer.agreement.clone();
        let bundle = ReceiptBundle { agreement, party: signer.party, signed, openings, report };
        let run = bundle.verify().ok_or(SessionError::Protocol)?.run;
        let unpacked = bundle
            .unpack(|buffer| session.read_page(transport).map(|page| *buffer = *page), receiver);
        unpacked.map_err(|error| match error {
            UnpackError::Pages(error) => error.into(),
            UnpackError::Altered => SessionError::Protocol,
            UnpackError::Receiver(error) => SessionError::Local(error),
        })?;
        let outputs = bundle.list_outputs();
        let failed_outputs =
            outputs.filter_map(|(output, failure)| Some((output.name.clone(), failure?))).collect();
        Ok(Released {
            run,
            summary: bundle.get_summary(),
            budget_usage: bundle.get_budget_usage(),
            failed_outputs,
            failed_models: bundle.list_failed_models().collect(),
        })
    }
}

fn generate_secret() -> Result<[u8; 32], SessionError> {
    let mut secret = [0; 32];
    let filled = getrandom::fill(&mut secret).map(|()| secret);
    filled.map_err(|error| SessionError::Local(io::Error::other(error.to_string())))
}

/// `affected` describes the output or model that the failure invalidates.
fn make_failure_error(plan: &Plan, affected: Option<String>, failure: DataFailure) -> SessionError {
    let Some(origin) = describe_location(plan, failure.location) else {
        return SessionError::Protocol;
    };
    let location = match affected {
        Some(affected) if affected != origin => format!("{affected}: {origin}"),
        _ => origin,
    };
    SessionError::Failed { location, error: failure.error }
}

fn describe_location(plan: &Plan, location: ErrorLocation) -> Option<String> {
    match location {
        ErrorLocation::Table(index) => plan
            .tables
            .get(usize::from(index))
            .map(|table| format!("a query on table `{}`", table.name)),
        ErrorLocation::Model(index) => {
            plan.models.get(usize::from(index)).map(|model| format!("model `{}`", model.name))
        }
        ErrorLocation::Check(index) => {
            plan.checks.get(usize::from(index)).map(|check| format!("check `{}`", check.name))
        }
        ErrorLocation::Output(index) => {
            plan.outputs.get(usize::from(index)).map(|output| format!("output `{}`", output.name))
        }
    }
}
