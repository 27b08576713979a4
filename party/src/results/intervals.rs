//! The 95% confidence intervals of a noisy output's values.

use strongroom_protocol::column::{Batch, Column};
use strongroom_protocol::plan::Output;
use strongroom_protocol::privacy::ExpectedError;
use strongroom_protocol::types::{Type, key_to_double, pow10};

/// Intervals are kept for at most this many of an output's first rows.
pub const MAX_INTERVAL_ROWS: usize = 1000;

#[derive(Clone, Debug)]
pub struct OutputIntervals {
    pub output: String,
    pub epsilon: f64,
    /// One for each column that has noise.
    pub columns: Vec<ColumnIntervals>,
}

#[derive(Clone, Debug)]
pub struct ColumnIntervals {
    pub name: String,
    /// The largest half-width in any row. `None` if no row has an interval.
    pub max_half_width: Option<f64>,
    ty: Type,
    /// The index among the output's columns.
    index: usize,
    /// The index among the output's margin columns. `None` if the card computes no interval for
    /// this column.
    margin_index: Option<usize>,
    values: Vec<Option<f64>>,
    half_widths: Vec<Option<f64>>,
}

impl OutputIntervals {
    /// `None` unless `output` is noisy.
    pub(super) fn new(output: &Output) -> Option<OutputIntervals> {
        let release = output.release.as_noisy()?;
        let mut margin_indices = 0..;
        let mut columns = Vec::new();
        for (index, (field, noise)) in output.query.fields.iter().zip(&release.columns).enumerate()
        {
            let margin_index = noise.margin.and_then(|_| margin_indices.next());
            if noise.expected_error != ExpectedError::Exact {
                columns.push(ColumnIntervals {
                    name: field.name.clone(),
                    max_half_width: None,
                    ty: field.ty,
                    index,
                    margin_index,
                    values: Vec::new(),
                    half_widths: Vec::new(),
                });
            }
        }
        let epsilon = release.loss.epsilon_f64();
        Some(OutputIntervals { output: output.name.clone(), epsilon, columns })
    }

    pub(super) fn add_values(&mut self, batch: &Batch) {
        for column in &mut self.columns {
            let row_count = batch.rows.min(MAX_INTERVAL_ROWS - column.values.len());
            let values = &batch.columns[column.index];
            column.values.extend((0..row_count).map(|row| get_number(values, row, column.ty)));
        }
    }

    pub(super) fn add_margins(&mut self, batch: &Batch) {
        for column in &mut self.columns {
            let margins = column.margin_index.map(|index| &batch.columns[index]);
            for row in 0..batch.rows {
                let half_width = margins.and_then(|margins| get_number(margins, row, Type::Double));
                if half_width > column.max_half_width {
                    column.max_half_width = half_width;
                }
                if column.half_widths.len() < MAX_INTERVAL_ROWS {
                    column.half_widths.push(half_width);
                }
            }
        }
    }
}

impl ColumnIntervals {
    /// `[low, high]` for each of the first [`MAX_INTERVAL_ROWS`] rows, or `None` for a row without
    /// a value or an interval.
    pub fn list_intervals(&self) -> Vec<Option<[f64; 2]>> {
        let rows = self.values.iter().zip(&self.half_widths);
        rows.map(|(&value, &half_width)| Some([value? - half_width?, value? + half_width?]))
            .collect()
    }
}

fn get_number(column: &Column, row: usize, ty: Type) -> Option<f64> {
    if column.is_null(row) || !ty.is_number() {
        return None;
    }
    Some(match ty {
        Type::Double => key_to_double(column.int(row) as i64),
        _ => column.int(row) as f64 / pow10(ty.scale()) as f64,
    })
}
