//! Parses locale-specific numbers: group separators, a decimal comma, and trailing or parenthesised
//! negatives.

/// The decimal separator of a column.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DecimalSeparator {
    Point,
    Comma,
    /// A point by default. There is no evidence that a comma is a group separator.
    AssumedPoint,
    /// Either a point or a comma, so `1.234` is ambiguous.
    Unknown,
}

/// The group separators, in addition to whichever of point and comma is not the decimal separator.
const GROUP_SEPARATORS: [char; 6] = [' ', '\u{a0}', '\u{202f}', '\u{2009}', '\'', '’'];

/// From 10^11 on, a spreadsheet saves only the first digits of a number.
const MIN_TRUNCATED_EXPONENT: usize = 11;

/// Writes `cell` to `out` in SQL literal syntax. Returns `None` if it is invalid or ambiguous under
/// `separator`.
pub(super) fn standardise(
    cell: &[u8],
    separator: DecimalSeparator,
    out: &mut String,
) -> Option<()> {
    let text = str::from_utf8(cell).ok()?.trim();
    let (point, other) = match separator {
        DecimalSeparator::Comma => (',', '.'),
        DecimalSeparator::Point => ('.', ','),
        _ if !text.contains(['.', ','])
            || infer_separator(cell, out) == Some(DecimalSeparator::Point) =>
        {
            ('.', ',')
        }
        _ => return None,
    };
    let negative = (text.strip_prefix(['-', '−']).or(text.strip_suffix('-')))
        .or(text.strip_prefix('(').and_then(|text| text.strip_suffix(')')));
    let text = negative.or(text.strip_prefix('+')).unwrap_or(text);
    if !text.starts_with(|c: char| c.is_ascii_digit() || c == point) {
        return None;
    }
    let (integer, fraction) = text.split_at(text.find([point, 'e', 'E']).unwrap_or(text.len()));
    if let Some(group_separator) = integer.chars().find(|c| !c.is_ascii_digit()) {
        let is_known_separator =
            group_separator == other || GROUP_SEPARATORS.contains(&group_separator);
        if !is_known_separator || !is_grouped(integer, group_separator) {
            return None;
        }
    }
    if fraction.contains(other) {
        return None;
    }
    out.clear();
    out.extend(negative.map(|_| '-'));
    out.extend(integer.chars().filter(char::is_ascii_digit));
    out.extend(fraction.chars().map(|c| if c == point { '.' } else { c }));
    Some(())
}

/// Whether `integer` has groups of three digits, or Indian grouping (pairs before the last three).
fn is_grouped(integer: &str, group_separator: char) -> bool {
    let mut groups = integer.split(group_separator);
    let (Some(first), Some(last)) = (groups.next(), groups.next_back()) else { return false };
    let in_groups_of =
        |size| (1..=size).contains(&first.len()) && groups.clone().all(|group| group.len() == size);
    integer.chars().all(|c| c.is_ascii_digit() || c == group_separator)
        && !first.starts_with('0')
        && last.len() == 3
        && (in_groups_of(3) || (group_separator == ',' && in_groups_of(2)))
}

/// Returns the decimal separator if `cell` is a number under exactly one. `12,5` and `1,234.5` are;
/// `1,234` is not.
pub(super) fn infer_separator(cell: &[u8], scratch: &mut String) -> Option<DecimalSeparator> {
    memchr::memchr2(b'.', b',', cell)?;
    match [DecimalSeparator::Point, DecimalSeparator::Comma]
        .map(|separator| is_number(cell, separator, scratch))
    {
        [true, false] => Some(DecimalSeparator::Point),
        [false, true] => Some(DecimalSeparator::Comma),
        _ => None,
    }
}

pub(super) fn is_number(cell: &[u8], separator: DecimalSeparator, scratch: &mut String) -> bool {
    standardise(cell, separator, scratch).is_some() && scratch.parse::<f64>().is_ok()
}

/// Whether `cell` looks like `1.23457E+11`, a spreadsheet's truncation of a long number.
#[inline]
pub(super) fn is_truncated_by_spreadsheet(cell: &[u8]) -> bool {
    let [b'1'..=b'9', fraction @ .., b'E' | b'e', b'+', tens @ b'0'..=b'9', ones @ b'0'..=b'9'] =
        cell
    else {
        return false;
    };
    let digits = match fraction {
        [] => fraction,
        [b'.' | b',', digits @ ..] => digits,
        _ => return false,
    };
    let exponent = usize::from((tens - b'0') * 10 + (ones - b'0'));
    exponent >= MIN_TRUNCATED_EXPONENT
        && digits.len() < exponent
        && digits.iter().all(u8::is_ascii_digit)
}

/// Parses a cell that consists of 1 to 19 ASCII digits.
#[inline]
pub(super) fn parse_plain_digits(cell: &[u8]) -> Option<u64> {
    if !(1..=19).contains(&cell.len()) {
        return None;
    }
    cell.iter().try_fold(0, |value, byte| {
        byte.is_ascii_digit().then(|| value * 10 + u64::from(byte - b'0'))
    })
}
