//! Deterministic simulation of a faulty host and faulty parties against the real card logic, party
//! sessions and TLS.
//!
//! A seed determines one card's [`SimulatorScenario`]: jobs with one injected fault each, each
//! followed by a fault-free job. It fixes every choice and the order of all traffic. Only the
//! session secrets vary.

mod card;
mod faults;
mod host;
mod party;

pub use card::{NativeSimulatedCard, SimulatedCard, serve_over_link};
pub use faults::{InjectionPoint, SimulatedFault};
pub use host::SimulatedHost;

use crate::contract_fixture::{
    ContractFixture, FAILING_PARAMETER, JOIN_FIXTURE, PARAMETER_VALUES, POOLED_FIXTURE,
    build_parameters,
};
use crate::party_session::{SessionAction, SessionObservation};
use fastrand::Rng;
use host::{ContractRunId, HostStorage, PersistentState, get_sealed_run};
use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;
use strongroom_party::audit::History;
use strongroom_protocol::agreement::{Agreement, MaxRuns};
use strongroom_protocol::digest::Hash;
use strongroom_protocol::link::JobError;
use strongroom_protocol::message::encode;
use strongroom_protocol::receipt::LogEvent;

/// Which parties received the correct result. The others received none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum DeliveryOutcome {
    AllParties,
    SomeParties,
    NoParty,
}

#[derive(Clone, Copy, Debug)]
enum JobKind {
    /// A run with this value of the parameter `n`.
    Run(u16),
    /// A party index, and the run to collect, or `None` for the latest.
    Collect(u16, Option<u32>),
}

pub struct SimulatorScenario<'a> {
    seed: u64,
    rng: Rng,
    card: &'a mut dyn SimulatedCard,
    fixture: &'static ContractFixture,
    agreement: Agreement,
    contract_id: Hash,
    max_runs: u32,
    /// How many of this contract's jobs have read rows.
    input_read_count: u32,
    state: PersistentState,
    /// The number of injection points of each kind in a fault-free collect job.
    collect_point_counts: BTreeMap<InjectionPoint, usize>,
    /// The value of the parameter in each run that started.
    parameter_by_run: BTreeMap<ContractRunId, u16>,
    /// An early snapshot of the host's storage. `lost_runs` are the runs that restoring it lost.
    backup: HostStorage,
    lost_runs: Option<BTreeSet<ContractRunId>>,
    job_history: Vec<(JobKind, Option<(SimulatedFault, usize)>)>,
}

impl Drop for SimulatorScenario<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("seed {} failed after these jobs: {:?}", self.seed, self.job_history);
        }
    }
}

impl<'a> SimulatorScenario<'a> {
    /// Starts on a card with an empty log, with a fault-free run and a fault-free collect.
    pub fn new(card: &'a mut dyn SimulatedCard, seed: u64) -> SimulatorScenario<'a> {
        let mut rng = Rng::with_seed(seed);
        let fixture: &ContractFixture = if rng.bool() { &JOIN_FIXTURE } else { &POOLED_FIXTURE };
        let agreement = fixture.build_agreement(card.get_attestation());
        let mut scenario = SimulatorScenario {
            seed,
            rng,
            card,
            fixture,
            agreement,
            contract_id: Hash::default(),
            max_runs: 0,
            input_read_count: 0,
            state: PersistentState::default(),
            collect_point_counts: BTreeMap::new(),
            parameter_by_run: BTreeMap::new(),
            backup: HostStorage::default(),
            lost_runs: None,
            job_history: Vec::new(),
        };
        scenario.renew_contract();
        scenario.run_job(JobKind::Run(1), None);
        scenario.run_job(JobKind::Collect(0, None), None);
        scenario.backup = scenario.state.storage.clone();
        scenario
    }

    fn renew_contract(&mut self) {
        self.max_runs = self.rng.u32(1..8);
        self.input_read_count = 0;
        self.agreement.terms.name += "+";
        self.agreement.terms.max_runs = MaxRuns::Total(self.max_runs);
        self.contract_id = self.agreement.to_cover().id();
    }

    fn count_consumed_runs(&self) -> u32 {
        self.parameter_by_run.keys().filter(|run| run.0 == self.contract_id).count() as u32
    }

    fn list_sealed_runs(&self) -> Vec<u32> {
        let runs = self.state.committed.iter().filter_map(get_sealed_run);
        runs.filter(|run| run.0 == self.contract_id).map(|run| run.1).collect()
    }

    fn pick_job_kind(&mut self, is_collect: bool) -> JobKind {
        let run = self.rng.choice(self.list_sealed_runs()).filter(|_| self.rng.bool());
        match is_collect {
            true => JobKind::Collect(self.rng.u16(self.fixture.get_party_ids()), run),
            false => JobKind::Run(self.rng.choice(PARAMETER_VALUES).unwrap()),
        }
    }

    /// Runs one job with `fault`, and then a fault-free one. Returns `None` if the job had no
    /// injection point for `fault`.
    pub fn inject_fault(&mut self, fault: SimulatedFault) -> Option<DeliveryOutcome> {
        let is_collect = match fault.get_injection_point() {
            InjectionPoint::ReceiptLoad => true,
            InjectionPoint::Party => false,
            _ => self.rng.u8(..4) == 0,
        };
        let mut kind = self.pick_job_kind(is_collect);
        if fault == SimulatedFault::UncommittedReceipt {
            // The second write of a run is its receipt, and by then the host has its outputs.
            self.run_job(JobKind::Run(2), Some((SimulatedFault::CutBeforeWrite, 1)));
            let sealed = self.list_sealed_runs();
            let run = (1..=self.count_consumed_runs()).rfind(|run| !sealed.contains(run));
            kind = JobKind::Collect(0, run.or(Some(self.count_consumed_runs() + 1)));
        } else if fault == SimulatedFault::StorageRolledBack {
            self.state.storage = self.backup.clone();
            self.lost_runs =
                Some(self.state.committed.iter().filter_map(get_sealed_run).skip(1).collect());
        }
        let point_counts = if is_collect {
            &self.collect_point_counts
        } else {
            &self.state.transcript.injection_point_counts
        };
        let skip_count =
            self.rng.usize(..point_counts.get(&fault.get_injection_point()).copied().unwrap_or(1));
        let outcome = self.run_job(kind, Some((fault, skip_count)));

        let is_collect = !self.list_sealed_runs().is_empty() && self.rng.u8(..4) > 0;
        let kind = self.pick_job_kind(is_collect);
        self.run_job(kind, None);
        if self.count_consumed_runs() == self.max_runs && self.rng.u8(..4) > 0 {
            self.renew_contract();
        }
        outcome
    }

    /// Runs a job and asserts the invariants that must hold after it.
    fn run_job(
        &mut self,
        kind: JobKind,
        fault: Option<(SimulatedFault, usize)>,
    ) -> Option<DeliveryOutcome> {
        self.job_history.push((kind, fault));
        let fixture = self.fixture;
        let consumed_runs = self.count_consumed_runs();
        let sealed = self.list_sealed_runs();
        let (mut sessions, run, should_succeed) = match kind {
            JobKind::Run(n) => (
                fixture.create_run_sessions(&self.agreement, n),
                consumed_runs + 1,
                consumed_runs < self.max_runs,
            ),
            JobKind::Collect(party, run) => {
                let session =
                    fixture.create_session(&self.agreement, party, SessionAction::Collect(run));
                let run = run.or(sealed.last().copied()).unwrap_or(0);
                (vec![session], run, sealed.contains(&run))
            }
        };
        let session_count = sessions.len();
        let run = (self.contract_id, run);
        if let (JobKind::Run(n), Some((fault, _))) = (kind, fault)
            && fault.get_injection_point() == InjectionPoint::Party
        {
            fault.apply_to_sessions(&mut sessions, (fixture, &self.agreement, n), &mut self.rng);
        }
        self.rng.shuffle(&mut sessions);

        let entry_count = self.state.committed.len();
        let mut host = SimulatedHost::new(take(&mut self.state), sessions, fault, self.rng.fork());
        self.card.serve(&mut host);
        let observations = host.finish_sessions();
        self.state = take(&mut host.state);
        let injected = fault.map(|fault| fault.0).filter(|_| host.has_injected);

        for signed in &self.state.committed[entry_count..] {
            if let (LogEvent::Started { run: number }, JobKind::Run(n)) =
                (&signed.entry.event, kind)
            {
                assert_eq!((signed.entry.contract, *number), run);
                assert!(self.parameter_by_run.insert(run, n).is_none());
            }
        }
        self.input_read_count += u32::from(host.has_read_rows);
        assert!(
            self.input_read_count <= self.count_consumed_runs(),
            "rows were read without consuming a run"
        );
        assert!(self.count_consumed_runs() <= self.max_runs, "the contract exceeded max_runs");
        observations.iter().for_each(|observation| self.verify_observation(observation, run));

        let served_count =
            observations.iter().filter(|observation| observation.is_served()).count();
        let is_lost = self.lost_runs.as_ref().is_some_and(|lost| lost.contains(&run));
        let has_no_receipt = observations.iter().all(|observation| observation.receipt.is_none());
        match injected.map(|fault| (fault, fault.get_injection_point())) {
            _ if !should_succeed => assert!(has_no_receipt, "{observations:?}"),
            None
            | Some((SimulatedFault::BadCloseNotify | SimulatedFault::StorageRolledBack, _))
                if !is_lost =>
            {
                assert_eq!(served_count, session_count, "{:?}: {observations:?}", host.outcome);
            }
            Some((SimulatedFault::WrongRowCount, _)) => {
                assert!(has_no_receipt && self.list_sealed_runs() == sealed)
            }
            Some((SimulatedFault::OldFlash, _) | (_, InjectionPoint::Party)) => {
                assert!(
                    has_no_receipt && self.state.committed.len() == entry_count,
                    "{observations:?}"
                );
            }
            _ => {}
        }
        // The card must detect these faults itself, without relying on the parties.
        if injected.is_some_and(|fault| {
            matches!(
                fault.get_injection_point(),
                InjectionPoint::Page | InjectionPoint::ReceiptLoad
            )
        }) {
            let is_detected =
                matches!(host.outcome, Some(Err(JobError::Spill | JobError::OutputNotRetained)));
            assert!(is_detected, "{:?}", host.outcome);
        }
        match kind {
            _ if fault.is_some() || served_count < session_count => {}
            JobKind::Run(_) => self.state.transcript = host.transcript,
            JobKind::Collect(..) => {
                self.collect_point_counts = host.transcript.injection_point_counts
            }
        }
        injected.map(|_| match served_count {
            0 => DeliveryOutcome::NoParty,
            _ if served_count == session_count => DeliveryOutcome::AllParties,
            _ => DeliveryOutcome::SomeParties,
        })
    }

    /// Asserts that the party received only its own rows of the expected `run`.
    fn verify_observation(&self, observation: &SessionObservation, run: ContractRunId) {
        let Some(receipt) = &observation.receipt else {
            return assert!(
                !observation.is_served() && observation.outputs.is_empty(),
                "{observation:?}"
            );
        };
        assert_eq!(get_sealed_run(&receipt.signed), Some(run));
        let n = self.parameter_by_run[&run];
        assert_eq!(receipt.openings.summary.value.parameters, build_parameters(n));
        let expected = &self.fixture.expected_outputs[&(observation.party, n)];
        if observation.is_served() {
            assert_eq!(
                (&observation.outputs, observation.result.is_ok()),
                (expected, n != FAILING_PARAMETER)
            );
        }
        for ((_, lines), (_, expected_lines)) in observation.outputs.iter().zip(expected) {
            assert!(lines.iter().all(|line| expected_lines.contains(line)), "{lines:?}");
        }
    }

    /// Asserts that the host's log verifies, unless restoring the backup left a gap in it.
    pub fn verify_log(&self) {
        let log = &self.state.storage.log;
        let committed = &self.state.committed;
        let file = tempfile::NamedTempFile::new().unwrap();
        let lines: String = log.iter().map(|signed| hex::encode(encode(signed)) + "\n").collect();
        std::fs::write(&file, lines).unwrap();
        let history = History::verify(file.path(), &self.agreement.to_cover());
        if self.lost_runs.is_none() || committed.iter().all(|signed| log.contains(signed)) {
            let history = history.unwrap();
            assert_eq!(history.head, committed.last().unwrap().entry.compute_hash());
            assert_eq!(history.runs.len() as u32, self.count_consumed_runs());
        } else {
            history.unwrap_err();
        }
    }
}
