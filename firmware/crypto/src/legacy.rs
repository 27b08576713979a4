//! TDES decryption and the ANSI X9.9 and X9.19 MACs, for parties' legacy records. Strongroom's own
//! security does not depend on them.

use alloc::sync::Arc;

use cbc_mac::{CbcMac, Mac};
use des::cipher::{Array, BlockCipherDecrypt, BlockModeDecrypt, InnerIvInit, KeyInit};
use des::{Des, TdesEde3};
use retail_mac::RetailMac;
use strongroom_protocol::legacy::{
    BlockDecryptor, DesBlock, KeyBytes, KeyKind, KeySchedule, MacVerifier,
};

/// Expands a key. As in DES itself, its parity bits are ignored.
pub fn expand_key(kind: KeyKind, key: &KeyBytes) -> KeySchedule {
    fn make_mac_schedule<M: KeyInit + Mac + Clone + Send + Sync + 'static>(
        key: &[u8],
    ) -> KeySchedule {
        let mac = M::new_from_slice(&key[..M::key_size()]).expect("the key is cut to length");
        KeySchedule::Mac(Arc::new(KeyedMac(mac)))
    }
    match kind {
        KeyKind::Tdes => {
            KeySchedule::Cipher(Arc::new(Tdes(TdesEde3::new(key.expose_secret().into()))))
        }
        KeyKind::X99 => make_mac_schedule::<CbcMac<Des>>(key.expose_secret()),
        KeyKind::X919 => make_mac_schedule::<RetailMac<Des>>(key.expose_secret()),
    }
}

struct Tdes(TdesEde3);

impl BlockDecryptor for Tdes {
    fn decrypt(&self, iv: Option<&DesBlock>, blocks: &mut [DesBlock]) {
        let blocks = Array::cast_slice_from_core_mut(blocks);
        match iv {
            Some(iv) => cbc::Decryptor::inner_iv_init(&self.0, iv.into()).decrypt_blocks(blocks),
            None => self.0.decrypt_blocks(blocks),
        }
    }
}

/// A MAC state that is initialized with its key, and cloned for each message.
struct KeyedMac<M>(M);

impl<M: Mac + Clone + Send + Sync> MacVerifier for KeyedMac<M> {
    fn verify(&self, message: &[u8], mac: &[u8]) -> bool {
        // ISO 9797-1 pads an empty message to one block. The crates would encrypt no block, and
        // X9.9's MAC would then be zero under every key.
        let message = if message.is_empty() { &[0] } else { message };
        self.0.clone().chain_update(message).verify_truncated_left(mac).is_ok()
    }
}
