//! Each learner on public data against its baseline, and on synthetic data at two sizes.

use super::{BenchmarkCase, scaling};
use crate::baseline::{Baseline, SCIKIT_LEARN, WEKA};
use crate::measurement::PerformanceTarget;
use crate::runner::{BaselineRun, BenchmarkJob, CaseRunner, format_count};
use std::path::Path;
use strongroom_tests::TextTable;
use strongroom_tests::datasets::{self, INTEGER_TYPE, TestDataset};
use strongroom_tests::learning::*;

/// The target of every learner except costing.
pub const LEARNER_TARGET: PerformanceTarget = PerformanceTarget::WithinPlus(5.0, 0.5);

/// With fewer rows, a correct model could fail validation by chance.
const MIN_ROW_COUNT: usize = 1000;

const LABEL: (&str, &str) = ("label", "boolean not null");

/// A public data set's directory name, and the function that loads its training and test sets.
type DatasetLoader = (&'static str, fn(&Path) -> [TestDataset; 2]);

const ADULT: DatasetLoader = ("adult", |directory| {
    datasets::load_adult(directory).map(|dataset| {
        let dataset =
            dataset.derive_column(LABEL, "income", |income| (income == ">50K").to_string());
        dataset.select_columns(|name, _| name != "income")
    })
});

const ADULT_NUMBERS: DatasetLoader = ("adult", |directory| {
    ADULT.1(directory)
        .map(|dataset| dataset.select_columns(|name, ty| name == LABEL.0 || ty == INTEGER_TYPE))
});

const SHUTTLE: DatasetLoader = ("outliers", |directory| {
    let dataset =
        datasets::load_outliers(directory, "shuttle")
            .derive_column(LABEL, "label", |label| (label == "1").to_string());
    let dataset = dataset.select_columns(|_, ty| ty != INTEGER_TYPE);
    [dataset.clone(), dataset]
});

const DONORS: DatasetLoader = ("kdd98", |directory| {
    // A mailing costs $0.68. Each of the sample's 14,529 non-donors represents 90,569 / 14,529.
    let compute_stake =
        |gift: &str| gift.parse().map_or(0.68 * 90569.0 / 14529.0, |gift: f64| gift - 0.68);
    let dataset = datasets::load_donors(directory)
        .derive_column(LABEL, "gift", |gift| (!gift.is_empty()).to_string())
        .derive_column(("stake", "decimal(9,4)"), "gift", |gift| {
            format!("{:.4}", compute_stake(gift))
        })
        .select_columns(|name, _| name != "gift");
    [dataset.clone(), dataset]
});

const COMPARISONS: [(&LearnerFixture, DatasetLoader, &Baseline); 9] = [
    (&TREE, ADULT, &WEKA),
    (&BAYES, ADULT, &WEKA),
    (&BAGGING, ADULT, &SCIKIT_LEARN),
    (&BOOSTING, ADULT, &SCIKIT_LEARN),
    (&KNN, ADULT, &SCIKIT_LEARN),
    (&SVM, ADULT, &SCIKIT_LEARN),
    (&RBF, ADULT, &SCIKIT_LEARN),
    (&OUTLIERS, SHUTTLE, &SCIKIT_LEARN),
    (&KMEANS, ADULT_NUMBERS, &SCIKIT_LEARN),
];

/// Returns the step that subsamples a public data set to `--scale`, leaving at least
/// `min_row_count` rows. The step is 1 at scales of 1 and above.
pub fn get_sampling_step(bench: &CaseRunner, rows: usize, min_row_count: usize) -> usize {
    (rows / bench.scale_count(rows).max(min_row_count)).max(1)
}

pub fn build_learning_job(
    split: &TrainTestSplit,
    learner: &LearnerFixture,
    seed: u64,
) -> BenchmarkJob {
    let test = TextTable::from_csv(&split.test);
    let quality = learner.metric;
    BenchmarkJob::new(split.build_job(learner, seed), "b/scored", move |actual, baseline_result| {
        quality.validate_scores(actual, baseline_result, &test)
    })
}

fn compare_learner(
    bench: &CaseRunner,
    learner: &LearnerFixture,
    (dataset_name, load): DatasetLoader,
    baselines: &[&'static Baseline],
    target: PerformanceTarget,
) {
    let Some(directory) = bench.find_dataset(dataset_name) else { return };
    let datasets = load(&directory);
    let seed = bench.settings.seed;
    let [train, test] = datasets.each_ref().map(|dataset| {
        dataset
            .rows
            .iter()
            .step_by(get_sampling_step(bench, dataset.rows.len(), MIN_ROW_COUNT))
            .map(|row| row.join(","))
    });
    let description = format!(
        "{dataset_name}: learn {} rows, score {}",
        format_count(train.len()),
        format_count(test.len())
    );
    let benchmark_job = build_learning_job(
        &TrainTestSplit::new(datasets[0].columns.clone(), train, test),
        learner,
        seed,
    );
    let [train, test] =
        ["history", "fresh"].map(|table| benchmark_job.job.get_path(table).display().to_string());
    let arguments = vec![learner.name.into(), train, test, seed.to_string()];
    let baseline_run = |&baseline| BaselineRun { baseline, arguments: arguments.clone(), target };
    bench.compare_with_baselines(
        &description,
        &benchmark_job,
        &Vec::from_iter(baselines.iter().map(baseline_run)),
    );
}

pub fn run_costing(bench: &CaseRunner) {
    compare_learner(
        bench,
        &COSTING,
        DONORS,
        &[&SCIKIT_LEARN, &WEKA],
        PerformanceTarget::Faster(2.0),
    );
}

pub fn list_baseline_cases() -> impl Iterator<Item = BenchmarkCase> {
    COMPARISONS.into_iter().map(|(learner, loader, baseline)| {
        BenchmarkCase::new(format!("learners/{}", learner.name), move |bench| {
            compare_learner(bench, learner, loader, &[baseline], LEARNER_TARGET);
        })
    })
}

/// The larger size still fits in the card's training memory, so no learner subsamples it.
pub fn list_scaling_cases() -> impl Iterator<Item = BenchmarkCase> {
    [&COSTING].into_iter().chain(COMPARISONS.map(|comparison| comparison.0)).map(|learner| {
        BenchmarkCase::new(format!("wide/learners/{}", learner.name), move |bench| {
            let seed = bench.settings.seed;
            scaling::record_instruction_scaling(
                bench,
                "rows trained on and scored",
                5000,
                |rows| {
                    let split = match learner.metric {
                        QualityMetric::Accuracy | QualityMetric::Profit => {
                            TrainTestSplit::generate_rule_data(rows, rows, seed)
                        }
                        QualityMetric::Auc | QualityMetric::ExplainedVariance => {
                            TrainTestSplit::generate_cluster_data(rows, seed)
                        }
                    };
                    build_learning_job(&split, learner, seed)
                },
            );
        })
    })
}
