//! One fold's fitted classifier, of any algorithm.

use crate::ensemble::{self, Ensemble, FeatureAttributions};
use crate::forest::{self, Forest, ForestExplainer};
use crate::threshold::ValueGap;
use alloc::string::String;
use core::ops::Range;
use serde::{Deserialize, Serialize};
use strongroom_protocol::column::Column;
use strongroom_protocol::types::{Field, Type};

#[derive(Serialize, Deserialize)]
pub enum FittedClassifier {
    Forest(Forest),
    Ensemble(Ensemble),
}

impl FittedClassifier {
    /// Calls `visit` with the feature index and gap of each cut that has no threshold yet.
    pub(crate) fn for_each_gap(&self, visit: &mut dyn FnMut((usize, ValueGap))) {
        match self {
            FittedClassifier::Forest(forest) => {
                forest.trees.iter().flat_map(|tree| tree.iter_gaps()).for_each(visit)
            }
            FittedClassifier::Ensemble(ensemble) => ensemble.iter_gaps().for_each(visit),
        }
    }

    /// Chooses every threshold, avoiding values for which `is_data_value(feature, value)` is true.
    pub(crate) fn choose_thresholds(
        &mut self,
        types: &[Type],
        is_data_value: impl Fn(usize, i128) -> bool,
    ) {
        match self {
            FittedClassifier::Forest(forest) => forest
                .trees
                .iter_mut()
                .for_each(|tree| tree.choose_thresholds(types, &is_data_value)),
            FittedClassifier::Ensemble(ensemble) => {
                ensemble.choose_thresholds(types, is_data_value)
            }
        }
    }
}

/// Applies classifiers to the rows of `columns`, one row at a time.
pub struct Predictor<'a> {
    /// The names are quoted as SQL identifiers.
    features: &'a [Field],
    columns: &'a [&'a Column],
    /// Whether the forest is a single tree, which returns probabilities instead of a vote.
    is_single_tree: bool,
    row: forest::ForestRow,
    explainer: ForestExplainer,
    attributions: FeatureAttributions,
    state: Option<PredictionState<'a>>,
}

/// The classifier that is applied to the current row.
#[expect(clippy::large_enum_variant, reason = "only one instance exists at a time")]
enum PredictionState<'a> {
    Forest(&'a Forest),
    Ensemble(ensemble::RowPrediction<'a>),
}

impl<'a> Predictor<'a> {
    pub fn new(
        features: &'a [Field],
        columns: &'a [&'a Column],
        is_single_tree: bool,
    ) -> Predictor<'a> {
        let feature_count = features.len();
        let row = forest::ForestRow::new(feature_count);
        let explainer = ForestExplainer::new(feature_count);
        let attributions = FeatureAttributions::new(feature_count);
        Predictor { features, columns, is_single_tree, row, explainer, attributions, state: None }
    }

    pub fn read_row(&mut self, classifier: &'a FittedClassifier, row_index: usize) {
        self.state =
            Some(match classifier {
                FittedClassifier::Forest(forest) => {
                    self.row.read_values(self.features, self.columns, row_index, &forest.names);
                    PredictionState::Forest(forest)
                }
                FittedClassifier::Ensemble(ensemble) => PredictionState::Ensemble(
                    ensemble.encode_row(self.features, self.columns, row_index),
                ),
            });
    }

    /// Updates the per-class `scores`, initially 0, with `rounds`, which must follow the previous
    /// call's rounds.
    pub fn accumulate_scores(&mut self, rounds: Range<u16>, scores: &mut [u32]) {
        match &mut self.state {
            Some(PredictionState::Forest(forest)) => {
                forest.accumulate_scores(&self.row, rounds, self.is_single_tree, scores)
            }
            Some(PredictionState::Ensemble(prediction)) => {
                prediction.accumulate_scores(rounds, scores)
            }
            None => {}
        }
    }

    /// Appends the reasons for predicting `class` to `out`.
    pub fn write_reasons(&mut self, class: u8, out: &mut String) {
        match &self.state {
            Some(PredictionState::Forest(forest)) => {
                self.explainer.write_explanation(forest, self.features, &self.row, class, out)
            }
            Some(PredictionState::Ensemble(prediction)) => {
                prediction.write_reasons(class, &mut self.attributions, out)
            }
            None => {}
        }
    }
}
