//! Oblivious exchange of rows between cards.
//!
//! Invariant: every card writes the same number of pages. That number follows from the smaller of
//! two bounds: the rounded row count of all cards together, and the bound for one card from
//! declared sizes and key limits. So traffic does not depend on skew.

use super::distribution::{DistributedPlan, Distribution};
use super::stage::StageOutput;
use super::stream::SharedTable;
use super::{DistributedPlanner, PartitionSeed, TaskReport, derive_partitioner};
use crate::context::{ExecutionContext, Result, Spill, to_page_number};
use crate::pipeline::Pipeline;
use crate::row;
use crate::sort::SortedRows;
use alloc::vec::Vec;
use serde::{Deserialize, Serialize};
use strongroom_protocol::block::{BlockLayout, BlockWriter, TextCapacity};
use strongroom_protocol::cluster::{HashPartitioner, derive_partition_key};
use strongroom_protocol::column::Batch;
use strongroom_protocol::digest::Hash;
use strongroom_protocol::expr::{ColumnId, ColumnSet};
use strongroom_protocol::link::PAGE_BYTES;
use strongroom_protocol::logical_plan::{Attribute, LogicalPlan};
use strongroom_protocol::message::DataError;
use strongroom_protocol::size_class::round_row_count;

/// The parameters of an exchange. Each card writes chunks of `chunk_rows` rows, and each chunk
/// occupies exactly `chunk_capacity` row slots in each stream.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Exchange {
    /// If set, rows beyond `max_rows` are only counted. Otherwise they are a data error.
    is_sizing_pass: bool,
    max_rows: u64,
    /// The partitioning key. If it is empty, there is one stream, which every card reads.
    key: Vec<ColumnId>,
    pub seed: PartitionSeed,
    chunk_rows: u64,
    chunk_capacity: u64,
}

impl Exchange {
    fn chunk_count(&self) -> u64 {
        self.max_rows.div_ceil(self.chunk_rows)
    }

    /// The number of row slots in one stream.
    pub fn stream_capacity(&self) -> u64 {
        self.chunk_count().saturating_mul(self.chunk_capacity)
    }

    /// Writes the rows of `pipeline` to streams whose keys derive from `key`. In a sizing pass,
    /// returns the row count.
    pub fn write(
        &self,
        context: &mut ExecutionContext,
        pipeline: Pipeline,
        partitioner: &HashPartitioner,
        key: &Hash,
    ) -> Result<u64> {
        let streams = if self.key.is_empty() { 1 } else { partitioner.partition_count };
        let mut writer = ExchangeWriter {
            exchange: self,
            partitioner: derive_partitioner(partitioner, self.seed),
            key_indexes: row::find_column_indexes(&pipeline.attrs, self.key.iter().copied()),
            layout: BlockLayout::new(&pipeline.attrs, TextCapacity::Full),
            streams: (0..streams)
                .map(|partition| context.bind_stream(&derive_partition_key(key, partition), true))
                .collect::<Result<_>>()?,
            pending_rows: Batch::empty(pipeline.attrs.iter().map(|attr| attr.ty)),
            chunks_written: 0,
        };
        let mut slots_read = 0;
        if self.is_sizing_pass {
            pipeline.run(context, &mut |_, batch| {
                let free_rows = self.max_rows as usize - writer.pending_rows.rows;
                writer.pending_rows.append(&batch.slice(0..batch.rows.min(free_rows)));
                slots_read += batch.rows as u64;
                Ok(())
            })?;
        } else {
            let rows = SortedRows::new(context, pipeline.pad_to(self.max_rows), &[])?;
            if context.data_error == Some(DataError::TooManyRows) {
                context.data_error = Some(DataError::KeyLimitExceeded);
            }
            let mut consume_batch = |context: &mut ExecutionContext, batch: Batch, slots| {
                writer.pending_rows.append(&batch);
                slots_read += slots;
                writer.write_chunks_until(
                    context,
                    (slots_read / self.chunk_rows).min(self.chunk_count()),
                )
            };
            match rows {
                SortedRows::Spilled(rows) => rows.read(context, 0..u64::MAX, &mut consume_batch)?,
                rows => rows.into_pipeline(0..u64::MAX).run(context, &mut |context, batch| {
                    let slots = batch.rows as u64;
                    consume_batch(context, batch, slots)
                })?,
            }
        }
        writer.write_chunks_until(context, self.chunk_count()).map(|()| slots_read)
    }
}

struct ExchangeWriter<'a> {
    exchange: &'a Exchange,
    partitioner: HashPartitioner,
    key_indexes: Vec<usize>,
    layout: BlockLayout,
    streams: Vec<Spill>,
    pending_rows: Batch,
    chunks_written: u64,
}

impl ExchangeWriter<'_> {
    fn write_chunks_until(&mut self, context: &mut ExecutionContext, chunk_count: u64) -> Result {
        let &Exchange { chunk_rows, chunk_capacity, .. } = self.exchange;
        let block_rows = self.layout.rows_per_block;
        let pages = self.layout.count_pages(chunk_capacity);
        let mut block_writer = None;
        while self.chunks_written < chunk_count {
            let rows = self.pending_rows.rows.min(chunk_rows as usize);
            let partitions = match &self.key_indexes[..] {
                [] => alloc::vec![(0..rows as u32).collect()],
                key => self
                    .partitioner
                    .partition_rows(&self.pending_rows.slice(0..rows).select(key).columns, rows),
            };
            let block_writer =
                block_writer.get_or_insert_with(|| BlockWriter::new(self.layout.clone()));
            for (stream, mut partition_rows) in self.streams.iter().zip(partitions) {
                if partition_rows.len() as u64 > chunk_capacity {
                    context.data_error.get_or_insert(DataError::KeyLimitExceeded);
                    partition_rows.truncate(chunk_capacity as usize);
                }
                let mut page_index = self.chunks_written * pages;
                let end = (self.chunks_written + 1) * pages;
                let mut blocks = partition_rows.chunks(block_rows);
                while page_index < end {
                    let mut store = |block: &[u8]| {
                        context
                            .write_pages(stream, page_index, block)
                            .map(|()| page_index += (block.len() / PAGE_BYTES) as u64)
                    };
                    let rows = blocks.next().unwrap_or_default();
                    block_writer.push(&self.pending_rows.gather(rows), &mut store)?;
                    if rows.len() < block_rows {
                        store(block_writer.flush())?;
                    }
                }
            }
            self.pending_rows = self.pending_rows.slice(rows..self.pending_rows.rows);
            self.chunks_written += 1;
        }
        Ok(())
    }
}

/// The result of a sizing pass over partitioned rows.
pub(super) struct ExchangeStatistics {
    pub columns: Vec<Attribute>,
    /// The rounded row count of all cards together.
    pub total_rows: u64,
    /// The row capacity that each card needs.
    pub max_rows_per_card: u64,
    /// A scan of all rows, if they fitted in the sizing pass's streams.
    pub gathered: Option<LogicalPlan>,
}

impl DistributedPlanner<'_, '_, '_> {
    /// Plans an exchange of at most `rows` rows from each card, of which at most `max_rows_per_key`
    /// have one value of `key`.
    pub(super) fn plan_exchange(
        &self,
        columns: &[Attribute],
        rows: u64,
        key: &[ColumnId],
        max_rows_per_key: u64,
    ) -> Exchange {
        let width = columns.iter().map(|attr| row::get_max_value_bytes(attr.ty)).sum::<usize>();
        let block = BlockLayout::new(columns, TextCapacity::Full).rows_per_block;
        let chunk_rows =
            ((self.context.memory.unit_bytes / 2 / (width + 4) / block).max(1) * block) as u64;
        let rows = rows.max(1);
        let chunk_rows = chunk_rows.min(rows);
        let chunk_capacity = if key.is_empty() {
            chunk_rows
        } else {
            self.coordinator.partitioner.compute_partition_capacity(chunk_rows, max_rows_per_key)
        };
        Exchange {
            is_sizing_pass: false,
            max_rows: rows,
            key: key.into(),
            seed: 0,
            chunk_rows,
            chunk_capacity,
        }
    }

    /// Returns a scan of the streams that the tasks in `reports` wrote.
    pub(super) fn scan_exchange(
        &mut self,
        columns: &[Attribute],
        exchange: &Exchange,
        reports: &[TaskReport],
        max_rows: u64,
    ) -> Result<LogicalPlan> {
        let pages =
            BlockLayout::new(columns, TextCapacity::Full).count_pages(exchange.chunk_capacity);
        let table_index = self.register_shared_table(SharedTable {
            writer_keys: reports.iter().map(|report| report.stream_key).collect(),
            is_partitioned: !exchange.key.is_empty(),
            page_count: to_page_number(pages.saturating_mul(exchange.chunk_count()))?,
            text_capacity: TextCapacity::Full,
            max_rows: max_rows.min(exchange.stream_capacity().saturating_mul(reports.len() as u64)),
            claimed_partitioning: None,
            origin: None,
        })?;
        Ok(super::inputs::create_scan(table_index, columns.into()))
    }

    /// Runs `exchange` as a stage, and returns a scan that yields at most `max_rows` rows on any
    /// card.
    pub(super) fn run_exchange(
        &mut self,
        distributed: &DistributedPlan,
        columns: &[Attribute],
        exchange: Exchange,
        max_rows: u64,
    ) -> Result<LogicalPlan> {
        let reports = self.run_stage(
            distributed.rel.clone(),
            columns,
            StageOutput::Exchange(exchange.clone()),
            distributed.distribution == Distribution::CoordinatorOnly,
        )?;
        self.scan_exchange(columns, &exchange, &reports, max_rows)
    }

    /// Counts the rows on all cards. Also gathers them, if they fit in one chunk of at most about
    /// 1/8 of the estimated row count.
    pub(super) fn run_sizing_pass(
        &mut self,
        distributed: &DistributedPlan,
        needed: &ColumnSet,
    ) -> Result<ExchangeStatistics> {
        let columns = distributed.select_attrs(needed);
        let width = row::get_row_bytes(&columns);
        let estimated_rows = self.create_physical_planner().estimate_rows(&distributed.rel);
        let rows = self.plan_exchange(&columns, estimated_rows / 8, &[], 0).chunk_rows;
        let rows = round_row_count(rows, width).min(distributed.max_rows).max(1);
        let exchange = Exchange {
            is_sizing_pass: true,
            max_rows: rows,
            key: Vec::new(),
            seed: 0,
            chunk_rows: rows,
            chunk_capacity: rows,
        };
        let reports = self.run_stage(
            distributed.rel.clone(),
            &columns,
            StageOutput::Exchange(exchange.clone()),
            distributed.distribution == Distribution::CoordinatorOnly,
        )?;
        let total = round_row_count(reports.iter().map(|report| report.row_count).sum(), width);
        let max_rows_per_card = total.min(distributed.max_rows).max(1);
        if reports.iter().any(|report| report.row_count > max_rows_per_card) {
            self.context.data_error.get_or_insert(DataError::KeyLimitExceeded);
        }
        let read = Exchange { chunk_capacity: max_rows_per_card, ..exchange };
        let gathered = (max_rows_per_card <= rows)
            .then(|| self.scan_exchange(&columns, &read, &reports, total))
            .transpose()?;
        Ok(ExchangeStatistics { columns, total_rows: total, max_rows_per_card, gathered })
    }

    /// Replicates all rows, so that any card can read them.
    pub(super) fn gather_rows(
        &mut self,
        distributed: &DistributedPlan,
        statistics: ExchangeStatistics,
    ) -> Result<DistributedPlan> {
        let ExchangeStatistics { columns, total_rows: rows, max_rows_per_card, gathered } =
            statistics;
        let rel = match gathered {
            Some(rel) => rel,
            None => self.run_exchange(
                distributed,
                &columns,
                self.plan_exchange(&columns, max_rows_per_card, &[], 0),
                rows,
            )?,
        };
        Ok(DistributedPlan {
            rel,
            distribution: Distribution::Replicated,
            max_rows: rows,
            max_rows_per_key: distributed.max_rows_per_key.clone(),
        })
    }
}
