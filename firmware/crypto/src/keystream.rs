//! The `chacha20` crate's keystream, applied a word at a time.
//!
//! That crate XORs bytewise through a copy of each block, and relies on auto-vectorization. The
//! card has no SIMD unit.

use chacha20::ChaCha20;
use chacha20::cipher::consts::{U12, U32};
use chacha20::cipher::{
    InOutBuf, IvSizeUser, KeyIvInit, KeySizeUser, OverflowError, SeekNum, StreamCipher,
    StreamCipherError, StreamCipherSeek,
};

/// The keystream bytes per call: enough to amortize the call, and small next to the 16 KB cache.
const BATCH_BYTES: usize = 1024;

/// Has the same output as [`ChaCha20`]. `linker.ld` places its inner loop by this type's name.
pub struct WordwiseChaCha20(ChaCha20);

impl StreamCipher for WordwiseChaCha20 {
    fn unchecked_apply_keystream_inout(&mut self, buffer: InOutBuf<u8>) {
        let (batches, rest) = buffer.into_out_with_copied_in().as_chunks_mut::<BATCH_BYTES>();
        if !batches.is_empty() {
            let mut keystream = [0; BATCH_BYTES];
            for batch in batches {
                self.0.unchecked_write_keystream(&mut keystream);
                xor(batch, &keystream);
            }
        }
        self.0.unchecked_apply_keystream(rest);
    }

    fn unchecked_write_keystream(&mut self, buffer: &mut [u8]) {
        self.0.unchecked_write_keystream(buffer);
    }

    fn check_remaining(&self, bytes: usize) -> Result<(), StreamCipherError> {
        self.0.check_remaining(bytes)
    }
}

fn xor(text: &mut [u8; BATCH_BYTES], keystream: &[u8; BATCH_BYTES]) {
    for (text, key) in text.as_chunks_mut::<64>().0.iter_mut().zip(keystream.as_chunks::<64>().0) {
        for (word, key) in text.as_chunks_mut().0.iter_mut().zip(key.as_chunks().0) {
            *word = (u32::from_ne_bytes(*word) ^ u32::from_ne_bytes(*key)).to_ne_bytes();
        }
    }
}

impl StreamCipherSeek for WordwiseChaCha20 {
    fn try_current_pos<T: SeekNum>(&self) -> Result<T, OverflowError> {
        self.0.try_current_pos()
    }

    fn try_seek<T: SeekNum>(&mut self, position: T) -> Result<(), StreamCipherError> {
        self.0.try_seek(position)
    }
}

impl KeyIvInit for WordwiseChaCha20 {
    fn new(key: &chacha20::Key, nonce: &chacha20::Nonce) -> Self {
        Self(ChaCha20::new(key, nonce))
    }
}

impl KeySizeUser for WordwiseChaCha20 {
    type KeySize = U32;
}

impl IvSizeUser for WordwiseChaCha20 {
    type IvSize = U12;
}
