//! Infers the narrowest numeric type that leaves headroom for larger values.

use strongroom_protocol::types::{MAX_PRECISION, Type};

/// A column with more fraction digits than this is a double, if its significant digits fit one.
const MAX_DECIMAL_SCALE: usize = 12;
const DOUBLE_DIGITS: usize = 17;

/// The number of decimal digits that always fit in a bigint.
const BIGINT_DIGITS: usize = 18;

#[derive(Default)]
pub(super) struct DigitStatistics {
    integer_digits: usize,
    fraction_digits: usize,
    significant_digits: usize,
    is_floating: bool,
    /// Whether any value looks like an identifier, which would lose information as a number.
    pub is_identifier: bool,
}

impl DigitStatistics {
    /// Adds `number`, which must parse as a double. `is_typed` is true if the source stores it as a
    /// number.
    pub fn add(&mut self, number: &str, is_typed: bool) {
        let (digits, exponent) = number.split_once(['e', 'E']).unwrap_or((number, ""));
        let unsigned = digits.trim_start_matches(['-', '+']);
        let (integer, fraction) = unsigned.split_once(['.', ',']).unwrap_or((unsigned, ""));
        let significant = unsigned.trim_matches(['0', '.', ',']).bytes().filter(u8::is_ascii_digit);
        self.integer_digits = self.integer_digits.max(integer.len());
        self.fraction_digits = self.fraction_digits.max(fraction.len());
        self.significant_digits = self.significant_digits.max(significant.count());
        self.is_floating |= !exponent.is_empty();
        let is_padded = integer.len() > 1 && integer.starts_with('0');
        // Such as a phone number, a long account number, or the product code 12E3.
        let has_identifier_shape = number.starts_with('+')
            || integer.len() > BIGINT_DIGITS
            || exponent.starts_with(|c: char| c.is_ascii_digit());
        self.is_identifier |=
            !is_typed && (is_padded || (fraction.is_empty() && has_identifier_shape));
    }

    pub fn add_floating(&mut self) {
        self.is_floating = true;
    }

    /// Returns the type, or `None` if the column must be text. Only a few widths are used, so that
    /// the type reveals little about the maximum value.
    pub fn infer_type(&self) -> Option<Type> {
        let DigitStatistics {
            integer_digits: integer,
            fraction_digits: fraction,
            significant_digits: significant,
            is_floating,
            is_identifier,
        } = *self;
        let fits_double = significant <= DOUBLE_DIGITS;
        Some(match (integer, fraction) {
            _ if is_identifier || (is_floating && !fits_double) => return None,
            _ if is_floating || (fraction > MAX_DECIMAL_SCALE && fits_double) => Type::Double,
            (..=3, 0) => Type::SmallInt,
            (..=8, 0) => Type::Int,
            (..=BIGINT_DIGITS, 0) => Type::BigInt,
            _ => {
                let headroom = |precision| usize::from(precision < MAX_PRECISION);
                let fits =
                    |&precision: &u8| integer + fraction + headroom(precision) <= precision.into();
                Type::Decimal {
                    precision: [9, 18, MAX_PRECISION].into_iter().find(fits)?,
                    scale: fraction as u8,
                }
            }
        })
    }
}
