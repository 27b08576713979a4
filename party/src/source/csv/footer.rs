//! Removes or refuses the footer of a CSV file. It buffers the last chunks until the end of the file,
//! so the parser threads see only data rows.

use super::chunks::CsvChunk;
use super::dialect::{ChunkReader, is_blank};
use super::records::FieldCounts;
use super::summary::{self, TrailingRow};
use crate::source::SourceError;
use crate::source::text_file::{MAX_RECORD_BYTES, TextFile};
use csv::ByteRecord;
use std::collections::VecDeque;

/// Above this size, only the chunks that the settings may remove stay in the buffer.
const MAX_BUFFERED_BYTES: usize = 2 * MAX_RECORD_BYTES;

/// The `skip_footer` and `total_row` settings.
#[derive(Clone, Copy)]
pub(super) struct FooterSettings {
    pub skip_footer: Option<usize>,
    pub total_row: Option<bool>,
}

struct BufferedChunk {
    chunk: CsvChunk,
    /// A lower bound on its number of non-blank records.
    row_count: usize,
}

/// A position in the buffered chunks.
#[derive(Clone, Copy, Default)]
struct ChunkOffset {
    chunk_index: usize,
    offset: usize,
}

/// An iterator over the chunks after the header, without the footer.
pub(super) struct FooterFilter<'a, I> {
    file: &'a TextFile,
    /// `None` after the last chunk or an error.
    chunks: Option<I>,
    separator: u8,
    field_counts: FieldCounts,
    settings: FooterSettings,
    buffer: VecDeque<BufferedChunk>,
    has_yielded_rows: bool,
    /// Yielded after the buffered chunks, so that an error on an earlier line is reported first.
    error: Option<SourceError>,
}

impl<'a, I> FooterFilter<'a, I> {
    pub fn new(
        file: &'a TextFile,
        chunks: I,
        separator: u8,
        field_counts: FieldCounts,
        settings: FooterSettings,
    ) -> Self {
        FooterFilter {
            file,
            chunks: Some(chunks),
            separator,
            field_counts,
            settings,
            buffer: VecDeque::new(),
            has_yielded_rows: false,
            error: None,
        }
    }

    /// The number of rows that `skip_footer` and `total_row` together can remove.
    fn get_max_removed_rows(&self) -> usize {
        self.settings.skip_footer.unwrap_or(0) + 1
    }

    /// The number of trailing rows that `remove_footer` examines.
    fn get_window_rows(&self) -> usize {
        self.get_max_removed_rows() + summary::WINDOW_ROWS
    }

    fn is_buffer_full(&self) -> bool {
        self.buffer.iter().map(|buffered| buffered.chunk.text.len()).sum::<usize>()
            > MAX_BUFFERED_BYTES
    }

    fn can_yield_first_chunk(&self) -> bool {
        let later_row_count: usize =
            self.buffer.iter().skip(1).map(|buffered| buffered.row_count).sum();
        later_row_count >= self.get_window_rows()
            || (later_row_count > self.get_max_removed_rows() && self.is_buffer_full())
    }

    /// Counts the non-blank records of `chunk`, up to the window's size.
    fn count_rows(&self, chunk: &CsvChunk) -> usize {
        let mut reader = ChunkReader::new(chunk, self.separator);
        let mut record = ByteRecord::new();
        let mut row_count = 0;
        while row_count < self.get_window_rows() && reader.read_record(&mut record).is_some() {
            row_count += usize::from(!is_blank(&record));
        }
        row_count
    }

    /// Returns the buffer's last non-blank records, and the end of each.
    fn read_trailing_rows(&self) -> (Vec<TrailingRow>, Vec<ChunkOffset>) {
        let mut rows = VecDeque::<(TrailingRow, ChunkOffset)>::new();
        let mut record = ByteRecord::new();
        let mut previous_end_line = u64::MAX;
        for (chunk_index, buffered) in self.buffer.iter().enumerate() {
            let mut reader = ChunkReader::new(&buffered.chunk, self.separator);
            while let Some(line) = reader.read_record(&mut record) {
                if is_blank(&record) {
                    continue;
                }
                let evicted =
                    if rows.len() == self.get_window_rows() { rows.pop_front() } else { None };
                let reused = evicted.map_or_else(ByteRecord::new, |(row, _)| row.record);
                let row = TrailingRow {
                    record: std::mem::replace(&mut record, reused),
                    line,
                    follows_blank_line: line > previous_end_line,
                };
                rows.push_back((row, ChunkOffset { chunk_index, offset: reader.get_offset() }));
                previous_end_line = reader.get_next_line();
            }
        }
        rows.into_iter().unzip()
    }

    /// Truncates the buffer after the last data row. Fails if the file has a footer that the
    /// settings do not account for.
    fn remove_footer(&mut self) -> Result<(), SourceError> {
        let (rows, ends) = self.read_trailing_rows();
        let FooterSettings { skip_footer, total_row } = self.settings;
        let skipped_count = skip_footer.unwrap_or(0);
        let mut kept_count = rows.len().checked_sub(skipped_count).ok_or_else(|| {
            self.file.make_file_error(format!(
                "`skip_footer` is {skipped_count}, and it has only {} rows",
                rows.len()
            ))
        })?;
        let is_whole_file = !self.has_yielded_rows && rows.len() < self.get_window_rows();
        let min_field_count = self.field_counts.min;
        let detect_footer = |row_count: usize| {
            summary::find_footer_start(&rows[..row_count], is_whole_file, min_field_count)
        };
        // A count of lines, which includes the blank one before the footer, would remove data.
        if skipped_count > 0
            && total_row != Some(false)
            && let Some(start) = detect_footer(rows.len())
            && start > kept_count
            && rows[start].follows_blank_line
            && !rows[kept_count].follows_blank_line
        {
            return Err(self.file.make_line_error(
                rows[kept_count].line,
                format!(
                    "`skip_footer = {skipped_count}` would leave out this row, which looks like data; \
                     blank lines do not count, so the footer has {} rows",
                    rows.len() - start
                ),
            ));
        }
        if total_row == Some(true)
            && rows[..kept_count].last().is_some_and(TrailingRow::is_labelled_total)
        {
            kept_count -= 1;
        }
        let is_declared_data = skip_footer == Some(0) || total_row == Some(false);
        let footer_start = if is_declared_data { None } else { detect_footer(kept_count) };
        let data_row_count = footer_start.unwrap_or(kept_count);
        if data_row_count < rows.len() {
            let end = ends[..data_row_count].last().copied().unwrap_or_default();
            self.buffer.truncate(end.chunk_index + 1);
            self.buffer[end.chunk_index].chunk.text.truncate(end.offset);
        }
        match footer_start {
            Some(start) => Err(self.make_footer_error(&rows[start..])),
            None => Ok(()),
        }
    }

    fn make_footer_error(&self, footer: &[TrailingRow]) -> SourceError {
        let row_count = footer.len();
        let setting = format!("`skip_footer = {row_count}` in the sources file");
        let message = match footer {
            [first, ..] if first.record.len() < self.field_counts.min => format!(
                "{}; if the file is complete and a footer starts here, set {setting}",
                self.field_counts.describe_mismatch(&first.record)
            ),
            [only] if only.is_labelled_total() => format!(
                "the last row may be a total; set `total_row = true` or {setting} to leave it out, or `total_row = false` to keep it"
            ),
            [_] => format!(
                "the last row may be a total or a footer; set {setting} to leave it out, or `total_row = false` to keep it"
            ),
            _ => format!(
                "the last {row_count} rows may be totals or a footer; set {setting} to leave them out, or `total_row = false` to keep them"
            ),
        };
        self.file.make_line_error(footer[0].line, message)
    }
}

impl<I: Iterator<Item = Result<CsvChunk, SourceError>>> Iterator for FooterFilter<'_, I> {
    type Item = Result<CsvChunk, SourceError>;

    fn next(&mut self) -> Option<Self::Item> {
        while !self.can_yield_first_chunk()
            && let Some(chunks) = &mut self.chunks
        {
            self.error = match chunks.next() {
                Some(Ok(chunk)) => {
                    let row_count = self.count_rows(&chunk);
                    // Blank records may pass the buffered ones, which bounds memory use.
                    if row_count == 0 && self.is_buffer_full() {
                        return Some(Ok(chunk));
                    }
                    self.buffer.push_back(BufferedChunk { chunk, row_count });
                    continue;
                }
                Some(Err(error)) => Some(error),
                None => self.remove_footer().err(),
            };
            self.chunks = None;
        }
        let Some(BufferedChunk { chunk, row_count }) = self.buffer.pop_front() else {
            return self.error.take().map(Err);
        };
        self.has_yielded_rows |= row_count > 0;
        Some(Ok(chunk))
    }
}
