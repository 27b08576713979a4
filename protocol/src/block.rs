//! Blocks: the serialized form of rows in inputs and outputs.
//!
//! A block is a fixed number of pages with capacity for a fixed number of rows. It contains a row
//! count, then each column's big-endian values (for text, their lengths) and NULL bitmap, then all
//! the text. An all-zero block has no rows, and serves as padding.
//!
//! Invariant: a [`BlockLayout`] depends only on the schema and the [`TextCapacity`], so the size of
//! a block reveals nothing about its rows.

use crate::column::{Batch, Column, ColumnData, ColumnInteger, StringArray};
use crate::link::PAGE_BYTES;
use crate::logical_plan::Attribute;
use crate::types::{Repr, Type};
use alloc::rc::Rc;
use alloc::vec;
use alloc::vec::Vec;
use core::ops::Range;
use serde::{Deserialize, Serialize};

const COUNT_BYTES: usize = 4;

/// A block has enough pages for at least this many rows, which bounds its wasted space.
const MIN_ROWS: usize = 8;
const MAX_ROWS: usize = 2048;

/// The bytes that a block reserves for each declared character of a text column.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TextCapacity {
    /// One byte, pooled across the block's text values. A block whose pool is exhausted has fewer
    /// rows, so the block count can depend on the text.
    Pooled = 1,
    /// Four bytes, the maximum in UTF-8. Every block but the last is full, so the block count
    /// depends only on the row count.
    Full = 4,
}

impl TextCapacity {
    /// Returns `Full` if `max_rows` is declared, since that many rows must fit whatever their text.
    pub fn for_size(max_rows: Option<u64>) -> TextCapacity {
        if max_rows.is_some() { TextCapacity::Full } else { TextCapacity::Pooled }
    }
}

/// A block's length, row count or values do not match its layout.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a block of rows is malformed")]
pub struct MalformedBlockError;

#[derive(Clone, Debug)]
pub struct BlockLayout {
    attributes: Vec<Attribute>,
    /// The row capacity of a block.
    pub rows_per_block: usize,
    /// Pages in a block.
    pub pages_per_block: usize,
    has_range_checks: bool,
}

/// Returns the bytes of one value in its column's fixed-width section. For text, that is its length
/// field.
fn get_value_width(ty: Type) -> usize {
    match (ty, ty.repr()) {
        (Type::Boolean | Type::Text { chars: ..=63 }, _) => 1,
        (Type::SmallInt, _) | (_, Repr::Text) => 2,
        (_, Repr::I32) => 4,
        (_, Repr::I64) => 8,
        (_, Repr::I128) => 16,
    }
}

/// Returns the bytes reserved for one value in the text section: 0 unless `ty` is text.
fn get_text_capacity(ty: Type, text_capacity: TextCapacity) -> usize {
    if ty.is_text() { usize::from(ty.chars()) * text_capacity as usize } else { 0 }
}

/// Returns the total bytes that a block reserves for one value.
pub fn get_value_bytes(ty: Type, text_capacity: TextCapacity) -> usize {
    get_value_width(ty) + get_text_capacity(ty, text_capacity)
}

/// Returns the offset of the text section. Each column is aligned to 4 bytes.
fn get_fixed_bytes(attributes: &[Attribute], rows: usize) -> usize {
    let column = |attribute: &Attribute| {
        let bitmap = if attribute.nullable { rows.div_ceil(8) } else { 0 };
        (rows * get_value_width(attribute.ty) + bitmap).next_multiple_of(4)
    };
    COUNT_BYTES + attributes.iter().map(column).sum::<usize>()
}

/// Reads the unvalidated row count from a block's first page.
pub fn read_row_count(block: &[u8]) -> Option<u32> {
    block.first_chunk().copied().map(u32::from_be_bytes)
}

impl BlockLayout {
    pub fn new(attributes: &[Attribute], text_capacity: TextCapacity) -> BlockLayout {
        let text_bytes_per_row: usize =
            attributes.iter().map(|attribute| get_text_capacity(attribute.ty, text_capacity)).sum();
        let get_bytes = |rows| get_fixed_bytes(attributes, rows) + rows * text_bytes_per_row;
        let pages_per_block = get_bytes(MIN_ROWS).div_ceil(PAGE_BYTES);
        let row_counts = Vec::from_iter(MIN_ROWS..=MAX_ROWS);
        let fitting_count =
            row_counts.partition_point(|&rows| get_bytes(rows) <= pages_per_block * PAGE_BYTES);
        BlockLayout {
            attributes: attributes.to_vec(),
            rows_per_block: row_counts[fitting_count - 1],
            pages_per_block,
            has_range_checks: true,
        }
    }

    /// Disables range checks, for blocks that a card wrote. A failed check would be a
    /// data-dependent abort that the host can observe.
    pub fn without_range_checks(self) -> BlockLayout {
        BlockLayout { has_range_checks: false, ..self }
    }

    pub fn get_attributes(&self) -> &[Attribute] {
        &self.attributes
    }

    pub fn get_block_bytes(&self) -> usize {
        self.pages_per_block * PAGE_BYTES
    }

    /// Returns the row capacity of a stream of `pages` pages.
    pub fn get_max_rows(&self, pages: u32) -> u64 {
        u64::from(pages / self.pages_per_block as u32) * self.rows_per_block as u64
    }

    /// Returns the number of pages for `rows` rows, if every block but the last is full.
    pub fn count_pages(&self, rows: u64) -> u64 {
        rows.div_ceil(self.rows_per_block as u64).saturating_mul(self.pages_per_block as u64)
    }

    /// Fails unless every value belongs to its column's declared type.
    pub fn decode(&self, block: &[u8]) -> Result<Batch, MalformedBlockError> {
        let rows = read_row_count(block).ok_or(MalformedBlockError)? as usize;
        if rows > self.rows_per_block || block.len() != self.get_block_bytes() {
            return Err(MalformedBlockError);
        }
        let mut text = &block[get_fixed_bytes(&self.attributes, self.rows_per_block)..];
        let mut columns = Vec::with_capacity(self.attributes.len());
        for (attribute, values, bitmap) in self.iter_column_ranges() {
            let values = &block[values][..rows * get_value_width(attribute.ty)];
            let data = match (attribute.ty, attribute.ty.repr()) {
                (Type::Boolean, _) => read_values(values, |[byte]| i32::from(byte != 0)),
                (Type::SmallInt, _) => {
                    read_values(values, |bytes| i32::from(i16::from_be_bytes(bytes)))
                }
                (_, Repr::I32) => read_values(values, i32::from_be_bytes),
                (_, Repr::I64) => read_values(values, i64::from_be_bytes),
                (_, Repr::I128) => read_values(values, i128::from_be_bytes),
                (ty, Repr::Text) => ColumnData::Text(read_text(values, ty, &mut text)?),
            };
            let bitmap = &block[bitmap];
            let nulls = bitmap
                .iter()
                .any(|&byte| byte != 0)
                .then(|| (0..rows).map(|row| bitmap[row / 8] >> (row % 8) & 1 == 1).collect());
            let column = Column::new(data, nulls);
            if self.has_range_checks && !is_in_range(column.data(), attribute.ty) {
                return Err(MalformedBlockError);
            }
            columns.push(Rc::new(column));
        }
        Ok(Batch { rows, columns })
    }

    /// Yields each column with the byte ranges of its values and its NULL bitmap.
    fn iter_column_ranges(&self) -> impl Iterator<Item = (&Attribute, Range<usize>, Range<usize>)> {
        self.attributes.iter().scan(COUNT_BYTES, |offset, attribute| {
            let values = *offset..*offset + self.rows_per_block * get_value_width(attribute.ty);
            let bitmap = values.end
                ..values.end + usize::from(attribute.nullable) * self.rows_per_block.div_ceil(8);
            *offset = bitmap.end.next_multiple_of(4);
            Some((attribute, values, bitmap))
        })
    }

    fn encode(&self, columns: &[Column], rows: usize, block: &mut [u8]) {
        block.fill(0);
        block[..COUNT_BYTES].copy_from_slice(&(rows as u32).to_be_bytes());
        let mut text_offset = get_fixed_bytes(&self.attributes, self.rows_per_block);
        for ((attribute, values, bitmap), column) in self.iter_column_ranges().zip(columns) {
            let destination = &mut block[values];
            match (attribute.ty, column.data()) {
                (Type::Boolean, ColumnData::I32(source)) => {
                    write_values(source, destination, |value| [value as u8])
                }
                (Type::SmallInt, ColumnData::I32(source)) => {
                    write_values(source, destination, |value| (value as i16).to_be_bytes())
                }
                (_, ColumnData::I32(source)) => write_values(source, destination, i32::to_be_bytes),
                (_, ColumnData::I64(source)) => write_values(source, destination, i64::to_be_bytes),
                (_, ColumnData::I128(source)) => {
                    write_values(source, destination, i128::to_be_bytes)
                }
                (ty, ColumnData::Text(texts)) => {
                    let width = get_value_width(ty);
                    for (row, field) in destination.chunks_exact_mut(width).take(rows).enumerate() {
                        let [high, low] = (texts.get_bytes(row).len() as u16).to_be_bytes();
                        // If `width` is 1, `high` is 0 and `low` overwrites it.
                        field[0] = high;
                        field[width - 1] = low;
                    }
                    let text = texts.as_str().as_bytes();
                    block[text_offset..][..text.len()].copy_from_slice(text);
                    text_offset += text.len();
                }
            }
            for (row, _) in
                column.nulls().unwrap_or(&[]).iter().enumerate().filter(|(_, is_null)| **is_null)
            {
                block[bitmap.clone()][row / 8] |= 1 << (row % 8);
            }
        }
    }
}

fn is_in_range(data: &ColumnData, ty: Type) -> bool {
    fn are_within<T: ColumnInteger>(values: &[T], (min, max): (i128, i128)) -> bool {
        let range = T::narrow(min)..=T::narrow(max);
        values.iter().all(|value| range.contains(value))
    }
    // Every bit pattern of these types decodes to a value, and `read_text` checks text.
    ty == Type::Boolean
        || ty.is_integer()
        || crate::match_data!(data, values => are_within(values, ty.range()), _ => true)
}

fn read_values<T: ColumnInteger, const N: usize>(
    bytes: &[u8],
    value: impl Fn([u8; N]) -> T,
) -> ColumnData {
    T::into_data(bytes.as_chunks().0.iter().map(|&bytes| value(bytes)).collect())
}

fn write_values<T: Copy, const N: usize>(
    values: &[T],
    destination: &mut [u8],
    to_bytes: impl Fn(T) -> [u8; N],
) {
    let (fields, _) = destination.as_chunks_mut();
    fields.iter_mut().zip(values).for_each(|(field, &value)| *field = to_bytes(value));
}

fn read_text(
    lengths: &[u8],
    ty: Type,
    rest: &mut &[u8],
) -> Result<StringArray, MalformedBlockError> {
    let length = |bytes: &[u8]| bytes.iter().fold(0, |length, &byte| length << 8 | u32::from(byte));
    let lengths = lengths.chunks_exact(get_value_width(ty)).map(length);
    let text =
        rest.split_off(..lengths.clone().sum::<u32>() as usize).ok_or(MalformedBlockError)?;
    let text =
        str::from_utf8(text).ok().filter(|_| !text.contains(&0)).ok_or(MalformedBlockError)?;
    let texts = StringArray::from_lengths(text, lengths.clone()).ok_or(MalformedBlockError)?;
    let mut long_values = lengths.enumerate().filter(|&(_, bytes)| bytes > ty.chars().into());
    if long_values.all(|(row, _)| crate::text::fits_varchar(texts.get(row), ty.chars())) {
        Ok(texts)
    } else {
        Err(MalformedBlockError)
    }
}

/// Buffers rows and encodes them as blocks.
pub struct BlockWriter {
    layout: BlockLayout,
    pending: Vec<Column>,
    row_count: usize,
    remaining_text_bytes: usize,
    block: Vec<u8>,
}

impl BlockWriter {
    pub fn new(layout: BlockLayout) -> BlockWriter {
        let block = vec![0; layout.get_block_bytes()];
        let mut writer = BlockWriter {
            layout,
            pending: Vec::new(),
            row_count: 0,
            remaining_text_bytes: 0,
            block,
        };
        writer.reset();
        writer
    }

    fn reset(&mut self) {
        self.pending =
            self.layout.attributes.iter().map(|attribute| Column::empty(attribute.ty)).collect();
        self.remaining_text_bytes = self.layout.get_block_bytes()
            - get_fixed_bytes(&self.layout.attributes, self.layout.rows_per_block);
        self.row_count = 0;
    }

    /// Appends the rows of `batch`, and calls `emit` with each block that becomes full. Ignores
    /// columns beyond those of the layout.
    pub fn push<E>(
        &mut self,
        batch: &Batch,
        emit: &mut impl FnMut(&[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let column_count = self.pending.len();
        let text_bytes = |rows: Range<usize>| -> usize {
            batch.columns[..column_count].iter().map(|column| column.text_bytes(rows.clone())).sum()
        };
        let mut start = 0;
        while start < batch.rows {
            let mut end = batch.rows.min(start + self.layout.rows_per_block - self.row_count);
            while text_bytes(start..end) > self.remaining_text_bytes {
                end -= 1;
            }
            assert!(self.row_count + end > start, "one row exceeds the text capacity of a block");
            self.pending
                .iter_mut()
                .zip(&batch.columns)
                .for_each(|(pending, column)| pending.extend(column, start..end));
            self.remaining_text_bytes -= text_bytes(start..end);
            self.row_count += end - start;
            start = end;
            if start < batch.rows || self.row_count == self.layout.rows_per_block {
                emit(self.flush())?;
            }
        }
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.row_count == 0
    }

    /// Encodes the buffered rows as a block, even if there are none, and clears the buffer.
    pub fn flush(&mut self) -> &[u8] {
        self.layout.encode(&self.pending, self.row_count, &mut self.block);
        self.reset();
        &self.block
    }
}
