//! The transfer functions of the relational operators that need nothing else of the plan.

use super::{
    ColumnLineage, ConditionKind, Dependencies, Dependency, GroupingIndex, PartyLabel, PartySet,
    RelationLineage, Usage, WindowLineage,
};
use crate::lineage::ColumnMap;
use std::collections::{BTreeMap, BTreeSet};
use strongroom_protocol::expr::{ColumnId, Comparison, Expr, Op};
use strongroom_protocol::logical_plan::{AggregateFunction, SortKey};
use strongroom_protocol::window::{WindowFunction, WindowSpec};

impl From<Dependencies> for ColumnLineage {
    fn from(dependencies: Dependencies) -> ColumnLineage {
        ColumnLineage { dependencies, ..ColumnLineage::default() }
    }
}

impl RelationLineage {
    /// The lineage of the cross product of `inputs`.
    pub(super) fn concatenate(inputs: Vec<RelationLineage>) -> RelationLineage {
        let mut result = RelationLineage::default();
        for mut input in inputs {
            result.columns.append(&mut input.columns);
            result.rows.append(&mut input.rows);
            result.windows.append(&mut input.windows);
            result.subjects.append(&mut input.subjects);
        }
        result
    }

    /// Two inputs that are both partitioned by subject are joined on it, with no explicit condition.
    pub(super) fn add_subject_join(inputs: &mut [RelationLineage]) {
        let [left, right] = inputs else { return };
        if left.subjects.is_empty() || right.subjects.is_empty() {
            return;
        }
        let subjects = &left.subjects | &right.subjects;
        let operand_parties = PartySet::from_dependencies(&subjects);
        let usage = Usage::Condition { kind: ConditionKind::Join, operand_parties };
        right.rows.extend(subjects.iter().map(|edge| edge.extend_path(usage)));
    }

    /// The dependencies of an operation that uses the columns `ids` as `usage`.
    pub fn read_columns(
        &self,
        ids: impl IntoIterator<Item = ColumnId>,
        usage: Usage,
    ) -> Dependencies {
        let dependencies = ids.into_iter().flat_map(|id| &self.columns[&id].dependencies);
        dependencies.map(|dependency| dependency.extend_path(usage)).collect()
    }

    /// The dependencies of an operation that compares different rows by each of the columns `ids`.
    pub(super) fn compare_rows(
        &self,
        ids: impl IntoIterator<Item = ColumnId>,
        kind: ConditionKind,
    ) -> Dependencies {
        let compare_column = |id| {
            let values = self.columns[&id].dependencies.iter().filter(|edge| edge.usage.is_value());
            let operand_parties = PartySet::from_dependencies(values);
            self.read_columns([id], Usage::Condition { kind, operand_parties })
        };
        ids.into_iter().flat_map(compare_column).collect()
    }

    fn collect_party_labels(&self, ids: &[ColumnId]) -> BTreeSet<PartyLabel> {
        ids.iter().flat_map(|id| &self.columns[id].party_labels).copied().collect()
    }

    /// Once `a = b` holds for every row, either column discloses the other's value.
    pub(super) fn unify_equal_columns(&mut self, conditions: &[Expr]) {
        for condition in conditions {
            let (Op::Compare(Comparison::Eq) | Op::NotDistinct, [left, right]) =
                (condition.op(), condition.args())
            else {
                continue;
            };
            let Some(ids) = left.as_lossless_column().zip(right.as_lossless_column()) else {
                continue;
            };
            let ids = <[ColumnId; 2]>::from(ids);
            let mut values = self.read_columns(ids, Usage::Copy);
            values.retain(|dependency| dependency.usage.is_value());
            let labels = self.collect_party_labels(&ids);
            for id in ids {
                let column = self.columns.entry(id).or_default();
                column.dependencies.extend(&values);
                column.party_labels.extend(&labels);
            }
        }
    }

    pub(super) fn apply_limit(&mut self, order: &[SortKey]) {
        let keys = self.compare_rows(order.iter().map(|key| key.column), ConditionKind::Sort);
        self.rows = combine_rows(&keys | &self.rows, &BTreeSet::new());
    }

    /// Returns what determines which rows each group of `keys` has.
    fn trace_group_rows(&self, keys: &[ColumnId]) -> Dependencies {
        let key_conditions = self.compare_rows(keys.iter().copied(), ConditionKind::Group);
        combine_rows(&key_conditions | &self.rows, &self.collect_party_labels(keys))
    }

    pub(super) fn trace_aggregate(
        &self,
        keys: &[ColumnId],
        function: AggregateFunction,
        argument: Option<ColumnId>,
        grouping: GroupingIndex,
    ) -> ColumnLineage {
        let usage = match function {
            AggregateFunction::Min | AggregateFunction::Max => Usage::Extremum(grouping),
            AggregateFunction::Count | AggregateFunction::Sum | AggregateFunction::Spread => {
                Usage::Aggregate(grouping)
            }
        };
        let labels = self.collect_party_labels(keys);
        let values = combine_rows(self.read_columns(argument, usage), &labels);
        (&values | &self.trace_group_rows(keys)).into()
    }

    /// Replaces the rows by one for each value of `keys`, and the columns by `keys`.
    pub(super) fn apply_grouping(&mut self, keys: &[ColumnId], grouping: GroupingIndex) {
        let labels = self.collect_party_labels(keys);
        let trace_key = |&key: &ColumnId| {
            let values = self.read_columns([key], Usage::GroupKey { grouping, is_computed: false });
            let dependencies = combine_rows(values, &labels);
            (key, ColumnLineage { dependencies, ..self.columns[&key].clone() })
        };
        let columns = keys.iter().map(trace_key).collect();
        // Without keys there is exactly one row, whatever the input is.
        self.rows = if keys.is_empty() { Dependencies::new() } else { self.trace_group_rows(keys) };
        self.columns = columns;
    }

    pub(super) fn trace_window_call(
        &self,
        window: &WindowSpec,
        id: ColumnId,
        function: WindowFunction,
    ) -> ColumnLineage {
        let call =
            WindowSpec { tie_breakers: Vec::new(), calls: vec![(id, function)], ..window.clone() };
        let mut dependencies = self.read_columns(call.get_referenced_columns(), Usage::Window);
        // A window over statistics still discloses them, for the same groups.
        let operands = self.read_columns(call.get_referenced_columns(), Usage::Copy).into_iter();
        dependencies.extend(operands.filter(|edge| matches!(edge.usage, Usage::Aggregate(_))));
        dependencies.extend(&self.rows);
        if function.depends_on_peer_order() {
            let tie_breakers = window.tie_breakers.iter().copied();
            dependencies.extend(self.compare_rows(tie_breakers, ConditionKind::Sort));
        }
        combine_rows(dependencies, &self.collect_party_labels(&window.partition)).into()
    }

    /// Records which origins the `results` of `window` read across owners.
    pub(super) fn record_window(
        &mut self,
        window: &WindowSpec,
        results: &ColumnMap<ColumnLineage>,
    ) {
        let edges = results.values().flat_map(|column| &column.dependencies);
        let across_owners = edges.filter(|edge| edge.owner_label.is_none());
        self.windows.push(WindowLineage {
            origins: across_owners.map(|edge| edge.origin).collect(),
            partition_labels: self.collect_party_labels(&window.partition),
        });
    }

    /// The lineage of a union of `inputs`. `allocate_label` returns an unused label.
    pub(super) fn from_union(
        mut inputs: Vec<RelationLineage>,
        columns: &[(ColumnId, Vec<ColumnId>)],
        mut allocate_label: impl FnMut() -> PartyLabel,
    ) -> RelationLineage {
        // Columns that hold the same party name in every input are equal, and share one label.
        let mut labels: BTreeMap<Vec<u16>, PartyLabel> = BTreeMap::new();
        let mut column_labels = Vec::new();
        for (_, sources) in columns {
            let parties =
                inputs.iter().zip(sources).map(|(input, id)| input.columns[id].constant_party);
            let parties: Option<Vec<u16>> = parties.collect();
            column_labels.push(
                parties.map(|parties| *labels.entry(parties).or_insert_with(&mut allocate_label)),
            );
        }
        for (parties, &label) in &labels {
            for (input, &party) in inputs.iter_mut().zip(parties) {
                input.map_dependencies(|edge| match edge.owner_label {
                    None if edge.origin.party == party => {
                        Dependency { owner_label: Some(label), ..edge }
                    }
                    _ => edge,
                });
            }
        }

        let mut merged_columns = BTreeMap::new();
        for ((id, sources), label) in columns.iter().zip(column_labels) {
            let mut merged = ColumnLineage::default();
            merged.party_labels.extend(label);
            for (input, source) in inputs.iter().zip(sources) {
                merged.dependencies.extend(&input.columns[source].dependencies);
                merged.party_labels.extend(&input.columns[source].party_labels);
            }
            merged_columns.insert(*id, merged);
        }
        RelationLineage { columns: merged_columns, ..RelationLineage::concatenate(inputs) }
    }

    /// Replaces every label, so that two scans of one relation are not taken for the same row.
    pub(super) fn replace_labels(&mut self, mut allocate_label: impl FnMut() -> PartyLabel) {
        let mut replacements = BTreeMap::new();
        let mut replace = |label| *replacements.entry(label).or_insert_with(&mut allocate_label);
        for column in self.columns.values_mut() {
            column.party_labels = column.party_labels.iter().copied().map(&mut replace).collect();
        }
        self.map_dependencies(|edge| Dependency {
            owner_label: edge.owner_label.map(&mut replace),
            ..edge
        });
    }

    fn map_dependencies(&mut self, mut transform: impl FnMut(Dependency) -> Dependency) {
        let columns = self.columns.values_mut().map(|column| &mut column.dependencies);
        for dependencies in columns.chain([&mut self.rows]) {
            *dependencies = dependencies.iter().copied().map(&mut transform).collect();
        }
    }
}

/// Applies [`Dependency::combine_rows`] to each of `dependencies`.
pub(super) fn combine_rows(
    dependencies: Dependencies,
    partition_labels: &BTreeSet<PartyLabel>,
) -> Dependencies {
    dependencies.into_iter().map(|edge| edge.combine_rows(partition_labels)).collect()
}
