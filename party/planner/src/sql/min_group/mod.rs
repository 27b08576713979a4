//! `min_group`: suppresses each group, aggregate or model rule that derives from too few subjects.
//!
//! The rule has two preconditions: no recipient supplies anything that the query reads
//! (`recipients`), and no row counts in two groups (`overlap`). `provenance` finds the subject
//! columns to count. `groups` adds those counts to an output's aggregation, and `rules` to a model.

mod differencing;
mod groups;
mod help;
mod lineage;
mod overlap;
mod provenance;
mod recipients;
mod rules;
mod subjects;

pub(super) use rules::reads_only_rules;

use super::error::Result;
use crate::contract::{MinGroup, OutputSpec};
use std::collections::BTreeSet;
use strongroom_protocol::expr::ColumnId;
use strongroom_protocol::logical_plan::{LogicalPlan, Operator};

/// The `min_group` rule of one output.
#[derive(Clone)]
pub(super) struct MinGroupPolicy {
    output_name: String,
    rule: MinGroup,
    recipients: Vec<u16>,
    /// The table of `of`, and each table that the query equates with its subject column. Empty
    /// until the query is bound.
    subject_tables: BTreeSet<u16>,
}

impl MinGroupPolicy {
    pub fn new(spec: &OutputSpec, rule: MinGroup) -> MinGroupPolicy {
        MinGroupPolicy {
            output_name: spec.name.clone(),
            rule,
            recipients: spec.to.clone(),
            subject_tables: BTreeSet::new(),
        }
    }
}

/// One reference to a table in a query.
#[derive(Clone)]
pub(crate) struct TableReference {
    pub table: u16,
    /// The table's columns, followed by `_party` if it is pooled.
    pub columns: Vec<ColumnId>,
}

impl TableReference {
    /// Whether `rel` is the operator that produces the table's rows: a scan, or for a pooled table
    /// the union of its owners' scans.
    fn is_produced_by(&self, rel: &LogicalPlan) -> bool {
        let first_column = match &rel.operator {
            Operator::Scan { columns, .. } => columns.first().map(|attr| attr.id),
            Operator::Union(columns) => columns.first().map(|(id, _)| *id),
            _ => return false,
        };
        first_column == self.columns.first().copied()
    }

    fn is_read_by(&self, rel: &LogicalPlan) -> bool {
        self.is_produced_by(rel) || rel.inputs.iter().any(|input| self.is_read_by(input))
    }
}

/// Returns the error for a `construct` that `min_group` does not allow.
pub(super) fn reject_construct<T>(construct: &str) -> Result<T> {
    Err(format!("`min_group` cannot protect {construct}").into())
}
