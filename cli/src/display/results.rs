//! Prints the results of `run` and `join`.

use super::privacy::{budget_to_json, describe_budget, describe_noise, intervals_to_json};
use super::{Console, path_to_json};
use serde_json::{Value, json};
use strongroom_sdk::{JobResults, ResultFile, ResultNote, StoredModelId};

pub fn print_files(files: &[ResultFile], console: &mut Console) {
    let mut files_json = Vec::new();
    for ResultFile { path, row_count } in files {
        let plural = if *row_count == 1 { "" } else { "s" };
        console.print_line(format!("{}: {row_count} row{plural}", path.display()));
        files_json.push(json!({ "path": path_to_json(path), "rows": row_count }));
    }
    console.set_field("files", files_json);
}

/// Prints the distinct notes, the privacy budget, and then `last_note`.
pub fn print_notes(results: &JobResults, last_note: Option<&str>, console: &mut Console) {
    let mut lines = Vec::new();
    let mut noisy_outputs = Vec::new();
    for note in &results.notes {
        let line = match note {
            ResultNote::MinGroup { output, min_group } => format!(
                "In `{output}`, groups and values with fewer than {min_group} distinct subjects \
                 are suppressed."
            ),
            ResultNote::Noise { party, intervals } => {
                noisy_outputs.push(intervals_to_json(party, intervals));
                describe_noise(intervals)
            }
            ResultNote::StoredModel { instructions } => instructions.clone(),
        };
        if !lines.contains(&line) {
            lines.push(line);
        }
    }
    lines.extend(results.budget_usage.map(describe_budget));
    lines.extend(last_note.map(String::from));
    for line in &lines {
        console.print_line(line);
    }
    console.set_fields(json!({
        "notes": lines,
        "noisy_outputs": noisy_outputs,
        "kept_models": stored_models_to_json(&results.stored_models),
        "privacy_budget": results.budget_usage.map(budget_to_json),
    }));
}

/// An object that maps each model's name to its id.
pub fn stored_models_to_json(models: &[StoredModelId]) -> Value {
    models.iter().map(|model| (model.name.clone(), hex::encode(model.id))).collect()
}
