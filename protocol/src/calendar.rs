//! The proleptic Gregorian calendar, in 32-bit arithmetic because the card's CPU is 32-bit.

/// Microseconds in a day.
pub const DAY_MICROS: i64 = 86_400_000_000;

/// 0001-01-01, in days since 1970-01-01.
pub const FIRST_DAY: i32 = -719_162;

/// 9999-12-31, in days since 1970-01-01.
pub const LAST_DAY: i32 = 2_932_896;

/// Days from 0000-03-01 to 1970-01-01. Years that start in March end with their leap day.
const MARCH_EPOCH: i32 = 719_468;

/// A day in the years 1 to 9999.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CivilDate {
    pub year: i32,
    pub month: i32,
    pub day: i32,
}

impl CivilDate {
    /// Returns the date `days` days after 1970-01-01, clamped to `FIRST_DAY..=LAST_DAY`.
    pub fn from_days(days: i32) -> CivilDate {
        let quarter_days = 4 * (days.clamp(FIRST_DAY, LAST_DAY) + MARCH_EPOCH) as u32 + 3;
        let century = quarter_days / 146_097;
        let quarter_days_in_century = (quarter_days % 146_097) | 3;
        let year = 100 * century + quarter_days_in_century / 1461;
        let day_of_year = quarter_days_in_century % 1461 / 4;
        // `day_of_year` and `month` count from March, starting at 0.
        let month = (5 * day_of_year + 2) / 153;
        let day = (5 * day_of_year + 2) % 153 / 5 + 1;
        let (year, month) = if month < 10 { (year, month + 3) } else { (year + 1, month - 9) };
        CivilDate { year: year as i32, month: month as i32, day: day as i32 }
    }

    /// Returns the days since 1970-01-01, or `None` if the date is invalid.
    pub fn to_days(self) -> Option<i32> {
        let CivilDate { year, month, day } = self;
        let is_valid = (1..=9999).contains(&year)
            && (1..=12).contains(&month)
            && (1..=get_month_length(year, month)).contains(&day);
        is_valid.then(|| {
            let (year, month) = if month > 2 { (year, month - 3) } else { (year - 1, month + 9) };
            let leap_days = year / 4 - year / 100 + year / 400;
            365 * year + leap_days + (153 * month + 2) / 5 + day - 1 - MARCH_EPOCH
        })
    }
}

fn get_month_length(year: i32, month: i32) -> i32 {
    match month {
        2 if year % 4 == 0 && (year % 100 != 0 || year % 400 == 0) => 29,
        2 => 28,
        4 | 6 | 9 | 11 => 30,
        _ => 31,
    }
}

/// Adds `months` to a date, clamping the day to the end of the month as PostgreSQL does.
pub fn add_months(days: i32, months: i32) -> Option<i32> {
    let start = CivilDate::from_days(days);
    let month_count = (start.year * 12 + start.month - 1).checked_add(months)?;
    let year = month_count.div_euclid(12);
    let month = month_count.rem_euclid(12) + 1;
    CivilDate { year, month, day: start.day.min(get_month_length(year, month)) }.to_days()
}

/// Splits a timestamp into days since 1970-01-01 and microseconds since midnight.
pub fn split_timestamp(micros: i64) -> (i32, i64) {
    let days = micros.div_euclid(DAY_MICROS);
    (days as i32, micros.wrapping_sub(days.wrapping_mul(DAY_MICROS)))
}
