//! Correlated oblivious transfer (OT): multiplies the sender's words by the receiver's bits, and
//! gives each an additive share of every product.
//!
//! Each bit costs one OT, in which the sender has two pads and the receiver learns the one that its
//! bit selects. The OPRF provides 128 base OTs for each pair of parties, with the roles reversed.
//! The extension of Ishai, Kilian, Nissim and Petrank (IKNP) expands them to any number, at a few
//! hashes each.

use crate::oprf::{OprfInput, OprfKey, OprfOutput};
use crate::ring::{self, Ring};
use crate::{Circle, Error, generate_random_bytes};
use chacha20::ChaCha20Rng;
use chacha20::rand_core::SeedableRng;
use crypto_bigint::Choice;
use rayon::prelude::*;
use zeroize::Zeroize;

/// The number of base OTs, which is also the length of a pad's key in bits.
const BASE_OT_COUNT: usize = 128;

const TRANSFERS_PER_TASK: usize = 2048;

pub struct OtSender {
    /// The XOR of the two pad keys, which is the same for every transfer.
    secret: u128,
    /// For each bit of `secret`, the one of the receiver's two streams that the bit selects.
    streams: Vec<ChaCha20Rng>,
    transfer_count: u64,
}

impl Drop for OtSender {
    fn drop(&mut self) {
        self.secret.zeroize();
    }
}

pub struct OtReceiver {
    streams: Vec<[ChaCha20Rng; 2]>,
    transfer_count: u64,
}

impl Circle<'_> {
    /// Returns shares of each of `words` times one of `receiver`'s bits. Bit `i` multiplies the
    /// next `run_lengths[i]` words.
    pub(crate) fn send_correlated_ot<W: Ring>(
        &mut self,
        receiver: u16,
        run_lengths: &[usize],
        words: &[W],
    ) -> Result<Vec<W>, Error> {
        if !self.ot_senders.contains_key(&receiver) {
            let secret = u128::from_le_bytes(generate_random_bytes());
            let inputs = Vec::from_iter(
                (0..BASE_OT_COUNT)
                    .map(|index| encode_base_ot_input(index, (secret >> index) as u8 & 1)),
            );
            let streams =
                self.query_oprf(receiver, &inputs)?.into_iter().map(create_stream).collect();
            self.ot_senders.insert(receiver, OtSender { secret, streams, transfer_count: 0 });
        }
        let block_count = run_lengths.len().div_ceil(BASE_OT_COUNT);
        let masked_choices = self.receive_words::<u128>(receiver, block_count * BASE_OT_COUNT)?;
        let OtSender { secret, streams, transfer_count } =
            self.ot_senders.get_mut(&receiver).expect("inserted above");
        let column = |(index, stream): (usize, _)| {
            let mask = Choice::from_u8_lsb((*secret >> index) as u8).to_u128_mask();
            let mut column: Vec<u128> = ring::sample_words(stream, block_count);
            let masked = &masked_choices[index * block_count..];
            column.iter_mut().zip(masked).for_each(|(word, masked)| *word ^= masked & mask);
            column
        };
        let keys =
            derive_transfer_keys(&Vec::from_iter(streams.iter_mut().enumerate().map(column)));
        let [if_clear, if_set] =
            [0, *secret].map(|shift| derive_pads::<W>(*transfer_count, &keys, shift, run_lengths));
        *transfer_count += run_lengths.len() as u64;

        let mut corrections = if_clear.clone();
        ring::add_assign(&mut corrections, words);
        ring::sub_assign(&mut corrections, &if_set);
        self.send_words(receiver, &corrections)?;
        Ok(if_clear.into_iter().map(W::negate).collect())
    }

    /// The counterpart of `send_correlated_ot`. Only the lowest bit of each byte of `bits` is used.
    pub(crate) fn receive_correlated_ot<W: Ring>(
        &mut self,
        sender: u16,
        run_lengths: &[usize],
        bits: &[u8],
    ) -> Result<Vec<W>, Error> {
        if !self.ot_receivers.contains_key(&sender) {
            let oprf_key = OprfKey::random();
            self.serve_oprf(sender, &oprf_key, BASE_OT_COUNT)?;
            let derive_stream_pair = |index| {
                [0, 1]
                    .map(|bit| create_stream(oprf_key.evaluate(&encode_base_ot_input(index, bit))))
            };
            let streams = (0..BASE_OT_COUNT).into_par_iter().map(derive_stream_pair).collect();
            self.ot_receivers.insert(sender, OtReceiver { streams, transfer_count: 0 });
        }
        let pack_bits = |bits: &[u8]| {
            bits.iter().rfold(0, |accumulator, bit| accumulator << 1 | u128::from(bit & 1))
        };
        let packed = Vec::from_iter(bits.chunks(BASE_OT_COUNT).map(pack_bits));
        let OtReceiver { streams, transfer_count } =
            self.ot_receivers.get_mut(&sender).expect("inserted above");
        let mut columns = vec![];
        let mut masked_choices = Vec::with_capacity(packed.len() * BASE_OT_COUNT);
        for pair in streams {
            let [first, second] =
                pair.each_mut().map(|it| ring::sample_words::<u128>(it, packed.len()));
            masked_choices
                .extend(packed.iter().zip(&first).zip(second).map(|((a, b), c)| a ^ b ^ c));
            columns.push(first);
        }
        let first = *transfer_count;
        *transfer_count += run_lengths.len() as u64;
        self.send_words(sender, &masked_choices)?;

        let mut shares = derive_pads::<W>(first, &derive_transfer_keys(&columns), 0, run_lengths);
        let corrections = self.receive_words::<W>(sender, shares.len())?;
        let mut pairs = shares.iter_mut().zip(corrections);
        for (&run, &bit) in run_lengths.iter().zip(bits) {
            for (share, correction) in pairs.by_ref().take(run) {
                *share = share.ct_select(&share.ring_add(correction), Choice::from_u8_lsb(bit));
            }
        }
        Ok(shares)
    }
}

fn encode_base_ot_input(index: usize, bit: u8) -> OprfInput {
    let mut input = OprfInput::default();
    input[..2].copy_from_slice(&[index as u8, bit]);
    input
}

fn create_stream(value: OprfOutput) -> ChaCha20Rng {
    ChaCha20Rng::from_seed(*value.first_chunk().expect("an OPRF output has 64 bytes"))
}

/// Transposes the bit matrix: the key of transfer `i` consists of bit `i` of each column.
fn derive_transfer_keys(columns: &[Vec<u128>]) -> Vec<u128> {
    let square =
        |index: usize| transpose_bits(std::array::from_fn(|column| columns[column][index]));
    let blocks =
        (0..columns[0].len()).into_par_iter().with_min_len(TRANSFERS_PER_TASK / BASE_OT_COUNT);
    Vec::from_par_iter(blocks.map(square)).into_flattened()
}

/// Transposes a 128 × 128 bit matrix by swapping its off-diagonal quadrants, recursively.
fn transpose_bits(mut square: [u128; BASE_OT_COUNT]) -> [u128; BASE_OT_COUNT] {
    let mut low = u128::MAX;
    for half in [64, 32, 16, 8, 4, 2, 1] {
        low ^= low << half;
        for block in square.chunks_exact_mut(2 * half) {
            let (upper, lower) = block.split_at_mut(half);
            for (upper, lower) in upper.iter_mut().zip(lower) {
                let difference = (*upper >> half ^ *lower) & low;
                *upper ^= difference << half;
                *lower ^= difference;
            }
        }
    }
    square
}

/// Pad `i` is the extendable-output hash of `first + i` and `keys[i] ^ shift`, `run_lengths[i]`
/// words long. `first` counts earlier transfers, so no index repeats in a session.
fn derive_pads<W: Ring>(first: u64, keys: &[u128], shift: u128, run_lengths: &[usize]) -> Vec<W> {
    let task = |(task, run_lengths): (usize, &[usize])| {
        let mut bytes = vec![0; run_lengths.iter().sum::<usize>() * W::BYTES];
        let mut remaining = &mut bytes[..];
        let mut hasher = blake3::Hasher::new();
        for (index, run) in (task * TRANSFERS_PER_TASK..).zip(run_lengths) {
            let pad = remaining
                .split_off_mut(..run * W::BYTES)
                .expect("`bytes` is the sum of the run lengths");
            let input =
                [u128::from(first) + index as u128, keys[index] ^ shift].map(u128::to_le_bytes);
            hasher.reset().update(input.as_flattened()).finalize_xof().fill(pad);
        }
        ring::from_bytes(&bytes)
    };
    Vec::from_par_iter(run_lengths.par_chunks(TRANSFERS_PER_TASK).enumerate().map(task)).concat()
}
