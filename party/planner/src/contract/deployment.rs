//! A contract's deployment settings: party keys, card identity, expiry and run limit.

use super::{Contract, ContractError};
use crate::diagnostics::suggest_name;
use crate::keys;
use indexmap::IndexMap;
use serde::Deserialize;
use serde::de::value::MapAccessDeserializer;
use serde::de::{self, Deserializer, MapAccess, Unexpected, Visitor};
use std::collections::BTreeSet;
use std::fmt;
use std::num::NonZeroU32;
use std::path::PathBuf;
use strongroom_protocol::agreement::{Alignment, ContractTerms, MaxRuns, VERSION};
use strongroom_protocol::attestation::Attestation;
use strongroom_protocol::cluster::MAX_CARDS;
use toml::value::Datetime;

#[derive(Debug, Default)]
pub(crate) struct DeploymentSpec {
    pub expires: Option<i64>,
    pub max_runs: MaxRuns,
    /// Each party's public key, as PEM text or a file name. Empty, or indexed by party.
    keys: Vec<String>,
    pub card: Option<Attestation>,
    pub workers: Vec<[u8; 32]>,
    /// Whether the job runs on the MPC backend.
    is_card_disabled: bool,
    align: Alignment,
    /// The base directory of relative paths in the contract.
    pub directory: PathBuf,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RawCard {
    #[serde(with = "hex")]
    factory_key: [u8; 32],
    #[serde(with = "hex")]
    device_key: [u8; 32],
    #[serde(with = "hex")]
    firmware: [u8; 32],
    firmware_version: u64,
    #[serde(default)]
    workers: Vec<DeviceKey>,
}

/// A `[card]` section, or `card = "none"`.
pub(super) struct CardOrNone(Option<RawCard>);

/// Implemented manually, because an untagged enum discards the span and cause of an error inside
/// the section.
impl<'de> Deserialize<'de> for CardOrNone {
    fn deserialize<D: Deserializer<'de>>(raw: D) -> Result<Self, D::Error> {
        raw.deserialize_any(CardOrNone(None))
    }
}

impl<'de> Visitor<'de> for CardOrNone {
    type Value = CardOrNone;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("\"none\", or a [card] section")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<CardOrNone, E> {
        if text == "none" { Ok(self) } else { Err(E::invalid_value(Unexpected::Str(text), &self)) }
    }

    fn visit_map<A: MapAccess<'de>>(self, section: A) -> Result<CardOrNone, A::Error> {
        Ok(CardOrNone(Some(RawCard::deserialize(MapAccessDeserializer::new(section))?)))
    }
}

#[derive(Deserialize)]
struct DeviceKey(#[serde(with = "hex")] [u8; 32]);

#[derive(Deserialize)]
#[serde(untagged, deny_unknown_fields)]
#[serde(expecting = "write a number from 1 up, or `{ per_day = N }`")]
pub(super) enum RawMaxRuns {
    Total(NonZeroU32),
    PerDay { per_day: NonZeroU32 },
}

impl DeploymentSpec {
    pub(super) fn new(
        expires: Option<toml::Value>,
        max_runs: Option<RawMaxRuns>,
        mut keys: IndexMap<String, String>,
        card: Option<CardOrNone>,
        align: Alignment,
        parties: &[String],
    ) -> Result<DeploymentSpec, ContractError> {
        let is_card_disabled = matches!(card, Some(CardOrNone(None)));
        let card = card.and_then(|card| card.0);
        if let Some(name) = keys.keys().find(|name| !parties.contains(name)) {
            let hint = suggest_name(name, parties.iter().map(String::as_str));
            return Err(ContractError::at_keys(
                &["keys"],
                format!("[keys] names `{name}`, which is not a party{hint}"),
            ));
        }
        let keyed_parties = if keys.is_empty() { &[] } else { parties };
        let key = |party| keys.swap_remove(party).ok_or(format!("[keys] has none for `{party}`"));
        let workers: Vec<_> = card.iter().flat_map(|card| &card.workers).map(|key| key.0).collect();
        let device_keys: BTreeSet<_> =
            workers.iter().chain(card.as_ref().map(|card| &card.device_key)).collect();
        if card.is_some() && (device_keys.len() <= workers.len() || device_keys.len() > MAX_CARDS) {
            let message = format!(
                "`workers` lists the device keys of up to {} other cards, each once",
                MAX_CARDS - 1
            );
            return Err(ContractError::at_keys(&["card", "workers"], message));
        }
        Ok(DeploymentSpec {
            workers,
            is_card_disabled,
            align,
            expires: expires.map(parse_expiry).transpose()?,
            max_runs: max_runs.map_or_else(MaxRuns::default, |runs| match runs {
                RawMaxRuns::Total(runs) => MaxRuns::Total(runs.get()),
                RawMaxRuns::PerDay { per_day } => MaxRuns::PerDay(per_day.get()),
            }),
            keys: keyed_parties
                .iter()
                .map(key)
                .collect::<Result<_, _>>()
                .map_err(|error| ContractError::at_keys(&["keys"], error))?,
            card: card.map(
                |RawCard { factory_key, device_key, firmware, firmware_version, .. }| Attestation {
                    factory_key,
                    device_key,
                    firmware,
                    firmware_version,
                },
            ),
            directory: PathBuf::new(),
        })
    }
}

/// Returns seconds since the Unix epoch. A date with no time means 00:00:00 UTC on that date.
fn parse_expiry(raw: toml::Value) -> Result<i64, String> {
    let raw: Option<Datetime> = match raw {
        toml::Value::Datetime(raw) => Some(raw),
        other => other.as_str().and_then(|text| text.parse().ok()),
    };
    let get_time_suffix = |raw: Datetime| if raw.time.is_none() { "T00:00:00Z" } else { "" };
    let timestamp = raw.and_then(|raw| format!("{raw}{}", get_time_suffix(raw)).parse().ok());
    timestamp.map(jiff::Timestamp::as_second).ok_or_else(|| {
        "`expires` is a date, such as 2027-12-31, or a time with its offset from UTC, such as \
         2027-12-31T17:00:00+01:00"
            .into()
    })
}

impl Contract {
    /// Whether the contract has a `[card]` section, which pins a card and its firmware.
    pub fn has_card(&self) -> bool {
        self.deployment.card.is_some()
    }

    /// Returns the row alignment protocol if the job runs with no card.
    pub fn get_mpc_alignment(&self) -> Option<Alignment> {
        self.deployment.is_card_disabled.then_some(self.deployment.align)
    }

    /// Selects the MPC backend, overriding the contract's `card` setting.
    pub fn disable_card(&mut self) {
        self.deployment.is_card_disabled = true;
    }

    /// Builds the terms to sign from the contract's `expires`, `[keys]` and `card`, and fails if
    /// any of them is missing. Reads the key files.
    pub fn terms(&self) -> Result<ContractTerms, String> {
        let DeploymentSpec { expires, keys, card, directory, is_card_disabled, .. } =
            &self.deployment;
        let card = card.or(is_card_disabled.then(Attestation::default));
        let missing = [
            (expires.is_none(), "`expires`, above the first [section]"),
            (keys.is_empty(), "[keys], with each party's public key"),
            (
                card.is_none(),
                "[card], as `strongroom card info --contract` prints it, or card = \"none\"",
            ),
        ];
        let missing: Vec<_> = missing
            .into_iter()
            .filter(|(is_missing, _)| *is_missing)
            .map(|(_, name)| name)
            .collect();
        let Some(card) = card.filter(|_| missing.is_empty()) else {
            return Err(format!("to be signed, the contract needs {}", missing.join("; ")));
        };
        let mut party_keys = Vec::new();
        for (raw, party) in keys.iter().zip(&self.parties) {
            let key = match raw.contains("-----BEGIN") {
                true => keys::parse_public(raw),
                false => keys::read_public(&directory.join(raw)).map_err(|error| error.to_string()),
            };
            let key = key.map_err(|message| format!("the key of `{party}`: {message}"))?;
            if let Some(other) = party_keys.iter().position(|existing| *existing == key) {
                let other = &self.parties[other];
                return Err(format!(
                    "`{other}` and `{party}` have the same key; each needs its own"
                ));
            }
            party_keys.push(key);
        }
        Ok(ContractTerms {
            workers: self.deployment.workers.clone(),
            ..self.create_terms(card, party_keys)
        })
    }

    /// Builds terms with `card` and `party_keys`, ignoring the contract's `[card]` and `[keys]`.
    pub fn create_terms(&self, card: Attestation, party_keys: Vec<Vec<u8>>) -> ContractTerms {
        ContractTerms {
            version: if self.privacy.is_some() { VERSION } else { 1 },
            name: self.name.clone(),
            text_hash: self.digest,
            card,
            without_card: self.get_mpc_alignment(),
            workers: Vec::new(),
            party_keys,
            expires: self.deployment.expires.unwrap_or(i64::MAX),
            max_runs: self.deployment.max_runs,
        }
    }
}
