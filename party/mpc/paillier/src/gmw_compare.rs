//! Comparison and sorting of secret-shared integers.
//!
//! The parties add their additive shares in a Boolean circuit with XOR-shared wires, by the
//! protocol of Goldreich, Micali and Wigderson (GMW). Only the sign bit is revealed.

use crate::ring;
use crate::{Circle, Error, Share, generate_random_bytes, require, share};
use chacha20::ChaCha20Rng;
use chacha20::rand_core::{Rng, SeedableRng};
use crypto_bigint::U512;

/// The approximate number of input bits in one batch of circuit evaluations.
const BATCH_BITS: usize = 1 << 17;

/// This party's XOR shares of some wires, one in the lowest bit of each byte.
type WireShares = Vec<u8>;

fn xor(left: &[u8], right: &[u8]) -> WireShares {
    left.iter().zip(right).map(|(left, right)| left ^ right).collect()
}

impl Circle<'_> {
    /// Reveals to all parties whether each shared integer is at least 0, and nothing else. Each has
    /// at most `bits` bits, excluding the sign.
    pub fn compare(&mut self, shares: &[Share], bits: u32) -> Result<Vec<bool>, Error> {
        Ok(self.compare_for(shares, bits, &self.list_all_parties())?.unwrap_or_default())
    }

    /// As [`Circle::compare`], but reveals the results only to the parties `to`.
    pub fn compare_for(
        &mut self,
        shares: &[Share],
        bits: u32,
        to: &[u16],
    ) -> Result<Option<Vec<bool>>, Error> {
        require(bits <= share::MAX_SHARE_BITS, "numbers of so many bits cannot be compared")?;
        let values = Vec::from_iter(shares.iter().map(Share::get_wrapping_value));
        let all_parties = self.list_all_parties();
        let signs = self.compute_nonnegative_bits(&all_parties, &values, bits.max(1))?;
        // Addition modulo 256 acts as XOR on the top bit.
        let signs = self.reveal_sum(signs.iter().map(|sign| sign << 7).collect(), to)?;
        Ok(signs.map(|signs| signs.into_iter().map(|sign: u8| sign != 0).collect()))
    }

    /// Reveals to all parties the indexes of `shares` in ascending order of value, and nothing
    /// else. The sort is stable.
    pub fn sort(&mut self, shares: &[Share], bits: u32) -> Result<Vec<usize>, Error> {
        // Quicksort, with one batch of comparisons for each recursion level. Ties are broken by
        // index, so every comparison's outcome is implied by the final order. Pivots are random, so
        // the distribution of the traffic is independent of that order too.
        let mut pivots = ChaCha20Rng::from_seed(self.broadcast_with(
            0,
            &self.list_all_parties(),
            generate_random_bytes,
        )?);
        let one = if self.party() == 0 { Share::from(1) } else { Share::default() };
        let mut order = Vec::from_iter(0..shares.len());
        let mut unsorted = Vec::from_iter((order.len() > 1).then_some(0..order.len()));
        while !unsorted.is_empty() {
            let mut differences = vec![];
            for range in &unsorted {
                let chosen = pivots.next_u64() % range.len() as u64;
                order.swap(range.start, range.start + chosen as usize);
                let pivot = order[range.start];
                differences.extend(
                    order[range.clone()][1..].iter().map(|&index| {
                        shares[pivot] - shares[index] - one * i128::from(index > pivot)
                    }),
                );
            }
            let mut precedes = self.compare(&differences, bits.saturating_add(1))?.into_iter();
            for range in std::mem::take(&mut unsorted) {
                let pivot = order[range.start];
                let rest = &order[range.clone()][1..];
                let (before, after): (Vec<_>, Vec<_>) =
                    rest.iter().partition(|_| precedes.next() == Some(true));
                let middle = range.start + before.len();
                order[range.clone()].copy_from_slice(&[before, vec![pivot], after].concat());
                let halves = [range.start..middle, middle + 1..range.end];
                unsorted.extend(halves.into_iter().filter(|half| half.len() > 1));
            }
        }
        Ok(order)
    }

    /// Returns XOR shares of `value >= 0`, for each value that `participants` hold additive shares
    /// of. This party must be a participant.
    pub(crate) fn compute_nonnegative_bits(
        &mut self,
        participants: &[u16],
        values: &[U512],
        bits: u32,
    ) -> Result<WireShares, Error> {
        let is_leader = u8::from(self.party() == participants[0]);
        let mut wires = vec![];
        for values in values.chunks(BATCH_BITS / (bits as usize + 1)) {
            wires.extend(
                self.compute_sign_bits(participants, values, bits)?
                    .iter()
                    .map(|sign| sign ^ is_leader),
            );
        }
        Ok(wires)
    }

    /// Wires are in bit-major order: bit 0 of every value, then bit 1, and so on.
    fn compute_sign_bits(
        &mut self,
        participants: &[u16],
        values: &[U512],
        bits: u32,
    ) -> Result<WireShares, Error> {
        let count = values.len();
        let local_party = self.party();
        let below_sign = bits as usize * count;
        let plane = |bit| values.iter().map(move |value| value.bit(bit).to_u8());
        let local_bits = WireShares::from_iter((0..=bits).flat_map(plane));
        let mut addends = participants.iter().map(|&party| {
            if party == local_party { local_bits.clone() } else { vec![0; local_bits.len()] }
        });
        let mut sum = addends.next().expect("this party is among them");
        let Some(mut carries) = addends.next() else { return Ok(sum.split_off(below_sign)) };
        for addend in addends {
            // The majority of a, b and c is ((a ^ c) & (b ^ c)) ^ c.
            let low = &addend[..below_sign];
            let majority = xor(
                &self.evaluate_and_gates(participants, &xor(&sum, low), &xor(&carries, low))?,
                low,
            );
            sum = xor(&xor(&sum, &carries), &addend);
            carries = [vec![0; count], majority].concat();
        }

        // Parallel-prefix carry: each span of bits has a generate and a propagate signal, and each
        // round merges adjacent spans.
        let mut generate =
            self.evaluate_and_gates(participants, &sum[..below_sign], &carries[..below_sign])?;
        let mut propagate = xor(&sum, &carries);
        let signs = propagate.split_off(below_sign);
        while generate.len() > count {
            let paired = generate.len() / (2 * count) * (2 * count);
            let halves = |wires: &[u8], half| -> WireShares {
                wires[..paired].chunks(count).skip(half).step_by(2).flatten().copied().collect()
            };
            let lower = [halves(&generate, 0), halves(&propagate, 0)].concat();
            let propagated =
                self.evaluate_and_gates(participants, &halves(&propagate, 1).repeat(2), &lower)?;
            generate = [&xor(&halves(&generate, 1), &propagated), &generate[paired..]].concat();
            propagate = [&propagated[paired / 2..], &propagate[paired..]].concat();
        }
        Ok(xor(&signs, &generate))
    }

    /// Each cross term, one party's share of `left` times another's share of `right`, costs one
    /// oblivious transfer.
    fn evaluate_and_gates(
        &mut self,
        participants: &[u16],
        left: &[u8],
        right: &[u8],
    ) -> Result<WireShares, Error> {
        let local_party = self.party();
        let run_lengths = vec![1; left.len()];
        let mut products = WireShares::from_iter(left.iter().zip(right).map(|(a, b)| a & b));
        for &sender in participants {
            for &receiver in participants.iter().filter(|&&receiver| receiver != sender) {
                if local_party == sender {
                    ring::add_assign(
                        &mut products,
                        &self.send_correlated_ot(receiver, &run_lengths, left)?,
                    );
                } else if local_party == receiver {
                    ring::add_assign(
                        &mut products,
                        &self.receive_correlated_ot(sender, &run_lengths, right)?,
                    );
                }
            }
        }
        Ok(products.iter().map(|product| product & 1).collect())
    }
}
