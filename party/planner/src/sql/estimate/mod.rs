//! Lowers the estimators for a randomized-response column to counts and arithmetic.

mod provenance;

use super::error::{LocateError, Result, reject_unsupported};
use super::expr::ExpressionBinder;
use super::expr_builder::{self, BuildResult};
use super::min_group::TableReference;
use super::scalar::bind_scalar;
use crate::randomized_response;
use sqlparser::ast;
use strongroom_protocol::expr::ArithmeticOp::{Add, Divide, Multiply, Subtract};
use strongroom_protocol::expr::{ColumnId, Comparison, Expr};
use strongroom_protocol::logical_plan::{AggregateFunction, find_attribute};
use strongroom_protocol::plan::RandomizedResponse;
use strongroom_protocol::types::{Type, Value, double_to_key};

pub(super) const FUNCTION_NAMES: [&str; 4] =
    ["epsilon", "estimate", "estimate_high", "estimate_low"];

/// The z-score of a two-sided 95% confidence interval.
const Z_95: f64 = 1.959963984540054;

pub(super) const SELECTION_BIAS_MESSAGE: &str = "the rows of an estimate cannot be chosen or grouped by the \
    disguised answer itself, which would bias it; use another column";

impl ExpressionBinder<'_, '_> {
    pub(super) fn bind_estimate(
        &mut self,
        name: &str,
        call: &ast::Function,
        args: &[&ast::Expr],
        is_distinct: bool,
    ) -> Result<Expr> {
        reject_unsupported([(
            is_distinct || call.over.is_some(),
            "DISTINCT or OVER in an estimate",
        )])?;
        let (&[sql], Some(rel)) = (args, self.rows) else {
            return Err(format!("`{name}` takes one argument, a disguised column").into());
        };
        let answer = self.bind_expr(sql)?;
        let contract = self.binder.contract;
        let references = self.binder.table_references.clone();
        let find_mechanism = |reference: &TableReference| {
            let index = reference.columns.iter().position(|&id| Some(id) == answer.as_column())?;
            randomized_response::find_config(
                &contract.tables[usize::from(reference.table)],
                ColumnId(index as u32),
            )
        };
        let Some((reference, mechanism)) =
            references.iter().find_map(|reference| Some((reference, find_mechanism(reference)?)))
        else {
            return Err(format!(
                "`{name}` needs a column that its table lists under `disguise`, not an expression of it"
            ))
            .located_at(sql);
        };
        if name == "epsilon" {
            // The unused count makes this call an aggregate, with one result per group.
            self.register_aggregate(AggregateFunction::Count, None, false)?;
            return Ok(bind_scalar(
                "ln",
                vec![double_literal(randomized_response::get_likelihood_ratio(mechanism))],
            )?);
        }

        let same_table = references.iter().filter(|other| other.table == reference.table);
        let answers = same_table.map(|other| other.columns[mechanism.column.0 as usize]).collect();
        let dependent_columns = provenance::find_dependent_columns(rel, answers)
            .ok_or(SELECTION_BIAS_MESSAGE)
            .located_at(sql)?;
        let filter = call.filter.as_ref().map(|filter| self.bind_condition(filter)).transpose()?;
        if filter
            .as_ref()
            .is_some_and(|filter| !filter.collect_columns().is_disjoint(&dependent_columns))
        {
            return Err(SELECTION_BIAS_MESSAGE).located_at(sql);
        }
        self.extracted.answer_dependent_columns.extend(dependent_columns);

        // Owners randomize independently, so a pooled table's `_party` is part of the subject key.
        let table = &contract.tables[usize::from(reference.table)];
        let subject = mechanism.subject.iter().map(|id| &reference.columns[id.0 as usize]);
        let subject = subject.chain(reference.columns.get(table.fields.len()));
        let subject = subject.map(|&id| Some(find_attribute(&self.scope.attrs, id)?.to_expr()));
        let Some(subject) = subject.collect::<Option<Vec<_>>>() else {
            return Err(
                "these rows have lost their subject, or a pooled table's `_party`, to a GROUP BY or \
                 DISTINCT; keep it among the keys",
            )
            .located_at(sql);
        };
        let is_unique_per_subject =
            provenance::is_unique_per_subject(rel, contract, &references, &subject, &answer);

        let mut count = |value: Expr, when: Option<Expr>| {
            let mut conditions = when.into_iter().chain(filter.clone());
            let value = conditions
                .try_fold(value, |value, c| expr_builder::case([(c, value)], expr_builder::null()));
            expr_builder::cast(
                self.register_aggregate(
                    AggregateFunction::Count,
                    Some(value?),
                    !is_unique_per_subject,
                )?,
                Type::Double,
            )
        };
        let (yes_count, total_count) = if is_unique_per_subject {
            (count(Expr::boolean(true), Some(answer.clone()))?, count(answer, None)?)
        } else {
            // All of a subject's rows use one random draw, so count distinct subjects, not rows.
            let subject = encode_composite_key(subject)?;
            let yes_count = count(subject.clone(), Some(answer.clone()))?;
            let no_count = count(subject, Some(expr_builder::not(answer)?))?;
            (yes_count.clone(), expr_builder::arithmetic(Add, yes_count, no_count)?)
        };
        Ok(estimate_proportion(name, mechanism, yes_count, total_count)?)
    }
}

fn double_literal(value: f64) -> Expr {
    expr_builder::literal(Value::Int(double_to_key(value).into()), Type::Double)
}

/// Encodes `columns` injectively as one value, by prefixing each with its length.
fn encode_composite_key(mut columns: Vec<Expr>) -> BuildResult {
    if columns.len() == 1 {
        return Ok(columns.remove(0));
    }
    let mut encoded = Vec::new();
    for column in columns {
        let text = expr_builder::cast_to_text(column)?;
        encoded.extend([
            bind_scalar("length", vec![text.clone()])?,
            expr_builder::string(":")?,
            text,
        ]);
    }
    bind_scalar("concat", encoded)
}

/// Estimates the true proportion, or one end of its Wilson score interval, by inverting `observed =
/// (1 - p) + (2p - 1) * proportion`, where `p` is the truth probability. The result is clamped to
/// the range from 0 to 1.
fn estimate_proportion(
    name: &str,
    mechanism: &RandomizedResponse,
    yes_count: Expr,
    total_count: Expr,
) -> BuildResult {
    let op = expr_builder::arithmetic;
    let p = randomized_response::get_truth_probability(mechanism);
    let observed = if name == "estimate" {
        op(Divide, yes_count.clone(), total_count.clone())?
    } else {
        let product =
            op(Multiply, yes_count.clone(), op(Subtract, total_count.clone(), yes_count.clone())?)?;
        let radicand =
            op(Add, op(Divide, product, total_count.clone())?, double_literal(Z_95 * Z_95 / 4.0))?;
        // If `p < 0.5` the inverse is decreasing, so the ends of the interval swap.
        let z = if (name == "estimate_high") == (p > 0.5) { Z_95 } else { -Z_95 };
        let half_width = op(Multiply, double_literal(z), bind_scalar("sqrt", vec![radicand])?)?;
        let centre = op(Add, yes_count.clone(), double_literal(Z_95 * Z_95 / 2.0))?;
        op(
            Divide,
            op(Add, centre, half_width)?,
            op(Add, total_count.clone(), double_literal(Z_95 * Z_95))?,
        )?
    };
    let proportion = op(
        Divide,
        op(Subtract, observed, double_literal(1.0 - p))?,
        double_literal(2.0 * p - 1.0),
    )?;
    let proportion = bind_scalar(
        "least",
        vec![double_literal(1.0), bind_scalar("greatest", vec![proportion, double_literal(0.0)])?],
    )?;
    // `greatest` ignores NULL, and would turn a count that `min_group` suppressed into 0.
    let has_counts = expr_builder::compare(
        Comparison::Gt,
        op(Add, yes_count, total_count)?,
        double_literal(0.0),
    )?;
    expr_builder::case([(has_counts, proportion)], expr_builder::null())
}
