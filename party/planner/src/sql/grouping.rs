//! GROUP BY, and aggregates over distinct values.

use super::aggregate::AggregateCall;
use super::binder::Binder;
use super::error::{LocateError, Result, SqlError, unsupported};
use super::expr::ExtractedExpressions;
use super::expr_builder;
use super::grouping_sets::{GroupByClause, has_sets};
use super::min_group::{reads_only_rules, reject_construct};
use super::noisy::add_exact_results;
use super::plan_builder::{self, ProjectionBuilder, find_free_columns, substitute_columns};
use super::scope::ColumnBinding;
use super::select::PostAggregation;
use sqlparser::ast;
use strongroom_protocol::expr::{ColumnId, ColumnSet, Comparison, Expr};
use strongroom_protocol::logical_plan::{
    Aggregate, AggregateFunction, LogicalPlan, Operator, collect_ids, find_attribute,
};
use strongroom_protocol::types::Type;

impl Binder<'_> {
    /// Groups `rel`, applies the output's release rule, and rewrites the expressions in
    /// `post_aggregation` to read the grouped columns.
    pub(super) fn bind_grouping(
        &mut self,
        rel: LogicalPlan,
        grouping: &GroupByClause,
        post_aggregation: &mut PostAggregation,
        bindings: &[ColumnBinding],
        select: &ast::Select,
    ) -> Result<LogicalPlan> {
        let mut calls = std::mem::take(&mut post_aggregation.extracted.aggregates);
        // Subqueries that the keys or aggregate arguments reference, directly or transitively, are
        // joined before grouping.
        let args = calls.iter().filter_map(|call| call.arg.as_ref());
        let mut early_columns: ColumnSet =
            grouping.keys.iter().chain(args).flat_map(Expr::collect_columns).collect();
        let mut early = Vec::new();
        let mut others = Vec::new();
        for subquery in std::mem::take(&mut post_aggregation.extracted.subqueries).into_iter().rev()
        {
            let is_early = !early_columns.is_disjoint(&subquery.column_ids());
            early_columns.extend(find_free_columns(&subquery.rel).into_iter().filter(|_| is_early));
            if is_early { early.insert(0, subquery) } else { others.insert(0, subquery) }
        }
        let mut rel = self.join_subqueries(rel, early)?;
        let ungrouped = collect_ids(&rel.get_attributes());

        let is_output_select = self.output_select == Some(std::ptr::from_ref(select));
        // A query over a model's rules alone keeps its policy, which `protect_rules` applies at the
        // scan.
        let guards =
            match self.pending_policy.take_if(|_| is_output_select && !reads_only_rules(&rel)) {
                Some(_) if !others.is_empty() => {
                    return reject_construct("a subquery beside the aggregates");
                }
                Some(_) if !post_aggregation.extracted.ranks.is_empty() => {
                    return reject_construct("a percentile");
                }
                Some(_) if has_sets(&select.group_by) => {
                    return reject_construct("several groupings, which allow differencing");
                }
                Some(policy) => {
                    Some(self.protect_aggregation(&policy, &mut rel, &grouping.keys, &mut calls)?)
                }
                None => None,
            };

        let exact_results = calls.iter().map(|call| call.id).collect();
        let (rel, keys) = match self.group_with_noise(
            &rel,
            grouping,
            post_aggregation,
            &exact_results,
            select,
        )? {
            Some(groups) => groups,
            None => self.group_exactly(rel, grouping, calls, &mut post_aggregation.extracted)?,
        };
        let rel = guards.into_iter().fold(rel, |groups, guards| guards.apply(groups));

        let mut referenced = ColumnSet::new();
        for expr in post_aggregation.exprs_mut() {
            *expr = substitute_columns(expr, &keys);
            referenced.extend(expr.collect_columns());
        }
        for subquery in &mut others {
            substitute_keys(&mut subquery.rel, &keys);
            referenced.extend(find_free_columns(&subquery.rel));
        }
        post_aggregation.extracted.subqueries = others;
        let Some(ungrouped_column) =
            referenced.intersection(&ungrouped).find(|id| keys.iter().all(|(key, _)| key != *id))
        else {
            return Ok(rel);
        };
        let name = bindings
            .iter()
            .find(|column| column.id == *ungrouped_column)
            .map_or("this", |column| &column.name);
        let message = format!("`{name}` must be in GROUP BY, or inside an aggregate such as MIN");
        let item = post_aggregation
            .items
            .iter()
            .position(|(_, expr)| expr.collect_columns().contains(ungrouped_column));
        match item.filter(|_| post_aggregation.items.len() == select.projection.len()) {
            Some(index) => Err(message).located_at(&select.projection[index]),
            None => Err(SqlError::from(message)),
        }
    }

    /// Returns the groups, and the column of each key with its expression.
    fn group_exactly(
        &mut self,
        rel: LogicalPlan,
        grouping: &GroupByClause,
        calls: Vec<AggregateCall>,
        extracted: &mut ExtractedExpressions,
    ) -> Result<(LogicalPlan, Vec<(ColumnId, Expr)>)> {
        let (rel, set) = self.expand_for_sets(rel, grouping)?;
        let mut computed = ProjectionBuilder::new(&rel);
        let mut keys = Vec::new();
        let mut partition = Vec::new();
        for (index, key) in grouping.keys.iter().enumerate() {
            let id = computed.get_or_add_column(
                &mut self.ids,
                &grouping.select_by_membership(&set, index, key.clone(), expr_builder::null())?,
            );
            keys.push((id, key.clone()));
            partition.push(Expr::column(id, key.ty()));
        }
        partition.extend(set.as_column().map(|_| set.clone()));
        let key_ids = plan_builder::deduplicate(partition.iter().filter_map(Expr::as_column));
        let mut ranks = std::mem::take(&mut extracted.ranks);
        ranks.iter_mut().for_each(|call| call.partition = partition.clone());
        let rel = self.add_windows(computed.add_to(rel), ranks, &[]);
        let results: Vec<_> =
            calls.iter().map(|c| Aggregate { id: c.id, function: c.function, arg: None }).collect();
        let rel = self.build_aggregate(rel, key_ids, calls)?;
        let rel = self.finish_sets(rel, grouping, &set, &results, &extracted.groupings)?;
        Ok((add_exact_results(rel, std::mem::take(&mut extracted.deferred_calls)), keys))
    }

    pub(super) fn build_aggregate(
        &mut self,
        mut rel: LogicalPlan,
        keys: Vec<ColumnId>,
        mut calls: Vec<AggregateCall>,
    ) -> Result<LogicalPlan> {
        let mut distinct: Vec<Expr> = Vec::new();
        for arg in calls.iter().filter(|call| call.is_distinct).filter_map(|call| call.arg.as_ref())
        {
            if !distinct.contains(arg) {
                distinct.push(arg.clone());
            }
        }
        if distinct.len() > 1 {
            rel = self.expand_for_distinct(rel, &distinct, &mut calls)?;
        }
        let mut computed = ProjectionBuilder::new(&rel);
        let mut aggregate = |call: &AggregateCall| {
            let arg = call.arg.as_ref().map(|arg| computed.get_or_add_column(&mut self.ids, arg));
            Aggregate { id: call.id, function: call.function, arg }
        };
        let (over_distinct, plain): (Vec<_>, Vec<_>) =
            calls.iter().partition(|call| call.is_distinct);
        let over_distinct: Vec<_> = over_distinct.into_iter().map(&mut aggregate).collect();
        let plain: Vec<_> = plain.into_iter().map(&mut aggregate).collect();
        let rel = computed.add_to(rel);
        if over_distinct.is_empty() {
            return Ok(Operator::Aggregate { keys, aggregates: plain }.with_inputs([rel]));
        }
        // Phase 1 groups by the keys and the DISTINCT arguments, and phase 2 by the keys alone.
        let fine_keys = plan_builder::deduplicate(
            keys.iter().copied().chain(over_distinct.iter().filter_map(|a| a.arg)),
        );
        self.aggregate_in_two_phases(rel, [fine_keys, keys], plain, over_distinct)
    }

    fn aggregate_in_two_phases(
        &mut self,
        rel: LogicalPlan,
        [fine, coarse]: [Vec<ColumnId>; 2],
        plain: Vec<Aggregate>,
        second_phase: Vec<Aggregate>,
    ) -> Result<LogicalPlan> {
        if plain.iter().any(|aggregate| aggregate.function == AggregateFunction::Spread) {
            return unsupported("the variance of doubles beside a DISTINCT aggregate");
        }
        let partial: Vec<_> =
            plain.iter().map(|a| Aggregate { id: self.ids.allocate(), ..*a }).collect();
        let rel =
            Operator::Aggregate { keys: fine, aggregates: partial.clone() }.with_inputs([rel]);
        Ok(merge_partials(&mut self.ids, rel, coarse, &plain, &partial, second_phase))
    }

    /// Replicates the rows once per DISTINCT argument, and makes each argument NULL in the other
    /// copies. Non-distinct aggregates read copy 0.
    fn expand_for_distinct(
        &mut self,
        rel: LogicalPlan,
        distinct: &[Expr],
        calls: &mut [AggregateCall],
    ) -> Result<LogicalPlan> {
        let (copies, copy) = self.create_number_table(0..distinct.len())?;
        for call in calls {
            let copy_index =
                distinct.iter().position(|arg| call.is_distinct && Some(arg) == call.arg.as_ref());
            let is_matching_copy = expr_builder::compare(
                Comparison::Eq,
                copy.clone(),
                expr_builder::int(copy_index.unwrap_or(0) as i32),
            )?;
            let arg = call.arg.take().unwrap_or(Expr::boolean(true));
            call.arg = Some(expr_builder::case([(is_matching_copy, arg)], expr_builder::null())?);
        }
        Ok(Operator::Join(Vec::new()).with_inputs([rel, copies]))
    }

    /// Returns a one-column table of `numbers`, and its column.
    pub(super) fn create_number_table(
        &mut self,
        numbers: impl Iterator<Item = usize>,
    ) -> Result<(LogicalPlan, Expr)> {
        self.create_literal_table(numbers.map(|number| expr_builder::int(number as i32)).collect())
    }
}

/// Returns `COALESCE(count, 0)` for each COUNT in `aggregates`, for groups that an outer join
/// lacks.
pub(super) fn coalesce_counts(aggregates: &[Aggregate]) -> Result<Vec<(ColumnId, Expr)>> {
    let counts =
        aggregates.iter().filter(|aggregate| aggregate.function == AggregateFunction::Count);
    counts
        .map(|count| {
            Ok((
                count.id,
                expr_builder::coalesce([
                    Expr::column(count.id, Type::BigInt),
                    expr_builder::int(0),
                ])?,
            ))
        })
        .collect()
}

/// Builds the final phase of a two-phase aggregate. It merges the `partial` results in `rel` into
/// the corresponding `requested` results, and also computes `additional`.
pub(crate) fn merge_partials(
    new_ids: &mut plan_builder::ColumnIdAllocator,
    rel: LogicalPlan,
    keys: Vec<ColumnId>,
    requested: &[Aggregate],
    partial: &[Aggregate],
    additional: Vec<Aggregate>,
) -> LogicalPlan {
    let partial_attrs = rel.get_attributes();
    let merge = |partial: &Aggregate| {
        let function = if partial.function == AggregateFunction::Count {
            AggregateFunction::Sum
        } else {
            partial.function
        };
        Aggregate { id: new_ids.allocate(), function, arg: Some(partial.id) }
    };
    let merged: Vec<_> = partial.iter().map(merge).collect();
    let rel = Operator::Aggregate { keys, aggregates: [merged.clone(), additional].concat() }
        .with_inputs([rel]);
    let attrs = rel.get_attributes();
    // Cast each merged sum back to its original type, and replace a NULL count by 0.
    let restore = |(requested, merged): (&Aggregate, &Aggregate)| {
        let total = expr_builder::cast(
            find_attribute(&attrs, merged.id)?.to_expr(),
            find_attribute(&partial_attrs, merged.arg?)?.ty,
        )
        .ok()?;
        let is_count = requested.function == AggregateFunction::Count;
        Some((
            requested.id,
            if is_count {
                expr_builder::coalesce([total, expr_builder::int(0)]).ok()?
            } else {
                total
            },
        ))
    };
    let restored = requested.iter().zip(&merged).map(restore).collect::<Option<_>>();
    let restored: Vec<_> = restored.expect("a merged result casts to the partial one's type");
    if restored.is_empty() {
        return rel;
    }
    // Drop the merged columns, whose text would otherwise count twice against the row size limit.
    let mut retained = plan_builder::identity_projection(&attrs);
    retained.retain(|(id, _)| merged.iter().all(|merged| merged.id != *id));
    Operator::Project([retained, restored].concat()).with_inputs([rel])
}

fn substitute_keys(rel: &mut LogicalPlan, keys: &[(ColumnId, Expr)]) {
    rel.operator.exprs_mut().into_iter().for_each(|expr| *expr = substitute_columns(expr, keys));
    rel.inputs.iter_mut().for_each(|input| substitute_keys(input, keys));
}
