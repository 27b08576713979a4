//! Reads the projected columns of a Parquet file in batches of `BATCH_ROWS` rows.

mod column;
mod dataset;
mod metadata;
mod pages;

pub(super) use dataset::ParquetDataset;

use super::{Cell, ColumnDescription, NameIndex, Scan, Sink, Source, SourceError, find_columns};
use column::{ColumnDecoder, Interpretation};
use parquet::errors::ParquetError;
use parquet::file::metadata::ParquetMetaData;
use parquet::schema::types::{SchemaDescriptor, TypePtr};
use std::fs::File;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::Arc;

const BATCH_ROWS: usize = 1024;

pub(crate) struct ParquetFile {
    pub path: PathBuf,
}

/// A column that a part file's path gives one value, as in `year=2024`.
struct PartitionValue {
    name: String,
    /// `None` for NULL.
    value: Option<Vec<u8>>,
}

/// Where a top-level column's values are.
enum ColumnStorage<'a> {
    Leaf {
        leaf_index: usize,
        interpretation: Interpretation,
    },
    Partition(Cell<'a>),
    /// With the reason, worded to follow the column's name.
    Unreadable(String),
}

/// Returns the columns of `schema`, and then those of `partition_values` that it lacks.
fn list_columns<'a>(
    schema: &SchemaDescriptor,
    partition_values: &'a [PartitionValue],
) -> (Vec<String>, Vec<ColumnStorage<'a>>) {
    let fields = schema.root_schema().get_fields();
    let mut names: Vec<String> = fields.iter().map(|field| field.name().into()).collect();
    let nested_reason = "is a list, map or struct; flatten it to one value for each row";
    let mut storage: Vec<_> =
        fields.iter().map(|_| ColumnStorage::Unreadable(nested_reason.into())).collect();
    for (leaf_index, leaf) in schema.columns().iter().enumerate() {
        if schema.get_column_root(leaf_index).is_primitive() && leaf.max_rep_level() == 0 {
            storage[schema.get_column_root_idx(leaf_index)] =
                match Interpretation::from_descriptor(leaf) {
                    Ok(interpretation) => ColumnStorage::Leaf { leaf_index, interpretation },
                    Err(kind) => ColumnStorage::Unreadable(format!(
                        "holds {kind}, which no type in a contract does; export it as text"
                    )),
                };
        }
    }
    let stored_names = NameIndex::new(&names);
    for PartitionValue { name, value } in partition_values {
        if !stored_names.contains(name) {
            names.push(name.clone());
            storage.push(ColumnStorage::Partition(match value.as_deref() {
                None => Cell::Null,
                Some([]) => Cell::Text(b""),
                Some(text) => Cell::Written(text),
            }));
        }
    }
    (names, storage)
}

impl Source for ParquetFile {
    fn names(&self) -> Result<Vec<String>, SourceError> {
        Ok(self.describe_columns()?.into_iter().map(|column| column.name).collect())
    }

    fn describe_columns(&self) -> Result<Vec<ColumnDescription>, SourceError> {
        self.describe_partition(&[])
    }

    fn scan(&self, scan: &Scan, sink: &mut dyn Sink) -> Result<(), SourceError> {
        self.scan_partition(&[], scan, sink)
    }
}

/// Supplies one projected column's cells for one row group.
enum CellSource<'a> {
    Decoder(Box<ColumnDecoder>),
    Constant(Cell<'a>),
}

impl ParquetFile {
    /// Returns the Parquet schema of each top-level column.
    pub fn read_column_schemas(&self) -> Result<Vec<TypePtr>, SourceError> {
        Ok(self.open()?.1.file_metadata().schema().get_fields().into())
    }

    fn describe_partition(
        &self,
        partition_values: &[PartitionValue],
    ) -> Result<Vec<ColumnDescription>, SourceError> {
        let (names, storage) =
            list_columns(self.open()?.1.file_metadata().schema_descr(), partition_values);
        let describe = |(name, storage)| match storage {
            ColumnStorage::Unreadable(reason) => ColumnDescription {
                unreadable_reason: Some(reason),
                ..ColumnDescription::new(name)
            },
            _ => ColumnDescription::new(name),
        };
        Ok(names.into_iter().zip(storage).map(describe).collect())
    }

    fn scan_partition(
        &self,
        partition_values: &[PartitionValue],
        scan: &Scan,
        sink: &mut dyn Sink,
    ) -> Result<(), SourceError> {
        let (file, metadata) = self.open()?;
        let (names, storage) =
            list_columns(metadata.file_metadata().schema_descr(), partition_values);
        let indices = find_columns("it", &names, &scan.names())
            .map_err(|problem| self.make_file_error(problem))?;
        let projection = scan.wanted();
        let get_name = |scan_index: usize| scan.columns[scan_index].name.trim_start();
        let mut row = 0;
        for group in metadata.row_groups() {
            let open_column = |&scan_index: &usize| match &storage[indices[scan_index]] {
                &ColumnStorage::Leaf { leaf_index, interpretation } => self
                    .catch_errors(|| ColumnDecoder::new(&file, group, leaf_index, interpretation))
                    .map(|decoder| CellSource::Decoder(Box::new(decoder))),
                &ColumnStorage::Partition(cell) => Ok(CellSource::Constant(cell)),
                ColumnStorage::Unreadable(reason) => {
                    Err(self.make_file_error(format!("column `{}` {reason}", get_name(scan_index))))
                }
            };
            let mut cell_sources =
                projection.iter().map(open_column).collect::<Result<Vec<_>, _>>()?;
            let mut remaining_rows =
                self.catch_errors(|| Ok(usize::try_from(group.num_rows())?))?;
            while remaining_rows > 0 {
                let row_count = remaining_rows.min(BATCH_ROWS);
                self.catch_errors(|| {
                    cell_sources.iter_mut().try_for_each(|source| match source {
                        CellSource::Decoder(decoder) => decoder.decode_rows(row_count),
                        CellSource::Constant(_) => Ok(()),
                    })
                })?;
                for _ in 0..row_count {
                    row += 1;
                    for (&scan_index, source) in projection.iter().zip(&mut cell_sources) {
                        let cell = match source {
                            CellSource::Decoder(decoder) => decoder.next_cell(),
                            CellSource::Constant(cell) => Some(*cell),
                        };
                        cell.ok_or_else(|| {
                            format!("column `{}` has more than 38 digits", get_name(scan_index))
                        })
                        .and_then(|cell| sink.cell(scan_index, cell))
                        .map_err(|problem| SourceError::Row {
                            place: self.path.display().to_string(),
                            row,
                            problem,
                        })?;
                    }
                    sink.end_row()?;
                }
                remaining_rows -= row_count;
            }
        }
        Ok(())
    }

    fn open(&self) -> Result<(Arc<File>, ParquetMetaData), SourceError> {
        let file = File::open(&self.path)
            .map_err(|source| SourceError::Read { path: self.path.clone(), source })?;
        let metadata = self.catch_errors(|| metadata::read_metadata(&file))?;
        Ok((Arc::new(file), metadata))
    }

    /// Runs `call`, converting errors and panics: the `parquet` crate panics on some corrupt files.
    fn catch_errors<T>(
        &self,
        call: impl FnOnce() -> Result<T, ParquetError>,
    ) -> Result<T, SourceError> {
        let cause = match catch_unwind(AssertUnwindSafe(call)) {
            Ok(Ok(value)) => return Ok(value),
            Ok(Err(error)) => error.to_string(),
            Err(_) => "it is damaged".into(),
        };
        Err(self.make_file_error(format!("it cannot be read as Parquet: {cause}")))
    }

    fn make_file_error(&self, problem: String) -> SourceError {
        SourceError::File { path: self.path.clone(), problem }
    }
}
