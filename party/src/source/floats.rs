//! Decides whether a binary floating-point value identifies one value of the contract's type.

use super::Cell;
use strongroom_protocol::types::{Type, pow10};

/// From 2^53 on, several integers round to one double.
pub(crate) const DOUBLE_INTEGER_LIMIT: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;

/// Returns why `cell`, if it is a float, cannot be converted to `ty` through its shortest decimal.
///
/// The numbers that round to a float span at most `gap`, the distance to the next float of greater
/// magnitude. If `gap <= 10^-scale`, at most one value of `ty` is among them, and it is the shortest
/// decimal. Text, dates and booleans have scale 0, so that an id is never replaced by a nearby one.
pub(super) fn find_conversion_error(cell: Cell, ty: Type) -> Option<String> {
    let (value, gap, bit_count) = match cell {
        Cell::Single(value) => (value.into(), (value.abs().next_up() - value.abs()).into(), 32),
        Cell::Double(value) => (value, value.abs().next_up() - value.abs(), 64),
        _ => return None,
    };
    if !value.is_finite() {
        return Some(
            "is not a finite number; if it stands for no value, list it under `null` in the sources file"
                .into(),
        );
    }
    if ty == Type::Double || gap * pow10(ty.scale()) as f64 <= 1.0 {
        return None;
    }
    let alternative = if gap <= 1.0 { "fewer decimal places or `double`" } else { "`double`" };
    Some(format!(
        "is a {bit_count}-bit float that several values of the contract's {ty} round to, so its last \
         digits may be lost; export the column as integers, decimals or text, or, if it is \
         approximate, declare {alternative}"
    ))
}

/// Whether `text` is how a program prints a double of at least 2^53 in magnitude, such as
/// `6.200000000000001e+17` or `9007199254740992.0`, and so may be a rounded value of `ty`.
#[inline]
pub(super) fn is_rounded_double(text: &[u8], ty: Type) -> bool {
    match text.strip_prefix(b"-").unwrap_or(text) {
        [b'1'..=b'9', b'.' | b',' | b'e' | b'E', _, _, ..]
            if text.iter().any(|byte| byte | 0x20 == b'e') =>
        {
            // Text such as `1e23` may be a code.
            (!ty.is_text() || text.iter().any(|byte| b".,+".contains(byte)))
                && parse_large_double(&String::from_utf8_lossy(text).replace(',', ".")).is_some()
        }
        [b'1'..=b'9', .., b'0'] if text.len() >= "9007199254740992.0".len() && ty.scale() == 0 => {
            is_large_double_with_zero_fraction(text)
        }
        _ => false,
    }
}

fn parse_large_double(text: &str) -> Option<f64> {
    text.parse().ok().filter(|value: &f64| value.is_finite() && value.abs() >= DOUBLE_INTEGER_LIMIT)
}

/// Digits that are neither the shortest nor the exact form of a double did not come from one.
fn is_large_double_with_zero_fraction(text: &[u8]) -> bool {
    let text = str::from_utf8(text).unwrap_or_default();
    text.trim_end_matches('0').strip_suffix(['.', ',']).is_some_and(|integer| {
        parse_large_double(integer)
            .is_some_and(|value| integer == format!("{value}") || integer == format!("{value:.0}"))
    })
}
