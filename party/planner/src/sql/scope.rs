//! Name resolution: column bindings and nested query scopes.

use super::error::{Result, SqlError};
use crate::diagnostics::suggest_name;
use sqlparser::ast::{Ident, ObjectName};
use sqlparser::tokenizer::Span;
use strongroom_protocol::expr::{ColumnId, Expr};
use strongroom_protocol::logical_plan::{Attribute, LogicalPlan, find_attribute};
use strongroom_protocol::types::Type;

/// Whether `ident` matches `name`. An unquoted identifier is case-insensitive.
pub(super) fn identifier_matches(ident: &Ident, name: &str) -> bool {
    match ident.quote_style {
        Some(_) => ident.value == name,
        None if ident.value.is_ascii() && name.is_ascii() => ident.value.eq_ignore_ascii_case(name),
        None => ident.value.to_lowercase() == name.to_lowercase(),
    }
}

/// Returns the name that `ident` defines: lowercase unless it is quoted.
pub(super) fn normalize_identifier(ident: &Ident) -> String {
    if ident.quote_style.is_some() { ident.value.clone() } else { ident.value.to_lowercase() }
}

/// Quotes `name` as a case-sensitive SQL identifier.
pub fn quote_identifier(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

pub(super) fn get_unqualified_name(name: &ObjectName) -> Result<&Ident> {
    let ident = if let [component] = &name.0[..] { component.as_ident() } else { None };
    ident.ok_or_else(|| format!("`{name}` has a schema, and a contract has none").into())
}

/// Binds a column name, and optionally a table name, to a column ID.
#[derive(Clone)]
pub(super) struct ColumnBinding {
    pub table: Option<String>,
    pub name: String,
    pub id: ColumnId,
    pub ty: Type,
    /// Whether USING merged this column, which then needs a table qualifier.
    pub is_merged: bool,
}

impl ColumnBinding {
    pub fn new(name: impl Into<String>, id: ColumnId, ty: Type) -> ColumnBinding {
        ColumnBinding { table: None, name: name.into(), id, ty, is_merged: false }
    }

    pub fn to_expr(&self) -> Expr {
        Expr::column(self.id, self.ty)
    }

    pub fn is_visible_in(&self, table: Option<&Ident>) -> bool {
        table.map_or(!self.is_merged, |table| {
            self.table.as_ref().is_some_and(|name| identifier_matches(table, name))
        })
    }
}

/// One item of an ORDER BY.
#[derive(Clone)]
pub(super) struct OrderByItem {
    pub expr: Expr,
    pub descending: bool,
    pub nulls_first: bool,
    pub span: Span,
}

/// Ignores the spans.
impl PartialEq for OrderByItem {
    fn eq(&self, other: &OrderByItem) -> bool {
        (&self.expr, self.descending, self.nulls_first)
            == (&other.expr, other.descending, other.nulls_first)
    }
}

/// A plan with named columns. `rel` may have additional, unnamed columns.
pub(super) struct BoundRelation {
    pub rel: LogicalPlan,
    pub columns: Vec<ColumnBinding>,
    pub order: Vec<OrderByItem>,
}

impl BoundRelation {
    pub fn new(rel: LogicalPlan, columns: Vec<ColumnBinding>) -> BoundRelation {
        BoundRelation { rel, columns, order: Vec::new() }
    }

    pub fn column_ids(&self) -> Vec<ColumnId> {
        self.columns.iter().map(|column| column.id).collect()
    }
}

/// The columns of a query's FROM clause, with a link to the enclosing query's scope.
pub(super) struct Scope<'a> {
    pub columns: &'a [ColumnBinding],
    pub attrs: Vec<Attribute>,
    pub outer: Option<&'a Scope<'a>>,
}

impl<'a> Scope<'a> {
    pub fn new(
        columns: &'a [ColumnBinding],
        rel: &LogicalPlan,
        outer: Option<&'a Scope<'a>>,
    ) -> Scope<'a> {
        Scope { columns, attrs: rel.get_attributes(), outer }
    }

    fn iter_scopes(&self) -> impl Iterator<Item = &Scope<'a>> {
        std::iter::successors(Some(self), |scope| scope.outer)
    }

    /// Whether the unqualified `name` matches a column of this query or an enclosing one.
    pub fn has_column(&self, name: &Ident) -> bool {
        self.iter_scopes().any(|scope| !matches!(find_column(scope.columns, None, name), Ok(None)))
    }

    pub fn resolve(&self, table: Option<&Ident>, name: &Ident) -> Result<&ColumnBinding> {
        for scope in self.iter_scopes() {
            if let Some(column) = find_column(scope.columns, table, name)? {
                return Ok(column);
            }
        }
        let all_columns = || self.iter_scopes().flat_map(|scope| scope.columns);
        let message = match table {
            Some(table) if !all_columns().any(|column| column.is_visible_in(Some(table))) => {
                let mut tables: Vec<&str> =
                    all_columns().filter_map(|column| column.table.as_deref()).collect();
                tables.dedup();
                format!(
                    "there is no table `{}` here{}",
                    table.value,
                    suggest_name(&table.value, tables)
                )
            }
            _ => {
                let names = all_columns()
                    .filter(|column| column.is_visible_in(table))
                    .map(|column| &column.name[..]);
                let hint = match suggest_name(&name.value, names) {
                    hint if name.quote_style.is_some() && !hint.contains("did you mean") => {
                        "; double quotes name a column, and text goes in single quotes".into()
                    }
                    hint => hint,
                };
                format!("there is no column `{}`{hint}", name.value)
            }
        };
        Err(SqlError::from(message).with_span(|| name.span))
    }

    /// Whether `expr` references at least one column, and only columns of enclosing queries.
    pub fn reads_only_outer_columns(&self, expr: &Expr) -> bool {
        let columns = expr.collect_columns();
        let outer = |&id| {
            self.iter_scopes().skip(1).any(|scope| find_attribute(&scope.attrs, id).is_some())
        };
        !columns.is_empty() && columns.iter().all(outer)
    }

    /// Whether `expr` can be NULL. Columns outside every scope are assumed to be nullable.
    pub fn is_nullable(&self, expr: &Expr) -> bool {
        expr.is_nullable(&|id| {
            self.iter_scopes().find_map(|s| find_attribute(&s.attrs, id)).is_none_or(|a| a.nullable)
        })
    }
}

pub(super) fn find_column<'a>(
    columns: &'a [ColumnBinding],
    table: Option<&Ident>,
    name: &Ident,
) -> Result<Option<&'a ColumnBinding>> {
    let mut matches = columns
        .iter()
        .filter(|column| column.is_visible_in(table) && identifier_matches(name, &column.name));
    let first = matches.next();
    if matches.any(|other| Some(other.id) != first.map(|first| first.id)) {
        let message =
            format!("several columns are called `{}`; put the table's name first", name.value);
        return Err(SqlError::from(message).with_span(|| name.span));
    }
    Ok(first)
}
