//! Chooses split thresholds that are round numbers and equal no value of the training data, so that
//! a rule discloses no row's value.

use crate::keys;
use alloc::format;
use alloc::string::String;
use serde::{Deserialize, Serialize};
use strongroom_protocol::calendar::{CivilDate, DAY_MICROS, add_months, split_timestamp};
use strongroom_protocol::text;
use strongroom_protocol::types::{MAX_PRECISION, Type, double_to_key, key_to_double, pow10};

/// The maximum number of candidate thresholds per gap.
pub const MAX_CANDIDATES: usize = 12;

/// Separates the values below `cut` from the others.
#[derive(Clone, Copy)]
pub struct SplitThreshold {
    pub cut: i128,
    /// Whether it is formatted as half a unit below `cut`, which splits the type's values
    /// identically.
    pub is_half_unit: bool,
}

impl SplitThreshold {
    /// Appends this as an SQL literal.
    pub fn write_literal(self, ty: Type, out: &mut String) {
        if ty.is_time() {
            return self.write_time_literal(ty, out);
        }
        if self.is_half_unit {
            out.push_str(if self.cut > 0 { "" } else { "-" });
            text::format(if self.cut > 0 { self.cut - 1 } else { -self.cut }, ty, out);
            out.push_str(if ty.scale() == 0 { ".5" } else { "5" });
        } else {
            text::format(self.cut, ty, out);
            if ty.scale() > 0 {
                out.truncate(out.trim_end_matches('0').trim_end_matches('.').len());
            }
        }
    }

    fn write_time_literal(self, ty: Type, out: &mut String) {
        out.push_str(if ty == Type::Date && !self.is_half_unit { "DATE '" } else { "TIMESTAMP '" });
        let start = out.len();
        text::format(self.cut - i128::from(self.is_half_unit), ty, out);
        if self.is_half_unit {
            let written_len = out.len() - start;
            let noon = "YYYY-MM-DD 12:00:00";
            let half_micro = "YYYY-MM-DD HH:MM:SS.0000005";
            out.push_str(&if ty == Type::Date { noon } else { half_micro }[written_len..]);
        }
        out.push('\'');
    }
}

/// The adjacent values of a feature on either side of a split.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct ValueGap {
    low: i128,
    high: i128,
}

impl ValueGap {
    pub fn between_keys(ty: Type, low: i128, high: i128) -> ValueGap {
        ValueGap {
            low: keys::decode_min_value(ty, low + 1) - 1,
            high: keys::decode_min_value(ty, high),
        }
    }

    /// Returns the roundest candidate for which `is_data_value` is false, or else the midpoint at a
    /// half unit. Doubles have no half unit, so the result for them can be `None`.
    pub fn choose_threshold(
        self,
        ty: Type,
        is_data_value: impl Fn(i128) -> bool,
    ) -> Option<SplitThreshold> {
        match self.iter_candidates(ty).find(|&value| !is_data_value(value)) {
            Some(cut) => Some(SplitThreshold { cut, is_half_unit: false }),
            None => (ty != Type::Double)
                .then(|| SplitThreshold { cut: self.get_midpoint() + 1, is_half_unit: true }),
        }
    }

    /// Values strictly inside the gap and near its middle, roundest first.
    pub fn iter_candidates(self, ty: Type) -> impl Iterator<Item = i128> {
        let (grid, exponent) = if ty == Type::Double { self.to_decimal_grid() } else { (self, 0) };
        let margin = (grid.get_width().saturating_sub(1) / 4) as i128 + 1;
        let central_range = grid.low + margin..=grid.high - margin;
        let midpoint = grid.get_midpoint();
        let mut emitted = [0; MAX_CANDIDATES];
        let mut count = 0;
        let round = iter_rounding_steps(ty, grid.get_width()).filter_map(move |step| {
            let mut values = step.find_adjacent_multiples(ty, midpoint)?;
            if values[1] - midpoint < midpoint - values[0] {
                values.reverse();
            }
            let is_new =
                |value: &i128| central_range.contains(value) && !emitted[..count].contains(value);
            emitted[count] = values.into_iter().find(is_new)?;
            count += 1;
            Some(emitted[count - 1])
        });
        let value = move |digits| match ty {
            Type::Double => double_to_key(to_double(digits, exponent)).into(),
            _ => digits,
        };
        round.take(MAX_CANDIDATES).map(value).filter(move |&v| self.low < v && v < self.high)
    }

    fn get_width(self) -> u128 {
        self.high.abs_diff(self.low)
    }

    fn get_midpoint(self) -> i128 {
        self.low + (self.get_width() / 2) as i128
    }

    /// Converts a gap between doubles to integers that are millions apart, and their power of ten.
    fn to_decimal_grid(self) -> (ValueGap, i32) {
        let low = key_to_double(self.low as i64);
        let high = key_to_double(self.high as i64);
        let binary_exponent = ((high - low).to_bits() >> 52) as i32 - 1023;
        let exponent = (binary_exponent * 30_103 / 100_000 - 7).max(-307);
        let unit = to_double(1, exponent);
        (ValueGap { low: (low / unit) as i128, high: (high / unit) as i128 }, exponent)
    }
}

/// The double nearest to `digits` × 10^`exponent`.
fn to_double(digits: i128, exponent: i32) -> f64 {
    format!("{digits}e{exponent}").parse().expect("`{digits}e{exponent}` is a valid double literal")
}

/// The spacing of values that are equally round.
#[derive(Clone, Copy)]
enum RoundingStep {
    Months(i32),
    Units(i128),
}

/// Steps from coarse to fine.
fn iter_rounding_steps(ty: Type, width: u128) -> impl Iterator<Item = RoundingStep> {
    const SECOND: i128 = 1_000_000;
    let (months, seconds, powers): (&[i32], &[i128], u8) = match ty {
        Type::Date => (&[120, 12, 6, 1], &[], 1),
        Type::Timestamp => (&[120, 12, 6, 1], &[86_400, 43_200, 3600, 600, 60, 10], 7),
        _ => (&[], &[], (width.max(1).ilog10() as u8 + 2).min(MAX_PRECISION)),
    };
    let decimal = (0..powers).rev().flat_map(|power| [5 * pow10(power), pow10(power)]).skip(1);
    let units = seconds.iter().map(|seconds| seconds * SECOND).chain(decimal);
    months.iter().copied().map(RoundingStep::Months).chain(units.map(RoundingStep::Units))
}

impl RoundingStep {
    /// Returns the multiples of this step at or below `value`, and above it.
    fn find_adjacent_multiples(self, ty: Type, value: i128) -> Option<[i128; 2]> {
        match self {
            RoundingStep::Units(step) => {
                let below = value - value.rem_euclid(step);
                Some([below, below + step])
            }
            RoundingStep::Months(step) => {
                let (days, unit) = match ty {
                    Type::Date => (value as i32, 1),
                    _ => (split_timestamp(value as i64).0, DAY_MICROS),
                };
                let CivilDate { year, month, .. } = CivilDate::from_days(days);
                let months = (year * 12 + month - 1) / step * step;
                let below =
                    CivilDate { year: months / 12, month: months % 12 + 1, day: 1 }.to_days()?;
                Some([below, add_months(below, step)?].map(|days| (i64::from(days) * unit).into()))
            }
        }
    }
}
