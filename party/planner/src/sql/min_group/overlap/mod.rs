//! Ensures that no row counts in two groups, since groups that each reach the threshold could
//! otherwise differ by one subject.
//!
//! This module rejects the queries that read a row twice by construction, and selects the tables
//! whose rows `dependency` then confines to one group each.

mod dependency;

use super::provenance::SubjectProvenance;
use super::{MinGroupPolicy, TableReference, reject_construct};
use crate::lineage::get_row_inputs;
use crate::optimizer::push_filters;
use crate::sql::binder::Binder;
use crate::sql::error::Result;
use dependency::DependencyEnforcer;
use std::collections::BTreeSet;
use strongroom_protocol::expr::{ColumnSet, Expr};
use strongroom_protocol::logical_plan::{LogicalPlan, Operator};

impl Binder<'_> {
    /// Records `output`, unless one of its recipients gets an earlier output about the same subjects.
    pub(super) fn register_output(&mut self, output: MinGroupPolicy) -> Result<()> {
        for earlier in &self.applied_policies {
            let common_recipient =
                earlier.recipients.iter().find(|party| output.recipients.contains(party));
            if let Some(&party) = common_recipient
                && !earlier.subject_tables.is_disjoint(&output.subject_tables)
            {
                return reject_construct(&format!(
                    "two outputs to one party about the same subjects, since `{}` could subtract \
                     output `{}` from `{}`; make them one output",
                    self.contract.parties[usize::from(party)],
                    output.output_name,
                    earlier.output_name,
                ));
            }
        }
        self.applied_policies.push(output);
        Ok(())
    }

    /// Rejects a union that contributes rows to `rel` and reads one table in two of its inputs.
    pub(super) fn reject_repeating_unions(&self, rel: &LogicalPlan) -> Result<()> {
        if let Operator::Union(_) = rel.operator {
            let mut read_tables = BTreeSet::new();
            for input in &rel.inputs {
                let references =
                    self.table_references.iter().filter(|reference| reference.is_read_by(input));
                for table in BTreeSet::from_iter(references.map(|reference| reference.table)) {
                    if !read_tables.insert(table) {
                        return self.reject_repeated_table("UNION", table);
                    }
                }
            }
        }
        get_row_inputs(rel).iter().try_for_each(|input| self.reject_repeating_unions(input))
    }

    fn reject_repeated_table(&self, operator: &str, table: u16) -> Result<()> {
        reject_construct(&format!(
            "a {operator} that reads table `{}` twice, since a row could count in two groups",
            self.contract.tables[usize::from(table)].name
        ))
    }

    /// Confines each row to one value of `keys`, for the table of `of` and for each table that is
    /// joined on the subject and has one of `summed_columns`. `released_columns` are those that the
    /// keys and the aggregates read.
    pub(super) fn enforce_disjoint_groups(
        &mut self,
        rows: &mut LogicalPlan,
        keys: &[Expr],
        provenance: &SubjectProvenance,
        released_columns: &ColumnSet,
        summed_columns: &ColumnSet,
    ) -> Result<()> {
        let released = provenance.lineages.merge_columns(released_columns.iter().copied());
        // An aggregate that only a condition reads, as in `amount = (SELECT MAX(amount) …)`, adds
        // no rows and no values to a group.
        let is_condition_only = |&index: &usize| {
            !released.references.contains(&index)
                && is_aggregated(&self.table_references[index], rows)
        };
        let mut reference_indexes = provenance.counted_references.clone();
        if !reference_indexes.iter().all(is_condition_only) {
            reference_indexes.retain(|index| !is_condition_only(index));
        }
        reference_indexes.extend((0..self.table_references.len()).filter(|&index| {
            let columns =
                ColumnSet::from_iter(self.table_references[index].columns.iter().copied());
            !columns.is_disjoint(summed_columns)
                && !columns.is_disjoint(&provenance.matched_columns)
        }));

        // Each join gets its conditions, and each of its inputs its filters.
        let mut checked_rows = push_filters(rows.clone(), Vec::new());
        let mut confined_tables = BTreeSet::new();
        let mut has_checks = false;
        for source in reference_indexes.into_iter().map(|index| &self.table_references[index]) {
            if !keys.is_empty() && !confined_tables.insert(source.table) {
                return self.reject_repeated_table("join", source.table);
            }
            let mut enforcer = DependencyEnforcer {
                contract: self.contract,
                references: &self.table_references,
                source,
                subject_columns: &provenance.matched_columns,
                ids: &mut self.ids,
                is_nested: false,
                has_added_check: false,
            };
            enforcer.enforce_dependency(&mut checked_rows, keys)?;
            has_checks |= enforcer.has_added_check;
        }
        if has_checks {
            *rows = checked_rows;
        }
        Ok(())
    }
}

/// Whether an aggregation in `rel` reads `table_use`.
fn is_aggregated(reference: &TableReference, rel: &LogicalPlan) -> bool {
    match rel.operator {
        Operator::Aggregate { .. } => reference.is_read_by(rel),
        // A decorrelated subquery can hold a copy of the first input, under an aggregation.
        _ => rel
            .inputs
            .iter()
            .find(|input| reference.is_read_by(input))
            .is_some_and(|input| is_aggregated(reference, input)),
    }
}
