//! Parses an output's `release` rule.

use super::privacy::parse_epsilon;
use crate::diagnostics::suggest_name;
use serde::Deserialize;
use strongroom_protocol::plan::Table;
use strongroom_protocol::privacy::{MAX_CONTRIBUTION_LIMIT, PrivacyLoss};

#[derive(Clone, Copy, Debug)]
pub(crate) enum ReleaseSpec {
    Rows,
    MinGroup(MinGroup),
    Epsilon(NoiseSpec),
}

/// The minimum number of distinct subjects per released value, and the subject column.
#[derive(Clone, Copy, Debug)]
pub(crate) struct MinGroup {
    pub min_subject_count: u32,
    pub table: u16,
    pub column: u16,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct NoiseSpec {
    /// Its `delta` is the output's share of the contract's.
    pub loss: PrivacyLoss,
    pub max_groups: u32,
    pub max_rows_per_group: u32,
    /// `None` lets the planner choose.
    pub max_rows_per_subject: Option<u32>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RawMinGroup {
    min_group: u32,
    of: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RawEpsilon {
    epsilon: f64,
    max_groups_contributed: Option<i64>,
    max_rows_contributed: Option<i64>,
    max_rows_per_subject: Option<i64>,
}

impl ReleaseSpec {
    pub(super) fn parse(release: toml::Value, tables: &[Table]) -> Result<ReleaseSpec, String> {
        if release.as_str() == Some("rows") {
            return Ok(ReleaseSpec::Rows);
        }
        if release.get("epsilon").is_some() {
            let raw = release.try_into().map_err(|error| error.message().to_owned())?;
            return parse_noise(raw).map(ReleaseSpec::Epsilon);
        }
        let Ok(raw) = release.try_into() else {
            return Err("`release` must be \"rows\", such as { epsilon = 1 }, or such as \
                { min_group = 5, of = \"table.column\" }"
                .into());
        };
        parse_min_group(raw, tables).map(ReleaseSpec::MinGroup)
    }

    pub fn as_min_group(self) -> Option<MinGroup> {
        if let ReleaseSpec::MinGroup(rule) = self { Some(rule) } else { None }
    }

    pub fn as_noise(self) -> Option<NoiseSpec> {
        if let ReleaseSpec::Epsilon(noise) = self { Some(noise) } else { None }
    }
}

fn parse_noise(raw: RawEpsilon) -> Result<NoiseSpec, String> {
    let parse_limit = |key: &str, value: Option<i64>| match value.map(u32::try_from) {
        None => Ok(None),
        Some(Ok(limit @ 1..=MAX_CONTRIBUTION_LIMIT)) => Ok(Some(limit)),
        Some(_) => Err(format!("`{key}` must be from 1 to {MAX_CONTRIBUTION_LIMIT}")),
    };
    Ok(NoiseSpec {
        loss: PrivacyLoss { epsilon: parse_epsilon(raw.epsilon)?, delta: 0 },
        max_groups: parse_limit("max_groups_contributed", raw.max_groups_contributed)?.unwrap_or(1),
        max_rows_per_group: parse_limit("max_rows_contributed", raw.max_rows_contributed)?
            .unwrap_or(1),
        max_rows_per_subject: parse_limit("max_rows_per_subject", raw.max_rows_per_subject)?,
    })
}

fn parse_min_group(raw: RawMinGroup, tables: &[Table]) -> Result<MinGroup, String> {
    let RawMinGroup { min_group: min_subject_count, of } = raw;
    if min_subject_count < 2 {
        return Err("`min_group` must be at least 2".into());
    }
    let columns = tables.iter().zip(0..).flat_map(|(declared, table)| {
        declared.fields.iter().zip(0..).map(move |(field, column)| {
            (
                format!("{}.{}", declared.name, field.name),
                MinGroup { min_subject_count, table, column },
            )
        })
    });
    let columns: Vec<_> = columns.collect();
    let hint = || suggest_name(&of, columns.iter().map(|(name, _)| &name[..]));
    let rule = columns.iter().find(|(name, _)| *name == of).map(|(_, rule)| *rule);
    rule.ok_or_else(|| format!("`of` names `{of}`, which is not a column of any table{}", hint()))
}
