//! Joins below a noisy aggregate, which cap each subject's fan-out before they do the work.

use super::band::{self, BandBound, BandIndex};
use super::conditions::{JoinConditions, JoinKey};
use super::hash::{self, HashJoin};
use super::index::{HashIndex, Span};
use super::output_builder::{BuildSide, JoinOutputBuilder};
use super::{merge, prepare_input};
use crate::context::{ExecutionContext, Result};
use crate::pipeline::Pipeline;
use crate::table::{MemoryTable, TableBuilder};
use crate::{aggregate, row};
use alloc::rc::Rc;
use alloc::vec;
use alloc::vec::Vec;
use core::ops::Range;
use strongroom_protocol::column::{Batch, ColumnData, ColumnInteger};
use strongroom_protocol::expr::{ColumnId, ColumnSet, Expr};
use strongroom_protocol::logical_plan::{Aggregate, AggregateFunction, Attribute, JoinType};
use strongroom_protocol::message::DataError;
use strongroom_protocol::privacy::workspace::{BATCH_ROWS, CANDIDATES_PER_ROW};

/// The column that holds a row's subject, or the subject's number. It is always the last.
pub(crate) const SUBJECT: ColumnId = ColumnId::RESERVED;

/// The minimum memory budget for a shared table.
const MIN_SHARED_BYTES: usize = 1 << 20;

/// The maximum rows for one key in a shared table that does not fit in memory. The join's spill is
/// padded by the actual maximum.
const MAX_SPILLED_FANOUT: u64 = 16;
const _: () = assert!(MAX_SPILLED_FANOUT <= merge::MIN_BUILD_ROWS as u64);

/// Takes a range of subject numbers, and all the rows of those subjects.
pub(crate) type SubjectRangeSink<'a> =
    dyn FnMut(&mut ExecutionContext, Range<u32>, Batch) -> Result + 'a;

pub(crate) fn get_subject_numbers(batch: &Batch) -> &[i32] {
    ColumnInteger::as_slice(batch.columns.last().expect("the subject is a column").data())
}

pub(crate) fn select_subjects(batch: &Batch, subjects: &Range<u32>) -> Batch {
    retain_rows(batch.clone(), |number| subjects.contains(&number))
}

/// The rows for whose subject number `is_retained` returns true. It is called once for each row.
fn retain_rows(batch: Batch, mut is_retained: impl FnMut(u32) -> bool) -> Batch {
    let numbers = get_subject_numbers(&batch);
    let Some(first_dropped) = numbers.iter().position(|&number| !is_retained(number as u32)) else {
        return batch;
    };
    let later = (first_dropped + 1..batch.rows).filter(|&row| is_retained(numbers[row] as u32));
    batch.gather(&Vec::from_iter((0..first_dropped).chain(later).map(|row| row as u32)))
}

fn emits_pairs(kind: Option<JoinType>) -> bool {
    matches!(kind, None | Some(JoinType::Left | JoinType::Full))
}

/// The unprotected right side of a join that is not on the subject.
pub(crate) struct SharedSide {
    kind: Option<JoinType>,
    conditions: Vec<Expr>,
    needed: ColumnSet,
    pipeline: Pipeline,
    /// `None` if it does not fit in memory.
    table: Option<Rc<MemoryTable>>,
}

impl SharedSide {
    pub fn new(
        context: &mut ExecutionContext,
        kind: Option<JoinType>,
        pipeline: Pipeline,
        conditions: &[Expr],
        needed: &ColumnSet,
    ) -> Result<SharedSide> {
        let mut conditions = conditions.to_vec();
        let needed = needed.iter().copied().chain([SUBJECT]).collect();
        let pipeline = prepare_input(context, pipeline, &mut conditions, &needed);
        let budget = (context.memory.free_bytes() / 4 * 3).max(MIN_SHARED_BYTES);
        let builder = TableBuilder::with_budget(
            budget,
            &pipeline.attrs,
            pipeline.max_rows,
            hash::bytes_per_row(&conditions),
        );
        let table = MemoryTable::collect_into(context, &pipeline, builder, false)?.map(Rc::new);
        Ok(SharedSide { kind, conditions, needed, pipeline, table })
    }

    /// Adds the columns that the conditions compute from the left side.
    pub fn prepare_left(&mut self, context: &mut ExecutionContext, left: Pipeline) -> Pipeline {
        move_subject_last(prepare_input(context, left, &mut self.conditions, &self.needed))
    }

    /// Joins rows that are not partitioned yet, if the join cannot multiply them or if the table
    /// does not fit in memory. Invariant: the result's output rate does not depend on the rows of
    /// `left`.
    pub fn join_stream(
        &self,
        context: &mut ExecutionContext,
        left: &Pipeline,
    ) -> Result<Option<Pipeline>> {
        let mut join_conditions =
            JoinConditions::new(&self.conditions, [&left.attrs, &self.pipeline.attrs]);
        let tests_presence = !emits_pairs(self.kind) && join_conditions.residual.is_empty();
        if let Some(table) = self.table.clone() {
            let join = tests_presence.then(|| {
                let index = hash::build_index(&table, 1, &join_conditions);
                HashJoin {
                    kind: self.kind,
                    conditions: &join_conditions,
                    table,
                    build_side: 1,
                    index,
                }
            });
            return Ok(
                join.map(|join| move_subject_last(join.probe_with(left.clone(), &self.needed)))
            );
        }
        let fanout =
            if tests_presence { 1 } else { self.count_max_fanout(context, &join_conditions.keys)? };
        if fanout > MAX_SPILLED_FANOUT {
            return Ok(None);
        }
        // A band would become part of the sort key, with a width that depends on the rows.
        join_conditions.inequalities.clear();
        let reportable_error = context.data_error;
        let joined = merge::build_merge_join(
            context,
            self.kind,
            [left.clone(), self.pipeline.clone()],
            &join_conditions,
            &self.needed,
            merge::BuildSideChoice::Right,
        )?;
        context.data_error = reportable_error;
        Ok(Some(move_subject_last(joined).pad_to(left.max_rows.saturating_mul(fanout))))
    }

    /// The maximum number of rows that one key value matches, and at least 1.
    fn count_max_fanout(&self, context: &mut ExecutionContext, keys: &[JoinKey]) -> Result<u64> {
        let columns: ColumnSet = keys.iter().map(|key| key.columns[1]).collect();
        let count = Aggregate {
            id: context.allocate_column_id(),
            function: AggregateFunction::Count,
            arg: None,
        };
        let input = self.pipeline.clone().retain_columns(&columns);
        let groups =
            aggregate::build_aggregate(context, input, &Vec::from_iter(columns), &[count])?;
        let strict_keys = keys.iter().filter(|key| !key.nulls_match).map(|key| key.columns[1]);
        let strict_indexes = row::find_column_indexes(&groups.attrs, strict_keys);
        let count_index = row::find_column_index(&groups.attrs, count.id);
        let mut fanout = 1;
        groups.run(context, &mut |_, batch| {
            for row in 0..batch.rows {
                if strict_indexes.iter().all(|&index| !batch.columns[index].is_null(row)) {
                    fanout = fanout.max(batch.columns[count_index].int(row) as u64);
                }
            }
            Ok(())
        })?;
        Ok(fanout)
    }

    /// If the table is not in memory, records an error and joins an empty one.
    pub fn into_join(
        self,
        context: &mut ExecutionContext,
        left: &[Attribute],
        max_rows_per_subject: u32,
    ) -> SubjectJoin {
        let table = self.table.unwrap_or_else(|| {
            context.data_error.get_or_insert(DataError::SharedTableTooLarge);
            Rc::new(TableBuilder::with_budget(0, &self.pipeline.attrs, 0, 0).finish(context))
        });
        let sides = [left, &table.attrs];
        let join_conditions = JoinConditions::new(&self.conditions, sides);
        let mut index = hash::build_index(&table, 1, &join_conditions);
        let long_spans = index.find_long_spans(band::MAX_LINEAR_SPAN);
        let band = BandIndex::new(
            &BandBound::choose(&join_conditions.inequalities, sides, 1),
            &table.batch,
            &mut index.order,
            &long_spans,
        );
        let short_fanout = if index.duplicate_count == 0 { 1 } else { band::MAX_LINEAR_SPAN };
        let max_fanout = long_spans.iter().map(Span::len).max().unwrap_or(short_fanout) as u64;
        let join = SubjectJoin::new(
            self.kind,
            sides,
            &join_conditions,
            &self.needed,
            max_rows_per_subject,
        );
        SubjectJoin { shared: Some(SharedBuildTable { table, index, band, max_fanout }), ..join }
    }
}

fn move_subject_last(pipeline: Pipeline) -> Pipeline {
    let others = pipeline.attrs.iter().map(|attr| attr.id).filter(|&id| id != SUBJECT);
    let ids: Vec<ColumnId> = others.chain([SUBJECT]).collect();
    pipeline.select(ids)
}

struct SharedBuildTable {
    table: Rc<MemoryTable>,
    index: HashIndex,
    band: BandIndex,
    max_fanout: u64,
}

/// A join of batches of subjects.
pub(crate) struct SubjectJoin {
    /// The result's columns, without the subject.
    pub attrs: Vec<Attribute>,
    kind: Option<JoinType>,
    output_builder: JoinOutputBuilder,
    /// Each side's key columns, by index.
    keys: [Vec<usize>; 2],
    /// The left key columns in which a NULL matches nothing.
    strict_keys: Vec<usize>,
    /// Indexes of the output builder's columns that are in `attrs`. `subject_indexes` has the
    /// others.
    result_indexes: Vec<usize>,
    subject_indexes: Vec<usize>,
    shared: Option<SharedBuildTable>,
    max_rows_per_subject: u32,
    /// The maximum number of candidate pairs that are examined for one subject.
    max_candidates: u32,
}

impl SubjectJoin {
    /// A join of two partitioned inputs, in which rows match only if they have the same subject.
    pub fn from_partitioned_inputs(
        context: &mut ExecutionContext,
        kind: Option<JoinType>,
        [left, right]: [&[Attribute]; 2],
        conditions: &[Expr],
        needed: &ColumnSet,
        max_rows_per_subject: u32,
    ) -> SubjectJoin {
        let right_subject = context.allocate_column_id();
        let mut right = right.to_vec();
        right.last_mut().expect("the subject is a column").id = right_subject;
        let mut join_conditions = JoinConditions::new(conditions, [left, &right]);
        join_conditions.keys.push(JoinKey { columns: [SUBJECT, right_subject], nulls_match: true });
        let mut needed = needed.clone();
        needed.insert(SUBJECT);
        needed.extend((kind == Some(JoinType::Full)).then_some(right_subject));
        SubjectJoin::new(kind, [left, &right], &join_conditions, &needed, max_rows_per_subject)
    }

    fn new(
        kind: Option<JoinType>,
        sides: [&[Attribute]; 2],
        join_conditions: &JoinConditions,
        needed: &ColumnSet,
        max_rows_per_subject: u32,
    ) -> SubjectJoin {
        let output_builder = JoinOutputBuilder::new(kind, sides, join_conditions, needed);
        let (result_indexes, subject_indexes): (Vec<usize>, _) = (0..output_builder.attrs.len())
            .partition(|&index| output_builder.attrs[index].id < ColumnId::RESERVED);
        let strict_keys =
            join_conditions.keys.iter().filter(|key| !key.nulls_match).map(|key| key.columns[0]);
        let max_candidates = match (join_conditions.residual.is_empty(), emits_pairs(kind)) {
            (true, true) => max_rows_per_subject,
            // The output builder only tests whether a row has any candidate.
            (true, false) => u32::MAX,
            (false, _) => max_rows_per_subject * CANDIDATES_PER_ROW,
        };
        SubjectJoin {
            attrs: result_indexes.iter().map(|&index| output_builder.attrs[index]).collect(),
            kind,
            output_builder,
            keys: [0, 1].map(|side| {
                row::find_column_indexes(
                    sides[side],
                    join_conditions.keys.iter().map(|key| key.columns[side]),
                )
            }),
            strict_keys: row::find_column_indexes(sides[0], strict_keys),
            result_indexes,
            subject_indexes,
            shared: None,
            max_rows_per_subject,
            max_candidates,
        }
    }

    /// The maximum result row count, given upper bounds on the left rows and on the result's
    /// subjects.
    pub fn bound_row_count(&self, left_row_count: u64, subject_count: u64) -> u64 {
        if !emits_pairs(self.kind) {
            return left_row_count;
        }
        let fanout = self.shared.as_ref().map(|shared| shared.max_fanout);
        let by_fanout = fanout.map_or(u64::MAX, |fanout| left_row_count.saturating_mul(fanout));
        by_fanout.min(subject_count.saturating_mul(self.max_rows_per_subject.into()))
    }

    /// `right` is `None` if the join has a shared table.
    pub fn evaluate(
        &self,
        context: &mut ExecutionContext,
        subjects: Range<u32>,
        left: &Batch,
        right: Option<&Batch>,
        visit: &mut SubjectRangeSink,
    ) -> Result {
        let batch_index;
        let (right_rows, index) = match (right, &self.shared) {
            (Some(right), _) => {
                batch_index = HashIndex::new(right.select(&self.keys[1]).columns, right.rows);
                (right, &batch_index)
            }
            (None, Some(shared)) => (&shared.table.batch, &shared.index),
            (None, None) => unreachable!("a join has a right side"),
        };
        let mut spans = index.find_spans(&left.select(&self.keys[0]).columns, left.rows);
        for nulls in self.strict_keys.iter().filter_map(|&key| left.columns[key].nulls()) {
            let unmatched = spans.iter_mut().zip(nulls).filter(|(_, is_null)| **is_null);
            unmatched.for_each(|(span, _)| *span = 0..0);
        }
        if let Some(shared) = &self.shared {
            shared.band.narrow_spans(right_rows, left, &mut spans);
        }
        let row_counts = self.cap_candidates(&subjects, left, right, &mut spans);
        let ranges = self.split_subjects(&subjects, &row_counts);
        if ranges.len() == 1 {
            let batch = self.match_rows(context, &subjects, left, right_rows, index, &spans)?;
            return visit(context, subjects, batch);
        }
        // Each range is small enough not to be split again.
        ranges.into_iter().try_for_each(|range| {
            let right = right.map(|right| select_subjects(right, &range));
            self.evaluate(
                context,
                range.clone(),
                &select_subjects(left, &range),
                right.as_ref(),
                visit,
            )
        })
    }

    /// Shortens `spans` to each subject's limit. Returns a bound on each subject's result rows.
    fn cap_candidates(
        &self,
        subjects: &Range<u32>,
        left: &Batch,
        right: Option<&Batch>,
        spans: &mut [Span],
    ) -> Vec<u32> {
        let mut counts = vec![0u32; subjects.len()];
        if self.max_candidates == u32::MAX {
            return counts;
        }
        let to_index = |number: i32| (number as u32 - subjects.start) as usize;
        for (span, &number) in spans.iter_mut().zip(get_subject_numbers(left)) {
            let count = &mut counts[to_index(number)];
            let length = (span.end - span.start).min(self.max_candidates - *count);
            span.end = span.start + length;
            *count += length;
        }
        let outer_sides = match self.kind {
            Some(JoinType::Left) => [Some(left), None],
            Some(JoinType::Full) => [Some(left), right],
            _ => [None, None],
        };
        for &number in outer_sides.into_iter().flatten().flat_map(get_subject_numbers) {
            counts[to_index(number)] += 1;
        }
        counts
    }

    /// Ranges of subjects whose results each fit in one batch of the workspace.
    fn split_subjects(&self, subjects: &Range<u32>, row_counts: &[u32]) -> Vec<Range<u32>> {
        let mut ranges = Vec::new();
        let mut start = subjects.start;
        let mut total = 0;
        for (subject, &count) in subjects.clone().zip(row_counts).filter(|_| emits_pairs(self.kind))
        {
            let count = count.min(self.max_rows_per_subject);
            if total + count > self.max_rows_per_subject + BATCH_ROWS as u32 {
                ranges.push(start..subject);
                start = subject;
                total = 0;
            }
            total += count;
        }
        ranges.push(start..subjects.end);
        ranges
    }

    fn match_rows(
        &self,
        context: &mut ExecutionContext,
        subjects: &Range<u32>,
        left: &Batch,
        right: &Batch,
        index: &HashIndex,
        spans: &[Span],
    ) -> Result<Batch> {
        let limit = if emits_pairs(self.kind) { self.max_rows_per_subject } else { u32::MAX };
        let mut row_counts = vec![0; subjects.len()];
        let mut result: Option<Batch> = None;
        let sink = &mut |_: &mut ExecutionContext, matched: Batch| {
            let batch = retain_rows(self.arrange_columns(&matched), |number| {
                let count = &mut row_counts[(number - subjects.start) as usize];
                *count += 1;
                *count <= limit
            });
            match &mut result {
                Some(result) => result.append(&batch),
                None => result = Some(batch),
            }
            Ok(())
        };
        let mut right_flags = self.output_builder.create_match_flags(1, right.rows);
        let mut build =
            BuildSide { side: 1, rows: right, order: &index.order, match_flags: &mut right_flags };
        let left_flags = self.output_builder.probe(context, &mut build, left, spans, sink)?;
        self.output_builder.emit_unpaired_rows(context, 0, left, &left_flags, sink)?;
        self.output_builder.emit_unpaired_rows(context, 1, right, &right_flags, sink)?;
        let create_empty = || {
            self.arrange_columns(&Batch::empty(
                self.output_builder.attrs.iter().map(|attr| attr.ty),
            ))
        };
        Ok(result.unwrap_or_else(create_empty))
    }

    /// Puts the subject last. In a full join it is on either side, and a NULL is stored as 0.
    fn arrange_columns(&self, matched: &Batch) -> Batch {
        let mut batch = matched.select(&self.result_indexes);
        let mut subjects = matched.columns[self.subject_indexes[0]].clone();
        if let Some(&right) = self.subject_indexes.get(1) {
            let pairs = i32::as_slice(subjects.data())
                .iter()
                .zip(i32::as_slice(matched.columns[right].data()));
            subjects = Rc::new(
                ColumnData::I32(pairs.map(|(left, right)| *left.max(right)).collect()).into(),
            );
        }
        batch.columns.push(subjects);
        batch
    }
}
