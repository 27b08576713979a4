//! Grows one tree, depth first. Histograms are built only for the smaller child; the larger child's
//! are the parent's minus those.

use super::split::{BoostedSplit, BoostedSplitSearch, GradientStatistics};
use super::tree::{BoostedCondition, BoostedNode, BoostedTree, CodeSet, SET_BYTES, SPLIT_BYTES};
use crate::ensemble::logit::{LOGIT_FRACTION_BITS, Logit};
use crate::ensemble::sample::{EncodedSample, partition_in_place};
use alloc::vec;
use alloc::vec::Vec;
use core::iter::zip;
use core::ops::Range;

/// The maximum number of splits on a path.
const MAX_DEPTH: usize = 6;

/// The learning rate is 0.1: a leaf's value is its Newton step divided by this.
const INVERSE_LEARNING_RATE: i64 = 10;

/// Bounds a leaf's value, even where the Hessian is near 0.
const MAX_LEAF_VALUE: i64 = 1 << LOGIT_FRACTION_BITS;

/// Working bytes per code of each feature: one histogram bin per depth.
pub const CODE_BYTES: usize = MAX_DEPTH * size_of::<GradientStatistics>();

/// Indexed by `feature * stride + code`.
type Histograms = Vec<GradientStatistics>;

pub struct BoostedTreeBuilder<'a> {
    sample: &'a EncodedSample<'a>,
    min_leaf: u32,
    /// L2 regularization, equal to one row's effective weight. It is added to each leaf's Hessian,
    /// and is also the minimum Hessian of a leaf.
    ridge: u32,
    /// The number of histogram bins per feature.
    stride: usize,
    /// Each row's gradient and Hessian.
    gradients: Vec<(i32, u32)>,
    /// Indices into the sample. A node's rows are adjacent.
    order: Vec<u16>,
    free_histograms: Vec<Histograms>,
    nodes: Vec<BoostedNode>,
    sets: Vec<CodeSet>,
}

/// A node that is still to be grown.
struct PendingNode {
    rows: Range<usize>,
    total: GradientStatistics,
    depth: usize,
    /// Empty if it cannot be split.
    histograms: Histograms,
}

impl<'a> BoostedTreeBuilder<'a> {
    pub fn new(sample: &'a EncodedSample<'a>, min_leaf: u32, ridge: u32) -> BoostedTreeBuilder<'a> {
        BoostedTreeBuilder {
            sample,
            min_leaf,
            ridge,
            stride: sample
                .encoding
                .bins
                .iter()
                .map(|bins| bins.get_code_count())
                .max()
                .unwrap_or(1),
            gradients: Vec::with_capacity(sample.rows.len()),
            order: (0..sample.rows.len() as u16).collect(),
            free_histograms: Vec::new(),
            nodes: Vec::with_capacity(2 << MAX_DEPTH),
            sets: Vec::with_capacity(1 << MAX_DEPTH),
        }
    }

    /// Sets each row's gradient and Hessian for the next tree.
    pub fn set_gradients(&mut self, gradients: impl Iterator<Item = (i32, u32)>) {
        self.gradients.clear();
        self.gradients.extend(gradients);
    }

    /// Returns a tree whose splits fit in `max_bytes`, and the unused bytes. Calls `apply_value`
    /// with each row's index and leaf value.
    pub fn build_tree(
        &mut self,
        max_bytes: usize,
        apply_value: &mut impl FnMut(usize, Logit),
    ) -> (BoostedTree, usize) {
        self.nodes.clear();
        self.sets.clear();
        let add = |sum, &(gradient, hessian)| {
            sum + GradientStatistics { gradient, hessian, row_count: 1 }
        };
        let rows = 0..self.order.len();
        let total = self.gradients.iter().fold(GradientStatistics::default(), add);
        let histograms = self.build_histograms(rows.clone());
        let unused_bytes = self.grow_subtree(
            PendingNode { rows, total, depth: 0, histograms },
            max_bytes,
            apply_value,
        );
        (BoostedTree { nodes: self.nodes[..].into(), sets: self.sets[..].into() }, unused_bytes)
    }

    fn grow_subtree(
        &mut self,
        pending: PendingNode,
        max_bytes: usize,
        apply_value: &mut impl FnMut(usize, Logit),
    ) -> usize {
        let PendingNode { rows, total, depth, mut histograms } = pending;
        let newton_step = (i64::from(total.gradient) << LOGIT_FRACTION_BITS)
            / i64::from(total.hessian + self.ridge);
        let index = self.nodes.len();
        let value =
            (newton_step / INVERSE_LEARNING_RATE).clamp(-MAX_LEAF_VALUE, MAX_LEAF_VALUE) as Logit;
        self.nodes.push(BoostedNode {
            value,
            feature: 0,
            condition: BoostedCondition::Leaf,
            right: 0,
        });
        let Some(BoostedSplit { feature, left, mut condition, set }) =
            self.find_best_split(total, &histograms, max_bytes)
        else {
            self.order[rows].iter().for_each(|&row| apply_value(row.into(), value));
            self.recycle_histograms(histograms);
            return max_bytes;
        };
        let mut max_bytes = max_bytes - SPLIT_BYTES;
        if let BoostedCondition::InSet(set_index) = &mut condition {
            *set_index = self.sets.len() as u8;
            max_bytes -= SET_BYTES;
            self.sets.push(set);
        }
        let EncodedSample { dataset, rows: sampled_rows, .. } = self.sample;
        let code = |index: u16| {
            dataset.get_codes(sampled_rows[usize::from(index)].row)[usize::from(feature)]
        };
        let middle = rows.start
            + partition_in_place(&mut self.order[rows.clone()], |index| {
                condition.goes_left(code(index), &self.sets)
            });
        let pending =
            |rows, total| PendingNode { rows, total, depth: depth + 1, histograms: Vec::new() };
        let mut right = pending(middle..rows.end, total - left);
        let mut left = pending(rows.start..middle, left);
        let (small, large) = if left.total.row_count < right.total.row_count {
            (&mut left, &mut right)
        } else {
            (&mut right, &mut left)
        };
        if depth + 1 < MAX_DEPTH && large.total.row_count / 2 >= self.min_leaf {
            small.histograms = self.build_histograms(small.rows.clone());
            for (parent, child) in zip(
                self.iter_feature_histograms(&mut histograms),
                self.iter_feature_histograms(&mut small.histograms),
            ) {
                zip(parent, child)
                    .filter(|(_, child)| child.row_count > 0)
                    .for_each(|(parent, child)| *parent = *parent - *child);
            }
            large.histograms = histograms;
        } else {
            self.recycle_histograms(histograms);
        }
        // Divide the byte budget between the children in proportion to their row counts.
        let left_bytes = (max_bytes as u64 * u64::from(left.total.row_count)
            / u64::from(total.row_count)) as usize;
        let unused_bytes = self.grow_subtree(left, left_bytes, apply_value);
        self.nodes[index] =
            BoostedNode { value, feature, condition, right: self.nodes.len() as u8 };
        self.grow_subtree(right, max_bytes - left_bytes + unused_bytes, apply_value)
    }

    fn find_best_split(
        &self,
        total: GradientStatistics,
        histograms: &Histograms,
        max_bytes: usize,
    ) -> Option<BoostedSplit> {
        if total.row_count / 2 < self.min_leaf || max_bytes < SPLIT_BYTES {
            return None;
        }
        let mut search = BoostedSplitSearch::new(total, self.ridge, self.min_leaf);
        let features = zip(&self.sample.encoding.bins, histograms.chunks_exact(self.stride));
        for ((bins, sums), feature) in features.zip(0..) {
            match bins.is_category {
                false => search.evaluate_cuts(feature, &sums[..bins.get_code_count()]),
                true if max_bytes >= SPLIT_BYTES + SET_BYTES => {
                    search.evaluate_category_sets(feature, &sums[..bins.get_code_count()])
                }
                true => {}
            }
        }
        search.finish()
    }

    fn iter_feature_histograms<'b>(
        &self,
        histograms: &'b mut Histograms,
    ) -> impl Iterator<Item = &'b mut [GradientStatistics]> + use<'a, 'b> {
        zip(histograms.chunks_exact_mut(self.stride), &self.sample.encoding.bins)
            .map(|(sums, bins)| &mut sums[..bins.get_code_count()])
    }

    fn recycle_histograms(&mut self, histograms: Histograms) {
        if !histograms.is_empty() {
            self.free_histograms.push(histograms);
        }
    }

    #[inline(never)]
    fn build_histograms(&mut self, rows: Range<usize>) -> Histograms {
        let EncodedSample { dataset, rows: sampled_rows, encoding, .. } = self.sample;
        let stride = self.stride;
        let mut histograms = self
            .free_histograms
            .pop()
            .unwrap_or_else(|| vec![GradientStatistics::default(); stride * encoding.bins.len()]);
        self.iter_feature_histograms(&mut histograms)
            .for_each(|sums| sums.fill(GradientStatistics::default()));
        for index in self.order[rows].iter().map(|&index| usize::from(index)) {
            let (gradient, hessian) = self.gradients[index];
            let mut start = 0;
            for &code in dataset.get_codes(sampled_rows[index].row) {
                let bin = &mut histograms[start + usize::from(code)];
                *bin = *bin + GradientStatistics { gradient, hessian, row_count: 1 };
                start += stride;
            }
        }
        histograms
    }
}
