//! Hash join of a pipeline with an in-memory table. It accesses no pages beyond those of the
//! pipeline.

use super::band::{self, BandBound, BandIndex};
use super::conditions::JoinConditions;
use super::index::{self, HashIndex};
use super::output_builder::{BuildSide, JoinOutputBuilder};
use crate::pipeline::{OutputRate, Pipeline};
use crate::row;
use crate::table::MemoryTable;
use alloc::rc::Rc;
use alloc::vec::Vec;
use strongroom_protocol::expr::{ColumnSet, Comparison, Expr, Op};
use strongroom_protocol::logical_plan::{Attribute, JoinType};

/// The bytes for each build row, beyond its columns, that a join on `conditions` needs.
pub(super) fn bytes_per_row(conditions: &[Expr]) -> usize {
    let is_inequality = |e: &Expr| {
        !matches!(e.op(), Op::Compare(Comparison::Eq | Comparison::Ne) | Op::NotDistinct)
    };
    let band = if conditions.iter().any(is_inequality) { band::BYTES_PER_ROW } else { 0 };
    index::BYTES_PER_ROW + 1 + band
}

/// Indexes `table`, which is side `side` of a join.
pub(super) fn build_index(
    table: &MemoryTable,
    side: usize,
    conditions: &JoinConditions,
) -> HashIndex {
    let key =
        row::find_column_indexes(&table.attrs, conditions.keys.iter().map(|key| key.columns[side]));
    HashIndex::new(table.batch.select(&key).columns, table.batch.rows)
}

pub(super) struct HashJoin<'a> {
    /// `None` for an inner join.
    pub kind: Option<JoinType>,
    pub conditions: &'a JoinConditions,
    pub table: Rc<MemoryTable>,
    /// 0 if `table` is the left input, and 1 if it is the right.
    pub build_side: usize,
    pub index: HashIndex,
}

impl HashJoin<'_> {
    pub fn probe_with(self, pipeline: Pipeline, needed: &ColumnSet) -> Pipeline {
        let HashJoin { kind, conditions, table, build_side: side, mut index } = self;
        let mut sides: [&[Attribute]; 2] = [&pipeline.attrs; 2];
        let mut max_rows = [pipeline.max_rows; 2];
        sides[side] = &table.attrs;
        max_rows[side] = table.max_rows;
        let output_builder = JoinOutputBuilder::new(kind, sides, conditions, needed);
        let band_bounds = BandBound::choose(&conditions.inequalities, sides, side);
        let spans = if band_bounds.is_empty() {
            Vec::new()
        } else {
            index.find_long_spans(band::MAX_LINEAR_SPAN)
        };
        let band = BandIndex::new(&band_bounds, &table.batch, &mut index.order, &spans);
        let key = row::find_column_indexes(
            &pipeline.attrs,
            conditions.keys.iter().map(|key| key.columns[1 - side]),
        );
        let strict: Vec<bool> = conditions.keys.iter().map(|key| !key.nulls_match).collect();

        let output_rate = if output_builder.emits_pairs() || side == 0 {
            OutputRate::Unbounded
        } else {
            pipeline.output_rate
        };
        Pipeline::new(
            output_builder.attrs.clone(),
            output_builder.get_max_rows(max_rows),
            output_rate,
            move |context, sink| {
                let mut build_flags = output_builder.create_match_flags(side, table.batch.rows);
                let mut build = BuildSide {
                    side,
                    rows: &table.batch,
                    order: &index.order,
                    match_flags: &mut build_flags,
                };
                pipeline.run(context, &mut |context, batch| {
                    let key = batch.select(&key).columns;
                    let strict = key.iter().zip(&strict).filter(|(_, strict)| **strict);
                    let mut nulls = strict.filter_map(|(column, _)| column.nulls()).peekable();
                    let probe_flags = if index.duplicate_count == 0 && nulls.peek().is_none() {
                        let pairs = index.find_unique_matches(&key, batch.rows);
                        output_builder.probe_pairs(context, &mut build, &batch, &pairs, sink)?
                    } else {
                        let mut spans = index.find_spans(&key, batch.rows);
                        for nulls in nulls {
                            let unmatched = spans.iter_mut().zip(nulls).filter(|(_, null)| **null);
                            unmatched.for_each(|(span, _)| *span = 0..0);
                        }
                        band.narrow_spans(build.rows, &batch, &mut spans);
                        output_builder.probe(context, &mut build, &batch, &spans, sink)?
                    };
                    output_builder.emit_unpaired_rows(context, 1 - side, &batch, &probe_flags, sink)
                })?;
                output_builder.emit_unpaired_rows(context, side, &table.batch, &build_flags, sink)
            },
        )
    }
}
