//! Infallible reads from a fuzzer's input.

use arbitrary::Unstructured;
use fastrand::Rng;
use serde::de::DeserializeOwned;

/// An exhausted input reads as zeros, so that a target also runs on every truncated input.
pub trait UnstructuredExt<'a> {
    /// The next `max_length` bytes, or all that remain.
    fn read_up_to(&mut self, max_length: usize) -> &'a [u8];

    fn read_array<const N: usize>(&mut self) -> [u8; N];

    /// A value in `0..length`.
    fn read_index(&mut self, length: usize) -> usize;

    fn read_bool(&mut self) -> bool;

    fn read_choice<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.read_index(choices.len())].clone()
    }

    /// A generator seeded from 4 bytes, for choices too numerous to take a byte each.
    fn read_rng(&mut self) -> Rng {
        Rng::with_seed(u32::from_be_bytes(self.read_array()).into())
    }

    /// A value in postcard's encoding.
    fn read_postcard<T: DeserializeOwned>(&mut self) -> Option<T>;
}

impl<'a> UnstructuredExt<'a> for Unstructured<'a> {
    fn read_up_to(&mut self, max_length: usize) -> &'a [u8] {
        self.bytes(max_length.min(self.len())).expect("the length is at most `len()`")
    }

    fn read_array<const N: usize>(&mut self) -> [u8; N] {
        let mut array = [0; N];
        self.fill_buffer(&mut array).expect("`fill_buffer` pads with zeros");
        array
    }

    fn read_index(&mut self, length: usize) -> usize {
        self.choose_index(length).expect("`length` is not 0")
    }

    fn read_bool(&mut self) -> bool {
        self.arbitrary().unwrap_or(false)
    }

    fn read_postcard<T: DeserializeOwned>(&mut self) -> Option<T> {
        let (value, remaining) = postcard::take_from_bytes(self.peek_bytes(self.len())?).ok()?;
        *self = Unstructured::new(remaining);
        Some(value)
    }
}

/// Returns `count` seeds of `length` pseudorandom bytes, for a target that accepts any bytes.
pub fn generate_random_seeds(count: u64, length: usize) -> Vec<Vec<u8>> {
    let generate_seed = |mut rng: Rng| (0..length).map(|_| rng.u8(..)).collect();
    (0..count).map(Rng::with_seed).map(generate_seed).collect()
}
