//! Aligns the operands of a join on their common keys.
//!
//! Invariant: keys are intersected before any filter is applied, so the intersection reveals
//! nothing about which rows satisfy a filter.

use crate::JointError;
use crate::explain::format_party_names;
use crate::join_term::JoinTerm;
use crate::origin::{KeyMultiplicity, KeyOrigin};
use crate::run::RunContext;
use std::collections::HashMap;
use std::rc::Rc;
use strongroom_protocol::agreement::Alignment;
use strongroom_protocol::column::Batch;
use strongroom_protocol::digest::digest;
use strongroom_protocol::expr::{ColumnSet, Expr};
use strongroom_protocol::logical_plan::Attribute;
use strongroom_protocol::message::encode;
use strongroom_protocol::types::Value;

/// The keys that the operands of a join have in common, in the same order at all parties.
pub(crate) struct KeyIntersection {
    /// The origins of each operand's keys, which identify this intersection for reuse.
    origins: Vec<Vec<KeyOrigin>>,
    key_count: usize,
    /// Maps an encoded key to its index. Empty at a party with no operand.
    key_indices: HashMap<Vec<u8>, u32>,
    /// Whether any key has two rows in this party's tables.
    has_duplicate_keys: bool,
}

/// This party's rows of a join term that have a common key and satisfy its local conditions.
pub(crate) struct AlignedRows {
    /// The number of common keys. It is 1 for a cross join or a single operand.
    pub key_count: usize,
    /// For each operand, whether it has at most one row per key. This is public.
    pub has_unique_keys: Vec<bool>,
    /// The columns of `rows`. Both are empty at a party with no operand.
    pub attributes: Vec<Attribute>,
    pub rows: Batch,
    /// The index of each row's key among the common keys.
    pub row_key_indices: Vec<u32>,
}

pub(crate) fn get_row_values(batch: &Batch, row: usize) -> Vec<Value> {
    batch.columns.iter().map(|column| column.value(row)).collect()
}

/// Encodes the key at `row`, independently of type widths. Returns `None` if it contains a NULL.
pub(crate) fn encode_key(keys: &Batch, row: usize) -> Option<Vec<u8>> {
    let values = get_row_values(keys, row);
    (!values.contains(&Value::Null)).then(|| encode(&values))
}

impl RunContext<'_, '_> {
    /// Every party must call this, with the `required_columns` of its own operand.
    pub fn align_local_rows(
        &mut self,
        join_term: &JoinTerm,
        required_columns: &ColumnSet,
    ) -> Result<AlignedRows, JointError> {
        let key_width = join_term.operands[0].key.len();
        let intersection = (key_width > 0).then(|| self.intersect_keys(join_term)).transpose()?;
        let has_duplicate_keys =
            intersection.as_ref().is_none_or(|intersection| intersection.has_duplicate_keys);
        let mut has_unique_keys = Vec::new();
        for operand in &join_term.operands {
            has_unique_keys.push(match operand.multiplicity {
                KeyMultiplicity::AsInTables => {
                    !self.broadcast(operand.party, has_duplicate_keys)?
                }
                multiplicity => multiplicity == KeyMultiplicity::Unique,
            });
        }
        let key_count = intersection.as_ref().map_or(1, |intersection| intersection.key_count);
        let rows = Batch::new(0, []);
        let Some(operand) = join_term.operands.iter().find(|operand| operand.party == self.party())
        else {
            return Ok(AlignedRows {
                key_count,
                has_unique_keys,
                attributes: Vec::new(),
                rows,
                row_key_indices: Vec::new(),
            });
        };

        let attributes: Vec<Attribute> = operand
            .attributes
            .iter()
            .filter(|attribute| required_columns.contains(&attribute.id))
            .copied()
            .collect();
        let columns: Vec<Expr> =
            operand.key.iter().cloned().chain(attributes.iter().map(Attribute::to_expr)).collect();
        let mut local_keys = self.evaluate(&operand.operator, &columns)?;
        let rows =
            Batch { rows: local_keys.rows, columns: local_keys.columns.split_off(key_width) };
        let Some(intersection) = intersection else {
            return Ok(AlignedRows {
                key_count,
                has_unique_keys,
                attributes,
                row_key_indices: vec![0; rows.rows],
                rows,
            });
        };
        let match_row = |row| {
            Some((row as u32, *intersection.key_indices.get(&encode_key(&local_keys, row)?)?))
        };
        let (matched_rows, row_key_indices): (Vec<u32>, _) =
            (0..rows.rows).filter_map(match_row).unzip();
        Ok(AlignedRows {
            key_count,
            has_unique_keys,
            attributes,
            rows: rows.gather(&matched_rows),
            row_key_indices,
        })
    }

    fn intersect_keys(&mut self, join_term: &JoinTerm) -> Result<Rc<KeyIntersection>, JointError> {
        let origins: Vec<Vec<KeyOrigin>> =
            join_term.operands.iter().map(|operand| operand.origins.clone()).collect();
        if let Some(cached) = self.intersections.iter().find(|cached| cached.origins == origins) {
            return Ok(cached.clone());
        }
        let party = self.party();
        let mut keys = Vec::new();
        for origin in join_term
            .operands
            .iter()
            .filter(|operand| operand.party == party)
            .flat_map(|operand| &operand.origins)
        {
            let unfiltered_rows = self.evaluate_unfiltered(origin)?;
            keys.extend(
                (0..unfiltered_rows.rows).filter_map(|row| encode_key(&unfiltered_rows, row)),
            );
        }
        let row_count = keys.len();
        keys.sort_unstable();
        keys.dedup();
        let has_duplicate_keys = keys.len() < row_count;
        let (key_count, order) = self.align_keys(&join_term.list_parties(), &keys)?;
        let take_key = |(local_index, common_index): (u32, u32)| {
            (std::mem::take(&mut keys[local_index as usize]), common_index)
        };
        let key_indices = order.into_iter().zip(0..).map(take_key).collect();
        self.intersections.push(Rc::new(KeyIntersection {
            origins,
            key_count,
            key_indices,
            has_duplicate_keys,
        }));
        Ok(self.intersections[self.intersections.len() - 1].clone())
    }

    /// Evaluates `origin` on all rows. Data errors are ignored, because a filter may exclude the
    /// row; if none does, the error recurs when the operand is evaluated.
    pub fn evaluate_unfiltered(&mut self, origin: &KeyOrigin) -> Result<Batch, JointError> {
        Ok(self.evaluate_with_error(&origin.to_scan(self.plan), &origin.exprs)?.0)
    }

    /// Like `Circle::intersect`, using the contract's alignment method. `keys` must be sorted and
    /// distinct.
    pub fn align_keys(
        &mut self,
        parties: &[u16],
        keys: &[Vec<u8>],
    ) -> Result<(usize, Vec<u32>), JointError> {
        if self.alignment == Alignment::Intersection {
            return Ok(self.session.intersect(parties, keys)?);
        }
        // Compare the digests by private intersection: a plaintext digest would let a party test
        // guesses about another's list.
        let list_digest =
            parties.contains(&self.party()).then(|| digest("shared list", &keys).to_vec());
        if self.session.intersect(parties, list_digest.as_slice())?.0 == 0 {
            let names = format_party_names(self.plan, parties);
            return Err(self.make_error(format!(
                "{names} do not have the same list of keys; give each a row for every key, or \
                align by intersection"
            )));
        }
        Ok((self.broadcast(parties[0], keys.len())?, (0..keys.len() as u32).collect()))
    }
}
