//! Enforces `max_runs` at each party, for contracts that have no card to enforce it.

use crate::{Error, atomic_file};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use strongroom_party::Signer;
use strongroom_protocol::agreement::MaxRuns;
use strongroom_protocol::run_counter::RunCounter;

const VERSION: u32 = 1;

/// One contract's counter in the JSON file `NAME.PARTY.runs`, beside the contract.
pub struct RunCounterStore {
    path: PathBuf,
    id: String,
    max_runs: MaxRuns,
}

#[derive(Serialize, Deserialize)]
struct RunCounterFile {
    version: u32,
    /// Keyed by contract id, so that reverting to an earlier text does not reset its count.
    contracts: BTreeMap<String, RunCounter>,
}

impl RunCounterFile {
    fn to_text(&self) -> String {
        serde_json::to_string_pretty(self).expect("all keys are strings") + "\n"
    }
}

impl RunCounterStore {
    pub fn new(contract_path: &Path, signer: &Signer) -> RunCounterStore {
        RunCounterStore {
            path: contract_path.with_extension(format!("{}.runs", signer.name())),
            id: hex::encode(signer.agreement.to_cover().id()),
            max_runs: signer.agreement.terms.max_runs,
        }
    }

    /// Fails if [`RunCounterStore::consume_run`] would, but changes nothing.
    pub fn require_available_run(&self, now: i64) -> Result<(), Error> {
        let (file, _) = self.read_and_increment(now)?;
        let byte_count = file.to_text().len() as u64;
        strongroom_disk::require_free_space(atomic_file::get_parent(&self.path), byte_count)
            .map_err(Error::map_write(&self.path))
    }

    /// Counts a run at the Unix time `now`, syncs the file, and returns the run's number.
    pub fn consume_run(&self, now: i64) -> Result<u32, Error> {
        // Each write replaces the file, so the lock is taken on its directory.
        let directory = File::open(atomic_file::get_parent(&self.path))
            .map_err(Error::map_write(&self.path))?;
        directory.lock().map_err(Error::map_write(&self.path))?;
        let (file, run) = self.read_and_increment(now)?;
        atomic_file::replace(&self.path, file.to_text().as_bytes(), atomic_file::PUBLIC_MODE)?;
        Ok(run)
    }

    /// Returns the updated contents of the file, without writing them, and the run's number.
    fn read_and_increment(&self, now: i64) -> Result<(RunCounterFile, u32), Error> {
        let mut file = self.read()?;
        let counter = file.contracts.entry(self.id.clone()).or_default();
        match counter.consume_run(self.max_runs, now) {
            Ok(run) => Ok((file, run)),
            Err(reason) => Err(Error::RunLimitReached { counter_path: self.path.clone(), reason }),
        }
    }

    fn read(&self) -> Result<RunCounterFile, Error> {
        let bytes = match fs::read(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                return Ok(RunCounterFile { version: VERSION, contracts: BTreeMap::new() });
            }
            read => read.map_err(Error::map_read(&self.path))?,
        };
        let file = serde_json::from_slice(&bytes)
            .ok()
            .filter(|file: &RunCounterFile| file.version == VERSION);
        file.ok_or_else(|| {
            let message = "this count of runs is damaged, or from a later version of Strongroom; \
                restore it, or delete it and have every party sign a new contract";
            Error::map_invalid(&self.path)(message.into())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use strongroom_protocol::agreement::DAY_SECONDS;

    fn create_store(directory: &Path, id: &str, max_runs: MaxRuns) -> RunCounterStore {
        RunCounterStore { path: directory.join("job.a.runs"), id: id.into(), max_runs }
    }

    #[test]
    fn daily_count_resets_at_midnight_but_not_on_clock_rollback() {
        let directory = tempfile::tempdir().unwrap();
        let daily = create_store(directory.path(), "a", MaxRuns::PerDay(2));
        let times = [1, 1, 2, 2, 1, 2].into_iter().zip([0, 5, -1, 0, 0, 9]);
        let run_numbers: Vec<_> =
            times.map(|(day, second)| daily.consume_run(day * DAY_SECONDS + second).ok()).collect();
        assert_eq!(run_numbers, [Some(1), Some(2), None, Some(3), Some(4), None]);
    }

    #[test]
    fn concurrent_runs_and_other_contracts_do_not_raise_the_limit() {
        let directory = tempfile::tempdir().unwrap();
        let consume_run =
            |id| create_store(directory.path(), id, MaxRuns::Total(3)).consume_run(0).ok();
        let mut run_numbers: Vec<u32> = std::thread::scope(|scope| {
            let threads = [(); 8].map(|()| scope.spawn(|| consume_run("a")));
            threads.into_iter().filter_map(|thread| thread.join().unwrap()).collect()
        });
        run_numbers.sort_unstable();
        assert_eq!(
            (run_numbers, consume_run("b"), consume_run("a")),
            (vec![1, 2, 3], Some(1), None)
        );
    }
}
