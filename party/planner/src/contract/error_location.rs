//! Maps a contract error to a byte range of the TOML source, and adds help to parser errors.

use crate::diagnostics::{render_snippet, suggest_name};
use std::ops::Range;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

/// The keys that belong above the first section.
const TOP_LEVEL_KEYS: [&str; 7] =
    ["name", "parties", "sample_seed", "expires", "max_runs", "card", "align"];

/// Help text, keyed by a substring of the TOML parser's message.
const HELP_BY_SUBSTRING: [(&str, &str); 14] = [
    ("missing field `name`", "start the file with a line such as name = \"overlap\""),
    ("missing field `parties`", "add parties = [\"a\", \"b\"] above the first [section]"),
    ("missing field `from`", "say who supplies it, as in from = [\"a\"]"),
    (
        "missing field `columns`",
        "add columns = { id = \"int\" }, or draft them with `strongroom contract new`",
    ),
    ("missing field `to`", "say who receives it, as in to = [\"a\"]"),
    ("missing field `sql`", "add sql = \"SELECT …\""),
    (
        "missing field `release`",
        "add release = { epsilon = 1 } for statistics with noise, or release = \"rows\" for the exact result",
    ),
    ("missing field `subject`", "say whose answer it is, as in subject = \"id\""),
    ("missing field `truth`", "give the probability of a true answer, as in truth = 0.75"),
    ("expected a sequence", "write a list, in brackets: [\"a\"]"),
    ("expected a map", "write names with their values: { name = \"value\" }"),
    ("invalid basic string", "close the quotation, or put ''' around text of several lines"),
    ("duplicate key", "give each a name of its own"),
    ("missing escaped value", "a backslash stands for itself only between ' or '''"),
];

/// An error message, with the path of TOML keys to the entry that caused it.
pub(crate) struct ContractError {
    keys: Vec<String>,
    message: String,
}

impl<T: Into<String>> From<T> for ContractError {
    fn from(message: T) -> ContractError {
        ContractError { keys: Vec::new(), message: message.into() }
    }
}

impl ContractError {
    pub fn at_keys(keys: &[&str], message: impl Into<String>) -> ContractError {
        ContractError {
            keys: keys.iter().map(|&key| key.into()).collect(),
            message: message.into(),
        }
    }

    /// Prepends `section.name` to the key path, and `kind` and `name` to the message.
    pub fn in_section(mut self, section: &str, kind: &str, name: &str) -> ContractError {
        self.keys.splice(..0, [section.into(), name.into()]);
        ContractError { message: format!("{kind} `{name}`: {}", self.message), ..self }
    }

    /// Formats the message, with a snippet of `text` if the entry is found. The search follows the
    /// key path, and then each back-quoted name in the message that matches a key or a string
    /// value.
    pub fn render(&self, text: &str) -> String {
        let Some(root) = parse_document(text) else { return self.message.clone() };
        let mut entry = TomlEntry::from_root(&root);
        let mut keys = self.keys.iter();
        while let Some(inner) = keys.next().and_then(|key| entry.find_child(key)) {
            entry = inner;
        }
        let cause = self.message.split("; ").next().unwrap_or("");
        for name in cause.split('`').skip(1).step_by(2) {
            entry =
                entry.find_child(name).or_else(|| entry.find_in_sections(name)).unwrap_or(entry);
        }
        match entry.span() {
            Some(span) => render_snippet(text, span, &self.message),
            None => self.message.clone(),
        }
    }

    /// Formats the message with a snippet that underlines `chars`, a range of character indices in
    /// the unescaped string value at the key path.
    pub fn render_in_string(&self, text: &str, chars: Range<usize>) -> Option<String> {
        let root = parse_document(text)?;
        let entry = self
            .keys
            .iter()
            .try_fold(TomlEntry::from_root(&root), |entry, key| entry.find_child(key))?;
        let literal_span = entry.value.get_ref().as_str().map(|_| entry.value.span())?;
        let char_offsets = find_char_offsets(&text[literal_span.clone()]);
        let to_byte_offset =
            |char: usize| literal_span.start + char_offsets[char.min(char_offsets.len() - 1)];
        Some(render_snippet(
            text,
            to_byte_offset(chars.start)..to_byte_offset(chars.end),
            &self.message,
        ))
    }
}

fn parse_document(text: &str) -> Option<Spanned<DeValue<'_>>> {
    Some(Spanned::new(0..0, DeValue::Table(DeTable::parse(text).ok()?.into_inner())))
}

/// A TOML value and the byte range of its key. The root has no key, and an array item is its own
/// key.
#[derive(Clone, Copy)]
struct TomlEntry<'a> {
    key_span: Option<(usize, usize)>,
    value: &'a Spanned<DeValue<'a>>,
}

impl<'a> TomlEntry<'a> {
    fn from_root(value: &'a Spanned<DeValue<'a>>) -> TomlEntry<'a> {
        TomlEntry { key_span: None, value }
    }

    fn find_child(self, name: &str) -> Option<TomlEntry<'a>> {
        let (key, value) = match self.value.get_ref() {
            DeValue::Table(table) => {
                let by_value =
                    || table.iter().find(|(_, value)| value.get_ref().as_str() == Some(name));
                let (key, value) =
                    table.iter().find(|(key, _)| key.get_ref() == name).or_else(by_value)?;
                (key.span(), value)
            }
            // For a duplicate item, report the last occurrence.
            DeValue::Array(items) => {
                let item = items.iter().rfind(|item| item.get_ref().as_str() == Some(name))?;
                (item.span(), item)
            }
            _ => return None,
        };
        Some(TomlEntry { key_span: Some((key.start, key.end)), value })
    }

    fn find_in_sections(self, name: &str) -> Option<TomlEntry<'a>> {
        let sections = self.value.get_ref().as_table().filter(|_| self.key_span.is_none())?;
        sections.values().find_map(|section| TomlEntry::from_root(section).find_child(name))
    }

    fn span(self) -> Option<Range<usize>> {
        let (start, end) = self.key_span?;
        Some(if self.value.get_ref().is_table() {
            start..end
        } else {
            start..self.value.span().end
        })
    }
}

/// Returns the byte offset in `literal`, a valid TOML string with its quotes, of each character of
/// its value, followed by the offset of the closing quote.
fn find_char_offsets(literal: &str) -> Vec<usize> {
    let quotes = if literal.starts_with("'''") || literal.starts_with("\"\"\"") { 3 } else { 1 };
    let end = literal.len() - quotes;
    let mut offset = quotes + usize::from(literal[quotes..].starts_with('\n'));
    let mut char_offsets = Vec::new();
    while offset < end {
        let rest = &literal[offset..end];
        let escaped = rest.strip_prefix('\\').filter(|_| literal.starts_with('"'));
        if let Some(gap) = escaped.filter(|escaped| escaped.starts_with([' ', '\t', '\n'])) {
            offset = end - gap.trim_ascii_start().len();
            continue;
        }
        char_offsets.push(offset);
        offset += match escaped.and_then(|escaped| escaped.chars().next()) {
            Some('U') => 10,
            Some('u') => 6,
            Some('x') => 4,
            Some(_) => 2,
            None => rest.chars().next().map_or(1, char::len_utf8),
        };
    }
    char_offsets.push(end);
    char_offsets
}

/// Appends help to a message from the TOML parser.
pub(super) fn add_help(message: &str) -> String {
    let mut quoted = message.split('`').skip(1).step_by(2);
    if let Some(unknown) = quoted.next().filter(|_| message.starts_with("unknown field")) {
        let candidates: Vec<&str> = quoted.collect();
        return match TOP_LEVEL_KEYS.contains(&unknown) {
            true => format!("unknown field `{unknown}`; it belongs above the first [section]"),
            false => format!("unknown field `{unknown}`{}", suggest_name(unknown, candidates)),
        };
    }
    let help = HELP_BY_SUBSTRING.iter().find(|(substring, _)| message.contains(substring));
    let reworded = message.replace("a nonzero u64", "a whole number from 1 up");
    let reworded = match reworded.split_once("expected struct ") {
        Some((prefix, _)) => format!("{prefix}expected settings in braces: {{ name = value }}"),
        None => reworded,
    };
    reworded + &help.map_or(String::new(), |(_, help)| format!("; {help}"))
}

/// Formats a syntax or deserialization error in `text`.
pub(super) fn render_toml_error(text: &str, error: &toml::de::Error) -> String {
    // Report the earliest error: `error` may be a consequence of it, as after an unclosed string.
    let (root, errors) = DeTable::parse_recoverable(text);
    let start = |error: &&toml::de::Error| error.span().map_or(usize::MAX, |span| span.start);
    let error = errors.iter().min_by_key(start).unwrap_or(error);
    let span = error.span().unwrap_or(0..0);
    if let Some(message) = check_section_names(text, root.get_ref()).filter(|_| errors.is_empty()) {
        return message;
    }
    let is_curly =
        text.get(span.clone()).is_some_and(|substring| substring.contains(['“', '”', '‘', '’']));
    let message = match is_curly {
        true => "these are a word processor's curly quotes; type straight ones".into(),
        false => add_help(error.message()),
    };
    render_snippet(text, span, &message)
}

/// Returns an error message if settings appear directly under `[tables]`, `[models]` or
/// `[outputs]`, with no name.
fn check_section_names(text: &str, root: &DeTable) -> Option<String> {
    ["tables", "models", "outputs"].into_iter().find_map(|section| {
        let (key, entries) = root.iter().find(|(key, _)| key.get_ref() == section)?;
        let entries = entries.get_ref().as_table();
        let is_named =
            entries.is_some_and(|entries| entries.values().all(|entry| entry.get_ref().is_table()));
        let message =
            format!("each of the {section} needs a section of its own, as in [{section}.NAME]");
        (!is_named).then(|| render_snippet(text, key.span(), &message))
    })
}
