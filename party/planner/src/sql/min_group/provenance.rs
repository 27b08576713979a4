//! Finds the subject columns to count in the input of an aggregation or a model.

use super::lineage::SubjectLineages;
use super::subjects::{Subject, find_subjects};
use super::{MinGroupPolicy, TableReference, reject_construct};
use crate::sql::binder::Binder;
use crate::sql::error::Result;
use std::collections::BTreeSet;
use strongroom_protocol::expr::{ColumnSet, Expr};
use strongroom_protocol::logical_plan::{LogicalPlan, find_attribute};

/// The subjects from which the rows of a relation derive.
pub(super) struct SubjectProvenance {
    /// Each of these must have at least `min_group` distinct values.
    pub subject_columns: Vec<Expr>,
    /// The indexes of the table references that `subject_columns` come from.
    pub counted_references: BTreeSet<usize>,
    /// The `of` column of every table reference, and each column that the query equates with one.
    pub matched_columns: ColumnSet,
    pub lineages: SubjectLineages,
}

impl Binder<'_> {
    /// Finds the subjects of `rows`, and records that the output of `policy` releases them.
    /// `description` names `rows` in errors. The values of `released_columns` can reach a recipient.
    pub(super) fn trace_subjects(
        &mut self,
        policy: &MinGroupPolicy,
        rows: &LogicalPlan,
        description: &str,
        references: &[TableReference],
        released_columns: &ColumnSet,
    ) -> Result<SubjectProvenance> {
        let rule = policy.rule;
        let attrs = rows.get_attributes();
        let subjects = find_subjects(rows, references, rule);
        let lineages = SubjectLineages::new(rows, references, &subjects);
        let released = lineages.merge_columns(released_columns.iter().copied());
        let is_released =
            |subject: &Subject| released.references.contains(&subject.reference_index);
        let (mut counted, lost): (Vec<_>, Vec<_>) =
            subjects.iter().partition(|subject| subject.find_column(&attrs).is_some());
        if counted.is_empty() {
            let table = &self.contract.tables[usize::from(rule.table)];
            let of = format!("{}.{}", table.name, table.fields[usize::from(rule.column)].name);
            return reject_construct(&if subjects.is_empty() {
                format!("{description} that do not come from the table of `{of}`")
            } else {
                format!(
                    "{description} that no longer have the `of` column, as after a GROUP BY, \
                     DISTINCT or UNION without `{of}`"
                )
            });
        }
        if released.mixes_subjects || lost.into_iter().any(is_released) {
            return reject_construct(
                "a value that derives from other subjects' rows, such as a total, a rank or a \
                 model's rule",
            );
        }
        // A table reference that only a condition reads is counted only if there is no other.
        let is_visible = |subject: &&Subject| {
            is_released(subject) || find_attribute(&attrs, subject.column).is_some()
        };
        if counted.iter().any(is_visible) {
            counted.retain(is_visible);
        }

        let matched_columns: ColumnSet =
            subjects.iter().flat_map(|subject| &subject.matched_columns).copied().collect();
        let subject_tables = references
            .iter()
            .filter(|reference| reference.columns.iter().any(|id| matched_columns.contains(id)))
            .map(|reference| reference.table)
            .collect();
        self.register_output(MinGroupPolicy { subject_tables, ..policy.clone() })?;

        let mut subject_columns: Vec<Expr> =
            counted.iter().filter_map(|subject| subject.find_column(&attrs)).collect();
        subject_columns.dedup();
        let counted_references = counted.iter().map(|subject| subject.reference_index).collect();
        Ok(SubjectProvenance { subject_columns, counted_references, matched_columns, lineages })
    }
}
