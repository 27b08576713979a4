//! Writes an output's rows to the host's storage as blocks, padded to a size class.

use crate::context::{ExecutionContext, Result, Spill};
use crate::pipeline::Pipeline;
use crate::sort::{SortedRows, SpilledRows};
use strongroom_protocol::block::{BlockLayout, BlockWriter, TextCapacity};
use strongroom_protocol::link::{JobError, PAGE_BYTES};
use strongroom_protocol::logical_plan::SortKey;
use strongroom_protocol::message::OutputSize;
use strongroom_protocol::plan::Output;
use strongroom_protocol::size_class::{MAX_PAGES, round_to_size_class};

struct OutputWriter<'a> {
    spill: &'a Spill,
    pages_written: u64,
}

impl OutputWriter<'_> {
    fn write_block(&mut self, context: &mut ExecutionContext, block: &[u8]) -> Result {
        context.write_pages(self.spill, self.pages_written, block)?;
        self.pages_written += (block.len() / PAGE_BYTES) as u64;
        Ok(())
    }

    fn pad_to(&mut self, context: &mut ExecutionContext, page_count: u64) -> Result {
        (self.pages_written..page_count)
            .try_for_each(|_| self.write_block(context, &[0; PAGE_BYTES]))
    }
}

/// Sorts `rows` by value, so that their order reveals nothing about the inputs' order, and stores
/// them. With `max_rows`, they are padded to that row count.
pub(crate) fn store_output(
    context: &mut ExecutionContext,
    rows: Pipeline,
    output: &Output,
    max_rows: Option<u64>,
) -> Result<(Spill, OutputSize)> {
    let mut rows = rows.append_columns(&output.sort_columns);
    if let Some(max_rows) = max_rows {
        rows = rows.pad_to(max_rows);
    }
    let rows = SortedRows::new(
        context,
        rows,
        &SortKey::make_total_order(&output.order, output.query.columns.iter().copied()),
    )?;
    let spill = context.create_spill()?;
    context.pages.retain_spill(spill.id)?;
    let mut writer = OutputWriter { spill: &spill, pages_written: 0 };
    let is_spilled = matches!(rows, SortedRows::Spilled(_));
    let text_capacity =
        if is_spilled { TextCapacity::Full } else { TextCapacity::for_size(max_rows) };
    let layout = BlockLayout::new(&output.get_released_attributes(), text_capacity);
    let min_pages = layout.count_pages(max_rows.unwrap_or(0));
    if let SortedRows::Spilled(rows) = &rows {
        let page_count = round_to_size_class(layout.count_pages(rows.row_count).max(min_pages));
        write_in_lockstep(context, rows, layout, page_count, &mut writer)?;
    } else {
        let mut block_writer = BlockWriter::new(layout);
        let pipeline = rows.into_pipeline(0..u64::MAX);
        pipeline.run(context, &mut |context, batch| {
            block_writer.push(&batch, &mut |block| writer.write_block(context, block))
        })?;
        if !block_writer.is_empty() {
            writer.write_block(context, block_writer.flush())?;
        }
    }
    let page_count = round_to_size_class(writer.pages_written.max(min_pages));
    writer.pad_to(context, page_count)?;
    let page_count = u32::try_from(page_count).ok().filter(|&page_count| page_count <= MAX_PAGES);
    Ok((spill, OutputSize { pages: page_count.ok_or(JobError::Limit)?, text_capacity }))
}

/// Writes `page_count` pages. Invariant: one block is written for every `block_rows` slots read,
/// whether or not they hold rows, so the interleaving of reads and writes does not reveal where the
/// rows end.
fn write_in_lockstep(
    context: &mut ExecutionContext,
    rows: &SpilledRows,
    layout: BlockLayout,
    page_count: u64,
    writer: &mut OutputWriter,
) -> Result {
    let block_rows = layout.rows_per_block as u64;
    let block_pages = layout.pages_per_block as u64;
    let mut block_writer = BlockWriter::new(layout);
    let mut slots_read = 0;
    rows.read(context, 0..u64::MAX, &mut |context, batch, slot_count| {
        block_writer.push(&batch, &mut |block| writer.write_block(context, block))?;
        slots_read += slot_count;
        while writer.pages_written + block_pages
            <= page_count.min(slots_read / block_rows * block_pages)
        {
            writer.write_block(context, block_writer.flush())?;
        }
        Ok(())
    })?;
    if !block_writer.is_empty() {
        writer.write_block(context, block_writer.flush())?;
    }
    writer.pad_to(context, page_count)
}
