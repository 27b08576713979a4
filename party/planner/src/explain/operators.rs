//! Formats a plan's inputs and operator trees, with one operator on each line.

use super::expr::{format_expr, format_lowercase, format_value};
use super::text::{indent_lines, join_with_commas};
use crate::contract::PARTY_COLUMN;
use std::collections::BTreeMap;
use strongroom_protocol::expr::{ColumnId, Expr};
use strongroom_protocol::logical_plan::{
    Aggregate, Attribute, JoinType, LogicalPlan, Operator, ScanSource, SortKey,
};
use strongroom_protocol::plan::{Input, Model, Plan, Query};
use strongroom_protocol::types::{Field, Type, Value};
use strongroom_protocol::window::WindowFunction;

/// A column whose definition has at most this many characters is inlined. Others appear as `#id`.
const MAX_INLINE_NAME_CHARS: usize = 32;

const ONE_ROW: &str = "one row";

fn format_aggregate(aggregate: &Aggregate, name: &dyn Fn(ColumnId) -> String) -> String {
    format!("{}({})", format_lowercase(aggregate.function), aggregate.arg.map_or("*".into(), name))
}

/// Returns the definition of each column of `input`, with `prefix` before each table column's name.
pub(super) fn name_input_columns(plan: &Plan, input: &Input, prefix: &str) -> Vec<String> {
    let fields = &plan.tables[usize::from(input.table)].fields;
    let name = |id: ColumnId| format!("{prefix}{}", fields[id.0 as usize].name);
    let columns: Vec<String> = input.columns.iter().map(|expr| format_expr(expr, &name)).collect();
    let Some(grouping) = &input.grouping else { return columns };
    let results = grouping
        .aggregates
        .iter()
        .map(|aggregate| format_aggregate(aggregate, &|id| columns[id.0 as usize].clone()));
    columns[..grouping.key_count.into()].iter().cloned().chain(results).collect()
}

pub(super) fn format_input(plan: &Plan, input: &Input) -> String {
    let table = &plan.tables[usize::from(input.table)];
    let columns = name_input_columns(plan, input, "");
    let get_name = |id: ColumnId| table.fields[id.0 as usize].name.clone();
    let mut line = format!("{} ({})", table.name, join_with_commas(columns.iter().cloned()));
    if let Some(sample) = &table.sample {
        let key = join_with_commas(sample.columns.iter().copied().map(get_name));
        line += &format!(
            ", for {}% of the values of ({key})",
            (100.0 * sample.threshold as f64 / u64::MAX as f64) as f32
        );
    }
    if !input.filter.is_empty() {
        line +=
            &format!(" where {}", format_expr(&Expr::conjunction(input.filter.clone()), &get_name));
    }
    match &input.grouping {
        Some(grouping) if grouping.key_count > 0 => {
            line + &format!(", grouped by the first {}", grouping.key_count)
        }
        _ => line,
    }
}

/// `noisy_columns` has the column names of each noisy aggregate that `query` can scan.
pub(super) fn format_query(
    plan: &Plan,
    query: &Query,
    noisy_columns: &[Vec<String>],
) -> Vec<String> {
    let mut formatter = OperatorFormatter { plan, noisy_columns, names: BTreeMap::new() };
    let steps = formatter.format_plan(&query.root);
    let column =
        |(field, &id): (&Field, &ColumnId)| format!("{} = {}", field.name, formatter.get_name(id));
    [
        vec![format!(
            "give {}",
            join_with_commas(query.fields.iter().zip(&query.columns).map(column))
        )],
        indent_lines(steps),
    ]
    .concat()
}

struct OperatorFormatter<'a> {
    plan: &'a Plan,
    noisy_columns: &'a [Vec<String>],
    names: BTreeMap<ColumnId, String>,
}

impl OperatorFormatter<'_> {
    fn get_name(&self, id: ColumnId) -> String {
        self.names.get(&id).cloned().unwrap_or_else(|| format!("#{}", id.0))
    }

    fn join_names(&self, ids: &[ColumnId]) -> String {
        join_with_commas(ids.iter().map(|&id| self.get_name(id)))
    }

    fn format_sort_keys(&self, keys: &[SortKey]) -> String {
        join_with_commas(
            keys.iter()
                .map(|key| self.get_name(key.column) + if key.descending { " DESC" } else { "" }),
        )
    }

    fn format_conditions(&self, conditions: &[Expr]) -> String {
        format_expr(&Expr::conjunction(conditions.to_vec()), &|id| self.get_name(id))
    }

    /// Records short definitions as the columns' names, and returns `#id = definition` for the
    /// others.
    fn define_columns(
        &mut self,
        columns: impl IntoIterator<Item = (ColumnId, String)>,
    ) -> Vec<String> {
        let mut long_definitions = Vec::new();
        for (id, definition) in columns {
            match definition.chars().count() {
                _ if definition == self.get_name(id) => {}
                ..=MAX_INLINE_NAME_CHARS => drop(self.names.insert(id, definition)),
                _ => long_definitions.push(format!("#{} = {definition}", id.0)),
            }
        }
        long_definitions
    }

    fn define_fields(&mut self, attrs: &[Attribute], fields: Vec<Field>) -> Vec<String> {
        self.define_columns(
            attrs.iter().map(|attr| attr.id).zip(fields.into_iter().map(|field| field.name)),
        )
    }

    fn format_plan(&mut self, rel: &LogicalPlan) -> Vec<String> {
        let inputs: Vec<String> =
            rel.inputs.iter().flat_map(|input| self.format_plan(input)).collect();
        if let Operator::Union(columns) = &rel.operator
            && rel.inputs.iter().all(is_one_row)
        {
            return [self.format_values(columns, rel.inputs.len())]
                .into_iter()
                .chain(filter_definitions(inputs))
                .collect();
        }
        let (step, definitions) = self.format_operator(&rel.operator);
        if matches!(rel.operator, Operator::Project(_)) && definitions.is_empty() {
            return inputs;
        }
        let suffix = if definitions.is_empty() {
            String::new()
        } else {
            format!(": {}", join_with_commas(definitions))
        };
        [vec![step + &suffix], indent_lines(inputs)].concat()
    }

    /// Formats a union of `row_count` constant rows, such as VALUES. Its columns appear as `#id`.
    fn format_values(&self, columns: &[(ColumnId, Vec<ColumnId>)], row_count: usize) -> String {
        let row = |index: usize| {
            format!(
                "({})",
                join_with_commas(columns.iter().map(|(_, sources)| self.get_name(sources[index])))
            )
        };
        let ids: Vec<ColumnId> = columns.iter().map(|(id, _)| *id).collect();
        format!(
            "the rows {}, as ({})",
            join_with_commas((0..row_count).map(row)),
            self.join_names(&ids)
        )
    }

    /// Whether each of `names` is a party's name as a literal, as in a pooled table's `_party`.
    fn is_party_column(&self, names: &[String]) -> bool {
        let literal =
            |party: &String| format_value(&Value::Text(party.clone()), Type::Text { chars: 0 });
        names.len() > 1
            && names
                .iter()
                .all(|name| self.plan.parties.iter().any(|party| literal(party) == *name))
    }

    fn format_operator(&mut self, node: &Operator) -> (String, Vec<String>) {
        let plan = self.plan;
        let name = |id| self.get_name(id);
        let model = |index: &u16| &plan.models[usize::from(*index)];
        let (step, defined): (String, Vec<(ColumnId, String)>) = match node {
            Operator::Scan { source: ScanSource::Unit, .. } => (ONE_ROW.into(), vec![]),
            Operator::Scan { source: ScanSource::Input(index), columns } => {
                let input = &plan.inputs[usize::from(*index)];
                let table = &plan.tables[usize::from(input.table)].name;
                let party = &plan.parties[usize::from(input.party)];
                let names = name_input_columns(plan, input, &format!("{table}."));
                (
                    format!("input {} ({table}, from {party})", index + 1),
                    columns.iter().map(|column| column.id).zip(names).collect(),
                )
            }
            Operator::Scan {
                source: ScanSource::ModelTable { model: index, function, min_group_index },
                columns,
            } => {
                let min_subject_count = min_group_index.map(|constraint| {
                    model(index).min_group_constraints[usize::from(constraint)].min_subject_count
                });
                let support_clause = min_subject_count.map(|min_subject_count| {
                    format!(" with at least {min_subject_count} distinct subjects")
                });
                return (
                    format!(
                        "{} of model {}{}",
                        function.name(),
                        model(index).name,
                        support_clause.unwrap_or_default()
                    ),
                    self.define_fields(
                        columns,
                        model(index).get_table_function_fields(*function).unwrap_or_default(),
                    ),
                );
            }
            Operator::Scan {
                source: ScanSource::CrossValidate { model: index, folds, staged, .. },
                columns,
            } => {
                let step = format!(
                    "training rows of model {}, scored out of {folds} folds",
                    model(index).name
                );
                let fields =
                    get_staged_fields(model(index), Model::get_cross_validation_fields, *staged);
                return (step, self.define_fields(columns, fields));
            }
            Operator::Predict { model: index, features, columns, staged, .. } => {
                let step = format!(
                    "predict by model {} from {}",
                    model(index).name,
                    self.join_names(features)
                );
                let fields = get_staged_fields(model(index), Model::get_prediction_fields, *staged);
                return (step, self.define_fields(columns, fields));
            }
            Operator::Scan { source: ScanSource::NoisyAggregate(index), columns } => {
                let names = self.noisy_columns[usize::from(*index)].iter().cloned();
                let ids = columns.iter().map(|attr| attr.id);
                (format!("noisy aggregate {}", index + 1), ids.zip(names).collect())
            }
            Operator::PartitionBySubject(subject) => {
                (format!("partition by subject {}", name(*subject)), vec![])
            }
            Operator::Filter(conditions) => {
                (format!("keep where {}", self.format_conditions(conditions)), vec![])
            }
            Operator::Project(columns) => (
                "compute".into(),
                columns.iter().map(|(id, expr)| (*id, format_expr(expr, &name))).collect(),
            ),
            Operator::Join(conditions) => {
                (format!("join on {}", self.format_conditions(conditions)), vec![])
            }
            Operator::BinaryJoin(JoinType::Mark(id), on) => {
                (format!("mark join into #{} on {}", id.0, self.format_conditions(on)), vec![])
            }
            Operator::BinaryJoin(kind, on) => (
                format!("{} join on {}", format_lowercase(kind), self.format_conditions(on)),
                vec![],
            ),
            Operator::Aggregate { keys, aggregates } => (
                format!("group by ({})", self.join_names(keys)),
                aggregates.iter().map(|call| (call.id, format_aggregate(call, &name))).collect(),
            ),
            Operator::Union(columns) => {
                let source = |(id, sources): &(ColumnId, Vec<ColumnId>)| {
                    let mut names: Vec<String> = sources.iter().map(|&id| name(id)).collect();
                    names.dedup();
                    let name = match &names[..] {
                        [only] => only.clone(),
                        _ if self.is_party_column(&names) => PARTY_COLUMN.into(),
                        _ => format!("({})", names.join(" or ")),
                    };
                    (*id, name)
                };
                ("all the rows of".into(), columns.iter().map(source).collect())
            }
            Operator::SortLimit { order, offset, limit } => {
                let limit = limit.map_or("all".into(), |limit| limit.to_string());
                (
                    format!(
                        "keep {limit} rows after {offset}, by {}",
                        self.format_sort_keys(order)
                    ),
                    vec![],
                )
            }
            Operator::Window(window) => {
                let call = |&(id, function): &(ColumnId, WindowFunction)| match function {
                    WindowFunction::Framed(summary, arg, frame) => (
                        id,
                        format!(
                            "{} of {} over {}",
                            format_lowercase(summary),
                            arg.map_or("*".into(), name),
                            format_lowercase(frame)
                        ),
                    ),
                    other => (id, format_lowercase(other)),
                };
                let step = format!(
                    "within each ({}), by ({})",
                    self.join_names(&window.partition),
                    self.format_sort_keys(&window.order)
                );
                (step, window.calls.iter().map(call).collect())
            }
        };
        (step, self.define_columns(defined))
    }
}

/// Whether `rel` returns one row of constants.
fn is_one_row(rel: &LogicalPlan) -> bool {
    match rel.operator {
        Operator::Project(_) => is_one_row(&rel.inputs[0]),
        ref node => matches!(node, Operator::Scan { source: ScanSource::Unit, .. }),
    }
}

/// Returns the lines of a VALUES union's inputs that define a column.
fn filter_definitions(steps: Vec<String>) -> Vec<String> {
    indent_lines(steps.into_iter().filter(|step| step.trim_start() != ONE_ROW).collect())
}

/// Returns a model's output fields. Each stage's name gets its round count as a suffix.
fn get_staged_fields(
    model: &Model,
    fields: fn(&Model) -> Option<Vec<Field>>,
    staged: bool,
) -> Vec<Field> {
    let mut fields = model.get_staged_fields(fields, staged).unwrap_or_default();
    let stages = model
        .spec
        .as_classifier()
        .filter(|_| staged)
        .map_or(Vec::new(), |classifier| classifier.get_stages());
    for (field, rounds) in fields.iter_mut().rev().zip(stages.iter().rev()) {
        field.name += &format!("_at_{rounds}");
    }
    fields
}
