//! Converts a CSV dialect to RFC 4180 text with line feeds, and reads that text as records.

use super::chunks::CsvChunk;
use crate::source::newline_normalizer::NewlineNormalizer;
use csv::{ByteRecord, Reader, ReaderBuilder};
use std::io::{self, BufRead, BufReader, Chain, Read};

#[derive(Clone, Copy)]
pub(super) struct CsvDialect {
    pub separator: u8,
    /// Whether a space follows every separator.
    pub has_padding: bool,
    /// The byte that, within quotes, makes a following quote or itself literal. `None` if quotes are
    /// only doubled.
    pub escape: Option<u8>,
}

impl CsvDialect {
    pub fn normalise<'a>(self, text: impl Read + 'a) -> impl Read + 'a {
        let text: Box<dyn Read + 'a> = match self.escape {
            Some(_) => Box::new(EscapeDecoder {
                inner: BufReader::new(text),
                dialect: self,
                state: FieldState::Start,
            }),
            None => Box::new(text),
        };
        NewlineNormalizer::new(text, self.has_padding.then_some(self.separator))
    }
}

#[derive(Clone, Copy, PartialEq)]
enum FieldState {
    /// A quote would open a quotation, or continue the one that has just closed.
    Start,
    Unquoted,
    Quoted,
    /// After an escape byte within quotes, which has been consumed but not written.
    Escaped,
}

/// Rewrites escapes as PostgreSQL's `COPY` reads them: `\"` is a quote, `\\` is a backslash, and any
/// other backslash is literal. The `csv` crate's own option would drop the backslash of `C:\temp`.
struct EscapeDecoder<R> {
    inner: BufReader<R>,
    dialect: CsvDialect,
    state: FieldState,
}

impl<R: Read> Read for EscapeDecoder<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let CsvDialect { separator, has_padding, escape } = self.dialect;
        let mut length = 0;
        while length < buffer.len()
            && let Some(&byte) = self.inner.fill_buf()?.first()
        {
            let is_escape = Some(byte) == escape;
            let (output, is_consumed, next_state) = match self.state {
                FieldState::Escaped if is_escape => (escape, true, FieldState::Quoted),
                // Write one quote now. `Start` then copies the other, and returns to `Quoted`.
                FieldState::Escaped if byte == b'"' => (Some(b'"'), false, FieldState::Start),
                FieldState::Escaped => (escape, false, FieldState::Quoted),
                FieldState::Quoted if byte == b'"' => (Some(byte), true, FieldState::Start),
                FieldState::Quoted if is_escape => (None, true, FieldState::Escaped),
                FieldState::Quoted => (Some(byte), true, FieldState::Quoted),
                FieldState::Start if byte == b'"' => (Some(byte), true, FieldState::Quoted),
                FieldState::Start if byte == b' ' && has_padding => {
                    (Some(byte), true, FieldState::Start)
                }
                _ if [separator, b'\n', b'\r'].contains(&byte) => {
                    (Some(byte), true, FieldState::Start)
                }
                _ => (Some(byte), true, FieldState::Unquoted),
            };
            self.state = next_state;
            self.inner.consume(is_consumed.into());
            if let Some(output) = output {
                buffer[length] = output;
                length += 1;
            }
        }
        Ok(length)
    }
}

pub(super) fn make_reader<R: Read>(text: R, separator: u8) -> Reader<R> {
    let mut builder = ReaderBuilder::new();
    builder.delimiter(separator).has_headers(false).flexible(true).buffer_capacity(1 << 16);
    builder.from_reader(text)
}

#[inline]
pub(super) fn is_blank(record: &ByteRecord) -> bool {
    record.as_slice().trim_ascii().is_empty()
}

/// Reads the records of one chunk, with their line numbers.
pub(super) struct ChunkReader<'a> {
    reader: Reader<Chain<&'a [u8], &'a [u8]>>,
    first_line: u64,
}

impl<'a> ChunkReader<'a> {
    pub fn new(chunk: &'a CsvChunk, separator: u8) -> ChunkReader<'a> {
        // The reader strips a byte-order mark if its first read contains all of it. A chunk may
        // start with U+FEFF as data, so limit the first read to one byte.
        let (first, rest) = chunk.text.split_at(chunk.text.len().min(1));
        ChunkReader {
            reader: make_reader(first.chain(rest), separator),
            first_line: chunk.first_line,
        }
    }

    /// Returns the line after the last record, or after the chunk once it has no more records.
    #[inline]
    pub fn get_next_line(&self) -> u64 {
        self.first_line + self.reader.position().line() - 1
    }

    /// Returns the offset in the chunk after the last record.
    pub fn get_offset(&self) -> usize {
        self.reader.position().byte() as usize
    }

    /// Skips any blank lines, reads `record`, and returns the line on which it starts.
    #[inline]
    pub fn read_record(&mut self, record: &mut ByteRecord) -> Option<u64> {
        let previous_line = self.get_next_line();
        let has_record = self.reader.read_byte_record(record);
        if !has_record.expect("a flexible reader of bytes in memory cannot fail") {
            return None;
        }
        let last_line = self.get_next_line() - 1;
        if last_line == previous_line {
            return Some(last_line);
        }
        Some(last_line - memchr::memchr_iter(b'\n', record.as_slice()).count() as u64)
    }
}
