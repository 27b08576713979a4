//! Greedy k-means++ initialization and Lloyd's algorithm.

use super::space::{ClusterDimension, ClusterSpace};
use crate::random::SeededRng;
use alloc::vec;
use alloc::vec::Vec;
use core::iter::zip;
use serde::{Deserialize, Serialize};

/// Iteration stops once the inertia improves by less than 1 / `INVERSE_TOLERANCE`.
const INVERSE_TOLERANCE: u128 = 10_000;

#[derive(Clone, Serialize, Deserialize)]
pub struct Centroid {
    /// The mean of each numeric feature.
    pub means: Vec<i32>,
    /// The squared distance to each category of each categorical feature.
    category_distances: Vec<u64>,
    pub row_count: u32,
}

/// The numeric coordinates, then an index into `category_distances` per categorical feature.
pub type ClusterPoint = [i32];

/// Coordinates differ by at most 2^31, which wraps to -2^31 and has the same square.
fn squared_difference(a: i32, b: i32) -> u64 {
    i64::from(a.wrapping_sub(b)).pow(2) as u64
}

impl Centroid {
    /// Yields each coordinate's term of the squared distance to `point`.
    #[inline]
    pub fn iter_distance_terms(&self, point: &ClusterPoint) -> impl Iterator<Item = u64> {
        let (ordered, categories) = point.split_at(self.means.len());
        let ordered = zip(ordered, &self.means).map(|(&a, &b)| squared_difference(a, b));
        ordered.chain(categories.iter().map(|&index| self.category_distances[index as usize]))
    }

    /// `point` must be in the sample, whose coordinates are too small to overflow the sum.
    #[inline]
    fn squared_distance(&self, point: &ClusterPoint) -> u64 {
        self.iter_distance_terms(point).sum()
    }

    /// An upper bound on how much nearer any point is to `moved` than to `self`.
    fn compute_drift(&self, moved: &Centroid) -> u32 {
        let ordered = zip(&self.means, &moved.means).map(|(&a, &b)| squared_difference(a, b));
        let categories = zip(&self.category_distances, &moved.category_distances)
            .map(|(a, &b)| a.saturating_sub(b));
        let root = |square: u64| square.isqrt().saturating_add(1).try_into().unwrap_or(u32::MAX);
        root(ordered.fold(0, u64::saturating_add))
            .saturating_add(root(categories.fold(0, u64::saturating_add)))
    }
}

/// Returns the index of the minimum of `distances`, that minimum, and the second smallest.
#[inline]
pub fn find_two_nearest(distances: impl Iterator<Item = u64>) -> (usize, u64, u64) {
    let mut nearest_index = 0;
    let mut nearest_distance = u64::MAX;
    let mut second_distance = u64::MAX;
    for (index, distance) in distances.enumerate() {
        if distance < nearest_distance {
            second_distance = nearest_distance;
            nearest_distance = distance;
            nearest_index = index;
        } else if distance < second_distance {
            second_distance = distance;
        }
    }
    (nearest_index, nearest_distance, second_distance)
}

/// A lower bound on the square root, from the top 32 bits of `square`.
fn approximate_sqrt(square: u64) -> u32 {
    let halved = 32u32.saturating_sub(square.leading_zeros()).div_ceil(2);
    ((square >> (2 * halved)) as u32).isqrt() << halved
}

/// A row's centroid, and a lower bound on its distance to any other (Hamerly, 2010).
#[derive(Clone, Copy)]
struct Assignment {
    centroid_index: usize,
    lower_bound: u32,
}

/// The sample's points.
pub struct PointSet<'a> {
    pub space: &'a ClusterSpace,
    pub coordinates: Vec<i32>,
    pub numeric_count: usize,
    pub category_count: usize,
}

/// The sum of each numeric coordinate over a set of points, followed by each category's count.
pub struct ClusterSums {
    sums: Vec<i64>,
    row_count: u32,
}

impl PointSet<'_> {
    fn get_point(&self, row: u32) -> &ClusterPoint {
        &self.coordinates[row as usize * self.space.dimensions.len()..]
            [..self.space.dimensions.len()]
    }

    pub fn sum_rows(&self, rows: &[u32]) -> ClusterSums {
        let mut totals =
            ClusterSums { sums: vec![0; self.numeric_count + self.category_count], row_count: 0 };
        rows.iter().for_each(|&row| self.add_row::<1>(&mut totals, row));
        totals
    }

    fn add_row<const TIMES: i32>(&self, totals: &mut ClusterSums, row: u32) {
        let (ordered, categories) = self.get_point(row).split_at(self.numeric_count);
        let (sums, counts) = totals.sums.split_at_mut(self.numeric_count);
        zip(sums, ordered).for_each(|(sum, &coordinate)| *sum += i64::from(TIMES * coordinate));
        categories.iter().for_each(|&index| counts[index as usize] += i64::from(TIMES));
        totals.row_count = totals.row_count.strict_add_signed(TIMES);
    }

    /// Returns the mean of a non-empty set of points.
    pub fn compute_centroid(
        &self,
        &ClusterSums { ref sums, row_count: rows }: &ClusterSums,
    ) -> Centroid {
        let (sums, mut counts) = sums.split_at(self.numeric_count);
        let mut category_distances = Vec::with_capacity(self.category_count);
        let total = i64::from(rows);
        let factor = self.space.unit_length * self.space.unit_length / (total * total) as f64;
        for size in self.space.dimensions.iter().filter_map(ClusterDimension::get_category_count) {
            let counts = counts.split_off(..size).unwrap_or_default();
            let base_distance =
                total * total + counts.iter().map(|count| count * count).sum::<i64>();
            category_distances.extend(
                counts
                    .iter()
                    .map(|count| ((base_distance - 2 * total * count) as f64 * factor) as u64),
            );
        }
        Centroid {
            means: sums.iter().map(|sum| (sum / total) as i32).collect(),
            category_distances,
            row_count: rows,
        }
    }

    /// Chooses up to `k` of `rows`. Each is the best of 2 + log2(`k`) candidates, sampled in
    /// proportion to their squared distance from the centroids already chosen.
    pub fn choose_initial_centroids(
        &self,
        rows: &[u32],
        k: usize,
        rng: &mut SeededRng,
    ) -> Vec<Centroid> {
        let centroid_at = |row: u32| self.compute_centroid(&self.sum_rows(&[row]));
        let mut centroids = Vec::with_capacity(k);
        let first =
            centroids.push_mut(centroid_at(rows[rng.next_below(rows.len() as u32) as usize]));
        let mut distances: Vec<u64> =
            rows.iter().map(|&row| first.squared_distance(self.get_point(row))).collect();
        loop {
            let total: u128 = distances.iter().map(|&distance| u128::from(distance)).sum();
            if total == 0 || centroids.len() == k {
                return centroids;
            }
            let mut candidate = |_| {
                let target = (total * u128::from(rng.next_below(u32::MAX))) >> 32;
                let mut sum = 0;
                let sampled_index = distances.iter().position(|&distance| {
                    sum += u128::from(distance);
                    sum > target
                });
                centroid_at(rows[sampled_index.unwrap_or(0)])
            };
            let remaining_inertia = |centroid: &Centroid| -> u128 {
                zip(rows, &distances)
                    .map(|(&row, &distance)| {
                        u128::from(distance.min(centroid.squared_distance(self.get_point(row))))
                    })
                    .sum()
            };
            let best = (0..2 + k.ilog2()).map(&mut candidate).min_by_key(remaining_inertia);
            let best = centroids.push_mut(best.expect("there are at least two candidates"));
            zip(rows, &mut distances).for_each(|(&row, distance)| {
                *distance = best.squared_distance(self.get_point(row)).min(*distance)
            });
        }
    }

    /// Assigns each row to its nearest centroid and updates `totals`. No centroid may have moved
    /// nearer by more than `drift`. Returns the inertia.
    #[inline(never)]
    fn assign_rows(
        &self,
        centroids: &[Centroid],
        drift: u32,
        (rows, assignments): (&[u32], &mut [Assignment]),
        totals: &mut [ClusterSums],
    ) -> u128 {
        let mut inertia = 0;
        for (&row, assignment) in zip(rows, assignments) {
            let point = self.get_point(row);
            let old = assignment.centroid_index;
            let mut nearest_distance =
                centroids.get(old).map_or(u64::MAX, |centroid| centroid.squared_distance(point));
            assignment.lower_bound = assignment.lower_bound.saturating_sub(drift);
            if nearest_distance >= u64::from(assignment.lower_bound).pow(2) {
                let (centroid_index, distance, second_distance) = find_two_nearest(
                    centroids.iter().map(|centroid| centroid.squared_distance(point)),
                );
                nearest_distance = distance;
                *assignment =
                    Assignment { centroid_index, lower_bound: approximate_sqrt(second_distance) };
                if centroid_index != old {
                    if let Some(old_totals) = totals.get_mut(old) {
                        self.add_row::<-1>(old_totals, row);
                    }
                    self.add_row::<1>(&mut totals[centroid_index], row);
                }
            }
            inertia += u128::from(nearest_distance);
        }
        inertia
    }

    /// Runs up to `max_iterations`. Each moves every centroid to the mean of its rows, and removes
    /// empty clusters. Returns the inertia before the last update.
    pub fn run_lloyd_iterations(
        &self,
        centroids: &mut Vec<Centroid>,
        rows: &[u32],
        max_iterations: usize,
    ) -> u128 {
        let mut totals = Vec::new();
        let mut assignments = Vec::new();
        let mut drift = 0;
        let mut last_inertia = u128::MAX;
        for _ in 0..max_iterations {
            if totals.len() != centroids.len() {
                totals.clear();
                totals.resize_with(centroids.len(), || self.sum_rows(&[]));
                assignments.clear();
                assignments
                    .resize(rows.len(), Assignment { centroid_index: usize::MAX, lower_bound: 0 });
            }
            let inertia = self.assign_rows(centroids, drift, (rows, &mut assignments), &mut totals);
            let non_empty = totals.iter().filter(|totals| totals.row_count > 0);
            let mut retained_count = 0;
            drift = 0;
            for (centroid, totals) in zip(&mut *centroids, non_empty) {
                let old = core::mem::replace(centroid, self.compute_centroid(totals));
                drift = drift.max(old.compute_drift(centroid));
                retained_count += 1;
            }
            centroids.truncate(retained_count);
            if inertia + inertia / INVERSE_TOLERANCE
                >= core::mem::replace(&mut last_inertia, inertia)
            {
                break;
            }
        }
        last_inertia
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random::RngStream;
    use crate::unsupervised::space::get_max_sample_coordinate;
    use strongroom_protocol::model::MAX_FEATURES;
    use strongroom_protocol::types::Type;

    #[test]
    fn squared_distances_within_sample_do_not_overflow() {
        for dimensions in 1..=MAX_FEATURES {
            let widest = squared_difference(
                get_max_sample_coordinate(dimensions),
                -get_max_sample_coordinate(dimensions),
            );
            assert!(
                widest.checked_mul(dimensions as u64).is_some() && widest >= 1 << 54,
                "{dimensions}"
            );
        }
    }

    /// A single iteration starts without bounds, so it compares every centroid.
    #[test]
    fn hamerly_bounds_do_not_change_iterations() {
        const ROWS: u32 = 400;
        let ordered = || ClusterDimension::Ordered { ty: Type::Int, mean: 0.0, factor: 1.0 };
        for seed in 0..60 {
            let mut rng = SeededRng::new(seed, RngStream::ResidentSample(0));
            let max_coordinate = 4 << rng.next_below(28);
            let dimensions =
                vec![ordered(), ordered(), ClusterDimension::Categories(vec![0, 1, 2])];
            let space = &ClusterSpace {
                dimensions,
                unit_length: f64::from(max_coordinate >> rng.next_below(4)),
            };
            let point =
                |_| [max_coordinate, max_coordinate, 4].map(|bound| rng.next_below(bound) as i32);
            let coordinates = (0..ROWS).flat_map(point).collect();
            let points = PointSet { space, coordinates, numeric_count: 2, category_count: 4 };
            let rows = &Vec::from_iter(0..ROWS);
            let mut pruned =
                points.choose_initial_centroids(rows, 1 + seed as usize % 12, &mut rng);
            let mut exhaustive = pruned.clone();
            let inertia = points.run_lloyd_iterations(&mut pruned, rows, 30);
            let is_equal = |a: &Centroid, b: &Centroid| {
                (&a.means, &a.category_distances) == (&b.means, &b.category_distances)
            };
            let mut step = |_| {
                points.run_lloyd_iterations(&mut exhaustive, rows, 1) == inertia
                    && exhaustive.len() == pruned.len()
                    && zip(&exhaustive, &pruned).all(|(a, b)| is_equal(a, b))
            };
            assert!((0..30).any(&mut step), "seed {seed}");
        }
    }
}
