//! Parses and validates the settings of unsupervised models.

use super::error::Result;
use super::model::TrainingInput;
use serde::Deserialize;
use strongroom_protocol::unsupervised::{UnsupervisedConfig, UnsupervisedTask};

pub const KINDS: &[&str] = &["outliers", "kmeans"];

const DEFAULT_ROUNDS: u16 = 200;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RawOutlierSettings {
    rounds: Option<u16>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RawClusterSettings {
    k: u16,
    #[serde(default)]
    scale: bool,
}

pub fn parse_config(training: &TrainingInput) -> Result<UnsupervisedConfig> {
    let task = if training.declaration.kind == "outliers" {
        let RawOutlierSettings { rounds } = training.declaration.parse_settings()?;
        UnsupervisedTask::Outliers { rounds: rounds.unwrap_or(DEFAULT_ROUNDS) }
    } else {
        let RawClusterSettings { k, scale } = training.declaration.parse_settings()?;
        UnsupervisedTask::Clusters { k, scale }
    };
    let config = UnsupervisedConfig {
        task,
        features: training.list_features([])?,
        seed: training.declaration.seed,
    };
    config.validate(training.fields).map_err(|error| error.to_string())?;
    Ok(config)
}
