//! Mining fixtures, and model outputs as maps.

use rand_xoshiro::SplitMix64;
use rand_xoshiro::rand_core::{Rng, SeedableRng};
use std::collections::BTreeMap;
use std::convert::Infallible;
use strongroom_mining::{SupportedRuleMask, TrainedModel, TrainingConfig, TrainingRowSource};
use strongroom_protocol::column::{Batch, Column};
use strongroom_protocol::model_spec::{ModelSpec, ModelTableFunction};
use strongroom_protocol::patterns::{DecimalFraction, PatternKind, PatternMiningConfig};
use strongroom_protocol::types::{Field, Type, Value};

pub const BASKETS: PatternKind = PatternKind::Baskets { min_confidence: per_mille(600) };
pub const PATTERN_KINDS: [PatternKind; 2] = [BASKETS, PatternKind::Sequences];

/// About the card's memory. A few thousand rows exceed `TIGHT_MEMORY`.
pub const AMPLE_MEMORY: usize = 22 << 20;
pub const TIGHT_MEMORY: usize = 96 << 10;

pub const fn per_mille(thousandths: u64) -> DecimalFraction {
    DecimalFraction(DecimalFraction::ONE.0 / 1000 * thousandths)
}

pub struct PatternRng(SplitMix64);

impl PatternRng {
    pub fn new(seed: u64) -> PatternRng {
        PatternRng(SplitMix64::seed_from_u64(seed))
    }

    pub fn next_below(&mut self, bound: u64) -> u64 {
        self.0.next_u64() % bound
    }
}

pub fn int(value: u64) -> Value {
    Value::Int(value.into())
}

/// A sequence, a time and an item. Baskets ignore the time.
pub type Row = [Value; 3];

#[derive(Clone)]
pub struct MiningCase {
    pub config: PatternMiningConfig,
    pub item: Type,
    pub rows: Vec<Row>,
    pub memory: usize,
    pub batch_rows: usize,
}

pub struct PassCountingSource {
    pub batches: Vec<Batch>,
    pub pass_count: usize,
}

impl TrainingRowSource for PassCountingSource {
    type Error = Infallible;

    fn scan(&mut self, visit: &mut dyn FnMut(&Batch)) -> Result<(), Infallible> {
        self.pass_count += 1;
        self.batches.iter().for_each(visit);
        Ok(())
    }
}

impl MiningCase {
    pub fn new(
        shape: PatternKind,
        thousandths: u64,
        rows: impl IntoIterator<Item = Row>,
    ) -> MiningCase {
        let config = PatternMiningConfig {
            kind: shape,
            min_support: per_mille(thousandths),
            max_length: None,
        };
        let rows: Vec<Row> = rows.into_iter().collect();
        let is_text = rows.iter().any(|row| matches!(row[2], Value::Text(_)));
        let item = if is_text { Type::Text { chars: 30 } } else { Type::BigInt };
        MiningCase { config, item, rows, memory: AMPLE_MEMORY, batch_rows: 500 }
    }

    /// Each list is a basket, or a sequence of one item at a time.
    pub fn from_lists(
        shape: PatternKind,
        thousandths: u64,
        lists: impl Iterator<Item = Vec<u64>>,
    ) -> MiningCase {
        let rows = lists.zip(0..).flat_map(|(items, list)| {
            items.into_iter().zip(0..).map(move |(item, time)| [list, time, item].map(int))
        });
        MiningCase::new(shape, thousandths, rows)
    }

    pub fn is_sequential(&self) -> bool {
        self.config.kind == PatternKind::Sequences
    }

    /// The columns of a row that the miner reads.
    pub fn project_row(&self, [sequence, time, item]: &Row) -> Vec<Value> {
        let time = self.is_sequential().then_some(time);
        [sequence].into_iter().chain(time).chain([item]).cloned().collect()
    }

    pub fn get_fields(&self) -> Vec<Field> {
        let ty = |name: &str| if name == "item" { self.item } else { Type::Int };
        let field = |&name: &&str| Field { name: name.into(), ty: ty(name), nullable: true };
        self.config.kind.get_column_names().iter().map(field).collect()
    }

    pub fn to_batch(&self, rows: &[Vec<Value>]) -> Batch {
        let column = |(index, field): (usize, &Field)| {
            let mut column = Column::empty(field.ty);
            rows.iter().for_each(|row| column.push(&row[index]));
            column
        };
        Batch::new(rows.len(), self.get_fields().iter().enumerate().map(column))
    }

    pub fn to_source(&self) -> PassCountingSource {
        let mut rows: Vec<_> = self.rows.iter().map(|row| self.project_row(row)).collect();
        rows.sort();
        PassCountingSource {
            batches: rows.chunks(self.batch_rows).map(|r| self.to_batch(r)).collect(),
            pass_count: 0,
        }
    }

    pub fn mine_from(&self, source: &mut PassCountingSource) -> TrainedModel {
        let fields = &self.get_fields();
        let max_rows = self.rows.len() as u64;
        let memory = self.memory;
        assert_eq!(self.config.validate(fields), Ok(()));
        let training = TrainingConfig { fields, seed: 0, max_rows, memory, model_memory: memory };
        let Ok(model) = TrainedModel::train(&ModelSpec::Patterns(self.config), training, source);
        model
    }

    pub fn mine(&self) -> TrainedModel {
        self.mine_from(&mut self.to_source())
    }

    /// Returns the numeric columns of each output row, keyed by its text columns.
    pub fn list_rows(
        &self,
        model: &TrainedModel,
        listing: ModelTableFunction,
        rule_mask: Option<&SupportedRuleMask>,
    ) -> OutputRows {
        assert_eq!(model.get_error(), None);
        let fields = self.config.get_table_function_fields(listing, &self.get_fields()).unwrap();
        let mut output = OutputRows::new();
        model.list_rows(listing, rule_mask, &mut |batch| {
            for row in 0..batch.rows {
                let mut texts = Vec::new();
                let mut numbers = Vec::new();
                for (column, field) in batch.columns.iter().zip(&fields) {
                    assert!(column.value(row).fits(field.ty));
                    match column.value(row) {
                        Value::Text(text) => texts.push(text),
                        Value::Int(number) => numbers.push(Some(number as u64)),
                        Value::Null => numbers.push(None),
                    }
                }
                assert_eq!(output.insert(texts.join(" => "), numbers), None);
            }
        });
        output
    }

    pub fn get_table_function(&self) -> ModelTableFunction {
        if self.is_sequential() {
            ModelTableFunction::Patterns
        } else {
            ModelTableFunction::Itemsets
        }
    }

    pub fn mine_patterns(&self) -> OutputRows {
        self.list_rows(&self.mine(), self.get_table_function(), None)
    }
}

pub type OutputRows = BTreeMap<String, Vec<Option<u64>>>;

/// Rows with duplicates, equal times and NULLs. The frequent items drift over the sequences.
pub fn generate_rows(
    rng: &mut PatternRng,
    sequences: u64,
    items: u64,
    max_length: u64,
) -> Vec<Row> {
    let mut rows = Vec::new();
    let is_text = rng.next_below(3) == 0;
    let drift = 1 + rng.next_below(4);
    let times = 1 + rng.next_below(max_length);
    for sequence in 0..sequences {
        for _ in 0..=rng.next_below(max_length) {
            let item =
                rng.next_below(items).min(rng.next_below(items)) + sequence * drift / sequences;
            let item = if is_text { Value::Text(format!("č{item}")) } else { int(item * 7) };
            let row = [int(sequence), int(rng.next_below(times)), item];
            rows.push(row.map(|value| if rng.next_below(40) == 0 { Value::Null } else { value }));
        }
    }
    rows
}
