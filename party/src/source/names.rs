//! Matches the names of a contract's columns with those of a source.

use std::collections::HashMap;

/// Starts a reference to a column by its position. A contract's names have no control characters,
/// so only a sources file can select a column this way.
const POSITION_PREFIX: &str = "\t#";

/// The forms in which names are compared, strictest first.
const NAME_FORMS: [fn(&str) -> String; 3] = [str::to_string, normalise_name, canonicalise_name];

/// Normalises the case, quotes, surrounding whitespace and word separators of `name`.
fn normalise_name(name: &str) -> String {
    name.trim().trim_matches('"').to_lowercase().replace([' ', '-'], "_")
}

/// Returns the form that is equal for all names that can match the same column.
pub(crate) fn canonicalise_name(name: &str) -> String {
    normalise_name(name).replace(['_', '.'], "")
}

/// Returns the name that selects the column at the zero-based `index`.
pub(crate) fn format_position(index: usize) -> String {
    format!("{POSITION_PREFIX}{}", index + 1)
}

/// The inverse of [`format_position`].
pub(super) fn parse_position(name: &str) -> Option<usize> {
    name.strip_prefix(POSITION_PREFIX)?.parse::<usize>().ok()?.checked_sub(1)
}

/// A source's column names, indexed by each of `NAME_FORMS`.
pub(crate) struct NameIndex {
    indices_by_form: [HashMap<String, Vec<usize>>; 3],
    column_count: usize,
}

impl NameIndex {
    pub fn new(source_names: &[impl AsRef<str>]) -> NameIndex {
        let indices_by_form = NAME_FORMS.map(|form| {
            let mut indices = HashMap::<_, Vec<_>>::new();
            for (index, name) in source_names.iter().enumerate() {
                indices.entry(form(name.as_ref())).or_default().push(index);
            }
            indices
        });
        NameIndex { indices_by_form, column_count: source_names.len() }
    }

    /// Returns the indices that match `name` in the strictest form that has any match.
    pub fn find_matches(&self, name: &str) -> &[usize] {
        let mut forms = NAME_FORMS.iter().zip(&self.indices_by_form);
        forms.find_map(|(form, indices)| indices.get(&form(name))).map_or(&[], Vec::as_slice)
    }

    /// For a `name` such as `account_2` that no column has, returns the indices of all the columns
    /// called `account`, and that of the second. There is no `_1`, since DuckDB and pandas use it
    /// for the second.
    fn find_occurrence(&self, name: &str) -> Option<(&[usize], usize)> {
        let (base, suffix) =
            name.rsplit_once('_').filter(|_| self.find_matches(name).is_empty())?;
        let occurrence = suffix.parse::<usize>().ok().filter(|&occurrence| occurrence >= 2)?;
        let matches = self.find_matches(base);
        Some((matches, *matches.get(occurrence - 1)?))
    }

    pub fn contains(&self, name: &str) -> bool {
        match parse_position(name) {
            Some(index) => index < self.column_count,
            None => !self.find_matches(name).is_empty() || self.find_occurrence(name).is_some(),
        }
    }

    /// Returns the index of each of `names`, or `None` if it is missing or ambiguous. A repeated
    /// name means its first column only if `names` also selects a later one by suffix.
    pub fn resolve_names(&self, names: &[&str]) -> Vec<Option<usize>> {
        let occurrences: Vec<_> =
            names.iter().filter_map(|name| self.find_occurrence(name)).collect();
        let resolve = |name: &&str| match (parse_position(name), self.find_matches(name)) {
            (Some(index), _) => (index < self.column_count).then_some(index),
            (None, []) => self.find_occurrence(name).map(|(_, index)| index),
            (None, [only]) => Some(*only),
            (None, matches) => {
                occurrences.iter().any(|(all, _)| *all == matches).then_some(matches[0])
            }
        };
        names.iter().map(resolve).collect()
    }
}

/// Returns the index of each of `names` in `source_names`. `container`, such as "the header", is
/// used in error messages.
pub fn find_columns(
    container: &str,
    source_names: &[String],
    names: &[&str],
) -> Result<Vec<usize>, String> {
    let name_index = NameIndex::new(source_names);
    let absent = names.iter().filter(|name| !name_index.contains(name));
    let absent: Vec<&str> = absent.map(|name| name.trim_start()).collect();
    if !absent.is_empty() {
        let listed: Vec<String> =
            source_names.iter().take(30).map(|name| name.chars().take(40).collect()).collect();
        return Err(format!(
            "{container} has no column `{}`; it has {listed:?}. Map other names under `columns` in the sources file",
            absent.join("` or `"),
        ));
    }
    let mut indices = Vec::new();
    for (name, index) in names.iter().zip(name_index.resolve_names(names)) {
        indices.push(index.ok_or_else(|| {
            let positions = Vec::from_iter(
                name_index.find_matches(name).iter().take(30).map(|index| index + 1),
            );
            format!(
                "{container} has several columns called `{name}`, at positions {positions:?}; give \
                 one's position under `columns` in the sources file, or call the second `{name}_2`"
            )
        })?);
    }
    // Randomized response compares source names to find a column that is also read undisguised. It
    // cannot see that a position or a suffix selects the same column as another name.
    for (name, index) in names.iter().zip(&indices) {
        if name_index.find_matches(name).is_empty()
            && let Some((other, _)) = names
                .iter()
                .zip(&indices)
                .find(|&(other, other_index)| other_index == index && other != name)
        {
            return Err(format!(
                "`{}` and `{}` both select column {} of the source; select it once",
                name.trim_start(),
                other.trim_start(),
                index + 1
            ));
        }
    }
    Ok(indices)
}
