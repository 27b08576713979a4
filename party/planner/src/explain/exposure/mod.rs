//! Each owner's exposure: what the other parties can learn from each of its source columns.
//!
//! `analysis` derives these structures from the plan's lineage, and `wording` writes them as text.
//! `contract check --json` serializes them, so the field names are an interface.

mod analysis;
mod wording;

pub(super) use analysis::{analyze_owners, can_reach_recipient, name_source_columns};
pub(super) use wording::describe_owner;

use super::lineage::ConditionKind;
use serde::Serialize;
use std::collections::BTreeSet;

#[derive(Clone, Debug, Serialize)]
pub struct OwnerExposure {
    pub owner: String,
    pub tables: Vec<TableExposure>,
    pub legacy_keys: Vec<ItemExposure>,
    /// Models that an earlier run trained on this owner's data.
    pub stored_models: Vec<ItemExposure>,
}

#[derive(Clone, Debug, Serialize)]
pub struct TableExposure {
    pub name: String,
    pub privacy_unit: Option<String>,
    /// What others learn about whether a person has a row in the table.
    pub membership: Vec<Disclosure>,
    pub columns: Vec<ItemExposure>,
    /// If there is a privacy unit, everything that exposes the table without noise.
    pub not_covered_by_epsilon: BTreeSet<DisclosureDestination>,
}

/// The exposure of a column, a legacy key or a stored model.
#[derive(Clone, Debug, Serialize)]
pub struct ItemExposure {
    pub name: String,
    pub is_read: bool,
    pub disclosures: Vec<Disclosure>,
}

/// One way in which data reaches other parties.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Disclosure {
    /// Never the owner. Empty for [`DisclosureDestination::StoredModel`].
    pub recipients: Vec<String>,
    #[serde(flatten)]
    pub destination: DisclosureDestination,
    /// The output's columns that hold the disclosed values.
    pub output_columns: Vec<String>,
    pub form: DisclosureForm,
    pub protection: DisclosureProtection,
    /// The model that a prediction, training or listing form refers to.
    pub model: Option<String>,
    /// For [`DisclosureForm::Condition`], what the column does to rows.
    pub conditions: BTreeSet<ConditionKind>,
    /// `None` unless the values are disclosed for groups of rows.
    pub groups: Option<DisclosureGroups>,
    /// Whether the recipients supply rows or keys that the result depends on.
    pub recipient_supplies_input: bool,
    /// Whether a condition compares the column with values that the recipients supply.
    pub recipient_supplies_operand: bool,
    /// The output's `only_rows_of` columns.
    pub only_rows_of: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum DisclosureDestination {
    Output(String),
    Check(String),
    /// A model that the card stores for later contracts.
    StoredModel(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum DisclosureForm {
    /// The value of a single row.
    Value,
    /// A function of the value of a single row.
    ComputedValue,
    /// A classifier's `reasons`, which quote the scored row's values.
    Reasons,
    /// An unsupervised model's `reasons`, which characterize the scored row's values.
    QualitativeReasons,
    Score,
    Prediction,
    /// A window function that reads rows which `only_rows_of` withholds from the recipient.
    WindowAcrossParties,
    Window,
    GroupLabel,
    /// A minimum or a maximum.
    Extremum,
    Statistic,
    /// The rules or patterns of a model that is trained on the data.
    ModelContents,
    /// The predictions of a model that is trained on the data, or the stored model itself.
    ModelTraining,
    /// It selects or arranges rows.
    Condition,
    /// Which rows the table has.
    Membership,
    /// Whether a check passes.
    CheckResult,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum DisclosureProtection {
    Exact,
    /// Exact, for groups that reach the output's `min_group`.
    MinGroup,
    /// Differential privacy with the output's ε.
    Noise,
    /// The result has noise, but the data has no privacy unit, so the noise need not hide it.
    NoiseWithoutGuarantee,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct DisclosureGroups {
    /// The source columns of the group keys, as `table.column`.
    pub keys: Vec<String>,
    /// The parties that supply those columns.
    pub chosen_by: Vec<String>,
    /// Whether a key is a privacy unit.
    pub is_per_person: bool,
}
