//! Trains the card's models from counts of rows, for jobs with no card.
//!
//! No party has all the rows, but the MPC protocols can count the rows that satisfy a condition.
//! [`train_from_counts`] fits a C4.5 tree or naive Bayes from such counts, and [`AprioriLevels`]
//! finds frequent itemsets. Both reuse `strongroom-mining`, so the models equal the card's.

#![forbid(unsafe_code)]

mod apriori;
mod bayes;
mod c45;
mod classifier;

pub use apriori::AprioriLevels;
pub use classifier::{
    ContingencyTable, CountQuery, CountQueryCallback, RankRanges, ValueDictionary,
    train_from_counts,
};
pub use strongroom_mining::internals::MAX_ROWS;

use strongroom_mining::TrainingConfig;
use strongroom_protocol::types::Field;

/// Returns a configuration without the card's limits on rows and memory.
fn create_unbounded_config(fields: &[Field]) -> TrainingConfig<'_> {
    let memory = usize::MAX / 2;
    TrainingConfig { fields, seed: 0, max_rows: u64::MAX, memory, model_memory: memory }
}
