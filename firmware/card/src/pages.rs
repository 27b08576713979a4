//! The query engine's page store on a card. It requires a verified contract, or a job key from that
//! contract's coordinator.

use crate::cluster;
use crate::contract::VerifiedContract;
use crate::models::StoredModel;
use crate::reads::{PartitionId, ReadChecksums, derive_checksum_key};
use crate::sessions::{SessionId, SessionManager};
use alloc::collections::BTreeMap;
use alloc::vec;
use alloc::vec::Vec;
use strongroom_crypto::seal::PageKey;
use strongroom_crypto::tls::TlsServer;
use strongroom_protocol::block::{BlockLayout, read_row_count};
use strongroom_protocol::checksum::{ChecksumMethod, InputChecksum, InputHasher};
use strongroom_protocol::cluster::{
    PAGES_PER_HEARTBEAT, PartitionRequest, PartitionResponse, STREAM_SPILL_ID, derive_stream_name,
};
use strongroom_protocol::digest::{Digest, Hash, Sha256};
use strongroom_protocol::link::{BODY_BYTES, ClusterEvent, JobError, SpillId};
use strongroom_protocol::message::{CardMessage, InputSize, Page};
use strongroom_query::{ClusterClient, ClusterMessage, OwnerStream, PageStore, TaskReport};

pub struct JobPageStore<'a, 'b> {
    sessions: &'b mut SessionManager<'a>,
    coordinator: Option<CoordinatorContext<'b>>,
    /// Ephemeral, so that no spill can be decrypted after the job.
    spill_key: PageKey,
    job_key: Hash,
    /// The key of each spill that is bound to a stream, by spill id.
    stream_keys: BTreeMap<u32, PageKey>,
    /// The initial checksum state of each spill that is bound to an owner's stream, by spill id.
    owner_streams: BTreeMap<u32, (PartitionId, InputHasher)>,
    source: Option<PageSource>,
    /// Set while `source` is an owner's data.
    current_read: Option<OwnerRead>,
    checksums: ReadChecksums,
    /// One for each of the plan's inputs. Empty on a worker.
    checksum_methods: Vec<ChecksumMethod>,
    /// Whether each input has been read to its end, or partitioned for several cards.
    is_input_complete: Vec<bool>,
    output_hashers: Vec<(SpillId, Sha256)>,
}

/// State that only the coordinator has. A worker can reach neither the parties nor the output key.
#[derive(Clone, Copy)]
pub struct CoordinatorContext<'a> {
    pub contract: &'a VerifiedContract,
    pub models: &'a [StoredModel],
    pub output_key: &'a PageKey,
    pub server: &'a TlsServer,
}

enum PageSource {
    Party(InputStream),
    /// A spill, and the index of the next expected page.
    Spill(SpillId, u32),
}

struct OwnerRead {
    id: PartitionId,
    hasher: InputHasher,
    remaining_pages: u32,
}

/// Checksums of a job's inputs, and digests of its outputs.
pub struct JobDigests {
    /// One for each of the plan's inputs.
    pub inputs: Vec<InputChecksum>,
    /// In the order that they were stored.
    pub outputs: Vec<Hash>,
}

/// An input that is being received in its owner's session.
struct InputStream {
    input: usize,
    session_id: SessionId,
    block_pages: u32,
    declared_size: InputSize,
    received_size: InputSize,
}

/// Selects `Rows` for each input that the job can partition in more than one way, and otherwise
/// `Pages`, which becomes `PartitionPages` if the input is partitioned.
fn select_checksum_methods(contract: &VerifiedContract) -> Vec<ChecksumMethod> {
    let plan = contract.plan();
    let select_method = |input| {
        if contract.terms().workers.is_empty() || plan.is_scanned_once(input) {
            ChecksumMethod::Pages
        } else {
            ChecksumMethod::Rows
        }
    };
    (0..plan.inputs.len()).map(|input| select_method(input as u16)).collect()
}

impl<'a, 'b> JobPageStore<'a, 'b> {
    pub fn new(
        sessions: &'b mut SessionManager<'a>,
        coordinator: Option<CoordinatorContext<'b>>,
        spill_key: &[u8; 32],
        job_key: Hash,
    ) -> Self {
        let spill_key = PageKey::new(spill_key);
        let input_count =
            coordinator.map_or(0, |coordinator| coordinator.contract.input_sizes().len());
        JobPageStore {
            sessions,
            coordinator,
            spill_key,
            job_key,
            stream_keys: BTreeMap::new(),
            owner_streams: BTreeMap::new(),
            source: None,
            current_read: None,
            checksums: ReadChecksums::default(),
            checksum_methods: coordinator
                .map_or(Vec::new(), |coordinator| select_checksum_methods(coordinator.contract)),
            is_input_complete: vec![false; input_count],
            output_hashers: Vec::new(),
        }
    }

    fn get_coordinator(&self) -> Result<CoordinatorContext<'b>, JobError> {
        self.coordinator.ok_or(JobError::Protocol)
    }

    fn get_owner_session(&self, input: u16) -> Result<SessionId, JobError> {
        let contract = self.get_coordinator()?.contract;
        Ok(contract.get_session_id(contract.plan().inputs[usize::from(input)].party))
    }

    /// Reads each input that the plan did not scan, so that every declared size is verified. Fails
    /// unless all reads of each input have the same checksum.
    pub fn finish(mut self) -> Result<JobDigests, JobError> {
        while let Some(input) = self.is_input_complete.iter().position(|is_complete| !is_complete) {
            self.request_input(input as u16)?;
            (0..self.get_coordinator()?.contract.input_sizes()[input].pages)
                .try_for_each(|_| self.read_page().map(drop))?;
        }
        let values = self.checksums.verify_partition_sets(self.is_input_complete.len())?;
        let inputs = self.checksum_methods.into_iter().zip(values);
        Ok(JobDigests {
            inputs: inputs.map(|(method, value)| InputChecksum { method, value }).collect(),
            outputs: self
                .output_hashers
                .into_iter()
                .map(|(_, hash)| hash.finalize().into())
                .collect(),
        })
    }
}

impl PageStore for JobPageStore<'_, '_> {
    fn request_input(&mut self, input: u16) -> Result<(), JobError> {
        let contract = self.get_coordinator()?.contract;
        let input_index = usize::from(input);
        let plan = contract.plan();
        let session_id = self.get_owner_session(input)?;
        let declared_size = contract.input_sizes()[input_index];
        let layout = plan.get_input_layout(&plan.inputs[input_index]);
        let block_pages = layout.pages_per_block as u32;
        let key = derive_checksum_key(&self.job_key, plan.inputs[input_index].party);
        let hasher = match self.checksum_methods[input_index] {
            ChecksumMethod::Pages => InputHasher::for_pages(&key),
            ChecksumMethod::Rows => InputHasher::for_rows(&key, layout, None),
            // This read's checksum could not be compared with those of the partitions.
            ChecksumMethod::PartitionPages { .. } => return Err(JobError::Limit),
        };
        self.current_read = Some(OwnerRead {
            id: PartitionId::for_session(input),
            hasher,
            remaining_pages: declared_size.pages,
        });
        let stream = InputStream {
            input: input_index,
            session_id,
            block_pages,
            declared_size,
            received_size: InputSize::default(),
        };
        self.source = Some(PageSource::Party(stream));
        self.sessions.send_message(session_id, &CardMessage::SendInput { input })?;
        self.sessions.request_pages(session_id, declared_size.pages)
    }

    fn request_spill(
        &mut self,
        spill: SpillId,
        first_page: u32,
        page_count: u32,
    ) -> Result<(), JobError> {
        self.source = Some(PageSource::Spill(spill, first_page));
        let stream = self.owner_streams.get(&spill.0).cloned();
        self.current_read =
            stream.map(|(id, hasher)| OwnerRead { id, hasher, remaining_pages: page_count });
        Ok(self.sessions.host.request_pages(spill, first_page, page_count)?)
    }

    fn read_page(&mut self) -> Result<&Page, JobError> {
        let page = match self.source.as_mut().expect("a request precedes every read") {
            PageSource::Party(InputStream {
                input,
                session_id,
                block_pages,
                declared_size,
                received_size,
            }) => {
                let page = self.sessions.receive_page(*session_id)?;
                if received_size.pages % *block_pages == 0
                    && declared_size.pages - received_size.pages >= *block_pages
                {
                    received_size.rows += u64::from(read_row_count(page).unwrap_or(0));
                }
                received_size.pages += 1;
                if received_size.pages == declared_size.pages {
                    // Only an owner that contradicts its declared size fails here, so the error
                    // reveals nothing about other data.
                    if received_size != declared_size {
                        return Err(JobError::Protocol);
                    }
                    self.is_input_complete[*input] = true;
                }
                page
            }
            PageSource::Spill(spill, page_index) => {
                let expected_index = core::mem::replace(page_index, page_index.wrapping_add(1));
                let (key, spill) = self
                    .stream_keys
                    .get(&spill.0)
                    .map_or((&self.spill_key, *spill), |key| (key, STREAM_SPILL_ID));
                self.sessions.load_page(key, spill, expected_index)?
            }
        };
        if let Some(read) = &mut self.current_read {
            read.hasher.add_page(page).map_err(|_| JobError::Protocol)?;
            read.remaining_pages -= 1;
            if read.remaining_pages == 0 {
                self.checksums.add_read(read.id, read.hasher.finish())?;
            }
        }
        Ok(page)
    }

    fn write_page(&mut self, spill: SpillId, page_index: u32, page: &Page) -> Result<(), JobError> {
        let sealing = match (self.output_hashers.last_mut(), self.coordinator) {
            (Some((output, hash)), Some(coordinator)) if *output == spill => {
                hash.update(page);
                (coordinator.output_key, spill)
            }
            _ => self
                .stream_keys
                .get(&spill.0)
                .map_or((&self.spill_key, spill), |key| (key, STREAM_SPILL_ID)),
        };
        self.sessions.store_page_as(sealing, spill, page_index, page)
    }

    fn discard_spill(&mut self, spill: SpillId) -> Result<(), JobError> {
        self.stream_keys.remove(&spill.0);
        self.owner_streams.remove(&spill.0);
        Ok(self.sessions.host.discard_spill(spill)?)
    }

    fn load_stored_model(&mut self, model: u16) -> Result<Vec<u8>, JobError> {
        let stored =
            self.get_coordinator()?.models.iter().find(|stored| stored.model_index == model);
        stored.ok_or(JobError::ModelNotFound)?.load_body(self.sessions)
    }

    fn get_cluster(&mut self) -> Result<&mut dyn ClusterClient, JobError> {
        Ok(self)
    }

    fn retain_spill(&mut self, spill: SpillId) -> Result<(), JobError> {
        self.output_hashers.push((spill, Sha256::new()));
        Ok(self.sessions.host.retain_spill(spill)?)
    }
}

impl ClusterClient for JobPageStore<'_, '_> {
    fn bind_stream(&mut self, spill: SpillId, key: &Hash, is_new: bool) -> Result<(), JobError> {
        self.stream_keys.insert(spill.0, PageKey::new(key));
        Ok(self.sessions.host.bind_stream(spill, &derive_stream_name(key), is_new)?)
    }

    fn verify_reads(
        &mut self,
        spill: SpillId,
        origin: &OwnerStream,
        partition: u16,
        layout: BlockLayout,
    ) {
        let key = derive_checksum_key(&self.job_key, origin.party);
        let hasher = if origin.has_page_checksum {
            InputHasher::for_pages(&key)
        } else {
            InputHasher::for_rows(&key, layout, origin.pre_aggregated_columns.as_deref())
        };
        self.owner_streams.insert(
            spill.0,
            (PartitionId { partition_set: origin.partition_set, partition }, hasher),
        );
    }

    fn request_partitioning(
        &mut self,
        request: &PartitionRequest,
    ) -> Result<PartitionResponse, JobError> {
        let session_id = self.get_owner_session(request.input)?;
        let input_index = usize::from(request.input);
        if self.checksum_methods[input_index] != ChecksumMethod::Rows {
            // The page checksums of this partitioning could not be compared with those of an
            // earlier partitioning, or of a read in the owner's session.
            if self.is_input_complete[input_index] {
                return Err(JobError::Limit);
            }
            self.checksum_methods[input_index] = ChecksumMethod::PartitionPages {
                partitioning: request.partitioning.clone(),
                partitioner: request.partitioner,
            };
        }
        self.is_input_complete[input_index] = true;
        self.sessions.send_message(session_id, &CardMessage::Partition(request.clone()))?;
        let mut response = None;
        let page_count = self.get_coordinator()?.contract.input_sizes()[input_index].pages;
        // The owner sends a fixed number of heartbeats, and then its response.
        for _ in 0..=page_count / PAGES_PER_HEARTBEAT {
            response = self.sessions.receive_message(session_id)?;
        }
        response.ok_or(JobError::Protocol)
    }

    fn store_party_records(
        &mut self,
        input: u16,
        spill: SpillId,
        pages: u32,
    ) -> Result<(), JobError> {
        self.sessions.store_party_records(self.get_owner_session(input)?, spill, pages)
    }

    fn dispatch_stage(&mut self, stage: u32, partition_count: u16) -> Result<(), JobError> {
        Ok(self.sessions.host.dispatch_stage(stage, partition_count)?)
    }

    fn send_report(&mut self, report: &TaskReport) -> Result<(), JobError> {
        let report = (report, core::mem::take(&mut self.checksums));
        Ok(self.sessions.host.send_report(&cluster::seal_report(&self.job_key, &report)?)?)
    }

    fn receive_message(&mut self) -> Result<ClusterMessage, JobError> {
        let mut body = vec![0; BODY_BYTES];
        loop {
            match self.sessions.host.wait_for_event(&mut body)? {
                ClusterEvent::WorkerConnected => {
                    let CoordinatorContext { server, contract, .. } = self.get_coordinator()?;
                    cluster::authorize_worker(
                        self.sessions,
                        server,
                        contract.terms(),
                        &self.job_key,
                    )?;
                }
                ClusterEvent::Task(task) => return Ok(ClusterMessage::Task(task)),
                ClusterEvent::Report(length) => {
                    let opened = cluster::open_report(&self.job_key, &mut body[..length]);
                    let (report, checksums) = opened.ok_or(JobError::Spill)?;
                    self.checksums.merge(checksums)?;
                    return Ok(ClusterMessage::Report(report));
                }
                ClusterEvent::Shutdown => return Ok(ClusterMessage::Shutdown),
            }
        }
    }
}
