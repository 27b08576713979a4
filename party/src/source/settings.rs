//! The sources file: a party's private settings for its data, which are not part of the contract.

use super::currency::is_valid_symbol;
use super::legacy_keys::{KeyLocation, LegacyKeyError, redact_keys};
use super::names::{format_position, parse_position};
use super::passwords::{check_no_password, redact_passwords};
use crate::Format;
use encoding_rs::{Encoding, UTF_8};
use indexmap::IndexMap;
use serde::Deserialize;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use strongroom_planner::diagnostics::{self, DocumentError, suggest_name};
use strongroom_protocol::legacy::{KeyBytes, LegacyKey};
use strongroom_protocol::plan::{Plan, Table};

const MAX_SKIPPED_FOOTER_ROWS: usize = 1000;

/// The location and format of one table's data. The top level of a sources file has the same keys,
/// as defaults.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    pub path: Option<PathBuf>,
    /// A database URL. Mutually exclusive with `path`.
    pub url: Option<String>,
    /// The table's name in its database, if that is not the contract's.
    pub table: Option<String>,
    /// The sources file's directory, against which relative paths in `url` and `disguise_secret`
    /// are resolved.
    #[serde(skip)]
    pub base_directory: PathBuf,
    /// The secret file for randomized response.
    pub disguise_secret: Option<PathBuf>,
    /// In a local run, the party that these settings belong to. It selects a per-party default
    /// secret file.
    #[serde(skip)]
    pub local_run_party: Option<String>,
    /// Maps a randomized column to the owner's name for its question.
    #[serde(default)]
    pub(crate) questions: IndexMap<String, String>,
    pub(super) format: Option<Format>,
    encoding: Option<String>,
    pub(super) separator: Option<char>,
    pub(super) escape: Option<char>,
    pub(super) header: Option<bool>,
    pub(super) skip_footer: Option<usize>,
    currency: Option<String>,
    pub(super) truncate_nanoseconds: Option<bool>,
    pub(super) decimal_comma: Option<bool>,
    exponents: Option<bool>,
    pub(super) total_row: Option<bool>,
    pub(super) date_format: Option<String>,
    pub(super) century: Option<i16>,
    pub(super) null: Option<Vec<String>>,
    pub(super) null_if_invalid: Option<bool>,
    pub(super) filter: Option<String>,
    #[serde(default)]
    pub(super) columns: IndexMap<String, ColumnSettings>,
    /// Only at the top of the file.
    #[serde(default)]
    tables: IndexMap<String, Settings>,
    /// Only at the top of the file.
    #[serde(default)]
    legacy_keys: IndexMap<String, KeyLocation>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = "the column's name or position (from 1) in the file, or a table of `name`, `date_format`, `century`, `currency`, `decimal_comma`, `exponents` and `null`"
)]
pub(super) enum ColumnSettings {
    Name(SourceName),
    Full {
        name: Option<SourceName>,
        currency: Option<String>,
        date_format: Option<String>,
        century: Option<i16>,
        decimal_comma: Option<bool>,
        exponents: Option<bool>,
        null: Option<Vec<String>>,
    },
}

/// A column's name in its source, or its position as [`format_position`] writes it.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "NameOrPosition")]
pub(super) struct SourceName(String);

#[derive(Deserialize)]
#[serde(untagged)]
enum NameOrPosition {
    Name(String),
    Position(NonZeroU32),
}

impl From<NameOrPosition> for SourceName {
    fn from(reference: NameOrPosition) -> SourceName {
        SourceName(match reference {
            NameOrPosition::Name(name) => name,
            NameOrPosition::Position(position) => format_position(position.get() as usize - 1),
        })
    }
}

/// One column's format settings, with its table's settings as defaults.
pub(super) struct ValueFormat<'a> {
    pub date_format: Option<&'a str>,
    pub century: Option<i16>,
    pub decimal_comma: Option<bool>,
    pub exponents: bool,
    pub currency: Option<&'a str>,
    pub null_markers: &'a [String],
}

impl Settings {
    /// The columns that have settings of their own.
    pub(crate) fn list_configured_columns(&self) -> impl Iterator<Item = &str> {
        self.columns.keys().map(String::as_str)
    }

    /// Returns the name in the source of the contract's `column`.
    pub(crate) fn get_source_name<'a>(&'a self, column: &'a str) -> &'a str {
        match self.columns.get(column) {
            Some(ColumnSettings::Name(name) | ColumnSettings::Full { name: Some(name), .. }) => {
                &name.0
            }
            _ => column,
        }
    }

    /// Whether the contract's column order, and not these settings, locates `column` in the source.
    pub(super) fn is_located_by_contract(&self, column: &str) -> bool {
        self.header == Some(false) && parse_position(self.get_source_name(column)).is_none()
    }

    pub(super) fn get_value_format(&self, column: &str) -> ValueFormat<'_> {
        let table = ValueFormat {
            date_format: self.date_format.as_deref(),
            century: self.century,
            decimal_comma: self.decimal_comma,
            exponents: self.exponents == Some(true),
            currency: self.currency.as_deref(),
            null_markers: self.null.as_deref().unwrap_or_default(),
        };
        match self.columns.get(column) {
            Some(ColumnSettings::Full {
                date_format,
                century,
                decimal_comma,
                exponents,
                currency,
                null,
                ..
            }) => ValueFormat {
                date_format: date_format.as_deref().or(table.date_format),
                century: century.or(table.century),
                decimal_comma: decimal_comma.or(table.decimal_comma),
                exponents: exponents.unwrap_or(table.exponents),
                currency: currency.as_deref().or(table.currency),
                null_markers: null.as_deref().unwrap_or(table.null_markers),
            },
            _ => table,
        }
    }

    fn resolve_encoding(&self) -> Option<&'static Encoding> {
        Encoding::for_label_no_replacement(self.encoding.as_ref()?.as_bytes())
    }

    /// Returns the configured encoding, or `None` for UTF-8.
    pub(super) fn get_legacy_encoding(&self) -> Option<&'static Encoding> {
        self.resolve_encoding().filter(|&encoding| encoding != UTF_8)
    }

    fn with_defaults(self, defaults: &Settings) -> Settings {
        Settings {
            format: self.format.or(defaults.format),
            encoding: self.encoding.or(defaults.encoding.clone()),
            exponents: self.exponents.or(defaults.exponents),
            total_row: self.total_row.or(defaults.total_row),
            separator: self.separator.or(defaults.separator),
            escape: self.escape.or(defaults.escape),
            header: self.header.or(defaults.header),
            skip_footer: self.skip_footer.or(defaults.skip_footer),
            currency: self.currency.or(defaults.currency.clone()),
            truncate_nanoseconds: self.truncate_nanoseconds.or(defaults.truncate_nanoseconds),
            decimal_comma: self.decimal_comma.or(defaults.decimal_comma),
            date_format: self.date_format.or(defaults.date_format.clone()),
            century: self.century.or(defaults.century),
            url: self.url.or(defaults.url.clone()),
            disguise_secret: self.disguise_secret.or(defaults.disguise_secret.clone()),
            base_directory: defaults.base_directory.clone(),
            null: self.null.or(defaults.null.clone()),
            null_if_invalid: self.null_if_invalid.or(defaults.null_if_invalid),
            ..self
        }
    }

    fn validate(&self) -> Result<(), String> {
        self.url.as_deref().map_or(Ok(()), check_no_password)?;
        if self.path.as_ref().is_some_and(|path| path.to_string_lossy().contains("://")) {
            return Err("`path` is for a file; give a database as `url`".into());
        } else if self.url.is_some() && self.path.is_some() {
            return Err("it has both `path` and `url`; keep one".into());
        }
        if let Some(label) = self.encoding.as_ref().filter(|_| self.resolve_encoding().is_none()) {
            return Err(format!(
                "{label:?} is not an encoding; give one such as \"windows-1252\" or \"shift_jis\""
            ));
        }
        let column_symbols = self.columns.keys().map(|name| self.get_value_format(name).currency);
        let mut symbols = column_symbols.chain([self.currency.as_deref()]).flatten();
        if let Some(symbol) = symbols.find(|symbol| !is_valid_symbol(symbol)) {
            return Err(format!(
                "{symbol:?} cannot be a `currency`; give one symbol, such as \"€\" or \"USD\""
            ));
        }
        if self.skip_footer > Some(MAX_SKIPPED_FOOTER_ROWS) {
            return Err(format!(
                "`skip_footer` exceeds the limit of {MAX_SKIPPED_FOOTER_ROWS} rows"
            ));
        }
        if let Some(escape) = self.escape.filter(|&escape| !escape.is_ascii_punctuation()) {
            return Err(format!("{escape:?} cannot be an `escape`; give a character such as '\\'"));
        }
        match self.separator {
            Some(separator) if !separator.is_ascii() || "\"\r\n".contains(separator) => {
                Err(format!("{separator:?} cannot be a separator"))
            }
            _ => Ok(()),
        }
    }
}

/// One or more sources files.
#[derive(Debug, Default)]
pub struct Sources {
    /// Each file's top-level settings, whose `tables` are keyed by `TABLE` or `TABLE@PARTY`.
    files: Vec<Settings>,
}

impl Sources {
    /// Adds a file, whose tables must be among the plan's.
    pub fn load(&mut self, path: &Path, plan: &Plan) -> Result<(), DocumentError> {
        self.add_file(path, Some(plan))
    }

    /// Adds a file for tables that no contract declares yet.
    pub fn load_for_draft(&mut self, path: &Path) -> Result<(), DocumentError> {
        self.add_file(path, None)
    }

    fn add_file(&mut self, path: &Path, plan: Option<&Plan>) -> Result<(), DocumentError> {
        let mut file = diagnostics::load_document(path, |text| {
            let redact = |error: String| redact_keys(&redact_passwords(&error));
            let file: Settings = diagnostics::parse_toml(text).map_err(redact)?;
            file.validate()?;
            if file.path.is_some() || file.filter.is_some() || !file.columns.is_empty() {
                return Err("`path`, `filter` and `columns` belong under [tables.NAME]".into());
            }
            if file.table.is_some() {
                return Err("`table` belongs under [tables.NAME]".into());
            } else if !file.questions.is_empty() {
                return Err("`questions` belongs under [tables.NAME]".into());
            }
            for (key, settings) in &file.tables {
                let is_duplicate = self.files.iter().any(|other| other.tables.contains_key(key));
                let checked = if is_duplicate {
                    Err("another sources file has it too".into())
                } else {
                    plan.map_or_else(
                        || settings.validate(),
                        |plan| check_table(key, settings, plan),
                    )
                };
                checked.map_err(|message| format!("table `{key}`: {message}"))?;
            }
            let mut existing = self.files.iter().flat_map(|other| other.legacy_keys.keys());
            match existing.find(|name| file.legacy_keys.contains_key(*name)) {
                Some(name) => Err(format!("legacy key `{name}`: another sources file has it too")),
                None => Ok(file),
            }
        })?;
        let tables = file.tables.values_mut().filter_map(|settings| settings.path.as_mut());
        let keys = file.legacy_keys.values_mut().filter_map(|location| match location {
            KeyLocation::File(path) => Some(path),
            KeyLocation::Env(_) => None,
        });
        for location in tables.chain(keys) {
            *location = path.parent().unwrap_or(Path::new("")).join(&location);
        }
        file.base_directory = path.parent().unwrap_or(Path::new("")).into();
        self.files.push(file);
        Ok(())
    }

    /// Reads the keys that the plan needs from `party`.
    pub fn read_legacy_keys(
        &self,
        plan: &Plan,
        party: u16,
    ) -> Result<Vec<KeyBytes>, LegacyKeyError> {
        let read = |key: &LegacyKey| {
            let location = self.files.iter().find_map(|file| file.legacy_keys.get(&key.name));
            let party = plan.parties[usize::from(party)].clone();
            location.ok_or(LegacyKeyError::Unlisted { party, key: key.name.clone() })?.read(key)
        };
        plan.iter_party_legacy_keys(party).map(read).collect()
    }

    /// Returns the settings for `party`'s rows of `table`. An unlisted table gets the top-level
    /// defaults if exactly one file is loaded.
    pub fn get_settings(&self, table: &str, party: &str) -> Settings {
        let find_listed = |key: &str| {
            self.files
                .iter()
                .find_map(|file| Some(file.tables.get(key)?.clone().with_defaults(file)))
        };
        find_listed(&format!("{table}@{party}")).or_else(|| find_listed(table)).unwrap_or_else(
            || match &self.files[..] {
                [only] => Settings::default().with_defaults(only),
                _ => Settings::default(),
            },
        )
    }
}

fn check_table(key: &str, settings: &Settings, plan: &Plan) -> Result<(), String> {
    settings.validate()?;
    let (table, _) = resolve_table_key(plan, key)?;
    let Table { fields, randomized_responses: disguises, .. } = &plan.tables[usize::from(table)];
    let disguised = || disguises.iter().map(|entry| &fields[entry.column.0 as usize].name[..]);
    if let Some(name) =
        settings.questions.keys().find(|name| disguised().all(|entry| entry != *name))
    {
        let hint =
            if disguises.is_empty() { String::new() } else { suggest_name(name, disguised()) };
        return Err(format!("`questions` names `{name}`, which is not disguised{hint}"));
    }
    match settings.columns.keys().find(|name| fields.iter().all(|field| field.name != **name)) {
        _ if !settings.tables.is_empty() => Err("`tables` belongs at the top of the file".into()),
        _ if !settings.legacy_keys.is_empty() => {
            Err("`legacy_keys` belongs at the top of the file".into())
        }
        Some(name) => Err(format!(
            "the contract gives it no column `{name}`{}",
            suggest_name(name, fields.iter().map(|field| &field.name[..]))
        )),
        None => Ok(()),
    }
}

/// Resolves `key`, of the form `TABLE` or `TABLE@PARTY`, to a table index and an optional party
/// index.
pub fn resolve_table_key(plan: &Plan, key: &str) -> Result<(u16, Option<u16>), String> {
    let find = |name: &str| plan.tables.iter().position(|table| table.name == name);
    if let Some(table) = find(key) {
        return Ok((table as u16, None));
    }
    let (name, party) = key.split_once('@').unwrap_or((key, ""));
    let hint = || suggest_name(name, plan.tables.iter().map(|table| &table.name[..]));
    let table =
        find(name).ok_or_else(|| format!("the contract has no table `{name}`{}", hint()))?;
    let owners = plan.tables[table]
        .owners
        .iter()
        .map(|&owner| (owner, &plan.parties[usize::from(owner)][..]));
    let hint = || suggest_name(party, owners.clone().map(|(_, name)| name));
    let owner = owners.clone().find(|(_, name)| *name == party);
    let (owner, _) =
        owner.ok_or_else(|| format!("`{party}` does not supply table `{name}`{}", hint()))?;
    Ok((table as u16, Some(owner)))
}
