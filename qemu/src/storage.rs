//! A card's non-volatile state.

use std::sync::Arc;

use strongroom_boot::image::ImageHeader;
use strongroom_boot::key_memory::{DeviceSecret, KeyMemory};
use strongroom_boot::slots::FlashSlot;
use strongroom_crypto::authority::{FirmwareSigningKey, ManufacturerKey};
use strongroom_crypto::identity::derive_device_public_key;
use strongroom_protocol::wire::enclosure::KEY_MEMORY_BYTES;
use zeroize::Zeroizing;

use crate::{EnclosureError, StateDirectory};

/// A snapshot of flash and key memory, for one power-on.
pub struct CardStorage {
    /// Each slot up to the end of its image. The rest reads as zeros, and costs nothing to load.
    pub(crate) slots: [Vec<u8>; 2],
    pub(crate) key_memory: Zeroizing<[u8; KEY_MEMORY_BYTES]>,
    pub(crate) ledger: Vec<u8>,
    pub(crate) directory: Option<Arc<StateDirectory>>,
}

impl CardStorage {
    /// Loads the current contents of `directory`. The card's writes to key memory are persisted
    /// there.
    pub fn load(directory: &Arc<StateDirectory>) -> Result<Self, EnclosureError> {
        Ok(Self {
            slots: [directory.read_slot(FlashSlot::A)?, directory.read_slot(FlashSlot::B)?],
            key_memory: directory.read_key_memory()?.to_bytes(),
            ledger: directory.read_ledger()?,
            directory: Some(directory.clone()),
        })
    }

    /// Creates an in-memory card, certified and flashed with keys derived from `secret`. Also
    /// returns its key memory.
    pub fn new_ephemeral(
        firmware: &[u8],
        secret: &[u8; 32],
    ) -> Result<(Self, KeyMemory), EnclosureError> {
        Self::new_ephemeral_sibling(firmware, secret, secret)
    }

    /// Creates an in-memory card with the factory and owner of the card whose secret is
    /// `sibling_secret`.
    pub fn new_ephemeral_sibling(
        firmware: &[u8],
        sibling_secret: &[u8; 32],
        secret: &[u8; 32],
    ) -> Result<(Self, KeyMemory), EnclosureError> {
        let factory = ManufacturerKey::derive_ephemeral(sibling_secret);
        let owner = FirmwareSigningKey::derive_ephemeral(sibling_secret);
        let header = ImageHeader::sign(&owner, 1, firmware)?;
        let device_key = derive_device_public_key(secret);
        let keys = KeyMemory {
            secret: DeviceSecret::Provisioned(Zeroizing::new(*secret)),
            owner_key: owner.public_key(),
            factory_key: factory.public_key(),
            device_key,
            certificate: factory.certify_device(&device_key),
            installed: header.firmware_version,
            slot: FlashSlot::A,
        };
        let slots = [[&header.to_bytes(), firmware].concat(), Vec::new()];
        Ok((Self { slots, key_memory: keys.to_bytes(), ledger: Vec::new(), directory: None }, keys))
    }
}
