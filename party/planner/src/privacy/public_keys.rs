//! Finds every value that a group key can have, from unprotected rows and constants alone.

use super::key_values::{KeyValues, list_allowed_values, list_result_values};
use super::lenient::make_expr_lenient;
use super::{PrivacyPlanner, create_query};
use crate::lineage::{is_null_extended, list_definitions};
use crate::sql::{expr_builder, plan_builder};
use strongroom_protocol::expr::{ColumnId, ColumnSet, Comparison, Expr, Op};
use strongroom_protocol::logical_plan::{JoinType, LogicalPlan, Operator, collect_ids};
use strongroom_protocol::plan::Query;
use strongroom_protocol::types::Value;

impl PrivacyPlanner<'_> {
    /// The distinct values of `keys`, or `None` if any of them comes from protected rows.
    pub(super) fn find_public_keys(&mut self, rows: &LogicalPlan, keys: &[Expr]) -> Option<Query> {
        let columns: Vec<_> = keys.iter().map(|key| (self.ids.allocate(), key.clone())).collect();
        let key_ids: Vec<ColumnId> = columns.iter().map(|(id, _)| *id).collect();
        let domain = self.project_domain(rows, columns)?;
        Some(create_query(plan_builder::distinct(domain, key_ids.clone()), &key_ids))
    }

    fn project_domain(
        &mut self,
        rows: &LogicalPlan,
        columns: Vec<(ColumnId, Expr)>,
    ) -> Option<LogicalPlan> {
        let public = self.find_public_columns(rows);
        let attrs = Operator::Project(columns.clone()).with_inputs([rows.clone()]).get_attributes();
        let mut listed = Vec::new();
        let mut others = Vec::new();
        for (attr, (id, expr)) in attrs.into_iter().zip(columns) {
            match list_result_values(attr, &expr) {
                Some(values) if !expr.collect_columns().is_subset(&public) => listed.push(values),
                _ => others.push((id, expr)),
            }
        }
        let needed = others.iter().flat_map(|(_, expr)| expr.collect_columns()).collect();
        let domain = Operator::Project(others).with_inputs([self.find_domain(rows, &needed)?]);
        KeyValues::cross_join(domain, listed, self.ids)
    }

    /// The columns of `rows` that are computed from unprotected columns alone.
    fn find_public_columns(&self, rows: &LogicalPlan) -> ColumnSet {
        if self.checker.is_unprotected(rows) {
            return collect_ids(&rows.get_attributes());
        }
        let below: ColumnSet =
            rows.inputs.iter().flat_map(|input| self.find_public_columns(input)).collect();
        if !matches!(rows.operator, Operator::Project(_) | Operator::Union(_)) {
            return below;
        }
        list_definitions(&rows.operator)
            .into_iter()
            .filter(|(_, definition)| definition.collect_operands().is_subset(&below))
            .map(|(id, _)| id)
            .collect()
    }

    /// Unprotected rows of just the `needed` columns, among which are all those of `rows`.
    fn find_domain(&mut self, rows: &LogicalPlan, needed: &ColumnSet) -> Option<LogicalPlan> {
        if needed.is_empty() {
            return Some(plan_builder::unit());
        }
        if self.checker.is_unprotected(rows) {
            return Some(plan_builder::distinct(rows.clone(), needed.iter().copied()));
        }
        let first = rows.inputs.first()?;
        match &rows.operator {
            Operator::Project(columns) => {
                let columns = columns.iter().filter(|(id, _)| needed.contains(id));
                self.project_domain(first, columns.cloned().collect())
            }
            Operator::Filter(conditions) => {
                let protected = needed - &self.find_public_columns(first);
                let attrs =
                    first.get_attributes().into_iter().filter(|attr| protected.contains(&attr.id));
                let listed =
                    Vec::from_iter(attrs.filter_map(|attr| list_allowed_values(attr, conditions)));
                let others = needed - &listed.iter().map(|values| values.attr.id).collect();
                let domain =
                    KeyValues::cross_join(self.find_domain(first, &others)?, listed, self.ids)?;
                let conditions = conditions
                    .iter()
                    .filter(|condition| condition.collect_columns().is_subset(needed));
                Some(plan_builder::filter(domain, conditions.cloned().collect()))
            }
            Operator::Union(columns) => {
                let columns: Vec<_> =
                    columns.iter().filter(|(id, _)| needed.contains(id)).cloned().collect();
                let find_branch_domain = |(index, input)| {
                    self.find_domain(
                        input,
                        &columns.iter().map(|(_, sources)| sources[index]).collect(),
                    )
                };
                let branches: Vec<LogicalPlan> = rows
                    .inputs
                    .iter()
                    .enumerate()
                    .map(find_branch_domain)
                    .collect::<Option<_>>()?;
                Some(Operator::Union(columns).with_inputs(branches))
            }
            Operator::Join(conditions) | Operator::BinaryJoin(JoinType::Semi, conditions) => self
                .find_join_domain(rows, needed)
                .or_else(|| self.find_equated_domain(rows, conditions, needed)),
            Operator::BinaryJoin(..) => self.find_join_domain(rows, needed),
            _ if needed.is_subset(&collect_ids(&first.get_attributes())) => {
                self.find_domain(first, needed)
            }
            _ => None,
        }
    }

    /// Every combination of the two sides' values, with NULLs for a side that can be missing.
    fn find_join_domain(&mut self, join: &LogicalPlan, needed: &ColumnSet) -> Option<LogicalPlan> {
        let mut remaining = needed.clone();
        let mut sides = Vec::new();
        for (index, input) in join.inputs.iter().enumerate() {
            let side_columns = &collect_ids(&input.get_attributes()) & needed;
            remaining.retain(|id| !side_columns.contains(id));
            if !side_columns.is_empty() {
                let domain = self.find_domain(input, &side_columns)?;
                let is_optional = is_null_extended(&join.operator, index);
                sides.push(if is_optional { self.add_null_row(domain) } else { domain });
            }
        }
        if !remaining.is_empty() {
            return None;
        }
        if sides.len() == 1 {
            sides.pop()
        } else {
            Some(Operator::Join(Vec::new()).with_inputs(sides))
        }
    }

    /// Takes a left column's values from the unprotected expression that the join equates it with.
    fn find_equated_domain(
        &mut self,
        join: &LogicalPlan,
        conditions: &[Expr],
        needed: &ColumnSet,
    ) -> Option<LogicalPlan> {
        let right = Some(&join.inputs[1]).filter(|right| self.checker.is_unprotected(right))?;
        let right_columns = collect_ids(&right.get_attributes());
        let equalities =
            conditions.iter().filter(|condition| *condition.op() == Op::Compare(Comparison::Eq));
        let pairs = equalities.flat_map(|condition| {
            [0, 1].map(|side| (&condition.args()[side], &condition.args()[1 - side]))
        });
        let mut columns = Vec::new();
        for attr in join.get_attributes().into_iter().filter(|attr| needed.contains(&attr.id)) {
            let equated = pairs.clone().find(|(left, right)| {
                left.as_lossless_column() == Some(attr.id)
                    && right.collect_columns().is_subset(&right_columns)
            });
            let expr = match equated {
                Some((_, right)) => {
                    make_expr_lenient(&expr_builder::cast(right.clone(), attr.ty).ok()?)
                }
                None => attr.to_expr(),
            };
            columns.push((attr.id, expr));
        }
        let sources = columns.iter().flat_map(|(_, expr)| expr.collect_columns()).collect();
        Some(Operator::Project(columns).with_inputs([self.find_join_domain(join, &sources)?]))
    }

    fn add_null_row(&mut self, rows: LogicalPlan) -> LogicalPlan {
        let attrs = rows.get_attributes();
        let nulls: Vec<_> = attrs
            .iter()
            .map(|attr| (self.ids.allocate(), expr_builder::literal(Value::Null, attr.ty)))
            .collect();
        let columns =
            attrs.iter().zip(&nulls).map(|(attr, (null, _))| (attr.id, vec![attr.id, *null]));
        Operator::Union(columns.collect())
            .with_inputs([rows, plan_builder::add_columns(plan_builder::unit(), nulls)])
    }
}
