//! Generates rows for any columns. Most values come from a small set, so that rows join and group,
//! and some are extreme.

use fastrand::Rng;
use strongroom_protocol::block::{BlockLayout, BlockWriter};
use strongroom_protocol::column::{Batch, Column};
use strongroom_protocol::logical_plan::Attribute;
use strongroom_protocol::types::{Repr, Type, Value, double_to_key, pow10};

/// Every type, at each size where its representation changes.
pub const TYPES: &[Type] = &[
    Type::Int,
    Type::Boolean,
    Type::SmallInt,
    Type::BigInt,
    Type::Double,
    Type::Date,
    Type::Timestamp,
    Type::Decimal { precision: 1, scale: 1 },
    Type::Decimal { precision: 9, scale: 2 },
    Type::Decimal { precision: 18, scale: 0 },
    Type::Decimal { precision: 19, scale: 2 },
    Type::Decimal { precision: 38, scale: 0 },
    Type::Decimal { precision: 38, scale: 38 },
    Type::Text { chars: 0 },
    Type::Text { chars: 1 },
    Type::Text { chars: 16 },
    Type::Text { chars: 64 },
    Type::Text { chars: 3000 },
];

/// With `allows_out_of_range`, the value may be any that a block can encode, even outside the range
/// of `ty`.
pub fn generate_value(ty: Type, allows_out_of_range: bool, rng: &mut Rng) -> Value {
    let (min, max) = ty.range();
    let bits = match ty.repr() {
        Repr::I32 => 32,
        Repr::I64 => 64,
        Repr::I128 => 128,
        Repr::Text => {
            let texts = ["", "a", "b", "1", "%_", "é😀", "2024-01-31", "0123456789abcdef"];
            let text = rng.choice(texts).unwrap().chars();
            let repeat_count = if rng.u8(..8) == 0 { usize::MAX } else { 1 };
            let chars = ty.chars().into();
            let length = text.clone().count().saturating_mul(repeat_count).min(chars);
            return Value::Text(text.cycle().take(length).collect());
        }
    };
    let small = match ty {
        Type::Double => double_to_key(f64::from(rng.i8(-2..6)) / 2.0).into(),
        _ => rng.i128(-1..4) * pow10(ty.scale().min(37)),
    };
    Value::Int(match rng.u8(..12) {
        0..4 if allows_out_of_range => {
            [i128::MIN, i128::MAX, rng.i128(..)][rng.usize(..3)] >> (128 - bits)
        }
        0 => min,
        1 => max,
        2 => rng.i128(min..=max),
        _ => small.clamp(min, max),
    })
}

pub fn generate_batch(
    attrs: &[Attribute],
    rows: usize,
    allows_out_of_range: bool,
    rng: &mut Rng,
) -> Batch {
    let column = |attr: &Attribute| {
        let mut column = Column::empty(attr.ty);
        for _ in 0..rows {
            let null = attr.nullable && rng.u8(..5) == 0;
            column.push(&if null {
                Value::Null
            } else {
                generate_value(attr.ty, allows_out_of_range, rng)
            });
        }
        column
    };
    Batch::new(rows, attrs.iter().map(column))
}

/// Returns at least one block, even for an empty batch.
pub fn encode_blocks(layout: &BlockLayout, batch: &Batch) -> Vec<u8> {
    let mut writer = BlockWriter::new(layout.clone());
    let mut blocks = Vec::new();
    let Ok(()) = writer.push(batch, &mut |block| {
        blocks.extend_from_slice(block);
        Ok::<_, std::convert::Infallible>(())
    });
    [&blocks, writer.flush()].concat()
}

pub fn iter_rows(batch: &Batch) -> impl Iterator<Item = Vec<Value>> {
    (0..batch.rows).map(|row| batch.columns.iter().map(|column| column.value(row)).collect())
}
