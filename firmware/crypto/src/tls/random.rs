//! The random number generator for handshakes.
//!
//! rustls requires a `'static` source, so all sessions in a process share one pool. That is sound
//! because each side mixes in its own entropy before it generates bytes, mixing never discards
//! existing entropy, and each output replaces the seed with a one-way function of itself. So
//! outputs never repeat, and the seed reveals nothing about earlier outputs. The pool allocates no
//! heap memory.

use chacha20::ChaCha20Rng;
use chacha20::rand_core::{Rng, SeedableRng};
use rustls::crypto::{GetRandomFailed, SecureRandom};
use spin::mutex::SpinMutex;

use crate::keys;

pub static POOL: EntropyPool = EntropyPool(SpinMutex::new(None));

/// The generator's seed. It is `None` until the first `mix_entropy`.
pub struct EntropyPool(SpinMutex<Option<[u8; 32]>>);

impl EntropyPool {
    pub fn mix_entropy(&self, entropy: &[u8; 32]) {
        let mut pool = self.0.lock();
        let seed = pool.get_or_insert_default();
        *seed = keys::hkdf(seed, entropy, b"strongroom handshake randomness");
    }
}

impl SecureRandom for EntropyPool {
    fn fill(&self, bytes: &mut [u8]) -> Result<(), GetRandomFailed> {
        let mut pool = self.0.lock();
        let seed = pool.as_mut().ok_or(GetRandomFailed)?;
        let mut generator = ChaCha20Rng::from_seed(*seed);
        generator.fill_bytes(seed);
        generator.fill_bytes(bytes);
        Ok(())
    }
}

impl core::fmt::Debug for EntropyPool {
    fn fmt(&self, f: &mut core::fmt::Formatter) -> core::fmt::Result {
        f.debug_struct("Pool").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn make_pool(entropies: &[u8]) -> EntropyPool {
        let pool = EntropyPool(SpinMutex::new(None));
        entropies.iter().for_each(|&byte| pool.mix_entropy(&[byte; 32]));
        pool
    }

    fn generate_bytes(pool: &EntropyPool) -> Option<[u8; 32]> {
        let mut bytes = [0; 32];
        pool.fill(&mut bytes).ok().map(|()| bytes)
    }

    #[test]
    fn fill_fails_without_entropy() {
        assert_eq!(generate_bytes(&make_pool(&[])), None);
    }

    #[test]
    fn output_depends_on_all_mixed_entropy() {
        assert_ne!(generate_bytes(&make_pool(&[1, 2])), generate_bytes(&make_pool(&[1, 3])));
        assert_ne!(generate_bytes(&make_pool(&[1, 2])), generate_bytes(&make_pool(&[3, 2])));
    }

    #[test]
    fn pool_retains_neither_output_nor_previous_seed() {
        let pool = make_pool(&[1]);
        let before = *pool.0.lock();
        let output = generate_bytes(&pool);
        assert!(![before, output].contains(&pool.0.lock()));
        assert_ne!(generate_bytes(&pool), output);
    }
}
