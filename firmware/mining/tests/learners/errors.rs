//! Invalid settings and invalid data.

use crate::fixtures::*;
use strongroom_mining::{TrainingRowSource, cross_validate, train_classifier};
use strongroom_protocol::column::Batch;
use strongroom_protocol::model::{
    ClassifierAlgorithm, ClassifierConfig, TrainingError, check_folds,
};
use strongroom_protocol::types::{Type, Value};

/// Valid cases, then one case per training error.
fn create_error_cases(memory: usize) -> Vec<(TrainingCase, Option<TrainingError>)> {
    let mut valid = TrainingCase {
        kind: ClassifierAlgorithm::Costing,
        memory,
        max_rows: Some(3000),
        ..TrainingCase::generate_loans(3000, 1)
    };
    valid.fields[0].ty = Type::Int;
    let modify = |change: &dyn Fn(&mut Vec<Vec<Value>>)| {
        let mut case = valid.clone();
        change(&mut case.rows);
        case
    };
    vec![
        (modify(&|_| {}), None),
        (modify(&|rows| rows.truncate(5)), None),
        (modify(&|rows| rows.clear()), Some(TrainingError::NoLabels)),
        (
            modify(&|rows| rows.iter_mut().for_each(|row| row[0] = Value::Null)),
            Some(TrainingError::NoLabels),
        ),
        (
            modify(&|rows| (0..65).for_each(|index| rows[index][0] = int(index as i128))),
            Some(TrainingError::TooManyClasses),
        ),
        (modify(&|rows| rows[9][1] = int(-1)), Some(TrainingError::NegativeCost)),
        (
            modify(&|rows| rows.iter_mut().for_each(|row| row[1] = int(0))),
            Some(TrainingError::NoCosts),
        ),
        (modify(&|rows| rows.push(rows[0].clone())), Some(TrainingError::TooLarge)),
    ]
}

#[test]
fn invalid_data_keeps_pass_count_and_returns_usable_model() {
    for (memory, passes) in [(24 << 20, 1), (1200 << 10, 4), (TIGHT_MEMORY, 6)] {
        for (case, error) in create_error_cases(memory) {
            let learner = case.to_config();
            let mut source = case.to_source();
            let model = train_classifier(&case.to_task(&learner), &mut source).unwrap();
            assert_eq!((model.get_error(), source.scan_count), (error, passes));
            let folds = cross_validate(&case.to_task(&learner), 3, &mut source).unwrap();
            assert_eq!((folds.get_error(), source.scan_count), (error, 2 * passes));
            if error.is_some() {
                assert_eq!(case.predict_with(&model).len(), case.rows.len());
                assert_eq!(case.cross_validate(3).len(), case.rows.len());
                model.list_rules(None, &mut |_| {
                    panic!("a model with a training error has no rules")
                });
            }
        }
    }
}

#[test]
fn one_row_trains_but_cannot_be_held_out() {
    let case = TrainingCase::parse(TEXT, &[("x", Type::Int)], "ant 1");
    assert_eq!(case.train_rule_texts(), ["true"]);
    assert_eq!(case.train_folds(2).get_error(), Some(TrainingError::TooFewLabels));
}

#[test]
fn insufficient_memory_is_an_error() {
    for (memory, rounds) in [(0, 1), (8 << 10, 1), (64 << 10, 1000)] {
        let case = TrainingCase {
            kind: ClassifierAlgorithm::Bagging,
            memory,
            rounds,
            ..TrainingCase::generate_loans(100, 1)
        };
        assert_eq!(case.train().get_error(), Some(TrainingError::TooLarge));
    }
}

#[test]
fn a_failed_scan_ends_training() {
    struct FailingSource(u32);
    impl TrainingRowSource for FailingSource {
        type Error = u32;
        fn scan(&mut self, _: &mut dyn FnMut(&Batch)) -> Result<(), u32> {
            self.0 += 1;
            Err(self.0)
        }
    }
    let case = TrainingCase { memory: TIGHT_MEMORY, ..TrainingCase::generate_loans(3000, 1) };
    let mut rows = FailingSource(0);
    assert_eq!(train_classifier(&case.to_task(&case.to_config()), &mut rows).err(), Some(1));
    assert_eq!(rows.0, 1);
}

#[test]
fn invalid_settings_have_specific_messages() {
    let case =
        TrainingCase { kind: ClassifierAlgorithm::Costing, ..TrainingCase::generate_loans(0, 1) };
    let message = |change: &dyn Fn(&mut ClassifierConfig)| {
        let mut learner = case.to_config();
        change(&mut learner);
        learner.validate(&case.fields).unwrap_err().to_string()
    };
    assert!(message(&|l| l.features.push(7)).contains("column number 8"));
    assert!(message(&|l| l.label = 2).contains("label `balance` is a decimal(9,2)"));
    assert!(message(&|l| l.cost = Some(4)).contains("cost `region` is a varchar(12)"));
    assert!(message(&|l| l.cost = None).contains("costing needs `cost`"));
    assert!(message(&|l| l.algorithm = ClassifierAlgorithm::Tree).contains("only costing"));
    assert!(message(&|l| l.features.push(0)).contains("`label` is used twice"));
    assert!(message(&|l| l.features.clear()).contains("no features"));
    assert!(message(&|l| l.rounds = 0).contains("`rounds` is 0"));
    assert!(message(&|l| l.min_leaf = 0).contains("`min_leaf`"));
    assert_eq!([1, 2, 20, 21].map(|folds| check_folds(folds).is_ok()), [false, true, true, false]);
}
