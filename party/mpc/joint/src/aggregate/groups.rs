//! Arranges the GROUP BY keys as the axes of a grid.

use super::{AggregateFragment, SecureAggregate};
use crate::exprs::find_or_push;
use crate::join_term::JoinTerm;
use std::collections::BTreeSet;
use std::iter::zip;
use strongroom_protocol::expr::Expr;
use strongroom_protocol::types::Value;

/// GROUP BY keys that, within each fragment, a single party evaluates. Each distinct value has a
/// slot.
pub struct GroupAxis {
    /// Indices into the GROUP BY keys.
    pub key_indices: Vec<usize>,
    /// Indexed by fragment.
    pub sources: Vec<AxisSource>,
    /// The literal values from the contract, which occupy the first slots.
    pub constants: Vec<Vec<Value>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum AxisSource {
    Party(u16),
    /// All rows of the fragment have this slot.
    Constant(usize),
}

pub fn build_axes(
    join_terms: &[JoinTerm],
    fragments: &[AggregateFragment],
    key_count: usize,
) -> Vec<GroupAxis> {
    let mut sets = Vec::<(Vec<usize>, Vec<Option<u16>>)>::new();
    for key in 0..key_count {
        let holder = |fragment: &AggregateFragment| {
            let join_term = &join_terms[fragment.join_term_index];
            let expr = &fragment.keys[key];
            let operand_index =
                join_term.find_operand(expr).filter(|_| expr.as_literal().is_none())?;
            Some(join_term.operands[operand_index].party)
        };
        let key_holders: Vec<_> = fragments.iter().map(holder).collect();
        let are_compatible =
            |(a, b): (&Option<u16>, &Option<u16>)| a.zip(*b).is_none_or(|(a, b)| a == b);
        match sets.iter_mut().find(|(_, holders)| zip(holders, &key_holders).all(are_compatible)) {
            Some((keys, holders)) => {
                keys.push(key);
                zip(holders, key_holders)
                    .for_each(|(holder, key_holder)| *holder = holder.or(key_holder));
            }
            None => sets.push((vec![key], key_holders)),
        }
    }
    let axis = |(keys, holders): (Vec<usize>, Vec<Option<u16>>)| {
        let mut constants = Vec::new();
        let source = |(fragment, holder): (&AggregateFragment, Option<u16>)| {
            let values = keys.iter().filter_map(|&key| fragment.keys[key].as_literal().cloned());
            let constant = || AxisSource::Constant(find_or_push(&mut constants, values.collect()));
            holder.map_or_else(constant, AxisSource::Party)
        };
        let sources = zip(fragments, holders).map(source).collect();
        GroupAxis { key_indices: keys, sources, constants }
    };
    sets.into_iter().map(axis).collect()
}

impl GroupAxis {
    /// Returns the parties that evaluate this axis in any fragment.
    pub fn list_owners(&self) -> Vec<u16> {
        let party = |source: &AxisSource| match *source {
            AxisSource::Party(party) => Some(party),
            AxisSource::Constant(_) => None,
        };
        Vec::from_iter(BTreeSet::from_iter(self.sources.iter().filter_map(party)))
    }

    pub(super) fn list_exprs(&self, fragment: &AggregateFragment) -> Vec<Expr> {
        self.key_indices.iter().map(|&key| fragment.keys[key].clone()).collect()
    }
}

impl SecureAggregate {
    /// Returns each axis's key indices and owners.
    pub fn list_key_owners(&self) -> impl Iterator<Item = (&[usize], Vec<u16>)> {
        self.axes.iter().map(|axis| (&axis.key_indices[..], axis.list_owners()))
    }
}
