//! Keyed checksums of an input, which prove that every read of it returned the same data.
//!
//! SipHash is a pseudorandom function, and an owner gets the key only after the last read. So two
//! different inputs have the same page checksum with probability 2^-128. Their row checksums differ
//! by a sum of 64-bit hashes, each times a difference in multiplicity below 2^64. Modulo 2^128 at
//! most one value of any one hash makes that zero, so they are equal with probability 2^-64 or
//! less. Sums of the page checksums of up to 64 partitions are equal with probability 2^-122 or
//! less.

use crate::block::{BlockLayout, MalformedBlockError};
use crate::cluster::{HashPartitioner, Partitioning};
use crate::column::{Batch, ColumnData, StringArray};
use crate::message::Page;
use alloc::vec::Vec;
use core::hash::Hasher;
use serde::{Deserialize, Serialize};
use siphasher::sip128::Hasher128;
use siphasher::{sip, sip128};

pub type ChecksumKey = [u8; 16];

/// A byte array, because postcard's encoding of an integer has a data-dependent length.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checksum([u8; 16]);

impl Checksum {
    /// The sentinel for an input that the card did not read completely, and that no released result
    /// derives from.
    pub const UNREAD: Checksum = Checksum([0xff; 16]);

    /// Adds the checksums of two partitions of one partition set.
    pub fn combine(self, other: Checksum) -> Checksum {
        let sum = u128::from_be_bytes(self.0).wrapping_add(u128::from_be_bytes(other.0));
        Checksum(sum.to_be_bytes())
    }
}

/// What an input's checksum covers.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ChecksumMethod {
    /// The hash of the pages, as they arrive in the owner's session.
    Pages,
    /// The sum of the rows' hashes. It is independent of row order, so different partitionings of
    /// one input can be compared, but it is the most expensive method.
    Rows,
    /// The sum of the hashes of each partition's pages, for an input that is partitioned only once.
    PartitionPages { partitioning: Partitioning, partitioner: HashPartitioner },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct InputChecksum {
    pub method: ChecksumMethod,
    pub value: Checksum,
}

/// Computes the checksum of one read from its pages.
#[derive(Clone)]
pub struct InputHasher(HasherState);

#[derive(Clone)]
enum HasherState {
    Pages(sip128::SipHasher13),
    Rows(RowSum),
}

#[derive(Clone)]
struct RowSum {
    hasher: sip::SipHasher13,
    layout: BlockLayout,
    /// The index in `layout` of each of the input's columns.
    column_indices: Vec<usize>,
    /// The index in `layout` of a column that holds each row's multiplicity.
    count_index: Option<usize>,
    /// The pages of an incomplete block.
    block: Vec<u8>,
    sum: u128,
}

impl InputHasher {
    /// Hashes pages without decoding them, so it checks no value's range.
    pub fn for_pages(key: &ChecksumKey) -> InputHasher {
        InputHasher(HasherState::Pages(sip128::SipHasher13::new_with_key(key)))
    }

    /// Sums the row hashes of an input, or of one partition of it. `counted_columns` are the
    /// `columns` of a [`Partitioning::PreAggregated`].
    pub fn for_rows(
        key: &ChecksumKey,
        layout: BlockLayout,
        counted_columns: Option<&[u16]>,
    ) -> InputHasher {
        let count_index = counted_columns.map(<[u16]>::len);
        let mut column_indices: Vec<usize> =
            (0..count_index.unwrap_or(layout.get_attributes().len())).collect();
        for (index, &input_index) in counted_columns.unwrap_or_default().iter().enumerate() {
            column_indices[usize::from(input_index)] = index;
        }
        InputHasher(HasherState::Rows(RowSum {
            hasher: sip::SipHasher13::new_with_key(key),
            layout,
            column_indices,
            count_index,
            block: Vec::new(),
            sum: 0,
        }))
    }

    // Not inlined, because the card's own crate is optimised for size.
    #[inline(never)]
    pub fn add_page(&mut self, page: &Page) -> Result<(), MalformedBlockError> {
        match &mut self.0 {
            HasherState::Pages(hasher) => hasher.write(page),
            HasherState::Rows(rows) => {
                rows.block.extend_from_slice(page);
                if rows.block.len() == rows.layout.get_block_bytes() {
                    let batch = rows.layout.decode(&rows.block)?;
                    rows.block.clear();
                    rows.add_batch(&batch)?;
                }
            }
        }
        Ok(())
    }

    pub fn finish(&self) -> Checksum {
        Checksum(u128::to_be_bytes(match &self.0 {
            HasherState::Pages(hasher) => hasher.finish128().into(),
            HasherState::Rows(rows) => rows.sum,
        }))
    }
}

impl RowSum {
    /// Hashes each row's fixed-width values, and then its NUL-terminated strings. Text contains no
    /// NUL, so the encoding is injective.
    fn add_batch(&mut self, batch: &Batch) -> Result<(), MalformedBlockError> {
        let (fixed, width) = self.encode_fixed_width_values(batch);
        let mut texts: Vec<&StringArray> = Vec::new();
        for &index in &self.column_indices {
            if let ColumnData::Text(values) = batch.columns[index].data() {
                texts.push(values);
            }
        }
        let counts = self.count_index.map(|index| &batch.columns[index]);
        let mut buffer = Vec::new();
        let mut sum = self.sum;
        for row in 0..batch.rows {
            let mut bytes = &fixed[row * width..][..width];
            if !texts.is_empty() {
                buffer.clear();
                buffer.extend_from_slice(bytes);
                for values in &texts {
                    buffer.extend_from_slice(values.get_bytes(row));
                    buffer.push(0);
                }
                bytes = &buffer;
            }
            let mut hash = u128::from(self.hasher.hash(bytes));
            if let Some(counts) = counts {
                // Counts of 0, or of opposite signs, would hide rows from the sum.
                let count = u32::try_from(counts.int(row)).ok().filter(|&count| count > 0);
                hash *= u128::from(count.ok_or(MalformedBlockError)?);
            }
            sum = sum.wrapping_add(hash);
        }
        self.sum = sum;
        Ok(())
    }

    /// Returns the integer values and NULL flags in row-major order, and the width of a row in
    /// bytes.
    fn encode_fixed_width_values(&self, batch: &Batch) -> (Vec<u8>, usize) {
        let attributes = self.layout.get_attributes();
        let get_value_width = |index: usize| {
            crate::match_data!(batch.columns[index].data(),
                values => values.first().map_or(0, size_of_val),
                _ => 0,
            )
        };
        let get_width =
            |&index: &usize| get_value_width(index) + usize::from(attributes[index].nullable);
        let width = self.column_indices.iter().map(get_width).sum();
        let mut bytes = alloc::vec![0; batch.rows * width];
        let mut start = 0;
        for &index in &self.column_indices {
            let column = &batch.columns[index];
            crate::match_data!(column.data(),
                values => for (row, value) in values.iter().enumerate() {
                    let encoded = value.to_be_bytes();
                    bytes[start + row * width..][..encoded.len()].copy_from_slice(&encoded);
                },
                _ => {},
            );
            start += get_width(&index);
            // Only a nullable column has NULLs, and its last byte is the flag.
            for (row, &is_null) in column.nulls().unwrap_or_default().iter().enumerate() {
                bytes[start - 1 + row * width] = is_null.into();
            }
        }
        (bytes, width)
    }
}
