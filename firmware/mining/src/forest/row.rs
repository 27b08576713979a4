//! One row's features, encoded for tree traversal.

use super::CategoryNames;
use crate::keys;
use alloc::boxed::Box;
use alloc::vec;
use alloc::vec::Vec;
use core::iter::zip;
use strongroom_protocol::column::{Column, ColumnData};
use strongroom_protocol::model::MAX_FEATURES;
use strongroom_protocol::types::{Field, Type};

/// The coarse form of NULL.
pub const COARSE_NULL: i32 = i32::MIN;

/// Coarse forms are distinct for values whose magnitude is below this limit.
const COARSE_LIMIT: i32 = (1 << 30) - 1;

/// Maps `value` monotonically to 32 bits, which decides most comparisons in one instruction.
#[inline]
pub fn to_coarse(ty: Type, value: i128) -> i32 {
    let value = if is_wide(ty) { value >> 33 } else { value };
    2 * value.clamp((-COARSE_LIMIT).into(), COARSE_LIMIT.into()) as i32
}

/// The coarse form of `cut`. It is odd where possible, so that it equals no value's coarse form.
pub fn to_coarse_cut(ty: Type, cut: i128) -> i32 {
    to_coarse(ty, cut) - i32::from(!is_wide(ty) && cut.abs() < COARSE_LIMIT.into())
}

/// Whether a type's values differ mostly in their upper bits.
fn is_wide(ty: Type) -> bool {
    matches!(ty, Type::Double | Type::Timestamp)
}

/// A power of two, so that indexing modulo it needs no bounds check.
const FEATURE_SLOTS: usize = MAX_FEATURES.next_power_of_two();

pub struct ForestRow {
    coarse: Box<[i32; FEATURE_SLOTS]>,
    /// Each feature's value, or for text its key.
    pub(super) exact: Vec<i128>,
}

impl ForestRow {
    pub fn new(feature_count: usize) -> ForestRow {
        ForestRow { coarse: Box::new([0; _]), exact: vec![0; feature_count] }
    }

    #[inline]
    pub(super) fn get_coarse(&self, feature: usize) -> i32 {
        self.coarse[feature % FEATURE_SLOTS]
    }

    pub fn read_values(
        &mut self,
        features: &[Field],
        columns: &[&Column],
        row: usize,
        names: &CategoryNames,
    ) {
        let values = zip(&mut *self.coarse, &mut self.exact);
        for ((coarse_value, exact), (feature, column)) in values.zip(zip(features, columns)) {
            *exact = match column.data() {
                ColumnData::Text(texts) => find_category_key(texts.get(row), names),
                _ => column.int(row),
            };
            *coarse_value =
                if column.is_null(row) { COARSE_NULL } else { to_coarse(feature.ty, *exact) };
        }
    }
}

/// Returns the key of `text` if it is in `names`, and otherwise `i128::MAX`, which is no key.
fn find_category_key(text: &str, names: &CategoryNames) -> i128 {
    let key = keys::encode_text(text.as_bytes());
    let is_tested = names.get(&key).is_some_and(|name| name.as_deref() == Some(text));
    if is_tested { key.into() } else { i128::MAX }
}
