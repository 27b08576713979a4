//! FROM: tables, subqueries and joins.

use super::binder::Binder;
use super::error::{LocateError, Result, SqlError, reject_unsupported, unsupported};
use super::evaluate;
use super::expr::{ExpressionBinder, ExtractedExpressions};
use super::expr_builder;
use super::function::get_positional_args;
use super::limits;
use super::plan_builder::{self, find_free_columns};
use super::scope::{
    BoundRelation, ColumnBinding, Scope, find_column, get_unqualified_name, normalize_identifier,
};
use sqlparser::ast::{self, Ident, JoinConstraint, JoinOperator, TableAlias, TableFactor};
use strongroom_protocol::expr::{Comparison, Expr};
use strongroom_protocol::logical_plan::{JoinType, Operator, collect_ids};

/// Applies the table name and column names of `alias` to `relation`.
pub(super) fn apply_alias(
    mut relation: BoundRelation,
    alias: &TableAlias,
) -> Result<BoundRelation> {
    let has_types = alias.columns.iter().any(|column| column.data_type.is_some());
    reject_unsupported([(has_types, "a type in an alias"), (alias.at.is_some(), "AT in an alias")])
        .located_at(alias)?;
    relation.columns.retain(|column| !column.is_merged);
    if alias.columns.len() > relation.columns.len() {
        return Err(format!("`{}` has only {} columns", alias.name, relation.columns.len()))
            .located_at(alias);
    }
    relation
        .columns
        .iter_mut()
        .for_each(|column| column.table = Some(normalize_identifier(&alias.name)));
    relation
        .columns
        .iter_mut()
        .zip(&alias.columns)
        .for_each(|(column, new)| column.name = normalize_identifier(&new.name));
    Ok(relation)
}

#[derive(Clone, Copy, PartialEq)]
enum SqlJoinKind {
    Inner,
    Left,
    Right,
    Full,
}

impl Binder<'_> {
    pub(super) fn bind_from(
        &mut self,
        from: &[ast::TableWithJoins],
        outer: Option<&Scope>,
    ) -> Result<BoundRelation> {
        let mut combined: Option<BoundRelation> = None;
        for item in from {
            let next = self.bind_joins(item, outer)?;
            combined = Some(match combined {
                Some(left) => self
                    .bind_join(SqlJoinKind::Inner, [left, next], &JoinConstraint::None, outer)
                    .located_at(item)?,
                None => next,
            });
        }
        Ok(combined.unwrap_or_else(|| BoundRelation::new(plan_builder::unit(), Vec::new())))
    }

    fn bind_joins(
        &mut self,
        item: &ast::TableWithJoins,
        outer: Option<&Scope>,
    ) -> Result<BoundRelation> {
        use JoinOperator as J;
        let mut left = self.bind_table_factor(&item.relation, outer).located_at(&item.relation)?;
        for join in &item.joins {
            let (kind, constraint) = match &join.join_operator {
                J::CrossJoin(constraint @ JoinConstraint::None) => (SqlJoinKind::Inner, constraint),
                J::Join(constraint) | J::Inner(constraint) => (SqlJoinKind::Inner, constraint),
                J::Left(constraint) | J::LeftOuter(constraint) => (SqlJoinKind::Left, constraint),
                J::Right(constraint) | J::RightOuter(constraint) => {
                    (SqlJoinKind::Right, constraint)
                }
                J::FullOuter(constraint) => (SqlJoinKind::Full, constraint),
                _ => {
                    return Err("this kind of join is not supported; EXISTS and NOT EXISTS are")
                        .located_at(join);
                }
            };
            if *constraint == JoinConstraint::None && !matches!(join.join_operator, J::CrossJoin(_))
            {
                return Err("this join needs ON or USING").located_at(join);
            }
            reject_unsupported([(join.global, "GLOBAL")]).located_at(join)?;
            let right = self.bind_table_factor(&join.relation, outer).located_at(&join.relation)?;
            left = self.bind_join(kind, [left, right], constraint, outer).located_at(join)?;
        }
        Ok(left)
    }

    fn bind_table_factor(
        &mut self,
        factor: &TableFactor,
        outer: Option<&Scope>,
    ) -> Result<BoundRelation> {
        let (mut relation, alias) = match factor {
            TableFactor::Table {
                name,
                alias,
                args,
                sample,
                with_ordinality,
                with_hints,
                version,
                partitions,
                json_path,
                index_directives,
                inheritance: _,
            } => {
                let has_hints = !(with_hints.is_empty()
                    && index_directives.is_empty()
                    && partitions.is_empty());
                let has_settings = args.as_ref().is_some_and(|args| args.settings.is_some());
                reject_unsupported([
                    (sample.is_some(), "TABLESAMPLE"),
                    (
                        *with_ordinality
                            || has_hints
                            || has_settings
                            || version.is_some()
                            || json_path.is_some(),
                        "this clause",
                    ),
                ])?;
                let name = get_unqualified_name(name)?;
                let relation = match args {
                    Some(args) if evaluate::is_evaluation_function(name) => {
                        self.bind_evaluation(name, &args.args)?
                    }
                    Some(args) => {
                        self.bind_model_function(name, &get_positional_args(&args.args)?)?
                    }
                    None => self.bind_relation_name(name)?,
                };
                let implicit_alias = TableAlias {
                    explicit: false,
                    name: name.clone(),
                    columns: Vec::new(),
                    at: None,
                };
                (apply_alias(relation, &implicit_alias)?, alias)
            }
            TableFactor::Derived { lateral, subquery, alias, sample } => {
                reject_unsupported([(*lateral, "LATERAL"), (sample.is_some(), "TABLESAMPLE")])?;
                (self.bind_query(subquery, outer)?, alias)
            }
            TableFactor::NestedJoin { table_with_joins, alias } => {
                (self.bind_joins(table_with_joins, outer)?, alias)
            }
            _ => return unsupported("this kind of table"),
        };
        if let Some(alias) = alias {
            relation = apply_alias(relation, alias)?;
        }
        Ok(relation)
    }

    fn bind_join(
        &mut self,
        kind: SqlJoinKind,
        [left, right]: [BoundRelation; 2],
        constraint: &JoinConstraint,
        outer: Option<&Scope>,
    ) -> Result<BoundRelation> {
        limits::check_plan_depth(&left.rel)?;
        let has_table = |side: &BoundRelation, table| {
            side.columns.iter().any(|column| column.table.as_ref() == Some(table))
        };
        if let Some(table) = right
            .columns
            .iter()
            .filter_map(|column| column.table.as_ref())
            .find(|&t| has_table(&left, t))
        {
            return Err(format!("`{table}` appears twice; give each an alias").into());
        }
        let shared: Vec<Ident> = match constraint {
            JoinConstraint::Using(names) => names
                .iter()
                .map(|name| get_unqualified_name(name).cloned())
                .collect::<Result<_>>()?,
            JoinConstraint::Natural => {
                let names = left
                    .columns
                    .iter()
                    .filter(|column| !column.is_merged)
                    .map(|column| Ident::new(&column.name));
                names
                    .filter(|name| !matches!(find_column(&right.columns, None, name), Ok(None)))
                    .collect()
            }
            JoinConstraint::UsingAlias(..) => return unsupported("an alias for USING"),
            JoinConstraint::On(_) | JoinConstraint::None => Vec::new(),
        };
        let mut conditions = Vec::new();
        let mut merged = Vec::new();
        let mut computed = Vec::new();
        let mut sides = [left.columns, right.columns];
        for name in &shared {
            let [a, b] = sides.each_mut().map(|columns| -> Result<ColumnBinding> {
                let column =
                    Scope { columns, attrs: Vec::new(), outer: None }.resolve(None, name)?.clone();
                let same =
                    columns.iter_mut().filter(|c| c.id == column.id && c.name == column.name);
                same.for_each(|column| column.is_merged = true);
                Ok(column)
            });
            let a = a?;
            let b = b?;
            let equal =
                self.normalization.build_comparison(Comparison::Eq, a.to_expr(), b.to_expr());
            conditions.push(equal.map_err(|e| SqlError::from(e).with_span(|| name.span))?);
            let unified = expr_builder::unify_types([a.to_expr(), b.to_expr()])?;
            let expr = match kind {
                SqlJoinKind::Inner if unified[0] != a.to_expr() && unified[1] == b.to_expr() => {
                    b.to_expr()
                }
                SqlJoinKind::Inner | SqlJoinKind::Left => unified[0].clone(),
                SqlJoinKind::Right => unified[1].clone(),
                SqlJoinKind::Full => expr_builder::coalesce(unified)?,
            };
            let id = expr.as_column().unwrap_or_else(|| self.ids.allocate());
            merged.push(ColumnBinding::new(a.name, id, expr.ty()));
            computed.extend(expr.as_column().is_none().then_some((id, expr)));
        }
        let columns = [merged, sides.concat()].concat();
        let mut inputs = [left.rel, right.rel];
        if let JoinConstraint::On(sql) = constraint {
            if kind == SqlJoinKind::Inner {
                let relation =
                    BoundRelation::new(Operator::Join(Vec::new()).with_inputs(inputs), columns);
                return self.bind_filter(relation, sql, "ON", outer);
            }
            let attrs = [inputs[0].get_attributes(), inputs[1].get_attributes()];
            let scope = Scope { columns: &columns, attrs: attrs.concat(), outer };
            let mut extracted = ExtractedExpressions::default();
            conditions = ExpressionBinder::new(self, &scope, &mut extracted, "ON")
                .bind_condition(sql)
                .map(Expr::into_conjuncts)?;
            // A subquery inherits the references of a later one that reads its result, so that both
            // are joined to the same side.
            let mut reads: Vec<_> =
                extracted.subqueries.iter().map(|s| find_free_columns(&s.rel)).collect();
            for (index, subquery) in extracted.subqueries.iter().enumerate().rev() {
                if let Some(dependent) =
                    reads[index + 1..].iter().find(|r| !r.is_disjoint(&subquery.column_ids()))
                {
                    reads[index] = &reads[index] | dependent;
                }
            }
            for (subquery, free) in extracted.subqueries.into_iter().zip(reads) {
                let side = (0..2).find(|&side| {
                    free.is_disjoint(&collect_ids(&inputs[1 - side].get_attributes()))
                });
                let side = side
                    .ok_or("a subquery in an outer join's ON may use only one side of it")
                    .located_at(sql)?;
                inputs[side] = self.join_subqueries(
                    std::mem::replace(&mut inputs[side], plan_builder::unit()),
                    vec![subquery],
                )?;
            }
        }
        if kind == SqlJoinKind::Right {
            inputs.reverse();
        }
        let node = match kind {
            SqlJoinKind::Inner => Operator::Join(conditions),
            SqlJoinKind::Left | SqlJoinKind::Right => {
                Operator::BinaryJoin(JoinType::Left, conditions)
            }
            SqlJoinKind::Full => Operator::BinaryJoin(JoinType::Full, conditions),
        };
        let rel = plan_builder::add_columns(node.with_inputs(inputs), computed);
        self.normalization.trace_plan(&rel);
        Ok(BoundRelation::new(rel, columns))
    }
}
