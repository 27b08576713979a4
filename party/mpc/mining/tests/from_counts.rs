//! Models trained from counts equal those trained from the rows.

#[allow(dead_code, reason = "shared with the tests of strongroom-mining")]
#[path = "../../../../firmware/mining/tests/learners/fixtures.rs"]
mod fixtures;

use fixtures::{TEXT, TestRng, TrainingCase, int, text};
use std::convert::Infallible;
use std::iter::zip;
use strongroom_mining::ClassifierModel;
use strongroom_mpc_mining::{CountQuery, ValueDictionary, train_from_counts};
use strongroom_protocol::model::{ClassifierAlgorithm, TrainingError};
use strongroom_protocol::types::{Type, Value};

/// Returns the model, and the number of query batches.
fn train_case_from_counts(case: &TrainingCase) -> (ClassifierModel, usize) {
    let batch = case.to_batch();
    let columns = || zip(&case.fields, &batch.columns);
    let values: Vec<_> =
        columns().map(|(field, column)| ValueDictionary::new(field.ty, column)).collect();
    let ranks: Vec<_> =
        zip(&values, &batch.columns).map(|(values, c)| values.get_ranks(c)).collect();
    let label = &values[0];
    let features = &values[2..];
    let count_rows = |CountQuery { rank_ranges, feature }: &CountQuery| {
        let rank = |feature: u16, row: usize| ranks[2 + usize::from(feature)][row].unwrap();
        let cells = features[usize::from(*feature)].len() + 1;
        let mut table = vec![vec![0; cells]; label.len()];
        for row in (0..batch.rows).filter(|&row| !batch.columns[0].is_null(row)) {
            let is_match =
                rank_ranges.iter().all(|(&index, &[a, b])| (a..=b).contains(&rank(index, row)));
            let class = &mut table[usize::from(ranks[0][row].unwrap())];
            class[usize::from(rank(*feature, row))] += u32::from(is_match);
        }
        table
    };
    let mut batch_count = 0;
    let mut oracle = |queries: &[CountQuery]| {
        batch_count += 1;
        Ok::<_, Infallible>(queries.iter().map(count_rows).collect())
    };
    let Ok(model) =
        train_from_counts(&case.to_config(), &case.fields, label, features, &mut oracle);
    (model, batch_count)
}

fn collect_rules(model: &ClassifierModel) -> Vec<strongroom_protocol::column::Batch> {
    let mut batches = Vec::new();
    model.list_rules(None, &mut |batch| batches.push(batch));
    batches
}

/// Noisy rows with few values per feature, which cause many ties and much pruning.
fn generate_low_cardinality_case(seed: u64) -> TrainingCase {
    let mut rng = TestRng::new(seed);
    let rows = 1 + rng.next_below(300);
    let classes = 1 + rng.next_below(4);
    let null_percent = 15 * rng.next_below(3);
    let mut row = |_| {
        let [a, b, c, d, e] = [12, 4, 2, 40, 5].map(|values| rng.next_below(values));
        let class =
            if rng.next_bool_percent(30) { rng.next_below(4) } else { a / 4 + b * c + e / 3 }
                % classes;
        let row = [text(class), int(1), int(3 * a), text(b), int(c), text(d), int(e * e)];
        Vec::from(
            row.map(|value| if rng.next_bool_percent(null_percent) { Value::Null } else { value }),
        )
    };
    let features =
        [("a", Type::Int), ("b", TEXT), ("c", Type::Boolean), ("d", TEXT), ("e", Type::Date)];
    let rows = (0..rows).map(&mut row).collect();
    TrainingCase { min_leaf: 1 + seed as u32 % 3, ..TrainingCase::new(TEXT, &features, rows) }
}

#[test]
fn training_from_counts_matches_training_from_rows() {
    for (seed, case) in (0..150)
        .map(generate_low_cardinality_case)
        .chain((0..4).map(|s| TrainingCase::generate_loans(400, s)))
        .enumerate()
    {
        for kind in [ClassifierAlgorithm::Tree, ClassifierAlgorithm::NaiveBayes] {
            let case = TrainingCase { kind, ..case.clone() };
            let expected = case.train();
            let (actual, _) = train_case_from_counts(&case);
            assert_eq!(actual.get_error(), expected.get_error(), "{kind:?} {seed}");
            assert_eq!(collect_rules(&actual), collect_rules(&expected), "{kind:?} {seed}");
            assert_eq!(case.predict_with(&actual), case.predict_with(&expected), "{kind:?} {seed}");
        }
    }
}

#[test]
fn tree_batches_queries_by_level_and_bayes_uses_one_batch() {
    // The features are the label's bits, so the tree is complete, of depth 5.
    let bits = |n: i32| (0..5).map(move |bit| int(n >> bit & 1));
    let rows = (0..128).map(|n| [int(n % 32), int(1)].into_iter().chain(bits(n)).collect());
    let features = ["a", "b", "c", "d", "e"].map(|name| (name, Type::Boolean));
    let case = TrainingCase::new(Type::Int, &features, rows.collect());
    let (tree, batch_count) = train_case_from_counts(&case);
    assert_eq!(collect_rules(&tree)[0].rows, 32);
    assert!(batch_count < 2 * 5, "{batch_count}");
    assert_eq!(
        train_case_from_counts(&TrainingCase { kind: ClassifierAlgorithm::NaiveBayes, ..case }).1,
        1
    );
}

#[test]
fn null_labels_and_too_many_classes_are_errors() {
    let get_error = |label: &dyn Fn(i32) -> Value| {
        let rows = (0..65).map(|n| vec![label(n), int(1), int(n)]).collect();
        train_case_from_counts(&TrainingCase::new(Type::Int, &[("x", Type::Int)], rows))
            .0
            .get_error()
    };
    assert_eq!(get_error(&|_| Value::Null), Some(TrainingError::NoLabels));
    assert_eq!(get_error(&int), Some(TrainingError::TooManyClasses));
}
