//! Column lookup, and the memory sizes of values and rows.

use alloc::vec::Vec;
use strongroom_protocol::expr::ColumnId;
use strongroom_protocol::logical_plan::Attribute;
use strongroom_protocol::types::{Repr, Type};

/// The maximum row count of a batch that an operator creates. `BATCH_BYTES` limits its size.
const BATCH_ROWS: usize = 1024;
const BATCH_BYTES: usize = 256 << 10;

pub(crate) fn find_column_index(attrs: &[Attribute], id: ColumnId) -> usize {
    attrs.iter().position(|attr| attr.id == id).expect("a validated plan names known columns")
}

pub(crate) fn find_column_indexes(
    attrs: &[Attribute],
    ids: impl IntoIterator<Item = ColumnId>,
) -> Vec<usize> {
    ids.into_iter().map(|id| find_column_index(attrs, id)).collect()
}

/// Returns the indexes at which `flags` equals `expected`.
pub(crate) fn find_rows_with_flag(flags: &[bool], expected: bool) -> Vec<u32> {
    let mut rows = alloc::vec![0; flags.len()];
    let mut count = 0;
    for (row, _) in flags.iter().enumerate().filter(|(_, flag)| **flag == expected) {
        rows[count] = row as u32;
        count += 1;
    }
    rows.truncate(count);
    rows
}

/// The maximum character count of a text type, and 0 for any other type.
pub(crate) fn get_max_chars(ty: Type) -> usize {
    if ty.is_text() { ty.chars().into() } else { 0 }
}

/// Bytes of memory for a value, at a byte for each character.
pub(crate) fn get_value_bytes(ty: Type) -> usize {
    match ty.repr() {
        Repr::I32 => 4,
        Repr::I64 => 8,
        Repr::I128 => 16,
        Repr::Text => 4 + get_max_chars(ty),
    }
}

/// The maximum bytes of memory for a value, including its NULL flag.
pub(crate) fn get_max_value_bytes(ty: Type) -> usize {
    get_value_bytes(ty) + 3 * get_max_chars(ty) + 1
}

/// Bytes of memory for a row, at a byte for each character.
pub(crate) fn get_row_bytes(attrs: &[Attribute]) -> usize {
    attrs.iter().map(|attr| get_value_bytes(attr.ty) + usize::from(attr.nullable)).sum()
}

pub(crate) fn get_batch_rows(attrs: &[Attribute]) -> usize {
    let width: usize = attrs.iter().map(|attr| get_max_value_bytes(attr.ty)).sum();
    (BATCH_BYTES / width.max(1)).clamp(1, BATCH_ROWS)
}
