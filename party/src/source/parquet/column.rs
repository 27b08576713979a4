//! Turns a Parquet column's stored values into cells.

use super::pages::DataPageReader;
use crate::source::Cell;
use parquet::basic::{ConvertedType, LogicalType, TimeUnit};
use parquet::column::reader::{ColumnReader, ColumnReaderImpl, get_column_reader};
use parquet::data_type::{ByteArray, DataType, FixedLenByteArray, Int96};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::RowGroupMetaData;
use parquet::schema::types::ColumnDescriptor;
use std::fs::File;
use std::sync::Arc;
use strongroom_protocol::calendar::DAY_MICROS;

/// The Julian day number of 1970-01-01. INT96 timestamps count Julian days.
const JULIAN_EPOCH: i128 = 2_440_588;

/// The logical type of a column's physical values.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Interpretation {
    /// The physical type itself. Byte arrays are text.
    Plain,
    Unsigned,
    Decimal {
        scale: u8,
    },
    Date,
    Timestamp {
        nanos_per_unit: i64,
    },
    Uuid,
}

impl Interpretation {
    /// Returns the interpretation, or a description of the unsupported type. Older files have only
    /// a converted type.
    pub fn from_descriptor(column: &ColumnDescriptor) -> Result<Interpretation, &'static str> {
        use ConvertedType::*;
        Ok(match (column.logical_type_ref(), column.converted_type()) {
            (Some(LogicalType::Timestamp(time)), _) if time.unit == TimeUnit::NANOS => {
                Interpretation::Timestamp { nanos_per_unit: 1 }
            }
            (_, TIMESTAMP_MICROS) => Interpretation::Timestamp { nanos_per_unit: 1000 },
            (_, TIMESTAMP_MILLIS) => Interpretation::Timestamp { nanos_per_unit: 1_000_000 },
            (_, DATE) => Interpretation::Date,
            (_, DECIMAL) => Interpretation::Decimal {
                scale: column.type_scale().try_into().map_err(|_| "decimals of too many places")?,
            },
            (_, UINT_8 | UINT_16 | UINT_32 | UINT_64) => Interpretation::Unsigned,
            (Some(LogicalType::Uuid), _) if column.type_length() == 16 => Interpretation::Uuid,
            (_, UTF8 | ENUM | JSON | INT_8 | INT_16 | INT_32 | INT_64)
            | (None | Some(LogicalType::Unknown), NONE) => Interpretation::Plain,
            (Some(LogicalType::Time(_)), _) | (_, TIME_MILLIS | TIME_MICROS) => {
                return Err("times of day");
            }
            (Some(LogicalType::Float16), _) => return Err("16-bit floats"),
            (_, INTERVAL) => return Err("intervals"),
            _ => return Err("values of a special kind"),
        })
    }

    fn integer_to_cell(self, signed: i64, unsigned: u64) -> Cell<'static> {
        match self {
            Interpretation::Unsigned => Cell::Exact { digits: unsigned.into(), scale: 0 },
            Interpretation::Decimal { scale } => Cell::Exact { digits: signed.into(), scale },
            Interpretation::Date => Cell::Date(signed.try_into().unwrap_or(i32::MAX)),
            Interpretation::Timestamp { nanos_per_unit } => {
                Cell::Timestamp(i128::from(signed) * i128::from(nanos_per_unit))
            }
            Interpretation::Plain | Interpretation::Uuid => {
                Cell::Exact { digits: signed.into(), scale: 0 }
            }
        }
    }

    fn bytes_to_cell<'a>(self, bytes: &'a [u8], uuid: &'a mut [u8; 36]) -> Option<Cell<'a>> {
        match self {
            Interpretation::Decimal { scale } => {
                let sign = -i128::from(bytes.first().is_some_and(|&byte| byte >= 0x80));
                let append = |sum: i128, &byte| Some(sum.checked_mul(256)? | i128::from(byte));
                Some(Cell::Exact { digits: bytes.iter().try_fold(sign, append)?, scale })
            }
            Interpretation::Uuid => {
                for (dashes, range) in [0..4, 4..6, 6..8, 8..10, 10..16].into_iter().enumerate() {
                    let digits = &mut uuid[2 * range.start + dashes..2 * range.end + dashes];
                    hex::encode_to_slice(bytes.get(range)?, digits).ok()?;
                }
                Some(Cell::Text(uuid))
            }
            _ => Some(Cell::Text(bytes)),
        }
    }
}

/// Decodes one column of one row group. Only the buffer in `values` for its physical type is used.
pub(super) struct ColumnDecoder {
    pages: ColumnReader,
    interpretation: Interpretation,
    /// 0 for each row that is NULL, and so has no value. Empty if the column is required.
    definition_levels: Vec<i16>,
    values: DecodedValues,
    row_index: usize,
    value_index: usize,
    uuid: [u8; 36],
}

#[derive(Default)]
struct DecodedValues {
    booleans: Vec<bool>,
    int32s: Vec<i32>,
    int64s: Vec<i64>,
    int96s: Vec<Int96>,
    singles: Vec<f32>,
    doubles: Vec<f64>,
    bytes: Vec<ByteArray>,
    fixed: Vec<FixedLenByteArray>,
}

impl ColumnDecoder {
    pub fn new(
        file: &Arc<File>,
        group: &RowGroupMetaData,
        leaf: usize,
        interpretation: Interpretation,
    ) -> Result<ColumnDecoder> {
        let chunk = group.column(leaf);
        let pages = DataPageReader::new(file, chunk, group.num_rows().try_into()?)?;
        let pages = get_column_reader(chunk.column_descr_ptr(), Box::new(pages));
        let levels = Vec::new();
        let values = DecodedValues::default();
        Ok(ColumnDecoder {
            pages,
            interpretation,
            definition_levels: levels,
            values,
            row_index: 0,
            value_index: 0,
            uuid: [b'-'; 36],
        })
    }

    /// Decodes the next `row_count` rows.
    pub fn decode_rows(&mut self, row_count: usize) -> Result<()> {
        use ColumnReader::*;
        (self.row_index, self.value_index) = (0, 0);
        let ColumnDecoder { definition_levels: levels, values, .. } = self;
        match &mut self.pages {
            BoolColumnReader(pages) => {
                decode_values(pages, row_count, levels, &mut values.booleans)
            }
            Int32ColumnReader(pages) => decode_values(pages, row_count, levels, &mut values.int32s),
            Int64ColumnReader(pages) => decode_values(pages, row_count, levels, &mut values.int64s),
            Int96ColumnReader(pages) => decode_values(pages, row_count, levels, &mut values.int96s),
            FloatColumnReader(pages) => {
                decode_values(pages, row_count, levels, &mut values.singles)
            }
            DoubleColumnReader(pages) => {
                decode_values(pages, row_count, levels, &mut values.doubles)
            }
            ByteArrayColumnReader(pages) => {
                decode_values(pages, row_count, levels, &mut values.bytes)
            }
            FixedLenByteArrayColumnReader(pages) => {
                decode_values(pages, row_count, levels, &mut values.fixed)
            }
        }
    }

    /// Returns the next decoded value, or `None` for a decimal that exceeds 128 bits.
    #[inline]
    pub fn next_cell(&mut self) -> Option<Cell<'_>> {
        use ColumnReader::*;
        self.row_index += 1;
        if self.definition_levels.get(self.row_index - 1) == Some(&0) {
            return Some(Cell::Null);
        }
        let index = self.value_index;
        let values = &self.values;
        let interpretation = self.interpretation;
        self.value_index += 1;
        Some(match self.pages {
            BoolColumnReader(_) => Cell::Boolean(values.booleans[index]),
            Int32ColumnReader(_) => interpretation.integer_to_cell(
                values.int32s[index].into(),
                values.int32s[index].cast_unsigned().into(),
            ),
            Int64ColumnReader(_) => interpretation
                .integer_to_cell(values.int64s[index], values.int64s[index].cast_unsigned()),
            Int96ColumnReader(_) => {
                // The library's own conversion wraps outside the years 1677 to 2262.
                let words = values.int96s[index].data();
                let nanos = i128::from(words[1].cast_signed()) << 32 | i128::from(words[0]);
                let days = i128::from(words[2].cast_signed()) - JULIAN_EPOCH;
                Cell::Timestamp(days * i128::from(DAY_MICROS) * 1000 + nanos)
            }
            FloatColumnReader(_) => Cell::Single(values.singles[index]),
            DoubleColumnReader(_) => Cell::Double(values.doubles[index]),
            ByteArrayColumnReader(_) => {
                interpretation.bytes_to_cell(values.bytes[index].data(), &mut self.uuid)?
            }
            FixedLenByteArrayColumnReader(_) => {
                interpretation.bytes_to_cell(values.fixed[index].data(), &mut self.uuid)?
            }
        })
    }
}

fn decode_values<T: DataType>(
    pages: &mut ColumnReaderImpl<T>,
    row_count: usize,
    levels: &mut Vec<i16>,
    values: &mut Vec<T::T>,
) -> Result<()> {
    levels.clear();
    values.clear();
    let (read_count, ..) = pages.read_records(row_count, Some(levels), None, values)?;
    let null_count = levels.iter().filter(|&&level| level == 0).count();
    if read_count == row_count && values.len() + null_count == row_count {
        return Ok(());
    }
    Err(ParquetError::General("a column has fewer values than its row group has rows".into()))
}
