//! Rules and reasons agree with the model's predictions.

use crate::fixtures::*;
use strongroom_protocol::model::{ClassifierAlgorithm, MAX_RULE_CHARS};
use strongroom_protocol::types::{Type, Value};

fn is_condition_true(
    case: &TrainingCase,
    row: &[Value],
    [feature, operator, literal]: [&str; 3],
) -> bool {
    let index = case.fields.iter().position(|field| field.name == feature).unwrap();
    let ty = case.fields[index].ty;
    let Value::Int(int) = &row[index] else {
        return row[index] == text(literal.trim_matches('\''));
    };
    let mut formatted = String::new();
    strongroom_protocol::text::format(*int, ty, &mut formatted);
    let number = |text: &str| text.parse::<f64>().unwrap();
    match operator {
        "=" => formatted == literal,
        "<" => number(&formatted) < number(literal),
        _ => operator == ">=" && number(&formatted) >= number(literal),
    }
}

#[test]
fn rules_and_reasons_agree_with_predictions() {
    let mut test_case = TrainingCase::generate_loans(300, 2);
    test_case.rows.retain(|row| !row.contains(&Value::Null));
    for memory in [test_case.memory, TIGHT_MEMORY] {
        let case = TrainingCase {
            kind: ClassifierAlgorithm::Bagging,
            rounds: 5,
            memory,
            ..TrainingCase::generate_loans(2000, 1)
        };
        let rules = case.train_rules();
        let mut compared = 0;
        for (row, predicted) in test_case.rows.iter().zip(test_case.predict_with(&case.train())) {
            let Value::Text(reasons) = &predicted[2] else { panic!() };
            for reason in reasons.split_terminator(" and ") {
                assert!(is_condition_true(
                    &case,
                    row,
                    reason.split(' ').collect::<Vec<_>>().try_into().unwrap()
                ));
            }
            let applies = |rule: &&Rule| {
                rule.iter_conditions().all(|test| is_condition_true(&case, row, test))
            };
            let applying: Vec<_> = rules.iter().filter(applies).collect();
            assert!(applying.is_sorted_by(|a, b| a.tree < b.tree), "two rules of one tree apply");
            // A tree has no rule for a category that was absent from a node's training rows.
            if applying.len() == 5 {
                let votes = applying.iter().filter(|rule| rule.prediction == int(true)).count();
                assert_eq!(predicted[..2], [int(votes > 2), int(votes as i128 * 200_000)]);
                compared += 1;
            }
        }
        assert!(compared > 200);
    }
}

#[test]
fn bounds_on_one_feature_are_merged() {
    let rows = (0..80).map(|x| vec![int(x / 20), int(1), int(x)]).collect();
    let expected = ["x < 19.5", "x >= 19.5 AND x < 39.5", "x >= 39.5 AND x < 59.5", "x >= 59.5"];
    assert_eq!(
        TrainingCase::new(Type::Int, &[("x", Type::Int)], rows).train_rule_texts(),
        expected
    );
}

#[test]
fn names_and_categories_are_quoted() {
    for (name, quoted) in [("order", r#""order""#), (r#"Size "net""#, r#""Size ""net""""#)] {
        let case =
            TrainingCase::parse(Type::Boolean, &[(name, TEXT)], "no it's, no it's, yes č, yes č");
        assert_eq!(
            case.train_rule_texts(),
            [format!("{quoted} = 'it''s'"), format!("{quoted} = 'č'")]
        );
    }
}

#[test]
fn overlong_rule_ends_with_truncation_marker() {
    let long = "é".repeat(MAX_RULE_CHARS.into());
    let rows = format!(
        "no 1 a, no 1 a, no 1 {long}, no 1 {long}, no 9 a, no 9 a, yes 9 {long}, yes 9 {long}, "
    );
    let features = [("x", Type::Int), ("note", Type::Text { chars: 1000 })];
    let case = TrainingCase::parse(Type::Boolean, &features, rows.repeat(3).trim_end_matches(", "));
    assert_eq!(case.train_rule_texts(), ["x < 5", "x >= 5 AND ...", "x >= 5 AND note = 'a'"]);
    assert_eq!(case.predict_with(&case.train())[6][2], text("x >= 5"));
}
