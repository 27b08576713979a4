//! Derives each row's uniform random number for each resident sample. It depends only on the seed,
//! the row's values and the number of preceding equal rows, so it is independent of how the rows
//! are partitioned among cards.

use crate::keys::{self, mix_hash};
use crate::random::UniformSample;
use alloc::vec;
use core::iter::zip;
use strongroom_protocol::column::{Batch, Column, ColumnData};

/// Equal rows must be adjacent in the input.
pub struct RowHasher {
    seed: u64,
    last_hash: u64,
    repeat_count: u32,
}

#[derive(Clone, Copy)]
pub struct RowRandomSeed(u64);

impl RowHasher {
    pub fn new(seed: u64) -> RowHasher {
        RowHasher { seed: mix_hash(mix_hash(seed)), last_hash: 0, repeat_count: 0 }
    }

    /// Yields a hash of the first `column_count` values of each row, computed in chunks.
    pub fn hash_rows<'a>(
        &self,
        batch: &'a Batch,
        column_count: usize,
    ) -> impl Iterator<Item = u64> + use<'a> {
        const CHUNK_ROWS: usize = 128;
        let seed = self.seed;
        let columns = &batch.columns[..column_count];
        (0..batch.rows).step_by(CHUNK_ROWS).flat_map(move |start_row| {
            let mut hashes = vec![seed; CHUNK_ROWS.min(batch.rows - start_row)];
            columns.iter().for_each(|column| hash_column(&mut hashes, column, start_row));
            hashes
        })
    }

    /// Returns the seed of the next row, whose hash is `hash`.
    #[inline]
    pub fn next_seed(&mut self, hash: u64) -> RowRandomSeed {
        self.repeat_count =
            if hash == self.last_hash { self.repeat_count.wrapping_add(1) } else { 0 };
        self.last_hash = hash;
        RowRandomSeed(mix_hash(hash ^ u64::from(self.repeat_count)))
    }
}

impl RowRandomSeed {
    #[inline]
    pub fn to_uniform(self, sample_index: u16) -> UniformSample {
        UniformSample::from_hash(mix_hash(mix_hash(self.0 ^ u64::from(sample_index))))
    }
}

/// Mixes the values of `column`, from `start_row`, into `hashes`.
fn hash_column(hashes: &mut [u64], column: &Column, start_row: usize) {
    fn mix_values<T>(
        hashes: &mut [u64],
        values: impl IntoIterator<Item = T>,
        combine: impl Fn(u64, T) -> u64,
    ) {
        zip(hashes, values).for_each(|(hash, value)| *hash = mix_hash(combine(*hash, value)));
    }
    match column.data() {
        ColumnData::I32(values) => {
            mix_values(hashes, &values[start_row..], |hash, &value| hash ^ value as u64)
        }
        ColumnData::I64(values) => {
            mix_values(hashes, &values[start_row..], |hash, &value| hash ^ value as u64)
        }
        ColumnData::I128(values) => mix_values(hashes, &values[start_row..], |hash, &v| {
            mix_hash(hash ^ (v >> 64) as u64) ^ v as u64
        }),
        ColumnData::Text(texts) => mix_values(hashes, start_row.., |hash, row| {
            hash ^ keys::encode_text(texts.get_bytes(row)) as u64
        }),
    }
    let nulls = zip(hashes, column.nulls().map_or(&[][..], |nulls| &nulls[start_row..]));
    nulls.filter(|(_, null)| **null).for_each(|(hash, _)| *hash = mix_hash(!*hash));
}
