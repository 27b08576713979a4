//! Prepares a party's inputs: samples, filters, projects and optionally pre-aggregates its rows,
//! and encodes them as blocks.
//!
//! All inputs are prepared before connecting, so that their sizes can be declared and invalid data
//! is reported before other parties wait.

use crate::partition::InputPartitioner;
use crate::sample;
use crate::source::{SourceError, Supply};
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};
use strongroom_disk::{SpoolFile, create_spool_file};
use strongroom_protocol::block::{BlockLayout, BlockWriter, TextCapacity};
use strongroom_protocol::checksum::{Checksum, ChecksumKey, ChecksumMethod, InputHasher};
use strongroom_protocol::column::Batch;
use strongroom_protocol::digest::{Digest, Hash, Sha256, digest};
use strongroom_protocol::expr::{ColumnSet, Expr, Op};
use strongroom_protocol::legacy::KeyBytes;
use strongroom_protocol::link::PAGE_BYTES;
use strongroom_protocol::logical_plan::Attribute;
use strongroom_protocol::message::{DataError, DataFailure, ErrorLocation, InputSize, InputStatus};
use strongroom_protocol::plan::{Input, Plan};
use strongroom_protocol::size_class::{MAX_PAGES, round_to_size_class};
use strongroom_protocol::types::Value;
use strongroom_query::HashAggregator;
use strongroom_query::eval::ExprProgram;

/// An input larger than this spills to an anonymous temporary file.
const IN_MEMORY_BYTES: usize = 1 << 20;

const BUFFER_BYTES: usize = 128 << 10;

pub(crate) struct PreparedInput {
    input_index: usize,
    pub attributes: Vec<Attribute>,
    pub text_capacity: TextCapacity,
    pub size: InputSize,
    status: InputStatus,
    /// SHA-256 of the blocks.
    digest: Hash,
    pub blocks: SpoolFile,
}

/// One party's inputs, in the plan's order.
pub struct Inputs {
    prepared: Vec<PreparedInput>,
    /// The declared page count and row count of each input.
    pub sizes: Vec<InputSize>,
    /// The first data error in evaluating the inputs. Aborting would reveal it to the host, so the
    /// run continues and the card reports it to the recipients of the affected outputs.
    pub failure: Option<DataFailure>,
    /// This party's keys, from [`crate::source::Sources::read_legacy_keys`].
    pub legacy_keys: Vec<KeyBytes>,
}

impl Inputs {
    /// Reads each table that `party` supplies exactly once, from `get_supply(table_index)`.
    pub fn prepare<'a>(
        plan: &Plan,
        parameters: &[Value],
        party: u16,
        get_supply: impl Fn(u16) -> &'a Supply,
    ) -> Result<Inputs, SourceError> {
        let plan = &plan.clone().with_values(parameters).ok_or(SourceError::Parameters)?;
        crate::register_questions(plan, party, &get_supply)?;
        let mut prepared = Vec::new();
        let mut failure = None;
        for (table, index) in plan.tables.iter().zip(0..) {
            let inputs = plan.inputs_of(party).filter(|&input| plan.inputs[input].table == index);
            let mut writers: Vec<InputWriter> =
                inputs.map(|input| InputWriter::new(plan, input)).collect();
            if writers.is_empty() {
                continue;
            }
            let referenced_columns = writers.iter().flat_map(|writer| &writer.referenced_columns);
            let projected: ColumnSet = referenced_columns
                .chain(table.sample.iter().flat_map(|sample| &sample.columns))
                .copied()
                .collect();
            let filter = derive_pushdown_filter(
                writers.iter().map(|writer| &plan.inputs[writer.input_index].filter[..]),
            );
            get_supply(index).read(table, &projected, &filter, &mut |batch| {
                let sampled_rows = table
                    .sample
                    .as_ref()
                    .map(|sample| sample::select_sampled_rows(sample, table, &batch));
                writers
                    .iter_mut()
                    .try_for_each(|writer| writer.write(&batch, sampled_rows.as_deref()))
            })?;
            for writer in writers {
                let input: &PreparedInput = prepared.push_mut(writer.finish(plan)?);
                let location = ErrorLocation::Table(index);
                failure =
                    failure.or(input.status.error.map(|error| DataFailure { location, error }));
            }
        }
        prepared.sort_by_key(|prepared| prepared.input_index);
        let sizes = prepared.iter().map(|prepared| prepared.size).collect();
        Ok(Inputs { prepared, sizes, failure, legacy_keys: Vec::new() })
    }

    /// Returns a deterministic digest of the prepared blocks, which opens the party's input
    /// commitment.
    pub fn digest(&self) -> Hash {
        digest("inputs", &self.prepared.iter().map(|prepared| prepared.digest).collect::<Vec<_>>())
    }

    /// Returns each input's status, which holds its first data error.
    pub fn get_statuses(&self) -> Vec<InputStatus> {
        self.prepared.iter().map(|prepared| prepared.status).collect()
    }

    /// The checksum that a card computes for the input at `index` among this party's inputs.
    pub fn compute_checksum(
        &mut self,
        index: usize,
        key: &ChecksumKey,
        method: &ChecksumMethod,
    ) -> io::Result<Checksum> {
        let prepared = self.prepared.get_mut(index).ok_or(io::ErrorKind::InvalidInput)?;
        let mut hasher = match method {
            ChecksumMethod::Pages => InputHasher::for_pages(key),
            ChecksumMethod::Rows => InputHasher::for_rows(
                key,
                BlockLayout::new(&prepared.attributes, prepared.text_capacity),
                None,
            ),
            ChecksumMethod::PartitionPages { partitioning, partitioner } => {
                return InputPartitioner::new(partitioning, *partitioner, prepared)?
                    .compute_checksum(key);
            }
        };
        let (mut reader, page_count) = prepared.open()?;
        let mut page = [0; PAGE_BYTES];
        for _ in 0..page_count {
            reader.read_exact(&mut page)?;
            hasher.add_page(&page).map_err(io::Error::other)?;
        }
        Ok(hasher.finish())
    }

    pub(crate) fn find_input(&mut self, input: u16) -> Option<&mut PreparedInput> {
        self.prepared.iter_mut().find(|prepared| prepared.input_index == usize::from(input))
    }

    /// Returns a reader of the zero-padded pages of `input`, and the page count. Returns `None` if
    /// another party supplies `input`.
    pub fn open(&mut self, input: u16) -> Option<io::Result<(impl Read + '_, u32)>> {
        self.find_input(input).map(PreparedInput::open)
    }
}

impl PreparedInput {
    fn open(&mut self) -> io::Result<(impl Read + '_, u32)> {
        self.blocks.rewind()?;
        let reader = BufReader::with_capacity(BUFFER_BYTES, &mut self.blocks);
        Ok((reader.chain(io::repeat(0)), self.size.pages))
    }
}

/// Returns conjuncts that are true for every row that passes at least one of `filters`.
fn derive_pushdown_filter<'a>(filters: impl Iterator<Item = &'a [Expr]>) -> Vec<Expr> {
    let mut filters: Vec<_> = filters.map(|filter| Expr::conjunction(filter.into())).collect();
    match filters.len() {
        1 => filters.remove(0).into_conjuncts(),
        _ => Expr::new(Op::Or, filters).into_iter().collect(),
    }
}

struct InputWriter<'a> {
    input_index: usize,
    table: &'a str,
    /// The table columns that the input references. `filter` and `columns` read batches of only
    /// these.
    referenced_columns: ColumnSet,
    filter: ExprProgram,
    columns: ExprProgram,
    aggregator: Option<HashAggregator>,
    data_error: Option<DataError>,
    row_count: u64,
    max_rows: Option<u64>,
    /// The page count for `max_rows` rows. A smaller input is padded to it, which hides its row
    /// count.
    min_pages: u64,
    block_writer: BlockWriter,
    blocks: BlockFile,
}

struct BlockFile {
    file: BufWriter<SpoolFile>,
    hash: Sha256,
}

impl BlockFile {
    fn write(&mut self, block: &[u8]) -> Result<(), SourceError> {
        self.hash.update(block);
        self.file.write_all(block).map_err(SourceError::Spool)
    }
}

impl<'a> InputWriter<'a> {
    fn new(plan: &'a Plan, index: usize) -> InputWriter<'a> {
        let input @ Input { filter, columns, grouping, max_rows, .. } = &plan.inputs[index];
        let table = &plan.tables[usize::from(input.table)];
        let layout = plan.get_input_layout(input);
        let referenced_columns: ColumnSet =
            filter.iter().chain(columns).flat_map(Expr::collect_columns).collect();
        let mut attributes = table.get_attributes();
        attributes.retain(|attribute| referenced_columns.contains(&attribute.id));
        InputWriter {
            input_index: index,
            table: &table.name,
            referenced_columns,
            filter: ExprProgram::new(filter, &attributes),
            columns: ExprProgram::new(columns, &attributes),
            aggregator: grouping
                .as_ref()
                .map(|grouping| HashAggregator::new(&input.get_row_attributes(table), grouping)),
            data_error: None,
            row_count: 0,
            max_rows: *max_rows,
            min_pages: layout.count_pages(max_rows.unwrap_or(0)),
            block_writer: BlockWriter::new(layout),
            blocks: BlockFile {
                file: BufWriter::with_capacity(BUFFER_BYTES, create_spool_file(IN_MEMORY_BYTES)),
                hash: Sha256::new(),
            },
        }
    }

    /// Appends the rows of `batch`, restricted to the row indices in `sampled` if present.
    fn write(&mut self, batch: &Batch, sampled: Option<&[u32]>) -> Result<(), SourceError> {
        let data_error = &mut self.data_error;
        let batch = batch
            .select(&self.referenced_columns.iter().map(|id| id.0 as usize).collect::<Vec<_>>());
        let batch = sampled.map(|rows| batch.gather(rows)).unwrap_or(batch);
        let rows = self.columns.project(&self.filter.filter(batch, data_error), data_error);
        let (count, what) = match &mut self.aggregator {
            Some(aggregator) => {
                let fits_in_memory = aggregator.push(&rows, data_error);
                (if fits_in_memory { aggregator.group_count() as u64 } else { u64::MAX }, "groups")
            }
            None => (self.row_count + rows.rows as u64, "rows"),
        };
        if let Some(limit) = self.max_rows.filter(|&limit| count > limit) {
            return Err(SourceError::BeyondDeclared { table: self.table.into(), what, limit });
        }
        self.row_count = count;
        if self.aggregator.is_some() { Ok(()) } else { self.write_blocks(&rows) }
    }

    fn write_blocks(&mut self, rows: &Batch) -> Result<(), SourceError> {
        self.block_writer.push(rows, &mut |block| self.blocks.write(block))
    }

    fn finish(mut self, plan: &Plan) -> Result<PreparedInput, SourceError> {
        if let Some(aggregator) = self.aggregator.take() {
            let groups = aggregator.finish(&mut self.data_error);
            self.row_count = groups.rows as u64;
            self.write_blocks(&groups)?;
        }
        if !self.block_writer.is_empty() {
            self.blocks.write(self.block_writer.flush())?;
        }
        let mut blocks = self
            .blocks
            .file
            .into_inner()
            .map_err(|error| SourceError::Spool(error.into_error()))?;
        let pages = blocks.stream_position().map_err(SourceError::Spool)? / PAGE_BYTES as u64;
        let pages = u32::try_from(round_to_size_class(pages.max(self.min_pages)))
            .ok()
            .filter(|&pages| pages <= MAX_PAGES);
        let pages = pages.ok_or(SourceError::TooLarge { table: self.table.into() })?;
        let size = InputSize { pages, rows: self.row_count };
        let digest = self.blocks.hash.finalize().into();
        let attributes = plan.get_input_attributes(&plan.inputs[self.input_index]);
        let text_capacity = TextCapacity::for_size(self.max_rows);
        let status = InputStatus { error: self.data_error };
        Ok(PreparedInput {
            input_index: self.input_index,
            attributes,
            text_capacity,
            size,
            status,
            digest,
            blocks,
        })
    }
}
