//! Exact k-nearest-neighbour search, with a k-d tree over numeric and categorical dimensions.

use crate::ensemble::feature_space::{
    CATEGORY_DISTANCE, FeaturePoint, PointMatrix, squared_difference,
};
use crate::ensemble::logit::Logit;
use crate::ensemble::sample::{EncodedSample, SampledRow, partition_in_place};
use alloc::boxed::Box;
use alloc::collections::BinaryHeap;
use alloc::vec;
use alloc::vec::Vec;
use core::iter::zip;
use core::ops::Range;
use serde::{Deserialize, Serialize};

/// A range of at most this many points has no node, and is scanned linearly.
const LEAF_POINTS: usize = 10;

/// Bounds the recursion.
const MAX_DEPTH: usize = 64;

/// Bytes per point besides its coordinates: its class, and at most one node.
const POINT_BYTES: usize = 1 + size_of::<KdTreeNode>();

/// Splits a range of points. The lower part's node, if any, is the next node.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct KdTreeNode {
    /// Indexes the numeric dimensions, followed by the categorical ones.
    dimension: u16,
    /// The minimum value of the upper part.
    cut: i16,
    /// The number of points in the lower part, or 0 if the range cannot be split.
    lower_points: u16,
    upper_node: u16,
}

#[derive(Serialize, Deserialize)]
pub struct NearestNeighbours {
    k: usize,
    points: PointMatrix,
    classes: Box<[u8]>,
    nodes: Box<[KdTreeNode]>,
}

#[inline]
fn get_dimension_value(point: FeaturePoint, dimension: usize) -> i16 {
    let category = || point.categories[dimension - point.coordinates.len()].into();
    point.coordinates.get(dimension).copied().unwrap_or_else(category)
}

impl NearestNeighbours {
    /// Stores as many sample rows as fit in `remaining_bytes`. Returns `None` if that is fewer than
    /// both `k` and the sample size.
    pub fn fit(
        sample: &mut EncodedSample,
        k: usize,
        remaining_bytes: &mut usize,
    ) -> Option<NearestNeighbours> {
        let all_points = &sample.dataset.points;
        let point_bytes = all_points.get_point_bytes() + POINT_BYTES;
        let k = k.min(sample.rows.len());
        let max_points = *remaining_bytes / point_bytes;
        if max_points < k {
            return None;
        }
        sample.rows.truncate(max_points);
        *remaining_bytes -= sample.rows.len() * point_bytes;
        let mut nodes = Vec::with_capacity(sample.rows.len());
        build_kd_tree(all_points, &mut sample.rows, 0, &mut nodes);
        let points = all_points.gather(sample.rows.iter().map(|sampled| sampled.row));
        let classes = sample.rows.iter().map(|sampled| sampled.class).collect();
        Some(NearestNeighbours { k, points, classes, nodes: nodes[..].into() })
    }

    /// Sets `votes` to each class's neighbour count. Ties go to the point that is found first.
    pub fn count_votes(&self, point: FeaturePoint, votes: &mut [Logit]) {
        let dimension_bounds = vec![0; point.coordinates.len() + point.categories.len()];
        let nearest = BinaryHeap::with_capacity(self.k);
        let mut search = NeighbourSearch {
            model: self,
            point,
            dimension_bounds,
            nearest,
            search_radius: u64::MAX,
        };
        search.search_subtree(0, 0..self.classes.len(), 0);
        votes.fill(0);
        search
            .nearest
            .iter()
            .for_each(|&(_, index)| votes[usize::from(self.classes[usize::from(index)])] += 1);
    }
}

fn build_kd_tree(
    points: &PointMatrix,
    rows: &mut [SampledRow],
    depth: usize,
    nodes: &mut Vec<KdTreeNode>,
) {
    if rows.len() <= LEAF_POINTS {
        return;
    }
    let node_index = nodes.len();
    nodes.push(KdTreeNode::default());
    let Some((dimension, cut)) = find_split_dimension(points, rows).filter(|_| depth < MAX_DEPTH)
    else {
        return;
    };
    let lower_points = partition_in_place(rows, |sampled| {
        get_dimension_value(points.get(sampled.row.into()), dimension) < cut
    });
    let (lower, upper) = rows.split_at_mut(lower_points);
    build_kd_tree(points, lower, depth + 1, nodes);
    let upper_node = nodes.len() as u16;
    nodes[node_index] = KdTreeNode {
        dimension: dimension as u16,
        cut,
        lower_points: lower_points as u16,
        upper_node,
    };
    build_kd_tree(points, upper, depth + 1, nodes);
}

/// Returns the dimension with the largest dispersion around its mean, and the minimum value above
/// that mean. Returns `None` if all `rows` are equal.
fn find_split_dimension(points: &PointMatrix, rows: &[SampledRow]) -> Option<(usize, i16)> {
    let first = points.get(0);
    let count = rows.len() as i32;
    let dispersion = |dimension| {
        let values = || {
            rows.iter()
                .map(|sampled| get_dimension_value(points.get(sampled.row.into()), dimension))
        };
        let cut = values().map(i32::from).sum::<i32>().div_euclid(count) as i16 + 1;
        let above = values().filter(|&value| value >= cut).count() as u64;
        let dispersion = match dimension < first.coordinates.len() {
            true => values().map(|value| u64::from(squared_difference(value, cut))).sum(),
            false => above.min(count as u64 - above) * u64::from(CATEGORY_DISTANCE),
        };
        (above > 0).then_some((dispersion, dimension, cut))
    };
    let dimensions = 0..first.coordinates.len() + first.categories.len();
    dimensions.filter_map(dispersion).max().map(|(_, dimension, cut)| (dimension, cut))
}

struct NeighbourSearch<'a> {
    model: &'a NearestNeighbours,
    point: FeaturePoint<'a>,
    /// For each dimension, a lower bound on its distance term for any point in the current range.
    dimension_bounds: Vec<u32>,
    /// A max-heap of (squared distance, point index).
    nearest: BinaryHeap<(u32, u16)>,
    /// Only points at a squared distance below this can be neighbours.
    search_radius: u64,
}

impl NeighbourSearch<'_> {
    /// No point in `range` is nearer than `lower_bound`, the sum of `dimension_bounds`.
    fn search_subtree(&mut self, node: usize, range: Range<usize>, lower_bound: u64) {
        let split_node = (range.len() > LEAF_POINTS).then(|| self.model.nodes[node]);
        let Some(KdTreeNode { dimension, cut, lower_points, upper_node }) =
            split_node.filter(|node| node.lower_points > 0)
        else {
            return self.scan_leaf(range, lower_bound);
        };
        let dimension = usize::from(dimension);
        let middle = range.start + usize::from(lower_points);
        let lower = (node + 1, range.start..middle);
        let upper = (upper_node.into(), middle..range.end);
        let value = get_dimension_value(self.point, dimension);
        let ((near_node, near_range), (far_node, far_range), edge) =
            if value < cut { (lower, upper, cut) } else { (upper, lower, cut - 1) };
        self.search_subtree(near_node, near_range, lower_bound);
        let bound = if dimension < self.point.coordinates.len() {
            squared_difference(value, edge)
        } else {
            CATEGORY_DISTANCE
        };
        let previous_bound = self.dimension_bounds[dimension];
        let lower_bound = lower_bound + u64::from(bound.saturating_sub(previous_bound));
        if lower_bound < self.search_radius {
            self.dimension_bounds[dimension] = bound.max(previous_bound);
            self.search_subtree(far_node, far_range, lower_bound);
            self.dimension_bounds[dimension] = previous_bound;
        }
    }

    #[inline(never)]
    fn scan_leaf(&mut self, range: Range<usize>, lower_bound: u64) {
        let point = self.point;
        let NearestNeighbours { k, points, .. } = self.model;
        let mut limit = self.search_radius.min(u32::MAX.into()) as u32;
        for (other, index) in zip(points.iter_range(range.clone()), range) {
            let distance = point.squared_distance(other, limit);
            if distance < limit || self.nearest.len() < *k {
                if self.nearest.len() == *k {
                    self.nearest.pop();
                }
                self.nearest.push((distance, index as u16));
                if let Some(&(furthest, _)) =
                    self.nearest.peek().filter(|_| self.nearest.len() == *k)
                {
                    limit = furthest;
                    self.search_radius = furthest.into();
                    if self.search_radius <= lower_bound {
                        return;
                    }
                }
            }
        }
    }
}
