//! Collects a source's cells into typed columns.

use super::{Cell, CellReader, InferredFormat, Sink, SourceError};
use strongroom_protocol::column::{Batch, Column};

const BATCH_ROWS: usize = 4096;

/// Receives a table's rows, one batch at a time.
pub type BatchCallback<'a> = dyn FnMut(SourceBatchBuilder) -> Result<(), SourceError> + 'a;

/// A batch of rows under construction. Columns that are not projected stay empty.
#[derive(Clone)]
pub struct SourceBatchBuilder<'a> {
    columns: Vec<(CellReader<'a>, Column)>,
    row_count: usize,
}

impl<'a> SourceBatchBuilder<'a> {
    pub(super) fn new(readers: Vec<CellReader<'a>>) -> SourceBatchBuilder<'a> {
        let columns = readers.into_iter().map(|reader| (reader, Column::empty(reader.ty())));
        SourceBatchBuilder { columns: columns.collect(), row_count: 0 }
    }

    pub(super) fn into_batch(self) -> Batch {
        Batch::new(self.row_count, self.columns.into_iter().map(|(_, column)| column))
    }

    /// Runs `scan`, and calls `on_batch` after every `BATCH_ROWS` rows and once at the end.
    pub(super) fn scan_in_batches(
        self,
        on_batch: &mut BatchCallback,
        scan: impl FnOnce(&mut dyn Sink) -> Result<(), SourceError>,
    ) -> Result<(), SourceError> {
        let mut sink = BatchingSink { builder: self, on_batch };
        scan(&mut sink)?;
        (sink.on_batch)(sink.builder)
    }
}

impl Sink for SourceBatchBuilder<'_> {
    #[inline]
    fn cell(&mut self, column: usize, cell: Cell) -> Result<(), String> {
        let (reader, column) = &mut self.columns[column];
        reader.read(cell, column)
    }

    fn expect(&mut self, column: usize, inferred_format: InferredFormat) {
        self.columns[column].0.set_inferred_format(inferred_format);
    }

    #[inline]
    fn end_row(&mut self) -> Result<(), SourceError> {
        self.row_count += 1;
        Ok(())
    }
}

struct BatchingSink<'a, 'b> {
    builder: SourceBatchBuilder<'a>,
    on_batch: &'a mut BatchCallback<'b>,
}

impl Sink for BatchingSink<'_, '_> {
    fn cell(&mut self, column: usize, cell: Cell) -> Result<(), String> {
        self.builder.cell(column, cell)
    }

    fn expect(&mut self, column: usize, inferred_format: InferredFormat) {
        self.builder.expect(column, inferred_format);
    }

    fn end_row(&mut self) -> Result<(), SourceError> {
        self.builder.end_row()?;
        if self.builder.row_count < BATCH_ROWS {
            return Ok(());
        }
        let next = SourceBatchBuilder::new(
            self.builder.columns.iter().map(|(reader, _)| *reader).collect(),
        );
        (self.on_batch)(std::mem::replace(&mut self.builder, next))
    }
}
