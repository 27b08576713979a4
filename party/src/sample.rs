//! Key-value sampling: every party keeps the rows with the same keys, so that samples still join.

use siphasher::sip::SipHasher;
use std::hash::Hasher;
use strongroom_protocol::calendar::DAY_MICROS;
use strongroom_protocol::column::{Batch, Column, ColumnData};
use strongroom_protocol::plan::{Table, TableSample};
use strongroom_protocol::types::Type;

/// Returns the indices of the rows of `batch` that are in `sample`.
pub(crate) fn select_sampled_rows(sample: &TableSample, table: &Table, batch: &Batch) -> Vec<u32> {
    let keyed_hasher = SipHasher::new_with_key(&sample.hash_key);
    let is_sampled = |&row: &u32| {
        let mut hasher = keyed_hasher;
        for index in sample.columns.iter().map(|id| id.0 as usize) {
            hash_value(&mut hasher, &batch.columns[index], table.fields[index].ty, row as usize);
        }
        hasher.finish() <= sample.threshold
    };
    (0..batch.rows as u32).filter(is_sampled).collect()
}

/// Hashes the value at `row` in a canonical encoding, so that values that are equal in SQL hash
/// equally whatever their types.
pub(crate) fn hash_value(hasher: &mut impl Hasher, column: &Column, ty: Type, row: usize) {
    match column.data() {
        _ if column.is_null(row) => hasher.write(b"n"),
        ColumnData::Text(texts) => {
            [b"t", texts.get_bytes(row), b"\0"].into_iter().for_each(|bytes| hasher.write(bytes))
        }
        _ => {
            let unit = if ty == Type::Date { DAY_MICROS } else { 1 };
            let mut value = column.int(row) * i128::from(unit);
            let mut scale = ty.scale();
            while scale > 0 && value % 10 == 0 {
                value /= 10;
                scale -= 1;
            }
            hasher.write(&[b'i', scale]);
            hasher.write(&value.to_be_bytes());
        }
    }
}
