//! The job queue. It holds connections until all parties of a job and the card are available, and
//! sends each party its status.

use std::net::Shutdown;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use crossbeam_channel::{RecvTimeoutError, Sender};
use parking_lot::{Condvar, Mutex};
use strongroom_protocol::digest::Hash;
use strongroom_protocol::link::Channel;
use strongroom_wire::admission::{self, AbortReason, AdmissionRequest, Notice};
use strongroom_wire::storage::StorageEstimate;

use crate::{Activity, Party};

const STATUS_INTERVAL: Duration = Duration::from_secs(1);

/// The maximum number of queued anonymous connections. They are served only when no job is ready.
const MAX_ANONYMOUS_CONNECTIONS: usize = 4;

/// An authenticated party's request, and the terms of its contract that scheduling needs.
pub struct Admission {
    pub request: AdmissionRequest,
    /// The name of the requested contract.
    pub contract_name: String,
    pub parties: Vec<String>,
    /// The number of worker cards in the contract.
    pub worker_count: usize,
    pub needs_card: bool,
    pub storage: StorageEstimate,
}

struct Connection {
    party: Arc<Party>,
    admission: Option<Admission>,
    /// Makes `enqueue_and_wait` return, after it sends the abort reason if there is one.
    close_sender: Sender<Option<AbortReason>>,
}

/// One party of a job, and its connection if it has one.
struct PartySlot {
    party_index: u16,
    connection: Option<Arc<Connection>>,
}

#[derive(Clone)]
pub struct ScheduledJob {
    /// In the order of the contract's parties.
    connections: Vec<Arc<Connection>>,
    pub activity: Arc<Activity>,
}

/// For each contract, a party has at most one queued connection for a run and one for a
/// single-party command, so the served contracts bound the queue's length.
#[derive(Default)]
pub struct JobQueue {
    state: Mutex<QueueState>,
    connection_added: Condvar,
}

#[derive(Default)]
struct QueueState {
    /// In the order of arrival.
    waiting: Vec<Arc<Connection>>,
    /// At most one running job uses the card.
    running: Vec<ScheduledJob>,
}

impl Connection {
    fn get_request(&self) -> Option<AdmissionRequest> {
        self.admission.as_ref().map(|admission| admission.request)
    }

    fn needs_card(&self) -> bool {
        self.admission.as_ref().is_none_or(|admission| admission.needs_card)
    }

    fn disconnect(&self, reason: Option<AbortReason>) {
        // The connection's thread may have returned already.
        self.close_sender.send(reason).ok();
    }
}

impl ScheduledJob {
    pub fn iter_parties(&self) -> impl Iterator<Item = Arc<Party>> {
        self.connections.iter().map(|connection| connection.party.clone())
    }

    /// Returns `None` for an anonymous connection.
    pub fn get_contract_id(&self) -> Option<Hash> {
        self.connections[0].get_request().map(|request| request.contract)
    }

    /// Returns each party's admission if the job is a run, and otherwise nothing.
    pub fn iter_run_admissions(&self) -> impl Iterator<Item = &Admission> {
        let admissions = self.connections.iter().filter_map(|member| member.admission.as_ref());
        admissions.filter(|admission| !admission.request.is_single_party)
    }

    /// Returns the number of worker cards that the job needs, which is 0 for a single-party
    /// command.
    pub fn get_worker_count(&self) -> usize {
        self.iter_run_admissions().next().map_or(0, |admission| admission.worker_count)
    }

    /// Returns the index and the name, in its contract, of the party on `channel`.
    pub fn get_party(&self, channel: Channel) -> (u16, &str) {
        let admission = self.connections[usize::from(channel.0)].admission.as_ref();
        admission.map_or((0, ""), |Admission { request, parties, .. }| {
            (request.party, &parties[usize::from(request.party)])
        })
    }

    pub fn describe(&self) -> Option<String> {
        let Admission { request, contract_name: name, .. } =
            self.connections[0].admission.as_ref()?;
        let single_party_suffix = format!(", for party {:?} alone", self.get_party(Channel(0)).1);
        Some(format!(
            "contract {name:?}{}",
            if request.is_single_party { &single_party_suffix } else { "" }
        ))
    }

    fn contains(&self, connection: &Arc<Connection>) -> bool {
        self.connections.iter().any(|member| Arc::ptr_eq(member, connection))
    }
}

impl JobQueue {
    /// Queues `party`, and sends it a status every `STATUS_INTERVAL` until its job ends or it
    /// disconnects. `admission` is `None` for a client that only fetches the card's certificates.
    pub fn enqueue_and_wait(&self, party: Arc<Party>, admission: Option<Admission>) {
        let (close_sender, close_receiver) = crossbeam_channel::unbounded();
        let connection = Arc::new(Connection { party, admission, close_sender });
        self.enqueue(&connection);
        let send_status = |status| match connection.admission {
            Some(_) => connection.party.write(&admission::encode_record(&status)).is_ok(),
            None => true,
        };
        let reason = loop {
            let status = self.state.lock().get_status(&connection);
            if status.is_some_and(|status| !send_status(status)) {
                // The next scan of the queue, or the relay, detects the closed socket.
                connection.party.shutdown(Shutdown::Both);
            }
            match close_receiver.recv_timeout(STATUS_INTERVAL) {
                Err(RecvTimeoutError::Timeout) => {}
                received => break received.ok().flatten(),
            }
        };
        if reason.is_some_and(|reason| send_status(Notice::Stopped(reason))) {
            // Closing with unread data resets the connection, which can discard the status in
            // transit.
            connection.party.shutdown(Shutdown::Write);
            thread::sleep(STATUS_INTERVAL);
        }
    }

    fn enqueue(&self, connection: &Arc<Connection>) {
        let waiting = &mut self.state.lock().waiting;
        let has_same_request =
            |other: &Arc<Connection>| other.get_request() == connection.get_request();
        if connection.admission.is_some() {
            waiting
                .extract_if(.., |other| has_same_request(other))
                .for_each(|old| old.disconnect(Some(AbortReason::Replaced)));
        } else if waiting.iter().filter(|other| has_same_request(other)).count()
            == MAX_ANONYMOUS_CONNECTIONS
        {
            return connection.disconnect(None);
        }
        waiting.push(connection.clone());
        self.connection_added.notify_all();
    }

    /// Waits for a job that matches `needs_card` and whose parties are all connected. It counts as
    /// running until [`Self::end_job`].
    pub fn wait_for_job(&self, needs_card: bool) -> ScheduledJob {
        let mut state = self.state.lock();
        loop {
            state.remove_disconnected();
            let find_anonymous =
                || state.waiting.iter().find(|connection| connection.admission.is_none()).cloned();
            let next = state.iter_ready_jobs(needs_card).next();
            let next = next.or_else(|| Some(vec![find_anonymous().filter(|_| needs_card)?]));
            if let Some(connections) = next {
                let job = ScheduledJob { connections, activity: Arc::default() };
                state.waiting.retain(|connection| !job.contains(connection));
                state.running.push(job.clone());
                return job;
            }
            self.connection_added.wait(&mut state);
        }
    }

    pub fn end_job(&self, job: &ScheduledJob, reason: Option<AbortReason>) {
        self.state.lock().running.retain(|other| !other.contains(&job.connections[0]));
        job.connections.iter().for_each(|connection| connection.disconnect(reason));
    }
}

impl QueueState {
    fn remove_disconnected(&mut self) {
        self.waiting
            .extract_if(.., |connection| connection.party.is_disconnected())
            .for_each(|connection| connection.disconnect(None));
    }

    /// Returns a slot for each party that the job of `admission` needs, filled from `connections`.
    fn get_party_slots(admission: &Admission, connections: &[Arc<Connection>]) -> Vec<PartySlot> {
        let Admission { request, parties, .. } = admission;
        let slot = |party| {
            let request = Some(AdmissionRequest { party, ..*request });
            let connection =
                connections.iter().find(|connection| connection.get_request() == request);
            PartySlot { party_index: party, connection: connection.cloned() }
        };
        let party_indexes = if request.is_single_party {
            request.party..request.party + 1
        } else {
            0..parties.len() as u16
        };
        party_indexes.map(slot).collect()
    }

    /// Returns the jobs whose parties are all connected, ordered by the arrival of their last
    /// party.
    fn iter_ready_jobs(&self, needs_card: bool) -> impl Iterator<Item = Vec<Arc<Connection>>> {
        self.waiting.iter().enumerate().filter_map(move |(index, last)| {
            let admission =
                last.admission.as_ref().filter(|admission| admission.needs_card == needs_card)?;
            let slots = Self::get_party_slots(admission, &self.waiting[..=index]);
            slots.into_iter().map(|slot| slot.connection).collect()
        })
    }

    /// Returns `None` for a queued anonymous connection, or for one that has been removed.
    fn get_status(&mut self, connection: &Arc<Connection>) -> Option<Notice> {
        if let Some(job) = self.running.iter().find(|job| job.contains(connection)) {
            // With no card, a disconnect either ends the job or follows `Done`, so none is
            // reported.
            let lost = job
                .connections
                .iter()
                .filter(|connection| connection.needs_card() && connection.party.is_disconnected());
            let lost =
                lost.filter_map(|connection| Some(connection.get_request()?.party)).collect();
            return Some(Notice::Working(job.activity.get_progress(), lost));
        }
        if connection.party.is_disconnected() {
            self.remove_disconnected();
        }
        self.waiting.iter().find(|waiting| Arc::ptr_eq(waiting, connection))?;
        let slots = Self::get_party_slots(connection.admission.as_ref()?, &self.waiting);
        let missing: Vec<u16> = slots
            .iter()
            .filter(|slot| slot.connection.is_none())
            .map(|slot| slot.party_index)
            .collect();
        if !missing.is_empty() {
            return Some(Notice::Waiting(missing));
        }
        if !connection.needs_card() {
            return Some(Notice::Queued(0));
        }
        let is_busy = self.running.iter().any(|job| job.connections[0].needs_card());
        let ahead = self
            .iter_ready_jobs(true)
            .take_while(|job| !job.iter().any(|other| Arc::ptr_eq(other, connection)));
        Some(Notice::Queued(ahead.count() as u32 + u32::from(is_busy)))
    }
}
