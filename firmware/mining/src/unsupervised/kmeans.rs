//! k-means: several greedy k-means++ restarts on subsamples, then Lloyd's algorithm on the complete
//! sample from the best `FINALIST_COUNT` of them.

use super::explanation::{DeviationExplainer, DeviationKind};
use super::lloyd::{Centroid, ClusterPoint, PointSet, find_two_nearest};
use super::sample::{NULL_KEY, ReservoirSample, choose_random};
use super::space::{ClusterSpace, get_max_sample_coordinate};
use crate::random::{RngStream, SeededRng};
use alloc::vec::Vec;
use core::cmp::Reverse;
use core::iter::zip;
use serde::{Deserialize, Serialize};
use strongroom_protocol::model::TrainingError;

/// The maximum sample size. More rows would barely move a centroid.
const MAX_ROWS: usize = 100_000;

const RESTART_COUNT: u16 = 16;
const FINALIST_COUNT: usize = 4;

/// Each restart uses `RESTART_BASE_ROWS + RESTART_ROWS_PER_CLUSTER * k` rows.
const RESTART_BASE_ROWS: usize = 2048;
const RESTART_ROWS_PER_CLUSTER: usize = 128;

const MAX_ITERATIONS: usize = 100;

/// Returns the useful sample size, and the working bytes per sampled row.
pub fn get_sample_requirements(feature_count: usize) -> (usize, usize) {
    (MAX_ROWS, 12 * feature_count + 4 + 8)
}

#[derive(Serialize, Deserialize)]
pub struct KMeansModel {
    space: ClusterSpace,
    /// For each coordinate: its feature index, and its offset into `category_distances` or 0.
    layout: Vec<(usize, i32)>,
    /// Sorted by decreasing row count.
    centroids: Vec<Centroid>,
    /// The mean of all the sampled rows.
    global_centroid: Centroid,
}

impl KMeansModel {
    /// Finds fewer than `k` clusters if there are fewer distinct rows. Uses at most `max_bytes`.
    pub fn fit(
        sample: ReservoirSample,
        k: u16,
        scale: bool,
        seed: u64,
        max_bytes: usize,
    ) -> Result<KMeansModel, TrainingError> {
        let space = ClusterSpace::new(&sample, scale);
        let k = usize::from(k);
        let dimensions = || space.dimensions.iter().enumerate();
        let mut layout = Vec::with_capacity(space.dimensions.len());
        layout.extend(
            dimensions()
                .filter(|(_, dimension)| dimension.get_category_count().is_none())
                .map(|(feature_index, _)| (feature_index, 0)),
        );
        let numeric_count = layout.len();
        let mut category_count = 0;
        for (feature_index, size) in dimensions().filter_map(|(feature_index, dimension)| {
            Some((feature_index, dimension.get_category_count()?))
        }) {
            layout.push((feature_index, category_count as i32));
            category_count += size;
        }
        // The finalists, the current restart and its sums are all in memory at once.
        let centroid_bytes = size_of::<Centroid>() + 8 * (numeric_count + category_count);
        if ((FINALIST_COUNT + 3) * k + 4) * centroid_bytes + 64 * layout.len() > max_bytes {
            return Err(TrainingError::TooLarge);
        }

        let max_coordinate = get_max_sample_coordinate(layout.len());
        let mut coordinates = Vec::with_capacity(sample.len() * layout.len());
        for row in 0..sample.len() {
            let coordinate = |&(feature_index, offset): &(usize, i32)| {
                offset
                    + space.dimensions[feature_index]
                        .to_coordinate(sample.columns[feature_index][row])
                        .clamp(-max_coordinate, max_coordinate)
            };
            coordinates.extend(layout.iter().map(coordinate));
        }
        let mut rows: Vec<u32> = (0..sample.len() as u32).collect();
        drop(sample);
        let points = PointSet { space: &space, coordinates, numeric_count, category_count };
        let subsample_len = (RESTART_BASE_ROWS + RESTART_ROWS_PER_CLUSTER * k).min(rows.len());
        let run_restart = |round| {
            let mut rng = SeededRng::new(seed, RngStream::Tree { fold: 0, round });
            // The first restart uses every row, so that a small, distant cluster is not missed.
            let subsample = if round == 0 {
                &mut rows
            } else {
                choose_random(&mut rows, subsample_len, &mut rng)
            };
            let mut centroids = points.choose_initial_centroids(subsample, k, &mut rng);
            points.run_lloyd_iterations(&mut centroids, subsample, MAX_ITERATIONS);
            (points.run_lloyd_iterations(&mut centroids, &rows, 1), centroids)
        };
        let mut finalists = Vec::with_capacity(FINALIST_COUNT + 1);
        for (inertia, centroids) in (0..RESTART_COUNT).map(run_restart) {
            let position =
                finalists.partition_point(|(other_inertia, _)| *other_inertia <= inertia);
            finalists.insert(position, (inertia, centroids));
            finalists.truncate(FINALIST_COUNT);
        }
        let converged = finalists.into_iter().map(|(_, mut centroids)| {
            (points.run_lloyd_iterations(&mut centroids, &rows, MAX_ITERATIONS), centroids)
        });
        let (_, mut centroids) =
            converged.min_by_key(|finalist| finalist.0).expect("`RESTART_COUNT` is positive");
        centroids.sort_by_key(|centroid| Reverse(centroid.row_count));
        let global_centroid = points.compute_centroid(&points.sum_rows(&rows));
        Ok(KMeansModel { space, layout, centroids, global_centroid })
    }

    /// Returns the row's 1-based cluster, and in millionths 1 - d1 / d2, where d1 and d2 are the
    /// distances to the two nearest centroids. `point` is a scratch buffer.
    pub fn assign_cluster(
        &self,
        keys: &[i64],
        point: &mut ClusterPoint,
        explainer: Option<&mut DeviationExplainer>,
    ) -> (i32, i32) {
        for (coordinate, &(feature_index, offset)) in zip(&mut *point, &self.layout) {
            *coordinate =
                offset + self.space.dimensions[feature_index].to_coordinate(keys[feature_index]);
        }
        let distance =
            |centroid: &Centroid| centroid.iter_distance_terms(point).fold(0, u64::saturating_add);
        let (cluster, distance, second_distance) =
            find_two_nearest(self.centroids.iter().map(distance));
        if let Some(explainer) = explainer {
            let gains = zip(
                self.global_centroid.iter_distance_terms(point),
                self.centroids[cluster].iter_distance_terms(point),
            );
            for ((index, &(feature, _)), (global_term, cluster_term)) in
                zip(self.layout.iter().enumerate(), gains)
            {
                let deviation = match self.global_centroid.means.get(index) {
                    _ if keys[feature] == NULL_KEY => DeviationKind::Missing,
                    Some(&mean) if point[index] > mean => DeviationKind::High,
                    Some(_) => DeviationKind::Low,
                    None => DeviationKind::Typical,
                };
                explainer.add_attribution(
                    feature,
                    deviation,
                    global_term as i64 - cluster_term as i64,
                );
            }
        }
        let ratio = if self.centroids.len() > 1 {
            distance as f64 / second_distance.max(1) as f64
        } else {
            0.0
        };
        (cluster as i32 + 1, libm::round((1.0 - libm::sqrt(ratio)) * 1e6) as i32)
    }
}
