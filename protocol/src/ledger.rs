//! The state in key memory: each contract's run counter and privacy budget, and the head of the
//! log. Only the firmware writes it. It holds no secret.

use crate::agreement::{COLLECTION_DAYS, DAY_SECONDS, MaxRuns};
use crate::calendar::{CivilDate, FIRST_DAY, LAST_DAY};
use crate::digest::Hash;
use crate::link::JobError;
use crate::message;
use crate::privacy::{BudgetPeriod, BudgetUsage, PrivacyLoss, PrivacyPolicy};
use crate::receipt::SignedEntry;
use crate::run_counter::RunCounter;
use alloc::vec::Vec;
use serde::{Deserialize, Serialize};

/// Version 2 adds each contract's privacy loss.
const VERSION: u16 = 2;

/// The maximum number of contracts that have counters at one time.
pub const MAX_CONTRACTS: usize = 500;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ledger<A = ContractCounters> {
    /// Must be the first field in every version.
    version: u16,
    /// The maximum expiry time of all evicted contracts. Invariant: no contract with `expiry_time
    /// <= max_evicted_expiry` gets new counters, so a clock rollback cannot reset a run count or a
    /// privacy budget.
    max_evicted_expiry: i64,
    contracts: Vec<A>,
    /// The complete last entry, since power may fail before the host has stored it.
    pub log_head: Option<SignedEntry>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ContractCounters {
    contract_id: Hash,
    expiry_time: i64,
    run_counter: RunCounter,
    /// The number of the last run that was sealed, or 0.
    pub last_sealed_run: u32,
    pub is_revoked: bool,
    /// The privacy loss of the runs in one budget period.
    privacy_loss: PrivacyLoss,
    /// The period of `privacy_loss`: months since the year 0, or 0 for a budget that never renews.
    budget_period: i32,
}

/// The fields of [`ContractCounters`] up to `is_revoked`.
type ContractCountersVersion1 = (Hash, i64, RunCounter, u32, bool);

impl From<Ledger<ContractCountersVersion1>> for Ledger {
    fn from(
        Ledger { max_evicted_expiry, contracts, log_head, .. }: Ledger<ContractCountersVersion1>,
    ) -> Ledger {
        let migrate = |(contract_id, expiry_time, run_counter, last_sealed_run, is_revoked)| {
            ContractCounters {
                contract_id,
                expiry_time,
                run_counter,
                last_sealed_run,
                is_revoked,
                ..ContractCounters::default()
            }
        };
        let contracts = contracts.into_iter().map(migrate).collect();
        Ledger { version: VERSION, max_evicted_expiry, contracts, log_head }
    }
}

impl Ledger {
    /// Empty `bytes` denote a new card. Malformed `bytes` are an error, and never reset the
    /// counters.
    pub fn decode(bytes: &[u8]) -> Result<Ledger, JobError> {
        if bytes.is_empty() {
            return Ok(Ledger {
                version: VERSION,
                max_evicted_expiry: 0,
                contracts: Vec::new(),
                log_head: None,
            });
        }
        let ledger = match message::decode_padded(bytes) {
            Some(1) => message::decode::<Ledger<ContractCountersVersion1>>(bytes).map(Ledger::from),
            Some(VERSION) => message::decode(bytes),
            _ => None,
        };
        ledger.ok_or(JobError::Ledger)
    }

    /// Whether `contract_id` has counters, and the card would release its sealed outputs at `now`.
    pub fn is_collectable(&self, contract_id: &Hash, now: i64) -> bool {
        self.contracts.iter().any(|counters| {
            counters.contract_id == *contract_id
                && !counters.is_revoked
                && counters.expiry_time > get_eviction_cutoff(now)
        })
    }

    /// Returns the counters of `contract_id`, which start at zero. First evicts the contracts that
    /// expired at least `COLLECTION_DAYS` before `now`.
    pub fn get_or_insert_counters(
        &mut self,
        contract_id: &Hash,
        expiry_time: i64,
        now: i64,
    ) -> Result<&mut ContractCounters, JobError> {
        let eviction_cutoff = get_eviction_cutoff(now);
        for evicted in
            self.contracts.extract_if(.., |counters| counters.expiry_time <= eviction_cutoff)
        {
            self.max_evicted_expiry = self.max_evicted_expiry.max(evicted.expiry_time);
        }
        match self.contracts.iter().position(|counters| counters.contract_id == *contract_id) {
            Some(index) => Ok(&mut self.contracts[index]),
            None if expiry_time <= self.max_evicted_expiry.max(eviction_cutoff) => {
                Err(JobError::Expired)
            }
            None if self.contracts.len() >= MAX_CONTRACTS => Err(JobError::LedgerFull),
            None => Ok(self.contracts.push_mut(ContractCounters {
                contract_id: *contract_id,
                expiry_time,
                ..ContractCounters::default()
            })),
        }
    }
}

impl ContractCounters {
    /// Adds `run_loss` to the period's total, unless that would exceed the budget. `budget_period`
    /// never decreases, so a clock rollback starts no new period.
    pub fn consume_budget(
        &mut self,
        policy: &PrivacyPolicy,
        run_loss: PrivacyLoss,
        now: i64,
    ) -> Result<BudgetUsage, JobError> {
        let (period, exhaustion_error) = match policy.period {
            BudgetPeriod::Total => (0, JobError::BudgetExhausted),
            BudgetPeriod::Month => (count_months(now), JobError::MonthlyBudgetExhausted),
        };
        if period > self.budget_period {
            self.budget_period = period;
            self.privacy_loss = PrivacyLoss::default();
        }
        let total = self.privacy_loss.checked_add(run_loss);
        let consumed =
            total.filter(|total| total.is_within(policy.budget)).ok_or(exhaustion_error)?;
        self.privacy_loss = consumed;
        Ok(BudgetUsage {
            run: run_loss,
            spent: consumed,
            budget: policy.budget,
            period: policy.period,
        })
    }

    /// Increments the run counters, and returns the run's number, starting at 1.
    pub fn consume_run(&mut self, max_runs: MaxRuns, now: i64) -> Result<u32, JobError> {
        if self.is_revoked {
            return Err(JobError::Revoked);
        }
        if now >= self.expiry_time {
            return Err(JobError::Expired);
        }
        self.run_counter.consume_run(max_runs, now)
    }
}

/// At `now`, a contract whose expiry time is at most this can no longer be collected.
fn get_eviction_cutoff(now: i64) -> i64 {
    now.saturating_sub(COLLECTION_DAYS * DAY_SECONDS)
}

/// Months from the year 0 to the time `now`, in seconds since 1970.
fn count_months(now: i64) -> i32 {
    let day = now.div_euclid(DAY_SECONDS).clamp(FIRST_DAY.into(), LAST_DAY.into());
    let date = CivilDate::from_days(day as i32);
    date.year * 12 + date.month
}
