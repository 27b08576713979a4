//! Models that are persisted across runs.

use crate::attestation::Attestation;
use crate::digest::{Hash, digest};
use crate::expr::Expr;
use crate::logical_plan::{LogicalPlan, Operator, ScanSource};
use crate::model_spec::ModelTableFunction;
use crate::plan::{Model, Plan};
use crate::types::Value;
use alloc::collections::BTreeSet;
use alloc::vec::Vec;
use serde::{Deserialize, Serialize};

/// The memory budget of a persisted model, both in the run that trains it and in later runs.
pub const PERSISTED_MODEL_BYTES: usize = 3 << 20;

/// The maximum number of models that one plan persists or loads.
pub const MAX_PERSISTED_MODELS: usize = 4;

/// Identifies a sealed model. Only the card that sealed it can produce valid pages for this id.
pub type ModelId = [u8; 16];

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ModelPersistence {
    /// If `Some`, the model is loaded instead of trained, and its training query only defines the
    /// schema.
    pub stored_model: Option<StoredModelReference>,
    pub seal_for: Option<SealingTarget>,
}

/// The conditions that a model from an earlier run must satisfy: the contract's `kept_by`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredModelReference {
    /// SHA-256 of the text of the contract that trained it.
    pub text_hash: Hash,
    /// A card and firmware that may have sealed the model, in addition to the current ones.
    pub sealer: Option<Attestation>,
    /// The parties whose data trained the model, as indices in this plan. Their keys must be
    /// unchanged.
    pub trainers: Vec<u16>,
    /// The index of the parameter whose value is the model id, in hex.
    pub parameter: u16,
}

/// The only firmware and card that can decrypt a sealed model.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SealingTarget {
    ThisFirmware,
    /// The firmware certificate and the device certificate, which must be from this card's factory.
    Other([Vec<u8>; 2]),
}

/// Identifies a sealed model, and the parties that must sign any contract that uses it.
#[derive(PartialEq, Serialize, Deserialize)]
pub struct ModelMetadata {
    /// Must be the first field in every version.
    pub version: u16,
    /// The digest of the text of the contract that trained the model.
    pub contract_digest: Hash,
    pub schema_digest: Hash,
    /// The digest of the trainers' sorted public keys.
    pub trainers_digest: Hash,
    /// False if the run failed. Its models are still stored, so that the host cannot observe the
    /// failure.
    pub is_usable: bool,
}

/// Anyone can encrypt for a firmware's public key, so the sealing card signs the metadata and the
/// model id.
#[derive(Serialize, Deserialize)]
pub struct SignedMetadata {
    pub metadata: ModelMetadata,
    pub chain: [Vec<u8>; 2],
    pub signature: Vec<u8>,
}

impl StoredModelReference {
    /// Returns the id that a run's `parameters` select, or `None` if that value is not an id.
    pub fn get_model_id(&self, parameters: &[Value]) -> Option<ModelId> {
        let Value::Text(hex) = parameters.get(usize::from(self.parameter))? else { return None };
        u128::from_str_radix(hex, 16).ok().map(u128::to_be_bytes)
    }
}

impl ModelPersistence {
    pub fn is_persisted(&self) -> bool {
        self.stored_model.is_some() || self.seal_for.is_some()
    }
}

impl Model {
    /// Returns a digest of the model's name and its input and output schemas.
    pub fn compute_schema_digest(&self) -> Hash {
        let features: Vec<_> = self.features().map(|field| (&field.name, field.ty)).collect();
        let tables =
            ModelTableFunction::ALL.map(|function| self.get_table_function_fields(function));
        let stages = self.spec.as_classifier().map(|config| config.get_stages());
        digest("model", &(&self.name, features, self.get_prediction_fields(), stages, tables))
    }
}

impl Plan {
    /// Returns, for each model of a valid plan, the parties whose rows or legacy keys may influence
    /// it.
    pub fn find_trainers(&self) -> Vec<BTreeSet<u16>> {
        let mut trainers_by_model: Vec<BTreeSet<u16>> = Vec::new();
        for model in &self.models {
            let mut trainers = BTreeSet::new();
            match &model.persistence.stored_model {
                Some(stored_model) => trainers.extend(&stored_model.trainers),
                None => trainers.extend(self.legacy_keys.iter().map(|key| key.owner)),
            }
            trainers.extend(self.find_row_suppliers(&model.training.root, &trainers_by_model));
            trainers_by_model.push(trainers);
        }
        trainers_by_model
    }

    /// Returns the parties whose rows, legacy keys or training data the result of `node` depends
    /// on.
    pub fn find_suppliers(&self, node: &LogicalPlan) -> BTreeSet<u16> {
        let mut suppliers = self.find_row_suppliers(node, &self.find_trainers());
        node.walk(&mut |node| {
            let calls = node.operator.exprs().into_iter().flat_map(Expr::find_keyed_calls);
            suppliers
                .extend(calls.filter_map(|(_, call)| Some(self.find_legacy_key(&call.key)?.owner)));
        });
        suppliers
    }

    /// Returns the owners of the inputs that `node` scans, and the `trainers` of the models that it
    /// uses.
    fn find_row_suppliers(&self, node: &LogicalPlan, trainers: &[BTreeSet<u16>]) -> BTreeSet<u16> {
        let mut suppliers = BTreeSet::new();
        node.walk(&mut |node| match node.operator {
            Operator::Scan { source: ScanSource::Input(input), .. } => {
                suppliers.insert(self.inputs[usize::from(input)].party);
            }
            Operator::Predict { model, .. }
            | Operator::Scan {
                source:
                    ScanSource::ModelTable { model, .. } | ScanSource::CrossValidate { model, .. },
                ..
            } => suppliers.extend(&trainers[usize::from(model)]),
            _ => {}
        });
        suppliers
    }
}
