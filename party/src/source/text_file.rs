//! Opens a file of text, which may be compressed.

use super::SourceError;
use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;
use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;

/// The maximum size of a record or line.
pub(super) const MAX_RECORD_BYTES: usize = 16 << 20;

const GZIP_MAGIC: &[u8] = b"\x1f\x8b";

/// The magic bytes of binary formats that are often mistaken for text, each with its error message.
const BINARY_FORMATS: [(&[u8], &str); 5] = [
    (b"PK\x03\x04", "it is a spreadsheet or a zip archive; save the sheet as CSV, or unpack it"),
    (b"\xd0\xcf\x11\xe0", "it is a spreadsheet; save the sheet as CSV"),
    (b"PAR1\x15", "it is a Parquet file; set `format = \"parquet\"` in the sources file"),
    (b"\x28\xb5\x2f\xfd", "it is compressed with zstd; unpack it, or use gzip"),
    (b"\xfd7zXZ", "it is compressed with xz; unpack it, or use gzip"),
];

pub(super) struct TextFile {
    pub path: PathBuf,
    /// The encoding if it is not UTF-8. A byte-order mark overrides it.
    pub encoding: Option<&'static Encoding>,
}

impl TextFile {
    /// Returns a reader of the decompressed text, transcoded to UTF-8.
    pub fn open(&self) -> Result<impl Read + use<>, SourceError> {
        let mut start = Vec::new();
        let read_error = |error| self.make_read_error(error);
        let mut file = File::open(&self.path).map_err(read_error)?;
        file.by_ref().take(8).read_to_end(&mut start).map_err(read_error)?;
        if let Some((_, message)) =
            BINARY_FORMATS.iter().find(|(magic, _)| start.starts_with(magic))
        {
            return Err(self.make_file_error(message));
        }
        let is_gzip = start.starts_with(GZIP_MAGIC);
        let file = io::Cursor::new(start).chain(file);
        let bytes: Box<dyn Read> =
            if is_gzip { Box::new(GzipReader(MultiGzDecoder::new(file))) } else { Box::new(file) };
        let mut builder = DecodeReaderBytesBuilder::new();
        builder.encoding(self.encoding).bom_override(true).strip_bom(true);
        Ok(builder.utf8_passthru(self.encoding.is_none()).build(bytes))
    }

    pub fn make_read_error(&self, source: io::Error) -> SourceError {
        SourceError::Read { path: self.path.clone(), source }
    }

    pub fn make_file_error(&self, message: impl ToString) -> SourceError {
        SourceError::File { path: self.path.clone(), problem: message.to_string() }
    }

    pub fn make_line_error(&self, line: u64, message: impl ToString) -> SourceError {
        SourceError::Line { path: self.path.clone(), line, problem: message.to_string() }
    }
}

/// Adds context to the gzip decoder's error messages.
struct GzipReader<R>(MultiGzDecoder<R>);

impl<R: Read> Read for GzipReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).map_err(|error| match error.raw_os_error() {
            Some(_) => error,
            None => io::Error::other(format!("the gzip data is cut off or damaged ({error})")),
        })
    }
}
