//! A table in one fold's encoding, and the sample of it that one round is fitted to.

use super::FeatureEncoding;
use super::bins::FeatureBins;
use super::feature_space::{CategoricalDimension, FeatureSpace, NumericDimension, PointMatrix};
use crate::random::SeededRng;
use crate::table::{RankedFeature, RankedTable};
use alloc::vec;
use alloc::vec::Vec;
use core::iter::zip;
use strongroom_protocol::model::MAX_CLASSES;

/// Every row of a table, in one [`FeatureEncoding`].
pub struct EncodedDataset {
    feature_count: usize,
    /// Indexed by `row * feature_count + feature`.
    codes: Vec<u8>,
    pub points: PointMatrix,
}

impl EncodedDataset {
    /// Only `rows` determine the encoding, so held-out rows cannot affect it. Each feature has at
    /// most `max_cuts` cuts or `max_categories` categories. The feature space is empty unless
    /// `is_spatial`.
    pub fn new(
        table: &RankedTable,
        rows: &[u16],
        [max_cuts, max_categories]: [usize; 2],
        is_spatial: bool,
    ) -> (EncodedDataset, FeatureEncoding) {
        let row_count = table.classes.len();
        let feature_count = table.features.len();
        let mut bins = Vec::with_capacity(feature_count);
        let mut codes = vec![0; row_count * feature_count];
        let capacity = if is_spatial { feature_count } else { 0 };
        let mut space = FeatureSpace {
            numeric: Vec::with_capacity(capacity),
            categorical: Vec::with_capacity(capacity),
        };
        for (feature, index) in zip(&table.features, 0..) {
            let mut counts = count_rows_by_rank(feature, rows);
            let has_nulls = counts[usize::from(feature.null_rank)] > 0;
            if is_spatial && !feature.is_category() {
                space.numeric.extend(NumericDimension::new(index, feature, &counts));
            }
            let max_keys = if feature.is_category() { max_categories } else { max_cuts };
            let feature_bins = FeatureBins::new(feature, &mut counts, max_keys);
            for (row, &rank) in zip(codes.chunks_exact_mut(feature_count), &feature.ranks) {
                row[usize::from(index)] = counts[usize::from(rank)] as u8;
            }
            if is_spatial && (feature_bins.is_category || has_nulls) {
                space.categorical.push(CategoricalDimension::new(index, &feature_bins));
            }
            bins.push(feature_bins);
        }
        let mut points = space.create_points(row_count);
        for (index, dimension) in space.numeric.iter().enumerate() {
            let feature = &table.features[usize::from(dimension.feature)];
            let non_null = (0..feature.null_rank)
                .map(|rank| dimension.to_coordinate(feature.ty, feature.get_key(rank)));
            let coordinates: Vec<i16> = non_null.chain([0]).collect();
            for (row, &rank) in feature.ranks.iter().enumerate() {
                points.set_coordinate(row, index, coordinates[usize::from(rank)]);
            }
        }
        for (row, codes) in codes.chunks_exact(feature_count).enumerate() {
            space.set_categories(codes, &mut points, row);
        }
        (EncodedDataset { feature_count, codes, points }, FeatureEncoding { bins, space })
    }

    #[inline]
    pub fn get_codes(&self, row: u16) -> &[u8] {
        &self.codes[usize::from(row) * self.feature_count..][..self.feature_count]
    }
}

fn count_rows_by_rank(feature: &RankedFeature, rows: &[u16]) -> Vec<u16> {
    let mut counts = vec![0; usize::from(feature.null_rank) + 1];
    rows.iter().for_each(|&row| counts[usize::from(feature.ranks[usize::from(row)])] += 1);
    counts
}

/// A row of a sample.
#[derive(Clone, Copy)]
pub struct SampledRow {
    pub row: u16,
    /// An index into the sample's `classes`.
    pub class: u8,
}

pub struct EncodedSample<'a> {
    pub dataset: &'a EncodedDataset,
    pub encoding: &'a FeatureEncoding,
    /// Shuffled, so that any prefix is also a random sample. Rows may repeat.
    pub rows: Vec<SampledRow>,
    /// The classes present, ascending.
    pub classes: Vec<u8>,
    pub rng: SeededRng,
}

impl<'a> EncodedSample<'a> {
    pub fn new(
        dataset: &'a EncodedDataset,
        encoding: &'a FeatureEncoding,
        row_classes: &[u8],
        rows: &[u16],
        mut rng: SeededRng,
    ) -> EncodedSample<'a> {
        let class = |row: u16| usize::from(row_classes[usize::from(row)]);
        let mut class_indices = [None; MAX_CLASSES];
        rows.iter().for_each(|&row| class_indices[class(row)] = Some(0));
        let classes: Vec<u8> = (0..MAX_CLASSES as u8)
            .filter(|&class| class_indices[usize::from(class)].is_some())
            .collect();
        zip(&classes, 0..)
            .for_each(|(&class, index)| class_indices[usize::from(class)] = Some(index));
        let sampled =
            |&row: &u16| SampledRow { row, class: class_indices[class(row)].unwrap_or(0) };
        let mut rows: Vec<SampledRow> = rows.iter().map(sampled).collect();
        shuffle(&mut rows, &mut rng);
        EncodedSample { dataset, encoding, rows, classes, rng }
    }

    /// The number of margins or logits: one for two classes, and otherwise one per class.
    pub fn get_output_count(&self) -> usize {
        if self.classes.len() == 2 { 1 } else { self.classes.len() }
    }
}

pub fn shuffle<T>(items: &mut [T], rng: &mut SeededRng) {
    for index in 1..items.len() {
        items.swap(index, rng.next_below(index as u32 + 1) as usize);
    }
}

/// Moves the `items` that satisfy `goes_left` to the front, and returns their count.
#[inline]
pub fn partition_in_place<T: Copy>(items: &mut [T], goes_left: impl Fn(T) -> bool) -> usize {
    let mut count = 0;
    for index in 0..items.len() {
        if goes_left(items[index]) {
            items.swap(index, count);
            count += 1;
        }
    }
    count
}
