//! Binds models that are stored for later runs, or loaded from earlier ones.

use super::binder::Binder;
use super::error::Result;
use crate::contract::{ModelDeclaration, ReleaseSpec};
use crate::{compile, diagnostics};
use strongroom_crypto::envelope::EnvelopeRecipient;
use strongroom_protocol::expr::{Expr, Op};
use strongroom_protocol::logical_plan::{Operator, ScanSource};
use strongroom_protocol::model_persistence::{
    ModelPersistence, SealingTarget, StoredModelReference,
};
use strongroom_protocol::plan::{Model, Query};
use strongroom_protocol::types::{Field, Value};

impl Binder<'_> {
    /// Binds the stored model `name` that the contract in `file` seals.
    pub(super) fn bind_stored_model(&mut self, name: &str, file: &str) -> Result<Model> {
        if !self.referenced_contracts.contains_key(file) {
            let mut other = self.contract.load_referenced(file)?;
            // A model is bound to its contract's text, so it must stay usable if a later `min_group`
            // policy rejects that contract's outputs. Only the models of `plan` are used.
            for output in &mut other.outputs {
                if output.release.as_min_group().is_some() {
                    output.release = ReleaseSpec::Rows;
                }
            }
            let plan = compile(&other).map_err(|error| format!("in {file}: {error}"))?;
            self.referenced_contracts.insert(file.into(), (other, plan).into());
        }
        let (other, plan) = &*self.referenced_contracts[file].clone();
        if !other.models.get(name).is_some_and(|spec| spec.is_sealed()) {
            return Err(
                format!("{file} has no model called `{name}` with `keep` or `reseal_for`").into()
            );
        }
        let index = plan
            .models
            .iter()
            .position(|model| model.name == name)
            .expect("a plan includes every sealed model");
        let find_local_party = |&party: &u16| {
            let party = &plan.parties[usize::from(party)];
            let party_index = self.contract.parties.iter().position(|existing| existing == party);
            party_index.map(|party_index| party_index as u16).ok_or_else(|| {
                format!("the data of `{party}` trains it, so `{party}` must be a party here too")
            })
        };
        let trainers = plan.find_trainers()[index]
            .iter()
            .map(find_local_party)
            .collect::<std::result::Result<_, _>>()?;
        let parameter = self.contract.parameters.iter().position(|existing| existing.name == name);
        let parameter = parameter.expect("a stored model has an ID parameter") as u16;

        let Model { spec, training, persistence, .. } = plan.models[index].clone();
        let fields: Vec<_> =
            training.fields.into_iter().map(|field| Field { nullable: true, ..field }).collect();
        let null = |field: &Field| {
            Expr::new(Op::Literal(Value::Null, field.ty), Vec::new()).expect("NULL has any type")
        };
        let columns: Vec<_> =
            fields.iter().map(|field| (self.ids.allocate(), null(field))).collect();
        let one_row =
            Operator::Scan { source: ScanSource::Unit, columns: Vec::new() }.with_inputs([]);
        let training = Query {
            columns: columns.iter().map(|(id, _)| *id).collect(),
            root: Operator::Project(columns).with_inputs([one_row]),
            fields,
        };
        let text_hash =
            persistence.stored_model.map_or(other.digest, |reference| reference.text_hash);
        let stored_model = Some(StoredModelReference {
            text_hash,
            sealer: other.deployment.card,
            trainers,
            parameter,
        });
        let persistence = ModelPersistence { stored_model, seal_for: None };
        Ok(Model {
            name: name.into(),
            spec,
            training,
            min_group_constraints: Vec::new(),
            persistence,
        })
    }

    /// Returns the firmware to seal the model for, or `None` if it is not stored.
    pub(super) fn get_sealing_target(
        &self,
        spec: &ModelDeclaration,
    ) -> Result<Option<SealingTarget>> {
        let Some(file) = &spec.reseal_for else {
            return Ok(spec.keep.then_some(SealingTarget::ThisFirmware));
        };
        let card =
            self.contract.deployment.card.ok_or("`reseal_for` needs the contract's [card]")?;
        let chain =
            diagnostics::load_document(&self.contract.deployment.directory.join(file), |text| {
                let blocks = diagnostics::parse_pem_blocks(text).unwrap_or_default();
                let chain = Vec::from_iter(blocks.into_iter().map(pem::Pem::into_contents));
                let chain: [Vec<u8>; 2] = chain
                    .try_into()
                    .map_err(|_| "it is not a chain from `strongroom card info --chain`")?;
                match EnvelopeRecipient::from_chain([&chain[0], &chain[1]], &card.factory_key) {
                    Some(_) => Ok(chain),
                    None => Err("it is not the chain of a card from the contract's factory".into()),
                }
            });
        Ok(Some(SealingTarget::Other(chain.map_err(|error| error.to_string())?)))
    }
}
