//! Adds a bucket number to a merge join's key, for a band condition.
//!
//! If one side has a point and the other an interval that must contain it, the axis is divided into
//! buckets at least as wide as any interval. A matching point then lies in the bucket where the
//! interval starts, or in the next. One side's rows are duplicated into both buckets, so the bucket
//! number becomes an equi-join key, and a frequent key's rows need not be buffered all at once.
//! Invariant: the bucket width depends on the data, but it affects only the contents of slots,
//! never their number or width.

use super::conditions::{Inequality, JoinConditions, JoinKey};
use crate::context::{ExecutionContext, Result};
use crate::pipeline::Pipeline;
use crate::row;
use alloc::rc::Rc;
use alloc::vec;
use strongroom_protocol::column::ColumnData;
use strongroom_protocol::expr::{ColumnId, Comparison};
use strongroom_protocol::logical_plan::{Attribute, JoinType};
use strongroom_protocol::types::Type;

/// The side with the point, and the columns of the point and of the interval's start and end.
fn find_band(bounds: &[Inequality]) -> Option<(usize, [ColumnId; 3])> {
    (0..2).find_map(|side| {
        let is_start = |bound: &&Inequality| {
            matches!(bound.comparison, Comparison::Gt | Comparison::Ge) == (side == 0)
        };
        bounds.iter().filter(is_start).find_map(|start| {
            let point = start.columns[side];
            let end = bounds.iter().find(|end| !is_start(end) && end.columns[side] == point)?;
            Some((side, [point, start.columns[1 - side], end.columns[1 - side]]))
        })
    })
}

/// Adds the bucket key to `pipelines` and `conditions`, if the join has a band condition.
pub(super) fn add_bucket_key(
    context: &mut ExecutionContext,
    kind: Option<JoinType>,
    pipelines: &mut [Pipeline; 2],
    conditions: &mut JoinConditions,
) -> Result {
    // A full join tracks the matches of both sides, so neither can be duplicated.
    let Some((side, [point, start, end])) =
        find_band(&conditions.inequalities).filter(|_| kind != Some(JoinType::Full))
    else {
        return Ok(());
    };
    let intervals = &pipelines[1 - side];
    let [from, to] = [start, end].map(|id| row::find_column_index(&intervals.attrs, id));
    if intervals.attrs[from].ty.is_text() {
        return Ok(());
    }
    let mut max_length = 1;
    intervals.run_with_statistics(context, &mut |_, batch| {
        let from = &batch.columns[from];
        let to = &batch.columns[to];
        let non_null = (0..batch.rows).filter(|&row| !from.is_null(row) && !to.is_null(row));
        max_length = non_null
            .map(|row| to.int(row).saturating_sub(from.int(row)))
            .fold(max_length, i128::max);
        Ok(())
    })?;
    let shift = (max_length.ilog2() + 1).min(i128::BITS - 1);

    let duplicated_side =
        usize::from(kind.is_some() || pipelines[1].max_rows <= pipelines[0].max_rows);
    let columns = [context.allocate_column_id(), context.allocate_column_id()];
    for (side_index, pipeline) in pipelines.iter_mut().enumerate() {
        let (column, bucket_offset) = if side_index == side { (point, -1) } else { (start, 1) };
        let column = row::find_column_index(&pipeline.attrs, column);
        let attrs = [
            &pipeline.attrs[..],
            &[Attribute { id: columns[side_index], ty: Type::Int, nullable: false }],
        ]
        .concat();
        // Truncation to 32 bits may give distant buckets one number, which only adds candidates.
        let add_bucket_column = |bucket_offset: i32| {
            pipeline.clone().map(attrs.clone(), usize::MAX, move |_, mut batch| {
                let buckets = (0..batch.rows).map(|row| {
                    ((batch.columns[column].int(row) >> shift) as i32).wrapping_add(bucket_offset)
                });
                batch.columns.push(Rc::new(ColumnData::I32(buckets.collect()).into()));
                batch
            })
        };
        *pipeline = if side_index == duplicated_side {
            Pipeline::concat(
                attrs.clone(),
                vec![add_bucket_column(0), add_bucket_column(bucket_offset)],
            )
        } else {
            add_bucket_column(0)
        };
    }
    conditions.keys.push(JoinKey { columns, nulls_match: false });
    Ok(())
}
