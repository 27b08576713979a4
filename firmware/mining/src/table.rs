//! An in-memory training table, with each feature encoded as the ranks of its values.

use crate::keys;

use alloc::vec;
use alloc::vec::Vec;
use core::iter::zip;
use strongroom_protocol::column::{Column, ColumnData, ColumnInteger};
use strongroom_protocol::match_data;
use strongroom_protocol::types::Type;

/// The maximum number of resident rows, so that row indices and ranks fit in 16 bits.
pub const MAX_ROWS: usize = u16::MAX as usize;

/// Collects a feature's keys before they are ranked.
pub struct FeatureBuilder {
    ty: Type,
    keys: ColumnData,
    /// 1 for NULL and otherwise 0. The allocation is reused for the ranks.
    nulls: Vec<u16>,
}

impl FeatureBuilder {
    pub fn new(ty: Type, row_count: usize) -> FeatureBuilder {
        let keys = ColumnData::with_capacity(keys::get_repr(ty), row_count);
        FeatureBuilder { ty, keys, nulls: Vec::with_capacity(row_count) }
    }

    pub fn extend_rows(&mut self, source: &Column, rows: &[usize]) {
        let key = |&row: &usize| keys::encode_row(self.ty, source, row);
        match_data!(&mut self.keys,
            keys => extend_narrow(keys, rows.iter().map(key)),
            _ => unreachable!("keys are integers"),
        );
        self.nulls.extend(rows.iter().map(|&row| u16::from(source.is_null(row))));
    }

    fn into_feature(self) -> RankedFeature {
        let FeatureBuilder { ty, keys, nulls: mut ranks } = self;
        let has_nulls = ranks.contains(&1);
        let keys: Column = match_data!(&keys,
            keys => ColumnInteger::into_data(assign_ranks(keys, &mut ranks)).into(),
            _ => unreachable!("keys are integers"),
        );

        RankedFeature { ty, null_rank: keys.len() as u16, has_nulls, keys, ranks }
    }
}

fn extend_narrow<T: ColumnInteger>(keys: &mut Vec<T>, values: impl Iterator<Item = i128>) {
    keys.extend(values.map(T::narrow));
}

/// Replaces each NULL flag in `ranks` by the row's rank, and returns the sorted distinct keys.
fn assign_ranks<T: ColumnInteger>(keys: &[T], ranks: &mut [u16]) -> Vec<T> {
    let mut order = Vec::with_capacity(keys.len());
    order.extend((0..keys.len() as u16).filter(|&row| ranks[usize::from(row)] == 0));
    let min_key = keys.iter().min().map_or(0, |key| key.widen());
    let offset = |key: &T| key.widen().abs_diff(min_key);
    let varying_bits = keys.iter().fold(0, |bits, key| bits | offset(key));
    // A radix sort, a word of the keys at a time, over only the bytes that vary.
    let mut buffer = vec![0; order.len()];
    let mut words = Vec::with_capacity(keys.len());
    for low in (0..u128::BITS).step_by(32).filter(|low| (varying_bits >> low) as u32 != 0) {
        words.clear();
        words.extend(keys.iter().map(|key| (offset(key) >> low) as u32));
        for shift in (0..32).step_by(8).filter(|shift| (varying_bits >> (low + shift)) as u8 != 0) {
            sort_by_byte(&order, &mut buffer, |row| (words[usize::from(row)] >> shift) as u8);
            core::mem::swap(&mut order, &mut buffer);
        }
    }

    let mut distinct = Vec::with_capacity(order.len());
    ranks.fill(u16::MAX);
    for row in order.into_iter().map(usize::from) {
        if distinct.last() != Some(&keys[row]) {
            distinct.push(keys[row]);
        }
        ranks[row] = (distinct.len() - 1) as u16;
    }
    ranks.iter_mut().for_each(|rank| *rank = (distinct.len() as u16).min(*rank));
    distinct
}

pub fn sort_by_byte(source: &[u16], target: &mut [u16], get_byte: impl Fn(u16) -> u8) {
    let mut offsets = [0; 256];
    source.iter().for_each(|&row| offsets[usize::from(get_byte(row))] += 1);
    offsets.iter_mut().fold(0, |start, offset| start + core::mem::replace(offset, start));
    for &row in source {
        let offset = &mut offsets[usize::from(get_byte(row))];
        target[*offset] = row;
        *offset += 1;
    }
}

pub struct RankedFeature {
    pub ty: Type,
    /// Each row's index among the sorted distinct keys.
    pub ranks: Vec<u16>,
    /// The rank of NULL, which is above all others.
    pub null_rank: u16,
    pub has_nulls: bool,
    keys: Column,
}

impl RankedFeature {
    pub(crate) fn is_category(&self) -> bool {
        keys::is_category(self.ty)
    }

    pub(crate) fn get_key(&self, rank: u16) -> i128 {
        self.keys.int(rank.into())
    }

    /// The number of distinct keys that are at most `key`.
    pub(crate) fn count_keys_up_to(&self, key: i128) -> u16 {
        match_data!(self.keys.data(),
            keys => keys.partition_point(|k| k.widen() <= key) as u16,
            _ => 0,
        )
    }

    /// Whether any row has `value`. The feature's type must be ordered.
    pub fn contains_value(&self, value: i128) -> bool {
        let key = keys::encode_value(self.ty, value);
        self.count_keys_up_to(key).checked_sub(1).is_some_and(|rank| self.get_key(rank) == key)
    }
}

/// Labelled rows.
pub struct RankedTable {
    pub features: Vec<RankedFeature>,
    /// Each row's class. Rows without a label are never sampled.
    pub classes: Vec<u8>,
}

impl RankedTable {
    pub fn new(features: Vec<FeatureBuilder>, classes: Vec<u8>) -> RankedTable {
        let mut ranked = Vec::with_capacity(features.len());
        ranked.extend(features.into_iter().map(FeatureBuilder::into_feature));
        RankedTable { features: ranked, classes }
    }
}

/// Appends `rows` of each of `columns` to the corresponding feature.
pub fn extend_features<'a>(
    features: &mut [FeatureBuilder],
    columns: impl Iterator<Item = &'a Column>,
    rows: &[usize],
) {
    zip(features, columns).for_each(|(feature, column)| feature.extend_rows(column, rows));
}
