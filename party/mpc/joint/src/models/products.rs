//! Counts the joined rows that satisfy one predicate at each of several parties.

use std::collections::BTreeMap;
use std::iter::zip;
use strongroom_paillier::{Circle, Error, Share, Side};

/// One predicate per party. The predicates are public; only a party knows which of its rows match.
pub type CountTerm<T> = BTreeMap<u16, T>;

/// The bit width of a row count.
const COUNT_BITS: u32 = u32::BITS;

/// Returns this party's share of the count of each of `terms`. `find_matches` returns the key index
/// of each local row that satisfies a predicate. Only `parties_with_duplicates` may have several
/// rows per key.
pub fn compute_count_shares<T: Ord + Sync>(
    session: &mut Circle,
    key_count: usize,
    parties_with_duplicates: &[u16],
    terms: &[CountTerm<T>],
    find_matches: &(dyn Fn(&T) -> Vec<u32> + Sync),
) -> Result<Vec<Share>, Error> {
    let mut by_parties = BTreeMap::<Vec<u16>, Vec<usize>>::new();
    for (index, term) in terms.iter().enumerate() {
        by_parties.entry(term.keys().copied().collect()).or_default().push(index);
    }
    let local_party = session.party();
    let mut shares = vec![Share::default(); terms.len()];
    for (parties, term_indices) in by_parties {
        if parties.len() == 1 {
            for (index, predicate) in term_indices
                .into_iter()
                .filter_map(|index| Some((index, terms[index].get(&local_party)?)))
            {
                shares[index] = Share::from(find_matches(predicate).len() as i128);
            }
            continue;
        }
        // Each distinct predicate is one vector, shared by all terms that use it.
        let predicates = |party| {
            let mut predicates: Vec<&T> =
                term_indices.iter().map(|&index| &terms[index][party]).collect();
            predicates.sort_unstable();
            predicates.dedup();
            predicates
        };
        let predicates: BTreeMap<u16, Vec<&T>> =
            parties.iter().map(|party| (*party, predicates(party))).collect();
        let bits = |party| if parties_with_duplicates.contains(party) { COUNT_BITS } else { 1 };
        let operand = |(party, predicates): (_, &Vec<_>)| Side {
            bits: bits(party),
            party: *party,
            vectors: predicates.len(),
        };
        let vector =
            |(party, predicate)| predicates[party].partition_point(|&other| other < predicate);
        let products: Vec<Vec<usize>> =
            term_indices.iter().map(|&index| terms[index].iter().map(vector).collect()).collect();
        let build_vector = |index: usize| {
            let mut rows = vec![0; key_count];
            find_matches(predicates[&local_party][index])
                .into_iter()
                .for_each(|key| rows[key as usize] += 1);
            rows
        };
        let operands: Vec<Side> = predicates.iter().map(operand).collect();
        let product_shares =
            session.scalar_products(key_count, &operands, &products, &build_vector)?;
        zip(term_indices, product_shares).for_each(|(index, share)| shares[index] = share);
    }
    Ok(shares)
}
