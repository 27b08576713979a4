//! Enforces a contract's [`MaxRuns`]. The card stores a counter for each contract in its ledger.
//! Without a card, each party stores its own in a file.

use crate::agreement::{DAY_SECONDS, MaxRuns};
use crate::link::JobError;
use serde::{Deserialize, Serialize};

/// The runs of one contract. The field order is the ledger's format, and the serialized names are
/// the file's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunCounter {
    #[serde(rename = "runs")]
    run_count: u32,
    /// The last day with a run, in days since 1970 in UTC. It never decreases, so a clock rollback
    /// cannot reset `daily_run_count`.
    #[serde(rename = "day")]
    last_run_day: i64,
    #[serde(rename = "runs_that_day")]
    daily_run_count: u32,
}

impl RunCounter {
    /// Counts a run at `now`, in seconds since 1970, and returns its number, starting from 1.
    ///
    /// No number is returned twice. On error the counter is unchanged.
    pub fn consume_run(&mut self, max_runs: MaxRuns, now: i64) -> Result<u32, JobError> {
        let day = now.div_euclid(DAY_SECONDS).max(self.last_run_day);
        let daily_run_count = if day == self.last_run_day { self.daily_run_count } else { 0 };
        match max_runs {
            MaxRuns::Total(limit) if self.run_count >= limit => Err(JobError::RunLimitReached),
            MaxRuns::PerDay(limit) if daily_run_count >= limit => {
                Err(JobError::DailyRunLimitReached)
            }
            _ => {
                self.run_count = self.run_count.checked_add(1).ok_or(JobError::RunLimitReached)?;
                self.last_run_day = day;
                self.daily_run_count = daily_run_count.saturating_add(1);
                Ok(self.run_count)
            }
        }
    }
}
