//! Configuration of outlier detection and clustering.

use crate::model::{MAX_FEATURES, MAX_ROUNDS, PROBABILITY_TYPE, REASONS_CHARS};
use crate::types::{Field, Type};
use alloc::vec::Vec;
use serde::{Deserialize, Serialize};

pub const MAX_CLUSTERS: u16 = 256;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UnsupervisedConfig {
    pub task: UnsupervisedTask,
    /// Column indices in the training rows, in strictly ascending order.
    pub features: Vec<u16>,
    pub seed: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum UnsupervisedTask {
    /// An isolation forest of `rounds` trees.
    Outliers { rounds: u16 },
    /// k-means. If `scale` is set, each ordered feature is divided by its standard deviation.
    Clusters { k: u16, scale: bool },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum UnsupervisedConfigError {
    #[error(
        "it needs from 1 to {MAX_FEATURES} features; they are all columns but those in `ignore`"
    )]
    Features,
    #[error("`rounds` must be from 1 to {MAX_ROUNDS}")]
    Rounds,
    #[error("`k` must be from 1 to {MAX_CLUSTERS}")]
    Clusters,
}

impl UnsupervisedConfig {
    pub fn validate(&self, fields: &[Field]) -> Result<(), UnsupervisedConfigError> {
        let features = &self.features;
        let are_in_range = features.last().is_some_and(|&last| usize::from(last) < fields.len());
        match self.task {
            _ if !are_in_range
                || !features.is_sorted_by(|a, b| a < b)
                || features.len() > MAX_FEATURES =>
            {
                Err(UnsupervisedConfigError::Features)
            }
            UnsupervisedTask::Outliers { rounds: 1..=MAX_ROUNDS }
            | UnsupervisedTask::Clusters { k: 1..=MAX_CLUSTERS, .. } => Ok(()),
            UnsupervisedTask::Outliers { .. } => Err(UnsupervisedConfigError::Rounds),
            UnsupervisedTask::Clusters { .. } => Err(UnsupervisedConfigError::Clusters),
        }
    }

    /// The columns that `predict` adds.
    pub fn get_prediction_fields(&self) -> Vec<Field> {
        let prediction = match self.task {
            UnsupervisedTask::Outliers { .. } => Type::Boolean,
            UnsupervisedTask::Clusters { .. } => Type::Int,
        };
        [
            ("prediction", prediction),
            ("score", PROBABILITY_TYPE),
            ("reasons", Type::Text { chars: REASONS_CHARS }),
        ]
        .map(|(name, ty)| Field { name: name.into(), ty, nullable: false })
        .into()
    }
}
