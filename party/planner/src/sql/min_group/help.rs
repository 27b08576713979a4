//! The alternatives that are printed with every rejection of `min_group`.

use super::subjects::find_subjects;
use crate::contract::{MinGroup, OutputSpec};
use crate::sql::binder::Binder;
use std::collections::BTreeMap;
use strongroom_protocol::logical_plan::LogicalPlan;

/// Returns the lines that convert the output `spec`, whose query is `rel`, from `rule` to
/// `epsilon` or to `"rows"`.
pub(super) fn format_alternatives(
    binder: &Binder,
    spec: &OutputSpec,
    rule: MinGroup,
    rel: &LogicalPlan,
) -> String {
    let tables = &binder.contract.tables;
    let subjects = find_subjects(rel, &binder.table_references, rule);
    // The column index of each table's privacy unit. A table that the only recipient supplies needs
    // no unit.
    let mut privacy_units = BTreeMap::from([(rule.table, usize::from(rule.column))]);
    for reference in &binder.table_references {
        let table = &tables[usize::from(reference.table)];
        let is_recipients_table = spec.to.len() == 1 && table.owners == spec.to;
        let column_index = reference.columns[..table.fields.len()]
            .iter()
            .position(|id| subjects.iter().any(|subject| subject.matched_columns.contains(id)));
        if let Some(column_index) = column_index.filter(|_| !is_recipients_table) {
            privacy_units.entry(reference.table).or_insert(column_index);
        }
    }

    let mut help = String::from(
        "To release aggregates with noise, which holds against any input from a recipient, write:\n",
    );
    for (table_index, column_index) in privacy_units {
        let table = &tables[usize::from(table_index)];
        let column_name = &table.fields[column_index].name;
        help += &format!("    [tables.{}]\n    privacy_unit = {column_name:?}\n", table.name);
    }
    let subject_name = &tables[usize::from(rule.table)].fields[usize::from(rule.column)].name;
    help + &format!(
        "    [outputs.{}]\n    release = {{ epsilon = 1 }}\n\
         To release the exact result, which promises nothing, write:\n    release = \"rows\"\n\
         and omit small groups with HAVING COUNT(DISTINCT {subject_name}) >= {}.",
        spec.name, rule.min_subject_count,
    )
}
