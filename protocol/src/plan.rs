//! The plan: everything that a job computes and who receives it, as the parties sign it.

use crate::block::{BlockLayout, TextCapacity};
use crate::expr::{ColumnId, ColumnSet, Expr};
use crate::legacy::LegacyKey;
use crate::logical_plan::{
    Aggregate, Attribute, LogicalPlan, Operator, ScanSource, SortKey, find_attribute,
};
use crate::model_persistence::ModelPersistence;
use crate::model_spec::{ModelSpec, ModelTableFunction};
use crate::parameter::Parameter;
use crate::privacy::{NoisyAggregate, PrivacyPolicy, ReleaseRule};
use crate::types::{Field, Type};
use alloc::string::String;
use alloc::vec::Vec;
use serde::{Deserialize, Serialize};

/// Parties, tables, inputs and models are referenced by their indices in these lists.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Plan {
    pub parties: Vec<String>,
    /// Empty after [`Plan::with_values`], which the card calls before it executes the plan.
    pub parameters: Vec<Parameter>,
    pub legacy_keys: Vec<LegacyKey>,
    pub tables: Vec<Table>,
    pub inputs: Vec<Input>,
    /// A model's training rows may use only the models before it.
    pub models: Vec<Model>,
    pub checks: Vec<CheckQuery>,
    pub outputs: Vec<Output>,
    /// Format version 1 ends before this field.
    pub privacy: Option<PrivacyPolicy>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Table {
    pub name: String,
    pub owners: Vec<u16>,
    pub fields: Vec<Field>,
    pub sample: Option<TableSample>,
    pub normal_forms: Vec<NormalForm>,
    /// For each listed column, the maximum number of rows with one value (or NULL) in each owner's
    /// rows.
    pub key_limits: Vec<(ColumnId, u64)>,
    pub randomized_responses: Vec<RandomizedResponse>,
}

/// A boolean column whose values each owner flips at random before any other processing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RandomizedResponse {
    pub column: ColumnId,
    /// The columns that identify the respondent.
    pub subject: Vec<ColumnId>,
    /// The probability that a value is not flipped, in millionths.
    pub truth_probability: u32,
}

/// The normalization that each owner applies to a text column first, so that join keys match.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NormalForm {
    pub column: ColumnId,
    pub steps: Vec<NormalizationStep>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum NormalizationStep {
    Unicode,
    Accents,
    Case,
    Trim,
    Email,
    /// Has the default region for numbers without a country code, if any.
    Phone(Option<String>),
}

/// Hash sampling: selects the rows whose key hash is at most `threshold`, so that every table
/// selects the same keys.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TableSample {
    pub columns: Vec<ColumnId>,
    pub hash_key: [u8; 16],
    /// The maximum selected hash.
    pub threshold: u64,
}

impl Table {
    /// Returns the table's columns, with the ids that an [`Input`]'s expressions reference.
    pub fn get_attributes(&self) -> Vec<Attribute> {
        let attribute = |(field, id): (&Field, _)| field.to_attribute(ColumnId(id));
        self.fields.iter().zip(0..).map(attribute).collect()
    }
}

/// The filter, projection and aggregation that one party applies to its rows of one table. It
/// streams the result to the card.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Input {
    pub party: u16,
    pub table: u16,
    pub filter: Vec<Expr>,
    pub columns: Vec<Expr>,
    /// If `Some`, the owner aggregates its rows before sending them.
    pub grouping: Option<InputGrouping>,
    /// If `Some`, the input is always padded to this many rows.
    pub max_rows: Option<u64>,
}

/// A `GROUP BY` over an input's columns, whose ids count from 0. No group is empty.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct InputGrouping {
    /// The first `key_count` columns are the group key.
    pub key_count: u16,
    pub aggregates: Vec<Aggregate>,
}

impl Input {
    /// Returns the columns before any grouping, with ids from 0.
    pub fn get_row_attributes(&self, table: &Table) -> Vec<Attribute> {
        let table = table.get_attributes();
        let attribute = |(expr, id)| Attribute::from_expr(ColumnId(id), expr, &table);
        self.columns.iter().zip(0..).map(attribute).collect()
    }

    /// Returns the schema of the input's stream, or `None` if the grouping is malformed.
    pub fn get_attributes(&self, table: &Table) -> Option<Vec<Attribute>> {
        let rows = self.get_row_attributes(table);
        let Some(InputGrouping { key_count, aggregates }) = &self.grouping else {
            return Some(rows);
        };
        let has_valid_argument = |aggregate: &Aggregate| {
            aggregate.arg.is_none_or(|id| find_attribute(&rows, id).is_some())
        };
        let results = aggregates.iter().map(|aggregate| {
            aggregate.get_attribute(&rows, true).filter(|_| has_valid_argument(aggregate))
        });
        rows.get(..usize::from(*key_count))?.iter().copied().map(Some).chain(results).collect()
    }
}

/// A query and the names of its result's columns.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Query {
    pub root: LogicalPlan,
    pub columns: Vec<ColumnId>,
    pub fields: Vec<Field>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Model {
    pub name: String,
    pub spec: ModelSpec,
    pub training: Query,
    pub min_group_constraints: Vec<MinGroupConstraint>,
    pub persistence: ModelPersistence,
}

/// The minimum number of distinct subjects that must support a released rule or pattern. The
/// columns are outputs of `training.root`, and need not be in `training.columns`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MinGroupConstraint {
    pub min_subject_count: u32,
    /// Each of these columns must have at least `min_subject_count` distinct values.
    pub subjects: Vec<ColumnId>,
    /// A column that is always true. The card ignores it; format version 1 requires it.
    pub always_true_column: ColumnId,
}

/// A query with one boolean column. Nothing is released unless it returns at least one row, and
/// every value is true.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CheckQuery {
    pub name: String,
    pub query: Query,
}

/// Restricts each recipient to the rows that contain its name: the contract's `only_rows_of`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RowRouting {
    /// Released columns. A party receives a row only if one of them equals its name, or the list is
    /// empty.
    pub columns: Vec<ColumnId>,
    /// An unreleased column of the query, with the name of the recipient of this copy of the row.
    pub recipient: ColumnId,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Output {
    pub name: String,
    pub to: Vec<u16>,
    pub routing: Option<RowRouting>,
    pub release: ReleaseRule,
    pub query: Query,
    /// Additional sort columns, computed only from released columns.
    pub sort_columns: Vec<(ColumnId, Expr)>,
    /// The card breaks ties by the released columns, so row order reveals no unreleased data.
    pub order: Vec<SortKey>,
    /// If `Some`, the output is always padded to this many rows, and more rows are a data error.
    pub max_rows: Option<u64>,
}

impl Field {
    pub fn to_attribute(&self, id: ColumnId) -> Attribute {
        Attribute { id, ty: self.ty, nullable: self.nullable }
    }
}

impl Query {
    pub fn get_attributes(&self) -> Vec<Attribute> {
        self.fields.iter().zip(&self.columns).map(|(field, &id)| field.to_attribute(id)).collect()
    }
}

impl Output {
    /// The queries of its noisy aggregates, and then its own.
    pub fn queries(&self) -> impl Iterator<Item = &Query> {
        self.release.aggregates().iter().flat_map(NoisyAggregate::queries).chain([&self.query])
    }

    pub fn queries_mut(&mut self) -> impl Iterator<Item = &mut Query> {
        let aggregates = match &mut self.release {
            ReleaseRule::Noisy(release) => &mut release.aggregates[..],
            _ => &mut [],
        };
        aggregates.iter_mut().flat_map(NoisyAggregate::queries_mut).chain([&mut self.query])
    }

    /// The columns in the released pages: those of the query, and then their noise margins.
    pub fn get_released_attributes(&self) -> Vec<Attribute> {
        let columns = self.release.as_noisy().into_iter().flat_map(|release| &release.columns);
        let margins = columns.filter_map(|column| column.margin);
        let mut attributes = self.query.get_attributes();
        attributes.extend(margins.map(|id| Attribute { id, ty: Type::Double, nullable: true }));
        attributes
    }
}

impl Plan {
    /// Returns the schema of the stream of `input`. Panics if the plan is not valid.
    pub fn get_input_attributes(&self, input: &Input) -> Vec<Attribute> {
        input
            .get_attributes(&self.tables[usize::from(input.table)])
            .expect("the input is well formed")
    }

    pub fn get_input_layout(&self, input: &Input) -> BlockLayout {
        BlockLayout::new(&self.get_input_attributes(input), TextCapacity::for_size(input.max_rows))
    }

    /// Returns the declared maximum number of rows with one value in column `column_index` of the
    /// stream of `input`.
    pub fn get_key_limit(&self, input: &Input, column_index: usize) -> Option<u64> {
        match input.grouping.as_ref().map(|grouping| usize::from(grouping.key_count)) {
            Some(key_count) if column_index >= key_count => return None,
            Some(1) => return Some(1),
            _ => {}
        }
        let column = input.columns[column_index].as_widened_column()?;
        let limits = self.tables[usize::from(input.table)].key_limits.iter();
        limits.filter(|(id, _)| *id == column).map(|&(_, limit)| limit).min()
    }

    /// The indices of the inputs that `party` supplies.
    pub fn inputs_of(&self, party: u16) -> impl Iterator<Item = usize> {
        (0..self.inputs.len()).filter(move |&index| self.inputs[index].party == party)
    }

    /// The outputs that `party` receives.
    pub fn outputs_to(&self, party: u16) -> impl Iterator<Item = &Output> {
        self.outputs.iter().filter(move |output| output.to.contains(&party))
    }

    /// Every model's training query, then every check's and every output's.
    pub fn queries(&self) -> impl Iterator<Item = &Query> {
        let training = self.models.iter().map(|model| &model.training);
        training
            .chain(self.checks.iter().map(|check| &check.query))
            .chain(self.outputs.iter().flat_map(Output::queries))
    }

    /// Whether exactly one operator scans `input`, and it is not in a model's training query, which
    /// can run more than once. A cluster partitions such an input at most once.
    pub fn is_scanned_once(&self, input: u16) -> bool {
        let count_scans = |query: &Query| {
            let mut scan_count = 0;
            query.root.walk(&mut |node| {
                if matches!(node.operator, Operator::Scan { source: ScanSource::Input(index), .. } if index == input) {
                    scan_count += 1;
                }
            });
            scan_count
        };
        self.queries().map(count_scans).sum::<usize>() == 1
            && self.models.iter().all(|model| count_scans(&model.training) == 0)
    }

    pub fn queries_mut(&mut self) -> impl Iterator<Item = &mut Query> {
        let training = self.models.iter_mut().map(|model| &mut model.training);
        let checks = self.checks.iter_mut().map(|check| &mut check.query);
        training.chain(checks).chain(self.outputs.iter_mut().flat_map(Output::queries_mut))
    }
}

impl Model {
    pub fn features(&self) -> impl Iterator<Item = &Field> {
        self.spec.features().iter().map(|&index| &self.training.fields[usize::from(index)])
    }

    /// Returns the columns that only `min_group_constraints` reference.
    pub fn get_min_group_columns(&self) -> ColumnSet {
        let columns = self.min_group_constraints.iter().flat_map(|constraint| {
            constraint.subjects.iter().chain([&constraint.always_true_column])
        });
        columns.filter(|id| !self.training.columns.contains(id)).copied().collect()
    }

    /// The columns that `predict` adds, if the model predicts.
    pub fn get_prediction_fields(&self) -> Option<Vec<Field>> {
        self.spec.get_prediction_fields(&self.training.fields)
    }

    /// The columns of `cross_validate`, if the model has a label and is trained here.
    pub fn get_cross_validation_fields(&self) -> Option<Vec<Field>> {
        let added = self
            .spec
            .as_classifier()
            .filter(|_| self.persistence.stored_model.is_none())?
            .get_prediction_fields(&self.training.fields);
        Some([&self.training.fields, &added, &[crate::model::make_fold_field()][..]].concat())
    }

    /// Returns the columns from `get_fields`, followed, if `staged`, by one prediction for each
    /// stage. Only a classifier has stages.
    pub fn get_staged_fields(
        &self,
        get_fields: fn(&Model) -> Option<Vec<Field>>,
        staged: bool,
    ) -> Option<Vec<Field>> {
        let mut fields = get_fields(self)?;
        if staged {
            let prediction = self.get_prediction_fields()?.swap_remove(0);
            fields
                .extend(self.spec.as_classifier()?.get_stages().iter().map(|_| prediction.clone()));
        }
        Some(fields)
    }

    pub fn get_table_function_fields(&self, function: ModelTableFunction) -> Option<Vec<Field>> {
        self.spec.get_table_function_fields(function, &self.training.fields)
    }
}
