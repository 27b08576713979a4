//! The model families, and the SQL functions that each supports.

use crate::model::ClassifierConfig;
use crate::patterns::PatternMiningConfig;
use crate::types::Field;
use crate::unsupervised::UnsupervisedConfig;
use alloc::vec::Vec;
use serde::{Deserialize, Serialize};

/// A model's algorithm and hyperparameters. Columns are indices in the training rows.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ModelSpec {
    Classifier(ClassifierConfig),
    Unsupervised(UnsupervisedConfig),
    Patterns(PatternMiningConfig),
}

/// A SQL table function that lists a model's contents.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ModelTableFunction {
    Rules,
    Itemsets,
    Patterns,
}

impl ModelTableFunction {
    pub const ALL: [ModelTableFunction; 3] =
        [ModelTableFunction::Rules, ModelTableFunction::Itemsets, ModelTableFunction::Patterns];

    /// Returns the function's SQL name.
    pub fn name(self) -> &'static str {
        match self {
            ModelTableFunction::Rules => "rules",
            ModelTableFunction::Itemsets => "itemsets",
            ModelTableFunction::Patterns => "patterns",
        }
    }
}

impl ModelSpec {
    /// Whether the configuration is valid for the training schema `fields`. Other methods that take
    /// `fields` assume so.
    pub fn is_valid(&self, fields: &[Field]) -> bool {
        match self {
            ModelSpec::Classifier(config) => config.validate(fields).is_ok(),
            ModelSpec::Unsupervised(config) => config.validate(fields).is_ok(),
            ModelSpec::Patterns(config) => config.validate(fields).is_ok(),
        }
    }

    pub fn as_classifier(&self) -> Option<&ClassifierConfig> {
        if let ModelSpec::Classifier(config) = self { Some(config) } else { None }
    }

    /// The columns that `predict` reads.
    pub fn features(&self) -> &[u16] {
        match self {
            ModelSpec::Classifier(config) => &config.features,
            ModelSpec::Unsupervised(config) => &config.features,
            ModelSpec::Patterns(_) => &[],
        }
    }

    /// If `None`, the seed comes from the card's entropy source.
    pub fn seed(&self) -> Option<u64> {
        match self {
            ModelSpec::Classifier(config) => config.seed,
            ModelSpec::Unsupervised(config) => config.seed,
            ModelSpec::Patterns(_) => None,
        }
    }

    /// The columns that `predict` adds, if the model predicts.
    pub fn get_prediction_fields(&self, fields: &[Field]) -> Option<Vec<Field>> {
        match self {
            ModelSpec::Classifier(config) => Some(config.get_prediction_fields(fields)),
            ModelSpec::Unsupervised(config) => Some(config.get_prediction_fields()),
            ModelSpec::Patterns(_) => None,
        }
    }

    /// Returns the result schema of `function`, or `None` if the model does not support it.
    pub fn get_table_function_fields(
        &self,
        function: ModelTableFunction,
        fields: &[Field],
    ) -> Option<Vec<Field>> {
        match (self, function) {
            (ModelSpec::Classifier(config), ModelTableFunction::Rules) if config.has_rules() => {
                Some(config.get_rule_fields(fields))
            }
            (ModelSpec::Patterns(config), _) => config.get_table_function_fields(function, fields),
            _ => None,
        }
    }
}
