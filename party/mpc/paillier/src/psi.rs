//! Multi-party private set intersection. Keys outside the intersection are not revealed.
//!
//! For any key, the parties other than the leader can derive XOR shares of zero from pairwise
//! seeds. Each encodes the shares for its own keys in an oblivious key-value store (OKVS) that can
//! be decoded only through its OPRF. The leader decodes its keys from every store. The shares
//! cancel if every party has the key, and are otherwise pseudorandom.

use crate::oprf::{OprfInput, OprfKey};
use crate::ring::Ring;
use crate::{Circle, Error, bit_length, generate_random_bytes, okvs, require};
use rayon::prelude::*;

impl Circle<'_> {
    /// Returns the intersection's size, and the indexes in `keys` of the keys that all
    /// `participants` have, in the same order at every participant. `keys` must be distinct. Other
    /// parties learn only the size, and get no indexes.
    pub fn intersect(
        &mut self,
        participants: &[u16],
        keys: &[Vec<u8>],
    ) -> Result<(usize, Vec<u32>), Error> {
        let participants = self.normalize_parties(participants)?;
        require(!participants.is_empty(), "an intersection needs a party")?;
        let is_participant = participants.contains(&self.party());
        let indexes =
            if is_participant { self.find_common_indexes(&participants, keys)? } else { vec![] };
        let count = self
            .broadcast_with(participants[0], &self.list_all_parties(), || indexes.len() as u32)?
            as usize;
        if is_participant && count != indexes.len() {
            return Err(Error::Protocol(participants[0]));
        }
        Ok((count, indexes))
    }

    fn find_common_indexes(
        &mut self,
        participants: &[u16],
        keys: &[Vec<u8>],
    ) -> Result<Vec<u32>, Error> {
        require(u32::try_from(keys.len()).is_ok(), "there are too many keys")?;
        let mut sorted_keys: Vec<(OprfInput, u32)> =
            keys.iter().zip(0..).map(|(key, index)| (blake3::hash(key).into(), index)).collect();
        // Hash order is independent of every party's row order.
        sorted_keys.sort_unstable();
        require(sorted_keys.is_sorted_by(|one, next| one.0 < next.0), "a key is given twice")?;
        let hashes = Vec::from_iter(sorted_keys.iter().map(|&(hash, _)| hash));

        let leader = participants[0];
        let others = &participants[1..];
        let query_count =
            self.broadcast_with(leader, participants, || pad_key_count(hashes.len()))?;
        let mut common = vec![];
        if self.party() == leader {
            common = self.query_tables(others, hashes, query_count)?;
        } else {
            self.publish_table(leader, others, &hashes, query_count)?;
        }
        let common = self.broadcast_with(leader, participants, || common)?;
        if !common.is_sorted_by(|previous, next| previous < next) {
            return Err(Error::Protocol(leader));
        }
        let find_index = |common_hash| {
            let position = sorted_keys.binary_search_by_key(common_hash, |&(hash, _)| hash);
            position.map(|position| sorted_keys[position].1).map_err(|_| Error::Protocol(leader))
        };
        common.iter().map(find_index).collect()
    }

    fn query_tables(
        &mut self,
        others: &[u16],
        mut hashes: Vec<OprfInput>,
        query_count: usize,
    ) -> Result<Vec<OprfInput>, Error> {
        let mut totals = vec![0; hashes.len()];
        hashes.resize_with(query_count, generate_random_bytes);
        for &other in others {
            let values = self.query_oprf(other, &hashes)?;
            let key_count = self.broadcast_with(other, &[self.party()], || 0)?;
            let table = self.receive_words(other, okvs::compute_cell_count(key_count))?;
            let entries = totals.par_iter_mut().zip(values);
            entries.for_each(|(total, value)| *total ^= okvs::decode(&table, &value.into()));
        }
        Ok(hashes
            .into_iter()
            .zip(totals)
            .filter(|&(_, total)| total == 0)
            .map(|(hash, _)| hash)
            .collect())
    }

    fn publish_table(
        &mut self,
        leader: u16,
        others: &[u16],
        hashes: &[OprfInput],
        query_count: usize,
    ) -> Result<(), Error> {
        let seeds = self.exchange_pairwise_seeds(others)?;
        let oprf_key = OprfKey::random();
        let entry = |hash: &OprfInput| {
            let mask =
                |(_, seed): &_| u128::read_le(&blake3::keyed_hash(seed, hash).as_bytes()[..16]);
            (
                oprf_key.evaluate(hash).into(),
                seeds.iter().map(mask).fold(0, |accumulator, mask| accumulator ^ mask),
            )
        };
        let key_count = pad_key_count(hashes.len());
        let table = okvs::encode(
            okvs::compute_cell_count(key_count),
            &Vec::from_par_iter(hashes.par_iter().map(entry)),
        );
        self.serve_oprf(leader, &oprf_key, query_count)?;
        self.broadcast_with(self.party(), &[leader], || key_count)?;
        self.send_words(leader, &table.expect("the bands are independent"))
    }
}

/// The set size that other parties see: rounded up by at most 12.5%, and to at least 16.
fn pad_key_count(key_count: usize) -> usize {
    key_count.next_multiple_of(1 << bit_length(key_count).saturating_sub(4)).max(16)
}
