//! Secure multi-party computation primitives for jobs with no card. They are secure against
//! semi-honest parties, which follow the protocols.
//!
//! Every party must make the same calls on its [`Circle`], in the same order and with the same
//! public arguments, including calls in which it has no input.

#![forbid(unsafe_code)]

mod cryptosystem;
mod gmw_compare;
mod okvs;
mod oprf;
mod ot_extension;
mod paillier_dot_product;
mod products;
mod psi;
mod ring;
mod secure_sum;
mod share;
mod share_extension;
mod subset_product_table;
#[cfg(test)]
mod tests;
mod transport;

pub use products::{Side, Vectors};
pub use share::{MAX_SHARE_BITS, Share};
pub use transport::{Lines, in_process};

use chacha20::ChaCha20Rng;
use chacha20::rand_core::SeedableRng;
use std::collections::{BTreeMap, BTreeSet};
use std::io;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the connection to another party broke: {0}")]
    Line(#[from] io::Error),
    #[error("party number {0} sent something that the protocol does not allow")]
    Protocol(u16),
    #[error("a number is too large")]
    Overflow,
    #[error("invalid argument to a protocol: {0}")]
    Call(&'static str),
}

/// One party's MPC session. Paillier keys and base oblivious transfers are set up on first use, and
/// reused for the rest of the session.
pub struct Circle<'a> {
    transport: &'a mut dyn Lines,
    keys: paillier_dot_product::KeyCache,
    ot_senders: BTreeMap<u16, ot_extension::OtSender>,
    ot_receivers: BTreeMap<u16, ot_extension::OtReceiver>,
}

impl<'a> Circle<'a> {
    pub fn new(lines: &'a mut dyn Lines) -> Circle<'a> {
        let (keys, ot_senders, ot_receivers) = Default::default();
        Circle { transport: lines, keys, ot_senders, ot_receivers }
    }

    pub fn party(&self) -> u16 {
        self.transport.party()
    }

    pub fn parties(&self) -> u16 {
        self.transport.parties()
    }

    fn list_all_parties(&self) -> Vec<u16> {
        (0..self.parties()).collect()
    }

    /// Sorts and deduplicates `parties`. Fails if an index is out of range.
    fn normalize_parties(&self, parties: &[u16]) -> Result<Vec<u16>, Error> {
        require(parties.iter().all(|&party| party < self.parties()), "there is no such party")?;
        Ok(BTreeSet::from_iter(parties.iter().copied()).into_iter().collect())
    }
}

fn require(condition: bool, message: &'static str) -> Result<(), Error> {
    if condition { Ok(()) } else { Err(Error::Call(message)) }
}

fn generate_random_bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("the system has a random source");
    bytes
}

fn create_rng() -> ChaCha20Rng {
    ChaCha20Rng::from_seed(generate_random_bytes())
}

fn bit_length(number: usize) -> u32 {
    usize::BITS - number.leading_zeros()
}
