//! Peak heap usage during training, and the heap that the model retains.

use crate::fixtures::*;
use strongroom_mining::{
    SubjectCounter, SupportedRuleMask, TrainedModel, TrainingRowSource, cross_validate,
    train_classifier,
};
use strongroom_protocol::column::{Batch, Column, ColumnData};
use strongroom_protocol::model::ClassifierAlgorithm;
use strongroom_protocol::model_spec::ModelTableFunction;
use strongroom_protocol::types::Type;

pub fn assert_within_bounds(case: &TrainingCase, folds: u16) {
    let learner = case.to_config();
    let mut source = case.to_source();
    let task = case.to_task(&learner);
    let mut model = None;
    let mut models = None;
    let heap = allocation_counter::measure(|| match folds {
        1 => model = train_classifier(&task, &mut source).ok(),
        _ => models = cross_validate(&task, folds, &mut source).ok(),
    });
    assert_eq!(model.map(|m| m.get_error()).or(models.map(|m| m.get_error())), Some(None));
    let context = format!("{:?} in {} bytes, {folds} folds: {heap:?}", case.kind, case.memory);
    assert!(heap.bytes_max as usize <= case.memory, "{context}");
    assert!(heap.bytes_current as usize <= case.model_memory.min(case.memory / 3), "{context}");
}

#[test]
fn large_table_trains_within_memory_limit() {
    let long = TrainingCase::generate_loans(70_000, 1);
    for (kind, memory) in KINDS.into_iter().flat_map(|kind| [(kind, 64 << 10), (kind, 1 << 20)]) {
        let case = TrainingCase { kind, memory, model_memory: 100 << 10, ..long.clone() };
        assert_within_bounds(&case, 1);
        assert_within_bounds(&case, 5);
    }
    assert_within_bounds(&long, 1);
}

#[test]
fn maximal_trees_stay_within_memory_limit() {
    // Alternating labels and distinct names give each pair of rows a leaf.
    let row = |x: i128| vec![text(x / 2 % 61), int(1), int(x), text(format!("{:é>12}", x / 2))];
    let features = [("x", Type::Decimal { precision: 38, scale: 0 }), ("name", TEXT)];
    let case = TrainingCase {
        min_leaf: 1,
        ..TrainingCase::new(TEXT, &features, (0..3000).map(row).collect())
    };
    for memory in (1..=10).map(|step| step * 160_000) {
        for kind in [ClassifierAlgorithm::Tree, ClassifierAlgorithm::Bagging] {
            assert_within_bounds(&TrainingCase { kind, memory, rounds: 3, ..case.clone() }, 1);
        }
    }
}

#[test]
fn tree_over_budget_retains_most_frequent_categories() {
    let mut rng = TestRng::new(1);
    let mut row = |_| {
        let shop =
            if rng.next_bool_percent(70) { rng.next_below(10) } else { rng.next_below(1000) };
        vec![int(shop % 2), int(1), text(shop)]
    };
    let case =
        TrainingCase::new(Type::Boolean, &[("shop", TEXT)], (0..5000).map(&mut row).collect());
    let small = TrainingCase { model_memory: 8 << 10, ..case.clone() };
    assert_within_bounds(&small, 1);
    assert!(case.train_rules().len() > 700 && small.train_rules().len() < 70);
    assert!(case.compute_accuracy(&small.train()) > 0.84);
}

#[test]
fn subject_counter_memory_is_independent_of_row_count() {
    let case = TrainingCase {
        kind: ClassifierAlgorithm::Bagging,
        model_memory: 30 << 10,
        ..TrainingCase::generate_loans(70_000, 1)
    };
    let model = TrainedModel::Classifier(case.train());
    let mut rule_mask = None;
    // Every row is a distinct subject.
    let mut ids = 0..;
    let with_subjects =
        |rows: Batch| (Column::from(ColumnData::I32(ids.by_ref().take(rows.rows).collect())), rows);
    let batches: Vec<_> = case.to_batch().chunks(256).map(with_subjects).collect();
    let heap = allocation_counter::measure(|| {
        let mut count = SubjectCounter::new(&model);
        batches.iter().for_each(|(subjects, rows)| count.add_batch(rows, subjects));
        rule_mask = Some(count.finish(5));
    });
    assert!(heap.bytes_max as usize <= 2 * case.model_memory, "{heap:?}");
    assert!(
        heap.bytes_current as usize
            <= case.model_memory / SupportedRuleMask::MASKS_PER_MODEL_BUDGET,
        "{heap:?}"
    );
    let mut released = 0;
    model.list_rows(ModelTableFunction::Rules, rule_mask.as_ref(), &mut |batch| {
        released += batch.rows
    });
    assert!(released > 100, "{released}");
}

#[test]
fn costing_on_five_million_rows_stays_within_the_cards_memory() {
    /// Repeats one batch, so that the test itself needs little memory.
    struct RepeatingSource(Batch);
    impl TrainingRowSource for RepeatingSource {
        type Error = ();
        fn scan(&mut self, visit: &mut dyn FnMut(&Batch)) -> Result<(), ()> {
            (0..ROWS / self.0.rows).for_each(|_| visit(&self.0));
            Ok(())
        }
    }
    const ROWS: usize = 5_000_000;
    let case = TrainingCase {
        kind: ClassifierAlgorithm::Costing,
        rounds: 30,
        max_rows: Some(ROWS as u64),
        ..TrainingCase::generate_loans(100_000, 1)
    };
    let learner = case.to_config();
    let mut rows = RepeatingSource(case.to_batch());
    let mut model = None;
    let heap = allocation_counter::measure(|| {
        model = train_classifier(&case.to_task(&learner), &mut rows).ok()
    });
    println!("{heap:?}");
    assert!(heap.bytes_max as usize <= case.memory && case.memory < 64 << 20, "{heap:?}");
    assert!(TrainingCase::generate_loans(1000, 2).compute_accuracy(&model.unwrap()) > 0.9);
}
