//! The plans of the examples' and the tests' contracts.

#[path = "../../tests/native/sql/answers/tables.rs"]
mod tables;

use std::fs;
use strongroom_party::{Contract, compile};
use strongroom_protocol::plan::Plan;
use strongroom_tests::{get_repository_root, legacy};

pub fn compile_seed_plans() -> Vec<Plan> {
    let read = |path: &str| fs::read_to_string(get_repository_root().join(path)).expect(path);
    let plan = |text: &str| compile(&Contract::parse(text).ok()?).ok();
    let contract_texts = [
        read("examples/join/contract.toml"),
        read("examples/campaign/contract.toml"),
        read("examples/overlap/contract.toml"),
        read("examples/loan-risk/contract.toml").replace("rounds = 200", "rounds = 2"),
        read("fuzz/seeds/terms.toml"),
        legacy::build_job("SELECT * FROM plain").contract.clone(),
    ];
    let mut plans: Vec<Plan> = contract_texts.iter().map(|text| plan(text).expect(text)).collect();
    let tables = tables::create_job();
    for file in ["aggregates", "logic", "numbers", "queries", "text", "times", "windows"] {
        let text = read(&format!("tests/native/sql/answers/{file}.txt"));
        let queries = text.lines().filter(|line| !line.is_empty() && !line.starts_with([' ', '#']));
        let contract =
            |sql: &str| tables.clone().with_output("o", "a", sql.trim_start_matches("~ "));
        // Queries that are expected not to compile are skipped.
        plans.extend(queries.filter_map(|sql| plan(&contract(sql).contract)));
    }
    plans
}
