//! Binds the clauses of a SELECT, in logical evaluation order.

use super::binder::Binder;
use super::error::{LocateError, Result, SqlError, reject_unsupported, unsupported};
use super::estimate;
use super::expr::{ExpressionBinder, ExtractedExpressions};
use super::grouping_sets::has_sets;
use super::limits::check_column_count;
use super::plan_builder::{self, ProjectionBuilder, substitute_columns};
use super::scope::{
    BoundRelation, ColumnBinding, OrderByItem, Scope, get_unqualified_name, identifier_matches,
    normalize_identifier,
};
use sqlparser::ast::{self, Distinct, SelectItem, Spanned};
use strongroom_protocol::expr::{ColumnSet, Comparison, Expr, Op};
use strongroom_protocol::logical_plan::{LogicalPlan, Operator, SortKey};
use strongroom_protocol::types::Type;
use strongroom_protocol::window::{WindowFunction, WindowSpec};

/// A named expression of the select list.
pub(super) type SelectListItem = (String, Expr);

/// The clauses of a SELECT that are evaluated after grouping.
pub(super) struct PostAggregation {
    pub items: Vec<SelectListItem>,
    pub having: Vec<Expr>,
    pub order: Vec<OrderByItem>,
    pub distinct_on: Vec<Expr>,
    pub extracted: ExtractedExpressions,
}

impl PostAggregation {
    /// Every expression outside a subquery.
    pub fn exprs_mut(&mut self) -> impl Iterator<Item = &mut Expr> {
        let items = self.items.iter_mut().map(|(_, expr)| expr);
        let order = self.order.iter_mut().map(|item| &mut item.expr);
        let windows = self.extracted.windows.iter_mut().flat_map(|call| call.exprs_mut());
        items.chain(order).chain(&mut self.having).chain(&mut self.distinct_on).chain(windows)
    }
}

impl Binder<'_> {
    pub(super) fn bind_select(
        &mut self,
        select: &ast::Select,
        order: &[ast::OrderByExpr],
        outer: Option<&Scope>,
    ) -> Result<BoundRelation> {
        let has_cluster_clause = !(select.cluster_by.is_empty()
            && select.distribute_by.is_empty()
            && select.sort_by.is_empty());
        let has_foreign_clause = select.top.is_some()
            || select.exclude.is_some()
            || select.prewhere.is_some()
            || select.select_modifiers.is_some()
            || select.value_table_mode.is_some()
            || select.flavor != ast::SelectFlavor::Standard;
        reject_unsupported([
            (select.into.is_some(), "SELECT INTO"),
            (select.qualify.is_some(), "QUALIFY"),
            (
                has_cluster_clause
                    || has_foreign_clause
                    || !select.lateral_views.is_empty()
                    || !select.connect_by.is_empty(),
                "this clause",
            ),
        ])?;
        check_column_count("SELECT", select.projection.len())?;
        check_column_count("ORDER BY", order.len())?;
        if let ast::GroupByExpr::Expressions(keys, _) = &select.group_by {
            check_column_count("GROUP BY", keys.len())?;
        }
        let mut from = self.bind_from(&select.from, outer)?;
        if let Some(sql) = &select.selection {
            from = self.bind_filter(from, sql, "WHERE", outer)?;
        }
        let mut scope = Scope::new(&from.columns, &from.rel, outer);
        let mut extracted = ExtractedExpressions::default();
        if has_sets(&select.group_by) {
            scope.attrs.iter_mut().for_each(|attr| attr.nullable = true);
        }
        let mut clause = ExpressionBinder::new(self, &scope, &mut extracted, "HAVING");
        clause.allows_aggregates = true;
        clause.named_windows = &select.named_window;
        clause.rows = Some(&from.rel);
        let having = select.having.as_ref().map(|sql| clause.bind_condition(sql)).transpose()?;
        clause.allows_windows = true;
        let items =
            select.projection.iter().map(|item| clause.bind_select_item(item).located_at(item));
        let items = items.collect::<Result<Vec<_>>>()?.concat();
        clause.select_aliases = if order.is_empty() { Vec::new() } else { items.clone() };
        let order = clause.bind_order_by(order, &items)?;
        let distinct_on = match &select.distinct {
            Some(Distinct::On(keys)) => keys
                .iter()
                .map(|key| clause.bind_item_reference(key, &items))
                .collect::<Result<_>>()?,
            _ => Vec::new(),
        };
        clause.select_aliases.clear();
        let grouping = clause.bind_group_by(&select.group_by, &items)?;
        clause.check_named_windows()?;
        if grouping
            .keys
            .iter()
            .any(|key| !key.collect_columns().is_disjoint(&extracted.answer_dependent_columns))
        {
            return Err(estimate::SELECTION_BIAS_MESSAGE).located_at(&select.group_by);
        }

        let is_grouped = grouping.is_explicit
            || having.is_some()
            || !(extracted.aggregates.is_empty() && extracted.groupings.is_empty());
        let having = having.map(Expr::into_conjuncts).unwrap_or_default();
        let mut post_aggregation = PostAggregation { items, having, order, distinct_on, extracted };
        let mut rel = from.rel;
        if is_grouped {
            rel =
                self.bind_grouping(rel, &grouping, &mut post_aggregation, &from.columns, select)?;
        } else if post_aggregation.order.is_empty() && select.distinct.is_none() {
            // A plain SELECT from a view inherits the longest prefix of its ORDER BY that it
            // selects.
            let selected: ColumnSet =
                post_aggregation.items.iter().filter_map(|(_, expr)| expr.as_column()).collect();
            post_aggregation.order = from
                .order
                .into_iter()
                .take_while(|item| item.expr.collect_columns().is_subset(&selected))
                .collect();
        }
        rel = self.apply_post_aggregation(rel, &mut post_aggregation)?;

        let mut computed = ProjectionBuilder::new(&rel);
        let defined: Vec<_> = post_aggregation
            .items
            .iter()
            .map(|(_, expr)| (computed.get_or_add_column(&mut self.ids, expr), expr.clone()))
            .collect();
        let create_binding = |((name, _), (id, expr)): (SelectListItem, &(_, Expr))| {
            ColumnBinding::new(name, *id, expr.ty())
        };
        let columns =
            post_aggregation.items.into_iter().zip(&defined).map(create_binding).collect();
        post_aggregation
            .order
            .iter_mut()
            .for_each(|item| item.expr = substitute_columns(&item.expr, &defined));
        post_aggregation
            .distinct_on
            .iter_mut()
            .for_each(|key| *key = substitute_columns(key, &defined));
        let result =
            BoundRelation { rel: computed.add_to(rel), columns, order: post_aggregation.order };
        match &select.distinct {
            Some(Distinct::Distinct) => apply_distinct(result),
            Some(Distinct::On(_)) => self.apply_distinct_on(result, &post_aggregation.distinct_on),
            Some(Distinct::All) | None => Ok(result),
        }
    }

    /// Applies HAVING, and adds the columns of subqueries and window functions.
    fn apply_post_aggregation(
        &mut self,
        rel: LogicalPlan,
        post_aggregation: &mut PostAggregation,
    ) -> Result<LogicalPlan> {
        let having = std::mem::take(&mut post_aggregation.having);
        let mut referenced: ColumnSet =
            post_aggregation.exprs_mut().flat_map(|expr| expr.collect_columns()).collect();
        let ExtractedExpressions { windows, subqueries, .. } =
            std::mem::take(&mut post_aggregation.extracted);
        let mut windowed: ColumnSet = windows.iter().map(|call| call.id).collect();
        let (after, before): (Vec<_>, _) = subqueries.into_iter().partition(|subquery| {
            let free = plan_builder::find_free_columns(&subquery.rel);
            let needs_window = !free.is_disjoint(&windowed);
            if needs_window {
                windowed.extend(subquery.column_ids());
                referenced.extend(free);
            }
            needs_window
        });
        let rel = self.filter_with_subqueries(rel, having, before)?;
        let ties: Vec<_> = rel
            .get_attributes()
            .iter()
            .map(|a| a.id)
            .filter(|id| referenced.contains(id))
            .collect();
        let rel = self.add_windows(rel, windows, &ties);
        self.join_subqueries(rel, after)
    }

    /// Applies a WHERE, or an inner join's ON.
    pub(super) fn bind_filter(
        &mut self,
        mut from: BoundRelation,
        sql: &ast::Expr,
        clause: &str,
        outer: Option<&Scope>,
    ) -> Result<BoundRelation> {
        let scope = Scope::new(&from.columns, &from.rel, outer);
        let mut extracted = ExtractedExpressions::default();
        let conditions = ExpressionBinder::new(self, &scope, &mut extracted, clause)
            .bind_condition(sql)?
            .into_conjuncts();
        from.rel = self
            .filter_with_subqueries(from.rel, conditions, extracted.subqueries)
            .located_at(sql)?;
        Ok(from)
    }

    /// Keeps the first row for each value of `keys`.
    fn apply_distinct_on(
        &mut self,
        mut result: BoundRelation,
        keys: &[Expr],
    ) -> Result<BoundRelation> {
        let leading = result.order.iter().take_while(|item| keys.contains(&item.expr)).count();
        let (leading, rest) = result.order.split_at(leading);
        if let Some(item) = rest.first()
            && !keys.iter().all(|key| leading.iter().any(|item| item.expr == *key))
        {
            return Err(SqlError::from("ORDER BY must start with the keys of DISTINCT ON")
                .with_span(|| item.span));
        }
        let leading = leading.len();
        let mut computed = ProjectionBuilder::new(&result.rel);
        let partition = plan_builder::deduplicate(
            keys.iter().map(|key| computed.get_or_add_column(&mut self.ids, key)),
        );
        let order = SortKey::make_total_order(
            &self.build_sort_keys(&mut computed, &result.order),
            result.column_ids(),
        );
        result.rel = self.limit_per_partition(
            computed.add_to(result.rel),
            WindowSpec::new(partition, order),
            0,
            Some(1),
        )?;
        // The remaining sort keys only chose one row per key, so the result does not need them.
        result.order.truncate(leading);
        Ok(result)
    }

    /// Keeps `limit` rows after the first `offset` of each of a window's partitions.
    pub(super) fn limit_per_partition(
        &mut self,
        rel: LogicalPlan,
        mut window: WindowSpec,
        offset: u64,
        limit: Option<u64>,
    ) -> Result<LogicalPlan> {
        let id = self.ids.allocate();
        window.calls.push((id, WindowFunction::RowNumber));
        let compare_row_number = |comparison, count: u64| {
            super::expr_builder::compare(
                comparison,
                Expr::column(id, Type::BigInt),
                super::expr_builder::number(&count.to_string())?,
            )
        };
        let last = limit
            .map(|limit| compare_row_number(Comparison::Le, offset.saturating_add(limit)))
            .transpose()?;
        let conditions =
            [compare_row_number(Comparison::Gt, offset)?].into_iter().chain(last).collect();
        Ok(plan_builder::filter(Operator::Window(window).with_inputs([rel]), conditions))
    }
}

fn find_item<'a>(items: &'a [SelectListItem], name: &ast::Ident) -> Result<Option<&'a Expr>> {
    let mut matches =
        items.iter().filter(|(item, _)| identifier_matches(name, item)).map(|(_, expr)| expr);
    let first = matches.next();
    if matches.any(|other| Some(other) != first) {
        return Err(format!("several selected columns are called `{name}`").into());
    }
    Ok(first)
}

fn apply_distinct(mut result: BoundRelation) -> Result<BoundRelation> {
    let selected: ColumnSet = result.column_ids().into_iter().collect();
    if let Some(item) =
        result.order.iter().find(|item| !item.expr.collect_columns().is_subset(&selected))
    {
        return Err(SqlError::from("with DISTINCT, ORDER BY can use only what is selected")
            .with_span(|| item.span));
    }
    let ids = result.column_ids();
    result.rel = plan_builder::distinct(result.rel, ids);
    Ok(result)
}

impl ExpressionBinder<'_, '_> {
    fn bind_select_item(&mut self, item: &SelectItem) -> Result<Vec<SelectListItem>> {
        let (table, options) = match item {
            SelectItem::UnnamedExpr(sql) => {
                return Ok(vec![(self.get_default_name(sql), self.bind_expr(sql)?)]);
            }
            SelectItem::ExprWithAlias { expr, alias } => {
                return Ok(vec![(normalize_identifier(alias), self.bind_expr(expr)?)]);
            }
            SelectItem::Wildcard(options) => (None, options),
            SelectItem::QualifiedWildcard(
                ast::SelectItemQualifiedWildcardKind::ObjectName(table),
                options,
            ) => (Some(get_unqualified_name(table)?), options),
            _ => return unsupported("this kind of select item"),
        };
        reject_unsupported([(
            *options != ast::WildcardAdditionalOptions::default(),
            "changing what `*` selects",
        )])?;
        let columns = self.scope.columns.iter().filter(|column| column.is_visible_in(table));
        let items: Vec<SelectListItem> =
            columns.map(|column| (column.name.clone(), column.to_expr())).collect();
        if items.is_empty() { Err("there is no such table in FROM".into()) } else { Ok(items) }
    }

    /// The name that PostgreSQL gives a column without an alias.
    fn get_default_name(&self, sql: &ast::Expr) -> String {
        let column = |table, name| {
            self.scope.resolve(table, name).map(|c| c.name.clone()).unwrap_or_default()
        };
        match sql {
            ast::Expr::Identifier(name) => column(None, name),
            ast::Expr::CompoundIdentifier(identifiers) if identifiers.len() == 2 => {
                column(Some(&identifiers[0]), &identifiers[1])
            }
            ast::Expr::Nested(inner) | ast::Expr::Cast { expr: inner, .. } => {
                self.get_default_name(inner)
            }
            ast::Expr::Function(function) => function.name.to_string().to_lowercase(),
            ast::Expr::Case { .. } => "case".into(),
            ast::Expr::Extract { .. } => "extract".into(),
            ast::Expr::Substring { shorthand: true, .. } => "substr".into(),
            ast::Expr::Substring { .. } => "substring".into(),
            ast::Expr::Ceil { .. } => "ceil".into(),
            ast::Expr::Floor { .. } => "floor".into(),
            ast::Expr::Position { .. } => "position".into(),
            ast::Expr::Exists { .. } => "exists".into(),
            _ => "?column?".into(),
        }
    }

    /// Binds `sql` as a select-list ordinal or alias, or else as an expression.
    pub(super) fn bind_item_reference(
        &mut self,
        sql: &ast::Expr,
        items: &[SelectListItem],
    ) -> Result<Expr> {
        match sql {
            ast::Expr::Value(ast::ValueWithSpan {
                value: ast::Value::Number(number, _), ..
            }) => {
                let item = number
                    .parse::<usize>()
                    .ok()
                    .and_then(|number| items.get(number.checked_sub(1)?));
                let message = || format!("the select list has items 1 to {}", items.len());
                item.map(|(_, expr)| expr.clone()).ok_or_else(message).located_at(sql)
            }
            ast::Expr::Value(_) => {
                Err("this is a constant; a column's name takes double quotes or none")
                    .located_at(sql)
            }
            ast::Expr::Nested(inner) => self.bind_item_reference(inner, items),
            ast::Expr::Identifier(name) => match find_item(items, name).located_at(sql)? {
                Some(expr) => Ok(expr.clone()),
                None => self.bind_expr(sql),
            },
            _ => self.bind_expr(sql),
        }
    }

    /// Resolves a `name` within an ORDER BY expression to a select item, unless a column has that
    /// name. PostgreSQL considers only columns there.
    pub(super) fn resolve_select_alias(&self, name: &ast::Ident) -> Result<Option<Expr>> {
        if self.select_aliases.is_empty() || self.scope.has_column(name) {
            return Ok(None);
        }
        Ok(match find_item(&self.select_aliases, name)? {
            // An enclosing AND, OR or NOT would merge with this, and the item would then not be
            // recognized as selected.
            Some(expr) if matches!(expr.op(), Op::And | Op::Or | Op::Not) => {
                Some(super::expr_builder::coalesce([expr.clone()])?)
            }
            expr => expr.cloned(),
        })
    }

    /// Binds ORDER BY. If `items` is empty, as in a window, a number is a literal and not an
    /// ordinal.
    pub(super) fn bind_order_by(
        &mut self,
        order: &[ast::OrderByExpr],
        items: &[SelectListItem],
    ) -> Result<Vec<OrderByItem>> {
        let ordering = |item: &ast::OrderByExpr| {
            let has_using = matches!(item.options.sort, Some(ast::OrderBySort::Using(_)));
            reject_unsupported([(has_using || item.with_fill.is_some(), "this kind of ORDER BY")])
                .located_at(item)?;
            let descending = item.options.sort == Some(ast::OrderBySort::Desc);
            let nulls_first = item.options.nulls_first.unwrap_or(descending);
            let expr = if items.is_empty() {
                self.bind_expr(&item.expr)
            } else {
                self.bind_item_reference(&item.expr, items)
            }?;
            Ok(OrderByItem { expr, descending, nulls_first, span: item.span() })
        };
        order.iter().map(ordering).collect()
    }
}
