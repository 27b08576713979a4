//! A uniform sample of the training rows, with each value as a 64-bit key.

use crate::keys;
use crate::random::{RngStream, SeededRng};
use alloc::vec::Vec;
use strongroom_protocol::calendar::DAY_MICROS;
use strongroom_protocol::column::{Batch, Column, ColumnData};
use strongroom_protocol::types::{Repr, Type, double_to_key, key_to_double, pow10};

/// The key of NULL, which is below all others.
pub const NULL_KEY: i64 = i64::MIN;

/// Returns the key of `column` at `row`. Keys of an ordered type preserve its order.
#[inline]
pub fn encode_key(ty: Type, column: &Column, row: usize) -> i64 {
    match column.data() {
        _ if column.is_null(row) => NULL_KEY,
        ColumnData::Text(texts) => keys::encode_text(texts.get_bytes(row)).max(NULL_KEY + 1),
        _ if ty.repr() == Repr::I128 => double_to_key(column.int(row) as f64),
        _ => (column.int(row) as i64).max(NULL_KEY + 1),
    }
}

/// Whether the keys of `ty` encode doubles, and so are not evenly spaced.
pub fn is_floating(ty: Type) -> bool {
    ty == Type::Double || ty.repr() == Repr::I128
}

/// Converts `key` of the ordered type `ty` to a count of that type's smallest unit.
pub fn decode_amount(ty: Type, key: i64) -> f64 {
    if is_floating(ty) { key_to_double(key) } else { key as f64 }
}

/// The number of smallest units in 1, or for a timestamp in one day.
pub fn get_unit_size(ty: Type) -> f64 {
    if ty == Type::Timestamp { DAY_MICROS as f64 } else { pow10(ty.scale()) as f64 }
}

pub struct ReservoirSample {
    pub types: Vec<Type>,
    /// Each feature's keys.
    pub columns: Vec<Vec<i64>>,
    capacity: usize,
    seen_count: u32,
    rng: SeededRng,
}

impl ReservoirSample {
    pub fn new(types: &[Type], capacity: usize, seed: u64) -> ReservoirSample {
        let columns = types.iter().map(|_| Vec::with_capacity(capacity)).collect();
        ReservoirSample {
            types: types.into(),
            columns,
            capacity,
            seen_count: 0,
            rng: SeededRng::new(seed, RngStream::ResidentSample(0)),
        }
    }

    pub fn len(&self) -> usize {
        self.columns[0].len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Reservoir sampling: once full, a row replaces a random slot with probability
    /// `capacity / seen_count`.
    pub fn add_batch(&mut self, features: &Batch) {
        for row in 0..features.rows {
            self.seen_count = self.seen_count.saturating_add(1);
            let is_full = self.len() == self.capacity;
            let slot_index =
                if is_full { self.rng.next_below(self.seen_count) as usize } else { self.len() };
            if slot_index < self.capacity {
                for ((keys, &ty), column) in
                    self.columns.iter_mut().zip(&self.types).zip(&features.columns)
                {
                    match keys.get_mut(slot_index) {
                        Some(old) => *old = encode_key(ty, column, row),
                        None => keys.push(encode_key(ty, column, row)),
                    }
                }
            }
        }
    }
}

/// A partial Fisher-Yates shuffle: moves `count` random `items` to the front, and returns them.
pub fn choose_random<'a>(items: &'a mut [u32], count: usize, rng: &mut SeededRng) -> &'a mut [u32] {
    for index in 0..count {
        items.swap(index, index + rng.next_below((items.len() - index) as u32) as usize);
    }
    &mut items[..count]
}
