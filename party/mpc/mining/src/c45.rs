//! C4.5 over count queries.
//!
//! The algorithm is depth first, but each batch of queries costs a round trip. It therefore runs on
//! the cached results, and treats a node with a missing result as a leaf. All missing queries are
//! then sent in one batch, and the algorithm reruns until none is missing.

use crate::{ContingencyTable, CountQuery, CountQueryCallback, RankRanges};
use std::collections::{BTreeMap, BTreeSet};
use std::iter::zip;
use std::rc::Rc;
use strongroom_mining::internals::{
    C45TreeBuilder, DecisionTree, ROW_WEIGHT, RankHistogram, RankSplit, RankedFeature, RankedTable,
    RemainingBudget, Weight, WeightedCounts, compute_fraction, scale_weight, sum_weight_and_errors,
};

/// A branch index that no node has, so that its rows are treated as a leaf.
const UNKNOWN_BRANCH: u16 = u16::MAX;

/// The rows at a node that are NULL in the same split features, and so have the same weight.
#[derive(Clone)]
struct Stratum {
    rank_ranges: RankRanges,
    weight: Weight,
    /// The row count of each class.
    class_counts: Vec<u32>,
}

type Strata = Rc<[Stratum]>;

fn sum_weights<'a>(strata: impl IntoIterator<Item = &'a Stratum>) -> Weight {
    strata
        .into_iter()
        .map(|stratum| stratum.weight * stratum.class_counts.iter().sum::<u32>())
        .sum()
}

struct QueriedCounts {
    root: Strata,
    classes: Vec<u8>,
    /// Each feature's rank of NULL.
    null_ranks: Vec<u16>,
    cache: BTreeMap<CountQuery, ContingencyTable>,
    pending_queries: BTreeSet<CountQuery>,
    class_weights: Vec<Weight>,
}

struct StrataPartitioner {
    /// In reverse order, so that `pop` returns the next branch.
    branches: Vec<(u16, Strata)>,
    adjacent_ranks: Option<(u16, u16)>,
}

/// Builds a pruned tree. Row `i` of each feature of `table` has rank `i`. `root_tables` holds each
/// feature's unconditional counts.
pub fn build_tree<E>(
    table: &RankedTable,
    min_leaf: u32,
    root_tables: Vec<ContingencyTable>,
    budget: &mut RemainingBudget,
    oracle: CountQueryCallback<E>,
) -> Result<Option<DecisionTree>, E> {
    let class_counts: Vec<u32> = root_tables[0].iter().map(|class| class.iter().sum()).collect();
    let counts = QueriedCounts {
        classes: (0..class_counts.len() as u8).collect(),
        root: [Stratum { rank_ranges: RankRanges::new(), weight: ROW_WEIGHT, class_counts }].into(),
        null_ranks: table.features.iter().map(|feature| feature.null_rank).collect(),
        cache: zip((0..).map(CountQuery::unconditional), root_tables).collect(),
        pending_queries: BTreeSet::new(),
        class_weights: Vec::new(),
    };
    let mut builder = C45TreeBuilder::with_counts(table, counts, min_leaf);
    let mut run_until_complete =
        |builder: &mut C45TreeBuilder<QueriedCounts>,
         run: &dyn Fn(&mut C45TreeBuilder<QueriedCounts>)| loop {
            run(builder);
            let queries = Vec::from_iter(std::mem::take(&mut builder.sample.pending_queries));
            if queries.is_empty() {
                return Ok(());
            }
            let tables = oracle(&queries)?;
            builder.sample.cache.extend(zip(queries, tables));
        };
    run_until_complete(&mut builder, &|builder| builder.grow_from_root())?;
    let unpruned_nodes = builder.nodes.clone();
    run_until_complete(&mut builder, &|builder| {
        builder.nodes.clone_from(&unpruned_nodes);
        builder.prune_subtree(0, builder.sample.get_all_rows());
    })?;
    // Compaction partitions the rows as the last pruning run did, so it needs no new query.
    Ok(builder.compact_tree(budget))
}

impl QueriedCounts {
    /// Returns each stratum's table for `feature`. If any is not cached, adds those to
    /// `pending_queries` and returns `None`.
    fn get_tables(&mut self, strata: &[Stratum], feature: u16) -> Option<Vec<ContingencyTable>> {
        let null_rank = self.null_ranks[usize::from(feature)];
        let table = |stratum: &Stratum| {
            let query = CountQuery { rank_ranges: stratum.rank_ranges.clone(), feature };
            let [first, last] = query.get_rank_range(null_rank);
            if first == last {
                let single_rank_counts =
                    |rows| (0..=null_rank).map(|r| if r == first { rows } else { 0 }).collect();
                return Some(
                    stratum.class_counts.iter().copied().map(single_rank_counts).collect(),
                );
            }
            let cached = self.cache.get(&query).cloned();
            if cached.is_none() {
                self.pending_queries.insert(query);
            }
            cached
        };
        // Collect before short-circuiting, so that every missing query joins the same batch.
        Vec::from_iter(strata.iter().map(table)).into_iter().collect()
    }
}

impl WeightedCounts for QueriedCounts {
    type Rows = Strata;
    type Partitioner = StrataPartitioner;

    fn get_all_rows(&self) -> Strata {
        self.root.clone()
    }

    fn get_distinct_row_count(&self) -> usize {
        self.get_total_row_count() as usize
    }

    fn get_total_row_count(&self) -> u32 {
        self.root[0].class_counts.iter().sum()
    }

    fn get_classes(&self) -> &[u8] {
        &self.classes
    }

    fn count_classes(&mut self, strata: Strata) -> (Weight, Weight) {
        let sum_class_weight =
            |class: usize| strata.iter().map(|s| s.weight * s.class_counts[class]).sum();
        self.class_weights = (0..self.classes.len()).map(sum_class_weight).collect();
        sum_weight_and_errors(&self.class_weights)
    }

    fn get_class_weights(&self) -> &[Weight] {
        &self.class_weights
    }

    fn select_node(&self, _: &Strata, _: &mut RankHistogram) {}

    fn fill_histogram(
        &mut self,
        strata: &Strata,
        (feature_index, feature): (u16, &RankedFeature),
        histogram: &mut RankHistogram,
    ) {
        let tables = &self.get_tables(strata, feature_index).unwrap_or_default();
        let get_class_weights = |class: usize| {
            zip(&**strata, tables).flat_map(move |(stratum, table)| {
                let nonzero = zip(0.., &table[class]).filter(|(_, rows)| **rows > 0);
                nonzero.map(|(rank, rows)| (rank, rows * stratum.weight))
            })
        };
        histogram.fill_from_counts(feature, (0..self.classes.len()).map(get_class_weights));
    }

    fn partition_rows(&mut self, split: RankSplit, strata: Strata) -> StrataPartitioner {
        let Some(tables) = self.get_tables(&strata, split.feature) else {
            return StrataPartitioner {
                branches: vec![(UNKNOWN_BRANCH, strata)],
                adjacent_ranks: None,
            };
        };
        let null_rank = self.null_ranks[usize::from(split.feature)];
        let restrict_to = |[from, to]: [u16; 2]| -> Vec<Stratum> {
            let narrowed = zip(&*strata, &tables).map(|(stratum, table)| {
                let mut rank_ranges = stratum.rank_ranges.clone();
                let [first, last] = rank_ranges.entry(split.feature).or_insert([from, to]);
                *first = from.max(*first);
                *last = to.min(*last);
                let rows = table.iter().map(|class| class[from.into()..=to.into()].iter().sum());
                Stratum { rank_ranges, weight: stratum.weight, class_counts: rows.collect() }
            });
            narrowed.filter(|stratum| stratum.class_counts.iter().any(|&rows| rows > 0)).collect()
        };
        let ranges = match split.cut {
            Some(cut) => vec![[0, cut - 1], [cut, null_rank - 1]],
            None => (0..null_rank).map(|rank| [rank; 2]).collect(),
        };
        let mut non_null_branches: Vec<_> = zip(0.., ranges.into_iter().map(restrict_to)).collect();
        non_null_branches.retain(|(_, strata)| !strata.is_empty());
        let null_strata = restrict_to([null_rank; 2]);
        let non_null_weight = sum_weights(non_null_branches.iter().flat_map(|(_, s)| s));
        let branches = non_null_branches.into_iter().rev().map(|(branch, strata)| {
            let fraction = compute_fraction(sum_weights(&strata), non_null_weight);
            let scale =
                |s: &Stratum| Stratum { weight: scale_weight(s.weight, fraction), ..s.clone() };
            (branch, strata.into_iter().chain(null_strata.iter().map(scale)).collect())
        });
        let is_present = |rank: &u16| tables.iter().flatten().any(|c| c[usize::from(*rank)] > 0);
        let find_adjacent = |cut| (0..cut).rfind(is_present).zip((cut..null_rank).find(is_present));
        StrataPartitioner {
            branches: branches.collect(),
            adjacent_ranks: split.cut.and_then(find_adjacent),
        }
    }

    fn next_branch(&mut self, partitioner: &mut StrataPartitioner) -> Option<(u16, Strata)> {
        partitioner.branches.pop()
    }

    fn get_remaining_branches(&self, partitioner: &StrataPartitioner) -> impl Iterator<Item = u16> {
        partitioner.branches.iter().rev().map(|&(branch, _)| branch)
    }

    fn find_adjacent_ranks(&self, partitioner: &StrataPartitioner) -> Option<(u16, u16)> {
        partitioner.adjacent_ranks
    }
}
