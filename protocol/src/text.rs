//! Parsing and formatting of values, shared by data files, SQL literals and `CAST`.

use crate::calendar::{CivilDate, DAY_MICROS, split_timestamp};
use crate::types::{MAX_PRECISION, Type, double_to_key, key_to_double, pow10};
use alloc::string::String;
use core::fmt::Write;

/// Why text failed to parse as the requested type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ValueParseError {
    #[error("is not written as one")]
    Syntax,
    #[error("is out of its range")]
    Range,
    #[error("would have to be rounded")]
    Inexact,
}

/// How to parse digits beyond the type's scale.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExcessDigitsPolicy {
    Reject,
    /// Round half away from zero, and drop a date's time of day, as `CAST` does.
    Round,
}

/// Whether `text` is a value of `varchar(chars)`.
pub fn fits_varchar(text: &str, chars: u16) -> bool {
    let chars = usize::from(chars);
    (text.len() <= chars || text.chars().count() <= chars) && !text.as_bytes().contains(&0)
}

/// Parses `text` as the non-text type `ty`, and returns its integer representation.
pub fn parse(text: &[u8], ty: Type, policy: ExcessDigitsPolicy) -> Result<i128, ValueParseError> {
    let text = text.trim_ascii();
    let value = match ty {
        Type::Boolean => parse_boolean(text).ok_or(ValueParseError::Syntax)?.into(),
        Type::Double => double_to_key(parse_double(text)?).into(),
        Type::Date => match parse_date_time(text, policy)? {
            (_, 1..) if policy == ExcessDigitsPolicy::Reject => {
                return Err(ValueParseError::Inexact);
            }
            (days, _) => days.into(),
        },
        Type::Timestamp => {
            let (days, micros) = parse_date_time(text, policy)?;
            (i64::from(days) * DAY_MICROS + micros).into()
        }
        Type::Text { .. } => return Err(ValueParseError::Syntax),
        _ => parse_scaled(text, ty.scale(), policy)?,
    };
    let (min, max) = ty.range();
    if (min..=max).contains(&value) { Ok(value) } else { Err(ValueParseError::Range) }
}

fn parse_boolean(text: &[u8]) -> Option<bool> {
    let matches_any =
        |words: [&str; 6]| words.iter().any(|word| text.eq_ignore_ascii_case(word.as_bytes()));
    let is_true = matches_any(["true", "t", "1", "yes", "y", "on"]);
    (is_true || matches_any(["false", "f", "0", "no", "n", "off"])).then_some(is_true)
}

fn parse_double(text: &[u8]) -> Result<f64, ValueParseError> {
    let value: f64 = str::from_utf8(text)
        .ok()
        .and_then(|text| text.parse().ok())
        .ok_or(ValueParseError::Syntax)?;
    if value.is_finite() { Ok(value) } else { Err(ValueParseError::Range) }
}

/// Parses a number with an optional fraction and exponent, and returns it times 10^`scale`.
fn parse_scaled(
    text: &[u8],
    scale: u8,
    policy: ExcessDigitsPolicy,
) -> Result<i128, ValueParseError> {
    let (sign, text) = match text {
        [b'-', rest @ ..] => (-1, rest),
        [b'+', rest @ ..] => (1, rest),
        _ => (1, text),
    };
    let (integer_digits, rest) = split_leading_digits(text);
    let (fraction, rest) = rest.strip_prefix(b".").map_or((&[][..], rest), split_leading_digits);
    let exponent: i16 = match rest {
        _ if integer_digits.is_empty() && fraction.is_empty() => {
            return Err(ValueParseError::Syntax);
        }
        [] => 0,
        [b'e' | b'E', rest @ ..] => str::from_utf8(rest)
            .ok()
            .and_then(|digits| digits.parse().ok())
            .ok_or(ValueParseError::Syntax)?,
        _ => return Err(ValueParseError::Syntax),
    };
    let digit_count = (integer_digits.len() + fraction.len()) as isize;
    let result_digit_count =
        integer_digits.len() as isize + isize::from(exponent) + isize::from(scale);
    let mut digits = integer_digits.iter().chain(fraction).map(|digit| digit - b'0');
    if (digit_count..=18).contains(&result_digit_count) {
        let value = digits.fold(0, |value, digit| value * 10 + i64::from(digit));
        return Ok((sign * value * pow10((result_digit_count - digit_count) as u8) as i64).into());
    }
    let mut value = 0i128;
    for _ in 0..result_digit_count {
        if value >= pow10(MAX_PRECISION - 1) {
            return Err(ValueParseError::Range);
        }
        value = value * 10 + i128::from(digits.next().unwrap_or(0));
    }
    match policy {
        ExcessDigitsPolicy::Reject if digits.any(|digit| digit != 0) => {
            return Err(ValueParseError::Inexact);
        }
        ExcessDigitsPolicy::Round if result_digit_count >= 0 && digits.next() >= Some(5) => {
            value += 1
        }
        _ => {}
    }
    Ok(i128::from(sign) * value)
}

fn split_leading_digits(text: &[u8]) -> (&[u8], &[u8]) {
    text.split_at(text.iter().take_while(|byte| byte.is_ascii_digit()).count())
}

/// Parses `YYYY-MM-DD[ HH:MM[:SS[.ffffff]]]` into days since 1970 and microseconds since midnight.
fn parse_date_time(text: &[u8], policy: ExcessDigitsPolicy) -> Result<(i32, i64), ValueParseError> {
    fn parse_component<'a>(
        text: &'a [u8],
        separators: &[u8],
    ) -> Result<(i32, &'a [u8]), ValueParseError> {
        match text.split_first() {
            Some((first, rest)) if separators.contains(first) => parse_number(rest, 1, 2),
            _ => Err(ValueParseError::Syntax),
        }
    }
    fn parse_number(
        text: &[u8],
        min_digits: usize,
        max_digits: usize,
    ) -> Result<(i32, &[u8]), ValueParseError> {
        let (digits, rest) = split_leading_digits(text);
        if !(min_digits..=max_digits).contains(&digits.len()) {
            return Err(ValueParseError::Syntax);
        }
        Ok((digits.iter().fold(0, |value, digit| value * 10 + i32::from(digit - b'0')), rest))
    }
    let (year, rest) = parse_number(text, 4, 4)?;
    let (month, rest) = parse_component(rest, b"-/")?;
    let (day, rest) = parse_component(rest, b"-/")?;
    let days = CivilDate { year, month, day }.to_days().ok_or(ValueParseError::Range)?;
    if rest.is_empty() {
        return Ok((days, 0));
    }
    let (hour, rest) = parse_component(rest, b" T")?;
    let (minute, rest) = parse_component(rest, b":")?;
    // A fraction needs the seconds: PostgreSQL reads `10:30.5` as minutes and seconds, and ISO 8601
    // as hours and minutes.
    let (second, rest) =
        if matches!(rest, [] | b"Z") { (0, rest) } else { parse_component(rest, b":")? };
    let micros = match rest.strip_suffix(b"Z").unwrap_or(rest) {
        [] => 0,
        fraction @ [b'.', digits @ ..] if digits.iter().all(u8::is_ascii_digit) => {
            parse_scaled(fraction, 6, policy)? as i64
        }
        _ => return Err(ValueParseError::Syntax),
    };
    if hour > 23 || minute > 59 || second > 59 {
        return Err(ValueParseError::Range);
    }
    Ok((days, i64::from((hour * 60 + minute) * 60 + second) * 1_000_000 + micros))
}

/// Formats `value`, the integer representation of a value of type `ty`, and appends it to `output`.
pub fn format(value: i128, ty: Type, output: &mut String) {
    // Writing to a `String` cannot fail.
    let _ = match ty {
        Type::Boolean => output.write_str(if value != 0 { "true" } else { "false" }),
        Type::Double => match key_to_double(value as i64) {
            plain if plain == 0.0 || (1e-4..1e15).contains(&plain.abs()) => {
                write!(output, "{plain}")
            }
            extreme => {
                let scientific = alloc::format!("{extreme:e}");
                let (digits, exponent) = scientific.split_once('e').unwrap_or_default();
                write!(output, "{digits}e{:+03}", exponent.parse::<i16>().unwrap_or(0))
            }
        },
        Type::Date => {
            let CivilDate { year, month, day } = CivilDate::from_days(value as i32);
            write!(output, "{year:04}-{month:02}-{day:02}")
        }
        Type::Timestamp => {
            let (days, micros) = split_timestamp(value as i64);
            let seconds = (micros / 1_000_000) as u32;
            let fraction = micros % 1_000_000;
            format(days.into(), Type::Date, output);
            let hour = seconds / 3600;
            let minute = seconds / 60 % 60;
            let second = seconds % 60;
            let result = write!(output, " {hour:02}:{minute:02}:{second:02}.{fraction:06}");
            output.truncate(output.trim_end_matches('0').trim_end_matches('.').len());
            result
        }
        _ => {
            let scale = usize::from(ty.scale());
            let sign = if value < 0 { "-" } else { "" };
            let result = write!(output, "{sign}{:01$}", value.unsigned_abs(), scale + 1);
            if scale > 0 {
                output.insert(output.len() - scale, '.');
            }
            result
        }
    };
}
