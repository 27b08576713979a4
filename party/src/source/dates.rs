//! Parses dates and timestamps that are not in SQL literal syntax.

use jiff::fmt::strtime;
use strongroom_protocol::calendar::{CivilDate, DAY_MICROS};
use strongroom_protocol::text::{self, ExcessDigitsPolicy, ValueParseError};
use strongroom_protocol::types::Type;

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
const WEEKDAYS: [&str; 7] =
    ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

const HOUR_MICROS: i128 = 3_600_000_000;

/// The order of the day and the month in a date such as `01/02/2004`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DateFieldOrder {
    DayFirst,
    MonthFirst,
}

/// Whether the `strftime` pattern `format` contains `%y` or `%D`, with any flags and width.
pub(super) fn has_short_year(format: &str) -> bool {
    let directive = |rest: &str| rest.chars().find(char::is_ascii_alphabetic);
    format
        .replace("%%", "")
        .split('%')
        .skip(1)
        .filter_map(directive)
        .any(|letter| "yD".contains(letter))
}

/// Parses `cell` with the `strftime` pattern `format`. Two-digit years map to `century..century +
/// 100`. The error is `Range` only if `cell` has the layout of `format` and no such time exists.
pub(super) fn parse_with_format(
    cell: &[u8],
    ty: Type,
    format: &str,
    century: Option<i16>,
) -> Result<i128, ValueParseError> {
    parse_fields(cell, ty, format, century).map_err(|error| {
        let is_valid = |cell: &[u8], format: &str| {
            parse_fields(cell, Type::Timestamp, format, century).is_ok()
        };
        // A run of ones is in range for every numeric field.
        let layout: Vec<u8> =
            cell.iter().map(|&byte| if byte.is_ascii_digit() { b'1' } else { byte }).collect();
        match error {
            ValueParseError::Inexact => error,
            // The value exists, and `format` is probably wrong for the whole column.
            _ if swap_day_and_month(format).is_some_and(|swapped| is_valid(cell, &swapped)) => {
                ValueParseError::Syntax
            }
            _ if is_valid(&layout, format) => ValueParseError::Range,
            _ => error,
        }
    })
}

/// Returns `None` if `format` starts with the year, which is always followed by the month.
fn swap_day_and_month(format: &str) -> Option<String> {
    let format = format.replace("%D", "%m/%d/%y").replace("%-", "%").replace("%e", "%d");
    let parts: Vec<String> = format.split("%d").map(|part| part.replace("%m", "%d")).collect();
    (!format.starts_with("%Y") && !format.starts_with("%y")).then(|| parts.join("%m"))
}

/// Returns `cell` without the digits of its fraction of a second beyond the sixth.
pub(super) fn truncate_to_microseconds(cell: &[u8]) -> Vec<u8> {
    let start = memchr::memrchr(b'.', cell).map_or(cell.len(), |index| index + 1);
    let digit_count = cell[start..].iter().take_while(|byte| byte.is_ascii_digit()).count();
    [&cell[..start + digit_count.min(6)], &cell[start + digit_count..]].concat()
}

fn parse_fields(
    cell: &[u8],
    ty: Type,
    format: &str,
    century: Option<i16>,
) -> Result<i128, ValueParseError> {
    let parsed = strtime::parse(format, cell).map_err(|_| ValueParseError::Syntax)?;
    let (Some(year), Some(month), Some(day)) = (parsed.year(), parsed.month(), parsed.day()) else {
        return Err(ValueParseError::Syntax);
    };
    let year = match century.map(i32::from) {
        Some(first) => first + (i32::from(year) - first).rem_euclid(100),
        // `%Y` also accepts two digits, which are unlikely to mean the first century.
        None if year < 100 => return Err(ValueParseError::Syntax),
        None => year.into(),
    };
    let time = parsed.hour().map_or(Ok(jiff::civil::Time::midnight()), |_| parsed.to_time());
    let time = time.map_err(|_| ValueParseError::Syntax)?;
    let nanos = time.duration_since(jiff::civil::Time::midnight()).as_nanos();
    if nanos % 1000 != 0 {
        return Err(ValueParseError::Inexact);
    }
    let micros = nanos / 1000;
    let offset = i128::from(parsed.offset().map_or(0, |offset| offset.seconds())) * 1_000_000;
    to_storage_value(ty, CivilDate { year, month: month.into(), day: day.into() }, micros, offset)
}

/// Parses `cell` if its layout is unambiguous, given the column's `order`.
pub(super) fn parse_unambiguous(
    cell: &[u8],
    ty: Type,
    order: Option<DateFieldOrder>,
    scratch: &mut String,
) -> Result<i128, ValueParseError> {
    let text = str::from_utf8(cell).map_err(|_| ValueParseError::Syntax)?.trim();
    let Some((date, rest)) = parse_date_prefix(text, order) else {
        let is_nonexistent = |order| {
            parse_date_prefix(text, Some(order)).is_some_and(|(date, _)| date.to_days().is_none())
        };
        let is_nonexistent =
            is_nonexistent(DateFieldOrder::DayFirst) && is_nonexistent(DateFieldOrder::MonthFirst);
        return Err(if is_nonexistent { ValueParseError::Range } else { ValueParseError::Syntax });
    };
    if rest.is_empty() {
        return to_storage_value(ty, date, 0, 0);
    }
    let time = rest.strip_prefix([' ', 'T', ',']).ok_or(ValueParseError::Syntax)?.trim_start();
    let (clock, zone) = time.split_at(time.find(['+', '-', 'Z', 'U', 'G']).unwrap_or(time.len()));
    let offset = parse_utc_offset(zone).ok_or(ValueParseError::Syntax)?;
    to_storage_value(ty, date, parse_time_of_day(clock.trim_end(), scratch)?, offset)
}

/// Returns the field order if `cell` is a valid date in exactly one, as `25/03/1997` is.
pub(super) fn infer_order(cell: &[u8]) -> Option<DateFieldOrder> {
    let text = str::from_utf8(cell).ok()?.trim();
    let exists =
        |order| parse_date_prefix(text, Some(order)).and_then(|(date, _)| date.to_days()).is_some();
    match [DateFieldOrder::DayFirst, DateFieldOrder::MonthFirst].map(exists) {
        [true, false] => Some(DateFieldOrder::DayFirst),
        [false, true] => Some(DateFieldOrder::MonthFirst),
        _ => None,
    }
}

/// Converts a timestamp to UTC by subtracting `offset` microseconds. A date ignores `offset`.
fn to_storage_value(
    ty: Type,
    date: CivilDate,
    micros: i128,
    offset: i128,
) -> Result<i128, ValueParseError> {
    let days = i128::from(date.to_days().ok_or(ValueParseError::Range)?);
    if ty == Type::Date {
        return if micros == 0 { Ok(days) } else { Err(ValueParseError::Inexact) };
    }
    let micros = days * i128::from(DAY_MICROS) + micros - offset;
    let (first, last) = ty.range();
    if (first..=last).contains(&micros) { Ok(micros) } else { Err(ValueParseError::Range) }
}

/// Returns the next run of digits or letters, and the remaining text without any ordinal suffix.
fn split_token(text: &str) -> (&str, &str) {
    let text = text.trim_start_matches([' ', ',', '-', '/', '.']);
    let digits = text.starts_with(|c: char| c.is_ascii_digit());
    let ends_token = |c: char| if digits { !c.is_ascii_digit() } else { !c.is_ascii_alphabetic() };
    let (token, rest) = text.split_at(text.find(ends_token).unwrap_or(text.len()));
    let ordinal = ["st", "nd", "rd", "th"].iter().find_map(|suffix| rest.strip_prefix(suffix));
    (token, ordinal.unwrap_or(rest))
}

/// Returns the one-based index of the name that starts with `token`, which must have at least three
/// letters.
fn find_name_ordinal(token: &str, names: &[&str]) -> Option<i32> {
    if token.len() < 3 || !token.starts_with(|c: char| c.is_ascii_alphabetic()) {
        return None;
    }
    let has_prefix =
        |name: &&str| name.get(..token.len()).is_some_and(|s| s.eq_ignore_ascii_case(token));
    names.iter().position(has_prefix).map(|index| index as i32 + 1)
}

/// Parses a date at the start of `text`, and returns it with the remaining text.
fn parse_date_prefix(text: &str, order: Option<DateFieldOrder>) -> Option<(CivilDate, &str)> {
    if !text.starts_with(|c: char| c.is_ascii_alphanumeric()) {
        return None;
    }
    let (first, rest) = match split_token(text) {
        (weekday, rest) if find_name_ordinal(weekday, &WEEKDAYS).is_some() => split_token(rest),
        first => first,
    };
    if first.len() == 8
        && ["19", "20", "99", "00000000"].iter().any(|start| first.starts_with(start))
    {
        let packed: i32 = first.parse().ok()?;
        let date =
            CivilDate { year: packed / 10_000, month: packed / 100 % 100, day: packed % 100 };
        return Some((date, rest));
    }
    let (second, rest) = split_token(rest);
    let (third, rest) = split_token(rest);
    let (year, month, day) = match order {
        _ if first.len() == 4 && first.parse::<i32>().is_ok() => (first, second, third),
        _ if find_name_ordinal(first, &MONTHS).is_some() => (third, first, second),
        _ if find_name_ordinal(second, &MONTHS).is_some() => (third, second, first),
        Some(DateFieldOrder::DayFirst) => (third, second, first),
        Some(DateFieldOrder::MonthFirst) => (third, first, second),
        None => return None,
    };
    let parse_short = |token: &str| token.parse().ok().filter(|_| token.len() <= 2);
    let year = year.parse().ok().filter(|_| year.len() == 4)?;
    let day = parse_short(day)?;
    let month = parse_short(month).or_else(|| find_name_ordinal(month, &MONTHS))?;
    Some((CivilDate { year, month, day }, rest))
}

/// Parses a 12-hour or 24-hour time into microseconds since midnight.
fn parse_time_of_day(clock: &str, scratch: &mut String) -> Result<i128, ValueParseError> {
    let (clock, meridiem) = clock.split_at(clock.find(char::is_alphabetic).unwrap_or(clock.len()));
    scratch.clear();
    scratch.extend(["1970-01-01 ", clock.trim_end()]);
    let micros = text::parse(scratch.as_bytes(), Type::Timestamp, ExcessDigitsPolicy::Reject)?;
    let noon = 12 * HOUR_MICROS;
    let is_meridiem = |name| meridiem.eq_ignore_ascii_case(name);
    match micros / HOUR_MICROS {
        _ if clock.is_empty() => Err(ValueParseError::Syntax),
        _ if meridiem.is_empty() => Ok(micros),
        1..=12 if is_meridiem("am") => Ok(micros % noon),
        1..=12 if is_meridiem("pm") => Ok(micros % noon + noon),
        _ => Err(ValueParseError::Syntax),
    }
}

/// Parses `zone` into microseconds ahead of UTC.
fn parse_utc_offset(zone: &str) -> Option<i128> {
    let zone = ["Z", "UTC", "GMT"].iter().find_map(|name| zone.strip_prefix(name)).unwrap_or(zone);
    let (sign, hours, minutes) = match *zone.as_bytes() {
        [] => return Some(0),
        [sign, a, b] => (sign, [a, b], *b"00"),
        [sign, a, b, c, d] | [sign, a, b, b':', c, d] => (sign, [a, b], [c, d]),
        _ => return None,
    };
    let parse_below = |limit: u8, digits: [u8; 2]| {
        let number = str::from_utf8(&digits).ok()?.parse::<u8>().ok()?;
        (number < limit).then_some(i128::from(number))
    };
    let micros = (parse_below(24, hours)? * 60 + parse_below(60, minutes)?) * 60_000_000;
    match sign {
        b'+' => Some(micros),
        b'-' => Some(-micros),
        _ => None,
    }
}
