//! Finds and removes the currency symbol before or after an amount.

use super::numbers::{self, DecimalSeparator};
use std::borrow::Cow;

/// Symbols that have no Unicode currency sign, and are not three-letter codes.
const ALPHABETIC_SYMBOLS: [&str; 14] =
    ["kr", "Kr", "Kč", "zł", "Ft", "lei", "лв", "руб", "Fr", "R", "Rs", "Rp", "円", "元"];

fn is_currency_sign(c: char) -> bool {
    matches!(c, '$' | '¢'..='¥' | '֏' | '৳' | '฿' | '៛' | '\u{20a0}'..='\u{20cf}' | '﷼' | '＄' | '￡' | '￥' | '￦')
}

fn is_symbol_char(c: char) -> bool {
    c.is_alphabetic() || is_currency_sign(c)
}

/// Whether removing `symbol` from an amount can change neither its digits nor its sign.
pub(super) fn is_valid_symbol(symbol: &str) -> bool {
    symbol.starts_with(is_symbol_char) && symbol.chars().all(|c| is_symbol_char(c) || c == '.')
}

/// Returns `text` without `symbol`, if that precedes or follows all the digits.
pub(super) fn strip_symbol<'a>(text: &'a str, symbol: &str) -> Option<Cow<'a, str>> {
    let has_digit = |part: &str| part.bytes().any(|byte| byte.is_ascii_digit());
    let (before, after) = text.split_once(symbol)?;
    match (before.trim(), after.trim()) {
        (before, after) if has_digit(before) == has_digit(after) => None,
        ("", number) | (number, "") => Some(number.into()),
        (before, after) => Some([before, after].concat().into()),
    }
}

/// Splits `cell` into its one run of letters and currency signs, and the remaining text.
pub(super) fn split_affix(cell: &[u8]) -> Option<(&str, Cow<'_, str>)> {
    let text = str::from_utf8(cell).ok()?;
    let rest = &text[text.find(is_symbol_char)?..];
    let (affix, after) = rest.split_at(rest.find(|c| !is_symbol_char(c)).unwrap_or(rest.len()));
    // The point of an abbreviation, as in `Rs.500`, is not a decimal separator.
    let has_point = affix.ends_with(char::is_alphabetic) && after.starts_with('.');
    let affix = &rest[..affix.len() + usize::from(has_point)];
    Some((affix, strip_symbol(text, affix)?))
}

/// Returns the currency symbol of `cell`, if it is a number with one.
pub(crate) fn find_currency_symbol(cell: &[u8]) -> Option<&str> {
    let (symbol, number) = split_affix(cell)?;
    let is_currency = symbol.contains(is_currency_sign)
        || (symbol.len() == 3 && symbol.bytes().all(|byte| byte.is_ascii_uppercase()))
        || ALPHABETIC_SYMBOLS.contains(&symbol.trim_end_matches('.'));
    let is_number =
        |separator| numbers::is_number(number.as_bytes(), separator, &mut String::new());
    (is_currency && (is_number(DecimalSeparator::Point) || is_number(DecimalSeparator::Comma)))
        .then_some(symbol)
}

/// Returns `cell` without any symbol or unit around its digits.
pub(super) fn strip_affix(cell: &[u8]) -> Cow<'_, [u8]> {
    split_affix(cell).map_or(cell.into(), |(_, number)| number.into_owned().into_bytes().into())
}
