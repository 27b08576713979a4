//! Scalar products of several parties' vectors.
//!
//! A single product of two sides uses Paillier, whose traffic barely grows with the entry width.
//! Everything else uses oblivious transfer, which needs far less computation: each side in turn
//! multiplies the earlier sides' shares of every row by its own entry, one bit plane at a time.

use crate::ring::{self, Ring};
use crate::{Circle, Error, Share, bit_length, require, share};
use crypto_bigint::{U256, U512};
use std::cmp::Reverse;
use std::collections::BTreeSet;

/// The approximate traffic between two parties for one chunk of rows.
const CHUNK_BYTES: usize = 2 << 20;

/// The approximate memory for one party's vectors in one batch of products.
const VECTOR_BYTES: usize = 256 << 20;

/// The bytes that the receiver sends for each oblivious transfer.
const TRANSFER_BYTES: usize = 16;

/// The public description of one party's operands in a set of scalar products.
#[derive(Clone, Copy, Debug)]
pub struct Side {
    pub party: u16,
    pub vectors: usize,
    /// 1 if every entry is 0 or 1. Otherwise entries are signed, and this is their maximum width
    /// excluding the sign, up to 127.
    pub bits: u32,
}

/// Returns this party's vector at an index. Called on demand, so that not all vectors are in
/// memory.
pub type Vectors<'a> = &'a (dyn Fn(usize) -> Vec<i128> + Sync);

impl Side {
    fn is_signed(self) -> bool {
        self.bits != 1
    }

    /// The width of an entry in bits, including any sign.
    pub(crate) fn bit_planes(self) -> u32 {
        self.bits + u32::from(self.is_signed())
    }

    /// Adding this makes every entry nonnegative.
    pub(crate) fn bias(self) -> u128 {
        u128::from(self.is_signed()) << self.bits
    }

    fn entry_bytes(self) -> usize {
        self.bit_planes().div_ceil(8) as usize
    }
}

/// A vector whose entries are stored biased, in `Side::entry_bytes` bytes each.
pub struct BiasedVector {
    pub side: Side,
    biased_bytes: Vec<u8>,
}

impl BiasedVector {
    fn new(side: Side, rows: usize, entries: Vec<i128>) -> Result<BiasedVector, Error> {
        require(entries.len() == rows, "a vector needs one entry for each row")?;
        let mut biased_bytes = Vec::with_capacity(rows * side.entry_bytes());
        let mut all_bits = 0;
        for entry in entries {
            let entry = side.bias().wrapping_add_signed(entry);
            all_bits |= entry;
            biased_bytes.extend(entry.to_le_bytes().into_iter().take(side.entry_bytes()));
        }
        let fits = all_bits.unbounded_shr(side.bit_planes()) == 0;
        if fits { Ok(BiasedVector { side, biased_bytes }) } else { Err(Error::Overflow) }
    }

    /// The entry at `row`, plus `Side::bias`.
    pub fn get_biased(&self, row: usize) -> u128 {
        let length = self.side.entry_bytes();
        self.biased_bytes[row * length..][..length]
            .iter()
            .rfold(0, |accumulator, &it| accumulator << 8 | u128::from(it))
    }

    pub fn get(&self, row: usize) -> i128 {
        self.get_biased(row).wrapping_sub(self.side.bias()) as i128
    }
}

impl Circle<'_> {
    /// Returns a share of each of `products`: the sum over the rows of the product of one entry
    /// from each side. `products[i][j]` is the index of the vector that side `j` contributes to
    /// product `i`. There may be any number of sides, each from a different party.
    pub fn scalar_products(
        &mut self,
        rows: usize,
        sides: &[Side],
        products: &[Vec<usize>],
        local_vectors: Vectors,
    ) -> Result<Vec<Share>, Error> {
        let bits = self.validate_product_bits(rows, sides, products)?;
        // Every side but the first costs one transfer for each bit, so the widest goes first.
        let mut order = Vec::from_iter(0..sides.len());
        order.sort_by_key(|&side| Reverse((sides[side].bit_planes(), sides[side].vectors)));
        let sides = Vec::from_iter(order.iter().map(|&side| sides[side]));
        let reorder = |product: &Vec<usize>| order.iter().map(|&side| product[side]).collect();
        let products: Vec<Vec<usize>> = products.iter().map(reorder).collect();

        let side_index = sides.iter().position(|side| side.party == self.party());
        let shares = match (side_index, &sides[..], &products[..]) {
            (_, [], _) if self.party() == 0 => vec![U512::from_u64(rows as u64); products.len()],
            (None, ..) => vec![U512::ZERO; products.len()],
            _ if rows == 0 => vec![U512::ZERO; products.len()],
            (Some(side_index), &[alice, bob], [product]) => {
                let entries =
                    BiasedVector::new(sides[side_index], rows, local_vectors(product[side_index]))?;
                vec![self.compute_packed_product(rows, [alice, bob], &entries)?]
            }
            (Some(side_index), ..) => {
                let job =
                    OtProductJob { row_count: rows, sides: &sides, side_index, local_vectors };
                // `extend_shares` needs a sign bit and one spare bit.
                match bits + 2 {
                    ..=16 => job.run::<u16>(self, &products),
                    17..=32 => job.run::<u32>(self, &products),
                    33..=64 => job.run::<u64>(self, &products),
                    65..=128 => job.run::<u128>(self, &products),
                    129..=256 => job.run::<U256>(self, &products),
                    _ => job.run::<U512>(self, &products),
                }?
            }
        };
        Ok(shares.into_iter().map(|share| Share::new(share, bits)).collect())
    }

    /// Counts the rows at which every one of `participants` has `true`, and reveals the count to
    /// the parties `to`.
    pub fn frequency(
        &mut self,
        participants: &[u16],
        rows: usize,
        local_bits: &[bool],
        to: &[u16],
    ) -> Result<Option<u64>, Error> {
        let side = |party| Side { party, vectors: 1, bits: 1 };
        let sides = Vec::from_iter(self.normalize_parties(participants)?.into_iter().map(side));
        let entries = |_| local_bits.iter().map(|&bit| bit.into()).collect();
        let shares = self.scalar_products(rows, &sides, &[vec![0; sides.len()]], &entries)?;
        let count = |totals: Vec<i128>| totals[0].try_into().map_err(|_| Error::Overflow);
        self.sum(&shares, to)?.map(count).transpose()
    }

    /// Validates the public arguments, and returns `bits` such that every product's magnitude is
    /// below 2^`bits`.
    fn validate_product_bits(
        &self,
        rows: usize,
        sides: &[Side],
        products: &[Vec<usize>],
    ) -> Result<u32, Error> {
        let parties =
            self.normalize_parties(&Vec::from_iter(sides.iter().map(|side| side.party)))?;
        require(parties.len() == sides.len(), "a party has two sides")?;
        require(sides.iter().all(|side| side.bits <= 127), "entries have at most 127 bits")?;
        let is_valid_product = |product: &Vec<usize>| {
            product.len() == sides.len()
                && product.iter().zip(sides).all(|(&vector, side)| vector < side.vectors)
        };
        require(products.iter().all(is_valid_product), "a product names one vector of each side")?;
        let bits = bit_length(rows) + sides.iter().map(|side| side.bit_planes() - 1).sum::<u32>();
        if bits <= share::MAX_SHARE_BITS { Ok(bits) } else { Err(Error::Overflow) }
    }
}

/// Scalar products by oblivious transfer, at the party that owns `sides[side_index]`.
struct OtProductJob<'a> {
    row_count: usize,
    sides: &'a [Side],
    side_index: usize,
    local_vectors: Vectors<'a>,
}

/// One of a side's vectors, times a term of the previous side. Products with a common prefix share
/// terms.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Term {
    vector: usize,
    previous_term: usize,
}

/// Splits a side's sorted terms into runs that use the same vector.
fn group_by_vector(terms: &[Term]) -> impl Iterator<Item = &[Term]> {
    terms.chunk_by(|one, other| one.vector == other.vector)
}

impl OtProductJob<'_> {
    fn run<W: Ring>(
        &self,
        session: &mut Circle,
        products: &[Vec<usize>],
    ) -> Result<Vec<U512>, Error> {
        let mut order = Vec::from_iter(0..products.len());
        order.sort_by_key(|&product| &products[product]);
        let sorted = Vec::from_iter(order.iter().map(|&product| &products[product][..]));
        let participants = Vec::from_iter(self.sides.iter().map(|side| side.party));
        let mut shares = vec![U512::ZERO; products.len()];
        let mut done_count = 0;
        while done_count < sorted.len() {
            let batch =
                &sorted[done_count..][..self.compute_batch_length::<W>(&sorted[done_count..])];
            let totals = self.compute_totals::<W>(session, batch)?;
            for (share, &product) in
                session.extend_shares(&participants, &totals)?.into_iter().zip(&order[done_count..])
            {
                shares[product] = share;
            }
            done_count += batch.len();
        }
        Ok(shares)
    }

    /// The length of the longest prefix of `products` within the memory limits, and at least 1.
    fn compute_batch_length<W: Ring>(&self, products: &[&[usize]]) -> usize {
        let planes = self.sides.get(1).map_or(1, |side| side.bit_planes() as usize);
        let mut used = vec![BTreeSet::new(); self.sides.len()];
        let fits = |product: &&&[usize]| {
            self.sides.iter().zip(&mut used).zip(**product).all(|((side, used), &vector)| {
                used.insert(vector);
                used.len() * self.row_count * side.entry_bytes() <= VECTOR_BYTES
            })
        };
        products.iter().take(CHUNK_BYTES / (planes * W::BYTES)).take_while(fits).count().max(1)
    }

    fn compute_totals<W: Ring>(
        &self,
        session: &mut Circle,
        batch: &[&[usize]],
    ) -> Result<Vec<W>, Error> {
        let mut terms = vec![];
        let mut last_terms = vec![0; batch.len()];
        let mut row_bytes = 0;
        for (side_index, side) in self.sides.iter().enumerate() {
            let term = |(product, &previous_term): (&&[usize], _)| Term {
                vector: product[side_index],
                previous_term,
            };
            let needed = Vec::from_iter(batch.iter().zip(&last_terms).map(term));
            let distinct = Vec::from_iter(BTreeSet::from_iter(needed.iter().copied()));
            last_terms =
                needed.iter().map(|term| distinct.partition_point(|it| it < term)).collect();
            let plane_bytes =
                distinct.len() * W::BYTES + group_by_vector(&distinct).count() * TRANSFER_BYTES;
            let planes = if side_index == 0 { 1 } else { side.bit_planes() as usize };
            row_bytes = row_bytes.max(planes * plane_bytes);
            terms.push(distinct);
        }
        let load = |run: &[Term]| {
            BiasedVector::new(
                self.sides[self.side_index],
                self.row_count,
                (self.local_vectors)(run[0].vector),
            )
        };
        let vectors =
            group_by_vector(&terms[self.side_index]).map(load).collect::<Result<Vec<_>, _>>()?;

        let mut totals = vec![W::default(); terms[terms.len() - 1].len()];
        let chunk = (CHUNK_BYTES / row_bytes).max(1);
        for first in (0..self.row_count).step_by(chunk) {
            let rows = first..self.row_count.min(first + chunk);
            let local_entries =
                Vec::from_iter(rows.flat_map(|row| vectors.iter().map(move |it| it.get(row))));
            let mut shares = match self.side_index {
                0 => local_entries.iter().map(|&entry| W::from_signed(entry)).collect(),
                side_index => {
                    self.multiply_as_receiver(session, &terms[side_index], &local_entries)?
                }
            };
            for later in self.side_index + 1..self.sides.len() {
                let rows = shares.chunks(terms[later - 1].len());
                shares = multiply_as_sender(session, self.sides[later], &terms[later], rows)?;
            }
            shares.chunks(totals.len()).for_each(|row| ring::add_assign(&mut totals, row));
        }
        Ok(last_terms.into_iter().map(|term| totals[term]).collect())
    }

    /// Multiplies each earlier side's shares by this party's `entries`, which are in row-major
    /// order.
    fn multiply_as_receiver<W: Ring>(
        &self,
        session: &mut Circle,
        terms: &[Term],
        entries: &[i128],
    ) -> Result<Vec<W>, Error> {
        let side = self.sides[self.side_index];
        let bits_of =
            |&entry: &i128| (0..side.bit_planes()).map(move |plane| (entry >> plane) as u8);
        let bits = Vec::from_iter(entries.iter().flat_map(bits_of));
        let lengths =
            compute_run_lengths(side, terms, entries.len() / group_by_vector(terms).count());
        let mut products = vec![W::default(); lengths.iter().sum()];
        for earlier in &self.sides[..self.side_index] {
            ring::add_assign(
                &mut products,
                &session.receive_correlated_ot(earlier.party, &lengths, &bits)?,
            );
        }
        Ok(sum_bit_planes(side, &lengths, products))
    }
}

/// The counterpart of `multiply_as_receiver`: multiplies each row's shares by the entries of the
/// later `side`.
fn multiply_as_sender<'a, W: Ring + 'a>(
    session: &mut Circle,
    side: Side,
    terms: &[Term],
    rows: impl ExactSizeIterator<Item = &'a [W]>,
) -> Result<Vec<W>, Error> {
    let lengths = compute_run_lengths(side, terms, rows.len());
    let mut words = Vec::with_capacity(lengths.iter().sum());
    let runs = Vec::from_iter(group_by_vector(terms));
    for row in rows {
        for run in &runs {
            for plane in 0..side.bit_planes() {
                let weighted = run.iter().map(|term| row[term.previous_term].shift_left(plane));
                // In two's complement, the sign bit has negative weight.
                if side.is_signed() && plane == side.bits {
                    words.extend(weighted.map(W::negate));
                } else {
                    words.extend(weighted);
                }
            }
        }
    }
    Ok(sum_bit_planes(side, &lengths, session.send_correlated_ot(side.party, &lengths, &words)?))
}

/// There is a transfer for each row, vector and bit, in that order.
fn compute_run_lengths(side: Side, terms: &[Term], rows: usize) -> Vec<usize> {
    let planes = |run: &[Term]| std::iter::repeat_n(run.len(), side.bit_planes() as usize);
    Vec::from_iter(group_by_vector(terms).flat_map(planes)).repeat(rows)
}

/// Sums the per-bit products of each entry into its full product.
fn sum_bit_planes<W: Ring>(side: Side, lengths: &[usize], products: Vec<W>) -> Vec<W> {
    let planes = side.bit_planes() as usize;
    if planes == 1 {
        return products;
    }
    let mut sums = vec![W::default(); products.len() / planes];
    let mut done_count = 0;
    for &length in lengths.iter().step_by(planes) {
        for plane in products[done_count * planes..].chunks(length).take(planes) {
            ring::add_assign(&mut sums[done_count..], plane);
        }
        done_count += length;
    }
    sums
}
