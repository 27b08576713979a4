//! Divides memory and fixes the pass count. Both depend on public values only, so the scans that
//! the host observes are independent of the data.

use super::{index, is_sequential, prefix_span, trie};
use crate::TrainingConfig;
use serde::{Deserialize, Serialize};
use strongroom_protocol::patterns::{MAX_LENGTH, PatternMiningConfig};
use strongroom_protocol::types::Type;

/// The pass count if `max_rows` rows fit in one chunk. Otherwise it is `CHUNKED_PASSES`.
const IN_MEMORY_PASSES: u8 = 2;
const CHUNKED_PASSES: u8 = 6;

const WORD_BYTES: usize = size_of::<u32>();

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct PatternBudget {
    pub item_type: Type,
    pub is_sequential: bool,
    /// The maximum number of items in a pattern.
    pub max_length: usize,
    pub max_rows: usize,
    pub pass_count: u8,
    /// Bytes for the item sketch. `item_bytes` is for the candidate items that it yields.
    pub sketch_bytes: usize,
    pub item_bytes: usize,
    /// The maximum number of patterns during mining. `max_patterns` is the maximum in the result.
    pub max_candidates: usize,
    pub max_patterns: usize,
    /// The maximum number of patterns that a search has yet to extend.
    pub max_branches: usize,
    /// The maximum number of words in one sequence, in one chunk, and in the search stack.
    pub sequence_words: usize,
    pub chunk_words: usize,
    pub stack_words: usize,
}

impl PatternBudget {
    pub fn new(config: &PatternMiningConfig, training: TrainingConfig) -> PatternBudget {
        let TrainingConfig { fields, max_rows, memory, model_memory, .. } = training;
        // The budgets below total 31 units. The last unit covers small allocations.
        let unit_bytes = memory / 32;
        let model_bytes = model_memory.min(memory / 3);
        let item_bytes = (3 * unit_bytes).min(model_bytes / 4);
        let pattern_bytes = size_of::<trie::PatternNode>() + index::ENTRY_BYTES;
        let max_candidates = 12 * unit_bytes / pattern_bytes;
        let chunk_words = 6 * unit_bytes / WORD_BYTES;
        PatternBudget {
            item_type: fields[fields.len() - 1].ty,
            is_sequential: is_sequential(config),
            max_length: config.max_length.unwrap_or(MAX_LENGTH + 1).into(),
            max_rows: max_rows.try_into().unwrap_or(usize::MAX),
            pass_count: if max_rows <= chunk_words as u64 {
                IN_MEMORY_PASSES
            } else {
                CHUNKED_PASSES
            },
            sketch_bytes: 28 * unit_bytes,
            item_bytes,
            max_candidates,
            max_patterns: ((model_bytes - item_bytes) / pattern_bytes).min(max_candidates / 3 * 2),
            max_branches: unit_bytes / size_of::<prefix_span::PendingPattern>(),
            sequence_words: unit_bytes / WORD_BYTES,
            chunk_words,
            stack_words: 8 * unit_bytes / WORD_BYTES,
        }
    }
}
