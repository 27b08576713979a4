//! The renderers for an output. Each finds its columns by name, and returns `None` if it cannot
//! represent the data exactly. The fallback is a table.

mod confusion;
mod curve;
mod interval;
mod table;
mod trees;

use crate::preview::{TablePreview, parse_number};
use interval::render_interval;
use maud::{Markup, html};

/// The maximum column count of a single row that is rendered as headline figures.
const MAX_FIGURES: usize = 12;

pub fn render_view(preview: &TablePreview) -> Markup {
    if preview.rows.is_empty() {
        return html! { (table::render_table(preview)) p.note { "No rows." } };
    }
    let renderers = [trees::render_trees, confusion::render_confusion_matrix, curve::render_curves];
    // Only figures and tables show intervals.
    match renderers.iter().filter(|_| preview.margins.is_empty()).find_map(|render| render(preview))
    {
        Some(drawing) => html! {
            (drawing)
            details { summary { "As a table" } (table::render_table(preview)) }
        },
        None => render_figures(preview).unwrap_or_else(|| table::render_table(preview)),
    }
}

fn render_figures(preview: &TablePreview) -> Option<Markup> {
    let fits = preview.columns.len() <= MAX_FIGURES
        && preview.columns.iter().all(|column| column.is_number);
    (preview.total_row_count == 1 && fits).then(|| {
        html! {
            dl.figures {
                @for (index, (column, cell)) in preview.columns.iter().zip(&preview.rows[0]).enumerate() {
                    div {
                        dt { (column.name) }
                        dd {
                            (if cell.is_empty() { "–".into() } else { group_thousands(cell) })
                            (render_interval(preview, 0, index))
                        }
                    }
                }
            }
        }
    })
}

/// Inserts thousands separators if `cell` is a number, without rounding it.
fn group_thousands(cell: &str) -> String {
    let mut text = cell.to_string();
    let start = usize::from(cell.starts_with('-'));
    if parse_number(cell).is_some() {
        let digits = cell[start..].bytes().take_while(u8::is_ascii_digit).count();
        (3..digits).step_by(3).for_each(|offset| text.insert(start + digits - offset, ','));
    }
    text
}

pub fn format_count(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", group_thousands(&count.to_string()), if count == 1 { "" } else { "s" })
}

fn format_percent(fraction: f64) -> String {
    format!("{:.2}%", 100.0 * fraction)
}
