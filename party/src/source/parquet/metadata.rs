//! Reads a Parquet file's metadata.
//!
//! Dremio stored a list in field 15 of `ColumnMetaData` before the format assigned that field to an
//! integer. Thrift readers skip a field of an unexpected type, but the `parquet` crate misparses it,
//! so this module removes it.

use parquet::errors::Result;
use parquet::file::FOOTER_SIZE;
use parquet::file::metadata::{FooterTail, ParquetMetaData, ParquetMetaDataReader};
use parquet::file::reader::{ChunkReader, Length};
use std::fs::File;
use std::ops::Range;

/// The field ids from `FileMetaData` through `row_groups`, `columns` and `meta_data` to field 15.
const VENDOR_FIELD_PATH: [u64; 4] = [4, 1, 3, 15];

const MAX_NESTING_DEPTH: usize = 32;

// Type codes of Thrift's compact protocol.
const TRUE: u8 = 1;
const FALSE: u8 = 2;
const BYTE: u8 = 3;
const I16: u8 = 4;
const I64: u8 = 6;
const DOUBLE: u8 = 7;
const BINARY: u8 = 8;
const LIST: u8 = 9;
const STRUCT: u8 = 12;

pub(super) fn read_metadata(file: &File) -> Result<ParquetMetaData> {
    ParquetMetaDataReader::new().parse_and_finish(file).or_else(|error| {
        match read_without_vendor_fields(file) {
            Some(metadata) => ParquetMetaDataReader::decode_metadata(&metadata),
            None => Err(error),
        }
    })
}

/// Returns the encoded metadata without its vendor fields, or `None` if it has none or is invalid.
fn read_without_vendor_fields(file: &File) -> Option<Vec<u8>> {
    let tail_offset = file.len().checked_sub(FOOTER_SIZE as u64)?;
    let tail = file.get_bytes(tail_offset, FOOTER_SIZE).ok()?;
    let length = FooterTail::try_new(tail[..].try_into().ok()?).ok()?.metadata_length();
    let bytes = file.get_bytes(tail_offset.checked_sub(length as u64)?, length).ok()?;
    let mut scanner =
        ThriftScanner { bytes: &bytes, offset: 0, path: Vec::new(), vendor_ranges: Vec::new() };
    scanner.skip_value(STRUCT, 0)?;
    let mut metadata = Vec::new();
    let mut start = 0;
    for range in &scanner.vendor_ranges {
        metadata.extend(&bytes[start..range.start]);
        start = range.end;
    }
    metadata.extend(&bytes[start..]);
    (start > 0).then_some(metadata)
}

struct ThriftScanner<'a> {
    bytes: &'a [u8],
    offset: usize,
    /// The ids of the fields that enclose `offset`.
    path: Vec<u64>,
    /// From each vendor field to the end of its struct, in ascending order. Later fields are only
    /// statistics, and their ids are encoded relative to the vendor field's.
    vendor_ranges: Vec<Range<usize>>,
}

impl ThriftScanner<'_> {
    fn read_byte(&mut self) -> Option<u8> {
        let byte = *self.bytes.get(self.offset)?;
        self.offset += 1;
        Some(byte)
    }

    fn read_varint(&mut self) -> Option<u64> {
        let mut value = 0;
        for shift in (0..u64::BITS).step_by(7) {
            let byte = self.read_byte()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(value);
            }
        }
        None
    }

    fn skip_value(&mut self, type_code: u8, depth: usize) -> Option<()> {
        let byte_count = match type_code {
            _ if depth > MAX_NESTING_DEPTH => return None,
            TRUE | FALSE | BYTE => 1,
            I16..=I64 => return self.read_varint().map(drop),
            DOUBLE => 8,
            BINARY => self.read_varint()?.try_into().ok()?,
            LIST => {
                let header = self.read_byte()?;
                let length =
                    if header >> 4 == 15 { self.read_varint()? } else { (header >> 4).into() };
                return (0..length).try_for_each(|_| self.skip_value(header & 15, depth + 1));
            }
            STRUCT => return self.skip_struct(depth),
            _ => return None,
        };
        self.offset = self.offset.checked_add(byte_count).filter(|&end| end <= self.bytes.len())?;
        Some(())
    }

    fn skip_struct(&mut self, depth: usize) -> Option<()> {
        let mut field_id = 0u64;
        let mut vendor_start = None;
        loop {
            let field_start = self.offset;
            let header = self.read_byte()?;
            if header == 0 {
                self.vendor_ranges.extend(vendor_start.map(|start| start..field_start));
                return Some(());
            }
            field_id = match header >> 4 {
                // A zigzag-encoded id follows.
                0 => self.read_varint()? >> 1,
                delta => field_id.checked_add(delta.into())?,
            };
            self.path.push(field_id);
            let type_code = header & 15;
            if type_code == LIST && self.path == VENDOR_FIELD_PATH {
                vendor_start.get_or_insert(field_start);
            }
            // A boolean field's value is its type code.
            if !matches!(type_code, TRUE | FALSE) {
                self.skip_value(type_code, depth + 1)?;
            }
            self.path.pop();
        }
    }
}
