//! Parses and validates the settings of classifiers.

use super::error::Result;
use super::model::TrainingInput;
use serde::Deserialize;
use strongroom_protocol::model::{ClassifierAlgorithm, ClassifierConfig, SvmKernelKind};

pub const KINDS: &[&str] = &["tree", "bagging", "costing", "boosting", "naive_bayes", "knn", "svm"];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RawClassifierSettings {
    label: String,
    cost: Option<String>,
    base: Option<String>,
    rounds: Option<u16>,
    min_leaf: Option<u32>,
    k: Option<u16>,
    kernel: Option<SvmKernelKind>,
}

fn parse_algorithm(name: &str) -> Option<ClassifierAlgorithm> {
    use ClassifierAlgorithm::*;
    let kinds = [Tree, Bagging, Costing, Boosting, NaiveBayes, Knn, Svm];
    KINDS.iter().position(|&candidate| candidate == name).map(|index| kinds[index])
}

pub fn parse_config(training: &TrainingInput) -> Result<ClassifierConfig> {
    let RawClassifierSettings { label, cost, base, rounds, min_leaf, k, kernel } =
        training.declaration.parse_settings()?;
    let label = training.find_column_index("label", &label)?;
    let cost = cost.map(|cost| training.find_column_index("cost", &cost)).transpose()?;
    let name = &training.declaration.kind[..];
    let base_name = base.as_deref().unwrap_or("tree");
    let Some((kind, base_kind)) = parse_algorithm(name).zip(parse_algorithm(base_name)) else {
        return Err(format!(
            "`base` is `{base_name}`; it must be tree, boosting, naive_bayes, knn or svm"
        )
        .into());
    };
    let defaults = ClassifierConfig::new(
        kind,
        base_kind,
        label,
        training.list_features([label].into_iter().chain(cost))?,
    );
    let config = ClassifierConfig {
        cost,
        rounds: rounds.unwrap_or(defaults.rounds),
        min_leaf: min_leaf.unwrap_or(defaults.min_leaf),
        k: k.unwrap_or(defaults.k),
        kernel: kernel.unwrap_or(defaults.kernel),
        seed: training.declaration.seed,
        ..defaults
    };
    config.validate(training.fields).map_err(|error| error.to_string())?;

    let estimator = config.get_estimator_algorithm();
    let unused = [
        ("base", base.is_some() && !kind.is_voting_ensemble()),
        ("rounds", rounds.is_some() && !kind.has_rounds()),
        (
            "min_leaf",
            min_leaf.is_some()
                && !matches!(estimator, ClassifierAlgorithm::Tree | ClassifierAlgorithm::Boosting),
        ),
        ("k", k.is_some() && estimator != ClassifierAlgorithm::Knn),
        ("kernel", kernel.is_some() && estimator != ClassifierAlgorithm::Svm),
    ];
    let Some((setting, _)) = unused.into_iter().find(|&(_, is_unused)| is_unused) else {
        return Ok(config);
    };
    Err(match kind {
        ClassifierAlgorithm::Tree => format!("a single tree has no `{setting}`"),
        ClassifierAlgorithm::Bagging | ClassifierAlgorithm::Costing => {
            format!("{name} whose `base` is {base_name} has no `{setting}`")
        }
        _ => format!("{name} has no `{setting}`"),
    }
    .into())
}
