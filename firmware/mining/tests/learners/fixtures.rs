//! Training fixtures, and model outputs as rows of values.

use rand_xoshiro::SplitMix64;
use rand_xoshiro::rand_core::{Rng, SeedableRng};
use std::convert::Infallible;
use strongroom_mining::{
    ClassifierModel, ClassifierTask, CrossValidationModels, TrainingRowSource, cross_validate,
    train_classifier,
};
use strongroom_protocol::column::{Batch, Column};
use strongroom_protocol::model::{ClassifierAlgorithm, ClassifierConfig, SvmKernelKind};
use strongroom_protocol::text::{ExcessDigitsPolicy, parse};
use strongroom_protocol::types::{Field, Type, Value, double_to_key};

pub const TEXT: Type = Type::Text { chars: 12 };
pub const MONEY: Type = Type::Decimal { precision: 9, scale: 2 };
pub const KINDS: [ClassifierAlgorithm; 3] =
    [ClassifierAlgorithm::Tree, ClassifierAlgorithm::Bagging, ClassifierAlgorithm::Costing];

/// A memory limit in bytes that a few thousand rows exceed.
pub const TIGHT_MEMORY: usize = 256 << 10;

pub struct TestRng(SplitMix64);

impl TestRng {
    pub fn new(seed: u64) -> TestRng {
        TestRng(SplitMix64::seed_from_u64(seed))
    }

    pub fn next_below(&mut self, bound: i128) -> i128 {
        i128::from(self.0.next_u64()) % bound
    }

    pub fn next_bool_percent(&mut self, percent: i128) -> bool {
        self.next_below(100) < percent
    }
}

pub fn int(value: impl Into<i128>) -> Value {
    Value::Int(value.into())
}

pub fn text(value: impl ToString) -> Value {
    Value::Text(value.to_string())
}

pub fn double(value: f64) -> Value {
    int(double_to_key(value))
}

pub fn parse_value(literal: &str, ty: Type) -> Value {
    match literal {
        "?" => Value::Null,
        _ if ty.is_text() => text(literal),
        _ => int(parse(literal.as_bytes(), ty, ExcessDigitsPolicy::Reject).unwrap()),
    }
}

/// Rows of a label, a cost and then features, with settings to train on them.
#[derive(Clone)]
pub struct TrainingCase {
    pub fields: Vec<Field>,
    pub rows: Vec<Vec<Value>>,
    pub kind: ClassifierAlgorithm,
    pub base: ClassifierAlgorithm,
    pub kernel: SvmKernelKind,
    pub k: u16,
    /// Whether boosting uses the cost column.
    pub is_weighted: bool,
    pub rounds: u16,
    pub min_leaf: u32,
    pub seed: u64,
    pub max_rows: Option<u64>,
    pub memory: usize,
    pub model_memory: usize,
    pub batch_rows: usize,
}

impl TrainingCase {
    pub fn new(label: Type, features: &[(&str, Type)], rows: Vec<Vec<Value>>) -> TrainingCase {
        let columns = [("label", label), ("cost", Type::Int)];
        let field = |&(name, ty): &(&str, Type)| Field { name: name.into(), ty, nullable: true };
        TrainingCase {
            fields: columns.iter().chain(features).map(field).collect(),
            rows,
            kind: ClassifierAlgorithm::Tree,
            base: ClassifierAlgorithm::Tree,
            kernel: SvmKernelKind::Linear,
            k: 5,
            is_weighted: false,
            rounds: 10,
            min_leaf: 2,
            seed: 1,
            max_rows: None,
            memory: 24 << 20,
            model_memory: 4 << 20,
            batch_rows: 500,
        }
    }

    /// Reads rows of a label and features, split by commas and then spaces. Each costs 1.
    pub fn parse(label: Type, features: &[(&str, Type)], rows: &str) -> TrainingCase {
        let row = |row: &str| {
            let mut values = row.split_whitespace();
            let start = [parse_value(values.next().unwrap(), label), int(1)];
            start
                .into_iter()
                .chain(values.zip(features).map(|(v, f)| parse_value(v, f.1)))
                .collect()
        };
        TrainingCase::new(label, features, rows.split(',').map(row).collect())
    }

    /// Sorted rows whose label depends on every feature, with noise and some NULLs.
    pub fn generate_loans(rows: usize, seed: u64) -> TrainingCase {
        let mut rng = TestRng::new(seed);
        let mut row = |_| {
            let balance = rng.next_below(900_000);
            let age = 18 + rng.next_below(60);
            let region = rng.next_below(5);
            let joint = rng.next_bool_percent(30);
            let ratio = rng.next_below(1_000_000) as f64 / 7e5;
            let risky = balance < 200_000 && !joint || region == 3 && age < 50 || ratio > 1.3;
            let features =
                [int(balance), int(age), text(format!("r{region}")), int(joint), double(ratio)];
            let start = [int(risky != rng.next_bool_percent(5)), int(1 + rng.next_below(20))];
            let features =
                features.map(|value| if rng.next_bool_percent(3) { Value::Null } else { value });
            start.into_iter().chain(features).collect()
        };
        let mut rows: Vec<_> = (0..rows).map(&mut row).collect();
        rows.sort();
        let features = [
            ("balance", MONEY),
            ("age", Type::Int),
            ("region", TEXT),
            ("joint", Type::Boolean),
            ("ratio", Type::Double),
        ];
        TrainingCase::new(Type::Boolean, &features, rows)
    }

    pub fn to_config(&self) -> ClassifierConfig {
        let learner = ClassifierConfig {
            cost: (self.kind == ClassifierAlgorithm::Costing || self.is_weighted).then_some(1),
            rounds: self.rounds,
            min_leaf: self.min_leaf,
            k: self.k,
            kernel: self.kernel,
            ..ClassifierConfig::new(
                self.kind,
                self.base,
                0,
                (2..self.fields.len() as u16).collect(),
            )
        };
        learner.validate(&self.fields).unwrap();
        learner
    }

    pub fn to_task<'a>(&'a self, learner: &'a ClassifierConfig) -> ClassifierTask<'a> {
        let TrainingCase { ref fields, seed, memory, model_memory, .. } = *self;
        let max_rows = self.max_rows.unwrap_or(self.rows.len() as u64);
        ClassifierTask { learner, fields, seed, max_rows, memory, model_memory }
    }

    pub fn to_batch(&self) -> Batch {
        let mut columns: Vec<_> = self.fields.iter().map(|field| Column::empty(field.ty)).collect();
        for row in &self.rows {
            columns.iter_mut().zip(row).for_each(|(column, value)| column.push(value));
        }
        Batch::new(self.rows.len(), columns)
    }

    pub fn to_source(&self) -> CountingSource {
        CountingSource { batches: self.to_batch().chunks(self.batch_rows).collect(), scan_count: 0 }
    }

    pub fn train(&self) -> ClassifierModel {
        train_classifier(&self.to_task(&self.to_config()), &mut self.to_source()).unwrap()
    }

    pub fn train_folds(&self, folds: u16) -> CrossValidationModels {
        cross_validate(&self.to_task(&self.to_config()), folds, &mut self.to_source()).unwrap()
    }

    /// Prediction, score and reasons for each of these rows.
    pub fn predict_with(&self, model: &ClassifierModel) -> Vec<Vec<Value>> {
        let features = self.to_batch().select(&(2..self.fields.len()).collect::<Vec<_>>());
        let fields = self.to_config().get_prediction_fields(&self.fields);
        to_checked_rows(&Batch::new(features.rows, model.predict(&features, true)), &fields)
    }

    /// Prediction, score, reasons and fold for each row.
    pub fn cross_validate(&self, folds: u16) -> Vec<Vec<Value>> {
        let folds = self.train_folds(folds);
        let mut fields = self.to_config().get_prediction_fields(&self.fields);
        fields.push(strongroom_protocol::model::make_fold_field());
        let mut scorer = folds.create_scorer();
        let score = |rows: &Batch| Batch::new(rows.rows, scorer.predict(rows, true));
        self.to_source()
            .batches
            .iter()
            .map(score)
            .flat_map(|b| to_checked_rows(&b, &fields))
            .collect()
    }

    /// The fraction of the rows that `model` classifies correctly.
    pub fn compute_accuracy(&self, model: &ClassifierModel) -> f64 {
        let predicted = self.predict_with(model);
        let correct =
            self.rows.iter().zip(predicted).filter(|(row, prediction)| row[0] == prediction[0]);
        correct.count() as f64 / self.rows.len() as f64
    }

    pub fn train_rules(&self) -> Vec<Rule> {
        let model = self.train();
        let mut rules = Vec::new();
        assert_eq!(model.get_error(), None);
        let fields = self.to_config().get_rule_fields(&self.fields);
        model.list_rules(None, &mut |batch| {
            for row in to_checked_rows(&batch, &fields) {
                use Value::{Int, Text};
                let [Int(tree), Text(text), prediction, Int(support), Int(confidence)] =
                    <[Value; 5]>::try_from(row).unwrap()
                else {
                    panic!("a rule row has unexpected column types")
                };
                rules.push(Rule { tree, text, prediction, support, confidence });
            }
        });
        rules
    }

    /// The rules' texts, sorted.
    pub fn train_rule_texts(&self) -> Vec<String> {
        let mut texts: Vec<_> = self.train_rules().into_iter().map(|rule| rule.text).collect();
        texts.sort();
        texts
    }
}

/// Returns the rows of `batch`, and asserts that they match `fields`.
fn to_checked_rows(batch: &Batch, fields: &[Field]) -> Vec<Vec<Value>> {
    assert_eq!(batch.columns.len(), fields.len());
    let value = |column: &Column, field: &Field, row| {
        assert_eq!(Column::empty(field.ty).data(), column.slice(0..0).data());
        let value = column.value(row);
        assert!(value != Value::Null && value.fits(field.ty), "{value:?} in {field:?}");
        value
    };
    let row = |row| batch.columns.iter().zip(fields).map(|(c, f)| value(c, f, row)).collect();
    (0..batch.rows).map(row).collect()
}

#[derive(Debug, PartialEq)]
pub struct Rule {
    pub tree: i128,
    pub text: String,
    pub prediction: Value,
    pub support: i128,
    pub confidence: i128,
}

impl Rule {
    /// Each condition's feature, operator and literal.
    pub fn iter_conditions(&self) -> impl Iterator<Item = [&str; 3]> {
        let conditions = self.text.split(" AND ").filter(|&condition| condition != "true");
        conditions.map(|c| c.splitn(3, ' ').collect::<Vec<_>>().try_into().unwrap())
    }
}

pub struct CountingSource {
    batches: Vec<Batch>,
    pub scan_count: u32,
}

impl TrainingRowSource for CountingSource {
    type Error = Infallible;

    fn scan(&mut self, visit: &mut dyn FnMut(&Batch)) -> Result<(), Infallible> {
        self.scan_count += 1;
        self.batches.iter().for_each(visit);
        Ok(())
    }
}
