//! Computes each party's additive shares of every measure in every cell.

use super::algebra::{Factor, Monomial};
use super::group_dictionary::{GroupDictionary, GroupKey};
use super::groups::{AxisSource, GroupAxis};
use super::{AggregateFragment, SecureAggregate};
use crate::JointError;
use crate::align::{AlignedRows, get_row_values};
use crate::exprs::find_or_push;
use crate::join_term::JoinTerm;
use crate::run::RunContext;
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::iter::zip;
use strongroom_paillier::{self as paillier, Share, Side};
use strongroom_protocol::column::Batch;
use strongroom_protocol::expr::{ColumnSet, Expr};
use strongroom_protocol::message::{DataError, encode};
use strongroom_query::eval::ExprProgram;

/// The maximum number of cells in the grid. The limit is lower over a join, where each cell costs
/// one multiplication per common key.
const MAX_CELLS: usize = 1 << 16;
const MAX_JOINED_CELLS: usize = 1 << 12;

/// The bit width of one party's row count.
pub const ROW_BITS: u32 = u32::BITS;

/// The maximum bit width of a vector entry, excluding its sign.
const ENTRY_BITS: u32 = i128::BITS - 1;

pub(crate) struct AggregateShares {
    /// Indexed by axis. A cell index is a mixed-radix number whose digits are slots, with the first
    /// axis least significant.
    pub(super) dictionaries: Vec<GroupDictionary>,
    /// Indexed by measure, then by cell.
    pub(super) shares: Vec<Vec<Share>>,
    /// The indices of the cells that satisfy HAVING.
    pub passing_cells: Vec<usize>,
}

/// The sums of one operand's factor, keyed by (this party's cell offset, common key index).
type FactorEntries = BTreeMap<(usize, u32), i128>;

/// Maps the rows of one fragment to cells of the grid.
struct CellMapping<'a> {
    join_term: &'a JoinTerm,
    rows: &'a AlignedRows,
    /// A joined row's cell index is `base_cell` plus one of `offsets[operand]` for each operand.
    base_cell: usize,
    offsets: Vec<Vec<usize>>,
    row_offsets: Vec<usize>,
}

impl SecureAggregate {
    pub fn compute_shares(&self, run: &mut RunContext) -> Result<AggregateShares, JointError> {
        let mut rows = Vec::new();
        for (index, join_term) in self.join_terms.iter().enumerate() {
            rows.push(run.align_local_rows(join_term, &self.list_referenced_columns(index))?);
        }
        // `values` holds this party's group keys, indexed by axis, then by fragment.
        let mut dictionaries = Vec::new();
        let mut values = Vec::new();
        for axis in &self.axes {
            let local = self.evaluate_local_keys(run, axis, &rows);
            let group_keys = local
                .iter()
                .flat_map(|batch| (0..batch.rows).map(|row| get_row_values(batch, row)));
            let mut distinct = BTreeSet::<GroupKey>::new();
            distinct.extend(group_keys);
            dictionaries.push(GroupDictionary::negotiate(run, axis, distinct)?);
            values.push(local);
        }
        let cell_count = self.count_cells(run, &dictionaries)?;

        let mut shares = vec![vec![Share::default(); cell_count]; self.measures.len()];
        for (index, fragment) in self.fragments.iter().enumerate() {
            let mut mapping = CellMapping::new(
                &self.join_terms[fragment.join_term_index],
                &rows[fragment.join_term_index],
            );
            let mut stride = 1;
            for ((axis, dictionary), values) in zip(zip(&self.axes, &dictionaries), &values) {
                mapping.add_axis(axis.sources[index], dictionary, stride, &values[index]);
                stride *= dictionary.slot_count;
            }
            let terms = self.measures.iter().enumerate();
            let terms = terms.flat_map(|(measure, polynomials)| {
                polynomials[index].iter().map(move |monomial| (measure, monomial))
            });
            mapping.add_terms(run, terms, &mut shares)?;
        }
        run.synchronize_errors()?;
        Ok(AggregateShares {
            passing_cells: self.filter_cells(run, &shares, cell_count)?,
            dictionaries,
            shares,
        })
    }

    /// Returns the columns that the fragments of one join term reference.
    fn list_referenced_columns(&self, join_term_index: usize) -> ColumnSet {
        let mut referenced = ColumnSet::new();
        for (index, fragment) in self
            .fragments
            .iter()
            .enumerate()
            .filter(|(_, fragment)| fragment.join_term_index == join_term_index)
        {
            let factors = self
                .measures
                .iter()
                .flat_map(|polynomials| &polynomials[index])
                .flat_map(|monomial| &monomial.factors);
            let exprs = factors.flat_map(|Factor { predicates, values, distinct }| {
                predicates.iter().chain(values).chain(distinct.iter().flatten())
            });
            referenced.extend(exprs.chain(&fragment.keys).flat_map(Expr::collect_columns));
        }
        referenced
    }

    /// For each fragment, evaluates the keys of `axis` on this party's `rows`. The batch is empty
    /// if this party is not the fragment's source for `axis`.
    fn evaluate_local_keys(
        &self,
        run: &mut RunContext,
        axis: &GroupAxis,
        rows: &[AlignedRows],
    ) -> Vec<Batch> {
        let local = AxisSource::Party(run.party());
        let mut data_error = None;
        let values = |(fragment, &source): (&AggregateFragment, &AxisSource)| {
            if source != local {
                return Batch::new(0, []);
            }
            let AlignedRows { attributes, rows, .. } = &rows[fragment.join_term_index];
            ExprProgram::new(&axis.list_exprs(fragment), attributes).project(rows, &mut data_error)
        };
        let values = zip(&self.fragments, &axis.sources).map(values).collect();
        run.record_error(data_error);
        values
    }

    fn count_cells(
        &self,
        run: &RunContext,
        dictionaries: &[GroupDictionary],
    ) -> Result<usize, JointError> {
        let cell_count = dictionaries
            .iter()
            .map(|dictionary| dictionary.slot_count)
            .fold(1, usize::saturating_mul);
        let (max_cells, description) =
            match self.join_terms.iter().any(|join_term| join_term.operands.len() > 1) {
                true => (MAX_JOINED_CELLS, "a join"),
                false => (MAX_CELLS, "pooled rows"),
            };
        if cell_count <= max_cells {
            return Ok(cell_count);
        }
        Err(run.make_error(format!(
            "it could have {cell_count} groups, with each party's number of values rounded up to a \
            power of two, and with no card the limit for {description} is {max_cells}; group by \
            fewer or coarser keys"
        )))
    }
}

impl<'a> CellMapping<'a> {
    fn new(join_term: &'a JoinTerm, rows: &'a AlignedRows) -> CellMapping<'a> {
        let offsets = vec![vec![0]; join_term.operands.len()];
        let row_offsets = vec![0; rows.rows.rows];
        CellMapping { join_term, rows, base_cell: 0, offsets, row_offsets }
    }

    /// Adds an axis with the given `stride`. `values` holds this party's group keys if it is the
    /// `source`.
    fn add_axis(
        &mut self,
        source: AxisSource,
        dictionary: &GroupDictionary,
        stride: usize,
        values: &Batch,
    ) {
        if let AxisSource::Constant(slot) = source {
            self.base_cell += slot * stride;
        }
        for (operand, offsets) in zip(&self.join_term.operands, &mut self.offsets) {
            if source == AxisSource::Party(operand.party) {
                let shift_offsets = |slot| offsets.iter().map(move |offset| offset + slot * stride);
                *offsets = (0..dictionary.slot_count).flat_map(shift_offsets).collect();
            }
        }
        for (row, offset) in self.row_offsets.iter_mut().enumerate().take(values.rows) {
            *offset += dictionary.slot_by_key[&get_row_values(values, row)] * stride;
        }
    }

    /// Adds each monomial in `terms` to the `shares` of its measure.
    fn add_terms<'t>(
        &self,
        run: &mut RunContext,
        terms: impl Iterator<Item = (usize, &'t Monomial)>,
        shares: &mut [Vec<Share>],
    ) -> Result<(), JointError> {
        // A batch of scalar products costs as much per product as its widest one, so batch by bit
        // width.
        let mut by_bits = BTreeMap::<Vec<u32>, Vec<(usize, &Monomial)>>::new();
        for (measure, term) in terms {
            let bits = zip(&term.factors, &self.rows.has_unique_keys)
                .map(|(factor, &has_unique_keys)| count_entry_bits(factor, has_unique_keys));
            by_bits.entry(bits.collect()).or_default().push((measure, term));
        }
        for (bits, terms) in by_bits {
            let mut products = Vec::<&[Factor]>::new();
            let indices: Vec<usize> =
                terms.iter().map(|(_, term)| find_or_push(&mut products, &term.factors)).collect();
            let totals = match self.join_term.operands.len() {
                1 => products.iter().map(|factors| self.sum_locally(run, &factors[0])).collect(),
                _ => self.compute_products(run, &bits, &products)?,
            };
            for ((measure, term), index) in zip(terms, indices) {
                for &(offset, share) in &totals[index] {
                    let share = if self.join_term.is_negative { -share } else { share };
                    shares[measure][self.base_cell + offset] += share * term.weight;
                }
            }
        }
        Ok(())
    }

    /// Returns (cell offset, sum) pairs for a join term with a single operand.
    fn sum_locally(&self, run: &mut RunContext, factor: &Factor) -> Vec<(usize, Share)> {
        let is_local = self.join_term.operands[0].party == run.party();
        let entries = is_local.then(|| self.compute_entries(run, factor)).into_iter().flatten();
        entries.map(|((offset, _), total)| (offset, Share::from(total))).collect()
    }

    /// Returns (cell offset, share of the sum) pairs for each of `products`.
    fn compute_products(
        &self,
        run: &mut RunContext,
        bits: &[u32],
        products: &[&[Factor]],
    ) -> Result<Vec<Vec<(usize, Share)>>, JointError> {
        // Each operand has one vector per (factor, offset) pair. The vector counts depend only on
        // public values.
        let mut factors = vec![Vec::<&Factor>::new(); bits.len()];
        let mut cells = Vec::new();
        for product in products {
            let mut local = vec![(0, Vec::new())];
            for ((factor, existing), offsets) in zip(zip(*product, &mut factors), &self.offsets) {
                let first = find_or_push(existing, factor) * offsets.len();
                let extend_cell = |(cell, vectors): &(usize, Vec<usize>)| {
                    let add_offset =
                        |(offset, index)| (cell + offset, [&vectors[..], &[index]].concat());
                    Vec::from_iter(zip(offsets, first..).map(add_offset))
                };
                local = local.iter().flat_map(extend_cell).collect();
            }
            cells.extend(local);
        }
        let (cells, vector_indices): (Vec<usize>, Vec<Vec<usize>>) = cells.into_iter().unzip();

        let parties = self.join_term.list_parties();
        let operand = |index: usize| Side {
            party: parties[index],
            vectors: factors[index].len() * self.offsets[index].len(),
            bits: bits[index],
        };
        let operands = Vec::from_iter((0..bits.len()).map(operand));
        let mut entries = Vec::new();
        let mut offsets = &[][..];
        if let Ok(local) = parties.binary_search(&run.party()) {
            entries.extend(factors[local].iter().map(|factor| self.compute_entries(run, factor)));
            offsets = &self.offsets[local];
        }
        let key_count = self.rows.key_count;
        let vector = |index: usize| {
            let mut vector = vec![0; key_count];
            let offset = offsets[index % offsets.len()];
            let local = entries[index / offsets.len()].range((offset, 0)..(offset + 1, 0));
            local.for_each(|(&(_, key), &entry)| vector[key as usize] = entry);
            vector
        };
        let shares =
            match run.session.scalar_products(key_count, &operands, &vector_indices, &vector) {
                // Entries never exceed their declared widths, so overflow depends only on public
                // values, and all parties fail together.
                Err(paillier::Error::Overflow) => {
                    return Err(run.make_error(PRODUCT_TOO_WIDE_REASON));
                }
                shares => shares?,
            };
        let totals = Vec::from_iter(zip(cells, shares));
        Ok(totals.chunks(totals.len() / products.len()).map(Vec::from).collect())
    }

    fn compute_entries(&self, run: &mut RunContext, factor: &Factor) -> FactorEntries {
        let AlignedRows { attributes, rows, row_key_indices, .. } = self.rows;
        let mut data_error = None;
        let matched_rows = ExprProgram::new(&factor.predicates, attributes)
            .find_matching_rows(rows, &mut data_error);
        let rows = rows.gather(&matched_rows);
        let values = ExprProgram::new(&factor.values, attributes).project(&rows, &mut data_error);
        let distinct_values = factor.distinct.as_ref();
        let distinct_values = distinct_values
            .map(|exprs| ExprProgram::new(exprs, attributes).project(&rows, &mut data_error));
        let mut entries = FactorEntries::new();
        let mut seen = HashSet::new();
        for (index, &row) in matched_rows.iter().enumerate() {
            let entry_key = (self.row_offsets[row as usize], row_key_indices[row as usize]);
            let is_new = |distinct_values: &Batch| {
                seen.insert((entry_key, encode(&get_row_values(distinct_values, index))))
            };
            if values.columns.iter().any(|column| column.is_null(index))
                || !distinct_values.as_ref().is_none_or(is_new)
            {
                continue;
            }
            let entry = entries.entry(entry_key).or_default();
            let product = values
                .columns
                .iter()
                .try_fold(1i128, |product, column| product.checked_mul(column.int(index)));
            match product.and_then(|product| entry.checked_add(product)) {
                Some(sum) => *entry = sum,
                None => data_error = data_error.or(Some(DataError::Overflow)),
            }
        }
        run.record_error(data_error);
        entries
    }
}

const PRODUCT_TOO_WIDE_REASON: &str = "the product of the parties' values could overflow a secret \
    share; give them narrower types, or give each party one row per key";

/// Returns the bit width of the entries of `factor`. It depends only on types and public metadata,
/// never on values.
fn count_entry_bits(factor: &Factor, has_unique_keys: bool) -> u32 {
    let value_bits =
        |value: &Expr| u128::BITS - value.ty().range().0.unsigned_abs().leading_zeros();
    let bits = factor.values.iter().map(value_bits).sum::<u32>();
    (bits + if has_unique_keys { 0 } else { ROW_BITS }).clamp(1, ENTRY_BITS)
}
