//! Integers modulo a power of two. Narrower rings are faster to mask and to send.

use chacha20::rand_core::Rng;
use crypto_bigint::ctutils::CtSelect;
use crypto_bigint::{U512, Uint};

pub trait Ring: Copy + Default + CtSelect + Send + Sync {
    const BYTES: usize;
    const BITS: u32 = 8 * Self::BYTES as u32;

    /// Reads exactly `BYTES` little-endian bytes.
    fn read_le(bytes: &[u8]) -> Self;

    fn write_le(self, bytes: &mut [u8]);

    fn ring_add(self, other: Self) -> Self;

    fn ring_sub(self, other: Self) -> Self;

    fn shift_left(self, left: u32) -> Self;

    fn negate(self) -> Self {
        Self::default().ring_sub(self)
    }

    fn from_signed(number: i128) -> Self {
        let mut bytes = [(number >> 127) as u8; U512::BYTES];
        bytes[..16].copy_from_slice(&number.to_le_bytes());
        Self::read_le(&bytes[..Self::BYTES])
    }

    fn to_u512(self) -> U512 {
        let mut bytes = [0; U512::BYTES];
        self.write_le(&mut bytes[..Self::BYTES]);
        U512::from_le_slice(&bytes)
    }
}

macro_rules! arithmetic {
    () => {
        fn write_le(self, bytes: &mut [u8]) {
            bytes.copy_from_slice(&self.to_le_bytes());
        }

        fn shift_left(self, left: u32) -> Self {
            self << left
        }
    };
}

macro_rules! primitive {
    ($($word:ty),*) => {$(
        impl Ring for $word {
            const BYTES: usize = size_of::<Self>();

            fn read_le(bytes: &[u8]) -> Self {
                Self::from_le_bytes(bytes.try_into().expect("the length is BYTES"))
            }

            fn ring_add(self, other: Self) -> Self {
                self.wrapping_add(other)
            }

            fn ring_sub(self, other: Self) -> Self {
                self.wrapping_sub(other)
            }

            arithmetic!();
        }
    )*};
}

primitive!(u8, u16, u32, u64, u128);

impl<const LIMBS: usize> Ring for Uint<LIMBS> {
    const BYTES: usize = Self::BYTES;

    fn read_le(bytes: &[u8]) -> Self {
        Self::from_le_slice(bytes)
    }

    fn ring_add(self, other: Self) -> Self {
        self.wrapping_add(&other)
    }

    fn ring_sub(self, other: Self) -> Self {
        self.wrapping_sub(&other)
    }

    arithmetic!();
}

pub fn to_bytes<W: Ring>(words: &[W]) -> Vec<u8> {
    let mut bytes = vec![0; words.len() * W::BYTES];
    words
        .iter()
        .zip(bytes.chunks_exact_mut(W::BYTES))
        .for_each(|(word, chunk)| word.write_le(chunk));
    bytes
}

pub fn from_bytes<W: Ring>(bytes: &[u8]) -> Vec<W> {
    bytes.chunks_exact(W::BYTES).map(W::read_le).collect()
}

pub fn sample_words<W: Ring>(rng: &mut impl Rng, count: usize) -> Vec<W> {
    let mut bytes = vec![0; count * W::BYTES];
    rng.fill_bytes(&mut bytes);
    from_bytes(&bytes)
}

pub fn add_assign<W: Ring>(totals: &mut [W], words: &[W]) {
    totals.iter_mut().zip(words).for_each(|(total, &word)| *total = total.ring_add(word));
}

pub fn sub_assign<W: Ring>(totals: &mut [W], words: &[W]) {
    totals.iter_mut().zip(words).for_each(|(total, &word)| *total = total.ring_sub(word));
}
