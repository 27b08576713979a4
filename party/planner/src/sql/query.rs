//! Binds query expressions: WITH, VALUES, ORDER BY and LIMIT.

use super::binder::Binder;
use super::error::{LocateError, Result, reject_unsupported, unsupported};
use super::expr::{ExpressionBinder, ExtractedExpressions};
use super::plan_builder::{self, ProjectionBuilder};
use super::scope::{BoundRelation, ColumnBinding, OrderByItem, Scope};
use super::{expr_builder, limits};
use sqlparser::ast::{self, LimitClause, OrderByKind, SetExpr};
use strongroom_protocol::expr::Expr;
use strongroom_protocol::logical_plan::{LogicalPlan, Operator, SortKey};
use strongroom_protocol::types::{Type, Value};

impl Binder<'_> {
    pub(super) fn bind_query(
        &mut self,
        query: &ast::Query,
        outer: Option<&Scope>,
    ) -> Result<BoundRelation> {
        let outer_cte_count = self.ctes.len();
        let bound = self
            .bind_query_clauses(query, outer)
            .and_then(|relation| limits::check_plan_depth(&relation.rel).map(|()| relation))
            .and_then(|relation| self.check_unused_ctes(outer_cte_count).map(|()| relation))
            .located_at(query);
        self.ctes.truncate(outer_cte_count);
        bound.inspect(|relation| self.normalization.trace_plan(&relation.rel))
    }

    fn bind_query_clauses(
        &mut self,
        query: &ast::Query,
        outer: Option<&Scope>,
    ) -> Result<BoundRelation> {
        self.count_operators(1)?;
        let has_foreign_clause =
            query.for_clause.is_some() || query.settings.is_some() || query.format_clause.is_some();
        reject_unsupported([
            (query.with.as_ref().is_some_and(|with| with.recursive), "WITH RECURSIVE"),
            (
                query.fetch.as_ref().is_some_and(|f| f.with_ties || f.percent),
                "FETCH with TIES or PERCENT",
            ),
            (!query.locks.is_empty(), "locking"),
            (
                query.order_by.as_ref().is_some_and(|order| order.interpolate.is_some()),
                "INTERPOLATE",
            ),
            (has_foreign_clause || !query.pipe_operators.is_empty(), "this clause"),
        ])?;
        self.define_ctes(query.with.as_ref().map_or(&[], |with| &with.cte_tables))?;
        let order = match query.order_by.as_ref().map(|order| &order.kind) {
            None => &[][..],
            Some(OrderByKind::Expressions(items)) => items,
            Some(OrderByKind::All(_)) => return unsupported("ORDER BY ALL"),
        };
        let mut relation = match &*query.body {
            SetExpr::Select(select) => self.bind_select(select, order, outer)?,
            body => {
                let relation = self.bind_query_body(body, outer)?;
                self.bind_result_order(relation, order, outer)?
            }
        };
        let (limit, offset) = match &query.limit_clause {
            None => (None, None),
            Some(LimitClause::LimitOffset { limit, offset, limit_by }) if limit_by.is_empty() => {
                (limit.as_ref(), offset.as_ref().map(|offset| &offset.value))
            }
            Some(_) => return unsupported("this form of LIMIT"),
        };
        let limit = match &query.fetch {
            Some(_) if limit.is_some() => return unsupported("LIMIT together with FETCH"),
            Some(ast::Fetch { quantity: None, .. }) => Some(1),
            Some(fetch) => self.bind_row_count(fetch.quantity.as_ref())?,
            None => self.bind_row_count(limit)?,
        };
        let offset = self.bind_row_count(offset)?.unwrap_or(0);
        if limit.is_some() || offset > 0 {
            let mut computed = ProjectionBuilder::new(&relation.rel);
            let order = SortKey::make_total_order(
                &self.build_sort_keys(&mut computed, &relation.order),
                relation.column_ids(),
            );
            relation.rel = Operator::SortLimit { order, offset, limit }
                .with_inputs([computed.add_to(relation.rel)]);
        }
        Ok(relation)
    }

    pub(super) fn build_sort_keys(
        &mut self,
        computed: &mut ProjectionBuilder,
        order: &[OrderByItem],
    ) -> Vec<SortKey> {
        let key = |item: &OrderByItem| SortKey {
            column: computed.get_or_add_column(&mut self.ids, &item.expr),
            descending: item.descending,
            nulls_first: item.nulls_first,
        };
        SortKey::make_total_order(&order.iter().map(key).collect::<Vec<_>>(), [])
    }

    pub(super) fn bind_constant(&mut self, sql: &ast::Expr) -> Result<Expr> {
        let scope = Scope::new(&[], &plan_builder::unit(), None);
        let mut extracted = ExtractedExpressions::default();
        let expr =
            ExpressionBinder::new(self, &scope, &mut extracted, "a constant").bind_expr(sql)?;
        if extracted.subqueries.is_empty() {
            Ok(expr)
        } else {
            unsupported("a subquery here").located_at(sql)
        }
    }

    fn bind_row_count(&mut self, sql: Option<&ast::Expr>) -> Result<Option<u64>> {
        let Some(sql) = sql else { return Ok(None) };
        match expr_builder::coerce(self.bind_constant(sql)?, Type::BigInt)
            .located_at(sql)?
            .as_literal()
        {
            Some(Value::Null) => Ok(None),
            Some(&Value::Int(count @ 0..)) => Ok(Some(count as u64)),
            _ => Err("this must be a whole number, 0 or more").located_at(sql),
        }
    }

    fn bind_result_order(
        &mut self,
        mut relation: BoundRelation,
        order: &[ast::OrderByExpr],
        outer: Option<&Scope>,
    ) -> Result<BoundRelation> {
        if !order.is_empty() {
            let scope = Scope::new(&relation.columns, &relation.rel, outer);
            let mut extracted = ExtractedExpressions::default();
            let items: Vec<_> =
                relation.columns.iter().map(|c| (c.name.clone(), c.to_expr())).collect();
            relation.order = ExpressionBinder::new(self, &scope, &mut extracted, "this ORDER BY")
                .bind_order_by(order, &items)?;
            relation.rel = self.join_subqueries(relation.rel, extracted.subqueries)?;
        }
        Ok(relation)
    }

    pub(super) fn bind_query_body(
        &mut self,
        body: &SetExpr,
        outer: Option<&Scope>,
    ) -> Result<BoundRelation> {
        match body {
            SetExpr::Select(select) => self.bind_select(select, &[], outer),
            SetExpr::Query(query) => self.bind_query(query, outer),
            SetExpr::Values(values) => {
                let row = |row: &ast::Parens<Vec<ast::Expr>>| {
                    row.content.iter().map(|sql| self.bind_constant(sql)).collect()
                };
                let rows = values.rows.iter().map(row).collect::<Result<_>>()?;
                self.create_values_table(rows)
            }
            SetExpr::SetOperation { .. } => self.bind_set_operations(body, outer),
            _ => unsupported("anything but a query"),
        }
    }

    /// Builds a VALUES table from `rows` of constants.
    fn create_values_table(&mut self, rows: Vec<Vec<Expr>>) -> Result<BoundRelation> {
        self.count_operators(2 * rows.len())?;
        let row = |row: Vec<Expr>| {
            let defined: Vec<_> = row.into_iter().map(|expr| (self.ids.allocate(), expr)).collect();
            let create_binding = |((id, expr), index): (&(_, Expr), u32)| {
                ColumnBinding::new(format!("column{index}"), *id, expr.ty())
            };
            let columns = defined.iter().zip(1..).map(create_binding).collect();
            BoundRelation::new(plan_builder::add_columns(plan_builder::unit(), defined), columns)
        };
        let rows = rows.into_iter().map(row).collect();
        self.build_union(rows)
    }

    /// Returns a one-column table of `literals`, and its column.
    pub(super) fn create_literal_table(
        &mut self,
        literals: Vec<Expr>,
    ) -> Result<(LogicalPlan, Expr)> {
        let table =
            self.create_values_table(literals.into_iter().map(|literal| vec![literal]).collect())?;
        Ok((table.rel, table.columns[0].to_expr()))
    }
}
