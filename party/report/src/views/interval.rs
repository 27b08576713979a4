//! The 95% confidence interval of a noisy value.

use super::group_thousands;
use crate::preview::{TablePreview, parse_number};
use maud::{Markup, html};

/// Empty unless the cell holds a number, and its column has margins.
pub fn render_interval(preview: &TablePreview, row_index: usize, column_index: usize) -> Markup {
    let margins = preview.margins.get(&column_index);
    let margin = margins.and_then(|margins| margins.get(row_index));
    html! {
        @if let Some((value, margin)) = parse_number(&preview.rows[row_index][column_index]).zip(margin) {
            small.interval {
                @match margin.and_then(|margin| format_interval(value, margin)) {
                    Some(interval) => { "95%: " (interval) }
                    None => "no interval",
                }
            }
        }
    }
}

/// Rounds outwards, to whole numbers or to the second significant digit of a `margin` below 10.
fn format_interval(value: f64, margin: f64) -> Option<String> {
    const MAX_DECIMAL_PLACES: f64 = 9.0;
    let decimal_places = (1.0 - margin.log10().floor()).clamp(0.0, MAX_DECIMAL_PLACES);
    let scale = 10f64.powf(decimal_places);
    let bounds = [((value - margin) * scale).floor(), ((value + margin) * scale).ceil()];
    if margin < 0.0 || !bounds.iter().all(|bound| bound.is_finite()) {
        return None;
    }
    // Adding 0.0 turns a negative zero into zero.
    let format_bound = |bound: f64| format!("{:.*}", decimal_places as usize, bound / scale + 0.0);
    Some(bounds.map(|bound| group_thousands(&format_bound(bound))).join(" to "))
}

#[cfg(test)]
mod tests {
    use super::format_interval;

    #[test]
    fn an_interval_is_rounded_outwards_to_the_precision_of_its_margin() {
        for (value, margin, expected) in [
            (120_000.5, 1500.2, Some("118,500 to 121,501")),
            (2.0, 2.996, Some("-1.0 to 5.0")),
            (0.5, 0.0123, Some("0.487 to 0.513")),
            (-20.5, 20.0, Some("-41 to 0")),
            (1.0, f64::INFINITY, None),
            (1.0, f64::NAN, None),
            (1.0, -1.0, None),
        ] {
            assert_eq!(format_interval(value, margin).as_deref(), expected, "{value} ± {margin}");
        }
    }
}
