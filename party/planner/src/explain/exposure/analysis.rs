//! Inverts the lineage of each output, check and stored model into disclosures for each origin.

use super::{
    Disclosure, DisclosureDestination, DisclosureForm, DisclosureGroups, DisclosureProtection,
    ItemExposure, OwnerExposure, TableExposure,
};
use crate::Contract;
use crate::explain::lineage::{
    DataOrigin, Dependencies, Dependency, PartySet, PlanLineage, RelationLineage, SourceItem, Usage,
};
use crate::lineage::PredictionColumn;
use std::collections::{BTreeMap, BTreeSet};
use strongroom_protocol::expr::{ColumnId, Expr};
use strongroom_protocol::plan::{Output, Plan};
use strongroom_protocol::privacy::TableProtection;

/// Returns the exposure of each party, in the plan's order.
pub fn analyze_owners(
    contract: &Contract,
    plan: &Plan,
    lineage: &PlanLineage,
) -> Vec<OwnerExposure> {
    let mut analyzer = Analyzer { contract, plan, lineage, disclosures: BTreeMap::new() };
    for (output, traced) in plan.outputs.iter().zip(&lineage.outputs) {
        analyzer.add_output(output, &traced.result);
    }
    for (check, traced) in plan.checks.iter().zip(&lineage.checks) {
        let values = traced.read_columns(check.query.columns.iter().copied(), Usage::Copy);
        analyzer.add_check(&check.name, &(&values | &traced.rows));
    }
    for (model, dependencies) in plan.models.iter().zip(&lineage.models) {
        if model.persistence.seal_for.is_some() {
            analyzer.add_stored_model(&model.name, dependencies);
        }
    }
    (0..plan.parties.len() as u16).map(|party| analyzer.build_owner(party)).collect()
}

/// False if `only_rows_of` confines `dependency` to rows that go to its own party.
pub fn can_reach_recipient(
    output: &Output,
    result: &RelationLineage,
    dependency: &Dependency,
) -> bool {
    let routing_columns = get_routing_columns(output);
    let is_confined = dependency.owner_label.is_some_and(|label| {
        routing_columns.iter().all(|id| result.columns[id].party_labels.contains(&label))
    });
    routing_columns.is_empty() || !is_confined
}

/// Returns `table.column` for each source column whose values flow along `dependencies`.
pub fn name_source_columns(plan: &Plan, dependencies: &Dependencies) -> Vec<String> {
    let values = dependencies.iter().filter(|edge| edge.usage.is_value());
    let items: BTreeSet<SourceItem> = values.map(|edge| edge.origin.item).collect();
    let format_name = |item| {
        let SourceItem::Column { table, column } = item else { return None };
        let table = &plan.tables[usize::from(table)];
        Some(format!("{}.{}", table.name, table.fields[column.0 as usize].name))
    };
    items.into_iter().filter_map(format_name).collect()
}

fn get_routing_columns(output: &Output) -> &[ColumnId] {
    output.routing.as_ref().map_or(&[], |routing| &routing.columns)
}

/// The origins that a window function reads in rows that `only_rows_of` has not yet filtered.
fn find_unrouted_window_origins(output: &Output, result: &RelationLineage) -> BTreeSet<DataOrigin> {
    let Some(routing) = output.routing.as_ref().filter(|routing| !routing.columns.is_empty())
    else {
        return BTreeSet::new();
    };
    let recipient_labels = &result.columns[&routing.recipient].party_labels;
    let windows = result.windows.iter();
    let unrouted = windows.filter(|window| window.partition_labels.is_disjoint(recipient_labels));
    unrouted.flat_map(|window| &window.origins).copied().collect()
}

/// Dependencies of one output on one origin that have the same key form one disclosure.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct DisclosureKey {
    form: DisclosureForm,
    protection: DisclosureProtection,
    model: Option<u16>,
}

#[derive(Default)]
struct DisclosurePaths {
    usages: BTreeSet<Usage>,
    /// Positions among the output's columns.
    column_positions: BTreeSet<usize>,
}

struct Analyzer<'a> {
    contract: &'a Contract,
    plan: &'a Plan,
    lineage: &'a PlanLineage,
    disclosures: BTreeMap<DataOrigin, Vec<Disclosure>>,
}

impl Analyzer<'_> {
    fn get_party_name(&self, party: u16) -> String {
        self.plan.parties[usize::from(party)].clone()
    }

    fn get_privacy_unit(&self, item: SourceItem) -> Option<ColumnId> {
        let (SourceItem::Rows { table } | SourceItem::Column { table, .. }) = item else {
            return None;
        };
        match self.contract.table_privacy[usize::from(table)].protection {
            TableProtection::PrivacyUnit(column) => Some(column),
            TableProtection::Public | TableProtection::Undeclared => None,
        }
    }

    /// Records `disclosure` for `recipient`, merged with an equal one for other recipients.
    fn add_disclosure(&mut self, origin: DataOrigin, recipient: u16, mut disclosure: Disclosure) {
        if recipient == origin.party {
            return;
        }
        let recipient = self.get_party_name(recipient);
        let disclosures = self.disclosures.entry(origin).or_default();
        for existing in disclosures.iter_mut() {
            disclosure.recipients.clone_from(&existing.recipients);
            if *existing == disclosure {
                existing.recipients.push(recipient);
                return;
            }
        }
        disclosures.push(Disclosure { recipients: vec![recipient], ..disclosure });
    }

    fn add_check(&mut self, name: &str, dependencies: &Dependencies) {
        let suppliers = PartySet::from_dependencies(dependencies);
        for origin in BTreeSet::from_iter(dependencies.iter().map(|edge| edge.origin)) {
            for recipient in 0..self.plan.parties.len() as u16 {
                let disclosure = Disclosure {
                    recipient_supplies_input: suppliers.contains(recipient),
                    ..Disclosure::new(
                        DisclosureDestination::Check(name.into()),
                        DisclosureForm::CheckResult,
                    )
                };
                self.add_disclosure(origin, recipient, disclosure);
            }
        }
    }

    fn add_stored_model(&mut self, name: &str, dependencies: &Dependencies) {
        for origin in BTreeSet::from_iter(dependencies.iter().map(|edge| edge.origin)) {
            let disclosure = Disclosure {
                model: Some(name.into()),
                ..Disclosure::new(
                    DisclosureDestination::StoredModel(name.into()),
                    DisclosureForm::ModelTraining,
                )
            };
            self.disclosures.entry(origin).or_default().push(disclosure);
        }
    }

    fn add_output(&mut self, output: &Output, result: &RelationLineage) {
        let column_edges = output.query.columns.iter().enumerate().flat_map(|(position, id)| {
            result.columns[id].dependencies.iter().map(move |edge| (edge, Some(position)))
        });
        let edges: Vec<_> =
            column_edges.chain(result.rows.iter().map(|edge| (edge, None))).collect();
        let suppliers = PartySet::from_dependencies(edges.iter().map(|(edge, _)| *edge));
        let window_origins = find_unrouted_window_origins(output, result);

        let mut paths: BTreeMap<DataOrigin, BTreeMap<DisclosureKey, DisclosurePaths>> =
            BTreeMap::new();
        for (edge, position) in edges {
            if !can_reach_recipient(output, result, edge) {
                continue;
            }
            let mut key = self.classify_dependency(output, edge);
            let by_key = paths.entry(edge.origin).or_default();
            if key.protection == DisclosureProtection::Exact
                && window_origins.contains(&edge.origin)
            {
                let window_key =
                    DisclosureKey { form: DisclosureForm::WindowAcrossParties, model: None, ..key };
                match key.form {
                    DisclosureForm::Window => key = window_key,
                    DisclosureForm::Membership => {}
                    // The window's result is reported even if it is only filtered or aggregated.
                    _ => _ = by_key.entry(window_key).or_default(),
                }
            }
            let entry = by_key.entry(key).or_default();
            entry.usages.insert(edge.usage);
            entry.column_positions.extend(position.filter(|_| edge.usage.is_value()));
        }

        for (origin, by_key) in paths {
            for (key, key_paths) in &by_key {
                let disclosure = self.build_disclosure(output, *key, key_paths);
                let has_values = by_key.keys().any(|other| other.form != DisclosureForm::Condition);
                for &recipient in &output.to {
                    let recipient_supplies_operand = key_paths.usages.iter().any(|usage| {
                        matches!(usage, Usage::Condition { operand_parties, .. } if operand_parties.contains(recipient))
                    });
                    // Beside the column's values, a condition matters only if it can be probed.
                    let can_probe =
                        recipient_supplies_operand && key.protection == DisclosureProtection::Exact;
                    if key.form == DisclosureForm::Condition && has_values && !can_probe {
                        continue;
                    }
                    let disclosure = Disclosure {
                        recipient_supplies_input: suppliers.contains(recipient),
                        recipient_supplies_operand,
                        ..disclosure.clone()
                    };
                    self.add_disclosure(origin, recipient, disclosure);
                }
            }
        }
    }

    fn classify_dependency(&self, output: &Output, edge: &Dependency) -> DisclosureKey {
        let protection = match (edge.is_noisy, output.release.min_group()) {
            (true, _) if self.get_privacy_unit(edge.origin.item).is_some() => {
                DisclosureProtection::Noise
            }
            (true, _) => DisclosureProtection::NoiseWithoutGuarantee,
            (false, Some(_)) => DisclosureProtection::MinGroup,
            (false, None) => DisclosureProtection::Exact,
        };
        let mut model = None;
        let form = match edge.usage {
            Usage::Presence => DisclosureForm::Membership,
            Usage::Condition { .. } => DisclosureForm::Condition,
            Usage::Copy => DisclosureForm::Value,
            Usage::Expression => DisclosureForm::ComputedValue,
            Usage::GroupKey { .. } => DisclosureForm::GroupLabel,
            Usage::Extremum(_) => DisclosureForm::Extremum,
            Usage::Aggregate(_) => DisclosureForm::Statistic,
            Usage::Training(index) => {
                model = Some(index);
                DisclosureForm::ModelTraining
            }
            Usage::Listing(index) => {
                model = Some(index);
                DisclosureForm::ModelContents
            }
            // Under these rules, a result for single rows can be released only as a group's key.
            Usage::Window | Usage::Prediction { .. }
                if protection != DisclosureProtection::Exact =>
            {
                DisclosureForm::Statistic
            }
            Usage::Window => DisclosureForm::Window,
            Usage::Prediction { model: index, column } => {
                model = Some(index);
                let is_classifier =
                    self.plan.models[usize::from(index)].spec.as_classifier().is_some();
                match column {
                    PredictionColumn::Prediction => DisclosureForm::Prediction,
                    PredictionColumn::Score => DisclosureForm::Score,
                    PredictionColumn::Reasons if is_classifier => DisclosureForm::Reasons,
                    PredictionColumn::Reasons => DisclosureForm::QualitativeReasons,
                }
            }
        };
        DisclosureKey { form, protection, model }
    }

    fn build_disclosure(
        &self,
        output: &Output,
        key: DisclosureKey,
        paths: &DisclosurePaths,
    ) -> Disclosure {
        let query = &output.query;
        let get_name = |&position: &usize| query.fields[position].name.clone();
        let routing_columns = get_routing_columns(output);
        let routing_positions = (0..query.columns.len())
            .filter(|&position| routing_columns.contains(&query.columns[position]));
        let get_kind = |usage: &Usage| match usage {
            Usage::Condition { kind, .. } => Some(*kind),
            _ => None,
        };
        Disclosure {
            output_columns: paths.column_positions.iter().map(get_name).collect(),
            protection: key.protection,
            model: key.model.map(|index| self.plan.models[usize::from(index)].name.clone()),
            conditions: paths.usages.iter().filter_map(get_kind).collect(),
            groups: self.build_groups(&paths.usages),
            only_rows_of: routing_positions.map(|position| get_name(&position)).collect(),
            ..Disclosure::new(DisclosureDestination::Output(output.name.clone()), key.form)
        }
    }

    fn build_groups(&self, usages: &BTreeSet<Usage>) -> Option<DisclosureGroups> {
        let mut groupings = usages.iter().filter_map(|usage| usage.get_grouping()).peekable();
        groupings.peek()?;
        let keys = groupings.flat_map(|grouping| &self.lineage.grouping_keys[grouping]);
        let keys: Dependencies = keys.filter(|edge| edge.usage.is_value()).copied().collect();
        let is_privacy_unit = |edge: &Dependency| {
            let unit = self.get_privacy_unit(edge.origin.item);
            let is_unit = matches!(edge.origin.item, SourceItem::Column { column, .. } if unit == Some(column));
            is_unit && edge.usage.is_verbatim()
        };
        let parties = PartySet::from_dependencies(&keys);
        Some(DisclosureGroups {
            keys: name_source_columns(self.plan, &keys),
            chosen_by: parties.iter().map(|party| self.get_party_name(party)).collect(),
            is_per_person: keys.iter().any(is_privacy_unit),
        })
    }

    fn get_disclosures(&self, party: u16, item: SourceItem) -> Vec<Disclosure> {
        self.disclosures.get(&DataOrigin { party, item }).cloned().unwrap_or_default()
    }

    fn build_owner(&self, party: u16) -> OwnerExposure {
        let build_item = |name: &String, item| ItemExposure {
            name: name.clone(),
            is_read: true,
            disclosures: self.get_disclosures(party, item),
        };
        let tables =
            self.plan.tables.iter().zip(0..).filter(|(table, _)| table.owners.contains(&party));
        let keys = self.plan.legacy_keys.iter().zip(0..).filter(|(key, _)| key.owner == party);
        let models = self.plan.models.iter().zip(0..).filter(|(model, _)| {
            model
                .persistence
                .stored_model
                .as_ref()
                .is_some_and(|stored| stored.trainers.contains(&party))
        });
        OwnerExposure {
            owner: self.get_party_name(party),
            tables: tables.map(|(_, index)| self.build_table(party, index)).collect(),
            legacy_keys: keys
                .map(|(key, index)| build_item(&key.name, SourceItem::LegacyKey(index)))
                .collect(),
            stored_models: models
                .map(|(model, index)| build_item(&model.name, SourceItem::StoredModel(index)))
                .collect(),
        }
    }

    fn build_table(&self, party: u16, table: u16) -> TableExposure {
        let declaration = &self.plan.tables[usize::from(table)];
        let read_columns = self.find_read_columns(party, table);
        let columns: Vec<ItemExposure> = (declaration.fields.iter().zip((0..).map(ColumnId)))
            .map(|(field, column)| ItemExposure {
                name: field.name.clone(),
                is_read: read_columns.contains(&column),
                disclosures: self.get_disclosures(party, SourceItem::Column { table, column }),
            })
            .collect();
        let membership = self.get_disclosures(party, SourceItem::Rows { table });
        let privacy_unit = self.get_privacy_unit(SourceItem::Rows { table });
        let disclosures = columns.iter().flat_map(|column| &column.disclosures).chain(&membership);
        let not_covered_by_epsilon = disclosures
            .filter(|disclosure| {
                privacy_unit.is_some() && disclosure.protection != DisclosureProtection::Noise
            })
            .map(|disclosure| disclosure.destination.clone())
            .collect();
        TableExposure {
            name: declaration.name.clone(),
            privacy_unit: privacy_unit.map(|id| declaration.fields[id.0 as usize].name.clone()),
            membership,
            columns,
            not_covered_by_epsilon,
        }
    }

    /// The columns of `table` that `party` reads to compute any of its inputs.
    fn find_read_columns(&self, party: u16, table: u16) -> BTreeSet<ColumnId> {
        let declaration = &self.plan.tables[usize::from(table)];
        let mut columns = BTreeSet::new();
        for input in
            self.plan.inputs.iter().filter(|input| input.party == party && input.table == table)
        {
            columns
                .extend(input.filter.iter().chain(&input.columns).flat_map(Expr::collect_columns));
            columns.extend(declaration.sample.iter().flat_map(|sample| &sample.columns));
        }
        for response in &declaration.randomized_responses {
            if columns.contains(&response.column) {
                columns.extend(&response.subject);
            }
        }
        columns
    }
}

impl Disclosure {
    fn new(destination: DisclosureDestination, form: DisclosureForm) -> Disclosure {
        Disclosure {
            recipients: Vec::new(),
            destination,
            output_columns: Vec::new(),
            form,
            protection: DisclosureProtection::Exact,
            model: None,
            conditions: BTreeSet::new(),
            groups: None,
            recipient_supplies_input: false,
            recipient_supplies_operand: false,
            only_rows_of: Vec::new(),
        }
    }
}
