//! Sliding window aggregation in amortized constant time for each row.
//!
//! The frame is a queue kept as two stacks, so nothing is ever subtracted, and sums of doubles do
//! not drift.

use crate::eval::encode_finite;
use crate::row;
use alloc::collections::VecDeque;
use strongroom_protocol::logical_plan::AggregateFunction;
use strongroom_protocol::message::DataError;
use strongroom_protocol::types::{Type, Value, key_to_double};
use strongroom_protocol::window::FrameAggregate;

/// The aggregate of some rows. `None` means no rows, which differs from an aggregate of NULLs.
pub(super) type PartialAggregate = Option<Value>;

#[derive(Clone, Copy)]
pub(super) struct Monoid {
    aggregate: FrameAggregate,
    ty: Type,
    max_magnitude: u128,
}

impl Monoid {
    pub fn new(aggregate: FrameAggregate, ty: Type) -> Monoid {
        Monoid { aggregate, ty, max_magnitude: ty.range().1 as u128 }
    }

    #[inline]
    pub fn combine(
        &self,
        earlier: PartialAggregate,
        later: PartialAggregate,
        data_error: &mut Option<DataError>,
    ) -> PartialAggregate {
        let (earlier, later) = match (earlier, later) {
            (Some(earlier), Some(later)) => (earlier, later),
            (earlier, later) => return earlier.or(later),
        };
        Some(match (self.aggregate, earlier, later) {
            (FrameAggregate::First, first, _) | (FrameAggregate::Last, _, first) => first,
            (_, Value::Null, non_null) | (_, non_null, Value::Null) => non_null,
            (FrameAggregate::Fold(AggregateFunction::Min), a, b) => a.min(b),
            (FrameAggregate::Fold(AggregateFunction::Max), a, b) => a.max(b),
            (_, Value::Int(a), Value::Int(b)) => {
                let sum = match self.ty {
                    Type::Double => {
                        encode_finite(key_to_double(a as i64) + key_to_double(b as i64)).ok()
                    }
                    _ => a.checked_add(b).filter(|sum| sum.unsigned_abs() <= self.max_magnitude),
                };
                Value::Int(sum.unwrap_or_else(|| {
                    data_error.get_or_insert(DataError::Overflow);
                    0
                }))
            }
            _ => unreachable!("a validated plan sums only numbers"),
        })
    }
}

/// A key, and the aggregate of the rows with that key.
type FrameEntry = (i128, PartialAggregate);

pub(super) struct SlidingFrame {
    pub monoid: Monoid,
    /// The frame's older entries, its newer entries, and then the entries past its current end. An
    /// older entry holds the aggregate from itself to the last older entry.
    entries: VecDeque<FrameEntry>,
    older_count: usize,
    /// The number of older and newer entries together.
    frame_length: usize,
    newer_total: PartialAggregate,
    /// The maximum entry count within the memory budget.
    capacity: usize,
}

impl SlidingFrame {
    pub fn new(monoid: Monoid, memory_bytes: usize) -> SlidingFrame {
        // Reallocation also needs the old buffer, which is at most 1/8 of the size.
        let capacity =
            memory_bytes / (size_of::<FrameEntry>() * 9 / 8 + 4 * row::get_max_chars(monoid.ty));
        SlidingFrame {
            monoid,
            entries: VecDeque::new(),
            older_count: 0,
            frame_length: 0,
            newer_total: None,
            capacity,
        }
    }

    pub fn clear(&mut self) {
        self.entries.clear();
        self.older_count = 0;
        self.frame_length = 0;
        self.newer_total = None;
    }

    fn reserve_entry(&mut self) -> bool {
        let entry_count = self.entries.len();
        let target_capacity =
            if entry_count > self.capacity / 16 { self.capacity } else { 2 * entry_count + 1 };
        entry_count < self.entries.capacity()
            || (entry_count < target_capacity
                && self.entries.try_reserve_exact(target_capacity - entry_count).is_ok())
    }

    pub fn push(&mut self, key: i128, value: Value, data_error: &mut Option<DataError>) {
        if !self.reserve_entry() {
            data_error.get_or_insert(DataError::FrameTooLong);
            self.clear();
        }
        let has_pending = self.entries.len() > self.frame_length;
        let peer_total =
            self.entries.pop_back_if(|last| has_pending && last.0 == key).and_then(|last| last.1);
        self.entries.push_back((key, self.monoid.combine(peer_total, Some(value), data_error)));
    }

    /// Replaces `push` and `aggregate_range` for a running aggregate, whose frame no row leaves.
    /// Returns the aggregate so far, with `value` only if `includes_current`.
    pub fn push_running(
        &mut self,
        value: Value,
        includes_current: bool,
        data_error: &mut Option<DataError>,
    ) -> PartialAggregate {
        let before = self.newer_total.take();
        let without = (!includes_current).then(|| before.clone());
        self.newer_total = self.monoid.combine(before, Some(value), data_error);
        without.unwrap_or_else(|| self.newer_total.clone())
    }

    /// Returns the aggregate of the rows with keys in `start..=end`. Neither bound may decrease
    /// between calls.
    pub fn aggregate_range(
        &mut self,
        [start, end]: [Option<i128>; 2],
        data_error: &mut Option<DataError>,
    ) -> PartialAggregate {
        let monoid = &self.monoid;
        let entries = &mut self.entries;
        while let Some((key, total)) =
            entries.get(self.frame_length).filter(|e| end.is_none_or(|end| e.0 <= end)).cloned()
        {
            self.newer_total = monoid.combine(self.newer_total.take(), total.clone(), data_error);
            if start.is_none() {
                // No entry ever leaves this frame, so only the aggregate is needed.
                entries.pop_front();
            } else if self.frame_length > self.older_count
                && entries[self.frame_length - 1].0 == key
            {
                entries.remove(self.frame_length);
                entries[self.frame_length - 1].1 =
                    monoid.combine(entries[self.frame_length - 1].1.take(), total, data_error);
            } else {
                self.frame_length += 1;
            }
        }
        while self.frame_length > 0 && start.is_some_and(|start| entries[0].0 < start) {
            if self.older_count == 0 {
                entries.range_mut(..self.frame_length).rfold(None, |later, (_, total)| {
                    *total = monoid.combine(total.take(), later, data_error);
                    total.clone()
                });
                self.older_count = self.frame_length;
                self.newer_total = None;
            }
            entries.pop_front();
            self.older_count -= 1;
            self.frame_length -= 1;
        }
        let older =
            entries.front().filter(|_| self.older_count > 0).and_then(|entry| entry.1.clone());
        monoid.combine(older, self.newer_total.clone(), data_error)
    }
}
