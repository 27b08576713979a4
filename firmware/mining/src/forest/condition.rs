//! Conditions on a feature, written as SQL.

use super::CategoryNames;
use crate::threshold::SplitThreshold;
use alloc::string::String;
use strongroom_protocol::text;
use strongroom_protocol::types::Field;

/// Words that PostgreSQL accepts as a column name only when quoted.
const RESERVED_WORDS: &str = "all analyse analyze and any array as asc asymmetric authorization \
    binary both case cast check collate collation column concurrently constraint create cross \
    current_catalog current_date current_role current_schema current_time current_timestamp \
    current_user default deferrable desc distinct do else end except false fetch for foreign freeze \
    from full grant group having ilike in initially inner intersect into is isnull join lateral \
    leading left like limit localtime localtimestamp natural not notnull null offset on only or \
    order outer overlaps placing primary references returning right select session_user similar \
    some symmetric system_user table tablesample then to trailing true union unique user using \
    variadic verbose when where window with";

#[derive(Clone, Copy)]
pub enum FeatureCondition {
    AtLeast(SplitThreshold),
    Below(SplitThreshold),
    /// The key of a category.
    Equals(i128),
}

impl FeatureCondition {
    /// Appends the condition to `out`. `feature.name` must come from [`quote_identifier`].
    pub fn write_sql(self, feature: &Field, names: &CategoryNames, out: &mut String) {
        out.push_str(&feature.name);
        out.push_str(match self {
            FeatureCondition::AtLeast(_) => " >= ",
            FeatureCondition::Below(_) => " < ",
            FeatureCondition::Equals(_) => " = ",
        });
        match self {
            FeatureCondition::AtLeast(bound) | FeatureCondition::Below(bound) => {
                bound.write_literal(feature.ty, out)
            }
            FeatureCondition::Equals(key) if feature.ty.is_text() => {
                write_quoted(names[&(key as i64)].as_deref().unwrap_or_default(), '\'', out);
            }
            FeatureCondition::Equals(key) => text::format(key, feature.ty, out),
        }
    }
}

/// Returns `name` as an SQL identifier, quoted only if necessary.
pub fn quote_identifier(name: &str) -> String {
    let is_plain = name.starts_with(|first: char| !first.is_ascii_digit())
        && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'))
        && RESERVED_WORDS.split(' ').all(|word| word != name);
    if is_plain {
        return name.into();
    }
    let mut quoted = String::with_capacity(name.len() + 2);
    write_quoted(name, '"', &mut quoted);
    quoted
}

pub fn write_quoted(text: &str, quote_char: char, out: &mut String) {
    out.push(quote_char);
    for character in text.chars() {
        out.extend(core::iter::repeat_n(character, 1 + usize::from(character == quote_char)));
    }
    out.push(quote_char);
}
