//! Compares a Parquet result by its values, since its bytes depend on the library that wrote it.

use crate::results::{deduplicate_names, parquet};
use crate::source::{Cell, ParquetFile, Scan, Sink, Source, SourceError};
use ::parquet::basic::{ConvertedType, LogicalType};
use ::parquet::schema::types::TypePtr;
use std::path::Path;
use strongroom_protocol::column::{Batch, ColumnData};
use strongroom_protocol::digest::{Digest, Sha256};
use strongroom_protocol::types::Field;

/// A digest of an output's values, row by row.
pub(super) struct ValueDigest {
    fields: Vec<Field>,
    hash: Sha256,
}

impl ValueDigest {
    pub fn new(fields: &[Field]) -> ValueDigest {
        ValueDigest { fields: fields.into(), hash: Sha256::new() }
    }

    pub fn add_batch(&mut self, batch: &Batch) {
        for row in 0..batch.rows {
            for column in &batch.columns {
                match column.data() {
                    _ if column.is_null(row) => self.add_value(None),
                    ColumnData::Text(texts) => self.add_value(Some(texts.get_bytes(row))),
                    _ => self.add_value(Some(&column.int(row).to_be_bytes())),
                }
            }
        }
    }

    fn add_value(&mut self, value: Option<&[u8]>) {
        self.hash.update(value.map_or(u64::MAX, |bytes| bytes.len() as u64).to_be_bytes());
        self.hash.update(value.unwrap_or_default());
    }

    /// Whether the Parquet file at `path` has exactly the same column names, column types and rows,
    /// in the same order.
    pub fn matches_file(&self, path: &Path) -> Result<bool, SourceError> {
        let file = ParquetFile { path: path.into() };
        let actual = file.read_column_schemas()?;
        let expected = parquet::build_column_schemas(&self.fields).unwrap_or_default();
        if !actual.iter().map(get_comparable_type).eq(expected.iter().map(get_comparable_type)) {
            return Ok(false);
        }
        let names = deduplicate_names(&self.fields);
        let mut actual = ValueDigest::new(&self.fields);
        file.scan(&Scan::all(names.iter().zip(&self.fields)), &mut actual)?;
        Ok(actual.hash.finalize() == self.hash.clone().finalize())
    }
}

/// Returns the parts of a column's name and type that do not depend on the writer library, or
/// `None` for a nested column.
fn get_comparable_type(column: &TypePtr) -> Option<impl PartialEq> {
    let info = column.get_basic_info();
    let is_decimal = info.converted_type() == ConvertedType::DECIMAL;
    let timestamp = info.logical_type_ref().filter(|ty| matches!(ty, LogicalType::Timestamp(_)));
    column.is_primitive().then(|| {
        let digits = is_decimal.then(|| (column.get_precision(), column.get_scale()));
        (info.name(), column.get_physical_type(), info.converted_type(), digits, timestamp)
    })
}

impl Sink for ValueDigest {
    fn cell(&mut self, column: usize, cell: Cell) -> Result<(), String> {
        match cell {
            Cell::Null => self.add_value(None),
            Cell::Text(bytes) => self.add_value(Some(bytes)),
            _ => {
                let value =
                    cell.to_storage_value(self.fields[column].ty).ok_or("it is out of range")?;
                self.add_value(Some(&value.to_be_bytes()));
            }
        }
        Ok(())
    }

    fn end_row(&mut self) -> Result<(), SourceError> {
        Ok(())
    }
}
