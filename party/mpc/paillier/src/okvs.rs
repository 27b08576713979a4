//! A random-band oblivious key-value store: a table that maps keys to values without revealing the
//! keys.
//!
//! Each key selects cells from one band, and their XOR is its value. The cells are a uniformly
//! random solution of those equations, so the table is pseudorandom if the values are.

use crate::create_rng;
use crate::oprf::OprfOutput;
use crate::ring::{self, Ring};

const BAND_WIDTH: usize = 128;

/// A key's band and mask, derived from its OPRF output.
pub struct OkvsKey {
    start: u64,
    band: u128,
    /// Hides the value from any party that has not evaluated the OPRF on this key.
    mask: u128,
}

impl From<OprfOutput> for OkvsKey {
    fn from(value: OprfOutput) -> OkvsKey {
        let [start, band, mask] = [0, 16, 32].map(|index| u128::read_le(&value[index..][..16]));
        OkvsKey { start: start as u64, band: band | 1, mask }
    }
}

impl OkvsKey {
    fn get_start_cell(&self, cells: usize) -> usize {
        ((u128::from(self.start) * (cells - BAND_WIDTH + 1) as u128) >> 64) as usize
    }
}

/// With 1.5 cells for each key, bands of `BAND_WIDTH` are linearly independent with overwhelming
/// probability.
pub fn compute_cell_count(key_count: usize) -> usize {
    key_count.saturating_add(key_count / 2).saturating_add(2 * BAND_WIDTH)
}

/// Returns `None` if the equations are inconsistent.
pub fn encode(cells: usize, entries: &[(OkvsKey, u128)]) -> Option<Vec<u128>> {
    // Gaussian elimination. `equations[i]` is the equation whose first nonzero coefficient is at
    // cell `i`.
    let mut equations = vec![(0u128, 0u128); cells];
    for (key, value) in entries {
        let mut index = key.get_start_cell(cells);
        let mut band = key.band;
        let mut value = value ^ key.mask;
        while band != 0 && equations[index].0 != 0 {
            (band, value) = (band ^ equations[index].0, value ^ equations[index].1);
            let shift = band.trailing_zeros() % BAND_WIDTH as u32;
            (index, band) = (index + shift as usize, band >> shift);
        }
        match (band, value) {
            (0, 0) => {}
            (0, _) => return None,
            _ => equations[index] = (band, value),
        }
    }
    let mut table: Vec<u128> = ring::sample_words(&mut create_rng(), cells);
    for (index, &(band, value)) in equations.iter().enumerate().rev() {
        if band != 0 {
            table[index] = value ^ xor_band(&table[index..], band & !1);
        }
    }
    Some(table)
}

/// Returns the key's value if it was encoded, and otherwise a pseudorandom value.
pub fn decode(table: &[u128], key: &OkvsKey) -> u128 {
    xor_band(&table[key.get_start_cell(table.len())..], key.band) ^ key.mask
}

fn xor_band(cells: &[u128], band: u128) -> u128 {
    (0..BAND_WIDTH)
        .zip(cells)
        .fold(0, |accumulator, (bit, cell)| accumulator ^ cell & (band >> bit & 1).wrapping_neg())
}
