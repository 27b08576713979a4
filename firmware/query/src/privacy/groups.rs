//! Adds up the contributions of each group, and releases the groups that the plan selects.
//!
//! The groups stay in memory if their maximum count fits. Otherwise the contributions go through an
//! oblivious sort, padded to their maximum count. Neither maximum depends on protected rows.

use super::bounds::ValueRange;
use super::create_rng;
use super::measures::MeasureAccumulator;
use crate::context::{ExecutionContext, Result};
use crate::pipeline::{OutputRate, Pipeline, Sink, emit_batch};
use crate::sort::SpilledRows;
use crate::{keys, row};
use alloc::collections::BTreeMap;
use alloc::rc::Rc;
use alloc::vec;
use alloc::vec::Vec;
use core::ops::Range;
use strongroom_noise::SecureRng;
use strongroom_protocol::column::{Batch, Column, ColumnData};
use strongroom_protocol::digest::Hash;
use strongroom_protocol::logical_plan::{Attribute, SortKey};
use strongroom_protocol::privacy::{GroupSelection, Mechanism, NoisyAggregate};
use strongroom_protocol::size_class::round_row_count;
use strongroom_protocol::types::{Type, Value, double_to_key};

/// The minimum memory budget for groups.
const MIN_GROUP_BYTES: u64 = 64 << 10;

/// Bytes for each group's entry in a half-full B-tree, beyond its key's values.
const ENTRY_BYTES: usize = 64;

/// Bytes for one value of a key in that tree, beyond its text.
const KEY_VALUE_BYTES: usize = size_of::<Value>() + 8;

pub(super) struct GroupAggregator {
    key_count: usize,
    result_types: Vec<Type>,
    /// The noisy subject count that a group needs, if its key is not public.
    min_count: Option<i64>,
    /// Each accumulator, with its range of a group's state.
    accumulators: Vec<(MeasureAccumulator, Range<usize>)>,
    state_length: usize,
    seed: Hash,
}

impl GroupAggregator {
    pub fn new(
        aggregate: &NoisyAggregate,
        mechanism: Mechanism,
        ranges: &[Option<ValueRange>],
        seed: Hash,
    ) -> GroupAggregator {
        let mut accumulators = Vec::new();
        let mut state_length = 0;
        for (measure, &range) in aggregate.measures.iter().zip(ranges) {
            let accumulator = MeasureAccumulator::new(measure, mechanism, range);
            let start = state_length;
            state_length += accumulator.state_length();
            accumulators.push((accumulator, start..state_length));
        }
        GroupAggregator {
            key_count: aggregate.key_count.into(),
            result_types: aggregate.result_fields().iter().map(|field| field.ty).collect(),
            min_count: match aggregate.groups {
                GroupSelection::Threshold { min_count } => Some(min_count),
                _ => None,
            },
            accumulators,
            state_length,
            seed,
        }
    }

    /// `max_group_count` bounds the groups among `contributions`. Every run of the result adds the
    /// same noise.
    pub fn aggregate(
        self,
        context: &mut ExecutionContext,
        contributions: Pipeline,
        max_group_count: u64,
        public_keys: Option<Pipeline>,
    ) -> Result<Pipeline> {
        let public_key_count = public_keys
            .as_ref()
            .map(|keys| keys.get_statistics(context))
            .transpose()?
            .map(|statistics| statistics.row_count);
        let group_count = match public_key_count {
            _ if self.key_count == 0 => 1,
            // The host sees whether the groups fit, so that follows from a rounded count.
            Some(count) => count.next_power_of_two(),
            None => max_group_count,
        };
        let key_attrs = &contributions.attrs[..self.key_count];
        let key_bytes: usize =
            key_attrs.iter().map(|attr| KEY_VALUE_BYTES + 4 * row::get_max_chars(attr.ty)).sum();
        let state_bytes: usize =
            self.accumulators.iter().map(|(a, _)| 8 * a.max_state_length()).sum();
        let bytes = group_count.saturating_mul((ENTRY_BYTES + key_bytes + state_bytes) as u64);
        let attrs = self.result_types.iter().map(|&ty| Attribute {
            id: context.allocate_column_id(),
            ty,
            nullable: true,
        });
        let attrs: Vec<Attribute> = attrs.collect();
        if self.key_count == 0
            || bytes <= (context.memory.free_bytes() as u64 / 4 * 3).max(MIN_GROUP_BYTES)
        {
            let reservation = context.memory.reserve_fixed(bytes as usize);
            let groups = self.accumulate_in_memory(context, &contributions, public_keys)?;
            return Ok(Pipeline::new(
                attrs,
                group_count,
                OutputRate::Bounded(group_count),
                move |context, sink| {
                    let _reservation = &reservation;
                    let mut writer = GroupWriter::new(&self);
                    for (key, state) in &groups {
                        writer.release(context, sink, key, state)?;
                    }
                    writer.flush(context, sink)?;
                    context.advance_slots(group_count)
                },
            ));
        }
        let public_keys = public_keys.zip(public_key_count);
        let sorted = self.sort_contributions(context, contributions, public_keys)?;
        // The last group is known to be complete only after the last slot.
        let output_rate = OutputRate::Bounded(sorted.sorted.slot_count + 1);
        Ok(Pipeline::new(attrs, sorted.max_rows, output_rate, move |context, sink| {
            self.release_sorted(context, sink, &sorted)
        }))
    }

    /// A B-tree, since a recipient could choose keys that collide in a hash table.
    fn accumulate_in_memory(
        &self,
        context: &mut ExecutionContext,
        contributions: &Pipeline,
        public_keys: Option<Pipeline>,
    ) -> Result<BTreeMap<Vec<Value>, Vec<u64>>> {
        let mut groups = BTreeMap::new();
        if self.key_count == 0 {
            groups.insert(Vec::new(), vec![0; self.state_length]);
        }
        if let Some(keys) = public_keys {
            keys.run(context, &mut |_, batch| {
                groups.extend(
                    (0..batch.rows)
                        .map(|row| (self.read_key(&batch, row), vec![0; self.state_length])),
                );
                Ok(())
            })?;
        }
        let rng = &mut create_rng(&self.seed, "rounding");
        contributions.run(context, &mut |_, batch| {
            let levels = self.compute_levels(&batch, rng);
            for rows in self.find_runs(&batch) {
                let key = self.read_key(&batch, rows.start);
                let state = match self.min_count {
                    Some(_) => {
                        Some(groups.entry(key).or_insert_with(|| vec![0; self.state_length]))
                    }
                    None => groups.get_mut(&key),
                };
                if let Some(state) = state {
                    self.accumulate(state, &levels, rows);
                }
            }
            Ok(())
        })?;
        Ok(groups)
    }

    /// Sorts by key, and then by a last column that is NULL in the rows of `public_keys`, which
    /// come first. `public_keys` includes their row count.
    fn sort_contributions(
        &self,
        context: &mut ExecutionContext,
        contributions: Pipeline,
        public_keys: Option<(Pipeline, u64)>,
    ) -> Result<SpilledRows> {
        let marker =
            Attribute { id: context.allocate_column_id(), ty: Type::Boolean, nullable: true };
        let attrs = [&contributions.attrs[..], &[marker]].concat();
        let mut row_count = contributions.max_rows;
        let mut inputs = vec![contributions.map(attrs.clone(), usize::MAX, |_, mut batch| {
            batch.columns.push(Rc::new(ColumnData::I32(vec![1; batch.rows]).into()));
            batch
        })];
        if let Some((keys, key_count)) = public_keys {
            row_count =
                row_count.saturating_add(round_row_count(key_count, row::get_row_bytes(&attrs)));
            let other_attrs = attrs[self.key_count..].to_vec();
            inputs.push(keys.map(
                attrs.clone(),
                row::get_batch_rows(&attrs),
                move |_, mut batch| {
                    let nulls = other_attrs
                        .iter()
                        .map(|attr| Column::repeat(&Value::Null, attr.ty, batch.rows));
                    batch.columns.extend(nulls.map(Rc::new));
                    batch
                },
            ));
        }
        let mut order =
            SortKey::make_total_order(&[], attrs[..self.key_count].iter().map(|attr| attr.id));
        order.push(SortKey { nulls_first: true, ..SortKey::ascending(marker.id) });
        SpilledRows::sort(context, Pipeline::concat(attrs, inputs).pad_to(row_count), &order)
    }

    fn release_sorted(
        &self,
        context: &mut ExecutionContext,
        sink: &mut Sink,
        sorted: &SpilledRows,
    ) -> Result {
        let mut writer = GroupWriter::new(self);
        // The key of the group that is being accumulated, and whether it may be released.
        let mut current: Option<(Vec<Value>, bool)> = None;
        let mut state = vec![0; self.state_length];
        let rng = &mut create_rng(&self.seed, "rounding");
        sorted.read(context, 0..u64::MAX, &mut |context, batch, slot_count| {
            let levels = self.compute_levels(&batch, rng);
            let marker = batch.columns.last().expect("the marker is a column");
            for rows in self.find_runs(&batch) {
                let key = self.read_key(&batch, rows.start);
                let public_count = rows.clone().take_while(|&row| marker.is_null(row)).count();
                if current.as_ref().is_none_or(|(current_key, _)| *current_key != key) {
                    let is_candidate = self.min_count.is_some() || public_count > 0;
                    if let Some((complete_key, true)) = current.replace((key, is_candidate)) {
                        writer.release(context, sink, &complete_key, &state)?;
                    }
                    state.fill(0);
                }
                self.accumulate(&mut state, &levels, rows.start + public_count..rows.end);
            }
            writer.flush(context, sink)?;
            context.advance_slots(slot_count)
        })?;
        if let Some((key, true)) = current {
            writer.release(context, sink, &key, &state)?;
        }
        writer.flush(context, sink)?;
        context.advance_slots(1)
    }

    fn read_key(&self, batch: &Batch, row: usize) -> Vec<Value> {
        batch.columns[..self.key_count].iter().map(|column| column.value(row)).collect()
    }

    /// The ranges of adjacent rows that have equal keys.
    fn find_runs(&self, batch: &Batch) -> Vec<Range<usize>> {
        let key = &batch.columns[..self.key_count];
        let mut runs = Vec::new();
        let mut start = 0;
        keys::with_comparator!(key, key, |compare| for end in 1..=batch.rows {
            if end == batch.rows || compare(start, end).is_ne() {
                runs.push(start..end);
                start = end;
            }
        });
        runs
    }

    fn compute_levels(&self, batch: &Batch, rng: &mut SecureRng) -> Vec<Vec<u32>> {
        let columns = self.accumulators.iter().zip(&batch.columns[self.key_count..]);
        columns.map(|((accumulator, _), column)| accumulator.compute_levels(column, rng)).collect()
    }

    fn accumulate(&self, state: &mut [u64], levels: &[Vec<u32>], rows: Range<usize>) {
        for ((accumulator, state_range), levels) in self.accumulators.iter().zip(levels) {
            accumulator.accumulate(&mut state[state_range.clone()], &levels[rows.clone()]);
        }
    }
}

/// Adds noise to groups, and collects those that are released into batches.
struct GroupWriter<'a> {
    aggregator: &'a GroupAggregator,
    rng: SecureRng,
    columns: Vec<Column>,
    row_count: usize,
    batch_rows: usize,
}

impl GroupWriter<'_> {
    fn new(aggregator: &GroupAggregator) -> GroupWriter<'_> {
        let types = &aggregator.result_types;
        let row_bytes: usize = types.iter().map(|&ty| row::get_max_value_bytes(ty)).sum();
        GroupWriter {
            aggregator,
            rng: create_rng(&aggregator.seed, "noise"),
            columns: types.iter().map(|&ty| Column::empty(ty)).collect(),
            row_count: 0,
            batch_rows: (64 << 10) / row_bytes.max(1),
        }
    }

    fn release(
        &mut self,
        context: &mut ExecutionContext,
        sink: &mut Sink,
        key: &[Value],
        state: &[u64],
    ) -> Result {
        let mut results = Vec::new();
        for (accumulator, state_range) in &self.aggregator.accumulators {
            accumulator.release(&state[state_range.clone()], &mut self.rng, &mut results);
            // The first measure is the subject count, so a suppressed group draws no other noise.
            if self
                .aggregator
                .min_count
                .is_some_and(|min_count| results[0] < Some(min_count as f64))
            {
                return Ok(());
            }
        }
        let to_value = |result: Option<f64>| {
            result.map_or(Value::Null, |value| Value::Int(double_to_key(value).into()))
        };
        let values = key.iter().cloned().chain(results.into_iter().map(to_value));
        self.columns.iter_mut().zip(values).for_each(|(column, value)| column.push(&value));
        self.row_count += 1;
        if self.row_count >= self.batch_rows { self.flush(context, sink) } else { Ok(()) }
    }

    fn flush(&mut self, context: &mut ExecutionContext, sink: &mut Sink) -> Result {
        let empty = self.aggregator.result_types.iter().map(|&ty| Column::empty(ty)).collect();
        let columns = core::mem::replace(&mut self.columns, empty);
        emit_batch(context, sink, Batch::new(core::mem::take(&mut self.row_count), columns))
    }
}
