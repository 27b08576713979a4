//! Configuration and result schemas of frequent itemset and sequential pattern mining.

use crate::model::PROBABILITY_TYPE;
use crate::model_spec::ModelTableFunction;
use crate::types::{Field, MAX_CHARS, Type};
use alloc::string::String;
use alloc::vec;
use alloc::vec::Vec;
use serde::{Deserialize, Serialize};

/// The maximum number of items in a pattern.
pub const MAX_LENGTH: u16 = 100;

/// The item count that sizes the pattern column when `max_length` is unset. No itemset is longer,
/// since its subsets would not fit in the card's memory.
const DEFAULT_LENGTH: u16 = 20;

/// The maximum width of the pattern column, unless `max_length` is set or one item is wider.
const DEFAULT_MAX_CHARS: u32 = 1000;

/// Separates the items of an itemset. [`ELEMENT_SEPARATOR`] separates the elements of a sequence.
pub const ITEM_SEPARATOR: &str = ",";
pub const ELEMENT_SEPARATOR: &str = " -> ";

/// The type of `lift`, which is at most the number of baskets.
pub const LIFT_TYPE: Type = Type::Decimal { precision: 16, scale: 6 };

/// A decimal fixed-point number from 0 to 1, so that 0.1 × 730 is exactly 73.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct DecimalFraction(pub u64);

impl DecimalFraction {
    pub const DECIMAL_PLACES: usize = 15;
    pub const ONE: DecimalFraction =
        DecimalFraction(10u64.pow(DecimalFraction::DECIMAL_PLACES as u32));

    /// Returns `self * total`, rounded up.
    pub fn multiply_ceil(self, total: u32) -> u32 {
        (u128::from(self.0) * u128::from(total)).div_ceil(DecimalFraction::ONE.0.into()) as u32
    }

    pub fn is_reached(self, count: u32, total: u32) -> bool {
        u128::from(count) * u128::from(DecimalFraction::ONE.0)
            >= u128::from(self.0) * u128::from(total)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PatternKind {
    /// Itemsets, and the rules among them.
    Baskets {
        min_confidence: DecimalFraction,
    },
    Sequences,
}

/// The training rows have exactly the columns of [`PatternKind::get_column_names`], and are sorted
/// by them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PatternMiningConfig {
    pub kind: PatternKind,
    pub min_support: DecimalFraction,
    /// The maximum number of items in a mined pattern.
    pub max_length: Option<u16>,
}

/// Why patterns cannot be mined from the given columns.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PatternMiningConfigError {
    #[error("its training rows have the wrong number of columns")]
    Columns,
    #[error("the item `{column}` is a {ty}; make it an integer or text")]
    ItemType { column: String, ty: Type },
    #[error("`min_support` must be a fraction above 0 and at most 1, such as 0.01 for 1%")]
    MinSupport,
    #[error("`min_confidence` must be a fraction from 0 to 1, such as 0.8 for 80%")]
    MinConfidence,
    #[error("`max_length` is {0}; it must be from 1 to {MAX_LENGTH}")]
    MaxLength(u16),
}

impl PatternKind {
    pub fn get_column_names(self) -> &'static [&'static str] {
        match self {
            PatternKind::Baskets { .. } => &["basket", "item"],
            PatternKind::Sequences => &["sequence", "time", "item"],
        }
    }
}

impl PatternMiningConfig {
    /// Validates the configuration against the training schema `fields`. Other methods that take
    /// `fields` assume that this succeeded.
    pub fn validate(&self, fields: &[Field]) -> Result<(), PatternMiningConfigError> {
        let item = fields.last().filter(|_| fields.len() == self.kind.get_column_names().len());
        let Field { name, ty, .. } = item.ok_or(PatternMiningConfigError::Columns)?;
        match (self.kind, self.max_length) {
            _ if !(ty.is_integer() || ty.is_text()) => {
                Err(PatternMiningConfigError::ItemType { column: name.clone(), ty: *ty })
            }
            _ if !(DecimalFraction(1)..=DecimalFraction::ONE).contains(&self.min_support) => {
                Err(PatternMiningConfigError::MinSupport)
            }
            (PatternKind::Baskets { min_confidence }, _)
                if min_confidence > DecimalFraction::ONE =>
            {
                Err(PatternMiningConfigError::MinConfidence)
            }
            (_, Some(length)) if !(1..=MAX_LENGTH).contains(&length) => {
                Err(PatternMiningConfigError::MaxLength(length))
            }
            _ => Ok(()),
        }
    }

    /// Returns the width of the pattern column, for items of type `item`.
    pub fn get_pattern_chars(&self, item: Type) -> u16 {
        let length = self.max_length.unwrap_or(DEFAULT_LENGTH);
        let (length, separator) = match self.kind {
            PatternKind::Baskets { .. } => (length.min(DEFAULT_LENGTH), ITEM_SEPARATOR),
            PatternKind::Sequences => (length, ELEMENT_SEPARATOR),
        };
        let item_chars = u32::from(get_item_chars(item));
        let separator = separator.len() as u32;
        let total_chars = u32::from(length) * (item_chars + separator) - separator;
        let max_chars = if self.max_length.is_some() {
            MAX_CHARS.into()
        } else {
            DEFAULT_MAX_CHARS.max(item_chars)
        };
        total_chars.min(max_chars) as u16
    }

    /// Returns the width of the `consequent` column, for items of type `item`.
    pub fn get_consequent_chars(item: Type) -> u16 {
        // The antecedent and the consequent together must be within `MAX_ROW_CHARS`.
        get_item_chars(item).min(MAX_CHARS / 2)
    }

    /// Returns the result schema of `function`, or `None` if the model does not support it. The
    /// numeric columns are nullable because `min_group` can suppress them.
    pub fn get_table_function_fields(
        &self,
        function: ModelTableFunction,
        fields: &[Field],
    ) -> Option<Vec<Field>> {
        let item = fields.last()?.ty;
        let field = |name: &str, ty: Type| Field { name: name.into(), ty, nullable: !ty.is_text() };
        let text = Type::Text { chars: self.get_pattern_chars(item) };
        let support = field("support", Type::BigInt);
        match (self.kind, function) {
            (PatternKind::Baskets { .. }, ModelTableFunction::Itemsets) => {
                Some(vec![field("items", text), support])
            }
            (PatternKind::Baskets { .. }, ModelTableFunction::Rules) => Some(vec![
                field("antecedent", text),
                field(
                    "consequent",
                    Type::Text { chars: PatternMiningConfig::get_consequent_chars(item) },
                ),
                support,
                field("confidence", PROBABILITY_TYPE),
                field("lift", LIFT_TYPE),
            ]),
            (PatternKind::Sequences, ModelTableFunction::Patterns) => {
                Some(vec![field("pattern", text), support])
            }
            _ => None,
        }
    }
}

/// Returns the maximum width of a formatted item. Text may be quoted, with inner quotes doubled.
fn get_item_chars(item: Type) -> u16 {
    if item.is_text() { (2 * item.chars() + 2).min(MAX_CHARS) } else { item.chars() }
}
