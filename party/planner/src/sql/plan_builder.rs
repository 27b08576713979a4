//! Builds relational operators.

use strongroom_protocol::expr::{ColumnId, ColumnSet, Expr};
use strongroom_protocol::logical_plan::{Attribute, LogicalPlan, Operator, ScanSource};

/// Allocates column IDs that are unique within a plan.
#[derive(Default)]
pub(crate) struct ColumnIdAllocator(u32);

impl ColumnIdAllocator {
    pub fn allocate(&mut self) -> ColumnId {
        self.0 += 1;
        ColumnId(self.0)
    }
}

pub(crate) fn unit() -> LogicalPlan {
    Operator::Scan { source: ScanSource::Unit, columns: Vec::new() }.with_inputs([])
}

pub(crate) fn filter(rel: LogicalPlan, conditions: Vec<Expr>) -> LogicalPlan {
    if conditions.is_empty() { rel } else { Operator::Filter(conditions).with_inputs([rel]) }
}

pub(crate) fn distinct(rel: LogicalPlan, keys: impl IntoIterator<Item = ColumnId>) -> LogicalPlan {
    Operator::Aggregate { keys: deduplicate(keys), aggregates: Vec::new() }.with_inputs([rel])
}

pub(crate) fn deduplicate(ids: impl IntoIterator<Item = ColumnId>) -> Vec<ColumnId> {
    let mut seen = ColumnSet::new();
    ids.into_iter().filter(|&id| seen.insert(id)).collect()
}

pub(crate) fn identity_projection(attrs: &[Attribute]) -> Vec<(ColumnId, Expr)> {
    attrs.iter().map(|attr| (attr.id, attr.to_expr())).collect()
}

/// Appends the computed `columns` to `rel`.
pub(crate) fn add_columns(rel: LogicalPlan, columns: Vec<(ColumnId, Expr)>) -> LogicalPlan {
    if columns.is_empty() {
        return rel;
    }
    Operator::Project([identity_projection(&rel.get_attributes()), columns].concat())
        .with_inputs([rel])
}

/// Redefines the `columns` of `rel` that have matching IDs.
pub(crate) fn replace_columns(rel: LogicalPlan, columns: &[(ColumnId, Expr)]) -> LogicalPlan {
    let projection = rel
        .get_attributes()
        .iter()
        .map(|attr| (attr.id, inline_columns(&attr.to_expr(), columns)))
        .collect();
    Operator::Project(projection).with_inputs([rel])
}

/// Collects expressions into a projection, for operators whose operands must be columns.
pub(crate) struct ProjectionBuilder {
    available: ColumnSet,
    columns: Vec<(ColumnId, Expr)>,
}

impl ProjectionBuilder {
    pub fn new(rel: &LogicalPlan) -> ProjectionBuilder {
        ProjectionBuilder {
            available: strongroom_protocol::logical_plan::collect_ids(&rel.get_attributes()),
            columns: Vec::new(),
        }
    }

    pub fn get_or_add_column(&mut self, ids: &mut ColumnIdAllocator, expr: &Expr) -> ColumnId {
        let available = expr.as_column().filter(|id| self.available.contains(id));
        let existing =
            self.columns.iter().find(|(_, existing)| existing == expr).map(|(id, _)| *id);
        available.or(existing).unwrap_or_else(|| {
            let id = ids.allocate();
            self.columns.push((id, expr.clone()));
            id
        })
    }

    pub fn add_to(self, rel: LogicalPlan) -> LogicalPlan {
        add_columns(rel, self.columns)
    }
}

/// Replaces the columns that `columns` defines by their definitions.
pub(crate) fn inline_columns(expr: &Expr, columns: &[(ColumnId, Expr)]) -> Expr {
    expr.replace(&mut |subexpr| {
        let id = subexpr.as_column()?;
        columns.iter().find(|(defined, _)| *defined == id).map(|(_, expr)| expr.clone())
    })
}

/// Replaces each outermost non-literal subexpression found in `definitions` by its column.
pub(crate) fn substitute_columns(expr: &Expr, definitions: &[(ColumnId, Expr)]) -> Expr {
    expr.replace(&mut |subexpr| {
        let matching = definitions
            .iter()
            .find(|(_, definition)| definition == subexpr && subexpr.as_literal().is_none());
        matching.map(|&(id, _)| Expr::column(id, subexpr.ty()))
    })
}

/// The columns of enclosing queries that a subquery reads.
pub(crate) fn find_free_columns(rel: &LogicalPlan) -> ColumnSet {
    let mut free = rel.operator.get_referenced_columns();
    for attr in rel.inputs.iter().flat_map(LogicalPlan::get_attributes) {
        free.remove(&attr.id);
    }
    free.extend(rel.inputs.iter().flat_map(find_free_columns));
    free
}

/// The number of operators in a query.
pub(crate) fn count_operators(rel: &LogicalPlan) -> usize {
    1 + rel.inputs.iter().map(count_operators).sum::<usize>()
}

/// Rewrites `condition`, on a union's columns, in terms of the input at `input_index`, whose text
/// columns may be narrower.
pub(crate) fn rewrite_for_union_input(
    condition: &Expr,
    sources: &[(ColumnId, Vec<ColumnId>)],
    input_index: usize,
    input: &LogicalPlan,
) -> Expr {
    let attrs = input.get_attributes();
    condition.replace(&mut |column| {
        let (_, source_ids) = sources.iter().find(|(id, _)| column.as_column() == Some(*id))?;
        super::expr_builder::cast(
            strongroom_protocol::logical_plan::find_attribute(&attrs, source_ids[input_index])?
                .to_expr(),
            column.ty(),
        )
        .ok()
    })
}
