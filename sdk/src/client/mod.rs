//! One party's operations on a signed contract, through a host on the network.

mod data_check;
mod run_counter;

pub use data_check::{DataCheckOutcome, DataChecker, InputSummary, PartyIdentity};

use crate::outputs::{StagedResults, commit_results, require_no_results, summarize_results};
use crate::{
    CardFeature, Error, InputOptions, JobResults, OutputOptions, ProgressCallback, ProgressEvent,
};
use run_counter::RunCounterStore;
use std::io;
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;
use strongroom_host_driver::STALL_LIMIT;
use strongroom_lines::Part;
use strongroom_party::dial::{CardRecordReader, Dial};
use strongroom_party::session::{Released, RunStatus, SessionError, Talk};
use strongroom_party::{
    Contract, Inputs, Results, Signer, estimate_host_storage, get_unix_time, keys, receipt,
};
use strongroom_protocol::agreement::Agreement;
use strongroom_protocol::plan::Plan;
use strongroom_protocol::types::Value;
use strongroom_wire::storage::StorageEstimate;

type CardSession<'a, 'b> = Talk<'a, CardRecordReader, &'b TcpStream>;

#[derive(Clone, Debug)]
pub struct HostOptions {
    /// `HOST:PORT`.
    pub address: String,
    /// How long the host may send nothing before the connection counts as broken.
    pub idle_timeout: Duration,
}

impl HostOptions {
    /// Uses the default `idle_timeout`.
    pub fn new(address: impl Into<String>) -> HostOptions {
        HostOptions { address: address.into(), idle_timeout: STALL_LIMIT }
    }
}

#[derive(Clone, Debug)]
pub struct JoinOptions {
    /// This party's inputs.
    pub inputs: InputOptions,
    pub outputs: OutputOptions,
    /// How long to wait for the other parties to connect.
    pub peer_timeout: Duration,
}

/// A run that completed, as one party sees it.
#[must_use = "some outputs may have failed; call `require_success`"]
#[derive(Clone, Debug)]
pub struct JoinOutcome {
    /// The run's number under this contract, from 1.
    pub run: u32,
    pub parameters: Vec<Value>,
    pub results: JobResults,
    /// False if a check or all of this party's outputs failed. Nothing was written then.
    pub is_committed: bool,
    /// The card's receipt. `None` with no card, or if nothing was written.
    pub receipt_path: Option<PathBuf>,
    /// False if the connection broke after the results arrived. The card's log may then not record
    /// their delivery.
    pub is_delivery_confirmed: bool,
}

impl JoinOutcome {
    /// Fails if this party received a data error or a failed check.
    pub fn require_success(&self) -> Result<(), Error> {
        if self.results.errors.is_empty() {
            return Ok(());
        }
        let errors = self.results.errors.clone();
        Err(Error::RunFailed { run: self.run, errors, has_outputs: self.is_committed })
    }
}

/// One party to a contract that it has signed. Each operation opens its own connection.
pub struct PartyClient {
    contract_path: PathBuf,
    signer: Arc<Signer>,
    host: HostOptions,
}

impl PartyClient {
    /// Loads the contract, the private key, and the files that signing wrote beside the contract.
    pub fn load(
        contract_path: &Path,
        key_path: &Path,
        host: HostOptions,
    ) -> Result<PartyClient, Error> {
        let signer = Arc::new(load_signer(contract_path, key_path)?);
        Ok(PartyClient { contract_path: contract_path.into(), signer, host })
    }

    /// The terms and the plan that this party signed.
    pub fn get_agreement(&self) -> &Agreement {
        &self.signer.agreement
    }

    pub fn get_party_name(&self) -> &str {
        self.signer.name()
    }

    pub fn has_card(&self) -> bool {
        self.signer.agreement.terms.without_card.is_none()
    }

    /// Takes part in a run, and writes this party's results.
    ///
    /// Everything that can be checked locally is checked before connecting, so that it does not
    /// cost a run. An output with a data error does not fail this call: see
    /// [`JoinOutcome::require_success`]. After a failure, see [`Error::get_run_status`].
    pub fn join(
        &self,
        options: &JoinOptions,
        on_progress: ProgressCallback,
    ) -> Result<JoinOutcome, Error> {
        let Agreement { terms, plan } = &self.signer.agreement;
        let outputs = &options.outputs;
        require_no_results(&outputs.directory.join(self.get_party_name()))?;
        // A card enforces `max_runs`. With no card, each party enforces it for itself.
        let run_counter = RunCounterStore::new(&self.contract_path, &self.signer);
        if !self.has_card() {
            run_counter.require_available_run(get_unix_time())?;
        }
        let (parameters, mut inputs) =
            prepare_inputs(&options.inputs, plan, self.signer.party, Some(terms.expires))?;
        outputs.require_writable(&self.signer)?;

        let dial = self.create_dial(Some(options.peer_timeout));
        if self.has_card() {
            let Signer { agreement, party, .. } = &*self.signer;
            let estimate = estimate_host_storage(agreement, &parameters, *party, &inputs.sizes);
            self.receive_from_card(
                &dial,
                Some(&estimate),
                outputs,
                on_progress,
                |session, writer| session.run(&parameters, &mut inputs, writer),
            )
        } else {
            self.compute_with_peers(&dial, outputs, on_progress, &run_counter, parameters, inputs)
        }
    }

    /// Fetches this party's outputs of run number `run`, or of the last sealed run if it is `None`.
    /// Starts no run, and needs no other party.
    pub fn collect(
        &self,
        run: Option<u32>,
        outputs: &OutputOptions,
        on_progress: ProgressCallback,
    ) -> Result<JoinOutcome, Error> {
        require_no_results(&outputs.directory.join(self.get_party_name()))?;
        self.require_card(CardFeature::Collect)?;
        outputs.require_writable(&self.signer)?;
        let dial = self.create_dial(None);
        self.receive_from_card(&dial, None, outputs, on_progress, |session, writer| {
            session.collect(run, writer)
        })
    }

    /// Makes the card reject this contract from now on, for every party.
    pub fn revoke(&self, on_progress: ProgressCallback) -> Result<(), Error> {
        self.require_card(CardFeature::Revoke)?;
        self.run_card_session(&self.create_dial(None), None, on_progress, |mut session| {
            session.revoke()?;
            // The card has confirmed the revocation, so a failure to close does not matter.
            session.close().ok();
            Ok(())
        })
    }

    /// Sends `request` to the card, and commits the results that it returns.
    fn receive_from_card(
        &self,
        dial: &Dial,
        estimate: Option<&StorageEstimate>,
        outputs: &OutputOptions,
        on_progress: ProgressCallback,
        request: impl FnOnce(&mut CardSession, &mut Results) -> Result<Released, SessionError>,
    ) -> Result<JoinOutcome, Error> {
        let mut writer = outputs.create_writer(self.get_party_name(), true);
        let mut run_status = RunStatus::NotSpent;
        let result = self.run_card_session(dial, estimate, on_progress, |mut session| {
            let report = request(&mut session, &mut writer);
            run_status = session.get_run_status();
            let report = report?;
            let run = report.run;
            let parameters = report.summary.parameters.clone();
            // The card logs the delivery when the session closes, so the files are committed first.
            let mut outcome = self
                .commit(run, parameters, writer, Some(report), outputs)
                .map_err(SessionError::Local)?;
            // A failed run is closed like any other, so that the host cannot distinguish them.
            outcome.is_delivery_confirmed = session.close().is_ok();
            Ok(outcome)
        });
        result.map_err(|error| self.add_run_context(error, run_status))
    }

    /// Runs the job by secure multi-party computation, and commits its results.
    fn compute_with_peers(
        &self,
        dial: &Dial,
        outputs: &OutputOptions,
        on_progress: ProgressCallback,
        run_counter: &RunCounterStore,
        parameters: Vec<Value>,
        inputs: Inputs,
    ) -> Result<JoinOutcome, Error> {
        let participant = Part {
            signer: self.signer.clone(),
            joint: strongroom_lines::compile(&self.signer.agreement, &parameters)?,
            parameters: parameters.clone(),
            inputs,
            receiver: outputs.create_writer(self.get_party_name(), false),
        };
        self.report_job_started(on_progress);
        let mut started_run = None;
        let is_run_requested = Arc::new(AtomicBool::new(false));
        let result = participant.perform_with_request_flag(
            dial.connect()?,
            dial.make_status_reader(),
            &mut |status| on_progress(ProgressEvent::Status(status)),
            || run_counter.consume_run(get_unix_time()).map(|run| started_run = Some(run)),
            is_run_requested.clone(),
        );
        let run_status = match started_run {
            Some(run) => RunStatus::Spent(run),
            None if is_run_requested.load(SeqCst) => RunStatus::PossiblySpent,
            None => RunStatus::NotSpent,
        };
        result
            .and_then(|writer| {
                let run = started_run.expect("`perform` consumes a run before it succeeds");
                self.commit(run, parameters, writer, None, outputs)
                    .map_err(Error::map_write(&outputs.directory))
            })
            .map_err(|error| self.add_run_context(error, run_status))
    }

    /// Writes the files of a completed run. `report` is the card's, or `None` with no card.
    fn commit(
        &self,
        run: u32,
        parameters: Vec<Value>,
        writer: Results,
        report: Option<Released>,
        outputs: &OutputOptions,
    ) -> io::Result<JoinOutcome> {
        let plan = &self.signer.agreement.plan;
        let is_committed = report.as_ref().is_none_or(|report| {
            report.verdict(plan).is_ok() || (report.summary.failure.is_none() && !writer.is_empty())
        });
        let has_receipt = is_committed && report.is_some();
        let party_directory = outputs.directory.join(self.get_party_name());

        let staged = vec![StagedResults { party: self.signer.party, writer, report }];
        let mut results = summarize_results(plan, &staged);
        if is_committed {
            results.files = commit_results(staged)?;
        }
        Ok(JoinOutcome {
            run,
            parameters,
            results,
            is_committed,
            receipt_path: has_receipt.then(|| party_directory.join(receipt::FILE_NAME)),
            is_delivery_confirmed: true,
        })
    }

    /// Connects, verifies the card's attestation, and passes the session to `operation`.
    fn run_card_session<T>(
        &self,
        dial: &Dial,
        estimate: Option<&StorageEstimate>,
        on_progress: ProgressCallback,
        operation: impl FnOnce(CardSession) -> Result<T, SessionError>,
    ) -> Result<T, Error> {
        self.report_job_started(on_progress);
        let on_status = &mut |status: &_| on_progress(ProgressEvent::Status(status));
        Ok(dial.call_with_estimate(estimate, on_status, |stream| {
            operation(Talk::open(stream, &self.signer)?)
        })?)
    }

    /// `peer_timeout` is `None` for an operation that needs no other party.
    fn create_dial(&self, peer_timeout: Option<Duration>) -> Dial<'_> {
        Dial {
            address: &self.host.address,
            signer: &self.signer,
            alone: peer_timeout.is_none(),
            stall_limit: self.host.idle_timeout,
            wait: peer_timeout.unwrap_or_default(),
        }
    }

    fn report_job_started(&self, on_progress: ProgressCallback) {
        let parties = &self.signer.agreement.plan.parties;
        on_progress(ProgressEvent::JobStarted { parties, has_card: self.has_card() });
    }

    fn require_card(&self, feature: CardFeature) -> Result<(), Error> {
        if self.has_card() { Ok(()) } else { Err(Error::CardRequired(feature)) }
    }

    fn add_run_context(&self, error: Error, run_status: RunStatus) -> Error {
        let has_card = self.has_card();
        match run_status {
            RunStatus::NotSpent => error,
            RunStatus::PossiblySpent => Error::RunUnconfirmed { source: Box::new(error), has_card },
            RunStatus::Spent(run) => {
                Error::RunInterrupted { run, source: Box::new(error), is_collectable: has_card }
            }
        }
    }
}

fn load_signer(contract_path: &Path, key_path: &Path) -> Result<Signer, Error> {
    let contract = Contract::load(contract_path)?;
    let terms = contract.terms().map_err(Error::map_invalid(contract_path))?;
    Ok(Signer::load(contract_path, &terms, &contract.parties, keys::read_private(key_path)?)?)
}

/// Parses the parameters and reads `party`'s tables. `expires` is in Unix seconds.
fn prepare_inputs(
    options: &InputOptions,
    plan: &Plan,
    party: u16,
    expires: Option<i64>,
) -> Result<(Vec<Value>, Inputs), Error> {
    // The run checks this too, but only after every party has connected.
    if let Some(expires) = expires.filter(|&expires| get_unix_time() >= expires) {
        return Err(Error::Expired(expires));
    }
    let parameters = options.parse_parameters(plan)?;
    let inputs = options.read_for_party(plan, party, &parameters)?;
    Ok((parameters, inputs))
}
