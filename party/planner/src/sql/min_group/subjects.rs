//! Finds the columns of a query that contain subjects.

use super::TableReference;
use crate::contract::MinGroup;
use crate::lineage::{
    ColumnDefinition, iter_equalities, list_definitions, strip_casts, strip_injective_casts,
};
use strongroom_protocol::expr::{ColumnId, ColumnSet, Expr};
use strongroom_protocol::logical_plan::{
    Attribute, JoinType, LogicalPlan, Operator, find_attribute,
};

/// The subject of one reference to the table that `of` names.
#[derive(Clone)]
pub(super) struct Subject {
    pub reference_index: usize,
    pub column: ColumnId,
    /// The columns whose non-NULL values are all subjects of this reference.
    equal_columns: ColumnSet,
    /// `equal_columns`, and the columns that an outer join equates with them.
    pub matched_columns: ColumnSet,
}

impl Subject {
    /// Returns the column of `attrs` to count, preferring `self.column`.
    pub fn find_column(&self, attrs: &[Attribute]) -> Option<Expr> {
        let mut candidates = [&self.column].into_iter().chain(&self.equal_columns);
        candidates.find_map(|&id| find_attribute(attrs, id)).map(|attr| attr.to_expr())
    }
}

/// States that each value of column `target` is a value of one of `sources`.
struct ValueFlow {
    sources: Vec<ColumnId>,
    target: ColumnId,
    /// Whether that holds only for the matched rows of an outer join.
    is_outer: bool,
}

pub(super) fn find_subjects(
    rel: &LogicalPlan,
    references: &[TableReference],
    rule: MinGroup,
) -> Vec<Subject> {
    let mut flows = Vec::new();
    rel.walk(&mut |node| flows.extend(get_value_flows(&node.operator)));
    let reference_indexes: Vec<usize> =
        (0..references.len()).filter(|&index| references[index].table == rule.table).collect();
    let columns: Vec<ColumnId> = reference_indexes
        .iter()
        .map(|&index| references[index].columns[usize::from(rule.column)])
        .collect();
    let matched_sets = compute_closures(&columns, &flows);
    flows.retain(|flow| !flow.is_outer);
    let equal_sets = compute_closures(&columns, &flows);
    let build_subject = |(index, (equal_columns, matched_columns)): (usize, _)| Subject {
        reference_index: reference_indexes[index],
        column: columns[index],
        equal_columns,
        matched_columns,
    };
    equal_sets.into_iter().zip(matched_sets).enumerate().map(build_subject).collect()
}

/// Returns, for each of `columns`, the columns that `flows` reach from it. A union's column is
/// reached only if all its sources are.
fn compute_closures(columns: &[ColumnId], flows: &[ValueFlow]) -> Vec<ColumnSet> {
    let mut sets: Vec<ColumnSet> = columns.iter().map(|&column| [column].into()).collect();
    let mut has_changed = true;
    while std::mem::take(&mut has_changed) {
        for ValueFlow { sources, target, .. } in flows {
            if sources.iter().all(|id| sets.iter().any(|set| set.contains(id))) {
                for set in sets.iter_mut().filter(|set| sources.iter().any(|id| set.contains(id))) {
                    has_changed |= set.insert(*target);
                }
            }
        }
    }
    sets
}

fn get_value_flows(operator: &Operator) -> Vec<ValueFlow> {
    let get_copy_flow = |(target, definition)| {
        let sources = match definition {
            ColumnDefinition::Projection(expr) => {
                vec![strip_casts(expr).filter(|&source| source != target)?]
            }
            ColumnDefinition::Union(sources) => sources.to_vec(),
            _ => return None,
        };
        Some(ValueFlow { sources, target, is_outer: false })
    };
    let (conditions, is_outer) = match operator {
        Operator::Filter(on) | Operator::Join(on) | Operator::BinaryJoin(JoinType::Semi, on) => {
            (on, false)
        }
        Operator::BinaryJoin(JoinType::Left | JoinType::Full, on) => (on, true),
        _ => return list_definitions(operator).into_iter().filter_map(get_copy_flow).collect(),
    };
    let get_flow = |[left, right]: [&Expr; 2]| {
        let sources = vec![strip_casts(left)?];
        Some(ValueFlow { sources, target: strip_injective_casts(right)?, is_outer })
    };
    iter_equalities(conditions).filter_map(get_flow).collect()
}
