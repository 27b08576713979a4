//! Logical plans: trees of relational operators. The card chooses the algorithms and join order.

use crate::expr::{ColumnId, ColumnSet, Expr};
use crate::model_spec::ModelTableFunction;
use crate::postorder::{PostorderTree, impl_postorder_serde};
use crate::types::Type;
use crate::typing;
use crate::window::WindowSpec;
use alloc::vec::Vec;
use serde::{Deserialize, Serialize};

/// The maximum depth of an operator tree.
pub const MAX_PLAN_DEPTH: usize = 150;

/// An output column of an operator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attribute {
    pub id: ColumnId,
    pub ty: Type,
    pub nullable: bool,
}

impl Attribute {
    pub fn to_expr(&self) -> Expr {
        Expr::column(self.id, self.ty)
    }

    /// Returns the attribute of a column `id` that `expr` computes from the columns `input`.
    pub fn from_expr(id: ColumnId, expr: &Expr, input: &[Attribute]) -> Attribute {
        let nullable = expr.is_nullable(&|id| {
            find_attribute(input, id).is_none_or(|attribute| attribute.nullable)
        });
        Attribute { id, ty: expr.ty(), nullable }
    }

    pub fn to_nullable(self) -> Attribute {
        Attribute { nullable: true, ..self }
    }
}

pub fn find_attribute(attributes: &[Attribute], id: ColumnId) -> Option<Attribute> {
    attributes.iter().find(|attribute| attribute.id == id).copied()
}

pub fn collect_ids(attributes: &[Attribute]) -> ColumnSet {
    attributes.iter().map(|attribute| attribute.id).collect()
}

/// A node of the operator tree.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LogicalPlan {
    pub operator: Operator,
    pub inputs: Vec<LogicalPlan>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Operator {
    /// Rows that come from outside the query.
    Scan { source: ScanSource, columns: Vec<Attribute> },
    /// The rows for which every condition holds.
    Filter(Vec<Expr>),
    /// Computes the listed columns, and drops all others.
    Project(Vec<(ColumnId, Expr)>),
    /// The inner join of any number of inputs, in an order that the card picks.
    Join(Vec<Expr>),
    /// An outer, semi, anti or mark join of exactly two inputs.
    BinaryJoin(JoinType, Vec<Expr>),
    /// One row for each value of the keys. With no keys, one row.
    Aggregate { keys: Vec<ColumnId>, aggregates: Vec<Aggregate> },
    /// `UNION ALL`. Each output column lists its source column in each input.
    Union(Vec<(ColumnId, Vec<ColumnId>)>),
    /// `ORDER BY` with `OFFSET` and `LIMIT`. `order` must be a total order on distinct rows.
    SortLimit { order: Vec<SortKey>, offset: u64, limit: Option<u64> },
    /// Appends a column for each window function.
    Window(WindowSpec),
    /// Appends a model's prediction, score and reasons, and if `staged` its prediction at each
    /// stage.
    Predict {
        model: u16,
        features: Vec<ColumnId>,
        columns: Vec<Attribute>,
        reasons: bool,
        staged: bool,
    },
    /// Assigns each input row to the subject in this column, and drops it if that is NULL. The
    /// operators from here up to a noisy aggregate are evaluated separately for each subject.
    PartitionBySubject(ColumnId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ScanSource {
    /// One row of no columns.
    Unit,
    /// One of the plan's inputs.
    Input(u16),
    /// A model's training rows, scored out of fold.
    CrossValidate { model: u16, folds: u16, reasons: bool, staged: bool },
    /// A model's rules or patterns. With `min_group_index`, only those that satisfy that one of the
    /// model's `min_group_constraints`.
    ModelTable { model: u16, function: ModelTableFunction, min_group_index: Option<u16> },
    /// The result of one of the output's noisy aggregates.
    NoisyAggregate(u16),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum JoinType {
    Left,
    Full,
    /// Left rows that have a match.
    Semi,
    /// Left rows that have no match.
    Anti,
    /// Every left row, and whether it has a match.
    Mark(ColumnId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SortKey {
    pub column: ColumnId,
    pub descending: bool,
    pub nulls_first: bool,
}

impl SortKey {
    pub fn ascending(column: ColumnId) -> SortKey {
        SortKey { column, descending: false, nulls_first: false }
    }

    /// Returns `order`, followed by an ascending key for each of `columns` that it lacks.
    pub fn make_total_order(
        order: &[SortKey],
        columns: impl IntoIterator<Item = ColumnId>,
    ) -> Vec<SortKey> {
        let mut used_columns = ColumnSet::new();
        let keys = order.iter().copied().chain(columns.into_iter().map(SortKey::ascending));
        keys.filter(|key| used_columns.insert(key.column)).collect()
    }
}

/// The primitive aggregates. The planner rewrites `AVG`, `FILTER` and others in terms of them.
/// A plan's explanation shows the variants' names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum AggregateFunction {
    Count,
    Sum,
    Min,
    Max,
    /// The sum of squared deviations from the mean, over doubles. Variance derives from it.
    Spread,
}

impl AggregateFunction {
    /// Returns the result type, or `None` if the argument type `arg` is invalid.
    pub fn get_result_type(self, arg: Type) -> Option<Type> {
        match (self, arg) {
            (AggregateFunction::Count, _)
            | (AggregateFunction::Sum, Type::SmallInt | Type::Int) => Some(Type::BigInt),
            (AggregateFunction::Min | AggregateFunction::Max, _)
            | (AggregateFunction::Sum | AggregateFunction::Spread, Type::Double) => Some(arg),
            (AggregateFunction::Spread, _) => None,
            (AggregateFunction::Sum, _) => arg
                .get_precision_and_scale()
                .map(|(precision, scale)| typing::make_decimal_type(precision - scale + 12, scale)),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Aggregate {
    pub id: ColumnId,
    pub function: AggregateFunction,
    /// `None` only for `COUNT(*)`.
    pub arg: Option<ColumnId>,
}

impl Aggregate {
    /// Returns the result column, or `None` if the argument is missing from `input` or has an
    /// invalid type.
    pub fn get_attribute(
        &self,
        input: &[Attribute],
        are_groups_nonempty: bool,
    ) -> Option<Attribute> {
        let (ty, nullable) = match (self.function, self.arg) {
            (AggregateFunction::Count, _) => (Type::BigInt, false),
            (function, arg) => {
                let arg = find_attribute(input, arg?)?;
                (function.get_result_type(arg.ty)?, arg.nullable || !are_groups_nonempty)
            }
        };
        Some(Attribute { id: self.id, ty, nullable })
    }
}

impl Operator {
    pub fn with_inputs(self, inputs: impl Into<Vec<LogicalPlan>>) -> LogicalPlan {
        LogicalPlan { operator: self, inputs: inputs.into() }
    }

    pub fn exprs(&self) -> Vec<&Expr> {
        match self {
            Operator::Filter(conditions)
            | Operator::Join(conditions)
            | Operator::BinaryJoin(_, conditions) => conditions.iter().collect(),
            Operator::Project(columns) => columns.iter().map(|(_, expr)| expr).collect(),
            _ => Vec::new(),
        }
    }

    pub fn exprs_mut(&mut self) -> Vec<&mut Expr> {
        match self {
            Operator::Filter(conditions)
            | Operator::Join(conditions)
            | Operator::BinaryJoin(_, conditions) => conditions.iter_mut().collect(),
            Operator::Project(columns) => columns.iter_mut().map(|(_, expr)| expr).collect(),
            _ => Vec::new(),
        }
    }

    /// Returns the input columns that this operator references.
    pub fn get_referenced_columns(&self) -> ColumnSet {
        match self {
            Operator::Aggregate { keys, aggregates } => keys
                .iter()
                .copied()
                .chain(aggregates.iter().filter_map(|aggregate| aggregate.arg))
                .collect(),
            Operator::Union(columns) => {
                columns.iter().flat_map(|(_, sources)| sources).copied().collect()
            }
            Operator::SortLimit { order, .. } => order.iter().map(|key| key.column).collect(),
            Operator::Window(window) => window.get_referenced_columns().collect(),
            Operator::Predict { features, .. } => features.iter().copied().collect(),
            Operator::PartitionBySubject(subject) => [*subject].into(),
            _ => self.exprs().into_iter().flat_map(Expr::collect_columns).collect(),
        }
    }

    /// Returns the output schema for the input schemas `inputs`, or `None` if they are invalid for
    /// this operator.
    pub fn get_attributes(&self, inputs: &[Vec<Attribute>]) -> Option<Vec<Attribute>> {
        Some(match (self, inputs) {
            (Operator::Scan { columns, .. }, []) => columns.clone(),
            (
                Operator::Filter(_) | Operator::SortLimit { .. } | Operator::PartitionBySubject(_),
                [input],
            ) => input.clone(),
            (Operator::Project(columns), [input]) => {
                columns.iter().map(|(id, expr)| Attribute::from_expr(*id, expr, input)).collect()
            }
            (Operator::Join(_), [_, _, ..]) => inputs.concat(),
            (Operator::BinaryJoin(kind, _), [left, right]) => kind.get_attributes(left, right),
            (Operator::Aggregate { keys, aggregates }, [input]) => {
                let results = aggregates
                    .iter()
                    .map(|aggregate| aggregate.get_attribute(input, !keys.is_empty()));
                keys.iter()
                    .map(|&id| find_attribute(input, id))
                    .chain(results)
                    .collect::<Option<_>>()?
            }
            (Operator::Union(columns), [_, ..]) => {
                let column = |(id, sources): &(ColumnId, Vec<ColumnId>)| {
                    if sources.len() != inputs.len() {
                        return None;
                    }
                    let sources =
                        inputs.iter().zip(sources).map(|(input, &id)| find_attribute(input, id));
                    let sources: Vec<Attribute> = sources.collect::<Option<_>>()?;
                    let ty =
                        typing::find_common_type(sources.iter().map(|attribute| attribute.ty))?;
                    let nullable = sources.iter().any(|attribute| attribute.nullable);
                    Some(Attribute { id: *id, ty, nullable })
                };
                columns.iter().map(column).collect::<Option<_>>()?
            }
            (Operator::Window(window), [input]) => {
                [input.clone(), window.get_attributes(input)?].concat()
            }
            (Operator::Predict { columns, .. }, [input]) => [&input[..], columns].concat(),
            _ => return None,
        })
    }
}

impl JoinType {
    pub fn get_attributes(self, left: &[Attribute], right: &[Attribute]) -> Vec<Attribute> {
        let to_nullable = |attribute: &Attribute| attribute.to_nullable();
        match self {
            JoinType::Left => left.iter().copied().chain(right.iter().map(to_nullable)).collect(),
            JoinType::Full => left.iter().chain(right).map(to_nullable).collect(),
            JoinType::Semi | JoinType::Anti => left.to_vec(),
            JoinType::Mark(id) => {
                [left, &[Attribute { id, ty: Type::Boolean, nullable: false }]].concat()
            }
        }
    }
}

impl LogicalPlan {
    /// Returns the output schema. Panics if the plan is malformed.
    pub fn get_attributes(&self) -> Vec<Attribute> {
        let inputs: Vec<_> = self.inputs.iter().map(LogicalPlan::get_attributes).collect();
        self.operator.get_attributes(&inputs).expect("the query is well formed")
    }

    /// Whether this subtree contains an [`Operator::PartitionBySubject`].
    pub fn is_partitioned(&self) -> bool {
        matches!(self.operator, Operator::PartitionBySubject(_))
            || self.inputs.iter().any(LogicalPlan::is_partitioned)
    }

    /// Calls `visit` on this node and on every descendant, in preorder.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a LogicalPlan)) {
        visit(self);
        self.inputs.iter().for_each(|input| input.walk(visit));
    }
}

impl PostorderTree for LogicalPlan {
    type Label = Operator;
    const MAX_DEPTH: usize = MAX_PLAN_DEPTH;

    fn as_label_and_children(&self) -> (&Operator, &[LogicalPlan]) {
        (&self.operator, &self.inputs)
    }

    fn build(operator: Operator, inputs: Vec<LogicalPlan>) -> Option<LogicalPlan> {
        Some(LogicalPlan { operator, inputs })
    }
}
impl_postorder_serde!(LogicalPlan);
