//! Finds the cells of a group that a recipient could isolate by subtracting its aggregates.

use super::lineage::{SubjectLineage, SubjectLineages};
use super::reject_construct;
use crate::sql::aggregate::AggregateCall;
use crate::sql::error::Result;
use crate::sql::expr_builder::{self, BuildResult};
use strongroom_protocol::expr::{Comparison, Expr, Op};
use strongroom_protocol::logical_plan::{AggregateFunction, Attribute, find_attribute};
use strongroom_protocol::types::Value;

/// The number of cells to count is exponential in the number of filters on one count or sum.
const MAX_FILTERS: usize = 3;

/// The number of cells to count is quadratic in the number of counts of nullable values.
const MAX_NULLABLE_COUNTS: usize = 8;

/// The rows of a group that meet all of these conditions.
pub(super) type Cell = Vec<Expr>;

/// The value that one aggregate reads, and the rows that it selects.
pub(super) struct Selection {
    is_count: bool,
    /// `None` if the argument is absent or constant.
    value: Option<Expr>,
    /// The lineage of `value`. A count has no measures.
    pub lineage: SubjectLineage,
    filter: Option<Expr>,
    /// Holds for the rows whose `value` contributes to the result. `None` if all do.
    has_value: Option<Expr>,
    /// Whether comparing this with an aggregate of all rows reveals those that fail `has_value`.
    has_implicit_filter: bool,
    /// What one row adds to the result.
    contribution: Expr,
}

impl Selection {
    pub fn new(
        call: &AggregateCall,
        lineages: &SubjectLineages,
        attrs: &[Attribute],
    ) -> Result<Selection> {
        if !matches!(call.function, AggregateFunction::Count | AggregateFunction::Sum) {
            return reject_construct("any aggregate but COUNT, SUM and AVG");
        }
        let is_sum = call.function == AggregateFunction::Sum;
        // FILTER is a CASE without ELSE. In a sum, ELSE 0 is equivalent.
        let is_neutral =
            |default: &Value| *default == Value::Null || (is_sum && *default == Value::Int(0));
        let mut value = call.arg.as_ref();
        let mut conditions = Vec::new();
        while let Some((Op::Case, [condition, result, default])) =
            value.map(|value| (value.op(), value.args()))
            && default.as_literal().is_some_and(is_neutral)
        {
            conditions.push(condition.clone());
            value = Some(result);
        }
        let value = value.filter(|value| !value.collect_columns().is_empty()).cloned();
        let filter = (!conditions.is_empty()).then(|| Expr::conjunction(conditions));

        let mut lineage = value.as_ref().map(|v| lineages.trace_expr(v)).unwrap_or_default();
        if !is_sum {
            lineage.measures.clear();
        }
        let is_nullable = |value: &Expr| {
            value.is_nullable(&|id| find_attribute(attrs, id).is_none_or(|attr| attr.nullable))
        };
        let (has_value, has_implicit_filter) = match value.clone() {
            Some(value) if is_sum && lineage.is_conditionally_zero => {
                (Some(expr_builder::compare(Comparison::Ne, value, expr_builder::int(0))?), true)
            }
            Some(value) if is_nullable(&value) => {
                let has_value = expr_builder::not(expr_builder::is_null(value)?)?;
                (Some(has_value), !is_sum || lineage.is_conditionally_null)
            }
            _ => (None, false),
        };
        let contribution = match call.arg.clone() {
            Some(arg) if is_sum => expr_builder::coalesce([arg, expr_builder::int(0)])?,
            Some(arg) => expr_builder::case(
                [(expr_builder::is_null(arg)?, expr_builder::int(0))],
                expr_builder::int(1),
            )?,
            None => expr_builder::int(1),
        };
        // A sum of a constant is a count.
        let is_count = !is_sum || value.is_none();
        Ok(Selection {
            is_count,
            value,
            lineage,
            filter,
            has_value,
            has_implicit_filter,
            contribution,
        })
    }

    /// The rows that contribute to the result.
    pub fn get_cell(&self) -> Cell {
        self.has_value.iter().chain(&self.filter).cloned().collect()
    }

    /// Whether the two would be comparable but for their explicit filters.
    fn has_same_argument(&self, other: &Selection) -> bool {
        let has_same_measures = !self.is_indicator() && self.has_same_measures(other);
        self.is_count == other.is_count
            && (self.is_count || self.value == other.value || has_same_measures)
    }

    fn has_same_measures(&self, other: &Selection) -> bool {
        self.lineage.measures == other.lineage.measures
    }

    /// Whether this counts rows, directly or as a sum of conditions.
    fn is_indicator(&self) -> bool {
        self.lineage.measures.is_empty()
    }
}

/// Returns the cells that must each be empty or have enough subjects before `selections[index]` is
/// released.
pub(super) fn find_exposed_cells(index: usize, selections: &[Selection]) -> Result<Vec<Cell>> {
    let selection = &selections[index];
    let mut cells = partition_by_filters(selection, selections)?;
    if !selection.is_count {
        // Rows without a value do not change a sum.
        cells.iter_mut().for_each(|cell| cell.extend(selection.has_value.clone()));
    }
    if !selection.has_implicit_filter {
        return Ok(cells);
    }
    if selections.iter().filter(|s| s.is_count && s.has_value.is_some()).count()
        > MAX_NULLABLE_COUNTS
    {
        return reject_construct(&format!(
            "counts or averages of more than {MAX_NULLABLE_COUNTS} nullable values; declare the \
             columns `not null`"
        ));
    }
    let comparable_indexes: Vec<usize> = (0..selections.len())
        .filter(|&other| other != index && selection.has_same_measures(&selections[other]))
        .collect();
    for &other in &comparable_indexes {
        // The fixed operand order gives both aggregates the same cell, which is counted once.
        let [first, second] =
            [index.min(other), index.max(other)].map(|i| selections[i].contribution.clone());
        cells.push(vec![expr_builder::compare(Comparison::Ne, first, second)?]);
    }
    // Filtered counts can add up to the row count, so that no single pair isolates the NULLs.
    let has_filtered_count = selections.iter().any(|s| s.is_indicator() && s.filter.is_some());
    if let Some(has_value) = &selection.has_value
        && selection.is_count
        && has_filtered_count
        && comparable_indexes.len() > 1
    {
        cells.push(selection.filter.iter().cloned().chain([negate(has_value)?]).collect());
    }
    Ok(cells)
}

/// The filters of aggregates with the same argument partition a group. Returns the cells within
/// the filter of `selection`, or all cells if the unfiltered total is released too.
fn partition_by_filters(selection: &Selection, selections: &[Selection]) -> Result<Vec<Cell>> {
    let Some(filter) = &selection.filter else { return Ok(Vec::new()) };
    let comparable: Vec<_> =
        selections.iter().filter(|other| selection.has_same_argument(other)).collect();
    let mut other_filters: Vec<&Expr> = Vec::new();
    for other_filter in comparable.iter().filter_map(|other| other.filter.as_ref()) {
        if other_filter != filter && !other_filters.contains(&other_filter) {
            other_filters.push(other_filter);
        }
    }
    if other_filters.len() >= MAX_FILTERS {
        return reject_construct(&format!(
            "more than {MAX_FILTERS} filters on one count or sum; group by them instead"
        ));
    }
    let mut cells = vec![vec![filter.clone()]];
    if comparable.iter().any(|other| other.filter.is_none()) {
        cells.push(vec![negate(filter)?]);
    }
    for other_filter in other_filters {
        let outcomes = [other_filter.clone(), negate(other_filter)?];
        cells = cells
            .iter()
            .flat_map(|cell| outcomes.clone().map(|outcome| [&cell[..], &[outcome]].concat()))
            .collect();
    }
    Ok(cells)
}

/// Returns `condition IS NOT TRUE`.
fn negate(condition: &Expr) -> BuildResult {
    expr_builder::not(expr_builder::not_distinct(condition.clone(), Expr::boolean(true))?)
}
