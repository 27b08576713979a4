//! Slots: the fixed-width row encoding of spills. Slots are ordered by comparing their leading
//! bytes.
//!
//! A slot is its key, a tag byte, and its other columns. A blank slot holds no row, and has `BLANK`
//! in every byte. It sorts last, because no row has that tag. Invariant: the width depends only on
//! the column types, never on values.

use crate::row;
use alloc::vec::Vec;
use core::ops::Range;
use strongroom_protocol::column::{Batch, Column, ColumnData, ColumnInteger, StringArray};
use strongroom_protocol::logical_plan::{Attribute, SortKey};
use strongroom_protocol::types::Type;

pub(crate) const BLANK: u8 = 0xff;

/// Any character fits in three bytes, and characters order as their UTF-8 does.
const CHAR_BYTES: usize = 3;

#[derive(Clone)]
struct FieldLayout {
    /// The column's index in a batch.
    column_index: usize,
    ty: Type,
    /// The offset of the NULL marker byte, and its value for a NULL.
    null_marker: Option<(usize, u8)>,
    value_range: Range<usize>,
    is_descending: bool,
}

#[derive(Clone)]
pub(crate) struct RowFormat {
    pub attrs: Vec<Attribute>,
    fields: Vec<FieldLayout>,
    /// The offset of the tag, which is the key's length.
    pub tag_offset: usize,
    pub slot_bytes: usize,
}

impl RowFormat {
    pub fn new(attrs: &[Attribute], keys: &[SortKey]) -> RowFormat {
        let keys = keys.iter().map(|key| (*key, attrs[row::find_column_index(attrs, key.column)]));
        RowFormat::with_keys(attrs, keys)
    }

    /// Each key is laid out for the type and nullability of the [`Attribute`] that comes with it,
    /// so that two tables can share one sort.
    pub fn with_keys(
        attrs: &[Attribute],
        keys: impl Iterator<Item = (SortKey, Attribute)>,
    ) -> RowFormat {
        let mut format =
            RowFormat { attrs: attrs.to_vec(), fields: Vec::new(), tag_offset: 0, slot_bytes: 0 };
        keys.for_each(|(key, attr_layout)| format.add_field(key, attr_layout));
        format.tag_offset = format.slot_bytes;
        format.slot_bytes += 1;
        for (column_index, attr) in attrs.iter().enumerate() {
            if format.fields.iter().all(|field| field.column_index != column_index) {
                format.add_field(SortKey::ascending(attr.id), *attr);
            }
        }
        format
    }

    fn add_field(&mut self, key: SortKey, attr_layout: Attribute) {
        let null = attr_layout.nullable.then_some((self.slot_bytes, u8::from(!key.nulls_first)));
        let start = self.slot_bytes + usize::from(attr_layout.nullable);
        self.slot_bytes = start
            + match attr_layout.ty {
                Type::Boolean => 1,
                Type::Text { chars } => CHAR_BYTES * usize::from(chars),
                ty => row::get_value_bytes(ty),
            };
        let column_index = row::find_column_index(&self.attrs, key.column);
        let value = start..self.slot_bytes;
        self.fields.push(FieldLayout {
            column_index,
            ty: attr_layout.ty,
            null_marker: null,
            value_range: value,
            is_descending: key.descending,
        });
    }

    /// Encodes `rows` of `batch` into `slots`, which must be zeroed, and are `stride` bytes apart.
    pub fn encode(&self, batch: &Batch, rows: Range<usize>, slots: &mut [u8], stride: usize) {
        for field in &self.fields {
            let column = &batch.columns[field.column_index];
            let flip = if field.is_descending { -1 } else { 0 };
            let to = slots.chunks_exact_mut(stride);
            let rows = rows.clone();
            let offset = field.value_range.start;
            match column.data() {
                ColumnData::I32(from) if field.ty == Type::Boolean => {
                    encode_values(&from[rows.clone()], to, offset, |value| [(value ^ flip) as u8]);
                }
                ColumnData::I32(from) => {
                    encode_values(&from[rows.clone()], to, offset, |v| {
                        (v ^ i32::MIN ^ flip).to_be_bytes()
                    });
                }
                ColumnData::I64(from) => {
                    encode_values(&from[rows.clone()], to, offset, |v| {
                        (v ^ i64::MIN ^ i64::from(flip)).to_be_bytes()
                    });
                }
                ColumnData::I128(from) => {
                    encode_values(&from[rows.clone()], to, offset, |v| {
                        (v ^ i128::MIN ^ flip.widen()).to_be_bytes()
                    });
                }
                ColumnData::Text(texts) => {
                    for (slot, row) in to.zip(rows.clone()) {
                        let value = &mut slot[field.value_range.clone()];
                        for (to, c) in
                            value.as_chunks_mut().0.iter_mut().zip(texts.get(row).chars())
                        {
                            let [_, bytes @ ..] = u32::from(c).to_be_bytes();
                            *to = bytes;
                        }
                        if field.is_descending {
                            value.iter_mut().for_each(|byte| *byte = !*byte);
                        }
                    }
                }
            }
            if let Some((offset, null_byte)) = field.null_marker {
                for (slot, row) in slots.chunks_exact_mut(stride).zip(rows) {
                    slot[offset] = null_byte ^ u8::from(!column.is_null(row));
                }
            }
        }
    }

    /// Decodes the slots at the byte offsets `starts` in `bytes`.
    pub fn decode(&self, bytes: &[u8], starts: &[u32]) -> Batch {
        let column = |column_index| {
            let field = self
                .fields
                .iter()
                .find(|field| field.column_index == column_index)
                .expect("every column has a field layout");
            let flip = if field.is_descending { -1 } else { 0 };
            let values = if starts.is_empty() { bytes } else { &bytes[field.value_range.start..] };
            let data = match (field.ty, field.value_range.len()) {
                (Type::Text { .. }, length) => {
                    ColumnData::Text(decode_texts(values, starts, length, flip as u8))
                }
                (_, 1) => decode_values(values, starts, |[byte]| (i32::from(byte) ^ flip) & 1),
                (_, 4) => {
                    decode_values(values, starts, |b| i32::from_be_bytes(b) ^ i32::MIN ^ flip)
                }
                (_, 8) => decode_values(values, starts, |b| {
                    i64::from_be_bytes(b) ^ i64::MIN ^ i64::from(flip)
                }),
                _ => decode_values(values, starts, |b| {
                    i128::from_be_bytes(b) ^ i128::MIN ^ flip.widen()
                }),
            };
            let nulls = field.null_marker.map(|(offset, null_byte)| {
                starts.iter().map(|&start| bytes[start as usize + offset] == null_byte).collect()
            });
            Column::new(data, nulls)
        };
        Batch::new(starts.len(), (0..self.attrs.len()).map(column))
    }
}

fn encode_values<'a, T: Copy, const N: usize>(
    values: &[T],
    slots: impl Iterator<Item = &'a mut [u8]>,
    offset: usize,
    bytes: impl Fn(T) -> [u8; N],
) {
    slots
        .zip(values)
        .for_each(|(slot, &value)| slot[offset..offset + N].copy_from_slice(&bytes(value)));
}

fn decode_values<T: ColumnInteger, const N: usize>(
    bytes: &[u8],
    starts: &[u32],
    value: impl Fn([u8; N]) -> T,
) -> ColumnData {
    let read =
        |&start: &u32| bytes[start as usize..].first_chunk().map_or(T::default(), |b| value(*b));
    T::into_data(starts.iter().map(read).collect())
}

fn decode_texts(bytes: &[u8], starts: &[u32], length: usize, flip: u8) -> StringArray {
    let mut texts = StringArray::with_capacity(starts.len(), 0);
    for &start in starts {
        let chars = bytes[start as usize..][..length].as_chunks().0.iter();
        let chars = chars.map(|&[a, b, c]| u32::from_be_bytes([0, a ^ flip, b ^ flip, c ^ flip]));
        texts.push_with(|text| {
            text.extend(chars.take_while(|&c| c != 0).filter_map(char::from_u32))
        });
    }
    texts
}
