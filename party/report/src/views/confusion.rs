//! Renders the columns `actual`, `prediction` and `rows` as a confusion matrix.

use super::{format_percent, group_thousands};
use crate::preview::TablePreview;
use maud::{Markup, html};
use std::collections::BTreeMap;
use strongroom_protocol::model::MAX_CLASSES;

pub fn render_confusion_matrix(preview: &TablePreview) -> Option<Markup> {
    let actual = preview.find_column("actual")?;
    let predicted = preview.find_column("prediction")?;
    let count_column = preview.find_numeric_column("rows")?;
    let stake = preview.find_numeric_column("stake");
    let mut classes = preview.list_distinct_values(actual);
    let predicted_only: Vec<_> = preview
        .list_distinct_values(predicted)
        .into_iter()
        .filter(|class| !classes.contains(class))
        .collect();
    classes.extend(predicted_only);
    let cells = preview.rows.iter().map(|row| {
        let count: u32 = row[count_column].parse().ok()?;
        Some(((&row[actual], &row[predicted]), (f64::from(count), row)))
    });
    let cells: BTreeMap<_, _> = cells.collect::<Option<_>>()?;
    if preview.is_truncated() || cells.len() < preview.rows.len() || classes.len() > MAX_CLASSES {
        return None;
    }
    let total = |class| {
        cells.iter().filter(|(key, _)| key.0 == class).map(|(_, (count, _))| count).sum::<f64>()
    };
    Some(html! {
        div.scroll { table.confusion {
            thead { tr { td {} @for class in &classes { th scope="col" { small { "predicted" } (class) } } } }
            tbody {
                @for &class in &classes { tr {
                    th scope="row" { small { "actual" } (class) }
                    @let total = total(class).max(1.0);
                    @for &predicted_class in &classes {
                        @if let Some((count, row)) = cells.get(&(class, predicted_class)) {
                            td.right[class == predicted_class].wrong[class != predicted_class]
                                style={ "--share:" (format_percent(count / total)) } {
                                b { (group_thousands(&row[count_column])) }
                                small { (format!("{:.1}% of the row", 100.0 * count / total)) }
                                @if let Some(stake) = stake.filter(|&stake| !row[stake].is_empty()) {
                                    small { "stake " (group_thousands(&row[stake])) }
                                }
                            }
                        } @else {
                            // The pair may have no rows, or may have been withheld.
                            td { "–" }
                        }
                    }
                } }
            }
        } }
    })
}
