//! Writes an owner's exposure as sentences for a privacy officer.

use super::{
    Disclosure, DisclosureDestination, DisclosureForm, DisclosureGroups, DisclosureProtection,
    ItemExposure, OwnerExposure, TableExposure,
};
use crate::explain::lineage::ConditionKind;
use crate::explain::text::{join_with_and, nest_lines};
use std::collections::BTreeSet;
use strongroom_protocol::plan::Plan;
use strongroom_protocol::privacy::ReleaseRule;

pub fn describe_owner(plan: &Plan, exposure: &OwnerExposure) -> Vec<String> {
    let mut lines: Vec<String> =
        exposure.tables.iter().flat_map(|table| describe_table(plan, table)).collect();
    for key in &exposure.legacy_keys {
        lines.extend(nest_lines(
            format!("Legacy key {}:", key.name),
            describe_item(plan, key, false),
        ));
    }
    for model in &exposure.stored_models {
        let title = format!("The data that trained model {} in an earlier run:", model.name);
        lines.extend(nest_lines(title, describe_item(plan, model, false)));
    }
    if lines.is_empty() {
        lines.push(format!("{} supplies no data.", exposure.owner));
    }
    lines
}

fn describe_table(plan: &Plan, table: &TableExposure) -> Vec<String> {
    let declaration = plan.tables.iter().find(|declaration| declaration.name == table.name);
    let is_randomized = |name: &String| {
        declaration.is_some_and(|declaration| {
            let mut ids = declaration.randomized_responses.iter().map(|response| response.column);
            ids.any(|id| declaration.fields[id.0 as usize].name == *name)
        })
    };
    // Columns with the same description share one entry.
    let mut entries: Vec<(Vec<String>, Vec<String>)> = Vec::new();
    for column in &table.columns {
        let name = format!("{}.{}", table.name, column.name);
        let description = describe_item(plan, column, is_randomized(&column.name));
        match entries.iter_mut().find(|(_, existing)| *existing == description) {
            Some((names, _)) => names.push(name),
            None => entries.push((vec![name], description)),
        }
    }
    let mut lines = Vec::new();
    for (names, description) in entries {
        lines.extend(nest_lines(format!("{}:", names.join(", ")), description));
    }
    if !table.membership.is_empty() {
        let title = format!("Whether a person is in {}:", table.name);
        lines.extend(nest_lines(title, describe_disclosures(plan, &table.membership)));
    }
    let uncovered: Vec<String> =
        table.not_covered_by_epsilon.iter().map(name_destination).collect();
    if !uncovered.is_empty() {
        lines.push(format!(
            "Warning: {} has a privacy unit, but also feeds {} without noise. The ε guarantee does not cover that.",
            table.name,
            join_with_and(&uncovered)
        ));
    }
    lines
}

fn describe_item(plan: &Plan, item: &ItemExposure, is_randomized: bool) -> Vec<String> {
    if !item.is_read {
        return vec!["Never read.".into()];
    }
    if item.disclosures.is_empty() {
        return vec!["Read, but no other party's output and no check depends on it.".into()];
    }
    let mut lines = Vec::new();
    if is_randomized {
        lines.push(
            "The owner randomizes each answer first. What follows is about the randomized answers."
                .into(),
        );
    }
    if item.disclosures.iter().all(|disclosure| disclosure.form == DisclosureForm::Condition) {
        let kinds = item.disclosures.iter().flat_map(|disclosure| &disclosure.conditions);
        let kinds: BTreeSet<_> = kinds.collect();
        lines.push(format!("Only {} rows.", name_conditions(kinds)));
    }
    lines.extend(describe_disclosures(plan, &item.disclosures));
    lines
}

/// One entry for each destination and set of recipients: what they get, and then the caveats.
fn describe_disclosures(plan: &Plan, disclosures: &[Disclosure]) -> Vec<String> {
    let mut entries: Vec<Vec<DisclosureWriter>> = Vec::new();
    for disclosure in disclosures {
        let writer = DisclosureWriter::new(plan, disclosure);
        let is_same_entry = |other: &Disclosure| {
            other.destination == disclosure.destination && other.recipients == disclosure.recipients
        };
        match entries.iter_mut().find(|entry| is_same_entry(entry[0].disclosure)) {
            Some(entry) => entry.push(writer),
            None => entries.push(vec![writer]),
        }
    }
    let mut merged: Vec<Vec<DisclosureWriter>> = Vec::new();
    for entry in entries {
        let is_absorbed = merged.iter_mut().any(|earlier| match (&mut earlier[..], &entry[..]) {
            ([earlier], [writer]) => earlier.try_merge(writer),
            _ => false,
        });
        if !is_absorbed {
            merged.push(entry);
        }
    }
    merged.iter().flat_map(|writers| describe_entry(writers)).collect()
}

fn describe_entry(writers: &[DisclosureWriter]) -> Vec<String> {
    let first = &writers[0];
    let mut details = Vec::new();
    let title = if writers.len() == 1 {
        first.describe_result()
    } else {
        let format_item = |writer: &DisclosureWriter| {
            format!("- {}{}", writer.describe_form(), writer.list_output_columns())
        };
        details.extend(writers.iter().map(format_item));
        let destination = name_destination(&first.disclosure.destination);
        format!("{} gets, in {destination}{}:", first.recipient, first.describe_routing())
    };
    // The worst outcome includes the others, so they are left out beside it.
    let mut risks: Vec<Risk> =
        writers.iter().filter_map(DisclosureWriter::assess_exact_risk).collect();
    if let Some(position) = risks.iter().position(|risk| risk.is_worst_outcome) {
        risks = vec![risks.swap_remove(position)];
    }
    let caveats = writers.iter().flat_map(DisclosureWriter::list_caveats);
    for sentence in caveats.chain(risks.into_iter().map(|risk| risk.sentence)) {
        if !details.contains(&sentence) {
            details.push(sentence);
        }
    }
    nest_lines(title, details)
}

/// What an exact result reveals about one person.
struct Risk {
    sentence: String,
    /// Whether the recipient can choose a person, and learn both its value and its presence.
    is_worst_outcome: bool,
}

fn name_destination(destination: &DisclosureDestination) -> String {
    match destination {
        DisclosureDestination::Output(name) => format!("output {name}"),
        DisclosureDestination::Check(name) => format!("check {name}"),
        DisclosureDestination::StoredModel(name) => format!("stored model {name}"),
    }
}

fn name_conditions<'a>(kinds: impl IntoIterator<Item = &'a ConditionKind>) -> String {
    let get_verb = |kind: &ConditionKind| match kind {
        ConditionKind::Filter => "filters".to_string(),
        ConditionKind::Join => "joins".into(),
        ConditionKind::Group => "groups".into(),
        ConditionKind::Sort => "sorts".into(),
    };
    join_with_and(&kinds.into_iter().map(get_verb).collect::<Vec<_>>())
}

struct DisclosureWriter<'a> {
    disclosure: &'a Disclosure,
    /// `None` unless the destination is an output.
    release: Option<&'a ReleaseRule>,
    /// The recipients, as a grammatically singular subject.
    recipient: String,
    /// Further outputs, with their columns, that disclose the data in the same way.
    further_outputs: Vec<String>,
}

impl<'a> DisclosureWriter<'a> {
    fn new(plan: &'a Plan, disclosure: &'a Disclosure) -> DisclosureWriter<'a> {
        let output = plan.outputs.iter().find(
            |output| matches!(&disclosure.destination, DisclosureDestination::Output(name) if *name == output.name),
        );
        let recipient = match &disclosure.recipients[..] {
            [only] => only.clone(),
            several => format!("Each of {}", join_with_and(several)),
        };
        DisclosureWriter {
            disclosure,
            release: output.map(|output| &output.release),
            recipient,
            further_outputs: Vec::new(),
        }
    }

    /// Adds the output of `other` to this sentence, if nothing else about the two differs.
    fn try_merge(&mut self, other: &DisclosureWriter) -> bool {
        let relocated = Disclosure {
            destination: self.disclosure.destination.clone(),
            output_columns: self.disclosure.output_columns.clone(),
            ..other.disclosure.clone()
        };
        let is_same = self.release.is_some()
            && other.release.is_some()
            && relocated == *self.disclosure
            && other.describe_form() == self.describe_form()
            && other.list_caveats() == self.list_caveats();
        if is_same {
            self.further_outputs.push(other.name_output());
        }
        is_same
    }

    fn name_output(&self) -> String {
        name_destination(&self.disclosure.destination) + &self.list_output_columns()
    }

    fn describe_result(&self) -> String {
        let recipient = &self.recipient;
        match &self.disclosure.destination {
            DisclosureDestination::StoredModel(name) => format!(
                "It goes into model {name}, which the card stores. A later contract that the owner signs can release the model's results."
            ),
            DisclosureDestination::Check(name) => {
                format!(
                    "{recipient} gets one exact bit that depends on it: whether check {name} passes."
                )
            }
            DisclosureDestination::Output(_) => format!(
                "{recipient} gets {}, in {}{}.",
                self.describe_form(),
                join_with_and(&[vec![self.name_output()], self.further_outputs.clone()].concat()),
                self.describe_routing()
            ),
        }
    }

    fn list_output_columns(&self) -> String {
        match &self.disclosure.output_columns[..] {
            [] => String::new(),
            names => format!(" ({})", names.join(", ")),
        }
    }

    fn describe_routing(&self) -> String {
        match &self.disclosure.only_rows_of[..] {
            [] => String::new(),
            names => format!(", in the rows where {} is its own name", names.join(" or ")),
        }
    }

    fn describe_form(&self) -> String {
        let Disclosure { form, protection, model, conditions, groups, .. } = self.disclosure;
        let model = model.as_deref().unwrap_or_default();
        let is_noisy = matches!(
            protection,
            DisclosureProtection::Noise | DisclosureProtection::NoiseWithoutGuarantee
        );
        let qualify = |noun: &str| match self.release.and_then(ReleaseRule::as_noisy) {
            Some(release) if is_noisy => {
                format!("{noun} with noise (ε = {})", release.loss.epsilon_f64())
            }
            _ => format!("exact {noun}"),
        };
        let scope = match groups {
            Some(groups) if groups.is_per_person => "for each person",
            Some(groups) if groups.chosen_by.is_empty() => "for all selected rows together",
            _ => "for groups",
        };
        match form {
            DisclosureForm::Value => "the exact value, for one person at a time".into(),
            DisclosureForm::ComputedValue => "an exact value computed from it, for one person at a time".into(),
            DisclosureForm::Reasons | DisclosureForm::QualitativeReasons => format!("the `reasons` of model {model}, for one person at a time"),
            DisclosureForm::Score => format!("the `score` of model {model}, for one person at a time"),
            DisclosureForm::Prediction => format!("the `prediction` of model {model}, for one person at a time"),
            DisclosureForm::Window | DisclosureForm::WindowAcrossParties => "exact results of a window function that reads it".into(),
            DisclosureForm::GroupLabel if is_noisy => "its values, or values computed from it, as the names of groups that pass a noisy threshold".into(),
            DisclosureForm::GroupLabel => "its exact values, or values computed from it, as the names of groups".into(),
            DisclosureForm::Extremum => format!("its exact minimum or maximum {scope}"),
            DisclosureForm::Statistic => format!("{} {scope}", qualify("statistics")),
            DisclosureForm::ModelContents => format!("the rules or patterns of model {model}, which is trained on it"),
            DisclosureForm::ModelTraining => format!("{} of model {model}, which is trained on it", qualify("results")),
            DisclosureForm::Condition => format!("{} that depend on how it {} rows", qualify("results"), name_conditions(conditions)),
            DisclosureForm::Membership | DisclosureForm::CheckResult => format!("{} that depend on it", qualify("results")),
        }
    }

    fn list_caveats(&self) -> Vec<String> {
        let Disclosure { form, protection, groups, .. } = self.disclosure;
        let mut caveats = Vec::from_iter(groups.as_ref().and_then(describe_groups));
        match protection {
            DisclosureProtection::Exact => {
                caveats.extend(describe_form_risk(*form).map(String::from))
            }
            DisclosureProtection::MinGroup => {
                let threshold = self.release.and_then(ReleaseRule::min_group).unwrap_or_default();
                caveats.extend(describe_form_risk(*form).map(String::from));
                caveats.push(format!("Whatever describes fewer than {threshold} people is withheld. That is a threshold and no guarantee: \
                     comparing results with other outputs, other runs or known facts can reveal one person's exact value."));
            }
            DisclosureProtection::Noise if self.disclosure.recipient_supplies_input => {
                caveats.push(format!(
                    "{} supplies some of the input. The ε guarantee holds whatever it supplies.",
                    self.recipient
                ));
            }
            DisclosureProtection::Noise => {}
            DisclosureProtection::NoiseWithoutGuarantee => {
                caveats.push(
                    "This data has no privacy unit, so the ε guarantee does not protect it.".into(),
                );
            }
        }
        caveats
    }

    /// `None` if there is protection, or if the form itself says what is revealed.
    fn assess_exact_risk(&self) -> Option<Risk> {
        use DisclosureForm::*;
        let disclosure = self.disclosure;
        if disclosure.protection != DisclosureProtection::Exact {
            return None;
        }
        let recipient = &self.recipient;
        let chooses_groups = (disclosure.groups.as_ref()).is_some_and(|groups| {
            disclosure.recipients.iter().all(|name| groups.chosen_by.contains(name))
        });
        let is_supplier = disclosure.recipient_supplies_input;
        let is_statistic = matches!(
            disclosure.form,
            GroupLabel | Extremum | Statistic | Window | WindowAcrossParties
        );
        let chooses_rows =
            format!("{recipient} chooses some of the rows that count. So it can learn");

        let isolation = match disclosure.form {
            _ if is_statistic && chooses_groups => {
                Some(format!("{recipient} can make a group of one person. So it can learn"))
            }
            _ if is_statistic && is_supplier => Some(chooses_rows.clone()),
            ModelContents | ModelTraining if is_supplier => Some(format!(
                "{recipient} chooses some of the model's input. With invented rows it can learn"
            )),
            Condition if disclosure.recipient_supplies_operand => Some(format!(
                "{recipient} chooses values that it is compared with. By testing guesses it can learn"
            )),
            _ => None,
        };
        if let Some(method) = isolation {
            let sentence = format!(
                "{method} one person's exact value, and whether that person is in the table."
            );
            return Some(Risk { sentence, is_worst_outcome: true });
        }
        let sentence = match disclosure.form {
            _ if is_statistic => {
                "The release rule sets no minimum group size, so a result can be one person's exact value.".into()
            }
            ModelTraining if self.release.is_some() => "A model's results can reveal single rows of its training data.".into(),
            Condition if is_supplier => format!("{chooses_rows} how one person's row is treated, which can reveal the value."),
            Condition => "The results can show how one person's row is treated, which can reveal the value.".into(),
            Membership if is_supplier => format!("{chooses_rows} whether one particular person is in the table."),
            Membership => "The results can show that one particular person is in the table.".into(),
            CheckResult if is_supplier => format!(
                "{recipient} chooses some of the rows that the check reads. So it can make that bit a fact about one person."
            ),
            _ => return None,
        };
        Some(Risk { sentence, is_worst_outcome: false })
    }
}

fn describe_groups(groups: &DisclosureGroups) -> Option<String> {
    let verb = match groups.chosen_by.len() {
        0 => return None,
        1 => "chooses",
        _ => "choose",
    };
    let keys = if groups.keys.is_empty() {
        String::new()
    } else {
        format!(", through {}", groups.keys.join(", "))
    };
    Some(format!("{} {verb} the groups{keys}.", join_with_and(&groups.chosen_by)))
}

/// What a form reveals without noise, whoever supplies the input.
fn describe_form_risk(form: DisclosureForm) -> Option<&'static str> {
    Some(match form {
        DisclosureForm::ComputedValue => "The computed value can reveal the person's own value.",
        DisclosureForm::Reasons => {
            "`reasons` reveals a person's own values: it quotes the value, or a range that holds it."
        }
        DisclosureForm::QualitativeReasons => {
            "`reasons` reveals a person's own values in part: whether one is high, low, unusual or missing."
        }
        DisclosureForm::Score => {
            "`score` can reveal a person's own values: with a few known cases, a recipient can work back from it."
        }
        DisclosureForm::Prediction => {
            "`prediction` is computed from a person's own values, and narrows them down."
        }
        DisclosureForm::WindowAcrossParties => {
            "The window reads other parties' rows too: `only_rows_of` limits the rows delivered, not the rows read."
        }
        DisclosureForm::Extremum => "A minimum or maximum is one person's exact value.",
        DisclosureForm::ModelContents => {
            "Rules and patterns can quote its values, with exact counts."
        }
        _ => return None,
    })
}
