//! Multi-card execution: how rows are partitioned among cards, and the streams that carry them.
//!
//! A stream is a sequence of pages encrypted under a unique key. The host stores it, and any card
//! with the key can read it.

use crate::column::{Column, ColumnData};
use crate::digest::{Hash, digest};
use crate::expr::ColumnId;
use crate::link::SpillId;
use crate::logical_plan::Attribute;
use crate::types::Type;
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::hash::Hasher;
use serde::{Deserialize, Serialize};
use siphasher::sip::SipHasher13;

/// The maximum number of cards in a job, including the coordinator.
pub const MAX_CARDS: usize = 64;

/// The spill id in the nonces of a stream's pages. It is a constant because spill ids are local to
/// a card. Nonces stay unique because each stream has its own key.
pub const STREAM_SPILL_ID: SpillId = SpillId(0);

/// An owner that is partitioning an input sends a heartbeat at this interval, to avoid the host's
/// idle timeout.
pub const PAGES_PER_HEARTBEAT: u32 = 4096;

/// A stream's public identifier: a one-way function of its key.
pub type StreamName = [u8; 16];

/// Derives the key of the stream that the holder of `writer_key` writes for `partition`.
pub fn derive_partition_key(writer_key: &Hash, partition: u16) -> Hash {
    digest("part", &(writer_key, partition))
}

pub fn derive_stream_name(key: &Hash) -> StreamName {
    let hash = digest("stream", key);
    core::array::from_fn(|index| hash[index])
}

/// The unit of work that is dispatched to a card: one partition of one stage.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StageTask {
    pub stage: u32,
    pub partition: u16,
}

/// Maps row keys to partitions with SipHash. `key` is secret from the host, so the host cannot tell
/// which partition a row key belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HashPartitioner {
    pub key: [u8; 16],
    pub partition_count: u16,
}

impl HashPartitioner {
    /// Returns the partition index of each of the first `row_count` rows of the `key` columns.
    pub fn assign_partitions(&self, key: &[Rc<Column>], row_count: usize) -> Vec<u8> {
        let hasher = || SipHasher13::new_with_key(&self.key);
        let to_partition =
            |hash: u64| ((u64::from(hash as u32) * u64::from(self.partition_count)) >> 32) as u8;
        if let [column] = key
            && let (ColumnData::I32(values), None) = (column.data(), column.nulls())
        {
            // A fast path that computes the same hash as the general case. With bytewise writes,
            // the compiler removes everything but the SipHash rounds.
            let partition_value = |value: &i32| {
                let mut hasher = hasher();
                value.to_le_bytes().into_iter().for_each(|byte| hasher.write_u8(byte));
                to_partition(hasher.finish())
            };
            return values.iter().map(partition_value).collect();
        }
        let mut bytes = Vec::new();
        let partition_row = |row| {
            bytes.clear();
            for column in key {
                match column.data() {
                    _ if column.is_null(row) => bytes.push(0xff),
                    ColumnData::I32(values) => bytes.extend(values[row].to_le_bytes()),
                    ColumnData::I64(values) => bytes.extend(values[row].to_le_bytes()),
                    ColumnData::I128(values) => bytes.extend(values[row].to_le_bytes()),
                    ColumnData::Text(texts) => {
                        bytes.extend(texts.get_bytes(row).iter().chain(&[0]))
                    }
                }
            }
            to_partition(hasher().hash(&bytes))
        };
        (0..row_count).map(partition_row).collect()
    }

    /// Returns the row indices of each partition.
    pub fn partition_rows(&self, key: &[Rc<Column>], row_count: usize) -> Vec<Vec<u32>> {
        let mut partitions = alloc::vec![Vec::new(); self.partition_count.into()];
        for (partition, row) in self.assign_partitions(key, row_count).into_iter().zip(0..) {
            partitions[usize::from(partition)].push(row);
        }
        partitions
    }

    /// Returns the row capacity of each partition, for `row_count` rows with at most
    /// `max_rows_per_key` rows for any key. By Bernstein's inequality a partition overflows with
    /// probability below e^-36, for any keys.
    ///
    /// The capacity depends only on the arguments and `partition_count`, so partitions that are
    /// padded to it reveal nothing about the distribution of keys.
    pub fn compute_partition_capacity(&self, row_count: u64, max_rows_per_key: u64) -> u64 {
        const EXPONENT: u64 = 36;
        let mean = row_count.div_ceil(self.partition_count.into());
        let scaled_limit = max_rows_per_key.saturating_mul(EXPONENT);
        let deviation = mean.saturating_mul(scaled_limit).saturating_mul(2).isqrt() + 1;
        mean.saturating_add(deviation).saturating_add(scaled_limit / 3 * 2).min(row_count)
    }
}

/// Requests that an owner partition an input, and encrypt each partition as a stream.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PartitionRequest {
    pub input: u16,
    pub partitioning: Partitioning,
    pub partitioner: HashPartitioner,
    /// The `writer_key` for [`derive_partition_key`]. It is unique to this request.
    pub key: Hash,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Partitioning {
    /// A single partition, which every card reads.
    Broadcast,
    /// Blocks are assigned to the partitions in rotation.
    RoundRobin,
    /// By the hash of `column`. Each partition is padded to `capacity` rows.
    Hash { column: u16, capacity: u64 },
    /// By the hash of all columns. The stream has the input's columns in the order `columns`, and
    /// then a count. Equal rows within each run of `run_length` rows are merged, which bounds the
    /// multiplicity of any row. Each partition is padded to `capacity` rows.
    PreAggregated { columns: Vec<u16>, run_length: u64, capacity: u64 },
}

impl Partitioning {
    pub fn get_partition_count(&self, partitioner: &HashPartitioner) -> u16 {
        if *self == Partitioning::Broadcast { 1 } else { partitioner.partition_count }
    }

    /// Returns the schema of the streams, for an input with the schema `attributes`.
    pub fn get_stream_attributes(&self, attributes: &[Attribute]) -> Vec<Attribute> {
        let Partitioning::PreAggregated { columns, .. } = self else { return attributes.into() };
        let count = Attribute { id: ColumnId(0), ty: Type::Int, nullable: false };
        let permuted = columns.iter().map(|&index| attributes[usize::from(index)]);
        permuted
            .chain([count])
            .zip(0..)
            .map(|(attribute, id)| Attribute { id: ColumnId(id), ..attribute })
            .collect()
    }
}

/// Identifies the streams that an owner sealed for one [`PartitionRequest`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PartitionSetId {
    pub input: u16,
    /// The request's sequence number in the job, from 1. Number 0 denotes the unpartitioned input
    /// in the owner's session.
    pub number: u16,
    pub partition_count: u16,
    /// As in [`PartitionResponse`]. Such streams lack rows, and every query that reads them fails.
    pub has_overflowed: bool,
}

/// An owner's response to a [`PartitionRequest`]. The streams follow it, outside TLS.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PartitionResponse {
    /// The pages in each partition. It depends only on the request, unless the text averages more
    /// than one byte per declared character.
    pub page_count: u32,
    /// Whether a partition exceeded its capacity. Like every data error, this is reported only at
    /// the end of the job.
    pub has_overflowed: bool,
}
