//! Distributed joins. The largest input is partitioned. Each other input is either copartitioned on
//! a join key or broadcast, whichever has the lower estimated cost.

use super::DistributedPlanner;
use super::distribution::{DistributedPlan, Distribution};
use crate::context::Result;
use alloc::vec;
use alloc::vec::Vec;
use core::cmp::Reverse;
use strongroom_protocol::expr::{ColumnId, ColumnSet, Comparison, Expr, Op};
use strongroom_protocol::logical_plan::{JoinType, LogicalPlan, Operator, collect_ids};

/// An equi-join key: a column of the rows joined so far, and one of the next input.
type EquiJoinKey = (ColumnId, ColumnId);

/// A possible next input of an inner join. The smallest in the derived order is chosen.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct JoinCandidate {
    is_cross_product: bool,
    needs_shuffle: bool,
    index: usize,
    /// The key to copartition on, or `None` to broadcast the input.
    join_key: Option<EquiJoinKey>,
    join_keys: Vec<EquiJoinKey>,
}

fn find_join_keys(
    conditions: &[Expr],
    joined: &DistributedPlan,
    side: &DistributedPlan,
) -> Vec<EquiJoinKey> {
    let joined = collect_ids(&joined.rel.get_attributes());
    let side = collect_ids(&side.rel.get_attributes());
    let join_key = |condition: &Expr| {
        let (Op::Compare(Comparison::Eq) | Op::NotDistinct, [a, b]) =
            (condition.op(), condition.args())
        else {
            return None;
        };
        let a = a.as_column()?;
        let b = b.as_column()?;
        [(a, b), (b, a)].into_iter().find(|(a, b)| joined.contains(a) && side.contains(b))
    };
    conditions.iter().filter_map(join_key).collect()
}

impl DistributedPlan {
    /// The maximum number of rows that match one value of `key_columns`, if any has a key limit.
    fn get_max_fanout(&self, key_columns: impl Iterator<Item = ColumnId>) -> Option<u64> {
        key_columns.filter_map(|column| self.max_rows_per_key.get(&column).copied()).min()
    }

    /// Updates the row bound, key limits and partitioning columns for a join with `side`.
    fn apply_join_bounds(
        &mut self,
        side: &DistributedPlan,
        join_keys: &[EquiJoinKey],
        is_inner: bool,
    ) {
        let fanout = side
            .get_max_fanout(join_keys.iter().map(|join_key| join_key.1))
            .unwrap_or(side.max_rows)
            .max(1);
        let reverse_fanout =
            self.get_max_fanout(join_keys.iter().map(|join_key| join_key.0)).filter(|_| is_inner);
        self.max_rows = self.max_rows.saturating_mul(fanout);
        self.max_rows_per_key.values_mut().for_each(|limit| *limit = limit.saturating_mul(fanout));
        let limits = side
            .max_rows_per_key
            .iter()
            .filter_map(|(&id, limit)| Some((id, limit.saturating_mul(reverse_fanout?))));
        self.max_rows_per_key.extend(limits);
        if let (Distribution::HashPartitioned(key_columns, _), true) =
            (&mut self.distribution, is_inner)
        {
            key_columns.extend(Vec::from_iter(
                join_keys
                    .iter()
                    .filter(|join_key| key_columns.contains(&join_key.0))
                    .map(|join_key| join_key.1),
            ));
        }
    }
}

impl DistributedPlanner<'_, '_, '_> {
    fn estimate_bytes(&self, distributed: &DistributedPlan, read_columns: &ColumnSet) -> u64 {
        self.estimate_total_rows(distributed)
            .saturating_mul(Self::estimate_row_bytes(distributed, read_columns))
    }

    /// Returns the cheapest key to copartition on, with its cost, if that is less than the cost of
    /// broadcasting `side`.
    fn choose_partition_key(
        &self,
        rows: &DistributedPlan,
        side: &DistributedPlan,
        join_keys: &[EquiJoinKey],
        read_columns: &ColumnSet,
    ) -> Option<(u64, EquiJoinKey)> {
        let cost = |&join_key: &EquiJoinKey| {
            let is_colocated =
                DistributedPlan::find_common_seed(&[(rows, join_key.0), (side, join_key.1)])
                    .is_some();
            let added_cost = self
                .estimate_partitioning_cost(rows, join_key.0, is_colocated, read_columns)?
                .saturating_sub(self.estimate_total_rows(rows) / self.card_count());
            let side_cost = self
                .estimate_partitioning_cost(side, join_key.1, is_colocated, read_columns)?
                .saturating_mul(Self::estimate_row_bytes(side, read_columns));
            Some((
                added_cost
                    .saturating_mul(Self::estimate_row_bytes(rows, read_columns))
                    .saturating_add(side_cost),
                join_key,
            ))
        };
        join_keys
            .iter()
            .filter_map(cost)
            .min()
            .filter(|&(cost, _)| cost < self.estimate_bytes(side, read_columns))
    }

    /// Partitions both inputs so that rows with equal join keys are on one card.
    fn copartition(
        &mut self,
        [left, right]: [DistributedPlan; 2],
        (a, b): EquiJoinKey,
        read_columns: &ColumnSet,
    ) -> Result<(DistributedPlan, DistributedPlan)> {
        let seed = self.choose_seed(&[(&left, a), (&right, b)]);
        Ok((
            self.partition_with_seed(left, a, seed, read_columns)?,
            self.partition_with_seed(right, b, seed, read_columns)?,
        ))
    }

    pub(super) fn plan_inner_join(
        &mut self,
        mut conditions: Vec<Expr>,
        mut sides: Vec<DistributedPlan>,
        read_columns: &ColumnSet,
    ) -> Result<DistributedPlan> {
        sides.sort_by_cached_key(|side| {
            (side.is_unpartitioned(), Reverse(self.estimate_bytes(side, read_columns)))
        });
        let first = sides.remove(0);
        // The first input is copartitioned with the largest input for which that beats a broadcast.
        let join_key = |side| {
            self.choose_partition_key(
                &first,
                side,
                &find_join_keys(&conditions, &first, side),
                read_columns,
            )
        };
        let matched =
            sides.iter().zip(0..).find_map(|(side, index)| Some((join_key(side)?.1, index)));
        let mut joined = match matched.filter(|_| first.distribution == Distribution::AtSource) {
            Some((join_key, index)) => {
                let (first, side) =
                    self.copartition([first, sides.remove(index)], join_key, read_columns)?;
                sides.insert(index, side);
                first
            }
            None => self.partition_at_source(first, None)?,
        };
        let mut input_count = 1;
        while !sides.is_empty() {
            let choice = |(side, index): (&DistributedPlan, usize)| {
                let join_keys = find_join_keys(&conditions, &joined, side);
                let join_key = self
                    .choose_partition_key(&joined, side, &join_keys, read_columns)
                    .map(|(_, join_key)| join_key);
                let needs_shuffle = join_key.is_some_and(|(a, b)| {
                    DistributedPlan::find_common_seed(&[(&joined, a), (side, b)]).is_none()
                });
                JoinCandidate {
                    is_cross_product: join_keys.is_empty(),
                    needs_shuffle,
                    index,
                    join_key,
                    join_keys,
                }
            };
            let JoinCandidate { needs_shuffle, index, join_key, join_keys, .. } =
                sides.iter().zip(0..).map(choice).min().expect("`sides` is not empty");
            if needs_shuffle {
                attach_conditions(
                    &mut joined.rel,
                    &mut conditions,
                    core::mem::replace(&mut input_count, 1),
                );
            }
            let side;
            (joined, side) = match join_key {
                Some(join_key) => {
                    self.copartition([joined, sides.remove(index)], join_key, read_columns)?
                }
                None => (joined, self.replicate(sides.remove(index), read_columns)?),
            };
            joined.apply_join_bounds(&side, &join_keys, true);
            if input_count == 1 {
                joined.rel = Operator::Join(Vec::new()).with_inputs([joined.rel]);
            }
            joined.rel.inputs.push(side.rel);
            input_count += 1;
        }
        attach_conditions(&mut joined.rel, &mut conditions, input_count);
        Ok(joined)
    }

    pub(super) fn plan_binary_join(
        &mut self,
        kind: JoinType,
        conditions: Vec<Expr>,
        mut sides: Vec<DistributedPlan>,
        read_columns: &ColumnSet,
    ) -> Result<DistributedPlan> {
        let join_keys = find_join_keys(&conditions, &sides[0], &sides[1]);
        let join_key = self
            .choose_partition_key(&sides[0], &sides[1], &join_keys, read_columns)
            .map(|(_, join_key)| join_key);
        // An unmatched row must be emitted by exactly one card.
        if sides[0].is_unpartitioned() || (kind == JoinType::Full && join_key.is_none()) {
            return self.plan_on_one_card(
                Operator::BinaryJoin(kind, conditions),
                sides,
                read_columns,
                false,
            );
        }
        let right = sides.remove(1);
        let left = sides.remove(0);
        let (mut joined, right) = match join_key {
            Some(join_key) => self.copartition([left, right], join_key, read_columns)?,
            None => (self.partition_at_source(left, None)?, self.replicate(right, read_columns)?),
        };
        if matches!(kind, JoinType::Left | JoinType::Full) {
            joined.apply_join_bounds(&right, &join_keys, false);
        }
        if kind == JoinType::Full {
            joined.distribution = Distribution::HashPartitioned(ColumnSet::new(), 0);
            joined.max_rows = joined.max_rows.saturating_add(right.max_rows);
            joined.max_rows_per_key.clear();
        }
        joined.rel =
            Operator::BinaryJoin(kind, conditions).with_inputs(vec![joined.rel, right.rel]);
        Ok(joined)
    }
}

/// If `input_count > 1`, moves to `join` the `conditions` that read only its columns.
fn attach_conditions(join: &mut LogicalPlan, conditions: &mut Vec<Expr>, input_count: usize) {
    if input_count > 1 {
        let visible = collect_ids(&join.get_attributes());
        join.operator = Operator::Join(
            conditions.extract_if(.., |e| e.collect_columns().is_subset(&visible)).collect(),
        );
    }
}
