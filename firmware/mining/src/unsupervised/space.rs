//! Encodes rows as points with integer coordinates, so that distances need no floating point.
//!
//! Distances equal those of a one-hot encoding of each text feature. A NULL of any other type is
//! imputed as its feature's mean.

use super::sample::{NULL_KEY, ReservoirSample, decode_amount, get_unit_size};
use alloc::vec::Vec;
use core::cmp::Reverse;
use serde::{Deserialize, Serialize};
use strongroom_protocol::types::Type;

/// The maximum magnitude of any coordinate.
const MAX_COORDINATE: i32 = 1 << 30;

/// The maximum magnitude of a sample coordinate, such that squared distances fit in 64 bits.
pub fn get_max_sample_coordinate(dimension_count: usize) -> i32 {
    (MAX_COORDINATE / 2) >> ((dimension_count | 4).ilog2() / 2 - 1)
}

/// The rarest categories beyond this count share one coordinate.
const MAX_CATEGORIES: usize = 255;

#[derive(Serialize, Deserialize)]
pub enum ClusterDimension {
    /// A coordinate is `(amount - mean) * factor`.
    Ordered { ty: Type, mean: f64, factor: f64 },
    /// A coordinate is an index into these sorted keys, or their length for any other key.
    Categories(Vec<i64>),
}

#[derive(Serialize, Deserialize)]
pub struct ClusterSpace {
    pub dimensions: Vec<ClusterDimension>,
    /// The coordinate length of distance 1.
    pub unit_length: f64,
}

impl ClusterSpace {
    /// If `scale` is set, each numeric feature is standardized to unit variance.
    pub fn new(sample: &ReservoirSample, scale: bool) -> ClusterSpace {
        let mut max_extent = 0f64;
        let dimension = |(&ty, keys): (&Type, &Vec<i64>)| {
            if ty.is_text() {
                max_extent = max_extent.max(1.0);
                return ClusterDimension::Categories(find_frequent_keys(keys));
            }
            let non_null_keys = || keys.iter().copied().filter(|&key| key != NULL_KEY);
            let amounts = || non_null_keys().map(|key| decode_amount(ty, key));
            let count = non_null_keys().count().max(1) as f64;
            // Divide each term first, so that the sum cannot overflow.
            let mean: f64 = amounts().map(|amount| amount * (1.0 / count)).sum();
            let extent = [non_null_keys().min(), non_null_keys().max()]
                .into_iter()
                .flatten()
                .fold(0f64, |extent, key| extent.max(libm::fabs(decode_amount(ty, key) - mean)))
                .min(f64::MAX);
            let factor = match extent {
                0.0 => 0.0,
                _ if scale => {
                    let fractions =
                        amounts().map(|amount| ((amount - mean) / extent).clamp(-1.0, 1.0));
                    1.0 / (extent
                        * libm::sqrt(
                            fractions.map(|fraction| fraction * fraction).sum::<f64>() / count,
                        ))
                }
                _ => 1.0 / get_unit_size(ty),
            };
            max_extent = max_extent.max(extent * factor);
            ClusterDimension::Ordered { ty, mean, factor }
        };
        let mut dimensions: Vec<ClusterDimension> =
            sample.types.iter().zip(&sample.columns).map(dimension).collect();
        let unit_length = if max_extent > 0.0 {
            f64::from(get_max_sample_coordinate(dimensions.len())) / max_extent
        } else {
            0.0
        };
        for dimension in &mut dimensions {
            if let ClusterDimension::Ordered { factor, .. } = dimension {
                *factor *= unit_length;
            }
        }
        ClusterSpace { dimensions, unit_length }
    }
}

impl ClusterDimension {
    #[inline]
    pub fn to_coordinate(&self, key: i64) -> i32 {
        match self {
            ClusterDimension::Ordered { .. } if key == NULL_KEY => 0,
            ClusterDimension::Ordered { ty, mean, factor } => (((decode_amount(*ty, key) - mean)
                * factor) as i32)
                .clamp(-MAX_COORDINATE, MAX_COORDINATE),
            ClusterDimension::Categories(keys) => {
                keys.binary_search(&key).unwrap_or(keys.len()) as i32
            }
        }
    }

    /// The number of distinct coordinates, if the dimension is categorical.
    pub fn get_category_count(&self) -> Option<usize> {
        if let ClusterDimension::Categories(keys) = self { Some(keys.len() + 1) } else { None }
    }
}

fn find_frequent_keys(keys: &[i64]) -> Vec<i64> {
    let mut keys = keys.to_vec();
    keys.sort_unstable();
    let mut best = Vec::with_capacity(2 * MAX_CATEGORIES);
    let trim = |best: &mut Vec<_>| {
        best.sort_unstable();
        best.truncate(MAX_CATEGORIES);
    };
    for run in keys.chunk_by(|a, b| a == b) {
        if best.len() == best.capacity() {
            trim(&mut best);
        }
        best.push((Reverse(run.len()), run[0]));
    }
    trim(&mut best);
    let mut keys: Vec<i64> = best.iter().map(|&(_, key)| key).collect();
    keys.sort_unstable();
    keys
}
