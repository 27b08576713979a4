//! The parameters of a column with randomized response (Warner).

use strongroom_protocol::expr::ColumnId;
use strongroom_protocol::plan::{RandomizedResponse, Table};

/// The value of [`RandomizedResponse::truth_probability`] that represents probability 1.
pub const PROBABILITY_SCALE: u32 = 1_000_000;

pub fn find_config(table: &Table, column: ColumnId) -> Option<&RandomizedResponse> {
    table.randomized_responses.iter().find(|config| config.column == column)
}

/// The probability of a true answer.
pub fn get_truth_probability(config: &RandomizedResponse) -> f64 {
    f64::from(config.truth_probability) / f64::from(PROBABILITY_SCALE)
}

/// Returns max(p, 1 - p) / min(p, 1 - p) for the truth probability p. Its natural logarithm is
/// epsilon.
pub fn get_likelihood_ratio(config: &RandomizedResponse) -> f64 {
    let true_weight = config.truth_probability;
    let false_weight = PROBABILITY_SCALE - config.truth_probability;
    f64::from(true_weight.max(false_weight)) / f64::from(true_weight.min(false_weight))
}
