//! Classifier configuration, limits and result schemas.

use crate::types::{Field, Type};
use alloc::string::String;
use alloc::vec;
use alloc::vec::Vec;
use serde::{Deserialize, Serialize};

/// The maximum value of `rounds`.
pub const MAX_ROUNDS: u16 = 1000;

/// The default for `rounds`, and the round count of boosting as a base algorithm.
pub const DEFAULT_ROUNDS: u16 = 100;

/// The maximum value of `k` in k-nearest neighbours.
pub const MAX_NEIGHBOURS: u16 = 1000;

/// The maximum number of features in a model.
pub const MAX_FEATURES: usize = 500;

/// The maximum number of cross-validation folds.
pub const MAX_FOLDS: u16 = 20;

/// The maximum number of distinct label values.
pub const MAX_CLASSES: usize = 64;

/// The type of `score` and `confidence`: 0 to 1, in millionths.
pub const PROBABILITY_TYPE: Type = Type::Decimal { precision: 7, scale: 6 };

/// The width of the `reasons` column.
pub const REASONS_CHARS: u16 = 200;

/// The maximum width of the `rule` column.
pub const MAX_RULE_CHARS: u16 = 600;

/// The contract's `kind` or `base`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ClassifierAlgorithm {
    /// One C4.5 tree.
    Tree,
    /// A voting ensemble of base estimators, trained on bootstrap samples.
    Bagging,
    /// A voting ensemble of base estimators, trained on cost-proportionate samples.
    Costing,
    /// Gradient-boosted trees, with each row weighted by its cost if there is one.
    Boosting,
    NaiveBayes,
    /// k-nearest neighbours.
    Knn,
    /// A support vector machine.
    Svm,
}

impl ClassifierAlgorithm {
    /// Whether this is an ensemble of estimators of the base algorithm.
    pub fn is_voting_ensemble(self) -> bool {
        matches!(self, ClassifierAlgorithm::Bagging | ClassifierAlgorithm::Costing)
    }

    pub fn has_rounds(self) -> bool {
        self.is_voting_ensemble() || self == ClassifierAlgorithm::Boosting
    }
}

/// The kernel of a support vector machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SvmKernelKind {
    Linear,
    /// The Gaussian kernel.
    Rbf,
}

/// A classifier's hyperparameters. `label`, `cost` and `features` are column indices in the
/// training rows.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClassifierConfig {
    pub algorithm: ClassifierAlgorithm,
    /// The algorithm of each estimator, if `algorithm` is a voting ensemble.
    pub base_algorithm: ClassifierAlgorithm,
    pub label: u16,
    /// The column of misclassification costs. It is required for costing, and optional for
    /// boosting.
    pub cost: Option<u16>,
    pub features: Vec<u16>,
    pub rounds: u16,
    /// At least two branches of a split must have this many rows.
    pub min_leaf: u32,
    /// The number of neighbours in k-nearest neighbours.
    pub k: u16,
    pub kernel: SvmKernelKind,
    /// If `None`, the seed comes from the card's entropy source.
    pub seed: Option<u64>,
}

/// Why a [`ClassifierConfig`] is invalid for its training columns.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ClassifierConfigError {
    #[error("it uses column number {}, but the training rows have {column_count}", u32::from(*index) + 1)]
    NoSuchColumn { index: u16, column_count: usize },
    #[error("the label `{column}` is a {ty}; make it a boolean, an integer or text")]
    LabelType { column: String, ty: Type },
    #[error("the cost `{column}` is a {ty}; make it a number")]
    CostType { column: String, ty: Type },
    #[error("costing needs `cost`: the column that says what it costs to get each row wrong")]
    CostMissing,
    #[error(
        "only costing and boosting take a cost; make this kind the `base` of costing, or remove `cost` and put `{column}` under `ignore`"
    )]
    CostUnused { column: String },
    #[error("`{column}` is used twice; a column is the label, the cost or one feature")]
    UsedTwice { column: String },
    #[error("it has no features; select a column that is not the label, the cost or ignored")]
    NoFeatures,
    #[error("it has {0} features, and the maximum is {MAX_FEATURES}; put some under `ignore`")]
    TooManyFeatures(usize),
    #[error("`rounds` is {0}; it must be from 1 to {MAX_ROUNDS}")]
    Rounds(u16),
    #[error("`min_leaf` must be at least 1")]
    MinLeaf,
    #[error("`k` is {0}; it must be from 1 to {MAX_NEIGHBOURS}")]
    Neighbours(u16),
    #[error("`base` cannot be bagging or costing; name a kind that is not a voting ensemble")]
    Base,
    #[error("cross-validation takes from 2 to {MAX_FOLDS} folds, not {0}")]
    Folds(u16),
}

/// A data-dependent training failure. It is reported only at the end of the job, and contains no
/// data value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum TrainingError {
    #[error("no training row has a label")]
    NoLabels,
    #[error("cross-validation needs at least two training rows with a label")]
    TooFewLabels,
    #[error("the label has more than {MAX_CLASSES} distinct values; group them into fewer")]
    TooManyClasses,
    #[error("a training row has a negative cost; a cost is what is lost by getting the row wrong")]
    NegativeCost,
    #[error("too few labelled training rows have a cost above zero")]
    NoCosts,
    #[error("the model does not fit in the card; use fewer rounds, folds or features")]
    TooLarge,
    #[error("it has no training rows")]
    NoRows,
    #[error("its patterns do not fit in the card; raise `min_support`, or set `max_length`")]
    TooManyPatterns,
    #[error("the items that may be frequent do not fit in the card; raise `min_support`")]
    TooManyItems,
    #[error("one basket or sequence does not fit in the card; split it, or raise `min_support`")]
    LongSequence,
    #[error("a pattern is too long to write out; set `max_length`, or shorten the items")]
    LongPattern,
}

/// Checks the number of folds in a cross-validation.
pub fn check_folds(folds: u16) -> Result<(), ClassifierConfigError> {
    if (2..=MAX_FOLDS).contains(&folds) { Ok(()) } else { Err(ClassifierConfigError::Folds(folds)) }
}

/// The column that cross-validation adds after [`ClassifierConfig::get_prediction_fields`].
pub fn make_fold_field() -> Field {
    make_field("fold", Type::Int)
}

impl ClassifierConfig {
    /// Returns a configuration with default hyperparameters and no cost column.
    pub fn new(
        algorithm: ClassifierAlgorithm,
        base_algorithm: ClassifierAlgorithm,
        label: u16,
        features: Vec<u16>,
    ) -> ClassifierConfig {
        let is_boosted = [algorithm, base_algorithm].contains(&ClassifierAlgorithm::Boosting);
        ClassifierConfig {
            algorithm,
            base_algorithm,
            label,
            cost: None,
            features,
            rounds: DEFAULT_ROUNDS,
            min_leaf: if is_boosted { 20 } else { 2 },
            k: 5,
            kernel: SvmKernelKind::Linear,
            seed: None,
        }
    }

    /// Validates the configuration against the training schema `fields`. Other methods that take
    /// `fields` assume that this succeeded.
    pub fn validate(&self, fields: &[Field]) -> Result<(), ClassifierConfigError> {
        let mut is_used = vec![false; fields.len()];
        let mut use_column = |index: u16| {
            let missing = ClassifierConfigError::NoSuchColumn { index, column_count: fields.len() };
            let Field { name, ty, .. } = fields.get(usize::from(index)).ok_or(missing)?;
            if core::mem::replace(&mut is_used[usize::from(index)], true) {
                return Err(ClassifierConfigError::UsedTwice { column: name.clone() });
            }
            Ok((name.clone(), *ty))
        };
        let (column, ty) = use_column(self.label)?;
        if !(ty == Type::Boolean || ty.is_integer() || ty.is_text()) {
            return Err(ClassifierConfigError::LabelType { column, ty });
        }
        match (self.algorithm, self.cost.map(&mut use_column).transpose()?) {
            (ClassifierAlgorithm::Costing, None) => return Err(ClassifierConfigError::CostMissing),
            (ClassifierAlgorithm::Costing | ClassifierAlgorithm::Boosting, Some((column, ty)))
                if !ty.is_number() =>
            {
                return Err(ClassifierConfigError::CostType { column, ty });
            }
            (ClassifierAlgorithm::Costing | ClassifierAlgorithm::Boosting, _) | (_, None) => {}
            (_, Some((column, _))) => return Err(ClassifierConfigError::CostUnused { column }),
        }
        self.features.iter().try_for_each(|&index| use_column(index).map(drop))?;
        match self.features.len() {
            0 => Err(ClassifierConfigError::NoFeatures),
            count if count > MAX_FEATURES => Err(ClassifierConfigError::TooManyFeatures(count)),
            _ if !(1..=MAX_ROUNDS).contains(&self.rounds) => {
                Err(ClassifierConfigError::Rounds(self.rounds))
            }
            _ if self.min_leaf == 0 => Err(ClassifierConfigError::MinLeaf),
            _ if !(1..=MAX_NEIGHBOURS).contains(&self.k) => {
                Err(ClassifierConfigError::Neighbours(self.k))
            }
            _ if self.base_algorithm.is_voting_ensemble() => Err(ClassifierConfigError::Base),
            _ => Ok(()),
        }
    }

    /// Returns the algorithm that is fitted to each sample.
    pub fn get_estimator_algorithm(&self) -> ClassifierAlgorithm {
        if self.algorithm.is_voting_ensemble() { self.base_algorithm } else { self.algorithm }
    }

    /// Only C4.5 trees have rules: one leaf of a boosted tree does not determine a prediction.
    pub fn has_rules(&self) -> bool {
        self.get_estimator_algorithm() == ClassifierAlgorithm::Tree
    }

    /// Returns the number of training samples: one for each estimator.
    pub fn get_sample_count(&self) -> u16 {
        if self.algorithm.is_voting_ensemble() { self.rounds } else { 1 }
    }

    /// Returns `rounds`, or 1 if the algorithm has no rounds.
    pub fn get_round_count(&self) -> u16 {
        if self.algorithm.has_rounds() { self.rounds } else { 1 }
    }

    /// Returns the round counts at which staged predictions are evaluated: 1, 2, 5, 10, 20 and so
    /// on, and then the total.
    pub fn get_stages(&self) -> Vec<u16> {
        let candidates = [1, 10, 100].into_iter().flat_map(|power| [power, 2 * power, 5 * power]);
        candidates
            .take_while(|&rounds| rounds < self.get_round_count())
            .chain([self.get_round_count()])
            .collect()
    }

    /// Yields the field of each of `self.features`, in order.
    pub fn iter_feature_fields<'a>(&self, fields: &'a [Field]) -> impl Iterator<Item = &'a Field> {
        self.features.iter().map(|&index| &fields[usize::from(index)])
    }

    /// The columns that `predict` adds.
    pub fn get_prediction_fields(&self, fields: &[Field]) -> Vec<Field> {
        vec![
            make_field("prediction", fields[usize::from(self.label)].ty),
            make_field("score", PROBABILITY_TYPE),
            make_field("reasons", Type::Text { chars: REASONS_CHARS }),
        ]
    }

    /// The columns of `rules`, which has a row for each leaf.
    pub fn get_rule_fields(&self, fields: &[Field]) -> Vec<Field> {
        vec![
            make_field("tree", Type::Int),
            make_field("rule", Type::Text { chars: self.get_rule_chars(fields) }),
            make_field("prediction", fields[usize::from(self.label)].ty),
            make_field("support", Type::Int),
            Field { nullable: true, ..make_field("confidence", PROBABILITY_TYPE) },
        ]
    }

    /// Returns the text width of a rule that tests every feature, capped at [`MAX_RULE_CHARS`].
    pub fn get_rule_chars(&self, fields: &[Field]) -> u16 {
        let chars = self.iter_feature_fields(fields).map(|Field { name, ty, .. }| {
            let value = usize::from(ty.chars());
            let (conditions, literal) = match ty {
                Type::Boolean => (1, value),
                Type::Text { .. } => (1, 2 * value + "''".len()),
                Type::Date | Type::Timestamp => {
                    (2, "TIMESTAMP '2000-01-01 00:00:00.0000005'".len())
                }
                _ => (2, value + ".5".len()),
            };
            conditions * (name.len() + "\"\" >=  AND ".len() + literal)
        });
        chars.sum::<usize>().min(MAX_RULE_CHARS.into()) as u16
    }
}

fn make_field(name: &str, ty: Type) -> Field {
    Field { name: name.into(), ty, nullable: false }
}
