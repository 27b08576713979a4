//! The SQL of a contract's views, models, checks and outputs, as its author wrote it.

use super::text::{join_with_and, join_with_commas, nest_lines};
use crate::Contract;
use strongroom_protocol::plan::{Model, Plan};

pub(super) fn list_queries(contract: &Contract, plan: &Plan) -> Vec<String> {
    let mut lines = Vec::new();
    for (name, sql) in &contract.views {
        lines.extend(quote_sql(format!("view {name}:"), sql));
    }
    for model in plan.models.iter().filter(|model| model.persistence.stored_model.is_none()) {
        let title = format!("{}, on the rows of:", describe_model(contract, model));
        lines.extend(quote_sql(title, &contract.models[&model.name].train));
    }
    for (name, sql) in &contract.checks {
        lines.extend(quote_sql(format!("check {name}: one bit, to every party"), sql));
    }
    for output in &contract.outputs {
        let recipients: Vec<String> =
            output.to.iter().map(|&party| plan.parties[usize::from(party)].clone()).collect();
        let title = format!("output {}: to {}", output.name, join_with_and(&recipients));
        lines.extend(quote_sql(title, &output.sql));
    }
    lines
}

pub(super) fn describe_model(contract: &Contract, model: &Model) -> String {
    let fields = &model.training.fields;
    let label =
        model.spec.as_classifier().map(|classifier| &fields[usize::from(classifier.label)].name);
    let label = label.map_or(String::new(), |label| format!(" {label}"));
    let features = match model.spec.features() {
        [] => join_with_commas(fields.iter().map(|field| field.name.clone())),
        _ => join_with_commas(model.features().map(|field| field.name.clone())),
    };
    format!(
        "model {}: {} learns{label} from {features}",
        model.name, contract.models[&model.name].kind
    )
}

/// Each line has a prefix, so that an SQL comment cannot pass for part of the explanation.
fn quote_sql(title: String, sql: &str) -> Vec<String> {
    let lines = sql.trim_matches('\n').trim_end().split('\n');
    nest_lines(title, lines.map(|line| format!("| {line}").trim_end_matches(' ').into()).collect())
}
