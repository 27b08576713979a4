//! Describes the protocol steps, and what each party learns beyond its outputs.

use crate::Joint;
use crate::aggregate::SecureAggregate;
use crate::check::JointCheck;
use crate::exprs::find_or_push;
use crate::join_term::{JoinTerm, list_term_parties};
use crate::output::{JointOutput, RevealedData};
use std::collections::{BTreeMap, BTreeSet};
use std::iter::zip;
use strongroom_party::show_expr;
use strongroom_protocol::agreement::Alignment;
use strongroom_protocol::expr::{ColumnId, Expr};
use strongroom_protocol::logical_plan::{
    Aggregate, AggregateFunction, Attribute, LogicalPlan, Operator, ScanSource,
};
use strongroom_protocol::plan::{Plan, Table};

/// Longer expressions are truncated in explanations.
const MAX_NAME_CHARS: usize = 200;

/// Formats the names of `parties` as a list, such as "shop, bank and airline".
pub(crate) fn format_party_names(plan: &Plan, parties: &[u16]) -> String {
    let names: Vec<&str> =
        parties.iter().map(|&party| &plan.parties[usize::from(party)][..]).collect();
    match names.split_last() {
        Some((last, others @ [_, ..])) => format!("{} and {last}", others.join(", ")),
        _ => names.concat(),
    }
}

impl Joint {
    /// Returns one (heading, lines) section per model, check and output, which describes its steps
    /// and its leakage.
    pub fn explain(&self) -> Vec<(String, Vec<String>)> {
        let Joint { plan, alignment, .. } = self;
        let mut sections = self.models.explain(plan, *alignment);
        for (check, plan_check) in zip(&self.checks, &plan.checks) {
            let mut report = LeakageReport::new(self, &plan_check.query.root);
            match check {
                JointCheck::SecureComparison(aggregate) => {
                    report.describe_aggregate(aggregate, &[])
                }
                JointCheck::Unique(join_terms, _) => report.add_line(format!(
                    "Any two of {} intersect their keys, and learn the other's key count to within \
                    12.5%. If they share any keys, they learn which, and every party learns how \
                    many.",
                    format_party_names(plan, &list_term_parties(join_terms))
                )),
                JointCheck::Revealed(output_plan) => report.describe_output(output_plan),
            }
            report.add_line("Every party learns whether it holds.".into());
            sections.push((format!("check `{}`", plan_check.name), report.lines));
        }
        for output_plan in &self.outputs {
            let mut report = LeakageReport::new(self, &output_plan.output.query.root);
            report.describe_output(output_plan);
            sections.push((format!("output `{}`", output_plan.output.name), report.lines));
        }
        let heading =
            |(location, lines)| (format!("How {location} is made, and who learns what"), lines);
        sections.into_iter().map(heading).collect()
    }
}

/// Collects the explanation of one query.
struct LeakageReport<'a> {
    joint: &'a Joint,
    column_names: BTreeMap<ColumnId, String>,
    lines: Vec<String>,
}

impl<'a> LeakageReport<'a> {
    fn new(joint: &'a Joint, operator: &LogicalPlan) -> LeakageReport<'a> {
        let mut report = LeakageReport { joint, column_names: BTreeMap::new(), lines: Vec::new() };
        report.collect_column_names(operator);
        report
    }

    fn collect_column_names(&mut self, operator: &LogicalPlan) {
        operator.inputs.iter().for_each(|input| self.collect_column_names(input));
        let plan = &self.joint.plan;
        let named: Vec<(ColumnId, String)> = match &operator.operator {
            Operator::Scan { source: ScanSource::Input(input), columns } => {
                let input = &plan.inputs[usize::from(*input)];
                let Table { name, fields, .. } = &plan.tables[usize::from(input.table)];
                let field = |id: ColumnId| format!("{name}.{}", fields[id.0 as usize].name);
                let named = zip(columns, &input.columns);
                named.map(|(attribute, expr)| (attribute.id, show_expr(expr, &field))).collect()
            }
            Operator::Project(columns) => {
                columns.iter().map(|(id, expr)| (*id, self.format_expr(expr))).collect()
            }
            Operator::Union(columns) => {
                let join_names = |input_ids: &[ColumnId]| {
                    let names =
                        BTreeSet::from_iter(input_ids.iter().map(|&id| self.get_column_name(id)));
                    Vec::from_iter(names).join(" or ")
                };
                columns.iter().map(|(id, input_ids)| (*id, join_names(input_ids))).collect()
            }
            Operator::Aggregate { aggregates, .. } => {
                let is_distinct = matches!(operator.inputs[0].operator, Operator::Aggregate { .. });
                let named = |Aggregate { id, function, arg }: &Aggregate| {
                    let arg = arg.map_or("*".into(), |id| self.get_column_name(id));
                    let distinct = if is_distinct && *function == AggregateFunction::Count {
                        "DISTINCT "
                    } else {
                        ""
                    };
                    (*id, format!("{}({distinct}{arg})", format!("{function:?}").to_lowercase()))
                };
                aggregates.iter().map(named).collect()
            }
            _ => Vec::new(),
        };
        for (id, mut name) in named {
            if let Some((end, _)) = name.char_indices().nth(MAX_NAME_CHARS) {
                name.replace_range(end.., "…");
            }
            self.column_names.insert(id, name);
        }
    }

    fn get_column_name(&self, id: ColumnId) -> String {
        self.column_names.get(&id).map_or("a computed column".into(), String::clone)
    }

    fn format_expr(&self, expr: &Expr) -> String {
        show_expr(expr, &|id| self.get_column_name(id))
    }

    fn format_columns(&self, attributes: impl IntoIterator<Item = Attribute>) -> String {
        Vec::from_iter(attributes.into_iter().map(|attribute| self.get_column_name(attribute.id)))
            .join(", ")
    }

    fn format_parties(&self, parties: &[u16]) -> String {
        format_party_names(&self.joint.plan, parties)
    }

    fn add_line(&mut self, line: String) {
        find_or_push(&mut self.lines, line);
    }

    fn describe_output(&mut self, JointOutput { output, revealed, .. }: &JointOutput) {
        let recipients = self.format_parties(&output.to);
        if revealed.is_empty() {
            self.add_line(format!("It reads no table, and is computed by {recipients}."));
        }
        for (operator, revealed) in revealed {
            match (revealed, list_term_parties(revealed.get_join_terms())) {
                (RevealedData::Aggregate(aggregate), _) => {
                    self.describe_aggregate(aggregate, &output.to)
                }
                (_, senders)
                    if senders.is_empty() || (senders.len() == 1 && senders == output.to) =>
                {
                    self.add_line(format!(
                        "Rows are computed locally by {recipients}, and not sent."
                    ));
                }
                (_, senders) => self.add_line(format!(
                    "Rows of {} are computed locally by their owner, and go from {} to \
                    {recipients}, who can tell whose each is.",
                    self.format_columns(operator.get_attributes()),
                    self.format_parties(&senders)
                )),
            }
        }
    }

    fn describe_aggregate(&mut self, aggregate: &SecureAggregate, recipients: &[u16]) {
        let (single_party_terms, joins): (Vec<_>, Vec<_>) =
            aggregate.join_terms.iter().partition(|term| term.operands.len() == 1);
        let owners = Vec::from_iter(BTreeSet::from_iter(
            single_party_terms.iter().map(|term| term.operands[0].party),
        ));
        if !owners.is_empty() {
            self.add_line(format!(
                "Rows of {} are summed locally by their owner, and the sums are masked.",
                self.format_parties(&owners)
            ));
        }
        joins.into_iter().for_each(|join_term| self.describe_join(join_term));
        for (keys, owners) in aggregate.list_key_owners().filter(|(_, owners)| !owners.is_empty()) {
            let keys = self.format_columns(keys.iter().map(|&key| aggregate.keys[key]));
            let names = self.format_parties(&owners);
            self.add_line(format!(
                "The groups' values of {keys} are numbered at random by {names}. Every party \
                learns each owner's number of values and longest value's length, both rounded up \
                to a power of two. These cover the rows that pass the owner's conditions and, in \
                a join, have a common key."
            ));
            if owners.len() > 1 {
                self.add_line(format!(
                    "Any two of {names} learn which values of {keys} they share, and the other's \
                    number of values to within 12.5%. Every party learns how many are shared. A \
                    recipient learns the first owner of each value that it receives."
                ));
            }
        }
        for condition in &aggregate.having_conditions {
            let condition = self.format_expr(condition);
            self.add_line(match aggregate.keys.is_empty() {
                true => format!("Every party learns whether {condition}, and not by how much."),
                false => format!(
                    "Every party learns the numbers of the groups in which {condition}. The owner \
                    of a key knows which of its values those stand for."
                ),
            });
        }
        if recipients.is_empty() {
            return;
        }
        let results = aggregate.list_revealed_results().map(|result| result.attribute);
        self.add_line(format!(
            "These go to {}, whatever the query then computes from them: {}{}. A recipient can \
            subtract its own rows from a total, and a total of few rows can reveal each row.",
            self.format_parties(recipients),
            self.format_columns(aggregate.keys.iter().copied().chain(results)),
            if aggregate.keys.is_empty() { "" } else { ", for each group that has rows" }
        ));
    }

    fn describe_join(&mut self, join_term: &JoinTerm) {
        let names = self.format_parties(&join_term.list_parties());
        if !join_term.operands[0].key.is_empty() {
            let keys = join_term.operands.iter().map(|operand| {
                Vec::from_iter(operand.key.iter().map(|key| self.format_expr(key))).join(", ")
            });
            let keys = Vec::from_iter(keys).join(" = ");
            self.add_line(match self.joint.alignment {
                Alignment::Intersection => format!(
                    "{names} find their common keys for {keys} by private intersection. They learn \
                    which those are, whether or not they pass a filter, and each one's key count \
                    to within 12.5%. Every party learns how many are common, and who has duplicates."
                ),
                Alignment::SharedList => format!(
                    "{names} check that they have the same list of keys for {keys}. Every party \
                    learns its length, and whose keys repeat."
                ),
            });
        }
        self.add_line(format!(
            "{names} compute scalar products, which reveal neither values nor which rows pass a \
            condition."
        ));
    }
}
