//! Signs and verifies the metadata of a sealed model.

use strongroom_protocol::attestation::Attestation;
use strongroom_protocol::digest::{Hash, digest};
use strongroom_protocol::model_persistence::{ModelId, ModelMetadata, SignedMetadata};

use crate::identity::{Identity, verify_firmware_signature};

pub fn sign(metadata: ModelMetadata, id: &ModelId, identity: &Identity) -> SignedMetadata {
    let signature = identity.sign(&compute_digest(&metadata, id)).into();
    SignedMetadata { metadata, chain: identity.chain().map(Into::into), signature }
}

/// Whether the firmware and device of `card` signed the metadata for the model `id`.
pub fn is_signed_by(signed: &SignedMetadata, id: &ModelId, card: &Attestation) -> bool {
    let SignedMetadata { metadata, chain: [firmware, device], signature } = signed;
    verify_firmware_signature(
        [firmware, device],
        &card.factory_key,
        &card.device_key,
        &compute_digest(metadata, id),
        signature,
    ) == Some(card.firmware)
}

fn compute_digest(metadata: &ModelMetadata, id: &ModelId) -> Hash {
    digest("model label", &(metadata, id))
}
