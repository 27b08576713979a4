//! Randomized response: the responses, the secret file and the estimates.

mod estimates;
mod responses;
mod secret;

use std::path::PathBuf;
use strongroom_party::create_disguise_secret;
use strongroom_tests::{TestJob, TextTable};
use tempfile::TempDir;

const CONTRACT: &str = r#"name = "health"
parties = ["clinic", "office"]

[tables.survey]
from = ["clinic"]
columns = { id = "int not null", smokes = "boolean not null", town = "int" }
disguise = { smokes = { subject = "id", truth = 0.75 } }
"#;

/// A data owner whose secret file is in a temporary directory.
struct DataOwner(TempDir);

impl DataOwner {
    fn new() -> DataOwner {
        let owner = DataOwner::without_secret();
        create_disguise_secret(Some(&owner.get_secret_path())).unwrap();
        owner
    }

    fn without_secret() -> DataOwner {
        DataOwner(TempDir::new().unwrap())
    }

    fn with_seed(seed: u8) -> DataOwner {
        let owner = DataOwner::without_secret();
        let secret = hex::encode([seed; 32]);
        std::fs::write(
            owner.get_secret_path(),
            format!("version = 1\nsecret = '{secret}'\n[questions]"),
        )
        .unwrap();
        owner
    }

    fn get_secret_path(&self) -> PathBuf {
        self.0.path().join("secret.toml")
    }

    fn format_secret_setting(&self) -> String {
        format!("disguise_secret = {:?}\n", self.get_secret_path())
    }

    /// Returns a job whose output `o` is `sql`. `sources` is appended to the sources file.
    fn make_job(&self, contract: &str, sources: &str, sql: &str) -> TestJob {
        TestJob::new(contract)
            .with_sources(&(self.format_secret_setting() + sources))
            .with_output("o", "office", sql)
    }

    /// Returns the randomized responses, ordered by id.
    fn run_responses(&self, contract: &str, csv: &str) -> Result<Vec<bool>, String> {
        let sql = "SELECT id, smokes FROM survey ORDER BY id";
        Ok(parse_booleans(
            &run_job(self.make_job(contract, "", sql).with_csv("survey", csv))?,
            "smokes",
        ))
    }
}

fn run_job(job: TestJob) -> Result<TextTable, String> {
    Ok(job.run_native()?.get_table("o").clone())
}

fn parse_booleans(table: &TextTable, column: &str) -> Vec<bool> {
    table.get_column(column).iter().map(|answer| answer.parse().unwrap()).collect()
}

fn make_survey_csv(ids: impl Iterator<Item = usize>, smokes: impl Fn(usize) -> bool) -> String {
    let rows = ids.map(|id| format!("{id},{},{}\n", smokes(id), id % 4));
    format!("id,smokes,town\n{}", rows.collect::<String>())
}

fn is_every_third(id: usize) -> bool {
    id.is_multiple_of(3)
}

/// Asserts that the fraction of true `outcomes` is within four standard errors of `probability`,
/// and returns it.
#[track_caller]
fn assert_rate(outcomes: impl IntoIterator<Item = bool>, probability: f64) -> f64 {
    let outcomes = Vec::from_iter(outcomes);
    let count = outcomes.len() as f64;
    let rate = outcomes.iter().filter(|&&outcome| outcome).count() as f64 / count;
    let standard_error = (probability * (1.0 - probability) / count).sqrt();
    assert!(
        (rate - probability).abs() <= 4.0 * standard_error,
        "{rate} of {count}, for {probability}"
    );
    rate
}
