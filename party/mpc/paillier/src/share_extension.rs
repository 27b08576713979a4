//! Extends shares modulo a small power of two to shares modulo 2^512.
//!
//! As integers, the shares sum to the value plus a multiple of the modulus. The top bits of the
//! shares determine that multiple, the wrap count, and the parties compute shares of it without
//! revealing it.

use crate::ring::{self, Ring};
use crate::{Circle, Error, bit_length};
use crypto_bigint::ctutils::CtSelect;
use crypto_bigint::{Choice, U512};

impl Circle<'_> {
    /// This party must be one of `participants`, who hold the shares. Each value's magnitude must
    /// be less than a quarter of `W`'s modulus.
    pub(crate) fn extend_shares<W: Ring>(
        &mut self,
        participants: &[u16],
        shares: &[W],
    ) -> Result<Vec<U512>, Error> {
        if W::BITS == U512::BITS {
            return Ok(shares.iter().map(|share| share.to_u512()).collect());
        }
        let is_leader = i128::from(self.party() == participants[0]);
        // The offset moves every value into the lower half of the ring.
        let offset = W::from_signed(is_leader).shift_left(W::BITS - 2);
        let shares = Vec::from_iter(shares.iter().map(|share| share.ring_add(offset).to_u512()));

        // Truncating a share to its top bits loses less than 1. After adding `max_wraps` to
        // compensate, the sum of the truncated shares has the same wrap count as the sum of the
        // full shares.
        let max_wraps = participants.len() - 1;
        let top_bits = bit_length(max_wraps) + 1;
        let mut differences = vec![];
        for share in &shares {
            let top = share.shr_vartime(W::BITS - top_bits);
            let shift = |wraps| is_leader * (max_wraps as i128 - ((wraps as i128) << top_bits));
            differences
                .extend((1..=max_wraps).map(|wraps| top.ring_add(U512::from_signed(shift(wraps)))));
        }
        let wrap_flags =
            self.compute_nonnegative_bits(participants, &differences, 2 * top_bits - 1)?;
        let wrap_flags = self.convert_xor_to_additive(participants, &wrap_flags)?;

        let remove_wraps = |(index, share): (usize, &U512)| {
            let wraps = wrap_flags[index * max_wraps..][..max_wraps].iter();
            let wraps = wraps.fold(U512::ZERO, |accumulator, &wrap| accumulator.ring_add(wrap));
            share.ring_sub(wraps.shift_left(W::BITS)).ring_sub(offset.to_u512())
        };
        Ok(shares.iter().enumerate().map(remove_wraps).collect())
    }

    /// Converts XOR shares of bits to additive shares. Each party in turn adds its bit `b` to the
    /// running value `x`, using x ^ b = x + b - 2xb.
    fn convert_xor_to_additive(
        &mut self,
        participants: &[u16],
        bits: &[u8],
    ) -> Result<Vec<U512>, Error> {
        let local_party = self.party();
        let run_lengths = vec![1; bits.len()];
        let number = |&bit| U512::ZERO.ct_select(&U512::ONE, Choice::from_u8_lsb(bit));
        let mut shares = Vec::from_iter(bits.iter().map(number));
        let mut has_contributed = false;
        for &other in participants {
            if other == local_party {
                has_contributed = true;
                continue;
            }
            let products: Vec<U512> = if has_contributed {
                self.send_correlated_ot(other, &run_lengths, &shares)?
            } else {
                self.receive_correlated_ot(other, &run_lengths, bits)?
            };
            ring::sub_assign(
                &mut shares,
                &Vec::from_iter(products.iter().map(|it| it.shift_left(1))),
            );
        }
        Ok(shares)
    }
}
