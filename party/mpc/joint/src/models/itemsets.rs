//! Distributed Apriori. All parties learn which candidates are frequent, by item id. Only the
//! model's users learn the supports.

use super::SharedModel;
use super::baskets::{ANY_ROW, DistributedBaskets};
use crate::JointError;
use crate::align::encode_key;
use crate::exprs::CompileResult;
use crate::join_term::JoinTerm;
use crate::origin::{KeyOrigin, trace_origins};
use crate::run::RunContext;
use std::collections::BTreeSet;
use std::iter::zip;
use strongroom_mining::TrainedModel;
use strongroom_mpc_mining::AprioriLevels;
use strongroom_paillier::Share;
use strongroom_protocol::column::Column;
use strongroom_protocol::patterns::PatternMiningConfig;
use strongroom_protocol::plan::Query;
use strongroom_protocol::types::Value;

/// The maximum total number of count terms over all candidates.
pub const MAX_COUNTS: usize = 2_000_000;

/// The number of candidates whose supports are computed in one batch.
const CANDIDATES_PER_BATCH: usize = 1 << 14;

/// Returns the source of each join term's basket keys before any filter.
pub fn find_basket_origins(
    query: &Query,
    join_terms: &[JoinTerm],
) -> CompileResult<Vec<Vec<KeyOrigin>>> {
    let source = |join_term: &JoinTerm| -> CompileResult<_> {
        let ([operand], false) = (&join_term.operands[..], join_term.is_negative) else {
            return Err(
                "it joins the tables of several parties; pool their rows, or combine them \
                with UNION ALL"
                    .into(),
            );
        };
        Ok(trace_origins(&operand.operator, &[join_term.get_column(query.columns[0]).clone()]).ok_or(
            "a basket must come from one row of a table, since otherwise aligning baskets would \
            show which rows pass a filter",
        )?)
    };
    join_terms.iter().map(source).collect()
}

impl SharedModel {
    /// Returns the model at `self.users`.
    pub(super) fn mine_itemsets(
        &self,
        run: &mut RunContext,
        config: &PatternMiningConfig,
        sources: &[Vec<KeyOrigin>],
    ) -> Result<Option<TrainedModel>, JointError> {
        let holders = &self.holders[..];
        let first = self.holders[0];
        let mut baskets = self.align_baskets(run, sources)?;
        baskets.assign_item_ids(holders, 1, &[ANY_ROW]);
        let mut supports = baskets.compute_support_shares(run, &[vec![0]])?;
        let basket_count = run.session.sum(&supports, holders)?.map_or(0, |sums| sums[0]);
        let min_support = config.min_support.multiply_ceil(basket_count as u32).max(1);

        // By the pigeonhole principle, a frequent item has at least `min_support / holders.len()`
        // at some holder.
        let local =
            baskets.list_items_with_support(min_support.div_ceil(holders.len() as u32) as usize);
        let mut names = BTreeSet::new();
        for &holder in holders {
            names.extend(run.multicast(holder, &[first], local.clone())?.into_iter().flatten());
        }
        let names = run.multicast(first, holders, Vec::from_iter(names))?.unwrap_or_default();
        let item_count = run.broadcast(first, names.len())?;
        baskets.assign_item_ids(holders, item_count, &names);
        baskets.exchange_item_holders(run, &names)?;

        let mut levels = AprioriLevels::new(config, &self.query.fields, item_count as u32);
        let mut term_count = 0usize;
        let mut frequent_names = vec![Value::Null; names.len()];
        loop {
            let mut candidates = Vec::new();
            for candidate in levels.generate_candidates() {
                term_count = term_count.saturating_add(baskets.count_terms(&candidate).max(1));
                if term_count > MAX_COUNTS {
                    return Err(run.make_error(format!(
                        "its candidates take more than {MAX_COUNTS} counts; raise `min_support`, \
                        or set `max_length`"
                    )));
                }
                candidates.push(candidate);
            }
            if candidates.is_empty() {
                break;
            }
            let mut level = Vec::new();
            for candidates in candidates.chunks(CANDIDATES_PER_BATCH) {
                let shares = baskets.compute_support_shares(run, candidates)?;
                let is_frequent =
                    self.test_frequent(run, &baskets, candidates, &shares, min_support)?;
                for ((itemset, share), _) in zip(zip(candidates, shares), is_frequent)
                    .filter(|(_, is_frequent)| *is_frequent)
                {
                    level.push(itemset.clone());
                    supports.push(share);
                }
            }
            for &item in level.iter().flatten().filter(|_| !names.is_empty()) {
                frequent_names[item as usize].clone_from(&names[item as usize]);
            }
            levels.add_level(level);
        }

        let frequent_names = run.multicast(first, &self.users, frequent_names)?;
        let supports = run.session.sum(&supports, &self.users)?;
        Ok(frequent_names.zip(supports).map(|(frequent_names, supports)| {
            let mut items = Column::empty(self.query.fields[1].ty);
            frequent_names.iter().for_each(|name| items.push(name));
            levels.finish(items, supports.into_iter().map(|support| support as u32))
        }))
    }

    fn align_baskets(
        &self,
        run: &mut RunContext,
        sources: &[Vec<KeyOrigin>],
    ) -> Result<DistributedBaskets, JointError> {
        let local_party = run.party();
        let mut keys = BTreeSet::new();
        let rows = self.evaluate_local_rows(run)?;
        for (_, origins) in zip(&self.join_terms, sources)
            .filter(|(join_term, _)| join_term.operands[0].party == local_party)
        {
            for origin in origins {
                let unfiltered_rows = run.evaluate_unfiltered(origin)?;
                keys.extend(
                    (0..unfiltered_rows.rows).filter_map(|row| encode_key(&unfiltered_rows, row)),
                );
            }
        }
        run.synchronize_errors()?;
        DistributedBaskets::align(run, &self.holders, &Vec::from_iter(keys), &rows)
    }

    /// Returns whether each of `supports` reaches `min_support`, which only the holders know.
    fn test_frequent(
        &self,
        run: &mut RunContext,
        baskets: &DistributedBaskets,
        candidates: &[Vec<u32>],
        supports: &[Share],
        min_support: u32,
    ) -> Result<Vec<bool>, JointError> {
        let single_holders: Vec<_> =
            candidates.iter().map(|itemset| baskets.find_single_holder(itemset)).collect();
        let mut is_frequent = vec![false; candidates.len()];
        for holder in self.holders.iter().copied().map(Some).chain([None]) {
            let indices = Vec::from_iter(
                (0..single_holders.len()).filter(|&index| single_holders[index] == holder),
            );
            let results = match holder {
                Some(holder) => {
                    let local = indices.iter().filter(|_| holder == run.party());
                    let local = local.map(|&index| {
                        baskets.count_local_support(&candidates[index]) >= min_support as usize
                    });
                    let local = Vec::from_iter(local);
                    run.broadcast(holder, local)?
                }
                None => {
                    let local = if run.party() == self.holders[0] { min_support } else { 0 };
                    let excess = indices
                        .iter()
                        .map(|&index| supports[index] - Share::from(i128::from(local)));
                    let bits = usize::BITS - baskets.count_unfiltered().leading_zeros();
                    run.session.compare(&Vec::from_iter(excess), bits)?
                }
            };
            zip(indices, results).for_each(|(index, result)| is_frequent[index] = result);
        }
        Ok(is_frequent)
    }
}
