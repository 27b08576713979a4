//! Models that the host stores between runs, sealed for one firmware on one card.
//!
//! A sealed model is a page with an ephemeral public key, its [`SignedMetadata`] as a message, and
//! its body. Invariant: the body always has `BODY_PAGES` pages, so its size reveals nothing about
//! the training data.

use crate::contract::VerifiedContract;
use crate::failures::FailureSet;
use crate::release::get_reserved_spill;
use crate::sessions::SessionManager;
use alloc::boxed::Box;
use alloc::vec::Vec;
use strongroom_crypto::envelope::{self, EnvelopeRecipient};
use strongroom_crypto::identity::Identity;
use strongroom_crypto::model_metadata;
use strongroom_crypto::seal::PageKey;
use strongroom_protocol::digest::digest;
use strongroom_protocol::link::{JobError, PAGE_BYTES, SpillId};
use strongroom_protocol::message;
use strongroom_protocol::model_persistence::{
    ModelId, ModelMetadata, PERSISTED_MODEL_BYTES, SealingTarget, SignedMetadata,
    StoredModelReference,
};

/// The version of the metadata, and of the encoding of every kind of model.
const VERSION: u16 = 1;

/// An encoded number takes at most 1.5 times its size in memory.
const BODY_PAGES: u32 = (PERSISTED_MODEL_BYTES * 3 / 2 / PAGE_BYTES) as u32;

/// The spill id that is bound to each model in turn. Reusing it repeats no nonce, because each
/// model has its own key.
const MODEL_SPILL: SpillId = get_reserved_spill(u16::MAX);

/// A stored model whose metadata has been verified. Its body has not been read yet.
pub struct StoredModel {
    pub model_index: u16,
    id: ModelId,
    key: PageKey,
    first_body_page: u32,
}

/// The stored models that a run loads or seals. [`ModelStore::open`] makes all checks before a run
/// is consumed.
pub struct ModelStore<'a> {
    identity: &'a Identity,
    pub stored_models: Vec<StoredModel>,
    sealing_targets: Vec<(u16, EnvelopeRecipient)>,
}

fn compute_model_id(public_key: &[u8; 32]) -> ModelId {
    let hash = digest("model id", public_key);
    core::array::from_fn(|index| hash[index])
}

/// Returns the metadata of model `model_index`: written when sealing, and expected when loading.
fn build_metadata(contract: &VerifiedContract, model_index: u16, is_usable: bool) -> ModelMetadata {
    let plan = contract.plan();
    let terms = contract.terms();
    let model = &plan.models[usize::from(model_index)];
    let trainers = plan.find_trainers().swap_remove(model_index.into());
    let mut keys: Vec<_> =
        trainers.iter().map(|&party| terms.party_keys.get(usize::from(party))).collect();
    keys.sort_unstable();
    let contract_digest = model
        .persistence
        .stored_model
        .as_ref()
        .map_or(terms.text_hash, |reference| reference.text_hash);
    ModelMetadata {
        version: VERSION,
        contract_digest,
        schema_digest: model.compute_schema_digest(),
        trainers_digest: digest("trainers", &keys),
        is_usable,
    }
}

impl<'a> ModelStore<'a> {
    pub fn open(
        sessions: &mut SessionManager,
        contract: &VerifiedContract,
        identity: &'a Identity,
    ) -> Result<Self, JobError> {
        let mut stored_models = Vec::new();
        let mut sealing_targets = Vec::new();
        for (model, model_index) in contract.plan().models.iter().zip(0..) {
            if let Some(reference) = &model.persistence.stored_model {
                stored_models.push(StoredModel::open(
                    sessions,
                    contract,
                    identity,
                    model_index,
                    reference,
                )?);
            }
            let chain = match &model.persistence.seal_for {
                Some(SealingTarget::ThisFirmware) => identity.chain(),
                Some(SealingTarget::Other([firmware, device])) => [&firmware[..], device],
                None => continue,
            };
            let recipient =
                EnvelopeRecipient::from_chain(chain, &identity.attestation().factory_key);
            sealing_targets.push((model_index, recipient.ok_or(JobError::InvalidSealingTarget)?));
        }
        Ok(ModelStore { identity, stored_models, sealing_targets })
    }

    /// Seals and stores `bodies`, the encodings of the models in `sealing_targets`. Returns their
    /// indexes and ids.
    pub fn seal_models(
        &self,
        sessions: &mut SessionManager,
        contract: &VerifiedContract,
        bodies: &[Vec<u8>],
        failures: &FailureSet,
        secret: &[u8; 32],
    ) -> Result<Vec<(u16, ModelId)>, JobError> {
        let mut sealed = Vec::new();
        for (&(model_index, ref recipient), body) in self.sealing_targets.iter().zip(bodies) {
            let (public_key, key) = recipient.seal(&digest("model key", &(secret, model_index)));
            let id = compute_model_id(&public_key);
            let is_usable = failures.run.or(failures.models[usize::from(model_index)]).is_none();
            sessions.host.bind_model(MODEL_SPILL, &id, true)?;
            sessions.host.store_page(MODEL_SPILL, 0, &public_key)?;
            let mut page_index = 0;
            let mut store_page = |page: &_| {
                page_index += 1;
                sessions.store_page(&key, MODEL_SPILL, page_index, page)
            };
            let metadata = build_metadata(contract, model_index, is_usable);
            message::write(&model_metadata::sign(metadata, &id, self.identity), &mut store_page)?;
            let mut chunks = body.chunks(PAGE_BYTES);
            let mut page = Box::new([0; PAGE_BYTES]);
            for _ in 0..BODY_PAGES {
                let chunk = chunks.next().unwrap_or_default();
                page.fill(0);
                page[..chunk.len()].copy_from_slice(chunk);
                store_page(&page)?;
            }
            if chunks.next().is_some() {
                return Err(JobError::Limit);
            }
            sealed.push((model_index, id));
        }
        Ok(sealed)
    }
}

impl StoredModel {
    fn open(
        sessions: &mut SessionManager,
        contract: &VerifiedContract,
        identity: &Identity,
        model_index: u16,
        reference: &StoredModelReference,
    ) -> Result<StoredModel, JobError> {
        let id = reference.get_model_id(contract.parameters()).ok_or(JobError::ModelNotFound)?;
        sessions.host.bind_model(MODEL_SPILL, &id, false)?;
        sessions.host.request_pages(MODEL_SPILL, 0, 1)?;
        let public_key = sessions
            .read_response()?
            .try_into()
            .ok()
            .filter(|public_key| compute_model_id(public_key) == id);
        let key = envelope::open(identity, &public_key.ok_or(JobError::ModelNotFound)?);
        let mut first_page = 1;
        let signed_metadata = message::read(|bytes| {
            sessions.host.request_pages(MODEL_SPILL, first_page, 1)?;
            bytes.extend(sessions.load_page(&key, MODEL_SPILL, first_page)?);
            first_page += 1;
            Ok(())
        });
        let is_acceptable = |signed_metadata: &SignedMetadata| {
            let mut sealers = reference.sealer.into_iter().chain([identity.attestation()]);
            signed_metadata.metadata == build_metadata(contract, model_index, true)
                && sealers.any(|card| model_metadata::is_signed_by(signed_metadata, &id, &card))
        };
        match signed_metadata {
            Ok(Some(signed_metadata)) if is_acceptable(&signed_metadata) => {
                Ok(StoredModel { model_index, id, key, first_body_page: first_page })
            }
            Ok(_) => Err(JobError::ModelMismatch),
            Err(JobError::Spill) => Err(JobError::ModelNotFound),
            Err(error) => Err(error),
        }
    }

    /// Returns the model's encoding, zero-padded to `BODY_PAGES` pages.
    pub fn load_body(&self, sessions: &mut SessionManager) -> Result<Vec<u8>, JobError> {
        let mut body = Vec::with_capacity(BODY_PAGES as usize * PAGE_BYTES);
        sessions.host.bind_model(MODEL_SPILL, &self.id, false)?;
        sessions.host.request_pages(MODEL_SPILL, self.first_body_page, BODY_PAGES)?;
        for page_index in self.first_body_page..self.first_body_page + BODY_PAGES {
            body.extend(sessions.load_page(&self.key, MODEL_SPILL, page_index)?);
        }
        Ok(body)
    }
}
