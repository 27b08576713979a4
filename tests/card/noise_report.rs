//! The CLI's report of a noisy output and its privacy budget.

use crate::run_job;
use serde_json::{Value, json};
use strongroom_tests::TestJob;

const CONTRACT: &str = r#"
name = "n"
parties = ["bank", "shop"]
max_runs = 4
privacy = { epsilon = 2 }
tables.t = { from = ["bank"], columns = { id = "int not null" }, privacy_unit = "id" }
outputs.o = { to = ["shop"], release = { epsilon = 0.5 }, sql = "SELECT COUNT(*) AS n FROM t" }
"#;

#[test]
fn run_prints_privacy_budget_and_confidence_intervals() {
    let rows: String = (0..500).map(|id| format!("{id}\n")).collect();
    let job = TestJob::new(CONTRACT).with_csv("t", format!("id\n{rows}"));
    let run_output = run_job(&job, &["--json"]);
    let printed: Value = serde_json::from_slice(&run_output.output.stdout).unwrap();
    let budget = &printed["privacy_budget"];
    let amounts = ["epsilon_spent", "epsilon_remaining", "epsilon_budget"].map(|key| &budget[key]);
    assert_eq!(amounts, [0.5, 1.5, 2.0]);

    let column = &printed["noisy_outputs"][0]["columns"][0];
    let half_width = column["max_half_width"].as_f64().unwrap();
    let count = run_output.read_table("shop/o.csv").get_number("n");
    assert!((5.0..8.0).contains(&half_width), "{half_width}");
    assert_eq!(column["intervals"], json!([[count - half_width, count + half_width]]));
    let notes = printed["notes"].to_string();
    assert!(notes.contains("`o` has noise for epsilon 0.5. Its widest 95% intervals: `n` ±"));
    assert!(notes.contains("left epsilon 1.5 of 2"), "{notes}");
}
