//! Writes an output as Parquet, a row group at a time.

use super::{FormatWriter, deduplicate_names};
use parquet::basic::{Compression, LogicalType, Repetition, TimeUnit, Type as Physical};
use parquet::column::writer::{ColumnWriter, ColumnWriterImpl};
use parquet::data_type::{ByteArray, DataType};
use parquet::errors::Result;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::{Type as Schema, TypePtr};
use std::fs::File;
use std::io;
use strongroom_protocol::column::{Batch, Column};
use strongroom_protocol::types::{Field, Repr, Type, key_to_double};

/// The approximate limit on the memory of a buffered row group.
const ROW_GROUP_BYTES: usize = 8 << 20;

/// Returns the Parquet schema of each of `fields`.
pub(crate) fn build_column_schemas(fields: &[Field]) -> Result<Vec<TypePtr>> {
    let column = |(field, name): (&Field, String)| {
        let physical = match (field.ty, field.ty.repr()) {
            (Type::Boolean, _) => Physical::BOOLEAN,
            (Type::Double, _) => Physical::DOUBLE,
            (_, Repr::I32) => Physical::INT32,
            (_, Repr::I64) => Physical::INT64,
            (_, Repr::I128) => Physical::FIXED_LEN_BYTE_ARRAY,
            (_, Repr::Text) => Physical::BYTE_ARRAY,
        };
        let mut column =
            Schema::primitive_type_builder(&name, physical).with_repetition(Repetition::OPTIONAL);
        if field.ty.repr() == Repr::I128 {
            column = column.with_length(16);
        }
        let logical = match field.ty {
            Type::Boolean | Type::Double | Type::Int | Type::BigInt => None,
            Type::SmallInt => Some(LogicalType::integer(16, true)),
            Type::Decimal { precision, scale } => {
                column = column.with_precision(precision.into()).with_scale(scale.into());
                Some(LogicalType::decimal(scale.into(), precision.into()))
            }
            Type::Date => Some(LogicalType::Date),
            Type::Timestamp => Some(LogicalType::timestamp(false, TimeUnit::MICROS)),
            Type::Text { .. } => Some(LogicalType::String),
        };
        Ok(column.with_logical_type(logical).build()?.into())
    };
    fields.iter().zip(deduplicate_names(fields)).map(column).collect()
}

pub(super) struct ParquetWriter {
    types: Vec<Type>,
    /// The rows of the next row group. `buffered_bytes` estimates their size.
    buffered_columns: Vec<Column>,
    buffered_bytes: usize,
    file: SerializedFileWriter<File>,
}

impl ParquetWriter {
    pub fn new(file: File, fields: &[Field]) -> Result<ParquetWriter> {
        let schema = Schema::group_type_builder("schema")
            .with_fields(build_column_schemas(fields)?)
            .build()?;
        let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
        Ok(ParquetWriter {
            types: fields.iter().map(|field| field.ty).collect(),
            buffered_columns: fields.iter().map(|field| Column::empty(field.ty)).collect(),
            buffered_bytes: 0,
            file: SerializedFileWriter::new(file, schema.into(), properties.into())?,
        })
    }

    fn flush(&mut self) -> Result<()> {
        if std::mem::take(&mut self.buffered_bytes) == 0 {
            return Ok(());
        }
        let mut group = self.file.next_row_group()?;
        for (column, &ty) in self.buffered_columns.iter_mut().zip(&self.types) {
            let mut chunk = group.next_column()?.expect("the schema has each column");
            write_column(chunk.untyped(), &std::mem::replace(column, Column::empty(ty)))?;
            chunk.close()?;
        }
        group.close().map(drop)
    }
}

fn write_column(chunk: &mut ColumnWriter, column: &Column) -> Result<()> {
    use ColumnWriter::*;
    let int = |row| column.int(row);
    match chunk {
        BoolColumnWriter(chunk) => write_values(chunk, column, |row| int(row) != 0),
        Int32ColumnWriter(chunk) => write_values(chunk, column, |row| int(row) as i32),
        Int64ColumnWriter(chunk) => write_values(chunk, column, |row| int(row) as i64),
        DoubleColumnWriter(chunk) => {
            write_values(chunk, column, |row| key_to_double(int(row) as i64))
        }
        FixedLenByteArrayColumnWriter(chunk) => {
            let buffer: Vec<u8> =
                (0..column.len()).flat_map(|row| int(row).to_be_bytes()).collect();
            let buffer = ByteArray::from(buffer);
            write_values(chunk, column, |row| buffer.slice(16 * row, 16).into())
        }
        ByteArrayColumnWriter(chunk) => {
            let buffer = ByteArray::from(column.data().as_strings().as_str());
            let bytes = |rows| column.text_bytes(rows);
            write_values(chunk, column, |row| buffer.slice(bytes(0..row), bytes(row..row + 1)))
        }
        Int96ColumnWriter(_) | FloatColumnWriter(_) => {
            unreachable!("no column type maps to INT96 or FLOAT")
        }
    }
}

fn write_values<T: DataType>(
    chunk: &mut ColumnWriterImpl<T>,
    column: &Column,
    value: impl Fn(usize) -> T::T,
) -> Result<()> {
    let rows = || 0..column.len();
    let levels: Vec<i16> = rows().map(|row| (!column.is_null(row)).into()).collect();
    let values: Vec<T::T> = rows().filter(|&row| !column.is_null(row)).map(value).collect();
    chunk.write_batch(&values, Some(&levels), None).map(drop)
}

impl FormatWriter for ParquetWriter {
    fn write_batch(&mut self, batch: &Batch) -> io::Result<()> {
        for (buffered, column) in self.buffered_columns.iter_mut().zip(&batch.columns) {
            buffered.extend(column, 0..batch.rows);
            self.buffered_bytes +=
                batch.rows * size_of::<i128>() + column.text_bytes(0..batch.rows);
        }
        if self.buffered_bytes >= ROW_GROUP_BYTES {
            self.flush()?;
        }
        Ok(())
    }

    fn finish(mut self: Box<Self>) -> io::Result<File> {
        self.flush()?;
        Ok(self.file.into_inner()?)
    }
}
