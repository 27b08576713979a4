//! Parses and validates a contract's TOML.

mod deployment;
mod error_location;
mod model;
mod privacy;
mod release;
mod table;

pub(crate) use error_location::ContractError;
pub(crate) use model::ModelDeclaration;
pub(crate) use privacy::TablePrivacy;
pub(crate) use release::{MinGroup, NoiseSpec, ReleaseSpec};
pub(crate) use table::TableLimits;

use crate::diagnostics::{self, DocumentError, suggest_name};
use crate::{legacy, parameters};
use deployment::{CardOrNone, DeploymentSpec, RawMaxRuns};
use indexmap::IndexMap;
use privacy::RawPrivacy;
use serde::Deserialize;
use std::collections::HashSet;
use std::num::NonZeroU64;
use std::path::{Path, PathBuf};
use strongroom_crypto::keys::sha256;
use strongroom_protocol::agreement::Alignment;
use strongroom_protocol::parameter::Parameter;
use strongroom_protocol::plan::Table;
use strongroom_protocol::privacy::PrivacyPolicy;
use table::RawTable;

/// The implicit column of a pooled table, which holds the name of each row's owner.
pub(crate) const PARTY_COLUMN: &str = "_party";

const MAX_NAME_BYTES: usize = 128;
const MAX_DEPTH: u8 = 32;

/// A contract whose names and types have been checked. Its SQL is checked by [`crate::compile`].
#[derive(Debug, Default)]
pub struct Contract {
    pub name: String,
    /// SHA-256 of the text, with every line ending as a line feed.
    pub digest: [u8; 32],
    pub parties: Vec<String>,
    /// The source text and its path, for error snippets.
    pub(crate) text: String,
    pub(crate) path: Option<PathBuf>,
    pub(crate) deployment: DeploymentSpec,
    /// The number of `kept_by` references followed to load this contract.
    depth: u8,
    pub(crate) parameters: Vec<Parameter>,
    pub(crate) legacy_keys: Vec<legacy::LegacyKeySpec>,
    pub(crate) tables: Vec<Table>,
    /// Indexed like `tables`.
    pub(crate) table_limits: Vec<TableLimits>,
    /// Indexed like `tables`.
    pub(crate) table_privacy: Vec<TablePrivacy>,
    /// `None` unless an output has an `epsilon`.
    pub(crate) privacy: Option<PrivacyPolicy>,
    pub(crate) views: IndexMap<String, String>,
    pub(crate) models: IndexMap<String, ModelDeclaration>,
    /// The SQL of each check, by name.
    pub(crate) checks: IndexMap<String, String>,
    pub(crate) outputs: Vec<OutputSpec>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RawContract {
    name: String,
    sample_seed: Option<String>,
    parties: Vec<String>,
    expires: Option<toml::Value>,
    max_runs: Option<RawMaxRuns>,
    #[serde(default)]
    keys: IndexMap<String, String>,
    card: Option<CardOrNone>,
    privacy: Option<RawPrivacy>,
    #[serde(default)]
    align: Alignment,
    #[serde(default)]
    tables: IndexMap<String, RawTable>,
    #[serde(default)]
    views: IndexMap<String, String>,
    #[serde(default)]
    models: IndexMap<String, ModelDeclaration>,
    #[serde(default)]
    params: IndexMap<String, parameters::RawParameter>,
    #[serde(default)]
    legacy_keys: IndexMap<String, legacy::RawLegacyKey>,
    #[serde(default)]
    checks: IndexMap<String, String>,
    #[serde(default)]
    outputs: IndexMap<String, RawOutput>,
}

/// A non-empty list of column names. A single name may omit the brackets.
#[derive(Deserialize)]
#[serde(try_from = "toml::Value")]
struct ColumnNames(Vec<String>);

impl TryFrom<toml::Value> for ColumnNames {
    type Error = &'static str;

    fn try_from(value: toml::Value) -> Result<ColumnNames, Self::Error> {
        let names = value.as_array().map_or(std::slice::from_ref(&value), Vec::as_slice);
        let names: Option<Vec<_>> =
            names.iter().map(|name| name.as_str().map(String::from)).collect();
        names
            .filter(|names| !names.is_empty())
            .map(ColumnNames)
            .ok_or("expected a column's name, or a list of them")
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RawOutput {
    to: Vec<String>,
    release: toml::Value,
    only_rows_of: Option<ColumnNames>,
    max_rows: Option<NonZeroU64>,
    sql: String,
}

#[derive(Clone, Debug)]
pub(crate) struct OutputSpec {
    pub name: String,
    pub to: Vec<u16>,
    pub release: ReleaseSpec,
    pub only_rows_of: Option<Vec<String>>,
    pub max_rows: Option<u64>,
    pub sql: String,
}

impl Contract {
    pub fn load(path: &Path) -> Result<Contract, DocumentError> {
        let mut contract = diagnostics::load_document(path, Contract::parse)?;
        contract.deployment.directory = path.with_file_name("");
        contract.path = Some(path.into());
        Ok(contract)
    }

    /// Loads the contract at `file`, relative to this contract's directory. `MAX_DEPTH` stops
    /// reference cycles.
    pub(crate) fn load_referenced(&self, file: &str) -> Result<Contract, String> {
        if self.depth == MAX_DEPTH {
            return Err(format!("`kept_by` leads through more than {MAX_DEPTH} contracts"));
        }
        let other = Contract::load(&self.deployment.directory.join(file))
            .map_err(|error| error.to_string())?;
        Ok(Contract { depth: self.depth + 1, ..other })
    }

    pub fn parse(text: &str) -> Result<Contract, String> {
        let text = text.replace("\r\n", "\n");
        let raw = toml::from_str(&text)
            .map_err(|error| error_location::render_toml_error(&text, &error))?;
        Contract::from_raw(raw, &text).map_err(|error| error.render(&text))
    }

    fn from_raw(raw: RawContract, text: &str) -> Result<Contract, ContractError> {
        let RawContract {
            name,
            sample_seed,
            parties,
            expires,
            max_runs,
            keys,
            card,
            privacy,
            align,
            tables,
            views,
            models,
            params,
            legacy_keys,
            mut checks,
            outputs,
        } = raw;
        let locate_at = |key| move |message| ContractError::at_keys(&[key], message);
        check_names("contract", [&name]).map_err(locate_at("name"))?;
        check_names("party", &parties).map_err(locate_at("parties"))?;
        check_names("table or view", tables.keys()).map_err(locate_at("tables"))?;
        check_names("table or view", tables.keys().chain(views.keys()))
            .map_err(locate_at("views"))?;
        check_names("model", models.keys()).map_err(locate_at("models"))?;
        check_names("parameter", params.keys()).map_err(locate_at("params"))?;
        check_names("legacy key", legacy_keys.keys()).map_err(locate_at("legacy_keys"))?;
        check_names("check", checks.keys()).map_err(locate_at("checks"))?;
        check_names("output", outputs.keys()).map_err(locate_at("outputs"))?;
        parties.iter().chain(outputs.keys()).try_for_each(|name| check_file_name(name))?;
        for (name, model) in &models {
            model
                .validate()
                .map_err(|error| ContractError::from(error).in_section("models", "model", name))?;
        }
        if outputs.is_empty() && !models.values().any(ModelDeclaration::is_sealed) {
            return Err("the contract has no outputs; add one under [outputs.NAME]".into());
        }
        let parameters =
            params.into_iter().map(|(name, raw)| parameters::parse_parameter(name, raw));
        let mut parameters: Vec<Parameter> =
            parameters.collect::<Result<_, _>>().map_err(locate_at("params"))?;
        for (name, _) in models.iter().filter(|(_, model)| model.kept_by.is_some()) {
            if parameters.iter().all(|declared| declared.name != *name) {
                parameters.push(parameters::create_model_id_parameter(name));
            }
        }
        let legacy_keys =
            legacy_keys.into_iter().map(|(name, raw)| legacy::parse_key_spec(name, raw, &parties));
        let legacy_keys =
            legacy_keys.collect::<Result<_, _>>().map_err(locate_at("legacy_keys"))?;
        for (name, sql) in
            tables.iter().filter_map(|(name, table)| table.create_uniqueness_check(name))
        {
            if checks.insert(name.clone(), sql).is_some() {
                let message =
                    format!("`unique` makes a check called `{name}`; give yours another name");
                return Err(locate_at("checks")(message));
            }
        }
        let digest = sha256(&[text.as_bytes()]);
        let sample_key =
            sha256(&[b"sample", sample_seed.as_ref().map_or(&digest[..], String::as_bytes)]);
        let table_limits = tables.values().map(RawTable::get_limits).collect();
        let tables = tables.iter().map(|(name, raw)| {
            let locate = |error: ContractError| error.in_section("tables", "table", name);
            let table = raw.parse_table(name, &parties, &sample_key).map_err(locate)?;
            let privacy = raw.parse_privacy(&table.fields).map_err(locate)?;
            Ok((table, privacy))
        });
        let (tables, table_privacy): (Vec<_>, Vec<_>) =
            tables.collect::<Result<_, ContractError>>()?;
        let outputs = outputs.into_iter().map(|(name, output)| {
            let locate_in_output = |key| {
                let name = &name;
                move |message| {
                    ContractError::at_keys(&[key], message).in_section("outputs", "output", name)
                }
            };
            let release =
                ReleaseSpec::parse(output.release, &tables).map_err(locate_in_output("release"))?;
            let to = find_parties("to", &output.to, &parties).map_err(locate_in_output("to"))?;
            Ok(OutputSpec {
                name,
                to,
                release,
                only_rows_of: output.only_rows_of.map(|names| names.0),
                max_rows: output.max_rows.map(u64::from),
                sql: output.sql,
            })
        });
        let mut outputs: Vec<_> = outputs.collect::<Result<_, ContractError>>()?;
        let deployment = DeploymentSpec::new(expires, max_runs, keys, card, align, &parties)?;
        let privacy =
            privacy::build_policy(privacy, deployment.max_runs, &table_privacy, &mut outputs)?;
        Ok(Contract {
            name,
            digest,
            text: text.into(),
            path: None,
            depth: 0,
            deployment,
            parties,
            parameters,
            legacy_keys,
            checks,
            tables,
            table_limits,
            table_privacy,
            privacy,
            views,
            models,
            outputs,
        })
    }

    /// Overrides the `seed` of every model.
    pub fn set_model_seed(&mut self, seed: u64) {
        self.models.values_mut().for_each(|model| model.seed = Some(seed));
    }
}

/// Names must differ in more than case, since SQL and some file systems ignore it.
fn check_names<'a>(kind: &str, names: impl IntoIterator<Item = &'a String>) -> Result<(), String> {
    let mut seen = HashSet::new();
    for name in names {
        if name.is_empty() || name.len() > MAX_NAME_BYTES || name.contains(char::is_control) {
            return Err(format!(
                "the {kind} name {name:?} must be 1 to {MAX_NAME_BYTES} bytes of printable text"
            ));
        }
        if !seen.insert(name.to_lowercase()) {
            return Err(format!("the {kind} name `{name}` is used twice"));
        }
    }
    Ok(())
}

fn check_file_name(name: &str) -> Result<(), String> {
    if name.starts_with('.') || name.contains(['/', '\\']) {
        return Err(format!(
            "`{name}` names a result file or directory, so it cannot start with a dot or hold a slash"
        ));
    }
    Ok(())
}

pub(crate) fn find_parties(
    key: &str,
    names: &[String],
    parties: &[String],
) -> Result<Vec<u16>, String> {
    check_names("party", names)?;
    let find = |name: &String| {
        let index = parties.iter().position(|party| party == name).map(|index| index as u16);
        let hint = || suggest_name(name, parties.iter().map(String::as_str));
        index.ok_or_else(|| format!("`{key}` names `{name}`, which is not a party{}", hint()))
    };
    let mut indices = names.iter().map(find).collect::<Result<Vec<_>, _>>()?;
    indices.sort_unstable();
    if indices.is_empty() {
        Err(format!("`{key}` must name at least one party"))
    } else {
        Ok(indices)
    }
}
