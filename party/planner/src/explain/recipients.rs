//! What each party receives, and whose data it derives from.

use super::exposure::can_reach_recipient;
use super::lineage::{Dependencies, PartySet, PlanLineage, RelationLineage, Usage};
use super::text::{join_with_commas, nest_lines};
use strongroom_protocol::plan::{Output, Plan};
use strongroom_protocol::privacy::ReleaseRule;

pub(super) fn describe_recipients(plan: &Plan, lineage: &PlanLineage) -> Vec<String> {
    let mut lines = Vec::new();
    for (name, party) in plan.parties.iter().zip(0..) {
        let outputs = plan.outputs.iter().zip(&lineage.outputs);
        let received: Vec<String> = outputs
            .filter(|(output, _)| output.to.contains(&party))
            .flat_map(|(output, traced)| describe_output(plan, party, output, &traced.result))
            .collect();
        if received.is_empty() {
            lines.push(format!("{name}: no output"));
        } else {
            lines.extend(nest_lines(format!("{name}:"), received));
        }
    }
    for check in &plan.checks {
        lines.push(format!("Every party gets one bit: whether check {} passes.", check.name));
    }
    lines
}

fn describe_output(
    plan: &Plan,
    recipient: u16,
    output: &Output,
    result: &RelationLineage,
) -> Vec<String> {
    let name_other_owners = |dependencies: &Dependencies| {
        let reaching = dependencies.iter().filter(|edge| can_reach_recipient(output, result, edge));
        let owners =
            PartySet::from_dependencies(reaching).iter().filter(|&party| party != recipient);
        let names = join_with_commas(owners.map(|party| plan.parties[usize::from(party)].clone()));
        Some(names).filter(|names| !names.is_empty())
    };
    let columns = || output.query.fields.iter().zip(&output.query.columns);
    let mut lines: Vec<String> = columns()
        .map(|(field, id)| match name_other_owners(&result.columns[id].dependencies) {
            Some(owners) => format!("{}, from the data of {owners}", field.name),
            None => field.name.clone(),
        })
        .collect();
    if let Some(owners) = name_other_owners(&result.rows) {
        lines.push(format!("which rows there are, which depends on the data of {owners}"));
    }
    let mut row_values = result.read_columns(output.query.columns.iter().copied(), Usage::Copy);
    row_values.retain(|edge| {
        matches!(edge.usage, Usage::Copy | Usage::Expression | Usage::Prediction { .. })
    });
    lines.push(match (&output.release, name_other_owners(&row_values)) {
        (ReleaseRule::Noisy(release), _) => format!("with noise (ε = {})", release.loss.epsilon_f64()),
        (ReleaseRule::MinGroup(threshold), _) => format!(
            "exactly, but no group or value that describes fewer than {threshold} subjects; that is a threshold and no guarantee"
        ),
        (ReleaseRule::Rows, Some(owners)) => format!("exactly, including values from single rows of {owners}"),
        (ReleaseRule::Rows, None) => "exactly, with no noise".into(),
    });

    let routing_columns = output.routing.as_ref().map_or(&[][..], |routing| &routing.columns);
    let routing_names: Vec<&str> = columns()
        .filter(|(_, id)| routing_columns.contains(id))
        .map(|(field, _)| &field.name[..])
        .collect();
    let title = if routing_names.is_empty() {
        format!("every row of output {}:", output.name)
    } else {
        format!(
            "the rows of output {} in which {} is its own name:",
            output.name,
            routing_names.join(" or ")
        )
    };
    nest_lines(title, lines)
}

/// Who learns of a failure, when a card runs the contract.
pub(super) fn describe_failures(plan: &Plan) -> Vec<String> {
    let mut lines = vec![
        "A data error in an output, such as a division by zero, reaches only that output's recipients.".to_string(),
    ];
    if plan.models.iter().any(|model| model.persistence.seal_for.is_some()) {
        lines.push(
            "A data error in a stored model also reaches the parties whose data trains it.".into(),
        );
    }
    if !plan.checks.is_empty() {
        lines.push("A failed check reaches every party, as does a data error in one: all learn which check failed first, and no output is released.".into());
    }
    lines
}
