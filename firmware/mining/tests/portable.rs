//! Tests that run both natively and on the card, with bit-identical results.

#![no_std]

extern crate alloc;

use alloc::format;
use alloc::vec::Vec;
use core::convert::Infallible;
use rand_xoshiro::SplitMix64;
use rand_xoshiro::rand_core::{Rng, SeedableRng};
use strongroom_mining::{
    ClassifierTask, TrainedModel, TrainingConfig, TrainingRowSource, cross_validate,
    train_classifier,
};
use strongroom_protocol::column::{Batch, Column};
use strongroom_protocol::model::{ClassifierAlgorithm, ClassifierConfig, SvmKernelKind};
use strongroom_protocol::model_spec::{ModelSpec, ModelTableFunction};
use strongroom_protocol::patterns::{DecimalFraction, PatternKind, PatternMiningConfig};
use strongroom_protocol::types::{Field, Type, Value, double_to_key};

struct BatchSource(Batch);

impl TrainingRowSource for BatchSource {
    type Error = Infallible;

    fn scan(&mut self, visit: &mut dyn FnMut(&Batch)) -> Result<(), Infallible> {
        visit(&self.0);
        Ok(())
    }
}

/// Columns `c0`, `c1` and so on: a label, a cost, and then features.
fn create_table<const N: usize>(
    types: [Type; N],
    rows: impl Iterator<Item = [Value; N]>,
) -> (Vec<Field>, Batch) {
    let mut columns = types.map(Column::empty);
    rows.for_each(|row| {
        columns.iter_mut().zip(&row).for_each(|(column, value)| column.push(value))
    });
    let field = |(index, &ty)| Field { name: format!("c{index}"), ty, nullable: true };
    (types.iter().enumerate().map(field).collect(), Batch::new(columns[0].len(), columns))
}

/// Rules, and then out-of-fold predictions, each as batches.
fn train_and_score(
    (kind, base, kernel): (ClassifierAlgorithm, ClassifierAlgorithm, SvmKernelKind),
    memory: usize,
    (fields, rows): &(Vec<Field>, Batch),
) -> (Vec<Batch>, Batch) {
    let cost =
        matches!(kind, ClassifierAlgorithm::Costing | ClassifierAlgorithm::Boosting).then_some(1);
    let defaults = ClassifierConfig::new(kind, base, 0, (2..fields.len() as u16).collect());
    let learner = &ClassifierConfig { cost, rounds: 4, kernel, ..defaults };
    let max_rows = rows.rows as u64;
    let task = ClassifierTask { learner, fields, seed: 1, max_rows, memory, model_memory: memory };
    let mut table = BatchSource(rows.clone());
    let mut rules = Vec::new();
    let Ok(model) = train_classifier(&task, &mut table);
    let Ok(folds) = cross_validate(&task, 3, &mut table);
    assert_eq!((model.get_error(), folds.get_error()), (None, None));
    model.list_rules(None, &mut |batch| rules.push(batch));
    (rules, Batch::new(rows.rows, folds.create_scorer().predict(rows, true)))
}

fn hash_batch(hash: u32, batch: &Batch) -> u32 {
    let values = batch.columns.iter().flat_map(|c| (0..c.len()).map(|row| c.value(row)));
    let bytes = values.flat_map(|value| format!("{value:?}").into_bytes());
    bytes.fold(hash, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193))
}

/// Three classes, and features of every representation.
fn generate_mixed_table() -> (Vec<Field>, Batch) {
    let mut rng = SplitMix64::seed_from_u64(1);
    let mut below = |bound: u64| i128::from(rng.next_u64() % bound);
    let double = |value: i128| Value::Int(double_to_key(value as f64 / 7.0).into());
    let rows = (0..800).map(|_| {
        let [a, b, c, d, e] = [9000, 1 << 60, 4000, 1 << 50, 6].map(&mut below);
        let label =
            if below(9) == 0 { 0 } else { a / 6000 + (b >> 59) + c / 3000 + (d >> 49) + e / 5 };
        let a = if below(20) == 0 { Value::Null } else { double(a) };
        let [label, b, c, d] = [label % 3, b << 40, c, d].map(Value::Int);
        [label, double(1 + below(50)), a, b, c, d, Value::Text(format!("č{e}"))]
    });
    let wide = Type::Decimal { precision: 38, scale: 6 };
    let text = Type::Text { chars: 2 };
    let types = [Type::Int, Type::Double, Type::Double, wide, Type::Date, Type::Timestamp, text];
    create_table(types, rows)
}

/// Returns the digests with 4 MiB of memory, and then with `tight_memory` bytes.
fn compute_digests<const N: usize>(
    kinds: [(ClassifierAlgorithm, ClassifierAlgorithm, SvmKernelKind); N],
    tight_memory: usize,
) -> [[u32; N]; 2] {
    let table = generate_mixed_table();
    [4 << 20, tight_memory].map(|memory| {
        kinds.map(|kind| {
            let (rules, scored) = train_and_score(kind, memory, &table);
            rules.iter().chain([&scored]).fold(0, hash_batch)
        })
    })
}

/// The digests come from a native run. They change whenever a learner's output changes.
#[test]
fn trees_are_the_same_on_every_machine() {
    let kinds =
        [ClassifierAlgorithm::Tree, ClassifierAlgorithm::Bagging, ClassifierAlgorithm::Costing];
    let digests = compute_digests(
        kinds.map(|kind| (kind, ClassifierAlgorithm::Tree, SvmKernelKind::Linear)),
        128 << 10,
    );
    assert_eq!(
        digests,
        [[1973199076, 296801416, 2610795929], [1725048624, 2339741537, 4186579430]]
    );
}

#[test]
fn the_other_classifiers_are_the_same_on_every_machine() {
    let kinds = [
        (ClassifierAlgorithm::Boosting, ClassifierAlgorithm::Tree, SvmKernelKind::Linear),
        (ClassifierAlgorithm::NaiveBayes, ClassifierAlgorithm::Tree, SvmKernelKind::Linear),
        (ClassifierAlgorithm::Knn, ClassifierAlgorithm::Tree, SvmKernelKind::Linear),
        (ClassifierAlgorithm::Svm, ClassifierAlgorithm::Tree, SvmKernelKind::Linear),
        (ClassifierAlgorithm::Svm, ClassifierAlgorithm::Tree, SvmKernelKind::Rbf),
        (ClassifierAlgorithm::Costing, ClassifierAlgorithm::NaiveBayes, SvmKernelKind::Linear),
    ];
    assert_eq!(
        compute_digests(kinds, 160 << 10),
        [
            [3804907373, 3071726567, 2319156852, 2308762632, 527152891, 4009111242],
            [765953780, 1888226990, 435107929, 1916186132, 184548459, 4052521392]
        ]
    );
}

#[test]
fn the_deepest_tree_fits_the_stack() {
    // Alternating runs of labels make each split separate one run, up to the depth limit.
    let rows = (0..6000).map(|x| [x / 30 % 2, 1, x].map(Value::Int));
    let (rules, _) = train_and_score(
        (ClassifierAlgorithm::Tree, ClassifierAlgorithm::Tree, SvmKernelKind::Linear),
        4 << 20,
        &create_table([Type::Boolean, Type::Int, Type::Int], rows),
    );
    assert_eq!(rules.iter().map(|batch| batch.rows).sum::<usize>(), 100);
}

/// Returns the row count of `listing`, and the sum of its last column.
fn summarize_patterns(
    config: PatternMiningConfig,
    listing: ModelTableFunction,
    memory: usize,
    table: (Vec<Field>, Batch),
) -> (usize, i128) {
    let fields = &table.0[..];
    let max_rows = table.1.rows as u64;
    let training = TrainingConfig { fields, seed: 1, max_rows, memory, model_memory: memory };
    let Ok(model) =
        TrainedModel::train(&ModelSpec::Patterns(config), training, &mut BatchSource(table.1));
    let mut rows = 0;
    let mut sum = 0;
    model.list_rows(listing, None, &mut |batch| {
        let numbers = &batch.columns[batch.columns.len() - 1];
        rows += batch.rows;
        sum += (0..batch.rows).map(|row| numbers.int(row)).sum::<i128>();
    });
    (rows, sum)
}

#[test]
fn patterns_are_the_same_on_every_machine() {
    // Each basket holds the bits of its number, so a set of k items is in one of 2^k.
    let bits = |basket: i128| (0..10).filter(move |bit| basket >> bit & 1 == 1);
    let rows =
        || (0..1024).flat_map(|index| bits(index).chain([10]).map(move |bit| [index, bit << 40]));
    let baskets = || create_table([Type::Int, Type::BigInt], rows().map(|row| row.map(Value::Int)));
    let shape = PatternKind::Baskets { min_confidence: DecimalFraction::ONE };
    let config = PatternMiningConfig {
        kind: shape,
        min_support: DecimalFraction(DecimalFraction::ONE.0 / 8),
        max_length: None,
    };
    for memory in [4 << 20, 96 << 10] {
        let sets = 10 + 45 + 120;
        let support = 10 * 512 + 45 * 256 + 120 * 128;
        let actual = [ModelTableFunction::Itemsets, ModelTableFunction::Rules]
            .map(|function| summarize_patterns(config, function, memory, baskets()));
        assert_eq!(actual, [(2 * sets + 1, 2 * support + 1024), (sets, sets as i128 * 1_000_000)]);
    }
    // The longest pattern fits the stack.
    let repeats = create_table([Type::Int; 3], (0..200).map(|time| [1, time, 1].map(Value::Int)));
    let config =
        PatternMiningConfig { kind: PatternKind::Sequences, max_length: Some(100), ..config };
    assert_eq!(
        summarize_patterns(config, ModelTableFunction::Patterns, 4 << 20, repeats),
        (100, 100)
    );
}
