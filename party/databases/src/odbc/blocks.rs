//! Fetches rows in blocks. Every type but floats is fetched as text, so the driver does no
//! rounding.

use super::ffi::CheckedBlockCursor;
use super::format_error;
use crate::rows::{RowWriter, ScanError, parse_zoned_timestamp};
use crate::session::ColumnKind;
use odbc_api::buffers::{
    BinColumnSlice, BufferDesc, ColumnarDynBuffer, NullableSlice, TextColumnSlice,
};
use odbc_api::handles::StatementImpl;
use odbc_api::sys::SqlDataType;
use odbc_api::{CursorImpl, DataType};
use strongroom_party::source::{Cell, Sought};
use strongroom_protocol::calendar::CivilDate;
use strongroom_protocol::types::MAX_CHARS;

const BLOCK_BYTES: usize = 4 << 20;
const BLOCK_ROWS: usize = 4096;

/// The buffer length for a formatted number or time, with a margin for padding zeros.
const FORMATTED_VALUE_CHARS: usize = 127;

/// The minimum buffer length for text that a setting or a normal form may shorten.
const REINTERPRETED_TEXT_CHARS: usize = 1024;

/// The length of `YYYY-MM-DD`.
const DATE_CHARS: usize = 10;

#[derive(Clone, Copy, PartialEq)]
pub enum ColumnFormat {
    /// Bound as a double and narrowed. MariaDB's connector 3.1.15 writes `SQL_C_FLOAT` values 8
    /// bytes apart, beyond the end of the buffer.
    Single,
    Double,
    Number,
    /// `true` or `false`.
    Boolean,
    Time,
    /// UTF-8, fetched with no conversion by the driver.
    Bytes,
    /// UTF-16, since the encoding of narrow text depends on the driver.
    WideText,
    /// UTF-16 that is padded with spaces to `chars`.
    PaddedText {
        chars: usize,
    },
    /// UTF-16, which drivers return in uppercase.
    Uuid,
}

impl ColumnFormat {
    /// Returns the format of a value that the server has formatted.
    pub fn from_kind(kind: ColumnKind, text_format: ColumnFormat) -> ColumnFormat {
        match kind {
            ColumnKind::Single => ColumnFormat::Single,
            ColumnKind::Double => ColumnFormat::Double,
            ColumnKind::Integer | ColumnKind::Decimal => ColumnFormat::Number,
            ColumnKind::Boolean => ColumnFormat::Boolean,
            ColumnKind::Date | ColumnKind::Timestamp => ColumnFormat::Time,
            ColumnKind::Text | ColumnKind::Any | ColumnKind::Other => text_format,
        }
    }

    /// `has_exact_doubles` is true if the driver reports an exact type as a double, as Oracle's
    /// does for a NUMBER with no precision.
    pub fn from_data_type(data_type: DataType, has_exact_doubles: bool) -> ColumnFormat {
        use DataType::*;
        match data_type {
            Real => ColumnFormat::Single,
            Float { .. } | Double if !has_exact_doubles => ColumnFormat::Double,
            Float { .. } | Double | Decimal { .. } | Numeric { .. } => ColumnFormat::Number,
            Bit | TinyInt | SmallInt | Integer | BigInt => ColumnFormat::Number,
            Date | Timestamp { .. } => ColumnFormat::Time,
            Char { length } | WChar { length } => {
                ColumnFormat::PaddedText { chars: length.map_or(0, usize::from) }
            }
            Other { data_type: SqlDataType::EXT_GUID, .. } => ColumnFormat::Uuid,
            _ => ColumnFormat::WideText,
        }
    }

    /// Each text buffer is longer than the type of `column` allows, so a value that fills it is too
    /// long.
    fn choose_buffer(self, column: &Sought) -> BufferDesc {
        let min_chars = match self {
            ColumnFormat::PaddedText { chars } => chars.min(MAX_CHARS.into()),
            _ => 0,
        };
        let margin = if column.verbatim { FORMATTED_VALUE_CHARS } else { REINTERPRETED_TEXT_CHARS };
        let chars = usize::from(column.field.ty.chars()).max(min_chars) + 1;
        match self {
            ColumnFormat::Single | ColumnFormat::Double => BufferDesc::F64 { nullable: true },
            ColumnFormat::Number | ColumnFormat::Boolean | ColumnFormat::Time => {
                BufferDesc::Text { max_str_len: FORMATTED_VALUE_CHARS }
            }
            ColumnFormat::Bytes => BufferDesc::Binary { max_bytes: (4 * chars).max(margin) },
            _ => BufferDesc::WText { max_str_len: (2 * chars).max(margin) },
        }
    }
}

/// One column of a block.
enum ColumnValues<'a> {
    Floats(NullableSlice<'a, f64>),
    Formatted(TextColumnSlice<'a, u8>),
    /// The values, and their buffer's length.
    Bytes(BinColumnSlice<'a>, usize),
    WideTexts(TextColumnSlice<'a, u16>),
}

/// Writes the date or timestamp `text` as the native routes would.
fn write_time(text: &[u8], index: usize, rows: &mut RowWriter) -> Result<(), ScanError> {
    let parse_digits = |digits: &[u8]| {
        digits.iter().fold(0u16, |number, &digit| number * 10 + u16::from(digit & 0xf))
    };
    let is_invalid = match *text {
        [_, _, _, _, b'-', _, _, b'-', _, _, ..] => {
            let date = CivilDate {
                year: parse_digits(&text[..4]).into(),
                month: parse_digits(&text[5..7]).into(),
                day: parse_digits(&text[8..DATE_CHARS]).into(),
            };
            date.to_days().is_none()
        }
        _ => text.ends_with(b"infinity"),
    };
    if is_invalid {
        let date = String::from_utf8_lossy(&text[..text.len().min(DATE_CHARS)]);
        return rows.write_invalid_date(index, &date);
    }
    if let Some(cell) = parse_zoned_timestamp(text) {
        return rows.write_cell(index, cell);
    }
    // MySQL pads the fraction with zeros to the column's precision.
    let mut trimmed = text;
    if text.contains(&b'.') {
        while let [head @ .., b'0'] = trimmed {
            trimmed = head;
        }
    }
    rows.write_cell(index, Cell::Standard(trimmed.strip_suffix(b".").unwrap_or(trimmed)))
}

impl ColumnValues<'_> {
    #[inline]
    fn write_cell(
        &self,
        (row, index): (usize, usize),
        format: ColumnFormat,
        text: &mut String,
        rows: &mut RowWriter,
    ) -> Result<(), ScanError> {
        let ty = rows.get_requested_column(index).field.ty;
        let too_long = || {
            rows.create_row_error(index, &format!("its value is longer than the contract's {ty}"))
        };
        let cell = match self {
            ColumnValues::Floats(values) => match values.get(row) {
                None => Cell::Null,
                Some(&value) if format == ColumnFormat::Single => Cell::Single(value as f32),
                Some(&value) => Cell::Double(value),
            },
            ColumnValues::Formatted(values) => match values.get(row) {
                None => Cell::Null,
                Some(bytes) if bytes.len() == values.max_len() => return Err(too_long()),
                Some(bytes) => match format {
                    ColumnFormat::Time => return write_time(bytes, index, rows),
                    ColumnFormat::Boolean => Cell::Boolean(bytes == b"true"),
                    _ => Cell::Standard(bytes),
                },
            },
            ColumnValues::Bytes(values, max_bytes) => match values.get(row) {
                None => Cell::Null,
                Some(bytes) if bytes.len() == *max_bytes => return Err(too_long()),
                Some(bytes) => rows.parse_text_cell(index, bytes),
            },
            ColumnValues::WideTexts(values) => match values.get(row) {
                None => Cell::Null,
                Some(units) if units.len() == values.max_len() => return Err(too_long()),
                Some(units) => {
                    text.clear();
                    for char in char::decode_utf16(units.iter().copied()) {
                        text.push(char.map_err(|_| {
                            rows.create_row_error(index, "its value is not Unicode")
                        })?);
                    }
                    match format {
                        ColumnFormat::PaddedText { .. } => {
                            text.truncate(text.trim_end_matches(' ').len())
                        }
                        ColumnFormat::Uuid => text.make_ascii_lowercase(),
                        _ => {}
                    }
                    rows.parse_text_cell(index, text.as_bytes())
                }
            },
        };
        rows.write_cell(index, cell)
    }
}

/// `formats` has an entry for each column of `rows`.
pub fn read_rows(
    cursor: CursorImpl<StatementImpl<'_>>,
    formats: &[ColumnFormat],
    rows: &mut RowWriter,
) -> Result<(), ScanError> {
    let choose_buffer =
        |index: usize| formats[index].choose_buffer(rows.get_requested_column(index));
    let mut buffers: Vec<BufferDesc> = (0..formats.len()).map(choose_buffer).collect();
    if buffers.is_empty() {
        // The query selects a constant.
        buffers.push(BufferDesc::Text { max_str_len: FORMATTED_VALUE_CHARS });
    }
    let row_bytes: usize = buffers.iter().map(BufferDesc::bytes_per_row).sum();
    let row_capacity = (BLOCK_BYTES / row_bytes).clamp(1, BLOCK_ROWS);
    let block = ColumnarDynBuffer::from_descs(row_capacity, buffers.iter().copied());
    let mut cursor = CheckedBlockCursor::bind(cursor, block).map_err(format_error)?;
    let mut text = String::new();
    while let Some(block) = cursor.fetch_block()? {
        let get_values = |index: usize| {
            let column = block.column(index);
            let values = match buffers[index] {
                BufferDesc::F64 { .. } => column.as_nullable_slice().map(ColumnValues::Floats),
                BufferDesc::Binary { max_bytes } => {
                    column.as_binary().map(|values| ColumnValues::Bytes(values, max_bytes))
                }
                BufferDesc::WText { .. } => column.as_wide_text().map(ColumnValues::WideTexts),
                _ => column.as_text().map(ColumnValues::Formatted),
            };
            values.expect("each column has the buffer that was chosen for it")
        };
        let columns: Vec<ColumnValues> = (0..formats.len()).map(get_values).collect();
        for row in 0..block.num_rows() {
            for (index, values) in columns.iter().enumerate() {
                values.write_cell((row, index), formats[index], &mut text, rows)?;
            }
            rows.end_row()?;
        }
    }
    Ok(())
}
