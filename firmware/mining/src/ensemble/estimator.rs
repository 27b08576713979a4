//! A base estimator: the model that one algorithm fits to one sample.

use super::attribution::{FeatureAttributions, TopTwoClasses};
use super::feature_space::FeatureSpace;
use super::logit::{Logit, convert_to_odds};
use super::sample::EncodedSample;
use super::{EncodedRow, EnsembleLimits};
use crate::bayes::NaiveBayes;
use crate::boosting::{BoostedTrees, BoostingParameters};
use crate::forest::argmax;
use crate::knn::NearestNeighbours;
use crate::svm::{self, LinearSvm};
use alloc::boxed::Box;
use core::iter::zip;
use core::ops::Range;
use serde::{Deserialize, Serialize};
use strongroom_protocol::model::{
    ClassifierAlgorithm, ClassifierConfig, DEFAULT_ROUNDS, MAX_CLASSES, SvmKernelKind,
};

/// Model bytes per estimator, excluding the algorithm's heap allocations.
pub const ESTIMATOR_BYTES: usize = 208;

const _: () = assert!(size_of::<BaseEstimator>() <= ESTIMATOR_BYTES);

#[derive(Serialize, Deserialize)]
enum EstimatorModel {
    /// The sample had one class.
    Constant,
    Boosted(BoostedTrees),
    Bayes(NaiveBayes),
    /// Explanations come from naive Bayes, so that they disclose nothing about any one neighbour.
    Neighbours(NearestNeighbours, NaiveBayes),
    Linear(LinearSvm),
    Kernel(svm::KernelSvm),
}

#[derive(Serialize, Deserialize)]
pub struct BaseEstimator {
    /// The 0-based round that fitted it. A round with an empty sample fits none.
    pub round: u16,
    /// The classes in its sample. `model` identifies a class by its index in this list.
    classes: Box<[u8]>,
    model: EstimatorModel,
}

/// An estimator's logit for each of its classes, or for k-NN the neighbour count.
pub type ClassScores = [Logit; MAX_CLASSES];

impl BaseEstimator {
    /// Subtracts the model's size from `remaining_bytes`, or returns `None` if it does not fit.
    pub fn fit(
        learner: &ClassifierConfig,
        limits: EnsembleLimits,
        mut sample: EncodedSample,
        weights: Option<&[u32]>,
        round: u16,
        remaining_bytes: &mut usize,
    ) -> Option<BaseEstimator> {
        *remaining_bytes = remaining_bytes.checked_sub(sample.classes.len())?;
        let sample = &mut sample;
        let scratch_bytes = limits.scratch_bytes;
        let model = match (learner.get_estimator_algorithm(), learner.kernel) {
            _ if sample.classes.len() == 1 => EstimatorModel::Constant,
            (ClassifierAlgorithm::Boosting, _) => {
                let rounds = if learner.algorithm.is_voting_ensemble() {
                    DEFAULT_ROUNDS
                } else {
                    learner.rounds
                };
                let parameters = BoostingParameters {
                    rounds,
                    min_leaf: learner.min_leaf,
                    weights,
                    scratch_bytes,
                };
                EstimatorModel::Boosted(BoostedTrees::fit(sample, &parameters, remaining_bytes)?)
            }
            (ClassifierAlgorithm::Knn, _) => {
                let explainer = NaiveBayes::fit(sample, remaining_bytes)?;
                EstimatorModel::Neighbours(
                    NearestNeighbours::fit(sample, learner.k.into(), remaining_bytes)?,
                    explainer,
                )
            }
            (ClassifierAlgorithm::Svm, SvmKernelKind::Linear) => {
                EstimatorModel::Linear(LinearSvm::fit(sample, remaining_bytes)?)
            }
            (ClassifierAlgorithm::Svm, SvmKernelKind::Rbf) => {
                EstimatorModel::Kernel(svm::KernelSvm::fit(sample, scratch_bytes, remaining_bytes)?)
            }
            (ClassifierAlgorithm::NaiveBayes, _) => {
                EstimatorModel::Bayes(NaiveBayes::fit(sample, remaining_bytes)?)
            }
            (ClassifierAlgorithm::Tree, _) => unreachable!("C4.5 trees are trained as a `Forest`"),
            (ClassifierAlgorithm::Bagging | ClassifierAlgorithm::Costing, _) => {
                unreachable!("`validate` rejects bagging and costing as a base algorithm")
            }
        };
        Some(BaseEstimator { round, classes: sample.classes[..].into(), model })
    }

    /// Wraps `bayes`, which was fitted to all `class_count` classes, as round 0.
    pub fn from_bayes(class_count: usize, bayes: NaiveBayes) -> BaseEstimator {
        let model =
            if class_count == 1 { EstimatorModel::Constant } else { EstimatorModel::Bayes(bayes) };
        BaseEstimator { round: 0, classes: (0..class_count as u8).collect(), model }
    }

    /// Boosting adds `rounds` to `class_scores`, which holds the scores of the preceding rounds.
    /// The other algorithms have only round 0.
    fn compute_scores<'a>(
        &self,
        space: &FeatureSpace,
        row: &EncodedRow,
        rounds: Range<u16>,
        class_scores: &'a mut ClassScores,
    ) -> &'a [Logit] {
        let scores = &mut class_scores[..self.classes.len()];
        // With two classes, boosting and SVMs score only the second, and the first stays at 0.
        let skipped = usize::from(scores.len() == 2);
        if rounds.start == 0 {
            scores[0] = 0;
        }
        match &self.model {
            EstimatorModel::Boosted(boosted) => {
                boosted.predict_logits(&row.codes, rounds, &mut scores[skipped..])
            }
            _ if rounds.start > 0 => {}
            EstimatorModel::Constant => {}
            EstimatorModel::Bayes(bayes) => bayes.predict_logits(&row.codes, scores),
            EstimatorModel::Neighbours(neighbours, _) => {
                neighbours.count_votes(row.get_point(), scores)
            }
            EstimatorModel::Linear(linear) => {
                linear.predict_logits(space, row.get_point(), &mut scores[skipped..])
            }
            EstimatorModel::Kernel(kernel) => {
                kernel.predict_logits(row.get_point(), &mut scores[skipped..])
            }
        }
        scores
    }

    pub fn predict_class(
        &self,
        space: &FeatureSpace,
        row: &EncodedRow,
        class_scores: &mut ClassScores,
    ) -> usize {
        self.classes[argmax(self.compute_scores(space, row, 0..u16::MAX, class_scores))].into()
    }

    /// Sets `scores` for its classes in proportion to their probabilities after `rounds`.
    pub fn write_odds(
        &self,
        space: &FeatureSpace,
        row: &EncodedRow,
        rounds: Range<u16>,
        class_scores: &mut ClassScores,
        scores: &mut [u32],
    ) {
        let class_scores = self.compute_scores(space, row, rounds, class_scores);
        let mut odds = [0; MAX_CLASSES];
        match self.model {
            EstimatorModel::Neighbours(..) => {
                zip(&mut odds, class_scores).for_each(|(odds, &votes)| *odds = votes as u32)
            }
            _ => convert_to_odds(class_scores, &mut odds),
        }
        zip(&self.classes, odds).for_each(|(&class, odds)| scores[usize::from(class)] = odds);
    }

    /// Adds to `attributions` each feature's contribution to `class` over the runner-up.
    pub fn explain(
        &self,
        space: &FeatureSpace,
        row: &EncodedRow,
        class: u8,
        attributions: &mut FeatureAttributions,
    ) {
        let Ok(class) = self.classes.binary_search(&class) else { return };
        let mut class_scores = [0; MAX_CLASSES];
        if self.classes.len() > 2 {
            self.compute_scores(space, row, 0..u16::MAX, &mut class_scores);
        }
        class_scores[class] = Logit::MIN;
        let top_two =
            TopTwoClasses { class, runner_up: argmax(&class_scores[..self.classes.len()]) };
        match &self.model {
            EstimatorModel::Constant => {}
            EstimatorModel::Boosted(boosted) => boosted.explain(&row.codes, top_two, attributions),
            EstimatorModel::Bayes(bayes) | EstimatorModel::Neighbours(_, bayes) => {
                bayes.explain(&row.codes, top_two, attributions)
            }
            EstimatorModel::Linear(linear) => linear.explain(space, row, top_two, attributions),
            EstimatorModel::Kernel(kernel) => kernel.explain(space, row, top_two, attributions),
        }
    }
}
