//! Finds quantiles in a tree of noisy counts over a histogram.

use alloc::collections::BTreeMap;
use strongroom_noise::{NoiseSampler, SecureRng};
use strongroom_protocol::privacy::{FRACTION_UNIT, QUANTILE_TREE_LEVELS};

/// Each node has 2^`BRANCH_BITS` children.
const BRANCH_BITS: u32 = 4;

pub(super) const LEAF_BITS: u32 = BRANCH_BITS * QUANTILE_TREE_LEVELS;

/// Draws a node's noise when it is first read, and never again.
pub(super) struct NoisyTree<'a> {
    leaves: &'a [u64],
    sampler: &'a NoiseSampler,
    rng: &'a mut SecureRng,
    /// By a node's first leaf and the logarithm of its leaf count.
    noisy_counts: BTreeMap<(usize, u32), i128>,
}

impl<'a> NoisyTree<'a> {
    pub fn new(
        leaves: &'a [u64],
        sampler: &'a NoiseSampler,
        rng: &'a mut SecureRng,
    ) -> NoisyTree<'a> {
        NoisyTree { leaves, sampler, rng, noisy_counts: BTreeMap::new() }
    }

    fn get_count(&mut self, first_leaf: usize, leaf_bits: u32) -> i128 {
        *self.noisy_counts.entry((first_leaf, leaf_bits)).or_insert_with(|| {
            let leaves = self.leaves[first_leaf..].iter().take(1 << leaf_bits);
            leaves.map(|&count| i128::from(count)).sum::<i128>() + self.sampler.sample(self.rng)
        })
    }

    /// The leaf that holds the value `rank_offset` rows after the quantile `fraction`.
    pub fn find_quantile(&mut self, fraction: u32, rank_offset: f64) -> usize {
        let mut node = 0..self.leaves.len();
        let mut fraction = f64::from(fraction) / f64::from(FRACTION_UNIT);
        let mut rank_offset = rank_offset;
        for leaf_bits in (0..QUANTILE_TREE_LEVELS).rev().map(|level| level * BRANCH_BITS) {
            let children = node.clone().step_by(1 << leaf_bits);
            let total: i128 = children.clone().map(|child| self.get_count(child, leaf_bits)).sum();
            let total = total.max(0) as f64;
            let rank = fraction * total + core::mem::take(&mut rank_offset);
            // A rank beyond the data says no more about the value than the bounds do.
            if rank < 0.0 || rank > total {
                return if rank < 0.0 { node.start } else { node.end - 1 };
            }
            if total == 0.0 {
                return node.start + (fraction * (node.len() - 1) as f64) as usize;
            }
            let mut cumulative = 0;
            for child in children {
                let count = self.get_count(child, leaf_bits);
                cumulative += count;
                if count > 0 && cumulative as f64 >= rank {
                    fraction = (1.0 - (cumulative as f64 - rank) / count as f64).max(0.0);
                    node = child..node.end.min(child + (1 << leaf_bits));
                    break;
                }
            }
        }
        node.start
    }
}
