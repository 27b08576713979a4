//! In-memory hash aggregation, on the card or at a table's owner.

use super::GroupingSpec;
use super::accumulators::Accumulator;
use super::group_values::GroupValues;
use crate::table::TableBuilder;
use alloc::rc::Rc;
use alloc::vec::Vec;
use strongroom_protocol::column::{Batch, Column};
use strongroom_protocol::logical_plan::Attribute;
use strongroom_protocol::message::DataError;
use strongroom_protocol::plan;

pub struct HashAggregator {
    key_indexes: Vec<usize>,
    groups: GroupValues,
    accumulators: Vec<Accumulator>,
    /// The maximum number of groups within the memory budget.
    max_group_count: usize,
    chunk_rows: usize,
}

impl HashAggregator {
    /// For pre-aggregation of an owner's rows of `attrs`, with no memory limit.
    pub fn new(attrs: &[Attribute], grouping: &plan::InputGrouping) -> HashAggregator {
        let keys: Vec<_> = attrs[..grouping.key_count.into()].iter().map(|attr| attr.id).collect();
        let grouping = GroupingSpec::new(attrs, &keys, &grouping.aggregates, true);
        HashAggregator::with_builder(
            &grouping,
            TableBuilder::with_budget(usize::MAX / 16, &grouping.key_attrs, u64::MAX, 0),
        )
    }

    pub(super) fn with_builder(grouping: &GroupingSpec, keys: TableBuilder) -> HashAggregator {
        HashAggregator {
            max_group_count: keys.row_limit(),
            chunk_rows: keys.chunk_rows(),
            key_indexes: grouping.key_indexes.clone(),
            groups: GroupValues::new(keys),
            accumulators: grouping.accumulators.clone(),
        }
    }

    pub fn group_count(&self) -> usize {
        self.groups.keys.row_count
    }

    /// Returns false if the groups of `batch` exceed the memory budget.
    pub fn push(&mut self, batch: &Batch, data_error: &mut Option<DataError>) -> bool {
        batch.chunks(self.chunk_rows).all(|batch| {
            self.push_chunk(&batch, data_error) && self.group_count() <= self.max_group_count
        })
    }

    fn push_chunk(&mut self, batch: &Batch, data_error: &mut Option<DataError>) -> bool {
        let Some(group_indexes) = self.groups.assign_groups(&batch.select(&self.key_indexes))
        else {
            return false;
        };
        let keys = &self.groups.keys;
        let fits =
            self.accumulators.iter_mut().all(|accumulator| accumulator.reserve(keys.row_capacity));
        for accumulator in self.accumulators.iter_mut().filter(|_| fits) {
            accumulator.resize(keys.row_count);
            accumulator.update(batch, &group_indexes, data_error);
        }
        fits
    }

    /// The keys, and the aggregates' results.
    pub(super) fn into_columns(
        mut self,
        data_error: &mut Option<DataError>,
    ) -> (TableBuilder, Vec<Column>) {
        let keys = { self.groups }.keys;
        let results = self
            .accumulators
            .iter_mut()
            .map(|accumulator| accumulator.finish(keys.row_count, data_error))
            .collect();
        (keys, results)
    }

    pub fn finish(self, data_error: &mut Option<DataError>) -> Batch {
        let (mut keys, results) = self.into_columns(data_error);
        let mut batch = keys.take_batch();
        batch.columns.extend(results.into_iter().map(Rc::new));
        batch
    }
}
