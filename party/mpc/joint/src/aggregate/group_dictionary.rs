//! Assigns the group keys of an axis to slots without revealing the keys, and later transfers to a
//! recipient only the keys of its groups.

use super::groups::GroupAxis;
use crate::JointError;
use crate::run::RunContext;
use std::collections::{BTreeMap, BTreeSet};
use std::iter::zip;
use std::ops::Range;
use strongroom_paillier::{self as paillier, Side};
use strongroom_protocol::message::{decode_padded, encode};
use strongroom_protocol::types::{Type, Value};

/// The minimum slot count of an owner. Slot counts are rounded up to a power of two, to hide the
/// exact number of keys.
const MIN_SLOTS: usize = 4;

/// The number of bytes of an encoded key that each transferred integer carries.
const CHUNK_BYTES: usize = 15;

/// One value for each of an axis's key expressions.
pub type GroupKey = Vec<Value>;

pub struct GroupDictionary {
    pub slot_count: usize,
    /// Each owner's slot range, which holds in random order the keys that no earlier owner has.
    ranges: Vec<(u16, Range<usize>)>,
    /// The slots of the constants and of this party's keys.
    pub slot_by_key: BTreeMap<GroupKey, usize>,
}

impl GroupDictionary {
    /// Assigns slots to all owners' keys. Owners of an equal key get the same slot, and learn that
    /// they share it.
    pub fn negotiate(
        run: &mut RunContext,
        axis: &GroupAxis,
        mut local: BTreeSet<GroupKey>,
    ) -> Result<GroupDictionary, JointError> {
        let slot_by_key: BTreeMap<GroupKey, usize> =
            axis.constants.iter().cloned().zip(0..).collect();
        local.retain(|group_key| !slot_by_key.contains_key(group_key));
        let local_party = run.party();
        let mut dictionary =
            GroupDictionary { slot_count: slot_by_key.len(), ranges: vec![], slot_by_key };
        // This party's unassigned keys. After its own turn, these are the keys in its range.
        let mut offered = Vec::from_iter(local);
        for owner in axis.list_owners() {
            for (earlier, range) in &dictionary.ranges {
                let keys = Vec::from_iter(offered.iter().map(encode));
                let (_, common) = run.session.intersect(&[*earlier, owner], &keys)?;
                let common = common.into_iter().map(|index| &offered[index as usize]);
                let remote_slots = common
                    .clone()
                    .filter_map(|group_key| dictionary.slot_by_key.get(group_key).copied());
                let remote_slots =
                    run.multicast(*earlier, &[owner], Vec::from_iter(remote_slots))?;
                if let Some(remote_slots) = remote_slots.filter(|_| local_party == owner) {
                    if remote_slots.len() != common.len()
                        || remote_slots.iter().any(|slot| !range.contains(slot))
                    {
                        return Err(paillier::Error::Protocol(*earlier).into());
                    }
                    dictionary.slot_by_key.extend(zip(common.cloned(), remote_slots));
                    offered.retain(|group_key| !dictionary.slot_by_key.contains_key(group_key));
                }
            }
            let rounded = offered.len().max(MIN_SLOTS).next_power_of_two() as u32;
            let range = dictionary.slot_count
                ..dictionary.slot_count + run.broadcast(owner, rounded)? as usize;
            if local_party == owner {
                let mut shuffled = Vec::from_iter(range.clone());
                shuffled.sort_by_cached_key(|_| {
                    getrandom::u64().expect("the system random source is available")
                });
                dictionary.slot_by_key.extend(zip(offered.iter().cloned(), shuffled));
            }
            dictionary.slot_count = range.end;
            dictionary.ranges.push((owner, range));
        }
        Ok(dictionary)
    }

    /// Transfers to `recipient` the keys of `requested_slots`, and no others. The owners do not
    /// learn which slots were requested: every key is multiplied by the recipient's secret 0 or 1.
    pub fn transfer_keys(
        &self,
        run: &mut RunContext,
        types: &[Type],
        recipient: u16,
        requested_slots: &BTreeSet<usize>,
    ) -> Result<BTreeMap<usize, GroupKey>, JointError> {
        let mut group_keys: BTreeMap<usize, GroupKey> =
            self.slot_by_key.iter().map(|(group_key, &slot)| (slot, group_key.clone())).collect();
        let local_party = run.party();
        for (owner, range) in self.ranges.iter().filter(|(owner, _)| *owner != recipient) {
            let bytes = |slot| group_keys.get(&slot).map(encode).unwrap_or_default();
            let local = Vec::from_iter(range.clone().map(bytes));
            let max_length = local.iter().map(Vec::len).max().unwrap_or(0);
            let chunk_count = max_length.div_ceil(CHUNK_BYTES).next_power_of_two() as u16;
            let chunk_count = usize::from(run.broadcast(*owner, chunk_count)?).max(1);
            let operands = [
                Side {
                    party: *owner,
                    vectors: local.len() * chunk_count,
                    bits: 8 * CHUNK_BYTES as u32,
                },
                Side { party: recipient, vectors: local.len(), bits: 1 },
            ];
            let entry = |index: usize| match local_party == recipient {
                true => vec![requested_slots.contains(&(range.start + index)).into()],
                false => {
                    let chunk =
                        local[index / chunk_count].chunks(CHUNK_BYTES).nth(index % chunk_count);
                    let chunk = chunk.unwrap_or_default().iter();
                    vec![chunk.rfold(0, |number, &byte| number << 8 | i128::from(byte))]
                }
            };
            let products = Vec::from_iter(
                (0..operands[0].vectors).map(|index| vec![index, index / chunk_count]),
            );
            let shares = run.session.scalar_products(1, &operands, &products, &entry)?;
            let Some(numbers) = run.session.sum(&shares, &[recipient])? else { continue };
            for &slot in requested_slots.range(range.clone()) {
                let local = numbers[(slot - range.start) * chunk_count..][..chunk_count].iter();
                let bytes =
                    local.flat_map(|number| number.to_le_bytes().into_iter().take(CHUNK_BYTES));
                let group_key =
                    decode_padded(&Vec::from_iter(bytes)).filter(|group_key: &GroupKey| {
                        group_key.len() == types.len()
                            && zip(group_key, types).all(|(value, &ty)| value.fits(ty))
                    });
                group_keys.insert(slot, group_key.ok_or(paillier::Error::Protocol(*owner))?);
            }
        }
        Ok(group_keys)
    }
}
