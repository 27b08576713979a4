//! Recognises text that is a value and not a column name.

use super::dates::{self, DateFieldOrder};
use super::find_currency_symbol;
use strongroom_protocol::types::Type;

/// A name has no longer run of digits than a year's.
const MAX_NAME_DIGIT_RUN: usize = 4;

/// The length from which hexadecimal text is a hash or a UUID, and not a word such as `face1`.
const MIN_HEX_ID_CHARS: usize = 8;

/// Whether `text` is a number, date, amount, phone number, email address, URL or long id.
pub(crate) fn is_data_value(text: &str) -> bool {
    let text = text.trim();
    let is_email =
        text.split_once('@').is_some_and(|(user, host)| !user.is_empty() && host.contains('.'));
    if is_email || text.contains("://") {
        return true;
    }
    if !text.contains(|c: char| c.is_ascii_digit()) {
        return false;
    }
    let is_time = || {
        let order = Some(DateFieldOrder::DayFirst);
        dates::parse_unambiguous(text.as_bytes(), Type::Timestamp, order, &mut String::new())
            .is_ok()
    };
    // Three capitals and a number, as in `ICD10`, are more often a name than an amount.
    let is_amount = || {
        find_currency_symbol(text.as_bytes()).is_some_and(|symbol| {
            text.contains(['.', ',']) || !symbol.chars().all(char::is_alphabetic)
        })
    };
    !text.contains(char::is_alphabetic)
        || text.split(|c: char| !c.is_ascii_digit()).any(|run| run.len() > MAX_NAME_DIGIT_RUN)
        || (text.len() >= MIN_HEX_ID_CHARS
            && text.chars().all(|c| c.is_ascii_hexdigit() || "-:{}".contains(c)))
        || is_time()
        || is_amount()
}

/// Whether `text` is a year, which names a column in many reports.
pub(crate) fn is_year(text: &str) -> bool {
    text.trim().parse().is_ok_and(|year: u16| (1900..=2100).contains(&year))
}

/// Whether `text` is a common spelling of a missing value.
pub(crate) fn is_null_placeholder(text: &str) -> bool {
    let placeholders =
        ["na", "n/a", "#n/a", "null", "(null)", "none", "nan", "unknown", "\\n", "?", "-"];
    placeholders.iter().any(|word| word.eq_ignore_ascii_case(text))
}

/// Returns the runs of letters and digits in `text`, in lower case, without those that are numbers.
pub(super) fn split_words(text: &str) -> Vec<String> {
    let words = text.split(|c: char| !c.is_alphanumeric());
    words.filter(|word| word.contains(char::is_alphabetic)).map(str::to_lowercase).collect()
}

/// Whether the space-separated `list` contains `word`.
pub(super) fn is_listed(list: &str, word: &str) -> bool {
    list.split(' ').any(|listed| listed == word)
}
