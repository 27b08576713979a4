//! Frequent itemset and sequence mining, against native miners and at two sizes.

use super::learners::{LEARNER_TARGET, get_sampling_step};
use super::{BenchmarkCase, scaling};
use crate::baseline::{PYFIM, SEQ2PAT};
use crate::runner::{BaselineRun, BenchmarkJob, CaseRunner, format_count};
use strongroom_tests::datasets;
use strongroom_tests::transactions::TransactionDataset;

/// Each data set's directory, file, and lowest published minimum support, in thousandths.
const DATASETS: [(&str, &str, usize); 4] = [
    ("baskets", "mushroom.dat.gz", 200),
    ("baskets", "retail.dat.gz", 2),
    ("sequences", "SIGN.txt.gz", 400),
    ("sequences", "BMS1.txt.gz", 2),
];

const MIN_TRANSACTION_COUNT: usize = 500;

fn get_model_kind(is_ordered: bool) -> &'static str {
    if is_ordered { "sequences" } else { "apriori" }
}

fn build_mining_job(transactions: TransactionDataset) -> BenchmarkJob {
    BenchmarkJob::new(transactions.build_job(), "b/found", move |actual, baseline_result| {
        transactions.validate_patterns(actual, baseline_result)
    })
}

pub fn list_baseline_cases() -> impl Iterator<Item = BenchmarkCase> {
    DATASETS.into_iter().map(|(dataset_name, file, support)| {
        let is_ordered = dataset_name == "sequences";
        let name = file.split('.').next().unwrap_or(file);
        BenchmarkCase::new(
            format!("learners/{}/{name}", get_model_kind(is_ordered)),
            move |bench: &CaseRunner| {
                let Some(directory) = bench.find_dataset(dataset_name) else { return };
                let transactions = datasets::load_transactions(&directory.join(file));
                let step = get_sampling_step(bench, transactions.len(), MIN_TRANSACTION_COUNT);
                let transactions =
                    TransactionDataset { transactions, is_ordered, min_support_permille: support }
                        .subsample(step);
                let count = format_count(transactions.transactions.len());
                let min_support_count = transactions.get_min_support_count();
                let benchmark_job = build_mining_job(transactions);
                let file = benchmark_job.job.get_path("lists").display().to_string();
                let arguments =
                    vec![get_model_kind(is_ordered).into(), file, min_support_count.to_string()];
                let baseline = if is_ordered { &SEQ2PAT } else { &PYFIM };
                let description = format!(
                    "patterns in at least {} of {count} {dataset_name}",
                    format_count(min_support_count)
                );
                bench.compare_with_baselines(
                    &description,
                    &benchmark_job,
                    &[BaselineRun { baseline, arguments, target: LEARNER_TARGET }],
                );
            },
        )
    })
}

pub fn list_scaling_cases() -> impl Iterator<Item = BenchmarkCase> {
    [false, true].into_iter().map(|is_ordered| {
        BenchmarkCase::new(format!("wide/learners/{}", get_model_kind(is_ordered)), move |bench| {
            scaling::record_instruction_scaling(
                bench,
                "transactions of ten items",
                5000,
                |count| {
                    build_mining_job(TransactionDataset::generate(
                        count,
                        is_ordered,
                        bench.settings.seed,
                    ))
                },
            );
        })
    })
}
