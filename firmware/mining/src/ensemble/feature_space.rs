//! Encodes rows as points, for k-NN and SVMs.
//!
//! An ordered feature is a numeric dimension, standardized, with NULL at the mean. A categorical
//! feature is a categorical dimension, as is the NULL indicator of an ordered feature. Distances
//! between categories equal those of a one-hot encoding.

use super::bins::{CodeRange, FIRST_CODE, FeatureBins, NULL_CODE};
use crate::keys;
use crate::table::RankedFeature;
use alloc::vec;
use alloc::vec::Vec;
use core::iter::zip;
use core::ops::Range;
use serde::{Deserialize, Serialize};
use strongroom_protocol::column::Column;
use strongroom_protocol::types::{Type, key_to_double};

/// The fractional bits of a coordinate. A squared distance has twice as many.
pub const COORDINATE_FRACTION_BITS: u32 = 8;

/// The squared distance between two different categories.
pub const CATEGORY_DISTANCE: u32 = 2 << (2 * COORDINATE_FRACTION_BITS);

/// Coordinates are clamped to 32 standard deviations, so that the sum of [`LANES`] squared
/// differences fits in 32 bits.
const MAX_COORDINATE: i16 = 32 << COORDINATE_FRACTION_BITS;

/// Dimensions are padded to a multiple of `LANES`, and compared in chunks of that size.
const LANES: usize = 4;

/// Doubles are clamped to this magnitude, so that the sum of their squares is finite.
const MAX_DOUBLE: f64 = 1e150;

/// Model bytes for one feature's numeric and categorical dimensions.
pub const FEATURE_BYTES: usize = 56;

const _: () =
    assert!(size_of::<NumericDimension>() + size_of::<CategoricalDimension>() <= FEATURE_BYTES);

#[derive(Serialize, Deserialize)]
pub struct NumericDimension {
    pub feature: u16,
    /// A key of the feature. Values are offsets from it, which preserves precision.
    origin: i128,
    mean: f64,
    /// Coordinate units per unit of the feature.
    scale: f64,
}

impl NumericDimension {
    /// `counts` holds the row count of each rank. Returns `None` if the variance is 0.
    pub fn new(
        feature_index: u16,
        feature: &RankedFeature,
        counts: &[u16],
    ) -> Option<NumericDimension> {
        let mut values =
            zip(0..feature.null_rank, counts).filter(|(_, count)| **count > 0).peekable();
        let origin = feature.get_key(values.peek()?.0);
        let mut row_count = 0;
        let mut sum = 0.0;
        let mut sum_of_squares = 0.0;
        for (rank, &count) in values {
            let offset = compute_offset(feature.ty, feature.get_key(rank), origin);
            let weighted = if count == 1 { offset } else { offset * f64::from(count) };
            row_count += count;
            sum += weighted;
            sum_of_squares += weighted * offset;
        }
        let mean = sum / f64::from(row_count);
        let variance = sum_of_squares / f64::from(row_count) - mean * mean;
        let scale = || f64::from(1 << COORDINATE_FRACTION_BITS) / libm::sqrt(variance);
        (variance > 0.0).then(|| NumericDimension {
            feature: feature_index,
            origin,
            mean,
            scale: scale(),
        })
    }

    pub fn to_coordinate(&self, ty: Type, key: i128) -> i16 {
        let doubled =
            ((compute_offset(ty, key, self.origin) - self.mean) * self.scale * 2.0) as i32;
        (doubled - doubled / 2).clamp((-MAX_COORDINATE).into(), MAX_COORDINATE.into()) as i16
    }

    /// The codes from the row's own outwards, on the side of the mean that `coordinate` is on.
    pub fn get_tail_codes(&self, coordinate: i16, codes: &[u8]) -> CodeRange {
        let code = codes[usize::from(self.feature)];
        if coordinate > 0 { [code, u8::MAX] } else { [FIRST_CODE, code] }
    }
}

fn compute_offset(ty: Type, key: i128, origin: i128) -> f64 {
    let double = |key| {
        let value = key_to_double(keys::decode_min_value(ty, key) as i64);
        if value.abs() < MAX_DOUBLE { value } else { MAX_DOUBLE.copysign(value) }
    };
    if ty == Type::Double {
        double(key) - double(origin)
    } else {
        key.saturating_sub(origin) as f64
    }
}

#[derive(Serialize, Deserialize)]
pub struct CategoricalDimension {
    pub feature: u16,
    /// The number of distinct values.
    pub cardinality: u16,
}

impl CategoricalDimension {
    pub fn new(feature: u16, bins: &FeatureBins) -> CategoricalDimension {
        CategoricalDimension {
            feature,
            cardinality: if bins.is_category { bins.get_code_count() as u16 } else { 2 },
        }
    }

    pub fn get_value(&self, codes: &[u8]) -> u8 {
        codes[usize::from(self.feature)].min((self.cardinality - 1) as u8)
    }

    /// Whether `value` can appear in an explanation. "Is not NULL" on a number cannot.
    pub fn is_explainable(&self, value: u8) -> bool {
        self.cardinality > 2 || value == NULL_CODE
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct FeatureSpace {
    pub numeric: Vec<NumericDimension>,
    pub categorical: Vec<CategoricalDimension>,
}

impl FeatureSpace {
    /// Creates `count` points at the origin.
    pub fn create_points(&self, count: usize) -> PointMatrix {
        let [numeric_width, categorical_width] =
            [self.numeric.len(), self.categorical.len()].map(|n| n.next_multiple_of(LANES));
        PointMatrix {
            numeric_width,
            categorical_width,
            coordinates: vec![0; count * numeric_width],
            categories: vec![0; count * categorical_width],
        }
    }

    /// Sets the first of `points` to `row` of `columns`, whose bin codes are `codes`.
    pub fn encode_point(
        &self,
        ty: impl Fn(usize) -> Type,
        columns: &[&Column],
        row: usize,
        codes: &[u8],
        points: &mut PointMatrix,
    ) {
        for (dimension, coordinate) in zip(&self.numeric, &mut points.coordinates) {
            let ty = ty(dimension.feature.into());
            let column = columns[usize::from(dimension.feature)];
            let is_present = !column.is_null(row);
            *coordinate = if is_present {
                dimension.to_coordinate(ty, keys::encode_row(ty, column, row))
            } else {
                0
            };
        }
        self.set_categories(codes, points, 0);
    }

    pub fn set_categories(&self, codes: &[u8], points: &mut PointMatrix, index: usize) {
        let values = &mut points.categories[index * points.categorical_width..];
        zip(&self.categorical, values)
            .for_each(|(dimension, value)| *value = dimension.get_value(codes));
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct PointMatrix {
    /// The number of numeric and of categorical dimensions per point, including padding.
    numeric_width: usize,
    categorical_width: usize,
    coordinates: Vec<i16>,
    categories: Vec<u8>,
}

impl PointMatrix {
    #[inline]
    pub fn get(&self, index: usize) -> FeaturePoint<'_> {
        FeaturePoint {
            coordinates: &self.coordinates[index * self.numeric_width..][..self.numeric_width],
            categories: &self.categories[index * self.categorical_width..]
                [..self.categorical_width],
        }
    }

    #[inline]
    pub fn iter_range(&self, range: Range<usize>) -> impl Iterator<Item = FeaturePoint<'_>> {
        range.map(|index| self.get(index))
    }

    pub fn set_coordinate(&mut self, index: usize, dimension: usize, coordinate: i16) {
        self.coordinates[index * self.numeric_width + dimension] = coordinate;
    }

    pub fn get_point_bytes(&self) -> usize {
        2 * self.numeric_width + self.categorical_width
    }

    /// An upper bound on [`PointMatrix::get_point_bytes`].
    pub fn get_max_point_bytes(feature_count: usize) -> usize {
        3 * feature_count.next_multiple_of(LANES)
    }

    pub fn gather(&self, rows: impl ExactSizeIterator<Item = u16>) -> PointMatrix {
        let mut coordinates = Vec::with_capacity(rows.len() * self.numeric_width);
        let mut values = Vec::with_capacity(rows.len() * self.categorical_width);
        for point in rows.map(|row| self.get(row.into())) {
            coordinates.extend_from_slice(point.coordinates);
            values.extend_from_slice(point.categories);
        }
        PointMatrix { coordinates, categories: values, ..*self }
    }
}

#[derive(Clone, Copy)]
pub struct FeaturePoint<'a> {
    pub coordinates: &'a [i16],
    /// The value of each categorical dimension.
    pub categories: &'a [u8],
}

impl FeaturePoint<'_> {
    /// Returns the minimum of `limit` and the squared distance to `other`, stopping early at
    /// `limit`.
    #[inline(always)]
    pub fn squared_distance(self, other: FeaturePoint, limit: u32) -> u32 {
        const LOW: u32 = 0x7F7F_7F7F;
        let mut remaining = limit;
        for (lanes, other) in zip(self.categories.as_chunks().0, other.categories.as_chunks().0) {
            let bits = u32::from_ne_bytes(*lanes) ^ u32::from_ne_bytes(*other);
            // Sets the top bit of each byte that is not 0, and then adds those bits up.
            let differing = (((bits & LOW) + LOW) | bits) & !LOW;
            let term = ((differing >> 7).wrapping_mul(0x0101_0101) >> 24) * CATEGORY_DISTANCE;
            let Some(rest) = remaining.checked_sub(term) else { return limit };
            remaining = rest;
        }
        for (lanes, other) in
            zip(self.coordinates.as_chunks::<LANES>().0, other.coordinates.as_chunks::<LANES>().0)
        {
            let term = (0..LANES).map(|lane| squared_difference(lanes[lane], other[lane])).sum();
            let Some(rest) = remaining.checked_sub(term) else { return limit };
            remaining = rest;
        }
        limit - remaining
    }
}

/// The squared difference of two coordinates.
#[inline(always)]
pub fn squared_difference(a: i16, b: i16) -> u32 {
    let difference = i32::from(a) - i32::from(b);
    (difference * difference) as u32
}
