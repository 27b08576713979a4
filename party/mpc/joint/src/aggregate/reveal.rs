//! Reveals an aggregate's groups to its recipients only.

use super::SecureAggregate;
use super::evaluate::{AggregateShares, ROW_BITS};
use super::group_dictionary::GroupDictionary;
use crate::JointError;
use crate::join_expansion::MAX_JOIN_TERMS;
use crate::run::RunContext;
use std::collections::{BTreeMap, BTreeSet};
use std::iter::zip;
use strongroom_paillier::{self as paillier, Share};
use strongroom_protocol::column::{Batch, Column};
use strongroom_protocol::message::DataError;
use strongroom_protocol::types::Value;

impl SecureAggregate {
    /// Returns the aggregate's rows at each of `recipients`, and `None` at other parties.
    pub fn reveal(
        &self,
        run: &mut RunContext,
        aggregate_shares: &AggregateShares,
        recipients: &[u16],
    ) -> Result<Option<Batch>, JointError> {
        let measure_values = self.reveal_measures(run, aggregate_shares, recipients)?;
        let has_rows = |&index: &usize| {
            self.row_count_measure.is_none_or(|rows| measure_values[&rows][index] > 0)
        };
        let nonempty_groups =
            (0..aggregate_shares.passing_cells.len()).filter(|_| recipients.contains(&run.party()));
        let nonempty_groups = Vec::from_iter(nonempty_groups.filter(has_rows));
        let cells = Vec::from_iter(
            nonempty_groups.iter().map(|&index| aggregate_shares.passing_cells[index]),
        );
        let mut columns =
            self.reveal_key_columns(run, &aggregate_shares.dictionaries, &cells, recipients)?;
        for result in &self.results {
            if !result.is_revealed {
                columns.push(Column::repeat(
                    &Value::Int(0),
                    result.attribute.ty,
                    nonempty_groups.len(),
                ));
                continue;
            }
            let mut column = Column::empty(result.attribute.ty);
            for &index in &nonempty_groups {
                let value = Value::Int(measure_values[&result.measure][index]);
                let fits = value.fits(result.attribute.ty);
                run.record_error((!fits).then_some(DataError::Overflow));
                match result
                    .non_null_measure
                    .is_some_and(|measure| measure_values[&measure][index] == 0)
                {
                    true if result.attribute.nullable => column.push_null(),
                    _ => column.push(if fits { &value } else { &Value::Int(0) }),
                }
            }
            columns.push(column);
        }
        Ok(recipients.contains(&run.party()).then(|| Batch::new(cells.len(), columns)))
    }

    /// Reveals to `recipients` each measure in each passing cell. A count that is needed only to
    /// detect empty groups or NULL sums is revealed as 0 or 1.
    fn reveal_measures(
        &self,
        run: &mut RunContext,
        aggregate_shares: &AggregateShares,
        recipients: &[u16],
    ) -> Result<BTreeMap<usize, Vec<i128>>, JointError> {
        let revealed =
            BTreeSet::from_iter(self.list_revealed_results().map(|result| result.measure));
        let tested = self
            .list_revealed_results()
            .filter_map(|result| result.non_null_measure)
            .chain(self.row_count_measure);
        let tested = &BTreeSet::from_iter(tested) - &revealed;
        let shares = |measures: &BTreeSet<usize>, subtrahend: Share| -> Vec<Share> {
            let measure_shares = |index: usize| {
                aggregate_shares
                    .passing_cells
                    .iter()
                    .map(move |&cell| aggregate_shares.shares[index][cell] - subtrahend)
            };
            measures.iter().copied().flat_map(measure_shares).collect()
        };

        let sums = shares(&revealed, Share::default());
        let sums = match run.session.sum(&sums, recipients) {
            Err(paillier::Error::Overflow) => {
                run.record_error(Some(DataError::Overflow));
                Some(vec![0; sums.len()])
            }
            sums => sums?,
        };
        let operand_count = self
            .join_terms
            .iter()
            .map(|join_term| join_term.operands.len() as u32)
            .max()
            .unwrap_or(1);
        let bits =
            (operand_count * ROW_BITS + MAX_JOIN_TERMS.ilog2()).min(paillier::MAX_SHARE_BITS);
        let one = Share::from(i128::from(run.party() == 0));
        let has_rows = run.session.compare_for(&shares(&tested, one), bits, recipients)?;

        let has_rows = has_rows.into_iter().flatten().map(i128::from);
        let mut values = sums.into_iter().flatten().chain(has_rows);
        let measure_values = |&measure| {
            (measure, values.by_ref().take(aggregate_shares.passing_cells.len()).collect())
        };
        Ok(revealed.iter().chain(&tested).map(measure_values).collect())
    }

    /// Returns the GROUP BY columns for `cells`, which is empty except at a recipient.
    fn reveal_key_columns(
        &self,
        run: &mut RunContext,
        dictionaries: &[GroupDictionary],
        cells: &[usize],
        recipients: &[u16],
    ) -> Result<Vec<Column>, JointError> {
        let mut columns = Vec::from_iter(self.keys.iter().map(|key| Column::empty(key.ty)));
        let mut stride = 1;
        for (axis, dictionary) in zip(&self.axes, dictionaries) {
            let types = Vec::from_iter(axis.key_indices.iter().map(|&key| self.keys[key].ty));
            let requested_slots =
                Vec::from_iter(cells.iter().map(|cell| cell / stride % dictionary.slot_count));
            // A non-empty slot without a key implies that another party sent invalid shares.
            let protocol_error =
                || paillier::Error::Protocol(axis.list_owners().pop().unwrap_or(0));
            for &recipient in recipients {
                let group_keys = dictionary.transfer_keys(
                    run,
                    &types,
                    recipient,
                    &requested_slots.iter().copied().collect(),
                )?;
                for slot in requested_slots.iter().filter(|_| recipient == run.party()) {
                    let group_key = group_keys.get(slot).ok_or_else(protocol_error)?;
                    zip(&axis.key_indices, group_key)
                        .for_each(|(&key, value)| columns[key].push(value));
                }
            }
            stride *= dictionary.slot_count;
        }
        Ok(columns)
    }
}
