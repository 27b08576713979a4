//! The state that the relay's two threads share: the parties, and whether the job is running.

use std::net::Shutdown;
use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};
use parking_lot::Mutex;
use strongroom_protocol::link::Channel;

use crate::{ClusterTransport, Error, Party, PartyError};

pub struct RelayJob<'a> {
    parties: &'a [Arc<Party>],
    stall_limit: Duration,
    cluster: Option<&'a dyn ClusterTransport>,
    /// The connection to another card, on [`Channel::CARD`].
    peer_card: Mutex<Option<Arc<Party>>>,
    state: Mutex<JobState>,
    end_signal: Receiver<()>,
}

struct JobState {
    /// The number of parties that the card has accepted.
    accepted_count: usize,
    /// The parties whose connections failed, in order of failure.
    lost_parties: Vec<(Channel, PartyError)>,
    failure: Option<Error>,
    /// Dropped when the job ends, which makes `end_signal` ready.
    running: Option<Sender<()>>,
}

impl<'a> RelayJob<'a> {
    pub fn new(
        parties: &'a [Arc<Party>],
        stall_limit: Duration,
        cluster: Option<&'a dyn ClusterTransport>,
    ) -> Self {
        let (running, end_signal) = crossbeam_channel::bounded(0);
        let state = JobState {
            accepted_count: 0,
            lost_parties: Vec::new(),
            failure: None,
            running: Some(running),
        };
        Self {
            parties,
            stall_limit,
            cluster,
            peer_card: Mutex::new(None),
            state: Mutex::new(state),
            end_signal,
        }
    }

    pub fn get_cluster(&self) -> Result<&'a dyn ClusterTransport, Error> {
        self.cluster.ok_or_else(|| {
            Error::Cluster(
                "the contract names `workers`, and this host has no cluster transport".into(),
            )
        })
    }

    pub fn is_worker(&self) -> bool {
        self.parties.is_empty() && self.cluster.is_some()
    }

    /// Sets or clears the connection on [`Channel::CARD`].
    pub fn set_peer_card(&self, card: Option<Arc<Party>>) {
        *self.peer_card.lock() = card.filter(|card| card.set_timeout(self.stall_limit).is_ok());
    }

    /// Returns the channel of the next party that the card has not accepted.
    pub fn accept_party(&self) -> Result<Channel, Error> {
        let mut state = self.state.lock();
        let index = u16::try_from(state.accepted_count).map_err(|_| Error::NoMoreParties)?;
        if state.accepted_count >= self.parties.len() {
            return Err(Error::NoMoreParties);
        }
        state.accepted_count += 1;
        Ok(Channel(index))
    }

    /// Runs `operation` on the connection of `channel`. Returns `None` if that connection fails or
    /// has failed. The job continues, since the card may not need that party.
    pub fn with_party<T>(
        &self,
        channel: Channel,
        operation: impl FnOnce(&Party) -> Result<T, PartyError>,
    ) -> Result<Option<T>, Error> {
        if channel == Channel::CARD {
            let card = self.peer_card.lock().clone();
            return Ok(card.and_then(|card| operation(&card).ok()));
        }
        let party = {
            let state = self.state.lock();
            if state.lost_parties.iter().any(|&(lost, _)| lost == channel) {
                return Ok(None);
            }
            let party = self.parties[..state.accepted_count].get(usize::from(channel.0));
            party.ok_or(Error::UnknownChannel { channel })?
        };
        let mark_lost = |&party_error: &PartyError| {
            let mut state = self.state.lock();
            if state.running.is_some() {
                state.lost_parties.push((channel, party_error));
                party.shutdown(Shutdown::Read);
            }
        };
        Ok(party.track_wait(operation).inspect_err(mark_lost).ok())
    }

    pub fn is_running(&self) -> bool {
        self.state.lock().running.is_some()
    }

    pub fn has_failed(&self) -> bool {
        self.state.lock().failure.is_some()
    }

    /// Becomes ready when the job ends.
    pub fn get_end_signal(&self) -> &Receiver<()> {
        &self.end_signal
    }

    /// Ends the job successfully. The parties read any buffered records, and then EOF.
    pub fn succeed(&self) {
        self.end(None, Shutdown::Write);
    }

    /// Ends the job with `error`, unless it has ended already. The sockets stay writable, so that
    /// the parties can be sent the reason.
    pub fn fail(&self, error: Error) {
        self.end(Some(error), Shutdown::Read);
    }

    fn end(&self, failure: Option<Error>, direction: Shutdown) {
        let mut state = self.state.lock();
        if state.running.take().is_some() {
            state.failure = failure;
            self.parties
                .iter()
                .chain(&*self.peer_card.lock())
                .for_each(|party| party.shutdown(direction));
        }
    }

    /// Returns the error of the first party whose connection failed.
    pub fn get_first_party_error(&self) -> Option<Error> {
        self.state
            .lock()
            .lost_parties
            .first()
            .map(|&(channel, party_error)| Error::Party { channel, fault: party_error })
    }

    /// Returns the job's failure, or else the first party error. Otherwise waits for each party's
    /// EOF.
    pub fn close(self) -> Result<(), Error> {
        let lost = self.get_first_party_error();
        if let Some(error) = self.state.into_inner().failure.or(lost) {
            return Err(error);
        }
        self.parties.iter().zip(0..).try_for_each(|(party, channel)| {
            let ended = party.track_wait(Party::expect_eof);
            ended.map_err(|party_error| Error::Party {
                channel: Channel(channel),
                fault: party_error,
            })
        })
    }
}
