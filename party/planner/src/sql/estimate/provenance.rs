//! Plan analyses for an estimate: whether row selection depends on the randomized answer, and
//! whether a subject can have several rows.

use crate::contract::Contract;
use crate::lineage::{ColumnDefinition, ColumnMap, LineageAnalysis, iter_equalities};
use crate::sql::min_group::TableReference;
use strongroom_protocol::expr::{ColumnId, ColumnSet, Comparison, Expr, Op};
use strongroom_protocol::logical_plan::{
    JoinType, LogicalPlan, Operator, collect_ids, find_attribute,
};

/// Returns `answers` and the columns derived from them, or `None` if a condition references any.
pub(super) fn find_dependent_columns(plan: &LogicalPlan, answers: ColumnSet) -> Option<ColumnSet> {
    let columns = answers.into_iter().map(|id| (id, ())).collect();
    let mut analysis = AnswerLineage { columns, is_read_by_condition: false };
    analysis.trace_plan(plan);
    if analysis.is_read_by_condition { None } else { Some(analysis.columns.into_keys().collect()) }
}

/// Tracks the columns that depend on a randomized answer.
struct AnswerLineage {
    columns: ColumnMap<()>,
    is_read_by_condition: bool,
}

impl AnswerLineage {
    fn contains_any(&self, ids: &ColumnSet) -> bool {
        ids.iter().any(|id| self.columns.contains_key(id))
    }
}

impl LineageAnalysis for AnswerLineage {
    type Value = ();

    fn get_columns_mut(&mut self) -> &mut ColumnMap<()> {
        &mut self.columns
    }

    fn derive_column(
        &self,
        _plan: &LogicalPlan,
        _id: ColumnId,
        definition: ColumnDefinition,
    ) -> Option<()> {
        match definition {
            ColumnDefinition::Window { .. } | ColumnDefinition::Prediction { .. } => None,
            _ => self.contains_any(&definition.collect_operands()).then_some(()),
        }
    }

    fn visit_operator(&mut self, plan: &LogicalPlan) {
        if let Operator::Filter(_) | Operator::Join(_) | Operator::BinaryJoin(..) = plan.operator {
            self.is_read_by_condition |= self.contains_any(&plan.operator.get_referenced_columns());
        }
    }
}

/// Whether the `unique` keys prove that no two rows have the same `subject` and `answer`.
pub(super) fn is_unique_per_subject(
    rel: &LogicalPlan,
    contract: &Contract,
    references: &[TableReference],
    subject: &[Expr],
    answer: &Expr,
) -> bool {
    let mut provenance =
        RowProvenance { contract, references, answer, dependencies: Vec::new(), keys: Vec::new() };
    if provenance.collect_keys(rel).is_none() {
        return false;
    }
    let mut determined: ColumnSet =
        subject.iter().chain([answer]).flat_map(Expr::collect_columns).collect();
    while let Some((_, added)) = provenance
        .dependencies
        .iter()
        .find(|(from, to)| from.is_subset(&determined) && !to.is_subset(&determined))
    {
        determined.extend(added);
    }
    provenance.keys.iter().all(|key| key.is_subset(&determined))
}

struct RowProvenance<'a> {
    contract: &'a Contract,
    references: &'a [TableReference],
    answer: &'a Expr,
    /// Functional dependencies, as `(determinant, dependent)` column sets.
    dependencies: Vec<(ColumnSet, ColumnSet)>,
    /// The key of each table or grouping that is joined.
    keys: Vec<ColumnSet>,
}

impl RowProvenance<'_> {
    /// Collects the keys and dependencies of `rel`. Returns `None` if an input has no key.
    fn collect_keys(&mut self, rel: &LogicalPlan) -> Option<()> {
        let mut joined = &rel.inputs[..];
        match &rel.operator {
            Operator::Scan { .. } | Operator::Union(_) => {
                let columns = collect_ids(&rel.get_attributes());
                let reference = self
                    .references
                    .iter()
                    .find(|reference| columns.contains(&reference.columns[0]))?;
                let unique =
                    self.contract.table_limits[usize::from(reference.table)].unique.as_ref()?;
                self.add_key(
                    unique.iter().map(|&index| reference.columns[index]).collect(),
                    columns,
                );
                joined = &[];
            }
            Operator::Aggregate { keys, .. } => {
                self.add_key(keys.iter().copied().collect(), collect_ids(&rel.get_attributes()));
                joined = &[];
            }
            Operator::Filter(on) | Operator::Join(on) => self.add_equalities(on, rel),
            Operator::BinaryJoin(JoinType::Left, on) => {
                // The conditions need not hold for a left row, unless only matched rows have answers.
                let right = &rel.inputs[1];
                let is_inner =
                    find_attribute(&right.get_attributes(), self.answer.as_column()?).is_some();
                self.add_equalities(on, if is_inner { rel } else { right });
            }
            Operator::BinaryJoin(JoinType::Full, _) | Operator::PartitionBySubject(_) => {
                return None;
            }
            Operator::BinaryJoin(..) => joined = &rel.inputs[..1],
            Operator::Project(_)
            | Operator::SortLimit { .. }
            | Operator::Window(_)
            | Operator::Predict { .. } => {}
        }
        joined.iter().try_for_each(|input| self.collect_keys(input))
    }

    fn add_key(&mut self, key: ColumnSet, columns: ColumnSet) {
        self.keys.push(key.clone());
        self.dependencies.push((key, columns));
    }

    /// Records the dependencies that equalities in `conditions` imply for the columns of `rel`. IS
    /// NOT DISTINCT FROM is excluded, since a `unique` column may repeat NULL.
    fn add_equalities(&mut self, conditions: &[Expr], rel: &LogicalPlan) {
        let available = collect_ids(&rel.get_attributes());
        for condition in conditions.iter().filter(|c| *c.op() == Op::Compare(Comparison::Eq)) {
            for [from, to] in iter_equalities(std::slice::from_ref(condition)) {
                let to = to.as_widened_column().filter(|id| available.contains(id));
                self.dependencies.extend(to.map(|to| (from.collect_columns(), [to].into())));
            }
        }
    }
}
