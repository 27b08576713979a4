//! Verifies a result directory against its receipt.

use super::AuditError;
use super::values::ValueDigest;
use crate::receipt::{self, ReceiptBundle, UnpackError};
use crate::results::{FormatWriter, create_writer};
use crate::source::SourceError;
use crate::{Format, Receiver};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::path::{Path, PathBuf};
use strongroom_protocol::column::Batch;
use strongroom_protocol::digest::{Digest, Hash, Sha256};
use strongroom_protocol::plan::Output;

/// Returns the receipt in `directory` if every output file there matches what the card released.
/// The caller must check that the receipt names the expected card and contract.
pub fn verify_results(directory: &Path) -> Result<ReceiptBundle, AuditError> {
    let (bundle, outputs) = compare_results(directory)?;
    outputs.into_iter().try_for_each(|file| file.status).map(|()| bundle)
}

/// The result of comparing one output file with the receipt.
pub struct FileComparison {
    pub output: Output,
    pub path: PathBuf,
    /// `Ok` if the file matches what the card released.
    pub status: Result<(), AuditError>,
}

/// Verifies the receipt in `directory`. Returns it with one comparison for each output and each
/// format in which that output exists.
pub fn compare_results(
    directory: &Path,
) -> Result<(ReceiptBundle, Vec<FileComparison>), AuditError> {
    let path = &directory.join(receipt::FILE_NAME);
    let file_error = |path: &Path, message: &str| AuditError::File {
        path: path.into(),
        problem: message.into(),
    };
    let read_error = |path: &Path| {
        let path = path.to_owned();
        |source| AuditError::Read { path, source }
    };
    let file = &mut BufReader::new(File::open(path).map_err(read_error(path))?);
    let bundle = ReceiptBundle::read(file)
        .ok_or_else(|| file_error(path, "it is not a receipt, or is damaged"))?;
    // The receipt may be signed by an untrusted card, so validate its plan before using it.
    let plan = bundle.agreement.plan.clone().with_values(&bundle.openings.summary.value.parameters);
    if bundle.verify().is_none() || plan.is_none_or(|plan| plan.validate().is_err()) {
        return Err(file_error(path, "the card that it names did not sign it as it stands"));
    }

    if bundle.openings.summary.value.failure.is_some() {
        return Err(file_error(path, "its run failed, and released nothing"));
    }

    let temp_directory = &strongroom_disk::get_temp_directory();
    let temp_error = |source: io::Error| {
        let message = format!("cannot copy its outputs to {}: {source}", temp_directory.display());
        // `NotFound` would mean that the receipt is missing.
        let kind = Some(source.kind()).filter(|&kind| kind != io::ErrorKind::NotFound);
        read_error(path)(io::Error::new(kind.unwrap_or(io::ErrorKind::Other), message))
    };
    let mut replay =
        OutputReplay { directory, temp_directory, files: Vec::new(), current_output_start: 0 };
    match bundle.unpack(|page| receipt::read_page(file, page), &mut replay) {
        Ok(()) if file.fill_buf().map_err(read_error(path))?.is_empty() => {}
        Err(UnpackError::Receiver(source)) => return Err(temp_error(source)),
        _ => return Err(file_error(path, "its copy of the outputs is not what the card released")),
    }
    let compare = |(output, path, expected): (Output, PathBuf, ExpectedContent)| {
        let is_equal = match expected {
            ExpectedContent::Bytes(writer) => {
                let file = writer.finish();
                let expected =
                    file.and_then(|mut file| file.rewind().and_then(|()| hash_file(file)));
                let expected = expected.map_err(temp_error)?;
                File::open(&path).and_then(hash_file).map(|actual| actual == expected)
            }
            ExpectedContent::Nothing => Ok(false),
            ExpectedContent::Values(values) => match values.matches_file(&path) {
                Err(SourceError::Read { source, .. }) => Err(source),
                is_equal => Ok(is_equal.unwrap_or(false)),
            },
        };
        let status = match is_equal {
            Ok(true) => Ok(()),
            Ok(false) => Err(file_error(&path, "it differs from what the card released")),
            Err(source) => Err(read_error(&path)(source)),
        };
        Ok(FileComparison { output, path, status })
    };
    Ok((bundle, replay.files.into_iter().map(compare).collect::<Result<_, _>>()?))
}

/// The expected contents of an output file.
enum ExpectedContent {
    Bytes(Box<dyn FormatWriter>),
    Values(ValueDigest),
    /// The output failed, so no file can match.
    Nothing,
}

/// Rebuilds the expected contents of each output file from the pages stored in the receipt.
struct OutputReplay<'a> {
    directory: &'a Path,
    temp_directory: &'a Path,
    files: Vec<(Output, PathBuf, ExpectedContent)>,
    /// The index in `files` of the current output's first file.
    current_output_start: usize,
}

impl OutputReplay<'_> {
    fn get_path(&self, output: &Output, format: Format) -> PathBuf {
        self.directory.join(format.file_name(&output.name))
    }

    /// The formats in which there is a file for `output`.
    fn find_formats(&self, output: &Output) -> Vec<Format> {
        Format::ALL.into_iter().filter(|&format| self.get_path(output, format).exists()).collect()
    }
}

impl Receiver for OutputReplay<'_> {
    fn skip_output(&mut self, output: &Output) -> io::Result<()> {
        for format in self.find_formats(output) {
            self.files.push((
                output.clone(),
                self.get_path(output, format),
                ExpectedContent::Nothing,
            ));
        }
        Ok(())
    }

    fn begin(&mut self, output: &Output) -> io::Result<()> {
        let mut formats = self.find_formats(output);
        if formats.is_empty() {
            // The comparison then reports the missing CSV file.
            formats.push(Format::Csv);
        }
        self.current_output_start = self.files.len();
        for format in formats {
            let expected = match format {
                Format::Parquet => ExpectedContent::Values(ValueDigest::new(&output.query.fields)),
                _ => ExpectedContent::Bytes(create_writer(
                    format,
                    self.temp_directory,
                    &output.query.fields,
                )?),
            };
            self.files.push((output.clone(), self.get_path(output, format), expected));
        }
        Ok(())
    }

    fn rows(&mut self, batch: &Batch) -> io::Result<()> {
        for (.., expected) in &mut self.files[self.current_output_start..] {
            match expected {
                ExpectedContent::Bytes(writer) => writer.write_batch(batch)?,
                ExpectedContent::Values(values) => values.add_batch(batch),
                ExpectedContent::Nothing => {}
            }
        }
        Ok(())
    }
}

fn hash_file(mut file: File) -> io::Result<Hash> {
    let mut hash = Sha256::new();
    let mut bytes = vec![0; 64 << 10];
    loop {
        match file.read(&mut bytes)? {
            0 => return Ok(hash.finalize().into()),
            length => hash.update(&bytes[..length]),
        }
    }
}
