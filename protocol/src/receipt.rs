//! The card's log, and the receipt that it holds for each run.
//!
//! The host stores the log, so an entry's plaintext contains only what the host may learn.
//! Everything else is in a salted commitment, which only the party concerned can open.

use crate::block::TextCapacity;
use crate::checksum::{ChecksumKey, InputChecksum};
use crate::digest::{Hash, digest};
use crate::message::{DataFailure, fixed_width};
use crate::model_persistence::ModelId;
use crate::privacy::BudgetUsage;
use crate::types::Value;
use alloc::vec::Vec;
use serde::{Deserialize, Serialize};

/// The version of [`SignedEntry`] and all that it holds.
pub const LOG_VERSION: u16 = 1;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SignedEntry {
    pub entry: LogEntry,
    /// The certificates of the firmware that signed, and of its card.
    pub chain: [Vec<u8>; 2],
    /// The firmware's signature of [`LogEntry::compute_hash`].
    pub signature: Vec<u8>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogEntry {
    /// Must be the first field in every format version.
    pub version: u16,
    pub device_key: [u8; 32],
    /// The entry's sequence number in its card's log, from 1.
    pub number: u64,
    /// The hash of the previous entry, or zeros for the first.
    pub previous: Hash,
    /// Seconds since 1970 in UTC, by the card's clock.
    pub time: i64,
    pub contract: Hash,
    pub event: LogEvent,
}

/// A contract's runs count from 1.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum LogEvent {
    /// The run has been counted against `max_runs`, and no row has been read yet.
    Started { run: u32 },
    /// The run's outputs are in the host's storage, and none has been released yet.
    Sealed(Receipt),
    /// The party has confirmed that all of its outputs arrived.
    Delivered { run: u32, party: u16 },
    /// The party has revoked the contract.
    Revoked { party: u16 },
    /// As `Started`, for a run with noisy outputs. Its privacy loss has also been charged.
    StartedWithBudget { run: u32, usage: BudgetUsage },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Receipt {
    pub run: u32,
    /// The key that sealed the outputs derives from this nonce and a secret of the card's firmware.
    pub nonce: [u8; 32],
    /// Commits to the run's [`RunSummary`].
    pub summary: Hash,
    /// In the order of the plan's parties.
    pub parties: Vec<Commitments>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Commitments {
    /// Also covers the party's [`PartyReport`], if the firmware makes one.
    pub input: Hash,
    /// `None` if the contract gives the party no output.
    pub outputs: Option<Hash>,
}

/// A value, and the secret that hides it in a commitment.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Salted<T> {
    pub salt: [u8; 32],
    pub value: T,
}

/// What every party learns of a run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunSummary {
    /// The parameter values, including the id of each model loaded from an earlier run.
    pub parameters: Vec<Value>,
    /// The index in the plan and the id of each model that the run sealed.
    pub models: Vec<(u16, ModelId)>,
    /// Why a check did not pass, in which case nothing is released. Firmware without a
    /// [`PartyReport`] puts every failure here.
    #[serde(with = "fixed_width")]
    pub failure: Option<DataFailure>,
}

/// What only one party learns of a run. The length of its encoding depends only on the plan and on
/// rounded sizes that the host sees.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PartyReport {
    pub budget_usage: Option<BudgetUsage>,
    pub checksum_key: ChecksumKey,
    /// The checksum of the data that the card read, for each input that the party supplies.
    pub input_checksums: Vec<InputChecksum>,
    /// One for each of [`Openings::outputs`].
    pub output_statuses: Vec<ResultStatus>,
    /// One for each of [`RunSummary::models`]. Only a model's trainers learn of its failure.
    pub model_statuses: Vec<ResultStatus>,
}

/// Why an output is not released, or a sealed model is unusable, in a run whose checks passed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ResultStatus {
    #[serde(with = "fixed_width")]
    pub failure: Option<DataFailure>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SealedOutput {
    pub pages: u32,
    pub text_capacity: TextCapacity,
    /// SHA-256 of the pages, or zeros if they are not released.
    pub digest: Hash,
}

/// The values and salts that open one party's commitments in a receipt.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Openings {
    pub summary: Salted<RunSummary>,
    /// The digest that the party gave for its own inputs. [`PartyReport::input_checksums`] ties
    /// it to what the card read.
    pub input: Salted<Hash>,
    pub outputs: Salted<Vec<SealedOutput>>,
}

impl LogEntry {
    pub fn compute_hash(&self) -> Hash {
        digest("log entry", self)
    }
}

impl<T: Serialize> Salted<T> {
    pub fn compute_commitment(&self) -> Hash {
        digest("commitment", self)
    }
}

impl Openings {
    pub fn compute_commitments(&self, report: Option<&Salted<PartyReport>>) -> Commitments {
        let outputs = (!self.outputs.value.is_empty()).then(|| self.outputs.compute_commitment());
        let input = self.input.compute_commitment();
        let input = report.map_or(input, |report| digest("input and report", &(input, report)));
        Commitments { input, outputs }
    }

    /// Whether these and `report` are what `receipt` commits to for `party`.
    pub fn matches_receipt(
        &self,
        report: Option<&Salted<PartyReport>>,
        receipt: &Receipt,
        party: u16,
    ) -> bool {
        receipt.summary == self.summary.compute_commitment()
            && receipt.parties.get(usize::from(party)) == Some(&self.compute_commitments(report))
    }
}
