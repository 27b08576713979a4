//! GROUP BY: in a hash table if the groups fit, and otherwise over sorted rows.

pub(crate) mod accumulators;
mod group_values;
mod hash_aggregate;

pub use hash_aggregate::HashAggregator;

use crate::context::{ExecutionContext, Result};
use crate::pipeline::{OutputRate, Pipeline, emit_batch};
use crate::sort::SpilledRows;
use crate::table::{MemoryTable, TableBuilder};
use crate::{keys, row};
use accumulators::Accumulator;
use alloc::rc::Rc;
use alloc::vec;
use alloc::vec::Vec;
use strongroom_protocol::column::{Batch, Column};
use strongroom_protocol::expr::ColumnId;
use strongroom_protocol::logical_plan::{Aggregate, Attribute, SortKey};

pub(crate) fn build_aggregate(
    context: &mut ExecutionContext,
    pipeline: Pipeline,
    keys: &[ColumnId],
    aggregates: &[Aggregate],
) -> Result<Pipeline> {
    let grouping = GroupingSpec::new(&pipeline.attrs, keys, aggregates, !keys.is_empty());
    if keys.is_empty() {
        return grouping.aggregate_ungrouped(context, &pipeline);
    }
    if let Some(table) = grouping.aggregate_by_hash(context, &pipeline)? {
        return Ok(table.into_pipeline());
    }
    let order = SortKey::make_total_order(&[], keys.iter().copied());
    Ok(grouping.aggregate_sorted(SpilledRows::sort(context, pipeline, &order)?))
}

struct GroupingSpec {
    /// The key's column indexes in the input.
    key_indexes: Vec<usize>,
    key_attrs: Vec<Attribute>,
    /// Empty accumulators, cloned for each run.
    accumulators: Vec<Accumulator>,
}

impl GroupingSpec {
    fn new(
        input: &[Attribute],
        keys: &[ColumnId],
        aggregates: &[Aggregate],
        has_no_empty_group: bool,
    ) -> GroupingSpec {
        let accumulators =
            aggregates.iter().map(|a| Accumulator::new(a, input, has_no_empty_group)).collect();
        let key = row::find_column_indexes(input, keys.iter().copied());
        GroupingSpec {
            key_attrs: key.iter().map(|&index| input[index]).collect(),
            key_indexes: key,
            accumulators,
        }
    }

    /// Bytes for each group, beyond its key.
    fn bytes_per_group(&self) -> usize {
        self.accumulators.iter().map(Accumulator::bytes_per_group).sum::<usize>()
            + group_values::BYTES_PER_GROUP
    }

    fn result_attrs(&self) -> Vec<Attribute> {
        self.accumulators.iter().map(|accumulator| accumulator.attr).collect()
    }

    fn aggregate_ungrouped(
        mut self,
        context: &mut ExecutionContext,
        pipeline: &Pipeline,
    ) -> Result<Pipeline> {
        self.accumulators.iter_mut().for_each(|accumulator| accumulator.resize(1));
        pipeline.run(context, &mut |context, batch| {
            let groups = vec![0; batch.rows];
            self.accumulators.iter_mut().for_each(|accumulator| {
                accumulator.update(&batch, &groups, &mut context.data_error)
            });
            Ok(())
        })?;
        Ok(Pipeline::from_row(
            self.result_attrs(),
            Batch::new(1, finish_accumulators(context, &mut self.accumulators, 1)),
        ))
    }

    fn aggregate_by_hash(
        &self,
        context: &mut ExecutionContext,
        pipeline: &Pipeline,
    ) -> Result<Option<MemoryTable>> {
        let keys =
            TableBuilder::new(context, &self.key_attrs, pipeline.max_rows, self.bytes_per_group());
        let mut aggregator = Some(HashAggregator::with_builder(self, keys));
        pipeline.run_with_statistics(context, &mut |context, batch| {
            aggregator.take_if(|aggregator| !aggregator.push(&batch, &mut context.data_error));
            Ok(())
        })?;
        Ok(aggregator.map(|aggregator| {
            let (keys, results) = aggregator.into_columns(&mut context.data_error);
            keys.finish_with_columns(context, &self.result_attrs(), results)
        }))
    }

    fn aggregate_sorted(self, rows: SpilledRows) -> Pipeline {
        let attrs = [self.key_attrs.clone(), self.result_attrs()].concat();
        // The last group is complete only after the last slot, so it takes one more slot.
        let output_rate = OutputRate::Bounded(rows.sorted.slot_count + 1);
        Pipeline::new(attrs, rows.max_rows, output_rate, move |context, sink| {
            let mut accumulators = self.accumulators.clone();
            let mut emit_groups = |context: &mut ExecutionContext,
                                   accumulators: &mut [Accumulator],
                                   mut keys: Batch| {
                keys.columns.extend(
                    finish_accumulators(context, accumulators, keys.rows).into_iter().map(Rc::new),
                );
                emit_batch(context, sink, keys)
            };
            // The key of the group that the next batch may continue.
            let mut open_key = Batch::empty(self.key_attrs.iter().map(|attr| attr.ty));
            rows.read(context, 0..u64::MAX, &mut |context, batch, slot_count| {
                if batch.rows > 0 {
                    let (groups, keys) = find_key_runs(&open_key, &batch.select(&self.key_indexes));
                    for accumulator in &mut accumulators {
                        accumulator.resize(keys.rows);
                        accumulator.update(&batch, &groups, &mut context.data_error);
                    }
                    open_key = keys.slice(keys.rows - 1..keys.rows);
                    emit_groups(context, &mut accumulators, keys.slice(0..keys.rows - 1))?;
                }
                context.advance_slots(slot_count)
            })?;
            emit_groups(context, &mut accumulators, open_key)?;
            context.advance_slots(1)
        })
    }
}

fn finish_accumulators(
    context: &mut ExecutionContext,
    accumulators: &mut [Accumulator],
    groups: usize,
) -> Vec<Column> {
    accumulators
        .iter_mut()
        .map(|accumulator| accumulator.finish(groups, &mut context.data_error))
        .collect()
}

/// Numbers the runs of equal keys. `open_key` has one row or none, and counts as the first run.
/// Returns each row's run index and each run's key.
fn find_key_runs(open_key: &Batch, key: &Batch) -> (Vec<u32>, Batch) {
    let continues_open_group =
        open_key.rows == 1 && keys::compare_rows(&open_key.columns, 0, &key.columns, 0).is_eq();
    let mut starts = Vec::with_capacity(key.rows);
    let runs = keys::with_comparator!(&key.columns, &key.columns, |compare| {
        let run = |row| {
            let starts_run =
                if row == 0 { !continues_open_group } else { compare(row - 1, row).is_ne() };
            if starts_run {
                starts.push(row as u32);
            }
            (open_key.rows + starts.len() - 1) as u32
        };
        (0..key.rows).map(run).collect()
    });
    let mut keys = open_key.clone();
    keys.append(&key.gather(&starts));
    (runs, keys)
}
