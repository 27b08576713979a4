//! Reads a table from a file that has a JSON object on each line.

use super::names::{NameIndex, find_columns};
use super::newline_normalizer::NewlineNormalizer;
use super::text_file::{MAX_RECORD_BYTES, TextFile};
use super::{Cell, ColumnDescription, Scan, Sink, Source, SourceError};
use indexmap::IndexMap;
use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;
use std::fmt;
use std::io::{BufRead, BufReader, Read};

/// The maximum total size of a file's distinct keys.
const MAX_KEY_BYTES: usize = 1 << 20;

const NESTED_REASON: &str = "is an object or a list; flatten it to one value for each key";

pub(super) struct JsonLinesFile(pub TextFile);

impl Source for JsonLinesFile {
    fn names(&self) -> Result<Vec<String>, SourceError> {
        Ok(self.describe_columns()?.into_iter().map(|column| column.name).collect())
    }

    fn describe_columns(&self) -> Result<Vec<ColumnDescription>, SourceError> {
        let scan = Scan { columns: Vec::new(), filter: Vec::new() };
        let describe = |(name, key): (String, KeyState)| ColumnDescription {
            unreadable_reason: key.is_nested.then(|| NESTED_REASON.into()),
            ..ColumnDescription::new(name)
        };
        Ok(self.read_rows(&scan, &mut DiscardingSink)?.into_iter().map(describe).collect())
    }

    fn scan(&self, scan: &Scan, sink: &mut dyn Sink) -> Result<(), SourceError> {
        self.read_rows(scan, sink).map(drop)
    }
}

impl JsonLinesFile {
    /// Passes every row to `sink`, and returns the file's distinct keys.
    fn read_rows(
        &self,
        scan: &Scan,
        sink: &mut dyn Sink,
    ) -> Result<IndexMap<String, KeyState>, SourceError> {
        let file = &self.0;
        let mut text =
            BufReader::with_capacity(1 << 16, NewlineNormalizer::new(file.open()?, None));
        let projection = scan.wanted();
        let mut bytes = Vec::new();
        let mut parser = LineParser {
            names: scan.names().into_iter().map(String::from).collect(),
            name_index: NameIndex::new(&scan.names()),
            projection: &projection,
            sink,
            keys: IndexMap::new(),
            key_bytes: 0,
            last_line_by_column: vec![0; scan.columns.len()],
            line: 0,
            error: None,
        };
        loop {
            parser.line += 1;
            bytes.clear();
            let read =
                text.by_ref().take(MAX_RECORD_BYTES as u64 + 1).read_until(b'\n', &mut bytes);
            match read.map_err(|error| file.make_line_error(parser.line, error))? {
                0 => break,
                1..=MAX_RECORD_BYTES if bytes.trim_ascii().is_empty() => {}
                1..=MAX_RECORD_BYTES => {
                    parser
                        .parse_line(&bytes)
                        .map_err(|message| file.make_line_error(parser.line, message))?;
                    parser.sink.end_row()?;
                }
                _ => {
                    return Err(
                        file.make_line_error(parser.line, "it is longer than the limit of 16 MB")
                    );
                }
            }
        }
        let keys: Vec<String> = parser.keys.keys().cloned().collect();
        if keys.is_empty() && !scan.columns.is_empty() {
            return Err(file.make_file_error(
                "it is empty; for a table with no rows, give a CSV file with only a header",
            ));
        }
        // A misspelt name must not become a column of NULLs.
        let unseen = projection.iter().filter(|&&index| parser.last_line_by_column[index] == 0);
        let unseen: Vec<&str> = unseen.map(|&index| scan.columns[index].name).collect();
        find_columns("the file", &keys, &unseen)
            .map_err(|message| file.make_file_error(message))?;
        match unseen.first() {
            Some(name) => {
                Err(file.make_file_error(format!("no line has a key spelt exactly `{name}`")))
            }
            None => Ok(parser.keys),
        }
    }
}

struct DiscardingSink;

impl Sink for DiscardingSink {
    fn cell(&mut self, _: usize, _: Cell) -> Result<(), String> {
        Ok(())
    }

    fn end_row(&mut self) -> Result<(), SourceError> {
        Ok(())
    }
}

struct KeyState {
    /// The indices of the projected columns that this key supplies.
    columns: Vec<usize>,
    last_line: u64,
    /// Whether any of its values is an object or a list.
    is_nested: bool,
}

struct LineParser<'a> {
    names: Vec<String>,
    name_index: NameIndex,
    projection: &'a [usize],
    sink: &'a mut dyn Sink,
    keys: IndexMap<String, KeyState>,
    key_bytes: usize,
    /// The last line that had a key for each column.
    last_line_by_column: Vec<u64>,
    line: u64,
    /// An error other than a JSON syntax error, which serde's error type cannot carry unchanged.
    error: Option<String>,
}

impl LineParser<'_> {
    fn parse_line(&mut self, line: &[u8]) -> Result<(), String> {
        let line = str::from_utf8(line).map_err(
            |_| "it is not UTF-8; save the file as UTF-8, or set `encoding` in the sources file",
        )?;
        let mut json = serde_json::Deserializer::from_str(line.trim_ascii_end());
        json.deserialize_map(&mut *self).and_then(|()| json.end()).map_err(|error| {
            self.error.take().unwrap_or_else(|| {
                let cause = error.to_string().replace(" at line 1 column ", " at byte ");
                format!("each line must be one whole JSON object: {cause}")
            })
        })?;
        for &index in
            self.projection.iter().filter(|&&index| self.last_line_by_column[index] != self.line)
        {
            self.sink.cell(index, Cell::Null).map_err(|message| {
                let name = &self.names[index];
                format!("{message}. The line has no key `{name}`; map other names under `columns` in the sources file")
            })?;
        }
        Ok(())
    }

    /// Returns the index of `key` in `self.keys`, adding it if it is new. Tries `expected_index`
    /// first, because most lines use the same key order.
    fn resolve_key(&mut self, key: &str, expected_index: usize) -> Result<usize, String> {
        if self.keys.get_index(expected_index).is_some_and(|(existing, _)| existing == key) {
            return Ok(expected_index);
        }
        if let Some(key_index) = self.keys.get_index_of(key) {
            return Ok(key_index);
        }
        self.key_bytes += key.len() + 1;
        if self.key_bytes > MAX_KEY_BYTES {
            return Err("the file's distinct keys exceed the limit of 1 MB".into());
        }
        let mut columns = self.name_index.find_matches(key).to_vec();
        columns.retain(|index| self.projection.contains(index));
        Ok(self
            .keys
            .insert_full(key.into(), KeyState { columns, last_line: 0, is_nested: false })
            .0)
    }

    fn emit_value(&mut self, key_index: usize, json: &str) -> Result<(), String> {
        let (name, key) =
            self.keys.get_index_mut(key_index).expect("`key_index` comes from `resolve_key`");
        if std::mem::replace(&mut key.last_line, self.line) == self.line {
            return Err(format!("it has the key {name:.40?} twice"));
        }
        key.is_nested |= matches!(json.as_bytes(), [b'{' | b'[', ..]);
        for &index in &key.columns {
            let column = &self.names[index];
            if std::mem::replace(&mut self.last_line_by_column[index], self.line) == self.line {
                return Err(format!("it has several keys called `{column}`"));
            }
            let unescaped: String;
            let cell = match json.as_bytes() {
                b"null" => Cell::Null,
                b"true" => Cell::Boolean(true),
                b"false" => Cell::Boolean(false),
                [b'"', text @ .., b'"'] if !text.contains(&b'\\') => Cell::Text(text),
                [b'"', ..] => {
                    unescaped = serde_json::from_str(json)
                        .map_err(|_| format!("column `{column}` has half of a surrogate pair"))?;
                    Cell::Text(unescaped.as_bytes())
                }
                [b'{' | b'[', ..] => {
                    return Err(format!("column `{column}` {NESTED_REASON}"));
                }
                number => Cell::Standard(number),
            };
            self.sink.cell(index, cell)?;
        }
        Ok(())
    }

    fn record_error<E: de::Error>(&mut self, message: String) -> E {
        self.error = Some(message);
        E::custom("refused")
    }
}

impl<'de> Visitor<'de> for &mut LineParser<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let mut expected_index = 0;
        while let Some(key_index) =
            map.next_key_seed(KeyIndexSeed { parser: self, expected_index })?
        {
            // The value stays text, so that no number passes through a float.
            let value: &RawValue = map.next_value()?;
            self.emit_value(key_index, value.get())
                .map_err(|message| self.record_error(message))?;
            expected_index = key_index + 1;
        }
        Ok(())
    }
}

/// Deserializes a key as its index, without copying it.
struct KeyIndexSeed<'a, 'b> {
    parser: &'a mut LineParser<'b>,
    expected_index: usize,
}

impl<'de> DeserializeSeed<'de> for KeyIndexSeed<'_, '_> {
    type Value = usize;

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<usize, D::Error> {
        json.deserialize_str(self)
    }
}

impl Visitor<'_> for KeyIndexSeed<'_, '_> {
    type Value = usize;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a key")
    }

    fn visit_str<E: de::Error>(self, key: &str) -> Result<usize, E> {
        self.parser
            .resolve_key(key, self.expected_index)
            .map_err(|message| self.parser.record_error(message))
    }
}
