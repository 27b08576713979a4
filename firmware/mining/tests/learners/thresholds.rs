//! Thresholds are round, lie in their gap, and are never values of the data.

use crate::fixtures::*;
use std::collections::BTreeSet;
use strongroom_protocol::model::ClassifierAlgorithm;
use strongroom_protocol::types::{Type, Value};

/// Returns the threshold between `low` and `high`, when unlabelled rows have `data_values`.
fn find_threshold(ty: Type, low: &str, high: &str, data_values: &[&str]) -> String {
    let labelled = [(int(0), low), (int(0), low), (int(1), high), (int(1), high)];
    let rows = labelled
        .into_iter()
        .chain(data_values.iter().map(|&data_values| (Value::Null, data_values)));
    let rows = rows.map(|(label, x)| vec![label, int(1), parse_value(x, ty)]).collect();
    let case = TrainingCase::new(Type::Boolean, &[("x", ty)], rows);
    let predicted = case.predict_with(&case.train());
    assert_eq!([&predicted[0][0], &predicted[2][0]], [&int(0), &int(1)], "{low} and {high}");
    case.train_rule_texts()[0].strip_prefix("x < ").unwrap().into()
}

#[test]
fn numeric_threshold_is_roundest_unused_value_near_midpoint() {
    assert_eq!(find_threshold(MONEY, "7186.40", "7931.20", &[]), "7500");
    assert_eq!(find_threshold(MONEY, "7186.40", "7931.20", &["7500"]), "7600");
    assert_eq!(find_threshold(MONEY, "-31.07", "45.99", &[]), "0");
    assert_eq!(find_threshold(MONEY, "0.10", "0.11", &[]), "0.105");
    assert_eq!(find_threshold(Type::Int, "3", "4", &[]), "3.5");
    assert_eq!(find_threshold(Type::Int, "3", "5", &[]), "4");
    assert_eq!(find_threshold(Type::Int, "3", "5", &["4"]), "4.5");
    assert_eq!(find_threshold(Type::Int, "-1", "0", &[]), "-0.5");
    assert_eq!(
        find_threshold(Type::BigInt, "-9000000000004", "-9000000000003", &[]),
        "-9000000000003.5"
    );
}

#[test]
fn the_widest_numbers_do_not_overflow() {
    let wide = Type::Decimal { precision: 38, scale: 0 };
    let nines = "9".repeat(38);
    assert_eq!(find_threshold(wide, &format!("-{nines}"), &nines, &[]), "0");
    assert_eq!(find_threshold(wide, &format!("{}8", &nines[1..]), &nines, &[]).len(), 40);
    assert_eq!(
        find_threshold(Type::Double, "-1.7976931348623157e308", "1.7976931348623157e308", &[]),
        "0"
    );
    assert_eq!(find_threshold(Type::Double, "1e308", "1.7976931348623157e308", &[]), "1.5e+308");
}

#[test]
fn double_thresholds_are_short_decimals() {
    assert_eq!(find_threshold(Type::Double, "0", "1", &[]), "0.5");
    assert_eq!(find_threshold(Type::Double, "0.2512", "0.3471", &[]), "0.3");
    assert_eq!(find_threshold(Type::Double, "0.2512", "0.3471", &["0.3"]), "0.29");
    assert_eq!(find_threshold(Type::Double, "-3.2e-200", "-1.1e-200", &[]), "-2e-200");
    assert_eq!(find_threshold(Type::Double, "1700000000", "1700000001", &[]), "1700000000.5");
}

#[test]
fn rounding_noise_is_not_split_on() {
    let rows = "no 0.3, no 0.3, yes 0.30000000000000004, yes 0.30000000000000004";
    assert_eq!(
        TrainingCase::parse(Type::Boolean, &[("x", Type::Double)], rows).train_rule_texts(),
        ["true"]
    );
}

#[test]
fn temporal_thresholds_round_to_calendar_units() {
    let date = |low, high, data_values| find_threshold(Type::Date, low, high, data_values);
    assert_eq!(date("1996-08-14", "1997-04-03", &[]), "DATE '1997-01-01'");
    assert_eq!(date("1996-08-14", "1997-04-03", &["1997-01-01"]), "DATE '1996-12-01'");
    assert_eq!(date("9999-12-30", "9999-12-31", &[]), "TIMESTAMP '9999-12-30 12:00:00'");
    let time = |low, high| find_threshold(Type::Timestamp, low, high, &[]);
    assert_eq!(time("1960-05-05 09:12", "1960-05-05 10:40"), "TIMESTAMP '1960-05-05 10:00:00'");
    assert_eq!(
        time("2020-01-01", "2020-01-01 00:00:00.000001"),
        "TIMESTAMP '2020-01-01 00:00:00.0000005'"
    );
}

#[test]
fn no_threshold_is_a_value_of_any_row_sampled_or_not() {
    let mut rng = TestRng::new(7);
    let mut row = |_| {
        // The data consists of round values, which are the preferred thresholds.
        let a = rng.next_below(3000) * 5;
        let b = rng.next_below(2000) * 100;
        let c = rng.next_below(4000);
        let label = (a > 7000) ^ (b > 150_000) ^ (c < 900) ^ rng.next_bool_percent(10);
        vec![
            int(label),
            int(1 + rng.next_below(3).pow(6)),
            int(a),
            int(b),
            double(c as f64 / 100.0),
        ]
    };
    let features = [("a", Type::Int), ("b", MONEY), ("c", Type::Double)];
    let case = TrainingCase::new(Type::Boolean, &features, (0..6000).map(&mut row).collect());
    let number = |row: &[Value], index: usize| {
        let Value::Int(value) = &row[index + 2] else { panic!() };
        let mut formatted = String::new();
        strongroom_protocol::text::format(*value, features[index].1, &mut formatted);
        (features[index].0, formatted.parse::<f64>().unwrap().to_bits())
    };
    let data: BTreeSet<_> =
        case.rows.iter().flat_map(|r| [0, 1, 2].map(|index| number(r, index))).collect();
    for memory in [case.memory, TIGHT_MEMORY] {
        let rules = TrainingCase { kind: ClassifierAlgorithm::Costing, memory, ..case.clone() }
            .train_rules();
        assert!(rules.len() > 50);
        for [feature, _, literal] in rules.iter().flat_map(Rule::iter_conditions) {
            let threshold = (feature, literal.parse::<f64>().unwrap().to_bits());
            assert!(!data.contains(&threshold), "{feature} has the value {literal}");
        }
    }
}
