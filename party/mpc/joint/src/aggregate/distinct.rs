//! Compiles COUNT(DISTINCT) where each operand can deduplicate its rows locally.
//!
//! That requires the distinct value to determine the join key and, for a pooled table, the owner of
//! the row.

use super::algebra::{Monomial, Polynomial, multiply_polynomials};
use crate::exprs::CompileResult;
use crate::join_term::{JoinTerm, strip_widening_casts};
use std::iter::zip;
use strongroom_protocol::expr::{ColumnId, Expr, Op, TextFunction};
use strongroom_protocol::types::Value;

const SHARED_VALUES_REASON: &str = "it counts distinct values that several parties' rows may share; DISTINCT \
    works on the key of a join, or for each `_party` of a pooled table";

/// Returns, for each join term, the polynomial whose sum is the number of distinct values of
/// `columns` among the rows where `counted` is not NULL.
pub fn compile_distinct_counts(
    join_terms: &[JoinTerm],
    columns: &[ColumnId],
    counted: Option<ColumnId>,
) -> CompileResult<Vec<Polynomial>> {
    let mut counts = Vec::new();
    let mut earlier_determined = Vec::<Vec<Vec<Expr>>>::new();
    for join_term in join_terms {
        let Some((mut term, values)) = compile_counted_rows(join_term, columns, counted)? else {
            counts.push(Polynomial::new());
            continue;
        };
        let determined = |(&id, value): (_, &Expr)| match Some(id) == counted {
            true => list_determined_exprs(strip_null_guard(value)),
            false => list_determined_exprs(value),
        };
        let determined: Vec<Vec<Expr>> = zip(columns, &values).map(determined).collect();
        let is_determined =
            |key: &Expr| determined.iter().flatten().any(|determined| determined == key);
        let key_width = join_term.operands[0].key.len();
        let includes_key = (0..key_width).all(|index| {
            join_term.operands.iter().any(|operand| is_determined(&operand.key[index]))
        });
        if join_term.is_negative
            || !includes_key
            || !earlier_determined.iter().all(|other| are_disjoint(other, &determined))
        {
            return Err(SHARED_VALUES_REASON.into());
        }
        earlier_determined.push(determined);
        term.factors.iter_mut().for_each(|factor| factor.distinct = Some(Vec::new()));
        for value in values {
            let operand_index = join_term.find_operand(&value).ok_or(SHARED_VALUES_REASON)?;
            term.factors[operand_index].distinct.get_or_insert_default().push(value);
        }
        counts.push(vec![term]);
    }
    Ok(counts)
}

/// Returns the indicator of the counted rows of `join_term` and the expressions for `columns`, or
/// `None` if no row is counted.
fn compile_counted_rows(
    join_term: &JoinTerm,
    columns: &[ColumnId],
    counted: Option<ColumnId>,
) -> CompileResult<Option<(Monomial, Vec<Expr>)>> {
    let cases = |&id: &ColumnId| match Some(id) == counted {
        true => {
            let require_not_null = |(when, case): (Polynomial, Expr)| {
                Ok((multiply_polynomials(&when, &join_term.compile_not_null(&case)?)?, case))
            };
            join_term
                .split_cases(join_term.get_column(id))?
                .into_iter()
                .map(require_not_null)
                .collect()
        }
        false => Ok(vec![(join_term.make_constant(1), join_term.get_column(id).clone())]),
    };
    let mut combinations = join_term.combine_cases(columns.iter().map(cases))?;
    let Some((when, values)) = combinations.pop() else { return Ok(None) };
    let join_condition = Expr::conjunction(join_term.cross_party_conditions.clone());
    let join_indicator = join_term.compile_indicator(&join_condition, true)?;
    match &multiply_polynomials(&join_indicator, &when)?[..] {
        [] => Ok(None),
        [term @ Monomial { weight: 1, .. }] if combinations.is_empty() => {
            Ok(Some((term.clone(), values)))
        }
        _ => Err("it counts distinct values among rows that a condition on several parties' \
            columns chooses; give each party's columns a condition of their own"
            .into()),
    }
}

/// Returns the value of `expr` where it is not NULL.
fn strip_null_guard(expr: &Expr) -> &Expr {
    match (expr.op(), expr.args()) {
        (Op::Case, [_, then, otherwise]) if otherwise.as_literal() == Some(&Value::Null) => {
            strip_null_guard(then)
        }
        _ => expr,
    }
}

/// Whether two join terms have different literals at the same position, so that they share no
/// value.
fn are_disjoint(one: &[Vec<Expr>], other: &[Vec<Expr>]) -> bool {
    let same_length = zip(one, other).filter(|(a, b)| a.len() == b.len());
    same_length.flat_map(|(a, b)| zip(a, b)).any(|(a, b)| {
        a.ty().is_text() == b.ty().is_text()
            && a.as_literal().zip(b.as_literal()).is_some_and(|(a, b)| a != b)
    })
}

/// Returns the expressions whose values `expr` determines. Recognises the encoding that `estimate`
/// uses for a multi-column subject: `length:value` for each column, concatenated.
fn list_determined_exprs(expr: &Expr) -> Vec<Expr> {
    let text = |expr: &Expr| match expr.as_literal() {
        Some(Value::Text(text)) => Some(text.clone()),
        _ => None,
    };
    let column = |[length, colon, column]: &[Expr; 3]| {
        let length = strip_text_conversion(length);
        let column = strip_text_conversion(column);
        let is_length = match (length.op(), text(column)) {
            (Op::Text(TextFunction::Length), _) => {
                strip_text_conversion(&length.args()[0]) == column
            }
            (_, Some(literal)) => text(length) == Some(literal.chars().count().to_string()),
            _ => false,
        };
        (is_length && text(colon)? == ":").then(|| strip_widening_casts(column).clone())
    };
    let columns = match (expr.op(), expr.args().as_chunks()) {
        (Op::Text(TextFunction::Concat), (chunks, [])) => chunks.iter().map(column).collect(),
        _ => None,
    };
    columns.unwrap_or_else(|| vec![strip_widening_casts(expr).clone()])
}

/// Removes the cast and COALESCE that `concat` adds to an argument.
fn strip_text_conversion(expr: &Expr) -> &Expr {
    match (expr.op(), expr.args()) {
        (Op::Coalesce, [value, empty]) if empty.as_literal() == Some(&Value::Text("".into())) => {
            strip_text_conversion(value)
        }
        (Op::Cast(to), [value]) if to.is_text() && to.chars() >= value.ty().chars() => {
            strip_text_conversion(value)
        }
        _ => expr,
    }
}
