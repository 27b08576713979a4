//! A value as a source passes it to a sink.

use std::fmt::Write;
use strongroom_protocol::text;
use strongroom_protocol::types::{MAX_PRECISION, Type, double_to_key, pow10};

/// A value in its source's representation.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cell<'a> {
    Null,
    /// A field of an untyped file, such as CSV. An empty field is NULL.
    Written(&'a [u8]),
    /// UTF-8 text from a source that distinguishes the empty string from NULL.
    Text(&'a [u8]),
    /// A number, date or timestamp in SQL literal syntax. The party's format settings do not apply.
    Standard(&'a [u8]),
    Boolean(bool),
    /// `digits` times 10^-`scale`.
    Exact {
        digits: i128,
        scale: u8,
    },
    Single(f32),
    Double(f64),
    /// Days since 1970.
    Date(i32),
    /// Nanoseconds since 1970, in UTC if the source knows a time zone.
    Timestamp(i128),
}

impl Cell<'_> {
    /// Formats the value as a CSV field. A date or timestamp outside the years 1 to 9999 has no such
    /// form, and gives its count of days or nanoseconds since 1970.
    pub fn written(self) -> String {
        let mut raw = String::new();
        match (self.write_text(&mut raw), self) {
            (None, Cell::Date(days)) => days.to_string(),
            (None, Cell::Timestamp(nanos)) => nanos.to_string(),
            _ => raw,
        }
    }

    /// Appends the value to `out`. Returns `None` for a time outside the years 1 to 9999.
    pub(super) fn write_text(self, out: &mut String) -> Option<()> {
        let write_time = |value, ty: Type, out: &mut String| {
            let (first, last) = ty.range();
            (first..=last).contains(&value).then(|| text::format(value, ty, out))
        };
        // Writing to a `String` cannot fail.
        match self {
            Cell::Null => {}
            Cell::Written(bytes) | Cell::Text(bytes) | Cell::Standard(bytes) => {
                out.push_str(&String::from_utf8_lossy(bytes));
            }
            Cell::Boolean(value) => _ = write!(out, "{value}"),
            Cell::Exact { digits, scale } => {
                text::format(digits, Type::Decimal { precision: MAX_PRECISION, scale }, out);
            }
            Cell::Single(value) => _ = write!(out, "{value}"),
            Cell::Double(value) => _ = write!(out, "{value}"),
            Cell::Date(days) => write_time(days.into(), Type::Date, out)?,
            Cell::Timestamp(nanos) => {
                let seconds = nanos.div_euclid(1_000_000_000);
                let subsecond_nanos = nanos.rem_euclid(1_000_000_000);
                write_time(seconds * 1_000_000, Type::Timestamp, out)?;
                if subsecond_nanos != 0 {
                    _ = write!(out, ".{subsecond_nanos:09}");
                    out.truncate(out.trim_end_matches('0').len());
                }
            }
        }
        Some(())
    }

    /// Returns the value's integer representation in a column of type `ty`, if no conversion
    /// through text is needed.
    #[inline]
    pub(crate) fn to_storage_value(self, ty: Type) -> Option<i128> {
        let value = match (self, ty) {
            (Cell::Exact { digits, scale }, _) => {
                match ty.get_precision_and_scale()?.1.checked_sub(scale)? {
                    0 => digits,
                    zeros => digits.checked_mul(pow10(zeros))?,
                }
            }
            (Cell::Boolean(value), Type::Boolean | Type::SmallInt | Type::Int | Type::BigInt) => {
                value.into()
            }
            (Cell::Double(value), Type::Double) if value.is_finite() => double_to_key(value).into(),
            (Cell::Date(days), Type::Date) => days.into(),
            (Cell::Timestamp(nanos), Type::Timestamp) if nanos % 1000 == 0 => nanos / 1000,
            _ => return None,
        };
        let (min, max) = ty.range();
        (min..=max).contains(&value).then_some(value)
    }
}
