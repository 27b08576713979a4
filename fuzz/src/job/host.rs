//! An in-memory host that relays for scripted parties, and stores the card's pages and log.

use super::party::ScriptedParty;
use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use strongroom_protocol::cluster::{StageTask, StreamName};
use strongroom_protocol::digest::Hash;
use strongroom_protocol::link::{self, Channel, ClusterEvent, JobError, LinkError, SpillId};
use strongroom_protocol::message::decode;
use strongroom_protocol::model_persistence::ModelId;
use strongroom_protocol::receipt::{LogEvent, SignedEntry};

/// A valid plan may declare terabytes, so the host stops the job after storing this many pages.
const MAX_STORED_PAGES: usize = 200;

type LinkResult = Result<(), LinkError>;

#[derive(Default)]
pub struct MockHost {
    pub waiting: VecDeque<ScriptedParty>,
    pub parties: Vec<ScriptedParty>,
    pub log: Vec<Vec<u8>>,
    /// `(n, offset)` flips a bit at `offset` in the response from storage that follows `n` intact
    /// ones.
    pub corruption: Option<(usize, usize)>,
    pub outcome: Option<Result<(), JobError>>,
    stored: HashMap<(u32, u32), Vec<u8>>,
    /// The spill id under which each stream was first stored. `aliases` maps later ids to it.
    streams: HashMap<StreamName, u32>,
    aliases: HashMap<u32, u32>,
    /// There are no workers, so the coordinator gets every task.
    tasks: VecDeque<StageTask>,
    pending: Option<PendingResponse>,
}

enum PendingResponse {
    Records(Channel),
    Pages(SpillId, Range<u32>),
    Receipt,
}

impl MockHost {
    fn set_pending(&mut self, pending: PendingResponse) -> LinkResult {
        self.pending = Some(pending);
        Ok(())
    }

    fn apply_corruption(&mut self, mut response: Vec<u8>) -> Vec<u8> {
        if let Some((responses_left, index)) = self.corruption.take() {
            self.corruption =
                responses_left.checked_sub(1).map(|responses_left| (responses_left, index));
            let index = index % response.len();
            response[index] ^= u8::from(responses_left == 0);
        }
        response
    }
}

impl link::HostInterface for MockHost {
    fn accept(&mut self) -> Result<Channel, LinkError> {
        self.parties.push(self.waiting.pop_front().ok_or(LinkError::Stopped)?);
        Ok(Channel(self.parties.len() as u16 - 1))
    }

    fn send(&mut self, channel: Channel, tls: &[u8]) -> LinkResult {
        self.parties[usize::from(channel.0)].receive_record(tls);
        Ok(())
    }

    fn request_records(&mut self, channel: Channel, _: u32) -> LinkResult {
        self.set_pending(PendingResponse::Records(channel))
    }

    fn store_page(&mut self, spill: SpillId, page: u32, sealed: &[u8]) -> LinkResult {
        assert_eq!(self.stored.insert((spill.0, page), sealed.into()), None);
        if self.stored.len() > MAX_STORED_PAGES { Err(LinkError::Stopped) } else { Ok(()) }
    }

    fn request_pages(&mut self, spill: SpillId, first: u32, count: u32) -> LinkResult {
        let spill = self.aliases.get(&spill.0).map_or(spill, |&stored| SpillId(stored));
        self.set_pending(PendingResponse::Pages(spill, first..first + count))
    }

    fn discard_spill(&mut self, _: SpillId) -> LinkResult {
        Ok(())
    }

    fn announce_contract(&mut self, _: &Hash) -> LinkResult {
        Ok(())
    }

    fn bind_model(&mut self, _: SpillId, _: &ModelId, _: bool) -> Result<(), LinkError> {
        Ok(())
    }

    fn retain_spill(&mut self, _: SpillId) -> LinkResult {
        Ok(())
    }

    fn append_log(&mut self, entry: &[u8]) -> LinkResult {
        self.log.push(entry.into());
        Ok(())
    }

    fn sync(&mut self) -> LinkResult {
        Ok(())
    }

    fn load_receipt(&mut self, _: u32) -> LinkResult {
        self.set_pending(PendingResponse::Receipt)
    }

    fn bind_stream(&mut self, spill: SpillId, stream: &StreamName, new: bool) -> LinkResult {
        assert_eq!(new, !self.streams.contains_key(stream), "a stream is written once, and first");
        self.aliases.insert(spill.0, *self.streams.entry(*stream).or_insert(spill.0));
        Ok(())
    }

    fn store_party_records(&mut self, channel: Channel, spill: SpillId, count: u32) -> LinkResult {
        (0..count).try_for_each(|page| {
            let sealed = self.parties[usize::from(channel.0)].next_record();
            self.store_page(spill, page, &sealed)
        })
    }

    fn dispatch_stage(&mut self, stage: u32, parts: u16) -> LinkResult {
        self.tasks.extend((0..parts).map(|part| StageTask { stage, partition: part }));
        Ok(())
    }

    fn send_report(&mut self, _: &[u8]) -> LinkResult {
        unreachable!("only a worker reports")
    }

    fn wait_for_event(&mut self, _: &mut [u8]) -> Result<ClusterEvent, LinkError> {
        Ok(ClusterEvent::Task(
            self.tasks.pop_front().expect("the card waits only for tasks that it dispatched"),
        ))
    }

    fn read_response(&mut self, body: &mut [u8]) -> Result<usize, LinkError> {
        let response = match self
            .pending
            .as_mut()
            .expect("the card reads a response only after a request")
        {
            PendingResponse::Records(channel) => self.parties[usize::from(channel.0)].next_record(),
            PendingResponse::Pages(spill, page_indexes) => {
                let page = self.stored[&(spill.0, page_indexes.next().unwrap())].clone();
                self.apply_corruption(page)
            }
            PendingResponse::Receipt => {
                let event = |entry: &[u8]| decode::<SignedEntry>(entry).unwrap().entry.event;
                let receipt = self.log.iter().find(|it| matches!(event(it), LogEvent::Sealed(_)));
                receipt.cloned().map(|receipt| self.apply_corruption(receipt)).unwrap_or_default()
            }
        };
        body[..response.len()].copy_from_slice(&response);
        Ok(response.len())
    }

    fn finish(&mut self, outcome: Result<(), JobError>) {
        self.outcome = Some(outcome);
    }
}
