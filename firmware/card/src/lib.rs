//! Sessions, contracts and release inside the card.
//!
//! [`serve_job`] executes one job. A run authenticates the parties, verifies their signatures,
//! consumes a run, computes and seals the outputs, logs the receipt, and releases the outputs, in
//! that order. A worker card only executes its coordinator's tasks.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod cluster;
mod contract;
mod failures;
mod log;
mod models;
mod pages;
mod reads;
mod release;
mod sessions;

pub use strongroom_protocol::ledger;

use alloc::vec::Vec;
use contract::{SignedAgreement, VerifiedContract};
use failures::FailureSet;
use log::{AuditLog, RunToken};
use models::ModelStore;
use pages::{CoordinatorContext, JobPageStore};
use sessions::{SessionId, SessionManager};
use strongroom_crypto::identity::Identity;
use strongroom_crypto::keys::derive;
use strongroom_crypto::tls::TlsServer;
use strongroom_protocol::digest::digest;
use strongroom_protocol::link::{Channel, HostInterface, JobError};
use strongroom_protocol::message::{CardMessage, SessionCommand};
use strongroom_protocol::wire::enclosure::EnclosureServices;
use strongroom_query::{QueryJob, derive_job_key};

/// Heap bytes outside the engine's budget: for sessions, the plan, batches in flight and
/// fragmentation.
pub const RESERVED_BYTES: usize = 8 << 20;

/// Serves one job with a heap of `memory_bytes`.
pub fn serve_job(
    host: &mut dyn HostInterface,
    enclosure: &mut dyn EnclosureServices,
    identity: &Identity,
    memory_bytes: usize,
) {
    let mut sessions = SessionManager::new(host);
    let outcome =
        handle_job(&mut sessions, enclosure, identity, memory_bytes.saturating_sub(RESERVED_BYTES));
    sessions.finish_job(outcome);
}

/// Executes the command of the first peer that connects.
fn handle_job(
    sessions: &mut SessionManager,
    enclosure: &mut dyn EnclosureServices,
    identity: &Identity,
    memory_bytes: usize,
) -> Result<(), JobError> {
    let entropy = enclosure.get_entropy();
    let server = TlsServer::new(identity, &derive(&entropy, "tls"));
    let channel = sessions.host.accept()?;
    if channel == Channel::CARD {
        return cluster::run_worker(sessions, identity, &entropy, memory_bytes);
    }
    let Some(first_peer) = sessions.accept_session(channel, &server)? else { return Ok(()) };
    let agreement = SignedAgreement::new(&first_peer, identity)?;
    sessions.host.announce_contract(&agreement.id)?;
    let mut log = AuditLog::open(enclosure, identity, &agreement)?;
    match first_peer.hello.command {
        SessionCommand::Run(_) => {
            let contract = agreement.collect_signatures(first_peer, || {
                let channel = sessions.host.accept()?;
                sessions.accept_session(channel, &server)?.ok_or(JobError::Contract)
            })?;
            let model_store = ModelStore::open(sessions, &contract, identity)?;
            let run = log.start_run(sessions, contract.plan())?;
            let sealed = compute_run(
                sessions,
                &contract,
                &model_store,
                run,
                (identity, &server),
                &entropy,
                memory_bytes,
            )?;
            let receipt = log.log_receipt(sessions, sealed)?;
            // Delivery continues after a party disconnects or corrupts its session. Otherwise that
            // party could receive its outputs and revoke the contract before the others had
            // received theirs.
            let mut outcome = Ok(());
            for (party, session_id) in contract.iter_sessions() {
                match release::deliver_outputs(sessions, &mut log, &receipt, party, session_id) {
                    Ok(()) | Err(JobError::PartyDisconnected) => {}
                    Err(JobError::Tls) => outcome = Err(JobError::Tls),
                    Err(error) => return Err(error),
                }
            }
            outcome
        }
        SessionCommand::Collect(run) => {
            let receipt = log.load_receipt(sessions, run)?;
            release::deliver_outputs(
                sessions,
                &mut log,
                &receipt,
                agreement.party,
                first_peer.session_id,
            )
        }
        SessionCommand::Revoke => {
            revoke_contract(sessions, &mut log, agreement.party, first_peer.session_id)
        }
    }
}

/// Runs the query engine, and seals all outputs, models and manifests in the host's storage.
fn compute_run(
    sessions: &mut SessionManager,
    contract: &VerifiedContract,
    model_store: &ModelStore,
    run: RunToken,
    (identity, server): (&Identity, &TlsServer),
    entropy: &[u8; 32],
    memory_bytes: usize,
) -> Result<release::SealedRun, JobError> {
    let started = CardMessage::Started { run: run.number() };
    contract
        .iter_sessions()
        .try_for_each(|(_, session_id)| sessions.send_message(session_id, &started))?;
    let input_failures = failures::request_input_failures(sessions, contract)?;

    let secret = derive(entropy, "seeds");
    let derive_seed = |model: usize| {
        let bytes = digest("seed", &(secret, model));
        u64::from_be_bytes(core::array::from_fn(|index| bytes[index]))
    };
    let model_seeds: Vec<u64> = (0..contract.plan().models.len()).map(derive_seed).collect();
    let input_pages: Vec<u32> = contract.input_sizes().iter().map(|size| size.pages).collect();
    let job = QueryJob {
        plan: contract.plan(),
        input_pages: &input_pages,
        memory_bytes,
        model_seeds: &model_seeds,
        card_count: 1 + contract.terms().workers.len() as u16,
        secret: derive(entropy, "group"),
    };
    let nonce = derive(entropy, "nonce");
    let output_key = release::derive_output_key(identity, &nonce);
    let coordinator = CoordinatorContext {
        contract,
        models: &model_store.stored_models,
        output_key: &output_key,
        server,
    };
    let job_key = derive_job_key(&job.secret);
    let mut pages =
        JobPageStore::new(sessions, Some(coordinator), &derive(entropy, "spill"), job_key);
    let outcome = strongroom_query::run_job(&job, &mut pages)?;
    let digests = pages.finish()?;
    let failures = FailureSet::propagate(contract.plan(), input_failures, &outcome.failures);
    let models_secret = derive(entropy, "models");
    let models =
        model_store.seal_models(sessions, contract, &outcome.models, &failures, &models_secret)?;
    let outputs = outcome.outputs;
    let computed = release::ComputedRun { run, nonce, job_key, outputs, digests, failures, models };
    release::seal_run(sessions, contract, computed, &output_key, &derive(entropy, "salts"))
}

fn revoke_contract(
    sessions: &mut SessionManager,
    log: &mut AuditLog,
    party: u16,
    session_id: SessionId,
) -> Result<(), JobError> {
    log.log_revocation(sessions, party)?;
    sessions.send_message(session_id, &CardMessage::Revoked)?;
    sessions.close_session(session_id)
}
