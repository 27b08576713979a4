//! Decides whether a record is a header when no contract supplies the names to look for.

use crate::source::value_shape::{
    is_data_value, is_listed, is_null_placeholder, is_year, split_words,
};

/// Words that end a column's name, as in `Customer ID`, and seldom end a value.
const NAME_SUFFIXES: &str = "id code number email phone address date timestamp type category status \
    description";

/// Words that are seldom a value when they are alone.
const NAME_WORDS: &str = "time amount quantity value comment notes title label city country region \
    postcode zip gender sex age segment item product sku url uuid hash";

#[derive(Clone, Copy, PartialEq)]
enum LetterCase {
    Lower,
    Upper,
    Mixed,
}

fn get_letter_case(text: &str) -> Option<LetterCase> {
    match (text.contains(char::is_lowercase), text.contains(char::is_uppercase)) {
        (true, false) => Some(LetterCase::Lower),
        (false, true) => Some(LetterCase::Upper),
        (true, true) => Some(LetterCase::Mixed),
        (false, false) => None,
    }
}

fn is_common_name(text: &str) -> bool {
    match &split_words(text)[..] {
        [word] if is_listed(NAME_WORDS, word) => true,
        [.., word] => word.ends_with("name") || is_listed(NAME_SUFFIXES, word),
        [] => false,
    }
}

/// A field of the possible header, with the values below it.
struct ColumnSample<'a> {
    index: usize,
    name: &'a str,
    values: Vec<&'a str>,
}

impl ColumnSample<'_> {
    fn holds_for_most(&self, predicate: impl Fn(&str) -> bool) -> bool {
        2 * self.values.iter().filter(|value| predicate(value)).count() > self.values.len()
    }

    /// Whether `name` is a value, or resembles those below it as `C001` does `C002`.
    fn has_data_as_name(&self) -> bool {
        let remove_digits = |text: &str| text.replace(|c: char| c.is_ascii_digit(), "");
        if is_year(self.name) {
            return self.holds_for_most(is_year);
        }
        let letters = remove_digits(self.name);
        is_data_value(self.name)
            || self.values.contains(&self.name)
            || (letters != self.name
                && self.holds_for_most(|value| remove_digits(value) == letters))
    }

    fn has_common_name(&self) -> bool {
        is_common_name(self.name) && !self.holds_for_most(is_common_name)
    }

    /// Whether `name` is a word above numbers, dates or ids.
    fn has_type_contrast(&self) -> bool {
        let get_digit_mask = |text: &str| Vec::from_iter(text.chars().map(|c| c.is_ascii_digit()));
        // Short ids such as `C001` and `D002` have their digits at the same offsets.
        let has_codes = || {
            let [first, _, ..] = self.values[..] else { return false };
            let mask = get_digit_mask(first);
            mask.contains(&true)
                && !get_digit_mask(self.name).contains(&true)
                && self.values.iter().all(|value| get_digit_mask(value) == mask)
        };
        !is_year(self.name)
            && !is_null_placeholder(self.name)
            && (self.holds_for_most(is_data_value) || has_codes())
    }
}

/// Whether `candidate` is evidently a header, given the records before and after it. A record of
/// words above other words, such as `Ann,Leeds` above `Bo,York`, is not.
pub(super) fn is_evident_header(
    preceding: &[Vec<String>],
    candidate: &[String],
    following: &[Vec<String>],
) -> bool {
    let named_indices = (0..candidate.len()).filter(|&index| !candidate[index].trim().is_empty());
    let columns: Vec<ColumnSample> = named_indices
        .map(|index| {
            // Concatenated files repeat their header.
            let rows = following.iter().filter(|row| candidate.len() == 1 || *row != candidate);
            let values = rows.filter_map(|row| Some(row.get(index)?.trim()));
            let values = values.filter(|value| !value.is_empty() && !is_null_placeholder(value));
            ColumnSample { index, name: candidate[index].trim(), values: values.collect() }
        })
        .collect();
    if columns.iter().any(ColumnSample::has_data_as_name) {
        return false;
    }
    if columns.iter().any(ColumnSample::has_common_name) {
        return true;
    }
    let typed_columns: Vec<_> =
        columns.iter().filter(|column| column.has_type_contrast()).collect();
    if !typed_columns.is_empty() {
        // If an earlier record has the same types, `candidate` is a row with words for numbers.
        let is_data_row = |row: &Vec<String>| {
            row.len() == candidate.len()
                && typed_columns.iter().all(|column| is_data_value(&row[column.index]))
        };
        return !preceding.iter().any(is_data_row);
    }
    let case = columns.first().and_then(|column| get_letter_case(column.name));
    let has_case_contrast = |column: &ColumnSample| match column.values.len() {
        0 | 1 if case != Some(LetterCase::Lower) => false,
        0 => following.is_empty(),
        _ => column.values.iter().all(|value| get_letter_case(value) != case),
    };
    case.is_some()
        && columns.iter().all(|column| get_letter_case(column.name) == case)
        && columns.iter().any(has_case_contrast)
}
