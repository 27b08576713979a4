//! C4.5 (Quinlan, 1993), with the defaults of Weka's J48, in integers.

mod compact;
mod counts;
mod entropy;
mod grow;
mod histogram;
mod pessimistic_error;
mod prune;
mod sample;
mod split;

pub use counts::WeightedCounts;
#[cfg(feature = "internals")]
pub use counts::{compute_fraction, scale_weight, sum_weight_and_errors};
pub use entropy::{Information, compute_information, log2};
#[cfg(feature = "internals")]
pub use histogram::RankHistogram;

use crate::forest::{DecisionTree, RemainingBudget};
use crate::table::RankedTable;
use alloc::vec::Vec;
use core::ops::Range;

use sample::WeightedSample;
use split::GainRatioSearch;

/// A fixed-point row count. It is fractional because a NULL row follows every branch.
pub type Weight = u32;

/// The weight of one unsplit row. A sample's total weight stays below 2^31.
pub const ROW_WEIGHT: Weight = 1 << 15;

/// The maximum number of splits on a path. It bounds every recursion over a tree.
const MAX_DEPTH: usize = 100;

/// Working bytes per table row: the sample (11), the histogram (33), the split search (8), two
/// nodes with their queue entries (24 + 12 each), and a `ValueGap` (32).
pub const ROW_BYTES: usize = 156;

/// A split on the ranks of one feature.
#[derive(Clone, Copy)]
pub struct RankSplit {
    pub feature: u16,
    /// Ranks below `cut` take branch 0 and the others branch 1. If `None`, each rank is a branch.
    pub cut: Option<u16>,
}

impl RankSplit {
    #[inline]
    fn get_branch(self, rank: u16) -> u16 {
        self.cut.map_or(rank, |cut| u16::from(rank >= cut))
    }
}

/// A node of the tree being built.
#[derive(Clone, Copy, Default)]
pub struct C45Node {
    split: Option<RankSplit>,
    /// The parent's branch that leads here. Siblings are adjacent and sorted by `branch`.
    branch: u16,
    first_child: u32,
    child_count: u16,
    /// Set by pruning.
    weight: Weight,
    /// Whether the node fits in the stored tree's memory budget.
    is_retained: bool,
}

impl C45Node {
    fn get_child_range(&self) -> Range<usize> {
        self.first_child as usize..self.first_child as usize + usize::from(self.child_count)
    }

    fn set_children(&mut self, children: Range<usize>) {
        self.first_child = children.start as u32;
        self.child_count = children.len() as u16;
    }

    fn make_leaf(&mut self) {
        self.split = None;
        self.child_count = 0;
    }
}

const _: () = assert!(size_of::<C45Node>() <= 24);

/// Builds trees from samples of one table, reusing its working memory.
pub struct C45TreeBuilder<'a, C = WeightedSample<'a>> {
    table: &'a RankedTable,
    pub sample: C,
    search: GainRatioSearch<'a>,
    pub nodes: Vec<C45Node>,
}

impl<'a> C45TreeBuilder<'a> {
    pub(crate) fn new(table: &'a RankedTable, min_leaf: u32) -> C45TreeBuilder<'a> {
        C45TreeBuilder::with_counts(table, WeightedSample::new(table), min_leaf)
    }

    /// Sets the next tree's sample to `rows`, which may repeat. Returns the count with duplicates.
    pub(crate) fn set_sample(&mut self, rows: impl Iterator<Item = u16>) -> u32 {
        self.sample.set_rows(rows);
        self.sample.total_row_count
    }

    /// Grows, prunes and compacts a tree for a non-empty sample. Returns `None` if the root does
    /// not fit in `budget`.
    pub(crate) fn build_tree(&mut self, budget: &mut RemainingBudget) -> Option<DecisionTree> {
        self.grow_from_root();
        self.prune_subtree(0, self.sample.get_all_rows());
        self.compact_tree(budget)
    }
}

impl<'a, C: WeightedCounts> C45TreeBuilder<'a, C> {
    /// Creates a builder that reads the rows of `table` through `sample`.
    pub fn with_counts(table: &'a RankedTable, sample: C, min_leaf: u32) -> Self {
        let nodes = Vec::with_capacity(get_max_node_count(table.classes.len()));
        C45TreeBuilder { table, sample, search: GainRatioSearch::new(table, min_leaf), nodes }
    }

    /// Replaces `nodes` by an unpruned tree for the whole sample.
    pub fn grow_from_root(&mut self) {
        self.nodes.clear();
        self.nodes.push(C45Node::default());
        self.search.prepare_sample(&mut self.sample);
        self.grow_subtree(0, self.sample.get_all_rows(), 0);
    }

    /// Appends `count` leaves and returns the first one's index, or `None` at the node limit.
    fn add_nodes(&mut self, count: usize) -> Option<usize> {
        let first = self.nodes.len();
        (first + count <= get_max_node_count(self.sample.get_distinct_row_count())).then(|| {
            self.nodes.resize(first + count, C45Node::default());
            first
        })
    }

    fn find_child(&self, node: usize, branch: u16) -> Option<usize> {
        let children = self.nodes[node].get_child_range();
        let offset =
            self.nodes[children.clone()].binary_search_by_key(&branch, |child| child.branch);
        offset.ok().map(|offset| children.start + offset)
    }
}

/// Allows one leaf per row.
fn get_max_node_count(row_count: usize) -> usize {
    2 * row_count + 16
}
