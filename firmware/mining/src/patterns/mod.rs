//! Exact mining of frequent itemsets and sequential patterns.
//!
//! A basket is a sequence of one element, so one algorithm serves both. `items` assigns codes to
//! the candidate items, and `reader` converts rows to sequences of codes. `prefix_span` counts each
//! pattern's extensions in the sequences in memory, and `search` decides which ones the `trie`
//! retains, in the `passes` that the `budget` fixes. `output` formats the patterns, except those
//! with too few distinct `subjects`.

mod budget;
mod index;
mod items;
mod masks;
mod output;
mod passes;
mod prefix_span;
mod reader;
mod scanner;
mod search;
mod subjects;
mod trie;

pub use budget::PatternBudget;
pub use items::ItemDictionary;
pub(crate) use subjects::PatternSubjectCounter;
pub use trie::PatternTrie;
#[cfg(feature = "internals")]
pub use trie::{PatternStep, ROOT};

use crate::{TrainingConfig, TrainingRowSource};
use serde::{Deserialize, Serialize};
use strongroom_protocol::column::Batch;
use strongroom_protocol::model::TrainingError;
use strongroom_protocol::patterns::{PatternKind, PatternMiningConfig};

/// A model of frequent patterns. After a training error it has none.
#[derive(Serialize, Deserialize)]
pub struct PatternModel {
    config: PatternMiningConfig,
    budget: PatternBudget,
    frequent: Result<FrequentPatterns, TrainingError>,
}

#[derive(Serialize, Deserialize)]
pub struct FrequentPatterns {
    pub items: ItemDictionary,
    /// Exactly the frequent patterns. The root's support is the number of sequences.
    pub trie: PatternTrie,
}

impl PatternModel {
    /// Wraps the result of mining. A pattern that exceeds its output column makes it an error.
    pub fn new(
        config: PatternMiningConfig,
        budget: PatternBudget,
        frequent: Result<FrequentPatterns, TrainingError>,
    ) -> PatternModel {
        let frequent = frequent.and_then(|frequent| {
            frequent.check_text_lengths(&config, budget.item_type)?;
            Ok(frequent)
        });
        PatternModel { config, budget, frequent }
    }

    /// `config` must have passed `validate`, and `rows` must be sorted by their columns. Unless a
    /// scan fails, `rows` is scanned exactly `PatternBudget::pass_count` times.
    pub(crate) fn mine<R: TrainingRowSource>(
        config: &PatternMiningConfig,
        training: TrainingConfig,
        rows: &mut R,
    ) -> Result<PatternModel, R::Error> {
        let budget = PatternBudget::new(config, training);
        let mut remaining_passes = budget.pass_count;
        let mut scan_error = None;
        let mut scan = |visit: &mut dyn FnMut(&Batch)| {
            remaining_passes -= 1;
            if scan_error.is_none() {
                scan_error = rows.scan(visit).err();
            }
        };
        let frequent = passes::mine_patterns(config, &budget, &mut scan);
        let model = PatternModel::new(*config, budget, frequent);
        if let Some(error) = scan_error {
            return Err(error);
        }
        // Dummy passes: the host observes every scan, so their number must not depend on the data.
        (0..remaining_passes).try_for_each(|_| rows.scan(&mut |_| {}))?;
        Ok(model)
    }

    pub(crate) fn get_error(&self) -> Option<TrainingError> {
        self.frequent.as_ref().err().copied()
    }
}

fn is_sequential(config: &PatternMiningConfig) -> bool {
    config.kind == PatternKind::Sequences
}
