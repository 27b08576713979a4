//! Encodes a feature's values as one-byte codes: quantile bins, or the most frequent categories.

use crate::forest::{CategoryNames, FeatureCondition, write_quoted};
use crate::keys;
use crate::table::RankedFeature;
use crate::threshold::{SplitThreshold, ValueGap};
use alloc::string::String;
use alloc::vec;
use alloc::vec::Vec;
use core::cmp::Reverse;
use core::iter::zip;
use serde::{Deserialize, Serialize};
use strongroom_protocol::column::{Column, ColumnData};
use strongroom_protocol::types::{Field, Type};

/// The code of NULL.
pub const NULL_CODE: u8 = 0;

/// The code of the lowest bin, or of every category that has no dedicated code.
pub const FIRST_CODE: u8 = 1;

/// The maximum number of cuts or categories per feature. Each adds a code to the two above.
pub const MAX_KEYS: usize = 254;

/// Model bytes per feature, per key, and per cut that has no threshold yet.
pub const BINS_BYTES: usize = 80;
pub const KEY_BYTES: usize = 18;
pub const GAP_BYTES: usize = 32;

const _: () = assert!(size_of::<FeatureBins>() <= BINS_BYTES && size_of::<ValueGap>() <= GAP_BYTES);

/// An inclusive range of codes.
pub type CodeRange = [u8; 2];

#[derive(Serialize, Deserialize)]
pub struct FeatureBins {
    pub is_category: bool,
    /// The categories, or the minimum value of each bin after the first. Ascending.
    keys: Vec<i128>,
    /// For each cut, [`SplitThreshold::is_half_unit`]. A cut with `None` may equal a training
    /// value, so it must never be written out.
    half_unit_flags: Vec<Option<bool>>,
    /// A gap for each cut, until thresholds are chosen.
    gaps: Vec<ValueGap>,
}

impl FeatureBins {
    /// Creates bins with at most `max_keys` keys. `counts` holds the row count of each rank on
    /// entry, and the code of each rank on return.
    pub fn new(feature: &RankedFeature, counts: &mut [u16], max_keys: usize) -> FeatureBins {
        let (values, null_slot) = counts.split_at_mut(feature.null_rank.into());
        null_slot[0] = NULL_CODE.into();
        let distinct_count = values.iter().filter(|&&count| count > 0).count();
        match feature.is_category() {
            true => {
                FeatureBins::from_frequent_categories(feature, values, distinct_count, max_keys)
            }
            false => FeatureBins::from_quantiles(feature, values, distinct_count, max_keys),
        }
    }

    fn from_frequent_categories(
        feature: &RankedFeature,
        counts: &mut [u16],
        distinct_count: usize,
        max_keys: usize,
    ) -> FeatureBins {
        let mut ranks = Vec::with_capacity(distinct_count);
        ranks.extend((0..feature.null_rank).filter(|&rank| counts[usize::from(rank)] > 0));
        if distinct_count > max_keys {
            ranks.sort_unstable_by_key(|&rank| (Reverse(counts[usize::from(rank)]), rank));
            ranks.truncate(max_keys);
            ranks.sort_unstable();
        }
        counts.fill(FIRST_CODE.into());
        zip(&ranks, 2..).for_each(|(&rank, code)| counts[usize::from(rank)] = code);
        let keys = ranks.iter().map(|&rank| feature.get_key(rank)).collect();
        FeatureBins { is_category: true, keys, half_unit_flags: Vec::new(), gaps: Vec::new() }
    }

    /// A bin ends once it has an equal fraction of the remaining rows, or before a value that has
    /// such a fraction by itself.
    fn from_quantiles(
        feature: &RankedFeature,
        counts: &mut [u16],
        mut distinct_count: usize,
        max_keys: usize,
    ) -> FeatureBins {
        let max_keys = max_keys.min(distinct_count.saturating_sub(1));
        let mut cuts = Vec::with_capacity(max_keys);
        let mut gaps = Vec::with_capacity(max_keys);
        let mut remaining_rows: usize = counts.iter().map(|&count| usize::from(count)).sum();
        let mut bin_row_count = 0;
        let mut previous = 0;
        for (slot, rank) in zip(counts, 0..feature.null_rank) {
            let count = usize::from(*slot);
            let remaining_cuts = max_keys - cuts.len();
            if count > 0 {
                let is_full = bin_row_count.max(count) * (remaining_cuts + 1) >= remaining_rows;
                if bin_row_count > 0
                    && remaining_cuts > 0
                    && (is_full || distinct_count <= remaining_cuts)
                {
                    let low = feature.get_key(previous);
                    let high = feature.get_key(rank);
                    cuts.push(keys::decode_min_value(feature.ty, high));
                    gaps.push(ValueGap::between_keys(feature.ty, low, high));
                    remaining_rows -= core::mem::take(&mut bin_row_count);
                }
                bin_row_count += count;
                previous = rank;
                distinct_count -= 1;
            }
            *slot = u16::from(FIRST_CODE) + cuts.len() as u16;
        }
        FeatureBins {
            is_category: false,
            half_unit_flags: vec![None; cuts.len()],
            keys: cuts,
            gaps,
        }
    }

    pub(crate) fn get_gaps(&self) -> &[ValueGap] {
        &self.gaps
    }

    /// Moves each cut to a value for which `is_data_value` is false.
    pub fn choose_thresholds(&mut self, ty: Type, is_data_value: impl Fn(i128) -> bool) {
        let cuts = zip(&mut self.keys, &mut self.half_unit_flags);
        for ((cut, is_half_unit), gap) in cuts.zip(core::mem::take(&mut self.gaps)) {
            if let Some(threshold) = gap.choose_threshold(ty, &is_data_value) {
                *cut = threshold.cut;
                *is_half_unit = Some(threshold.is_half_unit);
            }
        }
    }

    /// The number of codes.
    pub fn get_code_count(&self) -> usize {
        self.keys.len() + 2
    }

    /// The bytes that these bins occupy in a model.
    pub(crate) fn get_size_bytes(&self) -> usize {
        BINS_BYTES + KEY_BYTES * self.keys.capacity() + GAP_BYTES * self.gaps.capacity()
    }

    pub(crate) fn encode_value(&self, ty: Type, column: &Column, row: usize) -> u8 {
        if column.is_null(row) {
            NULL_CODE
        } else if self.is_category {
            self.keys
                .binary_search(&keys::encode_row(ty, column, row))
                .map_or(FIRST_CODE, |index| index as u8 + 2)
        } else {
            let value = column.int(row);
            FIRST_CODE + self.keys.partition_point(|&cut| cut <= value) as u8
        }
    }

    /// Appends a condition, if there is one, that is true of `row`, whose code is in
    /// `first..=last`. It contains only the row's own category or thresholds, and never a value of
    /// another row.
    pub(crate) fn write_condition(
        &self,
        [first, last]: CodeRange,
        field: &Field,
        column: &Column,
        row: usize,
        out: &mut String,
    ) {
        let threshold = |index: usize| {
            Some(SplitThreshold {
                is_half_unit: (*self.half_unit_flags.get(index)?)?,
                cut: self.keys[index],
            })
        };
        let low = usize::from(first).checked_sub(2).and_then(threshold);
        let high = usize::from(last).checked_sub(1).and_then(threshold);
        let condition = match (column.data(), low, high) {
            _ if column.is_null(row) => return out.extend([&field.name, " IS NULL"]),
            (ColumnData::Text(texts), ..) => {
                out.extend([&field.name, " = "]);
                return write_quoted(texts.get(row), '\'', out);
            }
            _ if self.is_category => FeatureCondition::Equals(column.int(row)),
            (_, Some(low), Some(high)) => {
                out.extend([&field.name, " BETWEEN "]);
                low.write_literal(field.ty, out);
                out.push_str(" AND ");
                return high.write_literal(field.ty, out);
            }
            (_, Some(low), None) => FeatureCondition::AtLeast(low),
            (_, None, Some(high)) => FeatureCondition::Below(high),
            (_, None, None) => return,
        };
        condition.write_sql(field, &CategoryNames::new(), out);
    }
}
