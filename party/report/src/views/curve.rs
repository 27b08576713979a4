//! Plots `profit` and `accuracy` against `rounds`. Coordinates are percentages, so a chart fits any
//! width without scaling its text.

use super::{format_percent, group_thousands};
use crate::preview::{TablePreview, parse_number};
use maud::{Markup, html};

/// The maximum number of points for which each gets a marker and a tooltip.
const MAX_MARKED_POINTS: usize = 12;

struct Point<'a> {
    rounds: u32,
    value: f64,
    text: &'a str,
}

pub fn render_curves(preview: &TablePreview) -> Option<Markup> {
    let rounds = preview.find_numeric_column("rounds")?;
    let chart = |name| {
        render_chart(name, &collect_points(preview, rounds, preview.find_numeric_column(name)?)?)
    };
    let charts: Vec<_> = ["profit", "accuracy"].into_iter().filter_map(chart).collect();
    (!charts.is_empty()).then(|| html! { div.charts { @for chart in charts { (chart) } } })
}

/// Returns the points sorted by `rounds`, or `None` unless there are several, with distinct
/// `rounds`.
fn collect_points(preview: &TablePreview, rounds: usize, values: usize) -> Option<Vec<Point<'_>>> {
    let mut points = Vec::new();
    for row in preview.rows.iter().filter(|row| !row[values].is_empty()) {
        let rounds = row[rounds].parse().ok().filter(|&count| count > 0)?;
        let cell = &row[values];
        points.push(Point { rounds, value: parse_number(cell)?, text: cell });
    }
    points.sort_by_key(|point| point.rounds);
    (points.len() > 1 && points.is_sorted_by(|a, b| a.rounds < b.rounds)).then_some(points)
}

/// Returns evenly spaced round tick values that span `low` to `high`, with their labels.
fn compute_ticks(low: f64, high: f64) -> Option<Vec<(f64, String)>> {
    let magnitude = low.abs().max(high.abs());
    let min_step =
        if high > low { (high - low).max(magnitude * 1e-9) } else { magnitude.max(1.0) } / 4.0;
    let power = 10f64.powf(min_step.log10().floor());
    let step =
        [1.0, 2.0, 5.0, 10.0].map(|digit| digit * power).into_iter().find(|&s| s >= min_step)?;
    let units = [(1e12, " T"), (1e9, " G"), (1e6, " M"), (1e3, " k")];
    let (unit, suffix) =
        units.into_iter().find(|(unit, _)| magnitude >= *unit).unwrap_or((1.0, ""));
    let decimal_places = (-(step / unit).log10() - 1e-9).ceil().max(0.0) as usize;
    let first = (low / step).floor() as i64;
    let last = ((high / step).ceil() as i64).max(first.checked_add(1)?);
    let tick = |index| {
        (index as f64 * step, format!("{:.decimal_places$}{suffix}", index as f64 * step / unit))
    };
    step.is_normal().then(|| (first..=last).map(tick).collect())
}

fn render_chart(name: &str, points: &[Point]) -> Option<Markup> {
    let best = points.iter().rev().max_by(|a, b| a.value.total_cmp(&b.value))?;
    let ticks = compute_ticks(
        points.iter().map(|point| point.value).fold(best.value, f64::min),
        best.value,
    )?;
    let first = points.first()?;
    let last = points.last()?;
    let bottom = ticks.first()?.0;
    let top = ticks.last()?.0;
    let log_position = |rounds: u32| (f64::from(rounds) / f64::from(first.rounds)).ln();
    let x = |point: &Point| log_position(point.rounds) / log_position(last.rounds);
    let y = |value: f64| format_percent((top - value) / (top - bottom));
    // From the right, so that the last point has a label and no two collide.
    let mut labelled: Vec<_> = points.iter().rev().collect();
    labelled.dedup_by(|next, previous| x(previous) - x(next) < 0.11);
    Some(html! {
        figure {
            figcaption {
                b { (name) } " is " (group_thousands(last.text)) " at " (last.rounds) " rounds"
                @if best.value > last.value { ", and at most " (group_thousands(best.text)) " at " (best.rounds) }
            }
            div.plot { svg role="img" aria-label={ (name) " against rounds" } {
                @for (value, label) in &ticks {
                    line.grid.zero[*value == 0.0] x1="0" x2="100%" y1=(y(*value)) y2=(y(*value)) {}
                    text x="-10" y=(y(*value)) dy="4" text-anchor="end" { (label) }
                }
                @for point in labelled {
                    text x=(format_percent(x(point))) y="100%" dy="20" text-anchor="middle" { (point.rounds) }
                }
                text x="50%" y="100%" dy="38" text-anchor="middle" { "rounds, on a log scale" }
                @for (from, to) in points.iter().zip(&points[1..]) {
                    line.curve x1=(format_percent(x(from))) y1=(y(from.value)) x2=(format_percent(x(to))) y2=(y(to.value)) {}
                }
                @for point in points.iter().filter(|_| points.len() <= MAX_MARKED_POINTS) {
                    circle cx=(format_percent(x(point))) cy=(y(point.value)) r="4" {
                        title { (point.rounds) ": " (group_thousands(point.text)) }
                    }
                }
            } }
        }
    })
}
