//! Turns candidate pairs of rows into a join's result, for hash and merge joins alike.

use super::conditions::JoinConditions;
use super::index::Span;
use crate::context::{ExecutionContext, Result};
use crate::eval::ExprProgram;
use crate::pipeline::{Sink, emit_batch};
use crate::row;
use alloc::vec;
use alloc::vec::Vec;
use strongroom_protocol::column::{Batch, Column, ColumnData};
use strongroom_protocol::expr::{ColumnId, ColumnSet, Expr};
use strongroom_protocol::logical_plan::{Attribute, JoinType};
use strongroom_protocol::types::Value;

/// A column's join side, and its index in that side.
type ColumnSource = (usize, usize);

/// The build side's rows in memory, and which of them have matched so far.
pub(super) struct BuildSide<'a> {
    pub side: usize,
    pub rows: &'a Batch,
    pub order: &'a [u32],
    /// Empty unless [`JoinOutputBuilder::tracks_matches`] is true for `side`.
    pub match_flags: &'a mut [bool],
}

pub(super) struct JoinOutputBuilder {
    /// `None` for an inner join.
    kind: Option<JoinType>,
    pub attrs: Vec<Attribute>,
    /// The source of each result column. `None` for the mark column of a mark join.
    column_sources: Vec<Option<ColumnSource>>,
    residual: Option<(ExprProgram, Vec<ColumnSource>)>,
    batch_rows: usize,
}

impl JoinOutputBuilder {
    pub fn new(
        kind: Option<JoinType>,
        sides: [&[Attribute]; 2],
        conditions: &JoinConditions,
        needed: &ColumnSet,
    ) -> JoinOutputBuilder {
        let source = |id: ColumnId| {
            (0..2).find_map(|side| Some((side, sides[side].iter().position(|attr| attr.id == id)?)))
        };
        let mut attrs =
            kind.map_or_else(|| sides.concat(), |kind| kind.get_attributes(sides[0], sides[1]));
        attrs.retain(|attr| needed.contains(&attr.id));
        let mut batch_rows = row::get_batch_rows(&attrs);
        let residual = (!conditions.residual.is_empty()).then(|| {
            let read: ColumnSet =
                conditions.residual.iter().flat_map(Expr::collect_columns).collect();
            let sources: Vec<ColumnSource> = read.into_iter().filter_map(source).collect();
            let read: Vec<Attribute> =
                sources.iter().map(|&(side, index)| sides[side][index]).collect();
            let program = ExprProgram::new(&conditions.residual, &read);
            batch_rows = batch_rows.min(program.max_batch_rows).min(row::get_batch_rows(&read));
            (program, sources)
        });
        let sources = attrs.iter().map(|attr| source(attr.id)).collect();
        JoinOutputBuilder { kind, attrs, column_sources: sources, residual, batch_rows }
    }

    /// Whether the result depends on which of a side's rows have a match.
    pub fn tracks_matches(&self, side: usize) -> bool {
        self.kind.is_some_and(|kind| side == 0 || kind == JoinType::Full)
    }

    /// Returns the initial match flags for `rows` rows of `side`.
    pub fn create_match_flags(&self, side: usize, rows: usize) -> Vec<bool> {
        vec![false; if self.tracks_matches(side) { rows } else { 0 }]
    }

    pub fn emits_pairs(&self) -> bool {
        matches!(self.kind, None | Some(JoinType::Left | JoinType::Full))
    }

    /// The maximum result row count, given that of each side.
    pub fn get_max_rows(&self, [left, right]: [u64; 2]) -> u64 {
        match self.kind {
            None => left.saturating_mul(right),
            _ if self.emits_pairs() => left.saturating_mul(right).max(left.saturating_add(right)),
            _ => left,
        }
    }

    /// Joins each probe row with the build rows in its span. Returns the probe rows' match flags,
    /// if they are tracked.
    pub fn probe(
        &self,
        context: &mut ExecutionContext,
        build: &mut BuildSide,
        probe: &Batch,
        spans: &[Span],
        sink: &mut Sink,
    ) -> Result<Vec<bool>> {
        let mut match_flags = self.create_match_flags(1 - build.side, probe.rows);
        let get_build_rows = |span: &Span| &build.order[span.start as usize..span.end as usize];
        if !self.emits_pairs() && self.residual.is_none() {
            match_flags
                .iter_mut()
                .zip(spans)
                .for_each(|(is_matched, span)| *is_matched = !span.is_empty());
            for rows in spans.iter().map(get_build_rows).filter(|_| match_flags.is_empty()) {
                // All rows of a key are flagged together, so the first row's flag stands for all.
                if rows.first().is_some_and(|&first| !build.match_flags[first as usize]) {
                    rows.iter().for_each(|&row| build.match_flags[row as usize] = true);
                }
            }
            return Ok(match_flags);
        }
        let mut pairs = [vec![0; self.batch_rows], vec![0; self.batch_rows]];
        // If one match decides a probe row, its first candidate is tested before the others.
        let stops_at_first_match = !self.emits_pairs() && !match_flags.is_empty();
        let mut spans = spans;
        let (firsts, others): (Vec<Span>, Vec<Span>);
        let mut later = None;
        if stops_at_first_match {
            let split = |span: &Span| span.end.min(span.start + 1);
            (firsts, others) = spans.iter().map(|s| (s.start..split(s), split(s)..s.end)).unzip();
            spans = &firsts;
            later = Some(&others[..]);
        }
        for spans in [spans].into_iter().chain(later) {
            let mut resume_position = (0, 0);
            while resume_position.0 < spans.len() && !context.discard_output {
                let skipped = if stops_at_first_match { &match_flags[..] } else { &[] };
                let count = fill_candidate_pairs(
                    &mut pairs,
                    build.order,
                    spans,
                    skipped,
                    &mut resume_position,
                );
                let pairs = [&pairs[0][..count], &pairs[1][..count]];
                self.emit_matching_pairs(context, build, probe, &mut match_flags, pairs, sink)?;
            }
        }
        Ok(match_flags)
    }

    /// Like [`Self::probe`], given the candidate pairs.
    pub fn probe_pairs(
        &self,
        context: &mut ExecutionContext,
        build: &mut BuildSide,
        probe: &Batch,
        pairs: &[Vec<u32>; 2],
        sink: &mut Sink,
    ) -> Result<Vec<bool>> {
        let mut match_flags = self.create_match_flags(1 - build.side, probe.rows);
        for (a, b) in pairs[0].chunks(self.batch_rows).zip(pairs[1].chunks(self.batch_rows)) {
            if !context.discard_output {
                self.emit_matching_pairs(context, build, probe, &mut match_flags, [a, b], sink)?;
            }
        }
        Ok(match_flags)
    }

    /// Evaluates the residual conditions on `pairs` of build and probe rows. Flags and emits those
    /// that match.
    fn emit_matching_pairs(
        &self,
        context: &mut ExecutionContext,
        build: &mut BuildSide,
        probe: &Batch,
        match_flags: &mut [bool],
        pairs: [&[u32]; 2],
        sink: &mut Sink,
    ) -> Result {
        let gather = |pairs: [&[u32]; 2], (side, index): ColumnSource| match side == build.side {
            true => build.rows.columns[index].gather(pairs[0]),
            false => probe.columns[index].gather(pairs[1]),
        };
        let matching: Option<[Vec<u32>; 2]> = self.residual.as_ref().map(|(program, sources)| {
            let read = Batch::new(pairs[0].len(), sources.iter().map(|&from| gather(pairs, from)));
            let matching = program.find_matching_rows(&read, &mut context.data_error);
            pairs.map(|rows| matching.iter().map(|&index| rows[index as usize]).collect())
        });
        let pairs = matching.as_ref().map_or(pairs, |[build, probe]| [build, probe]);
        for (match_flags, rows) in [&mut *build.match_flags, match_flags].into_iter().zip(pairs) {
            if !match_flags.is_empty() {
                rows.iter().for_each(|&row| match_flags[row as usize] = true);
            }
        }
        if !self.emits_pairs() {
            return Ok(());
        }
        let columns = self.column_sources.iter().flatten().map(|&from| gather(pairs, from));
        emit_batch(context, sink, Batch::new(pairs[0].len(), columns))
    }

    /// Emits the outer, semi, anti or mark join rows for the first `match_flags.len()` rows of
    /// `side`. The flags must be final.
    pub fn emit_unpaired_rows(
        &self,
        context: &mut ExecutionContext,
        side: usize,
        rows: &Batch,
        match_flags: &[bool],
        sink: &mut Sink,
    ) -> Result {
        for (match_flags, first) in
            match_flags.chunks(self.batch_rows).zip((0..).step_by(self.batch_rows))
        {
            let mut retained = match self.kind {
                Some(JoinType::Mark(_)) => (0..match_flags.len() as u32).collect(),
                kind => row::find_rows_with_flag(match_flags, kind == Some(JoinType::Semi)),
            };
            retained.iter_mut().for_each(|row| *row += first);
            let column = |(source, attr): (&Option<ColumnSource>, &Attribute)| match *source {
                Some((from, index)) if from == side => rows.columns[index].gather(&retained),
                Some(_) => Column::repeat(&Value::Null, attr.ty, retained.len()),
                None => ColumnData::I32(
                    match_flags.iter().map(|&is_matched| is_matched.into()).collect(),
                )
                .into(),
            };
            emit_batch(
                context,
                sink,
                Batch::new(retained.len(), self.column_sources.iter().zip(&self.attrs).map(column)),
            )?;
        }
        Ok(())
    }
}

/// Fills the buffers with candidate build and probe rows, and returns the pair count.
/// `resume_position` is the next probe row and an offset in its span. Probe rows that are set in
/// `skipped` get no more pairs.
fn fill_candidate_pairs(
    [build, probe]: &mut [Vec<u32>; 2],
    order: &[u32],
    spans: &[Span],
    skipped: &[bool],
    resume_position: &mut (usize, u32),
) -> usize {
    let build = &mut build[..];
    let mut count = 0;
    let (first, mut span_offset) = *resume_position;
    let probe = &mut probe[..build.len()];
    for (row, span) in spans.iter().enumerate().skip(first) {
        let mut index = span.start + core::mem::take(&mut span_offset);
        while index < span.end && skipped.get(row) != Some(&true) {
            if count >= build.len() {
                *resume_position = (row, index - span.start);
                return count;
            }
            build[count] = order[index as usize];
            probe[count] = row as u32;
            count += 1;
            index += 1;
        }
    }
    *resume_position = (spans.len(), 0);
    count
}
