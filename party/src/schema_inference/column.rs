//! Infers a column's type by parsing each value with the same reader that a run uses.

use super::number::DigitStatistics;
use crate::source::{
    Cell, CellReader, DOUBLE_INTEGER_LIMIT, InferredFormat, Settings, find_currency_symbol,
    is_null_placeholder,
};
use std::collections::BTreeSet;
use strongroom_planner::normalization::normalise;
use strongroom_protocol::column::Column;
use strongroom_protocol::plan::NormalizationStep;
use strongroom_protocol::types::{Field, MAX_CHARS, Type};

/// The number of values that a candidate buffers before it resets its column.
const MAX_BUFFERED_VALUES: usize = 256;

/// The spellings that imply a boolean column. `0` and `1` are excluded because later data may
/// contain other numbers.
const BOOLEAN_PAIRS: [[&str; 2]; 5] =
    [["false", "true"], ["f", "t"], ["n", "y"], ["no", "yes"], ["off", "on"]];

/// From 2^24 on, several integers round to one 32-bit float.
const SINGLE_INTEGER_LIMIT: f32 = (1u32 << f32::MANTISSA_DIGITS) as f32;

/// Returns one field for each candidate type. The first is text.
pub(super) fn make_candidate_fields(name: &str) -> [Field; 5] {
    [Type::Text { chars: MAX_CHARS }, Type::Double, Type::Boolean, Type::Date, Type::Timestamp]
        .map(|ty| Field { name: name.into(), ty, nullable: true })
}

fn is_large_float(text: &str) -> bool {
    text.contains(['e', 'E'])
        && text.parse().is_ok_and(|value: f64| value.abs() >= DOUBLE_INTEGER_LIMIT)
}

/// Parses the column as one type until a value fails.
struct TypeCandidate<'a> {
    field: &'a Field,
    reader: CellReader<'a>,
    values: Column,
    accepts_all: bool,
    /// The error for the first value that it rejected.
    error: Option<String>,
    has_value: bool,
    has_null: bool,
    /// Whether the current row's value is NULL.
    is_null: bool,
}

impl TypeCandidate<'_> {
    /// Parses `cell`, and returns whether it is a non-NULL value of this type.
    fn read(&mut self, cell: Cell) -> Result<bool, String> {
        if !self.accepts_all {
            return Ok(false);
        }
        if self.values.len() == MAX_BUFFERED_VALUES {
            self.values = Column::empty(self.field.ty);
        }
        self.reader.read(cell, &mut self.values).inspect_err(|error| {
            self.accepts_all = false;
            self.error = Some(error.clone());
        })?;
        self.is_null = self.values.is_null(self.values.len() - 1);
        self.has_value |= !self.is_null;
        Ok(!self.is_null)
    }

    /// Returns `error` without the column's name.
    fn get_rejection_cause(&self) -> Option<&str> {
        let error = self.error.as_ref()?.strip_prefix(&format!("column `{}`", self.field.name))?;
        Some(error.trim_start_matches([':', ' ']))
    }

    fn is_viable(&self) -> bool {
        self.accepts_all && self.has_value
    }
}

/// The pattern that all values of a text column match, ignoring NULL placeholders.
#[derive(Clone, Copy, PartialEq)]
enum ValuePattern {
    Number,
    NumberWithComma,
    /// Numbers, some of which have a currency symbol.
    Amount,
    Date,
    Email,
    Other,
}

impl ValuePattern {
    fn classify(text: &str) -> ValuePattern {
        let is_digits = |component: &str| {
            !component.is_empty() && component.bytes().all(|b| b.is_ascii_digit())
        };
        let components: Vec<&str> =
            text.split([' ', 'T']).next().unwrap_or("").split(['/', '.', '-']).collect();
        let is_short = |component: &&str| is_digits(component) && component.len() <= 2;
        let is_year = |component: &str| is_digits(component) && matches!(component.len(), 2 | 4);
        match components[..] {
            [a, b, c]
                if is_short(&b) && (is_short(&a) && is_year(c) || is_year(a) && is_short(&c)) =>
            {
                ValuePattern::Date
            }
            _ if text.parse::<f64>().is_ok() => ValuePattern::Number,
            _ if text.contains(',')
                && text.trim_start_matches('-').split([',', '.', ' ']).all(is_digits) =>
            {
                ValuePattern::NumberWithComma
            }
            _ if find_currency_symbol(text.as_bytes()).is_some() => ValuePattern::Amount,
            _ if normalise(&[NormalizationStep::Email], text).is_ok() => ValuePattern::Email,
            _ => ValuePattern::Other,
        }
    }

    fn merge(self, other: ValuePattern) -> ValuePattern {
        match (self, other) {
            _ if self == other => self,
            (ValuePattern::Number, ValuePattern::NumberWithComma)
            | (ValuePattern::NumberWithComma, ValuePattern::Number) => {
                ValuePattern::NumberWithComma
            }
            (ValuePattern::Amount, ValuePattern::Number | ValuePattern::NumberWithComma)
            | (ValuePattern::Number | ValuePattern::NumberWithComma, ValuePattern::Amount) => {
                ValuePattern::Amount
            }
            _ => ValuePattern::Other,
        }
    }
}

pub(super) struct ColumnProfile<'a> {
    /// In the order of [`make_candidate_fields`].
    candidates: [TypeCandidate<'a>; 5],
    max_chars: usize,
    digits: DigitStatistics,
    /// The spellings of its booleans, in lower case.
    boolean_spellings: BTreeSet<String>,
    pattern: Option<ValuePattern>,
    placeholders: BTreeSet<String>,
    /// Whether any number uses a spreadsheet's scientific notation, such as `1.2E+11`.
    has_exponent: bool,
    /// Whether any number is so large that, as a float, it may be a rounded integer.
    has_large_float: bool,
    /// Why no type can hold one of the values, worded to follow "since".
    unreadable_reason: Option<String>,
    /// The number of values that are times, less the number that `null_if_invalid` reads as NULL.
    valid_time_surplus: i64,
    /// Whether the source declares the column as text.
    is_typed_text: bool,
    scratch: String,
}

impl<'a> ColumnProfile<'a> {
    pub fn new(
        fields: &'a [Field; 5],
        settings: &'a Settings,
    ) -> Result<ColumnProfile<'a>, String> {
        let candidates = fields.each_ref().map(|field| TypeCandidate {
            field,
            reader: CellReader::new(field, settings).with_exponents(),
            values: Column::empty(field.ty),
            accepts_all: true,
            error: None,
            has_value: false,
            has_null: false,
            is_null: false,
        });
        if let Some(message) =
            candidates.iter().find_map(|candidate| candidate.reader.find_missing_setting())
        {
            return Err(message);
        }
        Ok(ColumnProfile {
            candidates,
            max_chars: 0,
            digits: DigitStatistics::default(),
            boolean_spellings: BTreeSet::new(),
            pattern: None,
            placeholders: BTreeSet::new(),
            has_exponent: false,
            has_large_float: false,
            unreadable_reason: None,
            valid_time_surplus: 0,
            is_typed_text: false,
            scratch: String::new(),
        })
    }

    pub fn set_inferred_format(&mut self, inferred_format: InferredFormat) {
        self.candidates
            .iter_mut()
            .for_each(|candidate| candidate.reader.set_inferred_format(inferred_format));
    }

    pub fn add_cell(&mut self, cell: Cell) -> Result<(), String> {
        let [text, number, boolean, date, timestamp] = &mut self.candidates;
        // Respect the source's types, except that text may still hold dates.
        match cell {
            Cell::Text(_) => {
                self.is_typed_text = true;
                number.accepts_all = false;
                boolean.accepts_all = false;
            }
            Cell::Boolean(_) => number.accepts_all = false,
            Cell::Timestamp(_) => date.accepts_all = false,
            _ => {}
        }
        let raw_text = match (text.read(cell), cell) {
            (Err(message), Cell::Written(bytes)) if bytes.len() <= MAX_CHARS.into() => {
                return Err(message);
            }
            (Err(_), Cell::Written(bytes) | Cell::Text(bytes) | Cell::Standard(bytes)) => {
                let is_text = str::from_utf8(bytes).is_ok_and(|text| !text.contains('\0'));
                self.unreadable_reason = Some(if is_text {
                    format!("it has over {MAX_CHARS} characters")
                } else {
                    "it is binary".into()
                });
                ""
            }
            (Ok(true), _) => text.values.data().as_strings().get(text.values.len() - 1),
            _ => "",
        };
        self.max_chars = self.max_chars.max(raw_text.chars().count());
        let raw_text = raw_text.trim();
        match (number.read(cell), cell) {
            (Ok(true), Cell::Single(value)) => {
                self.digits.add_floating();
                self.has_large_float |= value.abs() >= SINGLE_INTEGER_LIMIT;
            }
            (Ok(true), Cell::Double(value)) => {
                self.digits.add_floating();
                self.has_large_float |= value.abs() >= DOUBLE_INTEGER_LIMIT;
            }
            (Ok(true), Cell::Written(_)) => {
                let raw_text = &*number.reader.strip_currency(raw_text);
                // Spaces or a leading plus in an integer suggest a phone number.
                self.digits.is_identifier |=
                    raw_text.contains(' ') && !raw_text.contains(['.', ',']);
                self.digits.is_identifier |=
                    raw_text.starts_with('+') && !raw_text.contains(['.', ',']);
                self.has_exponent |= raw_text.contains("E+");
                self.has_large_float |= is_large_float(raw_text);
                self.digits
                    .add(number.reader.standardise_number(raw_text, &mut self.scratch), false);
            }
            (Ok(true), _) => {
                self.has_large_float |= is_large_float(raw_text);
                self.digits.add(raw_text, true);
            }
            _ => {}
        }
        if boolean.read(cell) == Ok(true) {
            self.boolean_spellings.insert(raw_text.to_ascii_lowercase());
        }
        _ = date.read(cell);
        self.valid_time_surplus +=
            if timestamp.read(cell) == Ok(true) { 1 } else { -i64::from(!raw_text.is_empty()) };
        if is_null_placeholder(raw_text) {
            self.placeholders.insert(raw_text.into());
        } else if self.pattern != Some(ValuePattern::Other) && !raw_text.is_empty() {
            let pattern = ValuePattern::classify(raw_text);
            self.pattern = Some(self.pattern.map_or(pattern, |previous| previous.merge(pattern)));
        }
        Ok(())
    }

    pub fn end_row(&mut self, is_counted: bool) {
        self.candidates
            .iter_mut()
            .for_each(|candidate| candidate.has_null |= is_counted && candidate.is_null);
    }

    /// Returns the inferred field, or `None` if no type can represent the values.
    pub fn infer_field(&self) -> Option<Field> {
        let [text, number, boolean, date, timestamp] = &self.candidates;
        let is_pair = |pair: &[&str; 2]| self.boolean_spellings.iter().eq(pair);
        let is_boolean = BOOLEAN_PAIRS.iter().any(is_pair)
            || self.boolean_spellings.iter().all(|word| BOOLEAN_PAIRS[0].contains(&&word[..]));
        // With `null_if_invalid`, ids such as 20019876 would be dates that do not exist.
        let may_be_time = self.valid_time_surplus >= 0 || !number.is_viable();
        let (candidate, ty) = match self.digits.infer_type() {
            _ if self.unreadable_reason.is_some() => return None,
            _ if date.is_viable() && may_be_time => (date, Type::Date),
            _ if timestamp.is_viable() && may_be_time => (timestamp, Type::Timestamp),
            _ if boolean.is_viable() && is_boolean => (boolean, Type::Boolean),
            Some(ty) if number.is_viable() => (number, ty),
            _ if !text.accepts_all => return None,
            _ => {
                let capacity = (self.max_chars + self.max_chars.div_ceil(4)).next_power_of_two();
                (text, Type::Text { chars: capacity.clamp(4, MAX_CHARS.into()) as u16 })
            }
        };
        Some(Field {
            ty,
            nullable: candidate.has_null || !candidate.has_value,
            ..candidate.field.clone()
        })
    }

    /// Returns a warning for the data owner, worded to follow the column's name.
    pub fn make_warning(&self) -> Option<String> {
        let [text, number, _, _, timestamp] = &self.candidates;
        let Some(field) = self.infer_field() else {
            let reason = self.unreadable_reason.as_deref().or(text.get_rejection_cause());
            return Some(format!("is left out, since {}", reason.unwrap_or_default()));
        };
        let retry_hint = "in the sources file, and draft again";
        Some(match self.pattern {
            _ if field.ty == Type::Double && self.has_exponent => {
                "has exponents; if it holds ids, a spreadsheet has dropped their last digits, so export it as text".into()
            }
            _ if field.ty == Type::Double && self.has_large_float => {
                "has floats too large to tell consecutive integers apart; if it holds ids, their last digits are lost, so export it as integers or text".into()
            }
            _ if !field.ty.is_text() => return None,
            _ if !text.has_value => {
                "has no values, so its type is unknown; correct it".into()
            }
            Some(ValuePattern::Number | ValuePattern::NumberWithComma | ValuePattern::Amount) if self.is_typed_text => {
                "stays text, as it is in its source; if it holds numbers, give it their type".into()
            }
            Some(ValuePattern::NumberWithComma) => format!(
                "stays text, since its commas could mark decimals or thousands; if decimals, set \
                 `decimal_comma = true` {retry_hint}"
            ),
            Some(ValuePattern::Number | ValuePattern::Date | ValuePattern::Email) if !self.placeholders.is_empty() => {
                let list = Vec::from_iter(&self.placeholders);
                format!("has what may stand for no value; if so, set `null = {list:?}` {retry_hint}")
            }
            Some(ValuePattern::Date) => format!("stays text, since {}, and draft again", timestamp.get_rejection_cause()?),
            Some(ValuePattern::Amount) => format!("stays text, since {}, and draft again", number.get_rejection_cause()?),
            Some(ValuePattern::Number) if self.digits.is_identifier => {
                "stays text, since as a number it would lose a leading zero, a plus or digits"
                    .into()
            }
            Some(ValuePattern::Number) if !number.accepts_all => format!(
                "stays text, since its points could mark decimals or thousands; if decimals, set \
                 `decimal_comma = false` {retry_hint}"
            ),
            Some(ValuePattern::Email) => {
                let name = super::quote_toml_key(&field.name);
                format!(
                    "holds email addresses; to match on it, add normalise = {{ {name} = \"email\" }} after `from`"
                )
            }
            _ => return None,
        })
    }
}
