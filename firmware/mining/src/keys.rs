//! Keys: the integer encoding by which learners compare a feature's values.

use strongroom_protocol::column::{Column, ColumnData};
use strongroom_protocol::types::{Repr, Type};

/// Doubles that differ only in this many low bits (equal to about 12 digits) share a key. Rounding
/// noise then causes no split, and a threshold fits between any two keys.
const NOISE_BITS: u32 = 12;

/// Whether a feature's values are categories. All others are ordered.
pub fn is_category(ty: Type) -> bool {
    ty == Type::Boolean || ty.is_text()
}

pub fn get_repr(ty: Type) -> Repr {
    if ty.is_text() { Repr::I64 } else { ty.repr() }
}

/// Returns the key of `column` at `row`, which must not be NULL.
#[inline]
pub fn encode_row(ty: Type, column: &Column, row: usize) -> i128 {
    match column.data() {
        ColumnData::Text(texts) => encode_text(texts.get_bytes(row)).into(),
        _ => encode_value(ty, column.int(row)),
    }
}

/// Returns the key of `value`. `ty` must not be text.
#[inline]
pub fn encode_value(ty: Type, value: i128) -> i128 {
    match ty {
        Type::Double => ((value as i64).saturating_add(1 << (NOISE_BITS - 1)) >> NOISE_BITS).into(),
        _ => value,
    }
}

/// Returns the minimum value of the ordered type `ty` whose key is `key`.
pub fn decode_min_value(ty: Type, key: i128) -> i128 {
    match ty {
        Type::Double => (key << NOISE_BITS) - (1 << (NOISE_BITS - 1)),
        _ => key,
    }
}

/// A 48-bit hash followed by the 16-bit length. Each category takes eight bytes, and a tree can
/// reserve memory for its name from the key alone.
pub fn encode_text(text: &[u8]) -> i64 {
    let hash = text.iter().fold(0, |hash, &byte| mix_hash(hash ^ u64::from(byte)));
    (mix_hash(hash) << 16 | text.len() as u64) as i64
}

/// The byte length of the text whose key is `key`.
pub fn get_text_len(key: i64) -> usize {
    usize::from(key as u16)
}

/// A bijective hash step that diffuses each bit over the word.
#[inline]
pub fn mix_hash(word: u64) -> u64 {
    let product = word.wrapping_add(1).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    product ^ product >> 32
}
