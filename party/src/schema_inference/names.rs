//! Names for columns that SQL can use without quotes.

use crate::source::{ColumnDescription, NameIndex, Settings, is_data_value, is_year};
use std::collections::HashSet;
use strongroom_planner::normalization::normalise;
use strongroom_protocol::plan::NormalizationStep;

/// The maximum length of a generated name. At four bytes per character, it is within the limit on
/// identifiers.
const MAX_CHARS: usize = 30;

/// Keywords that are not valid as unquoted column names in every context.
const RESERVED_WORDS: &str = "all and any array as asc between both by case cast check collate column \
    constraint create cross current_catalog current_date current_role current_time \
    current_timestamp current_user default desc distinct do else end except exists false fetch for \
    foreign from full grant group having in inner intersect interval into is join lateral leading \
    left like limit localtime localtimestamp natural not null offset on only or order outer \
    primary references returning right select session_user some table then to top trailing true \
    union unique user using values when where window with";

pub(super) fn to_sql_identifier(name: &str) -> String {
    let normalized = normalise(
        &[NormalizationStep::Unicode, NormalizationStep::Accents, NormalizationStep::Case],
        name,
    )
    .unwrap_or_default();
    let words = normalized
        .split(|c: char| !c.is_alphabetic() && !c.is_ascii_digit())
        .filter(|word| !word.is_empty());
    let name: String = words.collect::<Vec<_>>().join("_").chars().take(MAX_CHARS).collect();
    match name.chars().next() {
        None | Some('0'..='9') => format!("column_{name}"),
        _ if RESERVED_WORDS.split(' ').any(|word| word == name) => name + "_",
        _ => name,
    }
}

/// Returns a unique contract column name for each of `columns`, or `None` for a blank name. A name
/// that looks like data is replaced by the column's position, because every party reads the
/// contract.
pub(super) fn choose_names(
    columns: &[ColumnDescription],
    name_index: &NameIndex,
    settings: &Settings,
) -> Vec<Option<String>> {
    let configured: Vec<&str> = settings.list_configured_columns().collect();
    let source_names: Vec<&str> =
        configured.iter().map(|name| settings.get_source_name(name)).collect();
    let configured_indices = name_index.resolve_names(&source_names);
    let mut used_names: HashSet<String> =
        configured.iter().map(|name| name.to_lowercase()).collect();
    let choose_name = |(index, column): (usize, &ColumnDescription)| {
        if let Some(entry) = configured_indices.iter().position(|&entry| entry == Some(index)) {
            return Some(configured[entry].to_string());
        }
        let name = match column.name.trim() {
            "" => return None,
            name if is_data_as_name(name) => format!("column_{}", index + 1),
            name => to_sql_identifier(name),
        };
        let numbered = (2..).map(|number| format!("{name}_{number}"));
        [name.clone()].into_iter().chain(numbered).find(|name| used_names.insert(name.clone()))
    };
    columns.iter().enumerate().map(choose_name).collect()
}

pub(super) fn is_data_as_name(name: &str) -> bool {
    is_data_value(name) && !is_year(name)
}
