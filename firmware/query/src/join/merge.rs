//! Sort-merge join, for two pipelines of which neither fits in memory.
//!
//! Both inputs go into one oblivious sort, since merging two sorted streams would reveal how their
//! keys interleave. For each key, the build rows come first and are buffered, and the probe rows
//! follow. For a heavy hitter of the build side, the roles are swapped by changing tags inside the
//! card.
//!
//! Invariant: if each key has at most `capacity` rows on its build side, the join makes one pass
//! over the sorted slots, so the page accesses depend only on the slot count and width. Otherwise
//! the host observes ceil(n / `capacity`) passes, where n is the largest build side of any key that
//! needs them.

use super::band::{self, BandBound};
use super::band_bucketing;
use super::conditions::JoinConditions;
use super::merge_pass::{BUILD, MergeJoin, NULL_KEY, PROBE};
use super::output_builder::JoinOutputBuilder;
use super::skew::MisraGriesSketch;
use crate::context::{ExecutionContext, Result};
use crate::oblivious_spill::SortInput;
use crate::pipeline::{OutputRate, Pipeline};
use crate::sort::slot::RowFormat;
use crate::{row, sort};
use alloc::rc::Rc;
use strongroom_protocol::expr::ColumnSet;
use strongroom_protocol::logical_plan::{Attribute, JoinType, SortKey};
use strongroom_protocol::typing::find_common_type;

/// The minimum `capacity`: build rows of one key that are buffered, whatever the memory budget.
pub(super) const MIN_BUILD_ROWS: usize = 64;

/// Which side's rows of one key are buffered in memory.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum BuildSideChoice {
    /// Chosen for each key, from approximate counts.
    Smaller,
    /// Always the right. With at most [`MIN_BUILD_ROWS`] rows for each key there, the join takes
    /// one pass whatever the left side contains.
    Right,
}

pub(super) fn build_merge_join(
    context: &mut ExecutionContext,
    kind: Option<JoinType>,
    pipelines: [Pipeline; 2],
    conditions: &JoinConditions,
    needed: &ColumnSet,
    build_side: BuildSideChoice,
) -> Result<Pipeline> {
    let read: ColumnSet = conditions.columns().union(needed).copied().collect();
    let mut pipelines = pipelines.map(|pipeline| pipeline.retain_columns(&read));
    let conditions = &mut conditions.clone();
    let max_rows = [pipelines[0].max_rows, pipelines[1].max_rows];
    band_bucketing::add_bucket_key(context, kind, &mut pipelines, conditions)?;
    let sides = [&pipelines[0].attrs[..], &pipelines[1].attrs[..]];
    let formats = [0, 1].map(|side| create_row_format(sides, conditions, side));
    let width = formats[0].slot_bytes.max(formats[1].slot_bytes);
    let tag_offset = formats[0].tag_offset;
    let output_builder = JoinOutputBuilder::new(kind, sides, conditions, needed);
    let band_bounds = [0, 1].map(|side| BandBound::choose(&conditions.inequalities, sides, side));
    let max_rows = output_builder.get_max_rows(max_rows);
    // The factor 2 allows for the growth of columns by doubling.
    let row_bytes = |attrs: &[Attribute]| {
        attrs.iter().map(|attr| row::get_max_value_bytes(attr.ty)).sum::<usize>()
    };
    let row_bytes = 2 * row_bytes(sides[0]).max(row_bytes(sides[1])) + 5 + band::BYTES_PER_ROW;
    let extra_bytes = context.memory.spare_bytes() / 2;
    let capacity = ((context.memory.unit_bytes + extra_bytes) / row_bytes).max(MIN_BUILD_ROWS);

    let [left, right] = pipelines;
    let sort_inputs =
        [SortInput::new(context, left, width)?, SortInput::new(context, right, width)?];
    // An existence test needs only one right row for each key, however frequent the key is.
    let is_existence_test = !output_builder.emits_pairs() && conditions.residual.is_empty();
    let builds_right = is_existence_test || build_side == BuildSideChoice::Right;
    let default_build_side =
        usize::from(builds_right || sort_inputs[1].slot_count <= sort_inputs[0].slot_count);
    let slots = sort_inputs[0].slot_count + sort_inputs[1].slot_count;
    let mut sketches = sort_inputs.each_ref().map(|sort_input| {
        MisraGriesSketch::new(
            sort_input.slot_count,
            capacity,
            (context.memory.unit_bytes + extra_bytes) / 2,
        )
    });
    let _reservation = context.memory.reserve_fixed(extra_bytes);
    let (mut sorter, reservation) = sort::create_sorter(context, width, tag_offset, slots)?;
    for (side, (sort_input, format)) in sort_inputs.into_iter().zip(&formats).enumerate() {
        let strict =
            conditions.keys.iter().filter(|key| !key.nulls_match).map(|key| key.columns[side]);
        let strict = row::find_column_indexes(&format.attrs, strict);
        let role = if side == default_build_side { BUILD } else { PROBE };
        (sorter, _) = sort_input.write_to_sorter(context, sorter, &mut |batch, rows, slots| {
            format.encode(batch, rows.clone(), slots, width);
            slots.chunks_exact_mut(width).for_each(|slot| slot[tag_offset] = role | side as u8);
            for nulls in strict.iter().filter_map(|&index| batch.columns[index].nulls()) {
                let slots = slots.chunks_exact_mut(width).zip(&nulls[rows.clone()]);
                slots
                    .filter(|(_, null)| **null)
                    .for_each(|(slot, _)| slot[tag_offset] = NULL_KEY | side as u8);
            }
            let keyed = slots
                .chunks_exact(width)
                .filter(|slot| !builds_right && slot[tag_offset] < NULL_KEY);
            keyed.for_each(|slot| sketches[side].add_key(&slot[..tag_offset]));
        })?;
    }
    sketches.rotate_left(default_build_side);
    let [build_sketch, probe_sketch] = sketches;
    let heavy_hitters = build_sketch.find_heavy_hitters(&probe_sketch, capacity);
    drop(probe_sketch);
    let swap_roles = |slot: &mut [u8]| {
        if slot[tag_offset] < NULL_KEY && heavy_hitters.contains(&slot[..tag_offset]) {
            slot[tag_offset] ^= BUILD ^ PROBE;
        }
    };
    let sorted = sorter.finish(context, Some(&swap_roles))?;
    drop(reservation);

    let merge = MergeJoin {
        sorted: Rc::new(sorted.spill_to_host(context)?),
        formats,
        band_bounds,
        output_builder,
        capacity,
        is_existence_test,
        _reservation,
    };
    Ok(Pipeline::new(
        merge.output_builder.attrs.clone(),
        max_rows,
        OutputRate::Unbounded,
        move |context, sink| merge.run(context, sink),
    ))
}

fn create_row_format(
    sides: [&[Attribute]; 2],
    conditions: &JoinConditions,
    side: usize,
) -> RowFormat {
    let keys = conditions.keys.iter().map(|key| {
        let [a, b] =
            [0, 1].map(|side| sides[side][row::find_column_index(sides[side], key.columns[side])]);
        let ty = find_common_type([a.ty, b.ty])
            .expect("the operands of a comparison have a common type");
        (
            SortKey::ascending(key.columns[side]),
            Attribute { ty, nullable: a.nullable || b.nullable, ..a },
        )
    });
    RowFormat::with_keys(sides[side], keys)
}
