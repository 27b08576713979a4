//! Traces key expressions back to input tables, bypassing all filters.

use crate::exprs::{
    ColumnDefinitions, find_definition, inline_columns_in_all, make_cast, make_identity_projection,
};
use strongroom_protocol::expr::{ColumnId, ColumnSet, Expr};
use strongroom_protocol::logical_plan::{
    Attribute, JoinType, LogicalPlan, Operator, ScanSource, collect_ids, find_attribute,
};
use strongroom_protocol::plan::Plan;

/// Expressions over every row of an input, whose columns are numbered from 0.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct KeyOrigin {
    pub input: u16,
    pub exprs: Vec<Expr>,
}

impl KeyOrigin {
    pub fn to_scan(&self, plan: &Plan) -> LogicalPlan {
        let columns = plan.get_input_attributes(&plan.inputs[usize::from(self.input)]);
        Operator::Scan { source: ScanSource::Input(self.input), columns }.with_inputs([])
    }
}

/// Returns origins whose unfiltered rows include every value of `exprs` in `operator`. Returns
/// `None` if `exprs` combine several rows, or do not come from a table.
pub(crate) fn trace_origins(operator: &LogicalPlan, exprs: &[Expr]) -> Option<Vec<KeyOrigin>> {
    let referenced: ColumnSet = exprs.iter().flat_map(Expr::collect_columns).collect();
    match &operator.operator {
        Operator::Scan { source: ScanSource::Input(input), columns } => {
            let to_input_id = |id| {
                ColumnId(columns.iter().take_while(|attribute| attribute.id != id).count() as u32)
            };
            let exprs = exprs.iter().map(|expr| expr.rename_columns(&to_input_id)).collect();
            Some(vec![KeyOrigin { input: *input, exprs }])
        }
        Operator::Project(definitions) => {
            trace_origins(&operator.inputs[0], &inline_columns_in_all(exprs, definitions).ok()?)
        }
        Operator::Union(_) => {
            let trace_input = |(index, input)| {
                trace_origins(
                    input,
                    &inline_columns_in_all(exprs, &project_union_input(operator, index)).ok()?,
                )
            };
            Some(
                operator
                    .inputs
                    .iter()
                    .enumerate()
                    .map(trace_input)
                    .collect::<Option<Vec<_>>>()?
                    .concat(),
            )
        }
        node => {
            let index = operator
                .inputs
                .iter()
                .position(|input| referenced.is_subset(&collect_ids(&input.get_attributes())))?;
            // An outer join adds NULLs, which an expression could map to a value that is in no
            // input row.
            let is_null_padded = matches!(
                (node, index),
                (Operator::BinaryJoin(JoinType::Full, _), _)
                    | (Operator::BinaryJoin(JoinType::Left, _), 1)
            );
            let is_plain_column = exprs.iter().all(|expr| expr.as_widened_column().is_some());
            (is_plain_column || !is_null_padded)
                .then(|| trace_origins(&operator.inputs[index], exprs))?
        }
    }
}

/// Returns the columns of `union` in terms of its input at `index`.
pub(crate) fn project_union_input(union: &LogicalPlan, index: usize) -> ColumnDefinitions {
    let Operator::Union(sources) = &union.operator else {
        return make_identity_projection(&union.get_attributes());
    };
    let input_attributes = union.inputs[index].get_attributes();
    let column = |((id, from), attribute): (&(ColumnId, Vec<ColumnId>), Attribute)| {
        let source =
            find_attribute(&input_attributes, from[index]).expect("the union input has the column");
        (*id, make_cast(source.to_expr(), attribute.ty))
    };
    sources.iter().zip(union.get_attributes()).map(column).collect()
}

/// Returns the literal that column `id` has in every row, as `_party` has for one owner.
pub(crate) fn find_constant(operator: &LogicalPlan, id: ColumnId) -> Option<&Expr> {
    match &operator.operator {
        Operator::Project(definitions) => {
            let expr = find_definition(definitions, id)?;
            expr.as_literal()
                .map(|_| expr)
                .or_else(|| find_constant(&operator.inputs[0], expr.as_column()?))
        }
        Operator::Filter(_) => find_constant(&operator.inputs[0], id),
        _ => None,
    }
}

/// Whether a key can have several rows in an operator.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum KeyMultiplicity {
    Unique,
    /// Unique if the key is unique in its source tables.
    AsInTables,
    Unknown,
}

pub(crate) fn infer_multiplicity(operator: &LogicalPlan, key: &[Expr]) -> KeyMultiplicity {
    let infer_from_input = || infer_multiplicity(&operator.inputs[0], key);
    match &operator.operator {
        Operator::Scan { source: ScanSource::Input(_), .. } => KeyMultiplicity::AsInTables,
        Operator::Project(definitions) => inline_columns_in_all(key, definitions)
            .map_or(KeyMultiplicity::Unknown, |key| infer_multiplicity(&operator.inputs[0], &key)),
        Operator::Aggregate { keys, .. }
            if keys
                .iter()
                .all(|&id| key.iter().any(|expr| expr.as_widened_column() == Some(id))) =>
        {
            KeyMultiplicity::Unique
        }
        Operator::Filter(_)
        | Operator::SortLimit { .. }
        | Operator::Window(_)
        | Operator::Predict { .. } => infer_from_input(),
        Operator::BinaryJoin(JoinType::Semi | JoinType::Anti | JoinType::Mark(_), _) => {
            infer_from_input()
        }
        _ => KeyMultiplicity::Unknown,
    }
}
