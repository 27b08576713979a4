//! Seeded round trips of values through text and blocks.

use alloc::string::String;
use alloc::vec::Vec;
use fastrand::Rng;
use strongroom_protocol::block::{BlockLayout, BlockWriter, TextCapacity};
use strongroom_protocol::column::{Batch, Column};
use strongroom_protocol::expr::ColumnId;
use strongroom_protocol::logical_plan::Attribute;
use strongroom_protocol::text::{ExcessDigitsPolicy, ValueParseError, format, parse};
use strongroom_protocol::types::{MAX_PRECISION, Type, Value, pow10};

/// The emulated card is slow, so it runs fewer rounds.
const ROUNDS: u32 = if cfg!(target_arch = "powerpc") { 10 } else { 300 };

fn random_decimal_type(rng: &mut Rng) -> Type {
    let precision = rng.u8(1..=MAX_PRECISION);
    Type::Decimal { precision, scale: rng.u8(..=precision) }
}

/// Any type but text.
fn random_scalar_type(rng: &mut Rng) -> Type {
    use Type::{BigInt, Boolean, Date, Double, Int, SmallInt, Timestamp};
    let plain = [Boolean, SmallInt, Int, BigInt, Double, Date, Timestamp];
    plain.get(rng.usize(..10)).copied().unwrap_or_else(|| random_decimal_type(rng))
}

/// Returns a value of random magnitude, biased towards the ends of the type's range.
fn random_scalar(rng: &mut Rng, ty: Type) -> i128 {
    let (min, max) = ty.range();
    match rng.u8(..6) {
        0 => min,
        1 => max,
        2 => rng.i128(min..=max) >> rng.u32(..=max.ilog2()),
        _ => rng.i128(min..=max),
    }
}

fn format_value(value: i128, ty: Type) -> String {
    let mut text = String::new();
    format(value, ty, &mut text);
    text
}

#[test]
fn every_value_round_trips_through_text() {
    let rng = &mut Rng::with_seed(1);
    for _ in 0..200 * ROUNDS {
        let ty = random_scalar_type(rng);
        let value = random_scalar(rng, ty);
        let text = format_value(value, ty);
        assert!(text.len() <= ty.chars().into(), "{text} as {ty}");
        assert_eq!(
            parse(text.as_bytes(), ty, ExcessDigitsPolicy::Reject),
            Ok(value),
            "{text} as {ty}"
        );
    }
}

#[test]
fn excess_digits_are_rejected_or_rounded_away_from_zero() {
    let rng = &mut Rng::with_seed(2);
    for _ in 0..200 * ROUNDS {
        let from = random_decimal_type(rng);
        let to = random_decimal_type(rng);
        let value = random_scalar(rng, from);
        let unit = pow10(from.scale().abs_diff(to.scale()));
        let (rounded, exact) = match from.scale() > to.scale() {
            true => (Some((value + value.signum() * unit / 2) / unit), value % unit == 0),
            false => (value.checked_mul(unit), true),
        };
        let rounded =
            rounded.filter(|&value| Value::Int(value).fits(to)).ok_or(ValueParseError::Range);
        let with_exponent = alloc::format!("{value}e-{}", from.scale());
        for text in [format_value(value, from), with_exponent] {
            assert_eq!(
                parse(text.as_bytes(), to, ExcessDigitsPolicy::Round),
                rounded,
                "{text} as {to}"
            );
            let strict = parse(text.as_bytes(), to, ExcessDigitsPolicy::Reject).ok();
            assert_eq!(strict, rounded.ok().filter(|_| exact), "{text} as {to}");
        }
    }
}

#[test]
fn corrupt_text_parses_to_error_or_valid_value() {
    let rng = &mut Rng::with_seed(3);
    for _ in 0..200 * ROUNDS {
        let ty = random_scalar_type(rng);
        let mut text = format_value(random_scalar(rng, ty), ty).into_bytes();
        for _ in 0..rng.u8(1..4) {
            text.insert(rng.usize(..=text.len()), *rng.choice(b"09-+.e: TZ\xff").unwrap());
        }
        let value = parse(&text, ty, ExcessDigitsPolicy::Round).ok();
        assert!(value.is_none_or(|value| Value::Int(value).fits(ty)), "{text:?} as {ty}");
    }
}

fn random_column(rng: &mut Rng, attribute: &Attribute, rows: usize) -> Column {
    let mut column = Column::empty(attribute.ty);
    for _ in 0..rows {
        column.push(&match attribute.ty {
            _ if attribute.nullable && rng.u8(..4) == 0 => Value::Null,
            Type::Text { chars } => {
                let length = rng.u16(..=2 * chars).min(chars);
                Value::Text(
                    (0..length)
                        .map(|_| rng.choice(['a', 'é', '語', '🦀', '🦀']).unwrap())
                        .collect(),
                )
            }
            ty => Value::Int(random_scalar(rng, ty)),
        });
    }
    column
}

fn iter_rows(batch: &Batch) -> impl Iterator<Item = Vec<Value>> {
    (0..batch.rows).map(|row| batch.columns.iter().map(|column| column.value(row)).collect())
}

#[test]
fn rows_round_trip_through_blocks() {
    let rng = &mut Rng::with_seed(4);
    for _ in 0..ROUNDS {
        let count = rng.u32(..6);
        let attribute = |id| {
            let text = Type::Text { chars: rng.choice([0, 1, 10, 63, 64, 300]).unwrap() };
            let ty = if rng.u8(..3) == 0 { text } else { random_scalar_type(rng) };
            Attribute { id: ColumnId(id), ty, nullable: rng.bool() }
        };
        let attributes: Vec<Attribute> = (0..count).map(attribute).collect();
        let layout = BlockLayout::new(
            &attributes,
            rng.choice([TextCapacity::Pooled, TextCapacity::Full]).unwrap(),
        );
        let count = rng.usize(..3 * layout.rows_per_block);
        let batch = Batch::new(
            count,
            attributes.iter().map(|attribute| random_column(rng, attribute, count)),
        );

        let mut writer = BlockWriter::new(layout.clone());
        let mut decoded = Vec::new();
        let mut receive =
            |block: &[u8]| layout.decode(block).map(|batch| decoded.extend(iter_rows(&batch)));
        for chunk in batch.chunks(rng.usize(1..=2 * layout.rows_per_block)) {
            writer.push(&chunk, &mut receive).unwrap();
        }
        receive(writer.flush()).unwrap();
        assert!(decoded.into_iter().eq(iter_rows(&batch)), "{attributes:?}");
    }
}
