//! Roots, powers and logarithms. The result is a double. If the arguments are integers or decimals
//! and the true result is a decimal of at most 38 digits, it is the double nearest to that decimal.

use super::number::{divide, encode_finite, multiply128, scale_to_double};
use super::{Operand, OperatorCall};
use core::cmp::Ordering;
use strongroom_protocol::column::Column;
use strongroom_protocol::expr::MathFunction;
use strongroom_protocol::message::DataError;
use strongroom_protocol::types::{MAX_PRECISION, Type, key_to_double, pow10};

/// A terminating logarithm is a multiple of `1 / LOG_DENOMINATOR`: a base of 38 digits is at most a
/// 126th power, and 64 and 125 are the largest powers of 2 and 5 up to that.
const LOG_DENOMINATOR: u32 = 64 * 125;

/// The positive number `mantissa * 10^exponent`, where `mantissa` is not a multiple of 10.
#[derive(Clone, Copy)]
struct Decimal {
    mantissa: i128,
    exponent: i32,
}

impl Decimal {
    /// Returns `None` unless `unscaled` is positive.
    fn new(unscaled: i128, scale: u8) -> Option<Decimal> {
        let mut decimal = Decimal { mantissa: unscaled, exponent: -i32::from(scale) };
        if unscaled <= 0 {
            return None;
        }
        while let Ok((mantissa, 0)) = divide(decimal.mantissa, 10) {
            decimal = Decimal { mantissa, exponent: decimal.exponent + 1 };
        }
        Some(decimal)
    }

    fn to_double(self) -> f64 {
        scale_to_double(self.mantissa, self.exponent)
    }

    /// Returns `self^(numerator / denominator)`, or `None` if it is not a `Decimal`.
    fn raise_to(self, numerator: i32, denominator: u32) -> Option<Decimal> {
        let divisor = find_gcd(numerator.unsigned_abs(), denominator);
        let root = self.find_root(denominator / divisor)?;
        let base = if numerator < 0 { root.find_reciprocal()? } else { root };
        let power = numerator.unsigned_abs() / divisor;
        Some(Decimal {
            mantissa: base.mantissa.checked_pow(power)?,
            exponent: base.exponent.checked_mul(power.try_into().ok()?)?,
        })
    }

    fn find_root(self, degree: u32) -> Option<Decimal> {
        let exponent = self.exponent / degree as i32;
        let mantissa = match degree {
            1 => return Some(self),
            _ if exponent * degree as i32 != self.exponent => return None,
            2 => self.mantissa.isqrt(),
            // The root is below 2^43, so the error of the estimate is below 0.5.
            _ => libm::rint(libm::pow(self.mantissa as f64, 1.0 / f64::from(degree))) as i128,
        };
        (mantissa.checked_pow(degree)? == self.mantissa).then_some(Decimal { mantissa, exponent })
    }

    /// The reciprocal terminates only if `mantissa` is a power of 2 or of 5.
    fn find_reciprocal(self) -> Option<Decimal> {
        let factor: i128 = if self.mantissa & 1 == 0 { 2 } else { 5 };
        let power = self.mantissa.ilog(factor);
        if factor.pow(power) != self.mantissa {
            return None;
        }
        let mantissa = (10 / factor).checked_pow(power)?;
        Some(Decimal { mantissa, exponent: -self.exponent - power as i32 })
    }

    /// Returns the numerator and the denominator, or `None` if one needs more than 31 bits.
    fn to_fraction(self) -> Option<(i32, u32)> {
        let unit = 10i32.checked_pow(self.exponent.unsigned_abs())?;
        let mantissa = i32::try_from(self.mantissa).ok()?;
        Some(match self.exponent {
            ..0 => (mantissa, unit as u32),
            _ => (mantissa.checked_mul(unit)?, 1),
        })
    }

    fn compare(self, other: Decimal) -> Ordering {
        if self.exponent < other.exponent {
            return other.compare(self).reverse();
        }
        let shift = self.exponent.abs_diff(other.exponent);
        if shift > MAX_PRECISION.into() {
            return Ordering::Greater;
        }
        multiply128(self.mantissa, pow10(shift as u8))
            .map_or(Ordering::Greater, |aligned| aligned.cmp(&other.mantissa))
    }
}

fn find_gcd(a: u32, b: u32) -> u32 {
    if b == 0 { a } else { find_gcd(b, a % b) }
}

/// One row's value of a numeric operand.
#[derive(Clone, Copy)]
struct Number {
    integer: i128,
    ty: Type,
}

impl Number {
    fn to_double(self) -> f64 {
        match self.ty {
            Type::Double => key_to_double(self.integer as i64),
            ty => scale_to_double(self.integer, -i32::from(ty.scale())),
        }
    }

    /// Returns the absolute value of a nonzero integer or decimal.
    fn get_exact_magnitude(self) -> Option<Decimal> {
        let (_, scale) = self.ty.get_precision_and_scale()?;
        Decimal::new(self.integer.abs(), scale)
    }

    /// Returns `self - 1` for a decimal within 1/8 of 1. Its conversion to a double loses the digits
    /// that determine a logarithm or a high power.
    fn get_offset_from_one(self) -> Option<f64> {
        let scale = self.ty.scale();
        let offset = self.integer.checked_sub(pow10(scale))?;
        (offset.unsigned_abs() < pow10(scale) as u128 / 8)
            .then(|| scale_to_double(offset, -i32::from(scale)))
    }

    fn compute_ln(self) -> Result<f64, DataError> {
        if self.integer <= 0 {
            return Err(DataError::Domain);
        }
        Ok(self.get_offset_from_one().map_or_else(|| libm::log(self.to_double()), libm::log1p))
    }
}

pub(super) fn apply(call: OperatorCall, function: MathFunction, args: &[Operand]) -> Column {
    call.map_rows(&mut |row| {
        let get_number =
            |index: usize| Number { integer: args[index].get_integer(row), ty: args[index].ty };
        let x = get_number(0);
        encode_finite(match function {
            MathFunction::Sqrt if x.integer < 0 => return Err(DataError::Domain),
            MathFunction::Sqrt => {
                let root = x.get_exact_magnitude().and_then(|x| x.find_root(2));
                root.map_or_else(|| libm::sqrt(x.to_double()), Decimal::to_double)
            }
            MathFunction::Exp => libm::exp(x.to_double()),
            MathFunction::Ln => x.compute_ln()?,
            MathFunction::Log10 => compute_log10(x)?,
            MathFunction::Power => compute_power(x, get_number(1))?,
            MathFunction::Log => compute_log(x, get_number(1))?,
        })
    })
}

fn compute_power(base: Number, exponent: Number) -> Result<f64, DataError> {
    if base.integer == 0 && exponent.integer < 0 {
        return Err(DataError::Domain);
    }
    if let Some(power) = find_exact_power(base, exponent) {
        return Ok(power);
    }
    let rounded_base = base.to_double();
    let exponent = exponent.to_double();
    let power = libm::pow(rounded_base, exponent);
    Ok(base.get_offset_from_one().map_or(power, |offset| {
        let relative_error = (offset - (rounded_base - 1.0)) / rounded_base;
        power * libm::exp(exponent * relative_error)
    }))
}

fn find_exact_power(base: Number, exponent: Number) -> Option<f64> {
    let (numerator, denominator) = exponent.get_exact_magnitude()?.to_fraction()?;
    if base.integer < 0 && denominator > 1 {
        return None;
    }
    let signed_numerator = if exponent.integer < 0 { -numerator } else { numerator };
    let power = base.get_exact_magnitude()?.raise_to(signed_numerator, denominator)?.to_double();
    Some(if base.integer < 0 && numerator % 2 == 1 { -power } else { power })
}

fn compute_log10(x: Number) -> Result<f64, DataError> {
    if x.integer <= 0 {
        return Err(DataError::Domain);
    }
    let estimate = match x.get_offset_from_one() {
        Some(offset) => libm::log1p(offset) / core::f64::consts::LN_10,
        None if x.ty == Type::Double => return Ok(libm::log10(x.to_double())),
        None => libm::log10(x.to_double()),
    };
    Ok(correct_log(estimate, Decimal { mantissa: 1, exponent: 1 }, x).unwrap_or(estimate))
}

fn compute_log(base: Number, x: Number) -> Result<f64, DataError> {
    let dividend = x.compute_ln()?;
    let divisor = base.compute_ln()?;
    if divisor == 0.0 {
        return Err(DataError::DivisionByZero);
    }
    let estimate = dividend / divisor;
    let exact_base = base.get_exact_magnitude().or_else(|| {
        let integer = base.to_double() as i64;
        Decimal::new(integer.into(), 0).filter(|_| integer as f64 == base.to_double())
    });
    Ok(exact_base.and_then(|base| correct_log(estimate, base, x)).unwrap_or(estimate))
}

/// If `estimate`, the logarithm of `x`, is near a `candidate` for which `base^candidate` is a
/// `Decimal`, returns a value that compares with `candidate` as the true logarithm does.
fn correct_log(estimate: f64, base: Decimal, x: Number) -> Option<f64> {
    let scaled = estimate * f64::from(LOG_DENOMINATOR);
    let numerator = libm::rint(scaled) as i32;
    if (scaled - f64::from(numerator)).abs() > 1e-6 {
        return None;
    }
    let candidate = f64::from(numerator) / f64::from(LOG_DENOMINATOR);
    let power = base.raise_to(numerator, LOG_DENOMINATOR)?;
    let order = match x.get_exact_magnitude() {
        Some(x) => x.compare(power),
        None => x.to_double().total_cmp(&power.to_double()),
    };
    let is_increasing = base.compare(Decimal { mantissa: 1, exponent: 0 }).is_gt();
    Some(match if is_increasing { order } else { order.reverse() } {
        Ordering::Less => estimate.min(candidate.next_down()),
        Ordering::Equal => candidate,
        Ordering::Greater => estimate.max(candidate.next_up()),
    })
}
