//! Renders rows as a table. With `score` and `reasons` columns, each score also gets a bar.

use super::format_percent;
use super::interval::render_interval;
use crate::preview::{TablePreview, parse_number};
use maud::{Markup, html};

/// A table with more rows gets its own scroll area.
const MAX_UNSCROLLED_ROWS: usize = 25;

pub fn render_table(preview: &TablePreview) -> Markup {
    let (score, reasons) =
        preview.find_numeric_column("score").zip(preview.find_column("reasons")).unzip();
    let scores = preview.rows.iter().filter_map(|row| parse_number(&row[score?]));
    let max_score = scores.fold(1.0, f64::max);
    html! {
        div.scroll.long[preview.rows.len() > MAX_UNSCROLLED_ROWS] tabindex="0" {
            table.alerts[score.is_some()] {
                thead { tr {
                    @for column in &preview.columns { th.number[column.is_number] scope="col" { (column.name) } }
                } }
                tbody {
                    @for (row_index, row) in preview.rows.iter().enumerate() { tr {
                        @for (column_index, (cell, column)) in row.iter().zip(&preview.columns).enumerate() {
                            td.number[column.is_number].reasons[Some(column_index) == reasons]
                                data-name=[score.map(|_| &column.name)] {
                                @if let Some(value) = parse_number(cell).filter(|_| Some(column_index) == score) {
                                    span.bar { span style={ "width:" (format_percent(value.max(0.0) / max_score)) } {} }
                                }
                                (cell)
                                (render_interval(preview, row_index, column_index))
                            }
                        }
                    } }
                }
            }
        }
    }
}
