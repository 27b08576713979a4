//! Binds the keys of GROUP BY, including ROLLUP, CUBE and GROUPING SETS.
//!
//! Each input row is replicated once per grouping set. The set's index is an extra key, and keys
//! outside the set are NULL.

use super::binder::Binder;
use super::error::{LocateError, Result, unsupported};
use super::expr::ExpressionBinder;
use super::expr_builder::{self, BuildResult};
use super::grouping::coalesce_counts;
use super::plan_builder;
use super::scope::find_column;
use super::select::SelectListItem;
use sqlparser::ast::{self, Expr as Sql, GroupByExpr};
use strongroom_protocol::expr::{ArithmeticOp, ColumnId, Comparison, Expr};
use strongroom_protocol::logical_plan::{Aggregate, JoinType, LogicalPlan, Operator};

const MAX_SETS: usize = 64;

/// A grouping set, as indices into `GroupByClause::keys`.
type KeyIndices = Vec<usize>;

pub(super) struct GroupByClause {
    pub is_explicit: bool,
    pub keys: Vec<Expr>,
    sets: Vec<KeyIndices>,
}

impl GroupByClause {
    /// Builds an expression that is `inside` if the grouping set with index `set` contains key
    /// index `key`, and `outside` otherwise.
    pub fn select_by_membership(
        &self,
        set: &Expr,
        key: usize,
        inside: Expr,
        outside: Expr,
    ) -> BuildResult {
        let numbers = (0..).zip(&self.sets).filter(|(_, keys)| keys.contains(&key));
        let numbers: Vec<_> = numbers.map(|(number, _)| expr_builder::int(number)).collect();
        if numbers.len() == self.sets.len() {
            return Ok(inside);
        }
        expr_builder::case([(expr_builder::in_list(set.clone(), numbers)?, inside)], outside)
    }

    /// The keys of each set.
    pub fn get_key_sets(&self) -> Vec<Vec<Expr>> {
        let select_keys = |set: &KeyIndices| {
            let keys = self.keys.iter().enumerate().filter(|(index, _)| set.contains(index));
            keys.map(|(_, key)| key.clone()).collect()
        };
        self.sets.iter().map(select_keys).collect()
    }

    /// The result of `grouping(arguments)` in the set numbered `set`.
    pub fn compute_bits(&self, set: &Expr, arguments: &[Expr]) -> BuildResult {
        arguments.iter().rev().enumerate().try_fold(
            expr_builder::int(0),
            |bits, (position, argument)| {
                let key = self.keys.iter().position(|key| key == argument);
                let key = key.ok_or("`grouping` takes only keys of GROUP BY")?;
                let bit = self.select_by_membership(
                    set,
                    key,
                    expr_builder::int(0),
                    expr_builder::int(1 << position),
                )?;
                expr_builder::arithmetic(ArithmeticOp::Add, bits, bit)
            },
        )
    }
}

pub(super) fn has_sets(group_by: &GroupByExpr) -> bool {
    let is_multi_set =
        |key: &Sql| matches!(key, Sql::Rollup(_) | Sql::Cube(_) | Sql::GroupingSets(_));
    matches!(group_by, GroupByExpr::Expressions(keys, _) if keys.iter().any(is_multi_set))
}

/// Returns the concatenation of each of `sets` with each of `other_sets`.
fn cross_product(sets: &[KeyIndices], other_sets: &[KeyIndices]) -> Result<Vec<KeyIndices>> {
    if sets.len() * other_sets.len() > MAX_SETS {
        return Err(format!("this makes more than {MAX_SETS} grouping sets").into());
    }
    Ok(sets
        .iter()
        .flat_map(|set| other_sets.iter().map(move |other| [&set[..], other].concat()))
        .collect())
}

impl ExpressionBinder<'_, '_> {
    pub(super) fn bind_group_by(
        &mut self,
        group_by: &GroupByExpr,
        items: &[SelectListItem],
    ) -> Result<GroupByClause> {
        let key_exprs = match group_by {
            GroupByExpr::Expressions(keys, modifiers) if modifiers.is_empty() => keys,
            _ => return unsupported("this kind of GROUP BY"),
        };
        let mut keys = Vec::new();
        let mut sets = vec![KeyIndices::new()];
        for sql in key_exprs {
            let lists = match sql {
                Sql::Rollup(lists) | Sql::Cube(lists) | Sql::GroupingSets(lists) => {
                    lists.iter().map(Vec::as_slice).collect()
                }
                Sql::Tuple(list) => vec![&list[..]],
                key => vec![std::slice::from_ref(key)],
            };
            let set = |list: &[Sql]| {
                list.iter().map(|key| self.bind_group_key(key, items, &mut keys)).collect()
            };
            let lists: Vec<KeyIndices> = lists.into_iter().map(set).collect::<Result<_>>()?;
            let other_sets = match sql {
                Sql::Rollup(_) => Ok((0..=lists.len()).map(|end| lists[..end].concat()).collect()),
                Sql::Cube(_) => {
                    lists.into_iter().try_fold(vec![KeyIndices::new()], |sets, list| {
                        cross_product(&sets, &[list, KeyIndices::new()])
                    })
                }
                _ => Ok(lists),
            };
            sets = other_sets
                .and_then(|other_sets| cross_product(&sets, &other_sets))
                .located_at(sql)?;
        }
        Ok(GroupByClause { is_explicit: !key_exprs.is_empty(), keys, sets })
    }

    /// Binds one key, appends it to `keys` if it is new, and returns its index.
    fn bind_group_key(
        &mut self,
        sql: &ast::Expr,
        items: &[SelectListItem],
        keys: &mut Vec<Expr>,
    ) -> Result<usize> {
        // In GROUP BY, an input column takes precedence over a select-list alias.
        let is_input_column = matches!(sql, Sql::Identifier(name) if !matches!(find_column(self.scope.columns, None, name), Ok(None)));
        let key = if is_input_column {
            self.bind_expr(sql)
        } else {
            self.bind_item_reference(sql, items)
        }?;
        let extracted = &self.extracted;
        let computed_ids = extracted
            .aggregates
            .iter()
            .map(|call| call.id)
            .chain(extracted.deferred_calls.iter().map(|call| call.id))
            .chain(extracted.windows.iter().map(|call| call.id))
            .chain(extracted.groupings.iter().map(|(id, _)| *id));
        let mut referenced = key.collect_columns();
        for subquery in extracted.subqueries.iter().rev() {
            if !referenced.is_disjoint(&subquery.column_ids()) {
                referenced.extend(plan_builder::find_free_columns(&subquery.rel));
            }
        }
        if !referenced.is_disjoint(&computed_ids.collect()) {
            return Err("GROUP BY cannot use an aggregate or a window function").located_at(sql);
        }
        Ok(keys.iter().position(|existing| *existing == key).unwrap_or_else(|| {
            keys.push(key);
            keys.len() - 1
        }))
    }
}

impl Binder<'_> {
    /// Replicates the rows once per grouping set, and returns the expression for the set's index.
    pub(super) fn expand_for_sets(
        &mut self,
        rel: LogicalPlan,
        grouping: &GroupByClause,
    ) -> Result<(LogicalPlan, Expr)> {
        if grouping.sets.len() == 1 {
            return Ok((rel, expr_builder::int(0)));
        }
        let (numbers, set) = self.create_number_table(0..grouping.sets.len())?;
        Ok((Operator::Join(Vec::new()).with_inputs([rel, numbers]), set))
    }

    /// Adds the row that an empty grouping set produces for empty input, and the result column of
    /// each `grouping` call.
    pub(super) fn finish_sets(
        &mut self,
        mut groups: LogicalPlan,
        grouping: &GroupByClause,
        set: &Expr,
        aggregates: &[Aggregate],
        calls: &[(ColumnId, Vec<Expr>)],
    ) -> Result<LogicalPlan> {
        let sets = &grouping.sets;
        let mut set = set.clone();
        if sets.len() > 1 && sets.contains(&KeyIndices::new()) {
            let (totals, total) =
                self.create_number_table((0..sets.len()).filter(|&index| sets[index].is_empty()))?;
            let is_same_set = expr_builder::compare(Comparison::Eq, set.clone(), total.clone())?;
            let joined = Operator::BinaryJoin(JoinType::Full, vec![is_same_set])
                .with_inputs([groups, totals]);
            groups = plan_builder::replace_columns(joined, &coalesce_counts(aggregates)?);
            set = expr_builder::coalesce([set, total])?;
        }
        let column =
            |(id, args): &(ColumnId, Vec<Expr>)| Ok((*id, grouping.compute_bits(&set, args)?));
        Ok(plan_builder::add_columns(groups, calls.iter().map(column).collect::<Result<_>>()?))
    }
}
