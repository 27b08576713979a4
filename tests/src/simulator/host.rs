//! A host for one job, which answers each request synchronously and injects at most one fault.

use super::faults::{InjectionPoint, SimulatedFault};
use super::party::{FrameBody, SimulatedParty};
use crate::contract_fixture::contains_canary;
use crate::party_session::{PartySession, SessionObservation};
use fastrand::Rng;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::mem::take;
use strongroom_card::ledger::Ledger;
use strongroom_protocol::digest::Hash;
use strongroom_protocol::link::{Channel, JobError};
use strongroom_protocol::message::{decode, encode};
use strongroom_protocol::receipt::{LogEvent, SignedEntry};
use strongroom_protocol::size_class::MIN_PAGES;
use strongroom_protocol::wire::FrameHeader;

/// A contract, and one of its runs.
pub type ContractRunId = (Hash, u32);

/// Pages by spill id and page index.
type PageMap = BTreeMap<(u32, u32), FrameBody>;

/// The length of a TLS `close_notify` record.
const CLOSE_NOTIFY_BYTES: usize = 24;

pub fn get_sealed_run(signed: &SignedEntry) -> Option<ContractRunId> {
    let LogEvent::Sealed(receipt) = &signed.entry.event else { return None };
    Some((signed.entry.contract, receipt.run))
}

/// The host's durable storage. Power loss drops the log entries after `synced_entry_count`.
#[derive(Clone, Default)]
pub struct HostStorage {
    pub log: Vec<SignedEntry>,
    synced_entry_count: usize,
    runs: BTreeMap<ContractRunId, PageMap>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stream {
    From(Channel),
    To(Channel),
    Spill(u32),
}

/// A job's traffic, which later jobs replay or splice from.
#[derive(Default)]
pub struct JobTranscript {
    bodies: Vec<(Stream, FrameBody)>,
    pages: PageMap,
    pub injection_point_counts: BTreeMap<InjectionPoint, usize>,
}

/// State that persists across jobs.
#[derive(Default)]
pub struct PersistentState {
    pub storage: HostStorage,
    /// The last run with no fault.
    pub transcript: JobTranscript,
    /// Every log entry that the card has committed to key memory, whether or not the host stored
    /// it.
    pub committed: Vec<SignedEntry>,
}

#[derive(Default)]
pub struct SimulatedHost {
    pub(super) state: PersistentState,
    pub(super) transcript: JobTranscript,
    pub rng: Rng,
    /// The fault, and the number of matching injection points to skip first.
    pub(super) fault: Option<(SimulatedFault, usize)>,
    pub(super) has_injected: bool,
    /// Whether the card requested input rows from any party.
    pub(super) has_read_rows: bool,
    pub(super) outcome: Option<Result<(), JobError>>,
    is_powered_off: bool,
    pub(super) pending_sessions: VecDeque<PartySession>,
    parties: Vec<SimulatedParty>,
    truncated_stream: Option<Stream>,
    run: ContractRunId,
    retained_spills: BTreeSet<u32>,
}

impl SimulatedHost {
    pub(super) fn new(
        state: PersistentState,
        sessions: Vec<PartySession>,
        fault: Option<(SimulatedFault, usize)>,
        rng: Rng,
    ) -> SimulatedHost {
        let has_injected =
            fault.is_some_and(|(fault, _)| fault.get_injection_point() >= InjectionPoint::Host);
        SimulatedHost {
            state,
            pending_sessions: sessions.into(),
            fault,
            has_injected,
            rng,
            ..SimulatedHost::default()
        }
    }

    pub fn is_flash_rolled_back(&self) -> bool {
        matches!(self.fault, Some((SimulatedFault::OldFlash, _)))
    }

    /// Whether the card has lost its power.
    pub fn is_powered_off(&self) -> bool {
        self.is_powered_off
    }

    /// Counts one occurrence of `point`. Returns the fault if it is to be injected there.
    fn poll_fault(&mut self, point: InjectionPoint) -> Option<SimulatedFault> {
        let count = self.transcript.injection_point_counts.entry(point).or_default();
        *count += 1;
        let (fault, skip_count) = self.fault?;
        (fault.get_injection_point() == point && *count > skip_count && !self.has_injected)
            .then_some(fault)
    }

    fn cut_power(&mut self) {
        self.is_powered_off = true;
        self.has_injected = true;
        self.state.storage.log.truncate(self.state.storage.synced_entry_count);
    }

    /// Returns whether this write to key memory completes before any power loss.
    pub fn allows_write(&mut self, ledger: &[u8]) -> bool {
        let fault = self.poll_fault(InjectionPoint::LedgerWrite);
        let is_written = !self.is_powered_off && fault != Some(SimulatedFault::CutBeforeWrite);
        if is_written {
            self.record_ledger(ledger);
        }
        if fault.is_some() {
            self.cut_power();
        }
        is_written
    }

    pub fn record_ledger(&mut self, ledger: &[u8]) {
        Ledger::decode(ledger)
            .unwrap()
            .log_head
            .into_iter()
            .for_each(|head| self.record_entry(head));
    }

    /// Records that `entry` is committed to key memory.
    pub fn record_entry(&mut self, entry: SignedEntry) {
        self.flush_deliveries();
        if self.state.committed.last() != Some(&entry) {
            self.state.committed.push(entry);
        }
    }

    /// Delivers all pending records, and asserts that no party has an uncommitted receipt.
    fn flush_deliveries(&mut self) {
        (0..self.parties.len()).for_each(|index| self.deliver(Channel(index as u16)));
        for receipt in self.parties.iter().filter_map(|party| party.receipt.get()) {
            assert!(self.state.committed.contains(&receipt.signed), "released before its receipt");
        }
    }

    pub(super) fn finish_sessions(&mut self) -> Vec<SessionObservation> {
        self.flush_deliveries();
        take(&mut self.parties).into_iter().map(SimulatedParty::finish).collect()
    }

    fn get_party(&mut self, channel: Channel) -> &mut SimulatedParty {
        &mut self.parties[usize::from(channel.0)]
    }

    fn deliver(&mut self, channel: Channel) {
        let mut queue = take(&mut self.get_party(channel).inbound);
        let mut bytes = Vec::new();
        while let Some(record) = self.forward_body(Stream::To(channel), &mut queue) {
            bytes.extend_from_slice(&record);
        }
        self.get_party(channel).deliver(bytes);
    }

    /// Returns the reply frames for `request`.
    pub fn handle_request(
        &mut self,
        request: FrameHeader,
        body: &[u8],
    ) -> Vec<(FrameHeader, FrameBody)> {
        assert!(!contains_canary(body), "the card leaked the canary in {request:?}");
        if self.poll_fault(InjectionPoint::Request).is_some() {
            self.cut_power();
        }
        if self.is_powered_off {
            return Vec::new();
        }
        let mut replies = self.execute_request(request, body);
        for (header, body) in replies.iter_mut().filter(|reply| reply.0 != FrameHeader::Closed) {
            assert!(!contains_canary(body), "a party leaked the canary");
            if self.poll_fault(InjectionPoint::Reply).is_some() {
                let channel = Channel(self.rng.u16(..self.parties.len() as u16));
                let wrong =
                    [FrameHeader::Synced, FrameHeader::Stopped, FrameHeader::Accepted { channel }];
                let wrong = self.rng.choice(wrong).unwrap();
                self.has_injected = wrong != *header;
                *header = wrong;
                *body = FrameBody::default();
            }
        }
        replies
    }

    fn execute_request(
        &mut self,
        request: FrameHeader,
        body: &[u8],
    ) -> Vec<(FrameHeader, FrameBody)> {
        let header_only = |header| vec![(header, FrameBody::default())];
        let build_reply = |body: Option<FrameBody>| {
            let body = body.unwrap_or_default();
            (FrameHeader::Response { length: body.len() }, body)
        };
        match request {
            FrameHeader::Accept => {
                let Some(session) = self.pending_sessions.pop_front() else {
                    return header_only(FrameHeader::Stopped);
                };
                self.parties.push(SimulatedParty::spawn(session));
                return header_only(FrameHeader::Accepted {
                    channel: Channel(self.parties.len() as u16 - 1),
                });
            }
            FrameHeader::Send { channel, .. } => {
                self.get_party(channel).inbound.push_back(body.into())
            }
            FrameHeader::RequestRecords { channel, count } => {
                self.has_read_rows |= count >= MIN_PAGES;
                self.deliver(channel);
                let mut queue = take(&mut self.get_party(channel).outbound);
                let next_reply =
                    |_| build_reply(self.forward_body(Stream::From(channel), &mut queue));
                let answers = (0..count).map(next_reply).collect();
                self.get_party(channel).outbound = queue;
                return answers;
            }
            FrameHeader::Store { spill, page, .. } => {
                let before = self.transcript.pages.insert((spill.0, page), body.into());
                assert!(before.is_none(), "two pages were sealed with one nonce");
            }
            FrameHeader::RequestPages { spill, first, count } => {
                let pages = (first..first + count).map(|page| self.load_page((spill.0, page)));
                let mut queue = pages.collect();
                let next_reply =
                    |_| build_reply(self.forward_body(Stream::Spill(spill.0), &mut queue));
                return (0..count).map(next_reply).collect();
            }
            FrameHeader::Discard { .. } => {}
            FrameHeader::Announce { .. } => self.run.0 = body.try_into().unwrap(),
            FrameHeader::RetainSpill { spill } => drop(self.retained_spills.insert(spill.0)),
            FrameHeader::Log { .. } => {
                let signed: SignedEntry = decode(body).unwrap();
                assert_eq!(
                    self.state.committed.last(),
                    Some(&signed),
                    "the logged entry is not committed to key memory"
                );
                if let LogEvent::Started { run } = signed.entry.event {
                    self.run.1 = run;
                }
                self.state.storage.log.push(signed);
            }
            FrameHeader::Sync => {
                let storage = &mut self.state.storage;
                let retained_spills = take(&mut self.retained_spills);
                storage.synced_entry_count = storage.log.len();
                for (page_key, page) in
                    self.transcript.pages.iter().filter(|page| retained_spills.contains(&page.0.0))
                {
                    storage.runs.entry(self.run).or_default().insert(*page_key, page.clone());
                }
                return header_only(FrameHeader::Synced);
            }
            FrameHeader::LoadReceipt { run } => {
                return vec![build_reply(self.load_receipt((self.run.0, run)))];
            }
            FrameHeader::Finish { outcome } => {
                self.outcome = Some(outcome);
                return header_only(FrameHeader::Closed);
            }
            _ => panic!("only a host sends {request:?}"),
        }
        Vec::new()
    }

    fn load_page(&mut self, page_key: (u32, u32)) -> FrameBody {
        let fault = self.poll_fault(InjectionPoint::Page);
        let pages = &self.transcript.pages;
        let page = pages.get(&page_key);
        let other = match fault {
            Some(SimulatedFault::StalePage) => self.state.transcript.pages.get(&page_key),
            Some(_) => self.rng.choice(pages.values()),
            None => None,
        };
        self.has_injected |= other.is_some() && other != page;
        other.or(page).cloned().unwrap_or_default()
    }

    /// Pops the next body of `stream` from `queue`, and applies the fault if it is due.
    fn forward_body(
        &mut self,
        stream: Stream,
        queue: &mut VecDeque<FrameBody>,
    ) -> Option<FrameBody> {
        let body = queue.pop_front().filter(|_| self.truncated_stream != Some(stream))?;
        let is_close_notify = matches!(stream, Stream::From(_)) && body.len() == CLOSE_NOTIFY_BYTES;
        let fault = self
            .poll_fault(InjectionPoint::Body)
            .or(is_close_notify.then(|| self.poll_fault(InjectionPoint::CloseNotify)).flatten());
        let rng = &mut self.rng;
        let mut forwarded = Some(body.clone());
        let mut pick_recorded_body = |transcript: &JobTranscript, same_stream: bool| {
            let candidates = transcript.bodies.iter().filter(|(from, other)| {
                (*from == stream) == same_stream && other.len() == body.len()
            });
            rng.choice(candidates.collect::<Vec<_>>())
                .map_or(&body, |candidates| &candidates.1)
                .clone()
        };
        match fault.filter(|_| !body.is_empty()) {
            None => {}
            Some(SimulatedFault::Drop) => forwarded = queue.pop_front(),
            Some(SimulatedFault::Reorder) => queue.front_mut().into_iter().for_each(|next| {
                forwarded = Some(std::mem::replace(next, body.clone()));
            }),
            Some(SimulatedFault::Replay) => {
                forwarded = Some(pick_recorded_body(&self.transcript, true));
                forwarded
                    .iter()
                    .filter(|old| **old != body)
                    .for_each(|_| queue.push_front(body.clone()));
            }
            Some(SimulatedFault::SpliceChannels) => {
                forwarded = Some(pick_recorded_body(&self.transcript, false))
            }
            Some(SimulatedFault::SpliceJobs) => {
                forwarded = Some(pick_recorded_body(&self.state.transcript, true))
            }
            Some(SimulatedFault::TruncateFrame) => {
                forwarded = Some(body[..rng.usize(..body.len())].into())
            }
            Some(SimulatedFault::TruncateStream) => {
                (forwarded, self.truncated_stream) = (None, Some(stream))
            }
            Some(SimulatedFault::FlipBit | SimulatedFault::BadCloseNotify) => {
                let mut bytes = body.to_vec();
                bytes[rng.usize(..body.len())] ^= 1 << rng.u8(..8);
                forwarded = Some(bytes.into());
            }
            Some(other) => unreachable!("{other:?} is not injected into frame bodies"),
        }
        self.has_injected |= fault.is_some() && forwarded.as_ref() != Some(&body);
        self.transcript.bodies.push((stream, body));
        forwarded
    }

    /// Restores the stored pages of `run`, and returns its receipt.
    fn load_receipt(&mut self, run: ContractRunId) -> Option<FrameBody> {
        let fault = self.poll_fault(InjectionPoint::ReceiptLoad);
        let HostStorage { log, runs, .. } = &self.state.storage;
        let pages_of = |run| runs.get(&run).cloned().unwrap_or_default();
        let mut receipt = log.iter().find(|signed| get_sealed_run(signed) == Some(run)).cloned();
        let mut pages = pages_of(run);
        let original = (receipt.clone(), pages.clone());
        let others = log.iter().filter_map(|signed| Some((signed, get_sealed_run(signed)?)));
        let other = self.rng.choice(others.filter(|other| other.1 != run).collect::<Vec<_>>());
        match (fault, other) {
            (Some(SimulatedFault::OtherReceipt), Some((signed, other))) => {
                receipt = Some(signed.clone());
                pages = pages_of(other);
            }
            (Some(SimulatedFault::OtherOutputs), Some((_, other))) => pages = pages_of(other),
            (Some(SimulatedFault::OtherManifest), _) => {
                let manifests = || original.1.range((u32::MAX - u32::from(u16::MAX), 0)..);
                let moved = manifests().zip(manifests().cycle().skip(1));
                pages.extend(moved.map(|((page_key, _), (_, page))| (*page_key, page.clone())));
            }
            (Some(SimulatedFault::UncommittedReceipt), Some((signed, other)))
                if self.rng.bool() =>
            {
                let mut forged = signed.clone();
                if let LogEvent::Sealed(receipt) = &mut forged.entry.event {
                    (forged.entry.contract, receipt.run) = run;
                }
                receipt = Some(forged);
                pages = pages_of(other);
            }
            (Some(SimulatedFault::UncommittedReceipt), _) => receipt = log.last().cloned(),
            _ => {}
        }
        self.has_injected |= (&receipt, &pages) != (&original.0, &original.1);
        self.transcript.pages = pages;
        receipt.map(|receipt| encode(&receipt).into())
    }
}
