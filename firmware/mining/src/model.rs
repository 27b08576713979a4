//! Trained classifiers, and their predictions and rules as columns for the query engine.

use crate::SupportedRuleMask;
use crate::classifier::{FittedClassifier, Predictor};
use crate::fixed::to_millionths;
use crate::folds::StratifiedFoldAssigner;
use crate::forest::{Forest, ForestRow, argmax, quote_identifier};
use crate::labels::{ClassLabels, UNLABELLED};
use crate::training::ClassifierTask;
use alloc::vec;
use alloc::vec::Vec;
use serde::{Deserialize, Serialize};
use strongroom_protocol::column::{Batch, Column, ColumnData, StringArray};
use strongroom_protocol::model::{ClassifierAlgorithm, ClassifierConfig, TrainingError};
use strongroom_protocol::types::{Field, Type, Value};

/// The maximum number of rules in one output batch.
const RULES_PER_BATCH: usize = 128;

/// The number of prediction columns: prediction, score and reasons.
const PREDICTION_COLUMN_COUNT: usize = 3;

/// The classes, and a classifier for each fold. Without cross-validation there is one fold.
#[derive(Serialize, Deserialize)]
pub struct FittedClassifiers {
    pub labels: ClassLabels,
    pub classifiers: Vec<FittedClassifier>,
}

/// A trained classifier. After a training error it predicts false, 0 or the empty text, and has no
/// rules, so that the plan runs on and the host cannot observe the error.
#[derive(Serialize, Deserialize)]
pub struct ClassifierModel {
    learner: ClassifierConfig,
    seed: u64,
    label_type: Type,
    /// The names are quoted as SQL identifiers.
    features: Vec<Field>,
    rule_chars: u16,
    fitted: Result<FittedClassifiers, TrainingError>,
    /// For each fold, the class whose probability the `score` column reports.
    score_targets: Vec<ScoreTarget>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
enum ScoreTarget {
    PredictedClass,
    /// The class index of true or 1, or `None` if no training row had that label.
    PositiveClass(Option<usize>),
}

impl ClassifierModel {
    /// Wraps the result of training `task`.
    pub fn new(
        task: &ClassifierTask,
        fitted: Result<FittedClassifiers, TrainingError>,
    ) -> ClassifierModel {
        let ClassifierTask { learner, fields, seed, .. } = *task;
        let feature = |field: &Field| Field { name: quote_identifier(&field.name), ..*field };
        ClassifierModel {
            learner: learner.clone(),
            seed,
            label_type: task.get_label_field().ty,
            features: learner.iter_feature_fields(fields).map(feature).collect(),
            rule_chars: learner.get_rule_chars(fields),
            score_targets: fitted.as_ref().map_or(Vec::new(), FittedClassifiers::get_score_targets),
            fitted,
        }
    }

    pub fn get_error(&self) -> Option<TrainingError> {
        self.fitted.as_ref().err().copied()
    }

    /// Appends the trees of `other`, the next [`RoundPartition`](crate::RoundPartition) of the same
    /// forests.
    pub fn append(&mut self, other: ClassifierModel) {
        match other.fitted {
            Ok(other) => {
                for pair in self.get_classifiers_mut().iter_mut().zip(other.classifiers) {
                    if let (FittedClassifier::Forest(forest), FittedClassifier::Forest(other)) =
                        pair
                    {
                        forest.append(other);
                    }
                }
            }
            Err(error) => self.fitted = Err(self.get_error().unwrap_or(error)),
        }
    }

    /// Empty after a training error.
    pub(crate) fn get_classifiers_mut(&mut self) -> &mut [FittedClassifier] {
        self.fitted.as_mut().map_or(&mut [], |fitted| &mut fitted.classifiers)
    }

    /// Returns the columns of `ClassifierConfig::get_prediction_fields` for the rows of `features`.
    /// Unless `with_reasons` is set, the reasons are empty strings.
    pub fn predict(&self, features: &Batch, with_reasons: bool) -> Vec<Column> {
        let columns: Vec<&Column> = features.columns.iter().map(|column| &**column).collect();
        self.predict_by_fold(&columns, features.rows, |_| 0, with_reasons, &[])
    }

    /// Returns one prediction column per stage, each using only that stage's number of rounds.
    pub fn predict_stages(&self, features: &Batch) -> Vec<Column> {
        let columns: Vec<&Column> = features.columns.iter().map(|column| &**column).collect();
        let stages = self.learner.get_stages();
        let mut predictions = self.predict_by_fold(&columns, features.rows, |_| 0, false, &stages);
        predictions.split_off(PREDICTION_COLUMN_COUNT)
    }

    /// The labels and the first fold's forest, if the model consists of C4.5 trees.
    fn get_forest(&self) -> Option<(&ClassLabels, &Forest)> {
        let FittedClassifiers { labels, classifiers } = self.fitted.as_ref().ok()?;
        if let FittedClassifier::Forest(forest) = &classifiers[0] {
            Some((labels, forest))
        } else {
            None
        }
    }

    /// The number of statistics whose distinct subjects are counted for `min_group`.
    pub(crate) fn count_statistics(&self) -> usize {
        self.get_forest().map_or(0, |(_, forest)| forest.count_statistics())
    }

    /// Calls `visit(row_index, statistic_index)` for each statistic that a training row supports.
    pub(crate) fn visit_row_statistics(&self, rows: &Batch, visit: &mut impl FnMut(usize, usize)) {
        let Some((labels, forest)) = self.get_forest() else { return };
        let column = |&column_index: &u16| &*rows.columns[usize::from(column_index)];
        let ClassifierConfig { label, cost, features, .. } = &self.learner;
        let columns: Vec<&Column> = features.iter().map(column).collect();
        let mut row = ForestRow::new(features.len());
        for row_index in 0..rows.rows {
            // A row with no label or no positive cost is never sampled, so it supports nothing.
            let class = labels.find_class(column(label), row_index);
            if class != UNLABELLED
                && cost.as_ref().is_none_or(|cost| column(cost).int(row_index) > 0)
            {
                row.read_values(&self.features, &columns, row_index, &forest.names);
                forest.visit_row_statistics(&row, class, |statistic_index| {
                    visit(row_index, statistic_index)
                });
            }
        }
    }

    /// Passes the rules to `emit` in batches. With a `rule_mask`, only those that it allows.
    pub fn list_rules(&self, rule_mask: Option<&SupportedRuleMask>, emit: &mut dyn FnMut(Batch)) {
        let Some((labels, forest)) = self.get_forest() else { return };
        let types = [Type::Int, Type::Text { chars: 0 }, self.label_type, Type::Int, Type::Int];
        let mut columns = types.map(Column::empty);
        let mut flush = |columns: &mut [Column; 5]| {
            let full = core::mem::replace(columns, types.map(Column::empty));
            emit(Batch::new(full[0].len(), full));
        };
        forest.for_each_rule(&self.features, self.rule_chars, rule_mask, &mut |rule| {
            let [tree, text, prediction, support, confidence] = &mut columns;
            tree.push_int(rule.tree as i128 + 1);
            text.push_text(rule.text);
            prediction.push_from(&labels.values, rule.class.into());
            support.push_int(rule.support.into());
            confidence.push(
                &rule.confidence.map_or(Value::Null, |confidence| Value::Int(confidence.into())),
            );
            if tree.len() == RULES_PER_BATCH {
                flush(&mut columns);
            }
        });
        if !columns[0].is_empty() {
            flush(&mut columns);
        }
    }

    /// Returns the prediction columns, followed by one column for each of `stages`.
    fn predict_by_fold(
        &self,
        columns: &[&Column],
        row_count: usize,
        get_fold: impl Fn(usize) -> usize,
        with_reasons: bool,
        stages: &[u16],
    ) -> Vec<Column> {
        let Ok(FittedClassifiers { labels, classifiers }) = &self.fitted else {
            let types = [self.label_type, Type::Int, Type::Text { chars: 0 }];
            let types = types.into_iter().chain(stages.iter().map(|_| self.label_type));
            return types.map(|ty| Column::repeat(&Value::Int(0), ty, row_count)).collect();
        };
        let mut classes = Vec::with_capacity(row_count);
        let mut scores = Vec::with_capacity(row_count);
        let mut texts = StringArray::with_capacity(row_count, 0);
        let mut predictor = Predictor::new(
            &self.features,
            columns,
            self.learner.algorithm == ClassifierAlgorithm::Tree,
        );
        let mut class_scores = vec![0; labels.get_class_count()];
        let mut staged = vec![Vec::new(); stages.len()];
        for row_index in 0..row_count {
            predictor.read_row(&classifiers[get_fold(row_index)], row_index);
            class_scores.fill(0);
            let mut completed_rounds = 0;
            for (&stage, classes) in stages.iter().zip(&mut staged) {
                predictor.accumulate_scores(completed_rounds..stage, &mut class_scores);
                classes.push(argmax(&class_scores) as u32);
                completed_rounds = stage;
            }
            predictor.accumulate_scores(
                completed_rounds..self.learner.get_round_count(),
                &mut class_scores,
            );
            let class = argmax(&class_scores);
            let score = match self.score_targets[get_fold(row_index)] {
                ScoreTarget::PredictedClass => class_scores[class],
                ScoreTarget::PositiveClass(class) => class.map_or(0, |class| class_scores[class]),
            };
            classes.push(class as u32);
            scores.push(to_millionths(score, class_scores.iter().sum()));
            texts.push_with(|out| {
                if with_reasons {
                    predictor.write_reasons(class as u8, out);
                }
            });
        }
        let values = |classes: &Vec<u32>| labels.values.gather(classes);
        let predicted =
            [values(&classes), ColumnData::I32(scores).into(), ColumnData::Text(texts).into()];
        predicted.into_iter().chain(staged.iter().map(values)).collect()
    }
}

impl FittedClassifiers {
    /// A fold's label is binary if its training rows have only the labels 0 and 1.
    fn get_score_targets(&self) -> Vec<ScoreTarget> {
        let folds = self.classifiers.len() as u8;
        let fold_assigner = StratifiedFoldAssigner::new(0, &self.labels, folds);
        let value = |class| self.labels.values.value(class);
        let get_score_target = |fold| {
            let mut classes = (0..self.labels.get_class_count())
                .filter(|&c| fold_assigner.count_training_rows(c, fold) > 0);
            match classes.clone().all(|class| matches!(value(class), Value::Int(0 | 1))) {
                true => {
                    ScoreTarget::PositiveClass(classes.find(|&class| value(class) == Value::Int(1)))
                }
                false => ScoreTarget::PredictedClass,
            }
        };
        (0..folds).map(get_score_target).collect()
    }
}

/// The models of a cross-validation, each trained without one fold.
pub struct CrossValidationModels(pub ClassifierModel);

impl CrossValidationModels {
    pub fn get_error(&self) -> Option<TrainingError> {
        self.0.get_error()
    }

    pub fn create_scorer(&self) -> OutOfFoldScorer<'_> {
        let model = &self.0;
        let fold_assignment =
            model.fitted.as_ref().ok().map(|FittedClassifiers { labels, classifiers }| {
                (labels, StratifiedFoldAssigner::new(model.seed, labels, classifiers.len() as u8))
            });
        OutOfFoldScorer { model, fold_assignment }
    }
}

/// Scores one pass over the training rows, each with the model that held it out.
pub struct OutOfFoldScorer<'a> {
    model: &'a ClassifierModel,
    fold_assignment: Option<(&'a ClassLabels, StratifiedFoldAssigner)>,
}

impl OutOfFoldScorer<'_> {
    /// As [`ClassifierModel::predict`] for the next training rows, followed by the 1-based `fold`.
    pub fn predict(&mut self, training_rows: &Batch, with_reasons: bool) -> Vec<Column> {
        self.score_batch(training_rows, with_reasons, &[])
    }

    /// As [`OutOfFoldScorer::predict`], and then as [`ClassifierModel::predict_stages`].
    pub fn predict_staged(&mut self, training_rows: &Batch, with_reasons: bool) -> Vec<Column> {
        self.score_batch(training_rows, with_reasons, &self.model.learner.get_stages())
    }

    fn score_batch(
        &mut self,
        training_rows: &Batch,
        with_reasons: bool,
        stages: &[u16],
    ) -> Vec<Column> {
        let OutOfFoldScorer { model, fold_assignment } = self;
        let column = |&column_index: &u16| &*training_rows.columns[usize::from(column_index)];
        let label = column(&model.learner.label);
        let mut assign_fold = |row| {
            fold_assignment
                .as_mut()
                .map(|(labels, assigner)| assigner.assign_fold(labels.find_class(label, row)))
        };
        let folds: Vec<i32> = (0..training_rows.rows)
            .map(|row| assign_fold(row).map_or(1, |fold| i32::from(fold) + 1))
            .collect();
        let features: Vec<&Column> = model.learner.features.iter().map(column).collect();
        let get_fold = |row: usize| folds[row] as usize - 1;
        let mut columns =
            model.predict_by_fold(&features, folds.len(), get_fold, with_reasons, stages);
        columns.insert(PREDICTION_COLUMN_COUNT, ColumnData::I32(folds).into());
        columns
    }
}
