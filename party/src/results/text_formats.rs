//! Writes an output as CSV or as JSON Lines.

use super::{FormatWriter, deduplicate_names};
use std::fs::File;
use std::io::{self, BufWriter, Write};
use strongroom_protocol::column::{Batch, ColumnData};
use strongroom_protocol::text;
use strongroom_protocol::types::Field;

pub(super) struct CsvWriter {
    fields: Vec<Field>,
    file: csv::Writer<File>,
}

impl CsvWriter {
    pub fn new(file: File, fields: &[Field]) -> io::Result<CsvWriter> {
        let mut file = csv::Writer::from_writer(file);
        file.write_record(fields.iter().map(|field| {
            let mut name = String::new();
            escape_csv_formula(&field.name, &mut name);
            name
        }))?;
        Ok(CsvWriter { fields: fields.into(), file })
    }
}

impl FormatWriter for CsvWriter {
    fn write_batch(&mut self, batch: &Batch) -> io::Result<()> {
        let mut cell = String::new();
        for row in 0..batch.rows {
            for (column, field) in batch.columns.iter().zip(&self.fields) {
                cell.clear();
                match column.data() {
                    _ if column.is_null(row) => {}
                    ColumnData::Text(texts) => escape_csv_formula(texts.get(row), &mut cell),
                    _ => text::format(column.int(row), field.ty, &mut cell),
                }
                self.file.write_field(&cell)?;
            }
            self.file.write_record(None::<&[u8]>)?;
        }
        Ok(())
    }

    fn finish(self: Box<Self>) -> io::Result<File> {
        self.file.into_inner().map_err(|error| error.into_error())
    }
}

/// Appends `text` to `out`, with an apostrophe before anything that a spreadsheet would parse as a
/// formula.
fn escape_csv_formula(text: &str, out: &mut String) {
    if text.starts_with(['\t', '\r']) || is_formula(text.trim_start()) {
        out.push('\'');
    }
    // A spreadsheet that splits on semicolons or tabs starts new cells and rows inside the text,
    // even if it is quoted.
    for (index, chunk) in text.split_inclusive([';', '\t', '\n', '\r']).enumerate() {
        if index > 0 && is_formula(chunk.trim_start_matches('"')) {
            out.push('\'');
        }
        out.push_str(chunk);
    }
}

fn is_formula(text: &str) -> bool {
    let is_number = |rest: &str| rest.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    text.starts_with(['=', '@', '＝', '＠'])
        || text.strip_prefix(['+', '-', '＋', '－']).is_some_and(|rest| !is_number(rest))
}

pub(super) struct JsonLinesWriter {
    fields: Vec<Field>,
    /// The JSON text that precedes each column's value: `{"name":` or `,"name":`.
    value_prefixes: Vec<String>,
    file: BufWriter<File>,
}

impl JsonLinesWriter {
    pub fn new(file: File, fields: &[Field]) -> JsonLinesWriter {
        let make_prefix = |(index, name): (usize, String)| {
            format!("{}{}:", if index == 0 { '{' } else { ',' }, serde_json::Value::from(name))
        };
        let value_prefixes =
            deduplicate_names(fields).into_iter().enumerate().map(make_prefix).collect();
        JsonLinesWriter { fields: fields.into(), value_prefixes, file: BufWriter::new(file) }
    }
}

impl FormatWriter for JsonLinesWriter {
    fn write_batch(&mut self, batch: &Batch) -> io::Result<()> {
        let file = &mut self.file;
        let mut cell = String::new();
        for row in 0..batch.rows {
            for ((column, field), prefix) in
                batch.columns.iter().zip(&self.fields).zip(&self.value_prefixes)
            {
                file.write_all(prefix.as_bytes())?;
                match column.data() {
                    _ if column.is_null(row) => file.write_all(b"null")?,
                    ColumnData::Text(texts) => serde_json::to_writer(&mut *file, texts.get(row))?,
                    _ => {
                        cell.clear();
                        text::format(column.int(row), field.ty, &mut cell);
                        let quote = if field.ty.is_time() { "\"" } else { "" };
                        write!(file, "{quote}{cell}{quote}")?;
                    }
                }
            }
            file.write_all(b"}\n")?;
        }
        Ok(())
    }

    fn finish(self: Box<Self>) -> io::Result<File> {
        Ok(self.file.into_inner()?)
    }
}
