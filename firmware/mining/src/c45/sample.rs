//! A tree's training rows, and their partitioning by a split.
//!
//! A node's rows are a range of one array, which is permuted in place. A row whose split feature is
//! NULL joins each branch in turn, with its weight scaled by that branch's fraction.

use super::counts::{WeightedCounts, compute_fraction, scale_weight, sum_weight_and_errors};
use super::histogram::RankHistogram;
use super::{MAX_DEPTH, ROW_WEIGHT, RankSplit, Weight};
use crate::table::{RankedFeature, RankedTable, sort_by_byte};
use alloc::vec;
use alloc::vec::Vec;
use core::ops::Range;
use strongroom_protocol::model::MAX_CLASSES;

/// From this row count, counting sort is faster than comparison sort.
const MIN_COUNTING_SORT_ROWS: usize = 40;

pub struct WeightedSample<'a> {
    table: &'a RankedTable,
    /// The distinct sampled rows.
    rows: Vec<u16>,
    sort_buffer: Vec<u16>,
    /// The classes present, ascending. Within a tree, a class is an index into this list.
    pub classes: Vec<u8>,
    /// The number of sampled rows, including duplicates.
    pub total_row_count: u32,
    // `multiplicities`, `class_indices` and `weights` are indexed by table row.
    multiplicities: Vec<u16>,
    class_indices: Vec<u8>,
    /// Each row's weight at the current node.
    pub weights: Vec<Weight>,
    /// For each ancestor that split NULL rows: its feature, and the fraction of their weight, in
    /// units of 2^-31, that followed the path to the current node.
    null_fractions: Vec<(u16, u32)>,
    /// The weight of each class, from the last call of `count_classes`.
    class_weights: Vec<Weight>,
}

impl<'a> WeightedSample<'a> {
    pub fn new(table: &'a RankedTable) -> WeightedSample<'a> {
        let row_count = table.classes.len();
        WeightedSample {
            table,
            rows: Vec::with_capacity(row_count),
            sort_buffer: Vec::with_capacity(row_count),
            classes: Vec::with_capacity(MAX_CLASSES),
            total_row_count: 0,
            multiplicities: vec![0; row_count],
            class_indices: vec![0; row_count],
            weights: vec![0; row_count],
            null_fractions: Vec::with_capacity(MAX_DEPTH),
            class_weights: Vec::with_capacity(MAX_CLASSES),
        }
    }

    pub fn set_rows(&mut self, rows: impl Iterator<Item = u16>) {
        self.rows.drain(..).for_each(|row| self.multiplicities[usize::from(row)] = 0);
        let mut present = 0u64;
        self.total_row_count = 0;
        rows.for_each(|row| {
            let multiplicity = &mut self.multiplicities[usize::from(row)];
            if *multiplicity == 0 {
                self.rows.push(row);
                present |= 1 << self.table.classes[usize::from(row)];
            }
            *multiplicity += 1;
            self.total_row_count += 1;
        });
        self.classes.clear();
        let mut class_indices = [0; MAX_CLASSES];
        while present != 0 {
            let class = present.trailing_zeros() as u8;
            class_indices[usize::from(class)] = self.classes.len() as u8;
            self.classes.push(class);
            present &= present - 1;
        }
        for row in self.rows.iter().map(|&row| usize::from(row)) {
            self.class_indices[row] = class_indices[usize::from(self.table.classes[row])];
        }
        self.class_weights.resize(self.classes.len(), 0);
        self.recompute_weights(0..self.get_distinct_row_count());
    }

    #[inline]
    pub fn iter_rows(&self, range: Range<usize>) -> impl Iterator<Item = usize> + Clone {
        self.rows[range].iter().map(|&row| usize::from(row))
    }

    #[inline]
    pub fn get_class_index(&self, row: usize) -> usize {
        self.class_indices[row].into()
    }

    fn sum_weights(&self, range: Range<usize>) -> Weight {
        self.iter_rows(range).map(|row| self.weights[row]).sum()
    }

    /// Recomputes the weights in `range` from `null_fractions`, because rounding is not reversible.
    fn recompute_weights(&mut self, range: Range<usize>) {
        for row in self.rows[range].iter().map(|&row| usize::from(row)) {
            let mut weight = Weight::from(self.multiplicities[row]) * ROW_WEIGHT;
            for &(feature, fraction) in &self.null_fractions {
                let feature = &self.table.features[usize::from(feature)];
                if feature.ranks[row] == feature.null_rank {
                    weight = scale_weight(weight, fraction);
                }
            }
            self.weights[row] = weight;
        }
    }

    fn sort_by_rank(&mut self, feature: &RankedFeature, range: Range<usize>) {
        let rows = &mut self.rows[range];
        let rank = |row: u16| feature.ranks[usize::from(row)];
        if rows.len() < MIN_COUNTING_SORT_ROWS || feature.null_rank > 256 {
            return rows.sort_unstable_by_key(|&row| rank(row));
        }
        self.sort_buffer.clear();
        self.sort_buffer.extend_from_slice(rows);
        sort_by_byte(&self.sort_buffer, rows, |row| rank(row) as u8);
    }

    /// Moves the rows whose rank satisfies `predicate` to the front of `range`. Returns their end.
    fn partition_by_rank(
        &mut self,
        split: RankSplit,
        range: Range<usize>,
        predicate: impl Fn(u16) -> bool,
    ) -> usize {
        let ranks = &self.table.features[usize::from(split.feature)].ranks[..];
        let rows = &mut self.rows[range.clone()];
        let mut selected_count = 0;
        for index in 0..rows.len() {
            if predicate(ranks[usize::from(rows[index])]) {
                rows.swap(selected_count, index);
                selected_count += 1;
            }
        }
        range.start + selected_count
    }
}

impl WeightedCounts for WeightedSample<'_> {
    type Rows = Range<usize>;
    type Partitioner = RowPartitioner;

    fn get_all_rows(&self) -> Range<usize> {
        0..self.get_distinct_row_count()
    }

    fn get_distinct_row_count(&self) -> usize {
        self.rows.len()
    }

    fn get_total_row_count(&self) -> u32 {
        self.total_row_count
    }

    fn get_classes(&self) -> &[u8] {
        &self.classes
    }

    fn count_classes(&mut self, range: Range<usize>) -> (Weight, Weight) {
        let counts = &mut self.class_weights[..];
        let weights = &self.weights[..];
        let class = &self.class_indices[..weights.len()];
        counts.fill(0);
        for row in self.rows[range].iter().map(|&row| usize::from(row)) {
            counts[usize::from(class[row])] += weights[row];
        }
        sum_weight_and_errors(&self.class_weights)
    }

    fn get_class_weights(&self) -> &[Weight] {
        &self.class_weights
    }

    #[inline]
    fn select_node(&self, rows: &Range<usize>, histogram: &mut RankHistogram) {
        histogram.select_node(self, rows.clone());
    }

    #[inline]
    fn fill_histogram(
        &mut self,
        _: &Range<usize>,
        (_, feature): (u16, &RankedFeature),
        histogram: &mut RankHistogram,
    ) {
        histogram.fill_feature(feature);
    }

    fn partition_rows(&mut self, split: RankSplit, range: Range<usize>) -> RowPartitioner {
        let feature = &self.table.features[usize::from(split.feature)];
        let start = match feature.has_nulls {
            true => self.partition_by_rank(split, range.clone(), |rank| rank == feature.null_rank),
            false => range.start,
        };
        let non_null_rows = start..range.end;
        let second_branch_start = match split.cut {
            Some(cut) => self.partition_by_rank(split, non_null_rows.clone(), |rank| rank < cut),
            None => {
                self.sort_by_rank(feature, non_null_rows.clone());
                start
            }
        };
        let null_count = start - range.start;
        let non_null_weight =
            if null_count > 0 { self.sum_weights(non_null_rows.clone()) } else { 0 };
        RowPartitioner {
            split,
            null_count,
            non_null_weight,
            second_branch_start,
            remaining: non_null_rows,
            current: None,
        }
    }

    #[inline]
    fn next_branch(&mut self, partitioner: &mut RowPartitioner) -> Option<(u16, Range<usize>)> {
        partitioner.next_branch(self)
    }

    fn get_remaining_branches(&self, partitioner: &RowPartitioner) -> impl Iterator<Item = u16> {
        partitioner.get_remaining_branches(self).map(|(branch, _)| branch)
    }

    fn find_adjacent_ranks(&self, partitioner: &RowPartitioner) -> Option<(u16, u16)> {
        let ranks = &self.table.features[usize::from(partitioner.split.feature)].ranks;
        let mut sides = partitioner
            .get_remaining_branches(self)
            .map(|(_, rows)| self.iter_rows(rows).map(|r| ranks[r]));
        sides.next()?.max().zip(sides.next()?.min())
    }
}

/// Iterates over a node's branches. It must be exhausted, which restores the weights.
pub struct RowPartitioner {
    split: RankSplit,
    /// The number of NULL rows. They are just before `remaining`, or within `current`.
    null_count: usize,
    non_null_weight: Weight,
    /// Where the second branch of a cut starts.
    second_branch_start: usize,
    /// The non-NULL rows of the remaining branches.
    remaining: Range<usize>,
    /// The rows of the branch last returned, if they include NULL rows.
    current: Option<Range<usize>>,
}

impl RowPartitioner {
    /// The remaining branches, each with its non-NULL rows.
    fn get_remaining_branches(
        &self,
        sample: &WeightedSample,
    ) -> impl Iterator<Item = (u16, Range<usize>)> {
        let ranks = &sample.table.features[usize::from(self.split.feature)].ranks;
        let Range { mut start, end } = self.remaining;
        core::iter::from_fn(move || {
            let mut ranks = sample.iter_rows(start..end).map(|row| ranks[row]);
            let rank = ranks.next()?;
            let next = match self.split.cut {
                Some(_) if start < self.second_branch_start => self.second_branch_start,
                Some(_) => end,
                None => start + 1 + ranks.take_while(|&other| other == rank).count(),
            };
            Some((self.split.get_branch(rank), core::mem::replace(&mut start, next)..next))
        })
    }

    fn next_branch(&mut self, sample: &mut WeightedSample) -> Option<(u16, Range<usize>)> {
        if let Some(rows) = self.current.take() {
            let null_rank = sample.table.features[usize::from(self.split.feature)].null_rank;
            sample.partition_by_rank(self.split, rows, |rank| rank != null_rank);
            sample.null_fractions.pop();
        }
        let null_rows = self.remaining.start - self.null_count..self.remaining.start;
        let Some((branch, non_null_rows)) = self.get_remaining_branches(sample).next() else {
            sample.recompute_weights(null_rows);
            return None;
        };
        self.remaining.start = non_null_rows.end;
        let rows = null_rows.start..non_null_rows.end;
        if self.null_count > 0 {
            let fraction =
                compute_fraction(sample.sum_weights(non_null_rows), self.non_null_weight);
            sample.null_fractions.push((self.split.feature, fraction));
            sample.recompute_weights(null_rows);
            self.current = Some(rows.clone());
        }
        Some((branch, rows))
    }
}
