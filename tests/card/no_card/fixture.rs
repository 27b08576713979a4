//! Three parties and a relay with no card, on a machine that has no QEMU.

use crate::{cli_fixture, create_command, list_files};
use serde_json::Value;
use std::fs;
use std::path::PathBuf;
use std::process::Command;
use strongroom_party::{Contract, Signer, keys};
use strongroom_tests::workspace::BackgroundProcess;
use tempfile::{NamedTempFile, TempDir};

pub const PARTIES: [&str; 3] = ["shop", "bank", "regulator"];

pub const CONTRACT: &str = r#"
parties = ["shop", "bank", "regulator"]
card = "none"
params.least = { type = "int", min = 0, max = 9 }
tables.sales = { from = ["shop", "bank"], columns = { town = "varchar(20) not null", amount = "bigint" } }
outputs.towns = { to = ["bank", "regulator"], release = "rows", sql = """
    SELECT town, SUM(amount) AS total FROM sales WHERE amount >= $least GROUP BY town ORDER BY town""" }
"#;

pub const SALES: [&str; 2] = [
    "town,amount\nPlantedUponAvon,81985529216486895\nYork,40\nYork,0\n",
    "town,amount\nYork,2\nHull,7\n",
];

pub const EXPECTED_TOWNS: &str = "town,total\nHull,7\nPlantedUponAvon,81985529216486895\nYork,42\n";

/// A short idle timeout that still tolerates a loaded machine.
pub const IDLE_TIMEOUT_SECONDS: u64 = 8;

pub struct RelayFixture {
    directory: TempDir,
}

impl RelayFixture {
    /// Creates keys, data and `job.toml`, signed by every party.
    pub fn new(max_runs: u32) -> RelayFixture {
        let fixture = RelayFixture { directory: TempDir::new().unwrap() };
        for party in PARTIES {
            assert!(
                fixture
                    .build_command(&format!("keygen {party}"))
                    .output()
                    .unwrap()
                    .status
                    .success()
            );
        }
        fixture.write("shop.csv", SALES[0]);
        fixture.write("bank.csv", SALES[1]);
        fixture.sign_contract(
            "job",
            &format!("expires = 2999-01-01\nmax_runs = {max_runs}\n{CONTRACT}"),
        );
        fixture
    }

    pub fn write_contract(&self, name: &str, text: &str) {
        let keys = PARTIES.map(|party| format!("keys.{party} = '{party}.pub'\n")).concat();
        self.write(&format!("{name}.toml"), &format!("name = '{name}'\n{keys}{text}"));
    }

    pub fn sign_contract(&self, name: &str, text: &str) {
        self.write_contract(name, text);
        for party in PARTIES {
            self.expect_success(&format!("contract sign {name}.toml --key {party}.key"));
        }
    }

    pub fn load_signer(&self, party: &str) -> Signer {
        let path = self.get_path("job.toml");
        let key = self.get_path(&format!("{party}.key"));
        let contract = Contract::load(&path).unwrap();
        let key = keys::read_private(&key).unwrap();
        Signer::load(&path, &contract.terms().unwrap(), &contract.parties, key).unwrap()
    }

    pub fn get_path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.get_path(name)).unwrap()
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::write(self.get_path(name), text).unwrap();
    }

    pub fn list_files(&self, directory: &str) -> Vec<String> {
        list_files(&self.get_path(directory))
    }

    pub fn build_command(&self, arguments: &str) -> Command {
        let mut command = create_command();
        command.args(arguments.split_whitespace()).current_dir(&self.directory);
        command.env_clear().env("PATH", self.get_path("nothing"));
        command
    }

    #[track_caller]
    pub fn expect_success(&self, arguments: &str) -> Value {
        cli_fixture::expect_json_success(self.build_command(arguments))
    }

    #[track_caller]
    pub fn expect_failure(&self, arguments: &str, kind: &str, expected_message: &str) -> Value {
        cli_fixture::expect_json_failure(self.build_command(arguments), kind, expected_message)
    }

    pub fn spawn(&self, arguments: &str) -> BackgroundProcess {
        let log = NamedTempFile::new_in(&self.directory).unwrap().keep().unwrap().1;
        BackgroundProcess::new(self.build_command(arguments), log)
    }

    /// Starts the relay. Returns its process and address.
    pub fn start_relay(&self) -> (BackgroundProcess, String) {
        let host = self.spawn(&format!(
            "host serve --contracts . --listen 127.0.0.1:0 --stall-limit {IDLE_TIMEOUT_SECONDS}"
        ));
        let address = host.wait_for_line("listening on ");
        (host, address)
    }

    pub fn spawn_party(
        &self,
        party: &str,
        address: &str,
        extra_arguments: &str,
    ) -> BackgroundProcess {
        self.spawn(&format_join_command(party, address, extra_arguments))
    }

    #[track_caller]
    pub fn assert_run_succeeds(&self, address: &str, output_directory: &str) {
        for party in PARTIES
            .map(|party| self.spawn_party(party, address, &format!("--out {output_directory}")))
        {
            party.expect_success();
        }
        assert_eq!(self.read(&format!("{output_directory}/regulator/towns.csv")), EXPECTED_TOWNS);
    }
}

/// Returns the arguments with which `party` joins `job.toml`.
pub fn format_join_command(party: &str, address: &str, extra_arguments: &str) -> String {
    let data =
        if party == "regulator" { String::new() } else { format!("--data sales={party}.csv") };
    let parameter = if extra_arguments.contains("--param") { "" } else { "--param least=1" };
    format!(
        "join job.toml --key {party}.key --host {address} --stall-limit {IDLE_TIMEOUT_SECONDS} {data} {parameter} {extra_arguments}"
    )
}
