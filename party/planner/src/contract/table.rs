//! Parses a contract's `[tables.NAME]` section.

use super::error_location::ContractError;
use super::{ColumnNames, PARTY_COLUMN, TablePrivacy, check_names, find_parties};
use crate::diagnostics::suggest_name;
use crate::randomized_response::PROBABILITY_SCALE;
use crate::{normalization, sql};
use indexmap::IndexMap;
use serde::Deserialize;
use std::num::NonZeroU64;
use strongroom_protocol::expr::{ColumnId, ColumnSet};
use strongroom_protocol::plan::{NormalForm, RandomizedResponse, Table, TableSample};
use strongroom_protocol::privacy::TableProtection;
use strongroom_protocol::types::{Field, Type};

const MAX_GROUPS: u64 = 10_000_000;

/// A table's declared cardinality limits. `max_rows` and `max_groups` apply to each owner's rows.
#[derive(Clone, Debug)]
pub(crate) struct TableLimits {
    pub max_rows: Option<u64>,
    pub max_groups: Option<u64>,
    /// The column indices of the `unique` key. The index of `_party` is the declared column count.
    pub unique: Option<Vec<usize>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct RawTable {
    from: Vec<String>,
    columns: IndexMap<String, String>,
    max_rows: Option<NonZeroU64>,
    max_groups: Option<NonZeroU64>,
    #[serde(default)]
    max_rows_per_key: IndexMap<String, NonZeroU64>,
    sample: Option<RawSample>,
    unique: Option<ColumnNames>,
    #[serde(default)]
    normalise: IndexMap<String, toml::Value>,
    #[serde(default)]
    disguise: IndexMap<String, RawRandomizedResponse>,
    privacy_unit: Option<String>,
    #[serde(default)]
    public: bool,
    #[serde(default)]
    bounds: IndexMap<String, toml::Value>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RawRandomizedResponse {
    subject: ColumnNames,
    truth: f64,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RawSample {
    key: ColumnNames,
    fraction: f64,
}

impl RawTable {
    pub fn get_limits(&self) -> TableLimits {
        let find_index =
            |name: &String| self.columns.get_index_of(name).unwrap_or(self.columns.len());
        TableLimits {
            max_rows: self.max_rows.map(u64::from),
            max_groups: self.max_groups.map(u64::from),
            unique: self.unique.as_ref().map(|names| names.0.iter().map(find_index).collect()),
        }
    }

    pub fn parse_table(
        &self,
        name: &str,
        parties: &[String],
        sample_key: &[u8; 32],
    ) -> Result<Table, ContractError> {
        let owners = find_parties("from", &self.from, parties)?;
        let fields = parse_fields(&self.columns)?;
        if self.get_limits().max_groups > Some(MAX_GROUPS) {
            return Err(format!(
                "`max_groups` can be at most {MAX_GROUPS}, since an owner holds its groups in memory"
            )
            .into());
        }
        for column in self.unique.iter().flat_map(|names| &names.0) {
            let is_party = column == PARTY_COLUMN && owners.len() > 1;
            if !is_party {
                find_column(&fields, column, "to keep unique")
                    .map_err(|error| ContractError::at_keys(&["unique"], error))?;
            }
        }
        let sample = self.sample.as_ref().map(|raw| parse_sample(raw, &fields, sample_key));
        let sample =
            sample.transpose().map_err(|message| ContractError::at_keys(&["sample"], message))?;
        let form = |(column, raw): (&String, _)| {
            parse_normal_form(&fields, column, raw)
                .map_err(|error| ContractError::at_keys(&["normalise", column], error))
        };
        let mut normal_forms = self.normalise.iter().map(form).collect::<Result<Vec<_>, _>>()?;
        normal_forms.sort_by_key(|form| form.column);
        let key_limits = self.parse_key_limits(&fields)?;
        let randomized_responses =
            self.disguise.keys().map(|column| self.parse_randomized_response(column, &fields));
        let randomized_responses = randomized_responses.collect::<Result<_, _>>()?;
        Ok(Table {
            name: name.into(),
            owners,
            fields,
            sample,
            normal_forms,
            key_limits,
            randomized_responses,
        })
    }

    pub fn parse_privacy(&self, fields: &[Field]) -> Result<TablePrivacy, ContractError> {
        let unit_error = |message| ContractError::at_keys(&["privacy_unit"], message);
        let protection = match (&self.privacy_unit, self.public) {
            (Some(_), true) => {
                return Err(unit_error("a table with `public = true` has no privacy unit".into()));
            }
            (Some(name), false) => {
                match find_column(fields, name, "to identify a subject").map_err(unit_error)? {
                    (_, ty @ (Type::Double | Type::Boolean)) => {
                        let message =
                            format!("`{name}` is a {ty}, which cannot identify a subject");
                        return Err(unit_error(message));
                    }
                    (column, _) => TableProtection::PrivacyUnit(column),
                }
            }
            (None, true) => TableProtection::Public,
            (None, false) => TableProtection::Undeclared,
        };
        let bounds = self.bounds.iter().map(|(name, raw)| {
            parse_bounds(fields, name, raw)
                .map_err(|error| ContractError::at_keys(&["bounds", name], error))
        });
        Ok(TablePrivacy { protection, bounds: bounds.collect::<Result<_, _>>()? })
    }

    fn parse_randomized_response(
        &self,
        name: &str,
        fields: &[Field],
    ) -> Result<RandomizedResponse, ContractError> {
        let RawRandomizedResponse { subject, truth } = &self.disguise[name];
        let locate_at =
            |key| move |message| ContractError::at_keys(&["disguise", name, key], message);
        let column = find_answer_column(fields, name)
            .map_err(|error| ContractError::at_keys(&["disguise", name], error))?;
        if self.sample.as_ref().is_some_and(|sample| sample.key.0.iter().any(|key| key == name)) {
            let message = format!("`{name}` is disguised, so it cannot be a sample's key");
            return Err(ContractError::at_keys(&["sample", "key"], message));
        }
        let find_subject_column = |subject_column: &String| match find_column(
            fields,
            subject_column,
            "to identify a subject",
        )? {
            _ if self.disguise.contains_key(subject_column) => {
                Err(format!("`{subject_column}` is disguised, so it cannot identify a subject"))
            }
            (_, ty @ (Type::Double | Type::Boolean)) => {
                Err(format!("`{subject_column}` is a {ty}, which cannot identify a subject"))
            }
            (id, _) if fields[id.0 as usize].nullable => Err(format!(
                "`{subject_column}` can be NULL, and rows with no subject would share one coin; declare it `not null`"
            )),
            (id, _) => Ok(id),
        };
        let subject = subject.0.iter().map(find_subject_column).collect::<Result<ColumnSet, _>>();
        Ok(RandomizedResponse {
            column,
            subject: subject.map_err(locate_at("subject"))?.into_iter().collect(),
            truth_probability: parse_truth_probability(*truth)
                .map_err(|message| locate_at("truth")(message.into()))?,
        })
    }

    /// Returns the maximum number of rows per value of each limited column. A single-column
    /// `unique` key implies a limit of 1 only if it is NOT NULL, since NULLs may repeat.
    fn parse_key_limits(&self, fields: &[Field]) -> Result<Vec<(ColumnId, u64)>, ContractError> {
        let declared = |(column, limit): (&String, &NonZeroU64)| {
            let (id, _) = find_column(fields, column, "to limit")
                .map_err(|error| ContractError::at_keys(&["max_rows_per_key", column], error))?;
            Ok((id, limit.get()))
        };
        let is_unique = |field: &Field| {
            !field.nullable
                && self.unique.as_ref().is_some_and(|names| names.0 == [&field.name[..]])
        };
        let unique = fields.iter().position(is_unique).map(|index| Ok((ColumnId(index as u32), 1)));
        self.max_rows_per_key.iter().map(declared).chain(unique).collect()
    }

    /// Returns the name and SQL of a check that enforces `unique`, if it is declared. As in SQL,
    /// keys that contain NULL never conflict.
    pub fn create_uniqueness_check(&self, table: &str) -> Option<(String, String)> {
        let key = &self.unique.as_ref()?.0;
        let columns: Vec<String> = key.iter().map(|name| sql::quote_identifier(name)).collect();
        let column_list = columns.join(", ");
        let not_null_condition = columns.join(" IS NOT NULL AND ") + " IS NOT NULL";
        let duplicates_sql = format!(
            "SELECT row_number() OVER (PARTITION BY {column_list}) > 1 AND {not_null_condition} FROM {}",
            sql::quote_identifier(table)
        );
        let sql = format!(
            "SELECT bool_or(repeats) IS NOT TRUE FROM ({duplicates_sql}) AS rows (repeats)"
        );
        Some((format!("{table} ({}) is unique", key.join(", ")), sql))
    }
}

fn parse_fields(columns: &IndexMap<String, String>) -> Result<Vec<Field>, ContractError> {
    check_names("column", columns.keys())
        .map_err(|message| ContractError::at_keys(&["columns"], message))?;
    if columns.is_empty() {
        return Err(ContractError::at_keys(&["columns"], "it has no columns"));
    }
    let field = |(name, declared): (&String, &String)| {
        let create_error = |message: String| ContractError::at_keys(&["columns", name], message);
        if name.eq_ignore_ascii_case(PARTY_COLUMN) {
            return Err(create_error(format!(
                "the card fills in `{PARTY_COLUMN}`, so no table may declare it"
            )));
        }
        let (ty, nullable) = sql::parse_column_type(declared)
            .map_err(|error| create_error(format!("column `{name}`: {error}")))?;
        Ok(Field { name: name.clone(), ty, nullable })
    };
    columns.iter().map(field).collect()
}

fn find_column(fields: &[Field], name: &str, purpose: &str) -> Result<(ColumnId, Type), String> {
    let hint = || suggest_name(name, fields.iter().map(|field| &field.name[..]));
    let index = fields.iter().position(|field| field.name == name);
    let index = index.ok_or_else(|| format!("it has no column `{name}` {purpose}{}", hint()))?;
    Ok((ColumnId(index as u32), fields[index].ty))
}

fn parse_bounds(
    fields: &[Field],
    name: &str,
    raw: &toml::Value,
) -> Result<(ColumnId, [f64; 2]), String> {
    let (column, ty) = find_column(fields, name, "to bound")?;
    if !ty.is_number() {
        return Err(format!("`{name}` is {ty}, and only a number has bounds"));
    }
    match raw.clone().try_into::<Vec<f64>>().as_deref() {
        Ok(&[min, max]) if min.is_finite() && max.is_finite() && min < max => {
            Ok((column, [min, max]))
        }
        _ => Err(format!(
            "the bounds of `{name}` are a minimum and a greater maximum, as in [0, 500]"
        )),
    }
}

fn parse_normal_form(
    fields: &[Field],
    name: &str,
    raw: &toml::Value,
) -> Result<NormalForm, String> {
    match find_column(fields, name, "to normalise")? {
        (column, Type::Text { .. }) => {
            Ok(NormalForm { column, steps: normalization::parse_steps(raw)? })
        }
        (_, ty) => {
            Err(format!("`{name}` is {ty}, and only text is normalised; declare it as varchar(n)"))
        }
    }
}

fn find_answer_column(fields: &[Field], name: &str) -> Result<ColumnId, String> {
    match find_column(fields, name, "to disguise")? {
        (column, Type::Boolean) if fields[column.0 as usize].nullable => Err(format!(
            "`{name}` can be NULL, and a missing answer cannot be disguised; declare it `boolean not null`"
        )),
        (column, Type::Boolean) => Ok(column),
        (_, ty) => Err(format!("`{name}` is {ty}, and only a boolean is disguised")),
    }
}

fn parse_truth_probability(truth: f64) -> Result<u32, &'static str> {
    let millionths = (truth * f64::from(PROBABILITY_SCALE)).round();
    match truth {
        0.5 => Err("at one half the answers carry no information; try `truth = 0.75`"),
        0.0 | 1.0 => Err("at 0 or 1 the answers are not hidden at all; try `truth = 0.75`"),
        _ if !(0.0..1.0).contains(&truth) => Err("`truth` is a probability, between 0 and 1"),
        _ if millionths / f64::from(PROBABILITY_SCALE) != truth => {
            Err("`truth` can have at most six places")
        }
        _ => Ok(millionths as u32),
    }
}

fn parse_sample(raw: &RawSample, fields: &[Field], key: &[u8; 32]) -> Result<TableSample, String> {
    if !(raw.fraction > 0.0 && raw.fraction <= 1.0) {
        return Err("`sample` needs a `fraction` above 0 and at most 1".into());
    }
    let column = |name: &String| match find_column(fields, name, "to sample by")? {
        (_, Type::Double) => Err(format!("`{name}` is a double, which cannot be a sample's key")),
        (column, _) => Ok(column),
    };
    Ok(TableSample {
        columns: raw.key.0.iter().map(column).collect::<Result<_, _>>()?,
        hash_key: std::array::from_fn(|index| key[index]),
        threshold: (raw.fraction * u64::MAX as f64) as u64,
    })
}
