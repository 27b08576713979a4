//! Traverses a plan bottom-up, from its inputs through its models to its checks and outputs.

use super::operators::combine_rows;
use super::{
    ColumnLineage, ConditionKind, Dependencies, Dependency, GroupingIndex, OutputLineage,
    PartyLabel, PartySet, PlanLineage, RelationLineage, SourceItem, Usage,
};
use crate::lineage::{ColumnDefinition, PredictionColumn, derive_columns};
use std::collections::BTreeSet;
use std::iter::repeat_n;
use strongroom_protocol::expr::{ColumnId, Expr};
use strongroom_protocol::logical_plan::{Attribute, JoinType, LogicalPlan, Operator, ScanSource};
use strongroom_protocol::model_spec::ModelSpec;
use strongroom_protocol::plan::{Input, Model, Output, Plan};
use strongroom_protocol::privacy::{GroupSelection, NoisyAggregate};
use strongroom_protocol::types::Value;

pub(super) fn trace_plan(plan: &Plan) -> PlanLineage {
    let mut tracer = Tracer {
        plan,
        result: PlanLineage::default(),
        training_rows: Vec::new(),
        noisy_results: Vec::new(),
        label_count: 0,
    };
    for (model, index) in plan.models.iter().zip(0..) {
        tracer.trace_model(model, index);
    }
    for check in &plan.checks {
        let lineage = tracer.trace_rel(&check.query.root);
        tracer.result.checks.push(lineage);
    }
    for output in &plan.outputs {
        let lineage = tracer.trace_output(output);
        tracer.result.outputs.push(lineage);
    }
    tracer.result
}

struct Tracer<'a> {
    plan: &'a Plan,
    result: PlanLineage,
    /// The training query of each model traced so far.
    training_rows: Vec<RelationLineage>,
    /// The noisy aggregates of the current output, traced so far.
    noisy_results: Vec<ScanLineage>,
    label_count: PartyLabel,
}

/// A relation whose columns are identified by position, until a scan assigns their ids.
#[derive(Clone, Default)]
struct ScanLineage {
    columns: Vec<ColumnLineage>,
    /// Its own `columns` are unused.
    relation: RelationLineage,
}

impl ScanLineage {
    fn new(relation: RelationLineage, ids: impl IntoIterator<Item = ColumnId>) -> ScanLineage {
        let columns = ids.into_iter().map(|id| relation.columns[&id].clone()).collect();
        ScanLineage { columns, relation }
    }

    fn assign_ids(self, attrs: &[Attribute]) -> RelationLineage {
        let columns = attrs.iter().map(|attr| attr.id).zip(self.columns).collect();
        RelationLineage { columns, ..self.relation }
    }
}

impl Tracer<'_> {
    fn allocate_label(&mut self) -> PartyLabel {
        self.label_count += 1;
        self.label_count
    }

    fn register_grouping(&mut self, input: &RelationLineage, keys: &[ColumnId]) -> GroupingIndex {
        self.result.grouping_keys.push(input.read_columns(keys.iter().copied(), Usage::Copy));
        self.result.grouping_keys.len() - 1
    }

    fn trace_model(&mut self, model: &Model, index: u16) {
        let training = self.trace_rel(&model.training.root);
        let mut positions = model.spec.features().to_vec();
        match &model.spec {
            ModelSpec::Classifier(classifier) => {
                positions.extend(classifier.cost.iter().chain([&classifier.label]))
            }
            ModelSpec::Patterns(_) => positions.extend(0..model.training.columns.len() as u16),
            ModelSpec::Unsupervised(_) => {}
        }
        let ids = positions.iter().map(|&position| model.training.columns[usize::from(position)]);
        let mut dependencies = &training.read_columns(ids, Usage::Training(index)) | &training.rows;
        for &party in model.persistence.stored_model.iter().flat_map(|stored| &stored.trainers) {
            dependencies.insert(Dependency::new(
                party,
                SourceItem::StoredModel(index),
                Usage::Training(index),
            ));
        }
        self.result.models.push(combine_rows(dependencies, &BTreeSet::new()));
        self.training_rows.push(training);
    }

    fn trace_output(&mut self, output: &Output) -> OutputLineage {
        self.noisy_results.clear();
        let mut noisy_inputs = Vec::new();
        for aggregate in output.release.aggregates() {
            let input = self.trace_rel(&aggregate.rows.root);
            let result = self.trace_noisy_aggregate(aggregate, &input);
            self.noisy_results.push(result);
            noisy_inputs.push(input);
        }
        OutputLineage { result: self.trace_rel(&output.query.root), noisy_inputs }
    }

    fn trace_noisy_aggregate(
        &mut self,
        aggregate: &NoisyAggregate,
        input: &RelationLineage,
    ) -> ScanLineage {
        let add_noise = |dependencies: Dependencies| -> Dependencies {
            let add = |edge| Dependency { is_noisy: true, owner_label: None, ..edge };
            dependencies.into_iter().map(add).collect()
        };
        let keys = &aggregate.rows.columns[..aggregate.key_count.into()];
        let grouping = self.register_grouping(input, keys);
        let key_conditions = input.compare_rows(keys.iter().copied(), ConditionKind::Group);
        let group_rows = add_noise(&key_conditions | &input.rows);

        let mut result = ScanLineage::default();
        match &aggregate.groups {
            GroupSelection::Single => {}
            GroupSelection::Public(domain) => {
                let mut relation = self.trace_rel(&domain.root);
                let domain_keys =
                    relation.read_columns(domain.columns.iter().copied(), Usage::Copy);
                self.result.grouping_keys[grouping].extend(domain_keys);
                relation.apply_grouping(&domain.columns, grouping);
                result = ScanLineage::new(relation, domain.columns.iter().copied());
            }
            GroupSelection::Threshold { .. } => {
                let usage = Usage::GroupKey { grouping, is_computed: false };
                let trace_key = |&key| add_noise(input.read_columns([key], usage)).into();
                result.columns = keys.iter().map(trace_key).collect();
                result.relation.rows = group_rows.clone();
            }
        }
        for measure in &aggregate.measures {
            let id = measure.value.map(|position| aggregate.rows.columns[usize::from(position)]);
            let values = add_noise(input.read_columns(id, Usage::Aggregate(grouping)));
            let column = ColumnLineage::from(&values | &group_rows);
            result.columns.extend(repeat_n(column, measure.statistic.result_count()));
        }
        result
    }

    fn trace_rel(&mut self, rel: &LogicalPlan) -> RelationLineage {
        let mut inputs: Vec<_> = rel.inputs.iter().map(|input| self.trace_rel(input)).collect();
        self.record_key_uses(&rel.operator, &inputs);
        if matches!(rel.operator, Operator::Join(_) | Operator::BinaryJoin(..)) {
            RelationLineage::add_subject_join(&mut inputs);
        }
        match &rel.operator {
            Operator::Scan { source, columns } => {
                self.trace_scan(*source, columns.len()).assign_ids(columns)
            }
            Operator::Union(columns) => {
                RelationLineage::from_union(inputs, columns, || self.allocate_label())
            }
            Operator::BinaryJoin(kind, conditions) => {
                self.trace_binary_join(*kind, conditions, inputs)
            }
            operator => {
                let mut relation = RelationLineage::concatenate(inputs);
                self.apply_operator(&mut relation, operator);
                relation
            }
        }
    }

    /// Applies `operator` to `relation`, which is the cross product of its inputs.
    fn apply_operator(&mut self, relation: &mut RelationLineage, operator: &Operator) {
        // The index that `register_grouping` assigns below, if `operator` is an aggregation.
        let grouping = self.result.grouping_keys.len();
        let defined_columns = derive_columns(operator, |id, definition| {
            self.derive_column(relation, id, definition, grouping)
        });
        match operator {
            Operator::Filter(conditions) => {
                self.apply_conditions(relation, conditions, ConditionKind::Filter);
            }
            Operator::Join(conditions) => {
                self.apply_conditions(relation, conditions, ConditionKind::Join);
            }
            Operator::Project(_) => relation.columns.clear(),
            Operator::Aggregate { keys, .. } => {
                self.register_grouping(relation, keys);
                relation.apply_grouping(keys, grouping);
            }
            Operator::SortLimit { order, .. } => relation.apply_limit(order),
            Operator::Window(window) => relation.record_window(window, &defined_columns),
            Operator::PartitionBySubject(subject) => {
                let usage = Usage::from_condition(ConditionKind::Group);
                relation.rows.extend(relation.read_columns([*subject], usage));
                relation.subjects = relation.read_columns([*subject], Usage::Copy);
            }
            Operator::Predict { .. } => {}
            Operator::Scan { .. } | Operator::Union(_) | Operator::BinaryJoin(..) => {
                unreachable!("`trace_rel` handles scans, unions and binary joins")
            }
        }
        relation.columns.extend(defined_columns);
    }

    /// Returns `None` for the columns that `trace_rel` derives from each input separately.
    fn derive_column(
        &self,
        input: &RelationLineage,
        id: ColumnId,
        definition: ColumnDefinition,
        grouping: GroupingIndex,
    ) -> Option<ColumnLineage> {
        Some(match definition {
            ColumnDefinition::Projection(expr) => self.trace_expr(input, expr),
            ColumnDefinition::Aggregate { keys, function, argument } => {
                input.trace_aggregate(keys, function, argument, grouping)
            }
            ColumnDefinition::Window { window, function } => {
                input.trace_window_call(window, id, function)
            }
            ColumnDefinition::Prediction { model, features, column } => {
                self.trace_prediction(input, model, features, column)
            }
            ColumnDefinition::Scan(_)
            | ColumnDefinition::Union(_)
            | ColumnDefinition::JoinMarker => {
                return None;
            }
        })
    }

    fn trace_scan(&mut self, source: ScanSource, column_count: usize) -> ScanLineage {
        match source {
            ScanSource::Unit => ScanLineage::default(),
            ScanSource::Input(index) => self.trace_input(&self.plan.inputs[usize::from(index)]),
            ScanSource::NoisyAggregate(index) => self.noisy_results[usize::from(index)].clone(),
            ScanSource::CrossValidate { model, .. } => {
                self.trace_cross_validation(model, column_count)
            }
            ScanSource::ModelTable { model, min_group_index, .. } => {
                let rows =
                    combine_rows(self.trace_model_table(model, min_group_index), &BTreeSet::new());
                let columns = vec![rows.clone().into(); column_count];
                ScanLineage { columns, relation: RelationLineage { rows, ..Default::default() } }
            }
        }
    }

    fn trace_input(&mut self, input: &Input) -> ScanLineage {
        let table = input.table;
        let declaration = &self.plan.tables[usize::from(table)];
        let mut relation = RelationLineage::default();
        relation.rows.insert(Dependency::new(
            input.party,
            SourceItem::Rows { table },
            Usage::Presence,
        ));
        for column in (0..declaration.fields.len() as u32).map(ColumnId) {
            let edge =
                Dependency::new(input.party, SourceItem::Column { table, column }, Usage::Copy);
            relation.columns.insert(column, Dependencies::from([edge]).into());
        }
        let sample_keys = declaration.sample.iter().flat_map(|sample| &sample.columns).copied();
        let sample_usage = Usage::from_condition(ConditionKind::Filter);
        relation.rows.extend(relation.read_columns(sample_keys, sample_usage));
        self.apply_conditions(&mut relation, &input.filter, ConditionKind::Filter);

        let mut ids: Vec<ColumnId> = (0..input.columns.len() as u32).map(ColumnId).collect();
        let projection = ids.iter().copied().zip(input.columns.iter().cloned()).collect();
        self.apply_operator(&mut relation, &Operator::Project(projection));
        if let Some(owner_grouping) = &input.grouping {
            ids.truncate(owner_grouping.key_count.into());
            let aggregates = owner_grouping.aggregates.clone();
            let aggregation = Operator::Aggregate { keys: ids.clone(), aggregates };
            // An owner sends no group if it has no row, even without keys.
            let rows = relation.rows.clone();
            self.apply_operator(&mut relation, &aggregation);
            relation.rows.extend(rows);
            ids.extend(owner_grouping.aggregates.iter().map(|aggregate| aggregate.id));
        }
        ScanLineage::new(relation, ids)
    }

    fn trace_model_table(&self, model: u16, min_group_index: Option<u16>) -> Dependencies {
        let index = usize::from(model);
        let convert = |&edge: &Dependency| match edge.usage {
            Usage::Training(trained) if trained == model => {
                Dependency { usage: Usage::Listing(model), ..edge }
            }
            _ => edge,
        };
        let mut dependencies: Dependencies =
            self.result.models[index].iter().map(convert).collect();
        if let Some(min_group_index) = min_group_index {
            let constraint =
                &self.plan.models[index].min_group_constraints[usize::from(min_group_index)];
            let ids = constraint.subjects.iter().copied().chain([constraint.always_true_column]);
            let usage = Usage::from_condition(ConditionKind::Filter);
            dependencies.extend(self.training_rows[index].read_columns(ids, usage));
        }
        dependencies
    }

    /// The columns are the training query's, those of `predict`, `fold`, and then any stages.
    fn trace_cross_validation(&mut self, model: u16, column_count: usize) -> ScanLineage {
        let Model { spec, training, .. } = &self.plan.models[usize::from(model)];
        let get_id = |&position: &u16| training.columns[usize::from(position)];
        let features: Vec<ColumnId> = spec.features().iter().map(get_id).collect();
        let mut relation = self.training_rows[usize::from(model)].clone();
        relation.replace_labels(|| self.allocate_label());

        let added_columns: Vec<ColumnLineage> = (0..column_count - training.columns.len())
            .map(PredictionColumn::from_position)
            .map(|column| self.trace_prediction(&relation, model, &features, column))
            .collect();
        let mut result = ScanLineage::new(relation, training.columns.iter().copied());
        result.columns.extend(added_columns);
        result
    }

    /// Returns the lineage of a `column` that `model` adds to a row of `input`.
    fn trace_prediction(
        &self,
        input: &RelationLineage,
        model: u16,
        features: &[ColumnId],
        column: PredictionColumn,
    ) -> ColumnLineage {
        let values =
            input.read_columns(features.iter().copied(), Usage::Prediction { model, column });
        (&values | &self.result.models[usize::from(model)]).into()
    }

    fn trace_binary_join(
        &self,
        kind: JoinType,
        conditions: &[Expr],
        inputs: Vec<RelationLineage>,
    ) -> RelationLineage {
        let left_rows = inputs[0].rows.clone();
        let right_ids: Vec<ColumnId> = inputs[1].columns.keys().copied().collect();
        let mut relation = RelationLineage::concatenate(inputs);
        relation.rows.extend(self.trace_conditions(&relation, conditions, ConditionKind::Join));
        match kind {
            JoinType::Semi => relation.unify_equal_columns(conditions),
            JoinType::Anti => {}
            JoinType::Mark(id) => {
                let match_dependencies = std::mem::replace(&mut relation.rows, left_rows);
                relation.columns.insert(id, match_dependencies.into());
            }
            // Whether a right column is NULL depends on whether there is a match.
            JoinType::Left | JoinType::Full => {
                for id in right_ids {
                    relation.columns.entry(id).or_default().dependencies.extend(&relation.rows);
                }
            }
        }
        relation
    }

    fn apply_conditions(
        &self,
        relation: &mut RelationLineage,
        conditions: &[Expr],
        kind: ConditionKind,
    ) {
        relation.rows.extend(self.trace_conditions(relation, conditions, kind));
        relation.unify_equal_columns(conditions);
    }

    fn trace_conditions(
        &self,
        input: &RelationLineage,
        conditions: &[Expr],
        kind: ConditionKind,
    ) -> Dependencies {
        let mut result = Dependencies::new();
        for condition in conditions {
            let ids = condition.collect_columns();
            let mut operands = input.read_columns(ids.iter().copied(), Usage::Copy);
            operands.extend(self.trace_legacy_keys(condition));
            let values = || operands.iter().filter(|edge| edge.usage.is_value());
            // One source column has one owner in each row, even if its table is pooled.
            let is_unary = ids.len() == 1 && values().all(|edge| edge.usage.is_verbatim());
            let operand_parties =
                if is_unary { PartySet::default() } else { PartySet::from_dependencies(values()) };
            let usage = Usage::Condition { kind, operand_parties };
            result.extend(operands.iter().map(|edge| edge.extend_path(usage)));
        }
        result
    }

    fn trace_expr(&self, input: &RelationLineage, expr: &Expr) -> ColumnLineage {
        if let Some(id) = expr.as_lossless_column() {
            return input.columns[&id].clone();
        }
        let mut column =
            ColumnLineage::from(input.read_columns(expr.collect_columns(), Usage::Expression));
        column.dependencies.extend(self.trace_legacy_keys(expr));
        if let Some(Value::Text(text)) = expr.as_literal() {
            let position = self.plan.parties.iter().position(|name| name == text);
            column.constant_party = position.map(|position| position as u16);
        }
        column
    }

    /// A legacy key that `expr` applies is its owner's data too.
    fn trace_legacy_keys(&self, expr: &Expr) -> Dependencies {
        let calls = expr.find_keyed_calls();
        let keys = self.plan.legacy_keys.iter().zip(0..);
        keys.filter(|(key, _)| calls.iter().any(|(_, call)| call.key == key.name))
            .map(|(key, index)| {
                Dependency::new(key.owner, SourceItem::LegacyKey(index), Usage::Expression)
            })
            .collect()
    }

    /// A party that selects rows counts too, since a join can assemble a ciphertext from pieces.
    fn record_key_uses(&mut self, node: &Operator, inputs: &[RelationLineage]) {
        for (expr, call) in node.exprs().into_iter().flat_map(Expr::find_keyed_calls) {
            let mut dependencies: Dependencies =
                expr.args().iter().flat_map(|arg| self.trace_legacy_keys(arg)).collect();
            for id in expr.collect_columns() {
                for input in inputs.iter().filter(|input| input.columns.contains_key(&id)) {
                    dependencies.extend(&input.columns[&id].dependencies | &input.rows);
                }
            }
            let parties = self.result.key_uses.entry(call.key.clone()).or_default();
            *parties = parties.union(PartySet::from_dependencies(&dependencies));
        }
    }
}
