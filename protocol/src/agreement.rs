//! The signed form of a contract: its terms and its compiled plan.

use crate::attestation::Attestation;
use crate::digest::{Hash, digest};
use crate::plan::Plan;
use alloc::string::String;
use alloc::vec::Vec;
use core::fmt;
use serde::de::{Error, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// The latest format version of [`Agreement`] and all that it holds. Version 2 adds differential
/// privacy. An agreement that does not use it has version 1, so that older firmware can run it.
pub const VERSION: u16 = 2;

/// The maximum length of an encoded plan.
pub const MAX_PLAN_BYTES: usize = 120 * 1024;

/// The number of days after a contract's expiry in which its outputs can still be collected.
pub const COLLECTION_DAYS: i64 = 30;

pub const DAY_SECONDS: i64 = 86_400;

/// The parties, cards, expiry time and run limit of a contract.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ContractTerms {
    /// Must be the first field in every format version.
    pub version: u16,
    pub name: String,
    /// SHA-256 of the contract's text.
    pub text_hash: Hash,
    /// The required card and firmware. All zeros for a contract that runs without a card.
    pub card: Attestation,
    /// `Some` if the contract runs without a card: how the parties align their rows.
    pub without_card: Option<Alignment>,
    /// The device keys of the worker cards. They must have the factory and firmware of `card`.
    pub workers: Vec<[u8; 32]>,
    /// Each party's SubjectPublicKeyInfo, in the order of the plan's parties.
    pub party_keys: Vec<Vec<u8>>,
    /// The expiry time, in seconds since 1970 in UTC. A run can start only while `now < expires`.
    pub expires: i64,
    pub max_runs: MaxRuns,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Alignment {
    /// Private set intersection. The parties learn their common keys and each other's key counts.
    #[default]
    Intersection,
    /// The parties have the same list of keys, and do not learn which rows pass a filter.
    SharedList,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum MaxRuns {
    Total(u32),
    /// A day starts at midnight in UTC.
    PerDay(u32),
}

impl Default for MaxRuns {
    fn default() -> MaxRuns {
        MaxRuns::Total(1)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Agreement {
    pub terms: ContractTerms,
    pub plan: Plan,
}

/// An agreement with its plan replaced by a digest. The host's operator may see all of it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cover {
    pub terms: ContractTerms,
    pub parties: Vec<String>,
    pub plan: Hash,
}

impl ContractTerms {
    /// Returns the index of the party whose public key is `key`.
    pub fn find_party(&self, key: &[u8]) -> Option<u16> {
        self.party_keys.iter().position(|party_key| party_key == key).map(|party| party as u16)
    }
}

impl Agreement {
    pub fn to_cover(&self) -> Cover {
        let terms = self.terms.clone();
        let parties = self.plan.parties.clone();
        Cover { terms, parties, plan: digest("plan", &VersionedPlan(self)) }
    }
}

impl Cover {
    /// Returns the contract id, which each party signs. The card, the host and the log identify the
    /// contract by it.
    pub fn id(&self) -> Hash {
        digest("contract", self)
    }
}

/// Serializes an agreement's plan in the format of `terms.version`.
struct VersionedPlan<'a>(&'a Agreement);

impl Serialize for VersionedPlan<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Plan {
            parties,
            parameters,
            legacy_keys,
            tables,
            inputs,
            models,
            checks,
            outputs,
            privacy,
        } = &self.0.plan;
        let version_1 = (parties, parameters, legacy_keys, tables, inputs, models, checks, outputs);
        match self.0.terms.version {
            1 => version_1.serialize(serializer),
            _ => (version_1, privacy).serialize(serializer),
        }
    }
}

impl Serialize for Agreement {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (&self.terms, VersionedPlan(self)).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Agreement {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Agreement, D::Error> {
        deserializer.deserialize_tuple(3, AgreementVisitor)
    }
}

struct AgreementVisitor;

impl<'de> Visitor<'de> for AgreementVisitor {
    type Value = Agreement;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an agreement")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut fields: A) -> Result<Agreement, A::Error> {
        let truncated = || A::Error::custom("truncated agreement");
        let terms: ContractTerms = fields.next_element()?.ok_or_else(truncated)?;
        let (parties, parameters, legacy_keys, tables, inputs, models, checks, outputs) =
            fields.next_element()?.ok_or_else(truncated)?;
        let privacy = match terms.version {
            1 => None,
            _ => fields.next_element()?.ok_or_else(truncated)?,
        };
        let plan = Plan {
            parties,
            parameters,
            legacy_keys,
            tables,
            inputs,
            models,
            checks,
            outputs,
            privacy,
        };
        Ok(Agreement { terms, plan })
    }
}
