//! Counts the baskets that contain an itemset, when several parties may have items of one basket.

use super::inverted_index::{InvertedIndex, ItemPredicate};
use super::ownership_partitions::{OwnershipPartition, find_partitions};
use super::products::{self, CountTerm};
use crate::JointError;
use crate::align::encode_key;
use crate::run::RunContext;
use std::collections::{BTreeMap, BTreeSet};
use std::iter::zip;
use strongroom_paillier::Share;
use strongroom_protocol::column::Batch;
use strongroom_protocol::types::Value;

/// A pseudo-item that every basket contains, so that its support is the basket count.
pub const ANY_ROW: Value = Value::Null;

pub struct DistributedBaskets {
    partitions: Vec<OwnershipPartition>,
    /// Maps each of this party's items to the (partition index, basket index) of the baskets that
    /// contain it.
    items: BTreeMap<Value, Vec<(usize, u32)>>,
    /// Indexed by partition.
    inverted_indexes: Vec<InvertedIndex>,
    /// The parties that may have each item, indexed by item id.
    item_holders: Vec<Vec<u16>>,
}

impl DistributedBaskets {
    /// `rows` holds this party's (basket, item) pairs. `keys` holds its sorted, distinct basket
    /// keys before any filter.
    pub fn align(
        run: &mut RunContext,
        holders: &[u16],
        keys: &[Vec<u8>],
        rows: &Batch,
    ) -> Result<DistributedBaskets, JointError> {
        let partitions = find_partitions(run, holders, keys)?;
        let mut locations = vec![(0, 0); keys.len()];
        for (index, partition) in partitions.iter().enumerate() {
            zip(&partition.local_key_indices, 0..).for_each(|(&local, basket_index)| {
                locations[local as usize] = (index, basket_index)
            });
        }
        let baskets = rows.select(&[0]);
        let mut items = BTreeMap::<_, Vec<_>>::new();
        for row in 0..rows.rows {
            if let Some(Ok(index)) = encode_key(&baskets, row).map(|key| keys.binary_search(&key)) {
                for item in [ANY_ROW, rows.columns[1].value(row)] {
                    items.entry(item).or_default().push(locations[index]);
                }
            }
        }
        for locations in items.values_mut() {
            locations.sort_unstable();
            locations.dedup();
        }
        Ok(DistributedBaskets {
            partitions,
            items,
            inverted_indexes: Vec::new(),
            item_holders: Vec::new(),
        })
    }

    /// Returns the items that occur in at least `min_support` of this party's baskets.
    pub fn list_items_with_support(&self, min_support: usize) -> Vec<Value> {
        let frequent = self
            .items
            .iter()
            .filter(|(item, baskets)| **item != ANY_ROW && baskets.len() >= min_support);
        frequent.map(|(item, _)| item.clone()).collect()
    }

    /// Returns the basket count before any filter, which is public.
    pub fn count_unfiltered(&self) -> usize {
        self.partitions.iter().map(|partition| partition.basket_count).sum()
    }

    /// Assigns ids `0..item_count`. `names` holds the items' values, which only the `holders` know.
    /// Any holder may have any item.
    pub fn assign_item_ids(&mut self, holders: &[u16], item_count: usize, names: &[Value]) {
        self.item_holders = vec![holders.to_vec(); item_count];
        self.inverted_indexes = self
            .partitions
            .iter()
            .map(|partition| InvertedIndex::new(partition.basket_count, item_count))
            .collect();
        for (item, name) in names.iter().enumerate() {
            for &(partition, basket_index) in self.items.get(name).into_iter().flatten() {
                self.inverted_indexes[partition].add(item, basket_index);
            }
        }
    }

    /// Broadcasts which parties have each item, which reduces the number of terms for shared
    /// baskets.
    pub fn exchange_item_holders(
        &mut self,
        run: &mut RunContext,
        names: &[Value],
    ) -> Result<(), JointError> {
        let shared_partitions =
            self.partitions.iter().filter(|partition| partition.parties.len() > 1);
        let has_item: Vec<bool> = names.iter().map(|name| self.items.contains_key(name)).collect();
        for party in BTreeSet::from_iter(shared_partitions.flat_map(|partition| &partition.parties))
        {
            let has_item = run.broadcast(*party, has_item.clone())?;
            for (holders, _) in
                zip(&mut self.item_holders, has_item).filter(|(_, has_item)| !has_item)
            {
                holders.retain(|holder| holder != party);
            }
        }
        Ok(())
    }

    /// Returns the party that can count `itemset` locally, if there is one.
    pub fn find_single_holder(&self, itemset: &[u32]) -> Option<u16> {
        let mut holders = itemset.iter().flat_map(|&item| &self.item_holders[item as usize]);
        holders.next().copied().filter(|first_holder| holders.all(|holder| holder == first_holder))
    }

    /// Counts the baskets in which this party has every item of `itemset`.
    pub fn count_local_support(&self, itemset: &[u32]) -> usize {
        let predicate = itemset.iter().map(|&item| (item, true)).collect();
        self.inverted_indexes
            .iter()
            .map(|inverted_index| inverted_index.find_matches(&predicate).len())
            .sum()
    }

    /// Returns the number of count terms in the support of `itemset`.
    pub fn count_terms(&self, itemset: &[u32]) -> usize {
        let count_partition_terms = |partition: &OwnershipPartition| {
            let holders =
                itemset.iter().map(|&item| self.list_item_holders(partition, item).count());
            holders.fold(1, usize::saturating_mul)
        };
        self.partitions.iter().map(count_partition_terms).fold(0, usize::saturating_add)
    }

    fn list_item_holders(
        &self,
        partition: &OwnershipPartition,
        item: u32,
    ) -> impl Iterator<Item = u16> + Clone {
        self.item_holders[item as usize]
            .iter()
            .copied()
            .filter(|party| partition.parties.contains(party))
    }

    /// Returns this party's share of the support of each of `itemsets`.
    pub fn compute_support_shares(
        &self,
        run: &mut RunContext,
        itemsets: &[Vec<u32>],
    ) -> Result<Vec<Share>, JointError> {
        let mut supports = vec![Share::default(); itemsets.len()];
        for (partition, inverted_index) in zip(&self.partitions, &self.inverted_indexes) {
            let expand = |(index, itemset): (usize, &Vec<u32>)| {
                self.expand_terms(partition, itemset).into_iter().map(move |term| (index, term))
            };
            let (indices, terms): (Vec<_>, Vec<_>) =
                itemsets.iter().enumerate().flat_map(expand).unzip();
            let find_matches = |predicate: &ItemPredicate| inverted_index.find_matches(predicate);
            let counts = products::compute_count_shares(
                run.session,
                partition.basket_count,
                &[],
                &terms,
                &find_matches,
            )?;
            zip(indices, counts).for_each(|(index, count)| supports[index] += count);
        }
        Ok(supports)
    }

    /// Expands "the basket contains `itemset`" into mutually exclusive terms, by attributing each
    /// item to the first party that has it in the basket.
    fn expand_terms(
        &self,
        partition: &OwnershipPartition,
        itemset: &[u32],
    ) -> Vec<CountTerm<ItemPredicate>> {
        itemset.iter().fold(vec![CountTerm::new()], |terms, &item| {
            let holders = self.list_item_holders(partition, item);
            let extend_term = |term: &CountTerm<ItemPredicate>, first_holder| {
                let mut term = term.clone();
                for party in holders.clone().take_while(|&party| party <= first_holder) {
                    term.entry(party).or_default().push((item, party == first_holder));
                }
                term
            };
            terms
                .iter()
                .flat_map(|term| {
                    holders.clone().map(|first_holder| extend_term(term, first_holder))
                })
                .collect()
        })
    }
}
