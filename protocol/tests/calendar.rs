//! The calendar, against `jiff`.

#![no_std]
#![cfg(not(target_arch = "powerpc"))]

extern crate alloc;

use alloc::string::{String, ToString};
use jiff::civil::{Date, date};
use jiff::{SignedDuration, Span};
use strongroom_protocol::calendar::{CivilDate, FIRST_DAY, LAST_DAY, add_months};
use strongroom_protocol::text::{ExcessDigitsPolicy, format, parse};
use strongroom_protocol::types::Type;

const EPOCH: Date = date(1970, 1, 1);

fn to_civil_date(date: Date) -> CivilDate {
    CivilDate { year: date.year().into(), month: date.month().into(), day: date.day().into() }
}

#[test]
fn day_numbers_round_trip_through_civil_dates() {
    let mut expected = date(1, 1, 1);
    for days in FIRST_DAY..=LAST_DAY {
        let civil = to_civil_date(expected);
        assert_eq!((CivilDate::from_days(days), civil.to_days()), (civil, Some(days)));
        let next = CivilDate { day: civil.day + 1, ..civil };
        assert_eq!(next.to_days().is_none(), expected == expected.last_of_month());
        expected = expected.tomorrow().unwrap_or(expected);
    }
    assert_eq!(CivilDate::from_days(LAST_DAY), to_civil_date(date(9999, 12, 31)));
}

#[test]
fn add_months_clamps_to_month_end() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..100_000 {
        let days = rng.i32(FIRST_DAY..=LAST_DAY);
        let months = rng.i32(-200_000..200_000) >> rng.u8(..16);
        let expected = (EPOCH + Span::new().days(days)).checked_add(Span::new().months(months));
        let expected = expected.ok().filter(|date| date.year() > 0).map(to_civil_date);
        assert_eq!(add_months(days, months).map(CivilDate::from_days), expected);
    }
    assert_eq!([i32::MIN, i32::MAX].map(|months| add_months(0, months)), [None; 2]);
}

#[test]
fn timestamps_round_trip_through_iso_8601() {
    let mut rng = fastrand::Rng::with_seed(2);
    let (min, max) = Type::Timestamp.range();
    for _ in 0..100_000 {
        let unit = 10i128.pow(rng.u32(..8));
        let micros = rng.i128(min..=max) / unit * unit;
        let iso = (EPOCH.at(0, 0, 0, 0) + SignedDuration::from_micros(micros as i64)).to_string();
        let mut text = String::new();
        format(micros, Type::Timestamp, &mut text);
        assert_eq!(text, iso.replace('T', " "));
        assert_eq!(parse(iso.as_bytes(), Type::Timestamp, ExcessDigitsPolicy::Reject), Ok(micros));
    }
}
