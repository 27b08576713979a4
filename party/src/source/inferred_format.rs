//! Infers a column's number and date format from its first values.

use super::currency::strip_affix;
use super::dates::{self, DateFieldOrder};
use super::numbers::{self, DecimalSeparator};
use strongroom_protocol::types::Type;

/// The format of a column in an untyped file. A later value that contradicts it is rejected.
#[derive(Clone, Copy, Debug)]
pub struct InferredFormat {
    pub(super) decimal_separator: DecimalSeparator,
    pub(super) date_order: Option<DateFieldOrder>,
}

impl InferredFormat {
    /// Infers the format from the sample `cells` of a file whose field separator is `separator`.
    pub(super) fn infer<'a>(
        cells: impl Iterator<Item = &'a [u8]> + Clone,
        separator: u8,
    ) -> InferredFormat {
        let scratch = &mut String::new();
        let decimal_separator = find_unanimous(
            cells.clone().filter_map(|cell| numbers::infer_separator(&strip_affix(cell), scratch)),
        );
        InferredFormat {
            decimal_separator: decimal_separator.unwrap_or(if separator == b',' {
                DecimalSeparator::AssumedPoint
            } else {
                DecimalSeparator::Unknown
            }),
            date_order: find_unanimous(cells.filter_map(dates::infer_order)),
        }
    }

    pub(super) fn for_type(self, ty: Type) -> InferredFormat {
        let decimal_separator = match self.decimal_separator {
            _ if !ty.is_number() => DecimalSeparator::AssumedPoint,
            // With fewer than three decimal places, `1.000` could equally mean one thousand.
            DecimalSeparator::AssumedPoint if ty != Type::Double && ty.scale() < 3 => {
                DecimalSeparator::Unknown
            }
            decimal_separator => decimal_separator,
        };
        InferredFormat { decimal_separator, ..self }
    }
}

fn find_unanimous<T: PartialEq>(mut values: impl Iterator<Item = T>) -> Option<T> {
    values.next().filter(|first| values.all(|other| other == *first))
}
