//! Boosting, naive Bayes, k-NN and SVMs, as single models and as base estimators.

use crate::fixtures::*;
use crate::resources::assert_within_bounds;
use strongroom_mining::train_classifier;
use strongroom_protocol::model::{ClassifierAlgorithm, SvmKernelKind, TrainingError};
use strongroom_protocol::types::{Type, Value, key_to_double};

const LEARNERS: [(ClassifierAlgorithm, SvmKernelKind); 5] = [
    (ClassifierAlgorithm::Boosting, SvmKernelKind::Linear),
    (ClassifierAlgorithm::NaiveBayes, SvmKernelKind::Linear),
    (ClassifierAlgorithm::Knn, SvmKernelKind::Linear),
    (ClassifierAlgorithm::Svm, SvmKernelKind::Linear),
    (ClassifierAlgorithm::Svm, SvmKernelKind::Rbf),
];

fn create_single_cases(case: &TrainingCase) -> [TrainingCase; 5] {
    LEARNERS.map(|(kind, kernel)| TrainingCase {
        kind,
        kernel,
        rounds: 40,
        min_leaf: 10,
        ..case.clone()
    })
}

fn create_ensemble_cases(kind: ClassifierAlgorithm, case: &TrainingCase) -> [TrainingCase; 5] {
    create_single_cases(case).map(|case| TrainingCase { kind, base: case.kind, rounds: 3, ..case })
}

fn describe_case(case: &TrainingCase) -> String {
    format!("{:?} {:?} {:?} in {}", case.kind, case.base, case.kernel, case.memory)
}

fn to_integer(value: &Value) -> i128 {
    let Value::Int(number) = value else { panic!("{value:?} is not a number") };
    *number
}

fn predict_scores(case: &TrainingCase, test_case: &TrainingCase) -> Vec<f64> {
    test_case
        .predict_with(&case.train())
        .iter()
        .map(|row| to_integer(&row[1]) as f64 / 1e6)
        .collect()
}

/// Uniform points in a square, labelled by `label`, with one noise feature.
fn generate_square_case(
    rows: usize,
    seed: u64,
    label: impl Fn(i128, i128) -> i128,
) -> TrainingCase {
    let mut rng = TestRng::new(seed);
    let mut row = |_| {
        let [x, y] = [0; 2].map(|_| rng.next_below(20_000) - 10_000);
        vec![int(label(x, y)), int(1), int(x), double(y as f64 / 1e9), text(rng.next_below(2))]
    };
    let features = [("x", Type::Int), ("y", Type::Double), ("noise", TEXT)];
    TrainingCase::new(Type::Int, &features, (0..rows).map(&mut row).collect())
}

#[test]
fn classifiers_learn_categories_and_nulls_at_any_memory_size() {
    let test = TrainingCase::generate_loans(1000, 2);
    let ample = TrainingCase::generate_loans(4000, 1);
    let tight = TrainingCase { memory: TIGHT_MEMORY, ..ample.clone() };
    // The majority class has accuracy 2/3, and 5% of the labels are flipped.
    for case in [
        create_single_cases(&ample),
        create_single_cases(&tight),
        create_ensemble_cases(ClassifierAlgorithm::Bagging, &tight),
        create_ensemble_cases(ClassifierAlgorithm::Costing, &ample),
    ]
    .concat()
    {
        let min_accuracy =
            if case.to_config().get_estimator_algorithm() == ClassifierAlgorithm::Boosting {
                0.89
            } else {
                0.75
            };
        let accuracy = test.compute_accuracy(&case.train());
        assert!(accuracy > min_accuracy, "{}: {accuracy}", describe_case(&case));
    }
}

#[test]
fn classifiers_separate_multiple_classes() {
    let quadrant = |x, y| 10 * i128::from(x > 0) + i128::from(y > 0);
    for case in create_single_cases(&generate_square_case(1500, 1, quadrant)) {
        let accuracy = generate_square_case(500, 2, quadrant).compute_accuracy(&case.train());
        assert!(accuracy > 0.95, "{}: {accuracy}", describe_case(&case));
    }
}

#[test]
fn linear_svm_fits_line_and_only_rbf_fits_ring() {
    let accuracy = |kernel, label: fn(i128, i128) -> i128| {
        generate_square_case(1000, 2, label).compute_accuracy(
            &TrainingCase {
                kind: ClassifierAlgorithm::Svm,
                kernel,
                ..generate_square_case(2000, 1, label)
            }
            .train(),
        )
    };
    assert!(accuracy(SvmKernelKind::Linear, |x, y| (2 * x + y > 3000).into()) > 0.99);
    let ring = |x: i128, y: i128| (x * x + y * y < 64_000_000).into();
    assert!(
        accuracy(SvmKernelKind::Linear, ring) < 0.7 && accuracy(SvmKernelKind::Rbf, ring) > 0.97
    );
}

#[test]
fn linear_svm_converges_to_optimum() {
    // The points are at ±1 standard deviation. w²/2 + 3 (1 - w)² · 2 + (1 + w)² · 2 is minimal at
    // w = 8/17.
    let rows = "true 9,true 9,true 9,false 9,false 5,false 5,false 5,true 5";
    let case = TrainingCase {
        kind: ClassifierAlgorithm::Svm,
        ..TrainingCase::parse(Type::Boolean, &[("x", Type::Int)], rows)
    };
    let expected = 1.0 / (1.0 + (-2.0 * 8.0 / 17.0f64).exp());
    let scores = predict_scores(&case, &case);
    assert!(
        (scores[0] - expected).abs() < 0.01 && (scores[7] + expected - 1.0).abs() < 0.01,
        "{scores:?}"
    );
}

#[test]
fn naive_bayes_multiplies_smoothed_likelihoods() {
    let rows =
        "true a true,true a false,true b true,true ? true,false b false,false b true,false c false";
    let features = [("kind", TEXT), ("flag", Type::Boolean)];
    let case = TrainingCase {
        kind: ClassifierAlgorithm::NaiveBayes,
        ..TrainingCase::parse(Type::Boolean, &features, rows)
    };
    let test_case =
        TrainingCase::parse(Type::Boolean, &features, "true a false,true ? true,true new false");
    let kinds = [3.0 / 8.0 * 7.0, 2.0 / 8.0 * 7.0, 1.0];
    let flags = [(2.0 / 6.0) / (3.0 / 5.0), (4.0 / 6.0) / (2.0 / 5.0), (2.0 / 6.0) / (3.0 / 5.0)];
    for (index, score) in predict_scores(&case, &test_case).into_iter().enumerate() {
        let odds: f64 = 5.0 / 4.0 * kinds[index] * flags[index];
        assert!((score - odds / (1.0 + odds)).abs() < 0.001, "{index}: {score}");
    }
}

#[test]
fn kd_tree_matches_exhaustive_search() {
    let mut case = TrainingCase {
        kind: ClassifierAlgorithm::Knn,
        k: 7,
        ..TrainingCase::generate_loans(3000, 1)
    };
    let mut test_case = TrainingCase::generate_loans(300, 2);
    // Random labels make any wrong neighbour visible in the score.
    let mut rng = TestRng::new(3);
    case.rows.iter_mut().for_each(|row| row[0] = int(rng.next_bool_percent(50)));
    test_case.rows[0][4] = text("new");
    let to_double = |row: &[Value], index: usize| match row[index] {
        Value::Int(key) if index == 6 => Some(key_to_double(key as i64)),
        Value::Int(value) => Some(value as f64),
        _ => None,
    };
    let dimensions = [2, 3, 6].map(|index| {
        let values: Vec<f64> = case.rows.iter().filter_map(|row| to_double(row, index)).collect();
        let mean = values.iter().sum::<f64>() / values.len() as f64;
        (index, mean, values.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / values.len() as f64)
    });
    let distance = |a: &[Value], b: &[Value]| {
        let along = dimensions.map(|(index, mean, variance)| {
            let a = to_double(a, index);
            let b = to_double(b, index);
            (a.unwrap_or(mean) - b.unwrap_or(mean)).powi(2) / variance
                + 2.0 * f64::from(a.is_some() != b.is_some())
        });
        (along.iter().sum::<f64>() + 2.0 * (f64::from(a[4] != b[4]) + f64::from(a[5] != b[5])))
            .sqrt()
    };
    let mut compared = 0;
    for (row, score) in test_case.rows.iter().zip(predict_scores(&case, &test_case)) {
        let mut neighbours: Vec<_> =
            case.rows.iter().map(|other| (distance(row, other), to_integer(&other[0]))).collect();
        neighbours.sort_by(|a, b| a.0.total_cmp(&b.0));
        // Coordinates are rounded, so a near tie may fall either way.
        if neighbours[7].0 - neighbours[6].0 > 0.01 {
            assert_eq!(
                (score * 7.0).round() as i128,
                neighbours[..7].iter().map(|near| near.1).sum()
            );
            compared += 1;
        }
    }
    assert!(compared > 150, "{compared}");
}

#[test]
fn boosting_applies_newton_step_with_learning_rate_0_1() {
    let rows = [(true, 1, 30), (false, 1, 10), (true, 2, 10), (false, 2, 30)];
    let rows = rows.map(|(label, x, count)| vec![vec![int(label), int(1), int(x)]; count]).concat();
    let case = TrainingCase {
        kind: ClassifierAlgorithm::Boosting,
        rounds: 1,
        ..TrainingCase::new(Type::Boolean, &[("x", Type::Int)], rows)
    };
    // The gradient is 30 - 40/2, and the Hessian is 40/4 plus a ridge of 1.
    let expected = 1.0 / (1.0 + (-0.1 * 10.0 / 11.0f64).exp());
    assert!((predict_scores(&case, &case)[0] - expected).abs() < 1e-4);
    // Splitting continues while the χ² of the two sides exceeds 1.
    let logistic = |logit: f64| 1.0 / (1.0 + (-logit).exp());
    let last = (0..200).fold(0.0, |logit, _| {
        let probability = logistic(logit);
        let gradient = 30.0 - 40.0 * probability;
        let hessian = 40.0 * probability * (1.0 - probability) + 1.0;
        if 2.0 * gradient * gradient / hessian > 1.0 {
            logit + 0.1 * gradient / hessian
        } else {
            logit
        }
    });
    assert!(
        (predict_scores(&TrainingCase { rounds: 200, ..case.clone() }, &case)[0] - logistic(last))
            .abs()
            < 1e-3
    );
    assert_eq!(predict_scores(&TrainingCase { min_leaf: 41, ..case.clone() }, &case)[0], 0.5);
}

#[test]
fn costs_weight_rows_with_and_without_sampling() {
    let rows = [(false, 1, 18_000), (true, 27, 2000), (true, 0, 5000)];
    let rows =
        rows.map(|(label, cost, count)| vec![vec![int(label), int(cost), int(0)]; count]).concat();
    let case = TrainingCase::new(Type::Boolean, &[("x", Type::Int)], rows);
    let test_case = TrainingCase::parse(Type::Boolean, &[("x", Type::Int)], "true 0");
    for memory in [24 << 20, TIGHT_MEMORY] {
        let case = TrainingCase { memory, ..case.clone() };
        let score = predict_scores(
            &TrainingCase {
                kind: ClassifierAlgorithm::Boosting,
                is_weighted: true,
                ..case.clone()
            },
            &test_case,
        )[0];
        assert!((score - 0.75).abs() < 0.04, "{score}");
        for case in
            create_ensemble_cases(ClassifierAlgorithm::Costing, &TrainingCase { k: 99, ..case })
        {
            assert_eq!(predict_scores(&case, &test_case), [1.0], "{}", describe_case(&case));
        }
    }
}

#[test]
fn reasons_are_true_and_contain_no_training_value() {
    for memory in [24 << 20, TIGHT_MEMORY] {
        let trained = TrainingCase { memory, ..TrainingCase::generate_loans(3000, 1) };
        let test_case = TrainingCase::generate_loans(200, 2);
        for case in [
            create_single_cases(&trained),
            create_ensemble_cases(ClassifierAlgorithm::Costing, &trained),
        ]
        .concat()
        {
            let mut condition_count = 0;
            for (row, predicted) in test_case.rows.iter().zip(test_case.predict_with(&case.train()))
            {
                let Value::Text(reasons) = &predicted[2] else { panic!() };
                for reason in reasons.split(" and ").filter(|reason| !reason.is_empty()) {
                    assert!(
                        is_reason_true(reason, row, &case),
                        "{}: {reason} of {row:?}",
                        describe_case(&case)
                    );
                    condition_count += 1;
                }
            }
            assert!(condition_count > 300, "{}: {condition_count}", describe_case(&case));
        }
    }
}

/// Whether `reason` is true of `row`. Also asserts that no training row equals a threshold.
fn is_reason_true(reason: &str, row: &[Value], case: &TrainingCase) -> bool {
    let words: Vec<&str> = reason.split(' ').collect();
    let index = case.fields.iter().position(|field| field.name == words[0]).unwrap();
    let ty = case.fields[index].ty;
    let to_double = |value: &Value| match *value {
        Value::Int(key) if ty == Type::Double => key_to_double(key as i64),
        Value::Int(units) => units as f64 / 10f64.powi(ty.scale().into()),
        _ => f64::NAN,
    };
    let threshold = |formatted: &str| {
        let threshold: f64 = formatted.parse().unwrap();
        assert!(case.rows.iter().all(|row| to_double(&row[index]) != threshold), "{reason}");
        threshold
    };
    match words[1..] {
        ["IS", "NULL"] => row[index] == Value::Null,
        ["=", literal] => row[index] == parse_value(literal.trim_matches('\''), ty),
        ["<", high] => to_double(&row[index]) < threshold(high),
        [">=", low] => to_double(&row[index]) >= threshold(low),
        ["BETWEEN", low, "AND", high] => {
            (threshold(low)..=threshold(high)).contains(&to_double(&row[index]))
        }
        _ => false,
    }
}

#[test]
fn first_reason_names_decisive_feature() {
    let label = |_, y| i128::from(y > 0);
    let mut test_case = generate_square_case(200, 2, label);
    test_case.rows.retain(|row| key_to_double(to_integer(&row[3]) as i64).abs() > 3e-6);
    for case in create_single_cases(&generate_square_case(1000, 1, label)) {
        for (row, predicted) in test_case.rows.iter().zip(test_case.predict_with(&case.train())) {
            let Value::Text(reasons) = &predicted[2] else { panic!() };
            let start = if row[0] == int(1) { "y >= " } else { "y < " };
            assert!(reasons.starts_with(start), "{}: {reasons} of {row:?}", describe_case(&case));
        }
    }
}

#[test]
fn staged_prediction_matches_model_with_fewer_rounds() {
    let case = generate_square_case(400, 1, |x, y| (x + y).rem_euclid(9000) / 3000);
    let features = case.to_batch().select(&[2, 3, 4]);
    for (kind, base) in [
        (ClassifierAlgorithm::Boosting, ClassifierAlgorithm::Tree),
        (ClassifierAlgorithm::Bagging, ClassifierAlgorithm::Knn),
    ] {
        let model = |rounds| TrainingCase { kind, base, rounds, ..case.clone() }.train();
        let shorter = [1, 2, 5, 7].map(|rounds| model(rounds).predict(&features, false).remove(0));
        assert_eq!(model(7).predict_stages(&features), shorter);
        assert_ne!(shorter[0], shorter[3]);
    }
}

#[test]
fn held_out_rows_do_not_affect_bins_or_scaling() {
    for memory in [24 << 20, TIGHT_MEMORY] {
        for case in
            create_single_cases(&TrainingCase { memory, ..TrainingCase::generate_loans(1500, 1) })
        {
            let before = case.cross_validate(3);
            let mut changed = case.clone();
            let held_out =
                Vec::from_iter((0..before.len()).filter(|&row| before[row][3] == int(2)));
            for &row in held_out.iter().step_by(2) {
                changed.rows[row][4] = text(row);
                if changed.rows[row][2] == Value::Null {
                    changed.rows[row][2] = int(-900_000_000);
                }
            }
            let after = changed.cross_validate(3);
            assert!(
                held_out.iter().skip(1).step_by(2).all(|&row| after[row] == before[row]),
                "{}",
                describe_case(&case)
            );
            assert!(
                (0..before.len()).any(|row| before[row][3] != int(2) && after[row] != before[row])
            );
        }
    }
}

#[test]
fn classifiers_stay_within_memory_limit() {
    // Many classes, and a distinct value in every row.
    let row = |x: i128| vec![text(x % 61), int(1), int(x), text(x), double(x as f64), int(x % 200)];
    let wide = Type::Decimal { precision: 38, scale: 0 };
    let features = [("x", wide), ("name", TEXT), ("y", Type::Double), ("z", Type::Int)];
    let varied = TrainingCase::new(TEXT, &features, (0..700).map(row).collect());
    for (case, memory) in [
        (&TrainingCase::generate_loans(20_000, 1), TIGHT_MEMORY),
        (&TrainingCase::generate_loans(3000, 1), 1 << 20),
        (&varied, 1 << 20),
    ] {
        for case in create_single_cases(&TrainingCase { memory, ..case.clone() }) {
            let case = TrainingCase { rounds: 3, ..case };
            assert_within_bounds(&case, 1);
            assert_within_bounds(&case, 2);
        }
    }
    for case in create_ensemble_cases(
        ClassifierAlgorithm::Costing,
        &TrainingCase { memory: TIGHT_MEMORY, ..TrainingCase::generate_loans(20_000, 1) },
    ) {
        assert_within_bounds(&case, 1);
    }
}

#[test]
fn degenerate_tables_keep_pass_count_and_return_usable_model() {
    let wide = Type::Decimal { precision: 38, scale: 0 };
    let features = [("x", Type::Double), ("y", wide), ("z", TEXT)];
    let max_decimal = "9".repeat(38);
    let tables = [
        "1 0 0 a".to_string(),
        "? 0 0 a".to_string(),
        "1 ? ? ?,2 ? ? ?,3 ? ? ?".to_string(),
        ["1 5 5 a,2 5 5 a"; 40].join(","),
        format!("1 1e308 {max_decimal} a,2 -1e308 -{max_decimal} b,1 1e-308 0 ?,? 0 0 c"),
        "1 0 0 a,2 1e-160 1 a".to_string(),
    ];
    let tables = tables.map(|rows| TrainingCase {
        memory: TIGHT_MEMORY,
        max_rows: Some(50_000),
        ..TrainingCase::parse(Type::Int, &features, &rows)
    });
    for (index, table) in tables.iter().enumerate() {
        for case in
            [create_single_cases(table), create_ensemble_cases(ClassifierAlgorithm::Bagging, table)]
                .concat()
        {
            let learner = case.to_config();
            let mut source = case.to_source();
            let model = train_classifier(&case.to_task(&learner), &mut source).unwrap();
            assert_eq!(
                (model.get_error(), source.scan_count),
                ((index == 1).then_some(TrainingError::NoLabels), 3),
                "{}",
                describe_case(&case)
            );
            assert_eq!(tables[4].predict_with(&model).len(), 4);
            assert_eq!(case.cross_validate(2).len(), case.rows.len());
            assert!(!learner.has_rules());
            model.list_rules(None, &mut |_| panic!("only trees have rules"));
        }
    }
}
