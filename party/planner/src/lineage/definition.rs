//! The columns that each operator defines, and how it computes them.

use super::ColumnMap;
use strongroom_protocol::expr::{ColumnId, ColumnSet, Expr};
use strongroom_protocol::logical_plan::{
    AggregateFunction, JoinType, LogicalPlan, Operator, ScanSource,
};
use strongroom_protocol::window::{WindowFunction, WindowSpec};

/// How an operator computes one column from the columns of its inputs.
#[derive(Clone, Copy)]
pub(crate) enum ColumnDefinition<'a> {
    Scan(ScanSource),
    Projection(&'a Expr),
    /// The source column in each input of a union.
    Union(&'a [ColumnId]),
    Aggregate {
        keys: &'a [ColumnId],
        function: AggregateFunction,
        argument: Option<ColumnId>,
    },
    Window {
        window: &'a WindowSpec,
        function: WindowFunction,
    },
    Prediction {
        model: u16,
        features: &'a [ColumnId],
        column: PredictionColumn,
    },
    /// Whether the left row of a mark join has a match.
    JoinMarker,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum PredictionColumn {
    Prediction,
    Score,
    Reasons,
}

impl PredictionColumn {
    /// Classifies the column at `position` among those that a model adds to a row. The columns
    /// after `reasons`, such as a stage's result, count as predictions.
    pub fn from_position(position: usize) -> PredictionColumn {
        match position {
            1 => PredictionColumn::Score,
            2 => PredictionColumn::Reasons,
            _ => PredictionColumn::Prediction,
        }
    }
}

impl ColumnDefinition<'_> {
    /// Returns the columns whose values flow into this one. It excludes those that only group,
    /// order or match rows.
    pub fn collect_operands(self) -> ColumnSet {
        match self {
            Self::Projection(expr) => expr.collect_columns(),
            Self::Union(columns) | Self::Prediction { features: columns, .. } => {
                columns.iter().copied().collect()
            }
            Self::Aggregate { argument, .. }
            | Self::Window { function: WindowFunction::Framed(_, argument, _), .. } => {
                argument.into_iter().collect()
            }
            Self::Scan(_) | Self::Window { .. } | Self::JoinMarker => ColumnSet::new(),
        }
    }
}

/// Returns the columns that `operator` defines. It omits those that the operator passes through
/// from an input, such as an aggregation's keys.
pub(crate) fn list_definitions(operator: &Operator) -> Vec<(ColumnId, ColumnDefinition<'_>)> {
    match operator {
        Operator::Scan { source, columns } => {
            columns.iter().map(|column| (column.id, ColumnDefinition::Scan(*source))).collect()
        }
        Operator::Project(columns) => {
            columns.iter().map(|(id, expr)| (*id, ColumnDefinition::Projection(expr))).collect()
        }
        Operator::Union(columns) => {
            columns.iter().map(|(id, sources)| (*id, ColumnDefinition::Union(sources))).collect()
        }
        Operator::Aggregate { keys, aggregates } => aggregates
            .iter()
            .map(|call| {
                let function = call.function;
                (call.id, ColumnDefinition::Aggregate { keys, function, argument: call.arg })
            })
            .collect(),
        Operator::Window(window) => window
            .calls
            .iter()
            .map(|&(id, function)| (id, ColumnDefinition::Window { window, function }))
            .collect(),
        Operator::Predict { model, features, columns, .. } => columns
            .iter()
            .enumerate()
            .map(|(position, attribute)| {
                let column = PredictionColumn::from_position(position);
                (attribute.id, ColumnDefinition::Prediction { model: *model, features, column })
            })
            .collect(),
        Operator::BinaryJoin(JoinType::Mark(id), _) => vec![(*id, ColumnDefinition::JoinMarker)],
        Operator::Filter(_)
        | Operator::Join(_)
        | Operator::BinaryJoin(..)
        | Operator::SortLimit { .. }
        | Operator::PartitionBySubject(_) => Vec::new(),
    }
}

/// Applies `transfer` to each column that `operator` defines, and collects the `Some` results.
pub(crate) fn derive_columns<T>(
    operator: &Operator,
    transfer: impl Fn(ColumnId, ColumnDefinition) -> Option<T>,
) -> ColumnMap<T> {
    let definitions = list_definitions(operator).into_iter();
    definitions.filter_map(|(id, definition)| Some((id, transfer(id, definition)?))).collect()
}

/// Follows column `id` of `plan` down through copies and unions, and returns the expressions that
/// compute it. The result is empty if no projection does.
pub(crate) fn find_defining_exprs(plan: &LogicalPlan, id: ColumnId) -> Vec<&Expr> {
    let definitions = list_definitions(&plan.operator);
    let definition = definitions.into_iter().find(|(defined_id, _)| *defined_id == id);
    match definition.map(|(_, definition)| definition) {
        Some(ColumnDefinition::Projection(expr)) => match expr.as_column() {
            Some(source) => find_defining_exprs(&plan.inputs[0], source),
            None => vec![expr],
        },
        Some(ColumnDefinition::Union(sources)) => {
            let inputs = plan.inputs.iter().zip(sources);
            inputs.flat_map(|(input, &source)| find_defining_exprs(input, source)).collect()
        }
        // These two operators output only the columns that they define.
        _ if matches!(plan.operator, Operator::Project(_) | Operator::Union(_)) => Vec::new(),
        _ => plan.inputs.iter().flat_map(|input| find_defining_exprs(input, id)).collect(),
    }
}
