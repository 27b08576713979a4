//! Limits the groups that a subject contributes to, and its rows in each.
//!
//! Invariant: after `ContributionLimiter::apply`, a subject has rows in at most `max_groups`
//! groups, and at most `max_rows_per_group` in each. The noise multipliers are calibrated to those
//! limits.

use super::operators::{SizeBound, order_by_subject};
use super::partitions::shuffle_prefix;
use crate::context::ExecutionContext;
use crate::keys;
use alloc::rc::Rc;
use alloc::vec;
use alloc::vec::Vec;
use core::ops::Range;
use strongroom_noise::SecureRng;
use strongroom_protocol::column::{Batch, Column, ColumnData};
use strongroom_protocol::logical_plan::Attribute;
use strongroom_protocol::privacy::{ContributionLimits, Measure, NoisyAggregate, Statistic};
use strongroom_protocol::types::Type;

/// Upper bounds on all subjects' contributions together.
pub(super) struct ContributionBound {
    pub row_count: u64,
    pub group_count: u64,
}

pub(super) struct ContributionLimiter {
    /// The key, and then a column for each measure. A count's column is 1 in the rows that count.
    pub attrs: Vec<Attribute>,
    key_count: usize,
    measures: Vec<Measure>,
    limits: ContributionLimits,
}

impl ContributionLimiter {
    pub fn new(
        context: &mut ExecutionContext,
        aggregate: &NoisyAggregate,
        limits: ContributionLimits,
    ) -> ContributionLimiter {
        let fields = &aggregate.rows.fields;
        let key_count = usize::from(aggregate.key_count);
        let value_types = aggregate.measures.iter().map(|measure| match measure.value {
            Some(index) if measure.statistic.bounds().is_some() => fields[usize::from(index)].ty,
            _ => Type::Boolean,
        });
        let types = fields[..key_count].iter().map(|field| field.ty).chain(value_types);
        let attrs = types
            .map(|ty| Attribute { id: context.allocate_column_id(), ty, nullable: true })
            .collect();
        ContributionLimiter { attrs, key_count, measures: aggregate.measures.clone(), limits }
    }

    pub fn bound_contributions(&self, rows: SizeBound) -> ContributionBound {
        let groups_per_subject = if self.key_count == 0 { 1 } else { self.limits.max_groups };
        let group_count = rows.subject_count.saturating_mul(groups_per_subject.into());
        let row_count = group_count.saturating_mul(self.limits.max_rows_per_group.into());
        ContributionBound {
            row_count: row_count.min(rows.row_count),
            group_count: group_count.min(rows.row_count),
        }
    }

    /// Keeps a uniformly random selection of each subject's groups, and of its rows in each of
    /// them. `batch` has all the rows of `subjects`.
    pub fn apply(&self, subjects: Range<u32>, batch: &Batch, rng: &mut SecureRng) -> Batch {
        let (mut order, ends) = order_by_subject(batch, &subjects);
        let key = &batch.columns[..self.key_count];
        let mut retained = Vec::with_capacity(batch.rows);
        // For each retained group: where it starts in `retained`, and all its rows in `order`.
        let mut contributions: Vec<(usize, Range<usize>)> = Vec::new();
        let mut groups = Vec::new();
        let mut start = 0;
        for end in ends.into_iter().map(|end| end as usize) {
            find_groups(key, &mut order, start..end, &mut groups);
            sample_prefix(&mut groups, self.limits.max_groups, rng).iter().for_each(|group| {
                contributions.push((retained.len(), group.clone()));
                let rows = &mut order[group.clone()];
                retained.extend_from_slice(sample_prefix(
                    rows,
                    self.limits.max_rows_per_group,
                    rng,
                ));
            });
            start = end;
        }

        let create_column = |measure: &Measure| {
            let values = measure.value.map(|index| &*batch.columns[usize::from(index)]);
            let has_value = |&row: &u32| values.is_none_or(|values| !values.is_null(row as usize));
            match (&measure.statistic, values) {
                (Statistic::SubjectCount, _) => {
                    // A subject counts even if its only rows with a value were not retained.
                    let mut flags = vec![0; retained.len()];
                    for (first, rows) in &contributions {
                        flags[*first] = order[rows.clone()].iter().any(has_value).into();
                    }
                    ColumnData::I32(flags).into()
                }
                (Statistic::RowCount, _) | (_, None) => {
                    ColumnData::I32(retained.iter().map(|row| has_value(row).into()).collect())
                        .into()
                }
                (_, Some(values)) => values.gather(&retained),
            }
        };
        let keys = key.iter().map(|column| column.gather(&retained));
        Batch::new(retained.len(), keys.chain(self.measures.iter().map(create_column)))
    }
}

/// All of `items`, or a uniformly random selection of `limit` of them.
fn sample_prefix<'a, T>(items: &'a mut [T], limit: u32, rng: &mut SecureRng) -> &'a [T] {
    let count = items.len().min(limit as usize);
    if count < items.len() {
        shuffle_prefix(items, count, rng);
    }
    &items[..count]
}

/// Sorts one subject's `range` of `order` by `key`, and sets `groups` to the ranges of equal keys.
fn find_groups(
    key: &[Rc<Column>],
    order: &mut [u32],
    range: Range<usize>,
    groups: &mut Vec<Range<usize>>,
) {
    groups.clear();
    let mut start = range.start;
    let rows = &mut order[range];
    let Some((first, rest)) = rows.split_first() else { return };
    keys::with_comparator!(key, key, |compare| {
        let compare = |a: &u32, b: &u32| compare(*a as usize, *b as usize);
        if rest.iter().all(|row| compare(first, row).is_eq()) {
            return groups.push(start..start + rows.len());
        }
        rows.sort_unstable_by(compare);
        for group in rows.chunk_by(|a, b| compare(a, b).is_eq()) {
            groups.push(start..start + group.len());
            start += group.len();
        }
    });
}
