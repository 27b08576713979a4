//! Partitions a prepared input for a cluster of cards, and seals each partition under its own key.
//!
//! Every partition is padded to the same page count, so the host learns nothing from their relative
//! sizes.

use crate::inputs::PreparedInput;
use std::io::{self, BufReader, BufWriter, Read, Seek, SeekFrom, Write};
use std::rc::Rc;
use strongroom_crypto::seal::{PageKey, SEALED_BYTES};
use strongroom_disk::{SpoolFile, create_spool_file};
use strongroom_protocol::block::{BlockLayout, BlockWriter};
use strongroom_protocol::checksum::{Checksum, ChecksumKey, InputHasher};
use strongroom_protocol::cluster::{
    HashPartitioner, PAGES_PER_HEARTBEAT, PartitionResponse, Partitioning, STREAM_SPILL_ID,
    derive_partition_key,
};
use strongroom_protocol::column::{Batch, ColumnData};
use strongroom_protocol::digest::Hash;
use strongroom_protocol::expr::ColumnId;
use strongroom_protocol::link::PAGE_BYTES;
use strongroom_protocol::logical_plan::{Aggregate, AggregateFunction, Attribute};
use strongroom_protocol::message::Page;
use strongroom_protocol::plan::InputGrouping;
use strongroom_query::HashAggregator;

/// A partition larger than this spills to an anonymous temporary file.
const IN_MEMORY_BYTES: usize = 256 << 10;

/// A TLS application-data record header. Hosts relay only TLS records, so each sealed page is
/// framed as one.
const RECORD_HEADER: [u8; 5] = [23, 3, 3, (SEALED_BYTES >> 8) as u8, SEALED_BYTES as u8];

pub(crate) struct InputPartitioner<'a> {
    partition_count: u16,
    input: &'a mut PreparedInput,
    layout: BlockLayout,
    /// The partition buffers. `None` for broadcast and round-robin partitioning.
    hash_partitions: Option<HashPartitions>,
    pre_aggregator: Option<PreAggregator>,
    blocks_read: u64,
}

struct HashPartitions {
    partitioner: HashPartitioner,
    key_columns: Vec<usize>,
    max_rows: u64,
    partitions: Vec<PartitionBuffer>,
    has_overflowed: bool,
}

struct PartitionBuffer {
    row_count: u64,
    block_writer: BlockWriter,
    blocks: BufWriter<SpoolFile>,
}

/// Replaces equal rows within each run of `run_length` rows by one row with a count.
struct PreAggregator {
    columns: Vec<usize>,
    attributes: Vec<Attribute>,
    run_length: u64,
    row_count: u64,
    aggregator: Option<HashAggregator>,
}

impl<'a> InputPartitioner<'a> {
    pub fn new(
        partitioning: &Partitioning,
        partitioner: HashPartitioner,
        input: &'a mut PreparedInput,
    ) -> io::Result<InputPartitioner<'a>> {
        let mut attributes = partitioning.get_stream_attributes(&input.attributes);
        let layout = BlockLayout::new(&attributes, input.text_capacity);
        let make_partitions = |key_columns, max_rows| {
            let blocks = || BufWriter::with_capacity(64 << 10, create_spool_file(IN_MEMORY_BYTES));
            let partition = |_| PartitionBuffer {
                row_count: 0,
                block_writer: BlockWriter::new(layout.clone()),
                blocks: blocks(),
            };
            let buffers = (0..partitioner.partition_count).map(partition).collect();
            Some(HashPartitions {
                partitioner,
                key_columns,
                max_rows,
                partitions: buffers,
                has_overflowed: false,
            })
        };
        let (hash_partitions, pre_aggregator) = match *partitioning {
            Partitioning::Broadcast | Partitioning::RoundRobin => (None, None),
            Partitioning::Hash { column, capacity } => {
                (make_partitions(vec![column.into()], capacity), None)
            }
            Partitioning::PreAggregated { ref columns, run_length, capacity } => {
                // The stream's last attribute is the count, which is not a grouping key.
                attributes.pop();
                let columns: Vec<usize> = columns.iter().map(|&index| index.into()).collect();
                (
                    make_partitions((0..columns.len()).collect(), capacity),
                    Some(PreAggregator {
                        columns,
                        attributes,
                        run_length,
                        row_count: 0,
                        aggregator: None,
                    }),
                )
            }
        };
        input.blocks.rewind()?;
        let partition_count = partitioning.get_partition_count(&partitioner);
        Ok(InputPartitioner {
            partition_count,
            input,
            layout,
            hash_partitions,
            pre_aggregator,
            blocks_read: 0,
        })
    }

    /// Returns the number of heartbeats that the card expects. It depends only on the declared page
    /// count.
    pub fn count_heartbeats(&self) -> u32 {
        self.input.size.pages / PAGES_PER_HEARTBEAT
    }

    /// Partitions the input pages that precede the zero-based `heartbeat`.
    pub fn partition_until_heartbeat(&mut self, heartbeat: u32) -> io::Result<()> {
        let Some(partitions) = &mut self.hash_partitions else { return Ok(()) };
        let layout = BlockLayout::new(&self.input.attributes, self.input.text_capacity);
        let pages = (u64::from(heartbeat + 1) * u64::from(PAGES_PER_HEARTBEAT))
            .min(self.input.size.pages.into());
        let mut block = vec![0; layout.get_block_bytes()];
        let mut blocks = (&mut self.input.blocks).chain(io::repeat(0));
        while self.blocks_read < pages / layout.pages_per_block as u64 {
            blocks.read_exact(&mut block)?;
            self.blocks_read += 1;
            let rows = layout.decode(&block).map_err(io::Error::other)?;
            match &mut self.pre_aggregator {
                Some(pre_aggregator) => pre_aggregator.push(&rows, partitions)?,
                None => partitions.push(&rows)?,
            }
        }
        Ok(())
    }

    pub fn finish(&mut self) -> io::Result<PartitionResponse> {
        self.partition_until_heartbeat(self.count_heartbeats())?;
        let Some(partitions) = &mut self.hash_partitions else {
            let blocks = self.input.size.pages / self.layout.pages_per_block as u32;
            let blocks = blocks.div_ceil(self.partition_count.into());
            return Ok(PartitionResponse {
                page_count: blocks * self.layout.pages_per_block as u32,
                has_overflowed: false,
            });
        };
        self.pre_aggregator
            .iter_mut()
            .try_for_each(|pre_aggregator| pre_aggregator.end_run(partitions))?;
        let mut pages = self.layout.count_pages(partitions.max_rows);
        for PartitionBuffer { block_writer, blocks, .. } in &mut partitions.partitions {
            if !block_writer.is_empty() {
                blocks.write_all(block_writer.flush())?;
            }
            let filled_pages = blocks.stream_position()? / PAGE_BYTES as u64;
            if filled_pages > pages {
                pages = strongroom_protocol::size_class::round_to_size_class(filled_pages)
                    .next_multiple_of(self.layout.pages_per_block as u64);
            }
            blocks.rewind()?;
        }
        Ok(PartitionResponse {
            page_count: pages.try_into().map_err(io::Error::other)?,
            has_overflowed: partitions.has_overflowed,
        })
    }

    /// Calls `send` with one sealed record for each of the `page_count` pages of every partition.
    /// The page keys are derived from `request_key`, the key in the card's partition request.
    pub fn send<E>(
        mut self,
        request_key: &Hash,
        page_count: u32,
        map_error: impl Fn(io::Error) -> E,
        mut send: impl FnMut(&[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut record = [&RECORD_HEADER[..], &[0; SEALED_BYTES]].concat();
        for partition in 0..self.partition_count {
            let key = PageKey::new(&derive_partition_key(request_key, partition));
            self.read_partition(partition, page_count, &map_error, |index, page| {
                let sealed: &mut [u8; SEALED_BYTES] =
                    record.last_chunk_mut().expect("a record holds a page");
                sealed[..PAGE_BYTES].copy_from_slice(page);
                key.seal(STREAM_SPILL_ID, index, sealed);
                send(&record)
            })?;
        }
        Ok(())
    }

    /// Partitions the entire input, and returns the sum of the partitions' page checksums.
    pub fn compute_checksum(mut self, key: &ChecksumKey) -> io::Result<Checksum> {
        let page_count = self.finish()?.page_count;
        let mut sum = Checksum::default();
        for partition in 0..self.partition_count {
            let mut hasher = InputHasher::for_pages(key);
            let add_page = |_, page: &Page| hasher.add_page(page).map_err(io::Error::other);
            self.read_partition(partition, page_count, |error| error, add_page)?;
            sum = sum.combine(hasher.finish());
        }
        Ok(sum)
    }

    /// Calls `visit` with the index and contents of `page_count` pages of `partition`, including
    /// padding. Each partition can be read once, after [`Self::finish`].
    fn read_partition<E>(
        &mut self,
        partition: u16,
        page_count: u32,
        map_error: impl Fn(io::Error) -> E,
        mut visit: impl FnMut(u32, &Page) -> Result<(), E>,
    ) -> Result<(), E> {
        let block_pages = self.layout.pages_per_block as u64;
        let mut partition_reader = self.hash_partitions.as_mut().map(|partitions| {
            BufReader::new(partitions.partitions[usize::from(partition)].blocks.get_mut())
        });
        let mut page = [0; PAGE_BYTES];
        for index in 0..page_count {
            let blocks: &mut dyn Read = match &mut partition_reader {
                Some(reader) => reader,
                None => {
                    let index = u64::from(index);
                    let block = index / block_pages * u64::from(self.partition_count)
                        + u64::from(partition);
                    let offset = (block * block_pages + index % block_pages) * PAGE_BYTES as u64;
                    self.input.blocks.seek(SeekFrom::Start(offset)).map_err(&map_error)?;
                    &mut self.input.blocks
                }
            };
            blocks.chain(io::repeat(0)).read_exact(&mut page).map_err(&map_error)?;
            visit(index, &page)?;
        }
        Ok(())
    }
}

impl HashPartitions {
    fn push(&mut self, rows: &Batch) -> io::Result<()> {
        let keys = rows.select(&self.key_columns);
        let rows_by_partition = self.partitioner.partition_rows(&keys.columns, rows.rows);
        for (partition, mut row_indices) in self.partitions.iter_mut().zip(rows_by_partition) {
            let remaining_rows = (self.max_rows - partition.row_count) as usize;
            self.has_overflowed |= row_indices.len() > remaining_rows;
            row_indices.truncate(remaining_rows);
            partition.row_count += row_indices.len() as u64;
            partition
                .block_writer
                .push(&rows.gather(&row_indices), &mut |block| partition.blocks.write_all(block))?;
        }
        Ok(())
    }
}

impl PreAggregator {
    fn push(&mut self, rows: &Batch, partitions: &mut HashPartitions) -> io::Result<()> {
        let key_count = self.attributes.len() as u16;
        let grouping = || InputGrouping {
            key_count,
            aggregates: vec![Aggregate {
                id: ColumnId(key_count.into()),
                function: AggregateFunction::Count,
                arg: None,
            }],
        };
        let groups = self
            .aggregator
            .get_or_insert_with(|| HashAggregator::new(&self.attributes, &grouping()));
        if !groups.push(&rows.select(&self.columns), &mut None) {
            return Err(io::ErrorKind::OutOfMemory.into());
        }
        self.row_count += rows.rows as u64;
        if self.row_count >= self.run_length { self.end_run(partitions) } else { Ok(()) }
    }

    fn end_run(&mut self, partitions: &mut HashPartitions) -> io::Result<()> {
        let Some(mut rows) = self.aggregator.take().map(|groups| groups.finish(&mut None)) else {
            return Ok(());
        };
        let counts = &mut rows.columns[self.attributes.len()];
        *counts = Rc::new(
            ColumnData::I32((0..rows.rows).map(|row| counts.int(row) as i32).collect()).into(),
        );
        self.row_count = 0;
        partitions.push(&rows)
    }
}
