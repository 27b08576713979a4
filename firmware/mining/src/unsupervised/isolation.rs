//! An isolation forest (Liu, Ting and Zhou, 2008): a row is an outlier if few random splits isolate
//! it.

use super::explanation::{DeviationExplainer, DeviationKind};
use super::sample::{NULL_KEY, ReservoirSample, choose_random, decode_amount, is_floating};
use crate::keys::is_category;
use crate::random::{RngStream, SeededRng};
use alloc::vec::Vec;
use serde::{Deserialize, Serialize};
use strongroom_protocol::model::TrainingError;
use strongroom_protocol::types::double_to_key;

/// Rows per tree, as the paper recommends.
const TREE_ROWS: usize = 256;

/// Training fails with `TooLarge` if memory allows fewer rows per tree.
const MIN_TREE_ROWS: usize = 16;

/// The path length of one edge, in fixed point.
const EDGE_LENGTH: u32 = 1 << 12;

/// The key of any category that is absent from the sample.
const UNSEEN_KEY: i64 = NULL_KEY + 1;

/// Returns the useful sample size, and the working bytes per sampled row.
pub fn get_sample_requirements(rounds: u16, feature_count: usize) -> (usize, usize) {
    (usize::from(rounds) * TREE_ROWS, 8 * feature_count + 4 + 8)
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum IsolationCondition {
    /// The key is the length of a path that ends here.
    Leaf,
    /// The second child has the rows whose keys are greater.
    Above,
    /// The second child has the rows whose keys are equal.
    Equal,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct IsolationNode {
    key: i64,
    feature: u16,
    /// The second child follows the first.
    first_child: u16,
    /// log2 of its row count, in units of 1 / `EDGE_LENGTH`.
    log_rows: u16,
    condition: IsolationCondition,
}

#[derive(Serialize, Deserialize)]
pub struct IsolationForest {
    trees: Vec<Vec<IsolationNode>>,
    /// For each categorical feature, its sorted keys, if they fit in the model.
    seen_categories: Vec<Option<Vec<i64>>>,
    /// Whether each feature was ever NULL in the sample.
    had_nulls: Vec<bool>,
    /// The expected path length, summed over all trees.
    expected_total_length: f64,
}

/// The mean depth of a leaf in a random binary tree with `rows` leaves.
fn compute_expected_depth(rows: usize) -> f64 {
    (2..=rows).map(|count| 2.0 / count as f64).sum()
}

struct IsolationTreeBuilder<'a> {
    sample: &'a ReservoirSample,
    rng: SeededRng,
    /// A permutation of the feature indices, reshuffled at each split.
    features: Vec<u32>,
    /// By row count: [`compute_expected_depth`] and log2, in units of 1 / `EDGE_LENGTH`.
    lengths: &'a [(u32, u16)],
    nodes: Vec<IsolationNode>,
}

impl IsolationForest {
    /// The model uses at most `max_bytes`. The rows per tree are reduced to fit.
    pub fn fit(
        sample: &ReservoirSample,
        rounds: u16,
        seed: u64,
        max_bytes: usize,
    ) -> Result<IsolationForest, TrainingError> {
        let list_bytes =
            (size_of::<Vec<IsolationNode>>() + 1) * (usize::from(rounds) + sample.types.len());
        let tree_bytes = max_bytes.saturating_sub(list_bytes) / 4 * 3;
        // A tree seldom has as many nodes as rows. Its unused nodes go to the later trees.
        let mut remaining_nodes = tree_bytes / size_of::<IsolationNode>();
        let max_tree_rows = (remaining_nodes / usize::from(rounds)).min(TREE_ROWS);
        if max_tree_rows < MIN_TREE_ROWS {
            return Err(TrainingError::TooLarge);
        }
        let tree_rows = max_tree_rows.min(sample.len());
        let to_fixed_point = |length: f64| (length * f64::from(EDGE_LENGTH)) as u32;
        let length = |rows| {
            (
                to_fixed_point(compute_expected_depth(rows)),
                to_fixed_point(libm::log2(rows as f64)) as u16,
            )
        };
        let lengths: Vec<_> = (0..=tree_rows).map(length).collect();
        let mut rows: Vec<u32> = (0..sample.len() as u32).collect();
        let tree = |round| {
            let mut rng = SeededRng::new(seed, RngStream::Tree { fold: 0, round });
            let rows = choose_random(&mut rows, tree_rows, &mut rng);
            let features = (0..sample.types.len() as u32).collect();
            let nodes = Vec::with_capacity(
                (remaining_nodes / usize::from(rounds - round)).min(2 * tree_rows),
            );
            let mut builder =
                IsolationTreeBuilder { sample, rng, features, lengths: &lengths, nodes };
            builder.nodes.push(builder.create_leaf(rows.len(), 0));
            builder.split_node(0, rows, 0, tree_rows.next_power_of_two().ilog2());
            remaining_nodes -= builder.nodes.len();
            builder.nodes.to_vec()
        };
        let trees = (0..rounds).map(tree).collect();

        let categorical = sample.types.iter().filter(|&&ty| is_category(ty)).count();
        let max_seen = tree_bytes / 3 / size_of::<i64>() / categorical.max(1);
        let seen = sample.types.iter().zip(&sample.columns).map(|(&ty, keys)| {
            let mut keys = is_category(ty).then(|| keys.clone())?;
            keys.sort_unstable();
            keys.dedup();
            (keys.len() <= max_seen).then(|| keys.to_vec())
        });
        let expected_total_length = f64::from(rounds) * f64::from(lengths[tree_rows].0);
        let had_nulls = sample.columns.iter().map(|keys| keys.contains(&NULL_KEY)).collect();
        Ok(IsolationForest {
            trees,
            seen_categories: seen.collect(),
            had_nulls,
            expected_total_length,
        })
    }

    /// Returns 1 if the row is an outlier and otherwise 0, and its score in millionths.
    pub fn score_row(
        &self,
        keys: &mut [i64],
        mut explainer: Option<&mut DeviationExplainer>,
    ) -> (i32, i32) {
        let mut is_fast_path = explainer.is_none() && !keys.contains(&NULL_KEY);
        for (key, seen) in keys.iter_mut().zip(&self.seen_categories) {
            if *key != NULL_KEY
                && seen.as_ref().is_some_and(|seen| seen.binary_search(key).is_err())
            {
                *key = UNSEEN_KEY;
                is_fast_path = false;
            }
        }
        let length = |tree: &Vec<IsolationNode>| match is_fast_path {
            true => compute_path_length(tree, keys),
            false => trace_path(tree, keys, &self.had_nulls, explainer.as_deref_mut()),
        };
        let total: u32 = self.trees.iter().map(length).sum();
        let ratio = if self.expected_total_length > 0.0 {
            f64::from(total) / self.expected_total_length
        } else {
            1.0
        };
        let score = libm::round(libm::exp2(-ratio) * 1e6) as i32;
        ((score > 500_000).into(), score)
    }
}

impl IsolationNode {
    #[inline]
    fn find_child(&self, keys: &[i64]) -> usize {
        let key = keys[usize::from(self.feature)];
        let second = if self.condition == IsolationCondition::Above {
            key > self.key
        } else {
            key == self.key
        };
        usize::from(self.first_child) + usize::from(second)
    }
}

fn compute_path_length(tree: &[IsolationNode], keys: &[i64]) -> u32 {
    let mut node = &tree[0];
    while node.condition != IsolationCondition::Leaf {
        node = &tree[node.find_child(keys)];
    }
    node.key as u32
}

/// As [`compute_path_length`], but the first test of an unseen category or NULL isolates the row. A
/// split adds a positive attribution if it leaves the row with less than half of the node's rows.
fn trace_path(
    tree: &[IsolationNode],
    keys: &[i64],
    had_nulls: &[bool],
    mut explainer: Option<&mut DeviationExplainer>,
) -> u32 {
    let mut node = &tree[0];
    let mut length = 0;
    while node.condition != IsolationCondition::Leaf {
        let feature = usize::from(node.feature);
        let index = node.find_child(keys);
        let is_unseen = match keys[feature] {
            NULL_KEY => !had_nulls[feature],
            key => key == UNSEEN_KEY && node.condition == IsolationCondition::Equal,
        };
        length += EDGE_LENGTH;
        if let Some(explainer) = &mut explainer {
            let child_log_rows = if is_unseen { 0 } else { tree[index].log_rows };
            let deviation = match node.condition {
                _ if keys[feature] == NULL_KEY => DeviationKind::Missing,
                IsolationCondition::Above if keys[feature] > node.key => DeviationKind::High,
                IsolationCondition::Above => DeviationKind::Low,
                _ => DeviationKind::Unusual,
            };
            explainer.add_attribution(
                feature,
                deviation,
                i64::from(node.log_rows - child_log_rows) - i64::from(EDGE_LENGTH),
            );
        }
        if is_unseen {
            return length;
        }
        node = &tree[index];
    }
    node.key as u32
}

impl IsolationTreeBuilder<'_> {
    fn create_leaf(&self, rows: usize, depth: u32) -> IsolationNode {
        let (length, log_rows) = self.lengths[rows];
        IsolationNode {
            key: (depth * EDGE_LENGTH + length).into(),
            feature: 0,
            first_child: 0,
            log_rows,
            condition: IsolationCondition::Leaf,
        }
    }

    fn split_node(&mut self, index: usize, rows: &mut [u32], depth: u32, max_depth: u32) {
        let is_full = self.nodes.len() + 2 > self.nodes.capacity();
        if depth == max_depth || rows.len() < 2 || is_full {
            return;
        }
        // The first feature, in a random order, that is not the same in every row.
        let cut = (0..self.features.len()).find_map(|attempt| {
            let feature = choose_random(&mut self.features[attempt..], 1, &mut self.rng)[0];
            Some((feature as u16, self.choose_split(feature as usize, rows)?))
        });
        let Some((feature, (condition, key))) = cut else { return };
        let first_child = self.nodes.len();
        self.nodes[index] = IsolationNode {
            key,
            feature,
            first_child: first_child as u16,
            condition,
            ..self.nodes[index]
        };

        let keys = &self.sample.columns[usize::from(feature)];
        let mut first = 0;
        for index in 0..rows.len() {
            let row_key = keys[rows[index] as usize];
            let is_first_child = if condition == IsolationCondition::Above {
                row_key <= key
            } else {
                row_key != key
            };
            if is_first_child {
                rows.swap(first, index);
                first += 1;
            }
        }
        let halves: [_; 2] = rows.split_at_mut(first).into();
        self.nodes.extend(halves.each_ref().map(|half| self.create_leaf(half.len(), depth + 1)));
        for (half, child) in halves.into_iter().zip(first_child..) {
            self.split_node(child, half, depth + 1, max_depth);
        }
    }

    /// Returns a random split with some of `rows` on each side, or `None` if `feature` is constant.
    fn choose_split(&mut self, feature: usize, rows: &[u32]) -> Option<(IsolationCondition, i64)> {
        let ty = self.sample.types[feature];
        let keys = &self.sample.columns[feature];
        let keys = rows.iter().map(|&row| keys[row as usize]);
        let (min_key, max_key) =
            keys.clone().fold((i64::MAX, i64::MIN), |(a, b), key| (a.min(key), b.max(key)));
        if min_key == max_key {
            return None;
        }
        if is_category(ty) {
            let mut present: Vec<i64> = keys.collect();
            present.sort_unstable();
            present.dedup();
            return Some((
                IsolationCondition::Equal,
                present[self.rng.next_below(present.len() as u32) as usize],
            ));
        }
        let fraction = self.rng.next_below(u32::MAX);
        let key = match min_key {
            NULL_KEY => NULL_KEY,
            _ if is_floating(ty) => {
                let fraction = f64::from(fraction) / f64::from(u32::MAX);
                double_to_key(
                    decode_amount(ty, min_key) * (1.0 - fraction)
                        + decode_amount(ty, max_key) * fraction,
                )
            }
            _ => min_key.wrapping_add(
                ((u128::from(max_key.abs_diff(min_key)) * u128::from(fraction)) >> 32) as i64,
            ),
        };
        Some((IsolationCondition::Above, key.clamp(min_key, max_key - 1)))
    }
}
