//! Text and JSON output.

pub mod privacy;
pub mod progress;
pub mod results;

use crate::error::CommandError;
use serde_json::{Value, json};
use std::fmt::Display;
use std::io::{Write, stdout};
use std::path::Path;

/// Incremented when a field is removed or changes its meaning, but not when one is added.
const JSON_VERSION: u32 = 1;

/// A command's standard output: lines of text, or with `--json` one object at the end. Commands
/// always produce both. Fields that were set before a failure are printed with its error.
pub struct Console {
    is_json: bool,
    fields: serde_json::Map<String, Value>,
}

impl Console {
    pub fn new(is_json: bool) -> Console {
        Console { is_json, fields: serde_json::Map::new() }
    }

    pub fn print_line(&self, text: impl Display) {
        if !self.is_json {
            write_line(text);
        }
    }

    pub fn set_field(&mut self, name: &str, value: impl Into<Value>) {
        self.fields.insert(name.into(), value.into());
    }

    /// Sets each field of the JSON object `object`.
    pub fn set_fields(&mut self, object: Value) {
        if let Value::Object(fields) = object {
            self.fields.extend(fields);
        }
    }

    /// Prints the JSON object, if `--json` was given.
    pub fn finish(mut self, error: Option<&CommandError>) {
        self.set_fields(json!({ "version": JSON_VERSION, "ok": error.is_none() }));
        if let Some(CommandError { category, message }) = error {
            let status = category.to_exit_code();
            let error = json!({ "kind": category.to_name(), "status": status, "message": message });
            self.set_field("error", error);
        }
        if self.is_json {
            write_line(Value::Object(self.fields));
        }
    }
}

/// Ignores write errors: a closed pipe must neither fail a finished job nor stop a server.
pub fn write_line(text: impl Display) {
    writeln!(stdout(), "{text}").ok();
}

/// Lossy, because JSON strings are Unicode and paths need not be.
pub fn path_to_json(path: &Path) -> Value {
    path.to_string_lossy().into()
}

/// The names of the parties at `indexes` in `party_names`.
pub fn parties_to_json(indexes: &[u16], party_names: &[String]) -> Value {
    indexes.iter().filter_map(|&index| party_names.get(usize::from(index)).cloned()).collect()
}

pub fn to_megabytes(bytes: u64) -> f64 {
    bytes as f64 / f64::from(1 << 20)
}
