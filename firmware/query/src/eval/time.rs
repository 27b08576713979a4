//! Functions of dates and timestamps.

use super::{Operand, OperatorCall};
use strongroom_protocol::calendar::{CivilDate, DAY_MICROS, add_months, split_timestamp};
use strongroom_protocol::column::Column;
use strongroom_protocol::expr::{TimeFunction, TimePart};
use strongroom_protocol::message::DataError;
use strongroom_protocol::types::Type;

const SECOND: i64 = 1_000_000;
const MINUTE: i64 = 60 * SECOND;
const HOUR: i64 = 60 * MINUTE;

pub(super) fn apply(call: OperatorCall, function: TimeFunction, args: &[Operand]) -> Column {
    let time = &args[0];
    let is_timestamp = args[0].ty == Type::Timestamp;
    let get_integer = |index: usize, row| args[index].get_integer(row) as i32;
    let split = |row| {
        if is_timestamp {
            split_timestamp(time.get_integer(row) as i64)
        } else {
            (get_integer(0, row), 0)
        }
    };
    let join = |days: Option<i32>, micros: i64| match days {
        Some(days) if is_timestamp => {
            Ok(i128::from(days) * i128::from(DAY_MICROS) + i128::from(micros))
        }
        Some(days) => Ok(days.into()),
        None => Err(DataError::InvalidDate),
    };
    match function {
        TimeFunction::Add => {
            call.map_rows(&mut |row| Ok(time.get_integer(row) + args[1].get_integer(row)))
        }
        TimeFunction::Difference => {
            call.map_rows(&mut |row| Ok(time.get_integer(row) - args[1].get_integer(row)))
        }
        TimeFunction::MakeDate => call.map_rows(&mut |row| {
            join(
                CivilDate {
                    year: get_integer(0, row),
                    month: get_integer(1, row),
                    day: get_integer(2, row),
                }
                .to_days(),
                0,
            )
        }),
        TimeFunction::AddMonths => call.map_rows(&mut |row| {
            let (days, micros) = split(row);
            join(add_months(days, get_integer(1, row)), micros)
        }),
        TimeFunction::Extract(TimePart::Epoch) => call.map_rows(&mut |row| {
            Ok(if is_timestamp { time.get_integer(row) } else { time.get_integer(row) * 86_400 })
        }),
        TimeFunction::Extract(part) => {
            call.map_rows(&mut |row| Ok(extract(part, split(row)).into()))
        }
        TimeFunction::Truncate(part) => call.map_rows(&mut |row| {
            let (days, micros) = truncate(part, split(row));
            join(days, micros)
        }),
    }
}

/// Parses `text` with the `layout` of a `TextFunction::ToDate`, and returns days since 1970-01-01.
/// It reads the same fields as PostgreSQL, and likewise ignores the text after the last one. Unlike
/// PostgreSQL, it rejects a missing, signed or zero field, and a year of fewer than 4 digits.
pub(super) fn parse_date(mut text: &str, layout: &str) -> Result<i32, DataError> {
    /// Returns the number of spaces skipped.
    fn skip_spaces(text: &mut &str) -> isize {
        let length = text.len();
        *text = text.trim_ascii_start();
        (length - text.len()) as isize
    }
    let mut date = CivilDate { year: 1, month: 1, day: 1 };
    // Each space that was skipped, and that no separator of `layout` accounts for, stands for a `?`.
    let mut spare_space_count = skip_spaces(&mut text);
    for (index, code) in layout.bytes().enumerate() {
        let (field, width) = match code {
            b'Y' => (&mut date.year, 4),
            b'M' => (&mut date.month, 2),
            b'D' => (&mut date.day, 2),
            b'-' => {
                match text.strip_prefix(|c: char| c.is_ascii_punctuation() || c == ' ') {
                    Some(rest) => text = rest,
                    None => spare_space_count -= 1,
                }
                continue;
            }
            _ if spare_space_count > 0 => {
                spare_space_count -= 1;
                continue;
            }
            _ => {
                text = text.strip_prefix(|_: char| true).unwrap_or(text);
                continue;
            }
        };
        skip_spaces(&mut text);
        // A field takes every digit, unless another field follows immediately.
        let is_fixed_width = matches!(layout.as_bytes().get(index + 1), Some(b'Y' | b'M' | b'D'));
        let digit_count = text.bytes().take_while(u8::is_ascii_digit).count();
        let min_digit_count = if is_fixed_width || code == b'Y' { width } else { 1 };
        if digit_count < min_digit_count {
            return Err(DataError::InvalidText);
        }
        let (digits, rest) = text.split_at(if is_fixed_width { width } else { digit_count });
        *field = digits.parse().map_err(|_| DataError::InvalidDate)?;
        text = rest;
        spare_space_count = skip_spaces(&mut text);
    }
    date.to_days().ok_or(DataError::InvalidDate)
}

/// Days since the last Monday. 1970-01-01 was a Thursday.
fn get_weekday(days: i32) -> i32 {
    days.wrapping_add(3).rem_euclid(7)
}

fn get_day_of_year(days: i32) -> i32 {
    let new_year = CivilDate { month: 1, day: 1, ..CivilDate::from_days(days) };
    days.wrapping_sub(new_year.to_days().unwrap_or(days)).wrapping_add(1)
}

fn extract(part: TimePart, (days, micros): (i32, i64)) -> i32 {
    match part {
        TimePart::Year => CivilDate::from_days(days).year,
        TimePart::Quarter => (CivilDate::from_days(days).month + 2) / 3,
        TimePart::Month => CivilDate::from_days(days).month,
        TimePart::Day => CivilDate::from_days(days).day,
        // A week belongs to the year of its Thursday.
        TimePart::Week => {
            get_day_of_year(days.wrapping_add(3 - get_weekday(days))).wrapping_add(6) / 7
        }
        TimePart::DayOfWeek => (get_weekday(days) + 1) % 7,
        TimePart::IsoDayOfWeek => get_weekday(days) + 1,
        TimePart::DayOfYear => get_day_of_year(days),
        TimePart::Hour => (micros / HOUR) as i32,
        TimePart::Minute => (micros / MINUTE % 60) as i32,
        TimePart::Second | TimePart::Epoch => (micros % MINUTE) as i32,
    }
}

fn truncate(part: TimePart, (days, micros): (i32, i64)) -> (Option<i32>, i64) {
    let date = CivilDate::from_days(days);
    let start_of_month = |month| (CivilDate { month, day: 1, ..date }.to_days(), 0);
    let truncate_to = |unit| (Some(days), micros - micros % unit);
    match part {
        TimePart::Year => start_of_month(1),
        TimePart::Quarter => start_of_month((date.month - 1) / 3 * 3 + 1),
        TimePart::Month => start_of_month(date.month),
        TimePart::Week => (days.checked_sub(get_weekday(days)), 0),
        TimePart::Hour => truncate_to(HOUR),
        TimePart::Minute => truncate_to(MINUTE),
        TimePart::Second => truncate_to(SECOND),
        _ => (Some(days), 0),
    }
}
