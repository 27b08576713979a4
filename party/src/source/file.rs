//! Chooses the reader for a data file.

use super::csv::CsvFile;
use super::json_lines::JsonLinesFile;
use super::parquet::{ParquetDataset, ParquetFile};
use super::text_file::TextFile;
use super::{Settings, Source, Supply};
use crate::Format;
use std::path::PathBuf;

impl Supply {
    /// Returns a supply for the file at `path`, which is opened only when it is read. A directory or
    /// a glob pattern selects the part files of a Parquet data set.
    pub fn file(path: PathBuf, settings: Settings) -> Supply {
        let text = |path| TextFile { path, encoding: settings.get_legacy_encoding() };
        let format = settings.format.or(Format::from_path(&path));
        let source: Box<dyn Source> = match format {
            _ if ParquetDataset::is_dataset_path(&path) => Box::new(ParquetDataset { path }),
            Some(Format::Parquet) => Box::new(ParquetFile { path }),
            Some(Format::JsonLines) => Box::new(JsonLinesFile(text(path))),
            Some(Format::Csv) | None => Box::new(CsvFile::new(text(path), &settings)),
        };
        Supply { source, settings }
    }
}
