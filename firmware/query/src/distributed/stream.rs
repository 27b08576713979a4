//! Encrypted streams between cards: tables, and single values such as a stage or a model.

use crate::context::{ExecutionContext, Result};
use crate::pipeline::Pipeline;
use alloc::vec;
use alloc::vec::Vec;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use strongroom_protocol::block::{BlockLayout, TextCapacity};
use strongroom_protocol::cluster::{HashPartitioner, PartitionSetId, derive_partition_key};
use strongroom_protocol::digest::Hash;
use strongroom_protocol::link::{JobError, PAGE_BYTES};
use strongroom_protocol::logical_plan::Attribute;
use strongroom_protocol::message::{self, DataError};
use strongroom_protocol::size_class::round_to_size_class;

/// A table that any card can read.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct SharedTable {
    pub writer_keys: Vec<Hash>,
    /// Whether each writer wrote a stream for each partition. If not, every card reads the same
    /// streams.
    pub is_partitioned: bool,
    /// The number of pages to read from each stream.
    pub page_count: u32,
    pub text_capacity: TextCapacity,
    /// The maximum row count for one card.
    pub max_rows: u64,
    /// The column and hash function that an owner claims to have partitioned by. The scan verifies
    /// the claim, since an owner that put one key in two partitions could split a `GROUP BY` group.
    pub claimed_partitioning: Option<(u16, HashPartitioner)>,
    /// `None` if cards wrote it.
    pub origin: Option<OwnerStream>,
}

/// Describes streams that a party sealed.
#[derive(Clone, Serialize, Deserialize)]
pub struct OwnerStream {
    pub party: u16,
    pub partition_set: PartitionSetId,
    /// If set, this is the input's only partitioning, and its checksum covers pages instead of
    /// rows.
    pub has_page_checksum: bool,
    /// The columns of a pre-aggregated partitioning.
    pub pre_aggregated_columns: Option<Vec<u16>>,
}

impl SharedTable {
    pub fn scan(
        &self,
        context: &mut ExecutionContext,
        attrs: &[Attribute],
        partition: u16,
    ) -> Result<Pipeline> {
        // An owner's values are range-checked once: here if only their pages are hashed, and
        // otherwise by the row checksum of `verify_reads`.
        let mut layout = BlockLayout::new(attrs, self.text_capacity);
        if !self.origin.as_ref().is_some_and(|origin| origin.has_page_checksum) {
            layout = layout.without_range_checks();
        }
        let page_count = self.page_count;
        let stream_partition = if self.is_partitioned { partition } else { 0 };
        let scan_stream = |writer| {
            let spill =
                context.bind_stream(&derive_partition_key(writer, stream_partition), false)?;
            if let Some(origin) = &self.origin {
                let checked_layout = BlockLayout::new(attrs, self.text_capacity);
                context.pages.get_cluster()?.verify_reads(
                    spill.id,
                    origin,
                    stream_partition,
                    checked_layout,
                );
            }
            Ok(Pipeline::from_blocks(attrs, layout.clone(), page_count, move |context| {
                context.request_spill(&spill, 0, page_count.into())
            }))
        };
        let mut pipeline = Pipeline::concat(
            attrs.into(),
            self.writer_keys.iter().map(scan_stream).collect::<Result<_>>()?,
        );
        pipeline.max_rows = self.max_rows;
        let Some((column, partitioner)) = self.claimed_partitioning else { return Ok(pipeline) };
        Ok(pipeline.map(attrs.into(), usize::MAX, move |context, batch| {
            let partitions =
                partitioner.assign_partitions(&batch.columns[column.into()..][..1], batch.rows);
            if partitions.iter().any(|&actual| u16::from(actual) != partition) {
                context.data_error.get_or_insert(DataError::WrongPartition);
            }
            batch
        }))
    }
}

/// Writes a header page, and then `value`, padded to the size class of at least `padded_bytes`. For
/// a data-dependent value, `padded_bytes` must bound its encoding, so that the stream's length
/// reveals nothing.
pub(super) fn publish_value(
    context: &mut ExecutionContext,
    key: &Hash,
    value: &impl Serialize,
    padded_bytes: usize,
) -> Result {
    let bytes = message::encode(value);
    let spill = context.bind_stream(key, true)?;
    let page_count = round_to_size_class(bytes.len().max(padded_bytes).div_ceil(PAGE_BYTES) as u64);
    let size = message::encode(&(bytes.len(), page_count));
    let mut chunks = [&size[..]].into_iter().chain(bytes.chunks(PAGE_BYTES));
    let mut page = vec![0; PAGE_BYTES];
    (0..=page_count).try_for_each(|page_index| {
        let chunk = chunks.next().unwrap_or_default();
        page[..chunk.len()].copy_from_slice(chunk);
        page[chunk.len()..].fill(0);
        context.write_pages(&spill, page_index, &page)
    })
}

pub(super) fn fetch_value<T: DeserializeOwned>(
    context: &mut ExecutionContext,
    key: &Hash,
) -> Result<T> {
    let spill = context.bind_stream(key, false)?;
    context.request_spill(&spill, 0, 1)?;
    let (length, page_count): (usize, u64) =
        message::decode_padded(context.pages.read_page()?).ok_or(JobError::Spill)?;
    let mut bytes = Vec::with_capacity(length);
    context.request_spill(&spill, 1, page_count)?;
    for _ in 0..page_count {
        bytes
            .extend_from_slice(&context.pages.read_page()?[..PAGE_BYTES.min(length - bytes.len())]);
    }
    // The stream is authenticated, so only a plan that exceeds the nesting limit fails to decode.
    message::decode(&bytes).ok_or(JobError::Limit)
}

/// The maximum encoded size of a value that takes `bytes` of memory.
pub(super) fn get_max_encoded_bytes(bytes: usize) -> usize {
    bytes / 2 * 3
}
