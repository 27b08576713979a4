//! Runs every party and the host of one job in this process, over socket pairs.
//!
//! This is the layer under [`crate::run_locally`]. It takes prepared [`Inputs`], any [`Receiver`]
//! and any [`Link`] to a card, so tests can use it with the card's logic compiled natively.

use std::io;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::thread;
use std::time::Duration;
use strongroom_crypto::keys::{PartyKey, derive};
use strongroom_host_driver::{
    self as host, Activity, Link, LinkStats, Options, Party, STALL_LIMIT,
};
use strongroom_lines::{self as mpc, Part};
use strongroom_party::dial::HostStatusReader;
use strongroom_party::session::{Released, SessionError, Talk};
use strongroom_party::{Contract, Inputs, Receiver, Signer, SigningError};
use strongroom_protocol::agreement::Agreement;
use strongroom_protocol::attestation::Attestation;
use strongroom_protocol::plan::Plan;
use strongroom_protocol::types::Value;

#[derive(Debug, thiserror::Error)]
pub enum LocalJobError {
    #[error(transparent)]
    Host(#[from] host::Error),
    #[error("party `{party}`: {error}")]
    Party { party: String, error: SessionError },
    /// The job completed, and a party received this data error or failed check.
    #[error(transparent)]
    Failed(SessionError),
    #[error(transparent)]
    Signing(#[from] SigningError),
    #[error(transparent)]
    Mpc(#[from] mpc::Error),
    #[error("cannot set up the rehearsal: {0}")]
    System(#[from] io::Error),
}

impl LocalJobError {
    /// Whether a party's error only reports that the job failed somewhere else.
    fn is_secondary(&self) -> bool {
        match self {
            LocalJobError::Party { error, .. } => {
                matches!(error, SessionError::Connection(_) | SessionError::Refused(_))
            }
            LocalJobError::Mpc(error) => error.is_secondary(),
            _ => false,
        }
    }
}

/// Returns 32 bytes from the operating system's random source.
pub fn generate_secret() -> io::Result<[u8; 32]> {
    let mut secret = [0; 32];
    getrandom::fill(&mut secret)?;
    Ok(secret)
}

/// Returns a thread's result, or resumes its panic.
pub fn join_thread<T>(thread: thread::ScopedJoinHandle<T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// A job that completed on a card, whether or not its checks and outputs succeeded.
pub struct CompletedJob {
    pub link: LinkStats,
    /// The card's report to each party.
    pub released: Vec<Released>,
}

/// Both fields are indexed by party.
pub struct LocalJob {
    /// Each party's key, and the agreement that it signs.
    pub signers: Vec<(PartyKey, Agreement)>,
    /// The parameter values that each party sends.
    pub parameters: Vec<Vec<Value>>,
}

impl LocalJob {
    /// Gives each party a random key.
    pub fn new(
        contract: &Contract,
        plan: &Plan,
        parameters: &[Value],
        card: &Attestation,
    ) -> Result<LocalJob, LocalJobError> {
        Ok(LocalJob::with_secret(contract, plan, parameters, card, &generate_secret()?))
    }

    /// Derives each party's key from `secret` and the party's name.
    pub fn with_secret(
        contract: &Contract,
        plan: &Plan,
        parameters: &[Value],
        card: &Attestation,
        secret: &[u8; 32],
    ) -> LocalJob {
        let derive_key = |party| PartyKey::from_seed(&derive(secret, &format!("party {party}")));
        let keys: Vec<_> = plan.parties.iter().map(derive_key).collect();
        let terms = contract.create_terms(*card, keys.iter().map(PartyKey::public).collect());
        let agreement = Agreement { terms, plan: plan.clone() };
        LocalJob {
            parameters: vec![parameters.into(); keys.len()],
            signers: keys.into_iter().map(|key| (key, agreement.clone())).collect(),
        }
    }

    /// Authorizes the worker cards with these device keys in every party's agreement.
    pub fn set_workers(&mut self, device_keys: Vec<[u8; 32]>) {
        for (_, agreement) in &mut self.signers {
            agreement.terms.workers = device_keys.clone();
        }
    }

    /// Runs the job on one card. The rows in `receivers` are valid only if this succeeds.
    pub fn run(
        &self,
        link: &dyn Link,
        options: Options,
        inputs: &mut [Inputs],
        receivers: &mut [impl Receiver + Send],
    ) -> Result<LinkStats, LocalJobError> {
        self.run_with_workers(link, &[], options, inputs, receivers)
    }

    /// As [`LocalJob::run`], with links to the cards given to [`LocalJob::set_workers`].
    pub fn run_with_workers(
        &self,
        link: &dyn Link,
        workers: &[&dyn Link],
        options: Options,
        inputs: &mut [Inputs],
        receivers: &mut [impl Receiver + Send],
    ) -> Result<LinkStats, LocalJobError> {
        let job = self.run_to_completion(link, workers, options, inputs, receivers)?;
        for (report, (_, agreement)) in job.released.iter().zip(&self.signers) {
            report.verdict(&agreement.plan).map_err(LocalJobError::Failed)?;
        }
        Ok(job.link)
    }

    /// As [`LocalJob::run_with_workers`], but returns data errors and failed checks in `released`.
    pub fn run_to_completion(
        &self,
        link: &dyn Link,
        workers: &[&dyn Link],
        options: Options,
        inputs: &mut [Inputs],
        receivers: &mut [impl Receiver + Send],
    ) -> Result<CompletedJob, LocalJobError> {
        let party_names = self.get_party_names();
        let (released, link) = self.run_parties(
            inputs.iter_mut().zip(receivers),
            |party, (inputs, receiver)| {
                let mut run_session = || {
                    let mut session = Talk::open((&party.stream, &party.stream), &party.signer)?;
                    let report = session.run(party.parameters, inputs, receiver)?;
                    session.close()?;
                    Ok(report)
                };
                run_session().map_err(|error| LocalJobError::Party {
                    party: party_names[party.index].clone(),
                    error,
                })
            },
            |connections| Ok(host::relay_local_cluster(link, workers, connections, options)?),
        )?;
        Ok(CompletedJob { link, released })
    }

    /// Runs a job whose contract has no card, and returns `receivers` with the results.
    pub fn run_without_card<R: Receiver + Send + 'static>(
        &self,
        counters: &Activity,
        inputs: Vec<Inputs>,
        receivers: Vec<R>,
    ) -> Result<(Vec<R>, LinkStats), LocalJobError> {
        let parties = self.get_party_names();
        let listener =
            HostStatusReader { parties, idle_timeout: STALL_LIMIT, wait_timeout: Duration::ZERO };
        self.run_parties(
            inputs.into_iter().zip(receivers),
            |party, (inputs, receiver)| {
                let participant = Part {
                    joint: mpc::compile(&party.signer.agreement, party.parameters)?,
                    signer: Arc::new(party.signer),
                    parameters: party.parameters.into(),
                    inputs,
                    receiver,
                };
                // A local run does not count against `max_runs`.
                participant.perform(party.stream, listener, &mut |_| (), || Ok(()))
            },
            |connections| {
                host::exchange(connections, counters, None)
                    .map_err(|reason| mpc::Error::from(listener.make_abort_error(reason)).into())
            },
        )
    }

    fn get_party_names(&self) -> &[String] {
        &self.signers[0].1.plan.parties
    }

    /// Calls `run_party` on a thread for each element of `party_data`, and `relay` on this thread
    /// with the host's ends of their connections.
    fn run_parties<D: Send, T: Send>(
        &self,
        party_data: impl Iterator<Item = D>,
        run_party: impl Fn(LocalParty, D) -> Result<T, LocalJobError> + Sync,
        relay: impl FnOnce(&[Arc<Party>]) -> Result<LinkStats, LocalJobError>,
    ) -> Result<(Vec<T>, LinkStats), LocalJobError> {
        let mut parties = Vec::new();
        let mut host_connections = Vec::new();
        for (index, ((key, agreement), parameters)) in
            self.signers.iter().zip(&self.parameters).enumerate()
        {
            let signer = Signer::new(key.clone(), agreement.clone())?;
            let (stream, host_stream) = UnixStream::pair()?;
            parties.push(LocalParty { index, signer, parameters, stream });
            host_connections.push(Party::new(host_stream));
        }

        let run_party = &run_party;
        let (relay_result, party_results) = thread::scope(|scope| {
            let spawn_party = |(party, data)| scope.spawn(move || run_party(party, data));
            let threads: Vec<_> = parties.into_iter().zip(party_data).map(spawn_party).collect();
            let relay_result = relay(&host_connections);
            // Unblocks any party that is still reading.
            drop(host_connections);
            (relay_result, threads.into_iter().map(join_thread).collect::<Vec<_>>())
        });

        // One failure causes others. The root cause is a party's primary error if there is one,
        // otherwise the relay's error, otherwise a party's secondary error.
        let mut values = Vec::new();
        let mut secondary_error = None;
        for result in party_results {
            match result {
                Ok(value) => values.push(value),
                Err(error) if error.is_secondary() => _ = secondary_error.get_or_insert(error),
                Err(error) => return Err(error),
            }
        }
        let link_stats = relay_result?;
        match secondary_error {
            Some(error) => Err(error),
            None => Ok((values, link_stats)),
        }
    }
}

/// What one party's thread owns.
struct LocalParty<'a> {
    index: usize,
    signer: Signer,
    parameters: &'a [Value],
    /// Connected to the relay.
    stream: UnixStream,
}
