//! Reads a directory or a glob pattern of Parquet part files as one table, with Hive partitions.

use super::{ParquetFile, PartitionValue};
use crate::Format;
use crate::source::{
    ColumnDescription, NameIndex, Scan, Sink, Source, SourceError, canonicalise_name,
};
use indexmap::IndexMap;
use percent_encoding::percent_decode;
use std::collections::{BTreeSet, HashMap};
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

/// The directory name's value for NULL.
const NULL_PARTITION: &[u8] = b"__HIVE_DEFAULT_PARTITION__";

/// Table formats that keep deleted rows in their part files, each with a path that marks it.
const TABLE_FORMAT_MARKERS: [(&str, &str); 3] = [
    ("a Delta Lake", "_delta_log"),
    ("a Hudi", ".hoodie"),
    ("an Iceberg", "metadata/*.metadata.json*"),
];

pub(in crate::source) struct ParquetDataset {
    /// A directory or a glob pattern.
    pub path: PathBuf,
}

impl Source for ParquetDataset {
    fn names(&self) -> Result<Vec<String>, SourceError> {
        Ok(self.describe_columns()?.into_iter().map(|column| column.name).collect())
    }

    /// Returns the union of the part files' columns. One that any file lacks is unreadable.
    fn describe_columns(&self) -> Result<Vec<ColumnDescription>, SourceError> {
        let paths = self.list_part_files()?;
        let mut columns = IndexMap::<String, (ColumnDescription, usize)>::new();
        for path in &paths {
            let partition_values = parse_partition_values(path);
            let descriptions =
                ParquetFile { path: path.clone() }.describe_partition(&partition_values)?;
            let name_index = NameIndex::new(&Vec::from_iter(
                descriptions.iter().map(|column| canonicalise_name(&column.name)),
            ));
            for column in descriptions {
                // Files may spell a name differently, unless that makes two of their columns equal.
                let key = Some(canonicalise_name(&column.name))
                    .filter(|key| name_index.find_matches(key).len() == 1);
                let entry = columns.entry(key.unwrap_or(column.name.clone()));
                let (merged, file_count) =
                    entry.or_insert((ColumnDescription::new(column.name), 0));
                merged.unreadable_reason =
                    merged.unreadable_reason.take().or(column.unreadable_reason);
                *file_count += 1;
            }
        }
        let finish = |(mut column, file_count): (ColumnDescription, usize)| {
            if file_count < paths.len() {
                column.unreadable_reason =
                    Some(format!("is in only {file_count} of the {} part files", paths.len()));
            }
            column
        };
        Ok(columns.into_values().map(finish).collect())
    }

    fn scan(&self, scan: &Scan, sink: &mut dyn Sink) -> Result<(), SourceError> {
        self.list_part_files()?.into_iter().try_for_each(|path| {
            let partition_values = parse_partition_values(&path);
            ParquetFile { path }.scan_partition(&partition_values, scan, sink)
        })
    }
}

impl ParquetDataset {
    /// Whether `path` is a directory, or a glob pattern that is not the name of a file.
    pub fn is_dataset_path(path: &Path) -> bool {
        path.is_dir() || (!path.exists() && path.to_string_lossy().contains(['*', '?', '[']))
    }

    /// Returns the part files in ascending order of their paths.
    fn list_part_files(&self) -> Result<Vec<PathBuf>, SourceError> {
        let mut pending =
            if self.path.is_dir() { vec![self.path.clone()] } else { self.expand_pattern()? };
        let mut paths_by_target = HashMap::new();
        let mut files = BTreeSet::new();
        let mut other_file = None;
        while let Some(path) = pending.pop() {
            let read_error = |source| SourceError::Read { path: path.clone(), source };
            match paths_by_target.insert(path.canonicalize().map_err(read_error)?, path.clone()) {
                // A pattern can match both a directory and its files.
                Some(previous) if previous == path => continue,
                Some(previous) => {
                    return Err(self.make_error(format!(
                        "{} and {} are the same file, whose rows would be read twice",
                        previous.display(),
                        path.display()
                    )));
                }
                None => {}
            }
            if !path.is_dir() {
                if Format::from_path(&path).is_some_and(|format| format != Format::Parquet) {
                    other_file.get_or_insert(path);
                } else {
                    files.insert(path);
                }
                continue;
            }
            for entry in fs::read_dir(&path).map_err(read_error)? {
                let entry = entry.map_err(read_error)?;
                if !is_auxiliary(&entry.file_name()) {
                    pending.push(entry.path());
                }
            }
        }
        let directories: BTreeSet<&Path> =
            files.iter().flat_map(|file| file.ancestors().skip(1)).collect();
        if let Some(format) = directories.into_iter().find_map(find_table_format) {
            return Err(self.make_error(format!(
                "it is in {format} table, whose part files may hold deleted rows; export the table as plain Parquet"
            )));
        }
        match other_file {
            Some(path) => Err(self.make_error(format!(
                "{} is not Parquet, and only Parquet files can be read together; name one file, or use a pattern such as `*.parquet`",
                path.display()
            ))),
            None if files.is_empty() => Err(self.make_error("it has no Parquet part files".into())),
            None => Ok(files.into_iter().collect()),
        }
    }

    fn expand_pattern(&self) -> Result<Vec<PathBuf>, SourceError> {
        if Format::from_path(&self.path).is_some_and(|format| format != Format::Parquet) {
            return Err(self.make_error(
                "there is no such file, and a glob pattern can select only Parquet files".into(),
            ));
        }
        let pattern = self.path.to_string_lossy();
        let matches = glob::glob(&pattern)
            .map_err(|error| self.make_error(format!("it is not a valid glob pattern: {error}")))?;
        let literal_names: Vec<&OsStr> = self.path.iter().collect();
        let mut paths = Vec::new();
        for path in matches {
            let path = path.map_err(|error| SourceError::Read {
                path: error.path().into(),
                source: error.into(),
            })?;
            if !path.iter().any(|name| is_auxiliary(name) && !literal_names.contains(&name)) {
                paths.push(path);
            }
        }
        Ok(paths)
    }

    fn make_error(&self, problem: String) -> SourceError {
        SourceError::File { path: self.path.clone(), problem }
    }
}

/// Whether a file or directory called `name` holds no rows, as `_SUCCESS` and `_temporary` do not.
fn is_auxiliary(name: &OsStr) -> bool {
    let name = name.to_string_lossy();
    name.starts_with('.')
        || (name.starts_with('_') && !name.contains('='))
        || name.ends_with(".crc")
        || name.ends_with("_$folder$")
}

fn find_table_format(directory: &Path) -> Option<&'static str> {
    let directory = PathBuf::from(glob::Pattern::escape(&directory.to_string_lossy()));
    let has_marker = |marker| {
        glob::glob(&directory.join(marker).to_string_lossy())
            .is_ok_and(|mut paths| paths.any(|path| path.is_ok()))
    };
    TABLE_FORMAT_MARKERS
        .into_iter()
        .find(|&(_, marker)| has_marker(marker))
        .map(|(format, _)| format)
}

/// Returns a value for each `NAME=VALUE` directory in `path`. The innermost wins for a repeated name.
fn parse_partition_values(path: &Path) -> Vec<PartitionValue> {
    let mut values = Vec::<PartitionValue>::new();
    for directory in path.parent().into_iter().flatten().map(OsStr::as_encoded_bytes) {
        let Some(separator_index) = memchr::memchr(b'=', directory) else { continue };
        let name: String = percent_decode(&directory[..separator_index]).decode_utf8_lossy().into();
        let value = &directory[separator_index + 1..];
        let value = (value != NULL_PARTITION).then(|| percent_decode(value).collect());
        values.retain(|outer| outer.name != name);
        values.push(PartitionValue { name, value });
    }
    values
}
