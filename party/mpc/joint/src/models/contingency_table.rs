//! Counts a classifier's training rows by the ranks of their values.

use super::products::{self, CountTerm};
use crate::JointError;
use crate::exprs::CompileResult;
use crate::join_term::JoinTerm;
use crate::run::RunContext;
use std::collections::BTreeMap;
use std::iter::zip;
use std::rc::Rc;
use strongroom_mpc_mining::{RankRanges, ValueDictionary};
use strongroom_paillier::Share;
use strongroom_protocol::column::Column;
use strongroom_protocol::expr::ColumnId;
use strongroom_protocol::plan::Query;
use strongroom_query::eval::ExprProgram;

/// Returns the party that evaluates each of the `columns` of `query` in `join_term`.
pub fn find_column_owners(
    query: &Query,
    columns: &[u16],
    join_term: &JoinTerm,
) -> CompileResult<Vec<u16>> {
    if !join_term.cross_party_conditions.is_empty() {
        return Err("a condition in `train` reads the columns of several parties other than by a \
            key equality; give each party's columns a separate condition"
            .into());
    }
    let owner = |&index: &u16| {
        let id = query.columns[usize::from(index)];
        let name = &query.fields[usize::from(index)].name;
        let operand = join_term.find_operand(join_term.get_column(id)).ok_or_else(|| {
            format!("`{name}` is computed from the columns of several parties; select each one")
        })?;
        Ok(join_term.operands[operand].party)
    };
    columns.iter().map(owner).collect()
}

/// A contingency table of the rows that satisfy `conditions`, with up to two `axes`, each a column
/// and an inclusive rank range. Cells are in row-major order. Column indices are those of
/// [`TrainingFragment`].
pub struct TableSpec {
    pub conditions: RankRanges,
    pub axes: Vec<(u16, [u16; 2])>,
}

impl TableSpec {
    pub fn count_cells(&self) -> usize {
        self.axes.iter().map(|(_, [first, last])| usize::from(last + 1 - first)).product()
    }

    /// Each cell's conditions.
    fn list_cell_conditions(&self) -> Vec<RankRanges> {
        self.axes.iter().fold(vec![self.conditions.clone()], |cells, &(column, [first, last])| {
            let with_rank = |cell: &RankRanges, rank| {
                cell.clone().into_iter().chain([(column, [rank; 2])]).collect()
            };
            cells
                .iter()
                .flat_map(|cell| (first..=last).map(move |rank| with_rank(cell, rank)))
                .collect()
        })
    }
}

/// This party's view of one join term of the training rows.
pub struct TrainingFragment {
    pub is_negative: bool,
    pub parties: Vec<u16>,
    /// The party that has each column.
    pub column_owners: Vec<u16>,
    /// The parties that may have several rows for one join key.
    parties_with_duplicates: Vec<u16>,
    key_count: usize,
    row_key_indices: Vec<u32>,
    /// This party's columns. `ranks` holds each row's rank, or `None` if no training row has its
    /// value.
    pub columns: BTreeMap<u16, Rc<Column>>,
    ranks: BTreeMap<u16, Vec<Option<u16>>>,
}

fn filter_rows<'a>(
    ranks: &'a BTreeMap<u16, Vec<Option<u16>>>,
    row_count: usize,
    conditions: &'a RankRanges,
) -> impl Iterator<Item = usize> {
    let ranges: Vec<_> = conditions.iter().map(|(index, &range)| (&ranks[index], range)).collect();
    (0..row_count).filter(move |&row| {
        ranges.iter().all(|(ranks, [first, last])| {
            ranks[row].is_some_and(|rank| (*first..=*last).contains(&rank))
        })
    })
}

impl TrainingFragment {
    pub fn align(
        run: &mut RunContext,
        join_term: &JoinTerm,
        columns: &[ColumnId],
        owners: &[u16],
    ) -> Result<TrainingFragment, JointError> {
        let local_party = run.party();
        let local = zip(0.., zip(columns, owners)).filter(|(_, (_, owner))| **owner == local_party);
        let local: Vec<_> =
            local.map(|(index, (&id, _))| (index, join_term.get_column(id).clone())).collect();
        let required_columns = local.iter().flat_map(|(_, expr)| expr.collect_columns()).collect();
        let aligned = run.align_local_rows(join_term, &required_columns)?;
        let program = ExprProgram::new(local.iter().map(|(_, expr)| expr), &aligned.attributes);
        let mut data_error = None;
        let values = program.project(&aligned.rows, &mut data_error).columns;
        let columns = zip(local, values).map(|((index, _), column)| (index, column)).collect();
        run.record_error(data_error);
        let parties_with_duplicates = zip(join_term.list_parties(), aligned.has_unique_keys)
            .filter(|(_, is_unique)| !is_unique);
        Ok(TrainingFragment {
            is_negative: join_term.is_negative,
            parties: join_term.list_parties(),
            column_owners: owners.to_vec(),
            parties_with_duplicates: parties_with_duplicates.map(|(party, _)| party).collect(),
            key_count: aligned.key_count,
            row_key_indices: aligned.row_key_indices,
            columns,
            ranks: BTreeMap::new(),
        })
    }

    /// Computes the ranks of `column` in the dictionary `values`, if this party owns the column.
    pub fn rank_column(&mut self, column: u16, values: &ValueDictionary) {
        self.ranks.extend(self.columns.get(&column).map(|local| (column, values.get_ranks(local))));
    }

    /// Returns the counts of `table` for a single-party fragment. `rows` are the rows that satisfy
    /// `table.conditions`.
    fn count_locally(&self, table: &TableSpec, rows: &[usize]) -> Vec<Share> {
        let mut counts = vec![0; table.count_cells()];
        let axes: Vec<_> =
            table.axes.iter().map(|(index, range)| (&self.ranks[index], *range)).collect();
        let cell = |row: usize| {
            axes.iter().try_fold(0, |cell, (ranks, [first, last])| {
                let rank = ranks[row].filter(|rank| (first..=last).contains(&rank))?;
                Some(cell * usize::from(last + 1 - first) + usize::from(rank - first))
            })
        };
        rows.iter().copied().filter_map(cell).for_each(|cell| counts[cell] += 1);
        counts.into_iter().map(Share::from).collect()
    }

    /// Every party gets a predicate, even an empty one, because a row counts only if it satisfies
    /// each party's local conditions.
    fn make_term(&self, cell: RankRanges) -> CountTerm<RankRanges> {
        let mut term: CountTerm<_> =
            self.parties.iter().map(|&party| (party, RankRanges::new())).collect();
        for (column, range) in cell {
            term.entry(self.column_owners[usize::from(column)]).or_default().insert(column, range);
        }
        term
    }

    /// Adds this fragment's counts for each of `tables` to `totals`.
    fn add_counts(
        &self,
        run: &mut RunContext,
        tables: &[TableSpec],
        totals: &mut [Vec<Share>],
    ) -> Result<(), JointError> {
        let apply_sign = |share: Share| if self.is_negative { -share } else { share };
        if let [party] = self.parties[..] {
            let mut totals = totals.iter_mut();
            let is_local = party == run.party();
            // The tables of one tree node are adjacent and have equal conditions, so filter once
            // for each group.
            for tables in tables.chunk_by(|a, b| a.conditions == b.conditions).filter(|_| is_local)
            {
                let rows =
                    filter_rows(&self.ranks, self.row_key_indices.len(), &tables[0].conditions);
                let rows = Vec::from_iter(rows);
                for (table, totals) in zip(tables, &mut totals) {
                    let counts = self.count_locally(table, &rows);
                    zip(totals, counts).for_each(|(sum, count)| *sum += apply_sign(count));
                }
            }
            return Ok(());
        }
        // Scalar products are cheapest when one party has nearly all the vectors, so batch by the
        // feature's owner.
        let owner = |table: &TableSpec| {
            table.axes.last().map(|&(index, _)| self.column_owners[usize::from(index)])
        };
        for party in self.parties.iter().copied().map(Some).chain([None]) {
            let cells = tables
                .iter()
                .filter(|table| owner(table) == party)
                .flat_map(TableSpec::list_cell_conditions);
            let terms: Vec<_> = cells.map(|cell| self.make_term(cell)).collect();
            let ranks = &self.ranks;
            let keys = &self.row_key_indices;
            let find_matches = |conditions: &_| {
                filter_rows(ranks, keys.len(), conditions).map(|row| keys[row]).collect()
            };
            let counts = products::compute_count_shares(
                run.session,
                self.key_count,
                &self.parties_with_duplicates,
                &terms,
                &find_matches,
            )?;
            let totals = zip(tables, &mut *totals).filter(|(table, _)| owner(table) == party);
            zip(totals.flat_map(|(_, cells)| cells), counts)
                .for_each(|(sum, count)| *sum += apply_sign(count));
        }
        Ok(())
    }
}

/// Returns this party's shares of the counts over all `fragments`, with the cells of `tables`
/// concatenated.
pub fn compute_count_shares<'a>(
    run: &mut RunContext,
    fragments: impl IntoIterator<Item = &'a TrainingFragment>,
    tables: &[TableSpec],
) -> Result<Vec<Share>, JointError> {
    let mut totals: Vec<_> =
        tables.iter().map(|table| vec![Share::default(); table.count_cells()]).collect();
    fragments.into_iter().try_for_each(|fragment| fragment.add_counts(run, tables, &mut totals))?;
    Ok(totals.concat())
}
