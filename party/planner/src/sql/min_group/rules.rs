//! Makes a model count the subjects of each rule or pattern, and list only those with enough.
//!
//! The rules are suppressed before the output's query reads them, so that query is unrestricted as
//! long as it reads nothing else.

use super::{MinGroupPolicy, reject_construct};
use crate::sql::binder::Binder;
use crate::sql::error::Result;
use crate::sql::plan_builder;
use std::collections::BTreeSet;
use strongroom_protocol::expr::{ColumnId, Expr};
use strongroom_protocol::logical_plan::{Attribute, LogicalPlan, Operator, ScanSource};
use strongroom_protocol::model_spec::ModelSpec;
use strongroom_protocol::plan::{MinGroupConstraint, Model};
use strongroom_protocol::types::Type;

#[derive(Default)]
struct QuerySources {
    /// The models whose rules or patterns the query reads.
    listed_models: BTreeSet<u16>,
    reads_other_data: bool,
}

fn find_sources(rel: &LogicalPlan) -> QuerySources {
    let mut sources = QuerySources::default();
    rel.walk(&mut |operator| match operator.operator {
        Operator::Scan { source: ScanSource::ModelTable { model, .. }, .. } => {
            sources.listed_models.insert(model);
        }
        Operator::Scan { source: ScanSource::Unit, .. } => {}
        Operator::Scan { .. } | Operator::Predict { .. } => sources.reads_other_data = true,
        _ => {}
    });
    sources
}

pub(in crate::sql) fn reads_only_rules(rel: &LogicalPlan) -> bool {
    let sources = find_sources(rel);
    !sources.listed_models.is_empty() && !sources.reads_other_data
}

/// Returns the training columns, among `attrs`, whose values appear in the listings of `spec`.
fn find_quoted_columns(spec: &ModelSpec, attrs: &[Attribute]) -> Result<Vec<Attribute>> {
    let classifier = match spec {
        ModelSpec::Classifier(classifier) => classifier,
        // The item is the last column.
        ModelSpec::Patterns(_) => return Ok(Vec::from_iter(attrs.last().copied())),
        _ => return reject_construct("this kind of model"),
    };
    // A rule quotes categories and labels, but no value of an ordered feature.
    let features = classifier.features.iter().map(|&index| attrs[usize::from(index)]);
    let label = Some(attrs[usize::from(classifier.label)]).filter(|attr| attr.ty != Type::Boolean);
    Ok(features.filter(|feature| feature.ty.is_text()).chain(label).collect())
}

/// Restricts every model table in `rel` to the rows that satisfy the model's constraint at
/// `constraint_index`.
fn restrict_model_tables(rel: &mut LogicalPlan, constraint_index: u16) {
    if let Operator::Scan { source: ScanSource::ModelTable { min_group_index, .. }, .. } =
        &mut rel.operator
    {
        *min_group_index = Some(constraint_index);
    }
    rel.inputs.iter_mut().for_each(|input| restrict_model_tables(input, constraint_index));
}

impl Binder<'_> {
    /// Protects the query `rel` of an output whose own SELECT aggregates no table's rows.
    pub(in crate::sql) fn protect_rules(
        &mut self,
        policy: &MinGroupPolicy,
        rel: &mut LogicalPlan,
    ) -> Result<()> {
        let sources = find_sources(rel);
        let Some(model_index) = sources.listed_models.first().copied().map(usize::from) else {
            return reject_construct("an output whose own SELECT does not aggregate");
        };
        if sources.reads_other_data {
            return reject_construct("a model's rules together with a table's rows");
        }
        if sources.listed_models.len() > 1 {
            return reject_construct("the rules of several models, which could be subtracted");
        }
        if self.models[model_index].persistence.stored_model.is_some() {
            return reject_construct("the contents of a model from an earlier run");
        }
        restrict_model_tables(rel, self.add_min_group_constraint(policy, model_index)?);
        Ok(())
    }

    /// Adds the constraint that `policy` requires to a model, and returns its index.
    fn add_min_group_constraint(
        &mut self,
        policy: &MinGroupPolicy,
        model_index: usize,
    ) -> Result<u16> {
        let Model { name, spec, training, .. } = self.models[model_index].clone();
        // The final projection drops the subject unless it is selected, so trace its input.
        let Operator::Project(projection) = &training.root.operator else {
            unreachable!("a query ends in a projection")
        };
        let quoted_columns = find_quoted_columns(&spec, &training.get_attributes())?
            .into_iter()
            .flat_map(|attr| {
                plan_builder::inline_columns(&attr.to_expr(), projection).collect_columns()
            })
            .collect();
        let description = format!("model `{name}`'s training rows");
        let references = self.training_references[model_index].clone();
        let rows = &training.root.inputs[0];
        let provenance =
            self.trace_subjects(policy, rows, &description, &references, &quoted_columns)?;

        let subject_columns = provenance.subject_columns.into_iter();
        let constraint = MinGroupConstraint {
            min_subject_count: policy.rule.min_subject_count,
            subjects: subject_columns.map(|c| self.add_training_column(model_index, c)).collect(),
            always_true_column: self.add_training_column(model_index, Expr::boolean(true)),
        };
        let constraints = &mut self.models[model_index].min_group_constraints;
        constraints.push(constraint);
        Ok(constraints.len() as u16 - 1)
    }

    /// Returns the column of a model's training query that equals `expr`, adding it if necessary.
    fn add_training_column(&mut self, model_index: usize, expr: Expr) -> ColumnId {
        let Operator::Project(columns) = &mut self.models[model_index].training.root.operator
        else {
            unreachable!("a query ends in a projection")
        };
        if let Some((id, _)) = columns.iter().find(|(_, existing)| *existing == expr) {
            return *id;
        }
        let id = self.ids.allocate();
        columns.push((id, expr));
        id
    }
}
