//! A node's weight at each value of a feature.
//!
//! Rows are accumulated into one bin per rank, and a bitmap of the occupied bins yields them in
//! order, so growing a tree needs no sort.

use super::Weight;
use super::sample::WeightedSample;
use crate::table::{RankedFeature, RankedTable};
use alloc::vec;
use alloc::vec::Vec;

use core::mem::take;
use core::ops::Range;
use strongroom_protocol::model::MAX_CLASSES;

/// A rank that occurs at the node, and the weight of the rows with that rank or a lower one.
#[derive(Clone, Copy, Default)]
pub struct CumulativeWeight {
    pub rank: u32,
    pub total: Weight,
    /// The part of `total` that is in the node's first class.
    pub first_class: Weight,
}

#[derive(Clone, Copy, Default)]
struct WeightedRow {
    row: u32,
    weight: Weight,
}

/// For each of 32 ranks: the weight in the first class, and in the others.
type BinBlock = [[Weight; 2]; 32];

/// Up to this rank count, scanning every bin can be cheaper than maintaining the bitmap.
const MAX_DENSE_RANKS: usize = 256;

pub struct RankHistogram {
    /// The node's rows, grouped by class. `class_ranges` has the range of each non-empty class.
    rows: Vec<WeightedRow>,
    class_ranges: Vec<Range<usize>>,
    /// Whether rounding has left a row with weight 0. Its rank must still appear in `cumulative`.
    has_zero_weight_row: bool,
    /// `bins` and `occupied` are all zero between calls.
    bins: Vec<BinBlock>,
    occupied: Vec<u32>,
    cumulative: Vec<CumulativeWeight>,
    /// The number of entries of `cumulative` that are non-NULL values of the current feature.
    value_count: usize,
    class_weights: Vec<Weight>,
}

impl RankHistogram {
    pub(crate) fn new(table: &RankedTable) -> RankHistogram {
        let rank_count =
            table.features.iter().map(|f| usize::from(f.null_rank) + 1).max().unwrap_or(0);
        let word_count = rank_count.max(MAX_DENSE_RANKS).div_ceil(32);
        RankHistogram {
            rows: vec![WeightedRow::default(); table.classes.len()],
            class_ranges: Vec::with_capacity(MAX_CLASSES),
            has_zero_weight_row: false,
            bins: vec![BinBlock::default(); word_count],
            occupied: vec![0; word_count],
            cumulative: vec![CumulativeWeight::default(); rank_count],
            value_count: 0,
            class_weights: Vec::with_capacity(rank_count),
        }
    }

    /// Selects the node that has `rows` of `sample`.
    pub(crate) fn select_node(&mut self, sample: &WeightedSample, rows: Range<usize>) {
        self.class_ranges.clear();
        self.class_ranges.resize(sample.classes.len(), 0..0);
        sample
            .iter_rows(rows.clone())
            .for_each(|row| self.class_ranges[sample.get_class_index(row)].end += 1);
        let mut start = 0;
        for class in &mut self.class_ranges {
            let row_count = class.end;
            *class = start..start;
            start += row_count;
        }
        self.has_zero_weight_row = false;
        for row in sample.iter_rows(rows) {
            let class = &mut self.class_ranges[sample.get_class_index(row)];
            let weight = sample.weights[row];
            self.rows[class.end] = WeightedRow { row: row as u32, weight };
            self.has_zero_weight_row |= weight == 0;
            class.end += 1;
        }
        self.class_ranges.retain(|class| !class.is_empty());
    }

    /// Replaces `select_node` and `fill_feature` when row `i` of `feature` has rank `i`. `classes`
    /// yields, for each class, its `(rank, weight)` pairs.
    #[cfg(feature = "internals")]
    pub fn fill_from_counts<I>(&mut self, feature: &RankedFeature, classes: impl Iterator<Item = I>)
    where
        I: Iterator<Item = (u16, Weight)>,
    {
        self.rows.clear();
        self.class_ranges.clear();
        for rows in classes {
            let start = self.rows.len();
            self.rows.extend(rows.map(|(row, weight)| WeightedRow { row: row.into(), weight }));
            if self.rows.len() > start {
                self.class_ranges.push(start..self.rows.len());
            }
        }
        self.value_count = 0;
        self.has_zero_weight_row = self.rows.iter().any(|row| row.weight == 0);
        if !self.rows.is_empty() {
            self.fill_feature(feature);
        }
    }

    /// The number of classes at the selected node.
    pub(crate) fn get_class_count(&self) -> usize {
        self.class_ranges.len()
    }

    /// Computes the histogram of `feature` at the selected node.
    #[inline]
    pub(crate) fn fill_feature(&mut self, feature: &RankedFeature) {
        let rows = &self.rows[..self.class_ranges[self.class_ranges.len() - 1].end];
        let (first, others) = rows.split_at(self.class_ranges[0].end);
        let rank_count = usize::from(feature.null_rank) + 1;
        let count = if rank_count <= MAX_DENSE_RANKS.min(2 * rows.len())
            && !self.has_zero_weight_row
        {
            let bins = self
                .bins
                .as_flattened_mut()
                .first_chunk_mut()
                .expect("`bins` has at least `MAX_DENSE_RANKS` entries");
            accumulate_dense([first, others], &feature.ranks, bins);
            drain_dense(&mut bins[..rank_count], &mut self.cumulative)
        } else {
            accumulate_sparse([first, others], &feature.ranks, &mut self.bins, &mut self.occupied);
            drain_sparse(
                &mut self.bins,
                &mut self.occupied[..rank_count.div_ceil(32)],
                &mut self.cumulative,
            )
        };
        self.value_count =
            count - usize::from(self.cumulative[count - 1].rank == feature.null_rank.into());
    }

    /// One entry per non-NULL value of the current feature, ascending.
    pub(crate) fn get_cumulative_weights(&self) -> &[CumulativeWeight] {
        &self.cumulative[..self.value_count]
    }

    /// The weight of the node's `class` at each non-NULL value of `feature`.
    pub(crate) fn get_class_weights(&mut self, feature: &RankedFeature, class: usize) -> &[Weight] {
        let cumulative = &self.cumulative[..self.value_count];
        self.class_weights.clear();
        if self.class_ranges.len() == 2 {
            let mut previous_total = 0;
            self.class_weights.extend(cumulative.iter().map(|entry| {
                let running_total =
                    if class == 0 { entry.first_class } else { entry.total - entry.first_class };
                running_total - core::mem::replace(&mut previous_total, running_total)
            }));
        } else {
            let bins = self.bins.as_flattened_mut();
            for &WeightedRow { row, weight } in &self.rows[self.class_ranges[class].clone()] {
                bins[usize::from(feature.ranks[row as usize])][0] += weight;
            }
            self.class_weights
                .extend(cumulative.iter().map(|s| take(&mut bins[s.rank as usize][0])));
            bins[usize::from(feature.null_rank)][0] = 0;
        }
        &self.class_weights
    }
}

/// The card counts leading zeros in one instruction, so a word's first rank is its top bit.
const TOP_BIT: u32 = 1 << 31;

/// Calls `add` with each row's rank and weight. Unrolled by four, so that the loads overlap.
#[inline(always)]
fn for_each_rank(rows: &[WeightedRow], ranks: &[u16], mut add: impl FnMut(usize, Weight)) {
    let fetch = |row: &WeightedRow| (usize::from(ranks[row.row as usize]), row.weight);
    let (chunks, rest) = rows.as_chunks();
    for [a, b, c, d] in chunks {
        for (rank, weight) in [fetch(a), fetch(b), fetch(c), fetch(d)] {
            add(rank, weight);
        }
    }
    rest.iter().map(fetch).for_each(|(rank, weight)| add(rank, weight));
}

#[inline(never)]
fn accumulate_sparse(
    rows_by_class: [&[WeightedRow]; 2],
    ranks: &[u16],
    bins: &mut [BinBlock],
    occupied: &mut [u32],
) {
    let occupied = &mut occupied[..bins.len()];
    for (class, rows) in rows_by_class.into_iter().enumerate() {
        for_each_rank(rows, ranks, |rank, weight| {
            bins[rank / 32][rank % 32][class] += weight;
            occupied[rank / 32] |= TOP_BIT >> (rank % 32);
        });
    }
}

#[inline(never)]
fn accumulate_dense(
    rows_by_class: [&[WeightedRow]; 2],
    ranks: &[u16],
    bins: &mut [[Weight; 2]; MAX_DENSE_RANKS],
) {
    for (class, rows) in rows_by_class.into_iter().enumerate() {
        for_each_rank(rows, ranks, |rank, weight| bins[rank % MAX_DENSE_RANKS][class] += weight);
    }
}

/// Moves the occupied bins into `cumulative`, zeroes them, and returns the entry count.
#[inline(never)]
fn drain_sparse(
    bins: &mut [BinBlock],
    occupied: &mut [u32],
    cumulative: &mut [CumulativeWeight],
) -> usize {
    let mut count = 0;
    let mut total = 0;
    let mut first_class = 0;
    let mut word = 0;
    while let Some(empty) = occupied[word..].iter().position(|&bits| bits != 0) {
        word += empty;
        let mut bits = take(&mut occupied[word]);
        let bins = &mut bins[word];
        while bits != 0 {
            let bit = bits.leading_zeros();
            bits ^= TOP_BIT >> bit;
            let [in_first, in_others] = take(&mut bins[bit as usize]);
            total += in_first + in_others;
            first_class += in_first;
            cumulative[count] =
                CumulativeWeight { rank: 32 * word as u32 + bit, total, first_class };
            count += 1;
        }
        word += 1;
    }
    count
}

/// As [`drain_sparse`], without a bitmap.
#[inline(never)]
fn drain_dense(bins: &mut [[Weight; 2]], cumulative: &mut [CumulativeWeight]) -> usize {
    let mut count = 0;
    let mut total = 0;
    let mut first_class = 0;
    for (bin, rank) in bins.iter_mut().zip(0..) {
        if bin[0] | bin[1] != 0 {
            let [in_first, in_others] = take(bin);
            total += in_first + in_others;
            first_class += in_first;
            cumulative[count] = CumulativeWeight { rank, total, first_class };
            count += 1;
        }
    }
    count
}
