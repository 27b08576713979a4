//! Binds predicates: IS, IN, ANY, ALL, EXISTS, LIKE and row comparisons.

use super::error::{LocateError, Result, unsupported};
use super::expr::ExpressionBinder;
use super::expr_builder::{self, BuildResult};
use super::limits;
use super::scalar::bind_scalar;
use sqlparser::ast::{self, BinaryOperator, Expr as Sql, UnaryOperator};
use strongroom_protocol::expr::{Comparison, Expr, Op, TextFunction};
use strongroom_protocol::types::Value;

pub(super) fn to_comparison(op: &BinaryOperator) -> Option<Comparison> {
    Some(match op {
        BinaryOperator::Eq => Comparison::Eq,
        BinaryOperator::NotEq => Comparison::Ne,
        BinaryOperator::Lt => Comparison::Lt,
        BinaryOperator::LtEq => Comparison::Le,
        BinaryOperator::Gt => Comparison::Gt,
        BinaryOperator::GtEq => Comparison::Ge,
        _ => return None,
    })
}

pub(super) fn negate_if(negated: bool, expr: Expr) -> BuildResult {
    if negated { expr_builder::not(expr) } else { Ok(expr) }
}

/// Rewrites an ILIKE `pattern` whose `escape` is a letter, which `lower` would change or introduce.
fn convert_to_backslash_escapes(pattern: &Expr, escape: char) -> BuildResult {
    let Some(Value::Text(pattern)) = pattern.as_literal() else {
        return Err("ILIKE with a letter as its ESCAPE needs a quoted pattern".into());
    };
    let mut converted = String::new();
    let mut chars = pattern.chars();
    while let Some(c) = chars.next() {
        match c {
            _ if c == escape => converted.extend(std::iter::once('\\').chain(chars.next())),
            '\\' => converted.push_str("\\\\"),
            _ => converted.push(c),
        }
    }
    expr_builder::string(&converted)
}

impl ExpressionBinder<'_, '_> {
    pub(super) fn bind_predicate(&mut self, sql: &Sql, is_null_as_false: bool) -> Result<Expr> {
        let mut bind_is = |expr, value| {
            Ok::<_, super::SqlError>(expr_builder::not_distinct(
                self.bind_expr(expr)?,
                Expr::boolean(value),
            )?)
        };
        Ok(match sql {
            Sql::IsTrue(expr) => bind_is(expr, true)?,
            Sql::IsFalse(expr) => bind_is(expr, false)?,
            Sql::IsNotTrue(expr) => expr_builder::not(bind_is(expr, true)?)?,
            Sql::IsNotFalse(expr) => expr_builder::not(bind_is(expr, false)?)?,
            Sql::UnaryOp { op: UnaryOperator::Not, expr } => {
                expr_builder::not(self.bind_expr(expr)?)?
            }
            Sql::IsNull(expr) | Sql::IsUnknown(expr) => {
                expr_builder::is_null(self.bind_expr(expr)?)?
            }
            Sql::IsNotNull(expr) | Sql::IsNotUnknown(expr) => {
                expr_builder::not(expr_builder::is_null(self.bind_expr(expr)?)?)?
            }
            Sql::IsNotDistinctFrom(a, b) | Sql::IsDistinctFrom(a, b) => {
                let a = self.bind_expr(a)?;
                let b = self.bind_expr(b)?;
                negate_if(
                    matches!(sql, Sql::IsDistinctFrom(..)),
                    self.binder.normalization.build_not_distinct(a, b)?,
                )?
            }
            Sql::In { expr, target: ast::InTarget::List(list), negated, .. } => {
                let any = match &**expr {
                    Sql::Tuple(row) => {
                        let mut comparisons = Vec::new();
                        let mut node_count = 0;
                        for other in list {
                            let comparison = self.compare_rows(Comparison::Eq, row, other)?;
                            node_count += expr_builder::count_nodes(&comparison);
                            limits::check_expr_size(node_count)?;
                            comparisons.push(comparison);
                        }
                        expr_builder::combine_conditions(Op::Or, comparisons)?
                    }
                    _ => {
                        let value = self.bind_expr(expr)?;
                        let list = self.bind_exprs(list)?;
                        let is_compared = |item: &&Expr| {
                            item.as_literal().is_none_or(|value| *value == Value::Null)
                        };
                        limits::check_copies(&value, list.iter().filter(is_compared).count())?;
                        self.binder.normalization.build_in_list(value, list)?
                    }
                };
                negate_if(*negated, any)?
            }
            Sql::In { expr, target: ast::InTarget::Subquery(query), negated, .. } => negate_if(
                *negated,
                self.bind_any_subquery(expr, Comparison::Eq, query, is_null_as_false && !negated)?,
            )?,
            Sql::AnyOp { left, compare_op, right, .. } | Sql::AllOp { left, compare_op, right } => {
                let Some(comparison) = to_comparison(compare_op) else {
                    return unsupported(format_args!("ANY or ALL with `{compare_op}`"));
                };
                let is_all = matches!(sql, Sql::AllOp { .. });
                let comparison = if is_all { comparison.negate() } else { comparison };
                negate_if(
                    is_all,
                    self.bind_any(left, comparison, right, is_null_as_false && !is_all)?,
                )?
            }
            Sql::Exists { subquery, negated } => negate_if(*negated, self.bind_exists(subquery)?)?,
            Sql::Like { negated, any: false, expr, pattern, escape_char }
            | Sql::ILike { negated, any: false, expr, pattern, escape_char } => {
                let mut args = self.bind_exprs([&**expr, pattern])?;
                let mut escape = match escape_char
                    .as_ref()
                    .map(|sql| self.bind_expr(sql))
                    .transpose()?
                    .as_ref()
                    .map(Expr::as_literal)
                {
                    None => Some('\\'),
                    Some(Some(Value::Text(text))) if text.chars().count() <= 1 => {
                        text.chars().next()
                    }
                    Some(_) => return Err("ESCAPE takes one quoted character".into()),
                };
                if matches!(sql, Sql::ILike { .. }) {
                    if let Some(letter) = escape.filter(|c| c.is_lowercase() || c.is_uppercase()) {
                        args[1] = convert_to_backslash_escapes(&args[1], letter)?;
                        escape = Some('\\');
                    }
                    args = args
                        .into_iter()
                        .map(|arg| bind_scalar("lower", vec![arg]))
                        .collect::<std::result::Result<_, _>>()?;
                }
                self.binder.normalization.check_pattern(&args[0], &args[1])?;
                negate_if(
                    *negated,
                    expr_builder::call(Op::Text(TextFunction::Like { escape }), args)?,
                )?
            }
            _ => self.bind_value(sql)?,
        })
    }

    /// Compares two row constructors lexicographically.
    pub(super) fn compare_rows(
        &mut self,
        comparison: Comparison,
        row: &[Sql],
        other: &Sql,
    ) -> Result<Expr> {
        let other = match other {
            Sql::Tuple(other) if other.len() == row.len() => other,
            _ => {
                return Err(format!("this must be a row of {} values", row.len()))
                    .located_at(other);
            }
        };
        let pairs: Vec<_> =
            self.bind_exprs(row)?.into_iter().zip(self.bind_exprs(other)?).collect();
        let compare = |comparison, (a, b): &(Expr, Expr)| {
            self.binder.normalization.build_comparison(comparison, a.clone(), b.clone())
        };
        let strict = match comparison {
            Comparison::Eq | Comparison::Ne => {
                let all_equal = pairs.iter().map(|pair| Ok(compare(Comparison::Eq, pair)?));
                let all_equal = expr_builder::combine_conditions(
                    Op::And,
                    all_equal.collect::<Result<Vec<_>>>()?,
                )?;
                return Ok(negate_if(comparison == Comparison::Ne, all_equal)?);
            }
            Comparison::Lt | Comparison::Le => Comparison::Lt,
            Comparison::Gt | Comparison::Ge => Comparison::Gt,
        };
        let (last, leading_pairs) = pairs.split_last().ok_or("a row needs a value")?;
        Ok(leading_pairs.iter().rev().try_fold(compare(comparison, last)?, |later, pair| {
            let tied =
                expr_builder::combine_conditions(Op::And, [compare(Comparison::Eq, pair)?, later])?;
            expr_builder::combine_conditions(Op::Or, [compare(strict, pair)?, tied])
        })?)
    }

    /// Binds `left comparison ANY (right)`, where `right` is a subquery or an array literal.
    fn bind_any(
        &mut self,
        left: &Sql,
        comparison: Comparison,
        right: &Sql,
        is_null_as_false: bool,
    ) -> Result<Expr> {
        match right {
            Sql::Subquery(query) => {
                self.bind_any_subquery(left, comparison, query, is_null_as_false)
            }
            Sql::Array(array) if !array.elem.is_empty() => {
                let left = self.bind_expr(left)?;
                limits::check_copies(&left, array.elem.len())?;
                let items = self.bind_exprs(&array.elem)?;
                let comparisons = items.into_iter().map(|item| {
                    Ok(self.binder.normalization.build_comparison(
                        comparison,
                        left.clone(),
                        item,
                    )?)
                });
                Ok(expr_builder::combine_conditions(
                    Op::Or,
                    comparisons.collect::<Result<Vec<_>>>()?,
                )?)
            }
            _ => unsupported("ANY or ALL of anything but a subquery or ARRAY[…]"),
        }
    }
}
