//! Parses and validates the settings of frequent-pattern models.

use super::error::Result;
use super::model::TrainingInput;
use serde::Deserialize;
use strongroom_protocol::patterns::{DecimalFraction, PatternKind, PatternMiningConfig};
use strongroom_protocol::plan::Query;

pub const KINDS: &[&str] = &["apriori", "sequences"];

const DEFAULT_MIN_CONFIDENCE: f64 = 0.8;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RawPatternSettings {
    min_support: f64,
    min_confidence: Option<f64>,
    max_length: Option<u16>,
}

pub fn parse_config(training: &TrainingInput) -> Result<PatternMiningConfig> {
    let RawPatternSettings { min_support, min_confidence, max_length } =
        training.declaration.parse_settings()?;
    let pattern_kind = match (&training.declaration.kind[..], min_confidence) {
        ("sequences", None) => PatternKind::Sequences,
        ("sequences", _) => {
            return Err("`sequences` has no rules, and so no `min_confidence`".into());
        }
        (_, min_confidence) => PatternKind::Baskets {
            min_confidence: to_fraction(min_confidence.unwrap_or(DEFAULT_MIN_CONFIDENCE)),
        },
    };
    let config = PatternMiningConfig {
        kind: pattern_kind,
        min_support: to_fraction(min_support),
        max_length,
    };
    let fields = find_column_indices(training, pattern_kind)?
        .into_iter()
        .map(|index| training.fields[index].clone());
    config.validate(&Vec::from_iter(fields)).map_err(|error| error.to_string())?;
    Ok(config)
}

/// Projects `query` to the columns that pattern mining reads, in the card's sort order.
pub fn project_training_columns(
    training: &TrainingInput,
    config: &PatternMiningConfig,
    query: &Query,
) -> Result<Query> {
    let indices = find_column_indices(training, config.kind)?;
    Ok(Query {
        root: query.root.clone(),
        columns: indices.iter().map(|&index| query.columns[index]).collect(),
        fields: indices.iter().map(|&index| query.fields[index].clone()).collect(),
    })
}

fn find_column_indices(training: &TrainingInput, pattern_kind: PatternKind) -> Result<Vec<usize>> {
    let features = training.list_features([])?;
    let index = |name: &&str| {
        let matched =
            training.find_column_index(name, name).ok().filter(|index| features.contains(index));
        matched.map(usize::from).ok_or_else(|| {
            let names = pattern_kind.get_column_names().join("`, `");
            format!("`train` gives no column `{name}`; name the columns `{names}` with AS").into()
        })
    };
    pattern_kind.get_column_names().iter().map(index).collect()
}

/// Converts `value` through its shortest decimal representation, which is what the contract wrote.
/// A negative or non-finite value yields a fraction above 1, which validation rejects.
fn to_fraction(value: f64) -> DecimalFraction {
    let text = value.to_string();
    let (integer_digits, fraction_digits) = text.split_once('.').unwrap_or((&text, ""));
    let digits = format!(
        "{integer_digits}{fraction_digits:0<width$.width$}",
        width = DecimalFraction::DECIMAL_PLACES
    );
    DecimalFraction(digits.parse().unwrap_or(u64::MAX))
}
