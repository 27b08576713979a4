//! Jobs that train on one file and score another, and metrics for the scores.

use crate::{TestJob, TextTable};
use std::fmt::Write;

/// The metric by which a learner is evaluated.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum QualityMetric {
    Accuracy,
    /// The net `stake` of the rows predicted positive, for a cost-sensitive learner.
    Profit,
    /// The area under the ROC curve, where outliers have `label` true.
    Auc,
    /// The share of the standardised features' variance that lies between clusters.
    ExplainedVariance,
}

pub struct LearnerFixture {
    /// Also the argument that selects this learner in the baseline scripts.
    pub name: &'static str,
    settings: &'static str,
    pub metric: QualityMetric,
}

const fn define_learner(
    name: &'static str,
    settings: &'static str,
    quality: QualityMetric,
) -> LearnerFixture {
    LearnerFixture { name, settings, metric: quality }
}

pub const COSTING: LearnerFixture = define_learner(
    "costing",
    "kind = 'costing'\nrounds = 200\ncost = 'stake'",
    QualityMetric::Profit,
);
pub const BAGGING: LearnerFixture =
    define_learner("bagging", "kind = 'bagging'", QualityMetric::Accuracy);
pub const TREE: LearnerFixture = define_learner("tree", "kind = 'tree'", QualityMetric::Accuracy);
pub const BAYES: LearnerFixture =
    define_learner("naive_bayes", "kind = 'naive_bayes'", QualityMetric::Accuracy);
pub const BOOSTING: LearnerFixture =
    define_learner("boosting", "kind = 'boosting'", QualityMetric::Accuracy);
pub const KNN: LearnerFixture = define_learner("knn", "kind = 'knn'", QualityMetric::Accuracy);
pub const SVM: LearnerFixture = define_learner("svm", "kind = 'svm'", QualityMetric::Accuracy);
pub const RBF: LearnerFixture =
    define_learner("rbf", "kind = 'svm'\nkernel = 'rbf'", QualityMetric::Accuracy);
pub const OUTLIERS: LearnerFixture =
    define_learner("outliers", "kind = 'outliers'", QualityMetric::Auc);
pub const KMEANS: LearnerFixture = define_learner(
    "kmeans",
    "kind = 'kmeans'\nk = 8\nscale = true",
    QualityMetric::ExplainedVariance,
);

/// Training and test CSV text with the same columns: `id` from 0, features, a boolean `label`, and
/// optionally `stake`.
pub struct TrainTestSplit {
    /// Each column's name and contract type.
    pub columns: Vec<(String, &'static str)>,
    pub train: String,
    pub test: String,
}

impl TrainTestSplit {
    /// Prepends a header, and an `id` column, to the CSV lines of `train` and `test`.
    pub fn new(
        mut columns: Vec<(String, &'static str)>,
        train: impl Iterator<Item = String>,
        test: impl Iterator<Item = String>,
    ) -> TrainTestSplit {
        columns.insert(0, ("id".into(), "int not null"));
        let header = Vec::from_iter(columns.iter().map(|column| &column.0[..])).join(",") + "\n";
        let append_line = |mut text: String, (id, line)| {
            writeln!(text, "{id},{line}").unwrap();
            text
        };
        let train = train.enumerate().fold(header.clone(), append_line);
        TrainTestSplit { columns, train, test: test.enumerate().fold(header, append_line) }
    }

    fn from_synthetic_rows(
        train: impl Iterator<Item = String>,
        test: impl Iterator<Item = String>,
    ) -> TrainTestSplit {
        let get_type = |name| if name == "label" { "boolean not null" } else { "int not null" };
        let columns = ["x", "y", "z", "label", "stake"].map(|name| (name.into(), get_type(name)));
        TrainTestSplit::new(columns.into(), train, test)
    }

    /// The label is a function of two of three features. 10% of the training labels are flipped.
    pub fn generate_rule_data(train: usize, test: usize, seed: u64) -> TrainTestSplit {
        let generate_lines = |mut rng: fastrand::Rng, rows, noise_tenths| {
            (0..rows).map(move |_| {
                let [x, y, z] = [(); 3].map(|()| rng.u32(..1000));
                let label = (x > 600 && y < 700) != (rng.u8(..10) < noise_tenths);
                format!("{x},{y},{z},{label},{}", rng.u32(1..100))
            })
        };
        let mut rng = fastrand::Rng::with_seed(seed);
        TrainTestSplit::from_synthetic_rows(
            generate_lines(rng.fork(), train, 1),
            generate_lines(rng.fork(), test, 0),
        )
    }

    /// Four clusters, plus 2% uniformly distributed outliers with `label` true.
    pub fn generate_cluster_data(rows: usize, seed: u64) -> TrainTestSplit {
        let mut rng = fastrand::Rng::with_seed(seed);
        let lines = Vec::from_iter((0..rows).map(|row| {
            let centre = [[0, 0, 0], [1, 1, 0], [1, 0, 1], [0, 1, 1]][row % 4];
            let is_outlier = row % 50 == 0;
            let [x, y, z] = centre.map(|coordinate| match is_outlier {
                true => rng.i32(-1000..2000),
                false => coordinate * 1000 + rng.i32(-99..100) + rng.i32(-99..100),
            });
            format!("{x},{y},{z},{is_outlier},1")
        }));
        TrainTestSplit::from_synthetic_rows(lines.iter().cloned(), lines.iter().cloned())
    }

    /// Party `a` supplies the training set. Party `b` supplies the test set and receives the output
    /// `scored`.
    pub fn build_job(&self, learner: &LearnerFixture, seed: u64) -> TestJob {
        let declared = self.columns.iter().map(|(name, ty)| format!("{name} = '{ty}'"));
        let declared = Vec::from_iter(declared).join(", ");
        let (label, ignored) = match learner.metric {
            QualityMetric::Profit => ("label = 'label'", &["id"][..]),
            QualityMetric::Accuracy => ("label = 'label'", &["id", "stake"][..]),
            QualityMetric::Auc | QualityMetric::ExplainedVariance => {
                ("", &["id", "stake", "label"][..])
            }
        };
        let features =
            self.columns.iter().map(|column| &column.0[..]).filter(|name| !ignored.contains(name));
        let contract = format!(
            "name = 'lesson'\nparties = ['a', 'b']\n\
             tables.history = {{ from = ['a'], columns = {{ {declared} }} }}\n\
             tables.fresh = {{ from = ['b'], columns = {{ {declared} }} }}\n\
             [models.m]\ntrain = 'SELECT {} FROM history'\n{}\n{label}\n",
            Vec::from_iter(features).join(", "),
            learner.settings
        );
        let mut job =
            TestJob::new(contract).with_csv("history", &self.train).with_csv("fresh", &self.test);
        job.seed = Some(seed);
        job.with_output("scored", "b", "SELECT id, prediction, score FROM predict(m, fresh)")
    }
}

/// Returns the sum of squared distances of `values` from their cluster's mean.
pub fn compute_inertia<T: Ord>(values: &[f64], clusters: impl IntoIterator<Item = T>) -> f64 {
    let mut sums = std::collections::BTreeMap::<T, [f64; 3]>::new();
    for (value, cluster) in values.iter().zip(clusters) {
        let [count, sum, squares] = sums.entry(cluster).or_default();
        *count += 1.0;
        *sum += value;
        *squares += value * value;
    }
    sums.into_values().map(|[count, sum, squares]| squares - sum * sum / count).sum()
}

/// Returns the Pearson correlation of two results' `score` columns.
fn compute_correlation(actual: &TextTable, baseline_result: &TextTable) -> f64 {
    let [a, b] = [actual, baseline_result].map(|result| result.get_numbers("score"));
    let sums = Vec::from_iter(a.iter().zip(&b).map(|(a, b)| a + b));
    let [a, b, sum_inertia] =
        [a, b, sums].map(|values| compute_inertia(&values, std::iter::repeat(())));
    (sum_inertia - a - b) / 2.0 / (a * b).sqrt()
}

impl QualityMetric {
    /// Evaluates `result`, whose rows must be in the order of `test`. Only `Profit` can exceed 1.
    pub fn evaluate(self, result: &TextTable, test: &TextTable) -> f64 {
        assert!(result.get_column("id") == test.get_column("id"), "not every row was scored once");
        let predictions = result.get_column("prediction");
        let labels = test.get_column("label");
        let rows = predictions.iter().zip(&labels);
        match self {
            QualityMetric::Accuracy => {
                rows.filter(|(a, b)| a == b).count() as f64 / labels.len() as f64
            }
            QualityMetric::Profit => {
                let predicted_positive =
                    rows.zip(test.get_numbers("stake")).filter(|(row, _)| *row.0 == "true");
                predicted_positive
                    .map(|(row, stake)| if *row.1 == "true" { stake } else { -stake })
                    .sum()
            }
            QualityMetric::Auc => {
                let scores = result.get_column("score").into_iter().zip(labels);
                let rows = scores.map(|row| vec![Some(row.0.into()), Some(row.1.into())]).collect();
                TextTable { header: vec!["score".into(), "label".into()], rows }
                    .compute_auc("label", "true")
            }
            QualityMetric::ExplainedVariance => {
                let features = test.header[1..].iter().take_while(|name| *name != "label");
                let within_ratios = Vec::from_iter(features.map(|name| {
                    let values = test.get_numbers(name);
                    compute_inertia(&values, &predictions)
                        / compute_inertia(&values, std::iter::repeat(()))
                }));
                1.0 - within_ratios.iter().sum::<f64>() / within_ratios.len() as f64
            }
        }
    }

    /// Panics unless `actual` is better than chance and comparable to `baseline_result`. Returns a
    /// note with the scores.
    pub fn validate_scores(
        self,
        actual: &TextTable,
        baseline_result: Option<&TextTable>,
        test: &TextTable,
    ) -> String {
        let actual_score = self.evaluate(actual, test);
        let sanity_metric =
            if self == QualityMetric::ExplainedVariance { self } else { QualityMetric::Auc };
        let sanity_score = sanity_metric.evaluate(actual, test);
        let name = self.get_name();
        assert!(
            sanity_score > 0.55,
            "the model is too close to chance: {} {sanity_score:.3}",
            sanity_metric.get_name()
        );
        let precision = if self == QualityMetric::Profit { 0 } else { 4 };
        let Some(baseline_result) = baseline_result else {
            return format!("{name} {actual_score:.precision$}");
        };
        let baseline_score = self.evaluate(baseline_result, test);
        let mut note =
            format!("{name} {actual_score:.precision$}, baseline {baseline_score:.precision$}");
        if self == QualityMetric::Profit {
            // A few large stakes decide the profit, so it varies too much with the seed.
            let correlation = compute_correlation(actual, baseline_result);
            write!(note, "; scores correlate {correlation:.2}").unwrap();
            assert!(
                correlation > 0.5,
                "the scores correlate too little with the baseline's: {note}"
            );
        } else {
            // Three times the largest standard error of a proportion, 0.5 / sqrt(n).
            let tolerance = 1.5 / (test.rows.len() as f64).sqrt();
            assert!(
                actual_score >= baseline_score - tolerance,
                "the model is worse than the baseline: {note}"
            );
        }
        note
    }

    fn get_name(self) -> &'static str {
        match self {
            QualityMetric::Accuracy => "accuracy",
            QualityMetric::Profit => "profit",
            QualityMetric::Auc => "AUC",
            QualityMetric::ExplainedVariance => "variance explained",
        }
    }
}
