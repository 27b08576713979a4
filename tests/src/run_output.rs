//! One invocation of `strongroom run`, with its output files and statistics.

use crate::{TestJob, TextTable};
use std::path::PathBuf;
use std::process::{Command, Output};
use std::time::Instant;
use tempfile::TempDir;

pub struct CommandRun {
    pub directory: TempDir,
    pub output: Output,
    /// The command's wall time.
    pub seconds: f64,
}

impl CommandRun {
    /// `program` is the path of the `strongroom` executable.
    pub fn execute(program: &str, job: &TestJob, extra_arguments: &[&str]) -> CommandRun {
        let directory = tempfile::tempdir().unwrap();
        let mut command = Command::new(program);
        command
            .args(job.prepare_run_arguments(directory.path()))
            .args(extra_arguments)
            .arg("--stats=stats.json");
        let started = Instant::now();
        let output = command.current_dir(&directory).output().unwrap();
        CommandRun { seconds: started.elapsed().as_secs_f64(), output, directory }
    }

    #[track_caller]
    pub fn expect_success(self) -> CommandRun {
        assert!(self.output.status.success(), "{}", self.get_stderr());
        self
    }

    pub fn get_stderr(&self) -> String {
        String::from_utf8_lossy(&self.output.stderr).into()
    }

    pub fn get_output_directory(&self) -> PathBuf {
        self.directory.path().join("out")
    }

    pub fn read_table(&self, file: &str) -> TextTable {
        TextTable::read(self.get_output_directory().join(file))
    }

    pub fn read_trace(&self) -> String {
        std::fs::read_to_string(self.directory.path().join("trace")).unwrap()
    }

    pub fn get_statistic(&self, name: &str) -> u64 {
        let stats = std::fs::read(self.directory.path().join("stats.json")).unwrap();
        serde_json::from_slice::<serde_json::Value>(&stats).unwrap()[name].as_u64().expect(name)
    }

    pub fn get_megabytes(&self, name: &str) -> f64 {
        self.get_statistic(name) as f64 / f64::from(1 << 20)
    }

    pub fn get_instruction_count(&self) -> f64 {
        self.get_statistic("card_instructions") as f64
    }

    /// Formats the card's peak memory and link traffic.
    pub fn format_footprint(&self) -> String {
        let [peak, input, output] = ["card_peak_bytes", "link_bytes_in", "link_bytes_out"]
            .map(|name| self.get_megabytes(name));
        format!("peak {peak:.0} MB, {input:.0} MB in, {output:.0} MB out")
    }
}
