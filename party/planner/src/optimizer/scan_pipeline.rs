//! Finds the subplans that read only one owner's rows of one table.

use crate::sql::{expr_builder, plan_builder};
use strongroom_protocol::expr::{ColumnId, ColumnSet, Expr};
use strongroom_protocol::logical_plan::{
    Attribute, LogicalPlan, Operator, ScanSource, find_attribute,
};

/// The maximum node count of an expression after consecutive projections are merged.
const MAX_MERGED_EXPR_SIZE: usize = 2000;

/// Filters and projections over one owner's rows of a table, merged into one of each.
pub(super) struct ScanPipeline {
    pub input_index: usize,
    pub table_attributes: Vec<Attribute>,
    pub filter: Vec<Expr>,
    pub columns: Vec<(ColumnId, Expr)>,
}

impl ScanPipeline {
    pub fn get_column(&self, id: ColumnId) -> &Expr {
        &self
            .columns
            .iter()
            .find(|(defined_id, _)| *defined_id == id)
            .expect("the pipeline defines the column")
            .1
    }

    pub fn is_constant(&self, id: ColumnId) -> bool {
        self.get_column(id).collect_columns().is_empty()
    }

    /// Whether each of `ids` is a constant or a table column, and no two are the same column.
    pub fn are_table_columns(&self, ids: &ColumnSet) -> bool {
        let mut seen = ColumnSet::new();
        let mut non_constant = ids.iter().filter(|&&id| !self.is_constant(id));
        non_constant
            .all(|&id| self.get_column(id).as_column().is_some_and(|column| seen.insert(column)))
    }

    /// Replaces each column ID in `expr` by the column's index in the table, as `Input` requires.
    pub fn to_positional(&self, expr: &Expr) -> Expr {
        expr.rename_columns(&|id| {
            ColumnId(
                self.table_attributes.iter().position(|attr| attr.id == id).unwrap_or_default()
                    as u32,
            )
        })
    }
}

/// Returns pipelines whose union equals `rel`, or `None` if `rel` has any other form.
pub(super) fn find_scan_pipelines(rel: &LogicalPlan) -> Option<Vec<ScanPipeline>> {
    if rel.operator.exprs().into_iter().any(Expr::uses_key) {
        return None;
    }
    let mut pipelines = Vec::new();
    let mut union_attrs = None;
    for (index, input) in rel.inputs.iter().enumerate() {
        for mut pipeline in find_scan_pipelines(input)? {
            match &rel.operator {
                // Constant columns include `_party`. An owner is not trusted to evaluate anything
                // that depends on it.
                Operator::Filter(conditions)
                    if !rel
                        .operator
                        .get_referenced_columns()
                        .into_iter()
                        .any(|id| pipeline.is_constant(id)) =>
                {
                    pipeline.filter.extend(conditions.iter().map(|condition| {
                        plan_builder::inline_columns(condition, &pipeline.columns)
                    }));
                }
                Operator::Project(columns)
                    if columns.iter().all(|(_, expr)| !computes_from_constant(expr, &pipeline)) =>
                {
                    pipeline.columns = columns
                        .iter()
                        .map(|(id, expr)| {
                            (*id, plan_builder::inline_columns(expr, &pipeline.columns))
                        })
                        .collect();
                }
                Operator::Union(sources) => {
                    let attrs = union_attrs.get_or_insert_with(|| rel.get_attributes());
                    let column = |(id, source_ids): &(ColumnId, Vec<ColumnId>)| {
                        Some((
                            *id,
                            expr_builder::cast(
                                pipeline.get_column(source_ids[index]).clone(),
                                find_attribute(attrs, *id)?.ty,
                            )
                            .ok()?,
                        ))
                    };
                    pipeline.columns = sources.iter().map(column).collect::<Option<_>>()?;
                }
                _ => return None,
            }
            let mut exprs =
                pipeline.filter.iter().chain(pipeline.columns.iter().map(|(_, expr)| expr));
            if exprs.any(|expr| expr_builder::count_nodes(expr) > MAX_MERGED_EXPR_SIZE) {
                return None;
            }
            pipelines.push(pipeline);
        }
    }
    if let Operator::Scan { source: ScanSource::Input(input), columns } = &rel.operator {
        let table = columns.clone();
        let columns = plan_builder::identity_projection(columns);
        pipelines.push(ScanPipeline {
            input_index: usize::from(*input),
            table_attributes: table,
            filter: Vec::new(),
            columns,
        });
    }
    Some(pipelines).filter(|pipelines| !pipelines.is_empty())
}

fn computes_from_constant(expr: &Expr, pipeline: &ScanPipeline) -> bool {
    expr.as_column().is_none()
        && expr.collect_columns().into_iter().any(|id| pipeline.is_constant(id))
}
