//! TPC-H under small memory budgets, so that its queries spill.

use strongroom_tests::duckdb::DuckDb;
use strongroom_tests::job::{CARD_MEMORY, memory_for_budget_kb};
use strongroom_tests::tpch::TpchDataset;

#[test]
fn all_queries_match_duckdb_at_every_memory_budget() {
    let Some(duckdb) = DuckDb::find() else { return };
    let directory = tempfile::tempdir().unwrap();
    let tpch = TpchDataset::generate(directory.path(), 0.01);
    let expected_tables = tpch.compute_expected_results(&duckdb, 1..=22);
    for memory in [CARD_MEMORY, memory_for_budget_kb(2500), memory_for_budget_kb(500)] {
        let outcome = tpch.build_job(1..=22).run_native_with_memory(memory).unwrap();
        for (expected, number) in expected_tables.iter().zip(1..) {
            assert_eq!(
                outcome.get_table(&format!("q{number}")).find_difference(expected),
                None,
                "query {number} in {memory}"
            );
        }
    }
}
