//! Type rules for scalar expressions. The planner and the card's plan validation both use them.

use crate::expr::{ArithmeticOp, Expr, MathFunction, Op, TextFunction, TimeFunction, TimePart};
use crate::legacy::{KeyedFunction, PlaintextEncoding};
use crate::types::{MAX_CHARS, MAX_PRECISION, Type, Value};
use alloc::vec::Vec;

/// The minimum scale of a quotient of decimals.
const QUOTIENT_SCALE: u8 = 16;

/// The scale that a product is reduced to when its exact precision would exceed `MAX_PRECISION`.
const PRODUCT_SCALE: u8 = 18;

/// Returns the result type of `op`, or `None` if the types of `args` are invalid for it.
pub(crate) fn infer_result_type(op: &Op, args: &[Expr]) -> Option<Type> {
    use Type::{Boolean, Double};
    let types: Vec<Type> = args.iter().map(Expr::ty).collect();
    let ty = match (op, &types[..]) {
        (Op::Column(_, ty) | Op::Parameter(_, ty), []) => *ty,
        (Op::Literal(value, ty), []) if ty.is_valid() && value.fits(*ty) => *ty,
        (Op::Cast(to), &[from]) if is_castable(from, *to) => *to,
        (Op::Not, [Boolean]) | (Op::IsNull, [_]) => Boolean,
        (Op::And | Op::Or, [_, ..]) if types.iter().all(|&ty| ty == Boolean) => Boolean,
        (Op::Compare(_) | Op::NotDistinct, &[left, right]) => {
            find_common_type([left, right]).map(|_| Boolean)?
        }
        (Op::In(values), &[ty]) => {
            let is_valid_member = |value: &Value| *value != Value::Null && value.fits(ty);
            if !values.is_sorted() || !values.iter().all(is_valid_member) {
                return None;
            }
            Boolean
        }
        (Op::Case, [pairs @ .., otherwise]) if pairs.len() % 2 == 0 => {
            if pairs.iter().step_by(2).any(|&ty| ty != Boolean) {
                return None;
            }
            find_common_type(pairs.iter().skip(1).step_by(2).chain([otherwise]).copied())?
        }
        (Op::Coalesce | Op::Greatest | Op::Least, _) => find_common_type(types.iter().copied())?,
        (Op::NullIf, &[left, right]) => find_common_type([left, right]).map(|_| left)?,
        (Op::Single | Op::Once, &[ty, Type::BigInt]) => ty,
        (Op::Arithmetic(op), &[left, right]) => infer_arithmetic_type(*op, left, right)?,
        (Op::Try, &[ty]) => ty,
        (Op::Abs, &[ty]) if ty.is_number() => ty,
        (Op::Round(_, digits), &[ty]) if digits.unsigned_abs() <= MAX_PRECISION => match ty {
            Type::Decimal { precision, scale } => {
                make_decimal_type(precision - scale + 1, (*digits).max(0) as u8)
            }
            Double => Double,
            _ => return None,
        },
        (Op::Math(function), _) if types.iter().all(|ty| ty.is_number()) => {
            let is_binary = matches!(function, MathFunction::Power | MathFunction::Log);
            (types.len() == 1 + usize::from(is_binary)).then_some(Double)?
        }
        (Op::Text(function), _) => infer_text_type(*function, &types, args)?,
        (Op::Time(function), _) => infer_time_type(*function, &types)?,
        (Op::Keyed(call), _) => infer_keyed_type(call.function, &types)?,
        _ => return None,
    };
    ty.is_valid().then_some(ty)
}

/// Returns the type that represents all of `types` without conversion. Only text types may differ,
/// in width.
pub fn find_common_type(types: impl IntoIterator<Item = Type>) -> Option<Type> {
    let mut types = types.into_iter();
    let first = types.next()?;
    types.try_fold(first, |left, right| match (left, right) {
        (Type::Text { chars: left }, Type::Text { chars: right }) => {
            Some(Type::Text { chars: left.max(right) })
        }
        _ => (left == right).then_some(left),
    })
}

/// Returns `decimal(integer_digits + scale, scale)`, with the precision clamped to
/// [`MAX_PRECISION`].
pub fn make_decimal_type(integer_digits: u8, scale: u8) -> Type {
    Type::Decimal { precision: (integer_digits + scale).clamp(1, MAX_PRECISION), scale }
}

fn is_castable(from: Type, to: Type) -> bool {
    from == to
        || from.is_text()
        || to.is_text()
        || (from.is_number() && to.is_number())
        || (from.is_time() && to.is_time())
        || (from == Type::Boolean && to.is_integer())
        || (from.is_integer() && to == Type::Boolean)
}

fn infer_arithmetic_type(op: ArithmeticOp, left: Type, right: Type) -> Option<Type> {
    let (
        Type::Decimal { precision: left_precision, scale: left_scale },
        Type::Decimal { precision: right_precision, scale: right_scale },
    ) = (left, right)
    else {
        return (left == right && left.is_number()).then_some(left);
    };
    let left_digits = left_precision - left_scale;
    let right_digits = right_precision - right_scale;
    let (integer_digits, scale) = match op {
        ArithmeticOp::Add | ArithmeticOp::Subtract | ArithmeticOp::Remainder
            if left_scale != right_scale =>
        {
            return None;
        }
        ArithmeticOp::Add | ArithmeticOp::Subtract => {
            (left_digits.max(right_digits) + 1, left_scale)
        }
        ArithmeticOp::Remainder => (left_digits.max(right_digits), left_scale),
        ArithmeticOp::Multiply if left_precision + right_precision <= MAX_PRECISION => {
            (left_digits + right_digits, left_scale + right_scale)
        }
        ArithmeticOp::Multiply => {
            let max_scale = PRODUCT_SCALE.max(left_scale).max(right_scale);
            (left_digits + right_digits + 1, (left_scale + right_scale).min(max_scale))
        }
        ArithmeticOp::Divide => (left_digits + right_scale, left_scale.max(QUOTIENT_SCALE)),
    };
    Some(make_decimal_type(integer_digits, scale))
}

fn infer_text_type(function: TextFunction, types: &[Type], args: &[Expr]) -> Option<Type> {
    use TextFunction as F;
    use Type::{Int, Text};
    let count = |index: usize| match args[index].as_literal() {
        Some(Value::Int(count @ 0..)) => u32::try_from(*count).unwrap_or(u32::MAX),
        _ => u32::MAX,
    };
    let chars = match (function, types) {
        (F::Concat, [_, ..]) if types.iter().all(|ty| ty.is_text()) => {
            types.iter().fold(0u32, |sum, ty| sum.saturating_add(ty.chars().into()))
        }
        (F::Length, [Text { .. }]) | (F::Position, [Text { .. }, Text { .. }]) => return Some(Int),
        (F::Like { .. }, [Text { .. }, Text { .. }]) => return Some(Type::Boolean),
        (F::ToDate, [Text { .. }, Text { .. }]) => return Some(Type::Date),
        (F::Upper | F::Lower | F::Initcap | F::Reverse, &[Text { chars }])
        | (F::Translate, &[Text { chars }, Text { .. }, Text { .. }])
        | (F::Trim { .. }, &[Text { chars }, Text { .. }])
        | (F::Substring, &[Text { chars }, Int])
        | (F::SplitPart, &[Text { chars }, Text { .. }, Int])
        | (F::Pad { chars, .. }, &[Text { .. }, Text { .. }]) => chars.into(),
        (F::Md5, [Text { .. }]) => 32,
        (F::Sha1, [Text { .. }]) => 40,
        (F::Sha256, [Text { .. }]) => 64,
        (F::Substring, &[Text { chars }, Int, Int]) => count(2).min(chars.into()),
        (F::Left | F::Right, &[Text { chars }, Int]) => count(1).min(chars.into()),
        (F::Repeat, &[Text { chars }, Int]) => count(1).saturating_mul(chars.into()),
        (F::Replace, &[Text { chars }, Text { .. }, Text { chars: to }]) => {
            let from = match args[1].as_literal() {
                Some(Value::Text(from)) => from.chars().count().max(1) as u32,
                _ => 1,
            };
            u32::from(chars) + u32::from(chars) / from * u32::from(to).saturating_sub(from)
        }
        _ => return None,
    };
    Some(Text { chars: chars.min(MAX_CHARS.into()) as u16 })
}

fn infer_time_type(function: TimeFunction, types: &[Type]) -> Option<Type> {
    use TimeFunction as F;
    use TimePart::{DayOfWeek, DayOfYear, Epoch, IsoDayOfWeek, Second};
    use Type::{BigInt, Date, Int, Timestamp};
    Some(match (function, types) {
        (F::AddMonths, &[ty @ (Date | Timestamp), Int]) => ty,
        (F::Add, [Date, Int]) | (F::MakeDate, [Int, Int, Int]) => Date,
        (F::Add, [Timestamp, BigInt]) => Timestamp,
        (F::Difference, [Date, Date]) => Int,
        (F::Difference, [Timestamp, Timestamp]) => BigInt,
        (F::Extract(Epoch), [Date]) => make_decimal_type(12, 0),
        (F::Extract(Epoch), [Timestamp]) => make_decimal_type(12, 6),
        (F::Extract(Second), [Timestamp]) => make_decimal_type(2, 6),
        (F::Extract(_), [Date | Timestamp]) => make_decimal_type(4, 0),
        (F::Truncate(DayOfWeek | IsoDayOfWeek | DayOfYear | Epoch), _) => return None,
        (F::Truncate(_), &[ty @ (Date | Timestamp)]) => ty,
        _ => return None,
    })
}

fn infer_keyed_type(function: KeyedFunction, types: &[Type]) -> Option<Type> {
    use KeyedFunction as F;
    use Type::Text;
    match (function, types) {
        (F::DecryptEcb(plaintext), &[Text { chars }])
        | (F::DecryptCbc(plaintext), &[Text { chars }, Text { .. }]) => Some(Text {
            chars: if plaintext == PlaintextEncoding::Hex { chars } else { chars.div_ceil(2) },
        }),
        (F::VerifyX99 | F::VerifyX919, [Text { .. }, Text { .. }]) => Some(Type::Boolean),
        _ => None,
    }
}
