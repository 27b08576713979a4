//! Adds counts of distinct subjects to an output's aggregation, and suppresses the groups and
//! aggregates that have too few.

use super::differencing::{Selection, find_exposed_cells};
use super::{MinGroupPolicy, reject_construct};
use crate::sql::aggregate::AggregateCall;
use crate::sql::binder::Binder;
use crate::sql::error::Result;
use crate::sql::expr_builder::{self, BuildResult};
use crate::sql::plan_builder::{self, ColumnIdAllocator};
use strongroom_protocol::expr::{ColumnId, ColumnSet, Comparison, Expr, Op};
use strongroom_protocol::logical_plan::{AggregateFunction, LogicalPlan, Operator, ScanSource};
use strongroom_protocol::message::encode;
use strongroom_protocol::types::Type;

/// The suppression to apply to the result of the aggregation.
pub(in crate::sql) struct SuppressionGuards {
    group_condition: Expr,
    /// Each aggregate under its original id, and NULL where it is suppressed.
    guarded_results: Vec<(ColumnId, Expr)>,
}

impl SuppressionGuards {
    pub fn apply(self, groups: LogicalPlan) -> LogicalPlan {
        plan_builder::add_columns(
            plan_builder::filter(groups, vec![self.group_condition]),
            self.guarded_results,
        )
    }
}

/// Builds conditions on the size of a cell, and collects the counts that they read. A `cell` is the
/// rows of a group that meet all of some conditions.
struct SubjectCounter<'a> {
    ids: &'a mut ColumnIdAllocator,
    calls: Vec<AggregateCall>,
    subject_columns: Vec<Expr>,
    min_subject_count: Expr,
}

impl SubjectCounter<'_> {
    /// Returns the column that counts `value` in `cell`.
    fn add_count(&mut self, value: Expr, distinct: bool, cell: &[Expr]) -> BuildResult {
        // A canonical order lets equal cells share one count.
        let mut conditions = cell.to_vec();
        conditions.sort_by_cached_key(encode);
        let arg = Some(if conditions.is_empty() {
            value
        } else {
            expr_builder::case([(Expr::conjunction(conditions), value)], expr_builder::null())?
        });
        if let Some(existing) = self.calls.iter().find(|call| call.arg == arg) {
            return Ok(Expr::column(existing.id, Type::BigInt));
        }
        let id = self.ids.allocate();
        self.calls.push(AggregateCall {
            id,
            function: AggregateFunction::Count,
            arg,
            is_distinct: distinct,
        });
        Ok(Expr::column(id, Type::BigInt))
    }

    /// Compares the number of distinct values of each subject column in `cell` with `limit`.
    fn compare_subject_counts(
        &mut self,
        cell: &[Expr],
        comparison: Comparison,
        limit: Expr,
    ) -> BuildResult {
        let mut conditions = Vec::new();
        for subject in self.subject_columns.clone() {
            let subject_count = self.add_count(subject, true, cell)?;
            conditions.push(expr_builder::compare(comparison, subject_count, limit.clone())?);
        }
        Ok(Expr::conjunction(conditions))
    }

    fn require_threshold(&mut self, cell: &[Expr]) -> BuildResult {
        self.compare_subject_counts(cell, Comparison::Ge, self.min_subject_count.clone())
    }

    /// Returns the condition that `cell` is empty or reaches the threshold. A cell with rows but no
    /// subjects, such as the unmatched rows of an outer join, must reach it in rows. That does not
    /// suffice if `sums_subject_table`, since those values could all be one person's.
    fn require_threshold_or_empty(
        &mut self,
        cell: &[Expr],
        sums_subject_table: bool,
    ) -> BuildResult {
        let row_count = self.add_count(Expr::boolean(true), false, cell)?;
        let is_empty =
            expr_builder::compare(Comparison::Eq, row_count.clone(), expr_builder::int(0))?;
        let mut alternatives = vec![self.require_threshold(cell)?, is_empty];
        if !sums_subject_table {
            alternatives.push(Expr::conjunction(vec![
                self.compare_subject_counts(cell, Comparison::Eq, expr_builder::int(0))?,
                expr_builder::compare(Comparison::Ge, row_count, self.min_subject_count.clone())?,
            ]));
        }
        expr_builder::combine_conditions(Op::Or, alternatives)
    }
}

impl Binder<'_> {
    /// Protects the aggregation of `rows` by `keys`. Appends subject counts to `calls`, and gives
    /// the original calls new ids, which the returned guards map back to the old ones.
    pub(in crate::sql) fn protect_aggregation(
        &mut self,
        policy: &MinGroupPolicy,
        rows: &mut LogicalPlan,
        keys: &[Expr],
        calls: &mut Vec<AggregateCall>,
    ) -> Result<SuppressionGuards> {
        let mut reads_folds = false;
        rows.walk(&mut |operator| {
            reads_folds |= matches!(
                operator.operator,
                Operator::Scan { source: ScanSource::CrossValidate { .. }, .. }
            )
        });
        if reads_folds {
            return reject_construct("the rows of `cross_validate`, which have no subject column");
        }
        self.reject_repeating_unions(rows)?;
        let args = calls.iter().filter_map(|call| call.arg.as_ref());
        let released_columns: ColumnSet =
            keys.iter().chain(args).flat_map(Expr::collect_columns).collect();
        let references = self.table_references.clone();
        let provenance =
            self.trace_subjects(policy, rows, "rows", &references, &released_columns)?;
        let attrs = rows.get_attributes();
        let selections = calls
            .iter()
            .map(|call| Selection::new(call, &provenance.lineages, &attrs))
            .collect::<Result<Vec<_>>>()?;
        let summed_columns = selections.iter().flat_map(|s| &s.lineage.measures).copied().collect();
        self.enforce_disjoint_groups(rows, keys, &provenance, &released_columns, &summed_columns)?;

        let mut counter = SubjectCounter {
            ids: &mut self.ids,
            calls: Vec::new(),
            subject_columns: provenance.subject_columns,
            min_subject_count: expr_builder::number(&policy.rule.min_subject_count.to_string())?,
        };
        let group_condition = counter.require_threshold(&[])?;
        let mut guarded_results = Vec::new();
        for (index, call) in calls.iter_mut().enumerate() {
            let selection = &selections[index];
            let summed = provenance.lineages.merge_columns(selection.lineage.measures.clone());
            let sums_subject_table = summed
                .references
                .iter()
                .any(|&reference_index| references[reference_index].table == policy.rule.table);
            let mut conditions = vec![counter.require_threshold(&selection.get_cell())?];
            for cell in find_exposed_cells(index, &selections)? {
                conditions.push(counter.require_threshold_or_empty(&cell, sums_subject_table)?);
            }
            let arg_type = call.arg.as_ref().map_or(Type::Int, Expr::ty);
            let result_type =
                call.function.get_result_type(arg_type).ok_or("this cannot be summed")?;
            let released_id = std::mem::replace(&mut call.id, counter.ids.allocate());
            let result = Expr::column(call.id, result_type);
            guarded_results.push((
                released_id,
                expr_builder::case(
                    [(Expr::conjunction(conditions), result)],
                    expr_builder::null(),
                )?,
            ));
        }
        calls.extend(counter.calls);
        Ok(SuppressionGuards { group_condition, guarded_results })
    }
}
