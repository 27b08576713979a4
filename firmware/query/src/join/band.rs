//! A band index, which narrows a key's candidate rows by inequalities, as in a join on a key and a
//! time window.
//!
//! Each key's rows are sorted by one bounded column. For every bound, the running extreme of its
//! column in that order is monotonic, so a binary search finds where matches must begin or end. The
//! result is exact for columns that increase together, such as `t` and `t + 1 day`, and a superset
//! of the matches for any others.

use super::conditions::Inequality;
use super::index::Span;
use crate::keys::with_comparator;
use crate::row;
use alloc::vec::Vec;
use core::cmp::Ordering;
use strongroom_protocol::column::Batch;
use strongroom_protocol::expr::Comparison;
use strongroom_protocol::logical_plan::Attribute;

/// Spans of at most this length are tested row by row.
pub(super) const MAX_LINEAR_SPAN: usize = 8;

const MAX_BOUNDS: usize = 2;

/// Bytes of a band index for each build row.
pub(super) const BYTES_PER_ROW: usize = 4 * MAX_BOUNDS + 1;

/// The condition `build[build_index] <comparison> probe[probe_index]`, by column index.
#[derive(Clone, Copy)]
pub(super) struct BandBound {
    build_index: usize,
    comparison: Comparison,
    probe_index: usize,
}

impl BandBound {
    /// Chooses at most one lower and one upper bound on `build_side`, preferably on the same
    /// column.
    pub fn choose(
        bounds: &[Inequality],
        sides: [&[Attribute]; 2],
        build_side: usize,
    ) -> Vec<BandBound> {
        let band_bound = |bound: &Inequality| BandBound {
            build_index: row::find_column_index(sides[build_side], bound.columns[build_side]),
            comparison: if build_side == 0 {
                bound.comparison
            } else {
                bound.comparison.swap_operands()
            },
            probe_index: row::find_column_index(
                sides[1 - build_side],
                bound.columns[1 - build_side],
            ),
        };
        let (lower, upper): (Vec<_>, Vec<_>) =
            bounds.iter().map(band_bound).partition(BandBound::is_lower);
        let same_column = lower
            .iter()
            .find_map(|l| Some((l, upper.iter().find(|u| u.build_index == l.build_index)?)));
        let (lower, upper) =
            same_column.map_or((lower.first(), upper.first()), |(l, u)| (Some(l), Some(u)));
        lower.into_iter().chain(upper).copied().collect()
    }

    fn is_lower(&self) -> bool {
        matches!(self.comparison, Comparison::Gt | Comparison::Ge)
    }
}

/// For each bound and each position in the order, the row with the running extreme: the prefix
/// maximum for a lower bound, and the suffix minimum for an upper bound.
pub(super) struct BandIndex(Vec<(BandBound, Vec<u32>)>);

impl BandIndex {
    /// Sorts the `spans` of `order`, which must include all that are longer than
    /// [`MAX_LINEAR_SPAN`].
    pub fn new(
        band_bounds: &[BandBound],
        build: &Batch,
        order: &mut [u32],
        spans: &[Span],
    ) -> BandIndex {
        let compare = |band_bound: &BandBound, a: u32, b: u32| {
            let column = &build.columns[band_bound.build_index];
            column.compare(a as usize, column, b as usize)
        };
        let spans = spans.iter().map(|span| span.start as usize..span.end as usize);
        if let Some(first) = band_bounds.first() {
            let by_first = |&a: &u32, &b: &u32| compare(first, a, b).then(a.cmp(&b));
            spans.clone().for_each(|span| order[span].sort_unstable_by(by_first));
        }
        let extremes = |band_bound: &BandBound| {
            let mut rows = order.to_vec();
            for span in spans.clone() {
                let rows = &mut rows[span];
                let propagate_extreme = |extreme: Option<u32>, row: &mut u32| {
                    let is_more_extreme = |&extreme: &u32| {
                        compare(band_bound, extreme, *row).is_gt() == band_bound.is_lower()
                    };
                    *row = extreme.filter(is_more_extreme).unwrap_or(*row);
                    Some(*row)
                };
                if band_bound.is_lower() {
                    rows.iter_mut().fold(None, propagate_extreme);
                } else {
                    rows.iter_mut().rfold(None, propagate_extreme);
                }
            }
            (*band_bound, rows)
        };
        BandIndex(band_bounds.iter().map(extremes).collect())
    }

    /// Shrinks each probe row's span to the range that can contain its matches.
    pub fn narrow_spans(&self, build: &Batch, probe: &Batch, spans: &mut [Span]) {
        for (band_bound, extremes) in &self.0 {
            let build = &build.columns[band_bound.build_index..=band_bound.build_index];
            let probe = &probe.columns[band_bound.probe_index..=band_bound.probe_index];
            // A build row precedes the boundary if its comparison with the probe row is less than
            // `threshold`.
            let ties_precede = matches!(band_bound.comparison, Comparison::Gt | Comparison::Le);
            let threshold = if ties_precede { Ordering::Greater } else { Ordering::Equal };
            let long_spans =
                spans.iter_mut().enumerate().filter(|(_, span)| span.len() > MAX_LINEAR_SPAN);
            with_comparator!(build, probe, |compare| for (row, span) in long_spans {
                let extremes = &extremes[span.start as usize..span.end as usize];
                let preceding_count =
                    extremes.partition_point(|&index| compare(index as usize, row) < threshold);
                match band_bound.is_lower() {
                    _ if probe[0].is_null(row) => span.end = span.start,
                    true => span.start += preceding_count as u32,
                    false => span.end = span.start + preceding_count as u32,
                }
            });
        }
    }
}
