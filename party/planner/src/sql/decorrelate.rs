//! Decorrelation: rewrites a correlated subquery as a join with its outer query.
//!
//! Correlated predicates are pulled up into the join condition where possible. Otherwise the
//! subquery is evaluated once over the domain of distinct outer values, as Neumann and Kemper
//! describe in "Unnesting arbitrary queries".

use super::binder::Binder;
use super::error::{Result, unsupported};
use super::expr_builder;
use super::grouping::coalesce_counts;
use super::plan_builder::{self, ProjectionBuilder, find_free_columns};
use strongroom_protocol::expr::{ColumnId, ColumnSet, Comparison, Expr, Op};
use strongroom_protocol::logical_plan::{Attribute, JoinType, LogicalPlan, Operator, collect_ids};
use strongroom_protocol::window::WindowSpec;

/// An uncorrelated plan, and the conditions that join it to the outer rows.
type DecorrelatedSubquery = (LogicalPlan, Vec<Expr>);

/// The outer query's rows, and those of its columns that the subquery references.
struct OuterRows<'a> {
    rel: &'a LogicalPlan,
    attrs: Vec<Attribute>,
    ids: ColumnSet,
}

impl OuterRows<'_> {
    fn new<'a>(rel: &'a LogicalPlan, inner: &LogicalPlan) -> OuterRows<'a> {
        let mut attrs = rel.get_attributes();
        let free = find_free_columns(inner);
        attrs.retain(|attr| free.contains(&attr.id));
        OuterRows { rel, ids: collect_ids(&attrs), attrs }
    }

    fn is_read_by(&self, rel: &LogicalPlan) -> bool {
        !find_free_columns(rel).is_disjoint(&self.ids)
    }

    fn is_read_by_expr(&self, expr: &Expr) -> bool {
        !expr.collect_columns().is_disjoint(&self.ids)
    }

    /// Builds `a[i] IS NOT DISTINCT FROM b[i]` for two copies of the outer columns.
    fn build_copy_equalities(&self, a: &[ColumnId], b: &[ColumnId]) -> Result<Vec<Expr>> {
        let equality = |(attr, (&a, &b)): (&Attribute, (&ColumnId, &ColumnId))| {
            Ok(expr_builder::not_distinct(Expr::column(a, attr.ty), Expr::column(b, attr.ty))?)
        };
        self.attrs.iter().zip(a.iter().zip(b)).map(equality).collect()
    }
}

impl Binder<'_> {
    pub(super) fn decorrelate(
        &mut self,
        outer: &LogicalPlan,
        inner: LogicalPlan,
    ) -> Result<DecorrelatedSubquery> {
        let outer = OuterRows::new(outer, &inner);
        match self.pull_up_predicates(&outer, inner.clone()) {
            Some(pulled_up) => Ok(pulled_up),
            None => self.decorrelate_over_domain(&outer, inner),
        }
    }

    /// Decorrelates an aggregate with no GROUP BY. The result may omit empty groups, so the caller
    /// must use a left join.
    pub(super) fn decorrelate_scalar_aggregate(
        &mut self,
        outer: &LogicalPlan,
        inner: LogicalPlan,
    ) -> Result<DecorrelatedSubquery> {
        let outer = OuterRows::new(outer, &inner);
        if let Some(pulled_up) = self.pull_up_through_aggregate(&outer, inner.clone()) {
            return Ok(pulled_up);
        }
        let LogicalPlan { operator: Operator::Aggregate { aggregates, .. }, mut inputs } = inner
        else {
            return unsupported("this subquery");
        };
        let (input, on) = self.decorrelate_over_domain(&outer, inputs.remove(0))?;
        let keys = on.iter().filter_map(|equality| equality.args()[1].as_column()).collect();
        Ok((Operator::Aggregate { keys, aggregates }.with_inputs([input]), on))
    }

    fn pull_up_predicates(
        &mut self,
        outer: &OuterRows,
        mut rel: LogicalPlan,
    ) -> Option<DecorrelatedSubquery> {
        if !outer.is_read_by(&rel) {
            return Some((rel, Vec::new()));
        }
        let reads_outer = rel.operator.exprs().into_iter().any(|expr| outer.is_read_by_expr(expr));
        let eligible_input_count = match &rel.operator {
            Operator::Filter(_) | Operator::Join(_) => rel.inputs.len(),
            Operator::Project(_) if !reads_outer => 1,
            Operator::BinaryJoin(kind, _)
                if *kind != JoinType::Full && !reads_outer && !outer.is_read_by(&rel.inputs[1]) =>
            {
                1
            }
            Operator::Aggregate { keys, .. } if !keys.is_empty() => {
                return self.pull_up_through_aggregate(outer, rel);
            }
            _ => return None,
        };
        let mut pulled_up = Vec::new();
        for input in &mut rel.inputs[..eligible_input_count] {
            let input_conditions;
            (*input, input_conditions) =
                self.pull_up_predicates(outer, std::mem::replace(input, plan_builder::unit()))?;
            pulled_up.extend(input_conditions);
        }
        match &mut rel.operator {
            Operator::Filter(conditions) | Operator::Join(conditions) => pulled_up
                .extend(conditions.extract_if(.., |condition| outer.is_read_by_expr(condition))),
            Operator::Project(columns) => {
                let referenced: ColumnSet =
                    pulled_up.iter().flat_map(Expr::collect_columns).collect();
                let mut passed = rel.inputs[0].get_attributes();
                passed.retain(|attr| {
                    referenced.contains(&attr.id) && columns.iter().all(|(id, _)| *id != attr.id)
                });
                columns.extend(plan_builder::identity_projection(&passed));
            }
            _ => {}
        }
        Some((rel, pulled_up))
    }

    /// Each correlated equality adds its inner operand to the grouping keys.
    fn pull_up_through_aggregate(
        &mut self,
        outer: &OuterRows,
        rel: LogicalPlan,
    ) -> Option<DecorrelatedSubquery> {
        let LogicalPlan { operator: Operator::Aggregate { mut keys, aggregates }, mut inputs } =
            rel
        else {
            return None;
        };
        let (input, mut pulled_up) = self.pull_up_predicates(outer, inputs.remove(0))?;
        let mut computed = ProjectionBuilder::new(&input);
        let input_ids = collect_ids(&input.get_attributes());
        for condition in pulled_up
            .iter_mut()
            .filter(|condition| !condition.collect_columns().is_disjoint(&input_ids))
        {
            let (Op::Compare(Comparison::Eq) | Op::NotDistinct, [a, b]) =
                (condition.op(), condition.args())
            else {
                return None;
            };
            let is_correlation_key = |(inner, other): &(&Expr, &Expr)| {
                !outer.is_read_by_expr(inner) && other.collect_columns().is_disjoint(&input_ids)
            };
            let (inner, other) = [(a, b), (b, a)].into_iter().find(is_correlation_key)?;
            let key = computed.get_or_add_column(&mut self.ids, inner);
            keys.push(key);
            *condition = Expr::new(
                condition.op().clone(),
                vec![other.clone(), Expr::column(key, inner.ty())],
            )?;
        }
        Some((
            Operator::Aggregate { keys: plan_builder::deduplicate(keys), aggregates }
                .with_inputs([computed.add_to(input)]),
            pulled_up,
        ))
    }

    /// Evaluates `inner` for each distinct value of the `outer` columns that it references. Also
    /// returns the IDs of the result's copy of those columns.
    pub(super) fn join_dependent(
        &mut self,
        outer: &LogicalPlan,
        inner: LogicalPlan,
    ) -> Result<(LogicalPlan, Vec<ColumnId>)> {
        self.push_dependent_join(&OuterRows::new(outer, &inner), inner)
    }

    fn decorrelate_over_domain(
        &mut self,
        outer: &OuterRows,
        inner: LogicalPlan,
    ) -> Result<DecorrelatedSubquery> {
        let (rel, copy) = self.push_dependent_join(outer, inner)?;
        let originals: Vec<ColumnId> = outer.attrs.iter().map(|attr| attr.id).collect();
        Ok((rel, outer.build_copy_equalities(&originals, &copy)?))
    }

    /// Returns the distinct values of the outer columns, and their new IDs.
    fn build_domain(&mut self, outer: &OuterRows) -> Result<(LogicalPlan, Vec<ColumnId>)> {
        self.count_operators(plan_builder::count_operators(outer.rel))?;
        let columns: Vec<_> =
            outer.attrs.iter().map(|attr| (self.ids.allocate(), attr.to_expr())).collect();
        let copy: Vec<_> = columns.iter().map(|(id, _)| *id).collect();
        Ok((
            plan_builder::distinct(
                Operator::Project(columns).with_inputs([outer.rel.clone()]),
                copy.clone(),
            ),
            copy,
        ))
    }

    /// Pushes the dependent join with the domain down through `rel`. Also returns the IDs of the
    /// result's copy of the outer columns.
    fn push_dependent_join(
        &mut self,
        outer: &OuterRows,
        rel: LogicalPlan,
    ) -> Result<(LogicalPlan, Vec<ColumnId>)> {
        if !outer.is_read_by(&rel) {
            let (domain, copy) = self.build_domain(outer)?;
            return Ok((Operator::Join(Vec::new()).with_inputs([domain, rel]), copy));
        }
        let LogicalPlan { operator: mut node, inputs: originals } = rel;
        let mut inputs = Vec::new();
        let mut copies = Vec::new();
        for input in originals {
            let needs_all_inputs =
                matches!(node, Operator::Union(_) | Operator::BinaryJoin(JoinType::Full, _));
            if copies.is_empty() || outer.is_read_by(&input) || needs_all_inputs {
                let (input, copy) = self.push_dependent_join(outer, input)?;
                inputs.push(input);
                copies.push(copy);
            } else {
                inputs.push(input);
            }
        }
        let mut copy = copies[0].clone();
        let copied: Vec<_> =
            outer.attrs.iter().zip(&copy).map(|(a, &id)| (a.id, Expr::column(id, a.ty))).collect();
        node.exprs_mut()
            .into_iter()
            .for_each(|expr| *expr = plan_builder::inline_columns(expr, &copied));
        match &mut node {
            Operator::BinaryJoin(JoinType::Full, conditions) => {
                conditions.extend(outer.build_copy_equalities(&copy, &copies[1])?);
                let mut coalesced = Vec::new();
                for ((id, attr), &other) in copy.iter_mut().zip(&outer.attrs).zip(&copies[1]) {
                    let value =
                        expr_builder::coalesce([*id, other].map(|id| Expr::column(id, attr.ty)))?;
                    *id = self.ids.allocate();
                    coalesced.push((*id, value));
                }
                return Ok((plan_builder::add_columns(node.with_inputs(inputs), coalesced), copy));
            }
            Operator::Join(conditions) | Operator::BinaryJoin(_, conditions) => {
                for other in &copies[1..] {
                    conditions.extend(outer.build_copy_equalities(&copy, other)?);
                }
            }
            Operator::Project(columns) => {
                columns.extend(copy.iter().copied().zip(copied.into_iter().map(|(_, expr)| expr)))
            }
            Operator::Union(columns) => {
                for (index, id) in copy.iter_mut().enumerate() {
                    *id = self.ids.allocate();
                    columns.push((*id, copies.iter().map(|copy| copy[index]).collect()));
                }
            }
            Operator::Window(window) => window.partition.extend(&copy),
            Operator::SortLimit { order, offset, limit } => {
                let window = WindowSpec::new(copy.clone(), order.clone());
                return Ok((
                    self.limit_per_partition(inputs.remove(0), window, *offset, *limit)?,
                    copy,
                ));
            }
            Operator::Aggregate { keys, .. } if keys.is_empty() => {
                keys.extend(&copy);
                return self.add_empty_groups(outer, node.with_inputs(inputs), &copy);
            }
            Operator::Aggregate { keys, .. } => keys.extend(&copy),
            Operator::Filter(_)
            | Operator::Predict { .. }
            | Operator::Scan { .. }
            | Operator::PartitionBySubject(_) => {}
        }
        Ok((node.with_inputs(inputs), copy))
    }

    /// Adds a row for each domain value that `groups` lacks, with counts of 0 and other results
    /// NULL.
    fn add_empty_groups(
        &mut self,
        outer: &OuterRows,
        groups: LogicalPlan,
        keys: &[ColumnId],
    ) -> Result<(LogicalPlan, Vec<ColumnId>)> {
        let Operator::Aggregate { aggregates, .. } = groups.operator.clone() else {
            return unsupported("this subquery");
        };
        let (domain, copy) = self.build_domain(outer)?;
        let rel = Operator::BinaryJoin(JoinType::Left, outer.build_copy_equalities(&copy, keys)?)
            .with_inputs([domain, groups]);
        Ok((plan_builder::replace_columns(rel, &coalesce_counts(&aggregates)?), copy))
    }
}
