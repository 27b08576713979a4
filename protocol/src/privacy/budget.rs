//! Amounts of privacy loss, in integers so that every side adds them up identically.

use serde::{Deserialize, Serialize};

/// The value of [`PrivacyLoss::epsilon`] at which ε is 1.
pub const EPSILON_UNIT: u64 = 1_000_000;

/// The value of [`PrivacyLoss::delta`] at which δ is 1.
pub const DELTA_UNIT: u64 = 1_000_000_000_000_000_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PrivacyLoss {
    pub epsilon: u64,
    pub delta: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum BudgetPeriod {
    /// The lifetime of the contract.
    Total,
    /// A calendar month, in UTC.
    Month,
}

/// The state of a contract's budget after the start of a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BudgetUsage {
    /// The privacy loss of this run.
    pub run: PrivacyLoss,
    /// The total loss of the period's runs, including this one.
    pub spent: PrivacyLoss,
    pub budget: PrivacyLoss,
    pub period: BudgetPeriod,
}

impl PrivacyLoss {
    pub fn epsilon_f64(self) -> f64 {
        self.epsilon as f64 / EPSILON_UNIT as f64
    }

    pub fn delta_f64(self) -> f64 {
        self.delta as f64 / DELTA_UNIT as f64
    }

    /// Basic composition. `None` on overflow.
    pub fn checked_add(self, other: PrivacyLoss) -> Option<PrivacyLoss> {
        Some(PrivacyLoss {
            epsilon: self.epsilon.checked_add(other.epsilon)?,
            delta: self.delta.checked_add(other.delta)?,
        })
    }

    pub fn is_within(self, budget: PrivacyLoss) -> bool {
        self.epsilon <= budget.epsilon && self.delta <= budget.delta
    }
}
