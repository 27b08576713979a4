//! Converts one column's cells to the contract's type. Unless a setting says otherwise, a value is
//! never rounded, truncated or guessed: an inexact or ambiguous one is an error.

use super::cell::Cell;
use super::dates::{self, has_short_year};
use super::inferred_format::InferredFormat;
use super::numbers::{self, DecimalSeparator};
use super::settings::Settings;
use super::{currency, floats};
use std::borrow::Cow;
use std::cell::RefCell;
use strongroom_planner::normalization::normalise;
use strongroom_protocol::column::Column;
use strongroom_protocol::plan::NormalizationStep;
use strongroom_protocol::text::{self, ExcessDigitsPolicy, ValueParseError};
use strongroom_protocol::types::{Field, Type, pow10};

/// The number of characters of an invalid value that an error message quotes.
const MAX_QUOTED_CHARS: usize = 40;

const ROUNDED_DOUBLE_MESSAGE: &str = "looks like a 64-bit float of at least 2^53, whose last digits may \
    be lost; export the column as integers or text, or set `exponents = true` in the sources file if \
    the value is exact";

thread_local! {
    /// Reusable buffers, which avoid an allocation for each converted value.
    static CONVERSION_BUFFER: RefCell<String> = const { RefCell::new(String::new()) };
    static STANDARDISATION_BUFFER: RefCell<String> = const { RefCell::new(String::new()) };
}

/// Converts the cells of one column according to its field and the party's settings.
#[derive(Clone, Copy)]
pub(crate) struct CellReader<'a> {
    field: &'a Field,
    null_markers: &'a [String],
    inferred_format: InferredFormat,
    /// Whether a value such as `1.23457E+11` is exact, and not truncated by a spreadsheet.
    allows_exponents: bool,
    /// Whether the file was transcoded, so that U+FFFD marks bytes that are invalid in its
    /// `encoding`.
    is_transcoded: bool,
    /// The `strftime` pattern, and the first year of the century if the pattern has a two-digit
    /// year.
    date_format: Option<(&'a str, Option<i16>)>,
    normal_form: &'a [NormalizationStep],
    null_if_invalid: bool,
    truncates_nanoseconds: bool,
    /// The symbol that a number may have before or after its digits.
    currency: Option<&'a str>,
    /// Present if a cell of only digits always denotes an integer.
    integer_fast_path: Option<IntegerFastPath>,
}

#[derive(Clone, Copy)]
struct IntegerFastPath {
    /// The storage value of 1, which is 10^scale.
    unit: u64,
    /// The largest integer whose storage value fits both the column type and an `i64`.
    max: u64,
}

impl<'a> CellReader<'a> {
    pub fn new(field: &'a Field, settings: &'a Settings) -> CellReader<'a> {
        let value_format = settings.get_value_format(&field.name);
        let format = value_format.date_format.filter(|_| field.ty.is_time());
        let separator = match value_format.decimal_comma.filter(|_| field.ty.is_number()) {
            Some(true) => DecimalSeparator::Comma,
            Some(false) => DecimalSeparator::Point,
            None => DecimalSeparator::AssumedPoint,
        };
        let scale = field.ty.get_precision_and_scale().map(|(_, scale)| scale);
        let integer_fast_path =
            scale.filter(|_| value_format.null_markers.is_empty()).and_then(|scale| {
                let max = field.ty.range().1.min(i64::MAX.into()) / pow10(scale);
                Some(IntegerFastPath { unit: pow10(scale).try_into().ok()?, max: max as u64 })
            });
        CellReader {
            field,
            integer_fast_path,
            null_markers: value_format.null_markers,
            inferred_format: InferredFormat { decimal_separator: separator, date_order: None },
            allows_exponents: value_format.exponents || field.ty == Type::Double,
            is_transcoded: settings.get_legacy_encoding().is_some(),
            date_format: format
                .map(|format| (format, value_format.century.filter(|_| has_short_year(format)))),
            normal_form: &[],
            null_if_invalid: settings.null_if_invalid == Some(true),
            truncates_nanoseconds: settings.truncate_nanoseconds == Some(true)
                && field.ty == Type::Timestamp,
            currency: value_format.currency.filter(|_| field.ty.is_number()),
        }
    }

    pub fn ty(&self) -> Type {
        self.field.ty
    }

    /// Applies `inferred_format`, unless the settings specify a decimal separator.
    pub fn set_inferred_format(&mut self, inferred_format: InferredFormat) {
        if self.inferred_format.decimal_separator == DecimalSeparator::AssumedPoint {
            self.inferred_format = inferred_format.for_type(self.field.ty);
        }
    }

    /// Accepts values such as `1.23457E+11` as exact.
    pub fn with_exponents(self) -> CellReader<'a> {
        CellReader { allows_exponents: true, ..self }
    }

    /// Returns `number` without the column's currency symbol.
    pub fn strip_currency<'b>(&self, number: &'b str) -> Cow<'b, str> {
        self.currency
            .and_then(|symbol| currency::strip_symbol(number, symbol))
            .unwrap_or(number.into())
    }

    /// Returns `number` without group separators and with a decimal point. This reader must have
    /// accepted it.
    pub fn standardise_number<'b>(&self, number: &'b str, scratch: &'b mut String) -> &'b str {
        let is_standard = self.inferred_format.decimal_separator != DecimalSeparator::Comma
            && number.parse::<f64>().is_ok();
        if is_standard
            || numbers::standardise(
                number.as_bytes(),
                self.inferred_format.decimal_separator,
                scratch,
            )
            .is_none()
        {
            return number;
        }
        scratch
    }

    pub fn with_normal_form(self, normal_form: &'a [NormalizationStep]) -> CellReader<'a> {
        CellReader { normal_form, ..self }
    }

    /// Returns an error message if the column cannot be read because `century` is not set.
    pub fn find_missing_setting(&self) -> Option<String> {
        let (format, century) = self.date_format?;
        let message = "has years of two digits; set `century` to their first year, such as 1900";
        (century.is_none() && has_short_year(format))
            .then(|| format!("column `{}` {message}", self.field.name))
    }

    /// Whether values are read without reinterpretation, so that the source may evaluate predicates
    /// on them.
    pub fn is_verbatim(&self) -> bool {
        self.null_markers.is_empty()
            && self.inferred_format.decimal_separator != DecimalSeparator::Comma
            && self.date_format.is_none()
            && self.normal_form.is_empty()
            && self.currency.is_none()
            && !self.truncates_nanoseconds
            && !self.reads_invalid_time_as_null()
    }

    fn reads_invalid_time_as_null(&self) -> bool {
        self.null_if_invalid && self.field.nullable && self.field.ty.is_time()
    }

    #[inline]
    fn is_null_marker(&self, text: &[u8]) -> bool {
        self.null_markers.iter().any(|marker| marker.as_bytes() == text)
    }

    /// Appends the value of `cell` to `column`.
    #[inline]
    pub fn read(&self, cell: Cell, column: &mut Column) -> Result<(), String> {
        // Fast path for the most common cell: an unsigned integer.
        if let (Some(IntegerFastPath { unit, max }), Cell::Written(digits)) =
            (self.integer_fast_path, cell)
            && let Some(value) = numbers::parse_plain_digits(digits).filter(|&value| value <= max)
        {
            column.push_int((value * unit).into());
            return Ok(());
        }
        self.read_general(cell, column)
    }

    fn read_general(&self, cell: Cell, column: &mut Column) -> Result<(), String> {
        match cell {
            Cell::Written(bytes)
                if !self.allows_exponents
                    && numbers::is_truncated_by_spreadsheet(bytes.trim_ascii()) =>
            {
                return Err(self.format_error(bytes, "looks like a long number whose last digits a spreadsheet has dropped; export the column as text, or set `exponents = true` in the sources file if the value is exact"));
            }
            Cell::Written(bytes) | Cell::Standard(bytes) if self.is_rounded_double(bytes) => {
                return Err(self.format_error(bytes, ROUNDED_DOUBLE_MESSAGE));
            }
            Cell::Text(bytes) if !self.field.ty.is_text() && self.is_rounded_double(bytes) => {
                return Err(self.format_error(bytes, ROUNDED_DOUBLE_MESSAGE));
            }
            Cell::Timestamp(nanos) if self.truncates_nanoseconds && nanos % 1000 != 0 => {
                return self.read_general(Cell::Timestamp(nanos - nanos.rem_euclid(1000)), column);
            }
            Cell::Written(bytes) => return self.read_text(bytes, true, column),
            Cell::Text(bytes) => return self.read_text(bytes, !self.field.ty.is_text(), column),
            Cell::Null if self.field.nullable => column.push_null(),
            Cell::Null => {
                let name = &self.field.name;
                return Err(format!(
                    "column `{name}` has no value, but the contract says `not null`"
                ));
            }
            Cell::Standard(bytes) => return self.read_standard(bytes, column),
            _ => {
                match cell.to_storage_value(self.field.ty).filter(|_| self.null_markers.is_empty())
                {
                    Some(value) => column.push_int(value),
                    None => return self.read_via_text(cell, column),
                }
            }
        }
        Ok(())
    }

    #[inline]
    fn is_rounded_double(&self, cell: &[u8]) -> bool {
        !self.allows_exponents
            && floats::is_rounded_double(cell.trim_ascii(), self.field.ty)
            && !self.is_null_marker(cell.trim_ascii())
    }

    /// Converts a value whose type differs from the contract's, by formatting and parsing it.
    fn read_via_text(&self, cell: Cell, column: &mut Column) -> Result<(), String> {
        CONVERSION_BUFFER.with_borrow_mut(|raw| {
            raw.clear();
            if cell.write_text(raw).is_none() {
                return self.read_out_of_range_time(column);
            }
            if let Some(message) = floats::find_conversion_error(cell, self.field.ty)
                && !self.is_null_marker(raw.as_bytes())
            {
                return Err(self.format_error(raw.as_bytes(), &message));
            }
            self.read_standard(raw.as_bytes(), column)
        })
    }

    #[cold]
    fn read_out_of_range_time(&self, column: &mut Column) -> Result<(), String> {
        if self.reads_invalid_time_as_null() {
            column.push_null();
            return Ok(());
        }
        let name = &self.field.name;
        Err(format!(
            "column `{name}`: a time is outside the years 1 to 9999{}",
            self.get_invalid_time_hint()
        ))
    }

    fn get_invalid_time_hint(&self) -> &'static str {
        if self.field.nullable && self.field.ty.is_time() {
            "; to read such values as NULL, set `null_if_invalid = true` in the sources file"
        } else {
            "; `null_if_invalid = true` in the sources file reads such values as NULL, but only in a \
             `date` or `timestamp` column that may be NULL"
        }
    }

    fn read_standard(&self, cell: &[u8], column: &mut Column) -> Result<(), String> {
        // Some tables hold dates as numbers, such as 19970301.
        let date_format = self.date_format.filter(|_| cell.iter().all(u8::is_ascii_digit));
        let inferred_format =
            InferredFormat { decimal_separator: DecimalSeparator::AssumedPoint, date_order: None };
        CellReader { inferred_format, date_format, ..*self }.read_text(cell, false, column)
    }

    #[inline]
    fn read_text(
        &self,
        cell: &[u8],
        empty_is_null: bool,
        column: &mut Column,
    ) -> Result<(), String> {
        let Field { ty, nullable, .. } = *self.field;
        let raw = if ty.is_text() { cell } else { cell.trim_ascii() };
        let is_missing = (empty_is_null && raw.is_empty()) || self.is_null_marker(raw);
        if is_missing && nullable {
            column.push_null();
        } else if is_missing && !(ty.is_text() && raw.is_empty()) {
            return Err(
                self.format_error(cell, "stands for no value, but the contract says `not null`")
            );
        } else if let Type::Text { chars } = ty {
            match str::from_utf8(cell) {
                Ok(value) if self.is_transcoded && value.contains(char::REPLACEMENT_CHARACTER) => {
                    return Err(self.format_error(cell, "is not in the `encoding` that the sources file gives"));
                }
                Ok(value) if !self.normal_form.is_empty() => return self.read_normalised(value, column),
                Ok(value) if text::fits_varchar(value, chars) => column.push_text(value),
                Ok(value) if value.contains('\0') => {
                    return Err(self.format_error(cell, "holds a NUL character"));
                }
                Ok(_) => {
                    return Err(self.format_error(cell, &format!("is longer than the contract's {ty}")));
                }
                Err(_) => return Err(self.format_error(cell, "is not UTF-8; save the file as UTF-8, or set `encoding` in the sources file, such as \"windows-1252\"")),
            }
        } else {
            match self.parse_value(raw) {
                Ok(value) => column.push_int(value),
                Err(error) => return self.read_unparsed(cell, error, column),
            }
        }
        Ok(())
    }

    /// Applies the settings that accept a `cell` for which `parse_value` returned `error`.
    #[inline(never)]
    fn read_unparsed(
        &self,
        cell: &[u8],
        error: ValueParseError,
        column: &mut Column,
    ) -> Result<(), String> {
        match error {
            ValueParseError::Range
                if self.reads_invalid_time_as_null() && !self.contradicts_date_order(cell) =>
            {
                column.push_null();
                Ok(())
            }
            ValueParseError::Inexact if self.truncates_nanoseconds => {
                let reader = CellReader { truncates_nanoseconds: false, ..*self };
                reader.read_text(&dates::truncate_to_microseconds(cell), false, column)
            }
            _ => Err(self.describe_parse_error(cell, error)),
        }
    }

    /// Whether `cell` is a date only in the opposite field order to the column's. That casts doubt
    /// on the column's other values, so it never becomes NULL.
    fn contradicts_date_order(&self, cell: &[u8]) -> bool {
        let orders = self.inferred_format.date_order.zip(dates::infer_order(cell));
        self.date_format.is_none() && orders.is_some_and(|(expected, actual)| expected != actual)
    }

    /// Appends the normal form of `raw`. A blank value becomes NULL, so that blanks never join.
    fn read_normalised(&self, raw: &str, column: &mut Column) -> Result<(), String> {
        let is_null_marker = |text: &str| self.is_null_marker(text.as_bytes());
        let reason = match normalise(self.normal_form, raw) {
            Ok(key) if !key.is_empty() && !is_null_marker(&key) => {
                return CellReader { normal_form: &[], ..*self }.read_text(
                    key.as_bytes(),
                    false,
                    column,
                );
            }
            Err(reason) if !is_null_marker(raw.trim()) => Some(reason),
            _ => None,
        };
        let message = match (reason, self.field.nullable) {
            (Some(reason), true) if !self.null_if_invalid => format!(
                "{reason}. To read such values as NULL, set `null_if_invalid = true` in the sources file"
            ),
            (_, true) => {
                column.push_null();
                return Ok(());
            }
            (Some(reason), false) => {
                format!("{reason}. It cannot be NULL, since the contract says `not null`")
            }
            (None, false) => "stands for no value, but the contract says `not null`".into(),
        };
        Err(self.format_error(raw.as_bytes(), &message))
    }

    #[inline]
    fn parse_value(&self, cell: &[u8]) -> Result<i128, ValueParseError> {
        let ty = self.field.ty;
        if let Some((format, century)) = self.date_format {
            return dates::parse_with_format(cell, ty, format, century);
        }
        if self.currency.is_some() {
            let number =
                self.strip_currency(str::from_utf8(cell).map_err(|_| ValueParseError::Syntax)?);
            return self.parse_standard_first(number.as_bytes());
        }
        self.parse_standard_first(cell)
    }

    #[inline]
    fn parse_standard_first(&self, cell: &[u8]) -> Result<i128, ValueParseError> {
        // Where a point could be a group separator, the standard parser would misread it as the
        // decimal separator.
        let is_ambiguous = match self.inferred_format.decimal_separator {
            DecimalSeparator::Comma => true,
            DecimalSeparator::Unknown => matches!(cell, [.., b'.', _, _, _]),
            DecimalSeparator::Point | DecimalSeparator::AssumedPoint => false,
        };
        if is_ambiguous {
            return self.parse_nonstandard(cell);
        }
        match text::parse(cell, self.field.ty, ExcessDigitsPolicy::Reject) {
            Err(ValueParseError::Syntax) => self.parse_nonstandard(cell),
            parsed => parsed,
        }
    }

    #[inline(never)]
    fn parse_nonstandard(&self, cell: &[u8]) -> Result<i128, ValueParseError> {
        let ty = self.field.ty;
        let InferredFormat { decimal_separator: separator, date_order: order } =
            self.inferred_format;
        STANDARDISATION_BUFFER.with_borrow_mut(|scratch| {
            if ty.is_time() {
                return dates::parse_unambiguous(cell, ty, order, scratch);
            }
            numbers::standardise(cell, separator, scratch).ok_or(ValueParseError::Syntax)?;
            text::parse(scratch.as_bytes(), ty, ExcessDigitsPolicy::Reject)
        })
    }

    #[cold]
    fn describe_parse_error(&self, cell: &[u8], error: ValueParseError) -> String {
        let ty = self.field.ty;
        let text = String::from_utf8_lossy(cell);
        let number = self.strip_currency(&text);
        let is_number = |separator| {
            ty.is_number() && numbers::is_number(number.as_bytes(), separator, &mut String::new())
        };
        if let Some(symbol) = currency::find_currency_symbol(cell)
            && ty.is_number()
            && self.currency != Some(symbol)
        {
            let cause = match self.currency {
                Some(expected) => format!(
                    "and the column's `currency` is {expected:?}; convert the amounts to one currency"
                ),
                None => format!(
                    "so set `currency = {symbol:?}` in the sources file if the whole column is in that currency"
                ),
            };
            return self.format_error(
                cell,
                &format!("cannot be read as {ty}: it has the currency symbol {symbol:?}, {cause}"),
            );
        }
        let message = match (error, self.date_format) {
            (ValueParseError::Range, _) if ty.is_time() => format!("is not a {ty} that exists{}", match self.inferred_format.date_order {
                _ if !self.contradicts_date_order(cell) => self.get_invalid_time_hint(),
                Some(dates::DateFieldOrder::DayFirst) => ", with the day first as elsewhere in the column",
                Some(dates::DateFieldOrder::MonthFirst) => ", with the month first as elsewhere in the column",
                None => "",
            }),
            (ValueParseError::Range, _) if cell.iter().any(u8::is_ascii_digit) => format!("is too large for the contract's {ty}"),
            (ValueParseError::Inexact, _) if ty == Type::Timestamp => "has nanosecond precision, and would have to be rounded to the microseconds of a timestamp; set `truncate_nanoseconds = true` in the sources file to drop the extra digits".into(),
            (ValueParseError::Inexact, _) => format!("would have to be rounded to fit the contract's {ty}"),
            (_, Some((format, _))) => format!("does not match the `date_format` {format:?}"),
            _ if ty.is_time() && cell.iter().any(u8::is_ascii_digit) => "does not show which date it is; set `date_format` in the sources file, such as \"%d/%m/%Y\"".into(),
            _ => match (is_number(DecimalSeparator::Point), is_number(DecimalSeparator::Comma)) {
                (true, true) => "may have a fraction or grouped thousands; set `decimal_comma = false` in the sources file if the decimal mark is a point, or `true` if it is a comma".into(),
                (false, true) => "has a decimal comma or points between thousands; set `decimal_comma = true` in the sources file if the whole column is so".into(),
                (true, false) => "cannot be read with the column's decimal comma; set `decimal_comma = false` in the sources file if the whole column has points".into(),
                _ => format!("cannot be read as {ty}; if it stands for no value, list it under `null` in the sources file"),
            },
        };
        self.format_error(cell, &message)
    }

    #[cold]
    fn format_error(&self, cell: &[u8], message: &str) -> String {
        let value = String::from_utf8_lossy(cell);
        let quoted: String = value.chars().take(MAX_QUOTED_CHARS).collect();
        format!(
            "column `{}`: {quoted:?}{} {message}",
            self.field.name,
            if quoted == value { "" } else { "…" }
        )
    }
}
