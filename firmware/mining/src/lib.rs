//! The learners that run inside the card.
//!
//! | module | purpose |
//! |---|---|
//! | `training` | Loads the rows into an in-memory `table`, in a number of passes that is independent of the data. |
//! | `c45`, `forest` | Build C4.5 trees; store, apply and explain them. |
//! | `bayes`, `boosting`, `knn`, `svm` | The other classifiers. |
//! | `ensemble` | Their shared feature encoding, voting and explanations. |
//! | `unsupervised` | Isolation forests and k-means. |
//! | `patterns` | Frequent itemsets, association rules and sequential patterns. |
//! | `subject_support` | Counts the distinct subjects of each rule, for `min_group`. |
//!
//! Inner loops use fixed-point arithmetic. With no card, `strongroom-mpc-mining` trains the same
//! models from counts of rows, through the module `internals`.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod bayes;
mod boosting;
mod c45;
mod classifier;
mod ensemble;
mod fixed;
mod folds;
mod forest;
mod keys;
mod knn;
mod labels;
mod model;
mod patterns;
mod random;
mod subject_support;
mod svm;
mod table;
mod threshold;
mod trained;
mod training;
mod unsupervised;

pub use model::{ClassifierModel, CrossValidationModels, OutOfFoldScorer};
pub use subject_support::{SubjectCounter, SupportedRuleMask};
pub use trained::{TrainedModel, TrainingConfig};
pub use training::{
    ClassifierTask, RoundPartition, TrainingRowSource, cross_validate, distributed,
    train_classifier, train_round_partition,
};

/// The parts of the learners that `strongroom-mpc-mining` reuses. The card's build omits them.
#[cfg(feature = "internals")]
pub mod internals {
    pub use crate::bayes::{CodeClassCounts, NaiveBayes};
    pub use crate::c45::{
        C45TreeBuilder, ROW_WEIGHT, RankHistogram, RankSplit, Weight, WeightedCounts,
        compute_fraction, scale_weight, sum_weight_and_errors,
    };
    pub use crate::classifier::FittedClassifier;
    pub use crate::ensemble::Ensemble;
    pub use crate::ensemble::bins::{FeatureBins, MAX_KEYS};
    pub use crate::forest::{DecisionTree, Forest, RemainingBudget, TreeBudget};
    pub use crate::keys::encode_row;
    pub use crate::labels::{ClassLabels, LabelCounter};
    pub use crate::model::FittedClassifiers;
    pub use crate::patterns::{
        FrequentPatterns, ItemDictionary, PatternBudget, PatternModel, PatternStep, PatternTrie,
        ROOT,
    };
    pub use crate::table::{FeatureBuilder, MAX_ROWS, RankedFeature, RankedTable};
}
