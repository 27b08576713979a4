//! A hash table that assigns a group index to each distinct key, in order of first appearance.

use crate::keys;
use crate::table::TableBuilder;
use alloc::vec;
use alloc::vec::Vec;
use strongroom_protocol::column::{Batch, ColumnData};

/// Hash table bytes for each group at the maximum load factor.
pub(super) const BYTES_PER_GROUP: usize = 6;

const EMPTY: u32 = u32::MAX;

pub(super) struct GroupValues {
    /// Each group's key.
    pub keys: TableBuilder,
    /// Group indexes, with linear probing and a load factor of at most 2/3.
    slots: Vec<u32>,
    has_null: bool,
}

impl GroupValues {
    pub fn new(keys: TableBuilder) -> GroupValues {
        GroupValues { keys, slots: Vec::new(), has_null: false }
    }

    /// Returns each row's group index, or `None` if the memory budget is exhausted.
    pub fn assign_groups(&mut self, key: &Batch) -> Option<Vec<u32>> {
        if !self.keys.reserve_for_batch(key) {
            return None;
        }
        let required_slots = (self.keys.row_count + key.rows) / 2 * 3 + 2;
        if required_slots > self.slots.len() {
            self.rehash((4 * required_slots).min(self.keys.row_capacity / 2 * 3 + 2))?;
        }
        self.has_null |= key.columns.iter().any(|column| column.nulls().is_some());
        // Each hash is replaced by its row's group.
        let mut groups = keys::hash_rows(&key.columns, 0..key.rows);
        let mut row = 0;
        while let Some((new_row, slot)) = self.probe_until_miss(key, &mut groups, row) {
            let columns = self.keys.columns.iter_mut().zip(&key.columns);
            columns.for_each(|(to, from)| to.push_from(from, new_row));
            groups[new_row] = self.keys.row_count as u32;
            self.slots[slot] = self.keys.row_count as u32;
            self.keys.row_count += 1;
            row = new_row + 1;
        }
        Some(groups)
    }

    /// Replaces `hashes[first_row..]` with group indexes, up to the first row whose key is new.
    /// Returns that row and a free slot.
    fn probe_until_miss(
        &self,
        key: &Batch,
        hashes: &mut [u32],
        first_row: usize,
    ) -> Option<(usize, usize)> {
        let group_keys = &self.keys.columns;
        let slots = &self.slots[..];
        let single_column = group_keys.first().filter(|_| group_keys.len() == 1 && !self.has_null);
        match single_column.map(|group_keys| (group_keys.data(), key.columns[0].data())) {
            Some((ColumnData::I32(a), ColumnData::I32(b))) => {
                probe_slots(slots, hashes, first_row, create_equality_test(a, b))
            }
            Some((ColumnData::I64(a), ColumnData::I64(b))) => {
                probe_slots(slots, hashes, first_row, create_equality_test(a, b))
            }
            _ => probe_slots(slots, hashes, first_row, |a, b| {
                keys::compare_rows(group_keys, a, &key.columns, b).is_eq()
            }),
        }
    }

    fn rehash(&mut self, slot_count: usize) -> Option<()> {
        self.slots = vec![];
        self.slots.try_reserve_exact(slot_count).ok()?;
        self.slots.resize(slot_count, EMPTY);
        for (group, hash) in keys::iter_hashes(&self.keys.columns, self.keys.row_count).enumerate()
        {
            let (_, slot) = probe_slots(&self.slots, &mut [hash], 0, |_, _| false)?;
            self.slots[slot] = group as u32;
        }
        Some(())
    }
}

fn create_equality_test<'a, T: Eq>(
    group_keys: &'a [T],
    rows: &'a [T],
) -> impl Fn(usize, usize) -> bool {
    move |group, row| group_keys[group] == rows[row]
}

#[inline]
fn probe_slots(
    slots: &[u32],
    hashes: &mut [u32],
    first_row: usize,
    is_equal: impl Fn(usize, usize) -> bool,
) -> Option<(usize, usize)> {
    for (row, hash) in hashes.iter_mut().enumerate().skip(first_row) {
        let mut slot = keys::get_bucket(*hash, slots.len());
        *hash = loop {
            match slots.get(slot) {
                Some(&EMPTY) => return Some((row, slot)),
                Some(&group) if is_equal(group as usize, row) => break group,
                Some(_) => slot += 1,
                None => slot = 0,
            }
        };
    }
    None
}
