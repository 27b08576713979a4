//! An ensemble's working memory. It is computed from public values only, because it determines the
//! number of passes that the host observes.

use super::bins::{BINS_BYTES, GAP_BYTES, KEY_BYTES, MAX_KEYS};
use super::feature_space::PointMatrix;
use crate::boosting;
use crate::svm::MAX_LANDMARKS;
use strongroom_protocol::model::{
    ClassifierAlgorithm, ClassifierConfig, MAX_CLASSES, SvmKernelKind,
};
use strongroom_protocol::types::Type;

/// Fixed working bytes. `ROW_BYTES` is per row, independent of the features.
const FIXED_BYTES: u64 = 12 << 10;
const ROW_BYTES: u64 = 48;

/// Working memory for each code of each feature, except in boosting: a weight and its sum.
const CODE_BYTES: usize = 12;

/// The maximum number of cuts when they are used only for explanations.
const CUTS_FOR_REASONS: usize = 31;

/// A kernel SVM gets at least this many landmarks, even if fewer rows then fit.
const MIN_LANDMARKS: u64 = 128;

#[derive(Clone, Copy, Default)]
pub struct EnsembleLimits {
    /// The maximum number of cuts, and of categories, per feature.
    pub(super) max_keys: [usize; 2],
    /// Bytes for a kernel's coordinates or boosting's logits.
    pub scratch_bytes: usize,
}

/// The working memory that an algorithm requires.
pub struct MemoryRequirements {
    pub fixed_bytes: u64,
    pub row_bytes: u64,
    max_keys: [usize; 2],
    /// Scratch bytes per row: the minimum, which `row_bytes` includes, and the useful maximum.
    row_scratch_bytes: [u64; 2],
}

impl MemoryRequirements {
    /// Codes use at most a quarter of `working_bytes` and a third of one fold's `model_bytes`.
    pub fn new(
        learner: &ClassifierConfig,
        label: Type,
        working_bytes: u64,
        model_bytes: u64,
    ) -> Option<MemoryRequirements> {
        let feature_count = learner.features.len() as u64;
        let kind = learner.get_estimator_algorithm();
        let class_count = if label == Type::Boolean { 2 } else { MAX_CLASSES as u64 };
        let code_bytes =
            if kind == ClassifierAlgorithm::Boosting { boosting::CODE_BYTES } else { CODE_BYTES };
        let code_bytes = feature_count * code_bytes as u64 + 2 * class_count;
        let storable_keys = (model_bytes / 3 / feature_count).checked_sub(BINS_BYTES as u64)?
            / (KEY_BYTES + GAP_BYTES) as u64;
        let max_keys = (working_bytes / 4 / code_bytes)
            .checked_sub(2)?
            .min(storable_keys)
            .min(MAX_KEYS as u64);
        let scratch = match (kind, learner.kernel) {
            (ClassifierAlgorithm::Boosting, _) => [4 * class_count.min(4), 4 * class_count],
            (ClassifierAlgorithm::Svm, SvmKernelKind::Rbf) => {
                [MIN_LANDMARKS, 3 * MAX_LANDMARKS as u64]
            }
            _ => [0, 0],
        };
        let (point_bytes, max_cuts) = match is_spatial(learner) {
            true => (PointMatrix::get_max_point_bytes(learner.features.len()), CUTS_FOR_REASONS),
            false => (0, MAX_KEYS),
        };
        (max_keys >= 2).then_some(MemoryRequirements {
            fixed_bytes: FIXED_BYTES + (max_keys + 2) * code_bytes,
            row_bytes: ROW_BYTES + feature_count + point_bytes as u64 + scratch[0],
            max_keys: [max_cuts.min(max_keys as usize), max_keys as usize],
            row_scratch_bytes: scratch,
        })
    }

    /// Returns the limits for `row_count` resident rows, and subtracts any scratch memory above the
    /// minimum from `spare_bytes`.
    pub fn allocate_limits(&self, row_count: u64, spare_bytes: &mut u64) -> EnsembleLimits {
        let [min_bytes, max_bytes] = self.row_scratch_bytes.map(|bytes| bytes * row_count);
        let extra_bytes = (max_bytes - min_bytes).min(*spare_bytes);
        *spare_bytes -= extra_bytes;
        EnsembleLimits {
            max_keys: self.max_keys,
            scratch_bytes: (min_bytes + extra_bytes) as usize,
        }
    }
}

/// Whether the algorithm treats rows as points in a feature space.
pub fn is_spatial(learner: &ClassifierConfig) -> bool {
    matches!(learner.get_estimator_algorithm(), ClassifierAlgorithm::Knn | ClassifierAlgorithm::Svm)
}
