//! One job, from the card's first request to its last.

use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use crossbeam_channel::Sender;
use strongroom_protocol::digest::Hash;
use strongroom_protocol::link::{Channel, JobError};
use strongroom_protocol::wire::{FRAME_BYTES, FrameHeader, HEADER_BYTES};

use crate::job::RelayJob;
use crate::responder::{PendingRequest, Responder};
use crate::storage::JobStorage;
use crate::trace::TrafficRecorder;
use crate::{Activity, Archive, ClusterTransport, Error, Link, LinkStats, Party};

/// The default idle timeout for a party, a host or a card.
pub const STALL_LIMIT: Duration = Duration::from_secs(30);

pub struct Options<'a> {
    /// The idle timeout for reading from a party, writing to it, and waiting for its EOF.
    pub stall_limit: Duration,
    /// The directory for temporary spill files, which are unlinked.
    pub spill_directory: PathBuf,
    /// Persists the card's log and the sealed outputs. With `None`, both are discarded after the
    /// job.
    pub archive: Option<&'a Archive>,
    /// The directory for sealed models.
    pub model_directory: Option<PathBuf>,
    /// If set, the job fails if the card announces a different contract id.
    pub contract: Option<Hash>,
    pub activity: Arc<Activity>,
    /// Receives a line for each frame: its endpoint, direction, size in bytes and type.
    pub trace: Option<&'a mut (dyn Write + Send)>,
    /// The transport to the job's other cards. If it is set and there are no parties, this card is
    /// a worker.
    pub cluster: Option<&'a dyn ClusterTransport>,
}

impl Default for Options<'_> {
    fn default() -> Self {
        Self {
            stall_limit: STALL_LIMIT,
            spill_directory: strongroom_disk::get_temp_directory(),
            archive: None,
            model_directory: None,
            contract: None,
            activity: Arc::default(),
            trace: None,
            cluster: None,
        }
    }
}

/// Serves one job, and returns once the card has finished it or the link has failed.
///
/// After an error the parties' connections stay open, until the caller writes to them or drops
/// them.
pub fn relay(
    link: &dyn Link,
    parties: &[Arc<Party>],
    options: Options,
) -> Result<LinkStats, Error> {
    for (party, channel) in parties.iter().zip(0..) {
        let configured = party.set_timeout(options.stall_limit);
        configured.map_err(|party_error| Error::Party {
            channel: Channel(channel),
            fault: party_error,
        })?;
    }
    let job = RelayJob::new(parties, options.stall_limit, options.cluster);
    let activity = &*options.activity;
    let (pending_requests, queue) = crossbeam_channel::unbounded();
    let mut handler = RequestHandler {
        job: &job,
        pending_requests,
        contract: options.contract,
        storage: JobStorage::new(options.spill_directory, options.model_directory, options.archive),
        recorder: TrafficRecorder::new(options.trace),
        activity,
    };
    let outcome = thread::scope(|scope| {
        scope.spawn(|| Responder { link, job: &job, activity }.run(queue));
        let outcome = handler.serve(link);
        match outcome {
            Ok(Ok(())) => job.succeed(),
            Ok(Err(job_error)) => job.fail(Error::Rejected(job_error)),
            Err(_) => {
                job.fail(Error::Rejected(JobError::Link));
                link.close();
            }
        }
        outcome
    });
    if !matches!(outcome, Ok(Ok(()))) {
        handler.storage.delete_unsynced_files();
    }
    let outcome = outcome?;
    link.send(&FrameHeader::Closed.encode()).map_err(Error::Link)?;
    let stats = handler.recorder.get_stats();
    drop(handler);
    match outcome {
        Ok(()) | Err(JobError::Link) => job.close().map(|()| stats),
        Err(JobError::PartyDisconnected) => {
            Err(job.get_first_party_error().unwrap_or(Error::Rejected(JobError::PartyDisconnected)))
        }
        Err(job_error) => Err(Error::Rejected(job_error)),
    }
}

/// Handles the card's requests. It never sends on the link, so the card cannot deadlock, however
/// many responses are outstanding.
struct RequestHandler<'a, 'options> {
    job: &'a RelayJob<'a>,
    pending_requests: Sender<PendingRequest>,
    contract: Option<Hash>,
    storage: JobStorage<'options>,
    recorder: TrafficRecorder<'options>,
    activity: &'a Activity,
}

impl RequestHandler<'_, '_> {
    /// Returns the outcome that the card reports. After the job fails, requests are read and
    /// discarded.
    fn serve(&mut self, link: &dyn Link) -> Result<Result<(), JobError>, Error> {
        let mut frame = [0; FRAME_BYTES];
        loop {
            let bytes = link.receive(&mut frame).map_err(Error::Link)?;
            let request = FrameHeader::decode(&frame[..bytes])
                .filter(|request| request.frame_bytes() == bytes)
                .ok_or(Error::Malformed)?;
            if self.job.is_running() {
                match self.handle_request(request, &frame) {
                    Ok(()) => {}
                    Err(Error::Malformed) => return Err(Error::Malformed),
                    Err(error) => self.job.fail(error),
                }
            }
            if let FrameHeader::Finish { outcome } = request {
                return Ok(outcome);
            }
        }
    }

    fn handle_request(
        &mut self,
        request: FrameHeader,
        frame: &[u8; FRAME_BYTES],
    ) -> Result<(), Error> {
        self.recorder.record_request(request).map_err(Error::Trace)?;
        let body = &frame[HEADER_BYTES..][..request.body_length().unwrap_or(0)];
        match request {
            FrameHeader::Accept if self.job.is_worker() => {
                self.enqueue_request(PendingRequest::WaitForEvent)
            }
            FrameHeader::Accept => {
                self.enqueue_request(PendingRequest::Reply(FrameHeader::Accepted {
                    channel: self.job.accept_party()?,
                }))
            }
            FrameHeader::Send { channel, .. } => {
                self.job.with_party(channel, |party| party.write(body))?;
                self.activity.add_pages(1, |progress| &mut progress.sent_bytes);
            }
            FrameHeader::RequestRecords { channel, count } => {
                self.activity.add_pages(count, |progress| &mut progress.requested_bytes);
                self.enqueue_request(PendingRequest::Records(channel, count));
            }
            FrameHeader::Store { spill, page, .. } => {
                self.storage.get_or_create_spill(spill)?.store_page(page, frame)?;
                self.activity.add_pages(1, |progress| &mut progress.stored_bytes);
            }
            FrameHeader::RequestPages { spill, first, count } => {
                let end = first.checked_add(count).ok_or(Error::Malformed)?;
                let spill = self.storage.get_or_create_spill(spill)?.clone();
                self.enqueue_request(PendingRequest::Pages(spill, first..end));
            }
            FrameHeader::Discard { spill } => self.storage.discard_spill(spill),
            FrameHeader::Announce { .. } => {
                let contract = body.try_into().map_err(|_| Error::Malformed)?;
                if *self.contract.get_or_insert(contract) != contract {
                    return Err(Error::ContractMismatch);
                }
            }
            FrameHeader::RetainSpill { spill } => self.storage.retain_spill(spill)?,
            FrameHeader::BindModel { spill, is_new, .. } => {
                self.storage.bind_model(spill, body, is_new)?
            }
            FrameHeader::Log { .. } => self.storage.append_log_entry(body)?,
            FrameHeader::Sync => {
                self.storage.sync()?;
                self.enqueue_request(PendingRequest::Reply(FrameHeader::Synced));
            }
            FrameHeader::LoadReceipt { run } => {
                let receipt =
                    self.storage.load_receipt(&self.contract.ok_or(Error::Malformed)?, run)?;
                self.enqueue_request(PendingRequest::Receipt(receipt));
            }
            FrameHeader::BindStream { spill, is_new, .. } => {
                let name = &hex::encode(body);
                let directory = self
                    .activity
                    .track_cluster_wait(|| self.job.get_cluster()?.open_stream(name, is_new))?;
                self.storage.bind_stream(spill, directory, name, is_new)?;
            }
            FrameHeader::StorePartyRecords { channel, spill, count } => {
                self.activity.add_pages(count, |progress| &mut progress.requested_bytes);
                let spill = self.storage.get_or_create_spill(spill)?.clone();
                self.enqueue_request(PendingRequest::StorePartyRecords(channel, spill, count));
            }
            FrameHeader::DispatchStage { stage, partition_count } => {
                self.enqueue_request(PendingRequest::DispatchStage { stage, partition_count })
            }
            FrameHeader::Report { .. } => {
                self.activity.track_cluster_wait(|| self.job.get_cluster()?.send_report(body))?
            }
            FrameHeader::WaitForEvent => self.enqueue_request(PendingRequest::WaitForEvent),
            FrameHeader::Finish { .. } => {}
            FrameHeader::Accepted { .. }
            | FrameHeader::Response { .. }
            | FrameHeader::Synced
            | FrameHeader::Assigned(_)
            | FrameHeader::Shutdown
            | FrameHeader::Stopped
            | FrameHeader::Closed => return Err(Error::Malformed),
        }
        Ok(())
    }

    fn enqueue_request(&self, request: PendingRequest) {
        // The responder exits only after the job has ended, when no response is needed.
        self.pending_requests.send(request).ok();
    }
}
