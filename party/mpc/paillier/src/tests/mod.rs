mod correctness;
mod malformed;
mod phe;
mod transcripts;

use crate::{Circle, Lines, Side, in_process};
use std::io;

/// Runs every party in a thread of its own.
fn run_parties<T: Send>(parties: u16, party: impl Fn(&mut Circle) -> T + Sync) -> Vec<T> {
    run_parties_with_transcripts(parties, |_, _| {}, party)
        .into_iter()
        .map(|(result, _)| result)
        .collect()
}

/// What a party received, and from whom.
type Transcript = Vec<(u16, Vec<u8>)>;

/// Also returns each party's transcript. Before each message is delivered, `alter` gets the
/// receiver's index and its transcript, which ends with that message.
fn run_parties_with_transcripts<T: Send>(
    parties: u16,
    alter: impl Fn(u16, &mut Transcript) + Sync,
    party: impl Fn(&mut Circle) -> T + Sync,
) -> Vec<(T, Transcript)> {
    let alter = &alter;
    let party = &party;
    std::thread::scope(|scope| {
        let start = |lines| {
            scope.spawn(move || {
                let mut transport = RecordingTransport { inner: lines, alter, transcript: vec![] };
                let result = party(&mut Circle::new(&mut transport));
                (result, transport.transcript)
            })
        };
        let threads = Vec::from_iter(in_process(parties).into_iter().map(start));
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

struct RecordingTransport<'a> {
    inner: Box<dyn Lines + Send>,
    alter: &'a dyn Fn(u16, &mut Transcript),
    transcript: Transcript,
}

impl Lines for RecordingTransport<'_> {
    fn party(&self) -> u16 {
        self.inner.party()
    }

    fn parties(&self) -> u16 {
        self.inner.parties()
    }

    fn send(&mut self, to: u16, message: &[u8]) -> io::Result<()> {
        self.inner.send(to, message)
    }

    fn receive(&mut self, from: u16) -> io::Result<Vec<u8>> {
        self.transcript.push((from, self.inner.receive(from)?));
        (self.alter)(self.inner.party(), &mut self.transcript);
        Ok(self.transcript.last().unwrap().1.clone())
    }
}

/// The minimum and maximum entry of a side with this `Side::bits`.
fn get_entry_range(bits: u32) -> [i128; 2] {
    if bits == 1 { [0, 1] } else { [-1 << bits, !(-1 << bits)] }
}

/// A random entry, which is the minimum or the maximum half of the time.
fn sample_entry(rng: &mut fastrand::Rng, bits: u32) -> i128 {
    let [min, max] = get_entry_range(bits);
    [min, max, rng.i128(min..=max), rng.i128(min..=max)][rng.usize(..4)]
}

/// Scalar products, with every party's vectors.
struct ProductCase {
    rows: usize,
    sides: Vec<Side>,
    vectors: Vec<Vec<Vec<i128>>>,
    products: Vec<Vec<usize>>,
}

impl ProductCase {
    fn random(
        rng: &mut fastrand::Rng,
        rows: usize,
        sides: Vec<Side>,
        product_count: usize,
    ) -> Self {
        let mut vector = |bits| Vec::from_iter((0..rows).map(|_| sample_entry(rng, bits)));
        let vectors = |side: &Side| (0..side.vectors).map(|_| vector(side.bits)).collect();
        let vectors = sides.iter().map(vectors).collect();
        let product = |_| sides.iter().map(|side| rng.usize(..side.vectors)).collect();
        ProductCase { rows, vectors, products: (0..product_count).map(product).collect(), sides }
    }

    fn compute_shares(&self, session: &mut Circle) -> Result<Vec<crate::Share>, crate::Error> {
        let index = self.sides.iter().position(|side| side.party == session.party());
        let local = |vector: usize| self.vectors[index.unwrap()][vector].clone();
        session.scalar_products(self.rows, &self.sides, &self.products, &local)
    }
}

fn create_side(party: u16, vectors: usize, bits: u32) -> Side {
    Side { party, vectors, bits }
}
