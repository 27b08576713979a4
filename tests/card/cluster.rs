//! Several cards under QEMU, through `run --cards`.

use crate::{list_files, run_job, try_run_job};
use strongroom_tests::duckdb::DuckDb;
use strongroom_tests::tpch::TpchDataset;
use strongroom_tests::{
    CommandRun, TestJob, TextTable, find_shared_dataset, get_repository_root, is_full_run,
    workloads,
};

/// Each output's path and bytes.
fn read_result_files(run_output: &CommandRun) -> Vec<(String, Vec<u8>)> {
    let outputs = list_files(&run_output.get_output_directory())
        .into_iter()
        .filter(|file| file.ends_with(".csv"));
    outputs
        .map(|file| {
            (file.clone(), std::fs::read(run_output.get_output_directory().join(file)).unwrap())
        })
        .collect()
}

/// Compares one card with 2, 3 and 8 in a full run, and otherwise with `sampled_card_count`.
fn assert_same_for_all_card_counts(
    name: &str,
    sampled_card_count: u8,
    mut job: TestJob,
) -> CommandRun {
    job.seed = Some(1);
    let single_card = run_job(&job, &[]);
    assert!(!read_result_files(&single_card).is_empty());
    let card_counts = if is_full_run() { vec![2, 3, 8] } else { vec![sampled_card_count] };
    for card_count in card_counts {
        assert!(
            read_result_files(&run_job(&job.clone().with_card_count(card_count), &[]))
                == read_result_files(&single_card),
            "{name} on {card_count} cards"
        );
    }
    single_card
}

#[test]
fn tpch_is_the_same_on_1_2_3_and_8_cards() {
    let Some(duckdb) = DuckDb::find() else { return };
    let directory = tempfile::tempdir().unwrap();
    let tpch = TpchDataset::generate(directory.path(), 0.01);
    let run_output = assert_same_for_all_card_counts("TPC-H", 3, tpch.build_job(1..=22));
    for (expected, number) in tpch.compute_expected_results(&duckdb, 1..=22).iter().zip(1..) {
        let actual: TextTable = run_output.read_table(&format!("retailer/q{number}.csv"));
        assert_eq!(actual.find_difference(expected), None, "query {number}");
    }
}

#[test]
fn the_examples_are_the_same_on_1_2_3_and_8_cards() {
    let get_path =
        |name: &str, file: &str| get_repository_root().join("examples").join(name).join(file);
    let load_with_sources = |name, file| {
        let mut job = workloads::load_example(name);
        job.sources_path = Some(get_path(name, file));
        job
    };
    let baskets = ["groceries", "remedies"]
        .into_iter()
        .fold(workloads::load_example("baskets"), |job, table| {
            job.with_file(table, &get_path("baskets", &format!("{table}.csv")))
        });
    let mut aml = load_with_sources("aml", "sample/sources.toml");
    aml.parameters.push("least_amount=1000".into());
    assert_same_for_all_card_counts(
        "join",
        8,
        workloads::build_partitionable_join_job(20_000, 20_000, 1),
    );
    assert_same_for_all_card_counts("aml", 3, aml);
    assert_same_for_all_card_counts("baskets", 2, baskets);
    // Noise differs between runs. This epsilon makes it zero.
    let mut overlap = load_with_sources("overlap", "sources.toml");
    overlap.contract = overlap.contract.replace("epsilon = 1", "epsilon = 1e10");
    assert_same_for_all_card_counts("overlap", 2, overlap);
}

#[test]
fn loan_risk_is_the_same_on_1_2_3_and_8_cards() {
    let Some(directory) = find_shared_dataset("berka") else { return };
    assert_same_for_all_card_counts("loan risk", 2, workloads::build_loan_risk_job(&directory));
}

#[test]
fn instructions_are_distributed_and_each_card_is_traced() {
    let job = workloads::build_partitionable_join_job(1_000_000, 1_000_000, 1);
    let single_card = run_job(&job, &["--count-instructions"]).get_statistic("card_instructions");
    let run_output = run_job(&job.with_card_count(4), &["--count-instructions", "--trace=trace"]);
    assert!(
        run_output.get_statistic("busiest_card_instructions") < single_card / 2
            && run_output.get_statistic("card_instructions") > single_card
    );
    assert!(
        ["card1:", "card2:", "card3:"].iter().all(|card| run_output.read_trace().contains(card))
    );
}

#[test]
fn out_of_range_card_count_is_rejected() {
    for card_count in ["0", "65"] {
        assert!(
            try_run_job(&workloads::build_join_job(1, 1, 1), &["--cards", card_count])
                .get_stderr()
                .contains("1..=64")
        );
    }
}
