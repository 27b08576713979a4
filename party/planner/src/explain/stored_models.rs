//! Describes the models that a contract loads from an earlier run, or stores for a later one.

use super::text::join_with_commas;
use crate::Contract;
use strongroom_crypto::envelope::EnvelopeRecipient;
use strongroom_protocol::model_persistence::SealingTarget;
use strongroom_protocol::plan::{Model, Plan};
use strongroom_protocol::receipt::RunSummary;

pub fn describe_stored_models(contract: &Contract, plan: &Plan) -> Vec<String> {
    let lines = |(model, trainers): (&Model, std::collections::BTreeSet<u16>)| {
        let name = &model.name;
        let persistence = &model.persistence;
        let trainers = join_with_commas(
            trainers.iter().map(|&party| plan.parties[usize::from(party)].clone()),
        );
        let source_line = contract.models[name].kept_by.as_ref().map(|file| {
            format!("It uses a model {name} that a run of {file} has sealed, learned from the data of {trainers}.")
        });
        let target_line = persistence.seal_for.as_ref().map(|target| {
            let recipient = match (target, &contract.deployment.card) {
                (SealingTarget::Other([firmware, device]), Some(card)) => {
                    EnvelopeRecipient::from_chain([firmware, device], &card.factory_key)
                }
                _ => None,
            };
            let target_description = recipient.map_or("this card and firmware".into(), |recipient| {
                let [firmware, device] = [recipient.measurement, recipient.device_key].map(hex::encode);
                format!("firmware {firmware} on the card with device key {device}")
            });
            format!(
                "It seals model {name} for {target_description}, to be used in contracts that {trainers} sign."
            )
        });
        source_line.into_iter().chain(target_line)
    };
    plan.models.iter().zip(plan.find_trainers()).flat_map(lines).collect()
}

/// Returns a line for each model that a run has sealed, with the parameter that loads it.
pub fn explain_stored_models(plan: &Plan, summary: &RunSummary) -> Vec<String> {
    let line = |(index, id): &(u16, _)| {
        let name = &plan.models.get(usize::from(*index))?.name;
        Some(format!("Model `{name}` is kept. To use it, give --param {name}={}", hex::encode(id)))
    };
    summary.models.iter().filter_map(line).collect()
}
