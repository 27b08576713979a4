//! Secure summation with pairwise masks that cancel in the total. Unmasking one party's share takes
//! the collusion of all the other parties.

use crate::ring::{self, Ring};
use crate::{Circle, Error, Share, generate_random_bytes, share};
use chacha20::ChaCha20Rng;
use chacha20::rand_core::SeedableRng;

impl Circle<'_> {
    /// Reveals the shared integers to the parties `to`, who learn nothing about individual shares.
    /// If one overflows `i128`, only they get [`Error::Overflow`], and the session remains usable.
    pub fn sum(&mut self, shares: &[Share], to: &[u16]) -> Result<Option<Vec<i128>>, Error> {
        let totals = self.reveal_sum(shares.iter().map(Share::get_checked_value).collect(), to)?;
        totals.map(|totals| totals.into_iter().map(share::narrow_to_i128).collect()).transpose()
    }

    pub(crate) fn reveal_sum<W: Ring>(
        &mut self,
        mut words: Vec<W>,
        to: &[u16],
    ) -> Result<Option<Vec<W>>, Error> {
        let local_party = self.party();
        let all_parties = self.list_all_parties();
        let to = self.normalize_parties(to)?;
        for (other, seed) in self.exchange_pairwise_seeds(&all_parties)? {
            let masks = ring::sample_words(&mut ChaCha20Rng::from_seed(seed), words.len());
            if other < local_party {
                ring::add_assign(&mut words, &masks);
            } else {
                ring::sub_assign(&mut words, &masks);
            }
        }
        let mut result = None;
        for recipient in to {
            if recipient != local_party {
                self.send_words(recipient, &words)?;
                continue;
            }
            let totals = result.insert(words.clone());
            for &other in all_parties.iter().filter(|&&other| other != local_party) {
                ring::add_assign(totals, &self.receive_words(other, words.len())?);
            }
        }
        Ok(result)
    }

    /// Agrees on a new random seed with each other party in `participants`, which must be sorted.
    pub(crate) fn exchange_pairwise_seeds(
        &mut self,
        participants: &[u16],
    ) -> Result<Vec<(u16, [u8; 32])>, Error> {
        let local_party = self.party();
        let mut seeds = vec![];
        for &other in participants.iter().filter(|&&other| other != local_party) {
            let mut seed = generate_random_bytes();
            if other < local_party {
                seed.copy_from_slice(&self.receive(other, 32)?);
            } else {
                self.send(other, &seed)?;
            }
            seeds.push((other, seed));
        }
        Ok(seeds)
    }
}
