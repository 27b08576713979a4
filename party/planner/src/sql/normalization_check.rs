//! Checks that the operands of each text comparison have the same normalization, and normalizes
//! literal operands.

use super::expr_builder;
use crate::lineage::{ColumnDefinition, ColumnMap, LineageAnalysis};
use crate::normalization::{self, are_comparable, describe_steps, normalise};
use std::collections::{BTreeMap, BTreeSet};
use strongroom_protocol::expr::{ColumnId, Comparison, Expr, Op};
use strongroom_protocol::logical_plan::{AggregateFunction, LogicalPlan};
use strongroom_protocol::parameter::{Parameter, ParameterBounds};
use strongroom_protocol::plan::{NormalizationStep, Table};
use strongroom_protocol::types::Value;

type CheckResult<T = ()> = Result<T, String>;

/// The columns and constants that a text expression can equal. Empty for a function's result.
#[derive(Clone, Default)]
pub(super) struct TextSources {
    /// The normalization steps of each source column, by `table.column`.
    columns: BTreeMap<String, Vec<NormalizationStep>>,
    constants: BTreeSet<String>,
    /// The name of a source parameter that has no `among` list.
    open_parameter: Option<String>,
}

impl FromIterator<TextSources> for TextSources {
    fn from_iter<T: IntoIterator<Item = TextSources>>(items: T) -> TextSources {
        let mut merged = TextSources::default();
        for sources in items {
            merged.columns.extend(sources.columns);
            merged.constants.extend(sources.constants);
            merged.open_parameter = merged.open_parameter.or(sources.open_parameter);
        }
        merged
    }
}

impl TextSources {
    fn find_normalized_column(&self) -> Option<(&String, &Vec<NormalizationStep>)> {
        self.columns.iter().find(|(_, steps)| !steps.is_empty())
    }

    /// Whether a source column is comparable with one normalized by `steps`, or there is no column.
    fn is_compatible_with(&self, steps: &[NormalizationStep]) -> bool {
        self.columns.is_empty()
            || self.columns.values().any(|column_steps| are_comparable(column_steps, steps))
    }

    fn check_against(&self, other: &TextSources) -> CheckResult {
        let Some((name, steps)) =
            self.columns.iter().find(|(_, steps)| !other.is_compatible_with(steps))
        else {
            return Ok(());
        };
        let Some((other, other_steps)) = other.columns.first_key_value() else { return Ok(()) };
        Err(format!(
            "`{name}` is {} and `{other}` is {}, so equal values may not match; give both the same \
             `normalise`",
            describe_steps(steps),
            describe_steps(other_steps)
        ))
    }
}

pub(super) struct NormalizationTracker<'a> {
    parameters: &'a [Parameter],
    /// False if no table has a normalized column. Every check then passes.
    is_enabled: bool,
    sources: ColumnMap<TextSources>,
}

impl LineageAnalysis for NormalizationTracker<'_> {
    type Value = TextSources;

    fn get_columns_mut(&mut self) -> &mut ColumnMap<TextSources> {
        &mut self.sources
    }

    fn derive_column(
        &self,
        _plan: &LogicalPlan,
        _id: ColumnId,
        definition: ColumnDefinition,
    ) -> Option<TextSources> {
        match definition {
            ColumnDefinition::Projection(expr) => Some(self.trace_expr(expr)),
            ColumnDefinition::Union(sources) => {
                Some(sources.iter().map(|&source| self.get_column_sources(source)).collect())
            }
            ColumnDefinition::Aggregate {
                function: AggregateFunction::Min | AggregateFunction::Max,
                argument,
                ..
            } => Some(self.get_column_sources(argument?)),
            _ => None,
        }
    }
}

impl<'a> NormalizationTracker<'a> {
    pub fn new(tables: &[Table], parameters: &'a [Parameter]) -> NormalizationTracker<'a> {
        let is_enabled = tables.iter().any(|table| !table.normal_forms.is_empty());
        NormalizationTracker { parameters, is_enabled, sources: BTreeMap::new() }
    }

    /// Records that `ids` are the columns of `table`, in order.
    pub fn declare_table(&mut self, table: &Table, ids: impl IntoIterator<Item = ColumnId>) {
        let columns = table.fields.iter().zip(table.get_attributes()).zip(ids);
        for ((field, attr), id) in
            columns.filter(|((field, _), _)| self.is_enabled && field.ty.is_text())
        {
            let column = (
                format!("{}.{}", table.name, field.name),
                normalization::get_column_steps(table, attr.id).into(),
            );
            self.sources
                .insert(id, TextSources { columns: [column].into(), ..TextSources::default() });
        }
    }

    /// Records the sources of each column that `plan` defines.
    pub fn trace_plan(&mut self, plan: &LogicalPlan) {
        if self.is_enabled {
            LineageAnalysis::trace_plan(self, plan);
        }
    }

    /// Records the `result` column of an aggregate or a window function. A text result is always
    /// one of the values of `arg`.
    pub fn record_selected_value(&mut self, result: &Expr, arg: Option<&Expr>) {
        if let Some((id, arg)) = result.as_column().zip(arg).filter(|_| result.ty().is_text()) {
            self.sources.insert(id, self.trace_expr(arg));
        }
    }

    fn get_column_sources(&self, id: ColumnId) -> TextSources {
        self.sources.get(&id).cloned().unwrap_or_default()
    }

    fn trace_expr(&self, expr: &Expr) -> TextSources {
        let constants = |values: &[Value]| {
            let text = |value: &Value| {
                if let Value::Text(text) = value { Some(text.clone()) } else { None }
            };
            TextSources {
                constants: values.iter().filter_map(text).collect(),
                ..TextSources::default()
            }
        };
        let args = expr.args().iter();
        match expr.op() {
            _ if !self.is_enabled || !expr.ty().is_text() => TextSources::default(),
            Op::Column(id, _) => self.get_column_sources(*id),
            Op::Literal(value, _) => constants(std::slice::from_ref(value)),
            Op::Parameter(name, _) => {
                match self.parameters.iter().find(|parameter| parameter.name == *name) {
                    Some(Parameter { bounds: ParameterBounds::Among(values), .. }) => {
                        constants(values)
                    }
                    _ => {
                        TextSources { open_parameter: Some(name.clone()), ..TextSources::default() }
                    }
                }
            }
            Op::NullIf => self.trace_expr(&expr.args()[0]),
            Op::Cast(_) | Op::Case | Op::Coalesce | Op::Greatest | Op::Least | Op::Single => {
                args.map(|arg| self.trace_expr(arg)).collect()
            }
            _ => TextSources::default(),
        }
    }

    /// Checks the operands of an equality, and normalizes a literal with the other operand's steps.
    pub fn prepare_equality_operands(&self, left: Expr, right: Expr) -> CheckResult<[Expr; 2]> {
        self.check_operands([&left, &right])?;
        Ok([self.normalize_operand(left.clone(), &right)?, self.normalize_operand(right, &left)?])
    }

    pub fn build_comparison(
        &self,
        comparison: Comparison,
        left: Expr,
        right: Expr,
    ) -> CheckResult<Expr> {
        let is_equality = matches!(comparison, Comparison::Eq | Comparison::Ne);
        let [left, right] =
            if is_equality { self.prepare_equality_operands(left, right)? } else { [left, right] };
        expr_builder::compare(comparison, left, right)
    }

    pub fn build_not_distinct(&self, left: Expr, right: Expr) -> CheckResult<Expr> {
        let [left, right] = self.prepare_equality_operands(left, right)?;
        expr_builder::not_distinct(left, right)
    }

    pub fn build_in_list(&self, value: Expr, list: Vec<Expr>) -> CheckResult<Expr> {
        if !self.is_enabled || !value.ty().is_text() {
            return expr_builder::in_list(value, list);
        }
        let mut list_items = Vec::new();
        let mut comparisons = Vec::new();
        for item in list {
            match self.prepare_equality_operands(value.clone(), item)? {
                [operand, item] if operand == value => list_items.push(item),
                [operand, item] => {
                    comparisons.push(expr_builder::compare(Comparison::Eq, operand, item)?)
                }
            }
        }
        comparisons.push(expr_builder::in_list(value, list_items)?);
        expr_builder::combine_conditions(Op::Or, comparisons)
    }

    /// Rejects operands whose source columns have different normalizations.
    pub fn check_operands(&self, [left, right]: [&Expr; 2]) -> CheckResult {
        let left = self.trace_expr(left);
        let right = self.trace_expr(right);
        left.check_against(&right).and(right.check_against(&left))
    }

    /// Rejects a column of a set operation whose `branches` have different normalizations.
    pub fn check_branches(&self, branches: impl IntoIterator<Item = ColumnId>) -> CheckResult {
        let mut earlier = TextSources::default();
        for id in branches {
            let sources = self.get_column_sources(id);
            earlier.check_against(&sources).and(sources.check_against(&earlier))?;
            earlier.columns.extend(sources.columns);
        }
        Ok(())
    }

    /// Returns `expr`, normalized like `other` if it is a literal. Fails if `expr` has no source
    /// column, and can take a value that a normalized `other` never equals.
    fn normalize_operand(&self, expr: Expr, other: &Expr) -> CheckResult<Expr> {
        let sources = self.trace_expr(&expr);
        let other = self.trace_expr(other);
        let Some((name, steps)) =
            other.find_normalized_column().filter(|_| sources.columns.is_empty())
        else {
            return Ok(expr);
        };
        let column = format!("`{name}` is {}", describe_steps(steps));
        if let Some(parameter) = sources.open_parameter {
            return Err(format!(
                "{column}, and `${parameter}` might not be; list its values under `among`"
            ));
        }
        for text in sources.constants.difference(&other.constants) {
            match normalise(steps, text) {
                Err(reason) => return Err(format!("{column}, and '{text}' {reason}")),
                Ok(normalized) if normalized.is_empty() => {
                    return Err(format!("{column}, so it is NULL where it was blank; use IS NULL"));
                }
                Ok(normalized) if normalized == *text => {}
                Ok(normalized) if expr.as_literal().is_some() => {
                    return expr_builder::string(&normalized);
                }
                Ok(normalized) => {
                    return Err(format!("{column}, so it is never '{text}'; write '{normalized}'"));
                }
            }
        }
        Ok(expr)
    }

    /// Rejects a LIKE `pattern` with characters that normalization removes from `value`.
    pub fn check_pattern(&self, value: &Expr, pattern: &Expr) -> CheckResult {
        let sources = self.trace_expr(value);
        let (Some((name, steps)), Some(Value::Text(pattern))) =
            (sources.find_normalized_column(), pattern.as_literal())
        else {
            return Ok(());
        };
        let character_steps: Vec<NormalizationStep> = match steps[..] {
            [NormalizationStep::Email] => vec![NormalizationStep::Case],
            _ => steps.iter().filter(|&step| *step < NormalizationStep::Trim).cloned().collect(),
        };
        match normalise(&character_steps, pattern)? {
            normalized if normalized == *pattern => Ok(()),
            normalized => Err(format!(
                "`{name}` is {}, so write the pattern as '{normalized}'",
                describe_steps(steps)
            )),
        }
    }
}
