//! Parses, compares and describes a contract's normalisation steps.

pub use strongroom_normalization::normalise;

use crate::diagnostics::suggest_name;
use strongroom_normalization::{PREPROCESSING_STEPS, find_region};
use strongroom_protocol::expr::ColumnId;
use strongroom_protocol::plan::{NormalizationStep, Table};

const STEP_NAMES: [(&str, NormalizationStep); 6] = [
    ("unicode", NormalizationStep::Unicode),
    ("accents", NormalizationStep::Accents),
    ("case", NormalizationStep::Case),
    ("trim", NormalizationStep::Trim),
    ("email", NormalizationStep::Email),
    ("phone", NormalizationStep::Phone(None)),
];

/// Parses one column's `normalise` value, and returns its steps in canonical order.
pub fn parse_steps(raw: &toml::Value) -> Result<Vec<NormalizationStep>, String> {
    let raw = raw.as_array().map_or(std::slice::from_ref(raw), Vec::as_slice);
    let mut steps = raw.iter().map(parse_step).collect::<Result<Vec<_>, _>>()?;
    steps.sort();
    steps.dedup();
    if steps.last() >= Some(&NormalizationStep::Email) {
        steps.retain(|step| !PREPROCESSING_STEPS.contains(step));
        if steps.len() > 1 {
            return Err("`email` and `phone` are whole forms; give one of them alone".into());
        }
    }
    if steps.is_empty() {
        Err("the list is empty; name a step, such as \"trim\"".into())
    } else {
        Ok(steps)
    }
}

fn parse_step(raw: &toml::Value) -> Result<NormalizationStep, String> {
    if let Some(name) = raw.as_str() {
        let entry = STEP_NAMES.into_iter().find(|(entry, _)| *entry == name);
        let hint = || suggest_name(name, STEP_NAMES.map(|(name, _)| name));
        return entry
            .map(|(_, step)| step)
            .ok_or_else(|| format!("there is no step `{name}`{}", hint()));
    }
    let single_entry = raw.as_table().filter(|table| table.len() == 1);
    let region = single_entry.and_then(|table| table.get("phone")?.as_str());
    let region =
        region.ok_or("write a step such as \"email\", a list of steps, or { phone = \"GB\" }")?;
    Ok(NormalizationStep::Phone(Some(find_region(region)?.name.into())))
}

/// Returns the normalisation steps of `column`, which may be empty.
pub fn get_column_steps(table: &Table, column: ColumnId) -> &[NormalizationStep] {
    table.normal_forms.iter().find(|form| form.column == column).map_or(&[], |form| &form.steps)
}

/// Whether columns normalised by `a` and `b` can be compared. Phone numbers of any region can,
/// because all become E.164.
pub fn are_comparable(a: &[NormalizationStep], b: &[NormalizationStep]) -> bool {
    a == b || matches!((a, b), ([NormalizationStep::Phone(_)], [NormalizationStep::Phone(_)]))
}

pub fn describe_steps(steps: &[NormalizationStep]) -> String {
    let name =
        |step| STEP_NAMES.iter().find(|(_, entry)| entry == step).map_or("", |(name, _)| *name);
    match steps {
        [] => "not normalised".into(),
        [NormalizationStep::Email] => "normalised as an email address".into(),
        [NormalizationStep::Phone(None)] => "normalised as an international phone number".into(),
        [NormalizationStep::Phone(Some(region))] => {
            format!("normalised as a phone number, of {region} if it has no country code")
        }
        _ => format!("normalised by {}", steps.iter().map(name).collect::<Vec<_>>().join(", ")),
    }
}
