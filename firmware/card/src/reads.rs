//! Verifies that all reads of an input, on any card and in any partitioning, returned the same
//! data.
//!
//! Only an owner that sends inconsistent data causes an error here, so the error reveals nothing
//! about other parties' data.

use alloc::vec::Vec;
use serde::{Deserialize, Serialize};
use strongroom_protocol::checksum::{Checksum, ChecksumKey};
use strongroom_protocol::cluster::PartitionSetId;
use strongroom_protocol::digest::{Hash, digest};
use strongroom_protocol::link::JobError;

/// One partition of one partitioning of an input.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct PartitionId {
    pub partition_set: PartitionSetId,
    pub partition: u16,
}

impl PartitionId {
    /// All of `input`, as it arrives in its owner's session.
    pub fn for_session(input: u16) -> PartitionId {
        let partition_set =
            PartitionSetId { input, number: 0, partition_count: 1, has_overflowed: false };
        PartitionId { partition_set, partition: 0 }
    }
}

/// The checksum of each partition that has been read.
#[derive(Default, Serialize, Deserialize)]
pub struct ReadChecksums(Vec<(PartitionId, Checksum)>);

pub fn derive_checksum_key(job_key: &Hash, party: u16) -> ChecksumKey {
    let hash = digest("checksum key", &(job_key, party));
    core::array::from_fn(|index| hash[index])
}

fn require(condition: bool) -> Result<(), JobError> {
    if condition { Ok(()) } else { Err(JobError::Protocol) }
}

impl ReadChecksums {
    /// Fails if an earlier read of partition `id` had a different checksum.
    pub fn add_read(&mut self, id: PartitionId, checksum: Checksum) -> Result<(), JobError> {
        if let Some((_, earlier)) = self.0.iter().find(|(existing_id, _)| *existing_id == id) {
            return require(*earlier == checksum);
        }
        self.0.push((id, checksum));
        Ok(())
    }

    pub fn merge(&mut self, other: ReadChecksums) -> Result<(), JobError> {
        other.0.into_iter().try_for_each(|(id, checksum)| self.add_read(id, checksum))
    }

    /// Returns the checksum of each input. Fails unless every partition of each partitioning was
    /// read, and all partitionings of an input that did not overflow have the same combined
    /// checksum.
    pub fn verify_partition_sets(mut self, input_count: usize) -> Result<Vec<Checksum>, JobError> {
        let mut checksums = alloc::vec![None; input_count];
        while let Some(&(PartitionId { partition_set, .. }, _)) = self.0.first() {
            let mut total = Checksum::default();
            let mut partition_count = 0;
            for (_, checksum) in self.0.extract_if(.., |(id, _)| id.partition_set == partition_set)
            {
                total = total.combine(checksum);
                partition_count += 1;
            }
            require(partition_count == partition_set.partition_count)?;
            if !partition_set.has_overflowed {
                require(
                    *checksums[usize::from(partition_set.input)].get_or_insert(total) == total,
                )?;
            }
        }
        Ok(checksums.into_iter().map(|checksum| checksum.unwrap_or(Checksum::UNREAD)).collect())
    }
}
