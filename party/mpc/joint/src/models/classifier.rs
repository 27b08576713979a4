//! Trains a decision tree or naive Bayes model. One party, the leader, runs the card's training
//! algorithm and issues count queries. Only the leader learns the counts.

use super::SharedModel;
use super::contingency_table::{TableSpec, TrainingFragment, compute_count_shares};
use crate::JointError;
use crate::run::RunContext;
use std::collections::BTreeSet;
use std::iter::zip;
use strongroom_mining::TrainedModel;
use strongroom_mpc_mining::{
    ContingencyTable, CountQuery, MAX_ROWS, RankRanges, ValueDictionary, train_from_counts,
};
use strongroom_paillier::Share;
use strongroom_protocol::column::Column;
use strongroom_protocol::model::ClassifierConfig;
use strongroom_protocol::types::Field;

/// The maximum cardinality of a column. With many more values, the counts per value would reveal
/// individual rows.
pub const MAX_VALUES: usize = 255;

/// The approximate number of cells that are computed in one batch.
const CELLS_PER_BATCH: usize = 1 << 17;

/// Returns the column indices of the features, followed by that of the label.
pub fn list_training_columns(config: &ClassifierConfig) -> Vec<u16> {
    [&config.features[..], &[config.label]].concat()
}

/// Selects the owner of the first join term's label, so that those labels stay local. `owners` is
/// indexed by join term, then by column.
pub fn select_leader(owners: &[Vec<u16>]) -> u16 {
    owners[0][owners[0].len() - 1]
}

/// Answers the leader's count queries over the distributed training rows.
struct SecureCountOracle<'a> {
    leader: u16,
    fragments: Vec<TrainingFragment>,
    fields: Vec<&'a Field>,
    /// The number of distinct values in each column.
    cardinalities: Vec<u16>,
}

impl SharedModel {
    /// Returns the model at the leader and at `self.users`, and `None` elsewhere.
    pub(super) fn train_classifier(
        &self,
        run: &mut RunContext,
        config: &ClassifierConfig,
        owners: &[Vec<u16>],
    ) -> Result<Option<TrainedModel>, JointError> {
        let column = |index: u16| {
            (self.query.columns[usize::from(index)], &self.query.fields[usize::from(index)])
        };
        let (ids, fields): (Vec<_>, Vec<_>) =
            list_training_columns(config).into_iter().map(column).unzip();
        let align = |(join_term, owners): (_, &Vec<u16>)| {
            TrainingFragment::align(run, join_term, &ids, owners)
        };
        let fragments = zip(&self.join_terms, owners).map(align).collect::<Result<_, _>>()?;
        run.synchronize_errors()?;
        let leader = select_leader(owners);
        let mut oracle = SecureCountOracle { leader, fragments, fields, cardinalities: Vec::new() };
        oracle.check_row_count(run)?;
        let values = (0..ids.len() as u16).map(|column| oracle.build_dictionary(run, column));
        let values = values.collect::<Result<Vec<_>, _>>()?;

        let mut model = None;
        if let Some((label, features)) = values.split_last().filter(|_| run.party() == leader) {
            let mut run_queries = |queries: &[CountQuery]| {
                run.broadcast(leader, queries.to_vec())?;
                oracle.answer_queries(run, queries)
            };
            model = Some(train_from_counts(
                config,
                &self.query.fields,
                label,
                features,
                &mut run_queries,
            )?);
        }
        // Serve the leader's queries until it broadcasts an empty list.
        loop {
            match run.broadcast(leader, Vec::<CountQuery>::new())? {
                queries if queries.is_empty() => break,
                queries => oracle.answer_queries(run, &queries)?,
            };
        }
        Ok(run.multicast(leader, &self.users, model.map(TrainedModel::Classifier))?.flatten())
    }
}

/// Returns whether each of `counts` exceeds `limit`. All parties learn only these bits.
fn compare_with_limit(
    run: &mut RunContext,
    counts: &[Share],
    limit: usize,
) -> Result<Vec<bool>, JointError> {
    let threshold = Share::from(if run.party() == 0 { limit as i128 + 1 } else { 0 });
    let excess: Vec<Share> = counts.iter().map(|&count| count - threshold).collect();
    // A join can multiply row counts, so allow twice the width of a table's row count.
    Ok(run.session.compare(&excess, 2 * u64::BITS)?)
}

impl SecureCountOracle<'_> {
    fn check_row_count(&self, run: &mut RunContext) -> Result<(), JointError> {
        let all_rows = TableSpec { conditions: RankRanges::new(), axes: Vec::new() };
        let rows = compute_count_shares(run, &self.fragments, &[all_rows])?;
        if compare_with_limit(run, &rows, MAX_ROWS)?[0] {
            return Err(run.make_error(format_row_limit_error()));
        }
        Ok(())
    }

    /// Builds the dictionary of `column`, which defines its ranks. Only the leader and the column's
    /// owners learn the values.
    fn build_dictionary(
        &mut self,
        run: &mut RunContext,
        column: u16,
    ) -> Result<ValueDictionary, JointError> {
        let index = usize::from(column);
        let local_party = run.party();
        let ty = self.fields[index].ty;
        let empty_dictionary = || ValueDictionary::new(ty, &Column::empty(ty));
        let owners = Vec::from_iter(BTreeSet::from_iter(
            self.fragments.iter().map(|fragment| fragment.column_owners[index]),
        ));
        let mut merged = empty_dictionary();
        for &owner in &owners {
            let mut local = empty_dictionary();
            for fragment in self.fragments.iter().filter(|_| owner == local_party) {
                if let Some(values) = fragment.columns.get(&column) {
                    local.merge(&ValueDictionary::new(ty, values));
                }
            }
            self.drop_unused_values(run, column, &[owner], &mut local)?;
            if let Some(received) = run.multicast(owner, &[self.leader], local)? {
                merged.merge(&received);
            }
        }
        let mut merged =
            run.multicast(self.leader, &owners, merged)?.unwrap_or_else(empty_dictionary);
        // A negative join term of one owner can cancel another owner's rows.
        if owners.len() > 1 && self.fragments.iter().any(|fragment| fragment.is_negative) {
            self.drop_unused_values(run, column, &owners, &mut merged)?;
        }
        let cardinality = self.broadcast_cardinality(run, column, self.leader, &merged)?;
        self.cardinalities.push(cardinality);
        self.fragments.iter_mut().for_each(|fragment| fragment.rank_column(column, &merged));
        Ok(merged)
    }

    /// Broadcasts the size of the dictionary of party `from`. Fails if it exceeds `MAX_VALUES`.
    fn broadcast_cardinality(
        &self,
        run: &mut RunContext,
        column: u16,
        from: u16,
        values: &ValueDictionary,
    ) -> Result<u16, JointError> {
        match run.broadcast(from, values.len().min(MAX_VALUES + 1))? {
            cardinality @ ..=MAX_VALUES => Ok(cardinality as u16),
            _ => Err(run.make_error(format!(
                "`{}` has more than {MAX_VALUES} distinct values, and with no card the counts by \
                value would reveal individual rows; round or bucket it in `train`, or list it \
                under `ignore`",
                self.fields[usize::from(column)].name
            ))),
        }
    }

    /// Removes from `values` those that occur in no training row. After a join, that depends on
    /// other parties' rows.
    fn drop_unused_values(
        &mut self,
        run: &mut RunContext,
        column: u16,
        owners: &[u16],
        values: &mut ValueDictionary,
    ) -> Result<(), JointError> {
        let is_owned = |fragment: &&TrainingFragment| {
            owners.contains(&fragment.column_owners[usize::from(column)])
        };
        let cardinality = self.broadcast_cardinality(run, column, owners[0], values)?;
        let is_single_party =
            |fragment: &TrainingFragment| fragment.parties.len() == 1 && !fragment.is_negative;
        if cardinality == 0 || self.fragments.iter().filter(is_owned).all(is_single_party) {
            return Ok(());
        }
        self.fragments.iter_mut().for_each(|fragment| fragment.rank_column(column, values));
        let by_value =
            TableSpec { conditions: RankRanges::new(), axes: vec![(column, [0, cardinality - 1])] };
        let rows = compute_count_shares(run, self.fragments.iter().filter(is_owned), &[by_value])?;
        let is_used = compare_with_limit(run, &rows, 0)?;
        if owners.contains(&run.party()) {
            values.retain(&is_used);
        }
        Ok(())
    }

    /// Returns one table per query at the leader, and an empty list elsewhere.
    fn answer_queries(
        &self,
        run: &mut RunContext,
        queries: &[CountQuery],
    ) -> Result<Vec<ContingencyTable>, JointError> {
        let label = self.cardinalities.len() - 1;
        let table = |query: &CountQuery| {
            let ranks = query.get_rank_range(self.cardinalities[usize::from(query.feature)]);
            let axes =
                vec![(label as u16, [0, self.cardinalities[label] - 1]), (query.feature, ranks)];
            TableSpec { conditions: query.rank_ranges.clone(), axes }
        };
        let tables = Vec::from_iter(queries.iter().map(table));
        let mut results = Vec::new();
        let largest = tables.iter().map(TableSpec::count_cells).max().unwrap_or(1);
        for tables in tables.chunks(CELLS_PER_BATCH.div_ceil(largest)) {
            let shares = compute_count_shares(run, &self.fragments, tables)?;
            let Some(counts) = run.session.sum(&shares, &[self.leader])? else { continue };
            let mut counts = counts.into_iter().map(|count| count as u32);
            for &(feature, [first, last]) in tables.iter().map(|table| &table.axes[1]) {
                let class = |_| {
                    let mut rows =
                        vec![0; usize::from(self.cardinalities[usize::from(feature)]) + 1];
                    zip(&mut rows[first.into()..=last.into()], &mut counts)
                        .for_each(|(slot, count)| *slot = count);
                    rows
                };
                results.push((0..self.cardinalities[label]).map(class).collect());
            }
        }
        Ok(results)
    }
}

pub fn format_row_limit_error() -> String {
    format!(
        "it has more than {MAX_ROWS} training rows, from which a card would take a random \
        sample; select fewer with `sample` or a filter"
    )
}
