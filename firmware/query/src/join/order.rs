//! Orders an inner join of several inputs.
//!
//! The input with the largest declared size probes the others, which are build tables if they fit
//! in memory. That choice determines the page accesses. The order in which in-memory tables are
//! probed affects no page access, so it may depend on their contents.

use super::conditions::{JoinConditions, JoinKey};
use super::hash::{self, HashJoin};
use super::index::HashIndex;
use super::{JoinInput, add_condition_columns, merge, prepare_input};
use crate::context::{ExecutionContext, Result};
use crate::pipeline::Pipeline;
use crate::table::MemoryTable;
use alloc::rc::Rc;
use alloc::vec::Vec;
use strongroom_protocol::expr::{ColumnSet, Expr};
use strongroom_protocol::logical_plan::{Attribute, collect_ids};

pub(crate) fn build_inner_join(
    context: &mut ExecutionContext,
    mut sides: Vec<&dyn JoinInput>,
    conditions: &[Expr],
    needed: &ColumnSet,
) -> Result<Pipeline> {
    let read = add_condition_columns(needed, conditions);
    let mut conditions = conditions.to_vec();
    sides.sort_by_cached_key(|side| side.estimate_bytes(&read));
    let largest = sides.pop().expect("a join has inputs");
    let extra_row_bytes = hash::bytes_per_row(&conditions);
    let mut build_tables = Vec::new();
    let mut large_inputs = Vec::new();
    for side in sides {
        let pipeline = side.open(context, &read)?;
        let pipeline = prepare_input(context, pipeline, &mut conditions, needed);
        match MemoryTable::collect(context, &pipeline, extra_row_bytes)? {
            Some(table) => build_tables.push(Rc::new(table)),
            None => large_inputs.push(pipeline),
        }
    }
    let pipeline = largest.open(context, &read)?;
    let mut join = PartialJoin { pipeline, build_tables, conditions };
    while !large_inputs.is_empty() {
        // The build tables may reduce the rows so far until they fit in memory. A large input then
        // probes them.
        let mut reduced = join.clone().join_build_tables(context, needed, false);
        reduced.pipeline =
            prepare_input(context, reduced.pipeline, &mut reduced.conditions, needed);
        if let Some(table) = MemoryTable::try_collect(context, &reduced.pipeline, extra_row_bytes)?
        {
            reduced.build_tables.push(Rc::new(table));
            join = PartialJoin {
                pipeline: large_inputs.pop().expect("there is a large input"),
                ..reduced
            };
            continue;
        }
        // A build table could multiply the rows, so it precedes the merge join only if no large
        // input has a join key without it.
        let find_keyed_input = |join: &PartialJoin| {
            large_inputs.iter().position(|pipeline| join.has_equi_join_key(&pipeline.attrs))
        };
        join.pipeline = prepare_input(context, join.pipeline, &mut join.conditions, needed);
        if find_keyed_input(&join).is_none() {
            join = reduced;
        } else {
            drop(reduced);
        }
        let other = large_inputs.remove(find_keyed_input(&join).unwrap_or(0));
        let join_conditions = join.take_conditions(&other.attrs);
        let remaining = add_condition_columns(needed, &join.conditions);
        join.pipeline = merge::build_merge_join(
            context,
            None,
            [join.pipeline, other],
            &join_conditions,
            &remaining,
            merge::BuildSideChoice::Smaller,
        )?;
    }
    let join = join.join_build_tables(context, needed, true);
    Ok(join.pipeline.filter(&join.conditions))
}

/// The priority of a build table. The smallest in the derived order is joined next.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct TableRank {
    has_no_key: bool,
    is_cross_product: bool,
    /// 4 times the mean number of rows for each key, or 0 without a key.
    scaled_fanout: usize,
    row_count: usize,
    table_index: usize,
}

/// The rows joined so far, and the remaining build tables and conditions.
#[derive(Clone)]
struct PartialJoin {
    pipeline: Pipeline,
    build_tables: Vec<Rc<MemoryTable>>,
    conditions: Vec<Expr>,
}

impl PartialJoin {
    /// Returns the conditions that a join with `other` can evaluate, and the remaining ones.
    fn split_conditions(&self, other: &[Attribute]) -> (JoinConditions, Vec<Expr>) {
        let visible: ColumnSet =
            collect_ids(&self.pipeline.attrs).union(&collect_ids(other)).copied().collect();
        let (applicable, remaining): (Vec<_>, _) =
            self.conditions.iter().cloned().partition(|e| e.collect_columns().is_subset(&visible));
        (JoinConditions::new(&applicable, [&self.pipeline.attrs, other]), remaining)
    }

    fn take_conditions(&mut self, other: &[Attribute]) -> JoinConditions {
        let join_conditions;
        (join_conditions, self.conditions) = self.split_conditions(other);
        join_conditions
    }

    fn has_equi_join_key(&self, other: &[Attribute]) -> bool {
        !self.split_conditions(other).0.keys.is_empty()
    }

    /// Joins the build tables that have an equi-join key, or all of them if
    /// `includes_cross_products`.
    fn join_build_tables(
        mut self,
        context: &mut ExecutionContext,
        needed: &ColumnSet,
        includes_cross_products: bool,
    ) -> PartialJoin {
        let mut indexes: Vec<Option<(Vec<JoinKey>, HashIndex)>> =
            self.build_tables.iter().map(|_| None).collect();
        loop {
            self.pipeline = prepare_input(context, self.pipeline, &mut self.conditions, needed);
            let mut best = None;
            for (table_index, (table, index)) in
                self.build_tables.iter().zip(&mut indexes).enumerate()
            {
                let (join_conditions, _) = self.split_conditions(&table.attrs);
                if join_conditions.keys.is_empty() && !includes_cross_products {
                    continue;
                }
                index.take_if(|(keys, _)| *keys != join_conditions.keys);
                let mut scaled_fanout = 0;
                if !join_conditions.keys.is_empty() {
                    let create_index = || {
                        (
                            join_conditions.keys.clone(),
                            hash::build_index(table, 1, &join_conditions),
                        )
                    };
                    let distinct =
                        table.batch.rows - index.get_or_insert_with(create_index).1.duplicate_count;
                    scaled_fanout = 4 * table.batch.rows.max(1) / distinct.max(1);
                }
                let has_no_key = join_conditions.keys.is_empty();
                let rank = TableRank {
                    has_no_key,
                    is_cross_product: has_no_key && join_conditions.residual.is_empty(),
                    scaled_fanout,
                    row_count: table.batch.rows,
                    table_index,
                };
                best = Some(best.map_or(rank, |best| rank.min(best)));
            }
            let Some(TableRank { table_index, .. }) = best else { return self };
            let table = self.build_tables.remove(table_index);
            let join_conditions = self.take_conditions(&table.attrs);
            let index = indexes
                .remove(table_index)
                .map_or_else(|| hash::build_index(&table, 1, &join_conditions), |(_, index)| index);
            let join =
                HashJoin { kind: None, conditions: &join_conditions, table, build_side: 1, index };
            self.pipeline =
                join.probe_with(self.pipeline, &add_condition_columns(needed, &self.conditions));
        }
    }
}
