//! SQL types and single values.

use alloc::string::String;
use core::fmt;
use serde::{Deserialize, Serialize};

/// The maximum precision of a decimal.
pub const MAX_PRECISION: u8 = 38;

/// The maximum number of characters in a text value.
pub const MAX_CHARS: u16 = 10_000;

/// The type of a column or an expression.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Type {
    /// Stored as 0 or 1.
    Boolean,
    SmallInt,
    Int,
    BigInt,
    /// Stored as the value times 10^scale.
    Decimal {
        precision: u8,
        scale: u8,
    },
    /// Finite, and stored as the result of [`double_to_key`].
    Double,
    /// Days since 1970-01-01, in the years 1 to 9999.
    Date,
    /// Microseconds since 1970-01-01 00:00, in the years 1 to 9999.
    Timestamp,
    /// At most `chars` Unicode characters, none of them NUL.
    Text {
        chars: u16,
    },
}

/// The in-memory representation of a type. Non-text values sort in the order of their integers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Repr {
    I32,
    I64,
    I128,
    Text,
}

impl Type {
    pub fn repr(self) -> Repr {
        match self {
            Type::Boolean | Type::SmallInt | Type::Int | Type::Date => Repr::I32,
            Type::Decimal { precision: ..=9, .. } => Repr::I32,
            Type::BigInt | Type::Double | Type::Timestamp => Repr::I64,
            Type::Decimal { precision: ..=18, .. } => Repr::I64,
            Type::Decimal { .. } => Repr::I128,
            Type::Text { .. } => Repr::Text,
        }
    }

    /// Whether the precision, scale and length are within their limits.
    pub fn is_valid(self) -> bool {
        match self {
            Type::Decimal { precision, scale } => {
                (1..=MAX_PRECISION).contains(&precision) && scale <= precision
            }
            Type::Text { chars } => chars <= MAX_CHARS,
            _ => true,
        }
    }

    pub fn is_integer(self) -> bool {
        matches!(self, Type::SmallInt | Type::Int | Type::BigInt)
    }

    pub fn is_number(self) -> bool {
        self.get_precision_and_scale().is_some() || self == Type::Double
    }

    pub fn is_text(self) -> bool {
        matches!(self, Type::Text { .. })
    }

    pub fn is_time(self) -> bool {
        matches!(self, Type::Date | Type::Timestamp)
    }

    /// Precision and scale of an integer or a decimal.
    pub fn get_precision_and_scale(self) -> Option<(u8, u8)> {
        match self {
            Type::SmallInt => Some((5, 0)),
            Type::Int => Some((10, 0)),
            Type::BigInt => Some((19, 0)),
            Type::Decimal { precision, scale } => Some((precision, scale)),
            _ => None,
        }
    }

    /// Digits after the point: 0 for all but decimals.
    pub fn scale(self) -> u8 {
        self.get_precision_and_scale().map_or(0, |(_, scale)| scale)
    }

    /// Returns the minimum and maximum integer representation. The range is empty for text.
    pub fn range(self) -> (i128, i128) {
        use crate::calendar::{DAY_MICROS, FIRST_DAY, LAST_DAY};
        let day = i128::from(DAY_MICROS);
        match self {
            Type::Boolean => (0, 1),
            Type::SmallInt => (i16::MIN.into(), i16::MAX.into()),
            Type::Int => (i32::MIN.into(), i32::MAX.into()),
            Type::BigInt => (i64::MIN.into(), i64::MAX.into()),
            Type::Decimal { precision, .. } => (1 - pow10(precision), pow10(precision) - 1),
            Type::Double => (double_to_key(f64::MIN).into(), double_to_key(f64::MAX).into()),
            Type::Date => (FIRST_DAY.into(), LAST_DAY.into()),
            Type::Timestamp => (i128::from(FIRST_DAY) * day, i128::from(LAST_DAY + 1) * day - 1),
            Type::Text { .. } => (0, -1),
        }
    }

    /// Whether a cast to `other` represents every value of this type exactly.
    pub fn fits_within(self, other: Type) -> bool {
        match (self, other) {
            (Type::Text { chars }, Type::Text { chars: other_chars }) => chars <= other_chars,
            _ if self.get_precision_and_scale().is_some()
                && other.get_precision_and_scale().is_some() =>
            {
                let added_digits = other.scale().checked_sub(self.scale());
                added_digits.is_some_and(|digits| self.range().1 <= other.range().1 / pow10(digits))
            }
            _ => self == other,
        }
    }

    /// Returns the maximum number of characters in a formatted value.
    pub fn chars(self) -> u16 {
        match self {
            Type::Boolean => 5,
            Type::SmallInt => 6,
            Type::Int => 11,
            Type::BigInt => 20,
            Type::Decimal { precision, .. } => u16::from(precision) + 3,
            Type::Double => 24,
            Type::Date => 10,
            Type::Timestamp => 26,
            Type::Text { chars } => chars,
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Type::Boolean => f.write_str("boolean"),
            Type::SmallInt => f.write_str("smallint"),
            Type::Int => f.write_str("int"),
            Type::BigInt => f.write_str("bigint"),
            Type::Decimal { precision, scale } => write!(f, "decimal({precision},{scale})"),
            Type::Double => f.write_str("double"),
            Type::Date => f.write_str("date"),
            Type::Timestamp => f.write_str("timestamp"),
            Type::Text { chars } => write!(f, "varchar({chars})"),
        }
    }
}

/// A named column of a table, an output or a model's training rows.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Field {
    pub name: String,
    pub ty: Type,
    pub nullable: bool,
}

/// A scalar value, whose [`Type`] is stored separately. Values of one type sort as in SQL, with
/// NULL last.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Value {
    /// The integer representation of a value of any non-text type.
    Int(i128),
    Text(String),
    Null,
}

impl Value {
    /// Whether this is NULL or a value of type `ty`.
    pub fn fits(&self, ty: Type) -> bool {
        match self {
            Value::Int(value) => (ty.range().0..=ty.range().1).contains(value),
            Value::Text(text) => ty.is_text() && crate::text::fits_varchar(text, ty.chars()),
            Value::Null => true,
        }
    }
}

/// 10^`exponent`, up to [`MAX_PRECISION`].
pub fn pow10(exponent: u8) -> i128 {
    static POWERS: [i128; MAX_PRECISION as usize + 1] = {
        let mut powers = [1; MAX_PRECISION as usize + 1];
        let mut index = 1;
        while index < powers.len() {
            powers[index] = powers[index - 1] * 10;
            index += 1;
        }
        powers
    };
    POWERS[usize::from(exponent)]
}

/// Maps a double to an integer with the same ordering and equality. The card has no floating-point
/// unit, so joins, sorts and trees operate on these keys.
pub fn double_to_key(value: f64) -> i64 {
    let bits = value.to_bits() as i64;
    if bits < 0 { -(bits & i64::MAX) } else { bits }
}

/// The inverse of [`double_to_key`].
pub fn key_to_double(key: i64) -> f64 {
    f64::from_bits(key.unsigned_abs() | (key as u64 & 1 << 63))
}
