//! Mutual authentication of the cards of one job, and the sealing of their task reports.
//!
//! A worker connects to the coordinator over TLS, and each verifies the other's certificate chain.
//! If the contract lists the worker's device key, the worker receives the job key. All other
//! messages are sealed under keys that are reachable only from the job key, so the host can store
//! them for any card.

use crate::pages::JobPageStore;
use crate::reads::ReadChecksums;
use crate::sessions::{SessionManager, to_job_error};
use alloc::vec;
use alloc::vec::Vec;
use strongroom_crypto::identity::Identity;
use strongroom_crypto::keys::derive;
use strongroom_crypto::seal::{PageKey, SEALED_BYTES};
use strongroom_crypto::tls::{self, TlsServer};
use strongroom_protocol::agreement::ContractTerms;
use strongroom_protocol::cluster::STREAM_SPILL_ID;
use strongroom_protocol::digest::{Hash, digest};
use strongroom_protocol::link::{BODY_BYTES, JobError, PAGE_BYTES};
use strongroom_protocol::message;
use strongroom_query::TaskReport;

const SALT_BYTES: usize = BODY_BYTES - SEALED_BYTES;

/// Sends `job_key` to the worker on the card channel, if `terms.workers` lists it. A failed
/// handshake or a disconnect is not an error, since another card can execute the worker's tasks.
pub fn authorize_worker(
    sessions: &mut SessionManager,
    server: &TlsServer,
    terms: &ContractTerms,
    job_key: &Hash,
) -> Result<(), JobError> {
    let transport = &mut sessions.get_card_transport();
    let result =
        server.accept_worker(transport, &terms.card).and_then(|(mut session, device_key)| {
            let key = terms.workers.contains(&device_key).then_some(job_key);
            message::write(&key, |page| session.write_page(transport, page))
        });
    match result.map_err(to_job_error) {
        Ok(()) | Err(JobError::Tls | JobError::PartyDisconnected) => Ok(()),
        error => error,
    }
}

/// Connects to the coordinator on the card channel, and executes tasks until shutdown.
pub fn run_worker(
    sessions: &mut SessionManager,
    identity: &Identity,
    entropy: &[u8; 32],
    memory_bytes: usize,
) -> Result<(), JobError> {
    let transport = &mut sessions.get_card_transport();
    let mut session = tls::connect_as_worker(transport, identity, &derive(entropy, "tls"))
        .map_err(to_job_error)?;
    let key: Option<Option<Hash>> =
        message::read(|bytes| session.read_page(transport).map(|page| bytes.extend(page)))
            .map_err(to_job_error)?;
    let job_key = key.flatten().ok_or(JobError::WorkerNotAuthorized)?;
    let mut pages = JobPageStore::new(sessions, None, &derive(entropy, "spill"), job_key);
    strongroom_query::run_worker(&mut pages, memory_bytes, &job_key, derive(entropy, "tasks"))
}

fn derive_report_key(job_key: &Hash, salt: &[u8]) -> PageKey {
    PageKey::new(&digest("report", &(job_key, salt)))
}

/// Returns the sealed report followed by its salt. The salt is a keyed digest of the report, so
/// distinct reports never share a key and nonce.
pub fn seal_report(
    job_key: &Hash,
    report: &(&TaskReport, ReadChecksums),
) -> Result<Vec<u8>, JobError> {
    let bytes = message::encode(report);
    let mut body = vec![0; BODY_BYTES];
    body[..PAGE_BYTES].get_mut(..bytes.len()).ok_or(JobError::Limit)?.copy_from_slice(&bytes);
    let (page, salt) = body.split_first_chunk_mut().expect("a body holds a sealed page");
    salt.copy_from_slice(&digest("report salt", &(job_key, report))[..SALT_BYTES]);
    derive_report_key(job_key, salt).seal(STREAM_SPILL_ID, 0, page);
    Ok(body)
}

pub fn open_report(job_key: &Hash, body: &mut [u8]) -> Option<(TaskReport, ReadChecksums)> {
    let (page, salt) = body.split_first_chunk_mut()?;
    derive_report_key(job_key, salt).open(STREAM_SPILL_ID, 0, page).ok()?;
    message::decode_padded(page)
}
