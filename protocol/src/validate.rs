//! Checks that a plan is well formed and within limits. The engine may assume exactly what is
//! checked here and in [`ValidPlan::check_privacy`].

use crate::block::{BlockLayout, TextCapacity};
use crate::complexity::{self, PlanComplexity};
use crate::expr::{ColumnId, ColumnSet, Expr, Op};
use crate::logical_plan::{
    Attribute, LogicalPlan, MAX_PLAN_DEPTH, Operator, ScanSource, collect_ids, find_attribute,
};
use crate::model::MAX_FOLDS;
use crate::model_persistence::MAX_PERSISTED_MODELS;
use crate::parameter::MAX_PARAMETER_CHARS;
use crate::plan::{MinGroupConstraint, Model, Output, Plan, Query, RowRouting};
use crate::privacy::NoisyAggregate;
use crate::size_class::MAX_PAGES;
use crate::types::{Field, Type};
use crate::typing::find_common_type;
use alloc::vec::Vec;

pub const MAX_PARTIES: usize = 64;
pub const MAX_MODELS: usize = 16;
pub const MAX_OUTPUTS: usize = 256;
pub const MAX_MIN_GROUP_CONSTRAINTS: usize = 256;
pub const MAX_LEGACY_KEYS: usize = 64;

/// The maximum number of operators in a plan, counting each reference to a view.
pub const MAX_OPERATORS: usize = 4000;

/// The maximum number of inputs of one inner join.
pub const MAX_JOIN_INPUTS: usize = 64;

/// The maximum number of output columns of an operator.
pub const MAX_COLUMNS: usize = 1000;

/// The maximum total width of an operator's text columns.
pub const MAX_ROW_CHARS: usize = 16_000;

/// The maximum total width of the text that a query computes for one row.
pub const MAX_COMPUTED_CHARS: usize = 1_000_000;

/// The maximum total width of the text keys of one join.
pub const MAX_KEY_CHARS: usize = 2 * MAX_ROW_CHARS;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PlanError {
    #[error("it has more than {0} {1}")]
    TooMany(usize, &'static str),
    #[error("{0} is malformed")]
    Malformed(&'static str),
    #[error(
        "a parameter has no value, or the uses of text parameters come to more than {MAX_PARAMETER_CHARS} characters; declare them shorter"
    )]
    Parameter,
}

/// A plan that [`Plan::validate`] has passed.
#[derive(Clone, Debug)]
pub struct ValidPlan(pub(crate) Plan);

impl core::ops::Deref for ValidPlan {
    type Target = Plan;

    fn deref(&self) -> &Plan {
        &self.0
    }
}

type ValidationResult<T = ()> = Result<T, PlanError>;

fn require(condition: bool, description: &'static str) -> ValidationResult {
    if condition { Ok(()) } else { Err(PlanError::Malformed(description)) }
}

fn check_limit(count: usize, limit: usize, description: &'static str) -> ValidationResult {
    if count <= limit { Ok(()) } else { Err(PlanError::TooMany(limit, description)) }
}

fn check_row(attributes: &[Attribute]) -> ValidationResult {
    check_limit(attributes.len(), MAX_COLUMNS, "columns in one row")?;
    let chars = attributes.iter().map(|attribute| complexity::get_text_chars(attribute.ty));
    check_limit(chars.sum(), MAX_ROW_CHARS, "characters of text in one row")?;
    let is_distinct = collect_ids(attributes).len() == attributes.len();
    let is_valid =
        |attribute: &Attribute| attribute.ty.is_valid() && attribute.id < ColumnId::RESERVED;
    require(is_distinct && attributes.iter().all(is_valid), "a list of columns")
}

fn check_operator_count(operator_count: usize) -> ValidationResult {
    check_limit(operator_count, MAX_OPERATORS, "steps, counting each use of a view")
}

fn check_size(max_rows: Option<u64>, attributes: &[Attribute]) -> ValidationResult {
    let pages = max_rows
        .map_or(0, |rows| BlockLayout::new(attributes, TextCapacity::Full).count_pages(rows));
    if pages <= MAX_PAGES.into() {
        Ok(())
    } else {
        Err(PlanError::TooMany(1, "TB in a declared size"))
    }
}

fn check_expr(expr: &Expr, attributes: &[Attribute]) -> ValidationResult {
    let mut are_columns_valid = true;
    let mut is_parameter_free = true;
    expr.walk(&mut |subexpression| match *subexpression.op() {
        Op::Column(id, ty) => {
            are_columns_valid &=
                find_attribute(attributes, id).is_some_and(|attribute| attribute.ty == ty)
        }
        Op::Parameter(..) => is_parameter_free = false,
        _ => {}
    });
    require(are_columns_valid, "an expression")?;
    if is_parameter_free { Ok(()) } else { Err(PlanError::Parameter) }
}

fn check_conditions(conditions: &[Expr]) -> ValidationResult {
    require(conditions.iter().all(|condition| condition.ty() == Type::Boolean), "a condition")
}

/// Whether each attribute has the type of the field at its index, and is nullable if that field is.
fn matches_fields(attributes: &[Attribute], fields: &[Field]) -> bool {
    let is_match = |(attribute, field): (&Attribute, &Field)| {
        attribute.ty == field.ty && attribute.nullable >= field.nullable
    };
    attributes.len() == fields.len() && attributes.iter().zip(fields).all(is_match)
}

impl Plan {
    pub fn validate(self) -> ValidationResult<ValidPlan> {
        check_limit(self.parties.len(), MAX_PARTIES, "parties")?;
        check_limit(self.models.len(), MAX_MODELS, "models")?;
        check_limit(self.outputs.len(), MAX_OUTPUTS, "outputs")?;
        let persisted_count =
            self.models.iter().filter(|model| model.persistence.is_persisted()).count();
        check_limit(persisted_count, MAX_PERSISTED_MODELS, "kept models")?;
        let constraint_count =
            self.models.iter().map(|model| model.min_group_constraints.len()).sum();
        check_limit(
            constraint_count,
            MAX_MIN_GROUP_CONSTRAINTS,
            "`min_group` constraints on models",
        )?;
        let mut operator_count = self.inputs.len();
        self.queries().for_each(|query| query.root.walk(&mut |_| operator_count += 1));
        check_operator_count(operator_count)?;

        let is_valid_party_list = |list: &[u16]| {
            list.is_sorted_by(|a, b| a < b)
                && list.last().is_some_and(|&last| usize::from(last) < self.parties.len())
        };
        for table in &self.tables {
            check_limit(table.fields.len(), MAX_COLUMNS, "columns in one table")?;
            let are_types_valid = table.fields.iter().all(|field| field.ty.is_valid());
            let mut sample_columns = table.sample.iter().flat_map(|sample| &sample.columns);
            let is_sample_valid = sample_columns.all(|id| (id.0 as usize) < table.fields.len());
            require(
                are_types_valid && is_sample_valid && is_valid_party_list(&table.owners),
                "a table",
            )?;
        }
        for input in &self.inputs {
            let table = self.tables.get(usize::from(input.table));
            let table = table.filter(|table| table.owners.contains(&input.party));
            let table = table.ok_or(PlanError::Malformed("an input"))?;
            let attributes = table.get_attributes();
            input
                .filter
                .iter()
                .chain(&input.columns)
                .try_for_each(|expr| check_expr(expr, &attributes))?;
            check_conditions(&input.filter)?;
            check_row(&input.get_row_attributes(table))?;
            let stream_attributes =
                input.get_attributes(table).ok_or(PlanError::Malformed("an input"))?;
            check_row(&stream_attributes)?;
            check_size(input.max_rows, &stream_attributes)?;
            require(input.grouping.is_none() || input.max_rows.is_some(), "an input")?;
        }
        for (index, model) in self.models.iter().enumerate() {
            self.check_query(&model.training, &self.models[..index], &[])?;
            require(model.spec.is_valid(&model.training.fields), "a model")?;
            let available = model.training.root.get_attributes();
            let is_valid_constraint = |constraint: &MinGroupConstraint| {
                let MinGroupConstraint { subjects, always_true_column, .. } = constraint;
                !subjects.is_empty()
                    && subjects.iter().all(|&id| find_attribute(&available, id).is_some())
                    && find_attribute(&available, *always_true_column)
                        .is_some_and(|attribute| attribute.ty == Type::Boolean)
            };
            require(model.min_group_constraints.iter().all(is_valid_constraint), "a release rule")?;
            // A stored model has no training rows in which to count subjects.
            require(
                model.persistence.stored_model.is_none() || model.min_group_constraints.is_empty(),
                "a kept model",
            )?;
        }
        for check in &self.checks {
            self.check_query(&check.query, &self.models, &[])?;
            require(
                matches!(check.query.fields[..], [Field { ty: Type::Boolean, .. }]),
                "a check",
            )?;
        }
        for output in &self.outputs {
            self.check_output_queries(output)?;
            let mut attributes = output.get_released_attributes();
            if let Some(RowRouting { columns, recipient }) = &output.routing {
                let is_text = |attributes: &[Attribute], id| {
                    find_attribute(attributes, id).is_some_and(|attribute| attribute.ty.is_text())
                };
                let is_recipient_valid = find_attribute(&attributes, *recipient).is_none()
                    && is_text(&output.query.root.get_attributes(), *recipient);
                require(
                    is_recipient_valid && columns.iter().all(|&id| is_text(&attributes, id)),
                    "a release rule",
                )?;
                require(output.sort_columns.iter().all(|(id, _)| id != recipient), "an output")?;
            }
            check_size(output.max_rows, &attributes)?;
            output.sort_columns.iter().try_for_each(|(_, expr)| check_expr(expr, &attributes))?;
            attributes.extend(
                output.sort_columns.iter().map(|(id, expr)| Attribute::from_expr(*id, expr, &[])),
            );
            check_row(&attributes)?;
            let is_order_valid =
                output.order.iter().all(|key| find_attribute(&attributes, key.column).is_some());
            require(is_order_valid && is_valid_party_list(&output.to), "an output")?;
        }
        self.check_complexity()?;
        self.check_legacy_keys()?;
        Ok(ValidPlan(self))
    }

    fn check_complexity(&self) -> ValidationResult {
        let check_computed_chars = |chars| {
            check_limit(chars, MAX_COMPUTED_CHARS, "characters of computed text in one query")
        };
        // Training queries come first, so a model's index in the plan is its index in `earlier`.
        let mut earlier = Vec::new();
        let mut operator_count = self.inputs.len();
        for query in self.queries() {
            let complexity = PlanComplexity::measure(&query.root, &earlier);
            operator_count = operator_count.saturating_add(complexity.operator_count);
            check_operator_count(operator_count)?;
            check_limit(
                complexity.depth,
                MAX_PLAN_DEPTH,
                "nested steps, counting each table of a join",
            )?;
            check_computed_chars(complexity.char_count)?;
            earlier.push(complexity);
        }
        self.outputs.iter().try_for_each(|output| {
            check_computed_chars(complexity::count_computed_chars(
                output.sort_columns.iter().map(|(_, expr)| expr),
            ))
        })
    }

    /// Checks that each call uses a key of the matching kind, and that no input expression or
    /// output sort column uses a key.
    fn check_legacy_keys(&self) -> ValidationResult {
        check_limit(self.legacy_keys.len(), MAX_LEGACY_KEYS, "legacy keys")?;
        for (index, key) in self.legacy_keys.iter().enumerate() {
            let is_distinct = self.legacy_keys[..index].iter().all(|other| other.name != key.name);
            require(is_distinct && usize::from(key.owner) < self.parties.len(), "a legacy key")?;
        }
        let input_exprs =
            self.inputs.iter().flat_map(|input| input.filter.iter().chain(&input.columns));
        let sort_exprs =
            self.outputs.iter().flat_map(|output| &output.sort_columns).map(|(_, expr)| expr);
        let mut are_uses_valid = !input_exprs.chain(sort_exprs).any(Expr::uses_key);
        for query in self.queries() {
            query.root.walk(&mut |node| {
                for (_, call) in node.operator.exprs().into_iter().flat_map(Expr::find_keyed_calls)
                {
                    let key = self.find_legacy_key(&call.key);
                    are_uses_valid &=
                        key.is_some_and(|key| key.kind == call.function.get_key_kind());
                }
            });
        }
        require(are_uses_valid, "a legacy key's use")
    }

    fn check_output_queries(&self, output: &Output) -> ValidationResult {
        let aggregates = output.release.aggregates();
        for (index, aggregate) in aggregates.iter().enumerate() {
            let earlier = &aggregates[..index];
            self.check_result(&aggregate.rows, &self.models, earlier)?;
            for keys in aggregate.queries().skip(1) {
                self.check_query(keys, &self.models, earlier)?;
            }
            let fields = aggregate.result_fields().into_iter().zip(0..);
            check_row(&Vec::from_iter(fields.map(|(field, id)| field.to_attribute(ColumnId(id)))))?;
        }
        self.check_query(&output.query, &self.models, aggregates)?;
        let available = output.query.root.get_attributes();
        let is_available = |attribute: &Attribute| {
            find_attribute(&available, attribute.id)
                .is_some_and(|available| available.ty == attribute.ty)
        };
        let columns = output.release.as_noisy().map(|release| release.columns.len());
        let are_margins_valid = output.get_released_attributes().iter().all(is_available)
            && columns.is_none_or(|count| count == output.query.columns.len());
        require(are_margins_valid, "an output's margins")
    }

    /// Checks a query that is not the rows of a noisy aggregate. It can scan `aggregates`.
    fn check_query(
        &self,
        query: &Query,
        models: &[Model],
        aggregates: &[NoisyAggregate],
    ) -> ValidationResult {
        require(!query.root.is_partitioned(), "a partition by subject")?;
        self.check_result(query, models, aggregates)
    }

    fn check_result(
        &self,
        query: &Query,
        models: &[Model],
        aggregates: &[NoisyAggregate],
    ) -> ValidationResult {
        let available = self.check_operator_tree(&query.root, models, aggregates)?;
        let declared = query.get_attributes();
        check_row(&declared)?;
        let is_available = |expected: &Attribute| {
            find_attribute(&available, expected.id).is_some_and(|actual| {
                actual.ty == expected.ty && actual.nullable <= expected.nullable
            })
        };
        let is_complete = query.columns.len() == query.fields.len() && !declared.is_empty();
        require(is_complete && declared.iter().all(is_available), "a query's result")
    }

    fn check_operator_tree(
        &self,
        node: &LogicalPlan,
        models: &[Model],
        aggregates: &[NoisyAggregate],
    ) -> ValidationResult<Vec<Attribute>> {
        let inputs =
            node.inputs.iter().map(|input| self.check_operator_tree(input, models, aggregates));
        let inputs: Vec<Vec<Attribute>> = inputs.collect::<ValidationResult<_>>()?;
        let visible = inputs.concat();
        let visible_ids: ColumnSet = collect_ids(&visible);
        require(visible_ids.len() == visible.len(), "an operator's inputs")?;
        require(node.operator.get_referenced_columns().is_subset(&visible_ids), "an operator")?;
        node.operator.exprs().into_iter().try_for_each(|expr| check_expr(expr, &visible))?;
        let attributes =
            node.operator.get_attributes(&inputs).ok_or(PlanError::Malformed("an operator"))?;
        check_row(&attributes)?;

        let get_model = |index: u16| {
            models.get(usize::from(index)).ok_or(PlanError::Malformed("a model's use"))
        };
        match &node.operator {
            Operator::Scan { source, columns } => {
                let is_match = match *source {
                    ScanSource::Unit => columns.is_empty(),
                    ScanSource::NoisyAggregate(index) => {
                        aggregates.get(usize::from(index)).is_some_and(|aggregate| {
                            matches_fields(columns, &aggregate.result_fields())
                        })
                    }
                    ScanSource::Input(index) => {
                        self.inputs.get(usize::from(index)).is_some_and(|input| {
                            let shape = |attribute: &Attribute| (attribute.ty, attribute.nullable);
                            self.get_input_attributes(input)
                                .iter()
                                .map(shape)
                                .eq(columns.iter().map(shape))
                        })
                    }
                    ScanSource::CrossValidate { model: index, folds, staged, .. } => {
                        (2..=MAX_FOLDS).contains(&folds)
                            && get_model(index)?
                                .get_staged_fields(Model::get_cross_validation_fields, staged)
                                .is_some_and(|fields| matches_fields(columns, &fields))
                    }
                    ScanSource::ModelTable { model: index, function, min_group_index } => {
                        let model = get_model(index)?;
                        let constraint_count = model.min_group_constraints.len();
                        let fields = model.get_table_function_fields(function);
                        min_group_index.is_none_or(|index| usize::from(index) < constraint_count)
                            && fields.is_some_and(|fields| matches_fields(columns, &fields))
                    }
                };
                require(is_match, "a scan")?;
            }
            Operator::Predict { model: index, features, columns, staged, .. } => {
                let model = get_model(*index)?;
                let available = features.iter().filter_map(|&id| find_attribute(&visible, id));
                let are_types_valid = features.len() == model.spec.features().len()
                    && available.zip(model.features()).all(|(actual, expected)| {
                        find_common_type([actual.ty, expected.ty]).is_some()
                    });
                let are_columns_valid = model
                    .get_staged_fields(Model::get_prediction_fields, *staged)
                    .is_some_and(|fields| matches_fields(columns, &fields));
                require(are_types_valid && are_columns_valid, "a prediction")?;
            }
            Operator::Join(conditions) | Operator::BinaryJoin(_, conditions) => {
                check_limit(inputs.len(), MAX_JOIN_INPUTS, "tables in one join")?;
                check_limit(
                    complexity::count_key_chars(conditions),
                    MAX_KEY_CHARS,
                    "characters in one join's keys",
                )?;
                check_conditions(conditions)?;
            }
            Operator::Filter(conditions) => check_conditions(conditions)?,
            _ => {}
        }
        Ok(attributes)
    }
}
