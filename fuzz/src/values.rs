//! Blocks of rows, and the text that the card's SQL functions parse.

use crate::FuzzTarget;
use crate::engine::rows::{self, TYPES};
use crate::input::{UnstructuredExt, generate_random_seeds};
use crate::messages::create_legacy_key;
use arbitrary::Unstructured;
use strongroom_crypto::legacy::expand_key;
use strongroom_protocol::block::{BlockLayout, TextCapacity};
use strongroom_protocol::column::Batch;
use strongroom_protocol::expr::{ColumnId, Expr, Op, TextFunction};
use strongroom_protocol::legacy::{KeyedCall, KeyedFunction, PlaintextEncoding};
use strongroom_protocol::logical_plan::Attribute;
use strongroom_protocol::message::DataError;
use strongroom_protocol::text::{self, ExcessDigitsPolicy};
use strongroom_protocol::types::{MAX_CHARS, Type, Value};
use strongroom_query::eval;

/// The input selects some columns, then byte ranges to overwrite in a valid block of them.
pub const BLOCK: FuzzTarget = FuzzTarget {
    name: "block",
    run: |input| {
        let mut input = Unstructured::new(input);
        let columns = 0..input.read_index(5) as u32;
        let attr = |id| Attribute {
            id: ColumnId(id),
            ty: input.read_choice(TYPES),
            nullable: input.read_bool(),
        };
        let attrs: Vec<Attribute> = columns.map(attr).collect();
        let layout = BlockLayout::new(
            &attrs,
            input.read_choice(&[TextCapacity::Pooled, TextCapacity::Full]),
        );
        let valid_batch =
            rows::generate_batch(&attrs, input.read_index(9), false, &mut input.read_rng());
        let mut block = rows::encode_blocks(&layout, &valid_batch);
        block.resize(layout.get_block_bytes(), 0);
        while !input.is_empty() {
            // The row count and the first lengths are near the start.
            let offset = input.read_index(block.len()) >> input.read_index(16);
            let length = input.read_index(16);
            block[offset..]
                .iter_mut()
                .zip(input.read_up_to(length))
                .for_each(|(to, from)| *to = *from);
        }
        let Ok(batch) = layout.decode(&block) else { return false };
        assert!(batch.rows <= layout.rows_per_block);
        for (column, attr) in batch.columns.iter().zip(&attrs) {
            assert!(column.len() == batch.rows && (attr.nullable || column.nulls().is_none()));
            assert!((0..batch.rows).all(|r| column.value(r).fits(attr.ty)));
        }
        let values = |batch: Batch| rows::iter_rows(&batch).collect::<Vec<_>>();
        let round_trip = layout
            .decode(&rows::encode_blocks(&layout, &batch)[..layout.get_block_bytes()])
            .unwrap();
        assert_eq!(values(round_trip), values(batch));
        true
    },
    seeds: |_| generate_random_seeds(16, 24),
};

/// Evaluates `op` on `texts` as the card does. Returns `None` if a text is not a valid literal.
fn evaluate_on_texts(op: Op, texts: &[&str]) -> Option<Result<Value, DataError>> {
    let literal = |text: &&str| {
        let ty = Type::Text { chars: MAX_CHARS };
        Expr::new(Op::Literal(Value::Text(text.to_string()), ty), Vec::new())
    };
    Some(eval::evaluate_constant(
        &Expr::new(op, texts.iter().map(literal).collect::<Option<_>>()?).unwrap(),
    ))
}

/// Two texts, with a NUL between them.
fn split_at_nul(input: &[u8]) -> Option<(&str, &str)> {
    str::from_utf8(input).ok()?.split_once('\0')
}

/// The input is cast to every type.
pub const CAST: FuzzTarget = FuzzTarget {
    name: "cast",
    run: |input| {
        let Ok(input) = str::from_utf8(input) else { return false };
        let mut accepted = false;
        for &ty in TYPES.iter().filter(|ty| !ty.is_text()) {
            let cast = evaluate_on_texts(Op::Cast(ty), &[input]);
            if ty == Type::BigInt
                && let (Ok(expected), Some(cast)) = (input.parse::<i64>(), &cast)
            {
                assert_eq!(*cast, Ok(Value::Int(expected.into())));
            }
            let Some(Ok(Value::Int(value))) = cast else { continue };
            let mut formatted = String::new();
            text::format(value, ty, &mut formatted);
            assert!(
                Value::Int(value).fits(ty) && text::fits_varchar(&formatted, ty.chars()),
                "{formatted}"
            );
            assert_eq!(
                text::parse(formatted.as_bytes(), ty, ExcessDigitsPolicy::Reject),
                Ok(value)
            );
            accepted = true;
        }
        accepted
    },
    seeds: |_| {
        let texts =
            ["yes", " -12 ", "+1.50e3", "1e-320", "2024-02-29", "9999/12/31T23:59:59.9999995Z"];
        texts.map(Vec::from).into()
    },
};

/// A reference `LIKE`, which tracks the prefixes of `text` that the pattern so far matches.
fn evaluate_like_reference(text: &str, pattern: &str) -> Option<bool> {
    let text: Vec<char> = text.chars().collect();
    let mut pattern = pattern.chars();
    let mut prefixes: Vec<bool> = (0..=text.len()).map(|length| length == 0).collect();
    while let Some(next) = pattern.next() {
        let expected_char = if next == '\\' { pattern.next()? } else { next };
        let longer = |length: usize| match next {
            '%' => prefixes[..=length].contains(&true),
            _ => {
                length > 0
                    && prefixes[length - 1]
                    && (next == '_' || text[length - 1] == expected_char)
            }
        };
        prefixes = (0..=text.len()).map(longer).collect();
    }
    prefixes.pop()
}

pub const LIKE: FuzzTarget = FuzzTarget {
    name: "like",
    run: |input| {
        let Some((text, pattern)) = split_at_nul(input).filter(|_| input.len() <= 200) else {
            return false;
        };
        let op = Op::Text(TextFunction::Like { escape: Some('\\') });
        let Some(result) = evaluate_on_texts(op, &[text, pattern]) else { return false };
        let expected = evaluate_like_reference(text, pattern).map(|truth| Value::Int(truth.into()));
        assert_eq!(result, expected.ok_or(DataError::Domain));
        result.is_ok()
    },
    seeds: |_| ["50%_off\x0050\\%%o_f", "żółć ab\0%ó_%_b", "aab\0%ab%"].map(Vec::from).into(),
};

/// The input is a ciphertext or a message, and then an initial vector or a MAC.
pub const LEGACY: FuzzTarget = FuzzTarget {
    name: "legacy",
    run: |input| {
        let Some((first, second)) = split_at_nul(input) else { return false };
        let call = |function: KeyedFunction| {
            let schedule = Some(expand_key(function.get_key_kind(), &create_legacy_key()));
            evaluate_on_texts(
                Op::Keyed(KeyedCall { function, key: "key".into(), schedule }),
                &[first, second],
            )
        };
        let is_hex = |text: &str, unit: usize| {
            text.len().is_multiple_of(unit) && text.bytes().all(|digit| digit.is_ascii_hexdigit())
        };
        let blocks = is_hex(first, 16) && is_hex(second, 16) && second.len() == 16;
        let mac = is_hex(second, 2) && (8..=16).contains(&second.len());
        let decrypts = [PlaintextEncoding::Hex, PlaintextEncoding::Pkcs5, PlaintextEncoding::Zeros]
            .map(|plaintext| (KeyedFunction::DecryptCbc(plaintext), blocks));
        let verifies = [(KeyedFunction::VerifyX99, mac), (KeyedFunction::VerifyX919, mac)];
        for (function, well_formed) in decrypts.into_iter().chain(verifies) {
            let Some(result) = call(function) else { return false };
            assert_eq!(result != Err(DataError::InvalidHex), well_formed);
            assert!(!matches!(result, Ok(Value::Text(text)) if text.contains('\0')));
        }
        blocks || mac
    },
    seeds: |_| ["47D97605F601ec7a\x001122334455667788", "PAY 10\0a7bdf5ad"].map(Vec::from).into(),
};
