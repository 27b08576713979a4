//! What the host of a card learns from a run.

use super::text::format_count;
use strongroom_protocol::link::PAGE_BYTES;
use strongroom_protocol::plan::Plan;
use strongroom_protocol::size_class::MIN_PAGES;

pub(super) fn describe_host_leakage(plan: &Plan) -> Vec<String> {
    let mut lines = Vec::new();
    for (input, number) in plan.inputs.iter().zip(1..) {
        let table = &plan.tables[usize::from(input.table)].name;
        let mut line = format!("of input {number} ({table}): {}", describe_size(input.max_rows));
        if input.max_rows.is_none() {
            let filter = if input.filter.is_empty() { "" } else { " after its filter" };
            let row_count = plan.get_input_layout(input).get_max_rows(MIN_PAGES);
            line += &format!("{filter} (any number of rows up to {row_count} looks alike)");
        }
        lines.push(line);
    }
    for output in &plan.outputs {
        lines.push(format!("of output {}: {}", output.name, describe_size(output.max_rows)));
    }
    let min_kilobytes = MIN_PAGES as usize * PAGE_BYTES / 1024;
    lines.extend([
        "of a step whose rows do not fit in the card's memory (a spill): that they do not, and their size, rounded up".into(),
        "of a join of two such steps: if one key has too many rows for memory on both sides, roughly how many".into(),
        "the plan's shape, who sends and receives, and how long each step takes".into(),
        format!("Sizes are rounded up to {min_kilobytes} KB, and above that by at most an eighth. The host sees no value."),
    ]);
    let noisy_outputs: Vec<_> =
        plan.outputs.iter().filter(|output| output.release.as_noisy().is_some()).collect();
    for output in &noisy_outputs {
        lines.push(format!(
            "For output {}, spill sizes depend only on the inputs' rounded sizes and on unprotected rows.",
            output.name
        ));
    }
    let has_exact_query = plan.outputs.len() > noisy_outputs.len()
        || !plan.checks.is_empty()
        || !plan.models.is_empty();
    let channels = match (noisy_outputs.is_empty(), has_exact_query) {
        (true, _) => "timing and spill sizes",
        (false, true) => "timing and the other queries' spill sizes",
        (false, false) => "timing",
    };
    lines.extend([
        format!("A host that a party helps can test guesses through {channels}, and any party can lie"),
        "about its own data. Each run gives them another guess, and `max_runs` bounds how many they get.".into(),
    ]);
    lines
}

fn describe_size(max_rows: Option<u64>) -> String {
    match max_rows {
        Some(count) => {
            format!("nothing, since it is always padded to {}", format_count(count, "row"))
        }
        None => "its size, rounded up".into(),
    }
}
