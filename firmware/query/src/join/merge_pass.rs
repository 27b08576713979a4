//! Reads a merge join's sorted slots, and pairs up the rows of each key.

use super::band::{self, BandBound, BandIndex};
use super::index::Span;
use super::output_builder::{BuildSide, JoinOutputBuilder};
use crate::context::{ExecutionContext, Result};
use crate::memory::MemoryReservation;
use crate::pipeline::Sink;
use crate::row;
use crate::sort::slot::{BLANK, RowFormat};
use crate::sort::sorted::{SlotBatch, SlotCursor, SortedSlots};
use alloc::rc::Rc;
use alloc::vec::Vec;
use strongroom_protocol::column::Batch;

/// A slot's tag is its join side in the low bit, ORed with `BUILD`, `PROBE` or `NULL_KEY`.
pub(super) const BUILD: u8 = 0;
pub(super) const PROBE: u8 = 2;
/// A row with a NULL key, which matches nothing.
pub(super) const NULL_KEY: u8 = 4;

pub(super) struct MergeJoin {
    pub(super) sorted: Rc<SortedSlots>,
    pub(super) formats: [RowFormat; 2],
    pub(super) band_bounds: [Vec<BandBound>; 2],
    pub(super) output_builder: JoinOutputBuilder,
    /// The maximum number of build rows of one key that a pass buffers.
    pub(super) capacity: usize,
    pub(super) is_existence_test: bool,
    pub(super) _reservation: MemoryReservation,
}

impl MergeJoin {
    pub(super) fn run(&self, context: &mut ExecutionContext, sink: &mut Sink) -> Result {
        let mut pass_index = 0;
        let mut max_build_row_count = 1;
        let mut carried_flags = Vec::new();
        while pass_index * (self.capacity as u64) < max_build_row_count {
            max_build_row_count =
                MergePass::new(self, pass_index, &mut carried_flags).run(context, sink)?;
            pass_index += 1;
        }
        Ok(())
    }
}

/// The state for the keys that have one particular build side.
struct BuildPartition {
    build_rows: Batch,
    match_flags: Vec<bool>,
    /// Offsets of the slots to append to `build_rows`.
    new_build_slots: Vec<u32>,
    /// Offsets of the probe slots. `spans` has the build rows of each one's key.
    probe_slots: Vec<u32>,
    spans: Vec<Span>,
    /// For each probe row whose key takes several passes: its index, and whether this pass is its
    /// last.
    multi_pass_rows: Vec<(usize, bool)>,
    /// The order and band index of `build_rows`. Reset when those change.
    band_index: Option<(Vec<u32>, BandIndex)>,
    long_spans: Vec<Span>,
}

/// One scan of the sorted slots. Of each key's build rows, it buffers `capacity` rows, starting at
/// `pass_index * capacity`.
struct MergePass<'a> {
    merge: &'a MergeJoin,
    pass_index: u64,
    /// Indexed by build side.
    partitions: [BuildPartition; 2],
    key: Vec<u8>,
    /// The current key's build side. `build_row_count` counts its rows there, and `span` covers the
    /// buffered ones.
    build_side: usize,
    build_row_count: u64,
    span: Span,
    max_build_row_count: u64,
    /// A bitmap of the match flags that earlier passes set for multi-pass probe rows.
    carried_flags: &'a mut Vec<u8>,
    next_flag_index: usize,
}

impl<'a> MergePass<'a> {
    fn new(merge: &'a MergeJoin, pass_index: u64, carried_flags: &'a mut Vec<u8>) -> MergePass<'a> {
        let partitions = merge.formats.each_ref().map(|format| BuildPartition {
            build_rows: Batch::empty(format.attrs.iter().map(|attr| attr.ty)),
            match_flags: Vec::new(),
            new_build_slots: Vec::new(),
            probe_slots: Vec::new(),
            spans: Vec::new(),
            multi_pass_rows: Vec::new(),
            band_index: None,
            long_spans: Vec::new(),
        });
        let key = alloc::vec![0; merge.formats[0].tag_offset];
        MergePass {
            merge,
            pass_index,
            partitions,
            key,
            build_side: 0,
            build_row_count: 0,
            span: 0..0,
            max_build_row_count: 0,
            carried_flags,
            next_flag_index: 0,
        }
    }

    /// Returns the maximum build row count of the keys that are probed or whose matches are
    /// tracked.
    fn run(mut self, context: &mut ExecutionContext, sink: &mut Sink) -> Result<u64> {
        let mut cursor = SlotCursor::new(self.merge.sorted.clone());
        let batch_rows =
            self.merge.formats.iter().map(|f| row::get_batch_rows(&f.attrs)).min().unwrap_or(1);
        while let Some(slots) = cursor.read_slots(context, batch_rows)? {
            self.route_slots(&slots);
            (0..2).try_for_each(|side| self.join_partition(context, side, slots.bytes, sink))?;
        }
        self.end_key();
        (0..2).try_for_each(|side| self.join_partition(context, side, &[], sink))?;
        Ok(self.max_build_row_count)
    }

    fn end_key(&mut self) {
        if self.span.len() > band::MAX_LINEAR_SPAN {
            self.partitions[self.build_side].long_spans.push(self.span.clone());
        }
        if self.build_row_count > self.max_build_row_count
            && self.merge.output_builder.tracks_matches(self.build_side)
        {
            self.max_build_row_count = self.build_row_count;
        }
        self.build_row_count = 0;
        self.span = 0..0;
    }

    /// Assigns each slot to its build partition.
    fn route_slots(&mut self, slots: &SlotBatch) {
        let key_length = self.key.len();
        let capacity = self.merge.capacity as u64;
        let window = self.pass_index * capacity..(self.pass_index + 1) * capacity;
        let carried_key = core::mem::take(&mut self.key);
        let mut current = &carried_key[..];
        for entry in slots.order {
            let slot = &slots.bytes[entry.row as usize..][..=key_length];
            let key = &slot[..key_length];
            let tag = slot[key_length];
            if tag == BLANK {
                break;
            }
            if !are_keys_equal(key, current) {
                self.end_key();
                current = key;
            }
            let side = usize::from(tag & 1);
            if tag < PROBE {
                if self.merge.is_existence_test && self.build_row_count > 0 {
                    continue;
                }
                let partition = &mut self.partitions[side];
                if window.contains(&self.build_row_count) {
                    partition.new_build_slots.push(entry.row);
                    let end = (partition.build_rows.rows + partition.new_build_slots.len()) as u32;
                    self.span = end - 1 - self.span.len() as u32..end;
                }
                self.build_side = side;
                self.build_row_count += 1;
                continue;
            }
            let partition = &mut self.partitions[1 - side];
            if self.build_row_count > capacity {
                self.max_build_row_count = self.max_build_row_count.max(self.build_row_count);
                // A row whose last pass is over is still counted, so that bit indexes are the same
                // in every pass.
                partition.multi_pass_rows.push((
                    partition.probe_slots.len(),
                    window.contains(&(self.build_row_count - 1)),
                ));
            } else if self.pass_index > 0 {
                continue;
            }
            partition.probe_slots.push(entry.row);
            partition.spans.push(self.span.clone());
        }
        self.key = current.into();
    }

    /// Joins the slots that were routed to partition `side`, and frees the build rows of completed
    /// keys.
    fn join_partition(
        &mut self,
        context: &mut ExecutionContext,
        side: usize,
        bytes: &[u8],
        sink: &mut Sink,
    ) -> Result {
        let MergeJoin { formats, band_bounds, output_builder, .. } = self.merge;
        let partition = &mut self.partitions[side];
        let open_span = if side == self.build_side { self.span.clone() } else { 0..0 };
        if !partition.new_build_slots.is_empty() {
            partition.build_rows.append(&formats[side].decode(bytes, &partition.new_build_slots));
            partition.match_flags.resize(
                if output_builder.tracks_matches(side) { partition.build_rows.rows } else { 0 },
                false,
            );
            partition.new_build_slots.clear();
            partition.band_index = None;
        }
        if !partition.probe_slots.is_empty() {
            let (order, band) = partition.band_index.get_or_insert_with(|| {
                let mut order: Vec<u32> = (0..partition.build_rows.rows as u32).collect();
                partition.long_spans.push(open_span.clone());
                let band = BandIndex::new(
                    &band_bounds[side],
                    &partition.build_rows,
                    &mut order,
                    &partition.long_spans,
                );
                (order, band)
            });
            let probe = formats[1 - side].decode(bytes, &partition.probe_slots);
            band.narrow_spans(&partition.build_rows, &probe, &mut partition.spans);
            let mut build = BuildSide {
                side,
                rows: &partition.build_rows,
                order,
                match_flags: &mut partition.match_flags,
            };
            let match_flags =
                output_builder.probe(context, &mut build, &probe, &partition.spans, sink)?;
            let (rows, match_flags) = carry_match_flags(
                probe,
                match_flags,
                &partition.multi_pass_rows,
                self.carried_flags,
                &mut self.next_flag_index,
            );
            output_builder.emit_unpaired_rows(context, 1 - side, &rows, &match_flags, sink)?;
            partition.probe_slots.clear();
            partition.spans.clear();
            partition.multi_pass_rows.clear();
        }
        partition.long_spans.clear();
        let finished_count = partition.build_rows.rows - open_span.len();
        if finished_count > 0 {
            let match_flags: Vec<bool> = partition
                .match_flags
                .drain(..finished_count.min(partition.match_flags.len()))
                .collect();
            output_builder.emit_unpaired_rows(
                context,
                side,
                &partition.build_rows,
                &match_flags,
                sink,
            )?;
            partition.build_rows =
                partition.build_rows.slice(finished_count..partition.build_rows.rows);
            partition.band_index = None;
            if side == self.build_side {
                self.span = 0..open_span.len() as u32;
            }
        }
        Ok(())
    }
}

/// Returns the probe rows whose match flags are final, and saves the other flags for the next pass.
fn carry_match_flags(
    rows: Batch,
    mut match_flags: Vec<bool>,
    multi_pass_rows: &[(usize, bool)],
    carried_flags: &mut Vec<u8>,
    next: &mut usize,
) -> (Batch, Vec<bool>) {
    if multi_pass_rows.is_empty() || match_flags.is_empty() {
        return (rows, match_flags);
    }
    let mut is_final = alloc::vec![true; rows.rows];
    carried_flags.resize(carried_flags.len().max((*next + multi_pass_rows.len()).div_ceil(8)), 0);
    for &(row, is_last_pass) in multi_pass_rows {
        carried_flags[*next / 8] |= u8::from(match_flags[row]) << (*next % 8);
        match_flags[row] = carried_flags[*next / 8] >> (*next % 8) & 1 == 1;
        is_final[row] = is_last_pass;
        *next += 1;
    }
    let retained = row::find_rows_with_flag(&is_final, true);
    (rows.gather(&retained), retained.iter().map(|&row| match_flags[row as usize]).collect())
}

/// Compares keys of equal length. For short keys, the call overhead of `memcmp` would dominate.
#[inline]
fn are_keys_equal(a: &[u8], b: &[u8]) -> bool {
    if (4..=8).contains(&a.len()) {
        a.first_chunk::<4>() == b.first_chunk() && a.last_chunk::<4>() == b.last_chunk()
    } else {
        a == b
    }
}
