//! Training and prediction for every classifier except C4.5.
//!
//! An [`Ensemble`] has one encoding of the features (`bins`, and a `feature_space` for k-NN and
//! SVMs) and one base `estimator` per sample: a single one, or one per round of bagging or costing.
//! The algorithms are in the crate's `bayes`, `boosting`, `knn` and `svm` modules.

pub mod attribution;
pub mod bins;
mod estimator;
pub mod feature_space;
mod limits;
pub mod logit;
pub mod sample;

pub use attribution::FeatureAttributions;
pub use limits::{EnsembleLimits, MemoryRequirements};

use crate::bayes::NaiveBayes;
use crate::forest::write_reasons;
use crate::random::SeededRng;
use crate::table::RankedTable;
use crate::threshold::ValueGap;
use alloc::string::String;
use alloc::vec;
use alloc::vec::Vec;
use bins::FeatureBins;
use core::iter::zip;
use core::ops::Range;
use estimator::{BaseEstimator, ClassScores, ESTIMATOR_BYTES};
use feature_space::{FeaturePoint, FeatureSpace, PointMatrix};
use sample::{EncodedDataset, EncodedSample};
use serde::{Deserialize, Serialize};
use strongroom_protocol::column::Column;
use strongroom_protocol::model::ClassifierConfig;
use strongroom_protocol::types::{Field, Type};

const ENSEMBLE_BYTES: usize = 128;

const _: () = assert!(size_of::<Ensemble>() <= ENSEMBLE_BYTES);

#[derive(Serialize, Deserialize)]
pub struct FeatureEncoding {
    pub bins: Vec<FeatureBins>,
    pub space: FeatureSpace,
}

#[derive(Serialize, Deserialize)]
pub struct Ensemble {
    encoding: FeatureEncoding,
    estimators: Vec<BaseEstimator>,
    /// Whether the ensemble returns its only estimator's probabilities instead of votes.
    is_single_estimator: bool,
}

/// Fits the estimators of one [`Ensemble`].
pub struct EnsembleTrainer<'a> {
    learner: &'a ClassifierConfig,
    limits: EnsembleLimits,
    table: &'a RankedTable,
    dataset: EncodedDataset,
    ensemble: Ensemble,
    remaining_bytes: usize,
}

impl<'a> EnsembleTrainer<'a> {
    /// The ensemble uses at most `max_bytes`, and only `rows` determine its encoding. If
    /// `has_all_rows`, `table` is the complete training set and thresholds are chosen immediately.
    pub fn new(
        learner: &'a ClassifierConfig,
        limits: EnsembleLimits,
        table: &'a RankedTable,
        rows: &[u16],
        has_all_rows: bool,
        max_bytes: usize,
    ) -> Option<EnsembleTrainer<'a>> {
        let (dataset, mut encoding) =
            EncodedDataset::new(table, rows, limits.max_keys, limits::is_spatial(learner));
        if has_all_rows {
            for (bins, feature) in zip(&mut encoding.bins, &table.features) {
                bins.choose_thresholds(feature.ty, |value| feature.contains_value(value));
            }
        }
        let encoding_bytes: usize = encoding
            .bins
            .iter()
            .map(|bins| bins.get_size_bytes() + feature_space::FEATURE_BYTES)
            .sum();
        let sample_count = usize::from(learner.get_sample_count());
        let remaining_bytes = max_bytes
            .checked_sub(ENSEMBLE_BYTES + encoding_bytes + sample_count * ESTIMATOR_BYTES)?;
        let ensemble = Ensemble {
            encoding,
            estimators: Vec::with_capacity(sample_count),
            is_single_estimator: !learner.algorithm.is_voting_ensemble(),
        };
        Some(EnsembleTrainer { learner, limits, table, dataset, ensemble, remaining_bytes })
    }

    /// Fits an estimator to the non-empty sample `rows`. Returns `None` if it exceeds an equal
    /// fraction of `remaining_bytes`. `weights` is indexed by table row.
    pub fn fit_estimator(
        &mut self,
        round: u16,
        rows: &[u16],
        weights: Option<&[u32]>,
        rng: SeededRng,
    ) -> Option<()> {
        let sample = EncodedSample::new(
            &self.dataset,
            &self.ensemble.encoding,
            &self.table.classes,
            rows,
            rng,
        );
        let round_bytes =
            self.remaining_bytes / usize::from(self.learner.get_sample_count() - round);
        let mut unused_bytes = round_bytes;
        let estimator = BaseEstimator::fit(
            self.learner,
            self.limits,
            sample,
            weights,
            round,
            &mut unused_bytes,
        )?;
        self.remaining_bytes -= round_bytes - unused_bytes;
        self.ensemble.estimators.push(estimator);
        Some(())
    }

    pub fn finish(self) -> Ensemble {
        self.ensemble
    }
}

/// One row in an ensemble's [`FeatureEncoding`].
pub struct EncodedRow {
    pub codes: Vec<u8>,
    points: PointMatrix,
}

impl EncodedRow {
    pub fn get_point(&self) -> FeaturePoint<'_> {
        self.points.get(0)
    }
}

/// The state of an ensemble's prediction for one row.
pub struct RowPrediction<'a> {
    ensemble: &'a Ensemble,
    features: &'a [Field],
    columns: &'a [&'a Column],
    row_index: usize,
    row: EncodedRow,
    class_scores: ClassScores,
}

impl Ensemble {
    /// Wraps `bayes`, which was fitted to the codes of `bins` and all `class_count` classes.
    pub fn from_bayes(bins: Vec<FeatureBins>, class_count: usize, bayes: NaiveBayes) -> Ensemble {
        Ensemble {
            encoding: FeatureEncoding { bins, space: FeatureSpace::default() },
            estimators: vec![BaseEstimator::from_bayes(class_count, bayes)],
            is_single_estimator: true,
        }
    }

    /// Yields the feature index and gap of each cut that has no threshold yet.
    pub(crate) fn iter_gaps(&self) -> impl Iterator<Item = (usize, ValueGap)> {
        let features = self.encoding.bins.iter().enumerate();
        features.flat_map(|(feature, bins)| bins.get_gaps().iter().map(move |&gap| (feature, gap)))
    }

    /// Chooses every threshold, avoiding values for which `is_data_value(feature, value)` is true.
    pub(crate) fn choose_thresholds(
        &mut self,
        types: &[Type],
        is_data_value: impl Fn(usize, i128) -> bool,
    ) {
        for (feature, bins) in self.encoding.bins.iter_mut().enumerate() {
            bins.choose_thresholds(types[feature], |value| is_data_value(feature, value));
        }
    }

    /// Encodes `columns` at `row_index`. The names of `features` must be quoted as SQL identifiers.
    pub(crate) fn encode_row<'a>(
        &'a self,
        features: &'a [Field],
        columns: &'a [&'a Column],
        row_index: usize,
    ) -> RowPrediction<'a> {
        let FeatureEncoding { bins, space } = &self.encoding;
        let mut row = EncodedRow { codes: vec![0; bins.len()], points: space.create_points(1) };
        for (feature, code) in row.codes.iter_mut().enumerate() {
            *code = bins[feature].encode_value(features[feature].ty, columns[feature], row_index);
        }
        space.encode_point(
            |feature| features[feature].ty,
            columns,
            row_index,
            &row.codes,
            &mut row.points,
        );
        RowPrediction { ensemble: self, features, columns, row_index, row, class_scores: [0; _] }
    }
}

impl RowPrediction<'_> {
    /// Updates the per-class `scores` with `rounds`, which must follow the previous call's rounds.
    pub fn accumulate_scores(&mut self, rounds: Range<u16>, scores: &mut [u32]) {
        let Ensemble { encoding: FeatureEncoding { space, .. }, estimators, is_single_estimator } =
            self.ensemble;
        for estimator in estimators {
            if *is_single_estimator {
                estimator.write_odds(
                    space,
                    &self.row,
                    rounds.clone(),
                    &mut self.class_scores,
                    scores,
                );
            } else if rounds.contains(&estimator.round) {
                scores[estimator.predict_class(space, &self.row, &mut self.class_scores)] += 1;
            }
        }
    }

    /// Appends the reasons for predicting `class` to `out`.
    pub fn write_reasons(
        &self,
        class: u8,
        attributions: &mut FeatureAttributions,
        out: &mut String,
    ) {
        let Ensemble { encoding: FeatureEncoding { bins, space }, estimators, .. } = self.ensemble;
        attributions.clear();
        estimators
            .iter()
            .for_each(|estimator| estimator.explain(space, &self.row, class, attributions));
        write_reasons(out, |out| {
            let (feature, codes) = attributions.take_best()?;
            bins[feature].write_condition(
                codes,
                &self.features[feature],
                self.columns[feature],
                self.row_index,
                out,
            );
            Some(())
        });
    }
}
