//! Writes a party's outputs as files, which become visible only after the job has succeeded.

mod intervals;
pub(crate) mod parquet;
mod text_formats;

pub use intervals::{ColumnIntervals, MAX_INTERVAL_ROWS, OutputIntervals};

use crate::Format;
use crate::receipt::{self, ReceiptBundle};
use rustix::fs::{AtFlags, CWD, linkat};
use std::collections::HashSet;
use std::fs::{File, Permissions};
use std::io::{self, BufWriter, Seek, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use strongroom_disk::add_path;
use strongroom_protocol::column::Batch;
use strongroom_protocol::message::Page;
use strongroom_protocol::plan::Output;
use strongroom_protocol::receipt::RunSummary;
use strongroom_protocol::types::Field;
use tempfile::{NamedTempFile, TempPath};

/// Receives the rows of a party's outputs, one output at a time.
pub trait Receiver {
    /// Starts `output`. The following calls of [`Receiver::rows`] belong to it.
    fn begin(&mut self, output: &Output) -> io::Result<()>;

    fn rows(&mut self, batch: &Batch) -> io::Result<()>;

    /// Follows each call of [`Receiver::rows`], with the half-widths of those rows' 95% confidence
    /// intervals. There is a column of doubles for each
    /// [`ColumnNoise::margin`](strongroom_protocol::privacy::ColumnNoise::margin) of the output.
    fn margins(&mut self, _margins: &Batch) -> io::Result<()> {
        Ok(())
    }

    /// Called instead of [`Receiver::begin`] for an output that was withheld because of a data
    /// error.
    fn skip_output(&mut self, _output: &Output) -> io::Result<()> {
        Ok(())
    }

    /// Called once, before the first output.
    fn receipt(&mut self, _bundle: &ReceiptBundle) -> io::Result<()> {
        Ok(())
    }

    /// Called with each encoded output page. The receipt commits to these pages.
    fn page(&mut self, _page: &Page) -> io::Result<()> {
        Ok(())
    }
}

/// Writes one output in one format.
pub(crate) trait FormatWriter: Send {
    fn write_batch(&mut self, batch: &Batch) -> io::Result<()>;

    fn finish(self: Box<Self>) -> io::Result<File>;
}

/// Returns a writer to a new anonymous file in `directory`.
pub(crate) fn create_writer(
    format: Format,
    directory: &Path,
    fields: &[Field],
) -> io::Result<Box<dyn FormatWriter>> {
    let file = tempfile::tempfile_in(directory)?;
    Ok(match format {
        Format::Csv => Box::new(text_formats::CsvWriter::new(file, fields)?),
        Format::JsonLines => Box::new(text_formats::JsonLinesWriter::new(file, fields)),
        Format::Parquet => Box::new(parquet::ParquetWriter::new(file, fields)?),
    })
}

/// Returns the names of `fields`, with a numeric suffix on each case-insensitive duplicate, for
/// formats that need unique column names.
pub(crate) fn deduplicate_names(fields: &[Field]) -> Vec<String> {
    let original_names: HashSet<String> =
        fields.iter().map(|field| field.name.to_lowercase()).collect();
    let mut used_names = HashSet::new();
    let name = |field: &Field| {
        let numbered = (2..).map(|number| format!("{}_{number}", field.name));
        let mut names = std::iter::once(field.name.clone())
            .chain(numbered.filter(|name| !original_names.contains(&name.to_lowercase())));
        names
            .find(|name| used_names.insert(name.to_lowercase()))
            .expect("the suffixes are unbounded")
    };
    fields.iter().map(name).collect()
}

/// A complete anonymous file that [`Results::commit`] links as `directory/name`.
struct StagedFile {
    file: File,
    directory: PathBuf,
    name: String,
    /// `None` for the receipt.
    row_count: Option<u64>,
}

/// A [`Receiver`] that stages outputs in anonymous files until [`Results::commit`], so that a crash
/// leaves no partial results.
pub struct Results {
    /// The directory in which the anonymous files are created.
    staging_directory: PathBuf,
    output_directory: PathBuf,
    format: Format,
    /// The name and current row count of each output.
    outputs: Vec<(String, u64)>,
    /// The files of the completed outputs. `writer` holds the current output.
    files: Vec<File>,
    writer: Option<Box<dyn FormatWriter>>,
    receipt: Option<BufWriter<File>>,
    has_no_card: bool,
    /// The names of the outputs that failed.
    skipped_outputs: Vec<String>,
    intervals: Vec<OutputIntervals>,
    /// Whether the last of `intervals` belongs to the current output.
    is_noisy: bool,
    /// The run summary, set when the receipt arrives.
    pub summary: Option<RunSummary>,
}

impl Results {
    /// Writes CSV files to `parent_directory/party`. `parent_directory` must exist.
    pub fn new(parent_directory: &Path, party: &str) -> Results {
        Results {
            staging_directory: parent_directory.into(),
            output_directory: parent_directory.join(party),
            format: Format::Csv,
            outputs: Vec::new(),
            files: Vec::new(),
            writer: None,
            receipt: None,
            has_no_card: false,
            skipped_outputs: Vec::new(),
            intervals: Vec::new(),
            is_noisy: false,
            summary: None,
        }
    }

    pub fn with_format(self, format: Format) -> Results {
        Results { format, ..self }
    }

    /// Configures a run with no card, which writes a notice file instead of a receipt.
    pub fn without_receipt(self) -> Results {
        Results { has_no_card: true, ..self }
    }

    pub fn is_empty(&self) -> bool {
        self.outputs.is_empty()
    }

    /// The confidence intervals of each noisy output.
    pub fn get_intervals(&self) -> &[OutputIntervals] {
        &self.intervals
    }

    fn get_current_intervals(&mut self) -> Option<&mut OutputIntervals> {
        self.intervals.last_mut().filter(|_| self.is_noisy)
    }

    fn end_output(&mut self) -> io::Result<()> {
        let file = self.writer.take().map(FormatWriter::finish).transpose();
        self.files.extend(file.map_err(add_path(&self.staging_directory))?);
        Ok(())
    }

    /// Syncs and links the files of all `party_results`; if one cannot be linked, removes the
    /// others. Returns each output's path and row count.
    pub fn commit(party_results: Vec<Results>) -> io::Result<Vec<(PathBuf, u64)>> {
        let mut synced_files = Vec::new();
        let mut stale_paths = Vec::new();
        for mut results in party_results {
            results.end_output()?;
            let Results {
                staging_directory,
                output_directory: directory,
                format,
                outputs,
                files,
                receipt,
                has_no_card,
                skipped_outputs,
                ..
            } = results;
            let add_staging_path = add_path(&staging_directory);
            let receipt = receipt.map(BufWriter::into_inner).transpose();
            let mut receipt = receipt.map_err(|error| add_staging_path(error.into_error()))?;
            let mut receipt_name = receipt::FILE_NAME;
            let mut stale_name = receipt::NO_RECEIPT_FILE_NAME;
            if has_no_card {
                tempfile::tempfile_in(&staging_directory)
                    .and_then(|file| {
                        writeln!(receipt.insert(file), "{}", receipt::NO_RECEIPT_MESSAGE)
                    })
                    .map_err(&add_staging_path)?;
                (receipt_name, stale_name) = (stale_name, receipt_name);
            }
            // Remove an earlier run's files that could be mistaken for this run's failed outputs or
            // receipt.
            let absent = skipped_outputs
                .iter()
                .map(|name| format.file_name(name))
                .chain([stale_name.into()]);
            stale_paths
                .extend(absent.map(|name| directory.join(name)).filter(|path| path.exists()));
            let names = outputs.iter().map(|(name, rows)| (format.file_name(name), Some(*rows)));
            let receipt = receipt.map(|file| ((receipt_name.into(), None), file));
            for ((name, row_count), file) in names.zip(files).chain(receipt) {
                file.sync_all().map_err(&add_staging_path)?;
                let directory = directory.clone();
                synced_files.push(StagedFile { file, directory, name, row_count });
            }
        }
        let mut linked_files = Vec::new();
        for StagedFile { file, directory, name, row_count } in synced_files {
            let path = directory.join(name);
            let temporary = std::fs::create_dir_all(&directory)
                .and_then(|()| link_temp_file(&directory, file))
                .map_err(add_path(&path))?;
            linked_files.push((temporary, path, row_count));
        }
        let mut committed: Vec<(PathBuf, Option<u64>)> = Vec::new();
        for (temporary, path, rows) in linked_files {
            if let Err(error) = temporary.persist(&path) {
                committed.iter().try_for_each(|(path, _)| remove_file(path))?;
                return Err(add_path(&path)(error.error));
            }
            committed.push((path, rows));
        }
        stale_paths.iter().try_for_each(|path| remove_file(path))?;
        Ok(committed.into_iter().filter_map(|(path, rows)| Some((path, rows?))).collect())
    }
}

fn remove_file(path: &Path) -> io::Result<()> {
    std::fs::remove_file(path).map_err(add_path(path))
}

/// Links the anonymous `file` under a temporary name in `directory`. Linking minimises the interval
/// in which a killed process would leave that name behind. Falls back to copying if the file system
/// cannot link the file.
fn link_temp_file(directory: &Path, mut file: File) -> io::Result<TempPath> {
    let descriptor_path = format!("/proc/self/fd/{}", file.as_raw_fd());
    let link = |path: &Path| Ok(linkat(CWD, &descriptor_path, CWD, path, AtFlags::SYMLINK_FOLLOW)?);
    let private = file.set_permissions(Permissions::from_mode(0o600));
    if let Ok(linked) = private.and_then(|()| tempfile::Builder::new().make_in(directory, link)) {
        return Ok(linked.into_temp_path());
    }
    let mut copy = NamedTempFile::new_in(directory)?;
    file.rewind().and_then(|()| io::copy(&mut file, copy.as_file_mut()))?;
    copy.as_file().sync_data()?;
    Ok(copy.into_temp_path())
}

impl Receiver for Results {
    fn receipt(&mut self, bundle: &ReceiptBundle) -> io::Result<()> {
        self.summary = Some(bundle.get_summary());
        tempfile::tempfile_in(&self.staging_directory)
            .and_then(|file| bundle.write(self.receipt.insert(BufWriter::new(file))))
            .map_err(add_path(&self.staging_directory))
    }

    fn page(&mut self, page: &Page) -> io::Result<()> {
        let result = self.receipt.iter_mut().try_for_each(|file| receipt::write_page(file, page));
        result.map_err(add_path(&self.staging_directory))
    }

    fn begin(&mut self, output: &Output) -> io::Result<()> {
        self.end_output()?;
        let writer = create_writer(self.format, &self.staging_directory, &output.query.fields);
        self.writer = Some(writer.map_err(add_path(&self.staging_directory))?);
        self.outputs.push((output.name.clone(), 0));
        self.intervals.extend(OutputIntervals::new(output));
        self.is_noisy = output.release.as_noisy().is_some();
        Ok(())
    }

    fn skip_output(&mut self, output: &Output) -> io::Result<()> {
        self.skipped_outputs.push(output.name.clone());
        Ok(())
    }

    fn margins(&mut self, margins: &Batch) -> io::Result<()> {
        if let Some(intervals) = self.get_current_intervals() {
            intervals.add_margins(margins);
        }
        Ok(())
    }

    fn rows(&mut self, batch: &Batch) -> io::Result<()> {
        if let Some(intervals) = self.get_current_intervals() {
            intervals.add_values(batch);
        }
        let current = self.outputs.last_mut().zip(self.writer.as_mut());
        let ((_, rows), writer) = current.expect("an output has begun");
        *rows += batch.rows as u64;
        writer.write_batch(batch).map_err(add_path(&self.staging_directory))
    }
}
