//! Partitions the baskets by the exact set of parties that have them.

use crate::JointError;
use crate::run::RunContext;
use std::mem::replace;
use strongroom_protocol::agreement::Alignment;

/// The maximum number of sets of three or more parties that are intersected. Eight parties form
/// 219.
const MAX_PARTY_SETS: usize = 256;

/// The baskets that exactly `parties` have, in the same order at each of them.
pub struct OwnershipPartition {
    pub parties: Vec<u16>,
    pub basket_count: usize,
    /// The baskets' indices among this party's keys. Empty if it is not in `parties`.
    pub local_key_indices: Vec<u32>,
}

/// Returns the non-empty partitions. This party's `keys` must be sorted and distinct.
pub fn find_partitions(
    run: &mut RunContext,
    holders: &[u16],
    keys: &[Vec<u8>],
) -> Result<Vec<OwnershipPartition>, JointError> {
    if run.alignment == Alignment::SharedList {
        let (basket_count, local_key_indices) = run.align_keys(holders, keys)?;
        return Ok(vec![OwnershipPartition {
            parties: holders.to_vec(),
            basket_count,
            local_key_indices,
        }]);
    }
    // Assign each basket to the largest set of parties that has it.
    let mut partitions = Vec::<OwnershipPartition>::new();
    let mut is_assigned = vec![false; keys.len()];
    for mut partition in intersect_party_sets(run, holders, keys)?.into_iter().rev() {
        let supersets = partitions
            .iter()
            .filter(|other| partition.parties.iter().all(|party| other.parties.contains(party)));
        partition.basket_count -= supersets.map(|superset| superset.basket_count).sum::<usize>();
        partition
            .local_key_indices
            .retain(|&index| !replace(&mut is_assigned[index as usize], true));
        if partition.basket_count > 0 {
            partitions.push(partition);
        }
    }
    Ok(partitions)
}

/// Returns the key intersection of each set of parties, smallest sets first. A set is intersected
/// only if every subset with one party fewer has common keys, so disjoint parties stop at pairs.
fn intersect_party_sets(
    run: &mut RunContext,
    holders: &[u16],
    keys: &[Vec<u8>],
) -> Result<Vec<OwnershipPartition>, JointError> {
    let local_party = run.party();
    let mut intersections = Vec::new();
    let mut next = 0;
    for &party in holders {
        let local_key_indices =
            if party == local_party { (0..keys.len() as u32).collect() } else { Vec::new() };
        intersections.push(OwnershipPartition {
            parties: vec![party],
            basket_count: run.broadcast(party, keys.len())?,
            local_key_indices,
        });
    }
    while let Some(prefix) = intersections.get(next).map(|partition| partition.parties.clone()) {
        for party in holders.iter().filter(|&party| Some(party) > prefix.last()) {
            let parties = [&prefix[..], &[*party]].concat();
            let find_subset = |excluded: &u16| {
                let rest = || parties.iter().filter(|&party| party != excluded);
                intersections.iter().find(|partition| {
                    partition.parties.iter().eq(rest()) && partition.basket_count > 0
                })
            };
            let Some(subsets) = parties.iter().map(find_subset).collect::<Option<Vec<_>>>() else {
                continue;
            };
            if intersections.iter().filter(|partition| partition.parties.len() > 2).count()
                == MAX_PARTY_SETS
            {
                return Err(run.make_error(format!(
                    "more than {MAX_PARTY_SETS} sets of parties may have baskets in common; give every \
                    party a row for each basket, and set `align = \"shared_list\"`"
                )));
            }
            let local_key_indices =
                subsets.into_iter().find(|subset| subset.parties.contains(&local_party));
            let local_key_indices =
                local_key_indices.map_or(&[][..], |subset| &subset.local_key_indices);
            let offered: Vec<_> =
                local_key_indices.iter().map(|&index| keys[index as usize].clone()).collect();
            let (basket_count, common) = run.session.intersect(&parties, &offered)?;
            let local_key_indices =
                common.into_iter().map(|index| local_key_indices[index as usize]).collect();
            intersections.push(OwnershipPartition { parties, basket_count, local_key_indices });
        }
        next += 1;
    }
    Ok(intersections)
}
