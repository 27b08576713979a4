//! Seals each party's results in the host's storage, and delivers them once the receipt is logged.
//!
//! Delivery needs only the receipt, so a party can collect its results in a later job.

use crate::contract::VerifiedContract;
use crate::failures::FailureSet;
use crate::log::{AuditLog, LoggedReceipt, RunToken};
use crate::pages::JobDigests;
use crate::reads::derive_checksum_key;
use crate::sessions::{SessionId, SessionManager};
use alloc::boxed::Box;
use alloc::vec::Vec;
use serde::{Deserialize, Serialize};
use strongroom_crypto::identity::Identity;
use strongroom_crypto::seal::PageKey;
use strongroom_protocol::digest::{Hash, digest};
use strongroom_protocol::link::{JobError, PAGE_BYTES, SpillId};
use strongroom_protocol::message::{self, CardMessage, DataFailure};
use strongroom_protocol::model_persistence::ModelId;
use strongroom_protocol::receipt::{
    Openings, PartyReport, Receipt, ResultStatus, RunSummary, Salted, SealedOutput,
};
use strongroom_query::StoredOutput;

/// A run whose outputs are in the host's storage.
pub struct ComputedRun {
    pub run: RunToken,
    pub nonce: [u8; 32],
    pub job_key: Hash,
    pub outputs: Vec<StoredOutput>,
    pub digests: JobDigests,
    pub failures: FailureSet,
    pub models: Vec<(u16, ModelId)>,
}

/// Proof that everything that the receipt commits to is in the host's storage.
pub struct SealedRun(Receipt);

impl SealedRun {
    pub fn into_receipt(self) -> Receipt {
        self.0
    }
}

/// Describes one party's results. Only the firmware that sealed it can open it, so it needs no
/// version.
#[derive(Serialize, Deserialize)]
struct DeliveryManifest {
    openings: Openings,
    report: Salted<PartyReport>,
    /// The spill id of each of the party's outputs.
    spills: Vec<u32>,
}

/// Reserved ids count down from `u32::MAX`, while the engine's count up from 1. Number `n` holds
/// the manifest of party `n`.
pub const fn get_reserved_spill(number: u16) -> SpillId {
    SpillId(u32::MAX - number as u32)
}

pub fn derive_output_key(identity: &Identity, nonce: &[u8; 32]) -> PageKey {
    PageKey::new(&identity.derive_secret("outputs", nonce))
}

/// Stores each party's manifest. The commitments' salts derive from `secret`, which must be unique
/// to the run.
pub fn seal_run(
    sessions: &mut SessionManager,
    contract: &VerifiedContract,
    ComputedRun { run, nonce, job_key, outputs, digests, failures, models }: ComputedRun,
    key: &PageKey,
    secret: &[u8; 32],
) -> Result<SealedRun, JobError> {
    if outputs.iter().any(|stored| stored.spill.0 >= get_reserved_spill(u16::MAX).0) {
        return Err(JobError::Limit);
    }
    let plan = contract.plan();
    let trainers = plan.find_trainers();
    // A failed check suppresses all other failures, so that parties learn nothing more.
    let get_status = |failure: Option<DataFailure>| ResultStatus {
        failure: failure.filter(|_| failures.run.is_none()),
    };
    let value =
        RunSummary { parameters: contract.parameters().into(), models, failure: failures.run };
    let summary = Salted { salt: digest("summary", secret), value };
    let mut parties = Vec::new();
    for (run_inputs, party) in contract.iter_run_inputs().zip(0..) {
        let mut report = PartyReport {
            budget_usage: run.budget_usage(),
            checksum_key: derive_checksum_key(&job_key, party),
            input_checksums: plan
                .inputs_of(party)
                .map(|input| digests.inputs[input].clone())
                .collect(),
            output_statuses: Vec::new(),
            model_statuses: Vec::new(),
        };
        for &(model, _) in &summary.value.models {
            let is_trainer = trainers[usize::from(model)].contains(&party);
            let failure = failures.models[usize::from(model)].filter(|_| is_trainer);
            report.model_statuses.push(get_status(failure));
        }
        let mut spills = Vec::new();
        let mut sealed = Vec::new();
        for (stored, digest) in outputs.iter().zip(&digests.outputs) {
            if stored.recipients.contains(&party) {
                let failure = failures.outputs[usize::from(stored.output)];
                // The digest of rows that are not released would let a party test guesses at them.
                let is_released = failures.run.or(failure).is_none();
                let digest = if is_released { *digest } else { Hash::default() };
                spills.push(stored.spill.0);
                sealed.push(SealedOutput {
                    pages: stored.size.pages,
                    text_capacity: stored.size.text_capacity,
                    digest,
                });
                report.output_statuses.push(get_status(failure));
            }
        }
        let outputs = Salted { salt: digest("outputs", &(secret, party)), value: sealed };
        let report = Salted { salt: digest("report", &(secret, party)), value: report };
        let openings =
            Openings { summary: summary.clone(), input: run_inputs.input.clone(), outputs };
        parties.push(openings.compute_commitments(Some(&report)));

        let spill = get_reserved_spill(party);
        let mut page_indexes = 0..;
        sessions.host.retain_spill(spill)?;
        message::write(&DeliveryManifest { openings, report, spills }, |page| {
            sessions.store_page(key, spill, page_indexes.next().unwrap_or_default(), page)
        })?;
    }
    Ok(SealedRun(Receipt {
        run: run.number(),
        nonce,
        summary: summary.compute_commitment(),
        parties,
    }))
}

/// Sends `party` its manifest and outputs. Invariant: an output that is not released is read and
/// sent like any other, with its pages zeroed, so the traffic does not reveal a failure.
pub fn deliver_outputs(
    sessions: &mut SessionManager,
    log: &mut AuditLog,
    logged: &LoggedReceipt,
    party: u16,
    session_id: SessionId,
) -> Result<(), JobError> {
    let key = &derive_output_key(log.identity, &logged.receipt().nonce);
    let spill = get_reserved_spill(party);
    let manifest = message::read(|bytes| {
        let page_index = (bytes.len() / PAGE_BYTES) as u32;
        sessions.host.request_pages(spill, page_index, 1)?;
        sessions.load_page(key, spill, page_index).map(|page| bytes.extend(page))
    });
    let DeliveryManifest { openings, report, spills } = manifest?.ok_or(JobError::Spill)?;
    let release = Box::new((logged.signed_entry().clone(), openings.clone(), report.clone()));
    sessions.send_message(session_id, &CardMessage::ReleaseWithReport(release))?;
    sessions.releasing_session = Some(session_id);

    let mut page = Box::new([0; PAGE_BYTES]);
    let outputs = openings.outputs.value.iter().zip(&report.value.output_statuses);
    for (&spill, (output, status)) in spills.iter().zip(outputs) {
        let is_released = openings.summary.value.failure.or(status.failure).is_none();
        sessions.host.request_pages(SpillId(spill), 0, output.pages)?;
        for page_index in 0..output.pages {
            let stored = sessions.load_page(key, SpillId(spill), page_index)?;
            if is_released {
                page.copy_from_slice(stored);
            } else {
                page.fill(0);
            }
            sessions.send_page(session_id, &page)?;
        }
    }
    sessions.close_session(session_id)?;
    if spills.is_empty() { Ok(()) } else { log.log_delivery(sessions, logged.receipt().run, party) }
}
