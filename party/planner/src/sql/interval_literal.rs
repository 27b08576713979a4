//! Parses the text of an interval. Any text that is accepted has the value that PostgreSQL gives it,
//! except that PostgreSQL has no unit `quarter`.

use strongroom_protocol::calendar::DAY_MICROS;

const SECOND_MICROS: i64 = 1_000_000;

/// An interval's months, days and microseconds. A component is `None` if no field contributes to it.
pub(super) type IntervalValue = [Option<i64>; 3];

const MONTHS: usize = 0;
const DAYS: usize = 1;
const MICROS: usize = 2;

type ParseResult<T = ()> = Result<T, String>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Unit {
    Millennium,
    Century,
    Decade,
    Year,
    Quarter,
    Month,
    Week,
    Day,
    Hour,
    Minute,
    Second,
    Millisecond,
    Microsecond,
}

impl Unit {
    pub fn from_name(name: &str) -> ParseResult<Unit> {
        Ok(match &name.to_ascii_lowercase()[..] {
            "millennium" | "millennia" | "millenniums" | "mil" | "mils" => Unit::Millennium,
            "century" | "centuries" | "cent" | "c" => Unit::Century,
            "decade" | "decades" | "dec" | "decs" => Unit::Decade,
            "year" | "years" | "yr" | "yrs" | "y" => Unit::Year,
            "quarter" | "quarters" => Unit::Quarter,
            "month" | "months" | "mon" | "mons" => Unit::Month,
            "week" | "weeks" | "w" => Unit::Week,
            "day" | "days" | "d" => Unit::Day,
            "hour" | "hours" | "hr" | "hrs" | "h" => Unit::Hour,
            "minute" | "minutes" | "min" | "mins" | "m" => Unit::Minute,
            "second" | "seconds" | "sec" | "secs" | "s" => Unit::Second,
            "millisecond" | "milliseconds" | "msec" | "msecs" | "ms" => Unit::Millisecond,
            "microsecond" | "microseconds" | "usec" | "usecs" | "us" => Unit::Microsecond,
            _ => {
                return Err(format!(
                    "`{name}` is not a unit, such as year, month, week, day, hour, minute or second"
                ));
            }
        })
    }

    /// Returns the index of the unit's component, and its size in that component.
    fn get_component_and_size(self) -> (usize, i64) {
        match self {
            Unit::Millennium => (MONTHS, 12_000),
            Unit::Century => (MONTHS, 1200),
            Unit::Decade => (MONTHS, 120),
            Unit::Year => (MONTHS, 12),
            Unit::Quarter => (MONTHS, 3),
            Unit::Month => (MONTHS, 1),
            Unit::Week => (DAYS, 7),
            Unit::Day => (DAYS, 1),
            Unit::Hour => (MICROS, 3600 * SECOND_MICROS),
            Unit::Minute => (MICROS, 60 * SECOND_MICROS),
            Unit::Second => (MICROS, SECOND_MICROS),
            Unit::Millisecond => (MICROS, 1000),
            Unit::Microsecond => (MICROS, 1),
        }
    }
}

/// The fields after an interval's text, as in `DAY TO HOUR`. `YEAR` alone is both first and last.
#[derive(Clone, Copy)]
pub(super) struct Qualifier {
    first: Unit,
    last: Unit,
}

impl Qualifier {
    pub fn new(first: Unit, last: Option<Unit>) -> ParseResult<Qualifier> {
        match last {
            None => Ok(Qualifier { first, last: first }),
            Some(last)
                if first < last
                    && last != Unit::Quarter
                    && last <= Unit::Second
                    && last != Unit::Week
                    && (first <= Unit::Month) == (last <= Unit::Month) =>
            {
                Ok(Qualifier { first, last })
            }
            Some(_) => Err("an interval's fields run from YEAR TO MONTH, or from a longer to a \
                shorter one of DAY, HOUR, MINUTE and SECOND"
                .into()),
        }
    }
}

/// A number, whose two parts have the same sign. PostgreSQL also scales the fraction as a double.
#[derive(Clone, Copy)]
struct Amount {
    whole: i64,
    fraction: f64,
}

impl Amount {
    fn parse(sign: i64, text: &str) -> ParseResult<Amount> {
        let (whole, fraction) = text.split_once('.').unwrap_or((text, "0"));
        let whole = if whole.is_empty() && !text.is_empty() { 0 } else { parse_digits(whole)? };
        let fraction = format!("0.{fraction}").parse::<f64>().ok().filter(|_| !text.ends_with('.'));
        let fraction = fraction.ok_or_else(|| format!("`{text}` is not a number"))?;
        Ok(Amount { whole: sign * whole, fraction: sign as f64 * fraction })
    }
}

/// `text` must have no sign.
fn parse_digits(text: &str) -> ParseResult<i64> {
    text.parse().map_err(|_| format!("`{text}` is not a whole number of at most 18 digits"))
}

/// Removes from `text`, and returns, its longest prefix of characters that satisfy `predicate`.
fn take_prefix<'a>(text: &mut &'a str, predicate: impl Fn(char) -> bool) -> &'a str {
    let (prefix, rest) = text.split_at(text.find(|c| !predicate(c)).unwrap_or(text.len()));
    *text = rest;
    prefix
}

fn take_sign(text: &mut &str) -> i64 {
    let sign = if text.starts_with('-') { -1 } else { 1 };
    *text = text.strip_prefix(['-', '+']).unwrap_or(text);
    sign
}

fn is_separator(c: char) -> bool {
    c.is_ascii_whitespace() || c == ','
}

/// A number, a time of day such as `1:30`, or years and months such as `1-6`, with its unit if it
/// has one.
struct Field<'a> {
    sign: i64,
    digits: &'a str,
    unit: Option<Unit>,
}

impl Field<'_> {
    fn is_time(&self) -> bool {
        self.digits.contains(':')
    }
}

fn split_fields(mut text: &str) -> ParseResult<Vec<Field<'_>>> {
    let mut fields = Vec::new();
    take_prefix(&mut text, is_separator);
    while !text.is_empty() {
        let start = text;
        let sign = take_sign(&mut text);
        let is_signed = text.len() < start.len();
        text = text.trim_ascii_start();
        let digits = take_prefix(&mut text, |c| c.is_ascii_digit() || ".:-".contains(c));
        if !digits.starts_with(|c: char| c.is_ascii_digit() || (c == '.' && !is_signed)) {
            return Err(format!("`{start}` does not start with a number"));
        }
        let mut is_separated = !take_prefix(&mut text, is_separator).is_empty();
        let name = take_prefix(&mut text, |c| c.is_ascii_alphabetic());
        if !name.is_empty() {
            // PostgreSQL accepts a number immediately after only these units, as in `1h30m`.
            is_separated = !take_prefix(&mut text, is_separator).is_empty()
                || (["y", "mon", "d", "h", "m", "s"].contains(&name)
                    && text.starts_with(|c: char| c.is_ascii_digit()));
        }
        if !is_separated && !text.is_empty() {
            return Err(format!("a space must precede `{text}`"));
        }
        let unit = (!name.is_empty()).then(|| Unit::from_name(name)).transpose()?;
        fields.push(Field { sign, digits, unit });
    }
    Ok(fields)
}

/// The sum of an interval's fields.
#[derive(Default)]
struct Accumulator {
    components: [Option<i128>; 3],
    used_units: Vec<Unit>,
}

impl Accumulator {
    fn add_to_component(&mut self, component: usize, amount: i128) {
        *self.components[component].get_or_insert(0) += amount;
    }

    /// Records that a field covers the units from `first` to `last`.
    fn use_units(&mut self, first: Unit, last: Unit) -> ParseResult {
        use Unit::{Microsecond, Millisecond, Minute, Second};
        if let Some(unit) = self.used_units.iter().find(|unit| (first..=last).contains(unit)) {
            return Err(format!("it gives the {} twice", format!("{unit:?}").to_lowercase()));
        }
        let covered = [first, Minute, Second, Millisecond, Microsecond];
        self.used_units.extend(covered.into_iter().filter(|unit| (first..=last).contains(unit)));
        Ok(())
    }

    /// A fraction of a year is rounded to months. Other fractions carry into the next components,
    /// at 30 days to a month.
    fn add_amount(&mut self, Amount { whole, mut fraction }: Amount, unit: Unit) -> ParseResult {
        let has_subseconds = unit == Unit::Second && fraction != 0.0;
        self.use_units(unit, if has_subseconds { Unit::Microsecond } else { unit })?;
        let (component, size) = unit.get_component_and_size();
        self.add_to_component(component, i128::from(whole) * i128::from(size));
        if unit < Unit::Month {
            let months = (fraction * (size as f64 / 12.0) * 12.0).round_ties_even();
            self.add_to_component(MONTHS, months as i128);
            return Ok(());
        }
        fraction *= if unit == Unit::Month { 30.0 } else { size as f64 };
        if component != MICROS && fraction != 0.0 {
            self.add_to_component(DAYS, fraction as i128);
            fraction = fraction.fract() * DAY_MICROS as f64;
        }
        // A tie rounds towards zero.
        let micros = (fraction.abs() - 0.5).ceil().copysign(fraction) as i128;
        if micros != 0 {
            self.add_to_component(MICROS, micros);
        }
        Ok(())
    }

    /// Adds `h:m`, `h:m:s` or `m:s`. Two parts are minutes and seconds if they have a fraction.
    fn add_time(&mut self, field: &Field, qualifier: Option<Qualifier>) -> ParseResult {
        let is_minute_to_second = qualifier
            .is_some_and(|fields| (fields.first, fields.last) == (Unit::Minute, Unit::Second));
        let [hours, minutes, seconds] = match field.digits.split(':').collect::<Vec<_>>()[..] {
            [minutes, seconds] if is_minute_to_second || seconds.contains('.') => {
                ["0", minutes, seconds]
            }
            [hours, minutes] => [hours, minutes, "0"],
            [hours, minutes, seconds] => [hours, minutes, seconds],
            _ => return Err(format!("`{}` has more than three parts", field.digits)),
        };
        let minutes = parse_digits(minutes)?;
        let seconds = Amount::parse(1, seconds)?;
        if minutes > 59 || seconds.whole > 60 {
            return Err(format!("the minutes or seconds of `{}` are out of range", field.digits));
        }
        self.use_units(Unit::Hour, Unit::Microsecond)?;
        let whole_seconds =
            i128::from(parse_digits(hours)?) * 3600 + i128::from(minutes * 60 + seconds.whole);
        let micros = whole_seconds * i128::from(SECOND_MICROS)
            + (seconds.fraction * SECOND_MICROS as f64).round_ties_even() as i128;
        self.add_to_component(MICROS, i128::from(field.sign) * micros);
        Ok(())
    }

    fn add_years_and_months(&mut self, sign: i64, years: &str, months: &str) -> ParseResult {
        let months = parse_digits(months)?;
        if !(0..12).contains(&months) {
            return Err(format!("the months of `{years}-{months}` are out of range"));
        }
        self.use_units(Unit::Month, Unit::Month)?;
        let total = i128::from(parse_digits(years)?) * 12 + i128::from(months);
        self.add_to_component(MONTHS, i128::from(sign) * total);
        Ok(())
    }

    /// Adds the fields of `text`, such as `1 day 02:30`. A number with no unit takes the last
    /// unit of `qualifier` if it is the last field, and counts days if hours follow it.
    fn add_fields(&mut self, text: &str, qualifier: Option<Qualifier>) -> ParseResult {
        let (text, is_negated) = match text.strip_suffix(" ago") {
            Some(text) => (text, true),
            None => (text, false),
        };
        let mut fields = split_fields(text.strip_prefix('@').unwrap_or(text))?;
        if let Some(field) = fields.last_mut().filter(|_| !is_negated)
            && !field.digits.contains([':', '-'])
        {
            let zero_unit = (field.digits == "0").then_some(Unit::Second);
            field.unit = field.unit.or(qualifier.map(|fields| fields.last)).or(zero_unit);
        }
        for (index, field) in fields.iter().enumerate() {
            let next = fields.get(index + 1);
            let precedes_hours =
                next.is_some_and(|next| next.is_time() || next.unit == Some(Unit::Hour));
            match (field.digits.split_once('-'), field.unit) {
                (None, None) if field.is_time() => self.add_time(field, qualifier)?,
                (Some((years, months)), None) if !field.is_time() => {
                    self.add_years_and_months(field.sign, years, months)?
                }
                (None, unit) if !field.is_time() => {
                    let unit = unit.or(precedes_hours.then_some(Unit::Day));
                    let unit = unit.ok_or_else(|| format!("`{}` has no unit", field.digits))?;
                    let amount = Amount::parse(field.sign, field.digits)?;
                    // PostgreSQL would discard the hours that the fraction carries.
                    if amount.fraction != 0.0 && fields[..index].iter().any(Field::is_time) {
                        return Err(format!("`{}` must precede the time", field.digits));
                    }
                    self.add_amount(amount, unit)?
                }
                _ => return Err(format!("`{}` is not a number", field.digits)),
            }
        }
        if is_negated {
            self.components.iter_mut().flatten().for_each(|component| *component = -*component);
        }
        Ok(())
    }

    /// Adds the part of an ISO 8601 duration before or after its `T`, whose letters are `units`.
    fn add_iso_fields(&mut self, mut text: &str, units: &[(char, Unit)]) -> ParseResult {
        while !text.is_empty() {
            let number = take_prefix(&mut text, |c| c.is_ascii_digit() || ".-".contains(c));
            let unit = units.iter().find(|(letter, _)| text.starts_with(*letter));
            let (Some(&(_, unit)), Ok(value @ -1e15..1e15)) = (unit, number.parse::<f64>()) else {
                return Err("an ISO 8601 duration has the form 'P1Y2M3DT4H5M6S'".into());
            };
            self.add_amount(Amount { whole: value as i64, fraction: value.fract() }, unit)?;
            text = &text[1..];
        }
        Ok(())
    }

    /// Discards everything that is shorter than `unit`.
    fn truncate(&mut self, unit: Unit) {
        let (component, size) = unit.get_component_and_size();
        let amount = self.components[component].get_or_insert(0);
        *amount -= *amount % i128::from(size);
        self.components[component + 1..].fill(None);
    }
}

fn parse_components(text: &str, qualifier: Option<Qualifier>) -> ParseResult<IntervalValue> {
    use Unit::{Day, Hour, Minute, Month, Second, Week, Year};
    let mut sum = Accumulator::default();
    if let Some(duration) = text.strip_prefix('P') {
        let (date, time) = duration.split_once('T').unwrap_or((duration, ""));
        sum.add_iso_fields(date, &[('Y', Year), ('M', Month), ('W', Week), ('D', Day)])?;
        sum.add_iso_fields(time, &[('H', Hour), ('M', Minute), ('S', Second)])?;
    } else {
        sum.add_fields(&text.trim_ascii().to_ascii_lowercase(), qualifier)?;
    }
    if sum.used_units.is_empty() {
        return Err("it has no field".into());
    }
    let limits: [i128; 3] = [i32::MAX.into(), i32::MAX.into(), i64::MAX.into()];
    if sum.components.iter().zip(limits).any(|(amount, limit)| amount.unwrap_or(0).abs() > limit) {
        return Err("it is out of range".into());
    }
    if let Some(qualifier) = qualifier.filter(|qualifier| qualifier.last < Second) {
        sum.truncate(qualifier.last);
    }
    Ok(sum.components.map(|amount| amount.map(|amount| amount as i64)))
}

pub(super) fn parse_interval(
    text: &str,
    qualifier: Option<Qualifier>,
) -> ParseResult<IntervalValue> {
    parse_components(text, qualifier).map_err(|cause| {
        format!("'{text}' is not an interval, such as '3 months' or '1 day 12 hours': {cause}")
    })
}
