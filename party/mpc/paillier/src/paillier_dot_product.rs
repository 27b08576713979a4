//! The dot product of two parties' vectors, under Paillier encryption.
//!
//! Alice, who owns the key, packs a block of rows into the slots of each ciphertext. For each slot,
//! Bob multiplies the blocks together, each raised to his entry for that slot's row. Only that slot
//! of the reply is needed, and the others would reveal his entries. So he adds a random mask to
//! every slot, and rerandomizes the reply. Alice's share is the sum of the needed slots, and Bob's
//! is the negated sum of their masks.

use crate::cryptosystem::{Ciphertext, PLAINTEXT_BITS, PaillierPublicKey, PaillierSecretKey};
use crate::products::{BiasedVector, Side};
use crate::ring::Ring;
use crate::subset_product_table::SubsetProductTable;
use crate::{Circle, Error, bit_length, create_rng};
use crypto_bigint::{RandomBits, U512, U2048, U4096, Word};
use rayon::prelude::*;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// A mask is this many bits wider than the value that it hides.
pub const STATISTICAL_SECURITY_BITS: u32 = 64;

const BLOCKS_PER_MESSAGE: usize = 256;

/// The number of blocks in one subset product table. Bob reuses each table for every slot.
const BLOCKS_PER_TABLE: usize = 4;

/// Each slot needs one reply, which takes about as long as processing this many blocks.
const REPLY_COST_IN_BLOCKS: usize = 100;

#[derive(Default)]
pub struct KeyCache {
    pub secret_key: Option<Arc<PaillierSecretKey>>,
    sent_to: BTreeSet<u16>,
    peer_keys: BTreeMap<u16, PaillierPublicKey>,
}

#[derive(Clone, Copy)]
pub struct SlotPacking {
    pub slot_count: usize,
    /// Wide enough for a sum plus its mask, with the carry.
    pub slot_bits: u32,
}

impl SlotPacking {
    pub fn new(row_count: usize, alice: Side, bob: Side) -> SlotPacking {
        let with_slot_count = |slots| {
            let sum_bits =
                alice.bit_planes() + bob.bit_planes() + bit_length(row_count.div_ceil(slots));
            SlotPacking { slot_count: slots, slot_bits: sum_bits + STATISTICAL_SECURITY_BITS + 1 }
        };
        let max_useful_slots = (row_count / REPLY_COST_IN_BLOCKS).isqrt() + 1;
        let fits =
            |packing: &SlotPacking| packing.slot_count as u32 * packing.slot_bits <= PLAINTEXT_BITS;
        (1..=max_useful_slots)
            .map(with_slot_count)
            .take_while(fits)
            .last()
            .expect("one slot always fits")
    }

    fn pack(self, slots: impl DoubleEndedIterator<Item = U2048>) -> U2048 {
        slots.rfold(U2048::ZERO, |high, slot| high.shl_vartime(self.slot_bits) | slot)
    }

    pub fn extract_slot(self, plaintext: &U2048, slot: usize) -> U512 {
        plaintext.shr_vartime(slot as u32 * self.slot_bits).rem2k_vartime(self.slot_bits).resize()
    }

    /// The first row and the number of blocks of each message.
    fn split_into_messages(self, row_count: usize) -> impl Iterator<Item = (usize, usize)> {
        let blocks = move |first_row: usize| {
            (row_count - first_row).div_ceil(self.slot_count).min(BLOCKS_PER_MESSAGE)
        };
        (0..row_count)
            .step_by(self.slot_count * BLOCKS_PER_MESSAGE)
            .map(move |first_row| (first_row, blocks(first_row)))
    }
}

impl Circle<'_> {
    /// Returns this party's share of the product. This party is Alice or Bob, and `entries` is its
    /// vector.
    pub(crate) fn compute_packed_product(
        &mut self,
        row_count: usize,
        [alice, bob]: [Side; 2],
        entries: &BiasedVector,
    ) -> Result<U512, Error> {
        let packing = SlotPacking::new(row_count, alice, bob);
        // Slots are unsigned. With biases α and β, Σab = Σ(a + α)(b + β) - βΣ(a + α) - αΣb.
        let total = |entry: &dyn Fn(usize) -> U512| {
            (0..row_count).map(entry).fold(U512::ZERO, U512::ring_add)
        };
        if self.party() == alice.party {
            let biased_sum = total(&|row| U512::from_u128(entries.get_biased(row)));
            let bias_term = biased_sum.wrapping_mul(&U512::from_u128(bob.bias()));
            Ok(self.encrypt_rows(bob.party, row_count, packing, entries)?.ring_sub(bias_term))
        } else {
            let signed_sum = total(&|row| U512::from_signed(entries.get(row)));
            let bias_term = signed_sum.wrapping_mul(&U512::from_u128(alice.bias()));
            Ok(self
                .multiply_encrypted_rows(alice.party, row_count, packing, entries)?
                .ring_sub(bias_term))
        }
    }

    fn encrypt_rows(
        &mut self,
        bob: u16,
        row_count: usize,
        packing: SlotPacking,
        entries: &BiasedVector,
    ) -> Result<U512, Error> {
        let key = self
            .keys
            .secret_key
            .get_or_insert_with(|| Arc::new(PaillierSecretKey::generate()))
            .clone();
        if self.keys.sent_to.insert(bob) {
            self.send_words(bob, &[key.public.modulus.get()])?;
        }
        for (first_row, blocks) in packing.split_into_messages(row_count) {
            let encrypt = |block| {
                let start = first_row + block * packing.slot_count;
                let block = start..row_count.min(start + packing.slot_count);
                key.encrypt(
                    &packing.pack(block.map(|row| U2048::from_u128(entries.get_biased(row)))),
                )
            };
            self.send_words(bob, &Vec::from_par_iter((0..blocks).into_par_iter().map(encrypt)))?;
        }
        let replies = self.receive_words::<U4096>(bob, packing.slot_count)?;
        let decrypt_slot = |(slot, reply)| {
            let plaintext = key.decrypt(reply)?;
            (plaintext.bit_width() <= packing.slot_count as u32 * packing.slot_bits)
                .then(|| packing.extract_slot(&plaintext, slot))
        };
        let selected_slots: Option<Vec<_>> =
            replies.par_iter().enumerate().map(decrypt_slot).collect();
        Ok(selected_slots.ok_or(Error::Protocol(bob))?.into_iter().fold(U512::ZERO, U512::ring_add))
    }

    fn multiply_encrypted_rows(
        &mut self,
        alice: u16,
        row_count: usize,
        packing: SlotPacking,
        entries: &BiasedVector,
    ) -> Result<U512, Error> {
        let key = self.get_peer_key(alice)?;
        let planes = entries.side.bit_planes() as usize;
        // One accumulator for each slot and bit plane.
        let mut totals = vec![Ciphertext::one(&key.modulus_squared); packing.slot_count * planes];
        for (first_row, blocks) in packing.split_into_messages(row_count) {
            let numbers = self.receive_words(alice, blocks)?;
            let blocks = key.parse_ciphertexts(&numbers).ok_or(Error::Protocol(alice))?;
            let build_table = |blocks| SubsetProductTable::new(blocks, &key.modulus_squared);
            let tables = Vec::from_par_iter(blocks.par_chunks(BLOCKS_PER_TABLE).map(build_table));
            totals.par_iter_mut().enumerate().for_each(|(index, total)| {
                let slot = index / planes;
                let plane = index % planes;
                let mut rows = (first_row + slot..row_count).step_by(packing.slot_count);
                for table in &tables {
                    let bits = (0..BLOCKS_PER_TABLE).zip(&mut rows);
                    let bits = bits
                        .map(|(bit, row)| ((entries.get_biased(row) >> plane) as Word & 1) << bit);
                    table.multiply(total, bits.fold(0, |accumulator, bit| accumulator | bit));
                }
            });
        }
        let reply = |(slot, planes): (usize, &[Ciphertext])| {
            let total = planes.iter().copied().rev().reduce(|high, plane| high.square() * plane);
            let mut rng = create_rng();
            let mask = |_| U2048::random_bits(&mut rng, packing.slot_bits - 1);
            let masks = packing.pack((0..packing.slot_count).map(mask));
            let masked = total.expect("entries have bits") * key.encrypt(&masks);
            (masked.retrieve(), packing.extract_slot(&masks, slot))
        };
        let (replies, masks): (Vec<_>, Vec<_>) =
            totals.par_chunks(planes).enumerate().map(reply).unzip();
        self.send_words(alice, &replies)?;
        Ok(masks.into_iter().fold(U512::ZERO, U512::ring_sub))
    }

    fn get_peer_key(&mut self, owner: u16) -> Result<PaillierPublicKey, Error> {
        if !self.keys.peer_keys.contains_key(&owner) {
            let key = PaillierPublicKey::new(self.receive_words(owner, 1)?[0]);
            self.keys.peer_keys.insert(owner, key.ok_or(Error::Protocol(owner))?);
        }
        Ok(self.keys.peer_keys[&owner].clone())
    }
}
