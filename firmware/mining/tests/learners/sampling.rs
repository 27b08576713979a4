//! The sampling of each tree's training rows.

use crate::fixtures::*;
use strongroom_protocol::model::ClassifierAlgorithm;
use strongroom_protocol::types::{Type, Value};

/// `rows[class]` rows at `costs[class]`, with a constant feature, so that each tree is one leaf.
fn create_two_cost_case(rows: [usize; 2], costs: [i32; 2]) -> TrainingCase {
    let class = |index: usize| vec![vec![int(index == 1), int(costs[index]), int(0)]; rows[index]];
    let case = TrainingCase::new(Type::Boolean, &[("x", Type::Int)], [class(0), class(1)].concat());
    TrainingCase { kind: ClassifierAlgorithm::Costing, rounds: 300, ..case }
}

/// The mean number of rows of each class in a sample.
fn compute_mean_sample_sizes(case: &TrainingCase) -> [f64; 2] {
    let rules = case.train_rules();
    let rows = |rule: &Rule, class: bool| {
        let correct = rule.confidence as f64 / 1e6;
        rule.support as f64 * if rule.prediction == int(class) { correct } else { 1.0 - correct }
    };
    [false, true].map(|c| rules.iter().map(|rule| rows(rule, c)).sum::<f64>() / rules.len() as f64)
}

#[test]
fn costing_samples_row_with_probability_cost_over_max_cost() {
    let [low_cost_rows, high_cost_rows] =
        compute_mean_sample_sizes(&create_two_cost_case([1000, 30], [5, 100]));
    assert!(
        (low_cost_rows - 50.0).abs() < 2.0 && (high_cost_rows - 30.0).abs() < 0.01,
        "{low_cost_rows} and {high_cost_rows}"
    );
}

#[test]
fn large_sorted_table_is_sampled_in_proportion_to_cost() {
    let [low_cost_rows, high_cost_rows] = compute_mean_sample_sizes(&TrainingCase {
        memory: TIGHT_MEMORY,
        ..create_two_cost_case([30_000, 3000], [1, 20])
    });
    assert!(
        low_cost_rows + high_cost_rows > 200.0
            && (high_cost_rows / low_cost_rows - 2.0).abs() < 0.3,
        "{low_cost_rows} and {high_cost_rows}"
    );
}

#[test]
fn single_high_cost_row_preserves_sampling_rates() {
    let [low_cost_rows, high_cost_rows] = compute_mean_sample_sizes(&TrainingCase {
        memory: TIGHT_MEMORY,
        ..create_two_cost_case([30_000, 1], [1, 1000])
    });
    assert!(
        (low_cost_rows - 30.0).abs() < 3.0 && (high_cost_rows - 1.0).abs() < 0.01,
        "{low_cost_rows} and {high_cost_rows}"
    );
}

#[test]
fn bagging_samples_row_count_rows_with_replacement() {
    let case = TrainingCase {
        kind: ClassifierAlgorithm::Bagging,
        ..create_two_cost_case([300, 100], [1, 1])
    };
    let rules = case.train_rules();
    assert!(rules.iter().all(|rule| rule.support == 400));
    let variance =
        rules.iter().map(|r| (r.confidence as f64 / 2500.0 - 300.0).powi(2)).sum::<f64>() / 300.0;
    assert!((variance - 75.0).abs() < 20.0, "{variance}");
}

#[test]
fn rows_without_label_or_cost_are_not_sampled() {
    let mut case = create_two_cost_case([10, 0], [7, 0]);
    case.rows.extend(
        [[Value::Null, int(1000)], [int(1), Value::Null], [int(1), int(0)]]
            .map(|start| start.into_iter().chain([int(0)]).collect::<Vec<_>>()),
    );
    assert_eq!(compute_mean_sample_sizes(&case), [10.0, 0.0]);
}

#[test]
fn every_kind_learns_whether_or_not_the_table_fits() {
    let test_case = TrainingCase::generate_loans(1000, 2);
    for (kind, memory) in
        KINDS.into_iter().flat_map(|kind| [(kind, test_case.memory), (kind, TIGHT_MEMORY)])
    {
        let accuracy = test_case.compute_accuracy(
            &TrainingCase { kind, memory, ..TrainingCase::generate_loans(4000, 1) }.train(),
        );
        assert!(accuracy > 0.89, "{kind:?} in {memory} bytes: {accuracy}");
    }
}

#[test]
fn model_depends_on_seed_but_not_batch_size() {
    for memory in [24 << 20, TIGHT_MEMORY] {
        let case = TrainingCase {
            kind: ClassifierAlgorithm::Costing,
            memory,
            ..TrainingCase::generate_loans(1500, 1)
        };
        let rules = case.train_rules();
        let folds = case.cross_validate(3);
        for batch_rows in [1, 64, 1500] {
            let rebatched = TrainingCase { batch_rows, ..case.clone() };
            assert!(rebatched.train_rules() == rules && rebatched.cross_validate(3) == folds);
        }
        assert!(TrainingCase { seed: 2, ..case }.train_rules() != rules);
    }
}

#[test]
fn in_memory_model_is_independent_of_bounds() {
    for kind in KINDS {
        let case = TrainingCase { kind, ..TrainingCase::generate_loans(500, 1) };
        let rules = case.train_rules();
        let folds = case.cross_validate(3);
        for (memory, max_rows) in [(600 << 10, 500), (600 << 10, 1 << 40), (30 << 20, 90_000)] {
            let bounded = TrainingCase { memory, max_rows: Some(max_rows), ..case.clone() };
            assert!(bounded.train_rules() == rules && bounded.cross_validate(3) == folds);
        }
    }
}
