//! Admits a connection only if it proves possession of a party key of a served contract.
//!
//! An unauthenticated connection costs one thread and at most one signature check. Above
//! `MAX_UNAUTHENTICATED_CONNECTIONS`, the oldest one from the address with the most is closed, so
//! that one address cannot lock the parties out.

use std::net::{IpAddr, Shutdown, TcpListener};
use std::sync::Arc;
use std::thread::{self, Scope};
use std::time::Duration;

use parking_lot::Mutex;
use strongroom_crypto::keys::verify;
use strongroom_protocol::agreement::Cover;
use strongroom_protocol::digest::Hash;
use strongroom_wire::admission::{self, AbortReason, AdmissionRequest, Notice};
use strongroom_wire::storage::StorageEstimate;

use super::scheduler::{Admission, JobQueue};
use crate::{Party, PartyError};

/// The maximum number of connections that are in the handshake.
const MAX_UNAUTHENTICATED_CONNECTIONS: usize = 256;

/// The idle timeout during the handshake.
const AUTHENTICATION_TIMEOUT: Duration = Duration::from_secs(10);

/// Enough for a record with the longest signature or storage estimate.
const MAX_RECORD_BYTES: usize = 1024;

pub struct Authenticator<'a> {
    queue: &'a JobQueue,
    find_agreement: &'a (dyn Fn(&Hash) -> Option<Cover> + Sync),
    stall_limit: Duration,
    /// Oldest first.
    unauthenticated_connections: Mutex<Vec<UnauthenticatedConnection>>,
}

struct UnauthenticatedConnection {
    address: IpAddr,
    party: Arc<Party>,
}

impl<'a> Authenticator<'a> {
    pub fn new(
        queue: &'a JobQueue,
        find_agreement: &'a (dyn Fn(&Hash) -> Option<Cover> + Sync),
        stall_limit: Duration,
    ) -> Self {
        Self { queue, find_agreement, stall_limit, unauthenticated_connections: Mutex::default() }
    }

    pub fn accept_connections<'scope>(
        &'scope self,
        listener: &TcpListener,
        scope: &'scope Scope<'scope, '_>,
    ) {
        loop {
            let Ok((stream, address)) = listener.accept() else {
                // File descriptors or memory are temporarily exhausted.
                thread::sleep(Duration::from_millis(100));
                continue;
            };
            let party = Party::new(stream);
            self.register_unauthenticated(address.ip(), party.clone());
            // If the spawn fails, the connection stays registered until it is evicted.
            thread::Builder::new().spawn_scoped(scope, move || self.handle_connection(party)).ok();
        }
    }

    fn register_unauthenticated(&self, address: IpAddr, party: Arc<Party>) {
        let mut connections = self.unauthenticated_connections.lock();
        connections.push(UnauthenticatedConnection { address, party });
        if connections.len() > MAX_UNAUTHENTICATED_CONNECTIONS {
            let count_same_address = |index: &usize| {
                connections
                    .iter()
                    .filter(|other| other.address == connections[*index].address)
                    .count()
            };
            let oldest = (0..connections.len()).rev().max_by_key(count_same_address).unwrap_or(0);
            connections.remove(oldest).party.shutdown(Shutdown::Both);
        }
    }

    fn handle_connection(&self, party: Arc<Party>) {
        let admitted = self.authenticate(&party);
        self.unauthenticated_connections
            .lock()
            .retain(|connection| !Arc::ptr_eq(&connection.party, &party));
        match admitted {
            Ok(Ok(admission)) => self.queue.enqueue_and_wait(party, admission),
            Ok(Err(reason)) => {
                party.write(&admission::encode_record(&Notice::Stopped(reason))).ok();
            }
            Err(_) => {}
        }
    }

    /// Runs the challenge-response handshake. The admission is `None` for an anonymous connection,
    /// which starts with TLS to fetch the card's certificates.
    fn authenticate(
        &self,
        party: &Party,
    ) -> Result<Result<Option<Admission>, AbortReason>, PartyError> {
        party.set_timeout(AUTHENTICATION_TIMEOUT)?;
        if !admission::is_admission_record(party.peek_byte()?) {
            return Ok(Ok(None));
        }
        let (request, storage) = receive_request(party)?;
        let Some(header) = (self.find_agreement)(&request.contract) else {
            return Ok(Err(AbortReason::UnknownContract));
        };
        let mut challenge = [0; 32];
        getrandom::fill(&mut challenge).map_err(|_| PartyError::Disconnected)?;
        party.write(&admission::encode_record(&Notice::Challenge(challenge)))?;
        let signature: Vec<u8> =
            admission::decode_record(&receive_record(party)?).ok_or(PartyError::ExtraBytes)?;
        let key = header.terms.party_keys.get(usize::from(request.party));
        if !key.is_some_and(|key| {
            verify(key, &admission::compute_challenge_digest(&request, &challenge), &signature)
        }) {
            return Ok(Err(AbortReason::WrongKey));
        }
        let worker_count = header.terms.workers.len();
        let needs_card = header.terms.without_card.is_none();
        if request.is_single_party && !needs_card {
            return Ok(Err(AbortReason::CardUnavailable));
        }
        party.set_timeout(self.stall_limit)?;
        let contract_name = header.terms.name;
        let parties = header.parties;
        Ok(Ok(Some(Admission {
            request,
            contract_name,
            parties,
            worker_count,
            needs_card,
            storage,
        })))
    }
}

/// The estimate is empty if the party sends none.
fn receive_request(party: &Party) -> Result<(AdmissionRequest, StorageEstimate), PartyError> {
    let record = receive_record(party)?;
    admission::decode_record(&record)
        .or_else(|| Some((admission::decode_record(&record)?, StorageEstimate::default())))
        .ok_or(PartyError::ExtraBytes)
}

fn receive_record(party: &Party) -> Result<Vec<u8>, PartyError> {
    let mut record = [0; MAX_RECORD_BYTES];
    let length = party.read_record(&mut record)?;
    Ok(record[..length].into())
}
