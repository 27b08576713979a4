//! SQL errors, and their conversion to messages with source snippets.

use super::binder::MAX_NESTING;
use crate::contract::{Contract, ContractError, OutputSpec};
use crate::diagnostics::render_snippet;
use sqlparser::ast::Spanned;
use sqlparser::parser::ParserError;
use sqlparser::tokenizer::{Location, Span};
use std::fmt;
use std::ops::Range;

#[derive(Debug)]
pub struct SqlError {
    message: String,
    span: Option<Span>,
    /// Whether `message` already includes its location and snippet.
    is_rendered: bool,
}

impl<T: Into<String>> From<T> for SqlError {
    fn from(message: T) -> SqlError {
        SqlError { message: message.into(), span: None, is_rendered: false }
    }
}

impl SqlError {
    pub(super) fn from_parser(error: ParserError, sql: &str) -> SqlError {
        let text = match error {
            ParserError::TokenizerError(text) | ParserError::ParserError(text) => text,
            ParserError::RecursionLimitExceeded => {
                format!("it is nested too deeply; the limit is {MAX_NESTING} levels")
            }
        };
        let located = text.rsplit_once(" at Line: ").and_then(|(message, location)| {
            let (line, column) = location.split_once(", Column: ")?;
            let location = Location::new(line.parse().ok()?, column.parse().ok()?);
            Some((message, Span::new(location, location)))
        });
        let (message, span) = located.unwrap_or((&text, get_end_span(sql.trim_end())));
        let before: String = sql.chars().take(get_char_offset(sql, span.start)).collect();
        // For this error, `sqlparser` reports the location of the token after the unexpected one.
        let token = message.strip_prefix("Expected an expression, found: ");
        let before =
            token.and_then(|token| before.trim_end().strip_suffix(token)).unwrap_or(&before);
        let (span, help) = match before.trim_end().strip_suffix(',') {
            Some(rest) if message.contains("an expression") => {
                (get_end_span(rest), "; remove this comma")
            }
            _ => (get_end_span(before), ""),
        };
        SqlError::from(format!("the SQL does not parse: {message}{help}")).with_span(|| span)
    }

    /// Sets the span, unless an inner node has already set one.
    pub(super) fn with_span(mut self, span: impl FnOnce() -> Span) -> SqlError {
        if self.span.is_none() && !self.is_rendered {
            self.span = Some(span()).filter(|span| span.start.line > 0);
        }
        self
    }

    /// Appends `help`, unless it is empty, below the message and its source snippet.
    pub(super) fn with_help(mut self, help: &str) -> SqlError {
        if !help.is_empty() {
            self.message = format!("{}\n{help}", self.message.trim_end());
        }
        self
    }

    /// Replaces the message by the result of `render`, unless it is already rendered.
    fn render_once(self, render: impl FnOnce(SqlError) -> String) -> SqlError {
        if self.is_rendered {
            self
        } else {
            SqlError { message: render(self), span: None, is_rendered: true }
        }
    }

    fn get_char_range(&self, sql: &str) -> Option<Range<usize>> {
        self.span.map(|span| get_char_offset(sql, span.start)..get_char_offset(sql, span.end))
    }

    /// Renders the error with a snippet of `sql`, which does not come from a contract.
    pub(super) fn render_standalone(self, description: impl fmt::Display, sql: &str) -> SqlError {
        self.render_once(|error| {
            let byte = |char| sql.char_indices().nth(char).map_or(sql.len(), |(offset, _)| offset);
            let message = match error.get_char_range(sql) {
                Some(chars) => {
                    render_snippet(sql, byte(chars.start)..byte(chars.end), &error.message)
                }
                None => error.message,
            };
            format!("{description}: {message}")
        })
    }

    /// Renders the error with a snippet of the contract: the span in `item`'s `sql` if there is
    /// one, or else the setting that the message names.
    pub(super) fn render_in_item(
        self,
        contract: &Contract,
        item: ContractItem,
        sql: &str,
    ) -> SqlError {
        self.render_once(|error| {
            let ItemPath { section, noun, sql_keys } = item.kind.get_toml_path();
            let create_error = |keys| {
                ContractError::at_keys(keys, &error.message).in_section(section, noun, item.name)
            };
            let in_sql = |chars| create_error(sql_keys).render_in_string(&contract.text, chars);
            let rendered = error.get_char_range(sql).and_then(in_sql);
            prefix_with_path(
                contract,
                rendered.unwrap_or_else(|| create_error(&[]).render(&contract.text)),
            )
        })
    }

    /// Renders an error that belongs to the whole query of the output `spec`.
    pub(crate) fn render_in_output(self, contract: &Contract, spec: &OutputSpec) -> SqlError {
        let error = self.with_span(|| get_start_span(&spec.sql));
        error.render_in_item(contract, ItemKind::Output.with_name(&spec.name), &spec.sql)
    }

    /// Renders an error that belongs to no item, at the contract entry that its message names.
    pub(crate) fn render_in_contract(self, contract: &Contract) -> SqlError {
        self.render_once(|error| {
            prefix_with_path(contract, ContractError::from(error.message).render(&contract.text))
        })
    }
}

fn prefix_with_path(contract: &Contract, message: String) -> String {
    contract.path.iter().map(|path| format!("{}: ", path.display())).collect::<String>() + &message
}

/// A named entry of a contract that contains SQL.
#[derive(Clone, Copy)]
pub(super) struct ContractItem<'a> {
    pub kind: ItemKind,
    pub name: &'a str,
}

#[derive(Clone, Copy)]
pub(super) enum ItemKind {
    View,
    Model,
    Check,
    Output,
}

impl ItemKind {
    pub fn with_name(self, name: &str) -> ContractItem<'_> {
        ContractItem { kind: self, name }
    }

    /// Returns where items of this kind are in a contract.
    fn get_toml_path(self) -> ItemPath {
        match self {
            ItemKind::View => ItemPath { section: "views", noun: "view", sql_keys: &[] },
            ItemKind::Model => ItemPath { section: "models", noun: "model", sql_keys: &["train"] },
            ItemKind::Check => ItemPath { section: "checks", noun: "check", sql_keys: &[] },
            ItemKind::Output => ItemPath { section: "outputs", noun: "output", sql_keys: &["sql"] },
        }
    }
}

struct ItemPath {
    section: &'static str,
    /// The name of the item's kind in messages.
    noun: &'static str,
    /// The TOML keys from the item's entry to its SQL.
    sql_keys: &'static [&'static str],
}

impl fmt::Display for ContractItem<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} `{}`", self.kind.get_toml_path().noun, self.name)
    }
}

/// Returns the empty span at the end of `text`.
fn get_end_span(text: &str) -> Span {
    let lines = text.split('\n').count();
    let last = text.rsplit('\n').next().unwrap_or("");
    let location = Location::new(lines as u64, last.chars().count() as u64 + 1);
    Span::new(location, location)
}

/// Returns the empty span at the first token of `sql`, the fallback location of an error.
pub(super) fn get_start_span(sql: &str) -> Span {
    get_end_span(&sql[..sql.len() - sql.trim_start().len()])
}

/// Returns the number of characters in `sql` before `location`.
fn get_char_offset(sql: &str, location: Location) -> usize {
    let preceding_lines =
        sql.split_inclusive('\n').take((location.line as usize).saturating_sub(1));
    preceding_lines.map(|line| line.chars().count()).sum::<usize>()
        + (location.column as usize).saturating_sub(1)
}

impl fmt::Display for SqlError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for SqlError {}

pub(super) type Result<T> = std::result::Result<T, SqlError>;

/// Attaches the span of an AST node to an error that has none.
pub(super) trait LocateError<T> {
    fn located_at(self, node: &impl Spanned) -> Result<T>;
}

impl<T, E: Into<SqlError>> LocateError<T> for std::result::Result<T, E> {
    fn located_at(self, node: &impl Spanned) -> Result<T> {
        self.map_err(|error| error.into().with_span(|| node.span()))
    }
}

pub(super) fn unsupported<T>(description: impl fmt::Display) -> Result<T> {
    Err(format!("{description} is not supported").into())
}

/// Fails for the first `(is_present, description)` pair whose `is_present` is true.
pub(super) fn reject_unsupported<const N: usize>(constructs: [(bool, &str); N]) -> Result<()> {
    constructs
        .iter()
        .find(|(is_present, _)| *is_present)
        .map_or(Ok(()), |(_, description)| unsupported(description))
}
