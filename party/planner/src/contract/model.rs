//! A contract's `[models.NAME]` section.

use serde::Deserialize;
use serde::de::DeserializeOwned;

#[derive(Debug, Deserialize)]
pub(crate) struct ModelDeclaration {
    #[serde(default)]
    pub kind: String,
    #[serde(default)]
    pub train: String,
    #[serde(default)]
    pub keep: bool,
    /// The path of the contract that stored the model. Excludes all training settings.
    pub kept_by: Option<String>,
    /// The path of the certificate chain of the firmware to reseal the model for.
    pub reseal_for: Option<String>,
    #[serde(default)]
    pub ignore: Vec<String>,
    pub seed: Option<u64>,
    /// The remaining keys, whose schema depends on `kind`.
    #[serde(flatten)]
    settings: toml::Table,
}

impl ModelDeclaration {
    pub(super) fn validate(&self) -> Result<(), &'static str> {
        let ModelDeclaration { kind, train, keep, kept_by, ignore, seed, settings, .. } = self;
        let has_training_settings =
            !(kind.is_empty() && train.is_empty() && ignore.is_empty() && settings.is_empty());
        match kept_by {
            Some(_) if has_training_settings || *keep || seed.is_some() => {
                Err("with `kept_by` it is not trained here, and takes no setting but `reseal_for`")
            }
            None if kind.is_empty() || train.is_empty() => {
                Err("it needs a `kind` and a `train`, or else `kept_by`")
            }
            None if self.reseal_for.is_some() => Err("`reseal_for` goes with `kept_by`"),
            _ => Ok(()),
        }
    }

    /// Whether a run seals this model for later runs.
    pub fn is_sealed(&self) -> bool {
        self.keep || self.reseal_for.is_some()
    }

    /// Deserializes the settings specific to `kind`. `T` must deny unknown fields.
    pub fn parse_settings<T: DeserializeOwned>(&self) -> Result<T, String> {
        let settings = toml::Value::Table(self.settings.clone()).try_into();
        settings.map_err(|error| {
            super::error_location::add_help(&error.to_string().trim_end().replace('\n', " "))
        })
    }
}
