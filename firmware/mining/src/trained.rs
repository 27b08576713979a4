//! A model of any family, as the query engine uses it.

use crate::patterns::PatternModel;
use crate::unsupervised::{self, UnsupervisedModel};
use crate::{
    ClassifierModel, ClassifierTask, SupportedRuleMask, TrainingRowSource, train_classifier,
};
use alloc::vec::Vec;
use serde::{Deserialize, Serialize};
use strongroom_protocol::column::{Batch, Column};
use strongroom_protocol::model::{ClassifierConfig, TrainingError};
use strongroom_protocol::model_spec::{ModelSpec, ModelTableFunction};
use strongroom_protocol::types::Field;

/// The inputs and limits for training any model. The fields are as in [`ClassifierTask`].
#[derive(Clone, Copy)]
pub struct TrainingConfig<'a> {
    pub fields: &'a [Field],
    pub seed: u64,
    pub max_rows: u64,
    pub memory: usize,
    pub model_memory: usize,
}

impl<'a> TrainingConfig<'a> {
    pub fn to_classifier_task(self, learner: &'a ClassifierConfig) -> ClassifierTask<'a> {
        let TrainingConfig { fields, seed, max_rows, memory, model_memory } = self;
        ClassifierTask { learner, fields, seed, max_rows, memory, model_memory }
    }
}

/// A valid plan calls only the methods for which the model's specification declares columns.
#[allow(clippy::large_enum_variant, reason = "a job has few, and each is on the heap")]
#[derive(Serialize, Deserialize)]
pub enum TrainedModel {
    Classifier(ClassifierModel),
    Unsupervised(UnsupervisedModel),
    Patterns(PatternModel),
}

impl TrainedModel {
    /// Trains a model on `rows`. `spec` must be valid for `config.fields`.
    pub fn train<R: TrainingRowSource>(
        spec: &ModelSpec,
        config: TrainingConfig,
        rows: &mut R,
    ) -> Result<TrainedModel, R::Error> {
        Ok(match spec {
            ModelSpec::Classifier(learner) => TrainedModel::Classifier(train_classifier(
                &config.to_classifier_task(learner),
                rows,
            )?),
            ModelSpec::Unsupervised(learner) => {
                TrainedModel::Unsupervised(unsupervised::train_unsupervised(learner, config, rows)?)
            }
            ModelSpec::Patterns(patterns) => {
                TrainedModel::Patterns(PatternModel::mine(patterns, config, rows)?)
            }
        })
    }

    pub fn get_error(&self) -> Option<TrainingError> {
        match self {
            TrainedModel::Classifier(model) => model.get_error(),
            TrainedModel::Unsupervised(model) => model.get_error(),
            TrainedModel::Patterns(model) => model.get_error(),
        }
    }

    /// Returns the prediction columns for the rows of `features`. Unless `with_reasons` is set, the
    /// reasons are empty strings.
    pub fn predict(&self, features: &Batch, with_reasons: bool) -> Vec<Column> {
        match self {
            TrainedModel::Classifier(model) => model.predict(features, with_reasons),
            TrainedModel::Unsupervised(model) => model.predict(features, with_reasons),
            TrainedModel::Patterns(_) => Vec::new(),
        }
    }

    /// Passes the rows of `listing` to `emit` in batches. With a `rule_mask`, only what it allows.
    pub fn list_rows(
        &self,
        listing: ModelTableFunction,
        rule_mask: Option<&SupportedRuleMask>,
        emit: &mut dyn FnMut(Batch),
    ) {
        match (self, listing) {
            (TrainedModel::Classifier(model), _) => model.list_rules(rule_mask, emit),
            (TrainedModel::Patterns(model), _) => model.list_rows(listing, rule_mask, emit),
            (TrainedModel::Unsupervised(_), _) => {}
        }
    }

    /// The number of statistics whose distinct subjects are counted for `min_group`.
    pub(crate) fn count_statistics(&self) -> usize {
        match self {
            TrainedModel::Classifier(model) => model.count_statistics(),
            TrainedModel::Unsupervised(_) | TrainedModel::Patterns(_) => 0,
        }
    }

    /// Calls `visit(row_index, statistic_index)` for each statistic that a training row supports.
    pub(crate) fn visit_row_statistics(&self, rows: &Batch, visit: &mut impl FnMut(usize, usize)) {
        match self {
            TrainedModel::Classifier(model) => model.visit_row_statistics(rows, visit),
            TrainedModel::Unsupervised(_) | TrainedModel::Patterns(_) => {}
        }
    }
}
