//! Validates the records of a chunk against the header, and passes their fields to a sink.

use super::chunks::{CsvChunk, ESCAPE_HINT};
use super::dialect::{ChunkReader, is_blank};
use crate::source::text_file::TextFile;
use crate::source::{Cell, Sink, SourceError};
use csv::ByteRecord;

/// The number of fields that a row may have.
#[derive(Clone, Copy)]
pub(super) struct FieldCounts {
    /// Up to the last column that is named or selected.
    pub min: usize,
    /// Including the header's trailing empty fields. Any further fields must be empty.
    pub max: usize,
    /// What these counts come from, for error messages: "the header" or "the first row".
    pub origin: &'static str,
}

impl FieldCounts {
    pub fn describe_mismatch(&self, record: &ByteRecord) -> String {
        format!("it has {} fields, and {} has {}", record.len(), self.origin, self.min)
    }
}

#[derive(Clone)]
pub(super) struct RecordParser<'a> {
    pub file: &'a TextFile,
    pub separator: u8,
    pub field_counts: FieldCounts,
    /// For each projected column, its index in the scan and its field index in a record.
    pub projection: Vec<(usize, usize)>,
    /// Whether a record of only empty fields is a row.
    pub keeps_empty_rows: bool,
    /// Whether a blank line is a row, as it is in a file with one nullable column.
    pub keeps_blank_lines: bool,
    /// Empty if the file has no header.
    pub header: ByteRecord,
    /// The first row's number of fields.
    pub first_row_field_count: Option<usize>,
}

impl RecordParser<'_> {
    pub fn parse_chunk(
        &mut self,
        chunk: &CsvChunk,
        sink: &mut (impl Sink + ?Sized),
    ) -> Result<(), SourceError> {
        let FieldCounts { min, max, .. } = self.field_counts;
        let mut reader = ChunkReader::new(chunk, self.separator);
        let mut record = ByteRecord::new();
        loop {
            let previous_line = reader.get_next_line();
            let line = reader.read_record(&mut record);
            if self.keeps_blank_lines {
                (previous_line..line.unwrap_or(reader.get_next_line()))
                    .try_for_each(|line| self.emit_row(&vec![""].into(), line, sink))?;
            }
            let Some(line) = line else { return Ok(()) };
            // Concatenated files repeat their header.
            if record.as_slice().first() == self.header.as_slice().first()
                && record.len() > 1
                && record == self.header
            {
                continue;
            }
            if (self.keeps_empty_rows && (min..=max).contains(&record.len())) || !is_blank(&record)
            {
                self.emit_row(&record, line, sink)?;
            }
        }
    }

    #[inline]
    fn emit_row(
        &mut self,
        record: &ByteRecord,
        line: u64,
        sink: &mut (impl Sink + ?Sized),
    ) -> Result<(), SourceError> {
        let FieldCounts { min, max, .. } = self.field_counts;
        if record.len() < min
            || (record.len() > max && record.iter().skip(max).any(|cell| !cell.is_empty()))
        {
            return Err(self.make_width_error(
                record,
                line,
                self.field_counts.describe_mismatch(record),
            ));
        }
        // Trailing empty fields are allowed if all rows have them. Otherwise an unquoted separator
        // has shifted the fields.
        let width = *self.first_row_field_count.get_or_insert(record.len());
        if record.len() != width {
            let message = format!(
                "it has {} fields, and the first row has {width}; quote any value that holds the separator",
                record.len()
            );
            return Err(self.make_width_error(record, line, message));
        }
        for &(index, field_index) in &self.projection {
            let cell = Cell::Written(&record[field_index]);
            sink.cell(index, cell).map_err(|message| self.file.make_line_error(line, message))?;
        }
        sink.end_row()
    }

    #[cold]
    fn make_width_error(&self, record: &ByteRecord, line: u64, mut message: String) -> SourceError {
        if record.iter().any(|cell| cell.ends_with(b"\\")) {
            message += &format!(
                ". A field ends in a backslash: {ESCAPE_HINT}; a separator must be quoted, and cannot be escaped"
            );
        }
        self.file.make_line_error(line, message)
    }
}
