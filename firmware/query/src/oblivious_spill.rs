//! Writes a pipeline to a sort, so that the interleaving of page reads and writes depends only on
//! sizes.
//!
//! The sort writes pages whenever a run of slots is full. With one slot for each row, the host
//! would observe which input pages produced many rows. Invariant: the sort receives a fixed number
//! of slots for each page read, padded with blank slots.
//!
//! For a `Bounded` pipeline, blank slots replace the missing rows. In an `Unbounded` one, such as a
//! join, a page can yield any number of rows, so reading must stall undetectably. A first run
//! copies the pipeline's pages to a replay log, and an oblivious sort inserts a dummy page at each
//! stall. A second run reads the log, one page for every `slots_per_step` slots. The log always has
//! `2 * page_count` steps, so the number and positions of the stalls are hidden.

use crate::context::{ExecutionContext, Result};
use crate::memory::MemoryReservation;
use crate::pipeline::{OutputRate, Pipeline, PipelineStatistics};
use crate::sort::external::ObliviousSorter;
use crate::sort::layout::SortLayout;
use crate::sort::sorted::SlotCursor;
use alloc::boxed::Box;
use alloc::rc::Rc;
use alloc::vec;
use alloc::vec::Vec;
use core::ops::Range;
use strongroom_protocol::column::Batch;
use strongroom_protocol::link::PAGE_BYTES;
use strongroom_protocol::message::{DataError, Page};
use strongroom_protocol::size_class::round_row_count;

/// A page is split into this number of chunks in the replay log, each in a slot after its sequence
/// number. Narrow slots let the sort process more of them in memory.
const CHUNKS_PER_PAGE: usize = 18;
const CHUNK_BYTES: usize = PAGE_BYTES.div_ceil(CHUNKS_PER_PAGE);
const SEQUENCE_BYTES: usize = 5;

/// Encodes a range of a batch's rows into zeroed slots.
pub(crate) type RowEncoder<'a> = dyn FnMut(&Batch, Range<usize>, &mut [u8]) + 'a;

/// A pipeline, and the number of sort slots that it will fill.
pub(crate) struct SortInput {
    pipeline: Pipeline,
    pub slot_count: u64,
    /// `None` for a `Bounded` pipeline.
    schedule: Option<ReplaySchedule>,
}

/// The shape of a replay log. Both fields depend only on declared and rounded sizes.
#[derive(Clone, Copy)]
struct ReplaySchedule {
    /// The pages that one run of the pipeline reads.
    page_count: u64,
    slots_per_step: u64,
}

impl SortInput {
    pub fn new(
        context: &mut ExecutionContext,
        pipeline: Pipeline,
        slot_bytes: usize,
    ) -> Result<SortInput> {
        if let OutputRate::Bounded(slots) = pipeline.output_rate {
            return Ok(SortInput { pipeline, slot_count: slots, schedule: None });
        }
        // With `slots_per_step >= row_count / (page_count + 1)`, at most `page_count` dummy steps
        // are needed. So the access pattern depends only on `page_count` and the rounded row count.
        let PipelineStatistics { row_count, page_count } = pipeline.get_statistics(context)?;
        let row_count =
            if pipeline.output_rate == OutputRate::Padded { pipeline.max_rows } else { row_count };
        let slots_per_step = round_row_count(row_count, slot_bytes).div_ceil(page_count + 1);
        Ok(SortInput {
            pipeline,
            slot_count: slots_per_step * (2 * page_count + 1),
            schedule: Some(ReplaySchedule { page_count, slots_per_step }),
        })
    }

    /// Adds exactly `slot_count` slots to `sorter`. Returns it, and the number of those slots that
    /// hold rows.
    pub fn write_to_sorter(
        self,
        context: &mut ExecutionContext,
        sorter: ObliviousSorter,
        encode: &mut RowEncoder,
    ) -> Result<(ObliviousSorter, u64)> {
        let start = sorter.filled_slots;
        let end = sorter.filled_slots + self.slot_count;
        let mut replay_log = None;
        if let Some(schedule) = self.schedule
            && schedule.page_count > 0
        {
            replay_log = Some(self.record_replay_log(context, schedule)?);
        }
        let slot_target =
            replay_log.as_ref().map_or(start, |replay_log| start + replay_log.slots_per_step);
        context.scheduler = Some(Box::new(SpillScheduler::Writing {
            sorter,
            slot_target,
            end,
            is_bounded: self.schedule.is_none(),
            replay_log,
        }));
        let mut rows = 0;
        self.pipeline.run(context, &mut |context, batch| {
            context.with_scheduler(|context, scheduler| {
                scheduler
                    .write_rows(context, &batch, encode)
                    .map(|written_count| rows += written_count)
            })
        })?;
        let Some(SpillScheduler::Writing { mut sorter, mut slot_target, mut replay_log, .. }) =
            context.scheduler.take().map(|p| *p)
        else {
            unreachable!("the scheduler was set above");
        };
        if let Some(replay_log) = &mut replay_log {
            while slot_target < end {
                replay_log.advance(context, &mut sorter, &mut slot_target, &mut [0; PAGE_BYTES])?;
            }
            while replay_log.cursor.read_slots(context, usize::MAX)?.is_some() {}
        }
        sorter.pad_to(context, end)?;
        Ok((sorter, rows))
    }

    /// Runs the pipeline to copy its pages to a replay log, with a dummy page wherever it will
    /// stall.
    fn record_replay_log(
        &self,
        context: &mut ExecutionContext,
        ReplaySchedule { page_count, slots_per_step }: ReplaySchedule,
    ) -> Result<ReplayLog> {
        let (memory, _reservation) = context.memory.reserve_for_sort();
        let layout = SortLayout::new(SEQUENCE_BYTES + CHUNK_BYTES, SEQUENCE_BYTES, memory);
        let sorter =
            ObliviousSorter::new(context, layout, 2 * page_count * CHUNKS_PER_PAGE as u64)?;
        let real_step_bitmap = vec![0; (2 * page_count).div_ceil(8) as usize];
        let log_writer = ReplayLogWriter {
            sorter,
            real_step_bitmap,
            next_step: 0,
            rows_since_read: 0,
            slots_per_step,
            remaining_dummy_steps: page_count,
        };
        context.scheduler = Some(Box::new(SpillScheduler::Recording(log_writer)));
        self.pipeline.run(context, &mut |context, batch| {
            if let Some(SpillScheduler::Recording(log_writer)) = context.scheduler.as_deref_mut() {
                log_writer.rows_since_read += batch.rows as u64;
            }
            Ok(())
        })?;
        let Some(SpillScheduler::Recording(mut log_writer)) =
            context.scheduler.take().map(|scheduler| *scheduler)
        else {
            unreachable!("the scheduler was set above");
        };
        for step in 0..2 * page_count {
            if log_writer.real_step_bitmap[(step / 8) as usize] >> (step % 8) & 1 == 0 {
                log_writer.write_page(context, step, &[0; PAGE_BYTES])?;
            }
        }
        let cursor = SlotCursor::new(Rc::new(log_writer.sorter.finish(context, None)?));
        Ok(ReplayLog {
            cursor,
            real_step_bitmap: log_writer.real_step_bitmap,
            next_step: 0,
            slots_per_step,
            _reservation,
        })
    }
}

pub(crate) struct ReplayLogWriter {
    sorter: ObliviousSorter,
    /// A bit for each step of the log: set for a page of the pipeline, and clear for a dummy page.
    real_step_bitmap: Vec<u8>,
    next_step: u64,
    /// Rows emitted since the last page read.
    rows_since_read: u64,
    slots_per_step: u64,
    remaining_dummy_steps: u64,
}

impl ReplayLogWriter {
    fn write_page(&mut self, context: &mut ExecutionContext, step: u64, page: &Page) -> Result {
        self.sorter.push(context, CHUNKS_PER_PAGE, &mut |chunks, slots| {
            for (slot, index) in slots.chunks_exact_mut(SEQUENCE_BYTES + CHUNK_BYTES).zip(chunks) {
                let number = (step * CHUNKS_PER_PAGE as u64 + index as u64).to_be_bytes();
                let chunk = &page[index * CHUNK_BYTES..PAGE_BYTES.min((index + 1) * CHUNK_BYTES)];
                slot[..SEQUENCE_BYTES].copy_from_slice(&number[8 - SEQUENCE_BYTES..]);
                slot[SEQUENCE_BYTES..][..chunk.len()].copy_from_slice(chunk);
            }
        })
    }
}

pub(crate) struct ReplayLog {
    cursor: SlotCursor,
    real_step_bitmap: Vec<u8>,
    next_step: u64,
    slots_per_step: u64,
    _reservation: MemoryReservation,
}

impl ReplayLog {
    /// Whether the next step holds a dummy page.
    fn is_next_step_dummy(&self) -> bool {
        self.real_step_bitmap[(self.next_step / 8) as usize] >> (self.next_step % 8) & 1 == 0
    }

    /// Pads `sorter` to `slot_target`, advances that by one step, and reads the next step's page.
    /// Real and dummy steps make the same page accesses.
    fn advance(
        &mut self,
        context: &mut ExecutionContext,
        sorter: &mut ObliviousSorter,
        slot_target: &mut u64,
        page: &mut Page,
    ) -> Result {
        sorter.pad_to(context, *slot_target)?;
        *slot_target += self.slots_per_step;
        self.next_step += 1;
        for chunk in page.chunks_mut(CHUNK_BYTES) {
            let slots = self
                .cursor
                .read_slots(context, 1)?
                .expect("the replay log has a page for every step");
            let start = slots.order[0].row as usize + SEQUENCE_BYTES;
            chunk.copy_from_slice(&slots.bytes[start..][..chunk.len()]);
        }
        Ok(())
    }
}

pub(crate) enum SpillScheduler {
    Recording(ReplayLogWriter),
    /// The second run, or the only run of a `Bounded` pipeline.
    Writing {
        sorter: ObliviousSorter,
        /// The slot count that `sorter` must reach before the next page read.
        slot_target: u64,
        /// The slot count that `sorter` must reach when the pipeline ends.
        end: u64,
        is_bounded: bool,
        replay_log: Option<ReplayLog>,
    },
}

impl SpillScheduler {
    pub fn uses_replay_log(&self) -> bool {
        self.is_replaying() || matches!(self, SpillScheduler::Recording(_))
    }

    pub fn is_replaying(&self) -> bool {
        matches!(self, SpillScheduler::Writing { replay_log: Some(_), .. })
    }

    pub fn advance_slots(&mut self, context: &mut ExecutionContext, slots: u64) -> Result {
        let SpillScheduler::Writing { sorter, slot_target, is_bounded: true, .. } = self else {
            return Ok(());
        };
        *slot_target += slots;
        sorter.pad_to(context, *slot_target)
    }

    /// Reads the pipeline's next page: from its source while recording, and from the log while
    /// replaying.
    pub fn read_page(&mut self, context: &mut ExecutionContext, page: &mut Page) -> Result {
        match self {
            SpillScheduler::Recording(log_writer) => {
                let dummy_steps =
                    log_writer.rows_since_read.saturating_sub(1) / log_writer.slots_per_step;
                let dummy_steps = dummy_steps.min(log_writer.remaining_dummy_steps);
                let step = log_writer.next_step + dummy_steps;
                log_writer.next_step = step + 1;
                log_writer.rows_since_read = 0;
                log_writer.remaining_dummy_steps -= dummy_steps;
                log_writer.real_step_bitmap[(step / 8) as usize] |= 1 << (step % 8);
                page.copy_from_slice(context.pages.read_page()?);
                log_writer.write_page(context, step, page)
            }
            SpillScheduler::Writing {
                sorter, slot_target, replay_log: Some(replay_log), ..
            } => {
                while replay_log.is_next_step_dummy() {
                    replay_log.advance(context, sorter, slot_target, page)?;
                }
                replay_log.advance(context, sorter, slot_target, page)
            }
            SpillScheduler::Writing { .. } => unreachable!("`read_page` requires a replay log"),
        }
    }

    /// Adds the rows of `batch` to the sort, consuming dummy steps as needed. Returns the number
    /// added. If the schedule has too few slots, the input changed between runs, which is a data
    /// error.
    fn write_rows(
        &mut self,
        context: &mut ExecutionContext,
        batch: &Batch,
        encode: &mut RowEncoder,
    ) -> Result<u64> {
        let SpillScheduler::Writing { sorter, slot_target, end, replay_log, .. } = self else {
            return Ok(0);
        };
        let mut written_count = 0;
        loop {
            let free_slots =
                if replay_log.is_some() { *slot_target } else { *end } - sorter.filled_slots;
            let count = ((batch.rows - written_count) as u64).min(free_slots) as usize;
            sorter.push(context, count, &mut |range, to| {
                encode(batch, written_count + range.start..written_count + range.end, to)
            })?;
            written_count += count;
            match replay_log {
                _ if written_count == batch.rows => return Ok(written_count as u64),
                Some(replay_log) if *slot_target < *end && replay_log.is_next_step_dummy() => {
                    replay_log.advance(context, sorter, slot_target, &mut [0; PAGE_BYTES])?;
                }
                _ => {
                    context.data_error.get_or_insert(DataError::InputChanged);
                    return Ok(written_count as u64);
                }
            }
        }
    }
}
