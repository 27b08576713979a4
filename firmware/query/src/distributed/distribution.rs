//! Chooses each operator's distribution over the cards, from declared and rounded sizes and key
//! limits only.
//!
//! Rows are hash-partitioned on a key only if its rows per value are bounded. Otherwise they are
//! partitioned round-robin, and the other join inputs are broadcast.

use super::inputs::find_source_column;
use super::{DistributedPlanner, PartitionSeed};
use crate::context::Result;
use crate::row;
use alloc::collections::BTreeMap;
use alloc::vec;
use alloc::vec::Vec;
use strongroom_protocol::expr::{ColumnId, ColumnSet, Expr, Op};
use strongroom_protocol::logical_plan::{
    Aggregate, AggregateFunction, Attribute, LogicalPlan, Operator, ScanSource,
};

/// Below this estimated row count, broadcasting the model costs more than it saves.
const MIN_DISTRIBUTED_PREDICTION_ROWS: u64 = 50_000;

/// The cost of shuffling a row, relative to that of reading it.
const SHUFFLE_COST_FACTOR: u64 = 3;

#[derive(Clone, PartialEq)]
pub(super) enum Distribution {
    /// The rows are still at their owners, which can apply any partitioning.
    AtSource,
    /// Each row is on one card, selected by the seeded hash of any of these columns. With no
    /// columns, the card is arbitrary.
    HashPartitioned(ColumnSet, PartitionSeed),
    /// Any card can compute all rows.
    Replicated,
    /// Only the coordinator can compute the rows.
    CoordinatorOnly,
}

#[derive(Clone)]
pub(super) struct DistributedPlan {
    /// The plan that each card executes.
    pub rel: LogicalPlan,
    pub distribution: Distribution,
    /// The maximum row count on one card.
    pub max_rows: u64,
    /// The maximum number of rows with one value of each column, on all cards together.
    pub max_rows_per_key: BTreeMap<ColumnId, u64>,
}

impl DistributedPlan {
    pub fn is_unpartitioned(&self) -> bool {
        matches!(self.distribution, Distribution::Replicated | Distribution::CoordinatorOnly)
    }

    /// Returns the partition seed, if the rows are hash-partitioned on `column`.
    pub fn get_seed(&self, column: ColumnId) -> Option<PartitionSeed> {
        match &self.distribution {
            Distribution::HashPartitioned(key_columns, seed) if key_columns.contains(&column) => {
                Some(*seed)
            }
            _ => None,
        }
    }

    pub fn is_partitioned_by(&self, column: ColumnId) -> bool {
        self.get_seed(column).is_some()
    }

    /// Returns a seed under which every plan in `keyed` can be partitioned on its key without a
    /// shuffle, if there is one.
    pub fn find_common_seed(keyed: &[(&DistributedPlan, ColumnId)]) -> Option<PartitionSeed> {
        let partitioned = keyed
            .iter()
            .filter(|(distributed, _)| distributed.distribution != Distribution::AtSource);
        let mut seeds = partitioned.map(|(distributed, key)| distributed.get_seed(*key));
        seeds.next().unwrap_or(Some(0)).filter(|&first| seeds.all(|seed| seed == Some(first)))
    }

    pub fn select_attrs(&self, needed: &ColumnSet) -> Vec<Attribute> {
        self.rel.get_attributes().into_iter().filter(|attr| needed.contains(&attr.id)).collect()
    }

    /// Applies `operator` on each card to its local rows. All `inputs` must have the same kind of
    /// distribution, and `operator` must not increase the row count.
    fn from_local_operator(operator: Operator, inputs: Vec<DistributedPlan>) -> DistributedPlan {
        let attrs: Vec<_> = inputs.iter().map(|input| input.rel.get_attributes()).collect();
        let ids = operator.get_attributes(&attrs).into_iter().flatten().map(|attr| attr.id);
        let sources = |id| inputs.iter().zip(0..).map(move |(input, index)| (input, index, id));
        let source = |(input, index, id)| Some((input, find_source_column(&operator, index, id)?));
        let sum_key_limits = |id| {
            let mut total = 0u64;
            for source in sources(id).map(source) {
                let (input, column): (&DistributedPlan, _) = source?;
                total = total.saturating_add(*input.max_rows_per_key.get(&column)?);
            }
            Some((id, total))
        };
        let is_partition_key = |id, seed| {
            sources(id)
                .map(source)
                .all(|matched| matched.is_some_and(|(input, id)| input.get_seed(id) == Some(seed)))
        };
        let distribution = match &inputs[0].distribution {
            &Distribution::HashPartitioned(_, seed) => Distribution::HashPartitioned(
                ids.clone().filter(|&id| is_partition_key(id, seed)).collect(),
                seed,
            ),
            distribution => distribution.clone(),
        };
        let limits = ids.filter_map(sum_key_limits).collect();
        let rows = inputs.iter().fold(0, |sum, input| input.max_rows.saturating_add(sum));
        DistributedPlan {
            rel: operator.with_inputs(Vec::from_iter(inputs.into_iter().map(|input| input.rel))),
            distribution,
            max_rows: rows,
            max_rows_per_key: limits,
        }
    }

    fn with_operator(self, operator: Operator) -> DistributedPlan {
        DistributedPlan::from_local_operator(operator, vec![self])
    }

    fn with_aggregate(self, keys: &[ColumnId], aggregates: Vec<Aggregate>) -> DistributedPlan {
        let are_groups_complete =
            self.is_unpartitioned() || keys.iter().any(|&key| self.is_partitioned_by(key));
        let mut groups = self.with_operator(Operator::Aggregate { keys: keys.into(), aggregates });
        match keys {
            [] => groups.max_rows = 1,
            [key] if are_groups_complete => {
                groups.max_rows_per_key.insert(*key, 1);
            }
            _ => {}
        }
        groups
    }
}

impl DistributedPlanner<'_, '_, '_> {
    /// Runs the stages that the inputs of `rel` need, and returns the residual plan.
    pub(super) fn distribute(
        &mut self,
        rel: &LogicalPlan,
        needed: &ColumnSet,
    ) -> Result<DistributedPlan> {
        let mut read_columns = rel.operator.get_referenced_columns();
        if !matches!(rel.operator, Operator::Project(_) | Operator::Aggregate { .. }) {
            read_columns.extend(needed);
        }
        let inputs = rel.inputs.iter().map(|input| self.distribute(input, &read_columns));
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        let operator = rel.operator.clone();
        self.distribute_operator(operator, inputs, &read_columns)
    }

    /// Not inlined into `distribute`, whose frame is on the stack once for each level of the plan.
    #[inline(never)]
    fn distribute_operator(
        &mut self,
        operator: Operator,
        mut inputs: Vec<DistributedPlan>,
        read_columns: &ColumnSet,
    ) -> Result<DistributedPlan> {
        // Legacy keys never leave the coordinator. Nor do models for table functions or out-of-fold
        // scoring.
        let needs_coordinator = match &operator {
            Operator::Scan { source: ScanSource::Input(index), columns } => {
                return Ok(self.plan_input_scan(*index, columns));
            }
            Operator::Scan { source, .. } => *source != ScanSource::Unit,
            Operator::Predict { .. } => {
                inputs[0].is_unpartitioned()
                    || self.estimate_total_rows(&inputs[0]) < MIN_DISTRIBUTED_PREDICTION_ROWS
            }
            operator => operator.exprs().into_iter().any(Expr::uses_key),
        };
        if needs_coordinator || inputs.iter().all(DistributedPlan::is_unpartitioned) {
            return self.plan_on_one_card(operator, inputs, read_columns, needs_coordinator);
        }
        Ok(match operator {
            Operator::Join(conditions) => self.plan_inner_join(conditions, inputs, read_columns)?,
            Operator::BinaryJoin(kind, conditions) => {
                self.plan_binary_join(kind, conditions, inputs, read_columns)?
            }
            Operator::Aggregate { keys, aggregates } => {
                self.plan_aggregate(inputs.remove(0), &keys, aggregates, read_columns)?
            }
            Operator::Union(_) if inputs.iter().any(DistributedPlan::is_unpartitioned) => {
                self.plan_on_one_card(operator, inputs, read_columns, false)?
            }
            Operator::Filter(_) | Operator::Project(_) | Operator::Union(_)
                if inputs.iter().all(|input| input.distribution == Distribution::AtSource) =>
            {
                DistributedPlan::from_local_operator(operator, inputs)
            }
            Operator::SortLimit { ref order, offset, limit: Some(limit) } => {
                let end = offset.saturating_add(limit);
                let mut local_top =
                    self.partition_at_source(inputs.remove(0), None)?.with_operator(
                        Operator::SortLimit { order: order.clone(), offset: 0, limit: Some(end) },
                    );
                local_top.max_rows = local_top.max_rows.min(end);
                self.plan_on_one_card(operator, vec![local_top], read_columns, false)?
            }
            Operator::SortLimit { .. } => {
                self.plan_on_one_card(operator, inputs, read_columns, false)?
            }
            Operator::Window(ref window) => {
                match self.choose_cheapest_key(&inputs[0], &window.partition, read_columns) {
                    Some(key) => self
                        .partition_by_key(inputs.remove(0), key, read_columns)?
                        .with_operator(operator),
                    None => self.plan_on_one_card(operator, inputs, read_columns, false)?,
                }
            }
            _ => DistributedPlan::from_local_operator(
                operator,
                inputs
                    .into_iter()
                    .map(|input| self.partition_at_source(input, None))
                    .collect::<Result<_>>()?,
            ),
        })
    }

    pub(super) fn plan_on_one_card(
        &mut self,
        operator: Operator,
        inputs: Vec<DistributedPlan>,
        read_columns: &ColumnSet,
        needs_coordinator: bool,
    ) -> Result<DistributedPlan> {
        let inputs = inputs
            .into_iter()
            .map(|input| self.gather_on_one_card(input, read_columns))
            .collect::<Result<Vec<_>>>()?;
        let distribution = if needs_coordinator
            || inputs.iter().any(|input| input.distribution == Distribution::CoordinatorOnly)
        {
            Distribution::CoordinatorOnly
        } else {
            Distribution::Replicated
        };
        let distributed = match operator {
            Operator::Aggregate { keys, aggregates } => Vec::into_iter(inputs)
                .next()
                .expect("an aggregate has one input")
                .with_aggregate(&keys, aggregates),
            Operator::Scan { .. } | Operator::Join(_) | Operator::BinaryJoin(..) => {
                let rel =
                    operator.with_inputs(Vec::from_iter(inputs.into_iter().map(|input| input.rel)));
                DistributedPlan {
                    rel,
                    distribution: Distribution::CoordinatorOnly,
                    max_rows: u64::MAX,
                    max_rows_per_key: BTreeMap::new(),
                }
            }
            operator => DistributedPlan::from_local_operator(operator, inputs),
        };
        Ok(DistributedPlan { distribution, ..distributed })
    }

    /// Makes all rows available to at least the coordinator.
    pub(super) fn gather_on_one_card(
        &mut self,
        distributed: DistributedPlan,
        needed: &ColumnSet,
    ) -> Result<DistributedPlan> {
        match distributed.distribution {
            Distribution::HashPartitioned(..) => self
                .run_sizing_pass(&distributed, needed)
                .and_then(|statistics| self.gather_rows(&distributed, statistics)),
            Distribution::AtSource => {
                Ok(DistributedPlan { distribution: Distribution::Replicated, ..distributed })
            }
            Distribution::Replicated | Distribution::CoordinatorOnly => Ok(distributed),
        }
    }

    /// Makes all rows available to every card.
    pub(super) fn replicate(
        &mut self,
        distributed: DistributedPlan,
        needed: &ColumnSet,
    ) -> Result<DistributedPlan> {
        match distributed.distribution {
            Distribution::CoordinatorOnly => self
                .run_sizing_pass(&distributed, needed)
                .and_then(|statistics| self.gather_rows(&distributed, statistics)),
            _ => self.gather_on_one_card(distributed, needed),
        }
    }

    /// The estimated row count of all cards together.
    pub(super) fn estimate_total_rows(&self, distributed: &DistributedPlan) -> u64 {
        let card_count = if matches!(distributed.distribution, Distribution::HashPartitioned(..)) {
            self.card_count()
        } else {
            1
        };
        self.create_physical_planner().estimate_rows(&distributed.rel).saturating_mul(card_count)
    }

    /// The estimated cost of reading and buffering one row, in bytes.
    pub(super) fn estimate_row_bytes(distributed: &DistributedPlan, needed: &ColumnSet) -> u64 {
        row::get_row_bytes(&distributed.select_attrs(needed)) as u64 + 8
    }

    /// The cost for each card, in rows read, of partitioning on `key`, or `None` if that is
    /// impossible. Partitioned rows need a shuffle unless `is_colocated` (see
    /// [`DistributedPlan::find_common_seed`]).
    pub(super) fn estimate_partitioning_cost(
        &self,
        distributed: &DistributedPlan,
        key: ColumnId,
        is_colocated: bool,
        needed: &ColumnSet,
    ) -> Option<u64> {
        if is_colocated && distributed.is_partitioned_by(key) {
            return Some(self.estimate_total_rows(distributed) / self.card_count());
        }
        let limit = *distributed.max_rows_per_key.get(&key)?;
        match distributed.distribution {
            Distribution::AtSource => Some(
                self.coordinator
                    .partitioner
                    .compute_partition_capacity(distributed.max_rows, limit),
            ),
            Distribution::HashPartitioned(..) => {
                let exchange = self.plan_exchange(
                    &distributed.select_attrs(needed),
                    distributed.max_rows,
                    &[key],
                    limit,
                );
                Some(
                    exchange
                        .stream_capacity()
                        .saturating_mul(SHUFFLE_COST_FACTOR * self.card_count()),
                )
            }
            Distribution::Replicated | Distribution::CoordinatorOnly => None,
        }
    }

    /// Returns the element of `keys` that is cheapest to partition on, if that is cheaper than
    /// gathering all rows.
    fn choose_cheapest_key(
        &self,
        distributed: &DistributedPlan,
        keys: &[ColumnId],
        needed: &ColumnSet,
    ) -> Option<ColumnId> {
        let costs = keys.iter().filter_map(|&key| {
            Some((self.estimate_partitioning_cost(distributed, key, true, needed)?, key))
        });
        let gather_cost_factor = if distributed.distribution == Distribution::AtSource {
            1
        } else {
            SHUFFLE_COST_FACTOR
        };
        costs
            .min()
            .filter(|&(cost, _)| {
                cost <= (self.estimate_total_rows(distributed) / 4 * 3)
                    .saturating_mul(gather_cost_factor)
            })
            .map(|(_, key)| key)
    }

    /// Returns the seed under which to copartition the plans in `keyed` on their keys.
    pub(super) fn choose_seed(&mut self, keyed: &[(&DistributedPlan, ColumnId)]) -> PartitionSeed {
        DistributedPlan::find_common_seed(keyed).unwrap_or_else(|| self.allocate_seed())
    }

    fn partition_by_key(
        &mut self,
        distributed: DistributedPlan,
        key: ColumnId,
        needed: &ColumnSet,
    ) -> Result<DistributedPlan> {
        let seed = self.choose_seed(&[(&distributed, key)]);
        self.partition_with_seed(distributed, key, seed, needed)
    }

    /// [`Self::estimate_partitioning_cost`] must be `Some` for `key`, and `seed` must be from
    /// [`Self::choose_seed`].
    pub(super) fn partition_with_seed(
        &mut self,
        distributed: DistributedPlan,
        key: ColumnId,
        seed: PartitionSeed,
        needed: &ColumnSet,
    ) -> Result<DistributedPlan> {
        if distributed.distribution == Distribution::AtSource
            || distributed.get_seed(key) == Some(seed)
        {
            return self.partition_at_source(distributed, Some((key, seed)));
        }
        self.shuffle(
            &distributed,
            &distributed.select_attrs(needed),
            distributed.max_rows,
            (&[key], seed),
            distributed.max_rows_per_key[&key],
        )
    }

    /// Repartitions at most `rows` rows from each card by hash of `key`. `seed` must not have
    /// partitioned those rows before.
    pub(super) fn shuffle(
        &mut self,
        distributed: &DistributedPlan,
        columns: &[Attribute],
        rows: u64,
        (key, seed): (&[ColumnId], PartitionSeed),
        limit: u64,
    ) -> Result<DistributedPlan> {
        let mut exchange = self.plan_exchange(columns, rows, key, limit);
        exchange.seed = seed;
        let rel = self.run_exchange(distributed, columns, exchange, u64::MAX)?;
        let distribution = Distribution::HashPartitioned(
            key.iter().copied().filter(|_| key.len() == 1).collect(),
            seed,
        );
        Ok(DistributedPlan {
            max_rows: self.create_physical_planner().estimate_rows(&rel),
            rel,
            distribution,
            max_rows_per_key: distributed.max_rows_per_key.clone(),
        })
    }

    /// Merges each card's rows that are equal in all of `keys`, with their multiplicity in `count`.
    pub(super) fn count_duplicates(
        distributed: DistributedPlan,
        keys: &[ColumnId],
        count: ColumnId,
    ) -> DistributedPlan {
        distributed.with_aggregate(
            keys,
            vec![Aggregate { id: count, function: AggregateFunction::Count, arg: None }],
        )
    }

    fn plan_aggregate(
        &mut self,
        input: DistributedPlan,
        keys: &[ColumnId],
        aggregates: Vec<Aggregate>,
        read_columns: &ColumnSet,
    ) -> Result<DistributedPlan> {
        let is_mergeable =
            aggregates.iter().all(|aggregate| aggregate.function != AggregateFunction::Spread);
        let is_cheap = |&key: &ColumnId| {
            !is_mergeable
                || input.distribution == Distribution::AtSource
                || input.is_partitioned_by(key)
        };
        if let Some(key) = self.choose_cheapest_key(
            &input,
            &Vec::from_iter(keys.iter().copied().filter(is_cheap)),
            read_columns,
        ) {
            return Ok(self
                .partition_by_key(input, key, read_columns)?
                .with_aggregate(keys, aggregates));
        }
        if !is_mergeable {
            return self.plan_on_one_card(
                Operator::Aggregate { keys: keys.into(), aggregates },
                vec![input],
                read_columns,
                false,
            );
        }
        // After partial aggregation each key occurs at most once on a card, which bounds the
        // shuffle.
        let partial =
            self.partition_at_source(input, None)?.with_aggregate(keys, aggregates.clone());
        let statistics = self.run_sizing_pass(
            &partial,
            &partial.rel.get_attributes().iter().map(|attr| attr.id).collect(),
        )?;
        let expected = statistics.columns.clone();
        let combined = match statistics.gathered {
            None => {
                let seed = self.allocate_seed();
                self.shuffle(&partial, &expected, statistics.max_rows_per_card, (keys, seed), 1)?
            }
            Some(_) => self.gather_rows(&partial, statistics)?,
        };
        let merge = |partial: &Aggregate| {
            let function = if partial.function == AggregateFunction::Count {
                AggregateFunction::Sum
            } else {
                partial.function
            };
            Aggregate { id: self.allocate_column_id(), function, arg: Some(partial.id) }
        };
        let merged = combined.with_aggregate(keys, aggregates.iter().map(merge).collect());
        // A sum of partial sums has a wider type than the original aggregate, so it is cast back.
        let restore = |(expected, actual): (&Attribute, Attribute)| match actual.ty == expected.ty {
            true => (expected.id, actual.to_expr()),
            false => (
                expected.id,
                Expr::new(Op::Cast(expected.ty), vec![actual.to_expr()])
                    .expect("both types are numeric"),
            ),
        };
        let columns = expected.iter().zip(merged.rel.get_attributes()).map(restore).collect();
        Ok(merged.with_operator(Operator::Project(columns)))
    }
}
