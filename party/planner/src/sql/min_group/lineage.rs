//! The lineage analysis of `min_group`: the table references from which each column derives.

use super::TableReference;
use super::subjects::Subject;
use crate::lineage::{ColumnDefinition, ColumnMap, LineageAnalysis, PredictionColumn};
use std::collections::BTreeSet;
use strongroom_protocol::expr::{ColumnId, ColumnSet, Expr, Op};
use strongroom_protocol::logical_plan::{
    AggregateFunction, LogicalPlan, Operator, ScanSource, collect_ids,
};
use strongroom_protocol::types::Type;
use strongroom_protocol::window::{FrameAggregate, WindowFunction};

#[derive(Clone, Default)]
pub(super) struct SubjectLineage {
    /// Indexes into the query's table references.
    pub references: BTreeSet<usize>,
    /// The quantities that the value is computed from, excluding those that only conditions read.
    pub measures: ColumnSet,
    /// Whether the value can derive from a subject other than its row's, as a global maximum does.
    pub mixes_subjects: bool,
    /// Whether a condition can replace the value by zero.
    pub is_conditionally_zero: bool,
    /// Whether a condition can replace the value by NULL.
    pub is_conditionally_null: bool,
}

impl SubjectLineage {
    fn merge(mut self, other: SubjectLineage) -> SubjectLineage {
        self.references.extend(other.references);
        self.measures.extend(other.measures);
        self.mixes_subjects |= other.mixes_subjects;
        self.is_conditionally_zero |= other.is_conditionally_zero;
        self.is_conditionally_null |= other.is_conditionally_null;
        self
    }

    /// Makes column `id` the only measure.
    fn with_measure(self, id: ColumnId) -> SubjectLineage {
        SubjectLineage { measures: [id].into(), ..self }
    }

    fn with_mixed_subjects(self) -> SubjectLineage {
        SubjectLineage { mixes_subjects: true, ..self }
    }

    /// The lineage of a value that is computed over all rows with equal `keys`. It derives from one
    /// subject only if `keys` determine the subject of every table reference that it reads.
    fn group_by(self, keys: &[ColumnId], subjects: &[Subject]) -> SubjectLineage {
        let is_key =
            |subject: &Subject| keys.iter().any(|key| subject.matched_columns.contains(key));
        let mut read =
            subjects.iter().filter(|subject| self.references.contains(&subject.reference_index));
        if subjects.iter().any(is_key) && read.all(is_key) {
            self
        } else {
            self.with_mixed_subjects()
        }
    }
}

/// The lineage of every column of one query.
pub(super) struct SubjectLineages {
    columns: ColumnMap<SubjectLineage>,
    subjects: Vec<Subject>,
}

impl SubjectLineages {
    pub fn new(
        rel: &LogicalPlan,
        references: &[TableReference],
        subjects: &[Subject],
    ) -> SubjectLineages {
        let mut lineages =
            SubjectLineages { columns: ColumnMap::new(), subjects: subjects.to_vec() };
        for (reference_index, reference) in references.iter().enumerate() {
            let lineage = SubjectLineage {
                references: [reference_index].into(),
                ..SubjectLineage::default()
            };
            let columns = reference.columns.iter();
            lineages.columns.extend(columns.map(|&id| (id, lineage.clone().with_measure(id))));
        }
        lineages.trace_plan(rel);
        lineages
    }

    pub fn merge_columns(&self, columns: impl IntoIterator<Item = ColumnId>) -> SubjectLineage {
        let lineages = columns.into_iter().filter_map(|id| self.columns.get(&id));
        lineages.cloned().fold(SubjectLineage::default(), SubjectLineage::merge)
    }

    pub fn trace_expr(&self, expr: &Expr) -> SubjectLineage {
        let args = expr.args().iter().map(|arg| self.trace_expr(arg));
        let mut lineage = args.fold(self.merge_columns(expr.as_column()), SubjectLineage::merge);
        match expr.op() {
            Op::Case | Op::NullIf => {
                lineage.is_conditionally_zero = true;
                lineage.is_conditionally_null = true;
            }
            Op::Coalesce | Op::Greatest | Op::Least => lineage.is_conditionally_zero = true,
            _ => {}
        }
        if expr.ty() == Type::Boolean {
            lineage.measures.clear();
            lineage.is_conditionally_zero = true;
        }
        lineage
    }

    /// A count of `arg` derives from every table that contributes to `rows`.
    fn trace_count(&self, rows: &LogicalPlan, arg: Option<ColumnId>) -> SubjectLineage {
        let mut lineage = self.merge_columns(arg);
        let columns = rows.get_attributes().into_iter().map(|attr| self.merge_columns([attr.id]));
        let unmixed = columns.filter(|column| !column.mixes_subjects);
        lineage.references.extend(unmixed.flat_map(|column| column.references));
        lineage.is_conditionally_zero = lineage.is_conditionally_null;
        lineage
    }
}

impl LineageAnalysis for SubjectLineages {
    type Value = SubjectLineage;

    fn get_columns_mut(&mut self) -> &mut ColumnMap<SubjectLineage> {
        &mut self.columns
    }

    fn derive_column(
        &self,
        plan: &LogicalPlan,
        id: ColumnId,
        definition: ColumnDefinition,
    ) -> Option<SubjectLineage> {
        Some(match definition {
            ColumnDefinition::Projection(expr) => self.trace_expr(expr),
            // `id` has an entry already if this is the union of a pooled table's scans.
            ColumnDefinition::Union(sources) => {
                self.merge_columns(sources.iter().copied().chain([id]))
            }
            ColumnDefinition::Aggregate { keys, function, argument } => {
                let lineage = match function {
                    AggregateFunction::Count => {
                        self.trace_count(&plan.inputs[0], argument).with_measure(id)
                    }
                    _ => self.merge_columns(argument),
                };
                lineage.group_by(keys, &self.subjects)
            }
            ColumnDefinition::Window { window, function } => {
                const COUNT: FrameAggregate = FrameAggregate::Fold(AggregateFunction::Count);
                let lineage = match function {
                    WindowFunction::Framed(COUNT, argument, _) => {
                        self.trace_count(&plan.inputs[0], argument)
                    }
                    WindowFunction::Framed(_, argument, _) => self.merge_columns(argument),
                    _ => self.trace_count(&plan.inputs[0], None),
                };
                let order = self.merge_columns(window.order.iter().map(|key| key.column));
                lineage.merge(order).with_measure(id).group_by(&window.partition, &self.subjects)
            }
            ColumnDefinition::Prediction { features, column, .. } => {
                let mut lineage = self.merge_columns(features.iter().copied()).with_measure(id);
                lineage.is_conditionally_zero = true;
                // `reasons` quotes the model's rules.
                lineage.mixes_subjects |= column == PredictionColumn::Reasons;
                lineage
            }
            ColumnDefinition::Scan(
                ScanSource::ModelTable { .. } | ScanSource::CrossValidate { .. },
            ) => SubjectLineage::default().with_mixed_subjects(),
            ColumnDefinition::Scan(_) | ColumnDefinition::JoinMarker => return None,
        })
    }

    /// A LIMIT over rows that have no subject column selects its values from all subjects.
    fn visit_operator(&mut self, plan: &LogicalPlan) {
        if !matches!(plan.operator, Operator::SortLimit { .. }) {
            return;
        }
        let ids = collect_ids(&plan.get_attributes());
        if self.subjects.iter().all(|subject| subject.matched_columns.is_disjoint(&ids)) {
            for id in ids {
                self.columns.entry(id).or_default().mixes_subjects = true;
            }
        }
    }
}
