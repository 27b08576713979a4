//! Outlier detection and clustering. Both train on a reservoir sample, so they scan the rows
//! exactly once, whatever the data.

mod explanation;
mod isolation;
mod kmeans;
mod lloyd;
mod sample;
mod space;

use crate::TrainingRowSource;
use crate::forest::quote_identifier;
use crate::trained::TrainingConfig;
use alloc::vec;
use alloc::vec::Vec;
use explanation::DeviationExplainer;
use isolation::IsolationForest;
use kmeans::KMeansModel;
use sample::ReservoirSample;
use serde::{Deserialize, Serialize};
use strongroom_protocol::column::{Batch, Column, ColumnData, StringArray};
use strongroom_protocol::model::TrainingError;
use strongroom_protocol::types::{Field, Type};
use strongroom_protocol::unsupervised::{UnsupervisedConfig, UnsupervisedTask};

/// An isolation forest or k-means model. After a training error it predicts false or 0.
#[derive(Serialize, Deserialize)]
pub struct UnsupervisedModel {
    /// The names are quoted as SQL identifiers.
    features: Vec<Field>,
    fitted: Result<FittedModel, TrainingError>,
}

#[derive(Serialize, Deserialize)]
enum FittedModel {
    Isolation(IsolationForest),
    Clusters(KMeansModel),
}

pub fn train_unsupervised<R: TrainingRowSource>(
    config: &UnsupervisedConfig,
    training: TrainingConfig,
    rows: &mut R,
) -> Result<UnsupervisedModel, R::Error> {
    let column_indices: Vec<usize> = config.features.iter().map(|&index| index.into()).collect();
    let feature = |&index: &usize| Field {
        name: quote_identifier(&training.fields[index].name),
        ..training.fields[index]
    };
    let features: Vec<Field> = column_indices.iter().map(feature).collect();
    let types: Vec<Type> = features.iter().map(|feature| feature.ty).collect();

    let TrainingConfig { seed, memory, .. } = training;
    let name_bytes: usize =
        features.iter().map(|feature| size_of::<Field>() + feature.name.capacity()).sum();
    let model_bytes = training.model_memory.min(memory / 3).saturating_sub(name_bytes);
    let (target_rows, row_bytes) = match config.task {
        UnsupervisedTask::Outliers { rounds } => {
            isolation::get_sample_requirements(rounds, types.len())
        }
        UnsupervisedTask::Clusters { .. } => kmeans::get_sample_requirements(types.len()),
    };
    // The other two thirds are for the model, and for the candidates while it is being chosen.
    let capacity = (memory / 3 / row_bytes).min(target_rows);
    let mut sample =
        ReservoirSample::new(&types, training.max_rows.min(capacity as u64) as usize, seed);
    rows.scan(&mut |batch| sample.add_batch(&batch.select(&column_indices)))?;

    let fitted = match config.task {
        _ if capacity < target_rows.min(64) => Err(TrainingError::TooLarge),
        _ if sample.is_empty() => Err(TrainingError::NoRows),
        UnsupervisedTask::Outliers { rounds } => {
            IsolationForest::fit(&sample, rounds, seed, model_bytes).map(FittedModel::Isolation)
        }
        UnsupervisedTask::Clusters { k, scale } => {
            KMeansModel::fit(sample, k, scale, seed, model_bytes).map(FittedModel::Clusters)
        }
    };
    Ok(UnsupervisedModel { features, fitted })
}

impl UnsupervisedModel {
    pub fn get_error(&self) -> Option<TrainingError> {
        self.fitted.as_ref().err().copied()
    }

    /// Returns the prediction, score and reasons columns for the rows of `features`.
    pub fn predict(&self, features: &Batch, with_reasons: bool) -> Vec<Column> {
        let mut predictions = vec![0; features.rows];
        let mut scores = vec![0; features.rows];
        let mut texts = StringArray::with_capacity(features.rows, 0);
        let mut explainer = with_reasons.then(|| DeviationExplainer::new(self.features.len()));
        let mut keys = vec![0; self.features.len()];
        let mut point = vec![0; self.features.len()];
        for row in 0..features.rows {
            for ((key, feature), column) in
                keys.iter_mut().zip(&self.features).zip(&features.columns)
            {
                *key = sample::encode_key(feature.ty, column, row);
            }
            (predictions[row], scores[row]) = match &self.fitted {
                Ok(FittedModel::Isolation(forest)) => {
                    forest.score_row(&mut keys, explainer.as_mut())
                }
                Ok(FittedModel::Clusters(clusters)) => {
                    clusters.assign_cluster(&keys, &mut point, explainer.as_mut())
                }
                Err(_) => (0, 0),
            };
            texts.push_with(|out| {
                explainer
                    .iter_mut()
                    .for_each(|explainer| explainer.write_explanation(&self.features, out))
            });
        }
        vec![
            ColumnData::I32(predictions).into(),
            ColumnData::I32(scores).into(),
            ColumnData::Text(texts).into(),
        ]
    }
}
