//! What a contract with no card does, and who learns what.

use super::preprocessing::describe_preprocessing;
use super::{Explainer, explain_parameters};
use crate::{Contract, parameters};
use strongroom_protocol::link::PAGE_BYTES;
use strongroom_protocol::plan::Plan;

/// The text of `contract check` for a contract with no card. `protocol` has the sections that
/// describe the MPC steps and what each party learns from them.
pub fn explain_without_card(
    contract: &Contract,
    plan: &Plan,
    protocol: Vec<(String, Vec<String>)>,
) -> String {
    let assumptions = [
        "Parties are assumed to follow the protocol. One that runs altered software can learn more than",
        "is listed here, or change a result, and nobody would notice. Any party can lie about its own data.",
        "There is no receipt and no log, so nobody can prove afterwards what a run released.",
    ];
    let relay = vec![
        "the contract's name, parties, keys and limits, and who connects when".into(),
        format!(
            "who sends to whom, when, and how much, to the nearest {} KB; that shows the steps, and roughly",
            PAGE_BYTES / 1024
        ),
        "how many rows, groups or candidates each step has, and whether the job stopped early".into(),
        "It sees no value and no Paillier key, since TLS runs from party to party. It can stop a job.".into(),
    ];
    let samples = plan.parameters.first().map(|_| {
        let values = explain_parameters(plan, &parameters::get_sample_values(plan));
        format!("They are for {values}. A step that these values rule out is not listed, and others may need it.")
    });
    let explainer = Explainer::new(contract, plan);
    let mut outputs = explainer.describe_recipients();
    outputs.push("All learn whether the job succeeded, and if not, the kind of error and the query that it arose in.".into());
    let leading_sections = [
        explainer.describe_terms(),
        (
            "There is no card: the parties compute among themselves".into(),
            assumptions.map(String::from).into(),
        ),
        describe_preprocessing(plan),
        explainer.list_queries(),
        ("What each party gets as output".into(), outputs),
        ("The steps below depend on the parameters".into(), Vec::from_iter(samples)),
    ];
    explainer.render(
        leading_sections
            .into_iter()
            .chain(protocol)
            .chain([("What the relay learns".into(), relay)]),
    )
}
