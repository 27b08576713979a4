//! Splits CSV text at record boundaries, so that the chunks can be parsed in parallel.

use crate::source::SourceError;
use crate::source::text_file::{MAX_RECORD_BYTES, TextFile};
use memchr::{memchr_iter, memmem};
use std::io::Read;

const CHUNK_BYTES: usize = 256 << 10;

pub(super) const ESCAPE_HINT: &str =
    "if a backslash escapes quotation marks, set `escape = '\\'` in the sources file";

/// A sequence of complete records.
pub(super) struct CsvChunk {
    pub text: Vec<u8>,
    pub first_line: u64,
}

/// An iterator over chunks. It also rejects unbalanced quotes, which the `csv` crate would accept
/// by merging the following rows into one field.
pub(super) struct CsvChunks<'a, R> {
    file: &'a TextFile,
    /// Every line, including the last, must end with a line feed.
    text: R,
    separator: u8,
    /// The text read beyond the previous chunk. `None` after the end of the file or an error.
    remainder: Option<CsvChunk>,
}

/// A quoted field that is not closed at a field boundary.
struct UnclosedQuote {
    start: usize,
    /// The offset after a closing quote inside a field, which reading more text cannot make valid.
    mid_field_end: Option<usize>,
}

impl<'a, R: Read> CsvChunks<'a, R> {
    pub fn new(file: &'a TextFile, text: R, separator: u8) -> Self {
        CsvChunks {
            file,
            text,
            separator,
            remainder: Some(CsvChunk { text: Vec::new(), first_line: 1 }),
        }
    }

    fn read_chunk(
        &mut self,
        CsvChunk { mut text, first_line: line }: CsvChunk,
    ) -> Result<Option<CsvChunk>, SourceError> {
        let line_after = |text: &[u8]| line + memchr_iter(b'\n', text).count() as u64;
        loop {
            let read_limit = CHUNK_BYTES.max(text.len()).min(MAX_RECORD_BYTES + 1 - text.len());
            text.reserve(read_limit);
            let read_count = self.text.by_ref().take(read_limit as u64).read_to_end(&mut text);
            let read_count =
                read_count.map_err(|error| self.file.make_line_error(line_after(&text), error))?;
            let (end, unclosed) = self.find_last_record_end(&text);
            if end > 0 {
                self.remainder =
                    Some(CsvChunk { text: text.split_off(end), first_line: line_after(&text) });
                return Ok(Some(CsvChunk { text, first_line: line }));
            }
            let message = match unclosed {
                Some(UnclosedQuote { mid_field_end: Some(_), .. }) => {
                    "a quotation that starts here ends within a field; write a quotation mark as two"
                }
                _ if text.len() > MAX_RECORD_BYTES => "a record is longer than the limit of 16 MB",
                _ if read_count > 0 => continue,
                Some(_) => "a quotation that starts here is never closed",
                None => return Ok(None),
            };
            let start = unclosed.as_ref().map_or(0, |quote| quote.start);
            let end = unclosed.map_or(0, |quote| quote.mid_field_end.unwrap_or(text.len()));
            let message = match memmem::find(&text[start..end], b"\\\"") {
                Some(_) => format!("{message}; {ESCAPE_HINT}"),
                None => message.into(),
            };
            return Err(self.file.make_line_error(line_after(&text[..start]), message));
        }
    }

    /// Returns the offset after the last complete record in `text`, and any unclosed quote after
    /// it.
    fn find_last_record_end(&self, text: &[u8]) -> (usize, Option<UnclosedQuote>) {
        let is_delimiter = |byte: u8| byte == self.separator || byte == b'\n';
        let mut quotes = memchr_iter(b'"', text);
        let mut end = 0;
        let mut unquoted_start = 0;
        loop {
            let start = quotes.find(|&index| index == 0 || is_delimiter(text[index - 1]));
            let unquoted_text = &text[unquoted_start..start.unwrap_or(text.len())];
            end = unquoted_text
                .iter()
                .rposition(|&byte| byte == b'\n')
                .map_or(end, |index| unquoted_start + index + 1);
            let Some(start) = start else { return (end, None) };
            unquoted_start = loop {
                match quotes.next().and_then(|index| Some((index + 1, *text.get(index + 1)?))) {
                    Some((_, b'"')) => _ = quotes.next(),
                    Some((after, next)) if is_delimiter(next) => break after,
                    other => {
                        return (
                            end,
                            Some(UnclosedQuote {
                                start,
                                mid_field_end: other.map(|(after, _)| after),
                            }),
                        );
                    }
                }
            };
        }
    }
}

impl<R: Read> Iterator for CsvChunks<'_, R> {
    type Item = Result<CsvChunk, SourceError>;

    fn next(&mut self) -> Option<Self::Item> {
        let remainder = self.remainder.take()?;
        self.read_chunk(remainder).transpose()
    }
}
