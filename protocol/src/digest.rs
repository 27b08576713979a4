//! Digests of values, for signatures and commitments.

use crate::message::encode;
use serde::Serialize;
pub use sha2::{Digest, Sha256};

pub type Hash = [u8; 32];

/// Returns the SHA-256 of `kind`, a zero byte, and the encoding of `value`. `kind` is a domain
/// separator, and part of the stored formats.
pub fn digest(kind: &str, value: &impl Serialize) -> Hash {
    Sha256::new_with_prefix(kind).chain_update([0]).chain_update(encode(value)).finalize().into()
}
