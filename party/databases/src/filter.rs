//! Translates a scan's filter to a WHERE clause that selects a superset of the matching rows.
//!
//! `NOT` is never emitted, because the complement of a superset is a subset. Negation is pushed
//! down instead: each subexpression is translated for the truth value that is required of it.

use crate::session::{ColumnKind, DatabaseSession, SourceColumn};
use strongroom_party::source::Scan;
use strongroom_protocol::expr::{Comparison, Expr, Op, TextFunction};
use strongroom_protocol::text;
use strongroom_protocol::types::{Type, Value, key_to_double, pow10};

/// Limits on the number of parameters and conditions in a query, and on their nesting depth. Both
/// are below the limits of every supported database.
const MAX_TERMS: usize = 900;
const MAX_DEPTH: usize = 20;

/// A value other than NULL.
#[derive(Clone)]
pub struct Literal {
    pub value: Value,
    pub ty: Type,
}

impl Literal {
    pub fn to_text(&self) -> String {
        let mut formatted = String::new();
        match &self.value {
            Value::Int(value) => text::format(*value, self.ty, &mut formatted),
            Value::Text(text) => formatted.clone_from(text),
            Value::Null => {}
        }
        formatted
    }

    /// Returns the integer representation of a non-text value.
    pub fn get_unscaled_value(&self) -> i128 {
        if let Value::Int(value) = self.value { value } else { 0 }
    }

    /// Returns the value if it is an integer that fits in an `i64`.
    pub fn as_integer(&self) -> Option<i64> {
        let unit = pow10(self.ty.get_precision_and_scale()?.1);
        (self.get_unscaled_value() / unit)
            .try_into()
            .ok()
            .filter(|_| self.get_unscaled_value() % unit == 0)
    }

    pub fn as_double(&self) -> Option<f64> {
        (self.ty == Type::Double).then(|| key_to_double(self.get_unscaled_value() as i64))
    }
}

/// A comparison of a column with one literal, or IN (`Eq`) or NOT IN (`Ne`) with several.
pub struct ColumnPredicate<'a> {
    pub column: &'a SourceColumn,
    /// The contract's type for the column.
    pub ty: Type,
    pub comparison: Comparison,
    pub literals: &'a [Literal],
    placeholders: Vec<String>,
}

impl ColumnPredicate<'_> {
    /// Formats the predicate, with `operand` as the column expression.
    pub fn to_sql(&self, operand: &str) -> String {
        let operator = match (self.comparison, self.literals.len()) {
            (Comparison::Eq, 1) => "=",
            (Comparison::Eq, _) => "IN",
            (Comparison::Ne, 1) => "<>",
            (Comparison::Ne, _) => "NOT IN",
            (Comparison::Lt, _) => "<",
            (Comparison::Le, _) => "<=",
            (Comparison::Gt, _) => ">",
            (Comparison::Ge, _) => ">=",
        };
        match &self.placeholders[..] {
            [only] => format!("{operand} {operator} {only}"),
            several => format!("{operand} {operator} ({})", several.join(", ")),
        }
    }
}

/// Returns the WHERE condition, if any of the filter is translatable, and its parameters.
pub fn translate_filter(
    session: &dyn DatabaseSession,
    scan: &Scan,
    columns: &[&SourceColumn],
) -> (Option<String>, Vec<Literal>) {
    let mut writer =
        ConditionWriter { session, scan, columns, parameters: Vec::new(), term_count: 0 };
    (
        writer.translate_within_limits(&Expr::conjunction(scan.filter.clone()), true, 0),
        writer.parameters,
    )
}

struct ConditionWriter<'a> {
    session: &'a dyn DatabaseSession,
    scan: &'a Scan<'a>,
    columns: &'a [&'a SourceColumn],
    parameters: Vec<Literal>,
    term_count: usize,
}

fn join_conditions(conditions: Vec<String>, separator: &str) -> Option<String> {
    (!conditions.is_empty()).then(|| format!("({})", conditions.join(separator)))
}

/// Whether a cast changes no value.
fn is_widening_cast(from: Type, to: Type) -> bool {
    match from.get_precision_and_scale().zip(to.get_precision_and_scale()) {
        Some(((_, from_scale), (_, to_scale))) => from_scale <= to_scale,
        None => (from, to) == (Type::Date, Type::Timestamp),
    }
}

impl<'a> ConditionWriter<'a> {
    /// Returns a condition that holds at least wherever `expr` equals `truth_value`. `None` selects
    /// all rows.
    fn translate_within_limits(
        &mut self,
        expr: &Expr,
        truth_value: bool,
        depth: usize,
    ) -> Option<String> {
        let saved_parameter_count = self.parameters.len();
        let saved_term_count = self.term_count;
        self.term_count += 1;
        let sql = if depth < MAX_DEPTH {
            self.translate_expr(expr, truth_value, depth + 1)
        } else {
            None
        };
        let sql = sql.filter(|_| self.parameters.len() + self.term_count <= MAX_TERMS);
        if sql.is_none() {
            self.parameters.truncate(saved_parameter_count);
            self.term_count = saved_term_count;
        }
        sql
    }

    fn translate_expr(&mut self, expr: &Expr, truth_value: bool, depth: usize) -> Option<String> {
        let apply_truth_value =
            |comparison: Comparison| if truth_value { comparison } else { comparison.negate() };
        match (expr.op(), expr.args()) {
            (Op::Not, [inner]) => self.translate_within_limits(inner, !truth_value, depth),
            (Op::And | Op::Or, args) => {
                let conditions =
                    args.iter().map(|arg| self.translate_within_limits(arg, truth_value, depth));
                if (*expr.op() == Op::And) == truth_value {
                    join_conditions(conditions.flatten().collect(), " AND ")
                } else {
                    join_conditions(conditions.collect::<Option<_>>()?, " OR ")
                }
            }
            (Op::Literal(value, _), _) => {
                (*value != Value::Int(truth_value.into())).then(|| "1 = 0".into())
            }
            (Op::Column(..), _) => {
                self.translate_comparison(expr, apply_truth_value(Comparison::Eq), &[Value::Int(1)])
            }
            (Op::IsNull, [column]) => self.translate_is_null(column, truth_value),
            (Op::In(values), [column]) => {
                self.translate_comparison(column, apply_truth_value(Comparison::Eq), values)
            }
            (Op::Compare(comparison), [a, b]) => match (a.as_literal(), b.as_literal()) {
                (_, Some(value)) => self.translate_comparison(
                    a,
                    apply_truth_value(*comparison),
                    std::slice::from_ref(value),
                ),
                (value, _) => self.translate_comparison(
                    b,
                    apply_truth_value(comparison.swap_operands()),
                    &[value?.clone()],
                ),
            },
            (Op::NotDistinct, [a, b]) => {
                let (column, value) =
                    b.as_literal().map(|b| (a, b)).or_else(|| Some((b, a.as_literal()?)))?;
                let predicate = self.translate_comparison(
                    column,
                    apply_truth_value(Comparison::Eq),
                    std::slice::from_ref(value),
                );
                match value {
                    Value::Null => self.translate_is_null(column, truth_value),
                    _ if truth_value => predicate,
                    _ => join_conditions(
                        vec![predicate?, self.translate_is_null(column, true)?],
                        " OR ",
                    ),
                }
            }
            (Op::Text(TextFunction::Like { escape }), [column, pattern]) if truth_value => {
                let Value::Text(pattern) = pattern.as_literal()? else { return None };
                let is_special = |char| "%_".contains(char) || Some(char) == *escape;
                self.translate_prefix(column, pattern.split(is_special).next()?)
            }
            _ => None,
        }
    }

    /// Returns the column that `expr` references and its contract type, if the database compares
    /// the same values as the engine.
    fn resolve_column(&self, expr: &Expr) -> Option<(&'a SourceColumn, Type)> {
        if let (Op::Cast(to), [inner]) = (expr.op(), expr.args()) {
            return self.resolve_column(inner).filter(|_| is_widening_cast(inner.ty(), *to));
        }
        let index = expr.as_column()?.0 as usize;
        let column = self.columns[index];
        let requested = &self.scan.columns[index];
        (requested.verbatim && column.kind.preserves_values(requested.field.ty))
            .then_some((column, requested.field.ty))
    }

    fn translate_is_null(&self, column: &Expr, truth_value: bool) -> Option<String> {
        match self.resolve_column(column)? {
            (source_column, _) if !truth_value => {
                Some(format!("{} IS NOT NULL", source_column.sql))
            }
            // Blank text is NULL too, when it is read as another type.
            (SourceColumn { kind: ColumnKind::Any, .. }, ty) if !ty.is_text() => None,
            (source_column, _) => Some(format!("{} IS NULL", source_column.sql)),
        }
    }

    fn translate_prefix(&mut self, column: &Expr, prefix: &str) -> Option<String> {
        let mut upper_bound = prefix.to_string();
        let incremented = char::from_u32(u32::from(upper_bound.pop()?) + 1)?;
        upper_bound.push(incremented);
        let lower_condition =
            self.translate_comparison(column, Comparison::Ge, &[Value::Text(prefix.into())])?;
        join_conditions(
            vec![
                lower_condition,
                self.translate_comparison(column, Comparison::Lt, &[Value::Text(upper_bound)])?,
            ],
            " AND ",
        )
    }

    fn translate_comparison(
        &mut self,
        expr: &Expr,
        mut comparison: Comparison,
        values: &[Value],
    ) -> Option<String> {
        let (column, ty) = self.resolve_column(expr)?;
        if !(1..MAX_TERMS).contains(&values.len()) || values.contains(&Value::Null) {
            return None;
        }
        let literal = |value: &Value| Literal { value: value.clone(), ty: expr.ty() };
        let mut literals = Vec::from_iter(values.iter().map(literal));
        if ty == Type::Boolean && column.kind != ColumnKind::Boolean {
            // An invalid boolean such as 2 must be fetched and reported, so exclude only the valid
            // values that fail the predicate.
            let passes = |flag: &i128| {
                let mut outcomes = literals.iter().map(|literal| {
                    comparison.is_satisfied_by(flag.cmp(&literal.get_unscaled_value()))
                });
                if comparison == Comparison::Ne {
                    outcomes.all(|outcome| outcome)
                } else {
                    outcomes.any(|outcome| outcome)
                }
            };
            let failing = [0, 1].into_iter().filter(|flag| !passes(flag));
            let failing = failing.map(|flag| Literal { value: Value::Int(flag), ty: Type::Int });
            literals = failing.collect();
            comparison = Comparison::Ne;
        }
        let numbered = literals.iter().zip(self.parameters.len() + 1..);
        let placeholders = numbered
            .map(|(literal, number)| self.session.format_placeholder(column, literal, number));
        let placeholders = placeholders.collect::<Option<Vec<_>>>().filter(|p| !p.is_empty())?;
        let predicate =
            ColumnPredicate { column, ty, comparison, literals: &literals, placeholders };
        let sql = self.session.format_condition(&predicate)?;
        self.parameters.extend(literals);
        Some(sql)
    }
}
