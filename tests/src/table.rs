//! Results as text, for comparison with another engine's.

use std::io;
use std::path::Path;
use strongroom_party::Receiver;
use strongroom_protocol::column::Batch;
use strongroom_protocol::plan::Output;
use strongroom_protocol::text;
use strongroom_protocol::types::{Type, Value};

/// `None` is NULL.
pub type TextRow = Vec<Option<String>>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct TextTable {
    pub header: Vec<String>,
    pub rows: Vec<TextRow>,
}

impl TextTable {
    pub fn from_csv(text: &str) -> TextTable {
        let mut reader = csv::Reader::from_reader(text.as_bytes());
        let header = reader.headers().unwrap().iter().map(String::from).collect();
        let convert_row = |record: csv::StringRecord| {
            record.iter().map(|cell| (!cell.is_empty()).then(|| cell.into())).collect()
        };
        TextTable {
            header,
            rows: reader.records().map(|record| convert_row(record.unwrap())).collect(),
        }
    }

    pub fn read(path: impl AsRef<Path>) -> TextTable {
        TextTable::from_csv(&std::fs::read_to_string(path).unwrap())
    }

    pub fn get_column(&self, name: &str) -> Vec<&str> {
        let index = self.header.iter().position(|header| header == name).expect(name);
        self.rows.iter().map(|row| row[index].as_deref().unwrap_or("")).collect()
    }

    pub fn get_numbers(&self, name: &str) -> Vec<f64> {
        self.get_column(name).iter().map(|cell| cell.parse().unwrap()).collect()
    }

    /// The first row's value in a column.
    pub fn get_number(&self, name: &str) -> f64 {
        self.get_column(name)[0].parse().unwrap()
    }

    /// Returns the area under the ROC curve of the column `score`, where rows whose `label` column
    /// equals `positive` are positives. A tie counts as 0.5.
    pub fn compute_auc(&self, label: &str, positive: &str) -> f64 {
        let rows = self.get_column("score").into_iter().zip(self.get_column(label));
        let mut scored: Vec<(f64, bool)> =
            rows.map(|(s, l)| (s.parse().unwrap(), l == positive)).collect();
        scored.sort_by(|a, b| a.0.total_cmp(&b.0));
        let mut concordant_pairs = 0.0;
        let mut negative_count = 0.0;
        let mut positive_count = 0.0;
        for tied in scored.chunk_by(|a, b| a.0 == b.0) {
            let tied_positives = tied.iter().filter(|(_, label)| *label).count() as f64;
            let tied_negatives = tied.len() as f64 - tied_positives;
            concordant_pairs += tied_positives * (negative_count + tied_negatives / 2.0);
            negative_count += tied_negatives;
            positive_count += tied_positives;
        }
        concordant_pairs / (negative_count * positive_count)
    }

    /// Each row's cells joined by commas, with NULL as `-`.
    pub fn to_lines(&self) -> Vec<String> {
        let format_line = |row: &TextRow| {
            row.iter().map(|cell| cell.as_deref().unwrap_or("-")).collect::<Vec<_>>().join(",")
        };
        self.rows.iter().map(format_line).collect()
    }

    /// Sorts the rows in an order that does not depend on number formatting.
    pub fn into_sorted(mut self) -> TextTable {
        let get_sort_key = |cell: &Option<String>| {
            cell.as_deref()
                .map(|cell| parse_number(cell).map_or(cell.into(), |n| format!("{:.6e}", n + 0.0)))
        };
        self.rows.sort_by_cached_key(|row| row.iter().map(get_sort_key).collect::<Vec<_>>());
        self
    }

    /// Describes the first row that differs from `expected`. Numbers have a relative tolerance of
    /// 1e-10, because other engines divide in floating point.
    pub fn find_difference(&self, expected: &TextTable) -> Option<String> {
        let are_equal = |(a, b): (&Option<String>, &Option<String>)| {
            let numbers =
                a.as_deref().and_then(parse_number).zip(b.as_deref().and_then(parse_number));
            a == b
                || numbers
                    .is_some_and(|(a, b)| (a - b).abs() <= 1e-10 * a.abs().max(b.abs()).max(1.0))
        };
        let differs =
            |(a, b): &(&TextRow, &TextRow)| a.len() != b.len() || !a.iter().zip(*b).all(are_equal);
        let counts = format!("{} rows, expected {}", self.rows.len(), expected.rows.len());
        match self.rows.iter().zip(&expected.rows).find(differs) {
            Some((actual_row, expected_row)) => {
                Some(format!("got {actual_row:?}, expected {expected_row:?} ({counts})"))
            }
            None => (self.rows.len() != expected.rows.len()).then_some(counts),
        }
    }
}

/// SQLite writes booleans as numbers.
fn parse_number(cell: &str) -> Option<f64> {
    match cell {
        "true" => Some(1.0),
        "false" => Some(0.0),
        _ => cell.parse().ok().filter(|number: &f64| number.is_finite()),
    }
}

/// Collects a party's outputs as text, by name.
#[derive(Default)]
pub struct OutputCollector {
    pub outputs: Vec<(String, TextTable)>,
    types: Vec<Type>,
}

impl Receiver for OutputCollector {
    fn begin(&mut self, output: &Output) -> io::Result<()> {
        let header = output.query.fields.iter().map(|field| field.name.clone()).collect();
        self.types = output.query.fields.iter().map(|field| field.ty).collect();
        self.outputs.push((output.name.clone(), TextTable { header, rows: Vec::new() }));
        Ok(())
    }

    /// An output that failed has an empty table.
    fn skip_output(&mut self, output: &Output) -> io::Result<()> {
        self.begin(output)
    }

    fn rows(&mut self, batch: &Batch) -> io::Result<()> {
        let to_cell = |value, ty| match value {
            Value::Null => None,
            Value::Text(text) => Some(text),
            Value::Int(value) => {
                let mut cell = String::new();
                text::format(value, ty, &mut cell);
                Some(cell)
            }
        };
        let convert_row = |row| {
            batch
                .columns
                .iter()
                .zip(&self.types)
                .map(|(column, &ty)| to_cell(column.value(row), ty))
                .collect()
        };
        self.outputs.last_mut().unwrap().1.rows.extend((0..batch.rows).map(convert_row));
        Ok(())
    }
}
