//! Authenticated encryption of the pages that the card stores on its host.

use strongroom_protocol::link::{PAGE_BYTES, SpillId};

use crate::cipher::{ChaCha, TAG_BYTES};

/// Size of a sealed page: the page, then its tag.
pub const SEALED_BYTES: usize = PAGE_BYTES + TAG_BYTES;

/// The page was modified, or was sealed under another key, spill id or page index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a stored page was altered, or belongs to another spill, page index or job")]
pub struct PageAuthenticationError;

/// The key for one job's pages.
///
/// Invariant: the nonce is the spill id and the page index, so each job needs a new key, and must
/// seal each (spill, page) pair at most once. That also prevents the host from reordering or
/// replaying pages.
pub struct PageKey(ChaCha);

impl PageKey {
    pub fn new(key: &[u8; 32]) -> Self {
        Self(ChaCha::new(key))
    }

    /// Encrypts the page at the start of `buffer`, and writes its tag after it.
    pub fn seal(&self, spill: SpillId, page: u32, buffer: &mut [u8; SEALED_BYTES]) {
        self.0.seal(&make_nonce(spill, page), &[], buffer);
    }

    /// Checks a sealed page, and leaves its plaintext at the start of `buffer`.
    pub fn open(
        &self,
        spill: SpillId,
        page: u32,
        buffer: &mut [u8; SEALED_BYTES],
    ) -> Result<(), PageAuthenticationError> {
        self.0.open(&make_nonce(spill, page), &[], buffer).map(drop).ok_or(PageAuthenticationError)
    }
}

fn make_nonce(spill: SpillId, page: u32) -> [u8; 12] {
    let mut nonce = [0; 12];
    nonce[4..8].copy_from_slice(&spill.0.to_be_bytes());
    nonce[8..].copy_from_slice(&page.to_be_bytes());
    nonce
}
