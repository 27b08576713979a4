//! `CAST`, as PostgreSQL defines it.

use super::number::{divide_rounded, encode_finite, multiply128, scale_to_double};
use super::text::take_chars;
use super::{Operand, OperatorCall};
use alloc::string::String;
use core::fmt::Write;
use strongroom_protocol::calendar::{DAY_MICROS, split_timestamp};
use strongroom_protocol::column::{Column, ColumnInteger};
use strongroom_protocol::expr::Rounding;
use strongroom_protocol::message::DataError;
use strongroom_protocol::text::{ExcessDigitsPolicy, format, parse};
use strongroom_protocol::types::{Repr, Type, pow10};

pub(super) fn cast(call: OperatorCall, arg: &Operand) -> Column {
    let from = arg.ty;
    let to = call.ty;
    match (from, to) {
        (_, Type::Text { chars }) => call.map_rows_to_text(&mut |row, output| {
            match from {
                Type::Text { .. } => output.push_str(arg.get_text(row)),
                _ => format(arg.get_integer(row), from, output),
            }
            output.truncate(take_chars(output, chars.into()).len());
            Ok(())
        }),
        (Type::Text { .. }, _) => call.map_rows(&mut |row| {
            let excess = if to.is_integer() {
                ExcessDigitsPolicy::Reject
            } else {
                ExcessDigitsPolicy::Round
            };
            parse(arg.get_text(row).as_bytes(), to, excess).map_err(|_| DataError::InvalidText)
        }),
        _ if from == to || from == Type::Boolean => {
            call.map_rows(&mut |row| Ok(arg.get_integer(row)))
        }
        (_, Type::Boolean) => call.map_rows(&mut |row| Ok((arg.get_integer(row) != 0).into())),
        (Type::Date, _) => {
            call.map_rows(&mut |row| Ok(arg.get_integer(row) * i128::from(DAY_MICROS)))
        }
        (Type::Timestamp, _) => {
            call.map_rows(&mut |row| Ok(split_timestamp(arg.get_integer(row) as i64).0.into()))
        }
        (Type::Double, Type::Decimal { .. }) => {
            let mut text = String::new();
            call.map_rows(&mut |row| {
                text.clear();
                // A double has 15 reliable significant digits. Writing to a `String` cannot fail.
                _ = write!(text, "{:.14e}", arg.get_double(row));
                parse(text.as_bytes(), to, ExcessDigitsPolicy::Round)
                    .map_err(|_| DataError::Overflow)
            })
        }
        (Type::Double, _) => call.map_rows(&mut |row| Ok(libm::rint(arg.get_double(row)) as i128)),
        (_, Type::Double) => {
            let exponent = -i32::from(from.scale());
            call.map_rows(&mut |row| encode_finite(scale_to_double(arg.get_integer(row), exponent)))
        }
        _ => rescale(call, arg),
    }
}

/// From one integer or decimal type to another.
fn rescale(call: OperatorCall, arg: &Operand) -> Column {
    fn widen<T: ColumnInteger>(
        call: OperatorCall,
        arg: &Operand,
        scale: impl Fn(T) -> Option<T>,
    ) -> Column {
        let values = arg.to_integers::<T>(call.row_count);
        call.collect_integers(values.iter().map(|&value| scale(value)))
    }
    let from = arg.ty;
    let to = call.ty;
    let factor = pow10(from.scale().abs_diff(to.scale()));
    if to.scale() < from.scale() {
        return call
            .map_rows(&mut |row| divide_rounded(arg.get_integer(row), factor, Rounding::Nearest));
    }
    let cannot_overflow = from.repr() <= to.repr() && from.range().1 <= to.range().1 / factor;
    match to.repr() {
        Repr::I32 if cannot_overflow => {
            widen(call, arg, |v: i32| Some(v.wrapping_mul(factor as i32)))
        }
        Repr::I64 if cannot_overflow => {
            widen(call, arg, |v: i64| Some(v.wrapping_mul(factor as i64)))
        }
        Repr::I128 if cannot_overflow => widen(call, arg, |v: i128| multiply128(v, factor)),
        _ => call.map_rows(&mut |row| {
            multiply128(arg.get_integer(row), factor).ok_or(DataError::Overflow)
        }),
    }
}
