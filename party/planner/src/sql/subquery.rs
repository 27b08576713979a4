//! Binds subquery expressions. Each becomes a join that adds columns to the outer rows.

use super::binder::Binder;
use super::error::Result;
use super::expr::ExpressionBinder;
use super::expr_builder;
use super::grouping::coalesce_counts;
use super::limits;
use super::plan_builder::{self, find_free_columns};
use super::scope::BoundRelation;
use sqlparser::ast;
use strongroom_protocol::expr::{ColumnId, ColumnSet, Comparison, Expr, Op};
use strongroom_protocol::logical_plan::{
    Aggregate, AggregateFunction, JoinType, LogicalPlan, Operator, ScanSource, collect_ids,
    find_attribute,
};
use strongroom_protocol::types::Type;

pub(super) struct Subquery {
    pub rel: LogicalPlan,
    /// For EXISTS, the boolean result column. `None` for a scalar subquery, which has exactly one
    /// row and adds its own columns.
    mark: Option<ColumnId>,
}

impl Subquery {
    /// Returns the columns that the subquery adds to the outer rows.
    pub fn column_ids(&self) -> ColumnSet {
        self.mark.map_or_else(|| collect_ids(&self.rel.get_attributes()), |mark| [mark].into())
    }
}

impl ExpressionBinder<'_, '_> {
    fn bind_subquery(
        &mut self,
        query: &ast::Query,
        columns: Option<usize>,
    ) -> Result<BoundRelation> {
        let rows = self.binder.bind_query(query, Some(self.scope))?;
        match columns {
            Some(expected) if expected != rows.columns.len() => Err(format!(
                "this subquery has {} columns, and should have {expected}",
                rows.columns.len()
            )
            .into()),
            _ => Ok(rows),
        }
    }

    fn add_mark_subquery(&mut self, rel: LogicalPlan) -> Expr {
        let mark = self.binder.ids.allocate();
        self.extracted.subqueries.push(Subquery { rel, mark: Some(mark) });
        Expr::column(mark, Type::Boolean)
    }

    pub(super) fn bind_exists(&mut self, query: &ast::Query) -> Result<Expr> {
        let rows = self.bind_subquery(query, None)?;
        Ok(self.add_mark_subquery(rows.rel))
    }

    /// The subquery's final projection is inlined at the call site, so that an enclosing CASE can
    /// guard it against errors.
    pub(super) fn bind_scalar_subquery(&mut self, query: &ast::Query) -> Result<Expr> {
        let rows = self.bind_subquery(query, Some(1))?;
        let mut value = rows.columns[0].to_expr();
        let mut core = &rows.rel;
        while let Operator::Project(columns) = &core.operator {
            value = plan_builder::inline_columns(&value, columns);
            core = &core.inputs[0];
            limits::check_expr_size(expr_builder::count_nodes(&value))?;
        }
        let rel = match &core.operator {
            Operator::Scan { source: ScanSource::Unit, .. } => return Ok(value),
            Operator::Aggregate { keys, .. }
                if keys.is_empty() && find_free_columns(&rows.rel).is_empty() =>
            {
                let id = self.binder.ids.allocate();
                let value_expr =
                    std::mem::replace(&mut value, Expr::column(id, rows.columns[0].ty));
                Operator::Project(vec![(id, value_expr)]).with_inputs([core.clone()])
            }
            Operator::Aggregate { keys, aggregates } if keys.is_empty() => {
                value = plan_builder::inline_columns(&value, &coalesce_counts(aggregates)?);
                core.clone()
            }
            _ => {
                let [value_aggregate, count] = [
                    (AggregateFunction::Min, Some(rows.columns[0].id)),
                    (AggregateFunction::Count, None),
                ]
                .map(|(function, arg)| Aggregate {
                    id: self.binder.ids.allocate(),
                    function,
                    arg,
                });
                let args = [
                    Expr::column(value_aggregate.id, value.ty()),
                    Expr::column(count.id, Type::BigInt),
                ];
                value = expr_builder::call(Op::Single, args)?;
                Operator::Aggregate { keys: Vec::new(), aggregates: vec![value_aggregate, count] }
                    .with_inputs([rows.rel])
            }
        };
        self.binder.normalization.trace_plan(&rel);
        self.extracted.subqueries.push(Subquery { rel, mark: None });
        Ok(value)
    }

    /// Binds `left comparison ANY (query)`: true if the comparison is true for some row, otherwise
    /// NULL if it is NULL for some row, otherwise false.
    pub(super) fn bind_any_subquery(
        &mut self,
        left: &ast::Expr,
        comparison: Comparison,
        query: &ast::Query,
        is_null_as_false: bool,
    ) -> Result<Expr> {
        let left = match left {
            ast::Expr::Tuple(row) if comparison == Comparison::Eq => self.bind_exprs(row)?,
            _ => vec![self.bind_expr(left)?],
        };
        let rows = self.bind_subquery(query, Some(left.len()))?;
        let comparisons = left.iter().zip(&rows.columns).map(|(a, b)| {
            self.binder.normalization.build_comparison(comparison, a.clone(), b.to_expr())
        });
        let comparisons = comparisons.collect::<std::result::Result<Vec<_>, _>>()?;
        let attrs = rows.rel.get_attributes();
        let left_nullable = left.iter().any(|expr| self.scope.is_nullable(expr));
        let right_nullable = rows
            .columns
            .iter()
            .any(|c| find_attribute(&attrs, c.id).is_none_or(|attr| attr.nullable));
        let has_match =
            self.add_mark_subquery(plan_builder::filter(rows.rel.clone(), comparisons.clone()));
        if is_null_as_false || !(left_nullable || right_nullable) {
            return Ok(has_match);
        }
        let mut copy = |conditions| {
            self.binder.count_operators(plan_builder::count_operators(&rows.rel))?;
            Result::Ok(self.add_mark_subquery(plan_builder::filter(rows.rel.clone(), conditions)))
        };
        let mut unknown = Vec::new();
        if let [left] = &left[..] {
            // Test each side for NULL separately, so that neither mark join needs a join condition.
            if right_nullable {
                unknown.push(copy(vec![expr_builder::is_null(rows.columns[0].to_expr())?])?);
            }
            if left_nullable {
                unknown.push(expr_builder::combine_conditions(
                    Op::And,
                    [expr_builder::is_null(left.clone())?, copy(Vec::new())?],
                )?);
            }
        } else {
            unknown.push(copy(vec![expr_builder::is_null(Expr::conjunction(comparisons))?])?);
        }
        let branches = [
            (has_match, Expr::boolean(true)),
            (expr_builder::combine_conditions(Op::Or, unknown)?, expr_builder::null()),
        ];
        Ok(expr_builder::case(branches, Expr::boolean(false))?)
    }
}

impl Binder<'_> {
    /// Adds the subqueries' columns to `rel`.
    pub(super) fn join_subqueries(
        &mut self,
        rel: LogicalPlan,
        subqueries: Vec<Subquery>,
    ) -> Result<LogicalPlan> {
        self.filter_with_subqueries(rel, Vec::new(), subqueries)
    }

    /// Filters `rel` by conditions that may use the subqueries' columns.
    pub(super) fn filter_with_subqueries(
        &mut self,
        rel: LogicalPlan,
        conditions: Vec<Expr>,
        subqueries: Vec<Subquery>,
    ) -> Result<LogicalPlan> {
        let added: ColumnSet = subqueries.iter().flat_map(Subquery::column_ids).collect();
        let (plain, mut conditions): (Vec<_>, Vec<_>) = conditions
            .into_iter()
            .partition(|condition| condition.collect_columns().is_disjoint(&added));
        let mut rel = plan_builder::filter(rel, plain);
        let base = rel.clone();
        let mut used =
            subqueries.iter().flat_map(|s| find_free_columns(&s.rel)).collect::<ColumnSet>();
        for Subquery { rel: inner, mark } in subqueries {
            limits::check_plan_depth(&rel)?;
            // Decorrelation may copy the outer plan. Omit earlier subqueries from it unless they
            // are referenced.
            let outer = if find_free_columns(&inner).is_disjoint(&added) {
                base.clone()
            } else {
                rel.clone()
            };
            let Some(id) = mark else {
                rel = if find_free_columns(&inner)
                    .is_disjoint(&collect_ids(&outer.get_attributes()))
                {
                    Operator::Join(Vec::new()).with_inputs([rel, inner])
                } else {
                    let (inner, on) = self.decorrelate_scalar_aggregate(&outer, inner)?;
                    Operator::BinaryJoin(JoinType::Left, on).with_inputs([rel, inner])
                };
                continue;
            };
            // A condition that is only `mark` or `NOT mark` becomes a semi or anti join.
            let mark = Expr::column(id, Type::Boolean);
            let match_mark = |condition: &Expr| {
                [
                    (mark.clone(), JoinType::Semi),
                    (expr_builder::not(mark.clone()).ok()?, JoinType::Anti),
                ]
                .into_iter()
                .find(|(form, _)| form == condition)
                .map(|(_, join_type)| join_type)
            };
            let index = conditions.iter().position(|condition| match_mark(condition).is_some());
            let index = index.filter(|_| {
                conditions
                    .iter()
                    .filter(|condition| condition.collect_columns().contains(&id))
                    .count()
                    == 1
                    && used.insert(id)
            });
            let kind = index
                .and_then(|index| match_mark(&conditions.remove(index)))
                .unwrap_or(JoinType::Mark(id));
            let (inner, on) = self.decorrelate(&outer, inner)?;
            rel = Operator::BinaryJoin(kind, on).with_inputs([rel, inner]);
        }
        Ok(plan_builder::filter(rel, conditions))
    }
}
