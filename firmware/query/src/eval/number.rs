//! Arithmetic: exact on integers and decimals, and never wrapped.

use super::{Operand, OperatorCall};
use ethnum::I256;
use strongroom_protocol::column::{Column, ColumnInteger};
use strongroom_protocol::expr::{ArithmeticOp, Rounding};
use strongroom_protocol::message::DataError;
use strongroom_protocol::types::{MAX_PRECISION, Repr, Type, double_to_key, pow10};

pub(super) fn evaluate_arithmetic(
    call: OperatorCall,
    op: ArithmeticOp,
    a: &Operand,
    b: &Operand,
) -> Column {
    use ArithmeticOp::{Add, Divide, Multiply, Remainder, Subtract};
    let ty = call.ty;
    // The decimal digits by which the integer product or quotient must be rescaled.
    let shift = match op {
        Multiply => i32::from(ty.scale()) - i32::from(a.ty.scale() + b.ty.scale()),
        Divide => i32::from(ty.scale() + b.ty.scale()) - i32::from(a.ty.scale()),
        _ => 0,
    };
    match (op, ty.repr()) {
        _ if ty == Type::Double => call.map_rows(&mut |row| {
            apply_to_doubles(op, a.get_double(row), b.get_double(row)).and_then(encode_finite)
        }),
        (Add, Repr::I32) => apply_pairwise(call, a, b, i32::checked_add),
        (Add, Repr::I64) => apply_pairwise(call, a, b, i64::checked_add),
        (Add, _) => apply_pairwise(call, a, b, i128::checked_add),
        (Subtract, Repr::I32) => apply_pairwise(call, a, b, i32::checked_sub),
        (Subtract, Repr::I64) => apply_pairwise(call, a, b, i64::checked_sub),
        (Subtract, _) => apply_pairwise(call, a, b, i128::checked_sub),
        (Multiply, Repr::I32) => apply_pairwise(call, a, b, i32::checked_mul),
        (Multiply, Repr::I64) => apply_pairwise(call, a, b, multiply64),
        (Multiply, _) if shift == 0 => apply_pairwise(call, a, b, multiply128),
        (Multiply, _) => call.map_rows(&mut |row| {
            multiply_divide(
                a.get_integer(row),
                b.get_integer(row).into(),
                pow10(shift.unsigned_abs() as u8),
            )
        }),
        (Divide, _) if !ty.is_integer() => {
            let factor = I256::new(10).pow(shift.unsigned_abs());
            call.map_rows(&mut |row| {
                multiply_divide(a.get_integer(row), factor, b.get_integer(row))
            })
        }
        (Divide, _) => {
            call.map_rows(&mut |row| Ok(divide(a.get_integer(row), b.get_integer(row))?.0))
        }
        (Remainder, _) => {
            call.map_rows(&mut |row| Ok(divide(a.get_integer(row), b.get_integer(row))?.1))
        }
    }
}

fn apply_pairwise<T: ColumnInteger>(
    call: OperatorCall,
    a: &Operand,
    b: &Operand,
    op: impl Fn(T, T) -> Option<T>,
) -> Column {
    let a = a.to_integers::<T>(call.row_count);
    let b = b.to_integers::<T>(call.row_count);
    let results = a.iter().zip(b.iter()).map(|(&a, &b)| op(a, b));
    // Only these types need a range check: any other decimal has enough precision for every result,
    // and any other integer fills its width.
    if matches!(call.ty, Type::SmallInt | Type::Decimal { precision: MAX_PRECISION, .. }) {
        let range = T::narrow(call.ty.range().0)..=T::narrow(call.ty.range().1);
        return call
            .collect_integers(results.map(|result| result.filter(|value| range.contains(value))));
    }
    call.collect_integers(results)
}

#[inline]
fn multiply64(a: i64, b: i64) -> Option<i64> {
    match (i32::try_from(a), i32::try_from(b)) {
        (Ok(a), Ok(b)) => Some(i64::from(a) * i64::from(b)),
        _ => a.checked_mul(b),
    }
}

#[inline]
pub(super) fn multiply128(a: i128, b: i128) -> Option<i128> {
    match (i64::try_from(a), i64::try_from(b)) {
        (Ok(a), Ok(b)) => Some(multiply64(a, b).map_or_else(|| a.widen() * b.widen(), i128::from)),
        _ => a.checked_mul(b),
    }
}

/// The truncated quotient and the remainder, in the narrowest width: the card divides 32 bits in
/// one instruction and anything wider in a loop.
pub(super) fn divide(a: i128, b: i128) -> Result<(i128, i128), DataError> {
    if b == 0 {
        return Err(DataError::DivisionByZero);
    }
    if let (Ok(a @ -0x7fff_ffff..), Ok(b)) = (i32::try_from(a), i32::try_from(b)) {
        return Ok(((a / b).into(), (a % b).into()));
    }
    if let (Ok(a @ -0x7fff_ffff_ffff_ffff..), Ok(b)) = (i64::try_from(a), i64::try_from(b)) {
        return Ok(((a / b).into(), (a % b).into()));
    }
    let quotient = a.checked_div(b).ok_or(DataError::Overflow)?;
    Ok((quotient, a - quotient * b))
}

/// `a / b`, rounded by `rounding`. `Nearest` rounds ties away from zero.
pub(super) fn divide_rounded(a: i128, b: i128, rounding: Rounding) -> Result<i128, DataError> {
    let (quotient, remainder) = divide(a, b)?;
    let negative = (a < 0) != (b < 0);
    let rounds_away = match rounding {
        Rounding::Nearest | Rounding::HalfAwayFromZero => {
            2 * remainder.unsigned_abs() >= b.unsigned_abs()
        }
        Rounding::TowardZero => false,
        Rounding::Down => negative && remainder != 0,
        Rounding::Up => !negative && remainder != 0,
    };
    Ok(quotient + if negative { -i128::from(rounds_away) } else { i128::from(rounds_away) })
}

/// `a * factor / divisor` to the nearest integer, however large the product.
fn multiply_divide(a: i128, factor: I256, divisor: i128) -> Result<i128, DataError> {
    let narrow = i128::try_from(factor).ok().and_then(|factor| multiply128(a, factor));
    if narrow.is_some() || divisor == 0 {
        return divide_rounded(narrow.unwrap_or(0), divisor, Rounding::Nearest);
    }
    let product = I256::new(a).checked_mul(factor).ok_or(DataError::Overflow)?;
    let half = I256::new(divisor / 2).abs() * product.signum();
    let rounded = product.checked_add(half).ok_or(DataError::Overflow)? / divisor;
    i128::try_from(rounded).map_err(|_| DataError::Overflow)
}

fn apply_to_doubles(op: ArithmeticOp, a: f64, b: f64) -> Result<f64, DataError> {
    Ok(match op {
        ArithmeticOp::Add => a + b,
        ArithmeticOp::Subtract => a - b,
        ArithmeticOp::Multiply => a * b,
        _ if b == 0.0 => return Err(DataError::DivisionByZero),
        ArithmeticOp::Divide => a / b,
        ArithmeticOp::Remainder => libm::fmod(a, b),
    })
}

pub(crate) fn encode_finite(value: f64) -> Result<i128, DataError> {
    match value {
        _ if value.is_finite() => Ok(double_to_key(value).into()),
        _ if value.is_nan() => Err(DataError::Domain),
        _ => Err(DataError::Overflow),
    }
}

/// Returns the double nearest to `mantissa * 10^exponent`.
pub(super) fn scale_to_double(mantissa: i128, exponent: i32) -> f64 {
    /// The powers of 10 that a double represents exactly.
    static POWERS: [f64; 23] = [
        1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15, 1e16,
        1e17, 1e18, 1e19, 1e20, 1e21, 1e22,
    ];
    match POWERS.get(exponent.unsigned_abs() as usize) {
        _ if exponent == 0 => mantissa as f64,
        // Both operands are exact, so the result is rounded only once.
        Some(power) if mantissa.unsigned_abs() < 1 << 53 => {
            let mantissa = mantissa as i64 as f64;
            if exponent < 0 { mantissa / power } else { mantissa * power }
        }
        _ => alloc::format!("{mantissa}e{exponent}").parse().unwrap_or(f64::NAN),
    }
}

pub(super) fn round(call: OperatorCall, rounding: Rounding, digits: i8, arg: &Operand) -> Column {
    let unit = pow10(digits.unsigned_abs());
    if arg.ty == Type::Double {
        let round_to_integer = match rounding {
            Rounding::Nearest if digits == 0 => libm::rint,
            Rounding::Nearest | Rounding::HalfAwayFromZero => libm::round,
            Rounding::TowardZero => libm::trunc,
            Rounding::Down => libm::floor,
            Rounding::Up => libm::ceil,
        };
        let unit = unit as f64;
        return call.map_rows(&mut |row| match arg.get_double(row) {
            value if digits < 0 => encode_finite(round_to_integer(value / unit) * unit),
            value if digits == 0 => encode_finite(round_to_integer(value)),
            value => {
                // If `value` is the double nearest to a boundary between two results, as 1.005 is
                // for two places, it stands for that boundary. The product may miss it.
                let boundary = libm::rint(value * unit * 2.0) * 0.5;
                let scaled = if boundary / unit == value { boundary } else { value * unit };
                encode_finite(round_to_integer(scaled) / unit).or(Ok(arg.get_integer(row)))
            }
        });
    }
    let dropped_digits = i16::from(arg.ty.scale()) - i16::from(digits);
    call.map_rows(&mut |row| {
        let (retained, restored_digits) = match u8::try_from(dropped_digits) {
            Ok(dropped_digits @ ..=MAX_PRECISION) => (
                divide_rounded(arg.get_integer(row), pow10(dropped_digits), rounding)?,
                (-digits).max(0) as u8,
            ),
            Ok(_) => (0, 0),
            Err(_) => (arg.get_integer(row), dropped_digits.unsigned_abs() as u8),
        };
        multiply128(retained, pow10(restored_digits)).ok_or(DataError::Overflow)
    })
}
