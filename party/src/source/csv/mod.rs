//! Reads a table from a CSV file.

mod chunks;
mod dialect;
mod footer;
mod header;
mod header_evidence;
mod records;
mod summary;

use super::text_file::TextFile;
use super::{
    BatchCallback, ColumnDescription, InferredFormat, Scan, Settings, Sink, Source,
    SourceBatchBuilder, SourceError,
};
use chunks::{CsvChunk, CsvChunks};
use csv::ByteRecord;
use dialect::ChunkReader;
use footer::{FooterFilter, FooterSettings};
use header::{CsvHeader, HEADER_BYTES, HeaderSettings, MAY_BE_DATA_MESSAGE};
use pariter::IteratorExt;
use records::RecordParser;
use std::io::{Cursor, Read};
use std::thread;

/// The maximum number of rows, within the first chunk, from which column formats are inferred.
const SAMPLE_ROWS: usize = 2000;

/// One thread reads the file for all parser threads, and cannot saturate more than this many.
const MAX_PARSER_THREADS: usize = 8;

/// The chunks in flight for each parser thread, which bounds memory use.
const CHUNKS_PER_THREAD: usize = 3;

type ChunkResult = Result<CsvChunk, SourceError>;

pub(super) struct CsvFile {
    text: TextFile,
    header_settings: HeaderSettings,
    footer_settings: FooterSettings,
}

impl Source for CsvFile {
    fn names(&self) -> Result<Vec<String>, SourceError> {
        Ok(self.read_header(&[])?.0.names)
    }

    fn describe_columns(&self) -> Result<Vec<ColumnDescription>, SourceError> {
        let (header, _) = self.read_header(&[])?;
        if header.may_be_data {
            return Err(self.text.make_file_error(format!("the header {MAY_BE_DATA_MESSAGE}")));
        }
        let is_positional = !self.has_header();
        let describe = |name| ColumnDescription { is_positional, ..ColumnDescription::new(name) };
        Ok(header.names.into_iter().map(describe).collect())
    }

    fn scan(&self, scan: &Scan, sink: &mut dyn Sink) -> Result<(), SourceError> {
        let (mut parser, mut chunks) = self.start_scan(scan, sink)?;
        chunks.try_for_each(|chunk| parser.parse_chunk(&chunk?, sink))
    }

    fn gather(
        &self,
        scan: &Scan,
        mut empty: SourceBatchBuilder,
        on_batch: &mut BatchCallback,
    ) -> Result<(), SourceError> {
        let (mut parser, chunks) = self.start_scan(scan, &mut empty)?;
        let mut chunks = chunks.peekable();
        // Parse sequentially up to the first data row: later rows are validated against its field
        // count.
        while parser.first_row_field_count.is_none()
            && let Some(chunk) = chunks.next()
        {
            let mut first = empty.clone();
            parser.parse_chunk(&chunk?, &mut first)?;
            on_batch(first)?;
        }
        // A file of one chunk starts no threads.
        if chunks.peek().is_none() {
            return Ok(());
        }
        let parse_chunk = |chunk: ChunkResult| -> Result<_, SourceError> {
            let mut builder = empty.clone();
            parser.clone().parse_chunk(&chunk?, &mut builder)?;
            Ok(builder)
        };
        let thread_count =
            thread::available_parallelism().map_or(1, usize::from).min(MAX_PARSER_THREADS);
        thread::scope(|scope| {
            let mut builders = chunks.parallel_map_scoped_custom(
                scope,
                |options| {
                    options.threads(thread_count).buffer_size(thread_count * CHUNKS_PER_THREAD)
                },
                parse_chunk,
            );
            builders.try_for_each(|builder| on_batch(builder?))
        })
    }
}

impl CsvFile {
    pub fn new(text: TextFile, settings: &Settings) -> CsvFile {
        let header_settings = HeaderSettings {
            separator: settings.separator.map(|separator| separator as u8),
            escape: settings.escape.filter(|&escape| escape != '"').map(|escape| escape as u8),
            has_header: settings.header,
        };
        let footer_settings =
            FooterSettings { skip_footer: settings.skip_footer, total_row: settings.total_row };
        CsvFile { text, header_settings, footer_settings }
    }

    fn has_header(&self) -> bool {
        self.header_settings.has_header != Some(false)
    }

    /// Returns a parser and the chunks between the header and the footer. Passes each projected
    /// column's inferred format to `sink`.
    fn start_scan<'a>(
        &'a self,
        scan: &Scan,
        sink: &mut dyn Sink,
    ) -> Result<(RecordParser<'a>, impl Iterator<Item = ChunkResult> + use<'a>), SourceError> {
        let (header, text) = self.read_header(&scan.names())?;
        let CsvHeader { dialect, field_counts, .. } = header;
        let separator = dialect.separator;
        let mut chunks = CsvChunks::new(&self.text, dialect.normalise(text), separator);
        let (last_skipped, remainder) =
            skip_records(&mut chunks, header.skipped_record_count, separator)?;
        let chunks = remainder.map(Ok).into_iter().chain(chunks);
        let mut chunks =
            FooterFilter::new(&self.text, chunks, separator, field_counts, self.footer_settings)
                .peekable();

        let projection: Vec<_> =
            scan.wanted().into_iter().map(|index| (index, header.field_indices[index])).collect();
        if let Some(Ok(first_chunk)) = chunks.peek() {
            let sample = read_sample_rows(first_chunk, separator);
            for &(index, field_index) in &projection {
                let cells = sample.iter().filter_map(|row| row.get(field_index));
                sink.expect(index, InferredFormat::infer(cells, separator));
            }
        }
        let fields = || scan.columns.iter().map(|column| column.field);
        let parser = RecordParser {
            file: &self.text,
            separator,
            field_counts,
            projection,
            keeps_empty_rows: fields().all(|field| field.nullable || field.ty.is_text()),
            keeps_blank_lines: field_counts.max == 1 && fields().all(|field| field.nullable),
            header: if self.has_header() { last_skipped } else { ByteRecord::new() },
            first_row_field_count: None,
        };
        Ok((parser, chunks))
    }

    /// Returns the header that contains `names`, and a reader of the whole text.
    fn read_header(&self, names: &[&str]) -> Result<(CsvHeader, impl Read + use<>), SourceError> {
        let mut rest = self.text.open()?;
        let mut start = Vec::new();
        let read = rest.by_ref().take(HEADER_BYTES as u64).read_to_end(&mut start);
        read.map_err(|error| self.text.make_read_error(error))?;
        let header = header::find_header(&start, self.header_settings, names);
        let header = header.map_err(|message| self.text.make_file_error(message))?;
        Ok((header, Cursor::new(start).chain(rest)))
    }
}

/// Consumes `record_count` records. Returns the last of them, and the rest of its chunk.
fn skip_records(
    chunks: &mut impl Iterator<Item = ChunkResult>,
    mut record_count: usize,
    separator: u8,
) -> Result<(ByteRecord, Option<CsvChunk>), SourceError> {
    let mut record = ByteRecord::new();
    for chunk in chunks {
        let chunk = chunk?;
        let mut reader = ChunkReader::new(&chunk, separator);
        while record_count > 0 && reader.read_record(&mut record).is_some() {
            record_count -= 1;
        }
        if record_count == 0 {
            let text = chunk.text[reader.get_offset()..].into();
            return Ok((record, Some(CsvChunk { text, first_line: reader.get_next_line() })));
        }
    }
    Ok((record, None))
}

fn read_sample_rows(chunk: &CsvChunk, separator: u8) -> Vec<ByteRecord> {
    let records = dialect::make_reader(&chunk.text[..], separator).into_byte_records();
    records.map_while(Result::ok).take(SAMPLE_ROWS).collect()
}
