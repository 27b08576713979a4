//! Hashing and comparing keys of one or more columns.

use alloc::vec;
use alloc::vec::Vec;
use core::borrow::Borrow;
use core::cmp::Ordering;
use core::ops::Range;
use strongroom_protocol::column::{Column, ColumnData};

/// A non-cryptographic hash step, for tables in memory, whose accesses the host cannot observe. The
/// multiplier is 2^32 divided by the golden ratio, which distributes consecutive ids most evenly.
#[inline]
pub(crate) fn mix_word(hash: u32, word: u32) -> u32 {
    (hash.rotate_left(13) ^ word).wrapping_mul(0x9e37_79b9)
}

#[inline]
pub(crate) fn mix_bytes(hash: u32, bytes: &[u8]) -> u32 {
    let (words, rest) = bytes.as_chunks();
    let hash = words.iter().fold(hash, |hash, word| mix_word(hash, u32::from_be_bytes(*word)));
    mix_word(hash, rest.iter().fold(1, |word, &byte| word << 8 | u32::from(byte)))
}

/// Maps `hash` to `0..bucket_count`, using its high bits.
#[inline]
pub(crate) fn get_bucket(hash: u32, bucket_count: usize) -> usize {
    ((u64::from(hash) * u64::from(bucket_count as u32)) >> 32) as usize
}

/// Returns a hash of each row's key. A NULL hashes as the 0 that is stored for it.
pub(crate) fn hash_rows(key: &[impl Borrow<Column>], rows: Range<usize>) -> Vec<u32> {
    fn fold<T: Copy>(hashes: &mut [u32], values: &[T], combine: impl Fn(u32, T) -> u32) {
        hashes.iter_mut().zip(values).for_each(|(hash, &value)| *hash = combine(*hash, value));
    }
    if let [column] = key
        && let ColumnData::I32(values) = column.borrow().data()
    {
        return values[rows].iter().map(|&value| mix_word(0, value as u32)).collect();
    }
    let mix_i64 = |hash, value: i64| mix_word(mix_word(hash, (value >> 32) as u32), value as u32);
    let mut hashes = vec![0; rows.len()];
    for column in key {
        let rows = rows.clone();
        match column.borrow().data() {
            ColumnData::I32(values) => {
                fold(&mut hashes, &values[rows], |hash, v| mix_word(hash, v as u32))
            }
            ColumnData::I64(values) => fold(&mut hashes, &values[rows], mix_i64),
            ColumnData::I128(values) => {
                fold(&mut hashes, &values[rows], |h, v| {
                    mix_i64(mix_i64(h, (v >> 64) as i64), v as i64)
                });
            }
            ColumnData::Text(texts) => {
                hashes
                    .iter_mut()
                    .zip(rows)
                    .for_each(|(h, row)| *h = mix_bytes(*h, texts.get_bytes(row)));
            }
        }
    }
    hashes
}

/// Like [`hash_rows`] for the first `rows` rows, in constant memory.
pub(crate) fn iter_hashes(key: &[impl Borrow<Column>], rows: usize) -> impl Iterator<Item = u32> {
    const CHUNK_ROWS: usize = 1024;
    (0..rows)
        .step_by(CHUNK_ROWS)
        .flat_map(move |start| hash_rows(key, start..rows.min(start + CHUNK_ROWS)))
}

/// Orders a row of one key against a row of another, with NULL equal to NULL.
#[inline]
pub(crate) fn compare_rows(
    a: &[impl Borrow<Column>],
    a_row: usize,
    b: &[impl Borrow<Column>],
    b_row: usize,
) -> Ordering {
    let mut orders = a.iter().zip(b).map(|(a, b)| a.borrow().compare(a_row, b.borrow(), b_row));
    orders.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
}

/// The values of a key that is one column without NULLs.
pub(crate) fn as_single_column(key: &[impl Borrow<Column>]) -> Option<&ColumnData> {
    match key {
        [column] if column.borrow().nulls().is_none() => Some(column.borrow().data()),
        _ => None,
    }
}

/// Evaluates `$body` with `$compare` ordering a row of key `$a` against a row of key `$b`. The body
/// is specialized for single non-NULL `i32` and `i64` columns.
macro_rules! with_comparator {
    ($a:expr, $b:expr, |$compare:ident| $body:expr) => {{
        use strongroom_protocol::column::ColumnData;
        match (crate::keys::as_single_column($a), crate::keys::as_single_column($b)) {
            (Some(ColumnData::I32(a)), Some(ColumnData::I32(b))) => {
                let a = &a[..];
                let b = &b[..];
                let $compare = |x: usize, y: usize| a[x].cmp(&b[y]);
                $body
            }
            (Some(ColumnData::I64(a)), Some(ColumnData::I64(b))) => {
                let a = &a[..];
                let b = &b[..];
                let $compare = |x: usize, y: usize| a[x].cmp(&b[y]);
                $body
            }
            _ => {
                let $compare = |x: usize, y: usize| crate::keys::compare_rows($a, x, $b, y);
                $body
            }
        }
    }};
}
pub(crate) use with_comparator;
