//! A client that sends different rows than it committed to. It is the contract's only party.

use crate::job::CardTarget;
use crate::table::OutputCollector;
use crate::{TestJob, TextTable};
use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use std::sync::Mutex;
use strongroom_crypto::seal::{PageKey, SEALED_BYTES};
use strongroom_crypto::tls::{self, RecordTransport, TlsSession};
use strongroom_host_driver::{Error as HostError, Options, Party, relay_local_cluster};
use strongroom_party::receipt::ReceiptBundle;
use strongroom_party::{Inputs, Signer, compile};
use strongroom_protocol::block::{BlockLayout, BlockWriter, TextCapacity};
use strongroom_protocol::cluster::{
    PartitionRequest, PartitionResponse, Partitioning, STREAM_SPILL_ID, derive_partition_key,
};
use strongroom_protocol::column::{Batch, Column, ColumnData};
use strongroom_protocol::digest::Hash;
use strongroom_protocol::link::{JobError, PAGE_BYTES};
use strongroom_protocol::message::{self, CardMessage, RunInputs, SessionCommand, SessionHello};
use strongroom_protocol::receipt::Salted;
use strongroom_protocol::types::{Type, Value};
use strongroom_sdk::local_job::{LocalJob, join_thread};
use strongroom_wire::admission;

pub struct AlteredClient<'a> {
    /// Changes the rows for one request of the card. Its first argument counts requests from 0.
    alter: &'a (dyn Fn(usize, &mut Batch) + Sync),
    /// The partitioning of each request, or `None` for rows sent in the TLS session.
    pub requests: Mutex<Vec<Option<Partitioning>>>,
    /// The key of each stream that the client has sealed.
    pub stream_keys: Mutex<Vec<Hash>>,
}

pub struct AlteredRun {
    pub receipt: ReceiptBundle,
    /// The inputs that the client committed to.
    pub inputs: Inputs,
    pub outputs: Vec<(String, TextTable)>,
}

/// Replaces one value of `batch`, whose column has type `ty`.
pub fn set_value(batch: &mut Batch, (column, ty): (usize, Type), row: usize, value: Value) {
    let mut changed = Column::empty(ty);
    for index in 0..batch.rows {
        changed.push(&if index == row {
            value.clone()
        } else {
            batch.columns[column].value(index)
        });
    }
    batch.columns[column] = Rc::new(changed);
}

struct Connection(UnixStream);

impl RecordTransport for Connection {
    type Error = io::Error;

    fn send(&mut self, tls: &[u8]) -> io::Result<()> {
        self.0.write_all(tls)
    }

    fn receive(&mut self, record: &mut [u8]) -> io::Result<usize> {
        admission::read_record(record, |bytes| self.0.read_exact(bytes))
    }
}

type SessionResult<T> = Result<T, tls::TlsSessionError<io::Error>>;

impl<'a> AlteredClient<'a> {
    pub fn new(alter: &'a (dyn Fn(usize, &mut Batch) + Sync)) -> AlteredClient<'a> {
        AlteredClient { alter, requests: Mutex::default(), stream_keys: Mutex::default() }
    }

    /// Returns the card's error, as the host observed it, if the job fails.
    pub fn run(&self, job: &TestJob, card: &CardTarget) -> Result<AlteredRun, JobError> {
        let contract = job.parse_contract().unwrap();
        let plan = compile(&contract).unwrap();
        let (_, files) = job.open_inputs(&plan).unwrap();
        let inputs = Inputs::prepare(&plan, &[], 0, |table| &files[&(0, table)]).unwrap();
        let mut local_run = LocalJob::new(&contract, &plan, &[], card.attestation).unwrap();
        local_run.set_workers(card.workers.iter().map(|worker| worker.1).collect());
        let (key, agreement) = local_run.signers.remove(0);
        let signer = Signer::new(key, agreement).unwrap();
        let (client_end, host_end) = UnixStream::pair().unwrap();
        let workers: Vec<_> = card.workers.iter().map(|worker| worker.0).collect();
        std::thread::scope(|scope| {
            let client = scope.spawn(|| self.run_session(&signer, inputs, Connection(client_end)));
            let parties = [Party::new(host_end)];
            let relayed = relay_local_cluster(card.link, &workers, &parties, Options::default());
            drop(parties);
            match (relayed, join_thread(client)) {
                (Ok(_), Ok(Some(run))) => Ok(run),
                (Err(HostError::Rejected(error)), Ok(None) | Err(_)) => Err(error),
                // The host receives a worker's error only as text.
                (Err(HostError::Cluster(message)), Ok(None) | Err(_))
                    if message.ends_with(&JobError::Protocol.to_string()) =>
                {
                    Err(JobError::Protocol)
                }
                (relayed, _) => panic!("the host and the client disagree: {relayed:?}"),
            }
        })
    }

    /// Returns `None` if the card rejected the job.
    fn run_session(
        &self,
        signer: &Signer,
        mut inputs: Inputs,
        mut connection: Connection,
    ) -> SessionResult<Option<AlteredRun>> {
        let transport = &mut connection;
        let plan = &signer.agreement.plan;
        let session =
            &mut tls::connect(transport, &signer.key, &signer.agreement.terms.card, &[7; 32])?;
        let offer = RunInputs {
            parameters: Vec::new(),
            legacy_keys: Vec::new(),
            sizes: inputs.sizes.clone(),
            input: Salted { salt: [0; 32], value: inputs.digest() },
            failure: None,
        };
        let hello = SessionHello {
            agreement: message::encode(&signer.agreement),
            signature: signer.signature.clone(),
            command: SessionCommand::Run(offer),
        };
        message::write(&hello, |page| session.write_page(transport, page))?;
        loop {
            let request =
                message::read(|bytes| session.read_page(transport).map(|page| bytes.extend(page)))?;
            match request.unwrap() {
                CardMessage::Started { .. } => {}
                CardMessage::SendInputStatuses => {
                    message::write(&inputs.get_statuses(), |page| {
                        session.write_page(transport, page)
                    })?;
                }
                CardMessage::SendInput { input } => {
                    let layout = plan.get_input_layout(&plan.inputs[usize::from(input)]);
                    let mut rows = read_rows(&mut inputs, input, &layout);
                    self.alter_rows(None, &mut rows);
                    let page_count = inputs.sizes[usize::from(input)].pages;
                    for page in pack_rows(&rows, &layout, page_count).as_chunks().0 {
                        session.write_page(transport, page)?;
                    }
                }
                CardMessage::Partition(request) => {
                    self.send_partitions(signer, &mut inputs, &request, session, transport)?
                }
                CardMessage::ReleaseWithReport(release) => {
                    let (signed, openings, report) = *release;
                    let agreement = signer.agreement.clone();
                    let evidence = ReceiptBundle {
                        agreement,
                        party: 0,
                        signed,
                        openings,
                        report: Some(report),
                    };
                    let mut collector = OutputCollector::default();
                    let read_page =
                        |to: &mut _| session.read_page(transport).map(|page| *to = *page);
                    evidence.unpack(read_page, &mut collector).unwrap();
                    session.expect_close(transport)?;
                    session.close(transport)?;
                    return Ok(Some(AlteredRun {
                        receipt: evidence,
                        inputs,
                        outputs: collector.outputs,
                    }));
                }
                CardMessage::Reject(_) => return Ok(None),
                other => panic!("unexpected request {other:?}"),
            }
        }
    }

    fn alter_rows(&self, partitioning: Option<Partitioning>, rows: &mut Batch) {
        let mut requests = self.requests.lock().unwrap();
        (self.alter)(requests.len(), rows);
        requests.push(partitioning);
    }

    fn send_partitions(
        &self,
        signer: &Signer,
        inputs: &mut Inputs,
        request: &PartitionRequest,
        session: &mut TlsSession,
        transport: &mut Connection,
    ) -> SessionResult<()> {
        let plan = &signer.agreement.plan;
        let input = &plan.inputs[usize::from(request.input)];
        let mut rows = read_rows(inputs, request.input, &plan.get_input_layout(input));
        let layout = BlockLayout::new(
            &request.partitioning.get_stream_attributes(&plan.get_input_attributes(input)),
            TextCapacity::Pooled,
        );
        if let Partitioning::PreAggregated { columns, .. } = &request.partitioning {
            rows = rows.select(&Vec::from_iter(columns.iter().map(|&index| index.into())));
            rows.columns.push(Rc::new(ColumnData::I32(vec![1; rows.rows]).into()));
        }
        self.alter_rows(Some(request.partitioning.clone()), &mut rows);
        let partition_count = request.partitioning.get_partition_count(&request.partitioner);
        let (partitions, capacity) = match request.partitioning {
            Partitioning::Hash { column, capacity } => (
                request.partitioner.partition_rows(&rows.columns[column.into()..][..1], rows.rows),
                capacity,
            ),
            Partitioning::PreAggregated { ref columns, capacity, .. } => (
                request.partitioner.partition_rows(&rows.columns[..columns.len()], rows.rows),
                capacity,
            ),
            Partitioning::Broadcast | Partitioning::RoundRobin => {
                let mut partitions = vec![Vec::new(); partition_count.into()];
                for row in 0..rows.rows {
                    partitions[row / layout.rows_per_block % usize::from(partition_count)]
                        .push(row as u32);
                }
                let capacity = layout.get_max_rows(inputs.sizes[usize::from(request.input)].pages);
                (partitions, capacity.div_ceil(partition_count.into()))
            }
        };
        let response = PartitionResponse {
            page_count: layout.count_pages(capacity) as u32,
            has_overflowed: false,
        };
        message::write(&Some(response), |page| session.write_page(transport, page))?;
        for (indices, partition_index) in partitions.iter().zip(0..) {
            let key = derive_partition_key(&request.key, partition_index);
            self.stream_keys.lock().unwrap().push(key);
            let bytes = pack_rows(&rows.gather(indices), &layout, response.page_count);
            for (page, index) in bytes.chunks(PAGE_BYTES).zip(0..) {
                let mut sealed = [0; SEALED_BYTES];
                sealed[..PAGE_BYTES].copy_from_slice(page);
                PageKey::new(&key).seal(STREAM_SPILL_ID, index, &mut sealed);
                let length = (SEALED_BYTES as u16).to_be_bytes();
                let record = [&[23, 3, 3], &length[..], &sealed].concat();
                transport.send(&record).map_err(tls::TlsSessionError::Transport)?;
            }
        }
        Ok(())
    }
}

fn read_rows(inputs: &mut Inputs, input: u16, layout: &BlockLayout) -> Batch {
    let (reader, page_count) = inputs.open(input).unwrap().unwrap();
    let mut bytes = Vec::new();
    reader.take(u64::from(page_count) * PAGE_BYTES as u64).read_to_end(&mut bytes).unwrap();
    let mut blocks =
        bytes.chunks_exact(layout.get_block_bytes()).map(|block| layout.decode(block).unwrap());
    let mut rows = blocks.next().unwrap();
    blocks.for_each(|block| rows.append(&block));
    rows
}

fn pack_rows(rows: &Batch, layout: &BlockLayout, page_count: u32) -> Vec<u8> {
    let mut writer = BlockWriter::new(layout.clone());
    let mut bytes = Vec::new();
    writer.push(rows, &mut |block| bytes.write_all(block)).unwrap();
    bytes.extend(writer.flush());
    bytes.resize(page_count as usize * PAGE_BYTES, 0);
    bytes
}
