//! Scalar expressions.

use super::aggregate::AggregateCall;
use super::binder::Binder;
use super::error::{LocateError, Result, reject_unsupported, unsupported};
use super::expr_builder::{self, BuildResult};
use super::interval::{self, BoundTerm};
use super::interval_literal::{Qualifier, Unit};
use super::limits;
use super::noisy::DeferredCall;
use super::predicate::{negate_if, to_comparison};
use super::scalar::bind_scalar;
use super::scope::Scope;
use super::select::SelectListItem;
use super::subquery::Subquery;
use super::types::{DeclaredType, convert_type};
use super::window::WindowCall;
use sqlparser::ast::{self, BinaryOperator, Expr as Sql, UnaryOperator};
use strongroom_protocol::expr::{
    ArithmeticOp, ColumnId, ColumnSet, Comparison, Expr, Op, TextFunction,
};
use strongroom_protocol::logical_plan::LogicalPlan;
use strongroom_protocol::types::{MAX_PRECISION, Type, Value};
use strongroom_protocol::typing::make_decimal_type;

/// The scale of `CAST(x AS numeric)` when `x` is a double or text.
const UNSIZED_SCALE: u8 = 16;

/// The aggregates, window functions and subqueries extracted from a clause. Each is replaced in its
/// expression by a reference to its result column.
#[derive(Default)]
pub(super) struct ExtractedExpressions {
    pub aggregates: Vec<AggregateCall>,
    /// In a noisy output, the SQL calls that `aggregates` were lowered from.
    pub deferred_calls: Vec<DeferredCall>,
    pub windows: Vec<WindowCall>,
    pub subqueries: Vec<Subquery>,
    /// The per-group ranks and counts that percentile aggregates read.
    pub ranks: Vec<WindowCall>,
    /// Calls of `grouping`, with their keys.
    pub groupings: Vec<(ColumnId, Vec<Expr>)>,
    /// The columns derived from a randomized answer that an estimate reads. GROUP BY must not use
    /// them.
    pub answer_dependent_columns: ColumnSet,
}

/// Binds the expressions of one clause.
pub(super) struct ExpressionBinder<'a, 'b> {
    pub binder: &'a mut Binder<'b>,
    pub scope: &'a Scope<'a>,
    pub extracted: &'a mut ExtractedExpressions,
    pub clause_name: &'a str,
    pub allows_aggregates: bool,
    pub allows_windows: bool,
    /// The input of the clause's aggregates, if it allows any.
    pub rows: Option<&'a LogicalPlan>,
    pub named_windows: &'a [ast::NamedWindowDefinition],
    /// In ORDER BY, the select list, whose names an expression may use.
    pub select_aliases: Vec<SelectListItem>,
    depth: usize,
}

impl<'a, 'b> ExpressionBinder<'a, 'b> {
    pub fn new(
        binder: &'a mut Binder<'b>,
        scope: &'a Scope<'a>,
        extracted: &'a mut ExtractedExpressions,
        clause_name: &'a str,
    ) -> Self {
        ExpressionBinder {
            binder,
            scope,
            extracted,
            clause_name,
            allows_aggregates: false,
            allows_windows: false,
            rows: None,
            named_windows: &[],
            select_aliases: Vec::new(),
            depth: 0,
        }
    }

    pub fn bind_expr(&mut self, sql: &Sql) -> Result<Expr> {
        self.bind_term(sql, false)?.into_scalar().located_at(sql)
    }

    /// Binds a boolean expression in a context that treats NULL as false, such as WHERE.
    pub fn bind_condition(&mut self, sql: &Sql) -> Result<Expr> {
        self.bind_term(sql, true)?
            .into_scalar()
            .and_then(|expr| expr_builder::coerce(expr, Type::Boolean))
            .located_at(sql)
    }

    pub fn bind_exprs<'s>(
        &mut self,
        expressions: impl IntoIterator<Item = &'s Sql>,
    ) -> Result<Vec<Expr>> {
        expressions.into_iter().map(|sql| self.bind_expr(sql)).collect()
    }

    /// Binds a scalar expression or an interval, within the depth and size limits.
    pub fn bind_term(&mut self, sql: &Sql, is_null_as_false: bool) -> Result<BoundTerm> {
        Ok(match self.bind_unfolded_term(sql, is_null_as_false)? {
            BoundTerm::Scalar(expr) if matches!(expr.op(), Op::Math(_)) => {
                expr_builder::fold_constant(expr).into()
            }
            term => term,
        })
    }

    /// As `bind_term`, but a root, power or logarithm of constant decimals remains a call.
    pub fn bind_unfolded_term(&mut self, sql: &Sql, is_null_as_false: bool) -> Result<BoundTerm> {
        self.depth += 1;
        let term = limits::check_expr_depth(self.depth + 1)
            .and_then(|()| self.bind_term_unchecked(sql, is_null_as_false));
        self.depth -= 1;
        term.and_then(|term| {
            limits::check_expr_size(term.exprs().map(expr_builder::count_nodes).sum())?;
            let depth = term.exprs().map(limits::measure_expr_depth).max();
            limits::check_expr_depth(depth.unwrap_or(0))?;
            Ok(term)
        })
        .located_at(sql)
    }

    fn bind_term_unchecked(&mut self, sql: &Sql, is_null_as_false: bool) -> Result<BoundTerm> {
        Ok(match sql {
            Sql::Nested(inner) => self.bind_unfolded_term(inner, is_null_as_false)?,
            Sql::Interval(interval) => {
                let precision =
                    interval.leading_precision.or(interval.fractional_seconds_precision);
                reject_unsupported([(precision.is_some(), "an interval with a precision")])?;
                let [first, last] = [&interval.leading_field, &interval.last_field].map(|field| {
                    field.as_ref().map(|field| Unit::from_name(&field.to_string())).transpose()
                });
                let last = last?;
                let qualifier = first?.map(|first| Qualifier::new(first, last)).transpose()?;
                interval::parse_literal(&self.bind_expr(&interval.value)?, qualifier)?
            }
            Sql::Cast {
                expr,
                data_type: ast::DataType::Interval { fields: None, precision: None },
                kind: ast::CastKind::Cast | ast::CastKind::DoubleColon,
                format: None,
            } => interval::parse_literal(&self.bind_expr(expr)?, None)?,
            Sql::UnaryOp { op: UnaryOperator::Plus, expr } => match self.bind_term(expr, false)? {
                BoundTerm::Scalar(expr) => expr_builder::coerce_to_number(expr)?.into(),
                interval => interval,
            },
            Sql::UnaryOp { op: UnaryOperator::Minus, expr } => self.bind_negation(expr)?,
            Sql::BinaryOp { op: op @ (BinaryOperator::And | BinaryOperator::Or), .. } => {
                let mut args = Vec::new();
                let mut rest = sql;
                while let Sql::BinaryOp { left, op: next, right } = rest
                    && next == op
                {
                    args.push(&**right);
                    rest = left;
                }
                let args = [rest].into_iter().chain(args.into_iter().rev());
                let args = args.map(|arg| {
                    if is_null_as_false { self.bind_condition(arg) } else { self.bind_expr(arg) }
                });
                let op = if *op == BinaryOperator::And { Op::And } else { Op::Or };
                expr_builder::combine_conditions(op, args.collect::<Result<Vec<_>>>()?)?.into()
            }
            Sql::BinaryOp { left, op, right }
                if let (Sql::Tuple(row), Some(comparison)) = (&**left, to_comparison(op)) =>
            {
                self.compare_rows(comparison, row, right)?.into()
            }
            Sql::BinaryOp { left, op, right } => {
                match (
                    to_comparison(op),
                    self.bind_term(left, false)?,
                    self.bind_term(right, false)?,
                ) {
                    (Some(comparison), BoundTerm::Scalar(a), BoundTerm::Scalar(b)) => {
                        self.binder.normalization.build_comparison(comparison, a, b)?.into()
                    }
                    (_, a, b) => bind_binary_operator(op, a, b)?,
                }
            }
            Sql::Between { expr, negated, low, high } => {
                let value = self.bind_term(expr, false)?;
                let low =
                    interval::compare(Comparison::Ge, value.clone(), self.bind_term(low, false)?)?;
                let high = interval::compare(Comparison::Le, value, self.bind_term(high, false)?)?;
                negate_if(*negated, expr_builder::combine_conditions(Op::And, [low, high])?)?.into()
            }
            Sql::Extract { field, expr, .. } => {
                interval::extract(&field.to_string(), self.bind_term(expr, false)?)?.into()
            }
            Sql::Function(function) => self.bind_function(function)?,
            _ => self.bind_predicate(sql, is_null_as_false)?.into(),
        })
    }

    /// In PostgreSQL, unary minus binds more tightly than `^`. `sqlparser` has the opposite
    /// precedence.
    fn bind_negation(&mut self, sql: &Sql) -> Result<BoundTerm> {
        match sql {
            Sql::BinaryOp { left, op: op @ BinaryOperator::PGExp, right } => {
                bind_binary_operator(op, self.bind_negation(left)?, self.bind_term(right, false)?)
            }
            _ => Ok(self.bind_term(sql, false)?.negate()?),
        }
    }

    pub(super) fn bind_value(&mut self, sql: &Sql) -> Result<Expr> {
        use ast::{CeilFloorKind, DateTimeField::NoDateTime, TrimWhereField};
        Ok(match sql {
            Sql::Identifier(name)
                if name.value.eq_ignore_ascii_case("null") && name.quote_style.is_none() =>
            {
                expr_builder::null()
            }
            Sql::Identifier(name) => match self.resolve_select_alias(name)? {
                Some(expr) => expr,
                None => self.scope.resolve(None, name)?.to_expr(),
            },
            Sql::CompoundIdentifier(identifiers) if identifiers.len() == 2 => {
                self.scope.resolve(Some(&identifiers[0]), &identifiers[1])?.to_expr()
            }
            Sql::Value(ast::ValueWithSpan { value: ast::Value::Placeholder(name), .. }) => {
                self.binder.bind_parameter(name)?
            }
            Sql::Value(value) => bind_literal(&value.value)?,
            Sql::TypedString(typed) => {
                bind_cast(bind_literal(&typed.value.value)?, &typed.data_type)?
            }
            Sql::Cast {
                kind: ast::CastKind::Cast | ast::CastKind::DoubleColon,
                expr,
                data_type,
                format: None,
            } => bind_cast(self.bind_expr(expr)?, data_type)?,
            Sql::Subquery(query) => self.bind_scalar_subquery(query)?,
            Sql::Case { operand, conditions, else_result, .. } => {
                let operand = operand.as_ref().map(|sql| self.bind_expr(sql)).transpose()?;
                if let Some(operand) = &operand {
                    limits::check_copies(operand, conditions.len())?;
                }
                let branch = |branch: &ast::CaseWhen| {
                    let when = match &operand {
                        Some(operand) => {
                            let value = self.bind_expr(&branch.condition)?;
                            self.binder.normalization.build_comparison(
                                Comparison::Eq,
                                operand.clone(),
                                value,
                            )?
                        }
                        None => self.bind_condition(&branch.condition)?,
                    };
                    Ok((when, self.bind_expr(&branch.result)?))
                };
                let branches = conditions.iter().map(branch).collect::<Result<Vec<_>>>()?;
                expr_builder::case(
                    branches,
                    else_result
                        .as_ref()
                        .map_or(Ok(expr_builder::null()), |sql| self.bind_expr(sql))?,
                )?
            }
            Sql::Ceil { expr, field: CeilFloorKind::DateTimeField(NoDateTime) } => {
                bind_scalar("ceil", self.bind_exprs([&**expr])?)?
            }
            Sql::Floor { expr, field: CeilFloorKind::DateTimeField(NoDateTime) } => {
                bind_scalar("floor", self.bind_exprs([&**expr])?)?
            }
            Sql::Position { expr, r#in } => {
                bind_scalar("strpos", self.bind_exprs([&**r#in, expr])?)?
            }
            Sql::Substring { expr, substring_from, substring_for, shorthand, .. } => {
                let start = substring_from
                    .as_ref()
                    .map_or(Ok(expr_builder::int(1)), |sql| self.bind_expr(sql))?;
                let pattern = !shorthand && matches!(start.as_literal(), Some(Value::Text(_)));
                reject_unsupported([(pattern, "a regular expression")])?;
                bind_scalar(
                    "substr",
                    [
                        vec![self.bind_expr(expr)?, start],
                        self.bind_exprs(substring_for.as_deref())?,
                    ]
                    .concat(),
                )?
            }
            Sql::Trim { trim_where, trim_what, expr, trim_characters } => {
                let name = match trim_where {
                    Some(TrimWhereField::Leading) => "ltrim",
                    Some(TrimWhereField::Trailing) => "rtrim",
                    Some(TrimWhereField::Both) | None => "btrim",
                };
                let args = [&**expr]
                    .into_iter()
                    .chain(trim_what.as_deref())
                    .chain(trim_characters.iter().flatten());
                bind_scalar(name, self.bind_exprs(args)?)?
            }
            Sql::GroupingSets(_) | Sql::Cube(_) | Sql::Rollup(_) => {
                return unsupported("a grouping set here");
            }
            _ => return unsupported("this kind of expression"),
        })
    }
}

fn bind_literal(value: &ast::Value) -> Result<Expr> {
    use ast::Value as V;
    Ok(match value {
        V::Number(number, _) => expr_builder::number(&number.replace('_', ""))?,
        V::SingleQuotedString(text)
        | V::EscapedStringLiteral(text)
        | V::UnicodeStringLiteral(text) => expr_builder::string(text)?,
        V::DollarQuotedString(text) => expr_builder::string(&text.value)?,
        V::Boolean(value) => Expr::boolean(*value),
        V::Null => expr_builder::null(),
        _ => return unsupported("this kind of literal"),
    })
}

fn bind_cast(expr: Expr, to: &ast::DataType) -> BuildResult {
    match convert_type(to)? {
        DeclaredType::Sized(ty) => expr_builder::cast(expr, ty),
        DeclaredType::AnyText => expr_builder::cast_to_text(expr),
        DeclaredType::AnyDecimal => expr_builder::coerce_to_number(expr.clone())
            .and_then(expr_builder::cast_to_decimal)
            .or_else(|_| {
                expr_builder::cast(
                    expr,
                    make_decimal_type(MAX_PRECISION - UNSIZED_SCALE, UNSIZED_SCALE),
                )
            }),
    }
}

fn bind_binary_operator(op: &BinaryOperator, a: BoundTerm, b: BoundTerm) -> Result<BoundTerm> {
    use BinaryOperator as B;
    let arithmetic = match op {
        B::Plus => ArithmeticOp::Add,
        B::Minus => ArithmeticOp::Subtract,
        B::Multiply => ArithmeticOp::Multiply,
        B::Divide => ArithmeticOp::Divide,
        B::Modulo => ArithmeticOp::Remainder,
        B::PGExp => {
            return Ok(bind_scalar("power", vec![a.into_scalar()?, b.into_scalar()?])?.into());
        }
        B::StringConcat => {
            let args = [
                expr_builder::cast_to_text(a.into_scalar()?)?,
                expr_builder::cast_to_text(b.into_scalar()?)?,
            ];
            return Ok(expr_builder::call(Op::Text(TextFunction::Concat), args)?.into());
        }
        _ => match to_comparison(op) {
            Some(comparison) => return Ok(interval::compare(comparison, a, b)?.into()),
            None => return unsupported(format_args!("the operator `{op}`")),
        },
    };
    Ok(interval::arithmetic(arithmetic, a, b)?)
}
