//! Describes the normalization and randomized response that owners apply to their columns.

use super::text::{Section, join_with_commas};
use crate::{normalization, randomized_response};
use strongroom_protocol::expr::ColumnId;
use strongroom_protocol::plan::Plan;

pub(super) fn describe_preprocessing(plan: &Plan) -> Section {
    let lines = [describe_normal_forms(plan), describe_randomized_responses(plan)].concat();
    ("What owners do to their values as they read them".into(), lines)
}

fn describe_normal_forms(plan: &Plan) -> Vec<String> {
    let forms = plan.tables.iter().flat_map(|table| {
        table.normal_forms.iter().map(move |form| {
            let column = &table.fields[form.column.0 as usize].name;
            format!("{}.{column} is {}", table.name, normalization::describe_steps(&form.steps))
        })
    });
    forms.collect()
}

fn describe_randomized_responses(plan: &Plan) -> Vec<String> {
    let mut lines = Vec::new();
    for table in &plan.tables {
        let get_name = |id: &ColumnId| table.fields[id.0 as usize].name.clone();
        lines.extend(table.randomized_responses.iter().map(|config| {
            format!(
                "{}.{} is disguised for each {}: an answer is true with probability {}, so epsilon is {}",
                table.name,
                get_name(&config.column),
                join_with_commas(config.subject.iter().map(get_name)),
                randomized_response::get_truth_probability(config),
                // Rounded up, since rounding down would overstate the protection.
                (randomized_response::get_likelihood_ratio(config).ln() * 1e4).ceil() / 1e4,
            )
        }));
    }
    if !lines.is_empty() {
        lines.extend([
            "A subject's disguised answer is the same in every run, while its true answer is. Epsilon adds up over".into(),
            "a subject's disguised columns and owners. Other columns are not disguised, and may give an answer away.".into(),
        ]);
    }
    lines
}
