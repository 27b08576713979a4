//! What cannot be made differentially private is refused when the contract is compiled.

use super::{Dataset, create_job};
use crate::assert_fails;
use strongroom_party::{Contract, compile};

fn compile_text(contract: &str) -> Result<(), String> {
    compile(&Contract::parse(contract)?).map(drop).map_err(|error| error.to_string())
}

#[test]
fn non_private_query_is_rejected_with_its_cause() {
    let mut unexpected = Vec::new();
    for (sql, cause) in [
        ("SELECT * FROM people", "releases only aggregates"),
        ("SELECT id, count(*) AS n FROM purchases GROUP BY id", "releases only aggregates"),
        ("SELECT max(age) AS n FROM people", "call of `max`"),
        ("SELECT corr(age, balance) AS n FROM people", "call of `corr`"),
        ("SELECT count(DISTINCT region) AS n FROM people", "DISTINCT"),
        ("SELECT count(*) AS n FROM people JOIN purchases ON age = day", "privacy unit"),
        ("SELECT count(*) AS n FROM (SELECT * FROM people ORDER BY age LIMIT 5) t", "LIMIT"),
        (
            "SELECT sum(r) AS n FROM (SELECT rank() OVER (ORDER BY age) AS r FROM people) t",
            "PARTITION BY",
        ),
    ] {
        let result = compile_text(&create_job("epsilon = 1", sql).contract);
        if !result.as_ref().is_err_and(|error| error.contains(cause)) {
            unexpected.push(format!("{sql}: expected {cause:?}, and got {result:?}"));
        }
    }
    assert!(unexpected.is_empty(), "{unexpected:#?}");
}

#[test]
fn incomplete_contract_error_names_the_missing_key() {
    let contract =
        create_job("epsilon = 1", "SELECT region, count(*) AS n FROM people GROUP BY region")
            .contract
            .clone();
    compile_text(&contract).unwrap();
    assert_fails(
        compile_text(&contract.replacen("privacy_unit = \"id\"", "", 1)),
        "add privacy_unit",
    );
    assert_fails(compile_text(&format!("max_runs = 2\n{contract}")), "add a [privacy] section");
    assert_fails(
        compile_text(&format!("{contract}[privacy]\nepsilon = 0.5")),
        "more than the budget",
    );
    assert_fails(compile_text(&format!("{contract}[privacy]\nepsilon = 1\ndelta = 0")), "delta");
    assert_fails(
        compile_text(&contract.replace("epsilon = 1", "epsilon = 0")),
        "`epsilon` must be from",
    );
    assert_fails(compile_text(&contract.replace("[0, 100]", "[100, 0]")), "a greater maximum");
}

#[test]
fn model_trained_on_protected_rows_is_rejected() {
    let mut job = create_job(
        "epsilon = 1",
        "SELECT prediction, count(*) AS n FROM predict(segment, people) GROUP BY prediction",
    );
    job.contract +=
        "[models.segment]\nkind = 'kmeans'\nk = 2\ntrain = 'SELECT income FROM people'\n";
    assert_fails(compile_text(&job.contract), "cannot protect model `segment`");
}

#[test]
fn epsilon_is_rejected_without_a_card() {
    let job = create_job("epsilon = 1", "SELECT count(*) AS n FROM people JOIN visits USING (id)");
    assert_fails(Dataset::generate(5, 6).attach_to(job).run_without_card().map(drop), "`epsilon`");
}
